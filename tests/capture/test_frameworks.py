"""Programs of the CUDA runtime, Triton and PyTorch, on a GPU."""

import subprocess
import sys

import pytest

import ptxsplice
from ptxsplice.binary.demangle import short
from ptxsplice.toolchain import locate
from tests.support import ROOT

pytestmark = pytest.mark.gpu

PROGRAMS = ROOT / "tests/capture/programs"


def round_trip(gpu, command, stored):
    """The same kernel, outlined, gives the program's bits; one with `min` for `max` is caught."""
    original, printed = stored.folder / "kernel.ptx", gpu.printed
    outlined = ptxsplice.cut(original, "body", entry=stored.kernel, outline=True)
    report = gpu.swap(outlined, command, check=True)
    assert (report.exit_code, gpu.printed) == (0, printed), report
    assert report.checked == report.replaced == report.kernels[0].launches

    wrong = ptxsplice.parse(
        original.read_text().replace("max.f32", "min.f32").replace("ex2.", "lg2.")
    )
    report = gpu.swap(wrong, command, check=True, entry=stored.kernel)
    assert (report.differences[0].launch, report.exit_code) == (1, 1), report
    assert gpu.printed != printed


@pytest.mark.parametrize("options", [[], ["--default-stream=per-thread", "-rdc=true"]])
def test_an_nvcc_executable(gpu, options):
    app = gpu.folder / "app"
    subprocess.run([locate.program("nvcc"), *options, PROGRAMS / "app.cu", "-o", app], check=True)
    report = gpu.capture([app], launches="1,2")
    assert gpu.printed == subprocess.check_output([app], text=True).split()
    assert [(short(each.kernel), each.replay, each.notes) for each in report.stored] == [
        (name, "equal", ())
        for name in (
            "dense",
            "dense",
            "reversed",
            "filtered",
            "halved<0>",
            "halved<1>",
            "halved<2>",
        )
    ], report
    assert [short(each.kernel) for each in report.skipped] == ["fetched"]
    round_trip(gpu, [app], report.stored[0])


def program(name):
    pytest.importorskip("torch")
    return [sys.executable, PROGRAMS / "frameworks.py", name]


@pytest.mark.parametrize(("name", "buffers"), [("descriptors", "abc"), ("compiled", None)])
def test_a_triton_kernel(gpu, name, buffers, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # its pool takes long to start
    report = gpu.capture(program(name))
    (stored,) = report.stored
    assert (stored.replay, stored.notes, report.exit_code) == ("equal", (), 0), report
    assert ".loc" in (stored.folder / "kernel.ptx").read_text()
    names = [each.name for each in ptxsplice.load_plan(stored.folder).buffers]
    assert names == list(buffers or ("in_ptr0", "in_ptr1", "out_ptr2"))
    round_trip(gpu, program(name), stored)


def test_a_graph_of_pytorchs_in_a_growing_pool(gpu, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    report = gpu.capture(program("graph"), launches=3)
    (stored,) = (each for each in report.stored if each.kernel == "floored")
    assert (stored.replay, stored.bytes < 100_000) == ("equal", True), report
    assert any("no PTX" in each.reason for each in report.skipped)
    printed = gpu.printed
    report = gpu.swap(stored.folder / "kernel.ptx", program("graph"), check=True)
    assert (report.checked, report.kernels[0].in_graphs, gpu.printed) == (4, 3, printed), report
    assert report.exit_code == 0


def test_a_spawned_child(gpu):
    report = gpu.capture(program("children"), kernels="product")
    assert [each.replay for each in report.stored] == ["equal"], report
