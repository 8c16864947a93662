import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ptxsplice.compare import compare
from ptxsplice.dump import load
from ptxsplice.oracle import record
from ptxsplice.plan import Launch
from ptxsplice.probes.blocks import choose_blocks
from ptxsplice.session import run
from ptxsplice.source import Fault, PtxspliceError, Unsupported
from ptxsplice.source.files import bundled
from tests.oracle.kernels import (
    A0,
    A1,
    B0,
    B1,
    D0,
    D1,
    D2,
    FEED,
    GEMM,
    THREE_PHASES,
    WGMMA,
    ZERO,
    backends,
    line_of,
    loop,
    mma,
    module,
    plan,
)
from tests.support import ROOT, cli, shared

RECORDED = {"mma": plan(loop(THREE_PHASES)), "wgmma": plan(WGMMA, block=[128])}


def stored(dump, name="P1", visit=-1):
    """A site's words, a thread to a row, as the kernels here store their output."""
    return dump[name][:, :, visit].reshape(-1, dump[name].shape[-1]).view(np.float32)


def assert_is_a_product(dump, name):
    a, b, c = (dump.matrices(f"{name}.{operand}") for operand in "ABC")
    assert (a @ b).any()
    assert np.array_equal(dump.matrices(name), a @ b + c)


@backends
def test_accumulators_and_operands_of_every_pass(backend):
    dump = record(plan(loop(GEMM)), operands="abc", backend=backend, outputs=True)
    assert list(dump) == ["P1.A", "P1.B", "P1.C", "P1"]
    assert (dump["P1"].shape, dump["P1"].dtype) == ((4, 2, 3, 32, 8), np.uint32)
    assert dump.matrices("P1.A").shape == (4, 2, 3, 16, 32)
    assert_is_a_product(dump, "P1")
    assert np.array_equal(stored(dump), dump["out"])
    assert np.array_equal(stored(dump, visit=0) * 3, dump["out"])
    assert dump.sites["P1"].layout.registers == tuple(f"%d{i}" for i in range(8))


@backends
def test_each_warp_counts_its_own_visits(backend):
    body = "shr.u32 %r0, %t, 5; add.u32 %n, %block, %r0;\n" + loop(GEMM)
    dump = record(plan(body), backend=backend)
    site = dump.sites["P1"]
    assert site.mask[..., 0, 0].sum(axis=2).tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]
    assert not site.data[~site.mask].any()
    assert compare(dump, record(plan(body)), other_model=True).equal


@backends
@pytest.mark.parametrize(("n", "visits"), [(1, 1), (4, 2), (5, 3)])
def test_an_unrolled_loop_and_its_remainder_are_one_site(backend, n, visits):
    dump = record(
        plan(loop(GEMM * 2, 2) + loop(GEMM, label="REST"), n), backend=backend, outputs=True
    )
    assert (list(dump), dump["P1"].shape[2]) == (["P1"], visits)
    assert np.array_equal(stored(dump), dump["out"])


@backends
def test_results_that_are_overwritten_or_out_of_scope_before_the_phase_ends(backend):
    moves = "".join(f"mov.f32 %d{i}, %d{8 + i};" for i in range(4))
    reused = mma(D2, A0, B0, ZERO) + moves + mma(D2, A0, B1, ZERO) + moves.replace("%d0", "%d4")
    scoped = "{ .reg .f32 %d<12>;\n" + mma(D0, A0, B0, ZERO) + "}\n" + mma(D1, A0, B1, ZERO)
    plain = record(plan(mma(D0, A0, B0, ZERO) + mma(D1, A0, B1, ZERO)), backend=backend)
    for body in reused, scoped:
        assert np.array_equal(record(plan(body), backend=backend)["P1"], plain["P1"])


@backends
def test_a_guarded_mma_is_probed_only_where_it_ran(backend):
    body = "setp.lt.u32 %p1, %t, 32;\n@!%p1 " + mma(D0, A0, B0, ZERO)
    dump = record(plan(body), backend=backend, outputs=True)
    assert dump.sites["P1"].mask.all(axis=(0, 2, 3, 4)).tolist() == [False, True]
    assert np.array_equal(stored(dump), dump["out"][:, :4])


