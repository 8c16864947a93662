"""What bulk copies bring to shared memory, which is undefined until a wait has seen them end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ptxsplice.emulator.memory.races import Access
from ptxsplice.emulator.values import NONE, Array, Value, as_mask


class Arrival(NamedTuple):
    access: Access  # its mask has the blocks
    data: Value

    def among(self, blocks: Array) -> Arrival:
        return Arrival(self.access._replace(mask=as_mask(self.access.mask & blocks)), self.data)


class Arrivals:
    def __init__(self) -> None:
        # By an mbarrier's address: each with the phase, in every block, that counts its bytes.
        self._pending: dict[int, list[tuple[Arrival, Array]]] = {}

    def __iter__(self) -> Iterator[Access]:
        return (arrival.access for pending in self._pending.values() for arrival, _ in pending)

    def expect(self, mbarrier: int, arrival: Arrival, phase: Array) -> None:
        self._pending.setdefault(mbarrier, []).append((arrival, phase))

    def reveal(self, mbarrier: int, blocks: Array, phase: Array) -> list[Arrival]:
        """Take those of earlier phases, in blocks where a thread has seen the present one."""
        revealed, kept = [], []
        for arrival, its_phase in self._pending.pop(mbarrier, ()):
            seen = blocks & (phase > its_phase)
            if (part := arrival.among(seen)).access.mask is not NONE:
                revealed.append(part)
            if (rest := arrival.among(~seen)).access.mask is not NONE:
                kept.append((rest, its_phase))
        if kept:
            self._pending[mbarrier] = kept
        return revealed
