"""The tags of every byte that a batch holds, in registers and in each kind of memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ptxsplice.emulator.batch import Batch, Launch
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.memory.races import Access
from ptxsplice.emulator.memory.regions import Region, common_bytes
from ptxsplice.emulator.values import EVERY, Array, bits_of
from ptxsplice.ir import model as ir
from ptxsplice.ir.model import Instruction
from ptxsplice.provenance import tape as tapes
from ptxsplice.provenance.tape import DATA, ORIGIN, Entry, Load, Operand, Store, Tape

Tags: TypeAlias = Array | None  # [thread, byte]; None where all are 0
# Runs before an instruction, and may give what is to run after it.
Rule: TypeAlias = Callable[[Group, "Shadow"], Callable[[], None] | None]


class Reach(NamedTuple):
    """The part of an access that lies in one memory."""

    memory: spaces.Memory
    items: Array  # flat places among the access's [block, warp, item]
    offsets: Array  # in shared memory, from the start of the batch's first block
    threads: Array


class Global(NamedTuple):
    """What the batch has written to a region."""

    region: Region
    tags: Array  # plus one, so that 0 says that a byte is as it was before the launch
    how: Array


class RecordedBatch(Batch):
    def __init__(self, launch: Launch, clusters: Sequence[int], index: int) -> None:
        super().__init__(launch, clusters)
        blocks = np.broadcast_to(self.numbers, (*self.shape[:2], 1))[..., 0]
        self.shadow = Shadow(self, Tape(index, tuple(clusters), blocks, launch.block_warps))


def shadow_of(group: Group) -> Shadow:
    assert isinstance(group.batch, RecordedBatch)
    return group.batch.shadow


def register_of(operand: ir.Operand) -> ir.Register | None:
    if isinstance(operand, (ir.Not, ir.Modified)):
        return operand.register
    return operand if isinstance(operand, ir.Register) else None


def has_data(tags: Tags) -> bool:
    return tags is not None and bool((tags & ORIGIN).max(initial=0) >= DATA)


class Shadow:
    def __init__(self, batch: Batch, tape: Tape) -> None:
        self.tape = tape
        self.shape = batch.shape
        self.count = math.prod(batch.shape)
        self.instruction: Instruction  # the one being executed
        self.whole_grid = len(tape.clusters) == math.prod(batch.launch.cluster_grid)
        self.everyone = np.arange(self.count)
        self._registers: dict[tuple[int, ir.Register], Array] = {}  # by the depth of calls
        self._shared_size = batch.launch.shared_extents.end + 32
        self._shared: Array = np.zeros(batch.shape[0] * self._shared_size, np.int64)
        self._local: dict[int, Array] = {}  # by word
        self._globals: dict[int, Global] = {}  # by the region's address
        self._routes: dict[Instruction, int] = {}

    # Registers. What is read and written is for the threads that execute the instruction only.

    def threads(self, mask: Array) -> Array:
        if mask is EVERY:
            return self.everyone
        return np.flatnonzero(np.broadcast_to(mask, self.shape))

    def own(self, bits: Array, threads: Array) -> Array:
        """A value of the emulator's, by thread."""
        if bits.shape != self.shape:
            spread = np.empty(self.shape, bits.dtype)
            spread[...] = bits
            bits = spread
        return bits.reshape(-1) if threads is self.everyone else bits.reshape(-1)[threads]

    def among(self, tags: Array, threads: Array) -> Array:
        """Some threads' rows of everyone's."""
        return tags if threads is self.everyone else tags[threads]

    def read(self, group: Group, operand: ir.Operand, size: int, threads: Array) -> Tags:
        register = register_of(operand)
        tags = self._registers.get((len(group.frame.path), register)) if register else None
        if tags is None:
            return None
        return tags[:, :size] if threads is self.everyone else tags[threads, :size]

    def gather(
        self, group: Group, operands: Sequence[ir.Operand], size: int, threads: Array
    ) -> Array:
        """Several registers end to end."""
        tags = np.zeros((threads.size, len(operands) * size), np.int64)
        for index, operand in enumerate(operands):
            if (found := self.read(group, operand, size, threads)) is not None:
                tags[:, index * size : index * size + found.shape[1]] = found
        return tags

    def write(self, group: Group, operand: ir.Operand, tags: Tags, threads: Array) -> None:
        if (register := register_of(operand)) is None:
            return
        key, size = (len(group.frame.path), register), -(-register.bits // 8)
        if tags is None and (threads is self.everyone or key not in self._registers):
            self._registers.pop(key, None)
        elif tags is not None and threads is self.everyone and tags.shape[1] == size:
            self._registers[key] = tags
        else:
            old = self._registers.get(key)
            new = np.zeros((self.count, size), np.int64) if old is None else old.copy()
            new[threads] = 0
            if tags is not None:
                new[threads, : tags.shape[1]] = tags[:, :size]
            self._registers[key] = new
            if tags is None and not new.any():
                del self._registers[key]

    def scatter(
        self, group: Group, operands: Sequence[ir.Operand], tags: Array, threads: Array
    ) -> None:
        size = tags.shape[1] // len(operands)
        for index, operand in enumerate(operands):
            self.write(group, operand, tags[:, index * size : (index + 1) * size], threads)

    # The tape.

    def operand(self, tags: Tags, bits: Array, type: str) -> Operand:
        """Elements whose bytes have several origins become nodes first."""
        bits = bits.view(np.uint8) if bits.dtype == bool else bits
        if tags is None:
            return Operand(np.zeros((1,) * bits.ndim, np.int64), 0, bits, type)
        top, sizes, mixed = tapes.single_origin(tags)
        if mixed is not None:
            whole = np.broadcast_to(bits, top.shape)[mixed]
            each = whole[:, None].view(np.uint8)
            parts = [Operand(t, 1, b, "u8") for t, b in zip(tags[mixed].T, each.T, strict=True)]
            nobody = np.zeros(len(whole), np.intp)
            packed = Entry(self.instruction, "bits", parts, whole, f"b{8 * bits.itemsize}", nobody)
            top = top.copy()
            top[mixed] = self.tape.add(packed)[:, -1]
        return Operand(top, sizes, bits, type)

    def routed(self, tags: Array) -> Array:
        if self.instruction not in self._routes:
            self.tape.routes.append(self.instruction)
            self._routes[self.instruction] = len(self.tape.routes) << tapes.ROUTE_SHIFT
        return np.asarray(tags & ORIGIN | (tags != 0) * self._routes[self.instruction])

    # Memory.

    def reach(
        self, group: Group, space: str, addresses: Array, mask: Array, size: int
    ) -> Iterator[Reach]:
        """Of an access [block, warp, item]. An item is a lane's, or one of a warp's many."""
        batch = group.batch
        shape = np.broadcast_shapes((*self.shape[:2], 1), addresses.shape, mask.shape)
        for memory, offsets, lanes in spaces.resolve(group, space, addresses, mask, size, "load"):
            items = np.flatnonzero(np.broadcast_to(lanes, shape))
            if memory == "shared":
                offsets = batch.shared.access(offsets, size, lanes, batch.span, "load").offsets
                offsets = offsets + self._shared_starts
            threads = items if shape[2] == 32 else items // shape[2] * 32
            yield Reach(memory, items, np.broadcast_to(offsets, shape).reshape(-1)[items], threads)

    def load(self, group: Group, space: str, addresses: Array, mask: Array, size: int) -> Array:
        """[item, byte], for the items of the mask in their order."""
        parts = list(self.reach(group, space, addresses, mask, size))
        tags = [self.fetch(part, size) for part in parts]
        if len(parts) == 1:
            return tags[0]
        return np.concatenate(tags)[np.argsort(np.concatenate([part.items for part in parts]))]

    def store(self, group: Group, space: str, addresses: Array, mask: Array, tags: Array) -> None:
        for part, own in self.divided(group, space, addresses, mask, tags.shape[1]):
            self.put(part, tags[own])

    def divided(
        self, group: Group, space: str, addresses: Array, mask: Array, size: int
    ) -> list[tuple[Reach, Array | slice]]:
        """Each part of an access, and its places among all the mask's items."""
        parts = list(self.reach(group, space, addresses, mask, size))
        if len(parts) == 1:
            return [(parts[0], slice(None))]
        every = np.sort(np.concatenate([part.items for part in parts]))
        return [(part, np.searchsorted(every, part.items)) for part in parts]

    def in_shared(self, offsets: Array, size: int) -> Array:
        """[block, warp or 1, item, byte] at offsets that the emulator has checked."""
        return self.routed(
            self._shared[(offsets + self._shared_starts)[..., None] + np.arange(size)]
        )

    def shared_bytes(self, group: Group, offsets: Array, size: int) -> Array:
        """The data, and not the tags, at the offsets of a `Reach`."""
        blocks, offsets = np.divmod(offsets, self._shared_size)
        access = Access(offsets.reshape(1, 1, -1), size, EVERY, group.batch.span)
        found = bits_of(group.batch.shared.peek(access, np.uint8))
        return np.asarray(found[blocks % len(found), 0, np.arange(offsets.size)])

    @property
    def _shared_starts(self) -> Array:
        return np.arange(self.shape[0]).reshape(-1, 1, 1) * self._shared_size

    def fetch(self, part: Reach, size: int) -> Array:
        memory, places = part.memory, part.offsets[:, None] + np.arange(size)
        if memory == "shared":
            return self.routed(self._shared[places])
        if not isinstance(memory, Region):
            return self.in_local(part.offsets, part.threads, size)
        if memory.space == "param":
            return places + tapes.FIRST_PARAMETER
        tags = self.tape.add_load(Load(self.instruction, part.offsets + memory.base, size, True))
        if (own := self._globals.get(memory.base)) is None:
            return tags
        return np.where(own.tags[places] != 0, own.tags[places] - 1, tags)

    def put(self, part: Reach, tags: Array, how: int = tapes.STORED) -> None:
        memory, size = part.memory, tags.shape[1]
        places = part.offsets[:, None] + np.arange(size)
        if memory == "shared":
            self._shared[places] = tags
        elif not isinstance(memory, Region):
            self.into_local(part.offsets, part.threads, tags)
        else:
            own = self.written_to(memory)
            own.tags[places], own.how[places] = tags + 1, how
            addresses = part.offsets + memory.base
            self.tape.stores.append(Store(self.instruction, addresses, size, part.threads))

    def written_to(self, region: Region) -> Global:
        if region.base not in self._globals:
            size = region.data.size
            tags, how = common_bytes(8 * size, region.name), common_bytes(size, region.name)
            self._globals[region.base] = Global(region, tags.view(np.int64), how)
        return self._globals[region.base]

    def in_local(self, addresses: Array, threads: Array, size: int) -> Array:
        tags = np.zeros((threads.size, size), np.int64)
        for chosen, word, inside, outside in _words(addresses, size):
            if word in self._local:
                tags[chosen, outside] = self._local[word][threads[chosen], inside]
        return tags

    def into_local(self, addresses: Array, threads: Array, tags: Array) -> None:
        tagged = tags.any()
        for chosen, word, inside, outside in _words(addresses, tags.shape[1]):
            if word not in self._local and tagged:
                self._local[word] = np.zeros((self.count, 4), np.int64)
            if word in self._local:
                self._local[word][threads[chosen], inside] = tags[chosen, outside]

    def finished(self) -> Tape:
        spans = [(s.addresses[:, None] + np.arange(s.size)).ravel() for s in self.tape.stores]
        addresses = np.sort(np.concatenate([np.zeros(0, np.int64), *spans]))
        addresses = addresses[np.diff(addresses, prepend=0) != 0]
        tags, data, how = (
            np.zeros(addresses.size, kind) for kind in (np.int64, np.uint8, np.uint8)
        )
        for base, own in self._globals.items():
            part = slice(*np.searchsorted(addresses, [base, base + own.region.data.size]))
            offsets = addresses[part] - base
            tags[part], how[part] = own.tags[offsets] - 1, own.how[offsets]
            data[part] = own.region.data[offsets]
        self.tape.written = tapes.Written(addresses, tags, data, how)
        return self.tape


def _words(addresses: Array, size: int) -> Iterator[tuple[Array | slice, int, slice, slice]]:
    """Who accesses a word of local memory, the word, its bytes, and their places in the access."""
    alike = addresses.size > 0 and addresses.min() == addresses.max()
    for address in addresses[:1].tolist() if alike else np.unique(addresses).tolist():
        chosen = slice(None) if alike else np.flatnonzero(addresses == address)
        for word in range(address // 4, (address + size + 3) // 4):
            start, stop = max(4 * word, address), min(4 * word + 4, address + size)
            inside = slice(start - 4 * word, stop - 4 * word)
            yield chosen, word, inside, slice(start - address, stop - address)
