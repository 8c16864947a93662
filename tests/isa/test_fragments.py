"""Register counts are checked by ptxas, on the operands that forms.py makes from these layouts."""

import collections
import itertools

import numpy as np
import pytest

from ptxsplice.isa.fragments import fragment, metadata_position, sparse_chunk, transfer_fragment
from ptxsplice.isa.matrix import matrix_op, wmma_transfer
from ptxsplice.source import Unsupported
from tests.isa.forms import forms

OPS = {op for form in forms() if (op := matrix_op(form.split()[0])) and op.family != "tcgen05"}


def mma(shape, types, head="mma"):
    return matrix_op(f"{head}.sync.aligned.{shape}.row.col.{types}")


def test_every_layout_holds_each_element_equally_often():
    for op, operand in itertools.product(OPS, "abcd"):
        if (op.family, operand) == ("wgmma", "b") or op.n == 256:
            continue
        held = fragment(op, operand)
        per_lane = held.registers * held.elements
        counts = collections.Counter(
            (held.product(index // per_lane), *place)
            for index, place in enumerate(held.positions())
        )
        cells = itertools.product(range(held.products), range(held.rows), range(held.columns))
        assert counts == dict.fromkeys(cells, held.copies), (op, operand)


# Lane 6 is the third lane of the second group of four.
@pytest.mark.parametrize(
    ("shape", "types", "operand", "firsts"),
    [
        ("m16n8k16", "f32.f16.f16.f32", "a", [(1, 4), (9, 4), (1, 12), (9, 12)]),
        ("m16n8k16", "f32.f16.f16.f32", "b", [(4, 1), (12, 1)]),
        ("m16n8k16", "f32.f16.f16.f32", "d", [(1, 4), (1, 5), (9, 4), (9, 5)]),
        ("m16n8k32", "f16.e4m3.e4m3.f16", "a", [(1, 8), (9, 8), (1, 24), (9, 24)]),
        ("m16n8k32", "f16.e4m3.e4m3.f16", "c", [(1, 4), (9, 4)]),
        ("m16n8k8", "f32.tf32.tf32.f32", "a", [(1, 2), (9, 2), (1, 6), (9, 6)]),
        ("m16n8k16", "f64.f64.f64.f64", "b", [(2, 1), (6, 1), (10, 1), (14, 1)]),
        ("m8n8k128", "s32.b1.b1.s32.xor.popc", "a", [(1, 64)]),
    ],
)
def test_first_element_of_each_register(shape, types, operand, firsts):
    held = fragment(mma(shape, types), operand)
    assert [held.position(6, register) for register in range(held.registers)] == firsts


def test_wgmma_gives_each_warp_sixteen_rows():
    op = matrix_op("wgmma.mma_async.sp.sync.aligned.m64n16k32.f32.f16.f16")
    assert (op.c, op.metadata, op.selector, op.scale_d) == (0, 3, 4, 5)
    assert fragment(op, "d").position(64 + 6, 7) == (41, 13)
    with pytest.raises(Unsupported, match="in memory"):
        fragment(op, "b")


def test_indices_gather_a_fragment_from_a_matrix():
    held = fragment(mma("m16n8k16", "f16.f16.f16.f16"), "a")
    assert np.arange(256).reshape(16, 16)[held.indices][6, 3].tolist() == [156, 157]


def test_wmma_loads_what_its_mma_takes():
    op = matrix_op("wmma.mma.sync.aligned.col.row.m8n32k16.f32.f16")
    assert (op.a_type, op.c_type, op.d_type, op.a_layout) == ("f16", "f16", "f32", "col")
    load = wmma_transfer("wmma.load.a.sync.aligned.col.m8n32k16.shared.f16")
    assert transfer_fragment(load) is fragment(op, "a")


def test_sparse_metadata_fills_the_selected_lanes_once():
    for op in (op for op in OPS if op.sparse):
        chunks = op.k // sparse_chunk(op)
        for selector in range(16 // chunks):
            places = itertools.product(range(op.m), range(chunks))
            found = {metadata_position(op, row, chunk, selector) for row, chunk in places}
            lanes = [lane for lane in range(op.threads) if lane % 4 * 4 // chunks == selector]
            assert found == set(itertools.product(lanes, range(0, 32, 4))), op


@pytest.mark.parametrize("opcode", ["add.f32", "wgmma.fence", "mma.sync.m16n8k8.f32", "wmma.load"])
def test_other_opcodes_are_no_product(opcode):
    assert matrix_op(opcode) is None


def test_a_shape_that_fills_no_register_is_refused():
    with pytest.raises(Unsupported, match="no m8n8k4 matrix instruction on s8"):
        fragment(mma("m8n8k4", "s32.s8.s8.s32"), "a")


def test_every_layout_inverts():
    opcodes = {form.split()[0] for form in forms()}
    ops = [op for opcode in opcodes if (op := matrix_op(opcode)) and op.family != "tcgen05"]
    held = [fragment(op, name) for op in ops for name in ("ad" if op.family == "wgmma" else "abd")]
    for layout in {each.layout for each in held}:
        for index in itertools.product(*(range(0, n, 3) for n in layout.extents)):
            position = layout.position(*index)
            assert layout.position(*layout.holder(*position)) == position
            assert layout.transposed().position(*index) == position[::-1]


def test_a_layout_prints_as_formulas():
    op = matrix_op("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
    assert str(fragment(op, "a").layout) == (
        "row = lane / 4 + reg % 2 * 8, column = lane % 4 * 2 + reg / 2 * 8 + element"
    )
