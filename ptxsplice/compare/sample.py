"""The part of a differing site that a diagnosis looks at.

Later passes of a loop inherit an earlier error, so each warp gives its first failing visit only.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ptxsplice.compare.pair import Array, Mask, Pair
from ptxsplice.dump import matrices
from ptxsplice.numerics import formats

_MOST_WORDS = 1 << 21


@dataclass(frozen=True)
class Sample:
    """Raw elements as [instance, row, column]. An instance is one visit of a warp or warpgroup."""

    a: Array
    b: Array
    shared: Mask
    type: str
    is_matrix: bool  # else the rows are lanes, and the columns their elements
    at: tuple[Array, ...] = ()  # each instance's block, group of warps, and visit

    @property
    def differs(self) -> Mask:
        return np.asarray((self.a != self.b) & self.shared)

    def thinned(self) -> Sample:
        """Of a very large buffer, a spread of the matrices, rows and columns that differ."""
        sample = self
        for axis in range(3):
            if sample.at or sample.a.size <= _MOST_WORDS:
                break
            others = tuple(other for other in range(3) if other != axis)
            wrong = np.flatnonzero(sample.differs.any(axis=others))
            kept = wrong[:: 1 + len(wrong) * sample.a.size // sample.a.shape[axis] // _MOST_WORDS]
            a, b, shared = (x.take(kept, axis) for x in (sample.a, sample.b, sample.shared))
            sample = replace(sample, a=a, b=b, shared=shared)
        return sample

    def values(self) -> tuple[Array, Array]:
        return formats.to_float64(self.a, self.type), formats.to_float64(self.b, self.type)


def first_failures(pair: Pair, warps: int = 1) -> tuple[Array, ...]:
    """Block, group of `warps` warps and visit of each first failure; of very many, a spread."""
    failing = _failing_visits(pair, warps)
    block, group = np.nonzero(failing.any(axis=2))
    step = _step(pair, len(block) * warps)
    block, group = block[::step], group[::step]
    return block, group, failing[block, group].argmax(axis=1)


def is_spread(pair: Pair) -> bool:
    """Whether `first_failures` leaves some out."""
    grid = matrices.grid_of(pair.layout)
    warps = grid.warps if grid else 1
    return _step(pair, int(_failing_visits(pair, warps).any(axis=2).sum()) * warps) > 1


def _failing_visits(pair: Pair, warps: int) -> Mask:
    assert pair.failing is not None
    failing = (pair.failing & pair.shared).any(axis=(3, 4))
    return np.logical_or.reduceat(failing, np.arange(0, failing.shape[1], warps), axis=1)


def _step(pair: Pair, warps: int) -> int:
    return 1 + warps * 32 * int(pair.a.data.shape[4]) // _MOST_WORDS


def gather(items: Array, grid: matrices.Grid, at: tuple[Array, ...], words: bool = True) -> Array:
    """Some instances of a site's words, or of their flags, as matrices of elements."""
    block, group, visit = (index[:, None] for index in at)
    warp = group * grid.warps + np.arange(grid.warps)
    chosen = items[block, np.minimum(warp, items.shape[1] - 1), visit]
    split = matrices.elements if words else matrices.per_element
    return grid.arrange(split(chosen, grid.type)[:, :, None])[:, 0, 0]


def sample_of(
    pair: Pair, grid: matrices.Grid | None, at: tuple[Array, ...] | None = None
) -> Sample | None:
    """The first failures, or the instances `at`. None where no one type describes the elements."""
    if not pair.is_probe:
        (run,) = pair.runs()
        shape = (-1, *(1, *run.a.shape)[-2:])
        a, b, shared = (side.reshape(shape) for side in run[:3])
        return Sample(a, b, shared, run.type, run.a.ndim > 1)
    at = at or first_failures(pair, grid.warps if grid else 1)
    if grid:
        a, b = (gather(side.data, grid, at) for side in (pair.a, pair.b))
        return Sample(a, b, gather(pair.shared, grid, at, words=False), grid.type, True, at)
    if not pair.layout.type:
        return None
    (run,) = pair.runs(at)
    return Sample(run.a, run.b, run.shared, run.type, False, at)
