"""Layouts as data: which row and column each lane, register and element stands for.

Each of the three indices is a number in some mixed radix, lowest digit first, and each digit moves
the position by a fixed number of rows and columns.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

AXES = ("lane", "reg", "element")


class Digit(NamedTuple):
    radix: int
    row: int = 0  # both 0: the digit counts copies
    column: int = 0


Digits = tuple[Digit, ...]


@dataclass(frozen=True, slots=True)
class Layout:
    lane: Digits
    register: Digits
    element: Digits

    @classmethod
    def packed(cls, lane: Iterable[Digit], held: Iterable[Digit], elements: int) -> Layout:
        """From the digits of all that a lane holds, `elements` to a register."""
        low, high = [], []
        for radix, row, column in held:
            inside = min(radix, elements)
            low.append(Digit(inside, row, column))
            high.append(Digit(radix // inside, row * inside, column * inside))
            elements //= inside
        return cls(_merged(lane), _merged(high), _merged(low))

    @property
    def extents(self) -> tuple[int, int, int]:
        """How many lanes, registers and elements there are."""
        return _count(self.lane), _count(self.register), _count(self.element)

    def position(self, lane: int, register: int, element: int = 0) -> tuple[int, int]:
        """The row and column of one element."""
        row = column = 0
        for digits, index in zip(self._axes, (lane, register, element), strict=True):
            for digit in digits:
                index, value = divmod(index, digit.radix)
                row, column = row + value * digit.row, column + value * digit.column
        return row, column

    def holder(self, row: int, column: int) -> tuple[int, int, int]:
        """The inverse: the lane, register and element of a position, or of its first copy."""
        lane, register, element = (_index(digits, row, column) for digits in self._axes)
        return lane, register, element

    def transposed(self) -> Layout:
        flipped = (tuple(Digit(d.radix, d.column, d.row) for d in axis) for axis in self._axes)
        return Layout(*flipped)

    def repeated(self, lanes: Digits = (), registers: Digits = ()) -> Layout:
        """This layout as one tile of a larger one, whose higher digits are these."""
        return Layout(_merged(self.lane + lanes), _merged(self.register + registers), self.element)

    def terms(self, axis: str, coordinate: str) -> list[str]:
        """What one of AXES adds to the `row` or `column`, as summands in C."""
        digits = self._axes[AXES.index(axis)]
        return terms(axis, [(digit.radix, getattr(digit, coordinate)) for digit in digits])

    def __str__(self) -> str:
        sums = {
            coordinate: " + ".join(term for axis in AXES for term in self.terms(axis, coordinate))
            for coordinate in ("row", "column")
        }
        return ", ".join(f"{coordinate} = {text or 0}" for coordinate, text in sums.items())

    @property
    def _axes(self) -> tuple[Digits, Digits, Digits]:
        return self.lane, self.register, self.element


def terms(name: str, steps: Sequence[tuple[int, int]]) -> list[str]:
    """Summands such as `lane / 4 * 2`, from the radix and the step of each digit of an index."""
    digits = _merged(Digit(radix, step) for radix, step in steps)
    found, stride = [], 1
    for radix, step, _ in digits:
        if step:
            text = name + f" / {stride}" * (stride > 1)
            text += f" % {radix}" * (stride * radix < _count(digits))
            found.append(text + f" * {step}" * (step != 1))
        stride *= radix
    return found


def _count(digits: Digits) -> int:
    return math.prod(digit.radix for digit in digits)


def _index(digits: Digits, row: int, column: int) -> int:
    index, stride = 0, 1
    for digit in digits:
        if digit.row or digit.column:
            whole = row // digit.row if digit.row else column // digit.column
            index += stride * (whole % digit.radix)
        stride *= digit.radix
    return index


def _merged(digits: Iterable[Digit]) -> Digits:
    """The one shortest way to write them, so that equal layouts compare equal."""
    found: list[Digit] = []
    for digit in digits:
        last = found[-1] if found else None
        if last and (digit.row, digit.column) == (last.radix * last.row, last.radix * last.column):
            found[-1] = last._replace(radix=last.radix * digit.radix)
        elif digit.radix > 1:
            found.append(digit)
    return tuple(found)
