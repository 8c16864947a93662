"""Threads that are at the same place in the code, with their own registers and local memory.

When a group divides, each part takes a shallow copy of both, so no write needs a mask: what a
group holds in other groups' lanes means nothing. The parts are blended when they meet again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from ptxsplice.emulator import scalar
from ptxsplice.emulator.batch import Batch
from ptxsplice.emulator.program import Code
from ptxsplice.emulator.values import (
    EVERY,
    NONE,
    Array,
    Partial,
    Value,
    any_lane,
    as_mask,
    choose,
    uniform,
)
from ptxsplice.ir.model import Register

_Key = TypeVar("_Key")


class _Store(dict[_Key, Value]):
    """Values by key. One that is absent is undefined, or zero when nothing is checked."""

    __slots__ = ("checked",)

    def __init__(self, checked: bool) -> None:
        self.checked = checked

    def copy(self) -> Self:
        twin = type(self)(self.checked)
        twin.update(self)
        return twin

    def blended(self, lanes: Array, other: Self) -> Self:
        """These values in `lanes`, and the other's elsewhere."""
        both = self.copy()
        for key in self.keys() | other.keys():
            if self.get(key) is not other.get(key):
                both[key] = choose(lanes, self[key], other[key])
        return both

    def _absent(self, dtype: np.dtype[np.generic], origin: str) -> Value:
        zero = uniform(0, dtype)
        return Partial(zero, ~zero, (origin,)) if self.checked else zero


class Registers(_Store[Register]):
    __slots__ = ()

    def __missing__(self, register: Register) -> Value:
        type = "b64" if register.type == "b128" else register.type
        return self._absent(scalar.dtype(type), f"{register.name}, which was never written")


class LocalWords(_Store[int]):
    """Local memory and the `.param` variables of calls, by address over four."""

    __slots__ = ()

    def __missing__(self, word: int) -> Value:
        return self._absent(np.dtype("u4"), "local or .param memory that was never written")


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One call in progress."""

    code: Code
    base: int  # the local address of its variables
    path: tuple[int, ...] = ()  # the calls that led here, as a prefix of `Group.position`
    caller: Call | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """What a function returns to."""

    frame: Frame
    pc: int
    registers: Registers  # shared by all groups inside the call, so copied on return
    # How each result is read in the callee, and written in the caller.
    results: Sequence[tuple[Callable[[Group], Value], Callable[[Group, Value], None]]]


class Group:
    __slots__ = (
        *("batch", "frame", "lanes", "local", "mask"),
        *("pc", "registers", "resume", "steps", "wait"),
    )

    def __init__(
        self, batch: Batch, lanes: Array, frame: Frame, registers: Registers, local: LocalWords
    ) -> None:
        self.batch = batch
        self.lanes = lanes
        self.mask = lanes  # the lanes that execute the present instruction: fewer under a guard
        self.frame = frame
        self.registers = registers
        self.local = local
        self.pc = 0
        self.steps = 0  # instructions executed, by the lane that has done most
        self.wait = False  # is held by the barrier before `pc`
        self.resume: Callable[[Group], None] | None = None  # what it does once that opens

    @property
    def position(self) -> tuple[int, ...]:
        """Orders groups so that those behind run first, and so catch up with those ahead."""
        return (*self.frame.path, self.frame.code.ranks[self.pc])

    @property
    def warps(self) -> Array:
        """The warps in which some lane executes the present instruction."""
        mask = self.mask
        return mask if mask.shape[2] == 1 else as_mask(any_lane(mask)[..., None])

    def divide(self, chosen: Array) -> tuple[Group | None, Group | None]:
        """The group's lanes that are chosen, and the rest. One of the two is this object."""
        if chosen.size == 1:
            return (self, None) if chosen.item() else (None, self)
        inside = as_mask(chosen if self.lanes is EVERY else self.lanes & chosen)
        if inside is NONE:
            return None, self
        if inside is EVERY or (outside := as_mask(self.lanes > chosen)) is NONE:
            return self, None
        rest = Group(self.batch, outside, self.frame, self.registers.copy(), self.local.copy())
        rest.pc, rest.steps, rest.wait, rest.resume = self.pc, self.steps, self.wait, self.resume
        self.lanes = self.mask = inside
        return self, rest

    def absorb(self, other: Group) -> None:
        """Take in a group that is at the same position."""
        live = self.frame.code.is_live(self.pc)
        for registers in (self.registers, other.registers):
            for dead in [register for register in registers if not live(register)]:
                del registers[dead]
        self.registers = self.registers.blended(self.lanes, other.registers)
        self.local = self.local.blended(self.lanes, other.local)
        self.frame = _blended_frames(self.lanes, self.frame, other.frame)
        self.lanes = self.mask = as_mask(self.lanes | other.lanes)
        self.steps = max(self.steps, other.steps)


def _blended_frames(lanes: Array, ours: Frame, theirs: Frame) -> Frame:
    """Groups that made the same call at different times each left their caller's registers."""
    if ours is theirs or ours.caller is None or theirs.caller is None:
        return ours
    caller = replace(
        ours.caller,
        frame=_blended_frames(lanes, ours.caller.frame, theirs.caller.frame),
        registers=ours.caller.registers.blended(lanes, theirs.caller.registers),
    )
    return replace(ours, caller=caller)
