"""Local memory. It is private to a thread, so a group holds its words as it holds registers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from ptxsplice.emulator import values
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory.bounds import misaligned, out_of_bounds
from ptxsplice.emulator.values import Array, Value

START = 1 << 20  # above every kernel parameter, so that ld.param can tell the two apart
STACK_START = 1 << 16  # what alloca gives lies from here up to START


def stack_top(group: Group) -> Array:
    """Where each thread's next alloca begins. A call that has moved it keeps it in its first word,
    which no variable has, so that a return restores it."""
    top, frame = values.uniform(0, np.uint32), group.frame
    while True:
        if (word := group.local.get(frame.base // 4)) is not None:
            top = np.where(top == 0, values.bits_of(word), top)
        if frame.caller is None:
            return np.where(top == 0, np.uint32(STACK_START), top)
        frame = frame.caller.frame


def set_stack_top(group: Group, top: Array) -> None:
    new = np.where(group.mask, top, stack_top(group))
    group.local[group.frame.base // 4] = values.simplified(new.astype(np.uint32))


def read(group: Group, address: int, dtype: DTypeLike, count: int) -> Value:
    """Items at an address that all lanes share, and that is known to be good."""
    size = np.dtype(dtype).itemsize * count
    words = values.joined([group.local[w] for w in range(address // 4, (address + size + 3) // 4)])
    if size % 4:
        part = slice(address % 4, address % 4 + size)
        words = values.moved(lambda bytes: bytes[..., part], values.viewed(words, np.uint8))
    return values.viewed(words, dtype)


def write(group: Group, address: int, value: Value, mask: Array) -> None:
    bits = values.bits_of(value)
    if bits.itemsize * bits.shape[3] % 4:
        size = bits.itemsize * bits.shape[3]
        merged = values.parted(read(group, address & -4, np.uint8, (address % 4 + size + 3) & -4))
        merged[address % 4 : address % 4 + size] = values.parted(values.viewed(value, np.uint8))
        value = values.joined(merged)
    for word, new in enumerate(values.parted(values.viewed(value, np.uint32)), address // 4):
        whole = mask is group.lanes
        group.local[word] = new if whole else values.choose(mask, new, group.local[word])


def load(group: Group, addresses: Array, dtype: DTypeLike, count: int, mask: Array) -> Value:
    result = None
    size = np.dtype(dtype).itemsize * count
    for address, lanes in _distinct(group, addresses, size, mask, "load"):
        found = read(group, address, dtype, count)
        result = found if result is None else values.choose(lanes[..., None], found, result)
    assert result is not None
    return result


def store(group: Group, addresses: Array, value: Value, mask: Array) -> None:
    bits = values.bits_of(value)
    for address, lanes in _distinct(group, addresses, bits.itemsize * bits.shape[3], mask, "store"):
        write(group, address, value, lanes)


def _distinct(
    group: Group, addresses: Array, size: int, mask: Array, verb: str
) -> Iterator[tuple[int, Array]]:
    for address, lanes in values.distinct(addresses, mask):
        if STACK_START <= address < START:
            _check_stack(group, address, size, lanes, verb)
            yield address, lanes
            continue
        frame = group.frame
        while address < frame.base and frame.caller:
            frame = frame.caller.frame
        extents, offset = frame.code.frame.extents, address - frame.base
        if not extents.holds(offset, offset + size):
            raise out_of_bounds(verb, size, lanes, extents.describe(offset))
        if address % size:
            raise misaligned(verb, size, lanes, extents.describe(offset))
        yield address, lanes


def _check_stack(group: Group, address: int, size: int, lanes: Array, verb: str) -> None:
    place = f"offset {address - STACK_START:,} of what alloca has given"
    if (beyond := lanes & (stack_top(group) < address + size)).any():
        raise out_of_bounds(verb, size, beyond, f"{place}, which ends before that")
    if address % size:
        raise misaligned(verb, size, lanes, place)
