"""Which kernels, and which of their launches."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

from ptxsplice.binary.demangle import readable
from ptxsplice.source import PtxspliceError

Launches = int | str | Iterable[int]

_PART = re.compile(r"([0-9]{1,18})(?:(\.\.)([0-9]{1,18})?)?")


class Selection:
    """Kernels by a part of their name, mangled or not. Each kernel's launches count from 1."""

    def __init__(self, kernels: str | Iterable[str], launches: Launches) -> None:
        self.texts = [kernels] if isinstance(kernels, str) else list(kernels)
        if not isinstance(launches, (int, str)):
            launches = ",".join(map(str, launches))
        self.launches = str(launches)
        self._ranges = [_range(part.strip()) for part in self.launches.split(",")]

    def has_kernel(self, name: str) -> bool:
        return not self.texts or any(matches(name, text) for text in self.texts)

    def next_launch(self, first: int) -> int | None:
        ahead = (max(each.start, first) for each in self._ranges if first < each.stop)
        return min(ahead, default=None)


def matches(name: str, text: str) -> bool:
    return text in name or text in readable(name)


def _range(part: str) -> range:
    if part.lower() == "all":
        return range(1, sys.maxsize)
    if found := _PART.fullmatch(part):
        first, last = int(found[1]), int(found[3] or (sys.maxsize - 1 if found[2] else found[1]))
        if 1 <= first <= last:
            return range(first, last + 1)
    raise PtxspliceError(
        f"{part!r} names no launch", hint="launches count from 1: write 3, 2..5, 10.., 1,4 or all"
    )
