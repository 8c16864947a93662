"""The bundled layers: what they compute, their dumps, their generated files, and the demo."""

import runpy

import numpy as np
import pytest

from ptxsplice import dump
from ptxsplice.callee.header import code_of
from ptxsplice.recipe import demo
from ptxsplice.recipe.loading import bundled_layers, load_recipe
from ptxsplice.recipe.scaffolding import renew
from ptxsplice.recipe.splicing import splice
from ptxsplice.recipe.verifying import verify
from ptxsplice.toolchain import nvrtc, ptxas
from tests.recipe.support import LAYERS, copy_layer
from tests.support import ROOT, cli

# Of the error's root mean square to the output's. In fp8 a rounding that falls the other way
# moves a value by 6%, and the tensor core's f16 sums make a few do so.
ERRORS = {"swin_block": 0.025, "gemm_f16": 0.0005, "flash_attention": 0.0005}


@pytest.fixture
def no_toolkit(monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)
    monkeypatch.setattr(ptxas, "available", lambda: False)


def test_these_are_all_the_layers():
    assert bundled_layers() == [*LAYERS, "swin_block_gfx1100", "swin_block_gfx1201"]


@pytest.mark.parametrize("layer", LAYERS)
def test_what_the_gpu_returned_is_what_the_numpy_model_computes(layer):
    folder, recorded = ROOT / "layers" / layer, dump.load(ROOT / "oracles" / f"{layer}.npz")
    assert recorded.evidence["backend"] == "cuda"
    assert "NVIDIA" in recorded.evidence["device"]
    ((name, expected),) = runpy.run_path(str(folder / "model.py"))["outputs"](folder).items()
    error = recorded[name].astype(np.float64) - expected
    assert np.sqrt(np.mean(error**2)) < ERRORS[layer] * expected.std()


@pytest.mark.parametrize("layer", LAYERS)
def test_the_callees_give_the_gpus_bits_with_no_toolkit(layer, no_toolkit):
    """Without NVRTC this also shows that the stored PTX is current."""
    verification = verify(layer)
    assert verification.passed
    assert len(verification.checked) == verification.recipe.phases
    assert verification.outputs
    for abi in verification.spliced.abis:
        callee = verification.spliced.module.functions[abi.name].body.instructions
        mma = sum(instruction.opcode.name == "mma" for instruction in callee)
        assert mma == sum(len(phase.mma) for phase in abi.phases)


@pytest.mark.gpu
@pytest.mark.parametrize("layer", LAYERS)
def test_the_callees_give_the_originals_bits_on_the_card(layer):
    assert verify(layer, backend="cuda", fresh=True).passed
    assert verify(layer, backend="cuda", fresh=True, phase="P1").passed


@pytest.mark.gpu
def test_the_faulty_callee_is_located_on_the_card():
    faulty = verify(demo.with_fault(load_recipe("swin_block")), backend="cuda", fresh=True)
    assert faulty.comparison.first.site == "P2"


@pytest.mark.parametrize("layer", LAYERS)
def test_the_committed_headers_are_current(layer, tmp_path):
    for path in renew(copy_layer(layer, tmp_path)):
        committed = ROOT / "layers" / layer / path.name
        assert code_of(path.read_text()) == code_of(committed.read_text()), "run layers/build.py"


@pytest.mark.nvrtc
@pytest.mark.parametrize("layer", LAYERS)
def test_the_stored_ptx_is_what_the_sources_compile_to(layer, tmp_path):
    stored = splice(layer).text
    if (
        f"release {nvrtc.version()},"
        not in next((ROOT / "layers" / layer).glob("*.cu.ptx")).read_text()
    ):
        pytest.skip("another NVRTC built it")
    for path in copy_layer(layer, tmp_path).glob("*.cu.ptx"):
        path.unlink()
    assert splice(tmp_path).text == stored


def test_the_demo_needs_no_toolkit_and_writes_nothing(no_toolkit, tmp_path, monkeypatch):
    def files():
        folders = (ROOT / "layers/swin_block", ROOT / "oracles", tmp_path)
        return {path: path.stat().st_mtime_ns for folder in folders for path in folder.rglob("*")}

    monkeypatch.chdir(tmp_path)
    before, result = files(), cli("demo")
    assert result.exit_code == 0
    assert files() == before
    parts = ["6 phases, 64 mma", "gemm(P5_d, P5_a, P5_b);", "equal bit for bit"]
    parts += "first difference: P6,", "P2_b[16]", "first difference: P2,"
    assert sorted(parts, key=result.stdout.index) == parts


def test_the_demo_has_the_ptx_of_what_it_lifts():
    for stem, text in demo.lifted_sources(load_recipe(demo.LAYER)).items():
        stored = ROOT / "layers" / demo.LAYER / demo.STORED / f"{stem}.cu"
        assert stored.read_text() == text, "run `python layers/build.py callees`"
