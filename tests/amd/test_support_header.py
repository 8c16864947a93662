"""The HIP side of the support header: PTX lifted to HIP computes what the PTX does."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import Buffer, Launch, Plan, build, ir, load_plan, run
from ptxsplice.callee.support import support_header
from ptxsplice.isa import TYPES
from ptxsplice.isa.fragments import fragment
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.lift.source_file import kernel_source
from ptxsplice.numerics import formats
from tests.isa.forms import alternatives
from tests.lift.support import standalone
from tests.support import HEADER, ROOT

pytestmark = pytest.mark.hip

ARCHES = ("gfx1100", "gfx1201")
# Sources are h, r or d and a digit, and the result is H, R or D.
EXACT = """
<add|sub|mul|div>.<rn|rz|rm|rp|rn.ftz>.f32 R, r0, r1
<add|mul>.rn.sat.f32 R, r0, r1
fma.<rn|rz|rm|rp.ftz>.f32 R, r0, r1, r2
<rcp|sqrt>.<rn|rz|rp>.f32 R, r0
<min|max><|.NaN|.ftz>.f32 R, r0, r1
<abs|neg>.<f32|f16x2> R, r0
<add|mul>.rn.f64 D, d0, d1
<add|sub|mul|min|max>.<f16x2|bf16x2> R, r0, r1
fma.rn<|.relu|.sat|.ftz>.f16x2 R, r0, r1, r2
cvt.<rn|rz|rm|rp|rn.relu|rn.satfinite>.<f16|bf16>.f32 H, r0
cvt.<rn|rz.relu>.<f16x2|bf16x2>.f32 R, r0, r1
cvt.f32.<f16|bf16> R, h0
cvt<|.rz>.<bf16.f16|f16.bf16> H, h0
cvt.<rn|rz|rm>.f32.<f64 R, d0|s32 R, r0|u64 R, d0|s64 R, d0>
cvt.<rni|rzi|rmi|rpi>.<f32.f32 R, r0|s32.f32 R, r0|u32.f32 R, r0|s64.f32 D, r0|u32.f64 R, d0>
cvt.sat.f32.f32 R, r0
cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.<f32 H, r0, r1|f16x2 H, r0>
cvt.rn.f16x2.<e4m3x2|e5m2x2> R, h0
<div|rem|mul.hi>.<s32 R, r0, r1|u32 R, r0, r1|s64 D, d0, d1>
prmt.b32 R, r0, r1, r2
<clz|popc|brev>.b32 R, r0
shfl.sync.<up.b32 R, r0, r1, 0x1000|down.b32 R, r0, 3, 31|bfly.b32 R, r0, r1, 0x181f>, -1
shfl.sync.idx.b32 R, r0, r1, 0x181f, -1
shfl.sync.<up|down|bfly|idx>.b32 t|p, r0, r1, r2, -1; selp.b32 R, 1, 2, p
mov.b32 R, %lanemask_<eq|lt|le|gt|ge>
activemask.b32 R
match.any.sync.<b32 R, r0|b64 R, d0>, -1
redux.sync.<add.s32|min.s32|max.u32|and.b32|or.b32|xor.b32> R, r0, -1
dp4a.<s32|u32>.<s32|u32> R, r0, r1, r2
set.<eq|ltu|nan>.<f16x2.f16x2|u32.f16x2|bf16x2.bf16x2> R, r0, r1
set.gt.<f16.f16 H, h0, h1|u16.bf16 H, h0, h1|f16.f32 H, r0, r1|s32.f16 R, h0, h1>
cvt.<rn|rz|rp>.<f16|bf16>.<s32 H, r0|u32 H, r0|s16 H, h0>
cvt.<rni|rzi>.<s16.f32 H, r0|u16.f32 R, r0|s8.f32 R, r0|u8.f32 H, r0|s8.f16 H, h0>
cvt.rmi.<s32.f16 R, h0|u64.f16 D, h0|s32.bf16 R, h0|s64.bf16 D, h0|s16.bf16 H, h0>
movmatrix.sync.aligned.m8n8.trans.b16 R, r0
"""
APPROXIMATE = "<ex2|lg2|rcp|rsqrt|sqrt|tanh|sin|cos>.approx<|.ftz>.f32 R, r0"
THREADS = 256
KERNEL = """.visible .entry k(.param .u64 given, .param .u64 found) {{
.reg .pred p; .reg .b16 h<3>, H; .reg .b32 r<32>, R, t; .reg .b64 d<8>, D, a, b;
mov.u32 t, %tid.x; ld.param.u64 a, [given]; ld.param.u64 b, [found];
{}
}}"""


def lifted(tmp_path, plan, arch):
    (tmp_path / "ptxsplice.h").write_text(support_header())
    (tmp_path / "k.hip").write_text(kernel_source(plan.entry(plan.launches[0]), "hip"))
    return replace(plan, module=tmp_path / "k.hip", arch=arch)


def scalar_plan(texts, given):
    lines = [f"mad.wide.u32 a, t, 24, a; mad.wide.u32 b, t, {8 * len(texts)}, b;"]
    for n in range(3):
        lines += (
            f"ld.global.b{w} {x}{n}, [a+{8 * n}];" for x, w in zip("hrd", (16, 32, 64), strict=True)
        )
    for n, text in enumerate(texts):
        result = re.search(r"\b[HRD]\b", text)[0]
        lines.append(f"{text}; st.global.b{16 << 'HRD'.index(result)} [b+{8 * n}], {result};")
    buffers = [
        Buffer("given", data=given),
        Buffer("found", "u64", (THREADS, len(texts)), output=True),
    ]
    module = ir.parse(HEADER + KERNEL.format("\n".join(lines)))
    return Plan(module, buffers, [Launch("k", 1, THREADS, ["given", "found"])])


def edge_inputs():
    rng = np.random.default_rng(0)
    edges = [
        0,
        -0.0,
        1,
        -1,
        0.5,
        1.5,
        448,
        465,
        6e4,
        65520,
        1e-39,
        3e38,
        2**31,
        np.inf,
        -np.inf,
        np.nan,
    ]
    floats = np.where(
        rng.random((THREADS, 3)) < 0.4,
        rng.choice(edges, (THREADS, 3)),
        rng.normal(size=(THREADS, 3)) * 2.0 ** rng.integers(-12, 12, (THREADS, 3)),
    )
    given = floats.view(np.uint64) & ~np.uint64(0xFFFFFFFF) | floats.astype(np.float32).view(
        np.uint32
    )
    given[-32:] = rng.integers(0, 1 << 64, (32, 3), np.uint64)
    return given


def without_payloads(text, words):
    """The elements of an instruction's results, with every NaN alike."""
    type = next(TYPES[word] for word in text.split()[0].split(".") if word in TYPES)
    items = np.ascontiguousarray(words).view(f"u{type.element.bits // 8}")
    return np.where(formats.is_nan(items, type.element), 1, items) if type.floating else items


