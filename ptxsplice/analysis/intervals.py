"""Arithmetic on sets of integers, each known by its bounds and by the bits that may be set."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ptxsplice.ir.model import Variable
from ptxsplice.isa import expressions
from ptxsplice.isa.expressions import Apply, Expression, Leaf


class Interval(NamedTuple):
    """The integers low..high, both included, plus the address of `base` if there is one.

    A register holds one of them modulo 2**bits; `view` says what that is as a PTX type.
    """

    low: int
    high: int
    ones: int = -1  # in two's complement, the bits that may be set
    base: Variable | None = None

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high and self.base is None else None


def interval(low: int, high: int, ones: int = -1, base: Variable | None = None) -> Interval:
    """An Interval whose bounds and bits have tightened each other."""
    if low >= 0:
        ones &= (1 << high.bit_length()) - 1
    if ones >= 0:
        low, high = max(low, 0), min(high, ones)
    step = ones & -ones or 1
    low, high = -(-low // step) * step, high // step * step
    # Bounds cross only in code that never runs, of which anything is true.
    return Interval(low, max(low, high), low if low >= high else ones, base)


def exactly(value: int) -> Interval:
    return Interval(value, value, value)


def anything(bits: int, signed: bool = False) -> Interval:
    low = -(1 << bits - 1) if signed else 0
    return interval(low, low + (1 << bits) - 1)


def view(a: Interval, bits: int, signed: bool) -> Interval:
    """The numbers that the low `bits` bits stand for."""
    whole = anything(bits, signed)
    if a.base is not None:
        return whole
    shift = (a.low - whole.low) >> bits << bits
    mask = (1 << bits) - 1
    negative = signed and a.ones >> bits - 1 & 1
    ones = a.ones | ~mask if negative else a.ones & mask
    if a.high - shift <= whole.high:
        return interval(a.low - shift, a.high - shift, ones)
    return interval(whole.low, whole.high, ones)


def wrap(a: Interval, bits: int) -> Interval:
    """The same register contents, by numbers near zero."""
    if a.base is not None:
        return a if -(1 << bits) < a.low and a.high < 1 << bits else anything(bits)
    signed, unsigned = view(a, bits, True), view(a, bits, False)
    return (
        signed
        if signed.high - signed.low < unsigned.high - unsigned.low or signed.high < 0
        else unsigned
    )


def join(a: Interval, b: Interval, bits: int) -> Interval:
    if a.base is not b.base:
        return anything(bits)
    return wrap(interval(min(a.low, b.low), max(a.high, b.high), a.ones | b.ones, a.base), bits)


def _from_lowest(ones: int) -> int:
    return -(ones & -ones)


def add(a: Interval, b: Interval) -> Interval | None:
    if a.base and b.base:
        return None
    ones = a.ones | b.ones
    carries = _from_lowest(a.ones & b.ones)
    return interval(a.low + b.low, a.high + b.high, ones | carries, a.base or b.base)


def multiply(a: Interval, b: Interval) -> Interval | None:
    if a.base or b.base:
        return None
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    ones = -((a.ones & -a.ones) * (b.ones & -b.ones))
    for factor, other in ((a.constant, b), (b.constant, a)):
        if factor and factor > 0 and factor.bit_count() == 1:
            ones = other.ones * factor
    return interval(min(corners), max(corners), ones)


def _shift_right(a: Interval, least: int, most: int) -> Interval:
    corners = [x >> by for x in (a.low, a.high) for by in (least, most)]
    return interval(min(corners), max(corners), a.ones >> least if least == most else -1)


def _bitwise(name: str, a: Interval, b: Interval) -> Interval:
    """`and`, `or` or `xor` of two unsigned views."""
    if name == "and":
        return interval(0, min(a.high, b.high), a.ones & b.ones)
    low = max(a.low, b.low) if name == "or" else 0
    return interval(low if a.ones & b.ones else a.low + b.low, a.high + b.high, a.ones | b.ones)


def satisfying(a: Interval, relation: str, b: Interval) -> Interval:
    """Those of a that stand in a relation to one of b."""
    low, high = a.low, a.high
    if relation in ("lt", "le", "eq"):
        high = min(high, b.high - (relation == "lt"))
    if relation in ("gt", "ge", "eq"):
        low = max(low, b.low + (relation == "gt"))
    if relation == "ne":
        low, high = low + (low == b.constant), high - (high == b.constant)
    # With none, the path is never taken: any member serves, and the nearest keeps bounds tight.
    low = min(low, a.high)
    return interval(low, max(low, high), a.ones)


def of_expression(root: Expression, of_leaf: Callable[[Leaf], Interval]) -> Interval:
    """Bounds on an expression. Every leaf is asked for, whatever the others give."""
    found: dict[int, Interval] = {}
    for node in expressions.nodes(root):
        if isinstance(node, Apply):
            bounds = of_primitive(node, [found[id(each)] for each in node.arguments])
        else:
            bounds = of_leaf(node) if isinstance(node, Leaf) else exactly(node.value)
        found[id(node)] = wrap(bounds, node.bits)
    return found[id(root)]


def of_primitive(node: Apply, given: list[Interval]) -> Interval:
    """Bounds on a node, from those on its arguments."""
    widths = [each.bits for each in node.arguments]
    known = [a.low % (1 << n) for a, n in zip(given, widths, strict=True) if a.constant is not None]
    if len(known) == len(given):
        return exactly(expressions.result_of(node, known))
    return _applied(node.primitive, given, widths, node.bits) or anything(node.bits)


def _applied(name: str, given: list[Interval], widths: list[int], bits: int) -> Interval | None:
    a, b = given[0], given[-1]
    match name:
        case "add":
            return add(a, b)
        case "sub":
            negated = multiply(b, exactly(-1))
            return negated and add(a, negated)
        case "mul":
            return multiply(a, b)
        case "xor" if view(b, bits, True).constant == -1:
            return _applied("sub", [exactly(-1), a], widths, bits)
        case "and" | "or" | "xor":
            return _bitwise(name, view(a, bits, False), view(b, bits, False))
        case "shl" | "ushr" | "sshr":
            amount = view(b, widths[1], False)
            least, most = min(amount.low, bits), min(amount.high, bits)
            if name == "shl":
                return multiply(a, interval(1 << least, 1 << most))
            return _shift_right(view(a, bits, name == "sshr"), least, most)
        case "zext" | "sext" | "trunc" if a.base:
            # Shared addresses fit 32 bits, and compilers move them between the two widths.
            return a if a.base.space == "shared" and min(bits, widths[0]) >= 32 else None
        case "zext" | "sext" | "trunc":
            return view(a, widths[0], name == "sext")
        case "select":
            return join(given[1], b, bits)
        case "popc" | "clz":
            return interval(0, bits)
        case "umin" | "umax" | "udiv" | "urem" | "smin" | "smax" | "sdiv" | "srem":
            return _ordered(name[1:], view(a, bits, name[0] == "s"), view(b, bits, name[0] == "s"))
    return None


def _ordered(name: str, a: Interval, b: Interval) -> Interval | None:
    if name in ("min", "max"):
        pick = min if name == "min" else max
        return interval(pick(a.low, b.low), pick(a.high, b.high), a.ones | b.ones)
    if b.low <= 0 or a.low < 0:
        return None
    if name == "rem":
        return interval(0, min(a.high, b.high - 1))
    return interval(a.low // b.high, a.high // b.low)
