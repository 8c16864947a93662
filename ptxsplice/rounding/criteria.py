"""The tests that an error must pass to count as rounding.

One element's bound has to allow for the coarsest legal sum, so a small mistake can hide under it.
But rounding errors average out and mistakes do not: sums of many errors are held to far less.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxsplice.compare.pair import Mask
from ptxsplice.numerics.formats import Array
from ptxsplice.rounding.allowance import SIGMAS, Allowance

ELEMENT = "an element"
_BLOCK, _WARP, _VISIT, _ROW, _COLUMN = _ALL = tuple(range(5))
_MEANS = {
    "a column": [(_BLOCK, _WARP, _VISIT, _ROW), (_BLOCK, _VISIT, _ROW), (_ROW,)],
    "a row": [(_BLOCK, _VISIT, _COLUMN), (_COLUMN,)],
    "one place in every block": [(_BLOCK, _WARP, _VISIT), (_BLOCK, _VISIT)],
    "the whole site": [_ALL],
}
_SCALES = [_ALL, (_BLOCK, _WARP, _VISIT, _ROW), (_ROW, _COLUMN)]
_HEADROOM = 2  # over the most that any disturbed run did


class Excess(NamedTuple):
    """One test's worst case."""

    ratio: float  # of the error to its bound
    where: str
    failing: Mask  # broadcasts against the site


def excesses(room: Allowance) -> Iterator[Excess]:
    """Each element first, since that failure is the easiest to follow."""
    yield _excess(room.error, room.bound, ELEMENT)
    sums = _Sums(room)
    for name, part in room.parts.items():
        for axes in _SCALES:
            yield _excess(*sums.test(part, axes), f"the scale of the {name}")
    for name, choices in _MEANS.items():
        for axes in choices:
            yield _excess(*sums.test(np.ones(1), axes), f"the mean of {name}")
    yield _excess(*sums.energy(), "the mean square")


def resolution(room: Allowance) -> float | None:
    """The least error in the scale of the whole site that would fail."""
    sums, part = _Sums(room), next(iter(room.parts.values()))
    chosen = room.judged & (part != 0)
    if not chosen.any():
        return None
    # Most elements of a coarse type, such as an integer, may not move at all.
    least = float(np.median(room.bound[chosen] / np.abs(part[chosen])))
    size = float((sums.weights * part * part).sum())
    return min(least, float(sums.test(part, _ALL)[1].sum()) / size) if size else least


def _excess(error: Array, bound: Array, where: str) -> Excess:
    ratio = np.where(error == 0, 0.0, np.abs(error) / bound)
    return Excess(float(ratio.max(initial=0)), where, ratio > 1)


class _Sums:
    """Weighted sums of the errors. An element counts for less the wider its own bound is."""

    def __init__(self, room: Allowance) -> None:
        self._room = room
        open_ = room.judged & (room.bound > 0)
        floor = float(np.median(room.bound[open_])) / 2 if open_.any() else 1.0
        self.weights = open_ * np.square(floor / np.maximum(room.bound, floor))
        self._copies = _copies(room.expected, _COLUMN) * _copies(room.expected, _ROW)

    def test(self, pattern: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
        """How far the error follows a pattern in each group, and how far rounding could."""
        room, weights = self._room, self.weights * pattern
        sigma, sure, drifts = room.noise
        # Equal rows are rounded alike, so their errors do not average out.
        copies = np.minimum(self._copies, np.prod([weights.shape[axis] for axis in axes]))

        def total(values: Array) -> Array:
            return np.asarray(values.sum(axis=axes, keepdims=True))

        def random(size: Array) -> Array:
            return np.asarray(SIGMAS * np.sqrt(total(copies * np.square(weights * size))))

        bound = random(sigma) + total(np.abs(weights) * sure)
        for drift in drifts:  # any share of it may occur: that of its mean, and some scatter
            bound += np.abs(total(weights * drift)) + random(drift / SIGMAS)
        if room.moves:
            seen = np.max([np.abs(total(weights * move)) for move in room.moves], axis=0)
            likely = _HEADROOM * seen + random(room.spread / 2)
            bound += np.minimum(total(np.abs(weights) * room.reach), likely)
        return total(weights * room.error), bound

    def energy(self) -> tuple[Array, Array]:
        """Where many operands may round the other way, only few of them really do."""
        room = self._room
        sigma, sure, drifts = room.noise
        scale = np.where(self.weights > 0, 1 / np.square(room.bound), 0.0)

        def total(values: Array) -> Array:
            return np.asarray((scale * np.square(values)).sum(keepdims=True))

        seen = max((total(move) for move in room.moves), default=0.0)
        own = total(_HEADROOM * sigma + sure + sum(map(np.abs, drifts)))
        # However rare it is, one operand may take a whole row or column to its bound.
        one = max(room.error.shape[_ROW:]) * float(self._copies.max())
        return np.sqrt(total(room.error)), np.sqrt(own + _HEADROOM * seen + one)


def _copies(values: Array, axis: int) -> Array:
    """How often each line along an axis occurs in the whole site."""
    mix = np.random.default_rng(0).uniform(1, 2, values.shape[axis])
    keys = (np.moveaxis(values, axis, -1) * mix).sum(axis=-1)
    _, inverse, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return np.expand_dims(counts[inverse].reshape(keys.shape), axis)
