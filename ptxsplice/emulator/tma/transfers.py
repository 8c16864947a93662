"""One bulk copy or reduction, as a list of 16-byte pieces. Its data moves when it is issued."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator import reductions, values
from ptxsplice.emulator.findings import Finding, defined
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.memory.arrivals import Arrival
from ptxsplice.emulator.memory.bounds import checked
from ptxsplice.emulator.memory.regions import Region
from ptxsplice.emulator.tma.boxes import PIECE
from ptxsplice.emulator.values import NONE, Array, Value, as_mask, bits_of

_WORDS = PIECE // 4
_BYTES = np.arange(PIECE)


class Issuer(NamedTuple):
    """The thread at one warp and lane, in some of a batch's blocks."""

    blocks: Array  # [block, 1, 1]
    warp: int
    lane: int

    def own(self, array: Array) -> Array:
        """What the thread has of an array, as [block, 1, 1]."""
        warp, lane = min(self.warp, array.shape[1] - 1), min(self.lane, array.shape[2] - 1)
        return array[:, warp : warp + 1, lane : lane + 1]

    def among(self, blocks: Array) -> Issuer:
        return self._replace(blocks=as_mask(self.blocks & blocks))

    def lanes(self, warps: int) -> Array:
        slot = np.arange(32 * warps).reshape(1, warps, 32) == 32 * self.warp + self.lane
        return np.asarray(self.blocks & slot)


class Side(NamedTuple):
    """The source or the destination. Arrays are [block, 1, piece]."""

    space: str  # shared, with the block's rank in each address; or global
    addresses: Array
    inside: Array | None = None  # how many bytes of each piece a tensor has; by default all


@dataclass(frozen=True)
class Transfer:
    issuer: Issuer
    source: Side
    destination: Side
    mbarrier: Array | None = None  # the shared address of the one that counts its bytes
    reduction: reductions.Reduction | None = None
    fill: int = 0  # the 32-bit word that stands for what the tensor lacks
    convert: Callable[[Array], Array] | None = None  # of the words that are loaded


def issuers(mask: Array, warps: int) -> Iterator[Issuer]:
    spread = np.broadcast_to(mask, (len(mask), warps, 32))
    for warp, lane in np.argwhere(spread.any(axis=0)).tolist():
        yield Issuer(as_mask(spread[:, warp : warp + 1, lane : lane + 1]), warp, lane)


def perform(group: Group, transfer: Transfer) -> Arrival | None:
    """Every bulk copy and reduction passes through here, once for each block that it writes to.

    With checks on, a copy leaves shared memory undefined, and returns what its mbarrier reveals.
    """
    group.batch.changes += 1
    if group.batch.before_transfer:
        group.batch.before_transfer(group, transfer)
    if trace := group.batch.trace:
        trace.issue(32 * transfer.issuer.warp + transfer.issuer.lane)
    try:
        data = _read(group, transfer)
        if transfer.destination.space == "shared":
            return _write_shared(group, transfer, data)
        _write_global(group, transfer, data)
        return None
    except Finding as finding:
        finding.place = finding.place[0], transfer.issuer.warp, transfer.issuer.lane
        raise


def fetch_map(group: Group, issuer: Issuer, addresses: Array) -> Array:
    """Pieces of a tensor map."""
    if group.batch.trace:
        group.batch.trace.issue(32 * issuer.warp + issuer.lane, reads_map=True)
    return fetch(group, "generic", addresses, PIECE, issuer.blocks)


def fetch(group: Group, space: str, addresses: Array, size: int, mask: Array) -> Array:
    """Bytes of global, constant or parameter memory, with zeros outside the mask."""
    found = np.zeros((1, 1, 1, size), np.uint8)
    for region, offsets, lanes in _regions(group, space, addresses, size, mask, "load"):
        part = region.load(offsets, np.uint8, size, lanes)
        found = part if lanes is values.EVERY else np.where(lanes[..., None], part, found)
    return found


def _regions(
    group: Group, space: str, addresses: Array, size: int, mask: Array, verb: str
) -> Iterator[tuple[Region, Array, Array]]:
    if mask is NONE:
        return
    for memory, offsets, lanes in spaces.resolve(group, space, addresses, mask, size, verb):
        if not isinstance(memory, Region):
            hint = "keep a tensor map in global or constant memory, or in a __grid_constant__"
            raise Finding(f"tensor map in {memory} memory", lanes, hint=hint)
        yield memory, offsets, lanes


