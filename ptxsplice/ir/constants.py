"""Literals and constant expressions, by the ISA's rules: 64-bit integers, signed or not, or f64."""

from __future__ import annotations

import functools
import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from ptxsplice.ir.model import Immediate

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|0[bB][01]+|[1-9]\d{0,400}|0)U?|(0[0-7]+)U?", re.ASCII)
_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+", re.ASCII)
_MASK = (1 << 64) - 1

_COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
_BITWISE: dict[str, Callable[[int, int], int]] = {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


class BadOperand(Exception):
    """An operand that means nothing; whoever catches it knows where it stands."""

    def __init__(self, message: str, word: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.word = word
        self.hint = hint


@functools.lru_cache(maxsize=1 << 16)
def literal(text: str) -> Immediate | None:
    """The value of a number as written; None if the text is no number."""
    if match := _INTEGER.fullmatch(text):
        value = int(match[1], 0) if match[1] else int(match[2], 8)
        return integer(value, text.endswith("U") or value >= 1 << 63)
    if match := _BITS.fullmatch(text):
        return Immediate(int(text[2:], 16), "f32" if match[1] else "f64")
    return _double(float(text)) if _DECIMAL.fullmatch(text) else None


def whole_number(text: str) -> int:
    value = literal(text)
    if value is None or value.kind != "int":
        raise BadOperand(f"{text} is not a whole number", text)
    return value.value


def integer(value: int, unsigned: bool = False) -> Immediate:
    value &= _MASK
    return Immediate(value if unsigned or value < 1 << 63 else value - (1 << 64), "int", unsigned)


def _double(value: float) -> Immediate:
    return Immediate(int.from_bytes(struct.pack("<d", value), "little"), "f64")


def _as_float(constant: Immediate) -> float:
    value: float = struct.unpack("<d", constant.value.to_bytes(8, "little"))[0]
    return value


def fold(op: str, values: list[Immediate]) -> Immediate:
    """Apply an operator or a cast to constants."""
    kinds = {value.kind for value in values}
    if op == "?:" and values[0].kind == "int":
        chosen = values[1 if values[0].value else 2]
        if chosen.kind != "int":
            return chosen
        return integer(chosen.value, values[1].unsigned or values[2].unsigned)
    if kinds == {"int"}:
        return _unary(op, values[0]) if len(values) == 1 else _binary(op, *values)
    if kinds == {"f64"} and (result := _floating(op, values)) is not None:
        return result
    raise BadOperand(f"`{op}` does not apply to these constants", hint="use one kind of literal")


def _unary(op: str, a: Immediate) -> Immediate:
    if op in ("+", "-"):
        return integer(-a.value if op == "-" else a.value, a.unsigned)
    if op == "!":
        return integer(not a.value)
    return integer(~a.value if op == "~" else a.value, op != "(.s64)")


def _binary(op: str, a: Immediate, b: Immediate) -> Immediate:
    if op in ("&&", "||"):
        return integer(bool(a.value and b.value if op == "&&" else a.value or b.value))
    if op in ("<<", ">>"):
        count = b.value & 63
        return integer(a.value << count if op == "<<" else a.value >> count, a.unsigned)
    unsigned = a.unsigned or b.unsigned or op == "%"
    x, y = (a.value & _MASK, b.value & _MASK) if unsigned else (a.value, b.value)
    if op in _COMPARE:
        return integer(_COMPARE[op](x, y))
    if op in ("/", "%"):
        if not y:
            raise BadOperand("a constant is divided by zero", hint="correct the expression")
        quotient = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
        return integer(quotient if op == "/" else x % y, unsigned)
    return integer((_ARITHMETIC.get(op) or _BITWISE[op])(x, y), unsigned)


def _floating(op: str, values: list[Immediate]) -> Immediate | None:
    if len(values) == 1:
        sign = {"+": 0, "-": 1 << 63}.get(op)
        return None if sign is None else Immediate(values[0].value ^ sign, "f64")
    x, y = _as_float(values[0]), _as_float(values[1])
    if op in _COMPARE:
        return integer(_COMPARE[op](x, y))
    if op == "/":
        return _double(x / y if y else x * math.copysign(math.inf, y))
    return _double(_ARITHMETIC[op](x, y)) if op in _ARITHMETIC else None
