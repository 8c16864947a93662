"""The header's fragment types, maps and probes."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptxsplice import ir
from ptxsplice.analysis.phases import find_phases
from ptxsplice.callee.header import header, skeleton
from ptxsplice.callee.maps import expression
from ptxsplice.compare import Tolerance, compare
from ptxsplice.isa.layouts import Digit, Layout
from ptxsplice.oracle import record
from ptxsplice.plan import Buffer, load_plan
from ptxsplice.probes.window import Window
from ptxsplice.probes.window_reading import read_window
from ptxsplice.rewrite.abi import derive
from ptxsplice.session import run
from ptxsplice.source import Unsupported
from tests.callee.kernels import BACKENDS, interface, spliced
from tests.support import ROOT, shared

# No mma: the operands go through shared memory by their maps, and each sum is a plain loop.
SCALAR = """\
#include <cuda_fp16.h>
#include "port.h"
template <typename F>
static __device__ void spread(__half (*matrix)[F::columns], const F& fragment, int lane) {
    for (int r = 0; r < F::registers; ++r)
        for (int e = 0; e < F::elements; ++e)
            matrix[F::row(lane, r, e)][F::column(lane, r, e)] = fragment.get(r, e);
}
__device__ void port::body(const In& in, Out& out) {
    __shared__ __half a[4][Pn_A::rows][Pn_A::columns], b[4][Pn_B::rows][Pn_B::columns];
    const int thread = threadIdx.x + blockDim.x * threadIdx.z, lane = thread % 32, w = thread / 32;
    __syncwarp();
    spread(a[w], in.Pn_a, lane);
    spread(b[w], in.Pn_b, lane);
    __syncwarp();
    for (int r = 0; r < Pn_D::registers; ++r) {
        for (int e = 0; e < Pn_D::elements; ++e) {
            const int row = Pn_D::row(lane, r, e), column = Pn_D::column(lane, r, e);
            float sum = in.Pn_c.get(r, e);
#pragma unroll 1
            for (int k = 0; k < Pn_A::columns; ++k)
                sum += float(a[w][row][k]) * float(b[w][k][column]);
            out.Pn_d.set(r, e, sum);
        }
    }
    probe_Pn(in, out.Pn_d);
}
"""


def cut_of(layer, region, name="port", **options):
    function = ir.open_function(ROOT / "layers" / layer / "kernel.ptx")
    return derive(function, region, name=name, **options)


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("layer", "phase", "error"), [("swin_block", "P2", 0.02), ("gemm_f16", "P1", 1e-5)]
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_maps_and_types_give_the_tensor_cores_product(tmp_path, layer, phase, error, backend):
    module = spliced(cut_of(layer, phase), tmp_path / "port.cu", SCALAR.replace("Pn", phase))
    plan = load_plan(ROOT / "layers" / layer / "plan.toml")
    plan = replace(plan, launches=[replace(plan.launches[0], grid=(1, 1, 1))])
    dumps = (
        record(plan, module=m, phases=phase, backend=backend, check=False) for m in (None, module)
    )
    assert compare(*dumps, sites=[phase], tolerance=Tolerance(atol=error)).equal


TILE = Layout((Digit(4, column=2), Digit(8, row=1)), (), (Digit(2, column=1),))


@given(st.lists(st.integers(-9, 99), min_size=1, max_size=6))
def test_a_maps_expression_has_the_maps_values(offsets):
    python = expression(offsets, TILE, "column").replace("ptxsplice::", "").replace("/", "//")
    for i, j, k in np.ndindex(32, len(offsets), 2):
        names = {"lane": i, "reg": j, "element": k, "pick": lambda n, *table: table[n]}
        assert eval(python, names) == offsets[j] + TILE.position(i, 0, k)[1]


def test_regular_maps_read_as_arithmetic():
    text = expression([j // 2 * 8 for j in range(24)], TILE, "column")
    assert text == "lane % 4 * 2 + reg / 2 * 8 + element"


@pytest.mark.nvrtc
def test_a_phase_without_a_full_grid_is_mapped_tile_by_tile(tmp_path):
    text = (ROOT / "layers/swin_block/kernel.ptx").read_text()
    second = find_phases(ir.select_function(ir.parse(text)))[1].mma[1]
    a = [register.name for register in second.operands[1].items]
    swapped = second.span.text.replace(", ".join(a), ", ".join(reversed(a)))
    kernel = ir.select_function(ir.parse(text.replace(second.span.text, swapped)))
    abi = derive(kernel, "P2", name="port")
    checks = (
        "static_assert(port::P2_D::tiles == 8 && port::P2_D::tile(0, 5) == 2);\n"
        "static_assert(port::P2_D::tile_row(6, 5) == 9 && port::P2_D::tile_column(6, 5, 1) == 5);"
    )
    assert "int row(" not in header(abi)
    assert "port" in spliced(abi, tmp_path / "port.cu", skeleton(abi) + checks).functions


@pytest.mark.nvrtc
@pytest.mark.parametrize("layout", ["ptxsplice", "d4r"])
def test_probes_store_into_the_hosts_window(tmp_path, layout):
    window = Window(pointer=8, base=1 << 14, layout=layout, slots=16)
    abi = cut_of("swin_block", "P2", "scores", provide=["param8"])
    source = (ROOT / "layers/swin_block/scores.cu").read_text()
    module = spliced(abi, tmp_path / "s.cu", "#define PTXSPLICE_PROBES 2\n" + source, window)
    plan = load_plan(ROOT / "layers/swin_block/plan.toml")
    roomy = [*plan.buffers[:2], Buffer("y", "u8", [1 << 19], output=True)]
    memory = run(replace(plan, buffers=roomy), module=module)["y"]
    phases = "P2" if layout == "d4r" else None
    found = read_window(memory, abi.function, window, phases, block=(32, 1, 4), grid=(2, 2))
    assert np.array_equal(found["P2"], record(plan, phases="P2", check=False)["P2"])


def amdgcn(folder, abi, window=None, *options):
    """The LLVM code of a HIP skeleton."""
    clang = shutil.which("clang")
    targets = clang and subprocess.run([clang, "--print-targets"], capture_output=True, text=True)
    if not targets or "amdgcn" not in targets.stdout:
        pytest.skip("no clang with the amdgcn target")
    (folder / f"{abi.name}.h").write_text(header(abi, "hip", window))
    (folder / "callee.hip").write_text(skeleton(abi, "hip"))
    command = "-x hip --cuda-device-only --offload-arch=gfx1030 -nogpuinc -nogpulib -fgpu-rdc"
    command += " -std=c++17 -O1 -Wall -Werror -Wno-unused-function -S -emit-llvm -o - callee.hip"
    done = subprocess.run(
        [clang, *command.split(), *options], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "make",
    [
        lambda: interface(dialect="zluda"),
        lambda: interface(dialect="zluda", returns="shared"),
        lambda: interface(region="L35", dialect="zluda"),
        lambda: cut_of("swin_block", "P5..P6", dialect="zluda"),
    ],
    ids=["local", "shared", "scalar", "two phases"],
)
def test_the_hip_function_has_the_signature_of_the_call(tmp_path, make):
    abi = make()
    declared = ir.parse(".version 8.0\n.target sm_89\n" + abi.prototype.extern()).functions[
        abi.name
    ]
    code = amdgcn(tmp_path, abi)
    head, parameters = re.search(rf"^define (.*) @{abi.name}\((.*)\)", code, re.M).groups()
    assert "internal" not in head
    assert head.split()[-1] == "".join([f"i{8 * r.size}" for r in declared.returns] or ["void"])
    types = [parameter.split()[0] for parameter in parameters.split(", ")]
    assert types == [f"i{8 * parameter.size}" for parameter in declared.params]
    assert ("addrspace(3)" in code) == (abi.returns == "shared")


def test_hip_probes_compile_for_a_window(tmp_path):
    abi = cut_of("swin_block", "P5..P6", dialect="zluda", provide=["param8"])
    plain = amdgcn(tmp_path, abi, Window(pointer=8))
    probed = amdgcn(tmp_path, abi, Window(pointer=8), "-DPTXSPLICE_PROBES=1")
    assert "workgroup.id" in probed
    assert "workgroup.id" not in plain


def test_hip_refuses_a_returned_struct():
    with pytest.raises(Unsupported, match="zluda"):
        header(interface(), "hip")


@pytest.mark.nvrtc
@pytest.mark.parametrize("case", ["triton_matmul_f16", "wgmma_bmm_f16", "wmma_f16"])
def test_skeletons_for_other_compilers_kernels_link(tmp_path, case):
    abi = derive(ir.open_function(shared("cases", case, "kernel.ptx")), "P1", name="port")
    assert "int row(" in header(abi)
    assert "// ptxsplice.probe P1" in spliced(abi, tmp_path / "port.cu", skeleton(abi)).text
