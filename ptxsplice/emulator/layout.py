"""Where variables lie in shared, local, constant and parameter memory."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Function, Scope, Variable

# Variables lie this far apart, so that running off the end of one hits no other.
_GAP = 64
# In shared memory the gap keeps each address's low bits, on which wgmma's swizzles depend.
_SHARED_GAP = 1024
RESERVED_SHARED, RESERVED_SHARED_ROOM = 288, 1024  # bytes, as on Hopper
_MOST_SHARED_GAPS = 24  # a matrix descriptor reaches only 256 KiB


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


class Extents:
    """The named ranges of a state space that may be accessed, in rising order."""

    def __init__(self, ranges: Iterable[tuple[int, int, str]] = ()) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.names: list[str] = []
        for extent in ranges:
            self.add(*extent)

    def add(self, start: int, size: int, name: str) -> None:
        self.starts.append(start)
        self.ends.append(start + size)
        self.names.append(name)

    @property
    def end(self) -> int:
        return self.ends[-1] if self.ends else 0

    def holds(self, start: int, end: int) -> bool:
        """Whether one range holds all of start..end."""
        index = bisect_right(self.starts, start) - 1
        return index >= 0 and end <= self.ends[index]

    def outside(self, offsets: Array, size: int) -> Array:
        ends = np.array([np.iinfo(np.int64).min, *self.ends])
        limits: Array = ends[np.searchsorted(self.starts, offsets, side="right")]
        return offsets + size > limits

    def describe(self, offset: int) -> str:
        """An offset in terms of the nearest range."""
        if not self.starts:
            return f"address {offset:#x}, and nothing is declared there"
        ranges = zip(self.starts, self.ends, self.names, strict=True)
        start, end, name = min(ranges, key=lambda r: max(r[0] - offset, offset - r[1] + 1))
        return f"offset {offset - start:,} of {name}, which has {end - start:,} bytes"


class SharedLayout:
    """The shared variables of an entry and its callees, placed as they are first named."""

    def __init__(self) -> None:
        self._offsets: dict[Variable, int] = {}
        self._static = Extents()
        self._dynamic_alignment = 1  # until an array is named
        self.static_bytes = 0
        self.uses_reserved = False  # the driver's own bytes, which lie before the variables

    def place(self, variable: Variable) -> int:
        if variable not in self._offsets:
            self._offsets[variable] = start = self._next(variable.align)
            self._static.add(start, variable.size, f"shared {variable.name}")
            self.static_bytes = aligned(self.static_bytes, variable.align) + variable.size
        return self._offsets[variable]

    def note_dynamic(self, variable: Variable) -> None:
        self._dynamic_alignment = max(self._dynamic_alignment, variable.align, 16)

    def packed_bytes(self, dynamic_bytes: int) -> int:
        """What a block takes on the card, where no gaps lie between its variables."""
        return aligned(self.static_bytes, self._dynamic_alignment) + dynamic_bytes

    @property
    def dynamic_start(self) -> int:
        return self._next(max(self._dynamic_alignment, 16))

    def extents(self, dynamic_bytes: int) -> Extents:
        static = self._static
        sizes = (end - start for start, end in zip(static.starts, static.ends, strict=True))
        reserved = [(0, RESERVED_SHARED, "reserved shared memory")] * self.uses_reserved
        extents = Extents([*reserved, *zip(static.starts, sizes, static.names, strict=True)])
        extents.add(self.dynamic_start, dynamic_bytes, "dynamic shared memory")
        return extents

    def _next(self, alignment: int) -> int:
        gap = _SHARED_GAP if len(self._offsets) < _MOST_SHARED_GAPS else 0
        return aligned(self._static.end + gap, alignment)


class FrameLayout:
    """A function's local variables, formal parameters, and the `.param` variables of its calls."""

    def __init__(self, function: Function) -> None:
        formals = () if function.is_entry else function.params + function.returns
        declared = dict.fromkeys((*formals, *function.body.variables))
        own = set(function.params + function.returns)
        addressable = [
            v for v in declared if v.space == "local" or (v.space == "param" and v in formals)
        ]
        self.offsets, self.extents = spread(addressable)
        self.alignment = max((variable.align for variable in addressable), default=1)
        self.size = self.extents.end + _GAP
        self._overlay([v for v in declared if v.space == "param" and v not in own])

    def _overlay(self, variables: list[Variable]) -> None:
        """Sibling scopes share their space, so a kernel's many calls hold memory for only one."""
        floor = self.size
        tops: dict[Scope | None, int] = {}
        for variable in sorted(variables, key=lambda v: v.scope.start if v.scope else 0):
            scope = variable.scope
            while scope is not None and scope not in tops:
                scope = scope.parent
            self.offsets[variable] = start = aligned(tops.get(scope, floor), 16)
            tops[variable.scope] = start + variable.size
            self.size = max(self.size, start + variable.size)


def spread(variables: Iterable[Variable]) -> tuple[dict[Variable, int], Extents]:
    """Offsets for variables, with a gap before each."""
    offsets, extents = {}, Extents()
    for variable in variables:
        offsets[variable] = start = aligned(extents.end + _GAP, max(16, variable.align))
        extents.add(start, variable.size, f"{variable.space} {variable.name}")
    return offsets, extents
