"""Which races count, how findings are listed, and the checks that concern no race."""

import json
import re
from dataclasses import replace

import pytest

from ptxsplice import Fault, TensorMap, run, sanitize, save_plan
from ptxsplice.emulator import grid
from ptxsplice.emulator.sanitizer import flags, hazards, trace
from tests.emulator.kernels import line_of
from tests.emulator.sanitizer.kernels import TILE, findings, only, plan
from tests.support import cli

SHARED, GLOBAL = "shared_memory_race", "global_memory_race"
FILLED = f"{TILE}st.shared.u32 [%r8], %t; bar.sync 0;\n"
PREFETCH = f"{FILLED}ld.shared.u32 %r0, [%r7]; // other\nst.shared.u32 [%r8], 999; // here\n"
MMA = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16"
USE = "st.global.u32 [%o], %r0;"


@pytest.mark.parametrize(
    ("use", "counts"),
    [
        (USE, True),
        ("setp.eq.u32 %p1, %r0, 5; @%p1 exit;", True),
        ("mad.wide.u32 %d0, %r0, 4, %in; ld.global.u32 %r1, [%d0];", True),
        (f"st.shared.u32 [%r8+1024], %r0; ld.shared.u32 %r0, [%r8+1024]; {USE}", True),
        (f"shfl.sync.idx.b32 %r0, %r0, 0, 31, -1; {USE}", True),
        ("", False),
        (f"setp.gt.u32 %p1, %t, 99; selp.u32 %r0, %r0, 1, %p1; {USE}", False),
        (f"and.b32 %r0, %r0, 0; {USE}", False),
        ("st.shared.u32 [%r8+1024], %r0;", False),
    ],
)
def test_a_racing_read_counts_only_if_it_is_used(use, counts):
    if counts:
        assert only(SHARED, PREFETCH + use).count == 64
        with pytest.raises(Fault, match="shared-memory race"):
            run(plan(PREFETCH + use))
    else:
        assert not findings(PREFETCH + use)
        run(plan(PREFETCH + use))


@pytest.mark.parametrize(("word", "counts"), [("%r0", False), ("%r1", True)])
def test_use_is_followed_byte_by_byte(word, counts):
    body = f"""{FILLED}and.b32 %r7, %r7, -8; ld.shared.v2.u32 {{%r0, %r1}}, [%r7];
        and.b32 %r2, %t, 1; setp.eq.u32 %p1, %r2, 1; @%p1 st.shared.u32 [%r8], 999;
        st.global.u32 [%o], {word};"""
    assert bool(findings(body)) == counts


def test_a_used_read_is_not_hidden_by_an_unused_one_after_it():
    body = f"{FILLED}ld.shared.u32 %r0, [%r7]; // other\nld.shared.u32 %r1, [%r7];\n"
    only(SHARED, f"{body}st.shared.u32 [%r8], 999; // here\n{USE}")


@pytest.mark.parametrize(("stored", "count"), [("%r1", 0), ("%t", 1)])
def test_a_store_that_depends_on_its_warps_loads_comes_after_them(stored, count):
    body = f"""{FILLED}and.b32 %r7, %r8, -128; ld.shared.u32 %r0, [%r7];
        shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1; add.u32 %r1, %r1, 5; setp.eq.u32 %p1, %t, 3;
        @%p1 st.shared.u32 [%r7], {stored}; {USE}"""
    assert len(findings(body)) == count


def test_a_use_in_one_block_is_enough():
    only(SHARED, f"{PREFETCH}setp.eq.u32 %p1, %b, 3; @%p1 {USE}", grid=5)


@pytest.mark.parametrize("faulty", [None, 0, 5, 11])
def test_blocks_that_leave_a_loop_at_different_turns(faulty):
    body = f"""{TILE}mov.u32 %r0, 0; mov.u32 %r1, 0;
        TURN: bar.sync 0; add.u32 %r2, %r1, %t; st.shared.u32 [%r8], %r2; bar.sync 0;
        ld.shared.u32 %r2, [%r7]; // other
        add.u32 %r0, %r0, %r2; add.u32 %r1, %r1, 1; setp.le.u32 %p1, %r1, %b; @%p1 bra TURN;
        setp.ne.u32 %p1, %b, {99 if faulty is None else faulty}; @%p1 bar.sync 0;
        st.shared.u32 [%r8], 999; // here
        {USE}"""
    if faulty is None:
        assert not findings(body, grid=12)
    else:
        finding = only(SHARED, body, grid=12)
        assert finding.count == 64 and f"block ({faulty}, 0, 0)" in finding.message


