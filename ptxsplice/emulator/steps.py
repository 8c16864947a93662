"""Instructions as they are once decoded: closures over a group of threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ptxsplice.emulator.findings import defined
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.program import Code
from ptxsplice.emulator.values import Array, Value
from ptxsplice.ir.model import Register
from ptxsplice.isa import Operation
from ptxsplice.source import Span

Reader: TypeAlias = Callable[[Group], Value]
Writer: TypeAlias = Callable[[Group, Value], None]
Run: TypeAlias = Callable[[Group], None]


class Aligned(NamedTuple):
    """Runs once all living threads of a warp have come to it."""

    run: Run


class Exchange(NamedTuple):
    """Runs once the threads of a member mask have come to it, or to another of its opcode."""

    members: Reader
    sources: Sequence[Reader]
    compute: Callable[[Group, Array, Sequence[Value]], Sequence[Value]]  # of members and sources
    destinations: Sequence[Writer]

    def run(self, group: Group) -> None:
        members = defined(self.members(group), group.mask, "a member mask")
        results = self.compute(group, members, [read(group) for read in self.sources])
        for write, result in zip(self.destinations, results, strict=False):
            write(group, result)


class Control(NamedTuple):
    """Moves threads on by itself, and gives the groups that they now form."""

    run: Callable[[Group], list[Group]]


Action: TypeAlias = Run | Aligned | Exchange | Control


def nothing(group: Group) -> None:
    """What a hint to the hardware does here."""


@dataclass(slots=True, eq=False)
class Step:
    span: Span
    operation: Operation
    action: Action
    direct: Run | None  # does all, guard included, unless another group must be waited for
    guard: Reader | None = None  # of an action that is no plain Run
    joins: bool = False  # groups may meet here
    # Runs it and the steps that follow at once, if it can, and gives the groups that come out.
    stretch: Callable[[Group], list[Group] | None] | None = None
    dying: tuple[Register, ...] = ()  # not needed after it


# Of each function: one for each instruction, and last the return that its closing brace implies.
Steps: TypeAlias = dict[Code, list[Step]]
