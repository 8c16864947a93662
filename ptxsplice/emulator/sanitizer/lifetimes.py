"""A block's shared memory exists only from its start to its exit.

Its peers must know that it does, and it must outlast the bulk copies that use it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ptxsplice.emulator.sanitizer import entries as tables
from ptxsplice.emulator.sanitizer.causality import Barriers, Causality, Questions
from ptxsplice.emulator.sanitizer.clocks import Assumed
from ptxsplice.emulator.sanitizer.entries import Entries, Part
from ptxsplice.emulator.sanitizer.events import Channel, Geometry, History
from ptxsplice.emulator.sanitizer.hazards import Cause, Hazards
from ptxsplice.emulator.values import NONE, Array, as_mask

_WINDOW_ROWS = 1 << 18
_BULK = (Channel.BULK_READ, Channel.BULK_WRITE)


def hazards(
    history: History, parts: Sequence[Part], barriers: Barriers, exits: Array | None
) -> Iterator[Hazards]:
    """`exits` has the site at which each [cluster, rank] ended; None if the batch did not end.

    The history must close with a meeting of each block's threads, since a block lives as long as
    any of them.
    """
    uses = _uses(history, parts)
    if uses is None:
        return
    geometry = history.geometry
    owner = uses.address // geometry.block_bytes
    remote = owner != uses.thread // geometry.block_threads
    # A thread that knows of a peer once, knows of it from then on.
    pairs = (uses.cluster.astype(np.int64) * geometry.threads + uses.thread) * 16 + owner
    firsts = np.flatnonzero(remote)[np.unique(pairs[remote], return_index=True)[1]]
    early = firsts[~Barriers(history).answer(_started(uses.take(firsts), geometry))]
    yield from _against(uses, uses, early, Cause.PEER_NOT_STARTED)
    if exits is not None:
        leader = (owner * geometry.block_threads).astype(np.int32)
        ending = uses._replace(
            site=exits[uses.cluster - history.first, owner],
            thread=leader,
            time=np.full_like(leader, history.syncs[-1].time),
        )
        late = ~barriers.answer(_over(ending, uses, geometry))
        yield from _against(ending, uses, np.flatnonzero(late & remote), Cause.PEER_EXITED)
        yield from _against(ending, uses, np.flatnonzero(late & ~remote), Cause.EXITED)


def with_flags(found: Hazards, causality: Causality, geometry: Geometry) -> Hazards:
    """Those that flags do not settle either, such as a grid's barrier. Timing needs no fence."""
    if not causality.watched or not len(found.cause):
        return found
    both = zip(
        _started(found.second, geometry), _over(found.first, found.second, geometry), strict=True
    )
    questions = Questions(
        *(np.where(found.cause == Cause.PEER_NOT_STARTED, *pair) for pair in both)
    )
    unfenced = Assumed(wide_scopes=True, acquire=True, release=True)
    return found.take(~causality.answer(questions, unfenced))


def _started(uses: Entries, geometry: Geometry) -> Questions:
    leader = uses.address // geometry.block_bytes * geometry.block_threads
    column = Channel.REACHED * geometry.threads + leader
    asker = uses.batch, uses.cluster, uses.thread, uses.time
    return Questions(*asker, uses.cluster, column, np.ones_like(uses.stamp))


def _over(ending: Entries, uses: Entries, geometry: Geometry) -> Questions:
    at_once = uses.column < Channel.PRODUCT * geometry.threads
    column = np.where(at_once, Channel.REACHED * geometry.threads + uses.thread, uses.column)
    asker = ending.batch, ending.cluster, ending.thread, ending.time
    return Questions(*asker, uses.cluster, column, uses.stamp)


def _uses(history: History, parts: Sequence[Part]) -> Entries | None:
    """The bulk copies and the remote accesses: one entry for each thread, time and block used."""
    geometry, chosen = history.geometry, []
    for part in parts:
        if part.access.channel in _BULK:
            chosen.append(part)
        elif geometry.cluster_blocks > 1:
            owner = part.access.offsets // geometry.block_bytes
            mask = as_mask(part.mask & (owner != part.access.threads // geometry.block_threads))
            chosen += [part._replace(mask=mask)] * (mask is not NONE)
    found = []
    for entries in tables.windows(map(_first_piece, chosen), [_WINDOW_ROWS]):
        owner = entries.address // geometry.block_bytes
        keys = np.stack([entries.time, entries.cluster, entries.thread, owner])
        found.append(entries.take(np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))))
    return tables.concatenated(found) if found else None


def _first_piece(part: Part) -> Part:
    """All pieces of a bulk copy lie in one block."""
    if part.access.channel not in _BULK:
        return part
    return part._replace(mask=part.mask & (np.arange(part.access.offsets.shape[2]) == 0))


def _against(first: Entries, second: Entries, rows: Array, cause: Cause) -> Iterator[Hazards]:
    if count := len(rows):
        yield Hazards(first.take(rows), second.take(rows), np.full(count, cause), np.ones(count))
