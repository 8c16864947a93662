"""Where each element of a phase's operand came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxsplice.numerics import formats

# In `Origins.source`.
CONSTANT, SEVERAL, NOT_REACHED = -1, -2, -3
ARRAYS = ("bits", "source", "offsets", "computed")
_WORDS = {CONSTANT: "a constant", SEVERAL: "several elements", NOT_REACHED: "not reached"}


class Source(NamedTuple):
    """A buffer, or a phase's results as one block's [warp, visit, row, column]."""

    name: str
    shape: tuple[int, ...]
    item: int  # the bytes of a buffer's element; 0 for a phase


@dataclass(frozen=True)
class Origin:
    """Of one element."""

    name: str | None  # of the buffer or the phase
    index: tuple[int, ...] | None
    offset: int | None  # in bytes, from the start of a buffer
    computed: bool  # false if it is that element's very bits
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Origins:
    """Every array is [block, warp, visit, row, column]; for wgmma, warpgroups stand for warps."""

    blocks: tuple[int, ...]
    type: str
    sources: tuple[Source, ...]
    bits: NDArray[Any]
    source: NDArray[np.int16]  # a place in `sources`, or CONSTANT, SEVERAL or NOT_REACHED
    offsets: NDArray[np.int64]  # bytes into a buffer, or a flat index into a phase; else -1
    computed: NDArray[np.bool_]

    @property
    def values(self) -> NDArray[np.float64]:
        """NaN where the phase was not reached."""
        return np.where(
            self.source == NOT_REACHED, np.nan, formats.to_float64(self.bits, self.type)
        )

    @property
    def names(self) -> NDArray[np.str_]:
        """Of each element's buffer or phase; empty where it has none."""
        table = np.array([*(each.name for each in self.sources), ""])
        return np.asarray(table[np.maximum(self.source, -1)])

    def indices(self, name: str) -> NDArray[np.int64]:
        """Each element's index in one source, along a further axis; -1 for those of others."""
        number = [each.name for each in self.sources].index(name)
        (_, shape, item), own = self.sources[number], self.source == number
        flat = np.where(own, self.offsets // max(item, 1), 0)
        return np.where(own[..., None], np.stack(np.unravel_index(flat, shape), axis=-1), -1)

    def __getitem__(self, index: tuple[int, int, int, int, int]) -> Origin:
        number, offset = int(self.source[index]), int(self.offsets[index])
        computed = bool(self.computed[index])
        if number < 0:
            return Origin(None, None, None, computed, _WORDS[number])
        name, shape, item = self.sources[number]
        place = tuple(map(int, np.unravel_index(offset // max(item, 1), shape)))
        text = f"{'computed from ' * computed}{name}[{', '.join(map(str, place))}]"
        return Origin(name, place, offset if item else None, computed, text)

    def description(self) -> dict[str, Any]:
        return {"blocks": self.blocks, "type": self.type, "sources": self.sources}

    @classmethod
    def read(cls, stated: dict[str, Any], arrays: list[NDArray[Any]]) -> Origins:
        """From a description and the `ARRAYS`. Raises ValueError where they do not fit."""
        sources = (Source(str(n), tuple(map(int, s)), int(i)) for n, s, i in stated["sources"])
        read = cls(tuple(map(int, stated["blocks"])), str(stated["type"]), tuple(sources), *arrays)
        dtypes = formats.storage(read.type), np.int16, np.int64, bool
        shape = (len(read.blocks), *read.bits.shape[1:5])
        fits = all((a.dtype, a.shape) == (d, shape) for a, d in zip(arrays, dtypes, strict=True))
        if not fits or len(shape) != 5 or not read._inside():
            raise ValueError("the origins of an operand are not what was recorded")
        return read

    def _inside(self) -> bool:
        sizes = [np.prod(shape, dtype=np.int64) * max(item, 1) for _, shape, item in self.sources]
        known = self.source >= 0
        if self.source.min(initial=0) < NOT_REACHED or self.source.max(initial=-1) >= len(sizes):
            return False
        offsets = self.offsets[known]
        return bool(((offsets >= 0) & (offsets < np.array(sizes)[self.source[known]])).all())
