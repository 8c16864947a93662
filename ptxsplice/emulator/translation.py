"""Turns an entry and all that it may call into steps, or lists what cannot run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

from ptxsplice import isa
from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.binary.demangle import short
from ptxsplice.emulator import direct, guards, ops
from ptxsplice.emulator.decoder import Decoder
from ptxsplice.emulator.ops import calls
from ptxsplice.emulator.program import Code, Program
from ptxsplice.emulator.steps import Action, Step, Steps, nothing
from ptxsplice.emulator.symbols import Symbols
from ptxsplice.ir.model import Function, Instruction, Register
from ptxsplice.source import PtxspliceError, Span, Unsupported
from ptxsplice.source.heap import collector_paused

_MOST_LINES = 8
_MATRIX_VALUES = ("mma", "wmma.mma", "movmatrix")  # no effect but their results
_SEEN_BY_ALL = {"global", "generic", "surface"}
_Refusals = dict[tuple[str, str], list[Span]]  # by opcode and reason
Wrapper = Callable[[Instruction, Action, Decoder], Action]  # what the sanitizer puts around each


class Translation(NamedTuple):
    program: Program
    steps: Steps


def translate(
    entry: Function, symbols: Symbols, model: str | None, wrap: Wrapper | None = None
) -> Translation:
    _check_module(entry)
    program = Program(entry, symbols, model)
    program.seeks_stretches = wrap is None
    steps: Steps = {}
    refused: _Refusals = {}
    with collector_paused():
        while program.untranslated:
            code = program.untranslated.pop()
            steps[code] = _translate_function(program, code, refused, wrap)
    if refused:
        raise _refusal(entry, refused)
    return Translation(program, steps)


def _translate_function(
    program: Program, code: Code, refused: _Refusals, wrap: Wrapper | None
) -> list[Step]:
    decoder, function, elsewhere = Decoder(program, code), code.function, None
    steps = []
    for instruction in function.body.instructions:
        try:
            steps.append(_step(instruction, decoder, wrap))
        except Unsupported as error:
            # Decoding may consult other instructions; each is listed for its own fault only.
            if error.location in (None, instruction.span.location):
                key = instruction.opcode.text, error.message
                refused.setdefault(key, []).append(instruction.span)
            else:
                elsewhere = error
        except PtxspliceError as error:
            if error.location:
                raise
            raise PtxspliceError(error.message, instruction.span, hint=error.hint) from None
    if elsewhere and not refused:
        raise elsewhere
    if not refused:
        source, _, end = function.span
        brace = Span(source, end - 1, end)
        steps.append(Step(brace, isa.decode("ret"), calls.leave(function), None))
        facts = flow(function)
        _trace_control(code, steps, facts)
        _drop_dead(steps, facts)
        _note_sharing(program, steps, facts)
    return steps


def _note_sharing(program: Program, steps: list[Step], facts: Flow) -> None:
    sharing = {
        operation
        for operation in {row for _, _, row in facts.effects}
        if operation.ordered and {*operation.loads, *operation.stores} & _SEEN_BY_ALL
    }
    for instruction, (_, writes, row) in zip(facts.instructions, facts.effects, strict=True):
        if row in sharing:
            program.orders_blocks = True
            looped = facts.cfg.loop_of(facts.cfg.block_at[instruction.index]) is not None
            program.polls_blocks |= bool(writes) and looped
            if not set(writes) <= set(steps[instruction.index].dying):
                program.signal = program.signal or instruction.span


def _refusal(entry: Function, refused: _Refusals) -> Unsupported:
    listing = []
    for (opcode, reason), spans in refused.items():
        lines = list(dict.fromkeys(str(span.line) for span in spans))
        shown = ", ".join(lines[:_MOST_LINES])
        more = f" and {len(lines) - _MOST_LINES} more" if len(lines) > _MOST_LINES else ""
        listing.append(f"\n  {opcode}: {reason} (line{'s' * (len(lines) > 1)} {shown}{more})")
    return Unsupported(
        f"{short(entry.name)} uses what is unsupported on the CPU:{''.join(listing)}",
        next(iter(refused.values()))[0],
        hint="run it with --backend cuda; docs/reference/coverage.md lists what the CPU runs",
    )


def _check_module(entry: Function) -> None:
    if entry.module.address_size != 64:
        raise Unsupported(
            "the module has 32-bit addresses", entry.span, hint="build it with .address_size 64"
        )


def _step(instruction: Instruction, decoder: Decoder, wrap: Wrapper | None) -> Step:
    operation, operands = instruction.operation, instruction.operands
    action: Action
    if form := direct.form_of(operation, operands):
        action = run = form.bound(operands)
        if not (instruction.guard or wrap):
            return Step(instruction.span, operation, run, run)
    else:
        action = ops.decode(instruction, decoder)
    if wrap:
        action = wrap(instruction, action, decoder)
    return guards.step(instruction, action, decoder)


def _trace_control(code: Code, steps: list[Step], facts: Flow) -> None:
    cfg = facts.cfg
    code.ranks = [*cfg.position, len(cfg.position)]
    for block in cfg.blocks:
        steps[block.first].joins = True
    for step, following in itertools.pairwise(steps):
        following.joins |= step.direct is None

    @functools.cache
    def is_live(pc: int) -> Callable[[Register], bool]:
        live = {register.index for register in facts.liveness.before(pc)}
        return lambda register: register.index in live

    code.is_live = is_live


def _drop_dead(steps: list[Step], facts: Flow) -> None:
    """Free each register after its last use, and skip arithmetic whose results have none."""
    effects, instructions = facts.effects, facts.instructions
    for block in facts.cfg.blocks:
        live = facts.liveness.used_and_live_out(block)
        for index in range(block.stop - 1, block.first - 1, -1):
            step, (reads, writes, row) = steps[index], effects[index]
            if live.isdisjoint(writes) and (row.pure or row.name in _MATRIX_VALUES):
                step.action = step.direct = nothing
                continue
            step.dying = tuple([register for register in reads + writes if register not in live])
            if instructions[index].guard is None:
                live.difference_update(writes)
            live.update(reads)
