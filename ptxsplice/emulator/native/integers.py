"""The primitives of `isa.expressions` on the 32 lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from ptxsplice.emulator.native.llvm import Kind, Routine, Term
from ptxsplice.isa.expressions import COMPARISONS, Apply, Expression, Leaf, nodes, signed

_PLAIN = ("add", "sub", "mul", "and", "or", "xor")
_EXTREMES = {"umin": "ult", "umax": "ugt", "smin": "slt", "smax": "sgt"}
_SHIFTS = {"shl": "shl", "ushr": "lshr", "sshr": "ashr"}


def evaluated(code: Routine, root: Expression, leaf: Callable[[Hashable], Term]) -> Term:
    found: dict[int, Term] = {}
    for node in nodes(root):
        if isinstance(node, Apply):
            found[id(node)] = _applied(node, *(found[id(each)] for each in node.arguments))
        elif isinstance(node, Leaf):
            found[id(node)] = leaf(node.source)
        else:
            value = signed(node.value, node.bits)
            found[id(node)] = code.constant(Kind(f"i{node.bits}", 32), value)
    return found[id(root)]


def _applied(node: Apply, a: Term, *others: Term) -> Term:
    name = node.primitive
    if name in _PLAIN:
        return a.binary(name, *others)
    if name in COMPARISONS:
        return a.compare(f"icmp {name}", *others)
    if name in _EXTREMES:
        return a.compare(f"icmp {_EXTREMES[name]}", *others).select(a, *others)
    if name in _SHIFTS:
        return _shifted(node, a, *others)
    if name in ("udiv", "sdiv", "urem", "srem"):
        return _divided(node, a, *others)
    if name in ("zext", "sext", "trunc"):
        return a.cast(name, f"i{node.bits}")
    if name == "select":
        return a.select(*others)
    if name == "clz":
        return a.intrinsic("ctlz", a.routine.constant(Kind("i1"), 0))
    return a.intrinsic({"popc": "ctpop", "brev": "bitreverse"}[name])


def _shifted(node: Apply, a: Term, count: Term) -> Term:
    """LLVM's shifts mean nothing past the width."""
    bits, count_bits = node.bits, node.arguments[1].bits
    within = count.compare("icmp ult", bits)
    count = within.select(count, bits - 1)
    if count_bits != bits:
        count = count.cast("zext" if count_bits < bits else "trunc", a.kind.item)
    shifted = a.binary(_SHIFTS[node.primitive], count)
    return shifted if node.primitive == "sshr" else within.select(shifted, 0)


def _divided(node: Apply, a: Term, b: Term) -> Term:
    """The processor traps at a zero divisor, and at a quotient that does not fit."""
    zero = trapping = b.test("==", 0)
    if node.primitive[0] == "s":
        trapping = zero | a.test("==", -1 << node.bits - 1) & b.test("==", -1)
    return zero.select(a.like(-1), a.binary(node.primitive, trapping.select(b.like(1), b)))
