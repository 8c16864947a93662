"""Loads and stores in any state space: finds the memory that each lane's address lies in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ptxsplice.emulator import values
from ptxsplice.emulator.findings import Finding, at, first
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import local
from ptxsplice.emulator.memory.bounds import out_of_bounds
from ptxsplice.emulator.memory.regions import (
    LOCAL_SLOT,
    PARAM_SLOT,
    SHARED_SLOT,
    SLOT_BITS,
    Region,
    slot_base,
)
from ptxsplice.emulator.memory.shared import UNWRITTEN
from ptxsplice.emulator.values import Array, Value

Memory: TypeAlias = Region | Literal["shared", "local"]
_BY_SLOT: dict[int, Memory] = {SHARED_SLOT: "shared", LOCAL_SLOT: "local"}


def load(
    group: Group,
    space: str,
    addresses: Array,
    dtype: DTypeLike,
    count: int = 1,
    mask: Array | None = None,
    atomic: bool = False,
) -> Value:
    """`count` items for each lane of the mask, which must have some."""
    batch, size = group.batch, np.dtype(dtype).itemsize * count
    result = None
    mask = group.mask if mask is None else mask
    for memory, offsets, lanes in resolve(group, space, addresses, mask, size, "load"):
        if isinstance(memory, Region):
            found: Value = memory.load(offsets, dtype, count, lanes)
        elif memory == "shared":
            access = batch.shared.access(offsets, size, lanes, batch.span, "load")
            found = batch.shared.load(access, dtype, atomic)
        else:
            found = local.load(group, offsets, dtype, count, lanes)
        result = found if result is None else values.choose(lanes[..., None], found, result)
    assert result is not None
    return result


def store(
    group: Group,
    space: str,
    addresses: Array,
    value: Value,
    mask: Array | None = None,
    atomic: bool = False,
) -> None:
    batch, bits = group.batch, values.bits_of(value)
    size = bits.itemsize * bits.shape[3]
    mask = group.mask if mask is None else mask
    batch.changes += 1
    for memory, offsets, lanes in resolve(group, space, addresses, mask, size, "store"):
        if isinstance(memory, Region):
            _store_globally(group, writable(memory, lanes), offsets, value, lanes)
        elif memory == "shared":
            access = batch.shared.access(offsets, size, lanes, batch.span, "store")
            batch.shared.store(access, value, atomic)
        else:
            local.store(group, offsets, value, lanes)


def _store_globally(
    group: Group, region: Region, offsets: Array, value: Value, lanes: Array
) -> None:
    try:
        region.store(offsets, value, lanes)
    except Finding as finding:
        # If another warp goes on to write what was read too early, that race is the better report.
        if UNWRITTEN not in finding.detail or group.batch.launch.warps == 1:
            raise
        group.batch.suspicion = group.batch.suspicion or group.batch.fault(finding)


def writable(region: Region, lanes: Array) -> Region:
    if region.space != "global":
        hint = "copy the value to local, shared or global memory to change it"
        raise Finding("store to read-only memory", lanes, region.name, hint=hint)
    return region


def resolve(
    group: Group, space: str, addresses: Array, mask: Array, size: int, verb: str
) -> Iterator[tuple[Memory, Array, Array]]:
    """Each memory that is addressed, the offsets into it, and the lanes that address it."""
    launch = group.batch.launch
    if space == "shared" or space == "local":
        yield ("shared" if space == "shared" else "local"), addresses, mask
    elif space == "const":
        yield launch.program.symbols.constants, addresses, mask
    elif space == "param":
        for is_local, lanes in values.distinct(addresses >= local.START, mask):
            yield ("local" if is_local else launch.parameters), addresses, lanes
    else:
        least, greatest = values.extremes(addresses)
        slots: Iterable[tuple[int, Array]] = [(least >> SLOT_BITS, mask)]
        if least >> SLOT_BITS != greatest >> SLOT_BITS:
            slots = values.distinct(addresses >> SLOT_BITS, mask)
        for slot, lanes in slots:
            memory: Memory | None = launch.memory.regions.get(slot)
            if memory is None and space == "generic":
                memory = launch.parameters if slot == PARAM_SLOT else _BY_SLOT.get(slot)
            if memory is None:
                place = f"address {at(addresses, first(lanes)) % 2**64:#x}, which is in no buffer"
                raise out_of_bounds(verb, size, lanes, place)
            yield memory, addresses - slot_base(slot), lanes
