"""Stops loops that never end: by proof where there is one, else at the limit on steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ptxsplice.emulator import loops
from ptxsplice.emulator.batch import Batch
from ptxsplice.emulator.findings import DEADLOCK_KIND, Finding
from ptxsplice.emulator.group import Frame, Group
from ptxsplice.emulator.values import Array, Value, same
from ptxsplice.ir.model import Register
from ptxsplice.source import limits

_Groups = Callable[[], tuple[list[Group], list[Group]]]  # those that can run, and the others
_FIRST_LOOK = 64
_RUNAWAY = "runaway loop"


class _Thread(NamedTuple):
    """All that decides what a group does next, but for memory."""

    frame: Frame  # the very call, so that its callers' registers are the same too
    pc: int
    steps: int
    lanes: Array
    registers: dict[Register, Value]
    local: dict[int, Value]


class Watchdog:
    """Keeps the batch's state after 64, 128, 256, ... passes, and sees if it comes round again."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._limit = limits.STEPS.value
        self._passes = 0
        self._next_look = _FIRST_LOOK
        self._changes = -1
        self._kept: list[_Thread] = []
        self._looping: _Thread | None = None  # with only the registers that steer it

    def looped(self, group: Group, groups: _Groups) -> None:
        """A group has just jumped back."""
        self._passes += 1
        if group.steps > self._limit:
            detail = f"the warp has executed over {self._limit:,} instructions"
            hint = f"check the loop's bounds; or raise the limit with {limits.STEPS.variable}"
            raise Finding(_RUNAWAY, group.lanes, detail, hint=hint)
        if self._passes == self._next_look:
            self._keep(group, *groups())
        elif (self._looping and _is_like(group, self._looping)) or (
            self._changes == self._batch.changes and self._repeats(*groups())
        ):
            watch = self._batch.mbarrier_watch
            if not (watch and watch.unstick()):
                raise self._stuck(group)
            self._changes, self._looping = -1, None

    def _keep(self, group: Group, runnable: list[Group], blocked: list[Group]) -> None:
        self._next_look *= 2
        self._changes = self._batch.changes
        self._kept = [
            _Thread(g.frame, g.pc, g.steps, g.lanes, dict(g.registers), dict(g.local))
            for g in runnable + blocked
        ]
        self._looping, code = None, group.frame.code
        steering = loops.steering(code.function, group.pc)
        if steering is not None:
            live, numbers = code.is_live(group.pc), {register.index for register in steering}
            held = {r: v for r, v in group.registers.items() if r.index in numbers and live(r)}
            self._looping = _Thread(group.frame, group.pc, 0, group.lanes, held, {})

    def _repeats(self, runnable: list[Group], blocked: list[Group]) -> bool:
        """Whether all is as it was, though every group that can run has."""
        groups = runnable + blocked
        return len(groups) == len(self._kept) and all(
            (group.steps > kept.steps or group in blocked)
            and (len(group.registers), len(group.local)) == (len(kept.registers), len(kept.local))
            and _is_like(group, kept)
            for group, kept in zip(groups, self._kept, strict=True)
        )

    @staticmethod
    def _stuck(group: Group) -> Finding:
        if group.batch.polled:
            detail = "it waits for a change that no running thread will make"
            hint = (
                "check the arrival counts and phases, or who sets the flag; `sanitize` may say more"
            )
            what = f"deadlock in a {_RUNAWAY}"
            return Finding(what, group.lanes, detail, hint=hint, kind=DEADLOCK_KIND)
        detail = "all that steers it comes back to the same values, so it never ends"
        return Finding(_RUNAWAY, group.lanes, detail, hint="check the loop's condition")


def _is_like(group: Group, kept: _Thread) -> bool:
    return (
        (group.frame, group.pc) == (kept.frame, kept.pc)
        and same(group.lanes, kept.lanes)
        and all(same(group.registers[r], v, group.lanes) for r, v in kept.registers.items())
        and all(same(group.local[word], v, group.lanes) for word, v in kept.local.items())
    )
