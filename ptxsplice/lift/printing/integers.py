"""Integer primitives as C++. What it leaves undefined takes unsigned types or a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ptxsplice.isa.expressions import signed
from ptxsplice.lift.graph import BITS, CONSTANT, SIGNED, UNSIGNED, Node
from ptxsplice.lift.indices import Term
from ptxsplice.lift.printing.code import (
    PRIMARY,
    UNARY,
    Code,
    binary,
    cast,
    negated,
    number,
    unary,
)

# The code of an argument, by its position, as some integer of the sign that is preferred.
Argument = Callable[[int, bool], Code]

_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "ult": "<", "ule": "<=", "slt": "<", "sle": "<="}
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!="}
_OPPOSITES = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "=="}
_FUNCTIONS = {"min": "minimum", "max": "maximum", "div": "divide", "rem": "modulo"}
_COUNTS = {"popc": "count_ones", "clz": "leading_zeros", "brev": "reverse_bits"}
_LARGEST_DIVISOR = 1024  # up to which a mask or a shift reads better as % or /


def primitive(nodes: Sequence[Node], argument: Argument) -> Code:
    """Nodes of one primitive. Facts about their arguments count only if they hold for all."""
    name, given = nodes[0].op.name, _Arguments(nodes, argument)
    bits = given.bits
    if name in ("zext", "sext"):
        return _extended(given.for_sign(0, name == "sext"), nodes[0].bits, name == "sext")
    if name == "trunc":
        return cast(given.any(0), UNSIGNED[nodes[0].bits])
    if name in _COUNTS:
        text = f"{_COUNTS[name]}({cast(given.any(0), UNSIGNED[bits]).text})"
        return cast(Code(text, UNSIGNED[bits if name == "brev" else 32]), UNSIGNED[bits])
    if bits == 1:
        return _logic(name, given)
    if name in ("eq", "ne"):
        return _compared(given.any(0), _RELATIONS[name], given.any(1), bits)
    if name in _RELATIONS:
        left, right = (given.for_sign(position, name[0] == "s") for position in (0, 1))
        return _compared(left, _RELATIONS[name], right, bits)
    if name in _WRAPPING:
        return _arithmetic(name, given)
    if name in _BITWISE:
        return _on_bits(name, given)
    if name in ("shl", "ushr", "sshr"):
        return _shifted(name, given)
    left, right = (given.for_sign(position, name[0] == "s") for position in (0, 1))
    if name[1:] in ("div", "rem") and given.fixed and signed(given.fixed, bits) > 0:
        return binary(left, "/" if name[1:] == "div" else "%", right, _common(left, right))
    type = (SIGNED if name[0] == "s" else UNSIGNED)[bits]
    return Code(f"{_FUNCTIONS[name[1:]]}({cast(left, type).text}, {cast(right, type).text})", type)


class _Arguments:
    def __init__(self, nodes: Sequence[Node], argument: Argument) -> None:
        self.nodes, self.bits, self._argument = nodes, nodes[0].args[0].bits, argument
        last = {node.args[-1].constant for node in nodes}
        self.fixed = last.pop() if len(last) == 1 else None  # the last, if that is one constant

    def any(self, position: int, signed_literal: bool = False) -> Code:
        return self._argument(position, signed_literal)

    def is_small(self, position: int) -> bool:
        """Whether it has the same value with and without a sign."""
        return self.bits < 32 or all(node.args[position].nonnegative for node in self.nodes)

    def for_sign(self, position: int, is_signed: bool) -> Code:
        code = self._argument(position, is_signed)
        if code.number is not None or (not is_signed and self.is_small(position)):
            return code
        return cast(code, (SIGNED if is_signed else UNSIGNED)[self.bits])


def _arithmetic(name: str, given: _Arguments) -> Code:
    bits = given.bits
    if name == "sub" and all(node.args[0].constant == 0 for node in given.nodes):
        return _narrowed(unary("-", cast(given.any(1), _wide(bits)), _wide(bits)), bits)
    left, right = given.any(0), given.any(1, signed_literal=name == "mul" and bits > 16)
    return wrapping(left, _WRAPPING[name], right, bits, all(map(_cannot_overflow, given.nodes)))


def _on_bits(name: str, given: _Arguments) -> Code:
    code, mask, bits = given.any(0), given.fixed, given.bits
    if name == "xor" and mask == (1 << bits) - 1:
        return _narrowed(unary("~", code, _promoted(code)), bits)
    low_bits = name == "and" and mask and mask < _LARGEST_DIVISOR and (mask + 1).bit_count() == 1
    if mask and low_bits and (code.type == UNSIGNED[bits] or given.is_small(0)):
        return binary(code, "%", number(mask + 1), _promoted(code))
    if name == "and" and mask and bits >= 32 and -_LARGEST_DIVISOR <= signed(mask, bits) < 0:
        return bitwise(code, "&", Code(f"~{~signed(mask, bits)}", "int", UNARY), bits)
    return bitwise(code, _BITWISE[name], given.any(1), bits)


def _wide(bits: int) -> str:
    return UNSIGNED[max(bits, 32)]


def _promoted(code: Code) -> str:
    return code.type if code.type in ("u32", "u64", "i64") else "int"


def _common(left: Code, right: Code) -> str:
    types = _promoted(left), _promoted(right)
    return next((each for each in ("u64", "i64", "u32") if each in types), "int")


def _narrowed(code: Code, bits: int) -> Code:
    return cast(code, UNSIGNED[bits]) if bits < 32 else code


def _extended(code: Code, bits: int, is_signed: bool) -> Code:
    if bits < 32:
        return cast(code, UNSIGNED[bits])
    if bits == 32 and code.type not in ("u8", "u16", "i8", "i16", "bool"):
        return code
    return cast(code, (SIGNED if is_signed else UNSIGNED)[bits])._replace(unextended=code)


def _plainer(left: Code, right: Code, bits: int) -> tuple[Code, Code]:
    """Without the cast of one side, if the other side's type brings the same about."""
    full = ("u64", "i64") if bits == 64 else ("u32", "int")
    if right.unextended and left.type in full:
        return left, right.unextended
    if (
        left.unextended
        and left.unextended.precedence < 3
        and right.type in full
        and right.number is None
    ):
        return left.unextended, right
    return left, right


