"""HIP callees in layers: verified on the CPU, and built for the card."""

import shutil

import pytest

from ptxsplice import Cut, PtxspliceError, build, lift_layer, scaffold, splice, verify
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.toolchain import clang
from tests.support import ROOT, cli, shared

pytestmark = pytest.mark.hip

LAYER = ROOT / "layers" / "gemm_f16"


@pytest.fixture
def port(tmp_path):
    folder = tmp_path / "port"
    scaffold(LAYER / "kernel.ptx", "P1", folder, name="f", language="hip", plan=LAYER / "plan.toml")
    return folder


def test_a_scaffold_runs_with_its_probes_and_a_stale_header_is_not_read(port):
    (port / "f.h").write_text("#error this copy is out of date")
    found = verify(port, fresh=True)
    assert not found.passed and found.comparison.first.site == "P1"


def test_build_gives_the_bitcode_that_the_spliced_module_calls(port, tmp_path):
    bitcode, module = build(port, tmp_path / "out")
    assert module.read_text() == splice(port).text and ".extern .func f" in module.read_text()
    card = "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1201", "-nogpulib"
    text = clang.run(["clang", *card, "-S", "-emit-llvm", bitcode, "-o", "-"]).decode()
    assert " @f(" in text and "ptxsplice.probe" not in text
    refused = cli("build", port, "--arch", "gfx1100", "-o", tmp_path / "other")
    assert refused.exit_code == 2 and "verified for" in refused.stderr


def test_the_bundled_lift_is_right_within_rounding_for_rdna3():
    found = verify("swin_block_gfx1100", rounding=True)
    assert found.passed and len(found.checked) == 6 and found.outputs


def test_a_lift_for_rdna4_is_checked_as_hip_and_is_the_bundled_one(tmp_path):
    layer = ROOT / "layers" / "swin_block"
    lifted = lift_layer(
        layer / "kernel.ptx", tmp_path, name="lifted", language="hip", plan=layer / "plan.toml"
    )
    assert lifted.verified and "equal within rounding" in str(lifted)
    assert lifted.check.recipe.cuts[0].arch == load_recipe("swin_block_gfx1201").cuts[0].arch
    assert lifted.text == (layer / "lifted.hip").read_text(), "run layers/build.py callees"


def test_an_arch_is_for_hip_and_for_rdna():
    with pytest.raises(PtxspliceError, match="no HIP callee"):
        Cut("P1", callee="f.cu", arch="gfx1201")
    with pytest.raises(PtxspliceError, match="no RDNA3 or RDNA4 card"):
        Cut("P1", callee="f.hip", arch="gfx90a")


@pytest.mark.parametrize(
    ("name", "site"), [("hip_gfx1100", None), ("hip_gfx1201", None), ("hip_wrong_layout", "P2")]
)
def test_the_external_ports(tmp_path, name, site):
    for each in (name, "swin_block"):
        shutil.copytree(shared("ports", each), tmp_path / each, copy_function=shutil.copyfile)
    found = verify(tmp_path / name, fresh=True, rounding=True)
    assert (found.passed, (found.to_json()["first"] or {}).get("site")) == (site is None, site)
