"""What only a real card can show."""

import subprocess
import sys

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.cuda.device import CudaDevice
from ptxsplice.plan import Buffer, Launch, Plan, save_plan
from ptxsplice.plan.demands import Refusal
from ptxsplice.plan.targets import profiles
from ptxsplice.session import Session, admit, run
from ptxsplice.source import Fault, PtxspliceError
from ptxsplice.toolchain import nvrtc
from tests.plan.kernels import kernel, plan_of, words, write_scale

pytestmark = pytest.mark.gpu

# Ends by itself after six seconds, so that a failed watchdog cannot hold the card.
SLOW = kernel(
    """mov.u64 %rd0, %globaltimer; add.u64 %rd0, %rd0, 6000000000;
    again: mov.u64 %rd1, %globaltimer; setp.lt.u64 %p, %rd1, %rd0; @%p bra again;"""
)


def assert_next_run_works(folder):
    assert run(write_scale(folder), backend="cuda")["y"].tolist() == [1, 2, 3, 4]


def test_a_fault_ends_in_a_message(tmp_path):
    text = kernel("mov.u64 %rd0, 16; st.global.u32 [%rd0], 1;")
    with Session(plan_of(text, [words()]), backend="cuda") as session:
        with pytest.raises(Fault, match=r"k faulted on the GPU: .*illegal memory access"):
            session.launch()
        with pytest.raises(PtxspliceError, match="new session"):
            session.read("out")
    assert_next_run_works(tmp_path)


def test_a_hang_ends_in_a_message(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXSPLICE_MAX_GPU_SECONDS", "1")
    with pytest.raises(Fault, match="did not end within 1 seconds"):
        run(plan_of(SLOW), backend="cuda")
    assert_next_run_works(tmp_path)


def test_the_live_card_agrees_with_its_profile():

    device = CudaDevice()
    live = device.target
    device.close()
    known = [profile for name, profile in profiles().items() if live.is_product(name)]
    if not known:
        pytest.skip(f"{live.product} has no profile")
    for key in ("arch", "shared_memory", "threads", "block", "grid", "registers"):
        assert getattr(live, key) == getattr(known[0], key)


def test_every_run_is_admitted_first():
    assert admit(plan_of(kernel()), "live").admitted
    for plan, demand in [
        (plan_of(kernel(), shared=300_000), "shared_memory"),
        (plan_of(kernel(), product="GTX 480"), "target"),
        (plan_of(kernel(), [Buffer("big", "u8", [1 << 38])]), "device_memory"),
    ]:
        with pytest.raises(Refusal) as caught:
            run(plan, backend="cuda")
        assert caught.value.demand == demand


def test_buffers_larger_than_one_transfer():
    data = np.arange(10_000_001, dtype=np.uint32)
    plan = plan_of(kernel(), [Buffer("b", data=data, output=True)])
    assert np.array_equal(run(plan, backend="cuda")["b"], data)


def test_a_kernels_printf_goes_to_standard_error(tmp_path):

    text = nvrtc.compile_ptx(
        'extern "C" __global__ void k() { printf("from the card\\n"); }', arch="sm_80"
    )
    save_plan(Plan(ir.parse(text), [words()], [Launch("k", 1, 1)]), tmp_path / "p.toml")
    command = ["run", tmp_path / "p.toml", "--backend", "cuda", "--json", "-o", tmp_path / "r.npz"]
    done = subprocess.run([sys.executable, "-m", "ptxsplice", *command], capture_output=True)
    assert (done.stderr, done.stdout[:1]) == (b"from the card\n", b"{")


def test_a_later_minor_version_runs_if_nothing_of_it_is_used():
    text = """.version 9.5 .target sm_80 .address_size 64
    .visible .entry k(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p]; st.global.u32 [a], 7; }"""
    plan = Plan(ir.parse(text), [Buffer("y", "u32", [1], output=True)], [Launch("k", 1, 1, ["y"])])
    assert run(plan, backend="cuda")["y"].tolist() == [7]
