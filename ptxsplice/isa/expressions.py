"""Integer expressions: a few primitives on values of stated width, and what each one gives.

A value is a string of bits, held as an unsigned number. Nothing widens by itself, and no primitive
is undefined anywhere: a shift may pass the width, and a zero divisor gives all ones.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Constant:
    value: int
    bits: int


@dataclass(frozen=True, slots=True)
class Leaf:
    """A value from outside: a register, a special register, an address."""

    source: Hashable
    bits: int


@dataclass(frozen=True, slots=True)
class Apply:
    primitive: str
    bits: int
    arguments: tuple[Expression, ...]


Expression: TypeAlias = Constant | Leaf | Apply


def signed(value: int, bits: int) -> int:
    """The number that the low bits stand for in two's complement."""
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


def _remainder(a: int, b: int) -> int:
    return a - _quotient(a, b) * b if b else -1


# Each takes the width of its first argument, then the arguments; the result is cut to its width.
PRIMITIVES: dict[str, Callable[..., int]] = {
    "add": lambda n, a, b: a + b,
    "sub": lambda n, a, b: a - b,
    "mul": lambda n, a, b: a * b,
    "and": lambda n, a, b: a & b,
    "or": lambda n, a, b: a | b,
    "xor": lambda n, a, b: a ^ b,
    # The amount of a shift is unsigned, and may have any width.
    "shl": lambda n, a, b: a << min(b, n),
    "ushr": lambda n, a, b: a >> min(b, n),
    "sshr": lambda n, a, b: signed(a, n) >> min(b, n),
    "udiv": lambda n, a, b: _quotient(a, b),
    "sdiv": lambda n, a, b: _quotient(signed(a, n), signed(b, n)),
    "urem": lambda n, a, b: _remainder(a, b),
    "srem": lambda n, a, b: _remainder(signed(a, n), signed(b, n)),
    "umin": lambda n, a, b: min(a, b),
    "smin": lambda n, a, b: min(signed(a, n), signed(b, n)),
    "umax": lambda n, a, b: max(a, b),
    "smax": lambda n, a, b: max(signed(a, n), signed(b, n)),
    "popc": lambda n, a: a.bit_count(),
    "clz": lambda n, a: n - a.bit_length(),
    "brev": lambda n, a: int(f"{a:0{n}b}"[::-1], 2),
    # These give one bit.
    "eq": lambda n, a, b: a == b,
    "ne": lambda n, a, b: a != b,
    "ult": lambda n, a, b: a < b,
    "ule": lambda n, a, b: a <= b,
    "slt": lambda n, a, b: signed(a, n) < signed(b, n),
    "sle": lambda n, a, b: signed(a, n) <= signed(b, n),
    # These change the width.
    "zext": lambda n, a: a,
    "sext": lambda n, a: signed(a, n),
    "trunc": lambda n, a: a,
    "select": lambda n, test, a, b: a if test else b,
}
COMPARISONS = frozenset({"eq", "ne", "ult", "ule", "slt", "sle"})
_ZERO_IS_NEUTRAL = frozenset({"add", "sub", "or", "xor", "shl", "ushr", "sshr"})


def constant(value: int, bits: int) -> Constant:
    return Constant(value % (1 << bits), bits)


def apply(primitive: str, first: Expression, *others: Expression | int) -> Expression:
    """A primitive that keeps the width, a comparison or `select`. A number takes the width of
    the argument before it."""
    arguments = [first]
    for other in others:
        arguments.append(constant(other, arguments[-1].bits) if isinstance(other, int) else other)
    bits = 1 if primitive in COMPARISONS else arguments[primitive == "select"].bits
    return _folded(Apply(primitive, bits, tuple(arguments)))


def resize(value: Expression, bits: int, is_signed: bool = False) -> Expression:
    """The low bits of a value, or the value extended."""
    if isinstance(value, Apply) and value.primitive in ("zext", "sext") and bits < value.bits:
        return resize(value.arguments[0], bits, value.primitive == "sext")
    if bits == value.bits:
        return value
    primitive = "trunc" if bits < value.bits else "sext" if is_signed else "zext"
    return _folded(Apply(primitive, bits, (value,)))


def _folded(node: Apply) -> Expression:
    first, last = node.arguments[0], node.arguments[-1]
    known = [each.value for each in node.arguments if isinstance(each, Constant)]
    if len(known) == len(node.arguments):
        return Constant(result_of(node, known), node.bits)
    if node.primitive == "select" and isinstance(first, Constant):
        return node.arguments[1 if first.value else 2]
    if isinstance(last, Constant):
        if last.value == 0 and node.primitive in _ZERO_IS_NEUTRAL:
            return first
        if node.primitive == "and" and last.value in (0, (1 << last.bits) - 1):
            return first if last.value else last
    if isinstance(first, Constant) and first.value == 0 and node.primitive in ("add", "or", "xor"):
        return last
    return node


def result_of(node: Apply, values: list[int]) -> int:
    """What a node gives for these values of its arguments."""
    return int(PRIMITIVES[node.primitive](node.arguments[0].bits, *values)) % (1 << node.bits)


def nodes(root: Expression) -> Iterator[Expression]:
    """Each node once, after its arguments. A node that is used twice is one object."""
    seen: set[int] = set()
    stack: list[tuple[Expression, bool]] = [(root, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            stack.append((node, True))
            if isinstance(node, Apply):
                stack += ((argument, False) for argument in reversed(node.arguments))


def sources(root: Expression) -> list[Hashable]:
    """What the leaves stand for, each once."""
    return list(dict.fromkeys(node.source for node in nodes(root) if isinstance(node, Leaf)))


def evaluate(root: Expression, value_of: Callable[[Hashable], int]) -> int:
    """The bits of an expression, given those of each leaf's source."""
    found: dict[int, int] = {}
    for node in nodes(root):
        if isinstance(node, Apply):
            found[id(node)] = result_of(node, [found[id(each)] for each in node.arguments])
        elif isinstance(node, Leaf):
            found[id(node)] = value_of(node.source) % (1 << node.bits)
        else:
            found[id(node)] = node.value
    return found[id(root)]


def substitute(root: Expression, replacement: Callable[[Leaf], Expression]) -> Expression:
    """The expression with each leaf replaced by one of the same width."""
    found: dict[int, Expression] = {}
    for node in nodes(root):
        if isinstance(node, Apply):
            arguments = tuple(found[id(each)] for each in node.arguments)
            found[id(node)] = _folded(Apply(node.primitive, node.bits, arguments))
        else:
            found[id(node)] = replacement(node) if isinstance(node, Leaf) else node
    return found[id(root)]
