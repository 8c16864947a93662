"""Where two states of one array part, in words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ptxsplice.compare import Tolerance, compare
from ptxsplice.dump import Dump, Site
from ptxsplice.dump.layout import Layout
from ptxsplice.numerics import formats
from ptxsplice.plan import elements
from ptxsplice.plan.device import Bytes

EXACT = Tolerance()


@dataclass(frozen=True)
class Mismatch:
    name: str
    type: str
    first: int  # the index of an element
    count: int  # of elements that differ
    expected: str  # the first one's values
    found: str

    def describe(self, reference: str, candidate: str) -> str:
        others = f", and {self.count - 1:,} more of its elements differ" * (self.count > 1)
        return (
            f"{self.name}[{self.first}] is {self.found} {candidate} but {self.expected} "
            f"{reference}{others}"
        )


def mismatch(
    name: str, type: str, expected: Bytes, found: Bytes, tolerance: Tolerance = EXACT
) -> Mismatch | None:
    """A tolerance is only for floats: an integer, or a byte of unknown type, must be equal."""
    type = type if expected.size % elements.STORAGE[type].itemsize == 0 else "u8"
    sides = [each.view(f"u{elements.STORAGE[type].itemsize}") for each in (expected, found)]
    places = np.flatnonzero(sides[0] != sides[1])
    if not places.size:
        return None
    first, count = int(places[0]), places.size
    if formats.is_float(type) and not tolerance.exact:
        a, b = (Dump({}, {"x": Site(each[places], Layout((type,)))}, {}) for each in sides)
        (report,) = compare(a, b, tolerance=tolerance).sites
        if not (report.failing and report.first and report.first.index):
            return None
        first, count = int(places[report.first.index[0]]), report.failing
    return Mismatch(
        name, type, first, count, *(_shown(each[first : first + 1], type) for each in sides)
    )


def _shown(bits: formats.Array, type: str) -> str:
    if not formats.is_float(type):
        return str(bits.view(elements.STORAGE[type])[0])
    return f"{formats.to_float64(bits, type)[0]:.9g} ({bits[0]:#x})"
