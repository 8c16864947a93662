"""Where a site's words are read: beside its mma, at a marker comment, or after a line."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.numbering import items, registers
from ptxsplice.analysis.phases import op_of
from ptxsplice.ir.constants import BadOperand
from ptxsplice.ir.effects import effects
from ptxsplice.ir.model import (
    Function,
    Immediate,
    Instruction,
    Not,
    Operand,
    Register,
    Scope,
    Variable,
)
from ptxsplice.ir.names import Names
from ptxsplice.probes.phase_map import may_be_skipped
from ptxsplice.source import PtxspliceError, Span, Unsupported

_NEGATIVE = re.compile(r"-\d{1,10}")


class Read(NamedTuple):
    """One value. Where `offset` is not its point's, it is copied there and stored later."""

    value: Register | Immediate
    offset: int
    words: int
    only_if: Operand | None = None  # a predicate without which the value counts as zero


class Point(NamedTuple):
    """One place in the text at which a record is stored."""

    function: Function
    offset: int
    reads: Sequence[Read]
    guard: Register | Not | None = None
    drains: bool = False  # the reads must first wait for every wgmma


@dataclass(frozen=True, eq=False)
class Part:
    """Words that are always stored together, and so share a count of visits."""

    columns: Sequence[int]  # of the site's words
    points: Sequence[Point]


class Tap(NamedTuple):
    """An mma, wherever it lies now."""

    function: Function
    mma: Instruction


class Namer:
    """What a name means at an offset of a function's text."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._declared: dict[Scope | None, list[Variable]] = defaultdict(list)
        for variable in function.body.variables:
            self._declared[variable.scope].append(variable)

    def at(self, offset: int) -> Names:
        function, scopes = self._function, self._function.body.scopes
        scope: Scope | None = scopes[bisect_left(scopes, offset, key=lambda s: s.start) - 1]
        around = []
        while scope:
            around += [scope] if offset < scope.end else []
            scope = scope.parent
        names = Names(function.module, scopes[0])
        for formal in (*function.returns, *function.params):
            names.declare(formal, scopes[0])
        for scope in reversed(around):
            for variable in self._declared[scope]:
                if variable.span.start < offset:
                    names.declare(variable, scope)
        return names


def words_in(register: Register) -> int:
    return max(1, register.bits // 32)


def parts_of_operand(
    operand: str,
    tiles: Sequence[tuple[int, Sequence[Tap]]],
    namers: Mapping[Function, Namer],
    one_by_one: bool,
) -> list[Part]:
    """Group tiles, each given as its count of words and its mma, into as few records as can be."""
    groups: dict[object, list[tuple[range, Sequence[Tap]]]] = defaultdict(list)
    done = 0
    for words, taps in tiles:
        alone = one_by_one or any(may_be_skipped(tap.mma) for tap in taps)
        blocks = tuple(flow(tap.function).cfg.block_at[tap.mma.index] for tap in taps)
        groups[done if alone else blocks].append((range(done, done + words), taps))
        done += words
    parts = []
    for group in groups.values():
        sizes = [len(columns) for columns, _ in group]
        together = zip(*(taps for _, taps in group), strict=True)
        points = [_point(operand, taps, sizes, namers[taps[0].function]) for taps in together]
        parts.append(Part([column for columns, _ in group for column in columns], points))
    return parts


def _point(operand: str, taps: Sequence[Tap], sizes: Sequence[int], namer: Namer) -> Point:
    """One record for some mma of a basic block, stored at the last of them."""
    function, after = taps[0].function, operand == "d"
    last = max((tap.mma for tap in taps), key=lambda mma: mma.index)
    offset = last.end if after else last.start
    first = min(tap.mma.index for tap in taps)
    between = function.body.instructions[first : last.index + after]
    written = {r: i.index for i in between for r in effects(i, function.body).writes}
    names = namer.at(offset)

    def survives(value: Register | Immediate, mma: Instruction) -> bool:
        if isinstance(value, Immediate):
            return True
        return written.get(value, -1) < mma.index + after and _visible(value, names)

    reads = []
    for (_, mma), size in zip(taps, sizes, strict=True):
        op = op_of(mma)
        values = _fragment(mma, operand, size)
        only_if = mma.operands[op.scale_d] if operand == "c" and op.scale_d else None
        for value in values:
            late = only_if is None and survives(value, mma)
            place = offset if late else mma.end if after else mma.start
            reads.append(Read(value, place, size // len(values), only_if))
    guard = last.guard if may_be_skipped(last) else None
    drains = any(op_of(tap.mma).family == "wgmma" for tap in taps)
    return Point(function, offset, reads, Not(guard) if guard and last.negated else guard, drains)


def _fragment(mma: Instruction, operand: str, words: int) -> list[Register | Immediate]:
    given = items(mma.operands[getattr(op_of(mma), operand)])
    values = [value for value in given if isinstance(value, (Register, Immediate))]
    each = words // len(given) if given else 0
    sizes = {words_in(value) for value in values if isinstance(value, Register)}
    if not each or each * len(values) != words or sizes - {each}:
        raise Unsupported(
            f"the {operand.upper()} operand of this instruction is not {words} words of registers",
            mma.span,
            hint="leave this phase out with --phases, or correct the instruction",
        )
    return values


def _visible(register: Register, names: Names) -> bool:
    try:
        found = names[register.name]
    except BadOperand:
        return False
    return isinstance(found, Register) and found.declaration is register.declaration


def named_point(function: Function, namer: Namer, span: Span, words: Iterable[str]) -> Point:
    """A point at the end of `span`, for registers or numbers given by name."""
    names, reads = namer.at(span.end), []
    for word in words:
        try:
            found = Immediate(int(word)) if _NEGATIVE.fullmatch(word) else names[word]
        except BadOperand:
            found = None
        values = items(found) if found is not None else ()
        reads += [Read(v, span.end, words_in(v)) for v in values if isinstance(v, Register)]
        reads += [Read(found, span.end, 1)] if isinstance(found, Immediate) else []
        if not values or not isinstance(values[0], (Register, Immediate)):
            raise PtxspliceError(
                f"{word} is not a register at this place",
                span,
                hint="name registers that are declared in this scope or one around it",
            )
    index = bisect_left(function.body.instructions, span.end, key=lambda i: i.start)
    _refuse_in_flight(function, index, [r.value for r in reads], span)
    return Point(function, span.end, reads)


def _refuse_in_flight(
    function: Function, index: int, values: Sequence[Register | Immediate], span: Span
) -> None:
    asked = {(v.declaration, v.name) for v in values if isinstance(v, Register)}
    in_flight = flow(function).in_flight
    for mma in in_flight.before(index):
        held = [r for operand in mma.operands[:2] if (r := registers(operand))]
        for register in (r for fragment in held for r in fragment if r.bits == 32):
            if (register.declaration, register.name) in asked:
                waits = ", ".join(str(wait.last_line) for wait in in_flight.waits([mma]))
                raise Unsupported(
                    f"{register.name} may still be in use by the wgmma on line {mma.line}",
                    span,
                    hint=f"probe it after its wait{f' (line {waits})' * bool(waits)}, or probe "
                    "the phase, which waits for itself",
                )
