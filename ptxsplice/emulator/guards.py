"""Puts an instruction's guard around what it does."""

from __future__ import annotations

from collections.abc import Sequence

from ptxsplice.emulator import values
from ptxsplice.emulator.decoder import Decoder
from ptxsplice.emulator.findings import defined
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.steps import Action, Aligned, Control, Exchange, Reader, Run, Step
from ptxsplice.emulator.values import NONE, Partial, as_mask
from ptxsplice.ir.effects import effects
from ptxsplice.ir.model import Instruction, Not, Register


def step(instruction: Instruction, action: Action, decoder: Decoder) -> Step:
    span, operation, register = instruction.span, instruction.operation, instruction.guard
    guard = None
    if register:
        guard = decoder.read(Not(register) if instruction.negated else register, "pred")
    if isinstance(action, (Aligned, Exchange, Control)):
        # Which threads come matters, so the scheduler divides the group by the guard.
        direct = None if guard or isinstance(action, Control) else action.run
        return Step(span, operation, action, direct, guard)
    if guard:
        _, writes, row = effects(instruction, decoder.code.function.body)
        halves = [h for r in writes if r.type == "b128" for h in decoder.halves(r)]
        kept = [r for r in (*writes, *halves) if isinstance(r, Register) and r.type != "b128"]
        action = _guarded(action, guard, kept, row.pure)
    return Step(span, operation, action, action)


def _guarded(run: Run, guard: Reader, writes: Sequence[Register], pure: bool) -> Run:
    def run_guarded(group: Group) -> None:
        condition, registers = guard(group), group.registers
        if pure:
            passed = values.bits_of(condition)
        else:
            passed = defined(condition, group.lanes, "the guard of a memory access")
        mask = as_mask(group.lanes & passed)
        if mask is not NONE and as_mask(group.lanes > passed) is NONE:
            run(group)
        elif mask is not NONE:
            before = [registers[register] for register in writes]
            group.mask = mask
            run(group)
            group.mask = group.lanes
            for register, old in zip(writes, before, strict=True):
                registers[register] = values.choose(passed, registers[register], old)
        if isinstance(condition, Partial):
            for register in writes:
                doubt = condition.holes, condition.origins
                registers[register] = values.spoiled(registers[register], *doubt)

    return run_guarded
