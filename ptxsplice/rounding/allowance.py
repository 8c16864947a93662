"""A site's error, beside the room that rounding has there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxsplice.compare.pair import Mask, Pair
from ptxsplice.dump import Dump, Site, matrices
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.numerics import formats
from ptxsplice.numerics.formats import Array
from ptxsplice.rounding import summation
from ptxsplice.rounding.summation import Noise

SIGMAS = 5.5  # of random error that are allowed
_FINE = 7  # fraction bits, from which a computed value may always be a step off
_UNSEEN = 2  # times the most that a value moved in any run, where the cause is not recorded


@dataclass(frozen=True)
class Allowance:
    """Every array is [block, warp, visit, row, column], and zero where it is not `judged`."""

    judged: Mask  # finite and written on both sides
    expected: Array
    error: Array
    noise: Noise  # of the sum
    reach: Array  # the most that operands which round the other way can do together
    spread: Array  # the root of the sum of their squares
    moves: Sequence[Array]  # of the result, in each disturbed run
    parts: dict[str, Array]  # of the expected value, by name: each might be wrongly scaled
    peak: Array  # the most that a partial result can be

    @cached_property
    def bound(self) -> Array:
        """On each element's error."""
        sigma, sure, drifts = self.noise
        return np.asarray(SIGMAS * sigma + sure + sum(map(np.abs, drifts)) + self.reach)


class View:
    """Some blocks of a pair as matrices of numbers, and the way back to its elements."""

    def __init__(self, pair: Pair, part: slice) -> None:
        self.pair, self.part, self.type = pair, part, pair.layout.type or ""
        self._grid = matrices.grid_of(pair.layout) if pair.is_probe else None
        (run,) = pair.runs(part)
        self._shape = run.a.shape
        self.shared = self._arranged(run.shared)
        self.a, self.b = (self._arranged(formats.to_float64(x, self.type)) for x in (run.a, run.b))

    def numbers(self, site: Site) -> Array:
        """The same site of another run."""
        data = np.atleast_1d(site.data)[self.part]
        if self.pair.is_probe:
            data = matrices.elements(data, self.type)
        return self._arranged(formats.to_float64(data.view(formats.storage(self.type)), self.type))

    def operand(self, site: Site) -> Array | None:
        grid = matrices.grid_of(site.layout)
        if grid is None or self._grid is None or site.data.shape[:3] != self.pair.a.data.shape[:3]:
            return None
        return _finite(grid.values(site.data[self.part], site.mask[self.part]))

    def elements(self, flags: Mask) -> Mask:
        if self._grid is None:
            return flags.reshape(self._shape)
        held = flags[..., self._grid.rows, self._grid.columns]
        blocks, groups, visits = held.shape[:3]
        held = held.reshape(blocks, groups, visits, self._grid.warps, *self._shape[3:])
        return held.swapaxes(2, 3).reshape(blocks, -1, *self._shape[2:])[:, : self._shape[1]]

    def _arranged(self, items: Array) -> Array:
        if self._grid:
            return self._grid.arrange(items)
        if self.pair.is_probe:
            return items
        return items.reshape(-1, 1, 1, *(1, *items.shape)[-2:])


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _step(values: Array, type: str) -> Array:
    """At least the distance to a neighbour in a fine floating-point type; else zero."""
    form = formats.FLOATS.get(type)
    if form is None or form.fraction < _FINE:
        return np.zeros_like(values)
    return np.asarray(2.0**-form.fraction * np.maximum(np.abs(values), 2.0**form.least_exponent))


def _moves(
    name: str, exact: Dump, runs: Sequence[Dump], read: Callable[[Site], Array]
) -> list[Array]:
    base = exact.site(name)
    moved = [run.site(name) for run in runs if run.site(name) is not base]
    values = read(base)
    return [_finite(read(site) - values) for site in moved]


def _largest(moves: Sequence[Array], like: Array) -> Array:
    largest = np.zeros_like(like)
    for move in moves:
        np.maximum(largest, np.abs(move), out=largest)
    return largest


