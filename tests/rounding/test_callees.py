"""Callees that add up an f16 product in scalar code, as a port to other hardware does."""

from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import Buffer, Cut, Recipe, save_plan, verify
from ptxsplice.probes.sites import Sites
from ptxsplice.rounding.replays import copied_phases
from tests.oracle import kernels

pytestmark = pytest.mark.nvrtc

MMA = "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
# The second product's A is the first one's result, by way of fp8.
BODY = f""".reg .b32 %h<4>; .reg .b16 %q; .reg .f16x2 %zero; mov.b32 %zero, 0;
{MMA} {{%h0,%h1}}, {kernels.A0}, {kernels.B0}, {{%a4,%a5}};
cvt.rn.satfinite.e4m3x2.f16x2 %q, %h0; cvt.rn.f16x2.e4m3x2 %a4, %q;
cvt.rn.satfinite.e4m3x2.f16x2 %q, %h1; cvt.rn.f16x2.e4m3x2 %a5, %q;
{MMA} {{%h2,%h3}}, {kernels.A1}, {kernels.B1}, {{%zero,%zero}};
mov.b32 %d0, %h2; mov.b32 %d1, %h3;
"""
CALLEE = """#include "exact.h"
using namespace ptxsplice;
__device__ void exact::body(const In& in, Out& out) {
    const int lane = threadIdx.x;
    for (int half = 0; half < 2; ++half) for (int e = 0; e < 2; ++e) {
        double sum = in.P1_c.get(half, e);
        for (int k = 0; k < 8; ++k) {
            const u32 a = __shfl_sync(~0u, in.P1_a.reg[half + k / 4 * 2], lane / 4 * 4 + k % 4);
            const u32 b = __shfl_sync(~0u, in.P1_b.reg[k / 4], (lane % 4 * 2 + e) * 4 + k % 4);
            for (int i = 0; i < 2; ++i) sum += double(f16::get(a, i)) * f16::get(b, i);
        }
        out.P1_d.set(half, e, float(sum));
    }
    PROBE
}
"""


def layer(folder, probe):
    plan = kernels.plan(BODY, grid=(1, 1))
    module = plan.open_module().text.replace("sm_80", "sm_89")
    (folder / "kernel.ptx").write_text(module)
    values = np.random.default_rng(1).normal(size=(64, 24)).astype(np.float16)
    buffers = [Buffer("in", data=values), plan.buffers[1]]
    save_plan(replace(plan, module=folder / "kernel.ptx", buffers=buffers), folder / "plan.toml")
    (folder / "exact.cu").write_text(CALLEE.replace("PROBE", probe))
    cuts = [Cut("P1", callee=folder / "exact.cu")]
    return Recipe(module=folder / "kernel.ptx", cuts=cuts, plan=folder / "plan.toml")


def copied(verification):
    port = verification.spliced.module.functions["kernel"]
    return copied_phases(Sites(port).choose(None))


def test_an_exact_sum_is_rounding_and_equal_under_sm_120(tmp_path):
    recipe = layer(tmp_path, "probe_P1(in, out.P1_d);")
    plain = verify(recipe, fresh=True)
    assert not plain and "equal under sm_120: every bit" in str(plain)
    assert verify(recipe, fresh=True, model="sm_120")
    assert verify(recipe, rounding=True) and copied(plain) == []
    one = verify(recipe, rounding=True, phase="P1")
    assert one and [site.status for site in one.comparison.sites] == ["within rounding"]


def test_a_port_may_give_its_probe_a_copy(tmp_path):
    result = verify(layer(tmp_path, "P1_D copy = out.P1_d; probe_P1(in, copy);"), rounding=True)
    assert result and copied(result) == ["P1"]
