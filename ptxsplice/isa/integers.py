"""What each integer instruction means, in primitives. A property test holds it to the emulator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ptxsplice.isa.expressions import Constant, Expression, apply, constant, resize
from ptxsplice.isa.operation import Operation
from ptxsplice.isa.types import Type

_Results = tuple[Expression, ...] | Expression | None
_Lowering = Callable[..., _Results]  # of an operation and its sources
_UNSIGNED_RELATIONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_MOVES = frozenset({"mov", "selp"})  # these have the same meaning for any type


def lower(operation: Operation, sources: Sequence[Expression]) -> tuple[Expression, ...] | None:
    """An instruction's results, from sources and with results as wide as their roles' types.

    The results of `p|q` are both given. None for floating point, packed types, the carry flag,
    and whatever else is not lowered.
    """
    if not is_lowered(operation):
        return None
    found = _LOWERINGS[operation.name](operation, *sources)
    return found if found is None or isinstance(found, tuple) else (found,)


def is_lowered(operation: Operation) -> bool:
    """Whether `lower` knows the operation; some of those it knows only with constant sources."""
    plain = all(type.integer or type == "pred" for type in operation.types)
    if operation.name not in _LOWERINGS or not (plain or operation.name in _MOVES):
        return False
    saturates = operation.name in ("add", "sub", "cvt")
    return operation.flags <= {"relu", "l", "r", "shiftamt", *(["sat"] * saturates)} and not (
        operation.rounding or operation.vector > 1
    )


def relation(operation: Operation) -> tuple[str, bool] | None:
    """What an integer comparison tests (eq, ne, lt, le, gt or ge), and whether with signs."""
    stated = operation.comparison
    if stated in _UNSIGNED_RELATIONS and operation.type.integer:
        return _UNSIGNED_RELATIONS[stated], False
    if stated in ("eq", "ne", "lt", "le", "gt", "ge") and operation.type.integer:
        return stated, operation.type.signed
    return None


def compare(a: Expression, relation: str, b: Expression, is_signed: bool) -> Expression:
    if relation in ("eq", "ne"):
        return apply(relation, a, b)
    if relation in ("gt", "ge"):
        relation, a, b = "l" + relation[1], b, a
    return apply(("s" if is_signed else "u") + relation, a, b)


def _by_sign(name: str, type: Type) -> str:
    return f"{'s' if type.signed else 'u'}{name}"


def _ones(length: Expression, bits: int) -> Expression:
    return apply("sub", apply("shl", constant(1, bits), length), 1)


def _not(a: Expression) -> Expression:
    return apply("xor", a, -1)


def _clamped(exact: Expression, type: Type) -> Expression:
    """A signed value that is wider than a type, brought within the type's range."""
    least = -(1 << type.bits - 1) if type.signed else 0
    most = least + (1 << type.bits) - 1
    return resize(apply("smin", apply("smax", exact, least), most), type.bits)


def _sum(op: Operation, a: Expression, b: Expression) -> _Results:
    if "sat" not in op.flags:
        return apply(op.name, a, b)
    a, b = (resize(each, 2 * op.type.bits, op.type.signed) for each in (a, b))
    return _clamped(apply(op.name, a, b), op.type)


def _product(op: Operation, a: Expression, b: Expression, c: Expression | None = None) -> _Results:
    bits, is_signed, above = op.type.bits, op.type.signed, op.type.bits
    if op.name.endswith("24"):
        a, b = (_low_bits(each, constant(24, 32), op.type) for each in (a, b))
        above = 16
    if op.mode != "lo":
        a, b = resize(a, 2 * bits, is_signed), resize(b, 2 * bits, is_signed)
    product = apply("mul", a, b)
    if op.mode == "hi":
        product = resize(apply("ushr", product, above), bits)
    return product if c is None else apply("add", product, c)


def _extremum(op: Operation, a: Expression, b: Expression) -> _Results:
    chosen = apply(_by_sign(op.name, op.type), a, b)
    return apply("smax", chosen, 0) if "relu" in op.flags else chosen


def _distance(op: Operation, a: Expression, b: Expression, c: Expression) -> _Results:
    larger, smaller = (apply(_by_sign(name, op.type), a, b) for name in ("max", "min"))
    return apply("add", c, apply("sub", larger, smaller))


def _funnel(op: Operation, low: Expression, high: Expression, count: Expression) -> _Results:
    count = apply("umin", count, 32) if op.mode == "clamp" else apply("and", count, 31)
    rest = apply("sub", constant(32, 32), count)
    down, up = (rest, count) if "l" in op.flags else (count, rest)
    return apply("or", apply("ushr", low, down), apply("shl", high, up))


def _low_bits(a: Expression, length: Expression, type: Type) -> Expression:
    """The lowest bits of a value, extended as the type's sign says."""
    if not type.signed:
        return apply("and", a, _ones(length, a.bits))
    spare = apply("sub", constant(a.bits, length.bits), apply("umin", length, a.bits))
    return apply("sshr", apply("shl", a, spare), spare)


