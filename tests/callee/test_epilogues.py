"""The typed side of a header: an epilogue's fragments, and the operands of inner phases."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import (
    Buffer,
    Cut,
    Launch,
    Plan,
    abi,
    cut,
    header,
    ir,
    load_plan,
    run,
    scaffold,
    verify,
)
from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import find_phases
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.rewrite import report
from ptxsplice.rewrite.legality import Legality
from ptxsplice.rewrite.region import resolve
from ptxsplice.source import PtxspliceError
from tests.callee.kernels import BACKENDS
from tests.recipe.support import copy_layer, edit
from tests.support import ROOT

HOPPER = ROOT / "tests/cases/wgmma_attention_f16"
MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"


def times_place(source, target, row, column):
    """target = source * (its row + 1) + its column, by the layout of an m16n8 accumulator."""
    return (
        f"add.u32 %u, %g, {row + 1}; cvt.rn.f32.u32 %x, %u; add.u32 %u, %t, {column};"
        f"cvt.rn.f32.u32 %y, %u; fma.rn.f32 {target}, {source}, %x, %y;"
    )


# As Triton writes it: registers of bits, copies on both sides, and no order to the epilogue.
SCRAMBLED = [5, 0, 3, 6, 1, 7, 2, 4]
KERNEL = f""".version 8.0\n.target sm_80\n.address_size 64
.visible .entry k(.param .u64 out) {{
.reg .b32 %d<8>, %e<8>, %a<4>, %b<4>, %c<4>, %u, %g, %t, %x, %y, %l, %scale; .reg .b64 %q;
mov.u32 %l, %tid.x; shr.u32 %g, %l, 2; and.b32 %t, %l, 3; shl.b32 %t, %t, 1;
mad.lo.u32 %u, %l, 0x00110013, 0x30002c00; cvt.rn.f32.u32 %scale, %l;
mul.lo.u32 %b0, %u, 1; add.u32 %b1, %u, 64; mov.b32 %x, 0;
{MMA} {{%d0,%d1,%d2,%d3}}, {{%u,%u,%u,%u}}, {{%b0,%b0}}, {{%x,%x,%x,%x}};
{MMA} {{%d4,%d5,%d6,%d7}}, {{%u,%u,%u,%u}}, {{%b1,%b1}}, {{%x,%x,%x,%x}};
{"".join(times_place(f"%d{r}", f"%e{r}", r // 2 % 2 * 8, r // 4 * 8 + r % 2) for r in SCRAMBLED)}
{"".join(f"cvt.rn.f16x2.f32 %a{r}, %e{2 * r + 1}, %e{2 * r};" for r in (2, 0, 3, 1))}
{"".join(f"mul.rn.f32 %c{r}, %scale, %e{r};" for r in (3, 1, 0, 2))}
{MMA} {{%c0,%c1,%c2,%c3}}, {{%a0,%a1,%a2,%a3}}, {{%b0,%b1}}, {{%c0,%c1,%c2,%c3}};
ld.param.u64 %q, [out]; mad.wide.u32 %q, %l, 16, %q; st.global.v4.b32 [%q], {{%c0,%c1,%c2,%c3}};
}}"""
PLAN = """module = "k.ptx"
buffers.out = { dtype = "f32", shape = [32, 4], output = true }
launch = [{ entry = "k", grid = [1], block = [32], args = ["out"] }]
"""
EPILOGUE = """#include "ep.h"
template <typename F> static __device__ void place(F& to, int row, int column, float value) {
    for (int r = 0; r < F::registers; ++r)
        for (int e = 0; e < F::elements; ++e)
            if (F::row(threadIdx.x, r, e) == row && F::column(threadIdx.x, r, e) == column)
                to.set(r, e, value);
}
__device__ void ep::body(const In& in, Out& out) {
    for (int r = 0; r < P1_D::registers; ++r) {
        const int row = P1_D::row(threadIdx.x, r), column = P1_D::column(threadIdx.x, r);
        const float value = fmaf(in.P1_d.get(r), row + 1, column);
        place(out.P2_a, row, column, value);
        place(out.P2_c, row, column, in.in8_f32 * value);
    }
}
"""


@pytest.fixture
def epilogue(tmp_path):
    (tmp_path / "k.ptx").write_text(KERNEL)
    (tmp_path / "plan.toml").write_text(PLAN)
    scaffold(tmp_path / "k.ptx", "E1", tmp_path, name="ep", plan=tmp_path / "plan.toml")
    return tmp_path


@pytest.mark.nvrtc
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_epilogue_can_be_written_by_rows_and_columns_alone(epilogue, backend):
    assert "out.P2_a = {};" in (epilogue / "ep.cu").read_text()
    (epilogue / "ep.cu").write_text(EPILOGUE)
    assert verify(epilogue, fresh=True, backend=backend)
    # The plain names are the same registers: in0 is the first that the region reads.
    either = "r == 5 ? bit_cast<float>(in.in0) : in.P1_d.get(r)"
    mixed = EPILOGUE.replace("in.P1_d.get(r)", either).removesuffix("}\n")
    mixed += "const u32 kept = out.P2_a.reg[2]; out.P2_a.reg[2] = 1; out.out0 = kept; }"
    (epilogue / "ep.cu").write_text(mixed)
    assert verify(epilogue, fresh=True, backend=backend)


def test_abi_lists_an_epilogues_fragments(epilogue):
    found = abi(epilogue / "k.ptx", "E1")
    document = found.to_json()
    assert [each["fragment"] for each in document["live_in"][:8]] == [
        f"P1_d[{r}]" for r in SCRAMBLED
    ]
    assert [each["name"] for each in document["live_in"][:8]] == [f"in{n}" for n in range(8)]
    rows = {row[1]: row[2] for row in report.rows(found)}
    assert (rows["P2_a[4]"], rows["P2_c[4]"]) == ("%a0 %a1 %a2 %a3", "%c0 %c1 %c2 %c3")
    withheld = abi(epilogue / "k.ptx", "E1", withhold=["P1_d"], name="ep")
    assert sum(each.withheld for each in withheld.live_in) == 8
    assert "P1_d;" not in header(withheld)


def test_fragments_are_followed_through_copies_and_around_loops():
    kernel = ROOT / "layers/flash_attention/kernel.ptx"
    for module, region, wanted in (
        (kernel, "E1", {"P1_d", "P2_d", "P2_a", "P2_b", "P2_c"}),
        (HOPPER / "kernel.ptx", "between:P1", {"P1_d", "P2_d", "P2_a", "P2_c"}),
    ):
        text = header(abi(module, region, name="ep"))
        assert set(re.findall(r"P\d_[A-D] (P\d_[a-d]);", text)) == wanted
    moved = KERNEL.replace(
        "ld.param", "mov.b32 %e0, %c1;\nmov.b32 %x, 1;\nmov.b32 %c1, %e0; ld.param"
    )
    last = f"L{moved.count(chr(10))}"
    (copy,) = (v for v in abi(ir.parse(moved), last).live_in if v.register.name == "%e0")
    assert (copy.outer_group, copy.outer_index) == ("P2_d", 1)


@pytest.mark.parametrize("case", ["wgmma_attention_f16", "triton_attention_bf16", "wgmma_int8"])
def test_between_is_the_longest_legal_part_of_an_epilogue(case):
    plan = load_plan(ROOT / "tests/cases" / case / "plan.toml")
    (function,) = plan.open_module().entries
    legality, phases = Legality(flow(function)), find_phases(function)
    for phase, following in zip(phases, [*phases[1:], None], strict=True):
        region = resolve(function, f"between:{phase.name}")
        limit = following.first.index if following else len(function.body.instructions)
        assert phase.last.index < region.first < region.stop <= limit and not region.widened
        for first, stop in ((region.first - 1, region.stop), (region.first, region.stop + 1)):
            assert first == phase.last.index or stop > limit or legality.widen(first, stop)[2]
    spliced = cut(plan.open_module(), "between:P1", outline=True).module
    assert str(run(plan, module=spliced).outputs) == str(run(plan).outputs)


def test_a_widened_epilogue_names_the_narrow_one_and_an_empty_one_is_refused():
    assert "between:P1" in abi(HOPPER / "kernel.ptx", "E1").notes[0]
    assert not abi(HOPPER / "kernel.ptx", "between:P1").phases
    assert Cut("between:P1", outline=True).region
    adjacent = "\n".join(
        x for x in KERNEL.split("\n") if not x.startswith(("add", "cvt", "mul.rn"))
    )
    with pytest.raises(PtxspliceError, match="no code between P1"):
        abi(ir.parse(adjacent.replace("%a0,", "%d0,")), "between:P1")


@pytest.mark.nvrtc
@pytest.mark.parametrize("phase", [None, "P1"])
def test_operand_probes_tell_a_wrong_operand_from_a_wrong_product(tmp_path, phase):
    recipe = replace(load_recipe(copy_layer("gemm_f16", tmp_path)), blocks="0")
    probes = "probe_P1_A(in, in.P1_a); probe_P1_B(in, b_); probe_P1_C(in, in.P1_c);"
    edit(tmp_path / "product.cu", "Out& out) {", f"Out& out) {{ P1_B b_ = in.P1_b; /**/ {probes}")
    edit(tmp_path / "product.cu", "in.P1_b.reg", "b_.reg")
    edit(tmp_path / "product.cu", "step < 2", "step < 1")
    kinds = [each.kind for each in verify(recipe, phase=phase).comparison.findings]
    assert (kinds[0], kinds[-1]) == ("missing_k_step", "product")
    edit(tmp_path / "product.cu", "step < 1", "step < 2")
    edit(tmp_path / "product.cu", "/**/", "b_.reg[9] ^= 1 << 16;")
    first = verify(recipe, phase=phase).comparison.findings[0]
    assert "P1.B differs" in first.message
    assert "row 25, column 0" in first.message


def test_inner_phases_have_the_types_of_their_whole_operands():
    text = header(abi(ROOT / "layers/swin_block/kernel.ptx", "P5..P6", name="mlp"))
    assert "// A of P6, e4m3, 16 x 128\nstruct P6_A : Fragment<e4m3, 16>" in text
    assert "probe_P6_B(const In& in, const P6_B& x)" in text
    hopper = header(abi(HOPPER / "kernel.ptx", "all", name="loop"))
    assert "probe_P2_A" in hopper and "probe_P2_B" not in hopper


ENCODINGS = """.version 8.1\n.target sm_89\n.address_size 64
.visible .entry k(.param .u64 data) {
.reg .b32 %x, %r<4>, %t, %b; .reg .b16 %h<3>; .reg .b64 %q;
ld.param.u64 %q, [data]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mad.lo.u32 %t, %b, 256, %t;
mad.wide.u32 %q, %t, 16, %q; ld.global.b32 %x, [%q];
cvt.rn.bf16.f32 %h0, %x; cvt.u32.u16 %r0, %h0; cvt.rna.tf32.f32 %r1, %x;
cvt.rn.satfinite.e4m3x2.f32 %h1, 0.0, %x; cvt.u32.u16 %r2, %h1;
cvt.rn.satfinite.e5m2x2.f32 %h2, 0.0, %x; cvt.u32.u16 %r3, %h2;
st.global.v4.b32 [%q], {%r0, %r1, %r2, %r3};
}"""
SETTING = """#include "f.h"
template <typename Element> static __device__ unsigned made(float v) {
    ptxsplice::Fragment<Element, 1> x = {};
    x.set(0, 0, v);
    return x.reg[0];
}
__device__ void f::body(const In& in, Out& out) {
    const float v = bit_cast<float>(in.in0);
    out = {};
    out.out0 = made<bf16>(v), out.out1 = made<tf32>(v);
    out.out2 = made<e4m3>(v), out.out3 = made<e5m2>(v);
}
"""


@pytest.mark.nvrtc
@pytest.mark.parametrize("backend", BACKENDS)
def test_set_rounds_every_narrow_type_as_cvt_does(tmp_path, backend):
    tops = np.arange(1 << 16, dtype=np.uint32) << 16
    data = np.zeros((4 << 16, 4), np.uint32)
    data[:, 0] = (tops[:, None] | np.array([0, 1, 0x1000, 0x8000], np.uint32)).ravel()
    data[np.isnan(data[:, 0].view(np.float32)), 0] = 0x7FFFFFFF
    (tmp_path / "f.cu").write_text(SETTING)
    original = ir.parse(ENCODINGS)
    plan = Plan(
        original, [Buffer("data", data=data, output=True)], [Launch("k", 1024, 256, ["data"])]
    )
    port = cut(original, "L8..L10", callee=tmp_path / "f.cu").module
    wanted, found = (run(plan, module=each, backend=backend)["data"] for each in (original, port))
    assert np.array_equal(found, wanted)
