"""What `trace` found, as data and as text."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ptxsplice.ir.sourcelines import SourceLine
from ptxsplice.numerics import formats
from ptxsplice.provenance.names import Box, boxes_text, json_number

_WIDEST_FORMULA = 44
_WAYS = {"shfl": "a shuffle"}  # any other route is a load of shared memory


def number_text(value: float, type: str) -> str:
    """With about the digits that its type has."""
    if not formats.is_float(type):
        return f"{int(value):#x}" if type[0] == "b" and value > 255 else str(int(value))
    return f"{value:.{ {64: 16, 32: 8}.get(formats.width(type), 5) }g}"


def _brief(source: SourceLine | None, line: int | None) -> str:
    if source:
        return f"{os.path.basename(source.file)}:{source.line}"
    return f"line {line}" if line else ""


def _ways(routes: tuple[str, ...]) -> str:
    return " and ".join(dict.fromkeys(_WAYS.get(each, "shared memory") for each in routes))


@dataclass(frozen=True)
class Formula:
    """One named value."""

    name: str
    value: float
    type: str
    operator: str  # such as mul, sum or cvt; `unopened` where the trace stops
    text: str
    terms: tuple[str, ...]  # of a sum or a maximum, with like ones folded
    uses: tuple[str, ...] = ()  # the names of other formulas
    given: Mapping[str, float] = field(default_factory=dict)  # its elements and arguments
    rounding: float | None = None  # the value, less what its operands give exactly
    instructions: Mapping[str, int] = field(default_factory=dict)  # how many of each opcode
    line: int | None = None  # of the PTX
    source: SourceLine | None = None
    through: tuple[str, ...] = ()  # what its operands last passed: ld, ldmatrix, shfl, ...
    place: str = ""  # who stored it

    def to_json(self) -> dict[str, Any]:
        given = {name: json_number(value) for name, value in self.given.items()}
        source = self.source and self.source.to_json()
        return vars(self) | {"value": json_number(self.value), "given": given, "source": source}

    def row(self) -> list[str]:
        how = [self.place] * bool(self.place)
        if self.operator in ("sum", "max", "min") and sum(self.instructions.values()) > 1:
            names = dict.fromkeys(each.partition(".")[0] for each in self.instructions)
            how.append(f"{sum(self.instructions.values()):,} {'/'.join(names)}")
        how += [f"rounds by {self.rounding:+.2g}"] if self.rounding else []
        how += [f"via {_ways(self.through)}"] if self.through else []
        value = f"{number_text(self.value, self.type)} {self.type}"
        return [f"{self.name} = {self.text}", value, _brief(self.source, self.line), ", ".join(how)]


@dataclass(frozen=True)
class InputUse:
    """The elements of one buffer that a value depends on."""

    buffer: str
    ranges: tuple[Box, ...]
    count: int
    line: int  # of the PTX, at which most were loaded
    source: SourceLine | None
    through: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        ranges = [[list(axis) for axis in box] for box in self.ranges]
        return vars(self) | {"ranges": ranges, "source": self.source and self.source.to_json()}

    def __str__(self) -> str:
        way = f", via {_ways(self.through)}" if self.through else ""
        place = _brief(self.source, self.line)
        return f"{boxes_text(self.buffer, self.ranges)}, loaded at {place}{way}"


@dataclass(frozen=True)
class Trace:
    element: str
    value: float
    type: str
    exact: float  # the same formula without rounding
    formulas: tuple[Formula, ...]  # the element's own first
    inputs: tuple[InputUse, ...]
    place: str = ""  # of a phase's element: the block, the warp and the visit

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "value": json_number(self.value),
            "exact": json_number(self.exact),
            "formulas": [each.to_json() for each in self.formulas],
            "inputs": [each.to_json() for each in self.inputs],
        }

    def __str__(self) -> str:
        head = f"{self.element} = {number_text(self.value, self.type)} ({self.type})"
        head += f" in {self.place}" * bool(self.place)
        head += f"; without rounding, {self.exact:.9g}" * (self.exact != self.value == self.value)
        inputs = [f"  {each}" for each in self.inputs] or ["  no element of any buffer"]
        return "\n".join([head, "", *self._table(), *self._unopened(), "", "from", *inputs])

    def _table(self) -> list[str]:
        opened = [each for each in self.formulas if each.operator != "unopened"]
        rows, lines = [each.row() for each in opened], []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        widths[0] = min(widths[0], _WIDEST_FORMULA)
        for formula, row in zip(opened, rows, strict=True):
            lines.append("  ".join(map(str.ljust, row, widths)).rstrip())
            indent, given = " " * (len(formula.name) + 3), list(formula.given.items())
            lines += [indent + each for each in formula.terms]
            if given and formula.operator != "load":
                lines += _flowed(f"{indent}with", [f"{name} = {v:.8g}" for name, v in given])
        return lines

    def _unopened(self) -> list[str]:
        closed = [each for each in self.formulas if each.operator == "unopened"]
        if not closed:
            return []
        items = (
            f"{each.name} = {number_text(each.value, each.type)}"
            + f" ({each.text})" * bool(each.text)
            for each in closed
        )
        return ["", *_flowed("not opened (use --open NAME or --depth N):", list(items))]


def _flowed(head: str, items: list[str], width: int = 100) -> list[str]:
    """Items after a heading, in lines that break only between them."""
    lines = [head]
    for index, item in enumerate(items):
        if len(lines[-1]) + len(item) >= width - 1:
            lines.append(" " * (len(head) - len(head.lstrip()) + 1))
        lines[-1] += f" {item}{',' * (index + 1 < len(items))}"
    return lines
