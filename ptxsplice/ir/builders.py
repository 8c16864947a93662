"""Compiles the parsed form of some operands into a function of their resolved words."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from ptxsplice.ir import constants
from ptxsplice.ir.constants import BadOperand
from ptxsplice.ir.model import (
    Address,
    Element,
    Group,
    Immediate,
    Label,
    Modified,
    Not,
    Operand,
    Pair,
    Register,
    Sink,
    Symbol,
    Variable,
    Vector,
)
from ptxsplice.source import limits
from ptxsplice.syntax.nodes import Atom, Expression

Words = Sequence[Operand]
Builder = Callable[[Words], tuple[Operand, ...]]
_One = Callable[[Words], Operand]
_JUMPS = ("bra", "brx")


def atoms(expressions: Sequence[Expression]) -> list[Atom]:
    """The words of some expressions, left to right. Refuses nesting beyond the limit."""
    found, stack = [], [(node, 0) for node in reversed(expressions)]
    deepest = limits.NESTING.value
    while stack:
        node, depth = stack.pop()
        if isinstance(node, Atom):
            found.append(node)
        elif depth >= deepest:
            raise BadOperand(
                f"this expression is over the limit of {deepest} {limits.NESTING.what}",
                hint=f"simplify it, or raise the limit with {limits.NESTING.variable}",
            )
        else:
            stack += ((part, depth + 1) for part in reversed(node.parts))
    return found


def compile_operands(operands: Sequence[Expression], opcode_name: str) -> Builder:
    """How to build an instruction's operands from its words, in the order of `atoms`."""
    build = _several(operands, itertools.count(), opcode_name)
    return (lambda words: _to_label(build(words))) if opcode_name in _JUMPS else build


def _to_label(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
    if not operands or not isinstance(operands[-1], Label):
        raise BadOperand("this branch has no target", hint="give it a label")
    return operands


def context_of(opcode_name: str) -> str:
    """Opcodes with the same context build the same operands from the same shape."""
    return opcode_name if opcode_name in ("call", "mov", "cvta", *_JUMPS) else ""


def _several(parts: Sequence[Expression], places: Iterator[int], context: str) -> Builder:
    if all(isinstance(part, Atom) for part in parts):
        taken = [next(places) for _ in parts]
        run = slice(taken[0], taken[-1] + 1) if taken else slice(0, 0)
        return lambda words: tuple(words[run])
    builders = [_one(part, places, context) for part in parts]
    return lambda words: tuple([build(words) for build in builders])


def _one(node: Expression, places: Iterator[int], context: str) -> _One:
    if isinstance(node, Atom):
        return itemgetter(next(places))
    op, parts = node
    if op == "[]" and (direct := _direct_address(parts, places)):
        return direct
    inner = _several(parts, places, "" if context == "call" else context)
    if op == "{}":
        return lambda words: Vector(inner(words))
    if op.startswith("[]"):
        return lambda words: _address(*inner(words))
    if op == "()" and context == "call":
        return lambda words: Group(inner(words))
    if op == "a[]":
        return lambda words: _element(inner(words), as_value=context in ("mov", "cvta"))
    return lambda words: _combine(op, inner(words))


def _direct_address(parts: tuple[Expression, ...], places: Iterator[int]) -> _One | None:
    """A short cut for `[a+b]`, the commonest compound operand by far."""
    inside = parts[0]
    if len(parts) > 1 or isinstance(inside, Atom) or inside.op != "+":
        return None
    if [type(part) for part in inside.parts] != [Atom, Atom]:
        return None
    first, second = next(places), next(places)

    def build(words: Words) -> Operand:
        base, offset = words[first], words[second]
        if type(base) is Register and type(offset) is Immediate and offset.kind == "int":
            return Address(base, _signed(offset))
        return _address(_combine("+", (base, offset)))

    return build


def _signed(constant: Immediate) -> int:
    return constant.value - (1 << 64) if constant.value >= 1 << 63 else constant.value


def _address(first: Operand, *rest: Operand) -> Address:
    match first:
        case Register():
            return Address(first, 0, rest)
        case Modified(register, False, None, offset):
            return Address(register, offset, rest)
        case Symbol(Variable() as variable, offset):
            return Address(variable, offset, rest)
        case Immediate(value, "int"):
            return Address(None, value, rest)
    raise BadOperand(
        "this is not an address", hint="write [register], [variable] or either plus a constant"
    )


def _element(parts: tuple[Operand, ...], as_value: bool) -> Operand:
    match parts:
        case Symbol(Variable() as array, 0), Immediate(index, "int"):
            offset = index * array.element_size
            return Symbol(array, offset) if as_value else Address(array, offset)
        case Symbol(Variable() as array, 0), Register() as register:
            return Element(array, register)
        case Symbol(Variable() as array, 0), Modified(register, False, None, offset):
            return Element(array, register, offset)
    raise BadOperand("this is not an array element", hint="write variable[index]")


def _combine(op: str, parts: tuple[Operand, ...]) -> Operand:
    """Fold constants, or give an operator the meaning that it has beside a name."""
    if op == "()" and len(parts) == 1:
        return parts[0]
    values = [part for part in parts if isinstance(part, Immediate)]
    if len(values) == len(parts) and op not in ("()", "f()", "="):
        return constants.fold(op, values)
    match op, parts:
        case "!", (Register() as register,):
            return Not(register)
        case "-", (Register() as register,):
            return Modified(register, negated=True)
        case "-", (Modified(register, False, selector, 0),):
            return Modified(register, True, selector)
        case "|", (Register() | Sink() | Vector() as first, Register() | Sink() as second):
            return Pair((first, second))
        case "+" | "-", (base, Immediate(_, "int") as constant):
            step = _signed(constant) * (1 if op == "+" else -1)
            match base:
                case Symbol(target, offset):
                    return Symbol(target, offset + step)
                case Register():
                    return Modified(base, offset=step)
                case Modified(register, False, None, offset):
                    return Modified(register, offset=offset + step)
    raise BadOperand(
        "this operand is not a register, a constant or an address",
        hint="only constants take part in expressions",
    )
