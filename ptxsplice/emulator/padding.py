"""Lets an epilogue branch on the undefined rows and columns that pad a matrix product.

A tiled GEMM may leave the rows past its matrix unwritten, and then take the erf of every
accumulator. Such a branch only selects among values, so it is treated as `selp` is.
"""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.analysis.flow import flow
from ptxsplice.emulator import values
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.values import EVERY, Partial
from ptxsplice.ir.model import Function, Register


class _Selection(NamedTuple):
    end: int  # where its ways meet
    writes: set[Register]


def bypass(group: Group, condition: Partial) -> tuple[Group | None, Group | None]:
    """Send the lanes whose condition is undefined past the selection that it opens, if it does.

    Gives those, with all that the selection writes undefined, and the lanes that are left.
    """
    selection = _selection(group.frame.code.function, group.pc)
    if selection is None:
        return None, group
    doubtful, rest = group.divide(condition.holes)
    if doubtful:
        origins = (f"the branch of line {group.batch.span.line}", *condition.origins)
        doubtful.pc, registers = selection.end, doubtful.registers
        for register in selection.writes:
            registers[register] = values.spoiled(
                values.bits_of(registers[register]), EVERY, origins
            )
    return doubtful, rest


def _selection(function: Function, branch: int) -> _Selection | None:
    """The code that a branch governs, if it changes nothing but registers."""
    facts = flow(function)
    start = facts.cfg.block_at[branch]
    end = facts.cfg.post_dominator(start)
    if facts.instructions[branch].operation.name != "bra" or end is facts.cfg.exit:
        return None
    seen, work = {end}, list(start.successors)
    written: set[Register] = set()
    while work:
        if (block := work.pop()) not in seen:
            seen.add(block)
            work += block.successors
            for _, writes, row in facts.effects[block.first : block.stop]:
                harmless = (
                    row.pure or row.flow == "branch" or (row.name == "ld" and not row.ordered)
                )
                if not harmless or any(register.type == "b128" for register in writes):
                    return None
                written.update(writes)
    return _Selection(end.first, written)
