"""The instruction of B that best explains a difference, and why it was chosen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.analysis.flow import flow
from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.provenance.cones import Cone, Usage, Uses, Visited, usages
from ptxsplice.provenance.diff.changes import Change
from ptxsplice.provenance.history import History

_CLOSE = 2e-6  # relative: two values or constants are the same one
_SUMS = ("add", "fma", "product", "max", "min")  # whose partial results depend on the tiling
_MOVES = ("cvt", "select", "bits", "compare", "neg")


class Lead(NamedTuple):
    instruction: Instruction
    reason: str
    side: str = "B"


class Build(NamedTuple):
    """One side's view of the failing element."""

    history: History
    cone: Cone
    wide: Callable[[], Cone]


def leads(a: Build, b: Build, changes: Sequence[Change]) -> list[Lead]:
    """The best one first. That is always in B, unless B has no instruction to blame."""
    structural = [change for change in changes if change.structural]
    found = [lead for rule in _RULES for change in structural for lead in rule(a, b, change)]
    if not any(lead.side == "B" for lead in found):
        found += _of_formula(a.cone, b.cone, changes)
    if b.cone.store and not any(lead.side == "B" for lead in found):
        found.append(Lead(b.cone.store, "B stores the value here"))
    distinct: dict[object, Lead] = {}
    for lead in found:
        distinct.setdefault((lead.side, _place(lead.instruction)), lead)
    return sorted(distinct.values(), key=lambda lead: lead.side != "B")


def _place(instruction: Instruction) -> object:
    return source_line(instruction) or instruction.line


def _commonest(cone: Cone, numbers: Array) -> Instruction | None:
    numbers = numbers[numbers >= 0]
    return cone.instructions[int(np.bincount(numbers).argmax())] if numbers.size else None


def _uses_in(build: Build, uses: Uses, change: Change, numbers: Array) -> Uses:
    usage = usages(build.history.names, uses).get(change.named.name)
    return usage.uses_of(numbers) if usage else Uses.joined([])


def _was_loaded(build: Build, change: Change) -> bool:
    """Whether B's blocks did load every element that they miss."""
    named = build.history.names.by_name[change.named.name]
    addresses = named.address + change.missed * named.item
    found = np.zeros(addresses.size, bool)
    for load in build.cone.loads:
        found[_spanned(addresses, load.addresses, load.size)] = True
    return bool(found.all())


def _spanned(ordered: Array, starts: Array, size: int) -> Array:
    lows, highs = np.searchsorted(ordered, starts), np.searchsorted(ordered, starts + size)
    places = lows[lows < highs, None] + np.arange(size)
    return np.asarray(places[places < highs[lows < highs, None]])


