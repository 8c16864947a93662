"""Launch counts, which the agent keeps by handle, and the counts at which it must stop.

A kernel may be launched through several handles, and a graph launches several kernels.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ptxsplice.capture.agent import NEVER, Agent, Slot
from ptxsplice.capture.kernels import Kernel, Loaded, Watcher


class Use(NamedTuple):
    loaded: Loaded
    replaced: bool


@dataclass(eq=False)
class Tally:
    """One handle: a function's or a graph's."""

    slot: Slot
    uses: Counter[Use]  # what one launch of it runs
    is_graph: bool
    settled: int = 0  # the slot's launches that its kernels have been credited with


class Counts:
    def __init__(self, agent: Agent, watcher: Watcher) -> None:
        self._agent, self._watcher = agent, watcher
        self._tallies: defaultdict[Kernel, dict[Tally, int]] = defaultdict(dict)  # with weights

    def start(self, slot: Slot, uses: Iterable[Use], is_graph: bool = False) -> Tally:
        tally = Tally(slot, Counter(), is_graph)
        self.change(tally, uses)
        return tally

    def change(self, tally: Tally, uses: Iterable[Use]) -> None:
        """From now on, a launch of the handle runs these."""
        if tally.uses:  # what threads launched before the tally was made is credited later
            self._settle(tally)
        for use in tally.uses:
            self._tallies[use.loaded.kernel].pop(tally, None)
        tally.uses = Counter(uses)
        for use, count in tally.uses.items():
            weights = self._tallies[use.loaded.kernel]
            weights[tally] = weights.get(tally, 0) + count
        self.arm(tally)

    def end(self, tally: Tally) -> None:
        self.change(tally, ())
        self._agent.retire(tally.slot)

    def note_launch(self, tally: Tally, counted: bool) -> None:
        """Bring the counts of a handle's kernels up to date, with the launch that has stopped."""
        if not counted:
            self._credit(tally, 1)
        for each in self._related(tally):
            self._settle(each)

    def arm(self, tally: Tally) -> None:
        """Share out the launches before each kernel's next wanted one among its handles."""
        for each in self._related(tally):
            self._settle(each)
        for each in self._related(tally):
            step = min((self._step(use.loaded) for use in each.uses), default=NEVER)
            # At 0 it stops even the threads that have been counted already.
            each.slot.stop_at = min(each.settled + step, NEVER) if step > 1 else 0

    def settle_all(self) -> None:
        for tally in {each for tallies in self._tallies.values() for each in tallies}:
            self._settle(tally)

    def _step(self, loaded: Loaded) -> int:
        kernel = loaded.kernel
        wanted = self._watcher.next_wanted(loaded, kernel.passed + 1)
        if wanted is None:
            return NEVER
        return (wanted - kernel.launches) // sum(self._tallies[kernel].values())

    def _related(self, tally: Tally) -> set[Tally]:
        return {tally, *(each for use in tally.uses for each in self._tallies[use.loaded.kernel])}

    def _settle(self, tally: Tally) -> None:
        launches = tally.slot.launches
        if launches != tally.settled:
            self._credit(tally, launches - tally.settled)
            tally.settled = launches

    def _credit(self, tally: Tally, launches: int) -> None:
        for (loaded, replaced), count in tally.uses.items():
            loaded.kernel.launches += count * launches
            loaded.kernel.in_graphs += count * launches * tally.is_graph
            loaded.kernel.replaced += count * launches * replaced
