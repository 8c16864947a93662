"""Bulk and tensor copies and reductions: each issuing thread's operands become a Transfer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ptxsplice.emulator import reductions, values
from ptxsplice.emulator.clusters import OFFSET_MASK, RANK_SHIFT
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers, counted, flattened, malformed
from ptxsplice.emulator.findings import Finding, at, first
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.ops import atomics, mbarriers
from ptxsplice.emulator.steps import Run, nothing
from ptxsplice.emulator.tma import boxes, encoding, transfers
from ptxsplice.emulator.tma.boxes import PIECE
from ptxsplice.emulator.tma.transfers import Issuer, Side, Transfer
from ptxsplice.emulator.values import NONE, Array
from ptxsplice.ir.model import Address, Instruction, Operand
from ptxsplice.plan.device import TENSOR_MAP_ALIGNMENT, TensorLayout
from ptxsplice.source import Unsupported

_Maker = Callable[[Group], Iterator[Transfer]]
_FLAGS = (
    *("mbarrier::complete_tx::bytes", "bulk_group", "noftz", "cta_group::1"),
    *("multicast::cluster", "multicast::cluster::16b"),
)
_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")
_BOX_ALIGNMENT = 128
_BITWISE = ("and", "or", "xor")
# The element types that the card reduces, by operation.
_REDUCIBLE = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f32_ftz", "tf32", "tf32_ftz", "f64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(_BITWISE, ("u32", "s32", "u64")),
}


def _plain(instruction: Instruction, decoder: Decoder) -> Run:
    operation, named = instruction.operation, instruction.named
    decoder.accept(operation, flags=_FLAGS, reduction=(None, *_REDUCTIONS), order=(None, "weak"))
    into, out_of = operation.spaces
    destination = decoder.address(named["destination"], into)
    source = decoder.address(named["source"], out_of)
    size = decoder.control(named["size"], "u32", "the size of a copy")
    reduction = None
    if operation.reduction:
        reduction = reductions.reduction(operation.reduction, operation.type, False, into)

    def make(group: Group) -> Iterator[Transfer]:
        sizes, starts = size(group), (source(group), destination(group))
        _require_multiple(sizes, PIECE, group.mask, "its size")
        for everyone in transfers.issuers(group.mask, group.batch.launch.warps):
            for count, blocks in values.distinct(everyone.own(sizes), everyone.blocks):
                issuer = everyone.among(blocks)
                along = np.arange(0, min(count, OFFSET_MASK), PIECE).reshape(1, 1, -1)
                read, written = (issuer.own(start) + along for start in starts)
                if count:
                    yield Transfer(issuer, Side(out_of, read), Side(into, written), None, reduction)

    return _issuing(make, instruction, decoder)


def _tensor(instruction: Instruction, decoder: Decoder) -> Run:
    operation, named = instruction.operation, instruction.named
    loads = operation.spaces[0] == "shared"
    modes = (None, "tile", "im2col" if loads else "im2col_no_offs")
    decoder.accept(
        operation, flags=_FLAGS, mode=modes, reduction=(None, *_REDUCTIONS), order=(None, "weak")
    )
    tensor, tile = (named["source"], named["destination"])[:: 1 if loads else -1]
    rank, is_im2col = int(str(operation.geometry)[0]), operation.mode not in (None, "tile")
    if not isinstance(tensor, Address):
        raise malformed("the tensor must be `[map, {coordinates}]`")
    map_address = decoder.address(Address(tensor.base, tensor.offset), "generic")
    corner = _numbers(tensor.rest, "s32", rank, decoder)
    shifts = _numbers((named["offsets"],), "u16", rank - 2, decoder) if "offsets" in named else []
    tile_address = decoder.address(tile, "shared")

    def make(group: Group) -> Iterator[Transfer]:
        maps, tiles = map_address(group), tile_address(group)
        corners, shifted = [read(group) for read in corner], [read(group) for read in shifts]
        _require_multiple(maps, TENSOR_MAP_ALIGNMENT, group.mask, "its tensor map's address")
        _require_multiple(tiles, _BOX_ALIGNMENT, group.mask, "its shared address")
        mask = group.mask
        if not (loads or operation.reduction):
            mask = _without_repeats(mask, [maps, tiles, *corners])
        for everyone in transfers.issuers(mask, group.batch.launch.warps):
            own = [everyone.own(each) for each in corners]
            for issuer, layout, base in _maps(group, everyone, everyone.own(maps)):
                lanes = issuer.lanes(group.batch.launch.warps)
                _check_map(layout, base, rank, is_im2col, lanes)
                _check_corner(layout, own, loads, lanes)
                if is_im2col:
                    box = boxes.im2col(layout, own, [issuer.own(each) for each in shifted])
                else:
                    box = boxes.tiled(layout, own)
                places = boxes.swizzled(issuer.own(tiles) + box.places, layout.swizzle)
                outer, inner = (
                    Side("global", base + box.offsets, box.inside),
                    Side("shared", places),
                )
                if loads:
                    fill = boxes.NAN_FILL * 0x10001 * (layout.fill == "nan")
                    convert = functools.partial(boxes.as_loaded, dtype=layout.dtype)
                    yield Transfer(issuer, outer, inner, fill=fill, convert=convert)
                else:
                    reduction = _reduction(operation.reduction, layout.dtype, lanes)
                    yield Transfer(issuer, inner, outer, reduction=reduction)

    return _issuing(make, instruction, decoder)


def _without_repeats(mask: Array, operands: list[Array]) -> Array:
    """Where a whole warp issues the same store, as CUTLASS's do, its first lane's does it all."""
    lanes = values.across_lanes(mask)
    repeats = np.roll(lanes, 1, axis=2) & (values.LANE > 0)
    for operand in operands:
        repeats = repeats & (operand == np.roll(operand, 1, axis=2))
    return values.as_mask(lanes & ~repeats)


def _issuing(make: _Maker, instruction: Instruction, decoder: Decoder) -> Run:
    """Gives each transfer its mbarrier, and repeats it for each block of a multicast."""
    named, into = instruction.named, instruction.operation.spaces[0]
    if ("mbarrier" in named) != (into == "shared"):
        raise malformed("a copy into shared memory, and no other, ends at an mbarrier")
    mbarrier = decoder.address(named["mbarrier"], "shared") if into == "shared" else None
    mask = decoder.control(named["mask"], "b16", "a multicast's mask") if "mask" in named else None

    def run(group: Group) -> None:
        for transfer in make(group):
            if mbarrier:
                transfer = replace(transfer, mbarrier=transfer.issuer.own(mbarrier(group)))
            for each in _multicast(group, transfer, mask(group)) if mask else [transfer]:
                arrival = transfers.perform(group, each)
                if each.mbarrier is not None:
                    lanes = each.issuer.lanes(group.batch.launch.warps)
                    size = values.uniform(PIECE * each.destination.addresses.shape[2], np.int64)
                    mbarriers.count_bytes(group, "shared", each.mbarrier, lanes, size, arrival)

    return run


def _multicast(group: Group, transfer: Transfer, masks: Array) -> Iterator[Transfer]:
    launch, issuer = group.batch.launch, transfer.issuer
    mask = issuer.own(masks).astype(np.int64)
    if (lanes := issuer.lanes(launch.warps) & (mask >> launch.cluster_blocks != 0)).any():
        detail = f"its mask is {at(mask, first(lanes)):#b}, in a cluster of {launch.cluster_blocks}"
        hint = "check the mask, and `cluster` in the plan"
        raise Finding("multicast to a block outside the cluster", lanes, detail, hint=hint)
    assert transfer.mbarrier is not None
    for rank in range(launch.cluster_blocks):
        if (chosen := issuer.among(mask >> rank & 1 != 0)).blocks is not NONE:
            places = transfer.destination.addresses & OFFSET_MASK | rank << RANK_SHIFT
            mbarrier = transfer.mbarrier & OFFSET_MASK | rank << RANK_SHIFT
            yield replace(
                transfer, issuer=chosen, destination=Side("shared", places), mbarrier=mbarrier
            )


def _numbers(
    operands: tuple[Operand, ...], type: str, count: int, decoder: Decoder
) -> list[Numbers]:
    def number(operand: Operand) -> Numbers:
        read = decoder.control(operand, type, "the coordinates of a copy")
        return lambda group: read(group).view("i4" if type == "s32" else "u2").astype(np.int64)

    return [number(operand) for operand in counted(flattened(operands), count)]


def _maps(
    group: Group, issuer: Issuer, addresses: Array
) -> Iterator[tuple[Issuer, TensorLayout, Array]]:
    """Each layout that the thread's maps have across the blocks, and the tensors' addresses."""
    pieces = addresses + np.arange(0, encoding.LAYOUT_BYTES.stop, PIECE)
    try:
        data = transfers.fetch_map(group, issuer, pieces)
    except Finding as finding:
        finding.place = finding.place[0], issuer.warp, issuer.lane
        raise
    data = data.reshape(len(data), 1, -1)
    base = np.ascontiguousarray(data[..., :8]).view(np.int64)
    kinds: dict[bytes, int] = {}
    which = [kinds.setdefault(row[0, encoding.LAYOUT_BYTES].tobytes(), len(kinds)) for row in data]
    for index, blocks in values.distinct(np.reshape(which, (-1, 1, 1)), issuer.blocks):
        chosen = issuer.among(blocks)
        try:
            layout = encoding.decode(list(kinds)[index])
        except encoding.Malformed as error:
            raise _bad_map(chosen.lanes(group.batch.launch.warps), str(error)) from None
        yield chosen, layout, base


def _check_map(layout: TensorLayout, base: Array, rank: int, im2col: bool, lanes: Array) -> None:
    if (blank := lanes & (base == 0)).any():
        raise _bad_map(blank, "its tensor's address is zero, as in memory that was never written")
    if len(layout.dims) != rank:
        raise _bad_map(lanes, f"its rank is {len(layout.dims)}, and the copy is .{rank}d")
    if layout.is_im2col != im2col:
        raise _bad_map(lanes, f"it is {'' if layout.is_im2col else 'not '}for im2col")
    if im2col and layout.interleave not in (0, layout.channels * layout.element_bytes):
        message = "im2col of an interleaved tensor is emulated only for one group of channels"
        raise Unsupported(message, hint="run it with --backend cuda")
    if layout.fill == "nan" and layout.dtype[0] in "us":
        raise _bad_map(lanes, f"it fills {layout.dtype} with NaN")
    too_wide = layout.inner_bytes > layout.swizzle > 0 and not layout.interleave
    if layout.inner_bytes % PIECE or too_wide:
        swizzle = f" and its swizzle {layout.swizzle}" if layout.swizzle else ""
        raise _bad_map(lanes, f"a row of its box has {layout.inner_bytes} bytes{swizzle}")
    if layout.box_bytes > OFFSET_MASK:
        raise _bad_map(lanes, f"its box has {layout.box_bytes:,} bytes")


def _check_corner(layout: TensorLayout, corner: list[Array], loads: bool, lanes: Array) -> None:
    """The card ends the launch with an illegal instruction at each of these."""
    start = corner[0] * layout.unit_bytes
    _require_multiple(start, PIECE, lanes, "its innermost coordinate, in bytes,")
    bounds = zip(layout.pixel_axes, layout.lower_corner, layout.upper_corner, strict=True)
    for axis, lower, upper in bounds:
        last = layout.dims[axis] + upper - 1
        if (outside := lanes & ((corner[axis] < lower) | (corner[axis] > last))).any():
            detail = f"coordinate {axis} is {at(corner[axis], first(outside))}"
            hint = f"the map's corners allow {lower} to {last}"
            raise Finding("bad bulk copy", outside, detail, hint=hint)
        if not loads and (lower < 0 or upper > 0):
            raise _bad_map(lanes, "a store needs corners that lie inside the tensor")
    for axis, position in enumerate(() if loads else corner):
        if (negative := lanes & (position < 0)).any():
            detail = f"coordinate {axis} is {at(position, first(negative))}"
            hint = "a store may run past a tensor's end, but cannot begin before its start"
            raise Finding("bad bulk copy", negative, detail, hint=hint)


def _reduction(name: str | None, dtype: str, lanes: Array) -> reductions.Reduction | None:
    if name is None:
        return None
    if dtype not in _REDUCIBLE[name]:
        hint = f".{name} takes a map of {', '.join(_REDUCIBLE[name])}"
        raise Finding("bad bulk copy", lanes, f"there is no .{name} of {dtype}", hint=hint)
    type = dtype.removesuffix("_ftz").replace("tf32", "f32")
    return reductions.reduction(
        name, f"b{type[1:]}" if name in _BITWISE else type, "ftz" in dtype, "global"
    )


def _bad_map(lanes: Array, why: str) -> Finding:
    hint = "check the map in the plan's `tensor_maps`, or the kernel's tensormap.replace"
    return Finding("bad tensor map", lanes, why, hint=hint)


def _require_multiple(numbers: Array, unit: int, mask: Array, what: str) -> None:
    if (lanes := mask & (numbers % unit != 0)).any():
        detail = f"{what} is {at(numbers % unit, first(lanes))} past a multiple of {unit}"
        raise Finding("misaligned bulk copy", lanes, detail, hint=f"make it a multiple of {unit}")


def _store_async(instruction: Instruction, decoder: Decoder) -> Run:
    """st.async and red.async: each thread's own few bytes, which an mbarrier counts."""
    operation, named = instruction.operation, instruction.named
    if "mbarrier" not in named:
        raise Unsupported("only the forms with an mbarrier are emulated")
    type, space, flags = operation.type, operation.space, _FLAGS[:1]
    address, mbarrier = (decoder.address(named[role], space) for role in ("address", "mbarrier"))
    size = type.bits // 8 * operation.vector
    count = values.uniform(size, np.int64)
    reduce = atomics.atomic(instruction, decoder, flags) if operation.reduction else None
    if reduce is None:
        decoder.accept(operation, flags=flags)
        decoder.stores(space, size)
    items, item_type = decoder.items(named["a"], type, operation.vector)
    readers = [decoder.read(item, item_type) for item in items]

    def run(group: Group) -> None:
        if reduce:
            reduce(group)
        else:
            value = values.joined([read(group) for read in readers])
            spaces.store(group, space, address(group), value)
        mbarriers.count_bytes(group, space, mbarrier(group), group.mask, count, None)

    return run


def _no_effect(instruction: Instruction, decoder: Decoder) -> Run:
    """Prefetches are hints; and a copy has read its source and ended by the time it is issued."""
    decoder.accept(instruction.operation, flags=("read",), mode=(None, "tile", "im2col"))
    return nothing


BUILDERS: dict[str, Builder] = {
    "cp.async.bulk cp.reduce.async.bulk": _plain,
    "cp.async.bulk.tensor cp.reduce.async.bulk.tensor": _tensor,
    "st.async red.async": _store_async,
    "cp.async.bulk.commit_group cp.async.bulk.wait_group": _no_effect,
    "cp.async.bulk.prefetch cp.async.bulk.prefetch.tensor": _no_effect,
}
