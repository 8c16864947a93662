"""The members of a header's `In` and `Out`, and the functions for what is not passed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ptxsplice.callee.expressions import statements
from ptxsplice.callee.fragments import FragmentType, fragment_type
from ptxsplice.ir.glue import Glue
from ptxsplice.ir.model import Immediate, Register, Symbol
from ptxsplice.rewrite.interface import Abi, CrossingRegister
from ptxsplice.rewrite.recomputed import Formula, work_out

_SCALARS = {"pred": "bool", "f32": "float", "f64": "double"}
_HOLE = "\0"  # stands for an asm operand's `%` until the other `%` are doubled


class Member(NamedTuple):
    type: str
    name: str
    text: str


class Word(NamedTuple):
    """Where one argument or result lies in `In` or `Out`."""

    path: str
    type: str


class Struct(NamedTuple):
    members: list[Member]
    words: dict[str, Word]  # by the name of the prototype's slot
    types: list[FragmentType]


class Known(NamedTuple):
    """An input that is not passed, because the callee can work it out."""

    member: Member
    word: str  # u32 or u64
    constant: int | None
    code: list[str]  # PTX for an asm statement whose operand 0 is the result
    operands: list[tuple[str, str]]  # the others: constraint and member
    portable: bool  # the code names none of the module's own symbols
    plain: list[str] | None  # the same as C++ statements, where it has such a form


def inputs(abi: Abi) -> Struct:
    struct = Struct([], {}, [])
    for supply in abi.supplies:
        _add(struct, Member(f"u{supply.context.bits}", supply.name, supply.meaning))
    _add_values(struct, [value for value in abi.live_in if value.route == "argument"])
    return struct


def withheld(abi: Abi) -> Struct:
    """What the callee reloads, register by register, and the types that could hold it."""
    values, struct = [value for value in abi.live_in if value.withheld], Struct([], {}, [])
    _add_values(struct, values)
    passed = {kind.name for kind in inputs(abi).types}
    paths = [struct.words[value.name].path for value in values]
    whole = [kind for kind in struct.types if kind.name not in passed]
    if len(whole) < len(struct.types):  # part of a fragment is numbered as `abi` names it
        paths = [value.name for value in values]
    each = [Member("", path, value.meaning) for path, value in zip(paths, values, strict=True)]
    return Struct(each, struct.words, whole)


def outputs(abi: Abi, probed: Sequence[FragmentType]) -> Struct:
    """A group of results that is a whole phase has the type of that phase's probe."""
    struct = Struct([], {}, [])
    _add_values(struct, [value for value in abi.live_out if value.route == "result"], probed)
    if len(abi.exits) > 1:
        _add(struct, Member("u32", "exit", "where the kernel goes on: see the duties above"))
    return struct


def _add(struct: Struct, member: Member) -> None:
    struct.members.append(member)
    struct.words[member.name] = Word(member.name, member.type)


def _add_values(
    struct: Struct, values: Sequence[CrossingRegister], probed: Sequence[FragmentType] = ()
) -> None:
    for group, run in groupby(values, lambda value: value.group):
        held = list(run)
        kind = _group_type(group, held)
        if kind is None:
            for value in held:
                _add(struct, Member(_scalar(value.register), value.name, value.meaning))
            continue
        if kind not in probed:
            if any(kind.name == whole.name for whole in probed):
                kind = kind._replace(name=f"{kind.name}_kept")
            struct.types.append(kind)
        more = ", ..." * any(value.meaning != held[0].meaning for value in held)
        struct.members.append(Member(kind.name, group, held[0].meaning + more))
        for number, value in enumerate(held):
            struct.words[value.name] = Word(f"{group}.reg[{number}]", kind.word)


def _group_type(group: str, values: Sequence[CrossingRegister]) -> FragmentType | None:
    """None for a value on its own, and for wgmma's descriptors."""
    if values[0].index is None:
        return None
    places = [
        [place for place in value.places if f"{place.phase.name}_{place.operand}" == group]
        for value in values
    ]
    wide = values[0].register.bits == 64
    if any(value.register.bits != (64 if wide else 32) for value in values):
        return None
    if wide and places[0][0].phase.op.d_type != "f64":
        return None
    return fragment_type(group.upper(), places)


def _scalar(register: Register) -> str:
    return _SCALARS.get(register.type) or f"u{register.bits}"


def known(abi: Abi) -> Iterator[Known]:
    for value in abi.live_in:
        if value.formula:
            member = Member(_scalar(value.register), value.name, value.meaning)
            yield _known(abi, member, value.formula)


def _known(abi: Abi, member: Member, formula: Formula) -> Known:
    register, glue = formula.register, Glue("known")
    needed = [supply for supply in abi.supplies if supply.context in formula.needs()]
    holes = {supply.context: f"{_HOLE}{number}" for number, supply in enumerate(needed, 1)}
    result, bits = glue.temporary(register.type), max(32, register.bits)
    work_out(glue, [(formula, result)], holes.__getitem__)
    glue.add(f"mov.b{bits} {_HOLE}0, {glue.widened(result, register.type)};")
    code = [line.replace("%", "%%").replace(_HOLE, "%") for line in glue.head() + glue.statements]
    operands = [("r" if supply.context.bits == 32 else "l", supply.name) for supply in needed]
    portable = not any(
        isinstance(operand, Symbol) and not formula.contexts.touches(instruction)
        for instruction in formula.instructions
        for operand in instruction.operands
    )
    value = formula.expression()
    plain = statements(value, {each.context: each.name for each in needed}) if value else None
    return Known(member, f"u{bits}", _constant(formula), code, operands, portable, plain)


def _constant(formula: Formula) -> int | None:
    """The bits, where the formula only moves a literal of the register's own kind."""
    first, *rest = formula.instructions
    moves = all(each.opcode.name == "mov" for each in formula.instructions) and all(
        isinstance(operand, Register) for each in rest for operand in each.operands
    )
    bits, (target, source, *_) = formula.register.bits, first.operands
    if moves and isinstance(target, Register) and isinstance(source, Immediate) and bits > 1:
        return source.value % (1 << bits) if source.kind in ("int", f"f{bits}") else None
    return None