@backends
def test_chains_that_end_in_different_blocks(backend):
    body = mma(D0, A0, B0) + "setp.eq.u32 %p1, %block, 1;\n@%p1 bra END;\n" + mma(D1, A0, B1)
    dump = record(plan(body + "END:\n"), backend=backend, outputs=True)
    written = dump.sites["P1"].mask[:, 0, 0, 0]
    assert written.sum(axis=1).tolist() == [8, 4, 8, 8]
    assert np.array_equal(stored(dump), dump["out"])


@backends
def test_wgmma_left_in_flight_is_probed_each_pass(backend):
    dump = record(plan(WGMMA, block=[128]), operands="ABC", backend=backend, outputs=True)
    assert list(dump) == ["P1.A", "P1.C", "P1"]  # its B is in shared memory
    d, c = dump.matrices("P1"), dump.matrices("P1.C")
    assert d.shape == (4, 1, 3, 64, 8)
    assert d.any()
    assert np.array_equal(d, d[:, :, :1] * np.arange(1, 4)[:, None, None])
    assert np.array_equal(c, d - d[:, :, :1])
    assert np.array_equal(stored(dump), dump["out"][:, :4])


def test_named_registers_in_flight_are_refused():
    launch = plan(WGMMA, block=[128])
    early, late = (line_of(launch.module, f"wait_group.sync.aligned {n}") for n in (1, 0))
    with pytest.raises(Unsupported, match=f"after its wait .line {late}"):
        record(launch, at=f"L{early}:%d0")
    dump = record(launch, at=f"L{late}:%d0..%d3", outputs=True)
    assert np.array_equal(stored(dump, f"L{late}"), dump["out"][:, :4])


@backends
def test_registers_of_any_width_in_a_partial_warp(backend):
    body = """.reg .b8 %byte; .reg .f16 %half; .reg .b64 %wide; .reg .b128 %quad; .reg .v2 .u32 %v;
    setp.lt.u32 %p1, %t, 5; cvt.u8.u32 %byte, %t; cvt.rn.f16.u32 %half, %t;
    mov.b64 %wide, {%t, %block}; mov.b128 %quad, {%wide, %wide}; mov.u32 %v.x, 7; mov.u32 %v.y, %n;
    mov.u32 %r7, 0;\n"""
    launch = plan(body, block=[40])
    line = line_of(launch.module, "mov.u32 %r7")
    dump = record(launch, at=[f"L{line}:%p1,%byte,%half,%wide,%quad,%v,%z"], backend=backend)
    site, thread = dump.sites[f"L{line}"], 37
    half = int(np.float16(thread).view(np.uint16))
    assert site.data[3, 1, 0, 5].tolist() == [0, thread, half, *[thread, 3] * 3, 7, 3, 0]
    assert site.data[0, 0, 0, :, 0].sum() == 5
    assert site.mask[0, :, 0, :, 0].sum(axis=1).tolist() == [32, 8]


@backends
def test_lanes_that_diverge_count_their_own_visits(backend):
    launch = plan("and.b32 %n, %t, 3;\n" + loop("mul.lo.u32 %r7, %i, 10;\n"))
    line = line_of(launch.module, "mul.lo.u32 %r7")
    site = record(launch, at=f"{line}:%r7", backend=backend).sites[f"L{line}"]
    assert site.mask[0, 0, :, :4, 0].sum(axis=0).tolist() == [0, 1, 2, 3]
    assert site.data[0, 0, :, 3, 0].tolist() == [0, 10, 20]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ("L2:%t", "holds no instruction"),
        ("L12:%nope", "not a register"),
        ("L12:%d0", "nothing has written"),
        ("L12:in", "not a register"),
        ("%t", "names no registers"),
    ],
)
def test_wrong_lines_and_registers(request_, message):
    with pytest.raises(PtxspliceError, match=message):
        record(plan(GEMM), at=request_)


@backends
def test_launches_of_one_kernel_are_further_visits(backend):
    launch = plan(GEMM)
    small = Launch("kernel", [1], [32], launch.launches[0].args)
    dump = record(replace(launch, launches=[*launch.launches, small]), backend=backend)
    assert dump.sites["P1"].mask[..., 0, 0].sum(axis=2).tolist() == [[2, 1], *[[1, 1]] * 3]
    assert np.array_equal(dump["P1"][0, 0, 0], dump["P1"][0, 0, 1])


