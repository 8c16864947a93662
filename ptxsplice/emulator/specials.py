"""Special registers. Time is a count of reads."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from ptxsplice.emulator.batch import Batch, coordinates
from ptxsplice.emulator.layout import RESERVED_SHARED, RESERVED_SHARED_ROOM, aligned
from ptxsplice.emulator.values import LANE, Array, simplified

_Source = Callable[[Batch], Array | int]
_TICK = 1000
TIMERS = ("%clock", "%clock64", "%globaltimer", "%globaltimer_lo")
_ZERO = ("%envreg", "%pm", "%clock_hi", "%globaltimer_hi", "%smid")
RESERVED_STARTS = tuple(f"%reserved_smem_offset_{part}" for part in ("begin", "0", "1"))
_OWN = 1 << LANE

_FIXED: dict[str, _Source] = {
    "%laneid": lambda batch: LANE,
    "%warpid": lambda batch: batch.threads[:, :, :1] // 32,
    "%nwarpid": lambda batch: 64,
    "%lanemask_eq": lambda batch: _OWN,
    "%lanemask_lt": lambda batch: _OWN - 1,
    "%lanemask_le": lambda batch: _OWN - 1 | _OWN,
    "%lanemask_gt": lambda batch: ~(_OWN - 1 | _OWN),
    "%lanemask_ge": lambda batch: ~(_OWN - 1),
    "%nsmid": lambda batch: 1,
    "%gridid": lambda batch: batch.launch.number,
    "%dynamic_smem_size": lambda batch: batch.launch.dynamic_bytes,
    "%total_smem_size": lambda batch: aligned(_shared_bytes(batch), 128),
    "%aggr_smem_size": lambda batch: RESERVED_SHARED_ROOM + _shared_bytes(batch),
    **dict.fromkeys(RESERVED_STARTS, lambda batch: 0),  # without the block's rank, as on the card
    "%reserved_smem_offset_end": lambda batch: RESERVED_SHARED,
    "%reserved_smem_offset_cap": lambda batch: RESERVED_SHARED_ROOM,
    "%cluster_ctarank": lambda batch: batch.ranks,
    "%cluster_nctarank": lambda batch: batch.launch.cluster_blocks,
    "%is_explicit_cluster": lambda batch: batch.launch.cluster is not None,
    # Where cooperative groups look for the grid's barrier.
    "%envreg1": lambda batch: batch.launch.workspace >> 32,
    "%envreg2": lambda batch: batch.launch.workspace & 0xFFFFFFFF,
}
_BY_AXIS: dict[str, Callable[[Batch, int], Array | int]] = {
    "%tid": lambda batch, axis: coordinates(batch.threads, batch.launch.block)[axis],
    "%ntid": lambda batch, axis: batch.launch.block[axis],
    "%ctaid": lambda batch, axis: coordinates(batch.numbers, batch.launch.grid)[axis],
    "%nctaid": lambda batch, axis: batch.launch.grid[axis],
    "%clusterid": lambda batch, axis: coordinates(batch.clusters, batch.launch.cluster_grid)[axis],
    "%nclusterid": lambda batch, axis: batch.launch.cluster_grid[axis],
    "%cluster_ctaid": lambda batch, axis: coordinates(batch.ranks, batch.launch.cluster_shape)[
        axis
    ],
    "%cluster_nctaid": lambda batch, axis: batch.launch.cluster_shape[axis],
}


def names() -> list[str]:
    return [*_FIXED, *_BY_AXIS, *TIMERS, *_ZERO]


def reader(name: str) -> Callable[[Batch], Array] | None:
    """What gives a special register's value as 64 bits; None for one that is not modelled."""
    source = _source(name)
    if source is None:
        return None

    def read(batch: Batch) -> Array:
        if name in TIMERS or name not in batch.specials:
            batch.specials[name] = simplified(np.array(source(batch), np.uint64, ndmin=3))
        return batch.specials[name]

    return read


def _source(name: str) -> _Source | None:
    vector, _, component = name.partition(".")
    if vector in _BY_AXIS and component in ("x", "y", "z"):
        return lambda batch: _BY_AXIS[vector](batch, "xyz".index(component))
    if name in _FIXED:
        return _FIXED[name]
    if re.sub(r"\d+(_64)?$", "", name) in _ZERO or (vector in _BY_AXIS and component == "w"):
        return lambda batch: 0
    return _time if name in TIMERS else None


def _shared_bytes(batch: Batch) -> int:
    return batch.launch.program.shared.packed_bytes(batch.launch.dynamic_bytes)


def _time(batch: Batch) -> int:
    batch.changes += 1  # a loop that watches the clock is not stuck
    return batch.changes * _TICK
