"""What each warp knows to have happened: vector clocks over the shared accesses of a batch."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator.values import Array

_FOREVER = np.iinfo(np.int32).max


class Ordering:
    def __init__(self, warps: int) -> None:
        self.now = 0  # the number of the latest access
        self._itself = np.eye(warps, dtype=bool)[None]
        # [block, w, v]: accesses of warp v up to this number come before all that w does next.
        self.clock: Array = (self._itself * _FOREVER).astype(np.int32)
        self.settled = int(self.clock.min())  # no access up to this one can race any more
        self._asked: tuple[Array, int] | None = None  # the latest answer of `settled_in`
        self._fenced: Array = np.zeros_like(self.clock)
        self._published: Array = np.zeros((1, warps), np.int32)

    def release(self, warps: Array) -> Array:
        """[block, v]: all that the given [block, warp] have done or seen."""
        return _latest(self._known(), warps)

    def acquire(self, warps: Array, released: Array) -> None:
        self.clock = np.maximum(self.clock, released[:, None, :] * warps[:, :, None])
        self.settled, self._asked = int(self.clock.min()), None

    def settled_in(self, mask: Array) -> int:
        """`settled`, for only the blocks in which a mask has lanes."""
        if len(mask) == 1 or len(self.clock) == 1:
            return self.settled
        if self._asked is None or self._asked[0] is not mask:
            self._asked = mask, int(self.clock[mask.any(axis=(1, 2))].min(initial=_FOREVER))
        return self._asked[1]

    def retire(self, warps: Array) -> None:
        """Warps that have exited no longer hold `settled` back."""
        self.acquire(warps, np.full((1, 1), self.now, np.int32))

    # Flags and locks in memory: what a warp did before a fence is seen by whoever reads, with an
    # atomic or volatile load, after that warp's next such store. Addresses are not told apart.

    def fence(self, warps: Array) -> None:
        self._fenced = np.where(warps[:, :, None], self._known(), self._fenced)

    def publish(self, warps: Array) -> None:
        self._published = np.maximum(self._published, _latest(self._fenced, warps))

    def observe(self, warps: Array) -> None:
        if self._published.any():
            self.acquire(warps, self._published)

    def _known(self) -> Array:
        return np.minimum(self.clock, self.now)


def _latest(clocks: Array, warps: Array) -> Array:
    latest: Array = (clocks * warps[:, :, None]).max(axis=1)
    return latest
