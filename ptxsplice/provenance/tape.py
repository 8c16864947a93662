"""The record of some blocks' execution: operations on values, and where their operands came from.

Every byte of a register or of memory has a *tag*, and neighbouring bytes of one value have
neighbouring tags. Moves only copy tags, so they leave no entry. A tag is one of these:

- 0: a constant, or anything made of constants and thread numbers alone;
- below `FIRST_NODE << 4`: a byte of the kernel's parameters;
- below `LOADED`: a byte of a *node*, which is one result of one `Entry`;
- from `LOADED`: a byte of a *piece*, which is what one thread loaded from global memory.

Its highest bits are its *route*: the last shared load or shuffle that it passed.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.numerics import formats

FIRST_PARAMETER = 16
FIRST_NODE = 1 << 12
DATA = FIRST_NODE << 4  # the least tag of a value that may depend on a buffer
LOADED = 1 << 40
MASKED = 1 << 41  # with LOADED: a mask kept the load from happening, so the byte is a constant
ROUTE_SHIFT = 44
ORIGIN = (1 << ROUTE_SHIFT) - 1
PIECE_SHIFT = 6

# How the last bytes at an address came there. Several blocks may each add their part.
STORED, ADDED, GREATEST, LEAST, UPDATED = range(5)


class Operand(NamedTuple):
    """Elements, in any shape."""

    tags: Array  # of the highest byte that has one
    sizes: Array | int  # how many bytes from there down have the same origin
    bits: Array
    type: str

    @property
    def values(self) -> Array:
        """A tensor core ignores the low bits of a tf32, which counts as one more rounding."""
        return formats.to_float64(self.bits, "f32" if self.type == "tf32" else self.type)

    @property
    def nodes(self) -> Array:
        """0 where an element is no node."""
        origins = self.tags & ORIGIN
        return np.where((origins >= DATA) & (origins < LOADED), origins >> 4, 0)

    def taken(self, shape: tuple[int, ...], index: tuple[Array | int | slice, ...]) -> Operand:
        """Some elements of it, once it is broadcast to a shape."""
        tags, sizes, bits = (np.broadcast_to(each, shape)[index] for each in self[:3])
        return Operand(tags, sizes, bits, self.type)


@dataclass(eq=False, slots=True)
class Entry:
    """One instruction, as some threads executed it once. Its results are consecutive nodes."""

    instruction: Instruction
    operator: str  # of `operators.OPERATORS`; or product, compare, select, whole, bits or texture
    operands: Sequence[Operand]  # in the shape of `bits`, but for a product's A and B
    bits: Array  # by thread; of a product, [block, warp, row, column]
    type: str
    threads: Array  # flat numbers in the batch; of a product, [block, warp]: whether it took part
    first: int = 0
    sign: int = 1  # of a product's terms
    steers: bool = False  # its result is the guard of some instruction

    @property
    def nodes(self) -> slice:
        return slice(self.first, self.first + self.bits.size)

    @property
    def values(self) -> Array:
        return formats.to_float64(self.bits, "f32" if self.type == "tf32" else self.type)

    def operand_at(self, position: int, places: Array) -> Operand:
        """That of some results. A product has a row of A and a column of B for each."""
        operand, shape = self.operands[position], self.bits.shape
        index = np.unravel_index(places, shape)
        if self.operator != "product" or position == 2:
            return operand.taken(shape, index)
        if position == 1:
            tags, sizes, bits = (
                np.swapaxes(each, -1, -2) if np.ndim(each) else each for each in operand[:3]
            )
            operand = Operand(tags, sizes, bits, operand.type)  # type: ignore[arg-type]
        whole = (*shape[:-2], *operand.bits.shape[-2:])
        return operand.taken(whole, (*index[:-2], index[position - 2]))


class Load(NamedTuple):
    instruction: Instruction
    addresses: Array  # of each piece
    size: int
    made: bool  # false for the lanes that a mask kept from it


class Store(NamedTuple):
    instruction: Instruction
    addresses: Array
    size: int
    threads: Array


class Written(NamedTuple):
    """The bytes that the blocks left in global memory."""

    addresses: Array  # in rising order
    tags: Array
    data: Array
    how: Array  # STORED, ADDED, ...

    def find(self, addresses: Array) -> tuple[Array, Array]:
        """The place of each address, and whether it is there."""
        return located(self.addresses, addresses)


def located(known: Array, wanted: Array) -> tuple[Array, Array]:
    """For each wanted number its place among sorted ones, and whether it is there."""
    if not known.size:
        return np.zeros(wanted.shape, np.intp), np.zeros(wanted.shape, bool)
    places = np.minimum(np.searchsorted(known, wanted), known.size - 1)
    return places, known[places] == wanted


@dataclass(eq=False)
class Tape:
    launch: int  # its index in the plan
    clusters: tuple[int, ...]
    blocks: Array  # [cluster, warp]: the number of each warp's block in the grid
    block_warps: int
    entries: list[Entry] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    routes: list[Instruction] = field(default_factory=list)  # route 1 is the first
    written: Written = field(init=False)
    count: int = FIRST_NODE  # of nodes
    pieces: int = 0
    size: int = 0  # roughly, in bytes

    def add(self, entry: Entry) -> Array:
        """Gives the tags of the results' bytes, along a further axis."""
        entry.first, self.count = self.count, self.count + entry.bits.size
        self.entries.append(entry)
        self.size += 32 * entry.bits.size + sum(12 * each.tags.size for each in entry.operands)
        starts = np.arange(entry.first << 4, self.count << 4, 16).reshape(entry.bits.shape)
        return starts[..., None] + np.arange(entry.bits.itemsize)

    def add_load(self, load: Load) -> Array:
        """Gives the tags of each piece's bytes."""
        first, self.pieces = self.pieces, self.pieces + load.addresses.size
        self.loads.append(load)
        self.size += 16 * load.addresses.size
        starts = np.arange(first, self.pieces) << PIECE_SHIFT | LOADED | MASKED * (not load.made)
        return starts[:, None] + np.arange(load.size)

    def entry_number(self, node: int) -> int:
        return bisect_right(self.entries, node, key=lambda entry: entry.first) - 1

    @cached_property
    def _piece_addresses(self) -> Array:
        return np.concatenate([np.zeros(0, np.int64), *(load.addresses for load in self.loads)])

    @cached_property
    def _load_ends(self) -> Array:
        return np.cumsum([load.addresses.size for load in self.loads])

    def addresses(self, tags: Array) -> Array:
        """Of loaded bytes."""
        within = tags & (1 << PIECE_SHIFT) - 1
        return np.asarray(self._piece_addresses[(tags & LOADED - 1) >> PIECE_SHIFT] + within)

    def load_numbers(self, tags: Array) -> Array:
        return np.searchsorted(self._load_ends, (tags & LOADED - 1) >> PIECE_SHIFT, side="right")

    @property
    def atomic(self) -> bool:
        """Whether any of its stores to global memory is."""
        return any(store.instruction.operation.atomic for store in self.stores)

    def route(self, tag: int) -> Instruction | None:
        return self.routes[(tag >> ROUTE_SHIFT) - 1] if tag >> ROUTE_SHIFT else None

    def place(self, thread: int) -> tuple[int, int]:
        """The block in the grid, and the thread within it."""
        return int(self.blocks.flat[thread // 32]), thread % (32 * self.block_warps)


def is_loaded(tags: Array) -> Array:
    return np.asarray(tags & (LOADED | MASKED) == LOADED)


def is_constant(tags: Array) -> Array:
    return np.asarray((tags & ORIGIN < DATA) | (tags & MASKED != 0))


def single_origin(tags: Array) -> tuple[Array, Array | int, Array | None]:
    """From the tags of each element's bytes: its `Operand.tags` and `sizes`.

    Last come the elements whose bytes have several origins, if there are any.
    """
    size, top = tags.shape[-1], np.ascontiguousarray(tags[..., -1])
    tagged = top != 0
    if all((top - tags[..., byte] == (size - 1 - byte) * tagged).all() for byte in range(size - 1)):
        return top, size, None
    present, bytes_ = tags != 0, np.arange(size)
    highest = (present * bytes_).max(axis=-1, keepdims=True)
    top = np.take_along_axis(tags, highest, axis=-1)
    mixed = (present & (top - tags != highest - bytes_)).any(axis=-1)
    lowest = present.argmax(axis=-1)
    return (
        top[..., 0],
        (highest[..., 0] - lowest + 1).astype(np.uint8),
        mixed if mixed.any() else None,
    )
