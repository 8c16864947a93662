"""Runs only the integer work behind some operands, for one block and without its inputs.

Swizzles and rings of stages defeat bounds on shared addresses, but they are easy to compute. What
depends on an input is unknown. A branch on it goes both ways, and a loop on it goes round a few
times. That explains a kernel; it is no proof, and nothing may be rewritten on it.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations
from math import prod
from typing import NamedTuple

from ptxsplice.analysis.cfg import Block, Loop
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.origins.samples import Arithmetic, Sample, Threads
from ptxsplice.ir.meaning import meaning
from ptxsplice.ir.model import (
    Address,
    Immediate,
    Instruction,
    Operand,
    Register,
    Special,
    Variable,
    leaves,
)
from ptxsplice.isa.expressions import Expression, Leaf

_FEW_PASSES, _OUTER_PASSES, _MOST_PASSES = 6, 2, 256
_MOST_STEPS = 100_000  # after so many instructions, each loop runs once
_ALIGNMENT = 1024
_KEEPING = ("cvta", "mapa")  # a shared address keeps its offset through these
_FIRST_BLOCK = {"%ctaid": 0, "%nctaid": 1, "%clusterid": 0, "%nclusterid": 1}
_FIRST_BLOCK |= {"%cluster_ctaid": 0, "%cluster_ctarank": 0}


class Visit(NamedTuple):
    """One execution of a watched instruction."""

    instruction: Instruction
    threads: Threads
    values: tuple[Sample | None, ...]  # of its watched operands
    certain: bool  # else whether it runs depends on an input or on the block


class _State(NamedTuple):
    threads: Threads
    registers: dict[Register, Sample | None]


class Rehearsal:
    def __init__(
        self, flow: Flow, block: tuple[int, ...], watched: Mapping[int, tuple[Operand, ...]]
    ) -> None:
        self._flow, self._cfg, self._block, self._watched = flow, flow.cfg, block, watched
        self.arithmetic = Arithmetic(prod(block))
        self.visits: list[Visit] = []
        # The visits of each run of a loop that may have had more passes to go.
        self.cut_short: list[tuple[Loop, range]] = []
        self.places = _laid_out(flow)
        self._meanings: dict[int, dict[Register, Expression]] = {}
        self._has_maps = any(each.opcode.name == "tensormap" for each in flow.instructions)
        self._code: dict[Block, list[Instruction]] = {}
        for index in sorted(self._needed() | watched.keys()):
            self._code.setdefault(self._cfg.block_at[index], []).append(flow.instructions[index])
        self._homes = {self._cfg.block_at[index] for index in watched}
        self._arriving = {self._cfg.entry: _State((1 << prod(block)) - 1, {})}
        self._leaving: set[Loop] = set()  # in their last pass, so that every exit is taken
        self._guessed: set[Loop] = set()  # left on a condition that is not known
        self._optional: set[Block] = set()  # all of an `if` on such a condition, with no `else`
        self._steps = 0
        self._run([block for block in self._cfg.order if self._cfg.reachable(block)], None)

    def _needed(self) -> set[int]:
        """The instructions that write what a watched operand or a branch depends on."""
        flow = self._flow
        ends = filter(None, map(self._cfg.last, self._cfg.blocks))
        deciding = [*ends, *(flow.instructions[index] for index in self._watched)]
        roots = [leaf for operands in self._watched.values() for leaf in leaves(operands)]
        roots += [each.guard for each in deciding if each.guard]
        work = [each for each in dict.fromkeys(roots) if isinstance(each, Register)]
        seen, needed = set(work), set[int]()
        for register in work:
            for index in set(flow.reaching.writes(register)) - needed:
                needed.add(index)
                instruction = flow.instructions[index]
                self._meanings[index] = meaning(instruction)
                if self._meanings[index] or instruction.opcode.name in (*_KEEPING, "shfl"):
                    fresh = [each for each in flow.effects[index].reads if each not in seen]
                    seen.update(fresh)
                    work += fresh
        return needed

    def _run(self, blocks: list[Block], around: Loop | None) -> None:
        inner_done: set[Loop] = set()
        for block in blocks:
            loop = self._cfg.loop_of(block)
            if loop is around:
                self._run_block(block)
                continue
            while loop and loop.parent is not around:
                loop = loop.parent
            if loop and loop not in inner_done:
                inner_done.add(loop)
                self._run_loop(loop)

    def _run_loop(self, loop: Loop) -> None:
        position = self._cfg.position
        blocks = sorted(loop.blocks, key=lambda block: position[block.first])
        homes = self._homes & loop.blocks
        most = _MOST_PASSES if homes else 1
        if any(self._cfg.loop_of(home) is not loop for home in homes):
            most = _OUTER_PASSES
        elif any("mma" in i.opcode.name for i in self._flow.instructions[loop.first : loop.stop]):
            most = min(most, _FEW_PASSES)
        start = len(self.visits)
        self._guessed.discard(loop)
        for done in range(1, most + 1):
            enough = done == most or (done >= _FEW_PASSES and loop in self._guessed)
            if enough or self._steps > _MOST_STEPS:
                self._leaving.add(loop)
            self._run(blocks, loop)
            if loop in self._leaving or self._arriving.keys().isdisjoint(loop.entries):
                break
        if [state for block in blocks if (state := self._arriving.pop(block, None))]:
            self.cut_short.append((loop, range(start, len(self.visits))))
        self._leaving.discard(loop)

    def _run_block(self, block: Block) -> None:
        if (state := self._arriving.pop(block, None)) is None:
            return
        if code := self._code.get(block):
            state = _State(state.threads, dict(state.registers))
            self._steps += len(code)
            for instruction in code:
                self._execute(instruction, state)
        last = self._cfg.last(block)
        left = [
            loop
            for loop in self._cfg.loops_around(block)
            if not loop.blocks.issuperset(block.successors)
        ]
        two_ways = last and last.guard and last.opcode.name != "brx" and len(block.successors) == 2
        test = state.registers.get(last.guard) if last and last.guard and two_ways else None
        if test is None or not test.certain:
            self._guessed.update(left)
            for arm, other in permutations(block.successors) if two_ways else ():
                if len(arm.predecessors) == 1 and list(arm.successors) == [other]:
                    self._optional.add(arm)
        for successor in block.successors:
            threads = state.threads
            forced = any(loop in self._leaving and successor not in loop.blocks for loop in left)
            if last and two_ways and not forced:
                jumps = successor is not self._cfg.block_at[block.stop]
                threads = self._taking(test, jumps != last.negated, threads)
            if threads:
                self._arrive(successor, _State(threads, state.registers))

    def _taking(self, test: Sample | None, wanted: bool, threads: Threads) -> Threads:
        if test is None:
            return threads
        true = self.arithmetic.where_true(test)
        taking = threads & (true if wanted else ~true)
        return taking if test.certain else taking or threads

    def _arrive(self, block: Block, new: _State) -> None:
        """Where threads may have come both ways, the way that has run more code counts."""
        old = self._arriving.get(block)
        if old is not None and old.threads & ~new.threads:
            registers = old.registers | new.registers
            for register, value in old.registers.items():
                if registers[register] != value:
                    registers[register] = self._merged(
                        new.threads, registers[register], value, register
                    )
            new = _State(old.threads | new.threads, registers)
        self._arriving[block] = new

    def _merged(
        self, threads: Threads, new: Sample | None, old: Sample | None, register: Register
    ) -> Sample | None:
        if new and old:
            return self.arithmetic.blended(threads, new, old, register.bits)
        known = new or old  # what some threads hold may occur in the others
        return known and known._replace(certain=False)

    def _execute(self, instruction: Instruction, state: _State) -> None:
        threads, registers = state
        certain = self._cfg.block_at[instruction.index] not in self._optional
        if instruction.guard:
            test = registers.get(instruction.guard)
            certain &= test is not None and test.certain
            threads = self._taking(test, not instruction.negated, threads)
        if not threads:
            return
        if operands := self._watched.get(instruction.index):
            values = tuple(self._operand(each, registers) for each in operands)
            self.visits.append(Visit(instruction, threads, values, certain))
        if instruction.index in self._meanings:
            results = self._results(instruction, registers)
            for register in self._flow.effects[instruction.index].writes:
                value = results.get(register)
                if threads != state.threads and register in registers:
                    value = self._merged(threads, value, registers[register], register)
                registers[register] = value

    def _results(
        self, instruction: Instruction, registers: Mapping[Register, Sample | None]
    ) -> Mapping[object, Sample | None]:
        def leaf(node: Leaf) -> Sample | None:
            return self._leaf(node.source, registers)

        if expressions := self._meanings[instruction.index]:
            return {r: self.arithmetic.evaluate(each, leaf) for r, each in expressions.items()}
        operation, target = (
            instruction.operation,
            next(iter(leaves(instruction.operands[:1])), None),
        )
        if operation.name in _KEEPING:
            return {target: self._operand(instruction.operands[1], registers)}
        if operation.name == "shfl" and operation.mode == "idx":
            value, lane = (self._operand(each, registers) for each in instruction.operands[1:3])
            return {target: value and lane and self._shuffled(value, lane)}
        if self._has_maps and operation.name == "ld" and operation.space == "param":
            # Any distinct addresses will do to tell the tensor maps in a scratch buffer apart.
            source = instruction.operands[1]
            if isinstance(source, Address) and source.base in (
                params := self._flow.function.params
            ):
                address = params.index(source.base) + 1 << 48 | source.offset << 32
                return {target: Sample(None, address, False)} if operation.type.bits == 64 else {}
        return {}

    def _shuffled(self, value: Sample, lane: Sample) -> Sample:
        numbers = list(self.arithmetic.numbers(value, 32))
        sources = (t & ~31 | n & 31 for t, n in enumerate(self.arithmetic.numbers(lane, 32)))
        picked = (numbers[min(source, len(numbers) - 1)] for source in sources)
        return self.arithmetic.sample(picked, value.certain and lane.certain)

    def _operand(
        self, operand: Operand, registers: Mapping[Register, Sample | None]
    ) -> Sample | None:
        if isinstance(operand, Immediate):
            return Sample(None, operand.value)
        source = getattr(operand, "base", getattr(operand, "target", operand))
        value = self._leaf(source, registers)
        return value and value._replace(offset=value.offset + getattr(operand, "offset", 0))

    def _leaf(self, source: object, registers: Mapping[Register, Sample | None]) -> Sample | None:
        if isinstance(source, Register):
            return registers.get(source)
        if isinstance(source, Variable) and source in self.places:
            return Sample(None, self.places[source].start)
        if not isinstance(source, Special):
            return None
        name, _, axis = source.name.partition(".")
        threads = range(prod(self._block))
        if name in ("%tid", "%ntid") and axis in ("x", "y", "z"):
            place = "xyz".index(axis)
            extent, stride = self._block[place], prod(self._block[:place])
            return self.arithmetic.sample(
                t // stride % extent if name == "%tid" else extent for t in threads
            )
        if name in ("%laneid", "%warpid"):
            return self.arithmetic.sample(t % 32 if name == "%laneid" else t // 32 for t in threads)
        return Sample(None, _FIRST_BLOCK[name], False) if name in _FIRST_BLOCK else None


def _laid_out(flow: Flow) -> dict[Variable, range]:
    """The bytes of each shared variable. Those of dynamic size all begin after the others."""
    declared = (*flow.function.module.variables.values(), *flow.body.variables)
    shared = [each for each in declared if each.space == "shared"]
    if len(shared) > 1:  # those of the module's other kernels take no room
        named = {
            leaf
            for each in flow.instructions
            for leaf in leaves(each.operands)
            if isinstance(leaf, Variable)
        }
        shared = [each for each in shared if each in named]
    places, end = {}, _ALIGNMENT
    for variable in sorted(shared, key=lambda each: not each.size):
        places[variable] = range(end, end + (variable.size or 1 << 18))
        end += -(-variable.size // _ALIGNMENT) * _ALIGNMENT
    return places
