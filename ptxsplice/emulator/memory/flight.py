"""Asynchronous work that threads have started, committed in groups, and not yet waited for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ptxsplice.emulator.values import NONE, Array, as_mask, both, simplified, uniform

_Work = TypeVar("_Work")


@dataclass(slots=True)
class _Entry(Generic[_Work]):
    work: _Work
    lanes: Array  # that have yet to wait for it
    group: Array  # how many commits each lane had made before it


class InFlight(Generic[_Work]):
    def __init__(self) -> None:
        self._entries: list[_Entry[_Work]] = []
        self._commits = uniform(0, np.int64)

    def __iter__(self) -> Iterator[tuple[_Work, Array]]:
        return ((entry.work, entry.lanes) for entry in self._entries)

    def start(self, work: _Work, mask: Array) -> None:
        self._entries.append(_Entry(work, mask, self._commits))

    def commit(self, mask: Array) -> None:
        self._commits = simplified(self._commits + mask)

    def finish(self, mask: Array, keep: int | None) -> list[tuple[_Work, Array]]:
        """End all but the `keep` latest groups; with None, even what is not committed."""
        finished = []
        # Work that was started together is in the same state, and shares its masks.
        states: dict[tuple[int, int], tuple[Array, Array, Array]] = {}
        for entry in self._entries:
            key = id(entry.lanes), id(entry.group)
            if key not in states:
                done = both(entry.lanes, mask)
                if keep is not None and done is not NONE:
                    done = both(done, as_mask(entry.group < self._commits - keep))
                left = entry.lanes if done is NONE else as_mask(entry.lanes & ~done)
                states[key] = done, left, entry.lanes  # the last keeps its id from being reused
            done, entry.lanes, _ = states[key]
            if done is not NONE:
                finished.append((entry.work, done))
        self._entries = [entry for entry in self._entries if entry.lanes is not NONE]
        return finished
