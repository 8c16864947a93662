"""The comments by which a cut module remembers its original's phases.

`origin` stores the phase maps once. `call_site` says how many of the original's mma a call stands
for, and which function holds them now. Neither changes what the module computes.
"""

from __future__ import annotations

import json
import re
import textwrap
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from ptxsplice.analysis.phases import Phase
from ptxsplice.ir.model import Function, Instruction
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.probes.phase_map import ChainMap, PhaseMap, map_phases
from ptxsplice.source import PtxspliceError, Span, Unsupported

VERSION = 1
_MAP = "// ptxsplice.map "
_ORIGIN = re.compile(rf"// ptxsplice\.origin (\d{{1,9}}) (\S+)[^\n]*((?:\s+{_MAP}[0-9a-f]+)*)")
_CALL_SITE = re.compile(r"// ptxsplice\.cut (\d{1,7})(?: into ([\w$%]+))?")
_INLINED, _INLINED_END = "// ptxsplice.inlined {", "// ptxsplice.inlined }"
_BRACKET = re.compile(r"// ptxsplice\.inlined ([{}])")
_LARGEST_MAP = 1 << 26


class Moved(NamedTuple):
    """Some of the original's mma, which a call replaced."""

    span: Span
    size: int
    callee: Function | None  # where they are now, if they were outlined


def origin(function: Function, phases: Sequence[Phase]) -> str:
    """Comment lines for anywhere at module level; nothing if the module has them already."""
    if not phases or _find_origin(function):
        return ""
    # Packed, so that a search of the module for an opcode or a register finds only code.
    packed = zlib.compress(json.dumps(map_phases(function, phases)).encode(), 9).hex()
    return (
        f"// ptxsplice.origin {VERSION} {function.name} (its {len(phases)} phases, for probes)\n"
        + "".join(f"{_MAP}{line}\n" for line in textwrap.wrap(packed, 80))
    )


def call_site(function: Function, first: int, stop: int, outlined: str | None) -> str:
    """A comment line for the call that replaces the instructions first..stop-1."""
    inside = function.body.instructions[first:stop]
    start, end = (inside[0].start, inside[-1].end) if inside else (0, 0)
    size = sum(first <= each.index < stop for each in _own_mma(function))
    size += sum(moved.size for moved in _call_sites(function) if start <= moved.span.start < end)
    return f"// ptxsplice.cut {size}{f' into {outlined}' if outlined else ''}\n"


def inlined(code: str) -> str:
    """A callee's code between comments which say that its mma are not the function's own."""
    return f"{_INLINED}\n{code}\n{_INLINED_END}"


def inlined_spans(function: Function) -> list[range]:
    """Where the function's text has such code, as offsets."""
    found, opened = [], []
    for match in _BRACKET.finditer(function.module.text, function.span.start, function.span.end):
        if match[1] == "{":
            opened.append(match.start())
        elif opened:
            found.append(range(opened.pop(), match.end()))
    return found


def _own_mma(function: Function) -> list[Instruction]:
    foreign = inlined_spans(function)
    found = filter(_is_mma, function.body.instructions)
    return [each for each in found if not any(each.start in span for span in foreign)]


def read_origin(function: Function) -> list[PhaseMap] | None:
    """The phases that the function had before it was first cut; None if it never was."""
    found = _find_origin(function)
    if found is None:
        return None
    span = Span(function.module.source, found.start(), found.end())
    if int(found[1]) > VERSION:
        raise Unsupported("a later release cut this module", span, hint="upgrade ptxsplice")
    try:
        packed = bytes.fromhex(found[3].replace(_MAP, ""))
        stored = json.loads(zlib.decompressobj().decompress(packed, _LARGEST_MAP))
        return [
            PhaseMap(name, first, opcodes, [ChainMap(*chain) for chain in chains])
            for name, first, opcodes, chains in stored
        ]
    except (ValueError, TypeError, zlib.error):
        raise PtxspliceError(
            "this note of the original's phases is damaged", span, hint="cut the original again"
        ) from None


def contents(function: Function) -> list[Instruction | Moved]:
    """The function's own mma and the calls that stand for others, in the order of the text."""
    return sorted([*_own_mma(function), *_call_sites(function)], key=lambda item: item.span.start)


def _find_origin(function: Function) -> re.Match[str] | None:
    found = _ORIGIN.finditer(function.module.text)
    return next((match for match in found if match[2] == function.name), None)


def _call_sites(function: Function) -> list[Moved]:
    module, span = function.module, function.span
    return [
        Moved(Span(module.source, *match.span()), int(match[1]), module.functions.get(match[2]))
        for match in _CALL_SITE.finditer(module.text, span.start, span.end)
    ]


def _is_mma(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    return opcode.name in ("mma", "wmma", "wgmma") and matrix_op(opcode.text) is not None
