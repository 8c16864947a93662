"""Keeps the memory of snapshots in one file while the program runs, however many there are."""

from __future__ import annotations

import threading
from pathlib import Path

import numpy as np

from ptxsplice.capture.snapshot import Snapshot, Stretch
from ptxsplice.plan.arena import round_up
from ptxsplice.plan.device import Bytes

_ALIGNMENT = 64  # so that the bytes can be viewed as any type


class Spool:
    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._lock = threading.Lock()
        self._places: list[tuple[Stretch, slice, slice]] = []
        path.touch()

    def put_away(self, snapshot: Snapshot) -> None:
        """Its allocations are empty until `bring_back`."""
        for each in snapshot.allocations:
            before = self._append(each.before)
            self._places.append(
                (each, before, self._append(each.after) if each.changed else before)
            )
            each.before = each.after = np.empty(0, np.uint8)

    def bring_back(self) -> None:
        if self._places:
            data = np.asarray(np.memmap(self._path, np.uint8, "r"))
            for stretch, before, after in self._places:
                stretch.before = data[before]
                stretch.after = stretch.before if after == before else data[after]

    def _append(self, data: Bytes) -> slice:
        with self._lock, open(self._path, "r+b") as file:
            start = file.seek(round_up(self._size, _ALIGNMENT))
            file.write(data.data)
            self._size = start + data.size
            return slice(start, self._size)
