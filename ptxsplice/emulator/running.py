"""An ordinary run of a launch: it stops at its first fault."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from ptxsplice.emulator import findings, grid
from ptxsplice.emulator.batch import Batch, Launch
from ptxsplice.emulator.memory.journal import Journal
from ptxsplice.emulator.scheduler import Scheduler
from ptxsplice.emulator.steps import Steps
from ptxsplice.source import Fault


def run(launch: Launch, steps: Steps, cores: int, allow: Sequence[int | str]) -> None:
    """A race counts only if it is not allowed, and a racing read only if its value is used.

    Neither is known when the race is found, so the batch is then run again under the sanitizer.
    """
    appealable = {findings.RACE_KIND, *findings.UNDEFINED_KINDS * bool(allow)}
    shares = launch.warps > 1 and launch.program.shared.static_bytes + launch.dynamic_bytes > 0
    may_appeal = launch.checks and (shares or bool(allow))
    appeals = None

    def work(part: grid.Part, tick: Callable[[int], None]) -> None:
        nonlocal appeals
        journal = Journal() if may_appeal else None
        own = replace(launch, memory=journal.watching(launch.memory)) if journal else launch
        batch = Batch(own, part.clusters)
        batch.journal = journal
        try:
            Scheduler(batch, steps, tick).run()
        except Fault as fault:
            if fault.kind not in appealable or journal is None or not _repeatable(steps):
                raise
            from ptxsplice.emulator.sanitizer.appeals import Appeals  # seldom needed

            appeals = appeals or Appeals(launch, allow)
            batch.printed = appeals.run(part.clusters, journal, tick, fault).printed
        finally:
            if batch.printed:  # what led up to a fault is wanted most
                print(*batch.printed, sep="", end="", file=sys.stderr, flush=True)

    grid.each_batch(launch, cores, work)


def _repeatable(steps: Steps) -> bool:
    """Surfaces have no journal, so one that is both read and written cannot be put back."""
    names = {step.operation.name for function in steps.values() for step in function}
    return "sured" not in names and not {"suld", "sust"} <= names