def of_output(view: View, exact: Dump, runs: Sequence[Dump]) -> Allowance:
    expected, moves = _finite(view.a), _moves(view.pair.name, exact, runs, view.numbers)
    reach, step = _UNSEEN * _largest(moves, expected), _step(expected, view.type)
    noise = Noise(step / 8, 0 * step, [np.where(expected < 0, -step, step)])
    return _allowance(
        view, expected, noise, reach, reach / _UNSEEN, moves, {"values": expected}, np.abs(expected)
    )


def of_phase(view: View, exact: Dump, runs: Sequence[Dump], depth: int) -> Allowance:
    name, tiles = view.pair.name, view.pair.layout.tiles
    op = matrix_op(tiles[0].opcode) if tiles else None
    a_type, b_type = (op.a_type, op.b_type) if op else ("", "")
    own, moves = _finite(view.a), _moves(name, exact, runs, view.numbers)
    sites = (exact.sites.get(f"{name}.{operand}") for operand in "ABC")
    a, b, c = (None if site is None else view.operand(site) for site in sites)
    if c is None or c.shape != own.shape:
        a, c = None, np.zeros_like(own)
    if a is not None and b is not None and _multiply_to(a, b, own):
        terms = summation.terms_of(a, b, c, a_type, b_type)
        noise = summation.noise_of(terms, view.type, a_type)
        if "tf32" in (a_type, b_type):  # a port may keep the bits that the instruction ignores
            noise = noise._replace(sure=noise.sure + 2 * _step(terms.absolute, "tf32"))
        parts = {"products": terms.total, "C operand": c}
        room = _operand_room(view, exact, runs, (a, b, c), noise)
        allowance = _allowance(view, c + terms.total, *room, moves, parts, terms.peak)
        # Unless the original itself obeys it, the phase is no plain product of these operands.
        if (np.abs(own - allowance.expected) <= allowance.bound)[allowance.judged].all():
            return allowance
    terms = summation.estimated_terms(own, c, depth)
    sigma, sure, drifts = summation.noise_of(terms, view.type, a_type)
    if moves or a_type == "tf32":
        sure = sure + _step(terms.absolute, a_type) / (2 if a_type == "tf32" else 4)
    largest = _largest(moves, own)
    spread = np.maximum(largest, np.sqrt(np.square(largest).mean(-1, keepdims=True)))
    noise = Noise(1.5 * sigma, 2 * sure, drifts)  # the original has its own error
    parts = {"products": terms.total, "C operand": c}
    return _allowance(view, own, noise, _UNSEEN * spread, spread, moves, parts, terms.peak)


def _multiply_to(a: Array, b: Array, d: Array) -> bool:
    return bool(a.shape[-1] == b.shape[-2] and (*a.shape[:-1], b.shape[-1]) == d.shape)


def _operand_room(
    view: View, exact: Dump, runs: Sequence[Dump], operands: Sequence[Array], noise: Noise
) -> tuple[Noise, Array, Array]:
    """An operand that is computed may round the other way where some disturbed run's did. If its
    type is fine it may anywhere, which also lets a port leave it unrounded."""
    flips, steps = [], []
    for letter, values in zip("ABC", operands, strict=True):
        name = f"{view.pair.name}.{letter}"
        moves = _moves(name, exact, runs, lambda site: np.asarray(view.operand(site)))
        type = exact.sites[name].layout.type or ""
        flips.append(_largest(moves, values))
        steps.append(_step(values, type) * bool(moves))
    a, b = (np.abs(values) for values in operands[:2])
    sure = noise.sure + steps[0] @ b + a @ steps[1] + steps[2]
    da, db, dc = flips
    reach = da @ (b + db) + a @ db + dc
    spread = np.sqrt((da * da) @ (b * b) + (a * a) @ (db * db) + dc * dc)
    return noise._replace(sure=sure), reach, spread


def _allowance(
    view: View,
    expected: Array,
    noise: Noise,
    reach: Array,
    spread: Array,
    moves: Sequence[Array],
    parts: dict[str, Array],
    peak: Array,
) -> Allowance:
    judged = view.shared & np.isfinite(view.a) & np.isfinite(view.b)
    error = np.where(judged, view.b - expected, 0.0)
    return Allowance(judged, expected, error, noise, reach, spread, moves, parts, peak)
