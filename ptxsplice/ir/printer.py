"""Instructions and declarations as text, under their own names or new ones."""

from __future__ import annotations

from collections.abc import Callable

from ptxsplice.ir.model import (
    Address,
    Element,
    Function,
    Group,
    Immediate,
    Instruction,
    Label,
    Modified,
    Not,
    Operand,
    Pair,
    Register,
    Sink,
    Special,
    Symbol,
    Variable,
    Vector,
)

Named = Register | Variable | Function | Label
Rename = Callable[[Named], str]


def own_name(named: Named) -> str:
    return named.name


def show(what: Instruction | Operand, rename: Rename | None = None) -> str:
    """An instruction, with its `;`, or an operand. `rename` gives each name its text."""
    name = rename or own_name
    if not isinstance(what, Instruction):
        return _operand(what, name)
    return f"{guard_text(what, name)}{what.opcode.text} {_list(what.operands, name)}".rstrip() + ";"


def guard_text(instruction: Instruction, rename: Rename = own_name) -> str:
    """`@%p1 `, `@!%p1 ` or nothing."""
    return f"@{'!' * instruction.negated}{rename(instruction.guard)} " if instruction.guard else ""


def declaration(variable: Variable, name: str | None = None) -> str:
    """A declaration of one variable, with no linkage, initialiser or `;`."""
    align = f" .align {variable.align}" if variable.align != variable.element_size else ""
    vector = f" .v{variable.vector}" if variable.vector > 1 else ""
    count = "" if variable.count is None else f"<{variable.count}>"
    dims = "".join(f"[{extent or ''}]" for extent in variable.dims)
    return f".{variable.space}{align}{vector} .{variable.type} {name or variable.name}{count}{dims}"


def _list(operands: tuple[Operand, ...], name: Rename) -> str:
    return ", ".join([_operand(operand, name) for operand in operands])


def _plus(offset: int) -> str:
    return f"+{offset}" if offset else ""  # ptxas takes `+-4`, not `-4`


def _operand(operand: Operand, name: Rename) -> str:
    match operand:
        case Register() | Label():
            return name(operand)
        case Immediate(value, kind):
            return {"int": "{}", "f32": "0f{:08X}", "f64": "0d{:016X}"}[kind].format(value)
        case Vector(items):
            return f"{{{_list(items, name)}}}"
        case Address(base, offset, rest):
            first = name(base) + _plus(offset) if base else str(offset)
            return f"[{first}, {_list(rest, name)}]" if rest else f"[{first}]"
        case Special():
            return operand.name
        case Symbol(target, offset):
            return name(target) + _plus(offset)
        case Group(items):
            return f"({_list(items, name)})"
        case Pair((first, second)):
            return f"{_operand(first, name)}|{_operand(second, name)}"
        case Not(register):
            return f"!{name(register)}"
        case Modified(register, negated, selector, offset):
            part = f".{selector}" if selector else ""
            return f"{'-' * negated}{name(register)}{part}{_plus(offset)}"
        case Element(array, register, offset):
            return f"{name(array)}[{name(register)}{_plus(offset)}]"
        case Sink():
            return "_"
    raise AssertionError(operand)
