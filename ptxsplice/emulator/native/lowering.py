"""Turns a stretch of instructions into the machine's records."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.analysis.cfg import jump_targets
from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.emulator.decoder import Decoder, flattened
from ptxsplice.emulator.native import routines
from ptxsplice.emulator.native.loads import Load
from ptxsplice.emulator.native.machine import MASK, RECORD_WORDS, SLOT_BYTES
from ptxsplice.emulator.scalar.folding import folded_operands
from ptxsplice.emulator.steps import Reader, Step, nothing
from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Address, Immediate, Instruction, Register, Variable
from ptxsplice.isa import Operation
from ptxsplice.isa.expressions import signed
from ptxsplice.source import Span

MEMORY = 1  # among the bits that stand for inputs: shared memory
EVERYTHING = -1


class Input(NamedTuple):
    slot: int
    read: Reader


class Output(NamedTuple):
    slot: int
    register: Register
    inputs: int  # on which it depends: MEMORY, and a higher bit for each in turn


class Records(NamedTuple):
    """A record for each input comes first, and one for each output last but one. Those are
    filled in for each run."""

    words: Array
    slots: int
    inputs: list[Input]
    outputs: list[Output]
    dying: list[Register]
    exits: list[int]  # where threads go on; if several, the last output has each thread's
    shared_loads: list[Span]
    loads: bool


def is_native(instruction: Instruction, operation: Operation, facts: Flow) -> bool:
    if operation.pure:
        folds = operation.rounding in ("approx", "full") and isinstance(
            folded_operands(instruction, facts.reaching)[-1], Immediate
        )
        return not folds and routines.arithmetic(instruction, operation) is not None
    if operation.name != "ld":
        return operation.name == "bra"
    target, place = instruction.operands[:2]
    if operation.ordered or operation.space not in ("global", "shared", "generic"):
        return False
    items = flattened([target])
    return (
        operation.type.bits <= 64
        and all(isinstance(item, Register) for item in items)
        and isinstance(place, Address)
        and place.base not in items[:-1]
        and not (isinstance(place.base, Variable) and place.base.space not in ("global", "shared"))
    )


class Lowering:
    """What it takes to make the records, which many stretches are never asked for."""

    def __init__(
        self,
        indices: range,
        steps: Sequence[Step],
        decoder: Decoder,
        live_before: Callable[[int], set[Register]],
    ) -> None:
        self.indices, self.steps = indices, steps
        self.decoder, self.live_before = decoder, live_before

    def records(self) -> Records:
        return _Writer(self).records()


class _Slots(dict[Hashable, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = slot = SLOT_BYTES * (len(self) + 1)
        return slot


class _Writer:
    def __init__(self, lowering: Lowering) -> None:
        self._lowering, self._facts = lowering, flow(lowering.decoder.code.function)
        self._words: list[int] = []
        self._slots = _Slots()
        self._symbols: list[Input] = []
        self._shared_loads: list[Span] = []
        self._loads = False
        self._labels: dict[int, int] = {}  # the record of each instruction that is jumped to
        self._jumps: list[tuple[int, int]] = []  # a record, and the instruction that it goes to

    def records(self) -> Records:
        lowering, cfg = self._lowering, self._facts.cfg
        indices = [i for i in lowering.indices if lowering.steps[i].action is not nothing]
        for index in lowering.indices:
            if cfg.block_at[index].first == index:
                self._join()
                self._labels[index] = self._count
            if lowering.steps[index].action is not nothing:
                self._add(self._facts.instructions[index], lowering.steps[index].operation)
        self._jumps.append((self._branch(), lowering.indices.stop))
        exits = sorted({to for _, to in self._jumps if to not in lowering.indices})
        inputs, outputs, dying = self._crossing(indices, exits)
        if len(exits) > 1:
            outputs.append(self._note_exits(exits))
        for record, to in self._jumps:
            self._aim(record, self._labels.get(to, self._count))
        words = np.zeros((len(inputs) + 1 + self._count + len(outputs) + 1, RECORD_WORDS), np.int64)
        body = words[len(inputs) + 1 :][: self._count]
        body.reshape(-1)[:] = self._words
        body[body[:, 0] == 0, 3] += len(inputs) + 1
        words[len(inputs), 3], words[-1, 3] = len(inputs) + 1, len(words)
        slots = len(self._slots) + 1
        return Records(words, slots, inputs, outputs, dying, exits, self._shared_loads, self._loads)

    @property
    def _count(self) -> int:
        return len(self._words) // RECORD_WORDS

    def _record(self, *words: int) -> int:
        self._words += words + (0,) * (RECORD_WORDS - len(words))
        return self._count - 1

    def _branch(self, predicate: Register | None = None, unless: bool = False) -> int:
        """Taken where a predicate is not `unless`; without one, always."""
        return self._record(0, self._slots[predicate] if predicate else MASK, unless)

    def _aim(self, branch: int, record: int) -> None:
        self._words[RECORD_WORDS * branch + 3] = record

    def _join(self) -> None:
        """Lanes that come here wait for those behind them, as they do after any branch."""
        if self._words and self._words[-RECORD_WORDS]:
            self._aim(self._branch(), self._count)

    def _add(self, instruction: Instruction, operation: Operation) -> None:
        guard = instruction.guard
        if operation.flow:
            (label,) = jump_targets(instruction)
            self._jumps.append((self._branch(guard, instruction.negated), label.index))
            return
        skip = self._branch(guard, not instruction.negated) if guard else None
        if operation.loads:
            self._load(instruction, operation)
        else:
            self._arithmetic(instruction, operation)
        if skip is not None:
            self._join()
            self._aim(skip, self._count)

    def _arithmetic(self, instruction: Instruction, operation: Operation) -> None:
        routine, slots = routines.arithmetic(instruction, operation), self._slots
        assert routine is not None
        parts = instruction.operands if routine.flat else routines.parts(instruction.operands)
        self._words.append(routine.address)
        self._words += [
            routines.literal_word(part.value, part.kind, kind)
            if type(part) is Immediate
            else slots[part]
            for part, kind in zip(parts, routine.types, strict=True)
        ]
        self._words += routine.filling

    def _load(self, instruction: Instruction, operation: Operation) -> None:
        target, place = instruction.operands[:2]
        assert isinstance(place, Address)
        if isinstance(place.base, Register):
            base, bits, offset = self._slots[place.base], place.base.bits, place.offset
        else:
            base, bits, offset = self._slots[instruction], 64, 0
            self._symbols.append(
                Input(base, self._lowering.decoder.address(place, operation.space))
            )
        number, type, self._loads = len(self._shared_loads), operation.type, True
        if operation.space != "global":
            self._shared_loads.append(instruction.span)
        clear = type.bits // 8 * operation.vector - 1
        for item in flattened([target]):
            assert isinstance(item, Register)
            routine = routines.loading(
                Load(operation.space, type.bits, type.signed, item.bits, bits)
            )
            self._record(routine, self._slots[item], base, signed(offset, 64), clear, number)
            offset, clear = offset + type.bits // 8, 0

    def _note_exits(self, exits: list[int]) -> Output:
        """Give each exit a record that says which it is."""
        way, ends = Register("", "u32", -1, None), []
        for to in exits:
            self._labels[to] = self._record(routines.setting(), self._slots[way], to)
            ends.append(self._branch())
        for end in ends:
            self._aim(end, self._count)
        return Output(self._slots[way], way, EVERYTHING)

    def _crossing(
        self, indices: list[int], exits: list[int]
    ) -> tuple[list[Input], list[Output], list[Register]]:
        """What comes in, what goes out, and what is not needed afterwards."""
        lowering, slots, effects = self._lowering, self._slots, self._facts.effects
        before = lowering.live_before(lowering.indices.start)
        after = set().union(*map(lowering.live_before, exits))
        if len(self._jumps) > 1:
            entering = [key for key in slots if key in before and isinstance(key, Register)]
            written = {register for index in indices for register in effects[index].writes}
            depends = dict.fromkeys(written, EVERYTHING)
        else:
            entering, depends = self._dependences(indices, before)
        inputs = [Input(slots[register], _reader(register)) for register in entering]
        outputs = [Output(slots[r], r, depends[r]) for r in slots if r in after and r in depends]
        dying = [register for register in before if register not in after]
        return inputs + self._symbols, outputs, dying

    def _dependences(
        self, indices: list[int], live: set[Register]
    ) -> tuple[list[Register], dict[Register, int]]:
        """Of straight code: the registers that come in, and those on which each result depends."""
        entering: dict[Register, int] = {}
        depends: dict[Register, int] = {}
        for index in indices:
            reads, writes, operation = self._facts.effects[index]
            inputs = MEMORY if operation.loads and operation.space != "global" else 0
            if self._facts.instructions[index].guard:
                reads += tuple(kept for kept in writes if kept in live or kept in depends)
            for register in reads:
                if register in depends:
                    inputs |= depends[register]
                else:
                    inputs |= entering.setdefault(register, 2 << len(entering))
            for register in writes:
                depends[register] = inputs
        return list(entering), depends


def _reader(register: Register) -> Reader:
    return lambda group: group.registers[register]
