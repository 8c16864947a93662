"""The instructions that best explain why B uses other elements than A."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.analysis.flow import flow
from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.provenance.cones import Cone, Usage, Uses, usages
from ptxsplice.provenance.diff.changes import Change
from ptxsplice.provenance.diff.formulas import Lead, formula_leads, place_of
from ptxsplice.provenance.history import History


class Build(NamedTuple):
    """One side's view of the failing element."""

    history: History
    cone: Cone
    wide: Callable[[], Cone]


def leads(a: Build, b: Build, changes: Sequence[Change], misplaced: bool) -> list[Lead]:
    """The best one first. `misplaced` says that A has B's value in another element."""
    structural = [change for change in changes if change.structural]
    found = [lead for rule in _RULES for change in structural for lead in rule(a, b, change)]
    if not any(lead.side == "B" for lead in found):
        found += formula_leads(a.cone, b.cone, changes)
    if b.cone.store and misplaced:  # one wrong load would not move the elements of two buffers
        store = Lead(b.cone.store, "this may store it in the wrong place: check its address")
        found.insert(len(structural) < 2, store)
    if b.cone.store and not any(lead.side == "B" for lead in found):
        found.append(Lead(b.cone.store, "B stores the value here"))
    distinct: dict[object, Lead] = {}
    for lead in found:
        distinct.setdefault((lead.side, place_of(lead.instruction)), lead)
    return sorted(distinct.values(), key=lambda lead: lead.side != "B")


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
        if load := b.cone.commonest(masked.loads):
            yield Lead(load, "the mask of this load leaves them out")
    if change.added.size and change.b and not change.missed.size:
        masked = _uses_in(a, a.cone.masked, change, change.added)
        if load := a.cone.commonest(masked.loads):
            ours = b.cone.commonest(change.b.uses_of(change.added).loads)
            yield from [Lead(ours, "this load lets them through")] if ours else []
            yield Lead(load, "the mask of this load leaves them out", "A")


def _selected_away(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if change.missed.size and not change.added.size and _was_loaded(b, change):
        wide = b.wide()
        if mask := wide.commonest(_uses_in(b, wide.inputs, change, change.missed).masks):
            yield Lead(mask, "B loads them, and this drops them")
    if change.added.size and change.b and not change.missed.size:
        wide = a.wide()
        if mask := wide.commonest(_uses_in(a, wide.inputs, change, change.added).masks):
            if ours := b.cone.commonest(change.b.uses_of(change.added).masks):
                yield Lead(ours, "this lets them through")
            yield Lead(mask, "A loads them too, and this drops them", "A")


def _wrong_address(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if not (change.missed.size and change.b and (change.added.size or change.repeated.size)):
        return
    wrong = change.b.uses_of(np.append(change.added, change.repeated))
    load, route = (b.cone.commonest(each) for each in (wrong.loads, wrong.routes))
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
    if change.b is None and change.a and (user := a.cone.commonest(change.a.uses.users)):
        yield Lead(user, f"A uses {change.named.name} here, and B nowhere", "A")


_RULES = (_masked_load, _selected_away, _wrong_address, _loop_bounds, _never_used)
