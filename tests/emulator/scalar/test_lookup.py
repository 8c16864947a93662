"""What the GPU's records in tests/numerics do not cover: refusals, shapes, and later targets."""

from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import ir, isa
from ptxsplice.analysis.flow import flow
from ptxsplice.emulator import CpuDevice, scalar
from ptxsplice.emulator.scalar.folding import folded_operands
from ptxsplice.emulator.scalar.pairs import Tabulating
from ptxsplice.ir.model import Immediate
from ptxsplice.numerics import ieee
from ptxsplice.source import Unsupported
from tests.support import HEADER
from tools.differential.scalar import FORMS, Case, instruction


def op_of(text):
    parsed = instruction(text)
    return scalar.lookup(parsed.operation, parsed.operands)


def test_other_instructions_are_not_claimed():
    assert op_of("mov.b32 d0, s0") is None


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("add.wobble.s32 d0, s0, s1", ".wobble is no modifier"),
        ("add.rn.rz.f32 d0, s0, s1", ".rz conflicts"),
        ("add.ftz.f64 d0, s0, s1", ".ftz is not emulated"),
        ("fma.rn.oob.f16 d0, s0, s1, s2", ".oob is not emulated"),
        ("mul.s32 d0, s0, s1", "needs .wide"),
        ("sin.approx.2pi.f32 d0, s0", ".2pi is not emulated"),
        ("add.sat.u32 d0, s0, s1", ".sat is not emulated"),
        ("add.u8x4 d0, s0, s1", "no form for .u8x4"),
        ("add.rn.f16.f16.f32 d0, s0, s1", "no form with 3 types"),
        ("min.abs.f32 d0, s0, s1", "together"),
        ("cvt.rn.sat.bf16.f32 d0, s0", ".sat is not emulated"),
        ("cvt.rn.pzo.f16.f32 d0, s0", ".pzo is not emulated"),
        ("cvt.rn.u32.u16 d0, s0", ".rn is not emulated"),
        ("setp.ltu.s32 d0, s0, s1", ".ltu is not emulated"),
        ("sin.f32 d0, s0", "needs .approx"),
        ("popc.b16 d0, s0", "no form for .b16"),
        ("cvt d0, s0", "no form with 0 types"),
        ("cvt.rn.e4m3x2.f64 d0, s0", "no form for .e4m3x2"),
        ("add.s32 d0, s0", "takes 3 operands"),
        ("cvt.rs.f16x2.f32 d0, s0, s1, s2", "stochastic"),
        ("bfe.s32 d0, s0, 40, 3", "departs from the ISA"),
        ("vadd.u32.u32.u32.sat d0, s0, s1", "departs from the ISA"),
        ("vadd.s32.s32.s32 d0.h1, s0, s1, s2", "departs from the ISA"),
        ("vmin.s32.s32.s32.max d0, s0, s1, s2", "departs from the ISA"),
        ("vmad.s32.s32.s32.shr7 d0, s0, s1, s2", "departs from the ISA"),
        ("vadd2.s32.s32.s32 d0, s0.b0, s1, s2", "cannot have the selector .b0"),
    ],
)
def test_refusals(text, why):
    with pytest.raises(Unsupported, match=why):
        op_of(text)


@pytest.mark.parametrize("field", ["flags", "mode", "rounding", "reduction"])
def test_no_function_ignores_a_modifier_that_the_table_may_gain(field):
    for name in {form.partition(" ")[0] for form in FORMS}:
        operation = isa.decode(name)
        novel = operation.flags | {"novel"} if field == "flags" else "novel"
        with pytest.raises(Unsupported):
            scalar.lookup(replace(operation, **{field: novel}))


def test_a_literal_gives_what_a_register_would():
    forms = [(f"shr.{type}", (0, 1, 15, 16, 63, 64, 1000, -1)) for type in ("u16", "s16", "s64")]
    forms += [("shl.b16", (3, 16, 65536)), ("shl.b64", (33, 64))]
    forms += [("prmt.b32", (0x7610, 0x0123, 0x4444, 0x5140, 0x9810, 0x73210))]
    for name, literals in forms:
        case = Case(name)
        given = case.inputs()[:-1]
        for literal in literals:
            last = np.array([literal % 2**32], np.uint32)
            op = op_of(f"{name} d0, {'s0, ' * len(given)}{literal}")
            assert (op.apply(*given, last)[0] == case.op.apply(*given, last)[0]).all(), name


def test_modifiers_come_in_any_order():
    a = np.array([0x00000001, 0x3F800001], np.uint32)
    usual, unusual = op_of("ex2.approx.ftz.f32 d0, s0"), op_of("ex2.f32.ftz.approx d0, s0")
    assert usual.apply(a)[0].tolist() == unusual.apply(a)[0].tolist() == [0x3F800000, 0x40000001]


