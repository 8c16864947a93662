"""Integers with a value for each thread of a block, without NumPy, which `phases` never loads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from itertools import repeat
from typing import NamedTuple

from ptxsplice.isa.expressions import PRIMITIVES, Apply, Expression, Leaf, result_of

Threads = int  # a set of threads, as bits


class Lanes:
    """A number for each thread. There is one object for each content, so identity compares them."""

    __slots__ = ("numbers",)

    def __init__(self, numbers: tuple[int, ...]) -> None:
        self.numbers = numbers


class Sample(NamedTuple):
    """Thread t holds `lanes[t] + offset`, cut to the value's width. None stands for unknown."""

    lanes: Lanes | None
    offset: int
    certain: bool = True  # else it is one of the values that may occur


class Arithmetic:
    """Most work adds the same number in every thread, and the rest repeats, so it is remembered."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._lanes: dict[tuple[int, ...], Lanes] = {}
        self._results: dict[Hashable, Sample] = {}
        self._true: dict[Hashable, Threads] = {}

    def sample(self, numbers: Iterable[int], certain: bool = True) -> Sample:
        numbers = tuple(numbers)
        if numbers.count(numbers[0]) == len(numbers):
            return Sample(None, numbers[0], certain)
        if numbers not in self._lanes:
            self._lanes[numbers] = Lanes(numbers)
        return Sample(self._lanes[numbers], 0, certain)

    def numbers(self, value: Sample, bits: int) -> Iterable[int]:
        mask = (1 << bits) - 1
        if value.lanes is None:
            return repeat(value.offset & mask, self.threads)
        if not value.offset:
            return value.lanes.numbers
        return [(number + value.offset) & mask for number in value.lanes.numbers]

    def where_true(self, predicate: Sample) -> Threads:
        key = predicate[:2]
        if key not in self._true:
            self._true[key] = sum(bit << t for t, bit in enumerate(self.numbers(predicate, 1)))
        return self._true[key]

    def blended(self, threads: Threads, new: Sample, old: Sample, bits: int) -> Sample:
        """`new` in some threads, and `old` in the others."""
        key = threads, new, old, bits
        if key not in self._results:
            pairs = enumerate(zip(self.numbers(old, bits), self.numbers(new, bits), strict=True))
            numbers = (pair[threads >> thread & 1] for thread, pair in pairs)
            self._results[key] = self.sample(numbers, new.certain and old.certain)
        return self._results[key]

    def evaluate(self, node: Expression, leaf: Callable[[Leaf], Sample | None]) -> Sample | None:
        if isinstance(node, Leaf):
            return leaf(node)
        if not isinstance(node, Apply):
            return Sample(None, node.value)
        arguments = [self.evaluate(each, leaf) for each in node.arguments]
        known = [each for each in arguments if each is not None]
        if len(known) == len(arguments):
            return self._applied(node, known)
        # A choice that is not known goes one of its ways; a known test still narrows the threads.
        chooses = node.primitive == "select" and (arguments[0] is None or bool(arguments[0].lanes))
        known = [each for each in arguments[chooses:] if each is not None]
        narrows = node.bits == 1 and node.primitive in ("and", "or")
        return known[0]._replace(certain=False) if known and (chooses or narrows) else None

    def _applied(self, node: Apply, arguments: list[Sample]) -> Sample:
        certain = all(each.certain for each in arguments)
        varying = [each.lanes for each in arguments if each.lanes]
        if not varying:
            return Sample(None, result_of(node, [each.offset for each in arguments]), certain)
        mask = (1 << node.bits) - 1
        if node.primitive == "add" and len(varying) == 1:
            return Sample(varying[0], sum(each.offset for each in arguments) & mask, certain)
        widths = [each.bits for each in node.arguments]
        key = node.primitive, node.bits, *widths, *arguments
        if key not in self._results:
            columns = map(self.numbers, arguments, widths)
            results = map(PRIMITIVES[node.primitive], repeat(widths[0]), *columns)
            self._results[key] = self.sample([result & mask for result in results], certain)
        return self._results[key]