def test_several_kernels_give_their_names_to_their_sites():
    launch = plan(module(GEMM, plain="", other=THREE_PHASES), launches=["kernel", "plain", "other"])
    dump = record(launch)
    assert list(dump) == ["kernel:P1", "other:P1", "other:P2", "other:P3"]
    assert np.array_equal(record(launch, entry="other", phases="P2")["P2"], dump["other:P2"])
    with pytest.raises(PtxspliceError, match="--entry"):
        record(launch, phases="P1")


def test_choosing_phases_and_blocks():
    launch = plan(THREE_PHASES)
    whole, part = record(launch), record(launch, phases="P2..P3", blocks="3,1")
    assert (list(part), part.blocks) == (["P2", "P3"], (1, 3))
    assert np.array_equal(part["P3"], whole["P3"][[1, 3]])
    line = line_of(launch.module, mma(D0, A0, B0, ZERO))
    assert list(record(launch, phases=f"L{line}..L{line + 1}")) == ["P2"]
    assert whole.evidence["inputs"] == run(launch).evidence.inputs


def test_a_large_grid_is_sampled_from_end_to_end():
    blocks = choose_blocks(None, 273)
    assert (len(set(blocks)), blocks[0], blocks[-1]) == (32, 0, 272)
    assert len(choose_blocks("all", 273)) == 273
    for wrong in "273", "5..2", "x", "", [], [-1]:
        with pytest.raises(PtxspliceError):
            choose_blocks(wrong, 273)


def test_the_first_difference_follows_the_order_of_a_loop():
    def attention(a, b):
        return loop(mma(D0, a, B0, ZERO) + FEED + mma(D1, A0, b))

    first = compare(record(plan(attention(A0, B0))), record(plan(attention(A0, B1)))).first
    assert (first.site, first.visit) == ("P2", 0)
    assert first.line == line_of(module(attention(A0, B0)), mma(D1, A0, B0))
    assert (
        compare(record(plan(attention(A0, B0))), record(plan(attention(A1, B0)))).first.site == "P1"
    )


def test_too_few_visits_are_never_silent():
    dump = record(plan(loop(GEMM), n=5), visits=2)
    assert (dump["P1"].shape[2], dump.sites["P1"].visits_made) == (2, 5)
    assert compare(dump, dump).sites[0].status == "overflowed"


def test_a_phase_that_never_runs_is_marked_so():
    dump = record(plan(GEMM + FEED + loop(mma(D1, A0, B0, ZERO)), n=0))
    assert dump["P2"].shape == (4, 2, 0, 32, 4)
    assert [site.status for site in compare(dump, dump).sites[:2]] == ["equal", "unwritten"]


def test_undefined_words_count_as_unwritten():
    body = ".shared .b32 cell[64]; mov.u32 %r0, cell; mad.lo.u32 %r0, %t, 4, %r0;\n"
    body += "setp.lt.u32 %p1, %t, 9; @%p1 st.shared.b32 [%r0], %t; ld.shared.b32 %r1, [%r0];\n"
    site = record(plan(body + "// ptxsplice.probe cell {%r1, %t}\n")).sites["cell"]
    assert site.mask[0].sum(axis=(0, 1, 2)).tolist() == [9, 64]


def test_the_size_is_admitted_before_the_run_that_needs_it(monkeypatch):
    monkeypatch.setenv("PTXSPLICE_MAX_PROBE_BYTES", "30000")
    assert record(plan(loop(GEMM), n=2))["P1"].shape[2] == 2
    with pytest.raises(PtxspliceError, match=r"up to 3 visits.*over the limit"):
        record(plan(loop(GEMM), n=3))


@pytest.fixture(params=["in turn", "side by side"])
def control(request, monkeypatch):
    """The run without probes goes to another process where the kernel is long."""
    if request.param == "side by side":
        monkeypatch.setattr("ptxsplice.oracle.control._WORTH_A_PROCESS", 0)


def test_the_kernels_own_fault_is_shown_without_probes(control):
    with pytest.raises(Fault, match=r"ld\.global") as caught:
        record(plan(GEMM.rstrip() + " ld.global.u32 %r0, [%in+99996];\n"))
    assert "psx_probe" not in str(caught.value)