@np.errstate(all="ignore")
def test_sources_broadcast_and_are_left_alone():
    shapes = [(3, 1, 1), (1, 1, 1), (1, 2, 4), (3, 1, 4)]
    for number, form in enumerate(FORMS):
        case = Case(form)
        if case.constants or (number % 5 and form.startswith(("cvt", "set", "v"))):
            continue
        sources = []
        for index, column in enumerate(case.inputs()):
            shape = shapes[(number + index) % 4]
            sources.append(column[number % 40 :: 43][: np.prod(shape)].reshape(shape))
            sources[-1].flags.writeable = False
        whole = [np.broadcast_to(source, (3, 2, 4)).copy() for source in sources]
        pairs = zip(case.op.apply(*sources), case.op.apply(*whole), strict=True)
        for type, (result, expected) in zip(case.op.destinations, pairs, strict=True):
            assert result.dtype == scalar.dtype(type), form
            assert (result == expected).all(), form


@pytest.mark.parametrize(
    ("text", "sources", "result"),
    [
        (
            "add.rn.f32x2 d0, s0, s1",
            [0x3F800000_40000000, 0x3F800000_BF800000],
            0x40000000_3F800000,
        ),
        (
            "mul.rp.ftz.f32x2 d0, s0, s1",
            [0x3F800001_00000001, 0x3F800001_40000000],
            0x3F800003 << 32,
        ),
        ("fma.rn.f32.f16 d0, s0, s1, s2", [0x3C01, 0x3C01, 0], 0x3F804008),
        ("sub.f32.bf16 d0, s0, s1", [0x4040, 0x3F800000], 0x40000000),
        ("max.abs.f32 d0, s0, s1, s2", [0x3F800000, 0x7FC00000, 0xC0000000], 0x40000000),
        ("min.NaN.f32 d0, s0, s1, s2", [0, 0, 0x7FC00000], 0x7FFFFFFF),
        ("cvt.rn.satfinite.e2m1x2.f32 d0, s0, s1", [0x42000000, 0xBFC00000], 0x7B),
        ("cvt.rn.satfinite.relu.e2m3x2.f32 d0, s0, s1", [0x3F800000, 0xBF800000], 0x0800),
        ("cvt.rn.f16x2.e2m1x2 d0, s0", [0x7B], 0x4600BE00),
        ("cvt.rn.f16x2.e3m2x2 d0, s0", [0x1F2C], 0x4F00BC00),
        ("cvt.rp.satfinite.ue8m0x2.f32 d0, s0, s1", [0x40400000, 0x7F800000], 0x81FE),
        ("cvt.rn.bf16x2.ue8m0x2 d0, s0", [0x7FFF], 0x3F807FFF),
    ],
)
def test_forms_of_later_targets_follow_the_isa(text, sources, result):
    op = op_of(text)
    arrays = [np.array([s], scalar.dtype(t)) for s, t in zip(sources, op.sources, strict=True)]
    assert op.apply(*arrays)[0].tolist() == [result]


def test_a_table_replaces_a_function_once_its_constants_recur():
    calls, fma = [], ieee.operation("fma", "f16")
    tabulating = Tabulating(lambda *sources: calls.append(1) or fma(*sources))
    every, half = np.arange(1 << 16, dtype=np.uint16)[::-1], np.array([0x3800], np.uint16)
    for constant in [0x3C01] * 5 + list(range(40)) + [0xC000] * 5:
        other = np.array([constant], np.uint16)
        assert (tabulating(other, every, half) == fma(other, every, half)).all()
    assert len(calls) == 2 + 40 + 2


@pytest.mark.parametrize(
    ("code", "divisor"),
    [
        ("mov.b32 b, 0f44400000;", 0x44400000),
        ("mov.b32 a, 768; cvt.rn.f32.s32 a, a; mov.b32 b, a;", 0x44400000),
        ("mov.b32 b, %tid.x;", None),
        ("mov.b32 b, 0f44400000; @p mov.b32 b, 0f40400000;", None),
        ("mov.b32 b, 0f44400000; again: add.f32 b, b, b; @p bra again;", None),
        ("ld.global.b32 b, [0];", None),
    ],
)
def test_a_divisor_made_of_literals_is_known(code, divisor):
    text = f"{HEADER}.entry k() {{ .reg .b32 a, b; .reg .pred p; {code} div.full.f32 a, a, b; }}"
    function = ir.parse(text).entries[0]
    last = folded_operands(function.body.instructions[-1], flow(function).reaching)[-1]
    assert (last.value if isinstance(last, Immediate) else None) == divisor


def test_the_machine_divides_by_a_constant_in_a_register_as_the_gpu_does():
    text = f"""{HEADER}.entry k(.param .u64 p) {{ .reg .b32 a, b; .reg .b64 q;
        ld.param.u64 q, [p]; ld.global.b32 a, [q]; mov.b32 b, 0f409FD809;
        div.full.f32 a, 1.0, a; div.full.f32 b, 1.0, b; st.global.v2.b32 [q], {{a, b}}; }}"""
    device = CpuDevice()
    address = device.allocate("p", 8)
    device.write(address, np.array([0x409FD809, 0], np.uint32).view(np.uint8))
    entry = ir.parse(text).entries[0]
    device.launch(entry, (1, 1, 1), (1, 1, 1), 0, [address.to_bytes(8, "little")])
    assert device.read(address, 8).view(np.uint32).tolist() == [0x3E4D0002, 0x3E4D0001]