@pytest.mark.parametrize("arch", ARCHES)
def test_exact_instructions_keep_their_bits(tmp_path, arch):
    texts = [text for line in EXACT.strip().split("\n") for text in alternatives(line)]
    plan = scalar_plan(texts, edge_inputs())
    port = lifted(tmp_path, plan, arch)
    columns = zip(texts, run(plan)["found"].T, run(port)["found"].T, strict=True)
    differing = [
        text
        for text, a, b in columns
        if (without_payloads(text, a) != without_payloads(text, b)).any()
    ]
    assert not differing
    assert build(port.module, tmp_path / "k.hsaco", arch=arch)[0].stat().st_size


@pytest.mark.nvrtc
@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_cuda_side_gives_the_same_bits(backend):
    texts = [text for line in EXACT.strip().split("\n") for text in alternatives(line)]
    plan = scalar_plan(texts, edge_inputs())
    port = standalone(plan.open_module().functions["k"])
    both = (run(plan, module=module, backend=backend)["found"].T for module in (None, port))
    assert not [text for text, a, b in zip(texts, *both, strict=True) if (a != b).any()]


def test_atomics_that_amd_lacks_are_built_of_exchanges(tmp_path):
    body = """atom.global.inc.u32 R, [b], 99; atom.global.dec.u32 R, [b+4], 6;
    mov.b32 R, 0x3C004000; red.global.add.noftz.f16x2 [b+8], R;
    mov.b32 R, 0x3F804000; atom.global.add.noftz.bf16x2 R, [b+12], R;"""
    buffers = [Buffer("given", "u32", (1,)), Buffer("found", "u32", (4,), output=True)]
    module = ir.parse(HEADER + KERNEL.format(body))
    plan = Plan(module, buffers, [Launch("k", 2, 64, ["given", "found"])])
    found = run(lifted(tmp_path, plan, ARCHES[0]))["found"].tolist()
    assert found == [28, 5, 0x58005C00, 0x43004380] == run(plan)["found"].tolist()


