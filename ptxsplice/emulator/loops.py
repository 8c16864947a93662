"""What the code alone says about whether a loop can end."""

from __future__ import annotations

from ptxsplice.analysis.cfg import Loop
from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.emulator import specials
from ptxsplice.ir.model import Function, Register, Special, leaves


def steering(function: Function, index: int) -> set[Register] | None:
    """The registers that alone decide a thread's way through the loops around an instruction.

    None if memory, another thread, a callee or the time has a say. A thread that comes there
    twice with the same values in them goes round for ever.
    """
    facts = flow(function)
    loops = list(facts.cfg.loops_around(facts.cfg.block_at[index]))
    if not loops or any(facts.instructions[i].operation.flow == "call" for i in _inside(loops[0])):
        return None
    # An inner loop that can be left may well be entered again in the same state.
    return _deciding(facts, _inside(loops[-1])) if loops[0].exits else set()


def _inside(loop: Loop) -> list[int]:
    return [index for block in loop.blocks for index in range(block.first, block.stop)]


def _deciding(facts: Flow, indices: list[int]) -> set[Register] | None:
    writers: dict[Register, list[int]] = {}
    work: list[Register] = []
    for index in indices:
        reads, writes, row = facts.effects[index]
        if row.flow == "call":
            return None
        work += reads if row.flow else ()
        for register in writes:
            writers.setdefault(register, []).append(index)
    found = set()
    while work:
        found.add(register := work.pop())
        for index in writers.pop(register, ()):
            if not _is_repeatable(facts, index):
                return None
            work += facts.effects[index].reads
    return found


def _is_repeatable(facts: Flow, index: int) -> bool:
    named = leaves(facts.instructions[index].operands)
    timed = any(isinstance(leaf, Special) and leaf.name in specials.TIMERS for leaf in named)
    return facts.instructions[index].operation.pure and not timed
