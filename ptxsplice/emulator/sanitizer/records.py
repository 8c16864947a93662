"""Runs one batch under a trace, and keeps what the verdict on its launch will need."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ptxsplice.emulator import findings
from ptxsplice.emulator.batch import Launch
from ptxsplice.emulator.clusters import ClusterExtents
from ptxsplice.emulator.findings import Finding, Undefined
from ptxsplice.emulator.memory.journal import Journal
from ptxsplice.emulator.sanitizer import contested, lifetimes, prefixes
from ptxsplice.emulator.sanitizer.batches import TracedBatch
from ptxsplice.emulator.sanitizer.causality import Barriers
from ptxsplice.emulator.sanitizer.entries import Part
from ptxsplice.emulator.sanitizer.events import SHARED, Access, Geometry, History
from ptxsplice.emulator.sanitizer.hazards import Hazards, Judge, alike_in_shared
from ptxsplice.emulator.sanitizer.reporting import Reporter, SanitizerFinding
from ptxsplice.emulator.sanitizer.sites import Sites
from ptxsplice.emulator.sanitizer.trace import Doubt, Trace
from ptxsplice.emulator.scheduler import Scheduler
from ptxsplice.emulator.steps import Steps
from ptxsplice.emulator.values import EVERY, NONE, Array, Suspect
from ptxsplice.source import Fault, Span

Doubts = Mapping[int, Sequence[Doubt]]  # by time


@dataclass(eq=False)
class Record:
    history: History
    findings: list[SanitizerFinding] = field(default_factory=list)  # that need no more than a look
    stopped: bool = False  # by the last of them
    hasty: bool = False  # machine code may have run a part of it
    printed: list[str] = field(default_factory=list)
    hazards: list[Hazards] = field(default_factory=list)  # in shared memory, before flags count
    models: Array | None = None  # for each cluster, the one whose shared hazards stand for its own
    accesses: dict[int, list[Access]] = field(default_factory=dict)  # to buffers that it writes
    written: set[int] = field(default_factory=set)
    dropped: set[int] = field(default_factory=set)  # buffers that it read, and has no record of
    used: set[Suspect] = field(default_factory=set)  # of the doubts that it was run with


def geometry_of(launch: Launch) -> Geometry:
    extents = launch.shared_extents
    stride = extents.stride if isinstance(extents, ClusterExtents) else extents.end + 1
    return Geometry(32 * launch.block_warps, launch.cluster_blocks, stride)


@dataclass(frozen=True)
class Recorder:
    launch: Launch
    steps: Steps
    sites: Sites
    allow: Sequence[int | str]
    kept: frozenset[int] = frozenset()  # buffers whose reads are kept though a batch writes none

    @cached_property
    def reporter(self) -> Reporter:
        entry = self.launch.program.entry
        modules = [entry.module, *(code.function.module for code in self.steps)]
        return Reporter(entry.name, modules, self.allow)

    def history(self, first: int, clusters: Sequence[int]) -> History:
        ranks = np.arange(self.launch.cluster_blocks)
        numbers = self.launch.block_numbers(np.array(clusters, np.int64).reshape(-1, 1), ranks)
        return History(geometry_of(self.launch), first, numbers)

    def record(
        self,
        index: int,
        first: int,
        clusters: Sequence[int],
        tick: Callable[[int], None],
        doubts: Doubts | None = None,
        journal: Journal | None = None,
    ) -> Record:
        """With `doubts`, the batch has run before, and only their use is to be seen."""
        record = Record(self.history(first, clusters))
        trace = Trace(record.history, self.sites, self.kept, doubts)
        batch = TracedBatch(self.launch, clusters, trace, self.sites, journal)
        self._run(batch, record, tick)
        if trace.doubts is None:
            self._judge_shared(index, batch, record)
            keep = trace.written | self.kept
            record.accesses = {m: a for m, a in trace.accesses.items() if m in keep - {SHARED}}
            record.written, record.dropped = trace.written, trace.dropped | {*trace.accesses} - keep
        else:  # a read that did not come again cannot be cleared
            record.used |= {doubt.suspect for left in trace.doubts.values() for doubt in left}
        return record

    def _run(self, batch: TracedBatch, record: Record, tick: Callable[[int], None]) -> None:
        heard: dict[tuple[str, Span, Span | None], tuple[str, str, list[int]]] = {}

        def hear(finding: Finding) -> None:
            origins = finding.origins if isinstance(finding, Undefined) else ()
            if suspects := {origin for origin in origins if isinstance(origin, Suspect)}:
                record.used |= suspects
                return
            key = finding.kind, finding.span or batch.span, finding.other
            if key not in heard:
                heard[key] = batch.describe(finding, key[1]), finding.hint, []
            blocks, warps, lanes = finding.lanes.shape[:3]
            spread = (batch.shape[0] // blocks) * (batch.shape[1] // warps) * max(1, 32 // lanes)
            heard[key][2].append(int(np.count_nonzero(finding.lanes)) * spread)

        try:
            with findings.listening(hear):
                Scheduler(batch, self.steps, tick).run()
        except Fault:
            if batch.dead_end is None:
                raise
            record.stopped = True
        end = batch.dead_end.kind if batch.dead_end else None
        # A wait that runs out of tries mostly traps.
        waited = end in (None, findings.DEADLOCK_KIND, "trap")
        unbalanced = batch.mbarrier_watch.unbalanced(ended=end is None) if waited else []
        for finding in unbalanced:
            hear(finding)
        if batch.dead_end and not (unbalanced and end == findings.DEADLOCK_KIND):
            hear(batch.dead_end)
        record.printed, record.hasty = batch.printed, self.launch.program.has_stretches
        record.findings = [
            self.reporter.finding(*key, message, hint, sum(counts))
            for key, (message, hint, counts) in heard.items()
        ]
        if record.stopped:  # no line can be allowed to do that
            record.findings[-1] = replace(record.findings[-1], allowed=False)

    def _judge_shared(self, index: int, batch: TracedBatch, record: Record) -> None:
        history, accesses = record.history, batch.trace.accesses[SHARED]
        if not accesses:
            return
        batch.trace.meet(-1, EVERY, NONE, NONE)
        barriers = Barriers(history)
        record.models = alike_in_shared(history, accesses, barriers)
        models, members = np.unique(record.models, return_counts=True)
        parts = [Part(index, history, access, models, access.mask) for access in accesses]
        judge = Judge(self.sites, history.geometry)

        def hazards(chosen: Sequence[Part], order: Barriers) -> Iterator[Hazards]:
            sifted = contested.in_shared(chosen, history, self.sites) if len(models) > 1 else chosen
            return judge.hazards(sifted, order.answer)

        fewer = prefixes.shortened(parts, history)
        if fewer is None:
            found = list(hazards(parts, barriers))
        elif next(hazards(fewer, barriers), None) is None:
            found = []
        else:  # their counts, and the reads to be doubted, need every cluster's own accesses
            barriers = Barriers(history)
            found = list(hazards(parts, barriers))
        exits = None if record.stopped else batch.last_exits
        found += lifetimes.hazards(history, parts, barriers, exits)
        for each in found:
            model = np.searchsorted(models, each.second.cluster - history.first)
            record.hazards.append(each._replace(weight=each.weight * members[model]))
