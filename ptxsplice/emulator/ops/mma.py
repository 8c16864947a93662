"""mma, mma.sp and wmma.mma: fragments in, the tensor core's arithmetic, fragments out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ptxsplice.analysis.flow import flow
from ptxsplice.emulator import matrices
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers, literal, malformed
from ptxsplice.emulator.findings import defined
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.native.product_shape import Product, Storage
from ptxsplice.emulator.native.products import NativeProduct
from ptxsplice.emulator.ops.warp import whole_warps
from ptxsplice.emulator.steps import Aligned, Reader, Writer
from ptxsplice.emulator.values import LANE, Array, Partial, Value, across_lanes, bits_of
from ptxsplice.ir.model import Instruction, Operand
from ptxsplice.isa import fragments
from ptxsplice.isa.matrix import MatrixOp, matrix_op
from ptxsplice.numerics import tensor_core
from ptxsplice.numerics.formats import ROUNDINGS
from ptxsplice.numerics.tensor_core import Unit
from ptxsplice.source import Unsupported

_PASSES = 8  # that a loop is taken to make


def _multiply(instruction: Instruction, decoder: Decoder) -> Aligned:
    op, unit = arithmetic(instruction, decoder)
    *layouts, result = (matrices.layout(fragments.fragment(op, role)) for role in "abcd")
    readers = [
        decoder.reads(instruction.named[role], layout.type, layout.registers)
        for role, layout in zip("abc", layouts, strict=True)
    ]
    write = fragment_writer(result, instruction.named["d"], decoder)
    sparsity = sparse_columns(op, instruction, decoder)
    native = _native(op, unit)
    if native:
        expect(native, 1, instruction, decoder)
    counts = [layout.distinct for layout in layouts]

    def run(group: Group) -> None:
        given = [[whole_warps(group, read(group)) for read in operand] for operand in readers]
        d = None
        if native and native.wanted(group.batch.shape[0] * group.batch.shape[1]):
            a, b, c = ([*map(bits_of, v[:n])] for v, n in zip(given, counts, strict=True))
            d = native([(a, b, c)], group.warps)
            if d is not None and not any(Partial in map(type, operand) for operand in given):
                write(group, d)
                return
        x, y, z = (layout.matrix(v) for layout, v in zip(layouts, given, strict=True))
        if d is None:
            whole = matrices.product(unit, x, y, z, *([sparsity(group)] if sparsity else ()))
        else:
            whole = matrices.with_doubts(bits_of(result.matrix(d)), x, y, z)
        write(group, result.fragment(whole))

    return Aligned(run)


@functools.lru_cache(maxsize=256)
def _native(op: MatrixOp, unit: Unit) -> NativeProduct | None:
    a, b, c, d = (
        matrices.layout(fragments.fragment(op, role)).storage(by_columns=role == "b")
        for role in "abcd"
    )
    return native_product(op, unit, op.m, op.n, a, b, c) if c == d else None


def native_product(
    op: MatrixOp,
    unit: Unit,
    m: int,
    n: int,
    a: Storage | None,
    b: Storage | None,
    c: Storage | None,
) -> NativeProduct | None:
    """For a warp's m by n results. Dense floating-point products have one."""
    if op.sparse or unit.adder is None or a is None or b is None or c is None:
        return None
    return NativeProduct(
        Product(m, n, op.k, op.a_type, op.b_type, unit.adder, unit.widens, a, b, c)
    )


def expect(native: NativeProduct, count: int, instruction: Instruction, decoder: Decoder) -> None:
    """Tell the program of the work that an instruction will be."""
    cfg = flow(decoder.code.function).cfg
    looped = cfg.loop_of(cfg.block_at[instruction.index]) is not None
    decoder.program.products[native] += count * native.size * (_PASSES if looped else 1)


