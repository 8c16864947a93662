"""What a run gives: its outputs, and the evidence of how they were made."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ptxsplice.numerics.formats import Array
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath
from ptxsplice.source.npz import write_npz

VERSION = 1


@dataclass(frozen=True)
class Evidence:
    """Hashes are SHA-256, in hexadecimal."""

    module: str  # of its text
    inputs: str  # of all that went in and when: memory, arguments, grids and blocks
    input_hashes: Mapping[str, str]  # of what each name was last given
    backend: str
    device: str
    model: str  # the tensor-core arithmetic
    toolchain: str
    launches: int
    seconds: tuple[float, ...]  # of each launch, on the device
    types: Mapping[str, str]  # of the outputs, since NumPy has no bf16 or fp8
    data: str = ""  # as `inputs`, but without grids, blocks and clusters
    only_blocks: str = ""  # of a partial run: those of the last launch that ran, such as `0..3,8`

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self), "seconds": list(self.seconds)}


@dataclass(frozen=True, eq=False)
class Result:
    outputs: Mapping[str, Array]  # bf16 as uint16, fp8 as uint8
    evidence: Evidence
    # Of a partial run: for each output, the elements that its blocks finished.
    written: Mapping[str, Array] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        if name not in self.outputs:
            raise PtxspliceError(f"the result has no {name!r}", hint=suggest(name, self.outputs))
        return self.outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.outputs)

    def save(self, path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
        """Write a `.npz` with the evidence as JSON under `_evidence`, but never over `inputs`."""
        arrays = {**self.outputs, "_evidence": np.array(json.dumps(self.evidence.to_json()))}
        marks = {f"_written.{name}": flags for name, flags in self.written.items()}
        write_npz(path, arrays | marks, inputs, marks)
