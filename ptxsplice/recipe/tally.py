"""Marks in a module that tell, on either backend, which instructions ran and how often."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ptxsplice import ir
from ptxsplice.ir.glue import Glue, fresh_stem
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.printer import guard_text
from ptxsplice.plan import Plan
from ptxsplice.plan.device import Device
from ptxsplice.source import Edit

_MOST_THREADS = 1 << 18  # that count; in a larger grid, those of the first blocks


class Wanted(NamedTuple):
    """What to find out about a run."""

    reached: frozenset[Instruction] = frozenset()  # whether a thread came to it
    executed: frozenset[Instruction] = frozenset()  # whether one did with its guard true
    counted: tuple[frozenset[Instruction], ...] = ()  # how often threads executed any of these


class Seen(NamedTuple):
    reached: frozenset[Instruction]
    executed: frozenset[Instruction]
    counts: dict[frozenset[Instruction], int]


class Tally:
    """A plan whose module marks a variable as it runs. Every line keeps its number.

    Each thread has counters of its own: atomics would confine the CPU backend to one core.
    """

    def __init__(self, plan: Plan, wanted: Wanted) -> None:
        module = plan.open_module()
        self._variable = fresh_stem(module, "tally")
        self._flags = [(each, False) for each in wanted.reached]
        self._flags += ((each, True) for each in wanted.executed)
        self._groups = list(dict.fromkeys(wanted.counted))
        self._block = max(math.prod(launch.block) for launch in plan.launches)
        blocks = max(math.prod(launch.grid) for launch in plan.launches)
        self._blocks = min(blocks, _MOST_THREADS // self._block)
        self._counters_at = -(-len(self._flags) // 4) * 4
        self._size = self._counters_at + 4 * len(self._groups) * self._blocks * self._block
        self.plan = plan
        if self._size:
            top = module.header_end
            edits = [
                Edit(top, top, f" .visible .global .align 4 .b8 {self._variable}[{self._size}];")
            ]
            edits += (Edit(at.start, at.start, f"{text} ") for at, text in self._marks())
            self.plan = plan.with_module(ir.parse(module.source.patched(edits), module.source.name))

    def read(self, device: Device) -> Seen:
        if not self._size:
            return Seen(frozenset(), frozenset(), {})
        data = device.read(
            device.variable_address(self.plan.open_module(), self._variable), self._size
        )
        raised = [flag for flag, byte in zip(self._flags, data, strict=False) if byte]
        counters = data[self._counters_at :].view("<u4").reshape(self._blocks * self._block, -1)
        return Seen(
            frozenset(each for each, guarded in raised if not guarded),
            frozenset(each for each, guarded in raised if guarded),
            dict(zip(self._groups, counters.sum(axis=0, dtype=np.uint64).tolist(), strict=True)),
        )

    def _marks(self) -> Iterable[tuple[Instruction, str]]:
        for number, (each, guarded) in enumerate(self._flags):
            guard = guard_text(each) if guarded else ""
            yield each, f"{guard}st.global.u8 [{self._variable}+{number}], 1;"
        for number, group in enumerate(self._groups):
            yield from ((each, self._count(each, number)) for each in group)

    def _count(self, instruction: Instruction, number: int) -> str:
        glue, bits = Glue(self._variable), self.plan.open_module().address_size
        block = glue.special("%ctaid.z")
        for axis in "yx":
            size, own = glue.special(f"%nctaid.{axis}"), glue.special(f"%ctaid.{axis}")
            block = glue.computed("mad.lo.u32", "b32", block, size, own)
        counts = glue.computed("setp.lt.u32", "pred", block, self._blocks)
        if instruction.guard:
            guard = guard_text(instruction).strip("@ ")
            counts = glue.computed("setp.lt.and.u32", "pred", block, self._blocks, guard)
        thread = glue.computed("mad.lo.u32", "b32", block, self._block, glue.thread_index())
        base = glue.computed(f"mov.u{bits}", f"b{bits}", self._variable)
        scale = "mad.wide.u32" if bits == 64 else "mad.lo.u32"
        row = glue.computed(scale, f"b{bits}", thread, 4 * len(self._groups), base)
        counter, count = f"[{row}+{self._counters_at + 4 * number}]", glue.temporary("b32")
        glue.add(
            f"mov.u32 {count}, 0;",
            f"@{counts} ld.global.u32 {count}, {counter};",
            f"add.u32 {count}, {count}, 1;",
            f"@{counts} st.global.u32 {counter}, {count};",
        )
        return " ".join(glue.scope().split())
