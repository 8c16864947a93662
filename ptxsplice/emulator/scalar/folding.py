"""Arguments of approximate instructions that ptxas knows, for which it does not use the unit."""

from __future__ import annotations

import numpy as np

from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.emulator.scalar import constant, lookup
from ptxsplice.ir.model import Immediate, Instruction, Operand, Register
from ptxsplice.source import Unsupported

_DEPTH = 8  # instructions from the literals to the argument


def folded_operands(instruction: Instruction, reaching: Reaching) -> tuple[Operand, ...]:
    """The operands to give `lookup`: an approximate instruction's last one as a literal, if it is
    computed from literals alone."""
    operation, operands = instruction.operation, instruction.operands
    approximate = operation.rounding in ("approx", "full") and operation.type == "f32"
    if approximate and (known := _literal(instruction, operands[-1], reaching, 0)):
        return (*operands[:-1], known)
    return operands


def _literal(
    user: Instruction, operand: Operand, reaching: Reaching, depth: int
) -> Immediate | None:
    found = reaching.origin(user.index, operand)
    if not isinstance(found, RegisterValue):
        return found if isinstance(found, Immediate) else None
    maker = found.instruction
    if maker is None or maker.guard or depth == _DEPTH or maker.operands[0] is not found.register:
        return None
    sources = []
    for source in maker.operands[1:]:
        if (known := _literal(maker, source, reaching, depth + 1)) is None:
            return None
        sources.append(known)
    return _evaluate(maker, sources, found.register)


def _evaluate(maker: Instruction, sources: list[Immediate], result: Register) -> Immediate | None:
    try:
        op = lookup(maker.operation, (result, *sources))
    except Unsupported:
        return None  # reported where that instruction itself is decoded
    if op is None or op.reads_carry:
        return None
    with np.errstate(all="ignore"):
        return Immediate(int(op.apply(*map(constant, sources, op.sources))[0].item()))
