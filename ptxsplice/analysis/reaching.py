"""Reaching definitions, as single-assignment values that are worked out on demand.

Every read sees exactly one value: a write, a merge of values where paths join, or what the register
held on entry. That keeps use-def and def-use linear in size where lists of definitions are not.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from ptxsplice.analysis.cfg import Block, Cfg
from ptxsplice.ir.effects import Effects
from ptxsplice.ir.model import Body, Immediate, Instruction, Operand, Register, Vector

T = TypeVar("T")


@dataclass(eq=False, slots=True, repr=False)
class RegisterValue:
    """What a register holds after a write, at the top of a join, or (neither) on entry."""

    register: Register
    instruction: Instruction | None = None
    join: Block | None = None

    def __repr__(self) -> str:
        return f"<{self.register} from {self.instruction or self.join or 'entry'}>"


class Definitions(NamedTuple):
    """The writes that may reach a place, in the order of the text."""

    instructions: tuple[Instruction, ...]
    from_entry: bool  # on some path there is none
    undefined: bool  # and the register is no `.reg` parameter


class _Tops(NamedTuple):
    """One register's joins, and the block whose end decides it in each stretch of the tree."""

    joins: dict[int, RegisterValue]
    starts: list[int]  # in the dominator tree's numbering
    owners: list[int]  # block indices; -1 for the entry value


