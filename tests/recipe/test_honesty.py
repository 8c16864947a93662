"""`verify` passes only what it checked, and says what it did not."""

import hashlib
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import (
    Buffer,
    Cut,
    Launch,
    Plan,
    Recipe,
    Resident,
    Rewrite,
    Tolerance,
    dump,
    load_plan,
    record,
    record_layer,
    save_plan,
    splice,
    verify,
)
from ptxsplice.source import PtxspliceError
from tests.callee.kernels import BACKENDS
from tests.support import cli

# E1 is REGION. `out` gets a sum of both phases and of what `scratch` holds for this thread.
KERNEL = """\
.version 8.0
.target sm_80
.address_size 64
.global .u32 total[2];
.visible .entry k(.param .u64 out, .param .u64 scratch, .param .u32 n)
{
.reg .b32 %r<16>;
.reg .pred %p;
.reg .b64 %d<3>;
ld.param.u64 %d0, [out];
ld.param.u64 %d1, [scratch];
ld.param.u32 %r2, [n];
mov.u32 %r0, %tid.x;
mov.u32 %r1, %ctaid.x;
mad.lo.u32 %r1, %r1, 64, %r0;
mad.wide.u32 %d0, %r1, 4, %d0;
mad.wide.u32 %d1, %r1, 4, %d1;
setp.eq.u32 %p, %r2, 7;
BEFORE
mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%r4,%r5,%r6,%r7},{%r0,%r0},{%r1},{%r0,%r0,%r0,%r0};
REGION
mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%r8,%r9,%r10,%r11},{%r4,%r0,%r0,%r0},{%r1,%r1},
    {%r0,%r0,%r0,%r0};
add.u32 %r8, %r8, %r9;
SKIP:
st.global.u32 [%d0], %r1;
@!%p st.global.u32 [%d0], %r8;
ret;
}
.visible .entry other(.param .u64 out, .param .u64 scratch, .param .u32 n)
{ .reg .b32 %r; mov.b32 %r, 0; }
"""
STORE = "st.global.u32 [%d1], %r4;"


def layer(folder, region="bar.sync 0;", *, before="", blocks=2, n=1, scratch=None, **keys):
    (folder / "k.ptx").write_text(KERNEL.replace("REGION", region).replace("BEFORE", before))
    buffers = [Buffer("out", "u32", [64 * blocks], output=True)]
    buffers.append(scratch or Buffer("scratch", "u32", [64 * blocks]))
    launch = Launch("k", blocks, 64, ["out", "scratch", {"u32": n}])
    (folder / "plan.toml").unlink(missing_ok=True)
    save_plan(Plan(folder / "k.ptx", buffers, [launch]), folder / "plan.toml")
    keys = {"entry": "k"} | (keys or {"cuts": [Cut("E1", outline=True)]})
    return Recipe(module="k.ptx", plan="plan.toml", file=folder / "recipe.py", **keys)


def rewritten(folder, region, pattern, snippet, count=1, **options):
    return layer(
        folder, region, rewrites=[Rewrite(pattern, count=count, snippet=snippet)], **options
    )


def with_callee(folder, region, body, **options):
    source = f'#include "f.h"\n__device__ void f::body(const In& in, Out& out) {{ {body} }}\n'
    (folder / "f.cu").write_text(source)
    return layer(folder, region, cuts=[Cut("E1", callee="f.cu")], **options)


def change_kernel(folder, old, new):
    text = (folder / "k.ptx").read_text()
    assert old in text
    (folder / "k.ptx").write_text(text.replace(old, new))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cut_that_no_thread_reaches_fails(tmp_path, backend):
    recipe = layer(tmp_path, before="@%p bra SKIP;", n=7)
    found = verify(recipe, fresh=True, backend=backend)
    assert not found and found.to_json()["equal"] is False
    assert found.to_json()["first"]["site"] == "the cut E1"
    assert "no thread reached it" in str(found)
    assert found.unchecked == dict.fromkeys(["P1", "P2"], "no probed warp reaches it")
    assert verify(layer(tmp_path, before="@%p bra SKIP;"), fresh=True, backend=backend)