def _field(op: Operation, number: Expression) -> Expression:
    """The ISA takes the low byte of a position or length; ptxas's 64-bit code takes it whole."""
    return apply("and", number, 0xFF) if op.type.bits == 32 else number


def _extract(op: Operation, a: Expression, position: Expression, length: Expression) -> _Results:
    if op.type == "s32" and isinstance(position, Constant) and position.value > 31:
        return None  # ptxas departs from the ISA there
    shifted = apply(_by_sign("shr", op.type), a, _field(op, position))
    return _low_bits(shifted, _field(op, length), op.type)


def _insert(
    op: Operation, a: Expression, b: Expression, position: Expression, length: Expression
) -> _Results:
    position = _field(op, position)
    mask = apply("shl", _ones(_field(op, length), a.bits), position)
    return apply("or", apply("and", apply("shl", a, position), mask), apply("and", b, _not(mask)))


def _count(op: Operation, number: Expression) -> Expression:
    return apply("and", number, 31) if op.mode == "wrap" else number


def _find(op: Operation, a: Expression) -> _Results:
    if op.type.signed:
        a = apply("xor", a, apply("sshr", a, a.bits - 1))
    above = resize(apply("clz", a), 32)
    found = above if "shiftamt" in op.flags else apply("sub", constant(a.bits - 1, 32), above)
    return apply("select", apply("eq", a, 0), constant(-1, 32), found)


def _truth_table(op: Operation, *sources: Expression) -> _Results:
    a, b, c, table, *predicate = sources
    if not isinstance(table, Constant):
        return None
    # As an exclusive or of products, each function of three bits has just one form.
    weights = [table.value >> row & 1 for row in range(8)]
    for bit in (1, 2, 4):
        weights = [w ^ weights[row ^ bit] if row & bit else w for row, w in enumerate(weights)]
    result: Expression = constant(0, 32)
    for row in (row for row in reversed(range(8)) if weights[row]):
        factors = [each for each, bit in ((a, 4), (b, 2), (c, 1)) if row & bit] or [
            constant(-1, 32)
        ]
        result = apply("xor", result, functools.reduce(functools.partial(apply, "and"), factors))
    return (result, apply(op.combine, apply("ne", result, 0), *predicate)) if op.combine else result


def _permute(op: Operation, a: Expression, b: Expression, selector: Expression) -> _Results:
    if op.mode or not isinstance(selector, Constant):
        return None
    result: Expression = constant(0, 32)
    for place in range(4):
        nibble = selector.value >> 4 * place
        word, lowest = b if nibble & 4 else a, 8 * (nibble & 3)
        if nibble & 8:  # the byte's sign
            byte = apply("sshr", apply("shl", word, 24 - lowest), 31)
        else:
            byte = apply("ushr", word, lowest)
        result = apply("or", result, apply("shl", apply("and", byte, 0xFF), 8 * place))
    return result


def _compare(op: Operation, a: Expression, b: Expression, c: Expression | None = None) -> _Results:
    if (stated := relation(op)) is None:
        return None
    test = compare(a, stated[0], b, stated[1])
    both = test, _not(test)
    if op.combine and c:
        both = apply(op.combine, both[0], c), apply(op.combine, both[1], c)
    return both if op.name == "setp" else resize(both[0], op.types[0].bits, is_signed=True)


def _convert(op: Operation, a: Expression) -> _Results:
    target, source = op.types
    if "sat" in op.flags:
        return _clamped(resize(a, 2 * max(source.bits, target.bits), source.signed), target)
    return resize(a, target.bits, source.signed)


_LOWERINGS: dict[str, _Lowering] = {
    "mov": lambda op, a: a,
    **dict.fromkeys(("add", "sub"), _sum),
    **dict.fromkeys(("mul", "mad", "mul24", "mad24"), _product),
    **dict.fromkeys(
        ("div", "rem", "shr"), lambda op, a, b: apply(_by_sign(op.name, op.type), a, b)
    ),
    **dict.fromkeys(("and", "or", "xor", "shl"), lambda op, a, b: apply(op.name, a, b)),
    **dict.fromkeys(("min", "max"), _extremum),
    **dict.fromkeys(("popc", "clz"), lambda op, a: resize(apply(op.name, a), 32)),
    **dict.fromkeys(("setp", "set"), _compare),
    "neg": lambda op, a: apply("sub", constant(0, a.bits), a),
    "abs": lambda op, a: apply("smax", a, apply("sub", constant(0, a.bits), a)),
    "not": lambda op, a: _not(a),
    "cnot": lambda op, a: resize(apply("eq", a, 0), a.bits),
    "brev": lambda op, a: apply("brev", a),
    "sad": _distance,
    "shf": _funnel,
    "bfe": _extract,
    "bfi": _insert,
    "bfind": _find,
    "szext": lambda op, a, length: _low_bits(a, _count(op, length), op.type),
    "bmsk": lambda op, at, length: apply("shl", _ones(_count(op, length), 32), _count(op, at)),
    "lop3": _truth_table,
    "prmt": _permute,
    "selp": lambda op, a, b, test: apply("select", test, a, b),
    "slct": lambda op, a, b, c: apply("select", apply("slt", c, 0), b, a),
    "cvt": _convert,
}
