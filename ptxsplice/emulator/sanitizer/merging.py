"""The shared reads that machine code makes between two events of a trace, as one access.

They are no more than which cells each thread has read. That shows whether there is a hazard, but
not at which line, so a trace that has any is taken again without machine code.
"""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator.values import Array, as_mask


class MergedReads:
    def __init__(self, shape: tuple[int, int], size: int, cell: int) -> None:
        self.cell = cell  # no store is narrower
        self.lanes: Array = np.zeros((*shape, size // cell), np.uint32)  # a bit for each

    def take(self) -> tuple[Array, Array] | None:
        """Offsets and a mask, [block, warp, item], with as many items for one lane as the next."""
        blocks, warps, cells = self.lanes.shape
        places = np.flatnonzero(self.lanes)
        if not places.size:
            return None
        words = self.lanes.reshape(-1)[places]
        self.lanes.reshape(-1)[places] = 0
        row, lane = np.divmod(
            np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")), 32
        )
        thread, cell = places[row] // cells * 32 + lane, places[row] % cells
        order = np.argsort(thread, kind="stable")
        counts = np.bincount(thread, minlength=blocks * warps * 32)
        mask = np.arange(counts.max()) < counts[:, None]
        offsets = np.zeros(mask.shape, np.int64)
        offsets[mask] = cell[order] * self.cell
        return offsets.reshape(blocks, warps, -1), as_mask(mask.reshape(blocks, warps, -1))