def arithmetic(instruction: Instruction, decoder: Decoder) -> tuple[MatrixOp, Unit]:
    op, model = matrix_op(instruction.opcode.text), decoder.program.model
    if op is None:
        raise malformed(f"{instruction.opcode.text} lacks a shape or a type")
    if op.block_scale or {op.a_type, op.b_type} & {"e2m1", "e2m3", "e3m2"}:
        raise Unsupported("block scaling, fp6 and fp4 are not emulated")
    flags = ("sp", "sp::ordered_metadata", "satfinite", "popc")
    rounding = (None, *ROUNDINGS) if op.a_type == "f64" else (None,)
    reduction = ("and", "xor") if op.a_type == "b1" else (None,)
    kind = (None, "kind::f8f6f4")
    decoder.accept(
        instruction.operation, flags=flags, rounding=rounding, reduction=reduction, kind=kind
    )
    if model is None:
        target = decoder.program.entry.module.target
        raise Unsupported(f"there is no arithmetic model of {target}; choose one with --model")
    return op, _unit(replace(op, n=0), model)  # the same for every n


@functools.lru_cache(maxsize=256)
def _unit(op: MatrixOp, model: str) -> Unit:
    form = tensor_core.Form(
        family="mma" if op.family == "mma.sp" else op.family,
        a=op.a_type,
        b=op.b_type,
        c=op.c_type,
        d=op.d_type,
        k=op.k,
        sparse=op.sparse,
        satfinite=op.satfinite,
        bit_op=op.bit_op or "xor",
        rounding=op.rounding or "rn",
    )
    try:
        return tensor_core.arithmetic(model, form)
    except tensor_core.NoRule as error:
        raise Unsupported(str(error)) from None


def matrix_reader(layout: matrices.Layout, operand: Operand, decoder: Decoder) -> Reader:
    readers = decoder.reads(operand, layout.type, layout.registers)
    return lambda group: layout.matrix([whole_warps(group, read(group)) for read in readers])


def matrix_writer(layout: matrices.Layout, operand: Operand, decoder: Decoder) -> Writer:
    write = fragment_writer(layout, operand, decoder)
    return lambda group, matrix: write(group, layout.fragment(matrix))


def fragment_writer(
    layout: matrices.Layout, operand: Operand, decoder: Decoder
) -> Callable[[Group, Sequence[Value]], None]:
    writers = decoder.writes(operand, layout.type, layout.registers)

    def write_all(group: Group, registers: Sequence[Value]) -> None:
        group.batch.padded |= Partial in map(type, registers)
        for write, register in zip(writers, registers, strict=True):
            write(group, register)

    return write_all


def sparse_columns(op: MatrixOp, instruction: Instruction, decoder: Decoder) -> Numbers | None:
    """Gives the column of each stored element of a sparse A, from the metadata."""
    if op.metadata is None or op.selector is None:
        return None
    read = decoder.read(instruction.operands[op.metadata], "b32")
    selector, width = literal(instruction.operands[op.selector]), fragments.sparse_chunk(op)
    chunks = range(op.k // width)
    if not 0 <= selector * len(chunks) < 16:
        raise malformed(f"the sparsity selector {selector} is out of range")
    places = [[fragments.metadata_position(op, r, c, selector) for c in chunks] for r in range(16)]
    lanes, shifts = np.moveaxis(np.array(places, np.uint32), 2, 0)
    suppliers, starts = np.isin(LANE, lanes), width * np.array(chunks)[:, None]

    def columns(group: Group) -> Array:
        words = across_lanes(defined(read(group), group.mask & suppliers, "sparsity metadata"))
        fields = (words[:, :, lanes] >> shifts)[..., None]
        if width == 2:  # a tf32 takes the place of two 16-bit elements
            within = (fields & 3) >> 1
        elif width == 4:
            within = fields >> np.array([0, 2]) & 3
        else:  # 4-bit elements go in pairs
            within = (fields >> np.array([0, 0, 2, 2]) & 3) * 2 + np.array([0, 1, 0, 1])
        found: Array = (starts + within).reshape(*words.shape[:2], 16, -1)
        return found

    return columns


BUILDERS: dict[str, Builder] = {"mma wmma.mma": _multiply}
