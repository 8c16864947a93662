"""`check` and `fmt`: the two jobs that read all of a module."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ptxsplice.ir import modules
from ptxsplice.ir.loading import load, load_all, too_new
from ptxsplice.ir.model import Module
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath
from ptxsplice.source.folders import map_files, ptx_files


class FileCheck(NamedTuple):
    path: str
    ok: bool
    entries: list[str]
    error: str | None
    unknown: list[str]  # opcodes that parse, but that the ISA lacks, or has with other operands
    warnings: Sequence[str] = ()  # where each of those first is and why; a newer `.version`


def check(*paths: StrPath) -> list[FileCheck]:
    """One result for each file, and for each `.ptx` below each folder. A bad file stops none."""
    return map_files(_check_file, ptx_files(paths), "checking")


def fmt(module: StrPath | Module, *, comments: bool = False) -> str:
    """A module printed from its parsed form: indented, one statement a line."""
    from ptxsplice.syntax.formatting import format_source

    parsed = module if isinstance(module, Module) else load(module)
    modules.check(parsed)
    return format_source(parsed.source, comments)


def _check_file(path: Path) -> FileCheck:
    entries: list[str] = []
    unknown: set[str] = set()
    warnings: dict[str, PtxspliceError] = {}  # by message: an unrolled loop repeats its faults
    try:
        for module in load_all(path):
            entries += (entry.name for entry in module.entries)
            if newer := too_new(module):
                warnings[newer] = PtxspliceError(newer)
            for opcode, why in modules.check(module):
                unknown.add(opcode)
                warnings.setdefault(why.message, why)
    except PtxspliceError as error:
        return FileCheck(str(path), False, entries, str(error), [], [])
    return FileCheck(
        str(path), True, entries, None, sorted(unknown), [*map(str, warnings.values())]
    )