class Reaching:
    def __init__(
        self, body: Body, cfg: Cfg, effects: Sequence[Effects], parameters: Iterable[Register]
    ) -> None:
        self._body, self._cfg, self._effects = body, cfg, effects
        self._parameters = frozenset(parameters)
        self._writes: list[list[int]] = [[] for _ in body.registers]
        for index, effect in enumerate(effects):
            for register in effect.writes:
                self._writes[register.index].append(index)
        self._written: dict[tuple[int, Register], RegisterValue] = {}
        self._sole: dict[Register, RegisterValue] = {}  # of registers that are written once
        self._initial: dict[Register, RegisterValue] = {}
        self._tops: dict[Register, _Tops] = {}
        self._inputs: dict[RegisterValue, tuple[RegisterValue, ...]] = {}
        self._originals: dict[RegisterValue, RegisterValue | Operand] = {}
        self._consumers: dict[Register, dict[RegisterValue, list[Instruction | RegisterValue]]] = {}

    def writes(self, register: Register) -> list[int]:
        """The indices of all the instructions that write a register."""
        return self._writes[register.index]

    def reads(self, register: Register) -> list[int]:
        """The indices of all the instructions that read a register."""
        return self._reads[register.index]

    @cached_property
    def _reads(self) -> list[list[int]]:
        reads: list[list[int]] = [[] for _ in self._body.registers]
        for index, effect in enumerate(self._effects):
            for register in effect.reads:
                reads[register.index].append(index)
        return reads

    def definitions(self, index: int, register: Register) -> Definitions:
        """Use-def: the writes of a register that may reach the point just before an instruction."""
        return self.definitions_of([self.before(index, register)])

    def definitions_of(self, values: Sequence[RegisterValue]) -> Definitions:
        """The writes behind some values of one register."""
        found, from_entry = [], False
        for value in _closure(values, self.inputs):
            if value.instruction is not None:
                found.append(value.instruction)
            elif value.join is None:
                from_entry = True
        found.sort(key=lambda instruction: instruction.index)
        undefined = from_entry and values[0].register not in self._parameters
        return Definitions(tuple(found), from_entry, undefined)

    def uses(self, index: int, register: Register) -> list[Instruction]:
        """Def-use: the instructions that may read what an instruction writes to a register."""

        def merges(value: RegisterValue) -> list[RegisterValue]:
            return [c for c in self.consumers(value) if isinstance(c, RegisterValue)]

        values = _closure([self.written(index, register)], merges)
        found = {c for v in values for c in self.consumers(v) if isinstance(c, Instruction)}
        return sorted(found, key=lambda instruction: instruction.index)

    def written(self, index: int, register: Register) -> RegisterValue:
        """The value that an instruction leaves in one of its destinations."""
        value = self._written.get((index, register))
        if value is None:
            value = self._written[index, register] = RegisterValue(
                register, self._cfg.instructions[index]
            )
            if len(self._writes[register.index]) == 1:
                self._sole[register] = value
        return value

    def before(self, index: int, register: Register) -> RegisterValue:
        """The value of a register just before an instruction."""
        block = self._cfg.block_at[index]
        value = self._sole.get(register)
        if value and value.instruction and block.first <= value.instruction.index < index:
            return value  # by far the commonest case
        return self._within(block, index, register)

    def at_end(self, block: Block, register: Register) -> RegisterValue:
        return self._within(block, block.stop, register)

    def inputs(self, value: RegisterValue) -> tuple[RegisterValue, ...]:
        """The older values of the same register that this one may equal: one for each reachable
        predecessor of a join, and the one that a guarded write may leave alone."""
        if (instruction := value.instruction) is not None:
            guarded = instruction.guard is not None
            return (self.before(instruction.index, value.register),) if guarded else ()
        if value.join is None:
            return ()
        if value not in self._inputs:
            sources = filter(self._cfg.reachable, value.join.predecessors)
            self._inputs[value] = tuple(self.at_end(block, value.register) for block in sources)
        return self._inputs[value]

    def original(self, value: RegisterValue) -> RegisterValue | Operand:
        """The value, or the operand that is no register, of which this is a plain `mov` copy."""
        copies = []
        found: RegisterValue | Operand = value
        while isinstance(found, RegisterValue) and (mov := found.instruction) and _is_copy(mov):
            if found in self._originals:
                found = self._originals[found]
                break
            copies.append(found)
            source = mov.operands[1]
            found = self.before(mov.index, source) if isinstance(source, Register) else source
        self._originals.update(dict.fromkeys(copies, found))
        return found

    def origin(self, index: int, operand: Operand) -> RegisterValue | Operand:
        """The `original` of an operand just before an instruction."""
        return (
            self.original(self.before(index, operand)) if isinstance(operand, Register) else operand
        )

    def literal(self, index: int, operand: Operand) -> int | None:
        """The integer that an operand is, or is a plain copy of."""
        origin = self.origin(index, operand)
        return origin.value if isinstance(origin, Immediate) and origin.kind == "int" else None

    def consumers(self, value: RegisterValue) -> Sequence[Instruction | RegisterValue]:
        """The instructions that read exactly this value, and the merges that pass it on to some
        read."""
        register = value.register
        if register not in self._consumers:
            found: dict[RegisterValue, list[Instruction | RegisterValue]] = {}
            instructions = self._cfg.instructions
            work: list[tuple[RegisterValue, Instruction | RegisterValue]] = [
                (self.before(index, register), instructions[index])
                for index in dict.fromkeys(self.reads(register))
            ]
            for source, consumer in work:
                if source not in found:
                    found[source] = []
                    work += [(older, source) for older in dict.fromkeys(self.inputs(source))]
                found[source].append(consumer)
            self._consumers[register] = found
        return self._consumers[register].get(value, ())

    def _within(self, block: Block, index: int, register: Register) -> RegisterValue:
        writes = self._writes[register.index]
        earlier = bisect_left(writes, index)
        if earlier and writes[earlier - 1] >= block.first:
            return self.written(writes[earlier - 1], register)
        cfg = self._cfg
        if len(writes) == 1:
            home = cfg.block_at[writes[0]]
            if home is not block and cfg.dominates(home, block):
                return self.written(writes[0], register)
        if writes and block is not cfg.entry and cfg.reachable(block):
            tops = self._tops.get(register) or self._place_joins(register)
            if block.index in tops.joins:
                return tops.joins[block.index]
            above = cfg.dominators.enter[cfg.dominators.parent[block.index]]
            owner = tops.owners[bisect_right(tops.starts, above) - 1]
            if owner >= 0:
                return self.at_end(cfg.blocks[owner], register)  # a write or a join: one step
        return self._initial.setdefault(register, RegisterValue(register))

    def _place_joins(self, register: Register) -> _Tops:
        cfg, tree = self._cfg, self._cfg.dominators
        homes = {cfg.block_at[index].index for index in self._writes[register.index]}
        joins: dict[int, RegisterValue] = {}
        work = list(homes)
        for home in work:
            for join in cfg.frontiers[home]:
                if join not in joins:
                    joins[join] = RegisterValue(register, join=cfg.blocks[join])
                    work.append(join)
        starts, owners, nest = [0], [-1], [-1]

        def close(until: int) -> None:
            while nest[-1] >= 0 and tree.leave[nest[-1]] <= until:
                starts.append(tree.leave[nest.pop()])
                owners.append(nest[-1])

        for owner in sorted(set(work), key=tree.enter.__getitem__):
            if tree.enter[owner] >= 0:
                close(tree.enter[owner])
                nest.append(owner)
                starts.append(tree.enter[owner])
                owners.append(owner)
        close(len(cfg.blocks))
        tops = self._tops[register] = _Tops(joins, starts, owners)
        return tops


def _is_copy(instruction: Instruction) -> bool:
    operands = instruction.operands
    return (
        instruction.opcode.name == "mov"
        and instruction.guard is None
        and len(operands) == 2
        and not isinstance(operands[0], Vector)
        and not isinstance(operands[1], Vector)
    )


def _closure(starts: Sequence[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    found, seen = list(dict.fromkeys(starts)), set(starts)
    for item in found:
        for other in neighbours(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
