"""Running only some blocks of a plan's last launch. The launches before it run whole."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from ptxsplice.plan import Plan
from ptxsplice.probes.blocks import choose_blocks
from ptxsplice.source import PtxspliceError, Unsupported

Blocks: TypeAlias = str | int | Iterable[int]  # `0..15,20` or numbers, counted with x fastest


def blocks_to_run(plan: Plan, wanted: Blocks | None, backend: str) -> tuple[int, ...] | None:
    """With the other blocks of their clusters. None if that is all of them."""
    if wanted is None:
        return None
    if not plan.launches:
        raise PtxspliceError(f"{plan.name} has no launch", hint="add one, to choose its blocks")
    launch = plan.launches[-1]
    total = math.prod(launch.grid)
    chosen = choose_blocks(wanted, total)
    if cluster := launch.cluster_for(plan.entry(launch)):
        grid, shape = launch.grid[::-1], np.array(cluster[::-1])
        corners = np.array(np.unravel_index(chosen, grid)).T // shape * shape
        members = (corners[:, None] + np.array(list(np.ndindex(*shape)))).reshape(-1, 3)
        chosen = tuple(np.unique(np.ravel_multi_index(tuple(members.T), grid)).tolist())
    if len(chosen) == total:
        return None
    if backend.lower() != "cpu":
        raise Unsupported(
            "only the CPU backend can run a part of a grid",
            hint="run all of it on the GPU: a partial result compares with a whole one",
        )
    return chosen