def _cannot_overflow(node: Node) -> bool:
    """Whether signed arithmetic gives the same."""
    a, b = node.args
    if node.bits == 64 and node.op.name == "mul":
        return _magnitude(a) * _magnitude(b) < 1 << 63
    most = {"add": a.most + b.most, "sub": max(a.most, b.most), "mul": a.most * b.most}
    return most[node.op.name] < 1 << max(node.bits, 32) - 1


def _magnitude(value: Node) -> int:
    if value.op is CONSTANT:
        return abs(signed(value.value, 64))
    return 1 << value.args[0].bits - 1 if value.op.name == "sext" else value.most


def wrapping(left: Code, symbol: str, right: Code, bits: int, safe: bool = False) -> Code:
    """A sum, difference or product that wraps around."""
    unsigned = _wide(bits)
    if bits == 64 and _common(left, right) not in ("u64", "i64"):
        left = cast(left, unsigned)
    plain = _plainer(left, right, max(bits, 32))
    left, right = plain if safe or _common(*plain) == unsigned else (left, right)
    if not safe and _common(left, right) != unsigned:
        if right.number is not None and right.number >= 0:
            right = cast(right, unsigned)
        else:
            left = cast(left.unextended or left, unsigned)
    if (
        symbol == "+"
        and left.type == unsigned
        and BITS.get(right.type) == BITS[unsigned]
        and right.precedence == 3
    ):
        whole = binary(left, symbol, right._replace(precedence=2), unsigned)
        return _narrowed(whole._replace(operation=(left.text, symbol, right)), bits)
    return _narrowed(binary(left, symbol, right, _common(left, right)), bits)


def bitwise(left: Code, symbol: str, right: Code, bits: int) -> Code:
    if right.number is not None:
        right = number(right.number, hexadecimal=right.number > 4095)
    left, right = _plainer(left, right, max(bits, 32))
    return binary(left, symbol, right, _common(left, right))


def plus_terms(code: Code | None, terms: Sequence[Term], constant: int, bits: int) -> Code:
    """A sum from left to right, so that it is all in the type of the first part."""
    for text, negative in (*terms, *[Term(str(abs(constant)), constant < 0)] * bool(constant)):
        term = (
            number(int(text))
            if text.isdigit()
            else Code(text, "int", PRIMARY if text.startswith("pick(") or " " not in text else 2)
        )
        if code is None:
            code = Code(f"-{text}", "int", max(UNARY, term.precedence)) if negative else term
        else:
            code = binary(
                code,
                "-" if negative else "+",
                term,
                code.type if "*" in code.type else _common(code, term),
            )
    return _narrowed(code, bits) if code else number(0)


def _logic(name: str, given: _Arguments) -> Code:
    if name == "xor" and given.fixed == 1:
        return negated(given.any(0))
    symbol = {"and": "&&", "or": "||", "eq": "=="}.get(name, "!=")
    return binary(given.any(0), symbol, given.any(1), "bool")


def _compared(left: Code, symbol: str, right: Code, bits: int) -> Code:
    if left.number is not None and right.number is None:
        left, symbol, right = right, _MIRRORED[symbol], left
    plain = _plainer(left, right, bits) if bits == 64 else (left, right)
    if _common(*plain) == _common(left, right):
        left, right = plain
    opposite = binary(left, _OPPOSITES[symbol], right, "bool")
    return binary(left, symbol, right, "bool")._replace(opposite=opposite)


def _shifted(name: str, given: _Arguments) -> Code:
    bits, fixed = given.bits, given.fixed
    code = given.any(0) if name == "shl" else given.for_sign(0, name == "sshr")
    exact, count = cast(code, (SIGNED if name == "sshr" else UNSIGNED)[bits]), given.any(1)
    if any(node.args[1].most >= bits for node in given.nodes):
        function = "shift_left" if name == "shl" else "shift_right"
        return _narrowed(Code(f"{function}({exact.text}, {count.text})", exact.type), bits)
    if name == "shl":
        return _narrowed(binary(cast(code, _wide(bits)), "<<", count, _wide(bits)), bits)
    if name == "ushr" and fixed and 1 << fixed <= _LARGEST_DIVISOR and bits >= 32:
        return binary(code, "/", number(1 << fixed), _promoted(code))
    code = code if code.number is None else exact
    found = binary(code, ">>", count, _promoted(code))
    return _narrowed(found, bits) if name == "sshr" else found
