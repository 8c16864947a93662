"""Probes that borrow the end of the kernel's own output buffer."""

import shutil
import subprocess

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.compare import compare
from ptxsplice.oracle import record
from ptxsplice.probes.instrument import window_edits
from ptxsplice.probes.window import Window
from ptxsplice.probes.window_header import probe_functions
from ptxsplice.probes.window_reading import read_window
from ptxsplice.rewrite.dialect import check_zluda
from ptxsplice.session import run
from ptxsplice.source import Fault, PtxspliceError
from ptxsplice.toolchain import nvrtc, ptxas
from tests.oracle.kernels import GEMM, THREE_PHASES, backends, loop, plan
from tests.oracle.test_replacements import outlined

SHAPE = {"grid": (2, 2), "block": (32, 1, 2)}
BASE, SPARE = 8192, 1 << 17
OURS = Window(pointer=8, base=BASE, slots=8, visits=3)
THEIRS = Window(pointer=8, base=BASE, slots=8, layout="d4r", weights=(2, 4, 1))


def probed(original, window, phases):
    return ir.parse(original.source.patched(window_edits(original.entries[0], window, phases)))


def filled(launch, window, phases, original=None, backend="cpu"):
    spliced = probed(original or launch.module, window, phases)
    return run(launch, module=spliced, backend=backend)["out"]


def read(data, launch, window, phases):
    return read_window(data, launch.module.entries[0], window, phases, **SHAPE)


@backends
@pytest.mark.parametrize("region", [None, "P2"])
def test_our_layout_holds_every_pass_of_every_phase(backend, region):
    launch = plan(loop(THREE_PHASES), spare=SPARE, launches=["kernel"] * 2)
    data = filled(launch, OURS, None, region and outlined(launch.module, region), backend)
    # Each launch starts afresh.
    once = record(plan(loop(THREE_PHASES)), backend=backend, outputs=True)
    assert compare(once, read(data, launch, OURS, None)).equal
    assert np.array_equal(data[:256], once["out"])


@backends
def test_the_d4r_layout_is_where_their_formula_says(backend):
    launch = plan(GEMM, spare=SPARE)
    data, expected = filled(launch, THEIRS, "P1", backend=backend), record(launch)
    x, y, z, lane, word = 1, 1, 0, 9, 5
    offset = BASE + (2 * x + 4 * y + z) * 8192 + lane * 4 * 8 + 4 * word
    assert data.view(np.uint32).flat[offset // 4] == expected["P1"][x + 2 * y, z, 0, lane, word]
    assert compare(expected, read(data, launch, THEIRS, "P1")).equal


def test_only_blocks_with_slots_are_stored():
    launch, window = plan(GEMM, spare=SPARE), Window(pointer=8, base=BASE, slots=5)
    dump = read(filled(launch, window, "P1"), launch, window, "P1")
    assert compare(record(launch, blocks="0..1"), dump).equal


@pytest.mark.parametrize("window", [OURS, THEIRS])
def test_untouched_memory_is_never_a_dump(window):
    launch = plan(GEMM, spare=SPARE)
    for fill in 0, 0xCD:
        with pytest.raises(Fault, match="no probe wrote"):
            read(bytes([fill]) * (BASE + SPARE), launch, window, "P1")
    with pytest.raises(PtxspliceError, match="has only"):
        read(bytes(BASE + 8), launch, window, "P1")


def test_overwritten_and_overflowed_records_are_noticed():
    launch = plan(loop(GEMM), n=4, spare=SPARE)
    data = filled(launch, OURS, "P1")
    assert read(data, launch, OURS, "P1").sites["P1"].overflowed
    data.view(np.uint32).flat[BASE // 4 + 300] ^= 1
    with pytest.raises(Fault, match="overwritten"):
        read(data, launch, OURS, "P1")


def test_windows_that_cannot_work_are_refused():
    launch = plan(THREE_PHASES)
    with pytest.raises(Fault, match="window has 4,096"):
        probed(launch.module, Window(pointer=8, size=4096), "P1")
    with pytest.raises(PtxspliceError, match="one site"):
        probed(launch.module, THEIRS, "P1..P2")
    with pytest.raises(PtxspliceError, match="offset 48"):
        probed(launch.module, Window(), "P1")
    with pytest.raises(PtxspliceError, match="luck"):
        read(bytes(SPARE), launch, Window(pointer=8, base=0, weights=(1, 2, 0)), "P1")
    with pytest.raises(PtxspliceError, match="multiple of 4"):
        Window(base=2)


@pytest.mark.ptxas
@pytest.mark.parametrize("window", [OURS, THEIRS])
def test_the_glue_suits_ptxas_and_zluda_and_keeps_line_numbers(window):
    original = outlined(plan(THREE_PHASES).module, "P2")
    spliced = probed(original, window, "P2")
    ptxas.check(spliced.text)
    glue = [i for f in spliced.functions.values() for i in f.body.instructions]
    check_zluda(i for i in glue if "psx_probe" in i.span.text)
    assert spliced.text.count("\n") == original.text.count("\n")


# Stores what the original left in its output, which is its one phase's accumulators.
_CALLER = """
extern "C" __attribute__((global)) void kernel(const unsigned* in, unsigned* out, unsigned n) {
  unsigned block = PTXSPLICE_BLOCK(y) * 2 + PTXSPLICE_BLOCK(x);
  ptxsplice_probe_P1(out, out + 8 * (64 * block + 32 * PTXSPLICE_THREAD(z) + PTXSPLICE_THREAD(x)));
}
"""


@backends
@pytest.mark.nvrtc
@pytest.mark.parametrize("window", [OURS, THEIRS])
def test_the_device_function_writes_the_same_bytes(backend, window):
    launch = plan(GEMM, spare=SPARE)
    source = probe_functions(launch.module.entries[0], "P1", window) + _CALLER
    caller = nvrtc.compile_ptx(source.replace("void kernel", "void port"), arch="sm_80")
    both = ir.parse(caller + launch.module.entries[0].span.text)
    written = run(plan(both, spare=SPARE, launches=["kernel", "port"]), backend=backend)["out"]
    assert written.tobytes() == filled(launch, window, "P1").tobytes()


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
def test_the_device_function_compiles_for_amdgcn():
    source = probe_functions(plan(GEMM).module.entries[0], "P1", OURS) + _CALLER
    target = "--offload-arch=gfx1030", "--cuda-device-only", "-nogpulib", "-nogpuinc"
    command = ["clang", "-x", "hip", *target, "-O1", "-S", "-emit-llvm", "-o-", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert "amdgpu_kernel" in done.stdout, done.stderr
