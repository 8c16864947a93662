"""An undefined value is reported where it matters, and nowhere else. %r9 is never written."""

import pytest

from tests.emulator.kernels import fault, line_of, run

STORE = "st.global.u32 [%o], %r0; // here"
TILE = ".shared .align 16 .b8 tile[512]; mov.u32 %r8, tile; mad.lo.u32 %r8, %t, 16, %r8;"
MMA = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"


@pytest.mark.parametrize(
    "body",
    [
        "add.u32 %r0, %r9, 1;",
        "mov.b32 {%h0, %h1}, %t; mov.b32 %r0, {%h0, %h2};",
        "and.b32 %r0, %r9, 0x100;",
        "selp.b32 %r0, 1, 2, %p5;",
        "mov.u32 %r0, 1; @%p5 mov.u32 %r0, 2;",
        "addc.u32 %r0, 1, 1;",
        "cvt.rn.f16x2.f32 %r0, %r9, %t;",
        "shfl.sync.bfly.b32 %r0, %r9, 1, 31, -1;",
        "shfl.sync.idx.b32 %r0, %t, %r9, 31, -1;",
        "vote.sync.ballot.b32 %r0, %p5, -1;",
        "redux.sync.add.u32 %r0, %r9, -1;",
        ".local .u32 slot; ld.local.u32 %r0, [slot];",
        ".local .u32 slot; st.local.u8 [slot+1], %t; ld.local.u32 %r0, [slot];",
        f"{TILE} ld.shared.u32 %r0, [%r8];",
        f"{TILE} st.shared.u16 [%r8], %t; ld.shared.u32 %r0, [%r8];",
        f"{TILE} st.shared.u32 [%r8], %r9; ld.shared.u32 %r0, [%r8];",
        f"{TILE} red.shared.add.u32 [%r8], 1; ld.shared.u32 %r0, [%r8];",
        f"{TILE} st.shared.u32 [%r8], 0; atom.shared.add.u32 %r0, [%r8], %r9;",
        f"{TILE} ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%r8];",
        f"{MMA} {{%r0, %r1, %r2, %r3}}, {{%t, %t, %r9, %t}}, {{%t, %t}}, {{%t, %t, %t, %t}};",
    ],
)
def test_it_is_reported_at_the_output(body):
    assert "undefined value reaches a store to buffer out" in fault(f"{body}\n{STORE}")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("setp.eq.u32 %p0, %t, %t; selp.b32 %r0, 7, %r9, %p0;", 7),
        ("mov.b64 %d0, {7, %r9}; cvt.u32.u64 %r0, %d0;", 7),
        ("mov.b64 %d0, {%r9, 7}; shr.u64 %d0, %d0, 32; cvt.u32.u64 %r0, %d0;", 7),
        ("mov.b32 %r0, {7, %h0}; add.u32 %r0, %r0, 1; and.b32 %r0, %r0, 0xFFFF;", 8),
        ("prmt.b32 %r0, 7, %r9, 0x1110;", 7),
        ("bfi.b32 %r0, 7, %r9, 0, 8; bfe.u32 %r0, %r0, 0, 8;", 7),
        ("or.b32 %r0, %r9, -1;", 0xFFFFFFFF),
        ("lop3.b32 %r0, %r9, 7, 0, 0xE4;", 7),
        ("setp.ne.u32 %p0, %t, %t; and.pred %p0, %p0, %p5; selp.b32 %r0, 1, 7, %p0;", 7),
        ("setp.ne.u32 %p0, %t, %t; setp.lt.and.u32 %p0, %r9, 3, %p0; selp.b32 %r0, 1, 7, %p0;", 7),
        ("mov.b32 %r0, {0x3C00, %h0}; add.f16x2 %r0, %r0, %r0; shl.b32 %r0, %r0, 16;", 1 << 30),
        ("cvt.rn.f16x2.f32 %r0, %r9, 0f40000000; and.b32 %r0, %r0, 0xFFFF;", 0x4000),
        (f"{TILE} st.shared.v2.u32 [%r8], {{7, %r9}}; ld.shared.v2.u32 {{%r0, %r1}}, [%r8];", 7),
        (f"{TILE} atom.shared.exch.b32 %r1, [%r8], 7; ld.shared.u32 %r0, [%r8];", 7),
        (".local .u32 slot; st.local.u8 [slot+1], 7; ld.local.u8 %r0, [slot+1];", 7),
        ("setp.eq.u32 %p0, %t, 3; @%p0 mov.u32 %r1, 7; shfl.sync.idx.b32 %r0, %r1, 3, 31, -1;", 7),
        ("setp.lt.u32 %p0, %t, 9; @%p0 mov.u32 %r0, 7; @!%p0 mov.u32 %r0, 7;", 7),
        ("setp.gt.u32 %p0, %t, 99; mov.u32 %r0, 7; @%p0 ld.global.u32 %r0, [%d0];", 7),
        (f"{MMA} {{%r0, %r1, %r2, %r3}}, {{0, %r9, 0, %r9}}, {{0, 0}}, {{0f0, 0f0, %r9, %r9}};", 0),
    ],
)
def test_it_is_harmless_until_then(body, expected):
    assert run(f"{body.replace('0f0,', '0f00000000,')}\n{STORE}") == [expected] * 32


