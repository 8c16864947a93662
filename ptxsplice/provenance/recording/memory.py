"""Loads, stores, copies and atomics."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptxsplice.emulator import reductions, scalar
from ptxsplice.emulator.decoder import Decoder, flattened, literal
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory.regions import Region
from ptxsplice.emulator.ops import copies
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.tma.boxes import PIECE
from ptxsplice.emulator.tma.transfers import Transfer, fetch
from ptxsplice.emulator.values import NONE, Array, across_lanes, as_mask, bits_of
from ptxsplice.ir.model import Instruction, Not
from ptxsplice.isa import TYPES
from ptxsplice.provenance import tape as tapes
from ptxsplice.provenance.recording.shadow import Reach, Rule, Shadow, has_data, shadow_of
from ptxsplice.provenance.tape import Entry, Load

_UNROUNDED = np.array([0x3F800001], np.uint32)
_COMBINED = {"add": tapes.ADDED, "max": tapes.GREATEST, "min": tapes.LEAST}


def _size(instruction: Instruction) -> int:
    return instruction.operation.type.bits // 8 * instruction.operation.vector


def load(instruction: Instruction, decoder: Decoder) -> Rule:
    space, size = instruction.operation.space, _size(instruction)
    targets = flattened([instruction.named["d"]])
    address = decoder.address(instruction.named["address"], space)

    def rule(group: Group, shadow: Shadow) -> None:
        tags = shadow.load(group, space, across_lanes(address(group)), group.mask, size)
        shadow.scatter(group, targets, tags, shadow.threads(group.mask))

    return rule


def noting_masked(instruction: Instruction, decoder: Decoder, guarded: Run) -> Run:
    """A constant that a guarded load leaves in place remembers the address that was not read."""
    assert instruction.guard is not None
    guard = instruction.guard if instruction.negated else Not(instruction.guard)
    skips, size = decoder.read(guard, "pred"), _size(instruction)
    targets = flattened([instruction.named["d"]])
    address = decoder.address(instruction.named["address"], instruction.operation.space)

    def run(group: Group) -> None:
        if (lanes := as_mask(group.lanes & bits_of(skips(group)))) is not NONE:
            shadow = shadow_of(group)
            threads = shadow.threads(lanes)
            skipped = Load(instruction, shadow.own(address(group), threads), size, False)
            held = shadow.gather(group, targets, size // len(targets), threads)
            tags = np.where(tapes.is_constant(held), shadow.tape.add_load(skipped), held)
            shadow.scatter(group, targets, tags, threads)
        guarded(group)

    return run


def store(instruction: Instruction, decoder: Decoder) -> Rule:
    space, sources = instruction.operation.space, flattened([instruction.named["a"]])
    address = decoder.address(instruction.named["address"], space)
    size = _size(instruction) // len(sources)

    def rule(group: Group, shadow: Shadow) -> None:
        tags = shadow.gather(group, sources, size, shadow.threads(group.mask))
        shadow.store(group, space, across_lanes(address(group)), group.mask, tags)

    return rule


def copy(instruction: Instruction, decoder: Decoder) -> Rule:
    """cp.async"""
    named = instruction.named
    size = literal(named["size"])
    into = decoder.address(named["destination"], "shared")
    out_of = decoder.address(named["source"], "global")
    wanted = copies.source_size(named.get("filled", named["size"]), size, decoder)

    def rule(group: Group, shadow: Shadow) -> None:
        tags = _partly(group, shadow, across_lanes(out_of(group)), wanted(group), group.mask, size)
        shadow.store(group, "shared", across_lanes(into(group)), group.mask, tags)

    return rule


def _partly(
    group: Group, shadow: Shadow, addresses: Array, wanted: Array, mask: Array, size: int
) -> Array:
    """Pieces of global memory, of which only the first bytes may be read."""
    if as_mask(mask & (wanted != size)) is NONE:
        return shadow.load(group, "global", addresses, mask, size)
    shape = np.broadcast_shapes((*shadow.shape[:2], 1), addresses.shape, wanted.shape, mask.shape)
    addresses, chosen = np.broadcast_to(addresses, shape), np.broadcast_to(mask, shape)
    counts = np.broadcast_to(wanted, shape)[chosen]
    tags = shadow.tape.add_load(Load(shadow.instruction, addresses[chosen], size, False))
    if (reading := as_mask(mask & (wanted > 0))) is not NONE:
        found, some = shadow.load(group, "global", addresses, reading, size), counts > 0
        tags[some] = np.where(np.arange(size) < counts[some, None], found, tags[some])
    return tags


def transfer(group: Group, bulk: Transfer) -> None:
    """A bulk or tensor copy, or a reduction."""
    shadow, source, target = shadow_of(group), bulk.source, bulk.destination
    mask = bulk.issuer.blocks & (np.arange(shadow.shape[1]).reshape(1, -1, 1) == bulk.issuer.warp)
    if target.inside is not None and (mask := as_mask(mask & (target.inside > 0))) is NONE:
        return
    if source.inside is None:
        tags = shadow.load(group, source.space, source.addresses, mask, PIECE)
    else:
        tags = _partly(group, shadow, source.addresses, source.inside, mask, PIECE)
    if bulk.convert and (bulk.convert(_UNROUNDED) != _UNROUNDED).any():
        tags = _rounded(group, shadow, bulk, mask, tags)
    if bulk.reduction is None:
        shadow.store(group, target.space, target.addresses, mask, tags)
        return
    (given,) = shadow.reach(group, source.space, source.addresses, mask, PIECE)
    data = _bytes_at(group, shadow, given, PIECE)
    for part, own in shadow.divided(group, target.space, target.addresses, mask, PIECE):
        _update(group, shadow, part, bulk.reduction.name, bulk.reduction.type, tags[own], data[own])


def _rounded(group: Group, shadow: Shadow, bulk: Transfer, mask: Array, tags: Array) -> Array:
    """A map of tf32 rounds what it loads."""
    assert bulk.convert is not None
    shape = np.broadcast_shapes((*shadow.shape[:2], 1), bulk.source.addresses.shape, mask.shape)
    pieces = np.broadcast_to(bulk.source.addresses, shape)[np.broadcast_to(mask, shape)]
    addresses = (pieces[:, None] + np.arange(0, PIECE, 4)).reshape(1, 1, -1)
    tags = tags.reshape(-1, 4).copy()
    loaded = ~tapes.is_constant(tags[:, 0])
    if loaded.any():
        words = (
            fetch(group, "global", addresses, 4, loaded.reshape(1, 1, -1)).view(np.uint32).ravel()
        )
        operand, nobody = shadow.operand(tags[loaded], words[loaded], "f32"), np.zeros(1, np.intp)
        entry = Entry(
            shadow.instruction, "cvt", [operand], bulk.convert(words[loaded]), "f32", nobody
        )
        tags[loaded] = shadow.tape.add(entry)
    return tags.reshape(-1, PIECE)


def atomic(instruction: Instruction, decoder: Decoder) -> Rule:
    operation, named = instruction.operation, instruction.named
    name, space, size = str(operation.reduction), operation.space, _size(instruction)
    address = decoder.address(named["address"], space)
    targets = flattened([named["d"]]) if "d" in named else []
    sources = flattened([named.get("b", named["a"])])
    items, type = decoder.items(named["a"], operation.type, operation.vector)
    readers = [decoder.read(item, type) for item in items]

    def rule(group: Group, shadow: Shadow) -> Callable[[], None] | None:
        threads = shadow.threads(group.mask)
        tags = shadow.gather(group, sources, size // len(sources), threads)
        given = np.stack([shadow.own(bits_of(read(group)), threads) for read in readers], axis=1)
        data, olds = given.view(np.uint8), np.zeros_like(tags)
        for part, own in shadow.divided(
            group, space, across_lanes(address(group)), group.mask, size
        ):
            if name in ("exch", "cas"):
                expected = data[own] if name == "cas" else None
                olds[own] = _replace(group, shadow, part, tags[own], expected)
            else:
                olds[own] = _update(group, shadow, part, name, operation.type, tags[own], data[own])
        if targets:
            shadow.scatter(group, targets, olds, threads)
        return None

    return rule


def _turns(part: Reach) -> list[Array]:
    """Items that have different addresses, with those of each address in their order."""
    order = np.argsort(part.offsets, kind="stable")
    offsets = part.offsets[order]
    ranks = np.arange(order.size) - np.searchsorted(offsets, offsets)
    by_rank = order[np.argsort(ranks, kind="stable")]
    return np.split(by_rank, np.cumsum(np.bincount(ranks))[:-1])


def _some(part: Reach, chosen: Array) -> Reach:
    return Reach(part.memory, part.items[chosen], part.offsets[chosen], part.threads[chosen])


def _bytes_at(group: Group, shadow: Shadow, part: Reach, size: int) -> Array:
    if isinstance(part.memory, Region):
        return np.asarray(part.memory.data[part.offsets[:, None] + np.arange(size)])
    return shadow.shared_bytes(group, part.offsets, size)


def _replace(
    group: Group, shadow: Shadow, part: Reach, tags: Array, expected: Array | None
) -> Array:
    """exch or cas. Of several cas at one address, the first that finds its value wins."""
    size, olds = tags.shape[1], np.zeros_like(tags)
    if expected is not None:
        fits = np.flatnonzero((_bytes_at(group, shadow, part, size) == expected).all(axis=1))
        winners = fits[np.unique(part.offsets[fits], return_index=True)[1]]
        before = shadow.fetch(_some(part, winners), size)
        shadow.put(_some(part, winners), tags[winners])
        olds = shadow.fetch(part, size).copy()
        olds[winners] = before
        return olds
    for turn in _turns(part):
        olds[turn] = shadow.fetch(_some(part, turn), size)
        shadow.put(_some(part, turn), tags[turn])
    return olds


def _update(
    group: Group, shadow: Shadow, part: Reach, name: str, type: str, tags: Array, data: Array
) -> Array:
    """Chain the updates of each address. Gives the tags of what each item found there.

    A tape of only some blocks starts each sum in global memory from zero, and so holds just what
    those blocks add.
    """
    element = TYPES[type].element
    dtype, size, how = scalar.dtype(element), tags.shape[1], tapes.STORED
    if isinstance(region := part.memory, Region) and not shadow.whole_grid:
        own, places = shadow.written_to(region), part.offsets[:, None] + np.arange(size)
        fresh, how = places[own.tags[places] == 0], _COMBINED.get(name, tapes.UPDATED)
        if (
            fresh.size < places.size
            and (own.how[places[own.tags[places] != 0]] == tapes.STORED).all()
        ):
            how = tapes.STORED  # on top of the block's own store
        elif how == tapes.ADDED:
            region.data[fresh], own.tags[fresh] = 0, 1
    if not element.floating and not has_data(tags):
        olds = shadow.fetch(part, size) & tapes.ORIGIN
        if not ((olds >= tapes.DATA) & (olds < tapes.LOADED)).any():  # a counter
            shadow.put(part, np.zeros_like(tags), how)
            return np.zeros_like(tags)
    update = reductions.reduction(name, element, False).update
    operator = name if element.floating else "bits"
    firsts, slots = np.unique(part.offsets, return_index=True, return_inverse=True)[1:]
    held = _bytes_at(group, shadow, _some(part, firsts), size).view(dtype)
    olds, per_item = np.zeros_like(tags), size // dtype.itemsize
    for turn in _turns(part):
        some = _some(part, turn)
        olds[turn] = shadow.fetch(some, size)
        old, new = held[slots[turn]].ravel(), np.ascontiguousarray(data[turn]).view(dtype).ravel()
        sides = (olds[turn], old), (tags[turn], new)
        operands = [shadow.operand(t.reshape(-1, dtype.itemsize), b, element) for t, b in sides]
        result, threads = update(old, new), np.repeat(some.threads, per_item)
        entry = Entry(shadow.instruction, operator, operands, result, str(element), threads)
        shadow.put(some, shadow.tape.add(entry).reshape(-1, size), how)
        held[slots[turn]] = result.reshape(-1, per_item)
    return olds
