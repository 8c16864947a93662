"""Gives each function that a splice calls its declaration, or its definition from a file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ptxsplice.callee.build import is_ptx, load_callee
from ptxsplice.callee.header import code_of, fingerprint, header
from ptxsplice.callee.link import Guest, link
from ptxsplice.ir.model import Function, Module
from ptxsplice.probes.window import Window
from ptxsplice.rewrite.calls import Prototype
from ptxsplice.rewrite.interface import Abi
from ptxsplice.source import Edit, PtxspliceError, Span

_MARK = re.compile(r"// ptxsplice\.interface (\w+) (\w+)")


class Call(NamedTuple):
    prototype: Prototype
    source: Path | None  # CUDA or PTX; None where the function is only declared
    abi: Abi | None = None  # None for a rewritten instruction
    made: bool = True  # if not, it is here because its header may be included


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
            generated = {} if is_ptx(source) else headers(own, window)
            module = load_callee(source, caller.module.target, generated)
            guests.append((Guest(module, [call.prototype for call in made]), made))
    names = [*reserved, *(call.prototype.name for call in calls)]
    edits += link(caller, [guest for guest, _ in guests], names)
    for guest, made in guests:
        _check_marks(guest.module, [call.abi for call in made if call.abi])
    return edits


def by_source(calls: Iterable[Call]) -> dict[Path, list[Call]]:
    """One file may define several callees."""
    found: dict[Path, list[Call]] = {}
    for call in calls:
        if call.source:
            found.setdefault(call.source, []).append(call)
    return found


def headers(calls: Iterable[Call], window: Window | None) -> dict[str, str]:
    """What a CUDA source that defines these callees is compiled against, by file name."""
    abis = [call.abi for call in calls if call.abi]
    return {f"{abi.name}.h": code_of(header(abi, "cuda", window)) for abi in abis}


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


def _check_marks(module: Module, abis: Sequence[Abi]) -> None:
    """PTX that was compiled against another cut's header may fit the call and still misread it."""
    marks = list(_MARK.finditer(module.text))
    for abi in abis:
        own = [mark for mark in marks if mark[1] == abi.name]
        for mark in own or (marks if abi.name not in module.functions else ()):
            if mark[2] != fingerprint(abi):
                raise PtxspliceError(
                    f"{abi.name} was compiled against a header for another interface: its "
                    "arguments or results have other meanings or layouts now",
                    Span(module.source, *mark.span()),
                    hint="write the header again with `ptxsplice scaffold`, and compile it anew",
                )
