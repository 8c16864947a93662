"""Callees given as CUDA source, compiled against the generated header."""

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.callee import build
from ptxsplice.callee.header import skeleton
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.toolchain import nvrtc
from tests.callee.kernels import BACKENDS, MIDDLE, MIXED, interface, outcome, spliced

pytestmark = pytest.mark.nvrtc


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "options",
    [{"returns": "param"}, {"returns": "local"}, {"returns": "shared"}, {"dialect": "zluda"}],
)
def test_every_kind_of_register_crosses_by_each_way_back(tmp_path, options, backend):
    module = spliced(interface(**options), tmp_path / "middle.cu", MIDDLE)
    assert np.array_equal(outcome(module, backend), outcome(ir.parse(MIXED)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_callee_chooses_its_exit(tmp_path, backend):
    text = MIXED.replace("    // end", "    @%p2 bra DONE;\n    // end")
    text = text.replace("    st.f32", "DONE:\n    st.f32")
    abi = interface(text)
    jump = [each.kind == "next" for each in abi.exits].index(False)
    source = MIDDLE.replace("== 3;", f"== 3;\n    out.exit = out.out4 ? {jump} : {1 - jump};")
    found = outcome(spliced(abi, tmp_path / "middle.cu", source), backend)
    assert np.array_equal(found, outcome(ir.parse(text)))
    assert not np.array_equal(found, outcome(ir.parse(MIXED)))


def test_a_source_may_include_its_own_files_and_cudas(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/twice.h").write_text('#include "two.h"\n#define TWICE(x) (TWO * (x))\n')
    (tmp_path / "parts/two.h").write_text("#define TWO __half2float(__int2half_rn(2))\n")
    (tmp_path / "middle.h").write_text("#error a stale copy on disk is never read\n")
    source = '#include <cuda_fp16.h>\n#include "parts/twice.h"\n'
    source += MIDDLE.replace("2 * in.in3", "TWICE(in.in3)")
    module = spliced(interface(), tmp_path / "middle.cu", source)
    assert np.array_equal(outcome(module), outcome(ir.parse(MIXED)))
    assert tmp_path / "parts/two.h" in build.callee_files(tmp_path / "middle.cu")


def test_the_skeleton_compiles_and_returns_zeros(tmp_path):
    abi = interface()
    assert not outcome(spliced(abi, tmp_path / "middle.cu", skeleton(abi))).any()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (MIDDLE.replace("in.in4", "in.in9"), r"middle\.cu:6:.*in9"),
        (MIDDLE.replace("Out& out", "Out out"), r"middle\.cu:2"),
        ('#include "middle.h"\n', "body"),
        ('extern "C" __device__ int middle(int x) { return x; }', "takes 1 parameters"),
        ("__global__ void kernel() {}", "defines no device function middle"),
        ('#include "other.h"\n', "the generated header is middle.h"),
        ("", "is empty"),
        (None, "there is no callee"),
    ],
)
def test_a_wrong_source_is_refused_before_anything_runs(tmp_path, source, cause):
    with pytest.raises(PtxspliceError, match=cause):
        spliced(interface(), tmp_path / "middle.cu", source)


def test_stored_ptx_is_used_only_while_it_is_current(tmp_path, monkeypatch):
    abi, path = interface(), tmp_path / "middle.cu"
    path.write_text(MIDDLE)
    build.store_callee(path, "sm_80", [build.Generated(abi)])
    monkeypatch.setattr(nvrtc, "_library", lambda: None)
    assert np.array_equal(outcome(spliced(abi, path)), outcome(ir.parse(MIXED)))
    for other, source in ((interface(returns="local"), MIDDLE), (abi, MIDDLE + "\n")):
        with pytest.raises(Unsupported, match="not built from today's"):
            spliced(other, path, source)


def test_ptx_of_an_older_header_is_refused_although_its_signature_fits(tmp_path):
    path = tmp_path / "middle.cu"
    path.write_text(MIDDLE)
    stored = build.store_callee(path, "sm_80", [build.Generated(interface())])
    assert "middle" in spliced(interface(), stored).functions
    text = MIXED.replace(".param .u32 extra", ".param .u32 gap, .param .u32 extra")
    with pytest.raises(PtxspliceError, match="another interface"):
        spliced(interface(text), stored)
