"""A C++ expression with its type and precedence; literals, casts and operators on such."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from ptxsplice.isa.expressions import signed
from ptxsplice.lift.graph import BITS, INTEGERS, SIGNED

PRIMARY, UNARY, CHOICE = 0, 1, 12
PRECEDENCE = {
    **{"*": 2, "/": 2, "%": 2, "+": 3, "-": 3, "<<": 4, ">>": 4},
    **{"<": 5, "<=": 5, ">": 5, ">=": 5, "==": 6, "!=": 6},
    **{"&": 7, "^": 8, "|": 9, "&&": 10, "||": 11},
}
_ON_BITS = frozenset({"&", "^", "|", "<<", ">>"})
_SUFFIXES = {"u32": "u", "u64": "ull", "i64": "ll"}


class Code(NamedTuple):
    """A value narrower than 32 bits may have the type `int`; it is then zero-extended."""

    text: str
    type: str
    precedence: int = PRIMARY
    number: int | None = None  # of a whole-number literal
    unextended: Code | None = None  # where it only widens this, as C++ would by itself
    operation: tuple[str, str, Code] | None = None  # the left side, symbol and right side
    opposite: Code | None = None  # of a condition, where there is a plainer one than `!(...)`

    def within(self, precedence: int) -> str:
        return self.text if self.precedence <= precedence else f"({self.text})"


def binary(left: Code, symbol: str, right: Code, type: str) -> Code:
    """With the brackets that a reader expects, beyond those that C++ needs."""
    level = PRECEDENCE[symbol]

    def side(code: Code, limit: int) -> str:
        unclear = (symbol in _ON_BITS and 2 < code.precedence != level) or (
            symbol,
            code.precedence,
        ) == ("||", 10)
        unclear |= {level, code.precedence} <= {5, 6}
        return f"({code.text})" if unclear else code.within(limit)

    regroups = symbol in ("&&", "||")
    text = f"{side(left, level - (level in (5, 6)))} {symbol} {side(right, level - (not regroups))}"
    found = Code(text, type, level, operation=(left.text, symbol, right))
    if regroups and left.opposite and right.opposite:
        sides = (each.opposite._replace(opposite=None) for each in (left, right) if each.opposite)
        return found._replace(
            opposite=binary(next(sides), "||" if symbol == "&&" else "&&", next(sides), type)
        )
    return found


def negated(condition: Code) -> Code:
    return (condition.opposite or unary("!", condition, "bool"))._replace(opposite=condition)


def unary(symbol: str, code: Code, type: str) -> Code:
    return Code(symbol + code.within(PRIMARY), type, UNARY)


def number(value: int, hexadecimal: bool = False) -> Code:
    """A literal of the narrowest type that holds the value."""
    size = abs(value)
    type = (
        "int"
        if size < 1 << 31
        else "u32"
        if 0 <= value < 1 << 32
        else "u64"
        if value > 0
        else "i64"
    )
    if value == -(1 << 63):
        return Code("i64(1ull << 63)", "i64")
    digits = f"{size:#x}" if size > 0xFFFFF or (hexadecimal and size > 0xFF) else str(size)
    text = "-" * (value < 0) + digits + _SUFFIXES.get(type, "")
    return Code(text, type, UNARY if value < 0 else PRIMARY, value)


def literal(bits: int, width: int, type: str) -> Code:
    """Some bits as a value of a type. A whole number's own type may be narrower."""
    if type == "bool":
        return Code("true" if bits else "false", type)
    if type in SIGNED.values():
        value = signed(bits, width)
        if value >= 1 << 31:
            return Code(f"{value:#x}ll", "i64", number=value)
        return number(value) if value != -(1 << 31) or width > 32 else cast(number(bits), "int")
    if type in INTEGERS:
        return number(bits)
    if type in ("float", "double"):
        return _float(bits, type)
    if type.endswith(("x1", "x2")) and (width == 16 or bits >> 16 == bits & 0xFFFF):
        half = bits & 0xFFFF
        each = _unpacked("f", "I", half << 16) if type[0] == "b" else _unpacked("e", "H", half)
        if not math.isnan(each):
            return Code(f"{type}({_float(_packed(each), 'float').text})", type)
    return cast(cast(number(bits, True), f"u{width}"), type)


def _unpacked(float_form: str, integer_form: str, bits: int) -> float:
    return float(struct.unpack(float_form, struct.pack(integer_form, bits))[0])


def _packed(value: float) -> int:
    return int(struct.unpack("I", struct.pack("f", value))[0])


def _float(bits: int, type: str) -> Code:
    """The shortest decimal that gives these bits."""
    single = type == "float"
    value = _unpacked("f", "I", bits) if single else _unpacked("d", "Q", bits)
    sign = UNARY if math.copysign(1, value) < 0 else PRIMARY
    if single and math.isinf(value):
        return Code(f"{'-' * (value < 0)}infinity()", type, sign)
    if not math.isfinite(value) or 0 < abs(value) < 2.0 ** (-126 if single else -1022):
        return Code(f"as<{type}>({bits:#x}{'u' if single else 'ull'})", type)
    if not single:
        return Code(repr(value), type, sign)
    tries = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    shortest = next(each for each in tries if abs(each) < 3.4028235677e38 and _packed(each) == bits)
    return Code(f"{shortest!r}f", type, sign)


def cast(code: Code, type: str) -> Code:
    """The same bits as exactly this type; between integers, C++'s conversion."""
    if code.type == type:
        return code
    if code.number is not None and code.type == "int" and code.number >= 0 and type in _SUFFIXES:
        return Code(code.text + _SUFFIXES[type], type, number=code.number)
    pointers = "*" in type, "*" in code.type
    if pointers[0]:
        whole = code if pointers[1] or code.number == 0 else cast(code, "u64")
        return Code(f"({type}){whole.within(UNARY)}", type, UNARY)
    if pointers[1] and type not in ("u64", "i64"):
        return cast(cast(code, "u64"), type)
    if type in INTEGERS and (code.type in INTEGERS or pointers[1]):
        return Code(f"{type}({code.text})", type)
    if code.type in INTEGERS and BITS[code.type] != BITS[type]:
        code = cast(code, f"u{BITS[type]}")
    if type in INTEGERS and BITS[code.type] != BITS[type]:
        return cast(cast(code, f"u{BITS[code.type]}"), type)
    return Code(f"as<{type}>({code.text})", type)
