"""`x ^ (x ^ y)` is `y`. Triton's `flip`, `sort` and `topk` move every element that way."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.provenance.tape import ORIGIN, Entry, Operand, Tape, is_constant


def without_cancelled(tape: Tape, xor: Entry, tags: Array) -> Array:
    """The tags of an xor's results, with those of `y` in the lanes that only give `y` back."""
    shape, size = xor.bits.shape, xor.bits.itemsize
    operands = [each.taken(shape, (slice(None),)) for each in xor.operands]
    for combined, undoing in operands, operands[::-1]:
        for earlier, lanes in _earlier_xors(tape, combined, size):
            places = combined.nodes[lanes] - earlier.first
            pair = [earlier.operand_at(position, places) for position in (0, 1)]
            again = undoing.taken(shape, (lanes,))
            for x, y in pair, pair[::-1]:
                whole = (y.sizes == size) | (y.tags == 0)
                found = _same(x, again) & whole
                top = y.tags[found, None]
                tags[lanes[found]] = (top + np.arange(1 - size, 1)) * (top != 0)
    return tags


def _earlier_xors(tape: Tape, operand: Operand, size: int) -> Iterator[tuple[Entry, Array]]:
    """Each xor whose whole result the operand is, and in which lanes."""
    nodes = operand.nodes
    left = np.flatnonzero((nodes != 0) & (operand.sizes == size))
    while left.size:
        entry = tape.entries[tape.entry_number(int(nodes[left[0]]))]
        own = (nodes[left] >= entry.nodes.start) & (nodes[left] < entry.nodes.stop)
        is_xor = entry.instruction.operation.name == "xor" and len(entry.operands) == 2
        if is_xor and all(each.bits.itemsize == size for each in entry.operands):
            yield entry, left[own]
        left = left[~own]


def _same(a: Operand, b: Operand) -> Array:
    origin = (a.tags & ORIGIN == b.tags & ORIGIN) & (a.sizes == b.sizes)
    return np.asarray((a.bits == b.bits) & (origin | is_constant(a.tags) & is_constant(b.tags)))
