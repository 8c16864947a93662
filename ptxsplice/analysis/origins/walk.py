"""Following registers back to the loads, mma and constants that their values come from."""

from __future__ import annotations

from collections.abc import Container
from enum import IntEnum

from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.origins.model import Use
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Immediate, Instruction, Operand, Register, Special, Vector, leaves

# The operands that an instruction hands on unchanged.
CARRIED = {"mov": slice(1, 2), "selp": slice(1, 3), "slct": slice(1, 3)}
# And those whose values it only converts, or moves to other bits or lanes.
_CONVERTED = {
    **dict.fromkeys(("shl", "shr", "bfe", "shfl", "movmatrix"), slice(1, 2)),
    **dict.fromkeys(("cvt", "prmt", "and", "or", "bfi"), slice(1, 3)),
}
# A residual stream reaches back through every phase; following each use of it all the way would
# take time that grows with the square of the kernel.
_FAR_STEPS = 300
_CONSTANT_STEPS = 60


class Change(IntEnum):
    """The most that happens to a value on its way."""

    COPIED = 0
    CONVERTED = 1
    COMPUTED = 2


class Walk:
    """It stops at `stops`, the loads and mma, and takes only a few steps before `horizon`."""

    def __init__(self, flow: Flow, stops: Container[int], horizon: int, uses: list[Use]) -> None:
        self._flow, self._stops, self._horizon = flow, stops, horizon
        self._far_steps = 0
        self.words: set[str] = set()  # zero, constant, indices, undefined, earlier
        self.ends: dict[tuple[int, Change], None] = {}  # mma and loads
        self._follow_arithmetic(self._follow_conversions(uses))

    def _gives_up_at(self, index: int) -> bool:
        self._far_steps += index < self._horizon
        if index >= self._horizon or self._far_steps <= _FAR_STEPS:
            return False
        self.words.add("earlier")
        return True

    def _follow_conversions(self, uses: list[Use]) -> list[int]:
        """Returns the instructions at which arithmetic begins."""
        reaching, arithmetic = self._flow.reaching, list[int]()
        # With each value, whether it is data itself, where else it may be a mask or a selector.
        work: list[tuple[RegisterValue, Change, bool]] = []
        seen: set[tuple[RegisterValue, Change, bool]] = set()

        def visit(value: RegisterValue, change: Change, is_data: bool) -> None:
            if (item := (value, change, is_data)) not in seen:
                seen.add(item)
                work.append(item)

        def take(index: int, operands: tuple[Operand, ...], change: Change, is_data: bool) -> None:
            for leaf in leaves(operands):
                if isinstance(leaf, Register):
                    visit(reaching.before(index, leaf), change, is_data)
                elif is_data and isinstance(leaf, Immediate):
                    self.words.add("constant" if leaf.value else "zero")
                elif is_data:
                    self.words.add("indices")

        for index, operand in uses:
            take(index, (operand,), Change.COPIED, True)
        for value, change, is_data in work:
            if self._gives_up_at(_place(value)):
                continue
            for older in reaching.inputs(value):
                visit(older, change, is_data)
            if (writer := value.instruction) is None:
                if value.join is None:
                    self.words.add("undefined")
            elif carried := CARRIED.get(writer.opcode.name):
                take(writer.index, _moved(writer, value.register, carried), change, is_data)
            elif writer.index in self._stops:
                self.ends[writer.index, change] = None
            elif word := self._closed(writer.index):
                self.words.update([word] * is_data)
            elif (converted := _CONVERTED.get(writer.opcode.name)) and not _clamps(writer):
                is_cvt = writer.opcode.name == "cvt"
                take(writer.index, writer.operands[converted], Change.CONVERTED, is_cvt)
            else:
                arithmetic.append(writer.index)
        return arithmetic

    def _closed(self, index: int) -> str | None:
        """`constant` or `indices` for a result that depends on no memory and no mma."""
        flow, work, word = self._flow, [index], "constant"
        for index in work:
            if len(work) > _CONSTANT_STEPS or index in self._stops:
                return None
            if any(isinstance(leaf, Special) for leaf in leaves(flow.instructions[index].operands)):
                word = "indices"
            for register in flow.effects[index].reads:
                if not (writers := flow.reaching.writes(register)):
                    return None
                word = "indices" if len(writers) > 1 else word
                work += [writer for writer in writers[:_CONSTANT_STEPS] if writer not in work]
        return word

    def _follow_arithmetic(self, starts: list[int]) -> None:
        """Most of a kernel passes through this loop, so it works on plain instruction indices."""
        reaching, effects, horizon = self._flow.reaching, self._flow.effects, self._horizon
        work = list(dict.fromkeys(starts))
        seen, merges, writes = set(work), set[RegisterValue](), reaching.writes
        for index in work:
            if index in self._stops:
                self.ends[index, Change.COMPUTED] = None
                continue
            if index < horizon and self._gives_up_at(index):
                continue
            for register in effects[index].reads:
                if register.type == "pred":
                    continue
                writers = writes(register)
                if len(writers) > 1:
                    writers = self._writers(reaching.before(index, register), merges)
                for writer in writers:
                    if writer not in seen:
                        seen.add(writer)
                        work.append(writer)
        if starts and not any(change is Change.COMPUTED for _, change in self.ends):
            self.words.add("earlier" if "earlier" in self.words else "indices")

    def _writers(self, value: RegisterValue, seen: set[RegisterValue]) -> list[int]:
        writers, work = [], [value]
        for value in work:
            if value not in seen and not self._gives_up_at(_place(value)):
                seen.add(value)
                work += self._flow.reaching.inputs(value)
                if value.instruction is not None:
                    writers.append(value.instruction.index)
        return writers


def _moved(carrier: Instruction, register: Register, carried: slice) -> tuple[Operand, ...]:
    """A move from one vector to another keeps their items apart."""
    target, source = carrier.operands[:2]
    if isinstance(target, Vector) and isinstance(source, Vector) and register in target.items:
        return source.items[target.items.index(register) :][:1] or (source,)
    return carrier.operands[carried]


def _clamps(conversion: Instruction) -> bool:
    return not conversion.operation.flags.isdisjoint(("relu", "sat"))


def _place(value: RegisterValue) -> int:
    if value.instruction is not None:
        return value.instruction.index
    return value.join.first if value.join else 0