def test_an_unused_racing_read_of_a_buffer():
    body = "ld.global.u32 %r0, [%in]; // other\nsetp.eq.u32 %p0, %g, 70;\n"
    body += "@%p0 st.global.u32 [%in], 9; // here\n"
    assert not findings(f"{body}@%p0 {USE}", grid=2)
    assert only(GLOBAL, body + USE, grid=2).count == 127


def test_a_read_before_the_first_write_is_one_race_and_no_undefined_value():
    only(
        SHARED, f"{TILE}ld.shared.u32 %r0, [%r7]; // other\nst.shared.u32 [%r8], 1; // here\n{USE}"
    )


def test_a_run_that_goes_on_past_a_race_changes_its_buffers_once():
    change = "mad.wide.u32 %d0, %g, 4, %in; ld.global.u32 %r1, [%d0]; add.u32 %r1, %r1, 100;"
    change += "st.global.u32 [%d0], %r1; red.global.add.u32 [%o], 5;"
    result = run(plan(change + PREFETCH, grid=2, launches=2))
    assert result["in"][:128].tolist() == list(range(201, 329))
    assert result["out"].tolist() == [10] * 128


@pytest.mark.parametrize("mark", ["// here", "// other"])
def test_allow_accepts_either_line_and_leaves_the_rest_on(mark):
    allow = [line_of(mark, PREFETCH)]
    report = sanitize(plan(PREFETCH + USE, allow=allow))
    assert report and [each.kind for each in report.allowed] == [SHARED]
    assert "1 allowed" in str(report)
    assert run(plan(PREFETCH + USE, allow=allow))["out"].tolist() == [t ^ 32 for t in range(64)]
    more = f"{PREFETCH}{USE}\nld.shared.u32 %r0, [%r7+1024]; {USE}\nst.shared.u32 [%r8+1024], 1;"
    assert len(findings(more, allow=allow)) == 1
    with pytest.raises(Fault, match="shared-memory race"):
        run(plan(more, allow=allow))


def test_allow_takes_a_source_line_and_findings_show_theirs():
    body = PREFETCH.replace("ld.shared", ".loc 1 12 3\nld.shared") + f".loc 1 13 3\n{USE}"
    file = '.file 1 "table.cu"'
    assert str(only(SHARED, body, file).source) == "table.cu:12"
    assert not findings(body, file, allow=["table.cu:12"])
    assert findings(body, file, allow=["table.cu:13"])


def test_run_does_not_stop_for_the_new_kinds_even_beside_an_unused_race():
    within_a_warp = f"xor.b32 %r7, %r8, 4; ld.shared.u32 %r0, [%r7]; {USE} st.global.u32 [%in], %t;"
    run(plan(PREFETCH + within_a_warp))
    assert {each.kind for each in findings(PREFETCH + within_a_warp)} == {"warp_race", GLOBAL}


def test_all_findings_are_listed_once_with_their_counts():
    body = f"""{TILE}mov.u32 %r1, 0;
        AGAIN: st.shared.u32 [%r7], %r1; add.u32 %r2, %r1, 7;
        st.shared.u32 [%r8], %r2; bar.sync 0;
        ld.global.u32 %r3, [%in+4096];
        st.global.u32 [%o], %r9;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 3; @%p1 bra AGAIN;"""
    report = sanitize(plan(body, grid=2, launches=2))
    kinds = SHARED, "out_of_bounds_load", "undefined_store"
    assert [(each.kind, each.count) for each in report.findings] == [(k, 768) for k in kinds]
    assert report.complete


def test_a_dead_end_keeps_the_findings_before_it():
    report = sanitize(
        plan(f"{PREFETCH}{USE}\ntrap;", launches=2, allow=[line_of("trap", f"{PREFETCH}\ntrap")])
    )
    assert [each.count for each in report.findings] == [64, 64]
    assert not report.complete and "could not go on" in str(report)


def test_a_kernel_that_does_nothing():
    assert sanitize(plan(""))


@pytest.mark.parametrize("workers", ["1", "2"])
def test_races_between_batches_and_processes(monkeypatch, workers):
    monkeypatch.setenv("PTXSPLICE_WORKERS", workers)
    monkeypatch.setattr(grid, "_BATCH_THREADS", 128)
    monkeypatch.setattr(grid, "_LEAST_THREADS_FOR_A_CORE", 64)
    body = f"""setp.eq.u32 %p0, %g, 3; setp.eq.u32 %p1, %g, 500; mov.u32 %r0, 0;
        @%p0 ld.global.u32 %r0, [%in]; // other
        @%p1 st.global.u32 [%in], 77; // here
        {USE}"""
    finding = only(GLOBAL, body, grid=8)
    assert "block (7, 0, 0)" in finding.message and "of block (0, 0, 0)" in finding.message
    assert only(SHARED, PREFETCH + USE, grid=8).count == 512


