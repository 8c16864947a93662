"""Clusters that begin alike and leave a loop at different turns, as in causal attention.

Their common turns are judged in the cluster that goes on longest. Each other cluster needs only
what comes after it parts from that one, and the latest of each earlier access.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptxsplice.emulator.sanitizer.entries import Part
from ptxsplice.emulator.sanitizer.events import Access, History, Sync
from ptxsplice.emulator.values import NONE, Array, as_mask

_NEVER = np.iinfo(np.int32).max
_LEAST_MODELS = 4


def shortened(parts: Sequence[Part], history: History) -> list[Part] | None:
    """Fewer accesses, which have a hazard if the given ones do. None if that saves little."""
    models = parts[0].clusters
    if models is None or len(models) < _LEAST_MODELS:
        return None
    active = np.zeros((len(parts), history.clusters), bool)
    for row, part in zip(active, parts, strict=True):
        row[:] = part.mask.any(axis=(1, 2))
    longest = int(models[active[:, models].sum(axis=0).argmax()])
    parting = _partings([*history.syncs, *(part.access for part in parts)], history, longest)
    parting[longest] = 0
    kept, following, items = [], dict[object, int](), 0
    for part, taking in zip(parts[::-1], active[::-1], strict=True):
        key = _pattern(part.access, longest)
        wanted = taking & (parting <= following.get(key, _NEVER))
        following[key] = part.access.time
        items += int(np.count_nonzero(wanted[models]))
        if (mask := as_mask(part.mask & wanted.reshape(-1, 1, 1))) is not NONE:
            kept.append(part._replace(mask=mask))
    return kept[::-1] if 2 * items < np.count_nonzero(active[:, models]) else None


def _partings(events: Sequence[Sync | Access], history: History, longest: int) -> Array:
    """When each cluster first does something else than the longest."""
    times = np.full(history.clusters, _NEVER)
    for event in events:
        for array in event.arrays:
            if len(array) > 1:
                differs = (array != array[longest]).any(axis=(1, 2))
                np.minimum(times, event.time, out=times, where=differs)
    return times


def _pattern(access: Access, cluster: int) -> object:
    arrays = (access.offsets, access.mask, access.threads, access.columns)
    rows = (array[min(cluster, len(array) - 1)] for array in arrays if array is not None)
    return access.site, access.size, *((row.shape, row.tobytes()) for row in rows)
