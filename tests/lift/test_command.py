"""`ptxsplice lift`."""

import json
import shutil

import pytest

from ptxsplice import PtxspliceError, lift_kernel, lift_layer, splice, support_header, verify
from ptxsplice.recipe import lifting
from ptxsplice.toolchain import nvrtc
from tests.support import ROOT, cli

GEMM, SWIN = ROOT / "layers/gemm_f16", ROOT / "layers/swin_block"
WGMMA = ROOT / "tests/cases/wgmma_attention_f16"


@pytest.mark.nvrtc
@pytest.mark.parametrize(("folder", "phases"), [(SWIN, 6), (WGMMA, 2)], ids=["mma", "wgmma"])
def test_a_whole_body_verifies_with_every_probe(folder, phases, tmp_path):
    result = cli(
        "lift", folder / "kernel.ptx", "--plan", folder / "plan.toml", "-o", tmp_path, "--json"
    )
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and report["verified"]
    assert report["check"]["checked"] == [f"P{n + 1}" for n in range(phases)]
    assert (tmp_path / "ptxsplice.h").read_text() == support_header()
    assert "asm" not in (tmp_path / "port_body.cu").read_text()


@pytest.mark.nvrtc
def test_a_callee_may_be_named_like_a_function_of_the_header(tmp_path):
    lifted = lift_layer(GEMM / "kernel.ptx", tmp_path, region="P1", name="gemm", plan=GEMM)
    assert lifted.verified and lifted.source == tmp_path / "gemm.cu"
    assert not lifted.check.dropped and verify(tmp_path, phase="P1")


@pytest.mark.nvrtc
def test_a_result_that_differs_is_no_success(tmp_path, monkeypatch):
    real = lifting.kernel_source
    monkeypatch.setattr(
        lifting, "kernel_source", lambda *given: real(*given).replace("gemm(", "//")
    )
    result = cli(
        "lift", GEMM / "kernel.ptx", "--standalone", "--plan", GEMM, "-o", tmp_path / "k.cu"
    )
    assert result.exit_code == 1 and "not verified: do not rely" in result.stdout


def test_without_a_plan_it_needs_no_compiler_and_keeps_edits(tmp_path, monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)
    (tmp_path / "k.cu").write_text("mine")
    lifted = lift_kernel(GEMM / "kernel.ptx", tmp_path / "k.cu")
    assert lifted and lifted.verified is None and "not verified" in str(lifted)
    assert 'extern "C" __global__ void __launch_bounds__(128)\ngemm_f16(' in lifted.text
    assert (tmp_path / "k.cu.bak").read_text() == "mine"


def test_a_region_of_lines_is_pinned_to_its_code(tmp_path):
    module = shutil.copy(SWIN / "kernel.ptx", tmp_path)
    lift_layer(module, tmp_path / "port", region="L2700..L2800")
    (tmp_path / "kernel.ptx").write_text("\n\n\n" + (SWIN / "kernel.ptx").read_text())
    with pytest.raises(PtxspliceError, match="no longer the code"):
        splice(tmp_path / "port")


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        (GEMM, ["--standalone", "--region", "P1"], "takes no --region"),
        (GEMM, ["--region", "P9"], "no phase P9"),
        (GEMM, ["--name", "9lives"], "name"),
        (GEMM, ["--name", "Tile"], "taken by the support header"),
        (GEMM, ["--name", "gemm", "--language", "hip"], "taken by the support header"),
        (GEMM, ["--plan", "absent.toml"], "absent.toml"),
        (GEMM, ["--plan", SWIN], "gemm_f16"),
        (GEMM, ["--standalone", "--plan", SWIN], "gemm_f16"),
        (WGMMA, ["--language", "hip"], "kernel.ptx:"),
    ],
)
def test_a_refusal_writes_nothing(source, options, said, tmp_path):
    result = cli("lift", source / "kernel.ptx", *options, "-o", tmp_path / "out")
    assert result.exit_code == 2 and said in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_overwritten(tmp_path):
    module = shutil.copy(GEMM / "kernel.ptx", tmp_path)
    assert cli("lift", module, "--standalone", "-o", module).exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["kernel.ptx"]


@pytest.mark.nvrtc
def test_a_callee_with_no_copy_of_the_support_header_gets_the_installed_one(tmp_path):
    lift_layer(GEMM / "kernel.ptx", tmp_path, region="P1")
    with_copy = splice(tmp_path).text
    (tmp_path / "ptxsplice.h").unlink()
    assert splice(tmp_path).text.count("mma.sync") == with_copy.count("mma.sync") > 0
    (tmp_path / "ptxsplice.h").write_text("#error the user's own copy comes first")
    with pytest.raises(PtxspliceError, match="own copy"):
        splice(tmp_path)