def test_reads_that_were_not_kept_are_taken_again(monkeypatch):
    monkeypatch.setattr(trace, "_MOST_IDLE_BYTES", 0)
    only(GLOBAL, f"ld.global.u32 %r0, [%in]; {USE} // other\nst.global.u32 [%in], 9; // here")


def test_a_sample_stands_for_very_many_races(monkeypatch):
    monkeypatch.setattr(hazards, "_MOST_OF_A_WINDOW", 8)
    assert only(SHARED, PREFETCH + USE).count == 64


@pytest.mark.parametrize("most", [0, 1000])
@pytest.mark.parametrize("order", ["release", "relaxed"])
def test_each_thread_has_a_flag_of_its_own(monkeypatch, order, most):
    monkeypatch.setattr(flags, "_MOST_SINGLE_LANES", most)
    body = f"""mad.wide.u32 %d0, %t, 4, %in; setp.eq.u32 %p1, %b, 0; @%p1 bra WAIT;
        st.global.u32 [%d0+512], %g; st.{order}.gpu.global.u32 [%d0], 0; exit;
        WAIT: ld.acquire.gpu.global.u32 %r1, [%d0]; setp.ne.u32 %p2, %r1, 0; @%p2 bra WAIT;
        ld.global.u32 %r0, [%d0+512]; {USE}"""
    assert len(findings(body, grid=2)) == (order == "relaxed")


@pytest.mark.parametrize(("between", "count"), [("red.global.add", 0), ("st.volatile.global", 1)])
def test_an_atomic_passes_a_release_on_and_a_store_does_not(between, count):
    body = f"""setp.ne.u32 %p0, %t, 0; @%p0 exit; setp.ne.u32 %p1, %b, 0; @%p1 bra LATER;
        st.global.u32 [%in+64], 5; st.release.gpu.global.u32 [%in], 2; exit;
        LATER: add.u32 %r2, %b, 1; setp.eq.u32 %p1, %b, 2; @%p1 bra LAST;
        SECOND: ld.relaxed.gpu.global.u32 %r1, [%in]; setp.lt.u32 %p2, %r1, 2; @%p2 bra SECOND;
        {between}.u32 [%in], 8; st.volatile.global.u32 [%in+4], 0; exit;
        LAST: ld.volatile.global.u32 %r1, [%in+4]; setp.ne.u32 %p2, %r1, 0; @%p2 bra LAST;
        fence.sc.cta; ld.acquire.gpu.global.u32 %r1, [%in]; ld.global.u32 %r0, [%in+64]; {USE}"""
    assert len(findings(body, grid=3)) == count


def test_the_end_of_a_launch_orders_everything():
    body = "xor.b32 %r1, %g, 65; mad.wide.u32 %d0, %r1, 4, %out; red.global.add.u32 [%d0], 1;"
    assert not findings(body, grid=2, launches=3)


MBARRIER = f"{TILE}@%p0 mbarrier.init.shared.b64 [tile], 64; // other\nbar.sync 0;\n"
TURN = """mbarrier.arrive.shared.b64 _, [tile];
    { W: mbarrier.try_wait.parity.shared.b64 %p1, [tile], 0; @!%p1 bra W; } bar.sync 0;\n"""


@pytest.mark.parametrize(
    ("between", "count", "found"),
    [
        (TURN, 64, True),
        ("", 32, True),
        ("", 64, False),
        (f"{TURN}@%p0 mbarrier.inval.shared.b64 [tile];", 64, False),
    ],
)
def test_an_mbarrier_that_is_initialised_twice(between, count, found):
    body = f"{MBARRIER}{between}\n@%p0 mbarrier.init.shared.b64 [tile], {count}; // here"
    assert only("mbarrier_initialised_twice", body) if found else not findings(body)


