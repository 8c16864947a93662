"""Which registers an instruction reads and writes, by the opcode table."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice import isa
from ptxsplice.ir.model import (
    Address,
    Body,
    Immediate,
    Instruction,
    Operand,
    Register,
    Vector,
    leaves,
)


class Effects(NamedTuple):
    """Registers in the order of the operands, repeats kept; then the carry flag and the guard.

    A guarded instruction may leave its `writes` as they were. The `.reg` results of a function
    are not among the reads of its `ret`.
    """

    reads: tuple[Register, ...]
    writes: tuple[Register, ...]
    operation: isa.Operation


# By opcode and count of operands: the operation, its count of results (None where the operands'
# forms decide), and whether the operands are all that it reads and writes.
_decoded: dict[tuple[str, int], tuple[isa.Operation, int | None, bool]] = {}
_new = tuple.__new__  # twice as quick as the constructor of a NamedTuple


def effects(instruction: Instruction, body: Body) -> Effects:
    """What an instruction of `body` does. One that cannot be decoded is Unsupported."""
    operands = instruction.operands
    key = instruction.opcode.text, len(operands)
    row, results, plain = _decoded.get(key) or _decoded.setdefault(key, _decode(instruction))
    if results is None:
        results = instruction.results
    reads: list[Register] = []
    writes: list[Register] = []
    for operand in operands:
        into = writes if results > 0 else reads
        results -= 1
        # Exact types, commonest first: this loop sees every operand of a kernel.
        if type(operand) is Register:
            into.append(operand)
        elif type(operand) is Immediate:
            pass
        elif type(operand) is Vector:
            for item in operand.items:
                if type(item) is Register:
                    into.append(item)
                else:
                    into += _registers((item,))
        elif type(operand) is Address:
            if type(operand.base) is Register:
                reads.append(operand.base)
            if operand.rest:
                reads += _registers(operand.rest)
        else:
            into += _registers((operand,))
    if not plain:
        if row.accumulates:
            reads[:0] = writes
        if row.reads_carry:
            reads.append(body.carry)
        if row.writes_carry:
            writes.append(body.carry)
    if instruction.guard is not None:
        reads.append(instruction.guard)
    return _new(Effects, (tuple(reads), tuple(writes), row))


def _registers(operands: tuple[Operand, ...]) -> list[Register]:
    return [leaf for leaf in leaves(operands) if type(leaf) is Register]


def _decode(instruction: Instruction) -> tuple[isa.Operation, int | None, bool]:
    row = instruction.operation
    settled = len(row.signatures[len(instruction.operands)]) == 1
    special = row.accumulates or row.reads_carry or row.writes_carry
    return row, instruction.results if settled else None, not special