def test_approximate_instructions_stay_near(tmp_path):
    texts = [text for text in alternatives(APPROXIMATE) if "tanh.approx.ftz" not in text]
    x = np.linspace(0.001, 3, 3 * THREADS, dtype=np.float32)
    plan = scalar_plan(texts, x.view(np.uint32).astype(np.uint64))
    a, b = (
        run(each)["found"].astype(np.uint32) for each in (plan, lifted(tmp_path, plan, ARCHES[0]))
    )
    assert np.allclose(a.view(np.float32), b.view(np.float32), rtol=3e-5, atol=2e-6)


PRODUCTS = [
    *alternatives("m16n8k<8|16>.row.col.<f32.f16.f16.f32|f16.f16.f16.f16|f32.bf16.bf16.f32>"),
    *alternatives("m16n8k<16|32>.row.col.<f32.e4m3.e5m2.f32|f16.e5m2.e4m3.f16|s32.s8.u8.s32>"),
    "m8n8k16.row.col.satfinite.s32.u8.s8.s32",
    "m16n8k32.row.col.s32.s4.u4.s32",
    "m16n8k8.row.col.f32.tf32.tf32.f32",
    "m8n8k4.row.col.f64.f64.f64.f64",
]


@pytest.mark.parametrize("arch", ARCHES)
def test_gemm_gives_the_product_of_every_unit(tmp_path, arch):
    """Small whole numbers, whose sums no rounding but RDNA3's can change."""
    rng, lines, given, ops = np.random.default_rng(2), ["mad.wide.u32 a, t, 8, a;"], [], []
    lines.append("mad.wide.u32 b, t, 8, b;")
    for form in PRODUCTS:
        ops.append(op := matrix_op(f"mma.sync.aligned.{form}"))
        letter, bits, names = *(("d", 64) if op.a_type == "f64" else ("r", 32)), []
        for role in "abc":
            held = fragment(op, role)
            numbers = rng.integers(
                0 if held.type[0] == "u" else -3, 4, (held.registers, 32, held.elements)
            )
            items = formats.from_float64(numbers.astype(float), held.type)
            words = formats.pack(items, held.type) if held.elements > 1 else items[..., 0]
            names.append([f"{letter}{sum(map(len, names)) + n}" for n in range(held.registers)])
            for name, word in zip(names[-1], words, strict=True):
                lines.append(f"ld.global.b{bits} {name}, [a+{256 * len(given)}];")
                given.append(word.astype(np.uint64))
        a, b, c = ("{" + ", ".join(each) + "}" for each in names)
        lines.append(f"mma.sync.aligned.{form} {c}, {a}, {b}, {c};")
        first = 1024 * (len(ops) - 1)
        lines += (f"st.global.b{bits} [b+{first + 256 * n}], {x};" for n, x in enumerate(names[2]))
    buffers = [
        Buffer("given", data=np.array(given)),
        Buffer("found", "u64", (len(ops), 128), output=True),
    ]
    module = ir.parse(HEADER + KERNEL.format("\n".join(lines)))
    plan = Plan(module, buffers, [Launch("k", 1, 32, ["given", "found"])])
    port = lifted(tmp_path, plan, arch)
    for op, *both in zip(ops, run(plan)["found"], run(port)["found"], strict=True):
        a, b = (
            formats.to_float64(each.view(formats.storage(op.d_type)), op.d_type) for each in both
        )
        assert a.any() and np.allclose(a, b, rtol=0, atol=1e-3), op
    assert build(port.module, tmp_path / "k.hsaco", arch=arch)[0].stat().st_size


