"""Which registers cross a region's borders, and where control may leave it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ptxsplice.analysis.cfg import falls_through
from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.analysis.liveness import RegisterSets
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Instruction, Label, Register
from ptxsplice.rewrite.context import Contexts
from ptxsplice.rewrite.recomputed import MOST_STEPS, Formula, Formulas
from ptxsplice.rewrite.region import Region


class Exit(NamedTuple):
    """Where the kernel may go on after the region."""

    kind: Literal["next", "jump", "return"]
    target: int  # the index of an instruction; one past the last for `return`
    label: Label | None = None

    @property
    def text(self) -> str:
        if self.label:
            return f"go to {self.label.name} (line {self.label.span.line})"
        return "return" if self.kind == "return" else "go on"


@dataclass(frozen=True)
class Crossing:
    """Registers in an order that depends on the code alone; a formula marks a cheap one."""

    inputs: dict[Register, Formula | None]
    outputs: dict[Register, Formula | None]
    exits: tuple[Exit, ...]
    exit_of: dict[int, int | None]  # by the index jumped to; None where the thread ends there
    ending: frozenset[Instruction]  # the jumps and returns that end the thread in the callee
    idle: frozenset[Instruction]  # cheap instructions whose results the callee has no use for
    contexts: Contexts


class _Stretch(NamedTuple):
    """What is left of a basic block inside the region."""

    exposed: set[Register]
    killed: set[Register]
    next: list[int]  # instruction indices, inside the region or not


def crossing(region: Region, may_end_threads: bool, recompute: bool = True) -> Crossing:
    """With `may_end_threads`, a path that only leads to the kernel's end ends in the callee."""
    facts = flow(region.function)
    contexts = Contexts(facts, region)
    formulas = Formulas(facts, contexts, MOST_STEPS if recompute else 0)
    exits, exit_of = _exits(facts, region, may_end_threads)
    written: dict[Register, None] = {}
    for effects in facts.effects[region.first : region.stop]:
        for register in effects.writes:
            written.pop(register, None)  # so that they end up in the order of their last writes
            written[register] = None
    needed = {each.target: facts.liveness.before(each.target) & written.keys() for each in exits}
    outputs = {
        register: formulas.formula(
            facts.reaching.before(index, register) for index in needed if register in needed[index]
        )
        for register in written
        if any(register in registers for registers in needed.values())
    }
    results = {register for register, formula in outputs.items() if formula is None}
    reads = {each: contexts.reads(each) for each in region.instructions}
    idle = _idle(facts, formulas, reads, results)
    live = _live_on_entry(facts, region, reads, {i: needed[i] & results for i in needed})
    order = dict.fromkeys(register for registers in reads.values() for register in registers)
    inputs = {
        register: formulas.formula(entering(region, register))
        for register in order | written
        if register in live and _has_value(facts, region, register)
    }
    ending = frozenset(
        each
        for each in region.instructions
        if each.opcode.name in ("ret", "bra", "brx")
        and any(exit_of.get(index, 0) is None for index in _destinations(facts, each))
    )
    return Crossing(inputs, outputs, exits, exit_of, ending, idle, contexts)


def _has_value(facts: Flow, region: Region, register: Register) -> bool:
    if not facts.cfg.reachable(facts.cfg.block_at[region.first]):
        return True
    definitions = facts.reaching.definitions_of(entering(region, register))
    return bool(definitions.instructions) or not definitions.undefined


def entering(region: Region, register: Register) -> list[RegisterValue]:
    """What a register may hold at the call: not what the region's own loop brings to its top."""
    facts = flow(region.function)
    value = facts.reaching.before(region.first, register)
    if value.join is None or value.join.first != region.first:
        return [value]
    sources = filter(facts.cfg.reachable, value.join.predecessors)
    ways = zip(sources, facts.reaching.inputs(value), strict=True)
    outside = (v for b, v in ways if b is facts.cfg.entry or not region.holds(b.stop - 1))
    return list(dict.fromkeys(outside))


