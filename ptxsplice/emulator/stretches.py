"""Finds the stretches of a function that machine code can run: arithmetic, plain loads, and the
branches and whole loops among them. Nothing in one is seen by another thread, so its warps may
run it one after another."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from ptxsplice.analysis.cfg import Block, jump_targets
from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.emulator.decoder import Decoder
from ptxsplice.emulator.native.lowering import Lowering, is_native
from ptxsplice.emulator.native.stretch import Stretch
from ptxsplice.emulator.program import Program
from ptxsplice.emulator.steps import Step, Steps, nothing
from ptxsplice.ir.model import Register
from ptxsplice.source.heap import collector_paused

_SHORTEST = 12  # instructions: for fewer, going there and back costs more than it saves


def add_stretches(program: Program, steps: Steps) -> None:
    """Give its stretch to each step that begins one."""
    with collector_paused():
        for code, own in steps.items():
            facts = flow(code.function)
            ranges = [r for r in _ranges(facts, own) if len(r) >= _SHORTEST or _loops(facts, r)]
            live = _Live(facts, {end for each in ranges for end in (each.start, each.stop)})
            decoder = Decoder(program, code)
            for each in ranges:
                lowering = Lowering(each, own, decoder, live.before)
                own[each.start].stretch = Stretch(lowering, len(each), _loops(facts, each))
                own[each.stop].joins = True


def _ranges(facts: Flow, steps: list[Step]) -> Iterator[range]:
    native = [
        step.action is nothing or is_native(instruction, step.operation, facts)
        for instruction, step in zip(facts.instructions, steps, strict=False)
    ]
    starts: set[int] = set()
    # Threads that leave a loop in different passes must meet again before they are seen, so the
    # scheduler takes every back edge of a loop that is not wholly native.
    for loop in sorted(facts.cfg.loops, key=lambda loop: -loop.depth):
        if not all(native[loop.first : loop.stop]):
            starts.update(entry.first for entry in loop.entries)
            for latch in loop.latches:
                native[latch.stop - 1] = False
    start = 0
    for is_run, run in groupby(native):
        whole = range(start, start := start + len(list(run)))
        if is_run:
            yield from _split(facts, whole, starts)


def _split(facts: Flow, whole: range, starts: set[int]) -> Iterator[range]:
    """At the blocks that are entered from elsewhere, but never inside a native loop."""
    cfg, start = facts.cfg, whole.start
    first, last = cfg.block_at[whole.start], cfg.block_at[whole.stop - 1]
    enclosed = whole.start  # up to here lies a native loop
    for block in cfg.blocks[first.index : last.index + 1]:
        entered = any(other.stop - 1 not in whole for other in block.predecessors)
        if block.first > start and block.first >= enclosed and (entered or block.first in starts):
            yield range(start, start := block.first)
        for loop in cfg.loops_around(block):
            if whole.start <= loop.first and loop.stop <= whole.stop:
                enclosed = max(enclosed, loop.stop)
    yield range(start, whole.stop)


def _loops(facts: Flow, indices: range) -> bool:
    cfg = facts.cfg
    first, last = cfg.block_at[indices.start], cfg.block_at[indices.stop - 1]
    return any(
        indices.start <= label.index < block.stop <= indices.stop
        for block in cfg.blocks[first.index : last.index + 1]
        for label in jump_targets(facts.instructions[block.stop - 1])
    )


class _Live:
    """Liveness at some places, with one pass over a block however many of them it holds."""

    def __init__(self, facts: Flow, places: set[int]) -> None:
        self._facts, self._places = facts, places
        self._found: dict[int, set[Register]] = {}

    def before(self, index: int) -> set[Register]:
        block = self._facts.cfg.block_at[index]
        if index == block.first or index not in self._places:
            return self._facts.liveness.before(index)
        if index not in self._found:
            self._sweep(block)
        return self._found[index]

    def _sweep(self, block: Block) -> None:
        facts = self._facts
        live = facts.liveness.live_out(block)
        for index in range(block.stop - 1, block.first, -1):
            if facts.instructions[index].guard is None:
                live.difference_update(facts.effects[index].writes)
            live.update(facts.effects[index].reads)
            if index in self._places:
                self._found[index] = set(live)
