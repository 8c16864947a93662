"""The arena certificate: residents are aligned, inside their buffer, disjoint and unique."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ptxsplice.plan import values
from ptxsplice.source import PtxspliceError, limits, suggest

BUFFER_ALIGNMENT = 256


class Resident(Protocol):
    """What the certificate needs to know of a resident."""

    @property
    def name(self) -> str: ...
    @property
    def offset(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def align(self) -> int | None: ...
    @property
    def alias(self) -> str | None: ...
    @property
    def probe(self) -> bool: ...


def require_unique(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise PtxspliceError(f"duplicate name: two {what} are {name}", hint="rename one")


def certify(buffer: str, size: int, residents: Sequence[Resident]) -> None:
    """Raise unless the layout holds. Only an alias may overlap, and never a probe window."""
    limits.BUFFERS.check(len(residents), "its layout")
    require_unique([buffer, *(resident.name for resident in residents)], "regions")
    owners = [resident for resident in residents if resident.alias is None]
    ranges = {buffer: (0, size), **{owner.name: (owner.offset, owner.end) for owner in owners}}
    for resident in residents:
        _require_aligned(resident)
        if resident.probe and resident.alias:
            raise PtxspliceError(
                f"the probe window {resident.name} cannot share its bytes", hint="remove `alias`"
            )
        owner = values.spelled(resident.alias or buffer, ranges)
        if owner is None:
            raise PtxspliceError(
                f"{resident.name} is an alias of {resident.alias}, which owns no bytes here",
                hint=suggest(str(resident.alias), ranges),
            )
        start, end = ranges[owner]
        if resident.offset < start or resident.end > end:
            raise PtxspliceError(
                f"{_shown(resident)} lies outside {owner} (bytes {start}..{end - 1})",
                hint="move it or make room; every offset counts from the start of the buffer",
            )
    _require_disjoint(owners)
    windows = [resident for resident in residents if resident.probe]
    for alias in (resident for resident in residents if resident.alias):
        _require_disjoint([alias, *windows])


def _require_aligned(resident: Resident) -> None:
    align = resident.align or 1
    if align & align - 1 or align > BUFFER_ALIGNMENT:
        raise PtxspliceError(
            f"{resident.name} cannot be aligned to {align} bytes",
            hint=f"choose a power of two up to {BUFFER_ALIGNMENT}, the alignment of a buffer",
        )
    if resident.offset % align:
        raise PtxspliceError(
            f"{resident.name} at offset {resident.offset} is not aligned to {align} bytes",
            hint=f"move it to {round_up(resident.offset, align)}",
        )


def _require_disjoint(residents: Sequence[Resident]) -> None:
    for first, second in pairwise(sorted(residents, key=lambda resident: resident.offset)):
        if second.offset < first.end:
            raise PtxspliceError(
                f"{_shown(first)} and {_shown(second)} overlap",
                hint="move one, or declare it an `alias` of the other",
            )


def _shown(resident: Resident) -> str:
    return f"{resident.name} (bytes {resident.offset}..{resident.end - 1})"


def round_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def gaps(used: NDArray[np.bool_], align: int) -> list[range]:
    """The runs of unused bytes, each begun at its first aligned one."""
    edges = np.flatnonzero(np.diff(used, prepend=True, append=True))
    starts, ends = -(-edges[::2] // align) * align, edges[1::2]
    return list(map(range, starts[starts < ends].tolist(), ends[starts < ends].tolist()))