def _read(group: Group, transfer: Transfer) -> Value:
    """[block, 1, piece, word]"""
    batch, issuer, (space, addresses, inside) = group.batch, transfer.issuer, transfer.source
    if space == "shared":
        warp = np.arange(batch.launch.warps).reshape(1, -1, 1) == issuer.warp
        access = batch.shared.access(addresses, PIECE, issuer.blocks & warp, batch.span, "load")
        return batch.shared.load(access, np.uint32)
    inside = np.full((1, 1, 1), PIECE) if inside is None else inside
    whole = as_mask(issuer.blocks & (inside == PIECE))
    data = fetch(group, space, addresses, PIECE, whole)
    if (short := issuer.blocks & (inside % PIECE != 0)).any():
        data = data | _short_pieces(group, addresses, inside * short)
    words = data.view(np.uint32)
    words = transfer.convert(words) if transfer.convert else words
    if transfer.fill:
        filling = np.full(_WORDS, transfer.fill, np.uint32).view(np.uint8)
        words = words | (filling * (inside[..., None] <= _BYTES)).view(np.uint32)
    return np.broadcast_to(words, (len(words), 1, addresses.shape[2], _WORDS))


def _short_pieces(group: Group, addresses: Array, inside: Array) -> Array:
    """The pieces at a tensor's edge, byte by byte: its buffer may end where it does."""
    addresses, inside = np.broadcast_arrays(addresses, inside)
    edge = np.flatnonzero(inside.any(axis=(0, 1)))
    each = (addresses[..., edge, None] + _BYTES).reshape(len(addresses), 1, -1)
    wanted = (inside[..., edge, None] > _BYTES).reshape(each.shape)
    data = np.zeros((*addresses.shape, PIECE), np.uint8)
    data[:, :, edge] = fetch(group, "global", each, 1, wanted).reshape(len(each), 1, -1, PIECE)
    return data


def _write_shared(group: Group, transfer: Transfer, data: Value) -> Arrival | None:
    batch, issuer, addresses = group.batch, transfer.issuer, transfer.destination.addresses
    access = batch.shared.access(addresses, PIECE, issuer.blocks, batch.span, "store")
    if transfer.reduction:
        held = batch.shared.peek(access, np.uint32)
        data = _combined(transfer.reduction, held, data)
    if batch.trace:
        batch.shared.store(access, data)
        return None
    batch.shared.poke(access, data)
    if transfer.reduction or not batch.checks:
        return None
    batch.shared.spoil(access, access.mask)
    return Arrival(access, data)


def _combined(reduction: reductions.Reduction, held: Value, given: Value) -> Value:
    old, new = (values.viewed(value, reduction.dtype) for value in (held, given))
    result = reduction.update(*np.broadcast_arrays(bits_of(old), bits_of(new)))
    doubtful = (values.holes_of(old) | values.holes_of(new)) != 0
    return values.viewed(values.spoiled(result, doubtful, values.origins_of([old, new])), np.uint32)


def _write_global(group: Group, transfer: Transfer, data: Value) -> None:
    """A piece of which the tensor has any byte is written whole."""
    _, addresses, inside = transfer.destination
    mask = as_mask(transfer.issuer.blocks & (True if inside is None else inside > 0))
    if inside is not None:
        data = _only_inside(data, inside)
    for region, offsets, lanes in _regions(group, "global", addresses, PIECE, mask, "store"):
        if transfer.reduction is None:
            spaces.writable(region, lanes).store(offsets, data, lanes)
        else:
            words = defined(data, lanes, f"a reduction into {region.name}")
            _reduce(
                group, spaces.writable(region, lanes), offsets, words, lanes, transfer.reduction
            )


def _reduce(
    group: Group,
    region: Region,
    offsets: Array,
    words: Array,
    lanes: Array,
    reduction: reductions.Reduction,
) -> None:
    """Blocks take effect in their order."""
    offsets = checked(offsets, PIECE, lanes, region.extents, "atomic")
    group.batch.before_update(region, offsets, PIECE, lanes)
    if group.batch.trace:
        group.batch.trace.update(region, offsets, PIECE, lanes, failed=NONE)
    items = np.ascontiguousarray(words).view(reduction.dtype)
    places = offsets[..., None] // items.itemsize + np.arange(items.shape[3])
    places, items, chosen = np.broadcast_arrays(places, items, lanes[..., None])
    places, items = places[chosen], items[chosen]
    order = np.argsort(places, kind="stable")
    reductions.in_turn(region.data.view(items.dtype), places[order], reduction, [items[order]])


def _only_inside(data: Value, inside: Array) -> Value:
    """The padding past a tensor's edge is no result, so it need not be defined."""
    if not isinstance(data, values.Partial):
        return data
    kept = values.filled(inside[..., None] > _BYTES, np.uint8).view(np.uint32)
    return values.with_holes(data.bits, data.holes & kept, data.origins)
