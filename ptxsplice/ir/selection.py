"""Picks the function that a user means, in a module, a file or a folder."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ptxsplice.ir.loading import load_all, warn_if_too_new
from ptxsplice.ir.model import Function, Module
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath
from ptxsplice.source.folders import map_files, ptx_files
from ptxsplice.syntax.scan import COMMENT

_MMA = re.compile(r"(?<![\w.$%])(?:mma\.(?:sync|sp)|wmma\.mma|wgmma\.mma_async|tcgen05\.mma)\b")
_LISTED = 8


def open_function(where: StrPath | Module, entry: str | None = None) -> Function:
    """The function that `--entry` names in a module, a file, or a folder of files."""
    if isinstance(where, Module):
        return select_function(where, entry)
    path = Path(where)
    function = _select(load_all(_file_with(path, entry) if path.is_dir() else path), entry)
    warn_if_too_new(function.module)
    return function


def select_function(module: Module, name: str | None = None) -> Function:
    """By a name or a unique part of one; with none, the only entry, or the only one with mma."""
    return _select([module], name)


def _select(modules: list[Module], name: str | None) -> Function:
    found = _candidates(modules, name)
    if len(found) == 1:
        return found[0]
    where = modules[0].source.name
    names = [f.name for module in modules for f in module.functions.values() if f.defined]
    if not found and name:
        for module in modules:
            _check_last_function(module)
        raise PtxspliceError(f"{where} defines no function {name!r}", hint=suggest(name, names))
    if not found:
        raise PtxspliceError(
            f"{where} has no entry", hint="name a function with --entry; " + suggest("", names)
        )
    raise _ambiguous(where, name, [(f.name, f"line {f.span.line}") for f in found])


def _check_last_function(module: Module) -> None:
    """A body that never closes hides every function after it; that is the error to report."""
    for function in module.functions.values():
        if function.body_span and function.body_span.end == len(module.text):
            _ = function.body


def _candidates(modules: list[Module], name: str | None) -> list[Function]:
    defined = [f for module in modules for f in module.functions.values() if f.defined]
    if name:
        matching = [f for f in defined if f.name == name] or [f for f in defined if name in f.name]
        if not matching and re.search(r"[:<( ]", name):
            matching = [f for f in defined if name in _readable(f.name)]
        return [f for f in matching if f.is_entry] or matching
    entries = [f for f in defined if f.is_entry]
    if len(entries) < 2:
        return entries
    return [f for f in entries if _has_mma(f)] or entries


def _has_mma(function: Function) -> bool:
    text = function.span.text
    return "mma" in text and bool(_MMA.search(re.sub(COMMENT, " ", text)))


def _readable(name: str) -> str:
    from ptxsplice.binary.demangle import readable

    return readable(name)


def _ambiguous(where: str, name: str | None, found: Sequence[tuple[str, str]]) -> PtxspliceError:
    lines = []
    for each, place in found[:_LISTED]:
        shown = _readable(each)
        lines.append(f"  {each} ({place})" + (f"\n    = {shown[:200]}" if shown != each else ""))
    if len(found) > _LISTED:
        lines.append(f"  and {len(found) - _LISTED} more")
    what = f"functions whose names contain {name!r}" if name else "entries"
    return PtxspliceError(
        "\n".join([f"{where} has {len(found)} {what}:", *lines]),
        hint="give --entry a name, or a part that only one has; or name one file",
    )


def _names_in(entry: str | None, path: Path) -> list[tuple[str, bool]] | PtxspliceError:
    """The names that a file offers, each with whether it is a strong match."""
    try:
        found = _candidates(load_all(path), entry)
    except PtxspliceError as error:
        return error
    return [(f.name, f.name == entry if entry else _has_mma(f)) for f in found]


def _file_with(folder: Path, entry: str | None) -> Path:
    files = ptx_files([folder])
    offers = map_files(functools.partial(_names_in, entry), files, "searching")
    found = [
        (name, strong, path)
        for path, offer in zip(files, offers, strict=True)
        if isinstance(offer, list)
        for name, strong in offer
    ]
    found = [each for each in found if each[1]] or found
    if len(found) == 1:
        return found[0][2]
    if found:
        raise _ambiguous(str(folder), entry, [(name, str(path)) for name, _, path in found])
    broken = [offer.location or offer.message for offer in offers if not isinstance(offer, list)]
    raise PtxspliceError(
        f"no module in {folder} defines " + (repr(entry) if entry else "an entry"),
        hint=f"`ptxsplice check {folder} --json` lists the entries"
        + (f"; {len(broken)} files could not be read, first {broken[0]}" if broken else ""),
    )
