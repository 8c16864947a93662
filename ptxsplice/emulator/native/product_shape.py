"""All that the code of a matrix instruction depends on."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.numerics.tensor_core.rules import Adder


class Storage(NamedTuple):
    """Where a warp's matrix lies in some arrays, each with `length` words for the warp."""

    # For each word of the matrix, row by row, its place among those of all arrays. A word holds
    # neighbours along k in A and B, and along n in C and D.
    places: tuple[int, ...]
    length: int = 32

    @property
    def arrays(self) -> int:
        return max(self.places) // self.length + 1


class Product(NamedTuple):
    m: int
    n: int
    k: int
    a_type: str
    b_type: str
    adder: Adder
    widens: bool  # is two f16 steps from zero, and then an ordinary addition of C
    a: Storage
    b: Storage
    c: Storage  # D's too
