"""Which wgmma may still be running: issued, and not yet covered by a `wgmma.wait_group`."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Collection
from functools import cached_property
from itertools import groupby

from ptxsplice.analysis.cfg import Block, Cfg
from ptxsplice.ir.model import Immediate, Instruction

# For each wgmma, the fewest commits that may have passed since it was issued.
_Ages = dict[Instruction, int]


class InFlight:
    def __init__(self, cfg: Cfg) -> None:
        self._cfg = cfg
        self._events = [i.index for i in cfg.instructions if i.opcode.name == "wgmma"]
        self._on_entry: dict[Block, _Ages] = {}
        if self._events:
            self._solve()

    def before(self, index: int) -> list[Instruction]:
        """The wgmma that may be in flight just before an instruction, in the order of the text."""
        return sorted(self._ages(self._cfg.block_at[index], index), key=lambda mma: mma.index)

    def waits(self, mma: Collection[Instruction]) -> list[Instruction]:
        """The waits before which one of these wgmma may be in flight, and after which none is."""
        near = {wait: left for one in mma for wait, left in self._ended_by.get(one, ())}
        found = (wait for wait, left in near.items() if left.isdisjoint(mma))
        return sorted(found, key=lambda wait: wait.index)

    @cached_property
    def _ended_by(self) -> dict[Instruction, list[tuple[Instruction, set[Instruction]]]]:
        """For each wgmma, the waits that end it, each with what that leaves in flight."""
        ended: dict[Instruction, list[tuple[Instruction, set[Instruction]]]] = {}
        for block, events in groupby(self._events, key=self._cfg.block_at.__getitem__):
            ages = self._ages(block, block.first)
            for event in (self._cfg.instructions[index] for index in events):
                pending, ages = ages, _step(ages, event)
                if len(ages) < len(pending):
                    left = set(ages)
                    for mma in pending.keys() - left:
                        ended.setdefault(mma, []).append((event, left))
        return ended

    def _ages(self, block: Block, index: int) -> _Ages:
        ages = dict(self._on_entry.get(block, {}))
        events = self._events
        for event in events[bisect_left(events, block.first) : bisect_left(events, index)]:
            ages = _step(ages, self._cfg.instructions[event])
        return ages

    def _solve(self) -> None:
        order = self._cfg.order
        rank = {block: place for place, block in enumerate(order)}
        work = [rank[block] for block in order if self._cfg.reachable(block)]
        queued = set(work)
        while work:
            block = order[heapq.heappop(work)]
            queued.remove(rank[block])
            ages = self._ages(block, block.stop)
            for successor in block.successors:
                known = self._on_entry.setdefault(successor, {})
                younger = {m: age for m, age in ages.items() if age < known.get(m, age + 1)}
                known.update(younger)
                if younger and rank[successor] not in queued:
                    queued.add(rank[successor])
                    heapq.heappush(work, rank[successor])


def _step(ages: _Ages, event: Instruction) -> _Ages:
    name = event.operation.name
    if name == "wgmma.mma_async":
        ages[event] = 0
    elif event.guard is not None:
        pass  # a commit or a wait that may not happen ends nothing
    elif name == "wgmma.commit_group":
        return {mma: age + 1 for mma, age in ages.items()}
    elif name == "wgmma.wait_group" and isinstance(event.operands[0], Immediate):
        return {mma: age for mma, age in ages.items() if age <= event.operands[0].value}
    return ages
