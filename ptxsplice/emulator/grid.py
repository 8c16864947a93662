"""Cuts a launch into batches of bounded size, and runs them in order or on several cores."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ptxsplice.binary.demangle import short
from ptxsplice.emulator import workers
from ptxsplice.emulator.batch import Launch
from ptxsplice.source.progress import Advance, progress

# Enough threads that NumPy's cost per call is small, few enough that its temporaries stay cached.
_BATCH_THREADS = 1 << 15
_LEAST_THREADS_FOR_A_CORE = 1 << 11
_BATCH_BYTES = 1 << 28
# Blocks that may wait for each other all run at once, up to what the largest GPUs hold.
_RESIDENT_THREADS, _RESIDENT_BYTES = 170 * 2048, 1 << 30


_Result = TypeVar("_Result")


class Part(NamedTuple):
    """What one batch is to run."""

    number: int
    first: int  # how many clusters the batches before it have
    clusters: Sequence[int]


def each_batch(
    launch: Launch, cores: int, work: Callable[[Part, Callable[[int], None]], _Result]
) -> list[_Result]:
    """`work` runs a batch, perhaps in another process, and tells of the instructions it runs."""
    _keep_heap()
    blocks = len(launch.clusters)  # a cluster runs as one wide block
    if launch.program.orders_blocks or launch.workspace:
        cores = 1  # so that atomics take effect in the same order in every run
    if sys.platform != "linux":
        cores = 1  # elsewhere fork is missing, or unsafe with the system's BLAS
    cores = max(1, min(cores, blocks, blocks * launch.warps * 32 // _LEAST_THREADS_FOR_A_CORE))
    count = min(blocks, -(-blocks // (_most_blocks(launch) * cores)) * cores)

    for product, each in launch.program.products.items():
        product.expect(each * blocks * launch.warps)  # compiled once, before any fork

    def run_batch(index: int, advance: Advance) -> _Result:
        first = blocks * index // count
        clusters = launch.clusters[first : blocks * (index + 1) // count]
        with np.errstate(all="ignore"):
            part = Part(index, first, clusters)
            result = work(part, lambda executed: advance(0, executed))
        advance(len(clusters) * launch.cluster_blocks)
        return result

    title = f"{short(launch.program.entry.name, 40)}: blocks"
    with progress(title, blocks * launch.cluster_blocks) as advance:
        if cores > 1:
            return workers.run(run_batch, count, cores, advance)
        return [run_batch(index, advance) for index in range(count)]


def _keep_heap() -> None:
    """Once glibc has seen a block this large freed, it stops giving NumPy's temporaries back to
    the system and faulting them in again."""
    np.empty(31 << 20, np.uint8)


def _most_blocks(launch: Launch) -> int:
    program, threads = launch.program, 32 * launch.warps
    # At worst a shared byte has a twin for its undefined bits, and each cell two times per warp.
    per_byte = 2 + 8 * launch.warps // program.narrowest_store
    memory = per_byte * launch.shared_extents.end + 2 * program.start.frame.size * threads
    if launch.workspace:
        return math.prod(launch.cluster_grid)
    if program.polls_blocks:
        return max(1, min(_RESIDENT_THREADS // threads, _RESIDENT_BYTES // memory))
    return max(1, min(_BATCH_THREADS // threads, _BATCH_BYTES // memory))
