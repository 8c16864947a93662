"""Cuts a launch into batches of bounded size, and runs them in order or on several cores."""

from __future__ import annotations

import math
import sys

import numpy as np

from ptxsplice.binary.demangle import short
from ptxsplice.emulator import workers
from ptxsplice.emulator.batch import Batch, Launch
from ptxsplice.emulator.scheduler import Scheduler
from ptxsplice.emulator.steps import Steps
from ptxsplice.source.progress import Advance, progress

# Enough threads that NumPy's cost per call is small, few enough that its temporaries stay cached.
_BATCH_THREADS = 1 << 15
_LEAST_THREADS_FOR_A_CORE = 1 << 11
_BATCH_BYTES = 1 << 28
# Blocks that may wait for each other all run at once, up to what the largest GPUs hold.
_RESIDENT_THREADS, _RESIDENT_BYTES = 170 * 2048, 1 << 30


def run(launch: Launch, steps: Steps, cores: int) -> None:
    _keep_heap()
    blocks = math.prod(launch.cluster_grid)  # a cluster runs as one wide block
    if launch.program.orders_blocks or launch.workspace:
        cores = 1  # so that atomics take effect in the same order in every run
    if sys.platform != "linux":
        cores = 1  # elsewhere fork is missing, or unsafe with the system's BLAS
    cores = max(1, min(cores, blocks, blocks * launch.warps * 32 // _LEAST_THREADS_FOR_A_CORE))
    count = -(-blocks // (_most_blocks(launch) * cores)) * cores

    for product, work in launch.program.products.items():
        product.expect(work * blocks * launch.warps)  # compiled once, before any fork

    def run_batch(index: int, advance: Advance) -> None:
        part = range(blocks * index // count, blocks * (index + 1) // count)
        if part:
            batch = Batch(launch, part)
            try:
                with np.errstate(all="ignore"):
                    Scheduler(batch, steps, lambda executed: advance(0, executed)).run()
            finally:
                if batch.printed:  # what led up to a fault is wanted most
                    print(*batch.printed, sep="", end="", file=sys.stderr, flush=True)
            advance(len(part) * launch.cluster_blocks)

    title = f"{short(launch.program.entry.name, 40)}: blocks"
    with progress(title, blocks * launch.cluster_blocks) as advance:
        if cores > 1:
            workers.run(run_batch, count, cores, advance)
        else:
            for index in range(count):
                run_batch(index, advance)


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
