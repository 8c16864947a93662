"""Shared-memory races between warps, and the things that look like one but are not."""

import shutil

import pytest

from ptxsplice import Fault, make_ptx, parse
from ptxsplice import run as run_plan
from tests.emulator.kernels import fault, line_of, run
from tests.support import shared

# %r8 is the thread's own word, %r7 that of the same lane in the other warp of a pair.
TILE = """.shared .align 1024 .b8 tile[4096]; mov.u32 %r6, tile; mad.lo.u32 %r8, %t, 4, %r6;
xor.b32 %r7, %r8, 128; setp.eq.u32 %p0, %w, 0;
"""
WRITE, READ = "st.shared.u32 [%r8], %t;", "ld.shared.u32 %r0, [%r7]; st.global.u32 [%o], %r0;"
USE = "st.global.u32 [%o], %r0;"
SWAPPED = [thread ^ 32 for thread in range(128)]


def race(body, block=128, **options):
    message = fault(TILE + body, block=block, **options)
    assert "shared-memory race" in message
    if "// other" in body:
        assert f"line {line_of('// other', TILE + body)}" in message
    return message


def test_read_after_write():
    race(f"{WRITE} // other\n{READ} // here")


def test_write_after_read():
    race(f"{WRITE} bar.sync 0;\n{READ} // other\nst.shared.u32 [%r8], 999; // here")


def test_a_read_before_the_first_write_is_a_race_rather_than_undefined():
    race(f"{READ} // other\n{WRITE} // here")
    assert "undefined" in fault(f"{TILE}{READ} // here\nbar.sync 0; {WRITE}", block=128)


def test_write_after_write():
    race(f"{WRITE} // other\nst.shared.u32 [%r7], %t; // here")


def test_a_return_slot_that_is_indexed_by_lane_alone():
    slot = "mov.u32 %r1, %laneid; mad.lo.u32 %r1, %r1, 4, %r6;"
    race(f"{slot}\nst.shared.u32 [%r1], %t; // here\nbar.sync 0;")


def test_a_warp_barrier_orders_no_other_warp():
    race(f"{WRITE} bar.warp.sync -1; membar.cta;\n{READ} // here")


def test_in_one_block_only():
    skip = "setp.ne.u32 %p1, %b, 2; @%p1 bar.sync 0;"
    assert "block (2, 0, 0)" in race(f"{WRITE} {skip}\n{READ} // here", grid=4)


def test_through_a_generic_pointer_and_by_one_byte():
    generic = "cvt.u64.u32 %d0, %r7; cvta.shared.u64 %d0, %d0;"
    race(f"{generic} st.u8 [%d0+3], %t; // other\nld.shared.u32 %r0, [%r8]; {USE} // here")


def test_a_plain_read_of_what_others_add_to():
    start = "st.shared.u32 [tile], 0; bar.sync 0;"
    read = f"ld.shared.u32 %r0, [tile]; {USE}"
    race(f"{start}\nred.shared.add.u32 [tile], 1; // other\n{read} // here")


def test_a_named_barrier_orders_only_its_own_warps():
    pairs = "shr.u32 %r1, %w, 1; bar.sync %r1, 64;"
    assert run(f"{TILE}{WRITE} {pairs} {READ}", block=128) == SWAPPED
    race(f"{WRITE} {pairs} xor.b32 %r7, %r8, 256;\n{READ} // here")


def test_arriving_orders_only_one_way():
    meet = "@%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64;"
    body = f"{TILE}{WRITE} {meet} @%p0 exit; {READ}"
    assert run(body, block=64) == [0] * 32 + SWAPPED[32:64]
    race(f"{WRITE} {meet} @!%p0 exit;\n{READ} // here", block=64)


def test_a_copy_needs_a_barrier_after_its_wait():
    copy = "cp.async.ca.shared.global [%r8], [%in+4], 4; bar.sync 0; cp.async.wait_all;"
    race(f"{copy}\n{READ} // here")
    assert run(f"{TILE}{copy} bar.sync 0; {READ}", block=128) == [1] * 128


