"""Writes sequences of numbers as formulas of a loop's counters.

A sequence is regular if it is linear in the digits of its position, for some mixed radix:
0, 16, 256, 272 is `i % 2 * 16 + i / 2 * 256`, or with two loops `256 * i + 16 * j`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

Numbers = tuple[int, ...]
MOST_PICKED = 16  # the longest table
_COUNTERS = "ijklmn"
_LARGEST = 1 << 30  # of a difference, so that no int overflows


class Term(NamedTuple):
    text: str
    negative: bool = False


def radices(sequences: Sequence[Sequence[int]]) -> list[int]:
    """From the fastest digit, for as long a start of the sequences as is regular."""
    found, step, length = [], 1, len(sequences[0])
    while 2 * step <= length:
        count = length // step
        for numbers in sequences:
            stride, done = numbers[step] - numbers[0], 1
            while (
                done < count
                and abs(stride * done) < _LARGEST >> 2
                and all(
                    numbers[done * step + at] == numbers[at] + stride * done for at in range(step)
                )
            ):
                done += 1
            count = done
        if count == 1:
            break
        found.append(count)
        step *= count
    return found


def regular_length(sequences: Sequence[Sequence[int]]) -> int:
    return math.prod(radices(sequences))


@functools.lru_cache(maxsize=1 << 12)
def _digits(numbers: Numbers) -> Numbers | None:
    found = tuple(radices([numbers]))
    return found if math.prod(found) == len(numbers) else None


def is_regular(numbers: Numbers) -> bool:
    return _digits(numbers) is not None


class Loops:
    """Nested loops of these lengths, the outermost first."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = tuple(lengths)

    @property
    def heading(self) -> str:
        return "".join(
            f"EACH({name}, {n}) " for name, n in zip(_COUNTERS, self.lengths, strict=False)
        )

    def terms(self, numbers: Numbers) -> tuple[list[Term], int]:
        """What to add to a constant, which comes last."""
        return _terms(self.lengths, numbers)


@functools.lru_cache(maxsize=1 << 12)
def _terms(lengths: Numbers, numbers: Numbers) -> tuple[list[Term], int]:
    found, first, step = [], numbers[0], len(numbers)
    for name, length in zip(_COUNTERS, lengths, strict=False):
        step //= length
        own = numbers[: length * step : step]
        if (digits := _digits(own)) is None and (longer := _with_predecessor(own)):
            found += _linear(f"({name} + 1)", longer, _digits(longer) or ())
            first += longer[0] - own[0]
        elif digits is None:
            table, period = _table(own)
            found.append(Term(f"pick({name}{period}, {', '.join(map(str, table))})"))
            first -= own[0]
        else:
            found += _linear(name, own, digits)
    return found, first


def _with_predecessor(numbers: Numbers) -> Numbers | None:
    """The regular sequence that one more number at its start would make: a reduction's seed."""
    guesses = (
        {numbers[0] + numbers[at] - numbers[at + 1] for at in (0, 1)} if len(numbers) > 4 else ()
    )
    return next(filter(is_regular, ((guess, *numbers) for guess in sorted(guesses))), None)


def _linear(name: str, numbers: Numbers, digits: Numbers) -> list[Term]:
    found, below = [], 1
    for radix in digits:
        stride = numbers[below] - numbers[0]
        digit = name + f" / {below}" * (below > 1) + f" % {radix}" * (below * radix < len(numbers))
        if abs(stride) > 1:
            digit = f"{abs(stride)} * {digit}" if digit == name else f"{digit} * {abs(stride)}"
        if stride:
            found.append(Term(digit, stride < 0))
        below *= radix
    return found[::-1]


def _table(numbers: Numbers) -> tuple[Numbers, str]:
    """The shortest table, and what turns the counter into its index."""
    size = len(numbers)
    for length in (each for each in range(2, size) if size % each == 0):
        if numbers == numbers[:length] * (size // length):
            return numbers[:length], f" % {length}"
        if all(value == numbers[at - at % (size // length)] for at, value in enumerate(numbers)):
            return numbers[:: size // length], f" / {size // length}"
    return numbers, ""


def _fits(lengths: Numbers, numbers: Numbers) -> bool:
    """Whether the numbers are a sum of one part for each loop, each regular or a short table."""
    inner = len(numbers)
    for length in lengths:
        whole, inner = inner, inner // length
        own = numbers[:whole:inner]
        if any(
            numbers[at] != own[at // inner] + numbers[at % inner] - numbers[0]
            for at in range(whole)
        ):
            return False
        if is_regular(own) or _with_predecessor(own):
            continue
        if len(_table(own)[0]) > MOST_PICKED or max(map(abs, own)) >= _LARGEST:
            return False
    return True


def best_loops(sequences: Sequence[Numbers], count: int) -> Loops | None:
    """The nest that writes these sequences most briefly; None if there is none."""
    return _best_loops(tuple(sorted(each for each in sequences if len(set(each)) > 1)), count)


@functools.lru_cache(maxsize=1 << 12)
def _best_loops(sequences: tuple[Numbers, ...], count: int) -> Loops | None:
    def cost(lengths: Numbers) -> int:
        terms = (term for numbers in sequences for term in _terms(lengths, numbers)[0])
        return 5 * len(lengths) + sum(
            len(t.text.replace(",", " ,").split()) + 1 + 2 * ("(" in t.text) for t in terms
        )

    distinct = set(sequences)
    fitting = [each for each in _nests(count) if all(_fits(each, numbers) for numbers in distinct)]
    return Loops(min(fitting, key=cost)) if fitting else None


@functools.cache
def _nests(count: int) -> list[Numbers]:
    """Every way to write a count as a product of at most three lengths."""
    divisors = [each for each in range(2, count) if count % each == 0]
    pairs = [(a, count // a) for a in divisors]
    triples = [
        (a, b, count // a // b)
        for a, b in itertools.product(divisors, repeat=2)
        if count % (a * b) == 0 and a * b < count
    ]
    return [(count,), *pairs, *triples]
