"""The instructions that best explain why B uses other elements than A."""

from __future__ import annotations

import functools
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
    loaded: Sequence[bool] = ()  # for each buffer of which it lacks elements: whether it loads them


def leads(a: Build, b: Build, changes: Sequence[Change], misplaced: bool) -> list[Lead]:
    """The best one first. `misplaced` says that A has B's value in another element."""
    structural = [change for change in changes if change.structural]
    lacking = [(change, _lacking(change)) for change in structural]
    b = b._replace(loaded=[_was_loaded(b, *each) for each in lacking if each[1].size])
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


def _was_loaded(
    build: Build, change: Change, numbers: Array, by: Instruction | None = None
) -> bool:
    """Whether the build's blocks did load all of some elements; with `by`, on that line."""
    named = build.history.names.by_name[change.named.name]
    addresses = named.address + numbers * named.item
    found, places = np.zeros(addresses.size, bool), functools.cache(place_of)
    for load in build.cone.loads:
        if by is None or source_line(by) is None or places(load.instruction) == places(by):
            found[_spanned(addresses, load.addresses, load.size)] = True
    return bool(found.all())


def _lacking(change: Change) -> Array:
    """The elements that B misses, altogether or in one pass, with no others in their stead."""
    others = change.added.size or change.repeated.size
    return change.missed[:0] if others else np.union1d(change.missed, change.rarer)


def _spanned(ordered: Array, starts: Array, size: int) -> Array:
    lows, highs = np.searchsorted(ordered, starts), np.searchsorted(ordered, starts + size)
    places = lows[lows < highs, None] + np.arange(size)
    return np.asarray(places[places < highs[lows < highs, None]])


def _masked_load(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if (lacking := np.union1d(change.missed, change.rarer)).size:
        masked = _uses_in(b, b.cone.masked, change, lacking)
        if load := b.cone.commonest(masked.loads):
            yield Lead(load, "the mask of this load leaves them out")
    if change.added.size and change.b and not change.missed.size:
        masked = _uses_in(a, a.cone.masked, change, change.added)
        if load := a.cone.commonest(masked.loads):
            ours = b.cone.commonest(change.b.uses_of(change.added).loads)
            yield from [Lead(ours, "this load lets them through")] if ours else []
            yield Lead(load, "the mask of this load leaves them out", "A")


def _selected_away(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if (lacking := _lacking(change)).size and _was_loaded(b, change, lacking):
        wide = b.wide()
        if mask := wide.commonest(_uses_in(b, wide.inputs, change, lacking).masks):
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
    if route and _was_loaded(b, change, change.missed):
        lead = Lead(route, "the right ones were loaded too, and this picks the wrong ones")
        # In Triton, only the compiler indexes shared memory.
        own = source_line(route)
        found.insert(bool(own and own.file.endswith(".py")), lead)
    yield from found


def _closing_branch(history: History, instruction: Instruction) -> Instruction | None:
    """Of the innermost loop around an instruction."""
    for module in history.plan.linked.modules:
        for function in module.functions.values():
            source, start, end = function.span
            if source is instruction.source and start <= instruction.start < end:
                cfg = flow(function).cfg
                if loop := cfg.loop_of(cfg.block_at[instruction.index]):
                    latches = [each for each in loop.header.predecessors if each in loop.blocks]
                    return cfg.last(max(latches, key=lambda block: block.first))
    return None


def _beside(usage: Usage, numbers: Array) -> Uses:
    """The uses of the elements next to some, in the passes over the buffer that lack those."""
    uses, used = usage.uses, usage.used
    lacking = ~np.isin(uses.loads, usage.uses_of(numbers).loads)
    uses, used = (uses.where(lacking), used[lacking]) if lacking.any() else (uses, used)
    loads, counts = np.unique(uses.loads, return_counts=True)
    broad = np.isin(uses.loads, loads[counts >= min(2, counts.max())])  # not one element's own load
    distinct = np.unique(used[broad])
    places = np.searchsorted(distinct, numbers)
    near = distinct[np.clip([places - 1, places], 0, distinct.size - 1)]
    return uses.where(broad & np.isin(used, near))


def _latest(cone: Cone, uses: Uses, numbers: Array) -> list[Instruction]:
    ordered = dict.fromkeys(numbers[np.argsort(-uses.times, kind="stable")].tolist())
    return [cone.instructions[number] for number in ordered if number >= 0]


def _overwritten(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if b.cone.store and b.cone.overwritten and change.missed.size:
        yield Lead(b.cone.store, "several blocks store this element, and only the last one counts")


def _lost_on_the_way(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    """They are loaded as their neighbours are, so an index or a later sum leaves them out."""
    if change.b is None or not (lacking := _lacking(change)).size:
        return
    uses = _beside(change.b, lacking)
    load = b.cone.commonest(uses.loads)
    if not (all(b.loaded) and _was_loaded(b, change, lacking, load)):
        return
    reason = "B loads them, but they never reach this sum: check its indices and bounds"
    if route := b.cone.commonest(uses.routes):
        yield Lead(route, reason)
        return
    visits = (each for each in b.cone.visited if each.time > uses.times.max() and each.exchanged)
    yield from (Lead(each.instruction, reason) for each in visits)


def _not_loaded(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    """A loop would have left out the other buffers' elements too."""
    if change.b is None or not (lacking := _lacking(change)).size or not any(b.loaded):
        return
    load = b.cone.commonest(_beside(change.b, lacking).loads)
    if load and not _was_loaded(b, change, lacking):
        yield Lead(load, "this never loads them: check its condition")


def _loop_bounds(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    lacking, extra = _lacking(change), np.append(change.added, change.repeated)
    if change.b is None or (change.missed.size and extra.size):
        return
    if lacking.size:
        uses, them, what = _beside(change.b, lacking), "their neighbours", "does not reach them"
    else:
        uses, them = change.b.uses_of(extra), "them"
        what = "takes them again" if change.repeated.size else "takes them too"
    loads, users = (_latest(b.cone, uses, numbers) for numbers in (uses.loads, uses.users))
    ends = (_closing_branch(b.history, each) for each in (*users, *loads))
    if end := next(filter(None, ends), None):
        yield Lead(end, f"this loop {what}: check its bounds")
    yield from (Lead(each, f"this loads {them}") for each in loads)
    yield from (Lead(each, f"this uses {them}") for each in users)


def _never_used(a: Build, b: Build, change: Change) -> Iterator[Lead]:
    if change.b is None and change.a and (user := a.cone.commonest(change.a.uses.users)):
        yield Lead(user, f"A uses {change.named.name} here, and B nowhere", "A")


# From the best evidence to the least.
_RULES = (
    *(_overwritten, _masked_load, _selected_away, _wrong_address),
    *(_lost_on_the_way, _not_loaded, _loop_bounds, _never_used),
)