@pytest.mark.parametrize(
    "arithmetic",
    [
        "add.u32 %r0, %r1, %t",
        "sub.u32 %r0, %t, %r1",
        "neg.s32 %r0, %r1",
        "mul.lo.u32 %r0, %r1, 3",
        "mad.lo.u32 %r0, %t, 3, %r1",
    ],
)
def test_an_undefined_bit_carries_upward_and_only_upward(arithmetic):
    body = f"and.b32 %r1, %r9, 0x100; {arithmetic};"
    for above in (0x200, 0x80000000):
        assert "undefined value" in fault(f"{body} and.b32 %r0, %r0, {above};\n{STORE}")
    low = f"and.b32 %r0, %r0, 0xFF;\n{STORE}"
    assert run(body + low) == run(f"mov.b32 %r1, 0; {arithmetic};{low}")


@pytest.mark.parametrize(
    ("body", "use"),
    [
        ("ld.global.u32 %r0, [%d0]; // here", "an address"),
        ("setp.eq.u32 %p0, %r9, 0;\n@%p0 bra END; // here\nEND:", "a branch"),
        ("@%p0 st.global.u32 [%o], 1; // here", "the guard"),
        ("red.global.add.u32 [%o], %r9; // here", "an atomic"),
        ("bar.sync %r9; // here", "a barrier"),
    ],
)
def test_other_uses_that_matter(body, use):
    assert f"undefined value reaches {use}" in fault(body)


def test_the_message_names_block_thread_and_register():
    body = f"setp.eq.u32 %p0, %g, 135; @%p0 bra SKIP; mov.u32 %r0, 1;\nSKIP: {STORE}"
    message = fault(body, block=64, grid=3)
    assert "block (2, 0, 0), thread (7, 0, 0)" in message and "%r0" in message


def test_a_shuffle_from_a_thread_that_has_exited():
    body = "setp.eq.u32 %p0, %t, 9; @%p0 exit; shfl.sync.down.b32 %r0, %t, 1, 31, -1;\n"
    assert "thread (8, 0, 0)" in fault(body + STORE)


def test_an_epilogue_may_branch_on_the_rows_that_pad_a_product():
    def body(governed, limit):
        return f"""setp.lt.u32 %p0, %t, 16; @%p0 mov.u32 %r9, 0;
            {MMA} {{%r1, %r2, %r3, %r4}}, {{%r9, %r9, %r9, %r9}}, {{0, 0}}, {{%t, %t, %t, %t}};
            mov.u32 %r0, 1; setp.eq.u32 %p1, %r1, 3;
            @%p1 bra END; {governed}
            END: setp.lt.u32 %p0, %t, {limit}; @%p0 st.global.u32 [%o], %r0;"""

    assert run(body("mov.u32 %r0, 2;", 5)) == [2, 2, 2, 1, 2] + [0] * 27
    assert "the branch of line" in fault(body("mov.u32 %r0, 2;", 17) + "// here")
    assert "reaches a branch" in fault(body("st.global.u32 [%o], 2; // here", 5))


def test_it_passes_through_calls():
    callee = ".func (.reg .b32 r) second(.reg .b32 a, .reg .b32 b) { mov.u32 r, b; }"
    assert run(f"call (%r0), second, (%r9, 7);\n{STORE}", callee) == [7] * 32
    assert "%r9" in fault(f"call (%r0), second, (7, %r9);\n{STORE}", callee)


def test_a_callee_does_not_see_what_an_earlier_call_left():
    callee = """.func (.reg .b32 r) f(.reg .pred first) {
        .local .u32 slot; @first st.local.u32 [slot], 1; ld.local.u32 r, [slot]; }"""
    body = "setp.eq.u32 %p0|%p1, 0, 0; call (%r0), f, (%p0); call (%r0), f, (%p1);\n"
    assert "local" in fault(body + STORE, callee)


COPY = f"{TILE} cp.async.ca.shared.global [%r8], [%in+4], 4; // copy\n"


@pytest.mark.parametrize(
    "wait", ["", "cp.async.wait_group 0;", "cp.async.commit_group; cp.async.wait_group 1;"]
)
def test_a_copy_that_was_not_waited_for(wait):
    body = f"{COPY}{wait} bar.sync 0; ld.shared.u32 %r0, [%r8];\n{STORE}"
    assert f"race with the cp.async of line {line_of('// copy', body)}" in fault(body)


@pytest.mark.parametrize(
    "wait", ["cp.async.wait_all;", "cp.async.commit_group;" * 2 + "cp.async.wait_group 1;"]
)
def test_a_copy_that_was(wait):
    assert run(f"{COPY}{wait} ld.shared.u32 %r0, [%r8];\n{STORE}") == [1] * 32


def test_with_checks_off_it_is_zero():
    body = f"{TILE} ld.shared.u32 %r0, [%r8]; add.u32 %r0, %r0, %r9;\n{STORE}"
    assert run(body, checks=False) == [0] * 32
