"""From what a user types (`P7..P12`, `L120..L480`, `tail`) to a region that can be cut."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import Phase, find_phases
from ptxsplice.ir.model import Function, Instruction, Scope
from ptxsplice.ir.sourcelines import SourceRange, inlining, instructions_on
from ptxsplice.rewrite.legality import Legality
from ptxsplice.source import PtxspliceError, Span

_ANCHOR = r"(?:[pe]\d{1,9}|(?:loop|between):p\d{1,9}|all|body|head|tail|start|end)"
_END = rf"(?:{_ANCHOR}|l\d{{1,12}})"
_ANCHORED = re.compile(rf"{_ANCHOR}(?:\.\.{_ANCHOR})?")
_REGION = re.compile(rf"({_END})(?:\.\.({_END}|\d{{1,12}}))?")
_FORMS = (
    "write all, P7, P7..P12 or lines L120..L480; also E7 (the code after P7), between:P7, "
    "loop:P7, head, tail, body, start..P3 or P7..end; or lines of source, as kernel.py:20..31"
)


@dataclass(frozen=True)
class Region:
    """The instructions first..stop-1 of a function, entered only at the top."""

    function: Function
    asked: str
    first: int
    stop: int
    span: Span  # their text, with the braces of the scopes that they fill
    scope: Scope  # the innermost one around the span
    widened: tuple[str, ...]  # why it is larger than what was asked for

    @property
    def instructions(self) -> list[Instruction]:
        return self.function.body.instructions[self.first : self.stop]

    def holds(self, index: int) -> bool:
        return self.first <= index < self.stop

    def covers(self, span: Span) -> bool:
        return self.span.start <= span.start < self.span.end

    @property
    def lines(self) -> str:
        return f"L{self.span.line}..L{self.span.last_line}"


def is_anchored(text: str) -> bool:
    """Whether a region is named by phases or source, and so survives new lines of PTX."""
    return SourceRange.parse(text) is not None or _ANCHORED.fullmatch(_plain(text)) is not None


def _plain(text: str) -> str:
    return "".join(text.lower().split())


def resolve(function: Function, text: str, policy: str = "dataflow") -> Region:
    """The smallest legal region around the one named.

    One named by phases or source is widened as far as it takes. One named by lines of PTX is
    widened out of loops and scopes, but refused where it has a side entry or cuts through a wgmma
    in flight.
    """
    named = named_by(function, text, policy)
    first, stop = named[0].index, named[-1].index + 1
    notes = _other_lines(function.body.instructions[first:stop], text)
    legality = Legality(flow(function))
    first, stop, reasons = legality.widen(first, stop)
    span, scope = legality.text_of(first, stop)
    region = Region(function, text, first, stop, span, scope, (*notes, *(r.text for r in reasons)))
    refused = [reason for reason in reasons if reason.refusable]
    if refused and not is_anchored(text):
        raise PtxspliceError(
            f"the region {text} cannot be cut: {refused[0].text}",
            refused[0].at.span,
            hint=f"the nearest legal region is {_nearest(legality, region)}",
        )
    return region


def named_by(function: Function, text: str, policy: str = "dataflow") -> list[Instruction]:
    """Just the instructions that a region's name stands for, in the order of the text."""
    if lines := SourceRange.parse(text):
        return instructions_on(function, lines)
    match = _REGION.fullmatch(_plain(text))
    if not match:
        raise PtxspliceError(f"{text!r} is not a region", hint=_FORMS)
    begin, end = match[1], match[2] or match[1]
    end = begin[0] + end if end.isdigit() and begin[1:].isdigit() else end
    first, stop = _extent(function, begin, policy)[0], _extent(function, end, policy)[1]
    if first >= stop:
        raise PtxspliceError(
            f"the region {text} holds no instruction of {function.name}",
            hint="name its start first; the function has lines "
            f"L{function.span.line}..L{function.span.last_line}",
        )
    return function.body.instructions[first:stop]


def _other_lines(instructions: list[Instruction], text: str) -> list[str]:
    """A compiler interleaves the code of a source's lines, and a region is one stretch."""
    if not (lines := SourceRange.parse(text)):
        return []
    frames = [each for each in map(inlining, instructions) if not lines.covers(each)]
    others = sorted({f.line for each in frames for f in each[-1:] if lines.names(f.file)})
    listed = ", ".join(map(str, others[:12])) + ", ..." * (len(others) > 12)
    return [f"code from line{'s' * (len(others) > 1)} {listed} lies in between"] if others else []


def _nearest(legality: Legality, region: Region) -> str:
    """Lines that name a legal region even where other statements share the first or the last."""
    first, stop, span = region.first, region.stop, region.span
    while True:
        named = (
            _on_line(region.function, span.line)[0],
            _on_line(region.function, span.last_line)[1],
        )
        if named == (first, stop):
            return f"L{span.line}..L{span.last_line}"
        first, stop, _ = legality.widen(*named)
        span, _ = legality.text_of(first, stop)


def _on_line(function: Function, line: int) -> tuple[int, int]:
    instructions = function.body.instructions
    return (
        bisect_left(instructions, line, key=lambda instruction: instruction.last_line),
        bisect_right(instructions, line, key=lambda instruction: instruction.line),
    )


def _extent(function: Function, word: str, policy: str) -> tuple[int, int]:
    size = len(function.body.instructions)
    if word in ("body", "start", "end"):
        return {"body": (0, size), "start": (0, 0), "end": (size, size)}[word]
    if word[0] == "l" and word[1:].isdigit():
        line, span = int(word[1:]), function.span
        if not span.line <= line <= span.last_line:
            raise PtxspliceError(
                f"line {line} is outside {function.name}",
                hint=f"choose lines within L{span.line}..L{span.last_line}, or another --entry",
            )
        return _on_line(function, line)
    phases = find_phases(function, policy)
    if not phases:
        raise PtxspliceError(
            f"{function.name} has no mma, so it has no region {word}",
            hint="name lines, as in L120..L480, or `body`, or choose another --entry",
        )
    extents = [(phase.first.index, phase.last.index + 1) for phase in phases]
    begin, end = min(first for first, _ in extents), max(stop for _, stop in extents)
    if word in ("all", "head", "tail"):
        return {"all": (begin, end), "head": (0, begin), "tail": (end, size)}[word]
    number = int(word.rpartition(":")[2][1:])
    if not 1 <= number <= len(phases):
        raise PtxspliceError(
            f"{function.name} has no phase P{number}",
            hint=f"its phases are P1..P{len(phases)}; `ptxsplice phases` lists them",
        )
    first, stop = extents[number - 1]
    following = min((later for later, _ in extents if later >= stop), default=size)
    if word[0] == "e":
        return stop, following
    if word[0] == "b":
        if within := Legality(flow(function)).largest_within(stop, following):
            return within
        raise PtxspliceError(
            f"no code between P{number} and the next phase can be cut on its own",
            phases[number - 1].last.span,
            hint=f"E{number} grows to a region that can",
        )
    return _loop_around(function, phases[number - 1]) if word[0] == "l" else (first, stop)


def _loop_around(function: Function, phase: Phase) -> tuple[int, int]:
    cfg = flow(function).cfg
    for mma in phase.mma:
        if loop := cfg.loop_of(cfg.block_at[mma.index]):
            return min(loop.first, phase.first.index), max(loop.stop, phase.last.index + 1)
    raise PtxspliceError(f"{phase.name} is in no loop", phase.first.span, hint=f"cut {phase.name}")
