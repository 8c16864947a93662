"""For each element of an output: are the two builds' values one formula, rounded two ways?

Elements with the same value need no answer. For the others, both formulas are evaluated without
rounding, and must agree within their slack. On a large grid only some blocks are followed: those
with the elements that differ most, by several measures.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from ptxsplice.emulator.memory.regions import SLOT_BITS
from ptxsplice.emulator.values import Array
from ptxsplice.numerics import formats
from ptxsplice.provenance.ideals import Ideals
from ptxsplice.provenance.names import Named

_MARGIN = 2.0  # slacks are of the first order
_FUNCTION_ERROR = 2.0**-22  # by which two libraries' f32 functions may differ, with no constant
_UNDERFLOW = 2.0**-100
_NEIGHBOURS = 64  # elements whose sizes say what a large difference is, around one of them
_NEAR, _MOST_TWINS = 2.0**-8, 2  # relative; and how many more blocks are followed to find a twin
_BUDGET = 64 << 20  # bytes of tapes, after which no further block is followed without a reason


class Status(IntEnum):
    SAME = 0
    ROUNDING = 1
    NOT_FOLLOWED = 2
    UNDECIDED = 3
    FAILING = 4


class Side:
    """One build's output."""

    def __init__(self, ideals: Ideals, named: Named) -> None:
        self.ideals, self.named = ideals, named
        self.bits = ideals.history.result[named.name].reshape(-1).view(f"u{named.item}")

    def values(self, numbers: Array | slice) -> Array:
        return formats.to_float64(self.bits[numbers], self.named.type)

    def tops(self, numbers: Array) -> Array:
        return np.asarray(self.named.address + (numbers + 1) * self.named.item - 1)

    def exact(self, numbers: Array) -> tuple[Array, Array]:
        launches = len(self.ideals.history.launches)
        return self.ideals.at(launches, self.tops(numbers), self.values(numbers), self.named.type)

    def writers(self, number: int) -> list[tuple[int, int]]:
        """Each launch and cluster that has a part in an element."""
        top, launches = self.tops(np.array([number])), self.ideals.history.launches
        return [(i, each) for i, ran in enumerate(launches) for each in ran.spans.writers(top)]

    def follow(self, writers: list[tuple[int, int]]) -> None:
        for launch in sorted({launch for launch, _ in writers}):
            self.ideals.follow(launch, sorted({each for i, each in writers if i == launch}))

    def ready(self, numbers: Array) -> Array:
        """Whether all the blocks that wrote each element have been followed."""
        tops, ready = self.tops(numbers), np.ones(numbers.size, bool)
        for index, ran in enumerate(self.ideals.history.launches):
            left = ~np.isin(ran.spans.clusters, list(self.ideals.followed(index)))
            begun = np.searchsorted(np.sort(ran.spans.starts[left]), tops, side="right")
            ready &= begun == np.searchsorted(np.sort(ran.spans.ends[left]), tops, side="right")
        return ready

    def as_stored(self, number: int) -> Side:
        """Plain bytes, as a capture has them, are read as the floats that the kernel stored."""
        named = self.named
        if named.type[0] != "u":
            return self
        self.follow(self.writers(number))
        type, *others = self.ideals.types.get(named.address >> SLOT_BITS) or ["u8"]
        size = formats.storage(type).itemsize
        if others or type not in formats.FLOATS or (named.end - named.address) % size:
            return self
        shape = named.shape if size == named.item else ((named.end - named.address) // size,)
        return Side(self.ideals, named._replace(type=type, shape=shape))


class Judgement:
    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b
        if a.named.type == b.named.type:
            numbers = np.flatnonzero(a.bits != b.bits)
            numbers = numbers[
                formats.ulp_distance(a.bits[numbers], b.bits[numbers], a.named.type) > 0
            ]
        else:
            x, y = a.values(slice(None)), b.values(slice(None))
            numbers = np.flatnonzero((x != y) & ~(np.isnan(x) & np.isnan(y)))
        self.status = np.zeros(a.bits.size, np.uint8)
        self.status[numbers] = Status.NOT_FOLLOWED
        self.errors = [0.0, 0.0]  # of A and of B: the largest distance from the ideal
        self._pending = numbers

    def count(self, status: Status) -> int:
        return int(np.count_nonzero(self.status == status))

    def judge(self, every_block: bool) -> None:
        """Stops at the first blocks that have a failing element."""
        if not self._pending.size:
            return
        with np.errstate(all="ignore"):
            first, worst, *others = self._suspects()
            for seeds in ([first], [worst], others):
                self._follow(seeds)
                if self.count(Status.FAILING):
                    return
            while self._pending.size and not self.count(Status.FAILING):
                if not (room := self._room(every_block)):
                    return
                spread = np.linspace(0, self._pending.size - 1, room + 2)[1:-1].astype(int)
                self._follow(self._pending[spread].tolist())

    def twin(self, number: int) -> int | None:
        """Another element at which A has the value that B has at this one."""
        with np.errstate(all="ignore"):
            (ideal,), (slack,) = self.b.exact(np.array([number]))
            distances = np.abs(self.a.values(slice(None)) - ideal)
            near = np.flatnonzero(
                distances <= 4 * _step(np.array([ideal]), self.a.named.type) + np.abs(ideal) * _NEAR
            )
            near = near[np.argsort(distances[near], kind="stable")]
            if not ideal or not formats.is_float(self.a.named.type):
                return None
            for each in near[~self.a.ready(near)][:_MOST_TWINS].tolist():
                self.a.follow(self.a.writers(each))
            near = near[self.a.ready(near)]
            ideals, slacks = self.a.exact(near)
            same = np.abs(ideals - ideal) <= np.fmin(
                slacks + slack, _FUNCTION_ERROR * np.abs(ideal)
            )
        return int(near[same][0]) if same.any() else None

    def _room(self, every_block: bool) -> int:
        """How many more elements' blocks to follow at once."""
        sizes = []
        for side in (self.a, self.b):
            history = side.ideals.history
            for index, ran in enumerate(history.launches):
                if ran.cluster_bytes and len(side.ideals.followed(index)) < len(
                    ran.launch.clusters
                ):
                    left = (_BUDGET - side.ideals.recorded) // ran.cluster_bytes
                    size = history.batch_size(index)
                    sizes.append(size if every_block else max(0, min(size, left)))
        return min(sizes, default=1)

    def _suspects(self) -> Iterator[int]:
        """The first and the last element that differ, and the worst by each measure."""
        numbers = self._pending
        x, y = self.a.values(numbers), self.b.values(numbers)
        excess = np.abs(x - y) - np.maximum(
            _step(x, self.a.named.type), _step(y, self.b.named.type)
        )
        excess = np.where(np.isfinite(x - y), np.maximum(excess, np.abs(x - y) * 2.0**-20), np.inf)
        yield from (int(numbers[0]), int(numbers[excess.argmax()]), int(numbers[-1]))
        groups = numbers // _NEIGHBOURS
        sizes = np.nan_to_num(np.abs(self.a.values(slice(None))), posinf=0.0)
        scales = np.add.reduceat(sizes, np.arange(0, sizes.size, _NEIGHBOURS))[groups]
        yield int(numbers[np.nan_to_num(excess / scales, nan=0.0).argmax()])
        yield int(numbers[np.bincount(groups)[groups].argmax()])

    def _follow(self, seeds: list[int]) -> None:
        seeds = [seed for seed in seeds if self.status[seed] == Status.NOT_FOLLOWED]
        if not seeds:
            return
        for side in (self.a, self.b):
            side.follow(list(itertools.chain(*map(side.writers, seeds))))
        ready = self.a.ready(self._pending) & self.b.ready(self._pending)
        numbers, self._pending = self._pending[ready], self._pending[~ready]
        self.status[numbers] = self._verdicts(numbers)

    def _verdicts(self, numbers: Array) -> Array:
        a, b = self.a, self.b
        x, y = a.values(numbers), b.values(numbers)
        (ideal_x, slack_x), (ideal_y, slack_y) = a.exact(numbers), b.exact(numbers)
        bound = slack_x + slack_y
        if formats.is_float(a.named.type):
            bound = _MARGIN * bound
            if a.named.type != "f64":
                bound += _FUNCTION_ERROR * np.abs(ideal_x) + _UNDERFLOW
        gap = np.abs(ideal_x - ideal_y)
        agree = (
            np.isfinite(x - y)
            & (gap <= bound)
            & (bound > 0 if not formats.is_float(a.named.type) else True)
        )
        adjacent = np.abs(x - y) <= np.maximum(_step(x, a.named.type), _step(y, b.named.type))
        unsure = agree & np.isinf(bound) & ~adjacent
        if a.ideals.may_hide_rounding or b.ideals.may_hide_rounding:
            # What one build rounds unseen, the other may show: only a larger difference is sure.
            errors = np.abs(x - ideal_x) + np.abs(y - ideal_y)
            unsure |= ~agree & (np.abs(x - y) <= errors[np.isfinite(errors)].max(initial=0))
        for side, error in enumerate((x - ideal_x, y - ideal_y)):
            self.errors[side] = max(self.errors[side], float(np.abs(error[agree]).max(initial=0)))
        return np.where(unsure, Status.UNDECIDED, np.where(agree, Status.ROUNDING, Status.FAILING))


def _step(values: Array, type: str) -> Array:
    """From each value to the next one of its type."""
    if type not in formats.FLOATS:
        return np.ones(values.shape)
    form = formats.FLOATS[type]
    exponents = np.maximum(np.frexp(values)[1] - 1, form.least_exponent)
    return np.asarray(
        np.ldexp(1.0, np.where(values == 0, form.least_exponent, exponents) - form.fraction)
    )
