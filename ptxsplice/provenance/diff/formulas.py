"""Where two builds part that use the same elements: the first values that only one of them has.

Partial sums and running maxima differ between right builds too. So a value counts as shared if the
other build has it, or has anything that was computed from it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.provenance.cones import Cone, Visited
from ptxsplice.provenance.diff.changes import Change

_CLOSE = 1e-6  # relative: two values or constants are the same one
_PASSING = ("cvt", "select", "bits", "compare", "neg", "max", "min")  # make no new magnitude
_COMMON = {*_PASSING, "add", "sub", "mul", "fma", "product", "div", "rcp"}


class Lead(NamedTuple):
    instruction: Instruction
    reason: str
    side: str = "B"


class _Line(NamedTuple):
    """One line of a build that computes values which the other build does not."""

    first: Visited
    operands: Array  # the ideals of that visit's own operands
    constants: list[float]  # that the other build has nowhere
    operators: set[str]  # likewise
    text: bool  # its source is new, where the two builds have much the same


def place_of(instruction: Instruction) -> object:
    return source_line(instruction) or instruction.line


def formula_leads(a: Cone, b: Cone, changes: Sequence[Change]) -> Iterator[Lead]:
    ours, theirs = _ranked(_own_lines(b, a)), _ranked(_own_lines(a, b))
    evident = bool(ours and (ours[0].text or ours[0].constants or ours[0].operators))
    lacks = theirs[0] if theirs and (theirs[0].constants or theirs[0].operators) else None
    if not evident and lacks and (before := _maker(b, lacks.operands)):
        yield Lead(before, "B agrees with A up to here, and then leaves out a step")
    yield from (_lead(line, "B") for line in ours[:2])
    for change in changes:
        if change.b and change.reweighted.size:
            uses = change.b.uses_of(change.reweighted)
            steps = (uses.users, "weighs"), (uses.routes, "picks"), (uses.loads, "loads")
            for numbers, verb in steps:
                if found := b.commonest(numbers):
                    yield Lead(found, f"this {verb} those elements of {change.named.name}")
    yield from (_lead(line, "A") for line in theirs[:1])


def _ranked(lines: list[_Line]) -> list[_Line]:
    def weight(line: _Line) -> int:
        # The parts of a sum that is split over blocks are never shared.
        first = (line is lines[0]) * (2 if line.first.operator == "product" else 4)
        return 5 * line.text + first + 3 * bool(line.constants) + 2 * bool(line.operators)

    return sorted(lines, key=weight, reverse=True)


def _known(values: Array, others: Array) -> Array:
    """Whether each value, but for its sign, is among some sorted magnitudes."""
    sizes = np.abs(values)
    low, high = (np.searchsorted(others, sizes * (1 + side * _CLOSE)) for side in (-1, 1))
    return np.asarray(high > low)


def _magnitudes(arrays: Sequence[Array]) -> Array:
    return np.sort(np.abs(np.concatenate([np.zeros(0), *arrays])))


def _unshared(cone: Cone, values: Array) -> Iterator[tuple[Visited, Array]]:
    """The visits that have such values, latest first, each with their operands' ideals."""
    sizes: dict[object, int] = defaultdict(int)
    for visit in cone.visited:
        sizes[visit.tape] = max(sizes[visit.tape], int(visit.nodes.max()) + 1)
    shared = {tape: np.zeros(size, bool) for tape, size in sizes.items()}
    ideals = {tape: np.zeros(size) for tape, size in sizes.items()}
    for visit in cone.visited:
        ideals[visit.tape][visit.nodes] = visit.ideals
    for visit in reversed(cone.visited):
        flags, plain = (
            shared[visit.tape],
            ~np.isfinite(visit.ideals) | np.isin(visit.ideals, (0, 1)),
        )
        known = flags[visit.nodes] | (_known(visit.ideals, values) & ~plain)
        if visit.operator not in ("max", "min", "compare"):
            for nodes in visit.operands:
                flags[nodes[known]] = True
        if (own := ~known & ~plain).any() and visit.operator not in _PASSING:
            below = [ideals[visit.tape][nodes[own]].ravel() for nodes in visit.operands]
            yield visit, np.concatenate([np.zeros(0), *below])


def _own_lines(ours: Cone, theirs: Cone) -> list[_Line]:
    """In the order in which their values first part."""
    constants = _magnitudes([np.ones(1), *(each.constants for each in theirs.visited)])
    values = _magnitudes([constants, *(each.ideals for each in theirs.visited)])
    operators = {each.operator for each in theirs.visited} | _COMMON
    lines: dict[object, list[tuple[Visited, Array]]] = defaultdict(list)
    for visit, operands in reversed(list(_unshared(ours, values))):
        lines[place_of(visit.instruction)].append((visit, operands))
    for visit in (each for each in ours.visited if each.operator in ("max", "min")):
        if _known(
            visit.ideals, _magnitudes([visit.constants[~_known(visit.constants, constants)]])
        ).any():
            lines[place_of(visit.instruction)].append((visit, np.zeros(0)))  # a clamp of its own
    texts, their_texts = (
        set(map(_text, {visit.instruction for visit in cone.visited})) for cone in (ours, theirs)
    )
    alike = 2 * len(texts & their_texts - {None}) >= len(texts)
    found = []
    for (first, operands), *later in lines.values():
        visits = [first, *(visit for visit, _ in later)]
        own = _magnitudes([each.constants[~_known(each.constants, constants)] for each in visits])
        new = {each.operator for each in visits} - operators
        text = alike and _text(first.instruction) not in their_texts
        found.append(_Line(first, operands, list(dict.fromkeys(own.tolist())), new, text))
    return sorted(found, key=lambda line: line.first.time)


def _maker(cone: Cone, ideals: Array) -> Instruction | None:
    """The instruction that first gives one of some values."""
    wanted = _magnitudes([ideals[ideals != 0]])
    makers = (each for each in cone.visited if _known(each.ideals, wanted).any())
    return next((each.instruction for each in makers), None)


def _text(instruction: Instruction) -> str | None:
    return source.text if (source := source_line(instruction)) else None


def _lead(line: _Line, side: str) -> Lead:
    other = "A" if side == "B" else "B"
    if line.constants:
        numbers = ", ".join(f"{each:.7g}" for each in line.constants[:3])
        reason = f"{side} uses the constant {numbers} here, and {other} nowhere"
    elif line.operators:
        reason = f"{side} computes {', '.join(sorted(line.operators))} here, and {other} nowhere"
    elif line.text:
        reason = f"{other} has no such line, and not the values that it computes"
    else:
        reason = f"{side} computes values here that {other} does not"
    return Lead(line.first.instruction, reason, side)
