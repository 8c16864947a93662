"""One ordinary run of a plan that notes which blocks wrote what, so that any can be run again."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator import grid
from ptxsplice.emulator.batch import Batch, Launch
from ptxsplice.emulator.device import CpuDevice
from ptxsplice.emulator.memory.regions import SLOT_BITS, DeviceMemory, Region, common_bytes
from ptxsplice.emulator.scheduler import Scheduler
from ptxsplice.emulator.steps import Steps
from ptxsplice.emulator.translation import Translation
from ptxsplice.emulator.values import Array, Value, bits_of
from ptxsplice.ir.model import Function
from ptxsplice.plan import Image, Plan, values
from ptxsplice.plan.device import Device
from ptxsplice.provenance.names import Named, Names
from ptxsplice.provenance.recording.instrument import record, recording_translation
from ptxsplice.provenance.tape import STORED, Tape
from ptxsplice.session.rounds import Session
from ptxsplice.source import Fault, Unsupported

_BATCH_BYTES = 48 << 20  # of a tape, up to which it may hold several blocks
_BATCH_THREADS = 1 << 12
_FIRST_BATCH_THREADS = 128  # before the size of a block's tape is known
_MOST_GRID_THREADS = 1 << 15  # of a launch whose blocks can only be recorded all together
_ROW_SHIFT = 44


class Spans(NamedTuple):
    """The ranges of addresses that each cluster of a launch wrote."""

    clusters: Array
    starts: Array
    ends: Array

    def writers(self, addresses: Array) -> list[int]:
        ordered = np.sort(addresses, axis=None)
        hit = np.searchsorted(ordered, self.starts) < np.searchsorted(ordered, self.ends)
        return sorted(set(self.clusters[hit].tolist()))


@dataclass(eq=False)
class Ran:
    launch: Launch
    spans: Spans
    before: dict[int, Array]  # by slot: what the regions that it wrote had held
    reads_surfaces: bool
    writes_surfaces: bool
    cluster_bytes: int = 0  # of the largest tape so far, for each of its clusters

    def __post_init__(self) -> None:
        self._starts, self._ends = np.sort(self.spans.starts), np.sort(self.spans.ends)

    def write_counts(self, addresses: Array) -> Array:
        """How many clusters wrote each byte."""
        begun = np.searchsorted(self._starts, addresses, side="right")
        return np.asarray(begun - np.searchsorted(self._ends, addresses, side="right"))

    @property
    def inseparable(self) -> bool:
        """Whether its blocks may pass values to each other."""
        return bool(self.launch.workspace or self.launch.program.signal)


class _LoggedRegion(Region):
    def __init__(
        self, region: Region, log: dict[tuple[int, int], list[Array]], rows: Array
    ) -> None:
        vars(self).update(vars(region))
        self._log, self._rows = log, rows

    def store(self, offsets: Array, value: Value, mask: Array) -> None:
        super().store(offsets, value, mask)
        self._note(offsets, bits_of(value).itemsize * bits_of(value).shape[3], mask)

    def note_update(self, offsets: Array, size: int, mask: Array) -> None:
        self._note(offsets, size, mask)

    def _note(self, offsets: Array, size: int, mask: Array) -> None:
        keys, lanes = np.broadcast_arrays(offsets + self._rows, mask)
        self._log.setdefault((self.base, size), []).append(keys[lanes])


def _spans(log: dict[tuple[int, int], list[Array]], clusters: Sequence[int]) -> Array:
    """[3, span]. The spans of one cluster do not overlap."""
    found = [np.zeros((3, 0), np.int64)]
    for base in {base for base, _ in log}:
        sized = [(np.concatenate(keys), size) for (b, size), keys in log.items() if b == base]
        starts = np.sort(np.concatenate([keys for keys, _ in sized]))
        ends = np.sort(np.concatenate([keys + size for keys, size in sized]))
        if starts.size:
            gaps = starts[1:] > ends[:-1]
            starts, ends = starts[np.append(True, gaps)], ends[np.append(gaps, True)]
            rows = starts >> _ROW_SHIFT
            shift = base - (rows << _ROW_SHIFT)
            found.append(np.stack([np.array(clusters)[rows], starts + shift, ends + shift]))
    return np.hstack(found)


class _LoggingDevice(CpuDevice):
    def __init__(self, model: str | None, checks: bool | None) -> None:
        super().__init__(model, checks=checks)
        self.ran: list[Ran] = []
        self._copies: dict[int, Array] = {}  # of regions, as they are now

    def _execute(self, launch: Launch, steps: Steps) -> None:
        for slot, region in launch.memory.regions.items():
            if region.space == "global" and slot not in self._copies:
                self._copies[slot] = region.data[: region.extents.end].copy()

        def work(part: grid.Part, tick: Callable[[int], None]) -> Array:
            log: dict[tuple[int, int], list[Array]] = {}
            rows = np.arange(len(part.clusters)).reshape(-1, 1, 1) << _ROW_SHIFT
            view = DeviceMemory()
            view.regions = {
                s: _LoggedRegion(r, log, rows) for s, r in launch.memory.regions.items()
            }
            Scheduler(Batch(replace(launch, memory=view), part.clusters), steps, tick).run()
            return _spans(log, part.clusters)

        spans = Spans(*np.hstack(grid.each_batch(launch, self._workers, work)))
        slots = set((spans.starts >> SLOT_BITS).tolist()) & self._copies.keys()
        before = {slot: self._copies.pop(slot) for slot in slots}
        names = {step.operation.name for function in steps.values() for step in function}
        self.ran.append(
            Ran(launch, spans, before, "suld" in names, bool(names & {"sust", "sured"}))
        )


class _LoggedSession(Session):
    def __init__(self, plan: Plan, model: str | None, checks: bool | None) -> None:
        self.logging = _LoggingDevice(model, checks)
        super().__init__(plan, model=model)

    def _open_device(self, backend: str, model: str | None, fuse: bool) -> Device:
        super()._open_device(backend, model, fuse).close()  # which admits the plan
        return self.logging

    def named(self) -> list[Named]:
        memories = dict.fromkeys((*self.plan.memories, *self.plan.outputs))
        return [
            Named(each.name, each.dtype, each.extents, self._start_of(each))
            for each in memories
            if not isinstance(each, Image)
        ]


class History:
    def __init__(self, plan: Plan, model: str | None = None) -> None:
        self.plan = plan
        model = plan.model if model is None else values.text(model, "model").lower()
        try:
            self._run(model, None)
        except Fault:
            # Only an ordinary run knows whether a race is harmless, or allowed by the plan.
            with Session(plan, model=model) as session:
                session.launch()
            self._run(model, False)
        self._translations: dict[Function, Translation] = {}

    def _run(self, model: str | None, checks: bool | None) -> None:
        with _LoggedSession(self.plan, model, checks) as session:
            session.launch()
            self.result, self.launches = session.result(), session.logging.ran
            self._regions = self.launches[-1].launch.memory.regions if self.launches else {}
            self.names = Names(session.named(), self._regions.values())

    def data(self, slot: int, launch: int) -> Array:
        """A region's bytes before a launch, which may be one past the last."""
        later = (ran.before[slot] for ran in self.launches[launch:] if slot in ran.before)
        return next(later, self._regions[slot].data)

    def bits(self, addresses: Array, size: int, launch: int) -> Array:
        """Items of some size, before a launch."""
        found = np.zeros((addresses.size, size), np.uint8)
        for slot in set((addresses >> SLOT_BITS).tolist()):
            own = addresses >> SLOT_BITS == slot
            offsets = addresses[own] - self._regions[slot].base
            found[own] = self.data(slot, launch)[offsets[:, None] + np.arange(size)]
        return found.view(f"u{size}")[:, 0]

    def last_writes(self, addresses: Array, before: int) -> Iterator[tuple[int, Array]]:
        """Each launch that was the last to write some of the bytes, and their places."""
        left = np.arange(addresses.size)
        for index in reversed(range(before)):
            written = self.launches[index].write_counts(addresses[left]) > 0
            if written.any():
                yield index, left[written]
                left = left[~written]

    def batch_size(self, index: int) -> int:
        """How many clusters one tape should hold."""
        ran = self.launches[index]
        if ran.inseparable:
            return len(ran.launch.clusters)
        if not ran.cluster_bytes:
            return max(1, _FIRST_BATCH_THREADS // (32 * ran.launch.warps))
        threads = _BATCH_THREADS // (32 * ran.launch.warps)
        return max(1, min(threads, _BATCH_BYTES // ran.cluster_bytes))

    def tapes(self, index: int, clusters: Sequence[int]) -> Iterator[Tape]:
        """Of some clusters of a launch, a few at a time."""
        clusters = list(clusters)
        while clusters:
            size = self.batch_size(index)
            yield self.tape(index, clusters[:size])
            del clusters[:size]

    def tape(self, index: int, clusters: Sequence[int]) -> Tape:
        """It holds the whole grid where the blocks cannot run apart."""
        ran = self.launches[index]
        launch, program = ran.launch, ran.launch.program
        if ran.inseparable:
            clusters = launch.clusters
            _require_small(launch)
        if ran.reads_surfaces and any(each.writes_surfaces for each in self.launches):
            message = "values cannot be followed through a surface that is written and read"
            raise Unsupported(message, program.entry.span, hint="pass them through a buffer")
        if program.entry not in self._translations:
            made = recording_translation(program.entry, program.symbols, program.model)
            self._translations[program.entry] = made
        translation, memory = self._translations[program.entry], DeviceMemory()
        for slot, region in self._regions.items():
            data = held = self.data(slot, index)
            if held is not region.data:
                data = common_bytes(region.data.size - 1, region.name)
                data[: held.size] = held
            memory.regions[slot] = Region(
                region.name, region.base, data, region.extents, region.space
            )
        with _repeatable(launch):
            tape = record(replace(launch, memory=memory), index, translation, clusters)
        self._require_same(tape)
        ran.cluster_bytes = max(ran.cluster_bytes, 1, tape.size // len(clusters))
        return tape

    def overruled(self, tape: Tape) -> Array:
        """Which of the bytes that a tape stored were something else after the whole launch."""
        written = tape.written
        after = self.bits(written.addresses, 1, tape.launch + 1)
        return np.asarray((written.data != after) & (written.how == STORED))

    def _require_same(self, tape: Tape) -> None:
        ran = self.launches[tape.launch]
        differing = tape.written.addresses[self.overruled(tape)]
        if (alone := differing[ran.write_counts(differing) < 2]).size:
            raise Unsupported(
                f"block {tape.place(0)[0]} gives {self.names.element(int(alone[0]))} another value "
                "when it runs alone, so it depends on the other blocks",
                ran.launch.program.entry.span,
                hint="`ptxsplice sanitize` finds races between blocks",
            )


def _require_small(launch: Launch) -> None:
    threads = math.prod(launch.grid) * math.prod(launch.block)
    if threads > _MOST_GRID_THREADS:
        raise Unsupported(
            f"the blocks of this launch may pass values to each other, so they can only be "
            f"followed all together, and {threads:,} threads are too many for that",
            launch.program.signal or launch.program.entry.span,
            hint=f"use inputs that need at most {_MOST_GRID_THREADS:,} threads",
        )


@contextlib.contextmanager
def _repeatable(launch: Launch) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise Unsupported(
            f"a block that ran in the whole grid cannot be run again alone: {fault.message}",
            launch.program.entry.span,
            hint="`ptxsplice sanitize` finds races between blocks",
        ) from None
