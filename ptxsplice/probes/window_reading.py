"""Read what probes left in a window of a host's buffer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxsplice.dump import Dump, Site
from ptxsplice.dump.layout import WARP
from ptxsplice.ir.model import Function
from ptxsplice.probes.buffer_reading import Words
from ptxsplice.probes.sites import ProbeSite, Sites
from ptxsplice.probes.window import CHECK_FACTOR, MOST_VISITS, Area, Window, areas, d4r_slot
from ptxsplice.source import Fault, PtxspliceError, limits

_Slots = NDArray[np.int64]  # [block, warp]


def read_window(
    data: bytes | NDArray[Any],
    function: Function,
    window: Window,
    phases: str | Iterable[str] | None = None,
    *,
    block: Sequence[int],
    grid: Sequence[int],
    policy: str = "dataflow",
) -> Dump:
    """Decode a buffer's bytes, from the address that the kernel was given on, after a launch.

    The dump holds the blocks whose warps all have slots. `phases` must be those that were probed.
    """
    memory = np.frombuffer(data, np.uint8)
    block, grid = ((*extents, 1, 1)[:3] for extents in (block, grid))
    sites = Sites(function, policy).choose(phases)
    placed = areas(window, sites)
    blocks, slots = _slots(window, block, grid)
    decode = _unmarked if window.layout == "d4r" else _counted
    found = {}
    for site in sites:
        recorded = decode(memory, site, placed[site.name], window, slots)
        found[site.name] = replace(recorded, layout=site.layout, blocks=blocks, grid=tuple(grid))
    if not any(site.mask.any() for site in found.values()):
        raise Fault(
            f"no probe wrote to the window at byte {window.base:,}, or it was overwritten since",
            hint="check its pointer and base, the phases, and that the probed kernel was launched",
        )
    return Dump(found, evidence={"entry": function.name, "backend": f"{window.layout} window"})


def _slots(
    window: Window, block: Sequence[int], grid: Sequence[int]
) -> tuple[tuple[int, ...], _Slots]:
    warps = -(-math.prod(block) // WARP)
    limits.PROBE_BYTES.check(8 * warps * math.prod(grid), "a table of the grid's warps")
    flat, warp = np.ogrid[: math.prod(grid), :warps]
    slots = flat * warps + warp
    if window.weights:
        x, y, z = flat % grid[0], flat // grid[0] % grid[1], warp * WARP // (block[0] * block[1])
        slots = np.dot(window.weights[0], x) + window.weights[1] * y + window.weights[2] * z
    stored = slots[slots < window.slots]
    split = window.weights and window.weights[2] and block[2] > 1 and block[0] * block[1] % WARP
    if split or len(np.unique(stored)) < len(stored):
        raise PtxspliceError(
            f"with weights {window.weights}, the warps of grid {tuple(grid)} and block "
            f"{tuple(block)} do not each have a slot, so what the slots hold is luck",
            hint="choose weights that tell all warps apart, or none",
        )
    whole = np.flatnonzero((slots < window.slots).all(axis=1))
    if not len(whole):
        raise PtxspliceError("no whole block fits the window's slots", hint="give it more slots")
    return tuple(whole.tolist()), slots[whole]


def _words(memory: NDArray[np.uint8], start: int, shape: tuple[int, ...]) -> Words:
    stop = start + 4 * math.prod(shape)
    if stop > len(memory):
        raise PtxspliceError(
            f"the probes reach byte {stop:,}, but the buffer has only {len(memory):,}",
            hint="check the window's base, and that the data starts at the kernel's pointer",
        )
    return memory[start:stop].copy().view(np.uint32).reshape(shape)


def _unmarked(
    memory: NDArray[np.uint8], site: ProbeSite, area: Area, window: Window, slots: _Slots
) -> Site:
    """This layout has no marks. A slot of one repeated word is taken for untouched memory."""
    payload = _words(memory, area.records, (int(slots.max()) + 1, d4r_slot(site.words) // 4))
    data = payload[slots, : WARP * site.words].reshape(*slots.shape, 1, WARP, site.words)
    touched = (data != data[..., :1, :1]).any(axis=(3, 4), keepdims=True)
    return Site(data * touched, written=np.repeat(touched, WARP, axis=3))


def _counted(
    memory: NDArray[np.uint8], site: ProbeSite, area: Area, window: Window, slots: _Slots
) -> Site:
    counts = _words(memory, area.counters, (window.slots, WARP))[slots] - np.uint32(area.mark)
    counts[counts >= MOST_VISITS] = 0
    made = int(counts.max())
    shape = min(made, window.visits), window.slots, WARP
    records = _words(memory, area.records, (*shape, site.words + 1))
    check = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape) + np.uint32(area.mark)
    for word in range(site.words):
        check = check * np.uint32(CHECK_FACTOR) + records[..., word]
    sound = np.moveaxis((check == records[..., -1])[:, slots], 0, 2)
    written = np.arange(shape[0])[:, None] < counts[:, :, None]
    if (written & ~sound).any():
        raise Fault(
            f"{int((written & ~sound).sum()):,} records of {site.name} were overwritten after the "
            "probes stored them",
            hint="move the window to bytes that nothing else writes, in this launch or a later one",
        )
    data = np.moveaxis(records[:, slots], 0, 2)[..., :-1] * written[..., None]
    return Site(data, written=written[..., None], visits_made=made)
