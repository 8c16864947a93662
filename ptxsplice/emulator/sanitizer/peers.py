"""A block's shared memory exists only from its start to its exit. Its peers must know that."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptxsplice.emulator.sanitizer import entries as tables
from ptxsplice.emulator.sanitizer.causality import Barriers, Questions, joined_questions
from ptxsplice.emulator.sanitizer.entries import Entries, Part
from ptxsplice.emulator.sanitizer.events import Channel, History
from ptxsplice.emulator.sanitizer.hazards import Cause, Hazards
from ptxsplice.emulator.values import NONE, Array, as_mask

_WINDOW_ROWS = 1 << 18


def hazards(history: History, parts: Sequence[Part], exits: Array | None) -> list[Hazards]:
    """`exits` has the site at which each [cluster, rank] ended; None if the batch did not end.

    The history must close with a meeting of each block's threads, since a block lives as long as
    any of them.
    """
    remote = _remote(history, parts)
    if remote is None:
        return []
    geometry = history.geometry
    owner = remote.address // geometry.block_bytes
    leader = (owner * geometry.block_threads).astype(np.int32)
    reached = np.int32(Channel.REACHED * geometry.threads)
    asker = remote.batch, remote.cluster
    started = Questions(
        *(*asker, remote.thread, remote.time),
        *(remote.cluster, reached + leader, np.ones_like(leader)),
    )
    at_once = remote.column < Channel.PRODUCT * geometry.threads
    over = Questions(
        *(*asker, leader, np.full_like(leader, history.syncs[-1].time if history.syncs else 0)),
        *(remote.cluster, np.where(at_once, reached + remote.thread, remote.column), remote.stamp),
    )
    early, late = np.split(~Barriers(history).answer(joined_questions([started, over])), 2)
    found = [_against(remote, remote, early, Cause.PEER_NOT_STARTED)]
    if exits is not None:
        ending = remote._replace(site=exits[remote.cluster - history.first, owner], thread=leader)
        found.append(_against(ending, remote, late, Cause.PEER_EXITED))
    return [each for each in found if len(each.cause)]


def _remote(history: History, parts: Sequence[Part]) -> Entries | None:
    """One entry for each thread, instruction and other block."""
    geometry, chosen = history.geometry, []
    for part in parts:
        owner = part.access.offsets // geometry.block_bytes
        mask = as_mask(part.mask & (owner != part.access.threads // geometry.block_threads))
        if mask is not NONE:
            chosen.append(part._replace(mask=mask))
    found = []
    for entries in tables.windows(chosen, [_WINDOW_ROWS]):
        owner = entries.address // geometry.block_bytes
        keys = np.stack([entries.time, entries.cluster, entries.thread, owner])
        found.append(entries.take(np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))))
    return tables.concatenated(found) if found else None


def _against(first: Entries, second: Entries, rows: Array, cause: Cause) -> Hazards:
    count = np.count_nonzero(rows)
    return Hazards(first.take(rows), second.take(rows), np.full(count, cause), np.ones(count))
