"""Where two states of one array part, in words."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ptxsplice.numerics import formats
from ptxsplice.plan import elements
from ptxsplice.plan.device import Bytes


@dataclass(frozen=True)
class Mismatch:
    name: str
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


def mismatch(name: str, type: str, expected: Bytes, found: Bytes) -> Mismatch | None:
    type = type if expected.size % elements.STORAGE[type].itemsize == 0 else "u8"
    bits = f"u{elements.STORAGE[type].itemsize}"
    differs = expected.view(bits) != found.view(bits)
    if not differs.any():
        return None
    first = int(differs.argmax())
    values = (_shown(each.view(bits)[first : first + 1], type) for each in (expected, found))
    return Mismatch(name, first, int(np.count_nonzero(differs)), *values)


def _shown(bits: formats.Array, type: str) -> str:
    if not formats.is_float(type):
        return str(bits.view(elements.STORAGE[type])[0])
    return f"{formats.to_float64(bits, type)[0]:.9g} ({bits[0]:#x})"