def test_a_probe_that_changes_the_output_is_a_fault(control):
    assert "unchanged" in record(plan(GEMM)).evidence["checked"]
    launch = plan(GEMM + "mov.u32 %r0, %clock; cvt.rn.f32.u32 %d7, %r0;\n")
    with pytest.raises(Fault, match="changed the kernel's output out"):
        record(launch)
    assert "checked" not in record(launch, check=False).evidence


def test_names_that_look_like_the_probes_own_do_not_clash():
    body = ".reg .b32 psx_probe_on, psx_probe_thread; mov.u32 psx_probe_on, 1;\n" + GEMM
    assert compare(record(plan(body)), record(plan(GEMM))).equal


@backends
def test_probes_never_push_a_large_block_out_of_the_register_file(backend):
    """Probed together at the end, these are more than the 64 that each of 1,024 threads has."""
    step = "ld.volatile.global.u32 %w{0}, [%in]; add.u32 %i, %i, %w{0};\n"
    body = ".reg .b32 %w<100>;\n" + "".join(map(step.format, range(100))) + "mov.b32 %d0, %i;\n"
    launch = plan(body, grid=[1], block=[1024])
    line = line_of(launch.module, "mov.b32 %d0, %i")
    words = record(launch, at=f"L{line}:%w0..%w99", backend=backend)[f"L{line}"]
    assert np.array_equal(
        words.sum(axis=-1, dtype="u4").ravel(), run(launch)["out"].view("u4")[:, 0]
    )


def test_the_command(tmp_path):
    layer, output = bundled("layers") / "swin_block", tmp_path / "dump.npz"
    options = "--phases", "P2..P3", "--blocks", "0", "--no-source", "--json"
    result = cli("oracle", layer / "plan.toml", "-o", output, *options)
    assert result.exit_code == 0, result.stderr
    assert list(json.loads(result.stdout)["sites"]) == ["P2", "P3"]
    assert load(output).sites["P2"].layout.lines == ()
    for wrong in ["--phases", "P99"], ["--blocks", "999"], ["--operands", "X"], ["--entry", "no"]:
        assert cli("oracle", layer / "plan.toml", "-o", output, *wrong).exit_code == 2
    assert "is an input" in cli("oracle", layer / "plan.toml", "-o", layer / "x.npy").stderr


@backends
def test_swin_equals_the_reference_recipes_48_builds(backend):
    case = shared("cases", "swin_fp8")
    dump = record(case / "plan.toml", blocks="0..1", backend=backend, model="sm_90")
    assert compare(case / "accumulators.npz", dump).equal


def check_compiled(path, backend):
    options = {"operands": "ABC", "blocks": "0", "model": "sm_90"}
    dump = record(path, backend=backend, **options)
    assert all(site.mask.any() for site in dump.sites.values())
    for phase in (site for site in dump if f"{site}.B" in dump.sites):
        a, b, c = (dump.matrices(f"{phase}.{operand}") for operand in "ABC")
        assert np.allclose(dump.matrices(phase), a @ b + c, 1e-2, 5e-2, equal_nan=True)
    if backend == "cuda":
        assert compare(record(path, **options), dump, sites=list(dump)).equal


@backends
@pytest.mark.parametrize("name", ["triton_attention_bf16", "triton_e5m2", "wgmma_attention_f16"])
def test_phases_of_compiled_kernels_are_their_operands_products(name, backend):
    check_compiled(ROOT / "tests" / "cases" / name / "plan.toml", backend)


@backends
@pytest.mark.parametrize("name", ["cutlass_f16_f32acc", "wgmma_bmm_f16", "wmma_f16"])
def test_phases_of_external_kernels_are_their_operands_products(name, backend):
    check_compiled(shared("cases", name, "plan.toml"), backend)


@pytest.mark.parametrize("name", RECORDED)
def test_the_cpu_records_what_a_hopper_card_did(name):
    """The stored dumps are `record(RECORDED[name], operands="ABC", blocks="3", backend="cuda")`."""
    on_gpu = load(Path(__file__).parent / "hopper" / f"{name}.npz")
    assert on_gpu.evidence["backend"] == "cuda"
    dump = record(RECORDED[name], operands="ABC", blocks="3", model="sm_90")
    assert compare(on_gpu, dump).equal
