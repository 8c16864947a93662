"""A plan as TOML, with whatever it holds only in memory as files beside it."""

from __future__ import annotations

import contextlib
import io
import os
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ptxsplice.ir.model import Module
from ptxsplice.plan import variables
from ptxsplice.plan.arguments import written_table
from ptxsplice.plan.memory import Memory
from ptxsplice.plan.model import Plan
from ptxsplice.plan.reading import FORMAT
from ptxsplice.plan.tomlfiles import key, section
from ptxsplice.source.files import StrPath, protect_inputs, whole_file


def save_plan(plan: Plan, path: StrPath) -> None:
    """Write a plan that `load_plan` reads back the same. Files that it names stay in place."""
    writer = _Writer(Path(path))
    document = writer.document(plan)
    files = {**writer.files, Path(path): document.encode()}  # last: a plan that exists is whole
    for file in files:
        protect_inputs(file, plan.paths)
    for file, data in files.items():
        with whole_file(file, backup=True) as opened:
            opened.write(data)


def relative(file: StrPath, folder: Path) -> str:
    """How a plan in a folder names a file."""
    real = Path(os.path.realpath(Path(file).parent), Path(file).name)
    with contextlib.suppress(ValueError):  # on another drive
        real = Path(os.path.relpath(real, os.path.realpath(folder)))
    return "/".join(map(_spelled, real.as_posix().split("/")))


def _spelled(name: str) -> str:
    try:
        return name.encode().decode()
    except UnicodeError:
        return os.fsencode(name).decode("latin-1")


class _Writer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[Path, bytes] = {}

    def document(self, plan: Plan) -> str:
        head: dict[str, object] = {"format": FORMAT, "module": self._module(plan.module)}
        head |= {"link": [self._module(each) for each in plan.link] or None}
        head |= {"allow": plan.allow or None, "model": plan.model, "product": plan.product}
        parts = [section("", head | {"arch": plan.arch, "device": plan.device or None})]
        for buffer in plan.buffers:
            parts.append(section(f"[buffers.{key(buffer.name)}]", self._array(buffer)))
            for each in buffer.residents:
                heading = f"[buffers.{key(buffer.name)}.residents.{key(each.name)}]"
                place = {"offset": each.offset, "align": each.align, "alias": each.alias}
                parts.append(section(heading, place | self._array(each)))
        for image in plan.images:
            fields = asdict(image.layout) | self._contents(image)
            parts.append(section(f"[images.{key(image.name)}]", fields))
        for tensor_map in plan.tensor_maps:
            parts.append(section(f"[tensor_maps.{key(tensor_map.name)}]", tensor_map.table()))
        if names := [*plan.variables, *plan.output_variables]:
            parts.append(section("[variables]", {n: self._variable(plan, n) for n in names}))
        for launch in plan.launches:
            fields = {"name": launch.name, "entry": launch.entry}
            fields |= {"grid": launch.grid, "block": launch.block, "shared": launch.shared or None}
            fields |= {"cluster": launch.cluster, "cooperative": launch.cooperative or None}
            fields["args"] = [each.written(self) for each in launch.args]
            parts.append(section("[[launch]]", fields))
        return "\n".join(parts)

    def _array(self, memory: Memory) -> dict[str, object]:
        fields = {"dtype": memory.dtype, "shape": memory.extents} | self._contents(memory)
        return fields | {"pointers": written_table(memory.pointers) or None}

    def _contents(self, memory: Memory) -> dict[str, object]:
        file = None if memory.file is None else self.existing(memory.file)
        if memory.data is not None:
            saved = io.BytesIO()
            np.save(saved, memory.data, allow_pickle=False)
            file = self.new(memory.name, ".npy", saved.getvalue())
        return {
            "file": file,
            "key": memory.file and memory.key,
            "output": memory.output or None,
            "probe": memory.probe or None,
        }

    def _module(self, module: StrPath | Module) -> str:
        if isinstance(module, Module):
            return self.new("module", ".ptx", module.text.encode())
        return self.existing(module)

    def _variable(self, plan: Plan, name: str) -> object:
        value = plan.variables[name].written(self) if name in plan.variables else None
        return variables.written(value, plan.output_variables.get(name))

    def existing(self, file: StrPath) -> str:
        return relative(file, self.path.parent)

    def new(self, name: str, suffix: str, data: bytes) -> str:
        """Whatever the name holds, the file is a new one in the plan's own folder."""
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
        file = f"{self.path.stem}-{len(self.files)}-{plain}{suffix}"
        self.files[self.path.parent / file] = data
        return file
