"""The loop around a phase: how often it runs, and how far it carries the phase's sums."""

from __future__ import annotations

from collections import Counter

from ptxsplice.analysis.cfg import Loop
from ptxsplice.analysis.conditions import truth
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.numbering import registers
from ptxsplice.analysis.origins.model import Lines
from ptxsplice.analysis.phases import Chain, Phase, op_of
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.analysis.roles import Roles
from ptxsplice.explain.model import LoopFacts
from ptxsplice.ir.model import Instruction


def loop_around(flow: Flow, roles: Roles, phase: Phase) -> LoopFacts | None:
    """The innermost loop that holds most of a phase's mma."""
    cfg = flow.cfg
    homes = Counter(cfg.loop_of(cfg.block_at[mma.index]) for mma in phase.mma)
    real = [loop for loop in homes if loop and loop not in roles.dispatch_loops]
    loop = max(real, key=lambda loop: (loop.depth, homes[loop]), default=None)
    if loop is None:
        return None
    inside = [mma for mma in phase.mma if cfg.loop_of(cfg.block_at[mma.index]) is loop]
    around = set(cfg.loops_around(loop.header)) - roles.dispatch_loops
    accumulates = any(mma in inside for chain in phase.chains for mma in chain.carried)
    whole = len(inside) == len(phase.mma)
    every_pass = all(_runs_every_pass(flow, loop, mma) for mma in inside)
    passes = _passes(flow, loop, inside)
    starts = [_starts(flow, loop, chain) for chain in phase.chains] if whole and accumulates else []
    always = every_pass and None not in starts
    # If the sums come from other mma, or from an earlier run of this loop, K is more.
    begins_here = bool(starts) and all(each and not _holds_sums(flow, each) for each in starts)
    k = phase.k * passes if phase.k and passes and always and begins_here else None
    lines = Lines(flow.instructions[loop.first].line, flow.instructions[loop.stop - 1].last_line)
    return LoopFacts(lines, len(around), passes, accumulates, whole, always, k)


def conditional(flow: Flow, phase: Phase) -> int:
    """How many of a phase's mma may be left out while others run."""
    cfg = flow.cfg
    blocks = {cfg.block_at[mma.index] for mma in phase.mma}
    first = min(blocks, key=lambda block: cfg.position[block.first])
    together = {b for b in blocks if cfg.dominates(first, b) and cfg.post_dominates(b, first)}
    return sum(
        _is_guarded(flow, mma) or cfg.block_at[mma.index] not in together for mma in phase.mma
    )


def _is_guarded(flow: Flow, mma: Instruction) -> bool:
    return mma.guard is not None and truth(flow.reaching, mma.index, mma.guard) in (
        None,
        mma.negated,
    )


def _runs_every_pass(flow: Flow, loop: Loop, mma: Instruction) -> bool:
    block = flow.cfg.block_at[mma.index]
    return not _is_guarded(flow, mma) and all(
        flow.cfg.dominates(block, end) for end in loop.latches
    )


def _passes(flow: Flow, loop: Loop, inside: list[Instruction]) -> int | None:
    """A loop that tests before its mma begins one pass more than comes to them."""
    cfg, counted = flow.cfg, flow.addresses().passes(loop)
    if not counted or not counted[1]:
        return None
    test = loop.exits[0][0]
    behind = {
        test is not (b := cfg.block_at[mma.index]) and cfg.dominates(test, b) for mma in inside
    }
    return counted[0] - behind.pop() if len(behind) == 1 else None


def _starts(flow: Flow, loop: Loop, chain: Chain) -> list[RegisterValue] | None:
    """What a chain's sums begin as, if every later pass adds to just the last pass's result."""
    reaching, first = flow.reaching, chain.steps[0]
    for earlier, mma in zip((None, *chain.steps), chain.steps, strict=False):
        op = op_of(mma)
        if op.scale_d is not None and not truth(reaching, mma.index, mma.operands[op.scale_d]):
            return None
        addends = [reaching.origin(mma.index, r) for r in registers(mma.operands[op.c])]
        if earlier and not all(
            isinstance(v, RegisterValue) and v.instruction is earlier for v in addends
        ):
            return None
    starts = []
    for register in registers(first.operands[op_of(first).c]):
        top = reaching.origin(first.index, register)
        if not isinstance(top, RegisterValue) or top.join is not loop.header:
            return None
        for value in reaching.inputs(top):
            home = flow.cfg.block_at[value.instruction.index] if value.instruction else value.join
            source = reaching.original(value)
            if home not in loop.blocks:
                starts.append(value)
            elif not isinstance(source, RegisterValue) or source.instruction is not chain.final:
                return None
    return starts


def _holds_sums(flow: Flow, values: list[RegisterValue]) -> bool:
    work, seen = list(values), set(values)
    for value in work:
        source = flow.reaching.original(value)
        if isinstance(source, RegisterValue):
            if source.instruction and "mma" in source.instruction.operation.name.rpartition(".")[2]:
                return True
            fresh = set(flow.reaching.inputs(source)) - seen
            seen |= fresh
            work += fresh
    return False
