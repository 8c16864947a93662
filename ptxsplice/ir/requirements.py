"""The target and PTX version that an instruction needs, its operands taken into account."""

from __future__ import annotations

from ptxsplice import isa
from ptxsplice.ir.model import (
    Address,
    Immediate,
    Instruction,
    Pair,
    Register,
    Sink,
    Special,
    leaves,
)

_IMAGES = frozenset({"tex", "tld4", "txq", "suld", "sust", "sured", "suq"})
_BY_OPERANDS = _IMAGES | {"min", "max", "cp", "mbarrier", "tcgen05"}


def requirement(instruction: Instruction) -> isa.Requirement:
    """What the opcode, the form of the operands and any special registers need together."""
    operation, name = instruction.operation, instruction.opcode.name
    found = isa.requirement(operation.text, _traits(instruction) if name in _BY_OPERANDS else ())
    if name in ("mov", "cvt"):  # only these read special registers
        for leaf in leaves(instruction.operands):
            if isinstance(leaf, Special):
                found = isa.Requirement(found.needs + isa.requirement(leaf.name).needs)
    return found


def _traits(instruction: Instruction) -> tuple[str, ...]:
    operands = instruction.operands
    if not operands:
        return ()
    first, last = operands[0], operands[-1]
    traits = {
        f"#{len(operands)}": True,
        "#pair": isinstance(first, Pair),
        "#sink": isinstance(first, Sink),
        "#pred": isinstance(last, Register) and last.type == "pred",
        "#constant": isinstance(last, Immediate) and _follows_predicate(instruction),
        "#offset": "offset" in instruction.named,
        "#handle": any(
            isinstance(operand, Address) and isinstance(operand.base, Register)
            for operand in operands
        ),
    }
    return tuple(trait for trait, holds in traits.items() if holds)


def _follows_predicate(instruction: Instruction) -> bool:
    """Tells a constant after a predicate operand from a predicate that is itself a constant."""
    before = instruction.operands[-2:-1]
    return any(
        isinstance(operand, Immediate) or (isinstance(operand, Register) and operand.type == "pred")
        for operand in before
    )
