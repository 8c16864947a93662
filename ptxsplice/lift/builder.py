"""Makes nodes. Equal computations become one node, and integer ones take a normal form.

In that form a constant is the last argument, a shift to the left is a product, an `or` of disjoint
bits is a sum, and an added constant comes outermost. Unrolled copies of one statement then differ
only in their constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ptxsplice.ir.model import Instruction
from ptxsplice.isa.expressions import COMPARISONS, PRIMITIVES, signed
from ptxsplice.lift.control import Control
from ptxsplice.lift.graph import OWN, Node, Op, constant, give_parts, op
from ptxsplice.lift.known_bits import zeros_of

_COMMUTING = frozenset(
    {"add", "mul", "and", "or", "xor", "eq", "ne", "umin", "umax", "smin", "smax"}
)
_UNSIGNED = {name: f"u{name[1:]}" for name in ("slt", "sle", "smin", "smax")}
_OPPOSITE = {"ult": "ule", "ule": "ult", "slt": "sle", "sle": "slt"}  # with the arguments swapped

INTEGER = {name: op(name, commutes=name in _COMMUTING) for name in PRIMITIVES}
INTEGER["select"] = SELECT = op("select", "", OWN, "bool", OWN)
PACK = op("pack")  # two halves, the low one first
PIECE = op("piece")  # of a value, by its number from the low end


class Builder:
    """Appends to `block`. Blocks must be entered in the order of their Control."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._made: dict[tuple[object, ...], list[Node]] = {}
        self.entry = self.block = control.blocks[0]
        self.origin: Instruction | None = None

    def node(self, what: Op, args: Sequence[Node], bits: int, guard: Node | None = None) -> Node:
        """Only a pure node is shared. Where there are several results, use its `parts`."""
        if what.pure and what.results == 1 and not what.result and guard is None:
            same = self._made.setdefault((what, bits, *args), [])
            for earlier in reversed(same):
                if earlier.block is self.block or self._dominates(earlier):
                    return earlier
            same.append(node := Node(what, [*args], bits, self.block, self.origin))
        else:
            node = Node(what, [*args, guard] if guard else [*args], bits, self.block, self.origin)
            node.guarded = guard is not None
            if what.results > 1 or what.result:
                give_parts(node)
        self.block.nodes.append(node)
        return node

    def keep(self, node: Node) -> None:
        """Append a node that exists, for a pass that builds a block again."""
        self.block.nodes.append(node)
        self.origin = node.origin
        if node.op.pure and not node.parts:
            self._made.setdefault((node.op, node.bits, *node.args), []).append(node)

    def _dominates(self, node: Node) -> bool:
        return node.block is not None and self._control.dominates(node.block, self.block)

    def integer(self, name: str, first: Node, *others: Node | int, bits: int = 0) -> Node:
        """A primitive of isa.expressions. A number is as wide as the argument before it."""
        args = [first]
        for other in others:
            args.append(constant(other, args[-1].bits) if isinstance(other, int) else other)
        bits = bits or (1 if name in COMPARISONS else args[name == "select"].bits)
        if all(each.constant is not None for each in args):
            return constant(int(PRIMITIVES[name](first.bits, *(a.value for a in args))), bits)
        if name in _COMMUTING and first.constant is not None:
            args.reverse()
        if name in _UNSIGNED and all(each.nonnegative for each in args):
            name = _UNSIGNED[name]
        zeros = zeros_of(name, args, bits)
        if zeros == (1 << bits) - 1:
            return constant(0, bits)
        rule = _RULES.get(name)
        found = rule(self, bits, *args) if rule else None
        if found is None:
            found = self._primitive(name, args, bits)
        found.zeros |= zeros
        return found

    def _primitive(self, name: str, args: list[Node], bits: int) -> Node:
        if name in _COMMUTING and (INTEGER[name], bits, *args[::-1]) in self._made:
            args = args[::-1]
        return self.node(INTEGER[name], args, bits)

    def resize(self, value: Node, bits: int, is_signed: bool = False) -> Node:
        if bits == value.bits:
            return value
        name = "trunc" if bits < value.bits else "sext" if is_signed else "zext"
        return self.integer(name, value, bits=bits)

    def negation(self, condition: Node) -> Node:
        return self.integer("xor", condition, 1)

    def select(self, condition: Node, yes: Node, no: Node) -> Node:
        return self.integer("select", condition, yes, no)

    def pack(self, low: Node, high: Node) -> Node:
        bits = 2 * low.bits
        if low.constant is not None and high.constant is not None:
            return constant(low.value | high.value << low.bits, bits)
        whole = _piece_of(low, 0)
        if whole and whole.bits == bits and whole is _piece_of(high, 1):
            return whole
        return self.node(PACK, [low, high], bits)

    def piece(self, whole: Node, number: int, bits: int) -> Node:
        if bits == whole.bits:
            return whole
        if whole.constant is not None:
            return constant(whole.value >> number * bits, bits)
        if whole.op is PACK:
            each = whole.bits // 2 // bits
            return self.piece(whole.args[number // each], number % each, bits)
        if bits == 32 and number == 0:
            return self.resize(whole, 32)
        return self.node(PIECE, [whole, constant(number, 32)], bits)


def _piece_of(value: Node, number: int) -> Node | None:
    if value.op is PIECE and value.args[1].value == number:
        return value.args[0]
    return value.args[0] if number == 0 and value.op.name == "trunc" else None


def split(node: Node, name: str) -> tuple[Node, int] | None:
    """`x` and `k`, if a node is this primitive of `x` and a constant `k`."""
    if node.op is INTEGER[name] and node.args[1].constant is not None:
        return node.args[0], node.args[1].value
    return None


def _add(b: Builder, bits: int, x: Node, y: Node) -> Node | None:
    if y.constant == 0:
        return x
    if inner := split(x, "add"):
        if y.constant is not None:
            return b.integer("add", inner[0], inner[1] + y.value)
        return b.integer("add", b.integer("add", inner[0], y), inner[1])
    if inner := split(y, "add"):
        return b.integer("add", b.integer("add", x, inner[0]), inner[1])
    for left, right in ((x, y), (y, x)):
        if right.op.name == "sub" and right.args[0].constant == 0 and left.constant is None:
            return b.integer("sub", left, right.args[1])
    return None


def _sub(b: Builder, bits: int, x: Node, y: Node) -> Node | None:
    if y.constant is not None:
        return b.integer("add", x, -y.value)
    if x is y:
        return constant(0, bits)
    if inner := split(y, "and"):
        if inner[0] is x:
            return b.integer("and", x, ~inner[1])
        divisor = -inner[1] % (1 << bits)
        if divisor.bit_count() == 1 and _dividend(inner[0], divisor) is x:
            return b.integer("srem", x, divisor)
    if (inner := split(y, "mul")) and split(inner[0], "sdiv") == (x, inner[1]):
        return b.integer("srem", x, inner[1])
    if x.constant:
        return b.integer("add", b.integer("sub", constant(0, bits), y), x)
    if inner := split(x, "add"):
        return b.integer("add", b.integer("sub", inner[0], y), inner[1])
    if inner := split(y, "add"):
        return b.integer("add", b.integer("sub", x, inner[0]), -inner[1])
    return None


def _mul(b: Builder, bits: int, x: Node, y: Node) -> Node | None:
    if y.constant is None:
        return None
    if y.value == 1:
        return x
    if inner := split(x, "mul"):
        return b.integer("mul", inner[0], inner[1] * y.value)
    if inner := split(x, "add"):
        return b.integer("add", b.integer("mul", inner[0], y), inner[1] * y.value)
    return None


def _shl(b: Builder, bits: int, x: Node, count: Node) -> Node | None:
    return None if count.constant is None else b.integer("mul", x, 1 << min(count.value, bits))


def _ushr(b: Builder, bits: int, x: Node, count: Node) -> Node | None:
    if count.constant is None:
        return None
    if count.value == 0:
        return x
    if inner := split(x, "ushr"):
        return b.integer("ushr", inner[0], constant(min(inner[1] + count.value, bits), 32))
    if inner := split(x, "and"):
        return b.integer("and", b.integer("ushr", inner[0], count), inner[1] >> count.value)
    return None


def _sshr(b: Builder, bits: int, x: Node, count: Node) -> Node | None:
    if x.nonnegative:
        return b.integer("ushr", x, count)
    if count.constant and count.value < bits - 1 and (whole := _dividend(x, 1 << count.value)):
        return b.integer("sdiv", whole, 1 << count.value)
    if count.constant is None or 0 < count.value < bits:
        return None
    return b.integer("sshr", x, constant(bits - 1, 32)) if count.value else x


def _dividend(biased: Node, divisor: int) -> Node | None:
    """`x`, from `x + (x < 0 ? divisor - 1 : 0)`, with which compilers divide by a power of two."""
    total, step = split(biased, "add") or (biased, 0)
    bits = biased.bits
    for value, bias in (total.args, total.args[::-1]) if total.op.name == "add" else ():
        shifted = split(bias, "ushr")
        if not shifted or 1 << bits - shifted[1] != divisor:
            continue
        signs = split(shifted[0], "sshr") or (shifted[0], bits - 1 if divisor == 2 else 0)
        if signs[1] == bits - 1 and (split(signs[0], "add") or (signs[0], 0)) == (value, step):
            return signs[0]
    return None


def _and(b: Builder, bits: int, x: Node, y: Node) -> Node | None:
    if y.constant is None:
        return x if x is y else None
    mask = y.value
    if not x.most & ~mask:
        return x
    if inner := split(x, "and"):
        return b.integer("and", inner[0], inner[1] & mask)
    if x.op is SELECT and None not in (x.args[1].constant, x.args[2].constant):
        return b.select(x.args[0], *(constant(each.value & mask, bits) for each in x.args[1:]))
    if x.op.name == "zext" and x.args[0].bits == 32:
        return b.resize(b.integer("and", x.args[0], mask), bits)
    if (inner := split(x, "mul")) and inner[1].bit_count() == 1 and signed(mask, bits) > 0:
        return b.integer("mul", b.integer("and", inner[0], mask // inner[1]), inner[1])
    moved = split(inner[0], "mul") if (inner := split(x, "sshr")) and inner[1] == bits - 1 else None
    if moved and moved[1].bit_count() == 1:  # one bit, spread over the mask
        place = constant(bits - moved[1].bit_length(), 32)
        return b.integer("mul", b.integer("and", b.integer("ushr", moved[0], place), 1), y)
    return None


def _or(b: Builder, bits: int, x: Node, y: Node) -> Node | None:
    if x is y or y.constant == 0:
        return x
    if y.constant == (1 << bits) - 1:
        return y
    return b.integer("add", x, y) if bits > 1 and not x.most & y.most else None


def _xor(b: Builder, bits: int, x: Node, y: Node) -> Node | None:
    if y.constant == 0:
        return x
    if x is y:
        return constant(0, bits)
    if y.constant is None:
        for left, right in ((x, y), (y, x)):
            if inner := split(left, "xor"):
                if bits > 1 and inner[1] == (1 << bits) - 1:
                    continue
                return b.integer("xor", b.integer("xor", inner[0], right), inner[1])
        return None
    if inner := split(x, "xor"):
        return b.integer("xor", inner[0], inner[1] ^ y.value)
    if bits > 1 and y.value == (1 << bits) - 1 and x.most.bit_length() < bits // 2:
        return b.integer("sub", y, x)  # a small index, where ~x stands for -1 - x
    if x.op.name in _OPPOSITE:
        return b.integer(_OPPOSITE[x.op.name], *x.args[::-1])
    if x.op.name in ("eq", "ne"):
        return b.integer("ne" if x.op.name == "eq" else "eq", *x.args)
    return None


def _equality(equal: bool) -> Callable[[Builder, int, Node, Node], Node | None]:
    def rule(b: Builder, bits: int, x: Node, y: Node) -> Node | None:
        if y.constant is None:
            return None
        if y.value & x.zeros:
            return constant(not equal, 1)
        if x.bits == 1:
            return x if y.value == equal else b.negation(x)
        if x.op.name == "zext":
            return b.integer("eq" if equal else "ne", x.args[0], y.value)
        if x.op is SELECT and None not in (x.args[1].constant, x.args[2].constant):
            yes, no = (constant((each.value == y.value) == equal, 1) for each in x.args[1:])
            return b.select(x.args[0], yes, no)
        return None

    return rule


def _select(b: Builder, bits: int, condition: Node, yes: Node, no: Node) -> Node | None:
    if condition.constant is not None or yes is no:
        return yes if condition.constant != 0 else no
    if inner := split(condition, "xor"):
        return b.select(inner[0], no, yes)
    if bits == 1 and no.constant is not None:
        return (
            b.integer("or", b.negation(condition), yes)
            if no.value
            else b.integer("and", condition, yes)
        )
    if bits == 1 and yes.constant is not None:
        return (
            b.integer("or", condition, no)
            if yes.value
            else b.integer("and", b.negation(condition), no)
        )
    if (yes.constant, no.constant) == (1, 0):
        return b.resize(condition, bits)
    if yes.op is SELECT and yes.args[0] is condition:
        return b.select(condition, yes.args[1], no)
    if yes.op is SELECT and yes.args[2] is no:
        return b.select(b.integer("and", yes.args[0], condition), yes.args[1], no)
    return None


def _zext(b: Builder, bits: int, x: Node) -> Node | None:
    if x.op.name == "zext":
        return b.resize(x.args[0], bits)
    inner = split(x, "add")
    if inner and bits == 64 and inner[0].most + inner[1] < 1 << x.bits:
        return b.integer("add", b.resize(inner[0], bits), inner[1])
    return None


def _sext(b: Builder, bits: int, x: Node) -> Node | None:
    if x.nonnegative:
        return b.resize(x, bits)
    if x.bits == 1:
        return b.select(x, constant(-1, bits), constant(0, bits))
    inner = split(x, "add")
    if inner and bits == 64 and not inner[1] & (inner[0].most | 1 << x.bits - 1):
        return b.integer("add", b.resize(inner[0], bits, True), inner[1])
    return b.resize(x.args[0], bits, True) if x.op.name == "sext" else None


def _trunc(b: Builder, bits: int, x: Node) -> Node | None:
    if x.op.name in ("zext", "sext"):
        return b.resize(x.args[0], bits, x.op.name == "sext")
    if bits == 1:
        return b.integer("ne", b.integer("and", x, 1), 0)
    if x.op is SELECT and None not in (x.args[1].constant, x.args[2].constant):
        return b.select(x.args[0], *(constant(each.value, bits) for each in x.args[1:]))
    if (inner := split(x, "ushr")) and inner[1] % bits == 0:
        return b.piece(inner[0], inner[1] // bits, bits)
    if bits < 32 or x.op is PACK:
        return b.piece(x, 0, bits)
    if inner := split(x, "add"):
        return b.integer("add", b.resize(inner[0], bits), inner[1])
    return None


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "shl": _shl,
    "ushr": _ushr,
    "sshr": _sshr,
    "and": _and,
    "or": _or,
    "xor": _xor,
    "eq": _equality(True),
    "ne": _equality(False),
    "select": _select,
    "zext": _zext,
    "sext": _sext,
    "trunc": _trunc,
}
