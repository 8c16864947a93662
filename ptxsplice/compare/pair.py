"""The same site of two dumps, lined up word for word."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxsplice.compare.results import Status
from ptxsplice.dump import matrices
from ptxsplice.dump.layout import Layout
from ptxsplice.dump.model import Site
from ptxsplice.numerics import formats

Array = NDArray[Any]
Mask = NDArray[np.bool_]

RAW = "u32"  # what words of an unknown type are compared as


class Mismatch(Exception):
    """Two sites cannot be lined up."""

    def __init__(self, status: Status, problem: str) -> None:
        super().__init__(problem)
        self.status = status
        self.problem = problem


class Run(NamedTuple):
    """The raw elements of one type, from both sides."""

    a: Array
    b: Array
    shared: Mask  # written on both sides
    type: str  # "" where it is unknown
    words: slice
    excused: Mask | None = None  # differences that rounding explains
    precise: tuple[Array, Array] | None = None  # both values, where one was rounded to `type`


@dataclass(eq=False)
class Pair:
    """`a` and `b` have one shape, and each knows whatever either knew about the layout."""

    name: str
    a: Site
    b: Site
    is_probe: bool
    visits: tuple[int, int] = (0, 0)  # as stored, before they were padded to one length
    failing: Mask | None = None  # by word, once measured and found to differ
    undefined: int = 0  # words that were skipped
    excused: Mask | None = None  # by element; only where all have one type
    precise: tuple[Array, Array] | None = None  # the values of buffers whose types differed
    remark: str = ""  # how the two were made comparable

    @property
    def layout(self) -> Layout:
        return self.a.layout

    @property
    def shared(self) -> Mask:
        return self.a.mask & self.b.mask

    def block_number(self, index: int) -> int:
        return self.a.blocks[index] if self.a.blocks else index

    def block_xyz(self, index: int) -> tuple[int, ...] | None:
        if not (self.a.grid and self.a.blocks):
            return None
        rest, x = divmod(self.a.blocks[index], self.a.grid[0])
        return x, rest % self.a.grid[1], rest // self.a.grid[1]

    def runs(self, at: Any = ...) -> Iterator[Run]:
        """The elements of the whole site, or of a part chosen along its leading axes."""
        a, b, shared = self.a.data[at], self.b.data[at], self.a.mask[at] & self.b.mask[at]
        excused = None if self.excused is None else self.excused[at]
        if not self.is_probe:
            type = self.layout.types[0]
            raw = formats.storage(type)
            precise = self.precise and (self.precise[0][at], self.precise[1][at])
            yield Run(a.view(raw), b.view(raw), shared, type, slice(None), excused, precise)
            return
        for words, type in self.layout.runs(a.shape[-1]):
            first, second = (matrices.elements(side[..., words], type or RAW) for side in (a, b))
            both = matrices.per_element(shared[..., words], type or RAW)
            yield Run(first, second, both, type, words, excused)
