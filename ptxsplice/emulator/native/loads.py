"""Loads from buffers and shared memory. At anything that would be a finding they give up."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.memory.regions import SHARED_SLOT, SLOT_BITS, DeviceMemory
from ptxsplice.emulator.memory.shared import Exposed
from ptxsplice.emulator.native.arrays import Rows
from ptxsplice.emulator.native.llvm import ADDRESS, INDEX, Kind, Term
from ptxsplice.emulator.native.machine import MASK, MEMORY, Handler
from ptxsplice.emulator.values import Array

_WORD = Kind("i32")


class Load(NamedTuple):
    """One item of a load. The words of its record are the slots of the result and the address,
    the offset, the bits that must be clear in their sum, and the load's number in its stretch."""

    space: str  # global, shared or generic
    bits: int
    signed: bool
    result_bits: int
    address_bits: int


class _Memory(IntEnum):
    """The machine's arguments that describe memory. Tables are arrays, or zero if absent."""

    SLOTS = MEMORY
    BUFFERS = auto()
    SHARED_BYTES = auto()
    DATA = auto()
    HOLES = auto()
    READS = auto()
    WRITES = auto()
    CLOCK = auto()
    READERS = auto()
    WARPS = auto()
    CELL_SHIFT = auto()
    FIRST_NUMBER = auto()


def buffer_table(memory: DeviceMemory) -> Array:
    """By slot: the address of the bytes, their count, the address of the marks of loads, and
    whether any were loaded."""
    table = np.zeros((max(memory.regions, default=0) + 1, 4), np.int64)
    for slot, region in memory.regions.items():
        if region.extents.starts == [0] and region.takes_direct_loads():
            marks = 0 if region.marks is None else region.marks.loaded.ctypes.data
            table[slot] = region.data.ctypes.data, region.extents.end, marks, 0
    return table


def note_loads(memory: DeviceMemory, buffers: Array) -> None:
    for slot in np.flatnonzero(buffers[:, 3]).tolist():
        memory.regions[slot].note_load()


def arguments(buffers: Array, shared: Exposed | None) -> list[int]:
    """The machine's arguments from MEMORY on. Without `shared`, no shared byte can be read."""
    words = dict.fromkeys(_Memory, 0) | {
        _Memory.SLOTS: len(buffers),
        _Memory.BUFFERS: buffers.ctypes.data,
    }
    if shared:
        words[_Memory.SHARED_BYTES] = shared.data.shape[1]
        words[_Memory.DATA], words[_Memory.HOLES] = id(shared.data), id(shared.holes)
    if shared and (races := shared.races):
        words[_Memory.READS], words[_Memory.CLOCK] = id(races.reads), id(races.clock)
        words[_Memory.WRITES] = 0 if races.writes is None else id(races.writes)
        words[_Memory.WARPS] = races.clock.shape[1]
        words[_Memory.CELL_SHIFT] = races.cell.bit_length() - 1
        words[_Memory.FIRST_NUMBER] = races.first_number
    if shared and shared.readers:
        lanes, cell = shared.readers
        words[_Memory.READERS], words[_Memory.CELL_SHIFT] = id(lanes), cell.bit_length() - 1
    return list(words.values())


def assembly(load: Load) -> str:
    code = Handler()
    with code.loop(32) as lane, code.when(code.frame.load(Kind("i8"), lane + MASK).test("!=", 0)):
        held = Kind(f"i{load.address_bits}")
        address = code.slot(1).load(held, lane * held.size)
        address = address.cast("zext", "i64") if load.address_bits < 64 else address
        address = address + code.word(2)
        code.give_up((address & code.word(3)).test("!=", 0))
        result = code.slot(0).at(lane * (load.result_bits // 8))
        slot = address >> SLOT_BITS
        offset = (address & (1 << SLOT_BITS) - 1) - (1 << SLOT_BITS - 1)
        if load.space == "shared":
            _from_shared(code, load, lane, address & 0xFFFFFFFF, result)
        elif load.space == "global":
            _from_buffer(code, load, slot, offset, result)
        else:
            with code.when(slot.test("==", SHARED_SLOT)):
                _from_shared(code, load, lane, offset, result)
            with code.when(slot.test("!=", SHARED_SLOT)):
                _from_buffer(code, load, slot, offset, result)
    return code.text()


def _from_buffer(code: Handler, load: Load, slot: Term, offset: Term, result: Term) -> None:
    code.give_up(slot.compare("icmp uge", code.machine_argument(_Memory.SLOTS)))
    buffer = code.machine_argument(_Memory.BUFFERS, ADDRESS).at(slot * 32)
    _require_within(code, load, offset, buffer.load(INDEX, 8))
    buffer.store(code.constant(INDEX, 1), 24)
    with code.when(buffer.load(INDEX, 16).test("!=", 0)):
        ones = int.from_bytes(bytes([1]) * (load.bits // 8))
        buffer.load(ADDRESS, 16).store(code.constant(Kind(f"i{load.bits}"), ones), offset)
    _deliver(load, buffer.load(ADDRESS).at(offset), result)


def _from_shared(code: Handler, load: Load, lane: Term, offset: Term, result: Term) -> None:
    """The gaps between variables are holes, so one look finds both kinds of fault."""
    _require_within(code, load, offset, code.machine_argument(_Memory.SHARED_BYTES))
    code.give_up(_own(code, _Memory.HOLES).load(Kind(f"i{load.bits}"), offset).test("!=", 0))
    shift = code.machine_argument(_Memory.CELL_SHIFT)
    first, cells = offset >> shift, (offset.like(load.bits // 8 - 1) >> shift) + 1
    with code.when(code.machine_argument(_Memory.READS).test("!=", 0)), code.loop(cells) as cell:
        _enter_read(code, first + cell)
    with code.when(code.machine_argument(_Memory.READERS).test("!=", 0)), code.loop(cells) as cell:
        readers = code.own(code.machine_argument(_Memory.READERS, ADDRESS)).at((first + cell) * 4)
        readers.store(readers.load(_WORD) | (lane.like(1) << lane).cast("trunc", "i32"))
    _deliver(load, _own(code, _Memory.DATA).at(offset), result)


def _enter_read(code: Handler, cell: Term) -> None:
    """As `memory.races` does, but any write that is not ordered before it is too much."""
    row = code.machine_argument(_Memory.WARPS) * _WORD.size
    number = (code.machine_argument(_Memory.FIRST_NUMBER) + code.word(4)).cast("trunc", "i32")
    _own(code, _Memory.READS).store(number, cell * row + code.warp() * _WORD.size)
    with code.when(code.machine_argument(_Memory.WRITES).test("!=", 0)):
        times = _own(code, _Memory.WRITES).at(cell * row)
        clock = _own(code, _Memory.CLOCK).at(code.warp() * row)
        with code.loop(row, _WORD.size) as other:
            code.give_up(times.load(_WORD, other).test(">", clock.load(_WORD, other)))


def _own(code: Handler, table: _Memory) -> Term:
    """This block's part."""
    return Rows(code.machine_argument(table, ADDRESS)).of(code.block(), code.constant(INDEX, 0))


def _require_within(code: Handler, load: Load, offset: Term, size: Term) -> None:
    code.give_up(offset.test("<", 0) | (offset + load.bits // 8).test(">", size))


def _deliver(load: Load, source: Term, result: Term) -> None:
    value = source.load(Kind(f"i{load.bits}"))
    if load.result_bits > load.bits:
        value = value.cast("sext" if load.signed else "zext", f"i{load.result_bits}")
    result.store(value)