def _masked_load(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if change.missed.size:
        masked = _uses_in(b, b.cone.masked, change, change.missed)
        if load := _commonest(b.cone, masked.loads):
            yield Lead(load, "the mask of this load leaves them out")
    if change.added.size and change.b and not change.missed.size:
        masked = _uses_in(a, a.cone.masked, change, change.added)
        if load := _commonest(a.cone, masked.loads):
            ours = _commonest(b.cone, change.b.uses_of(change.added).loads)
            yield from [Lead(ours, "this load lets them through")] if ours else []
            yield Lead(load, "the mask of this load leaves them out", "A")


def _selected_away(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if change.missed.size and not change.added.size and _was_loaded(b, change):
        wide = b.wide()
        if mask := _commonest(wide, _uses_in(b, wide.inputs, change, change.missed).masks):
            yield Lead(mask, "B loads them, and this drops them")
    if change.added.size and change.b and not change.missed.size:
        wide = a.wide()
        if mask := _commonest(wide, _uses_in(a, wide.inputs, change, change.added).masks):
            if ours := _commonest(b.cone, change.b.uses_of(change.added).masks):
                yield Lead(ours, "this lets them through")
            yield Lead(mask, "A loads them too, and this drops them", "A")


def _wrong_address(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if not (change.missed.size and change.b and (change.added.size or change.repeated.size)):
        return
    wrong = change.b.uses_of(np.append(change.added, change.repeated))
    load, route = (_commonest(b.cone, each) for each in (wrong.loads, wrong.routes))
    found = [Lead(load, "this loads the wrong ones: check its address")] if load else []
    if route and _was_loaded(b, change):
        lead = Lead(route, "the right ones were loaded too, and this picks the wrong ones")
        # In Triton, only the compiler indexes shared memory.
        own = source_line(route)
        found.insert(bool(own and own.file.endswith(".py")), lead)
    yield from found


def _loop_end(build: Build, uses: Uses) -> Instruction | None:
    """The branch that closes the innermost loop around the latest of some uses that has one."""
    for column in (uses.users, uses.loads):
        for number in dict.fromkeys(column[np.argsort(-uses.times, kind="stable")].tolist()):
            if number >= 0 and (
                end := _closing_branch(build.history, build.cone.instructions[number])
            ):
                return end
    return None


def _closing_branch(history: History, instruction: Instruction) -> Instruction | None:
    for module in history.plan.linked.modules:
        for function in module.functions.values():
            source, start, end = function.span
            if source is instruction.source and start <= instruction.start < end:
                cfg = flow(function).cfg
                if loop := cfg.loop_of(cfg.block_at[instruction.index]):
                    latches = [each for each in loop.header.predecessors if each in loop.blocks]
                    return cfg.last(max(latches, key=lambda block: block.first))
    return None


def _nearest(usage: Usage, numbers: Array) -> Uses:
    """The uses of the elements next to some that are not used."""
    places = np.searchsorted(usage.numbers, numbers)
    return usage.uses_of(usage.numbers[np.clip([places - 1, places], 0, usage.numbers.size - 1)])


def _loop_bounds(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if change.b is None or (change.missed.size and (change.added.size or change.repeated.size)):
        return
    if change.missed.size or change.rarer.size:
        uses = _nearest(change.b, np.append(change.missed, change.rarer))
        reason = "this loop does not reach them: check its bounds"
    else:
        uses = change.b.uses_of(np.append(change.added, change.repeated))
        reason = (
            f"this loop takes them {'again' if change.repeated.size else 'too'}: check its bounds"
        )
    if end := _loop_end(b, uses):
        yield Lead(end, reason)
    near = "the elements next to them" if change.missed.size else "them"
    for column, verb in ((uses.loads, "loads"), (uses.users, "uses")):
        for number in dict.fromkeys(column[np.argsort(-uses.times, kind="stable")].tolist()):
            yield from [Lead(b.cone.instructions[number], f"this {verb} {near}")] * (number >= 0)


def _never_used(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if change.b is None and change.a and (user := _commonest(a.cone, change.a.uses.users)):
        yield Lead(user, f"A uses {change.named.name} here, and B nowhere", "A")


_RULES = (_masked_load, _selected_away, _wrong_address, _loop_bounds, _never_used)


def _known(values: Array, others: Array) -> Array:
    """Whether each value, but for its sign, is among some sorted magnitudes."""
    sizes = np.abs(values)
    low, high = (np.searchsorted(others, sizes * (1 + side * _CLOSE)) for side in (-1, 1))
    return np.asarray((high > low) | (sizes == 0) | ~np.isfinite(sizes))


def _magnitudes(arrays: Sequence[Array]) -> Array:
    return np.sort(np.abs(np.concatenate([np.zeros(0), *arrays])))


class _Line(NamedTuple):
    """What one line of a build does that the other build does nowhere."""

    first: Visited
    constants: list[float]
    operators: set[str]
    values: bool  # most of what it computes
    sums: bool  # it only adds up
    text: bool  # its source, where the two builds have much the same


def _own_lines(ours: Cone, theirs: Cone) -> list[_Line]:
    """In the order in which their values first part."""
    constants = _magnitudes([each.constants for each in theirs.visited])
    values = _magnitudes([constants, *(each.ideals for each in theirs.visited)])
    operators = {each.operator for each in theirs.visited} | {*_SUMS, *_MOVES, "mul", "sub"}
    if operators & {"div", "rcp"}:
        operators |= {"div", "rcp"}
    lines: dict[object, list[Visited]] = defaultdict(list)
    for each in ours.visited:
        lines[_place(each.instruction)].append(each)
    texts, their_texts = (
        {_text(each) for each in {visit.instruction for visit in cone.visited}}
        for cone in (ours, theirs)
    )
    alike = 2 * len(texts & their_texts - {None}) >= len(texts)
    found = []
    for visits in lines.values():
        new = [
            each for each in visits if 2 * _known(each.ideals, values).sum() < each.ideals.size + 1
        ]
        own = _magnitudes([each.constants[~_known(each.constants, constants)] for each in new])
        first = (new or visits)[0]
        found.append(
            _Line(
                first,
                [each for each in dict.fromkeys(own.tolist()) if each != 1],
                {each.operator for each in new} - operators,
                bool(new),
                all(each.operator in (*_SUMS, *_MOVES) for each in new),
                alike and _text(first.instruction) not in their_texts,
            )
        )
    return sorted(found, key=lambda line: line.first.time)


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
        reason = f"{other} has no such line, and none of the values that it computes"
    else:
        reason = f"from here on {side} computes values that {other} does not"
    return Lead(line.first.instruction, reason, side)


def _of_formula(a: Cone, b: Cone, changes: Sequence[Change]) -> Iterator[Lead]:
    """The same elements go in, so something else is done with them."""
    ours, theirs = (
        [line for line in _own_lines(*pair) if line.values] for pair in ((b, a), (a, b))
    )

    def weight(line: _Line) -> int:
        return 4 * line.text + 3 * bool(line.constants) + 2 * bool(line.operators) + (not line.sums)

    best = max(ours, key=weight, default=None)
    paired = [
        (change.b.uses_of(change.reweighted), change.named.name)
        for change in changes
        if change.b and change.reweighted.size
    ]
    if best and (weight(best) > 1 or not paired):
        yield _lead(best, "B")
    for uses, name in paired:
        if user := _commonest(b, uses.users):
            yield Lead(user, "this combines them with other values than A does")
        if load := _commonest(b, uses.loads):
            yield Lead(load, f"this loads {name}")
    if (theirs_best := max(theirs, key=weight, default=None)) and weight(theirs_best) > 1:
        yield _lead(theirs_best, "A")
