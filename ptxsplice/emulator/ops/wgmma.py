"""wgmma. Each warp computes its sixteen rows at once; the wait only ends its hold on memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ptxsplice.emulator import matrices, values
from ptxsplice.emulator.decoder import Builder, Decoder, literal
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory.races import Access
from ptxsplice.emulator.native.product_shape import Storage
from ptxsplice.emulator.native.products import NativeProduct, Operands
from ptxsplice.emulator.ops import mma
from ptxsplice.emulator.ops.warp import per_warp, whole_warps
from ptxsplice.emulator.steps import Aligned, Reader, Run, nothing
from ptxsplice.emulator.values import Array, Partial, Value
from ptxsplice.ir.model import Immediate, Instruction, Operand, Vector
from ptxsplice.isa import TYPES, fragments
from ptxsplice.isa.matrix import MatrixOp
from ptxsplice.numerics.tensor_core import Unit

_CHUNK = 16  # bytes: every layout is made of such pieces
_TILE = 8  # columns, of which n is a multiple
_ROW_BYTES = np.array([16, 128, 64, 32])  # by a descriptor's swizzle mode


def _multiply(instruction: Instruction, decoder: Decoder) -> Aligned:
    op, unit = mma.arithmetic(instruction, decoder)
    assert op.scale_d is not None
    operands = instruction.operands
    in_registers = isinstance(operands[op.a], Vector)
    scale_a, scale_b, across_a, across_b = signs_and_transposes(
        operands[op.scale_d + 1 :], in_registers
    )
    if in_registers:
        layout = matrices.layout(fragments.fragment(op, "a"))
        a = mma.matrix_reader(layout, operands[op.a], decoder)
    else:
        a = SharedOperand(op, "a", operands[op.a], across_a, decoder)
    b = SharedOperand(op, "b", operands[op.b], across_b, decoder)
    layout = matrices.layout(fragments.fragment(op, "d"))
    readers = decoder.reads(operands[op.d], layout.type, layout.registers)
    write = mma.fragment_writer(layout, operands[op.d], decoder)
    accumulates = keeps_accumulator(operands[op.scale_d], decoder)
    sparsity = mma.sparse_columns(op, instruction, decoder)
    native = _native(replace(op, n=_TILE), unit)
    if native:
        mma.expect(native, op.n // _TILE, instruction, decoder)

    def run(group: Group) -> None:
        keep = per_warp(group, accumulates(group), "wgmma's scale-d")
        addend = [whole_warps(group, read(group)) for read in readers]
        if not keep.all():
            addend = [values.moved(lambda bits: bits * keep, register) for register in addend]
        left, right = _scaled(a(group), scale_a), _scaled(b(group), scale_b)
        d = None
        if native and native.wanted(group.batch.shape[0] * group.batch.shape[1] * op.n // _TILE):
            d = native(_tiles(left, right, addend), group.warps)
            if d is not None and Partial not in map(type, (left, right, *addend)):
                write(group, d)
                return
        c = layout.matrix(addend)
        if d is None:
            whole = matrices.product(unit, left, right, c, *([sparsity(group)] if sparsity else ()))
        else:
            whole = matrices.with_doubts(values.bits_of(layout.matrix(d)), left, right, c)
        write(group, layout.fragment(whole))

    return Aligned(run)


@functools.lru_cache(maxsize=256)
def _native(op: MatrixOp, unit: Unit) -> NativeProduct | None:
    """For eight columns. A and B come as whole matrices with k along their words."""
    depth = op.k * TYPES[op.a_type].bits // 32
    a = Storage(tuple(range(16 * depth)), 16 * depth)
    b = Storage(tuple(n * depth + k for k in range(depth) for n in range(_TILE)), _TILE * depth)
    c = matrices.layout(fragments.fragment(op, "d")).storage(by_columns=False)
    return mma.native_product(op, unit, 16, _TILE, a, b, c)


def _tiles(a: Value, b: Value, c: Sequence[Value]) -> list[Operands]:
    """The product, eight columns at a time."""
    rows, columns = values.bits_of(a), values.bits_of(b).swapaxes(2, 3)
    count = columns.shape[2] // _TILE
    left = np.ascontiguousarray(rows).view(np.uint32).reshape(*rows.shape[:2], -1)
    right = np.ascontiguousarray(columns).view(np.uint32).reshape(*columns.shape[:2], count, -1)
    registers, each = [values.bits_of(register) for register in c], len(c) // count
    return [
        ([left], [right[:, :, tile]], registers[tile * each : (tile + 1) * each])
        for tile in range(count)
    ]


def signs_and_transposes(operands: Sequence[Operand], a_in_registers: bool) -> list[int]:
    """The two signs, and whether A and B are transposed; types that lack any leave it out."""
    flags = [literal(operand) for operand in operands] or [1, 1]
    if a_in_registers and len(flags) == 3:
        flags.insert(2, 0)
    return [*flags, 0, 0, 0][:4]


def keeps_accumulator(operand: Operand, decoder: Decoder) -> Reader:
    if isinstance(operand, Immediate):
        return lambda group: values.EVERY if operand.value else values.NONE
    return decoder.read(operand, "pred")


def _scaled(matrix: Value, scale: int) -> Value:
    if scale == 1:
        return matrix
    bits = values.bits_of(matrix)
    negated = bits ^ (1 << 8 * bits.itemsize - 1)
    return (
        Partial(negated, matrix.holes, matrix.origins) if isinstance(matrix, Partial) else negated
    )


class SharedOperand:
    """The warp's rows of A, or all of B, as a descriptor places them."""

    def __init__(
        self, op: MatrixOp, role: str, operand: Operand, transposed: int, decoder: Decoder
    ) -> None:
        self._descriptor = decoder.read(operand, "b64")
        self._role, self._transposed = role, bool(transposed)
        self.bits = TYPES[op.a_type if role == "a" else op.b_type].bits
        height, depth = (16, op.k // (1 + op.sparse)) if role == "a" else (op.n, op.k)
        self._per_chunk = 8 * _CHUNK // self.bits
        # A line runs along K, or if transposed along M or N.
        self._shape = lines, length = (depth, height) if transposed else (height, depth)
        self._places = np.indices((lines, length // self._per_chunk)).reshape(2, 1, 1, -1)

    def access(self, group: Group) -> Access:
        """Of its chunks, line after line."""
        batch, (line, chunk) = group.batch, self._places
        descriptor = per_warp(group, self._descriptor(group), "a matrix descriptor")
        first = 16 * (batch.threads[:, :, :1] // 32 % 4) if self._role == "a" else 0
        lines_at = line if self._transposed else line + first
        chunks_at = chunk + first // self._per_chunk if self._transposed else chunk
        offsets = _addresses(descriptor.view(np.int64), lines_at, chunks_at, self._transposed)
        return batch.shared.access(
            offsets + batch.own_shared, _CHUNK, group.warps, batch.span, "load"
        )

    def arranged(self, items: Array) -> Array:
        """The elements of those chunks, as a matrix."""
        lines = items.reshape(*items.shape[:2], *self._shape)
        return lines.swapaxes(2, 3) if (self._role == "a") == self._transposed else lines

    def matrix(self, words: Array) -> Array:
        return self.arranged(matrices.elements(words, self.bits))

    def __call__(self, group: Group) -> Value:
        shared, access = group.batch.shared, self.access(group)
        if group.batch.checks:
            shared.products.start(access, access.mask)
        return values.moved(self.matrix, shared.load(access, np.uint32))


def _addresses(descriptor: Array, line: Array, chunk: Array, transposed: bool) -> Array:
    """Where a line's chunks lie. Eight lines make a group; a swizzle permutes its chunks."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    row_bytes, phase = _ROW_BYTES[descriptor >> 62 & 3], descriptor >> 49 & 7
    if transposed:
        plain = row_bytes == _CHUNK
        leading, stride = np.where(plain, stride, leading), np.where(plain, leading, stride)
    row, within = np.divmod(chunk * _CHUNK, row_bytes)
    address = start + line // 8 * stride + line % 8 * row_bytes + row * leading + within
    swizzled: Array = address ^ ((address >> 7) - phase & row_bytes // _CHUNK - 1) << 4
    return swizzled


def _commit(group: Group) -> None:
    group.batch.shared.products.commit(group.warps)


def _wait(instruction: Instruction, decoder: Decoder) -> Run:
    keep = literal(instruction.named["pending"])

    def run(group: Group) -> None:
        group.batch.shared.products.finish(group.warps, keep)

    return run


BUILDERS: dict[str, Builder] = {
    "wgmma.mma_async": _multiply,
    "wgmma.fence": lambda *_: nothing,
    "wgmma.commit_group": lambda *_: _commit,
    "wgmma.wait_group": _wait,
}
