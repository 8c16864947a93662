"""What an integer instruction leaves in its registers, as expressions in its operands."""

from __future__ import annotations

from ptxsplice.ir.model import (
    Immediate,
    Instruction,
    Modified,
    Not,
    Operand,
    Pair,
    Register,
    Special,
    Symbol,
    Variable,
    Vector,
)
from ptxsplice.isa import Type, integers
from ptxsplice.isa.expressions import Expression, Leaf, apply, constant, resize


def meaning(instruction: Instruction) -> dict[Register, Expression]:
    """For each register that it writes, all of the register's bits, were the guard to hold.

    A leaf's source is a Register as it was before, a Special, or a Variable for its address.
    Empty for an instruction that `isa.integers` does not lower.
    """
    operation = instruction.operation
    if not integers.is_lowered(operation):
        return {}
    (target, written), *read = zip(instruction.operands, instruction.roles, strict=True)
    sources = [source(operand, role.type) for operand, role in read if role.type]
    known = [each for each in sources if each is not None]
    results = integers.lower(operation, known) if len(known) == len(read) else None
    if results is None or written.type is None:
        return {}
    targets = target.items if isinstance(target, (Pair, Vector)) else (target,)
    if isinstance(target, Vector):
        whole, width = results[0], results[0].bits // max(len(targets), 1)
        if not width or (len(targets) > 1 and operation.name != "mov"):
            return {}
        results = tuple(resize(apply("ushr", whole, n * width), width) for n in range(len(targets)))
    # A register that is wider than the result's type gets the result extended as that type is.
    return {
        register: resize(result, register.bits, written.type.signed)
        for register, result in zip(targets, results, strict=False)
        if isinstance(register, Register)
    }


def source(operand: Operand, type: Type) -> Expression | None:
    """An operand as an instruction of some type reads it; None unless it is plain bits."""
    return _bits(operand, type.bits, type.floating)


def _bits(operand: Operand, bits: int, floating: bool) -> Expression | None:
    match operand:
        case Register():
            return resize(Leaf(operand, operand.bits), bits)
        case Immediate(value, "int") if not floating:
            return constant(value != 0 if bits == 1 else value, bits)
        case Immediate(value, kind) if kind == f"f{bits}":
            return constant(value, bits)
        case Special():
            return Leaf(operand, bits)
        case Symbol(Variable() as variable, offset):
            return apply("add", Leaf(variable, bits), offset)
        case Not(register):
            return apply("xor", resize(Leaf(register, register.bits), bits), 1)
        case Modified(register, False, None, offset) if not floating:
            return apply("add", resize(Leaf(register, register.bits), bits), offset)
        case Vector(items) if 0 < len(items) <= bits:
            width = bits // len(items)
            packed: Expression = constant(0, bits)
            for place, item in enumerate(items):
                if (part := _bits(item, width, floating)) is None:
                    return None
                packed = apply("or", packed, apply("shl", resize(part, bits), place * width))
            return packed
    return None
