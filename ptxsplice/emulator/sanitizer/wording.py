"""Says what a hazard is, and names its cure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ptxsplice.emulator.batch import Launch, coordinates
from ptxsplice.emulator.findings import at
from ptxsplice.emulator.sanitizer import events
from ptxsplice.emulator.sanitizer.clocks import Assumed
from ptxsplice.emulator.sanitizer.entries import Entries
from ptxsplice.emulator.sanitizer.events import SHARED, Channel, History, Role
from ptxsplice.emulator.sanitizer.hazards import Cause, Hazards
from ptxsplice.emulator.sanitizer.sites import Site, Sites
from ptxsplice.plan.device import Dim3
from ptxsplice.source import Span

_Event = TypeVar("_Event", bound=events.Sync)
_WARP_BARRIER = "bar.warp.sync (__syncwarp)"
_BLOCK_BARRIER = "bar.sync (__syncthreads, tl.debug_barrier)"
_CLUSTER_BARRIER = "barrier.cluster.arrive and .wait (cluster.sync)"
_EMPTY = "on an mbarrier at which every reader of the stage, in each block it fills, has arrived"
_VERBS = {
    Role.READ: ("reads", "read"),
    Role.STRONG_READ: ("reads", "read"),
    Role.STRONG_WRITE: ("atomically writes", "atomically wrote"),
    Role.WRITE: ("writes", "wrote"),
}


class Worded(NamedTuple):
    kind: str
    span: Span
    other: Span | None
    message: str
    hint: str


class _Side:
    """One of the two accesses."""

    def __init__(
        self, entries: Entries, row: int, launch: Launch, sites: Sites, history: History
    ) -> None:
        self.history = history
        self.site: Site = sites[entries.site[row]]
        self.line = self.site.line
        self.role = Role(entries.role[row])
        self.time, self.stamp = int(entries.time[row]), int(entries.stamp[row])
        self.address, self.memory = int(entries.address[row]), int(entries.memory[row])
        self.cluster, self.slot = int(entries.cluster[row]), int(entries.thread[row])
        self.column = int(entries.column[row])
        rank, self.index = divmod(self.slot, history.geometry.block_threads)
        self.block = _named(history.numbers[self.cluster - history.first, rank], launch.grid)
        self.thread = _named(self.index, launch.block)
        self.warp = self.index // 32

    @property
    def writes(self) -> bool:
        return self.role >= Role.STRONG_WRITE

    @property
    def channel(self) -> Channel | None:
        """None where an mbarrier tells of its end."""
        number = self.column // self.history.geometry.threads
        return Channel(number) if number < len(Channel) else None

    @property
    def noun(self) -> str:
        name = self.site.name
        if name.startswith("wgmma"):
            return "wgmma"
        if self.site.async_proxy:
            kind = "bulk tensor" if name.endswith("tensor") else "bulk"
            return f"{kind} {'reduction' if 'reduce' in name else 'copy'}"
        return name

    def own(self, array: np.ndarray) -> int:
        return at(array, (self.cluster - self.history.first, *divmod(self.slot, 32)))

    def events(self, kind: type[_Event], start: int, stop: int | None = None) -> Iterator[_Event]:
        """Those of its thread between two times."""
        for event in self.history.syncs:
            within = start < event.time and (stop is None or event.time < stop)
            if within and isinstance(event, kind) and self.own(event.lanes):
                yield event


def _named(number: int, extent: Dim3) -> tuple[int, ...]:
    return tuple(map(int, coordinates(np.array(number), extent)))


class Wording:
    def __init__(self, launch: Launch, sites: Sites, histories: Sequence[History]) -> None:
        self._launch = launch
        self._sites = sites
        self._histories = histories

    def of(self, hazards: Hazards, row: int, mending: Assumed | None) -> Worded:
        old, new = (
            _Side(side, row, self._launch, self._sites, self._histories[side.batch[row]])
            for side in (hazards.first, hazards.second)
        )
        cause = Cause(hazards.cause[row])
        if cause == Cause.UNFENCED:
            kind, what, detail, hint = self._unfenced(old, new)
        elif cause == Cause.READ_ONLY:
            kind, what, detail, hint = _read_only(old)
        elif cause != Cause.UNORDERED:
            kind, what, detail, hint = _lifetime(old, new, cause)
        elif old.site.asynchronous and not old.site.reads_map:
            kind, what, detail, hint = self._in_flight(old, new, mending)
        else:
            kind, what, detail, hint = _race(old, new, mending)
        memory = self._launch.memory.regions.get(new.memory)
        extents = memory.extents if memory else self._launch.shared_extents
        message = (
            f"{what} at line {new.line}, block {new.block}, thread {new.thread}: {detail} "
            f"({extents.describe(max(old.address, new.address))})"
        )
        other = None if cause == Cause.PEER_NOT_STARTED else old.site.instruction.span
        return Worded(kind, new.site.instruction.span, other, message, hint)

    def _unfenced(self, old: _Side, new: _Side) -> tuple[str, str, str, str]:
        if new.site.reads_map:
            detail = f"the copy uses a tensor map that line {old.line} wrote"
            hint = (
                "run fence.proxy.tensormap::generic.acquire on the map after it is published "
                "(tensormap.cp_fenceproxy), and before the copy"
            )
            return "missing_proxy_fence", "missing fence.proxy.tensormap", detail, hint
        fence = f"fence.proxy.async.{'shared::cta' if new.memory == SHARED else 'global'}"
        detail = (
            f"the {new.noun} {_VERBS[new.role][0]}, through the async proxy, what "
            f"{old.site.instruction.opcode.text} wrote at line {old.line}, with no such fence "
            "between them"
        )
        hint = (
            f"let each thread that writes run {fence} after its stores and before the barrier; "
            "neither a barrier nor wgmma.fence replaces it"
        )
        return "missing_proxy_fence", "missing fence.proxy.async", detail, hint

    def _in_flight(
        self, old: _Side, new: _Side, mending: Assumed | None
    ) -> tuple[str, str, str, str]:
        what = f"{_space(new)}-memory race"
        subject = f"the {new.noun}" if new.site.asynchronous else f"warp {new.warp}"
        verb = "overwrites" if new.writes else "reads"
        doing = f"may still be {'writing' if old.writes else 'reading'}"
        detail = f"{subject} {verb} what the {old.noun} of line {old.line} {doing}"
        if old.channel == Channel.PRODUCT:
            detail += f" in warp {old.warp}" + (f" of block {old.block}") * (old.block != new.block)
            return "wgmma_race", what, detail, _wgmma_cure(old, new, mending)
        if old.channel is None:
            detail += ", before its mbarrier's phase is seen to be complete"
            return "async_copy_race", what, detail, self._mbarrier_cure(old, new)
        waits = old.events(
            events.Complete, old.time, new.time if old.history is new.history else None
        )
        last = next((w for w in reversed(list(waits)) if w.channel == old.channel), None)
        if last and old.own(last.stamps) >= old.stamp:
            detail += (
                f": only its own thread {old.thread} has waited for it, at line {self._line(last)}"
            )
            hint = (
                f"a wait covers only the thread's own copies: after it, {_order(old, new, mending)}"
            )
        else:
            detail += ", and which has not been waited for"
            detail += f": the wait of line {self._line(last)} leaves it in flight" if last else ""
            hint = _wait_cure(old, new, last)
        return "async_copy_race", what, detail, hint

    def _mbarrier_cure(self, old: _Side, new: _Side) -> str:
        offset = next(o for o, column in old.history.mbarriers.items() if column == old.column)
        place = self._launch.shared_extents.describe(offset).partition(", which")[0]
        if new.site.asynchronous and new.writes:
            return f"let the refill wait {_EMPTY}"
        during = new.events(events.Phased, old.time, new.time) if old.cluster == new.cluster else ()
        passes = (event for event in during if isinstance(event, (events.Pass, events.StalePass)))
        if passed := [event for event in passes if event.barrier == offset]:
            return (
                f"the wait of line {self._line(passed[-1])} passed before these bytes counted: "
                "check its parity, and that expect_tx covers every copy of the phase"
            )
        return (
            f"wait on the copy's mbarrier ({place}) for the copy's own phase before line "
            f"{new.line}; a barrier alone does not wait for a copy"
        )

    def _line(self, event: events.Sync) -> int:
        return self._sites[event.site].line


def _space(side: _Side) -> str:
    return "shared" if side.memory == SHARED else "global"


def _barrier(old: _Side, new: _Side) -> str:
    """The narrowest that holds two threads of one cluster."""
    if old.block != new.block:
        return _CLUSTER_BARRIER
    return _WARP_BARRIER if old.warp == new.warp else _BLOCK_BARRIER


def _race(old: _Side, new: _Side, mending: Assumed | None) -> tuple[str, str, str, str]:
    space, earlier = _space(new), _VERBS[old.role][1]
    kind, what, subject, other = f"{space}_memory_race", f"{space}-memory race", "it", ""
    if old.block != new.block:
        what, other = f"{what} between blocks", f"thread {old.thread} of block {old.block}"
    elif old.warp == new.warp:
        what, other = f"{what} inside one warp", f"lane {old.index % 32}"
        subject, kind = f"lane {new.index % 32}", "warp_race"
    else:
        subject, other = f"warp {new.warp}", f"warp {old.warp}"
    verb = _VERBS[new.role][0]
    if new.site.asynchronous:
        subject, kind = (
            f"its {new.noun}",
            "wgmma_race" if new.noun == "wgmma" else "async_copy_race",
        )
    if old.site.is_mbarrier:
        earlier = "initialised as an mbarrier" if old.writes else "used as an mbarrier"
    if new.site.is_mbarrier or (new.role == Role.STRONG_READ and new.site.asynchronous):
        verb = "initialises as an mbarrier" if new.writes else "uses as an mbarrier"
    between = "nothing that orders" if mending or old.block != new.block else "no barrier between"
    detail = f"{subject} {verb} what {other} {earlier} at line {old.line}, with {between} them"
    if kind == "warp_race" and (old.site.volatile_data or new.site.volatile_data):
        hint = f"put {_WARP_BARRIER} between the two accesses: volatile does not keep lanes in step"
        return kind, what, detail, hint
    if old.site.strong and new.site.strong and not (old.site.is_mbarrier or new.site.is_mbarrier):
        return kind, what, detail, "".join(_mend(old, new, Assumed(wide_scopes=True)))
    hint = _order(old, new, mending)
    if not mending and Role.STRONG_WRITE in (old.role, new.role) and not new.site.asynchronous:
        hint += "; if the plain access is meant to overlap the atomic, make it atomic or volatile"
    return kind, what, detail, hint


def _order(old: _Side, new: _Side, mending: Assumed | None) -> str:
    if mending and any(mending):
        return "; and ".join(_mend(old, new, mending))
    if old.cluster != new.cluster:
        return (
            "nothing orders two blocks by itself: give each block its own addresses, use atomics, "
            "split the launch, or pass a flag with .release and .acquire at .gpu scope"
        )
    if old.time == new.time and old.history is new.history:
        return "give each thread its own address, let only one of them store, or use an atomic"
    hint = f"put {_barrier(old, new)} between the two accesses"
    if new.site.asynchronous and new.writes:
        return f"let the refill wait {_EMPTY}; or {hint}"
    if old.block == new.block and old.warp == new.warp:
        return f"{hint}; shfl, vote and running in step order no memory"
    return hint


def _mend(old: _Side, new: _Side, mending: Assumed) -> Iterator[str]:
    scope = "gpu" if old.cluster != new.cluster else "cluster" if old.block != new.block else "cta"
    fence = f"fence.acq_rel.{scope}" + " (__threadfence)" * (scope == "gpu")
    if mending.barrier_before:
        yield (
            "a release covers only what its own thread is ordered after: put a barrier "
            f"(__syncthreads, or __syncwarp in one warp) between line {old.line} and the fence, "
            "flag or arrival that speaks for it"
        )
    if mending.release:
        yield (
            f"nothing releases line {old.line}: put {fence} before the flag is set, or make that "
            "store or arrival a .release"
        )
    if mending.acquire:
        yield (
            f"nothing acquires for line {new.line}: put {fence} after the flag is read, or make "
            "that load an .acquire"
        )
    if mending.barrier_after:
        yield (
            "an acquire or a wait covers only its own thread: put a barrier (__syncthreads, or "
            f"__syncwarp in one warp) between it and line {new.line}"
        )
    if mending.wide_scopes:
        yield f"a fence or an atomic has too narrow a scope for these two threads: use .{scope}"


def _wgmma_cure(old: _Side, new: _Side, mending: Assumed | None) -> str:
    if old.block == new.block and old.warp == new.warp:
        return (
            f"commit the wgmma and wait for it before line {new.line}: wgmma.wait_group N leaves "
            "the N latest groups in flight"
        )
    if mending and any(mending):
        return _order(old, new, mending)
    return (
        "a warp's wgmma.wait_group covers only its own share: let every warp wait for this wgmma "
        "first, and only then meet at the barrier or arrive at the mbarrier that frees the tile"
    )


def _wait_cure(old: _Side, new: _Side, last: events.Complete | None) -> str:
    family = "cp.async" if old.channel == Channel.COPY else "cp.async.bulk"
    wait = f"{family}.wait_group{'.read' * (old.channel == Channel.BULK_READ)}"
    if any(old.events(events.ArriveAfterCopies, old.time)):
        return f"wait on the mbarrier of its cp.async.mbarrier.arrive before line {new.line}"
    if last:
        hint = (
            f"{wait} N counts only committed groups, and leaves the N latest in flight: put "
            f"{family}.commit_group before the wait, or lower N"
        )
    else:
        hint = f"let the thread that issues it run {family}.commit_group and {wait} first"
        hint += " (.read does not wait for the writes)" * (old.channel == Channel.BULK_WRITE)
    if old.cluster != new.cluster:
        return f"{hint}, and only then release the flag"
    met = last and any(new.events(events.Meet, last.time, new.time))
    return hint if met or old.slot == new.slot else f"{hint}, with {_barrier(old, new)} after that"


def _read_only(old: _Side) -> tuple[str, str, str, str]:
    detail = f"it reads what line {old.line} wrote in this launch, through a cache that stays stale"
    hint = "use an ordinary ld.global: drop __ldg, or `const __restrict__` from this pointer"
    return "read_only_load", "read-only load of written data", detail, hint


def _lifetime(old: _Side, new: _Side, cause: Cause) -> tuple[str, str, str, str]:
    if cause == Cause.EXITED:
        detail = f"its block exits at line {old.line} with no wait for it, and frees its memory"
        wait = "wait on its mbarrier"
        if new.channel is not None:
            wait = "run cp.async.bulk.commit_group and cp.async.bulk.wait_group.read 0"
        hint = f"{wait} before the block exits"
        return "exit_before_copy", f"{new.noun} that may outlast its block", detail, hint
    what = "access to the shared memory of a block of the cluster that may"
    if cause == Cause.PEER_NOT_STARTED:
        hint = f"let all blocks run {_CLUSTER_BARRIER} before the first remote access"
        return "peer_not_started", f"{what} not have started", "nothing says that it runs", hint
    detail = (
        f"block {old.block} exits at line {old.line}, and nothing makes it wait for this access"
    )
    hint = (
        f"let all blocks run {_CLUSTER_BARRIER} after the last remote access and before they exit"
    )
    return "peer_exited", f"{what} have exited", detail, hint
