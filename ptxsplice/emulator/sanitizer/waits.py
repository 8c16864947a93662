"""The groups that threads commit their asynchronous work in."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator.values import EVERY, Array, simplified, uniform


class Groups:
    """For each thread, the stamps of its latest commits. Groups end in their order."""

    def __init__(self, depth: int) -> None:
        self._stamps: list[Array] = [uniform(0, np.int32)] * depth  # the latest first

    def commit(self, lanes: Array, stamps: Array) -> None:
        later = [stamps, *self._stamps[:-1]]
        if lanes is not EVERY:
            pairs = zip(later, self._stamps, strict=True)
            later = [simplified(np.where(lanes, new, old)) for new, old in pairs]
        self._stamps = later

    def ended(self, pending: int) -> Array:
        """Up to which stamp all is over, once no more than so many groups are pending."""
        return self._stamps[min(pending, len(self._stamps) - 1)]