WMMA = [
    *alternatives("<row.col|col.row>.<m16n16k16|m32n8k16|m8n32k16> <f16 f16|f16 f32|s8 s32>"),
    *alternatives("row.row.<m8n32k16 bf16 f32|m16n16k8 tf32 f32|m8n8k4 f64 f64>"),
    "row.col.m8n8k32 u4 s32",
]


@pytest.mark.parametrize("arch", ARCHES)
def test_wmma_of_every_shape_loads_multiplies_and_stores(tmp_path, arch):
    """Each matrix has 8 KiB, with 32 elements from line to line. Integer sums saturate."""
    rng, lines, given, ops = np.random.default_rng(3), [], [], []
    for number, form in enumerate(WMMA):
        start, factor, total = form.split()
        types = f"{total}.{total}" if factor == "f16" else f"{total}.{factor}.{factor}.{total}"
        opcode = f"wmma.mma.sync.aligned.{start}.{types}{'.satfinite' * (factor == 's8')}"
        ops.append(op := matrix_op(opcode))
        *layouts, shape = start.split(".")
        letter, names = "d" if factor == "f64" else "r", []
        for role, layout in zip("abc", (*layouts, layouts[0]), strict=True):
            held = fragment(op, role)
            numbers = rng.integers(0 if held.type[0] == "u" else -3, 4, 1024).astype(float)
            items = formats.from_float64(numbers + (2**31 - 9) * (held.type == "s32"), held.type)
            items = formats.pack(items.reshape(-1, 8), "u4") if held.type == "u4" else items
            names.append([f"{letter}{sum(map(len, names)) + n}" for n in range(held.registers)])
            lines.append(
                f"wmma.load.{role}.sync.aligned.{layout}.{shape}.global.{held.type} "
                f"{{{', '.join(names[-1])}}}, [a+{8192 * len(given)}], 32;"
            )
            given.append(np.frombuffer(items.tobytes().ljust(8192, b"\0"), np.uint8))
        a, b, c = ("{" + ", ".join(each) + "}" for each in names)
        store = f"wmma.store.d.sync.aligned.{layouts[1]}.{shape}.global.{total}"
        lines.append(f"{opcode} {c}, {a}, {b}, {c}; {store} [b+{8192 * number}], {c}, 32;")
    buffers = [
        Buffer("given", data=np.array(given)),
        Buffer("found", "u8", (len(ops), 8192), output=True),
    ]
    module = ir.parse(HEADER + KERNEL.format("\n".join(lines)))
    plan = Plan(module, buffers, [Launch("k", 1, 32, ["given", "found"])])
    port = lifted(tmp_path, plan, arch)
    for form, op, *both in zip(WMMA, ops, run(plan)["found"], run(port)["found"], strict=True):
        a, b = (formats.to_float64(x.view(formats.storage(op.d_type)), op.d_type) for x in both)
        assert a.any() and np.allclose(a, b, rtol=0, atol=1e-3), form
    assert build(port.module, tmp_path / "k.hsaco", arch=arch)[0].stat().st_size


@pytest.mark.parametrize("case", ["wmma_bf16_m32n8", "wmma_f16_f16acc", "wmma_int8_m8n32"])
def test_tiles_of_several_wmma_pieces(tmp_path, case):
    plan = load_plan(ROOT / "tests/cases" / case / "plan.toml")
    wanted, found = run(plan), run(lifted(tmp_path, plan, ARCHES[1]))
    for name in wanted:
        a, b = wanted[name].astype(float), found[name].astype(float)
        assert np.abs(a - b).max() <= 0.004 * np.abs(a).max()
