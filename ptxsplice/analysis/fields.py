"""Bit fields of the thread and block indices, such as `(laneid>>2)`, as terms of an address."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.analysis import intervals as iv
from ptxsplice.analysis.intervals import Interval
from ptxsplice.ir.model import Special
from ptxsplice.isa.expressions import Apply, Constant, Expression, Leaf, constant, signed

SIGNS = {
    **{"and": "&", "or": "|", "xor": "^", "ushr": ">>", "sshr": ">>"},
    **{"udiv": "/", "sdiv": "/", "urem": "%", "srem": "%"},
}
_LONGEST = 44  # characters: past that, a register's name reads better


class Field(NamedTuple):
    """A 32-bit expression in special registers and constants."""

    expression: Expression
    bounds: Interval

    def __str__(self) -> str:
        return _printed(self.expression)


def combine(primitive: str, a: Field, b: Field) -> Field | None:
    """The result of one of SIGNS; `a` itself where it changes nothing."""
    if not 0 <= a.bounds.low <= a.bounds.high < 1 << 31:  # else its sign or overflow would matter
        return None
    if primitive in ("sshr", "sdiv", "srem"):
        primitive = "u" + primitive[1:]
    number, right = b.bounds.constant, b.expression
    if primitive in ("or", "xor"):
        plain = b.bounds.low >= 0 and b.bounds.high < 1 << 31
    elif primitive == "ushr":
        plain = number is not None and 0 <= number < 32
    else:
        plain = primitive == "and" or (number is not None and 0 < number < 1 << 31)
    if not plain:
        return None
    if number is not None and (a.bounds.ones & ~number if primitive == "and" else number) == 0:
        return a
    if primitive == "and" and number and number > 0:
        right = constant(number & a.bounds.ones, 32)
    node = Apply(primitive, 32, (a.expression, right))
    field = Field(node, iv.of_primitive(node, [a.bounds, b.bounds]))
    return field if len(str(field)) <= _LONGEST else None


def _printed(node: Expression) -> str:
    match node:
        case Constant(value, bits):
            return str(signed(value, bits))
        case Leaf(Special(name)):
            return name.removeprefix("%")
        case Apply(primitive, _, (a, b)) if primitive in SIGNS:
            return f"({_printed(a)}{SIGNS[primitive]}{_printed(b)})"
    return f"({'+'.join(_summands(node)).replace('+-', '-')})"


def _summands(node: Expression) -> list[str]:
    match node:
        case Apply("add", _, (a, b)):
            return _summands(a) + _summands(b)
        case Apply("mul", _, (factor, term)):
            return [f"{_printed(factor)}*{_printed(term)}".replace("-1*", "-", 1)]
    return [_printed(node)]