def _departures(facts: Flow, region: Region) -> Iterator[Exit]:
    size = len(facts.instructions)
    if falls_through(facts.instructions[region.stop - 1]):
        yield Exit("next", region.stop)
    for instruction in region.instructions:
        if instruction.opcode.name == "ret":
            yield Exit("return", size)
        for label in facts.cfg.jumps.get(instruction, ()):
            if label.index == region.stop:
                yield Exit("next", region.stop)
            elif not region.holds(label.index):
                yield Exit("jump", label.index, label)


def _exits(
    facts: Flow, region: Region, may_end_threads: bool
) -> tuple[tuple[Exit, ...], dict[int, int | None]]:
    """Lanes that are done must end at once: those left behind may wait for them at a barrier."""
    exits: list[Exit] = []
    exit_of: dict[int, int | None] = {}
    for each in sorted(_departures(facts, region), key=lambda each: each.kind != "next"):
        if each.target in exit_of:
            continue
        if may_end_threads and each.kind != "next" and ends_thread(facts, each.target):
            exit_of[each.target] = None
        else:
            exit_of[each.target] = len(exits)
            exits.append(each)
    return tuple(exits), exit_of


def ends_thread(facts: Flow, index: int) -> bool:
    """Whether a thread that goes to an instruction has nothing left to do."""
    exits = index < len(facts.instructions) and facts.instructions[index].opcode.name == "exit"
    return facts.cfg.ends_at(index) and (exits or facts.function.is_entry)


def _idle(
    facts: Flow,
    formulas: Formulas,
    reads: dict[Instruction, tuple[Register, ...]],
    kept: set[Register],
) -> frozenset[Instruction]:
    """Find them, and take them out of `reads`. They would only ask for needless arguments."""
    readers: dict[Register, int] = dict.fromkeys(kept, 1)
    for registers in reads.values():
        for register in registers:
            readers[register] = readers.get(register, 0) + 1
    idle = []
    for instruction in reversed(list(reads)):
        writes = facts.effects[instruction.index].writes
        if writes and not any(map(readers.get, writes)) and formulas.step(instruction):
            idle.append(instruction)
            for register in reads.pop(instruction):
                readers[register] -= 1
    return frozenset(idle)


def _live_on_entry(
    facts: Flow,
    region: Region,
    reads: Mapping[Instruction, tuple[Register, ...]],
    at_exits: Mapping[int, set[Register]],
) -> set[Register]:
    """Liveness within the region alone, where only its results are live at its exits."""
    stretches: dict[int, _Stretch] = {}
    first = region.first
    while first < region.stop:
        stop = min(facts.cfg.block_at[first].stop, region.stop)
        stretches[first] = _stretch(facts, first, stop, reads)
        first = stop
    crossing = set[Register]().union(*at_exits.values(), *(s.exposed for s in stretches.values()))
    sets = RegisterSets(crossing)
    live = {index: sets.mask(registers) for index, registers in at_exits.items()}
    live |= {first: sets.mask(each.exposed) for first, each in stretches.items()}
    killed = {first: sets.mask(each.killed) for first, each in stretches.items()}
    changed = True
    while changed:
        changed = False
        for first, each in reversed(stretches.items()):
            before = live[first]
            for index in each.next:
                live[first] |= live.get(index, 0) & ~killed[first]
            changed |= live[first] != before
    return sets.registers(live[region.first])


def _stretch(
    facts: Flow, first: int, stop: int, reads: Mapping[Instruction, tuple[Register, ...]]
) -> _Stretch:
    exposed: set[Register] = set()
    killed: set[Register] = set()
    for instruction in reversed(facts.instructions[first:stop]):
        if instruction.guard is None:
            writes = facts.effects[instruction.index].writes
            exposed.difference_update(writes)
            killed.update(writes)
        exposed.update(reads.get(instruction, ()))
    last = facts.instructions[stop - 1]
    return _Stretch(exposed, killed, _destinations(facts, last) + [stop] * falls_through(last))


def _destinations(facts: Flow, instruction: Instruction) -> list[int]:
    """Where it may jump to; a `ret` jumps past the last instruction."""
    if instruction.opcode.name == "ret":
        return [len(facts.instructions)]
    return [label.index for label in facts.cfg.jumps.get(instruction, ())]
