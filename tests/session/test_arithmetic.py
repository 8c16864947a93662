"""The two things besides a plan's data that decide its bits: the model, and fusion."""

import numpy as np
import pytest

import ptxsplice
from ptxsplice import Buffer, Launch, Plan
from tests.support import HEADER, cli

SQUARE_LESS_ONE = ptxsplice.parse(
    HEADER.replace("sm_90", "sm_80")
    + """
.visible .entry k(.param .u64 p) {
  .reg .b64 %a; .reg .f32 %x;
  ld.param.u64 %a, [p];
  ld.global.f32 %x, [%a];
  mul.f32 %x, %x, %x;
  add.f32 %x, %x, 0fBF800000;
  st.global.f32 [%a], %x;
}"""
)


def plan(**keys):
    x = Buffer("x", "f32", data=np.float32([1 + 2**-12]), output=True)
    return Plan(SQUARE_LESS_ONE, [x], [Launch("k", 1, 1, ["x"])], **keys)


def test_a_plans_model_stands_between_the_target_and_the_option(tmp_path):
    assert ptxsplice.run(plan()).evidence.model == "sm_80"
    ptxsplice.save_plan(plan(model="SM_90"), tmp_path / "plan.toml")
    assert ptxsplice.run(tmp_path).evidence.model == "sm_90"
    assert ptxsplice.run(tmp_path, model="sm_89").evidence.model == "sm_89"
    with pytest.raises(ptxsplice.PtxspliceError, match="model"):
        plan(model="sm_42")


def test_the_cpu_refuses_to_fuse(tmp_path):
    ptxsplice.save_plan(plan(), tmp_path / "plan.toml")
    result = cli("run", tmp_path, "--fuse", "-o", tmp_path / "out.npz")
    assert (result.exit_code, "--backend cuda" in result.stderr) == (2, True)


@pytest.mark.gpu
def test_fusion_keeps_the_products_last_bit():
    plain, fused = (ptxsplice.run(plan(), backend="cuda", fuse=fuse) for fuse in (False, True))
    assert (plain["x"][0], fused["x"][0]) == (2**-11, 2**-11 + 2**-24)
    assert "--fmad=true" in fused.evidence.toolchain
