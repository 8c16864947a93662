"""Matrix products, and the instructions that move whole fragments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ptxsplice.emulator import matrices
from ptxsplice.emulator.decoder import Decoder, flattened
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.ops import mma, tiles, wgmma
from ptxsplice.emulator.ops.warp import per_warp
from ptxsplice.emulator.values import LANE, Array, across_lanes, as_mask, bits_of
from ptxsplice.ir import model as ir
from ptxsplice.ir.model import Instruction
from ptxsplice.isa import fragments
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.provenance.recording.shadow import Rule, Shadow
from ptxsplice.provenance.tape import Entry, Operand

_Reader = Callable[[Group, Shadow], Operand]


@functools.lru_cache(maxsize=256)
def _byte_places(layout: matrices.Layout) -> tuple[Array, Array]:
    """[row, column, byte]: the place of each among a warp's [lane, register, byte]. And the
    inverse, in which an element narrower than a byte stands for all those of its byte."""
    size = 8 if layout.type == "f64" else 4
    dtype, per_register = np.dtype(f"u{size}"), 8 * size // layout.bits
    # The emulator's own layout moves each element's number, a few of its bits at a time.
    numbers = np.arange(32 * layout.registers * per_register).reshape(1, 1, 32, -1)
    found = np.zeros(1, np.int64)
    for shift in range(0, int(numbers.max()).bit_length(), min(layout.bits, 16)):
        digits = (numbers >> shift & (1 << min(layout.bits, 16)) - 1).astype(
            f"u{-(-layout.bits // 8)}"
        )
        words = matrices.words(digits, layout.bits).astype(dtype)
        registers = [words[..., index] for index in range(layout.registers)]
        found = found | bits_of(layout.matrix(registers))[0, 0].astype(np.int64) << shift
    places = (found * layout.bits // 8)[..., None] + np.arange(-(-layout.bits // 8))
    inverse = np.zeros((32, layout.registers * size), np.intp)
    inverse.reshape(-1)[places.reshape(-1)] = np.arange(places.size)
    distinct = layout.distinct * size
    return places, np.tile(inverse[:, :distinct], layout.registers // layout.distinct).reshape(-1)


class _Fragment:
    """An operand in registers."""

    def __init__(self, layout: matrices.Layout, operand: ir.Operand, decoder: Decoder) -> None:
        self._layout, self._items = layout, flattened([operand])
        self._readers = decoder.reads(operand, layout.type, layout.registers)
        self._size = 8 if layout.type == "f64" else 4
        self._places, self._inverse = _byte_places(layout)

    def bits(self, group: Group) -> Array:
        return bits_of(self._layout.matrix([read(group) for read in self._readers]))

    def tags(self, group: Group, shadow: Shadow) -> Array:
        """[block, warp, row, column, byte]"""
        held = shadow.gather(group, self._items, self._size, shadow.everyone)
        return held.reshape(*shadow.shape[:2], -1).take(self._places, axis=2)

    def write(self, group: Group, shadow: Shadow, tags: Array) -> None:
        held = tags.reshape(*shadow.shape[:2], -1).take(self._inverse, axis=2)
        threads = shadow.threads(group.mask)
        shadow.scatter(
            group, self._items, shadow.among(held.reshape(shadow.count, -1), threads), threads
        )

    def reader(self, type: str) -> _Reader:
        return lambda group, shadow: shadow.operand(
            self.tags(group, shadow), self.bits(group), type
        )


def _in_shared(source: wgmma.SharedOperand, type: str) -> _Reader:
    size = -(-source.bits // 8)

    def read(group: Group, shadow: Shadow) -> Operand:
        access = source.access(group)
        bits = source.matrix(bits_of(group.batch.shared.peek(access, np.uint32)))
        tags = shadow.in_shared(access.offsets, access.size)
        tags = np.repeat(tags, 8 // source.bits, axis=-1) if source.bits < 8 else tags
        each = [source.arranged(tags[..., byte::size]) for byte in range(size)]
        return shadow.operand(np.stack(each, axis=-1), bits, type)

    return read


def product(instruction: Instruction, decoder: Decoder) -> Rule:
    op, operands = matrix_op(instruction.opcode.text), instruction.operands
    assert op is not None

    def held(role: str) -> _Fragment:
        layout = matrices.layout(fragments.fragment(op, role))
        return _Fragment(layout, operands[getattr(op, role)], decoder)

    sign, keeps = 1, None
    if op.scale_d is None:
        a, b = held("a").reader(op.a_type), held("b").reader(op.b_type)
    else:
        in_registers = isinstance(operands[op.a], ir.Vector)
        sign_a, sign_b, *across = wgmma.signs_and_transposes(
            operands[op.scale_d + 1 :], in_registers
        )
        sign = 1 if (sign_a == 1) == (sign_b == 1) else -1
        keeps = wgmma.keeps_accumulator(operands[op.scale_d], decoder)
        b = _in_shared(wgmma.SharedOperand(op, "b", operands[op.b], across[1], decoder), op.b_type)
        if in_registers:
            a = held("a").reader(op.a_type)
        else:
            a = _in_shared(
                wgmma.SharedOperand(op, "a", operands[op.a], across[0], decoder), op.a_type
            )
    c, d = held("c").reader(op.c_type), held("d")
    columns = mma.sparse_columns(op, instruction, decoder)

    def rule(group: Group, shadow: Shadow) -> Callable[[], None]:
        left, right, addend = a(group, shadow), b(group, shadow), c(group, shadow)
        if columns:
            left = _dense(left, columns(group), op.k)
        if keeps and not (kept := per_warp(group, keeps(group), "scale-d")[..., None]).all():
            addend = addend._replace(tags=addend.tags * kept, bits=addend.bits * kept)

        def after() -> None:
            bits = d.bits(group)
            bits = np.broadcast_to(bits, (*shadow.shape[:2], *bits.shape[2:]))
            warps = np.broadcast_to(group.warps[..., 0], shadow.shape[:2])
            entry = Entry(instruction, "product", (left, right, addend), bits, op.d_type, warps)
            entry.sign = sign
            d.write(group, shadow, shadow.tape.add(entry))

        return after

    return rule


def _dense(stored: Operand, columns: Array, depth: int) -> Operand:
    """A sparse A with its zeros."""
    shape = np.broadcast_shapes(stored.tags.shape, stored.bits.shape, columns.shape)
    places = np.broadcast_to(columns, shape).astype(np.intp)

    def spread(items: Array) -> Array:
        whole = np.zeros((*shape[:-1], depth), items.dtype)
        np.put_along_axis(whole, places, np.broadcast_to(items, shape), axis=-1)
        return whole

    sizes = np.asarray(stored.sizes, np.uint8)
    return Operand(spread(stored.tags), spread(sizes), spread(stored.bits), stored.type)


def _transposed(tags: Array) -> Array:
    """[..., 128 bytes] of 8 by 8 matrices of halves."""
    return tags.reshape(-1, 8, 8, 2).swapaxes(1, 2).reshape(tags.shape)


def _rows(instruction: Instruction, decoder: Decoder) -> Callable[[Group], tuple[Array, Array]]:
    """The address of each row of ldmatrix or stmatrix, and the lanes that give one."""
    address = decoder.address(instruction.named["address"], instruction.operation.space)
    suppliers = 8 * instruction.operation.count > LANE
    return lambda group: (across_lanes(address(group)), as_mask(group.warps & suppliers))


def _whole_warps(group: Group, shadow: Shadow) -> Array:
    return shadow.threads(group.warps)


def load_matrices(instruction: Instruction, decoder: Decoder) -> Rule:
    operation, targets = instruction.operation, flattened(instruction.operands[:1])
    rows = _rows(instruction, decoder)

    def rule(group: Group, shadow: Shadow) -> None:
        tags = shadow.load(group, operation.space, *rows(group), 16).reshape(-1, len(targets), 128)
        tags = _transposed(tags) if "trans" in operation.flags else tags
        threads = _whole_warps(group, shadow)
        for index, target in enumerate(targets):
            shadow.write(group, target, tags[:, index].reshape(-1, 4), threads)

    return rule


def _by_register(group: Group, shadow: Shadow, sources: Sequence[ir.Operand]) -> Array:
    """[warp, register, 128 bytes]"""
    tags = shadow.gather(group, sources, 4, _whole_warps(group, shadow))
    return tags.reshape(-1, 32, len(sources), 4).swapaxes(1, 2).reshape(-1, len(sources), 128)


def store_matrices(instruction: Instruction, decoder: Decoder) -> Rule:
    operation, sources = instruction.operation, flattened(instruction.operands[1:])
    rows = _rows(instruction, decoder)

    def rule(group: Group, shadow: Shadow) -> None:
        tags = _by_register(group, shadow, sources)
        tags = _transposed(tags) if "trans" in operation.flags else tags
        shadow.store(group, operation.space, *rows(group), tags.reshape(-1, 16))

    return rule


def move_matrix(instruction: Instruction, decoder: Decoder) -> Rule:
    target, source = instruction.operands

    def rule(group: Group, shadow: Shadow) -> None:
        tags = _transposed(_by_register(group, shadow, [source]))
        shadow.write(group, target, tags.reshape(-1, 4), _whole_warps(group, shadow))

    return rule


def wmma_tile(instruction: Instruction, decoder: Decoder) -> Rule:
    loads = instruction.operation.name == "wmma.load"
    tile = tiles.MemoryTile(instruction, instruction.named["address"], decoder)
    held = _Fragment(tile.layout, instruction.named["d" if loads else "a"], decoder)
    bits, (rows, columns) = tile.layout.bits, tile.layout.shape
    numbers: Array = np.arange(rows * columns)
    if instruction.operation.layouts[:1] == ("col",):
        numbers = numbers.reshape(columns, rows).T
    # Of each byte of the matrix, among those of the lines in memory.
    places = ((numbers * bits // 8)[..., None] + np.arange(-(-bits // 8))).reshape(-1)

    def rule(group: Group, shadow: Shadow) -> None:
        addresses, size = tile.addresses(group), tile.dtype.itemsize
        warps = np.broadcast_to(group.warps, (*shadow.shape[:2], 1)).reshape(-1)
        lines = np.zeros((warps.size, rows * columns * bits // 8), np.int64)
        if loads:
            found = shadow.load(group, tile.space, addresses, group.warps, size)
            lines[warps] = found.reshape(-1, lines.shape[1])
            held.write(group, shadow, lines[:, places])
        else:
            lines[:, places] = held.tags(group, shadow).reshape(warps.size, -1)
            shadow.store(group, tile.space, addresses, group.warps, lines[warps].reshape(-1, size))

    return rule
