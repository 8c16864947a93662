"""From the records of a launch's batches to its findings, and the reads that they depend on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.sanitizer import contested, cures, lifetimes
from ptxsplice.emulator.sanitizer.causality import Barriers, Causality, Questions
from ptxsplice.emulator.sanitizer.entries import Entries, Part
from ptxsplice.emulator.sanitizer.events import SHARED, Role
from ptxsplice.emulator.sanitizer.hazards import Cause, Hazards, Judge, joined_hazards
from ptxsplice.emulator.sanitizer.records import Record, Recorder, geometry_of
from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding
from ptxsplice.emulator.sanitizer.trace import Doubt
from ptxsplice.emulator.sanitizer.wording import Wording
from ptxsplice.emulator.values import Array, Suspect


class Verdict(NamedTuple):
    # Each with what must be used for it to count: None where it counts anyway.
    races: list[tuple[SanitizerFinding, Suspect | None]]
    doubts: dict[int, dict[int, list[Doubt]]]  # by batch and time

    def findings(self, records: Sequence[Record]) -> list[SanitizerFinding]:
        """With the records of the last run: that with the doubts, if there are any."""
        used = {None}.union(*(record.used for record in records))
        races = [finding for finding, suspect in self.races if suspect in used]
        return races + [finding for record in records for finding in record.findings]


def unrecorded(records: Sequence[Record]) -> frozenset[int]:
    """Buffers that one batch writes, and whose reads another did not keep."""
    written = set[int]().union(*(record.written for record in records)) - {SHARED}
    return frozenset(written & set[int]().union(*(record.dropped for record in records)))


def verdict(recorder: Recorder, records: Sequence[Record]) -> Verdict:
    sites, geometry = recorder.sites, geometry_of(recorder.launch)
    judge, histories = Judge(sites, geometry), [record.history for record in records]
    found = [each for record in records for each in record.hazards]
    found += _in_buffers(recorder, records, judge)
    if not found:
        return Verdict([], {})
    hazards, causality = joined_hazards(found), Causality(histories, sites)
    of_order = hazards.cause <= Cause.UNORDERED
    unordered = judge.with_flags(hazards.take(of_order), causality)
    hazards = joined_hazards(
        [unordered, lifetimes.with_flags(hazards.take(~of_order), causality, geometry)]
    )
    groups = list(_by_lines(hazards, recorder, judge))
    if not groups:
        return Verdict([], {})
    samples = hazards.take(np.array([rows[0] for rows in groups]))
    mendings = cures.mendings(samples, judge, causality)
    wording = Wording(recorder.launch, sites, histories)
    result = Verdict([], {})
    for index, rows in enumerate(groups):
        what = wording.of(samples, index, mendings[index])
        finding = recorder.reporter.finding(*what, round(hazards.weight[rows].sum()))
        group, suspect = hazards.take(rows), None
        reads = _reads(group, recorder)
        if reads is not None and not finding.allowed:
            suspect = Suspect(
                f"the race of lines {finding.line} and {finding.other_line} ({index})"
            )
            _doubt(result.doubts, suspect, group, reads, records)
        result.races.append((finding, suspect))
    return result


def _in_buffers(recorder: Recorder, records: Sequence[Record], judge: Judge) -> Iterator[Hazards]:
    for memory in sorted(set[int]().union(*(record.written for record in records)) - {SHARED}):
        parts = [
            Part(index, record.history, access, None, access.mask)
            for index, record in enumerate(records)
            for access in record.accesses.get(memory, ())
        ]
        size = len(recorder.launch.memory.regions[memory].data)
        barriers = [Barriers(record.history) for record in records]

        def answer(questions: Questions, barriers: list[Barriers] = barriers) -> Array:
            known = np.zeros(len(questions.time), bool)
            for batch in np.flatnonzero(np.bincount(questions.batch)).tolist():
                rows = np.flatnonzero(questions.batch == batch)
                known[rows] = barriers[batch].answer(questions.take(rows))
            return known

        yield from judge.hazards(contested.in_buffer(parts, size, recorder.sites), answer)


def _by_lines(hazards: Hazards, recorder: Recorder, judge: Judge) -> Iterator[Array]:
    """The rows of each finding, in the order in which they occur. The first row is the earliest of
    those whose threads are furthest apart, since their cure serves the others too."""
    first, second, sites = hazards.first, hazards.second, recorder.sites
    lines = sites.column("line") + (sites.column("module") << 24)
    sides = lines[first.site], lines[second.site]
    shared = first.memory == SHARED
    keys = np.stack([hazards.cause, shared, np.minimum(*sides), np.maximum(*sides)])
    apart = judge.distance(first, second) * 2 + (first.thread >> 5 != second.thread >> 5)
    order = np.lexsort([second.thread, second.time, second.batch, -apart, *keys])
    starts = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0))
    groups = np.split(order, starts[1:]) if len(order) else []
    moments = second.batch.astype(np.int64) << 32 | second.time
    moments[hazards.cause >= Cause.PEER_EXITED] += 1 << 62  # these happen at the end
    yield from sorted(groups, key=lambda rows: (moments[rows].min(), first.time[rows[0]]))


def _reads(group: Hazards, recorder: Recorder) -> Array | None:
    """Whether each pair's first side is the read. None unless all have one that may go unused."""
    droppable = recorder.sites.column("fills_registers")
    first, second = (
        (side.role <= Role.STRONG_READ) & droppable[side.site]
        for side in (group.first, group.second)
    )
    # A read from a block that is gone is a fault, whatever becomes of its value.
    return first if (first | second).all() and group.cause[0] <= Cause.UNORDERED else None


def _doubt(
    doubts: dict[int, dict[int, list[Doubt]]],
    suspect: Suspect,
    group: Hazards,
    reads_first: Array,
    records: Sequence[Record],
) -> None:
    first, second = group.first, group.second
    read = Entries(*(np.where(reads_first, *sides) for sides in zip(first, second, strict=True)))
    start = np.maximum(first.address, second.address)
    stop = np.minimum(first.address + first.size, second.address + second.size)
    moments = read.batch.astype(np.int64) << 32 | read.time
    order = np.argsort(moments, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(moments[order])) + 1):
        batch, time, site, memory = (int(column[rows[0]]) for column in read[:4])
        record = records[batch]
        standing = record.models if memory == SHARED else np.arange(record.history.clusters)
        models, model = np.unique(read.cluster[rows] - record.history.first, return_inverse=True)
        place = read.item[rows], start[rows], (stop - start)[rows]
        doubt = Doubt(site, suspect, models[:, None] == standing, model, *place)
        doubts.setdefault(batch, {}).setdefault(time, []).append(doubt)
