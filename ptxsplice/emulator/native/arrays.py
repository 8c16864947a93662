"""NumPy's arrays as machine code sees them. It is given their `id`, and reads the rest itself."""

from __future__ import annotations

from ptxsplice.emulator.native.jit import DATA_FIELD, SHAPE_FIELD, STRIDES_FIELD
from ptxsplice.emulator.native.llvm import ADDRESS, INDEX, Term


class Rows:
    """An array whose first two axes broadcast to [block, warp]."""

    def __init__(self, array: Term) -> None:
        shape, strides = array.load(ADDRESS, SHAPE_FIELD), array.load(ADDRESS, STRIDES_FIELD)
        self._start = array.load(ADDRESS, DATA_FIELD)
        self._by_block, self._by_warp = (
            shape.load(INDEX, at).test(">", 1).select(strides.load(INDEX, at), 0) for at in (0, 8)
        )

    def of(self, block: Term, warp: Term) -> Term:
        return self._start.at(block * self._by_block + warp * self._by_warp)
