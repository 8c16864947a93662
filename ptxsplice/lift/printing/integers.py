"""Integer primitives as C++. What it leaves undefined takes unsigned types or a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ptxsplice.isa.expressions import signed
from ptxsplice.lift.graph import CONSTANT, SIGNED, UNSIGNED, Node
from ptxsplice.lift.indices import Term
from ptxsplice.lift.printing.code import (
    PRIMARY,
    UNARY,
    Code,
    binary,
    cast,
    number,
    unary,
)

# The code of an argument, by its position, as some integer of the sign that is preferred.
Argument = Callable[[int, bool], Code]

_WRAPPING = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "ult": "<", "ule": "<=", "slt": "<", "sle": "<="}
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!="}
_FUNCTIONS = {"min": "minimum", "max": "maximum", "div": "divide", "rem": "modulo"}
_COUNTS = {"popc": "count_ones", "clz": "leading_zeros", "brev": "reverse_bits"}
_LARGEST_DIVISOR = 1024  # up to which a mask or a shift reads better as % or /


def primitive(nodes: Sequence[Node], argument: Argument) -> Code:
    """Nodes of one primitive. Facts about their arguments count only if they hold for all."""
    name, bits = nodes[0].op.name, nodes[0].args[0].bits
    last = {node.args[-1].constant for node in nodes}
    fixed = last.pop() if len(last) == 1 else None

    def unsigned(position: int) -> Code:
        code = argument(position, False)
        small = all(node.args[position].nonnegative for node in nodes)
        return (
            code
            if bits < 32 or (small and code.number is None) or code.number is not None
            else cast(code, UNSIGNED[bits])
        )

    def with_sign(position: int) -> Code:
        code = argument(position, True)
        return code if code.number is not None else cast(code, SIGNED[bits])

    if name in ("zext", "sext"):
        code = unsigned(0) if name == "zext" else with_sign(0)
        return _extended(code, nodes[0].bits, name == "sext")
    if name == "trunc":
        return cast(argument(0, False), UNSIGNED[nodes[0].bits])
    if name in _COUNTS:
        found = Code(f"{_COUNTS[name]}({cast(argument(0, False), UNSIGNED[bits]).text})", "u32")
        return (
            found._replace(type=UNSIGNED[bits]) if name == "brev" else cast(found, UNSIGNED[bits])
        )
    if bits == 1:
        return _logic(name, fixed, argument)
    if name in _RELATIONS:
        side = with_sign if name[0] == "s" else unsigned
        left, right = (
            (argument(0, False), argument(1, False)) if name in ("eq", "ne") else (side(0), side(1))
        )
        return _compared(left, _RELATIONS[name], right, bits)
    if name in _WRAPPING:
        if name == "sub" and all(node.args[0].constant == 0 for node in nodes):
            return _narrowed(unary("-", cast(argument(1, False), _wide(bits)), _wide(bits)), bits)
        safe = all(_cannot_overflow(node) for node in nodes)
        return wrapping(
            argument(0, False),
            _WRAPPING[name],
            argument(1, name == "mul" and bits > 16),
            bits,
            safe,
        )
    if name == "and" and fixed and fixed < _LARGEST_DIVISOR and (fixed + 1).bit_count() == 1:
        code = unsigned(0)
        if code.type == argument(0, False).type:
            return binary(code, "%", number(fixed + 1), _promoted(code))
    if name == "xor" and fixed == (1 << bits) - 1:
        code = argument(0, False)
        return _narrowed(unary("~", code, _promoted(code)), bits)
    if name in _BITWISE:
        return bitwise(argument(0, False), _BITWISE[name], argument(1, False), bits)
    if name in ("shl", "ushr", "sshr"):
        code = (
            with_sign(0)
            if name == "sshr"
            else unsigned(0)
            if name == "ushr"
            else argument(0, False)
        )
        code = (
            cast(code, (SIGNED if name == "sshr" else UNSIGNED)[bits])
            if code.number is not None
            else code
        )
        return _shifted(nodes, code, argument(1, False), fixed)
    side, type = (with_sign, SIGNED[bits]) if name[0] == "s" else (unsigned, UNSIGNED[bits])
    if name[1:] in ("div", "rem") and fixed and signed(fixed, bits) > 0:
        return binary(code := side(0), "/" if name[1:] == "div" else "%", side(1), code.type)
    return Code(
        f"{_FUNCTIONS[name[1:]]}({cast(side(0), type).text}, {cast(side(1), type).text})", type
    )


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
    if left.unextended and right.type in full and right.number is None:
        return left.unextended, right
    return left, right


def _cannot_overflow(node: Node) -> bool:
    """Whether signed arithmetic gives the same."""
    a, b = node.args
    if node.bits == 64 and node.op.name == "mul":
        sizes = [
            abs(signed(x.value, 64))
            if x.op is CONSTANT
            else 1 << 31
            if x.op.name == "sext" and x.args[0].bits <= 32
            else x.most
            for x in node.args
        ]
        return sizes[0] * sizes[1] < 1 << 63
    most = {"add": a.most + b.most, "sub": max(a.most, b.most), "mul": a.most * b.most}
    return most[node.op.name] < 1 << max(node.bits, 32) - 1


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
            else Code(text, "int", 2 if " " in text and "(" not in text else PRIMARY)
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


def _logic(name: str, fixed: int | None, argument: Argument) -> Code:
    if name == "xor" and fixed == 1:
        return unary("!", argument(0, False), "bool")
    symbol = {"and": "&&", "or": "||", "eq": "=="}.get(name, "!=")
    return binary(argument(0, False), symbol, argument(1, False), "bool")


def _compared(left: Code, symbol: str, right: Code, bits: int) -> Code:
    if left.number is not None and right.number is None:
        left, symbol, right = right, _MIRRORED[symbol], left
    plain = _plainer(left, right, bits) if bits == 64 else (left, right)
    if _common(*plain) == _common(left, right):
        left, right = plain
    return binary(left, symbol, right, "bool")


def _shifted(nodes: Sequence[Node], code: Code, count: Code, fixed: int | None) -> Code:
    name, bits = nodes[0].op.name, nodes[0].bits
    if any(node.args[1].most >= bits for node in nodes):
        code = cast(code, (SIGNED if name == "sshr" else UNSIGNED)[bits])
        found = Code(
            f"shift_{'left' if name == 'shl' else 'right'}({code.text}, {count.text})", code.type
        )
        return _narrowed(found, bits)
    if name == "shl":
        return _narrowed(binary(cast(code, _wide(bits)), "<<", count, _wide(bits)), bits)
    if name == "ushr" and fixed and 1 << fixed <= _LARGEST_DIVISOR and bits >= 32:
        return binary(code, "/", number(1 << fixed), _promoted(code))
    found = binary(code, ">>", count, _promoted(code))
    return _narrowed(found, bits) if name == "sshr" else found
