"""A case before it is written to its folder."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ptxsplice.plan import Launch, Plan, save_plan


class Case(NamedTuple):
    text: str
    buffers: list
    launches: list  # the arguments of each Launch
    origin: str
    cooperative: bool = False

    def save(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.ptx").write_text(self.text)
        (folder / "ORIGIN.txt").write_text(f"{self.origin}\nSee tests/emulator/generators.\n")
        launches = [Launch(*launch, cooperative=self.cooperative) for launch in self.launches]
        buffers = [_filed(buffer, folder) for buffer in self.buffers]
        save_plan(Plan(folder / "kernel.ptx", buffers, launches), folder / "plan.toml")


def _filed(buffer, folder):
    if buffer.data is None:
        return buffer
    np.save(file := folder / f"{buffer.name}.npy", buffer.data)
    return replace(buffer, data=None, file=file)