def test_overwriting_what_a_wgmma_is_reading():
    product = """st.shared.u32 [%r8], 0; bar.sync 0; cvt.u64.u32 %d0, %r6; shr.u64 %d0, %d0, 4;
        wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r0,%r1}, %d0, %d0, 0, 1,1,0,0; // other
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned"""
    after = "bar.sync 0;\nst.shared.u32 [%r8], 1; // here\nst.global.u32 [%o], %r0;"
    race(f"{product} 1; {after}")
    assert run(f"{TILE}{product} 0; {after}", block=128) == [0] * 128


@pytest.mark.parametrize(
    "body",
    [
        "st.shared.u32 [tile], 7; ld.shared.u32 %r0, [tile];",
        "@%p0 st.shared.u32 [tile], 7; @!%p0 st.shared.u32 [tile], 7; ld.shared.u32 %r0, [tile];",
        "st.shared.v2.u32 [tile], {7, %r9}; bar.sync 0; ld.shared.u32 %r0, [tile];",
        "add.u32 %r1, %r6, %w; st.shared.u8 [%r1], 7; ld.shared.u8 %r0, [%r1];",
        "st.shared.u32 [tile], 0; bar.sync 0; red.shared.max.u32 [tile], 7;"
        " ld.volatile.shared.u32 %r0, [tile];",
        "@%p0 st.shared.u32 [tile], 7; @%p0 st.global.u32 [%o], 7; @%p0 exit; bar.sync 0;"
        " ld.shared.u32 %r0, [tile];",
    ],
    ids=["same", "same apart", "undefined", "neighbouring bytes", "atomics", "exited writer"],
)
def test_no_false_alarm(body):
    assert run(f"{TILE}{body} st.global.u32 [%o], %r0;", block=128) == [7] * 128


@pytest.mark.parametrize("fence", ["membar.cta;", ""])
def test_a_flag_orders_accesses_only_after_a_fence(fence):
    body = f"""st.shared.u32 [tile], 0; bar.sync 0; @!%p0 bra GIVE;
        WAIT: ld.volatile.shared.u32 %r1, [tile]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
        {READ} exit; // here
        GIVE: {WRITE} {fence} st.volatile.shared.u32 [tile], 1;"""
    if fence:
        assert run(TILE + body, block=64)[:32] == SWAPPED[:32]
    else:
        race(body, block=64)


def test_reads_are_remembered_however_many_follow():
    reads = "mov.u32 %r1, 0; MORE: ld.shared.u32 %r2, [tile+1024]; add.u32 %r1, %r1, 1;"
    reads += " setp.lt.u32 %p1, %r1, 300; @%p1 bra MORE;"
    race(f"{WRITE} bar.sync 0;\n{READ} // other\n{reads}\nst.shared.u32 [%r8], 999; // here")


def test_with_checks_off_warps_go_in_step():
    assert run(f"{TILE}{WRITE} {READ}", block=128, checks=False) == SWAPPED


def test_the_reference_recipes_return_slot(tmp_path, monkeypatch):
    """Its own cut, with a callee that returns each warp's number where the recipe reads it."""
    case = shared("cases", "swin_fp8")
    shutil.copy(case / "kernel.ptx", tmp_path / "0016-PREPASS_ENTRYPOINT_NAME.ptx")
    recipe, out = shared("reference", "swin_enc3_recipe.py"), tmp_path / "out" / "cut.ptx"
    monkeypatch.setenv("D4R_DLSS_PTX_DIR", str(tmp_path))
    make_ptx("cuda_dldn_engine_swin_enc3_kernel", out, recipe)
    callee = """
        .func d4r_swin_enc3(.param .b64 w, .param .b64 v, .param .b32 s) { .reg .b32 slot, x;
        ld.param.b32 slot, [s]; mov.u32 x, %laneid; mad.lo.u32 slot, x, 16, slot;
        mov.u32 x, %tid.z; st.shared.v4.b32 [slot+12288], {x, x, x, x}; ret; }"""
    with pytest.raises(Fault, match=r"shared-memory race .* warp \d writes what warp \d wrote"):
        run_plan(case / "plan.toml", module=parse(out.read_text() + callee))
