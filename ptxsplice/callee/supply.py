"""Gives each function that a splice calls its declaration, or its definition from a file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxsplice.callee.build import Generated, load_callee
from ptxsplice.callee.header import code_of, constants_fingerprint, fingerprint, first_edition
from ptxsplice.callee.link import Guest, link
from ptxsplice.ir.model import Function, Module
from ptxsplice.probes.window import Window
from ptxsplice.rewrite.calls import Prototype
from ptxsplice.rewrite.interface import Abi
from ptxsplice.source import Edit, PtxspliceError, Span
from ptxsplice.source.files import read_text

_MARK = re.compile(r"// ptxsplice\.(?P<kind>interface|constants) (?P<name>\w+) (?P<digest>\w+)")
_INPUTS = re.compile(r"^struct In \{$.*?^\};$", re.MULTILINE | re.DOTALL)


class Call(NamedTuple):
    prototype: Prototype
    source: Path | None  # CUDA, HIP or PTX; None where the function is only declared
    abi: Abi | None = None  # None for a rewritten instruction
    made: bool = True  # if not, it is here because its header may be included
    arch: str | None = None  # the AMD card, of a HIP source


def supply(
    caller: Function,
    calls: Sequence[Call],
    reserved: Iterable[str] = (),
    window: Window | None = None,
) -> list[Edit]:
    """Edits that declare or link each callee. `reserved` are names that other edits add."""
    calls = _distinct(caller.module, calls)
    top = caller.span.start
    edits = [Edit(top, top, c.prototype.extern()) for c in calls if c.made and not c.source]
    guests = []
    for source, own in by_source(calls).items():
        if made := [call for call in own if call.made]:
            module = load_callee(source, caller.module.target, headers(own, window), arch_of(own))
            guests.append((Guest(module, [call.prototype for call in made]), made))
    names = [*reserved, *(call.prototype.name for call in calls)]
    edits += link(caller, [guest for guest, _ in guests], names)
    for guest, made in guests:
        for abi in (call.abi for call in made if call.abi):
            _check_marks(guest.module, abi)
    return edits


def by_source(calls: Iterable[Call]) -> dict[Path, list[Call]]:
    """One file may define several callees."""
    found: dict[Path, list[Call]] = {}
    for call in calls:
        if call.source:
            found.setdefault(call.source, []).append(call)
    return found


def arch_of(calls: Sequence[Call]) -> str | None:
    """The card for which these callees' one source is compiled."""
    arches = list(dict.fromkeys(call.arch for call in calls if call.arch))
    if len(arches) > 1:
        raise PtxspliceError(
            f"{calls[0].source} is asked for both {arches[0]} and {arches[1]}",
            hint="give its cuts one arch",
        )
    return arches[0] if arches else None


def headers(calls: Iterable[Call], window: Window | None) -> list[Generated]:
    """What a CUDA source that defines these callees is compiled against."""
    return [Generated(call.abi, window) for call in calls if call.abi]


def _distinct(module: Module, calls: Sequence[Call]) -> list[Call]:
    """Several rewrites may call one function, if they call it alike."""
    found: dict[str, Call] = {}
    for call in calls:
        name = call.prototype.name
        if name in module.functions or name in module.variables:
            raise PtxspliceError(
                f"{module.source.name} already declares {name}", hint="give the callee another name"
            )
        if found.setdefault(name, call) != call:
            raise PtxspliceError(
                f"{name} is called in two different ways", hint="give each callee its own name"
            )
    return list(found.values())


def _check_marks(module: Module, abi: Abi) -> None:
    """PTX that was compiled against another cut's header may fit the call and still misread it."""
    marks = list(_MARK.finditer(module.text))
    own = [mark for mark in marks if mark["name"] == abi.name]
    marks = own or (marks if abi.name not in module.functions else [])
    for kind, today, what in (
        ("interface", fingerprint, "for another interface: its arguments or results have other"),
        ("constants", constants_fingerprint, "whose constants have changed: they have other"),
    ):
        stated = [mark for mark in marks if mark["kind"] == kind]
        wanted = today(abi) if stated else None
        if stale := next((mark for mark in stated if mark["digest"] != wanted), None):
            raise _stale(abi, f"{what} values or layouts now", Span(module.source, *stale.span()))
    first_edition_only = marks and all(mark["kind"] == "interface" for mark in marks)
    if first_edition_only and _constants_changed(abi, Path(module.source.name).parent):
        raise _stale(abi, "whose constants have changed", Span(module.source, *marks[0].span()))


def _constants_changed(abi: Abi, folder: Path) -> bool:
    """The first edition of the header left no mark of its constants, but it may still be there."""
    path = folder / f"{abi.name}.h"
    text = read_text(path) if path.is_file() else ""
    if [mark["kind"] for mark in _MARK.finditer(text)] != ["interface"]:
        return False
    return _INPUTS.findall(code_of(text)) != _INPUTS.findall(first_edition(abi, None))


def _stale(abi: Abi, why: str, at: Span) -> PtxspliceError:
    return PtxspliceError(
        f"{abi.name} was compiled against a header {why}",
        at,
        hint="write the header again with `ptxsplice scaffold`, and compile it anew",
    )
