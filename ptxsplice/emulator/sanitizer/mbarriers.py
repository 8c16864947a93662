"""Takes down what happens at mbarriers, and checks how they are set up and fed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.barriers import Mbarrier
from ptxsplice.emulator.clusters import OFFSET_MASK, RANK_SHIFT
from ptxsplice.emulator.findings import DEADLOCK_KIND, Finding, at, first, report
from ptxsplice.emulator.layout import Extents
from ptxsplice.emulator.sanitizer import events
from ptxsplice.emulator.sanitizer.sites import Site
from ptxsplice.emulator.sanitizer.trace import Trace
from ptxsplice.emulator.values import NONE, Array, as_mask, uniform

# Failed waits in a row while nothing changes. A loop that gives up only after millions is stuck.
_MOST_IDLE_WAITS = 1024
_NO_PHASE = uniform(0, np.int64)
_BYTES_HINT = (
    "give expect_tx exactly the bytes that the phase's copies bring (a box counts in full, even "
    "where it leaves its tensor), and see that each copy is issued and names this mbarrier"
)


class _Moment(NamedTuple):
    site: Site
    lanes: Array
    phase: Array


@dataclass(eq=False)
class _Watched:
    barrier: Mbarrier
    offset: int
    initialised: Site | None = None
    used: bool = False
    seen: Array = field(default_factory=lambda: _NO_PHASE)  # how many phases, by each thread
    latest: dict[str, _Moment] = field(default_factory=dict)  # expect, deliver and wait


class MbarrierWatch:
    def __init__(self, trace: Trace, extents: Extents) -> None:
        self._trace = trace
        self._extents = extents
        self._watched: dict[int, _Watched] = {}
        self._stale: set[Site] = (
            set()
        )  # waits for the wrong phase, which now pass once they are behind
        self._progress = self._idle = 0

    def initialise(self, barrier: Mbarrier, lanes: Array, count: Array) -> None:
        trace, watched = self._trace, self._of(barrier)
        earlier = watched.initialised
        # Triton repeats an init before any use, which changes nothing.
        changes = barrier.valid & (watched.used | (barrier.expected != count))
        if earlier and (twice := lanes & changes).any():
            detail = (
                f"the mbarrier that line {earlier.line} initialised is still valid, with no "
                f"mbarrier.inval since ({self._extents.describe(watched.offset)})"
            )
            hint = "run mbarrier.inval before the second init, or give that one a word of its own"
            what, other = "mbarrier initialised twice", earlier.instruction.span
            report(Finding(what, twice, detail, hint=hint, other=other))
        watched.initialised, watched.used, watched.latest = trace.site, False, {}
        watched.seen = watched.seen * ~lanes.any(axis=(1, 2), keepdims=True)
        trace.touch_mbarrier(watched.offset, lanes, initialises=True)
        trace.sync(events.Initialise, lanes, watched.offset, _NO_PHASE)

    def arrive(self, barrier: Mbarrier, lanes: Array) -> None:
        """An arrival, an expect_tx, or the bytes of a copy; before the mbarrier counts it."""
        trace, watched = self._trace, self._of(barrier)
        site, place = trace.site, (watched.offset, barrier.phase)
        watched.used, moment = True, _Moment(site, lanes, barrier.phase)
        if not site.is_mbarrier:
            column = trace.end_at(watched.offset, lanes)
            trace.touch_mbarrier(watched.offset, lanes, column=column)
            trace.sync(events.Deliver, lanes, *place, column)
            watched.latest["deliver"] = moment
            return
        trace.touch_mbarrier(watched.offset, lanes)
        if site.name.endswith("expect_tx"):
            watched.latest["expect"] = moment
        if site.name == "cp.async.mbarrier.arrive":
            trace.sync(events.ArriveAfterCopies, lanes, *place)
        else:
            arrives = site.name.startswith("mbarrier.arrive")
            trace.sync(events.Arrive, lanes, *place, arrives and not site.relaxed)

    def wait(self, barrier: Mbarrier, lanes: Array, passed: Array, progress: int) -> Array:
        """The lanes that go on. `progress` grows whenever anything in the batch changes."""
        trace, watched = self._trace, self._of(barrier)
        watched.used = True
        if passed is not NONE:
            trace.touch_mbarrier(watched.offset, passed)
            trace.sync(events.Pass, passed, watched.offset, barrier.phase)
            watched.seen = np.where(passed, barrier.phase, watched.seen)
        if trace.site in self._stale:
            stale = as_mask(lanes & (watched.seen < barrier.phase))
            trace.sync(events.StalePass, stale, watched.offset, barrier.phase)
            watched.seen = np.where(stale, barrier.phase, watched.seen)
            passed = as_mask(passed | stale)
        if (failed := as_mask(lanes & ~passed)) is not NONE:
            watched.latest["wait"] = _Moment(trace.site, failed, barrier.phase)
            self._progress, self._idle = progress, (self._idle + 1) * (progress == self._progress)
            if self._idle > _MOST_IDLE_WAITS and not self.unstick():
                detail = (
                    f"the mbarrier lacks {at(barrier.pending, first(failed))} of its arrivals, and "
                    f"nothing has changed in {_MOST_IDLE_WAITS:,} tries"
                )
                hint = "check the count that mbarrier.init gives, and the phase that is waited for"
                raise Finding("deadlock", failed, detail, hint=hint, kind=DEADLOCK_KIND)
        return passed

    def unstick(self) -> bool:
        """At a deadlock: let each wait go on for which a phase has gone by unseen.

        Here a copy lands at once, and so flips the parity before such a wait looks. On a GPU the
        wait mostly looks first, and passes too early. That is the outcome to be shown.
        """
        if self.unbalanced(ended=False):
            return False
        stale = len(self._stale)
        for watched in self._watched.values():
            if (wait := watched.latest.get("wait")) and wait.site not in self._stale:
                phase = watched.barrier.phase
                if (lanes := wait.lanes & (wait.phase == phase) & (watched.seen < phase)).any():
                    self._stale.add(wait.site)
                    self._idle = 0
                    report(self._wrong_phase(watched, wait, lanes))
        return len(self._stale) > stale

    def unbalanced(self, ended: bool) -> list[Finding]:
        """Those whose bytes do not add up, once the batch has ended or can go no further."""
        found = []
        for watched in self._watched.values():
            barrier, latest = watched.barrier, watched.latest
            # One that is armed for a turn that never comes, and that nobody waits for, is harmless.
            for name in ("wait", "deliver") if ended else ("wait",):
                if moment := latest.get(name):
                    wrong = barrier.valid & (barrier.bytes != 0) & (moment.phase == barrier.phase)
                    if name == "wait":
                        wrong &= (barrier.pending == 0) | (barrier.bytes < 0)
                    if (lanes := moment.lanes & wrong).any():
                        found.append(self._unbalanced(watched, moment.site, lanes))
                        break
        return found

    def _wrong_phase(self, watched: _Watched, wait: _Moment, lanes: Array) -> Finding:
        seen, phase = (at(each, first(lanes)) for each in (watched.seen, wait.phase))
        place = self._extents.describe(watched.offset)
        kind, span = "mbarrier_phase", wait.site.instruction.span
        if phase > seen + 1:
            detail = f"{phase - seen} phases have completed since the thread last waited ({place})"
            hint = (
                "arrivals ran ahead of this wait: check the parity of the wait that should have "
                "held them back, and the count that mbarrier.init gives"
            )
            what = "wait that misses a phase of an mbarrier"
            return Finding(what, lanes, detail, hint=hint, kind=kind, span=span)
        detail = (
            f"phase {seen} is the next that the thread must see, but it names parity "
            f"{phase % 2}: it passes too early, or hangs if the phase completes first ({place})"
        )
        hint = "wait for parity 0 first, and flip the parity each time this mbarrier is used again"
        what = "wait for the wrong phase of an mbarrier"
        return Finding(what, lanes, detail, hint=hint, kind=kind, span=span)

    def _unbalanced(self, watched: _Watched, site: Site, lanes: Array) -> Finding:
        missing = at(watched.barrier.bytes, first(lanes))
        expect = watched.latest.get("expect") or watched.latest.get("deliver")
        stated = f"line {expect.site.line}" if expect and "expect" in watched.latest else "anyone"
        if missing > 0:
            what = "mbarrier left waiting for bytes that never come"
            detail = f"{stated} expects {missing:,} bytes more than the copies bring"
        else:
            what = "mbarrier given more bytes than it expects"
            detail = f"the copies bring {-missing:,} bytes more than {stated} expects"
        detail += f" ({self._extents.describe(watched.offset)})"
        other = expect.site.instruction.span if expect else None
        kind, span = "mbarrier_bytes", site.instruction.span
        return Finding(what, lanes, detail, hint=_BYTES_HINT, kind=kind, span=span, other=other)

    def _of(self, barrier: Mbarrier) -> _Watched:
        address = barrier.address
        if address not in self._watched:
            start = (address >> RANK_SHIFT) * self._trace.history.geometry.block_bytes
            self._watched[address] = _Watched(barrier, start + (address & OFFSET_MASK))
        return self._watched[address]