def test_bytes_that_never_come_are_named_at_the_wait():
    body = f"""{TILE}@%p0 mbarrier.init.shared.b64 [tile], 1; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [tile], 48; // other
        """
    assert not findings(body)
    wait = "W: mbarrier.try_wait.parity.shared.b64 %p1, [tile], 0; // here\n"
    assert "48 bytes more" in only("mbarrier_bytes", f"{body}{wait}@!%p1 bra W;").message
    only("mbarrier_bytes", body + wait)  # a wait that gives up
    assert [each.kind for each in findings(f"{body}{wait}@!%p1 trap;")] == [
        "mbarrier_bytes",
        "trap",
    ]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("div.rn.f32 %r0, 0f3F800000, %r1; // here\nsub.f32 %r0, %r0, %r0;", "infinity.* 1 and 0"),
        ("sub.f32 %r1, %r1, 0f40400000;\nsqrt.rn.f32 %r0, %r1; // here", "NaN.* -3"),
        ("mul.f32 %r1, %r1, 0f46000000;\ncvt.rn.f16x2.f32 %r0, %r1, %r1; // here", "infinity"),
        ("mov.b32 %r2, 0fFF800000; add.f32 %r1, %r1, %r2;\nsub.f32 %r0, %r1, %r2; // here", "NaN"),
        ("mov.b32 %r2, 0x7C007000;\nmul.f16x2 %r0, %r2, %r2; // here", "infinity"),
        (
            "mov.b32 %r2, 0x70007000; mov.b32 %r3, 0;\n"
            f"{MMA} {{%r0, %r1}}, {{%r2, %r2}}, {{%r2}}, {{%r3, %r3}}; // here",
            "infinity",
        ),
    ],
)
def test_the_first_nan_or_infinity_on_request(code, words):
    body = f"cvt.rn.f32.u32 %r1, %t;\n{code}\n{USE}"
    assert not findings(body)
    assert re.search(words, only("nonfinite", body, nonfinite=True, launches=2).message)


def test_what_was_not_finite_before_is_not_blamed_on_arithmetic():
    body = "ld.global.u32 %r1, [%in]; fma.rn.f32 %r0, %r1, %r1, 0fFF800000;"
    body += MMA + " {%r0, %r2}, {%r1, %r1}, {%r1}, {%r0, %r0};"
    assert not findings(body + USE, given=[0x7FFFFFFF], nonfinite=True)


MAP = f"""{TILE}setp.lt.u32 %p1, %t, 32; mad.wide.u32 %d0, %t, 4, %in;
    @%p1 ld.global.u32 %r0, [%d0]; @%p1 st.shared.u32 [%r8], %r0;
    @%p0 mbarrier.init.shared.b64 [tile+512], 1; add.u64 %d1, %in, 128;
    @%p1 tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [%d1], [tile], 128;
    FENCE bar.sync 0; @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [tile+512], 16;
    @%p0 cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes // here
        [tile+1024], [%d1, {{0}}], [tile+512];
    W: mbarrier.try_wait.parity.shared.b64 %p2, [tile+512], 0; @!%p2 bra W;"""


def test_a_tensor_map_that_the_kernel_made_needs_its_own_fence():
    def found(fence):
        given = plan(MAP.replace("FENCE", fence))
        out, source = given.buffers
        changed = replace(
            given,
            buffers=[out, replace(source, pointers={0: "map"})],
            tensor_maps=[TensorMap("map", "out", "u32", dims=[64], strides=[], box=[4])],
        )
        return [(each.kind, each.line) for each in sanitize(changed).findings]

    assert not found("@%p1 fence.proxy.tensormap::generic.acquire.gpu [%d1], 128;")
    assert found("fence.proxy.async;") == [("missing_proxy_fence", line_of("// here", MAP))]


def test_the_command(tmp_path):
    path = tmp_path / "plan.toml"
    save_plan(plan(PREFETCH + USE), path)
    result = cli("sanitize", path, "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert result.exit_code == 1
    lines = [line_of(mark, PREFETCH) for mark in ("// here", "// other")]
    assert [finding[key] for key in ("kind", "line", "other_line", "source")] == [
        SHARED,
        *lines,
        None,
    ]
    assert finding["hint"] in cli("sanitize", path).stdout
    (mended := tmp_path / "mended.ptx").write_text(plan(PREFETCH).open_module().text)
    result = cli("sanitize", path, "--module", mended)
    assert (result.exit_code, result.stdout) == (0, "no findings\n")
    assert cli("sanitize", tmp_path / "absent.toml").exit_code == 2


@pytest.mark.parametrize(
    ("barrier", "bound", "found"),
    [("bar.sync", 8, True), ("bar.sync", 32, False), ("barrier.sync", 8, False)],
)
def test_an_aligned_barrier_needs_a_whole_warp_at_one_instruction(barrier, bound, found):
    body = f"""setp.lt.u32 %p1, %t, {bound}; @%p1 bra OTHER;
        {barrier} 0; // other
        bra DONE; OTHER:
        {barrier} 0; // here
        DONE: {barrier} 0;"""
    assert only("divergent_barrier", body).count == bound if found else not findings(body)
    run(plan(body))
