"""Variables from their declarations, and initialisers on demand."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ptxsplice.ir import builders, constants
from ptxsplice.ir.constants import BadOperand, whole_number
from ptxsplice.ir.model import (
    Immediate,
    Initialiser,
    Operand,
    Relocation,
    Scope,
    Symbol,
    Variable,
)
from ptxsplice.isa.types import TYPES
from ptxsplice.source import PtxspliceError, Span, limits
from ptxsplice.syntax import grammar, nodes
from ptxsplice.syntax.nodes import Atom, Compound, Expression
from ptxsplice.syntax.scan import COMMENT

Lookup = Callable[[str], Operand]

_OPAQUE_TYPES = ("texref", "samplerref", "surfref")


class _Kind(NamedTuple):
    space: str
    type: str
    vector: int
    align: int
    pointer: str | None


def located(error: BadOperand, span: Span) -> PtxspliceError:
    """The error for the user, pointing at the offending word where there is one."""
    if error.word:
        text = re.sub(COMMENT, lambda m: " " * len(m[0]), span.text)
        if match := re.search(rf"(?<![\w$%.]){re.escape(error.word)}(?![\w$])", text):
            span = Span(span.source, span.start + match.start(), span.start + match.end())
    return PtxspliceError(str(error), span, hint=error.hint or "correct or remove it")


@functools.lru_cache(maxsize=1024)
def _kind(qualifiers: tuple[str, ...]) -> _Kind:
    spaces, types, vector, align, pointer = [], [], 1, 0, None
    for word in (qualifier[1:] for qualifier in qualifiers):
        if word in TYPES:
            types.append(word)
        elif word in ("v2", "v4", "v8"):
            vector = int(word[1])
        elif word == "ptr":
            pointer = "generic"
        elif word.startswith("align"):
            stated = whole_number(word.split()[1])
            if stated < 1 or stated & (stated - 1):
                raise BadOperand(f"the alignment {stated} is not a power of two")
            align = align if pointer else max(align, stated)  # after .ptr it is the target's
        elif not word.startswith("attribute"):
            space = word.partition("::")[0]
            if pointer:
                pointer = space
            else:
                spaces.append(space)
    if len(spaces) != 1 or len(types) != 1:
        raise BadOperand(
            "a declaration needs one state space and one type", hint="as in `.reg .b32 name;`"
        )
    natural = (TYPES[types[0]].bits + 7) // 8 * vector
    return _Kind(spaces[0], types[0], vector, max(align, natural), pointer)


def variables(
    node: nodes.Declaration, span: Span, scope: Scope | None, lookup: Lookup | None = None
) -> Iterator[Variable]:
    """The variables that one declaration makes. `name<N>` is N of them, except for registers."""
    try:
        space, type_, vector, align, pointer = _kind(node.qualifiers)
        linkage = node.linkage and node.linkage[1:]
        for name, count, extents, init in node.declarators:
            dims = tuple(whole_number(extent) if extent else 0 for extent in extents)
            number = None if count is None else whole_number(count)
            if number is not None:
                limit = limits.REGISTERS if space == "reg" else limits.BUFFERS
                limit.check(number, f"{name}<{number}>", span)
            if space == "reg" and (dims or init):
                raise BadOperand("a register cannot be an array or have an initial value", name)
            expanded = number is not None and space != "reg"
            for each in [f"{name}{i}" for i in range(number or 0)] if expanded else [name]:
                variable = Variable(
                    each, space, type_, span, scope, vector, dims, align, linkage, pointer
                )
                variable.count = None if expanded else number
                if init is not None and lookup and type_ not in _OPAQUE_TYPES:
                    _attach(variable, init, lookup)
                if dims:
                    limits.BUFFER_BYTES.check(variable.size, each, span)
                yield variable
    except BadOperand as error:
        raise located(error, span) from None


def _attach(variable: Variable, init: Expression, lookup: Lookup) -> None:
    if variable.dims and not variable.dims[0] and isinstance(init, Compound):
        first = init.parts[0] if init.parts else None
        flat = first.text.count(",") + 1 if init.op == "text" and isinstance(first, Atom) else 0
        variable.dims = (flat or len(init.parts), *variable.dims[1:])

    @functools.cache
    def read() -> Initialiser:
        shape = (*variable.dims, variable.vector) if variable.vector > 1 else variable.dims
        try:
            if isinstance(init, Compound) and init.op == "text":
                return _read_flat(variable, builders.atoms([init])[0].text, shape, lookup)
            return _read_tree(init, shape, lookup)
        except BadOperand as error:
            raise located(error, variable.span) from None

    variable.read_init = read


def _read_flat(
    variable: Variable, text: str, shape: tuple[int, ...], lookup: Lookup
) -> Initialiser:
    words = text.split(",")
    known = {word: _signed_literal(word.strip()) for word in set(words)}
    if len(shape) == 1 and len(words) <= shape[0] and all(known.values()):
        return {index: value for index, word in enumerate(words) if (value := known[word])}
    node = grammar.parse(variable.span, "item")
    return _read_tree(node.declarators[0].init, shape, lookup)


def _signed_literal(word: str) -> Immediate | None:
    value = constants.literal(word.removeprefix("-"))
    return constants.fold("-", [value]) if value and word.startswith("-") else value


def _read_tree(init: Expression, shape: tuple[int, ...], lookup: Lookup) -> Initialiser:
    builders.atoms([init])  # bounds the depth
    values: Initialiser = {}

    def fill(node: Expression, shape: tuple[int, ...], at: int) -> None:
        is_list = isinstance(node, Compound) and node.op == "{}"
        if is_list != bool(shape):
            raise BadOperand("the initialiser's braces do not match the variable's dimensions")
        if not shape or isinstance(node, Atom):
            values[at] = _value(node, lookup)
        elif len(node.parts) > shape[0]:
            raise BadOperand(f"{len(node.parts)} initial values for {shape[0]} elements")
        else:
            for index, part in enumerate(node.parts):
                fill(part, shape[1:], at + index * math.prod(shape[1:]))

    fill(init, shape, 0)
    return values


def _value(node: Expression, lookup: Lookup) -> Immediate | Relocation:
    match node:
        case Compound("f()", (Atom("generic"), inner)):
            if isinstance(address := _value(inner, lookup), Relocation):
                return address._replace(generic=True)
            raise BadOperand("generic() takes a variable", "generic")
        case Compound("f()", (Atom(text), inner)):
            masks = [0xFF << 8 * byte for byte in range(8)]
            if whole_number(text) not in masks:
                raise BadOperand("a mask selects one byte, as 0xFF00 does", text)
            byte, value = masks.index(whole_number(text)), _value(inner, lookup)
            if isinstance(value, Relocation):
                return value._replace(byte=byte)
            return Immediate(value.value >> 8 * byte & 0xFF)
        case Compound("+" | "-" as op, (left, right)):
            base, step = _value(left, lookup), _value(right, lookup)
            if isinstance(base, Immediate) and isinstance(step, Immediate):
                return constants.fold(op, [base, step])
            if isinstance(base, Relocation) and isinstance(step, Immediate):
                return base._replace(offset=base.offset + step.value * (1 if op == "+" else -1))
    words = [lookup(atom.text) for atom in builders.atoms([node])]
    match builders.compile_operands([node], "mov")(words):
        case (Immediate() as constant,):
            return constant
        case (Symbol(target, offset),):
            return Relocation(target, offset, False, None)
    raise BadOperand("an initial value must be a constant or an address")