def test_a_cut_of_a_kernel_that_is_never_launched_fails(tmp_path):
    found = verify(layer(tmp_path, entry="other", cuts=[Cut("body", outline=True)]), fresh=True)
    assert not found and "runs other" in str(found)


def test_a_rewrite_counts_only_where_its_guard_lets_it_run(tmp_path):
    idle = "@%p xor.b32 %r4, %r4, 1;"
    assert not verify(rewritten(tmp_path, idle, "xor", "trap;"), fresh=True)
    both = rewritten(tmp_path, f"{idle}\n@!%p xor.b32 %r4, %r4, 2;", "xor", "xor.b32 $0, $1, 2;", 2)
    found = verify(both, fresh=True)
    (gap,) = found.gaps
    assert found and gap.startswith("1 of the 2 instructions of the rewrite of xor (line 21)")
    assert not verify(both, fresh=True, strict=True)
    assert "replaces no instruction" in str(
        verify(rewritten(tmp_path, "", "xor", "", 0), fresh=True)
    )


@pytest.mark.nvrtc
def test_a_branch_that_the_plan_never_takes_is_reported(tmp_path):
    region = "@!%p bra OVER;\nst.global.u32 [%d1], %r4;\nst.global.u32 [%d1], %r5;\nOVER:"
    found = verify(with_callee(tmp_path, region, ""), fresh=True)
    assert "not checked  2 of the 3 instructions of the cut E1 (lines 22..23)" in str(found)
    assert [each.kind for each in found.dropped] == ["global_write"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("recorded", [False, True])
def test_memory_that_is_no_output_is_compared_whichever_side_writes_it(tmp_path, recorded, backend):
    store = "xor.b32 %r4, %r4, 0;"
    for region, snippet, name in (
        (f"{store}\n{STORE}", "mov.b32 $0, $1; add.u64 %d1, %d1, 0;", None),
        (f"{store}\nmov.b32 %r4, %r4;", STORE, "scratch"),
        (f"xor.b32 %r3, %r4, 0;\n{STORE.replace('r4', 'r3')}", "add.u32 $0, $1, 1;", "scratch"),
        ("xor.b32 %r3, %r2, 4;\nst.global.u32 [total+4], %r3;", "mov.b32 $0, 6;", ".global total"),
        (store, "st.global.u32 [total], %r2;", ".global total"),
    ):
        recipe = rewritten(tmp_path, region, "xor", snippet)
        if recorded:
            record_layer(recipe, tmp_path / "oracle.npz", backend=backend)
        found = verify(recipe, fresh=not recorded, backend=backend)
        assert (found.comparison.first and found.comparison.first.site) == name
        assert found.outputs == ("out", name or "scratch")


def test_a_recipe_may_ignore_memory_but_not_an_output(tmp_path):
    recipe = rewritten(tmp_path, "xor.b32 %r4, %r4, 0;", "xor", STORE)
    assert 'ignore=["scratch"]' in str(verify(recipe, fresh=True))
    found = verify(replace(recipe, ignore=["scratch"]), fresh=True)
    assert found and found.gaps == ("scratch: the recipe ignores it",)
    for name, cause in (("out", "is an output"), ("scrach", "did you mean scratch")):
        with pytest.raises(PtxspliceError, match=cause):
            verify(replace(recipe, ignore=[name]), fresh=True)


@pytest.mark.parametrize(("offset", "name"), [(0, "part"), (512, "scratch")])
def test_a_resident_is_compared_in_its_own_type_and_the_rest_as_its_buffer(tmp_path, offset, name):
    arena = Buffer("scratch", "u8", [1024], residents=[Resident("part", "f32", [128], offset=0)])
    region = f"cvt.rn.f32.u32 %r3, %r1;\nst.global.u32 [%d1+{offset}], %r3;"
    nudge = "cvt.rn.f32.u32 $0, $1; add.f32 $0, $0, 0f38000000;"
    recipe = rewritten(tmp_path, region, "cvt", nudge, scratch=arena)
    assert verify(recipe, fresh=True).outputs == ("out", name)
    assert verify(recipe, fresh=True, tolerance=Tolerance(atol=0.001)).passed == (name == "part")


def test_a_dropped_store_of_what_was_there_anyway_is_reported(tmp_path):
    region = "st.global.b32 [%d1], 0;"
    found = verify(rewritten(tmp_path, region, "st.b32", "@%p st.global.b32 $0, 0;"), fresh=True)
    (dropped,) = found.dropped
    assert found and "512 bytes of scratch" in dropped.text


@pytest.mark.parametrize(
    ("region", "snippet", "kinds"),
    [
        ("bar.sync 0;", "", ["barrier"]),
        ("bar.sync 0;", "@%p bar.sync 0;", ["barrier"]),
        ("bar.sync 0;", "bar.arrive 1, 64;", ["barrier"]),
        ("bar.sync 0;", "shr.u32 %r3, %r0, 5; bar.sync %r3, 32;", ["block_barrier"]),
        ("bar.sync 0;", "barrier.sync 1, 64;", []),
        ("bar.sync 0;", "bar.sync 0; bar.sync 0;", []),
        ("@%p bar.sync 0;", "bar.sync 0;", []),
        ("bar.warp.sync -1;", "@%p bar.warp.sync -1;", ["warp_barrier"]),
        ("membar.gl;", "", ["fence"]),
        ("membar.gl;", "fence.sc.cta;", ["device_fence"]),
        ("membar.sys;", "membar.gl;", ["system_fence"]),
        ("membar.sys;", "membar.cta;", ["device_fence"]),
        ("st.release.gpu.u32 [%d1], 1;", "st.relaxed.gpu.u32 $0, 1;", ["release"]),
        ("st.release.gpu.u32 [%d1], 1;", "membar.gl; st.relaxed.gpu.u32 $0, 1;", []),
        ("ld.acquire.gpu.u32 %r3, [%d1];", "ld.volatile.u32 $0, $1;", ["acquire"]),
        ("membar.cta;", "fence.acq_rel.gpu;", []),
        ("red.global.add.u32 [%d1], 1;", "st.global.u32 $0, 1;", ["atomic"]),
        ("ld.volatile.global.u32 %r3, [%d1];", "ld.global.u32 $0, $1;", ["ordered"]),
        ("cp.async.wait_all;", "", []),
        ("bar.warp.sync -1;", "bar.warp.sync -1;", []),
    ],
)
def test_a_dropped_duty_is_reported(tmp_path, region, snippet, kinds):
    pattern = region.removeprefix("@%p ").split()[0].rstrip(";")
    found = verify(rewritten(tmp_path, region, pattern, snippet), fresh=True)
    assert [each.kind for each in found.dropped] == kinds
    assert found.passed == (not region.startswith("@"))


@pytest.mark.nvrtc
@pytest.mark.parametrize("backend", BACKENDS)
def test_barriers_are_counted_as_they_run(tmp_path, backend):
    twice = "bar.sync 0;\nbar.sync 0;"
    loop = '_Pragma("unroll 1") for (int i = 0; i < %s; ++i) __syncthreads();'
    kept = verify(with_callee(tmp_path, twice, loop % "gridDim.x"), fresh=True, backend=backend)
    assert kept and not kept.dropped
    recipe = with_callee(tmp_path, twice, loop % "gridDim.y")
    found = verify(recipe, fresh=True, backend=backend)
    assert "256 times, and in what replaces it only 128 times" in str(found)
    assert found and str(found).endswith("2 of 2 blocks probed; 1 duty is dropped")
    assert found.to_json()["dropped"][0]["lines"] == [21, 22]
    found.write_html(tmp_path / "report.html")
    assert "only 128 times" in (tmp_path / "report.html").read_text()
    assert not verify(recipe, fresh=True, backend=backend, strict=True)


def test_the_verdict_says_how_many_blocks_were_probed(tmp_path):
    wrong_in_block_1 = "{ .reg .pred q; setp.eq.u32 q, %r1, 64; @q add.u32 %r0, %r0, 256; }"
    rewritten(tmp_path, "xor.b32 %r3, %r0, 0;", "xor", "", blocks=70)
    change_kernel(tmp_path, "add.u32 %r8, %r8, %r9", "mov.u32 %r8, %r1")
    (tmp_path / "recipe.py").write_text(
        'from ptxsplice import *\nR = Recipe(module="k.ptx", entry="k", plan="plan.toml", '
        f'rewrites=[Rewrite("xor", count=1, snippet="{wrong_in_block_1}")])'
    )
    sampled = cli("verify", tmp_path, "--fresh")
    assert (sampled.exit_code, sampled.stdout.endswith("32 of 70 blocks probed\n")) == (0, True)
    assert cli("verify", tmp_path, "--fresh", "--strict").exit_code == 1
    every = json.loads(cli("verify", tmp_path, "--fresh", "--blocks", "all", "--json").stdout)
    assert (every["first"]["block"], every["blocks"]) == (1, {"probed": 70, "total": 70})
    assert "add --fresh" in cli("verify", tmp_path, "--blocks", "all").stderr
    assert cli("verify", tmp_path, "--record", "--blocks", "1").exit_code == 0
    assert cli("verify", tmp_path).exit_code == 1


def test_results_that_are_all_zeros_prove_nothing(tmp_path):
    recipe = layer(tmp_path, before="mov.u32 %r0, 0; mov.u32 %r1, 0;")
    assert "all are zeros" in str(verify(recipe, fresh=True))
    change_kernel(tmp_path, "mov.b32 %r, 0;", "mov.b32 %r, 0; ret;")
    (tmp_path / "plan.toml").write_text(
        (tmp_path / "plan.toml").read_text().replace('"k"', '"other"').replace("output = true", "")
    )
    silent = replace(recipe, entry="other", cuts=[Cut("body", outline=True)])
    assert "neither side wrote anything" in str(verify(silent, fresh=True))


@pytest.mark.parametrize("phase", [None, "P2"])
def test_a_dump_of_another_module_is_held_to_the_original(tmp_path, phase):
    """The rewrite puts the old constant back, so the spliced kernel still equals the old dump."""
    recipe = rewritten(tmp_path, "xor.b32 %r4, %r4, 1;", "xor", "xor.b32 $0, $1, 1;")
    record_layer(recipe)
    change_kernel(tmp_path, "%r4", "%r14")
    assert verify(recipe, phase=phase)
    change_kernel(tmp_path, "%r14, 1;", "%r14, 2;")
    for tolerance in (Tolerance(), Tolerance(rtol=1e9, atol=1e9)):
        found = verify(recipe, phase=phase, tolerance=tolerance)
        assert (found.passed, found.stale, found.comparison.first.site) == (False, True, "P2")
    assert "another version of the module" in str(found) and not found.checked


def test_a_dump_that_names_no_module_or_another_entry_is_held_to_the_original_too(tmp_path):
    recipe = rewritten(tmp_path, "xor.b32 %r4, %r4, 1;", "xor", "xor.b32 $0, $1, 1;")
    change_kernel(tmp_path, "add.u32 %r8, %r8, %r9", "mov.u32 %r8, %r1")
    old = dump.load(record_layer(recipe))
    change_kernel(tmp_path, "%r4, 1;", "%r4, 2;")
    today = dump.load(record_layer(recipe)).evidence
    np.savez(tmp_path / "bare.npz", P2=old["P2"])
    replace(old, evidence=today | {"entry": "other"}).save(tmp_path / "entry.npz")
    replace(old, evidence=today | {"replay": "a bare dump"}).save(tmp_path / "replay.npz")
    for name in ("bare", "entry", "replay"):
        assert verify(recipe, dump=tmp_path / f"{name}.npz").stale


def test_a_dump_stands_in_for_an_original_that_does_not_run_here(tmp_path):
    recipe = rewritten(tmp_path, "xor.b32 %r3, %r4, 1;", "xor", "")
    recorded = dump.load(record_layer(recipe))
    change_kernel(tmp_path, "xor.b32 %r3, %r4, 1;", "ld.global.b32 %r3, [%d1+4096];")
    recipe = replace(recipe, rewrites=[Rewrite("ld.b32", count=1, snippet="")])
    with pytest.raises(PtxspliceError, match="out-of-bounds"):
        verify(recipe)
    module = hashlib.sha256((tmp_path / "k.ptx").read_bytes()).hexdigest()
    replace(recorded, evidence=recorded.evidence | {"module": module}).save(tmp_path / "oracle.npz")
    found = verify(recipe)
    assert found and "the original does not run here" in found.gaps[0]


def test_a_difference_that_a_later_launch_overwrites_fails(tmp_path):
    recipe = rewritten(tmp_path, "xor.b32 %r3, %r4, 0;", "xor", "@%p add.u32 %r1, %r1, 1;")
    plan = load_plan(tmp_path / "plan.toml")
    first = Launch("k", 1, 64, ["out", "scratch", {"u32": 7}])
    change_kernel(tmp_path, "add.u32 %r8, %r8, %r9", "mov.u32 %r8, %r1")
    change_kernel(tmp_path, "{%r1,%r1}", "{%r0,%r0}")
    save_plan(replace(plan, launches=[first, *plan.launches]), tmp_path / "two.toml")
    recipe = replace(recipe, plan="two.toml")
    found = verify(recipe, fresh=True)
    assert not found and "out in between: it differs after launch 1" in str(found)
    assert found.blocks == (2, 2)
    found = verify(recipe, fresh=True, tolerance=Tolerance(ulp=0))
    assert found and "differs after launch 1" in found.gaps[0]


def test_waits_for_copies_are_owed_while_any_copy_is_left(tmp_path):
    copy = ".shared .align 4 .b8 s[256]; mov.u32 %r3, s; mad.lo.u32 %r3, %r0, 4, %r3;"
    copy += "cp.async.ca.shared.global [%r3], [%d1], 4;"
    for snippet, kinds in (
        ("", {"async_commit", "async_wait"}),
        ("cp.async.wait_group 0;", {"async_commit"}),
        ("cp.async.commit_group; cp.async.wait_group 0;", set()),
    ):
        recipe = rewritten(tmp_path, "cp.async.wait_all;", "cp.wait_all", snippet, before=copy)
        assert {each.kind for each in verify(recipe, fresh=True).dropped} == kinds


def test_a_duty_may_be_dropped_on_purpose_and_a_replay_reports_it_too(tmp_path):
    recipe = rewritten(tmp_path, "bar.sync 0;", "bar", "")
    assert [each.kind for each in verify(recipe, fresh=True, phase="P2").dropped] == ["barrier"]
    (rewrite,) = recipe.rewrites
    meant = replace(recipe, rewrites=[replace(rewrite, drops=["barrier"])])
    assert ", less barrier" in str(found := verify(meant, fresh=True, strict=True)) and found
    with pytest.raises(PtxspliceError, match="did you mean barrier"):
        verify(replace(recipe, rewrites=[replace(rewrite, drops=["barier"])]), fresh=True)


def test_a_kernel_without_phases_is_held_to_its_dump_by_its_memory(tmp_path):
    recipe = rewritten(tmp_path, "xor.b32 %r1, %r1, 1;", "xor", "xor.b32 $0, $1, 1;", n=7)
    text = re.sub(r"mma[^;]*;|add.u32 %r8.*|@!%p st.*", "", (tmp_path / "k.ptx").read_text())
    (tmp_path / "k.ptx").write_text(text)
    record_layer(recipe)
    assert verify(recipe).blocks == (0, 2)
    change_kernel(tmp_path, "%r1, 1;", "%r1, 2;")
    assert verify(recipe).stale


def test_the_dump_is_held_to_the_original_in_what_only_the_outputs_show(tmp_path):
    recipe = rewritten(tmp_path, "", "add.u32", "add.u32 $0, $1, $2;")
    record_layer(recipe)
    change_kernel(tmp_path, "%r8, %r8, %r9;", "%r8, %r8, %r10;")
    recipe = replace(recipe, rewrites=[Rewrite("add.u32", count=1, snippet="add.u32 $0, $1, %r9;")])
    assert verify(recipe).stale and verify(recipe).comparison.first.site == "out"


def test_a_plan_without_outputs_is_judged_by_what_it_writes(tmp_path):
    recipe = rewritten(tmp_path, "xor.b32 %r4, %r4, 0;", "xor", STORE)
    plan = tmp_path / "plan.toml"
    plan.write_text(plan.read_text().replace("output = true", ""))
    assert verify(recipe, fresh=True).comparison.first.site == "scratch"
    found = verify(replace(recipe, ignore=["scratch"]), fresh=True)
    assert found and found.outputs == ("out",)


def test_only_a_dump_of_this_very_kernel_stands_in_for_it(tmp_path):
    recipe = rewritten(tmp_path, "xor.b32 %r3, %r4, 1;", "xor", "")
    record_layer(recipe)
    change_kernel(tmp_path, "xor.b32 %r3, %r4, 1;", "ld.global.b32 %r3, [%d1+4096];")
    recipe = replace(recipe, rewrites=[Rewrite("ld.b32", count=1, snippet="")])
    with pytest.raises(PtxspliceError, match="out-of-bounds"):
        verify(recipe, phase="P1")


def test_a_fresh_original_must_give_the_same_outputs_with_probes(tmp_path):
    """One of two outputs is a clock, which the probes' instructions advance."""
    scratch = Buffer("scratch", "u32", [128], output=True)
    region = "xor.b32 %r3, %r4, 0; mov.u32 %r3, %clock; st.global.u32 [%d1], %r3;"
    with pytest.raises(PtxspliceError, match="scratch"):
        verify(rewritten(tmp_path, region, "xor", "", scratch=scratch), fresh=True)


def test_a_recipe_names_its_return_space_by_either_word(tmp_path):
    before = ".shared .align 4 .b8 spare[256];"
    for word in ("return_space", "window"):
        cuts = [Cut("E1", outline=True, **{word: "spare"})]
        recipe = layer(tmp_path, "xor.b32 %r4, %r4, 1;", before=before, cuts=cuts, block=[64])
        assert verify(recipe, fresh=True).spliced.abis[0].shared.variable.name == "spare"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stored_address_is_judged_by_what_it_points_to(tmp_path, backend):
    """The snippet's variable moves every buffer of the spliced kernel."""
    region = (
        "and.b64 %d1, %d1, -8; xor.b64 %d2, %d0, 0; and.b64 %d2, %d2, -8; st.global.u64 [%d1], %d2;"
    )
    for step, passes in ((0, True), (8, False)):
        snippet = f"ld.global.u32 %r3, [total]; cvt.u64.u32 $0, %r3; add.u64 $0, $0, {step};"
        recipe = rewritten(tmp_path, region, "xor", snippet + "add.u64 $0, $0, $1;")
        found = verify(recipe, fresh=True, backend=backend)
        assert (found.passed, found.outputs) == (passes, ("out", "scratch"))


def test_an_output_of_addresses_equals_its_dump(tmp_path):
    region = "and.b64 %d1, %d1, -8; and.b64 %d2, %d0, -8; st.global.u64 [%d1], %d2;"
    recipe = layer(tmp_path, region, scratch=Buffer("scratch", "u64", [64], output=True))
    text = re.sub(r"mma[^;]*;|add.u32 %r8.*|@!%p st.*", "", (tmp_path / "k.ptx").read_text())
    (tmp_path / "k.ptx").write_text(text)
    recipe = replace(recipe, cuts=[Cut("body", outline=True)])
    record_layer(recipe)
    assert verify(recipe)


def test_a_dump_that_lacks_an_output_cannot_stand_in_for_the_original(tmp_path):
    scratch = Buffer("scratch", "u32", [128], output=True)
    region = "ld.global.b32 %r3, [%d1+4096];"
    recipe = rewritten(tmp_path, region, "ld.b32", "", scratch=scratch)
    partial = record(tmp_path / "plan.toml", module=splice(recipe).module, outputs=True)
    module = hashlib.sha256((tmp_path / "k.ptx").read_bytes()).hexdigest()
    partial = replace(partial, evidence=partial.evidence | {"module": module})
    partial.select(["P1", "P2", "out"]).save(tmp_path / "oracle.npz")
    with pytest.raises(PtxspliceError, match="out-of-bounds"):
        verify(recipe)


def test_a_dropped_or_moved_barrier_that_orders_global_memory_fails(tmp_path):
    """Each warp reads what the other stored. In lockstep the values come out right all the same."""
    exchange = (
        "st.global.u32 [%d1], %r1;\nbar.sync 0;\nxor.b64 %d2, %d1, 128; ld.global.u32 %r4, [%d2];"
    )
    assert verify(rewritten(tmp_path, exchange, "bar", "barrier.sync 0;"), fresh=True)
    found = verify(rewritten(tmp_path, exchange, "bar", ""), fresh=True)
    assert not found and "race" in found.comparison.first.site
    moved = [
        Rewrite(
            "bar",
            count=1,
            snippet="st.global.u32 [%d1], 0; bar.sync 0; st.global.u32 [%d1], %r1;",
        )
    ]
    found = verify(layer(tmp_path, exchange, rewrites=moved), fresh=True)
    assert not found and not found.dropped


def test_the_sanitizer_blames_the_splice_only_for_what_the_original_lacks(tmp_path):
    racing = "xor.b64 %d2, %d1, 128; st.global.u32 [%d2], %r1;"
    recipe = rewritten(
        tmp_path, "xor.b32 %r3, %r4, 0; st.global.u32 [%d1], %r1;", "xor.b32", racing
    )
    assert verify(recipe, fresh=True, sanitize=False)
    found = verify(recipe, fresh=True)
    (finding,) = found.new_findings
    assert not found and finding.hint in str(found)
    assert found.to_json()["new_findings"] == [finding.to_json()]
    recipe = rewritten(tmp_path, f"xor.b32 %r3, %r4, 0;\n{STORE}\n{racing}", "xor.b32", "")
    assert verify(recipe, fresh=True)
    # A race of a kind that the original has, but on other lines, is still the splice's.
    another = replace(recipe.rewrites[0], snippet=racing.replace("%r1", "7"))
    found = verify(replace(recipe, rewrites=[another]), fresh=True)
    assert {each.kind for each in found.new_findings} == {"global_memory_race"}


@pytest.mark.nvrtc
def test_guarded_code_counts_as_run_only_where_its_guard_held(tmp_path):
    guarded = "@%p st.global.u32 [%d1], 1;\n@%p st.global.u32 [%d1], 2;"
    recipe = with_callee(tmp_path, f"{guarded}\n@!%p bar.sync 0;", "__syncthreads();")
    assert "2 of the 3 instructions of the cut E1 (lines 21..22)" in str(verify(recipe, fresh=True))
    assert "no thread reached it" in str(verify(with_callee(tmp_path, guarded, ""), fresh=True))


def test_a_store_that_only_one_side_makes_is_reported_though_it_changes_nothing(tmp_path):
    more = rewritten(tmp_path, "bar.sync 0;", "bar.sync", "bar.sync 0; st.global.u32 [%d1], 0;")
    found = verify(more, fresh=True)
    assert found and "512 bytes of scratch that only the spliced kernel stores to" in str(found)
    assert not verify(more, fresh=True, strict=True)
    fewer = rewritten(tmp_path, "st.global.b32 [total], 0;", "st.global.b32", "@%p st.b32 $0, 0;")
    assert "the stores to 4 bytes of .global total" in str(verify(fewer, fresh=True))


@pytest.mark.nvrtc
@pytest.mark.parametrize(("before", "kinds"), [("", ["barrier"]), ("call.uni wait;", [])])
def test_barriers_are_counted_in_a_function_that_only_the_cut_calls(tmp_path, before, kinds):
    body = "__syncthreads();" if before else "if (gridDim.y > 1) __syncthreads();"
    recipe = with_callee(tmp_path, "call.uni wait;", body, before=before)
    change_kernel(tmp_path, ".global .u32", ".func wait() { bar.sync 0; ret; }\n.global .u32")
    assert [each.kind for each in verify(recipe, fresh=True).dropped] == kinds
