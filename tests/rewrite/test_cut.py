import json
import re

import pytest

from ptxsplice import ir
from ptxsplice.recipe.direct import cut
from ptxsplice.rewrite import patterns
from ptxsplice.rewrite.checks import checked
from ptxsplice.source import Edit, PtxspliceError
from tests.rewrite.kernels import TANGLE, between, kernel, words
from tests.support import cli

STAGED = """
.shared .align 4 .b8 stage[1024];
ld.global.v2.u32 {%r1, %r2}, [%rd1];
mov.u32 %r3, stage; mad.lo.u32 %r4, %r0, 4, %r3;
st.shared.u32 [%r4+512], %r1;
bar.sync 0;
ld.shared.u32 %r5, [stage+516];
bar.sync 0;
add.u32 %r6, %r5, %r2;
xor.b32 %r7, %r5, %r1;
st.shared.u32 [%r4], %r6;
st.global.v2.u32 [%rd1], {%r6, %r7};"""


def test_text_outside_the_patches_is_untouched():
    module = ir.load(TANGLE)
    splice = cut(module, between(module, "cvt.u16.u32", "setp.lt.u32 %p0"), extern="f")
    _, start, end = splice.abis[0].region.span
    top = module.entries[0].span.start
    text = splice.module.text
    assert text.startswith(module.text[:top])
    assert module.text[top:start] in text
    assert text.endswith(module.text[end:])
    assert not splice.module.functions["f"].defined


def test_glue_names_are_fresh():
    module = kernel(
        ".reg .b32 %psx0_b32_0; ld.global.u32 %psx0_b32_0, [%rd1];\n"
        "not.b32 %r1, %psx0_b32_0;\nst.global.u32 [%rd1], %r1;"
    )
    assert words(cut(module, between(module, "not.b32"), outline=True).module) == words(module)


@pytest.mark.parametrize("name", ["f; trap", "1f", "", "k", "triple"])
def test_a_name_is_only_a_name_and_a_new_one(name):
    with pytest.raises(PtxspliceError, match=r"cannot name|already declares"):
        cut(TANGLE, "body", extern=[name])


def test_glue_loads_nothing_straight_into_a_vector_s_component():
    module = ir.load(TANGLE)
    splice = cut(module, between(module, "mov.v2"), outline=True, returns="shared")
    assert re.search(r"mov.b32 %v.x, %psx", splice.text)
    assert not re.search(r"ld\.\S+ %v\.", splice.text)


def test_a_register_limit():
    limited = cut(TANGLE, "body", outline=True, max_registers=32).module
    assert limited.entries[0].directives["maxnreg"] == (32,)
    with pytest.raises(PtxspliceError, match="cannot limit"):
        cut(limited, "body", outline=True, max_registers=40)


def test_an_inner_range_that_hides_part_of_an_outer_one():
    module = kernel("""ld.global.u32 %r5, [%rd1];
        { .reg .b32 %r<2>; ld.global.u32 %r1, [%rd1+4];
        mad.lo.u32 %r5, %r5, 3, %r1;
        } st.global.v2.u32 [%rd1], {%r5, %r0};""")
    assert words(cut(module, between(module, "mad.lo"), outline=True).module) == words(module)


def test_what_cannot_move_is_refused_at_its_line():
    module = kernel("alloca.u64 %rd2, 16;\nst.local.u32 [%rd2], 1;")
    with pytest.raises(PtxspliceError, match="cannot move into a callee") as raised:
        cut(module, "body", outline=True)
    assert "alloca" in raised.value.excerpt


def test_overlapping_regions_are_refused():
    with pytest.raises(PtxspliceError, match="overlap"):
        cut(TANGLE, "L30..L34", "L34..L36", outline=True)


def test_a_window_is_used_only_where_it_is_free():
    module = kernel(STAGED)
    region = between(module, "add.u32 %r6", "xor.b32")
    splice = cut(module, region, outline=True, window="auto", block=(64,))
    area = splice.abis[0].shared
    assert (area.variable.name, area.offset, area.stride) == ("stage", 256, 8)
    assert words(splice.module) == words(module)
    with pytest.raises(PtxspliceError, match="not free") as raised:
        cut(module, region, outline=True, window="stage+0", block=(64,))
    assert "st.shared.u32 [%r4], %r6" in raised.value.excerpt
    with pytest.raises(PtxspliceError, match="do not fit"):
        cut(module, region, outline=True, window="stage+600", block=(64,))


def test_a_window_that_a_slower_warp_may_still_read_is_not_free():
    module = kernel(STAGED.replace("bar.sync 0;\nadd", "add"))
    with pytest.raises(PtxspliceError, match="not free"):
        cut(module, between(module, "add.u32 %r6", "xor.b32"), outline=True, window="stage+256")


def test_a_window_is_not_free_for_warps_that_wait_at_another_barrier():
    body = """.shared .align 4 .b8 s[512]; mov.u32 %r2, s; mad.lo.u32 %r2, %r0, 4, %r2;
        st.shared.u32 [%r2], %r0; setp.lt.u32 %p0, {}, 32; @%p0 bra OTHER;
        barrier.sync 0;
        ld.global.u32 %r1, [%rd1];
        st.global.u32 [%rd1+4], %r1; ret;
        OTHER: {}"""
    reads = "barrier.sync 0; ld.shared.u32 %r1, [%r2+128]; st.global.u32 [%rd1+4], %r1;"

    def into_window(chooser, other):
        module = kernel(body.format(chooser, other))
        return cut(module, between(module, "ld.global"), outline=True, window="s+0")

    with pytest.raises(PtxspliceError, match="not free") as raised:
        into_window("%r0", reads)
    assert "ld.shared" in raised.value.excerpt
    for chooser, other in (("40", reads), ("%r0", "ret;")):  # all go one way, or the rest end
        assert into_window(chooser, other).abis[0].shared.variable.name == "s"


def test_a_region_may_name_its_own_function_and_those_declared_in_it():
    module = kernel(
        "call (%r1), f, (%r0); st.global.u32 [%rd1], %r1;",
        """.func (.reg .b32 y) f(.reg .b32 x) { .reg .pred p; .reg .b32 z;
        mov.u32 y, 1; setp.lt.u32 p, x, 60; @p ret; sub.u32 z, x, 1;
        call (y), f, (z);
        add.u32 y, y, x; ret; }""",
    )
    spliced = cut(module, between(module, "call (y)"), outline=True, entry="f").module
    assert words(spliced) == words(module)
    module = kernel(".extern .func g();\nmov.u64 %rd2, k;\ncall g; st.global.u64 [%rd1], %rd2;")
    assert "call g" in cut(module, between(module, "mov.u64 %rd2", "call g"), outline=True).text


def test_results_that_do_not_fit_in_shared_memory():
    module = kernel(STAGED.replace("stage[1024]", "stage[48000]"))
    region = between(module, "ld.global", "xor.b32")
    splice = cut(module, region, outline=True, returns="shared", block=(64, 1, 1))
    assert {slot.way for slot in splice.abis[0].prototype.results} == {"shared"}
    roomless = kernel(STAGED.replace("stage[1024]", "stage[49000]"))
    splice = cut(roomless, region, outline=True, returns="shared")
    assert "through a local array" in splice.abis[0].notes[0]
    assert words(splice.module) == words(roomless)
    with pytest.raises(PtxspliceError, match="do not fit"):
        cut(roomless, region, extern="f", returns="shared")


def test_the_zluda_dialect():
    module = kernel(STAGED)
    region = between(module, "add.u32 %r6", "xor.b32")
    splice = cut(module, region, outline=True, dialect="zluda")
    assert splice.abis[0].returns == "local"
    assert words(splice.module) == words(module)
    with pytest.raises(PtxspliceError, match="one scalar"):
        cut(module, region, outline=True, dialect="zluda", returns="param")
    assert (
        "()"
        not in cut(module, between(module, "bar.sync"), extern="f", dialect="zluda").module.text
    )


def rewritten(module, pattern, count, dialect="ptx", callee="", **replacement):
    entry = module.entries[0]
    edits, _, _ = patterns.rewrite(entry, pattern, count, dialect=dialect, **replacement)
    return checked(entry, [Edit(entry.span.start, entry.span.start, callee), *edits], dialect)


@pytest.mark.parametrize(
    ("snippet", "objection"),
    [
        ("mov.u32 $0, %warpid;", "%warpid"),
        ("add.u32 $0, $1, %laneid;", "only through a mov"),
        ("add.rz.f32 $0, $1, $2;", "strict mode"),
        ("mov.u32 $0, %smid; mov.u32 $0, %lanemask_eq;", r"(?s)no %smid.*no %lanemask_eq"),
        ("szext.clamp.u32 $0, $1, 3;", "no szext"),
        ("mov.u32 $0, 0; fence.sc.gpu;", "no fence"),
        ("prmt.b32.f4e $0, $1, $2, 1;", "no prmt.b32.f4e"),
        ("ld.global.L1::evict_last.u32 $0, [%rd1];", "no ld.global.L1::evict_last"),
    ],
)
def test_the_dialect_is_enforced_on_new_code(snippet, objection):
    with pytest.raises(PtxspliceError, match=objection):
        rewritten(kernel(STAGED), "xor", 1, "zluda", snippet=snippet)


@pytest.mark.parametrize(
    "snippet",
    ["fma.rn.f32 $0, $1, $1, $2;", "cvt.rzi.f32.f32 $0, $1;", "ld.u32.global.nc $0, [%rd1];"],
)
def test_the_dialect_takes_what_zluda_does(snippet):
    assert snippet[:7] in rewritten(kernel(STAGED), "xor", 1, "zluda", snippet=snippet).text


def test_the_dialect_holds_linked_callees_but_allows_what_the_kernel_uses():
    callee = MINUS.replace("sub.u32 x, x, y", "lop3.b32 x, x, y, y, 3")
    with pytest.raises(PtxspliceError, match="no lop3"):
        rewritten(kernel(GUARDED), "sub", 2, "zluda", callee, call="minus")
    module = kernel("lop3.b32 %r1, 1, 2, 3, 4;" + GUARDED)
    assert rewritten(module, "sub", 2, "zluda", callee, call="minus").text.count("lop3") == 2


GUARDED = """ld.global.v2.u32 {%r1, %r2}, [%rd1]; setp.lt.u32 %p0, %r1, %r2;
@%p0 sub.u32 %r1, %r1, %r2;
sub.u32 %r2, %r1, 7;
st.global.v2.u32 [%rd1], {%r1, %r2};"""
MINUS = """.func (.param .b32 r) minus(.param .b32 a, .param .b32 b) { .reg .b32 x, y;
ld.param.b32 x, [a]; ld.param.b32 y, [b]; sub.u32 x, x, y; st.param.b32 [r], x; ret; }\n"""


def test_instructions_become_snippets_or_calls():
    module = kernel(GUARDED)
    snippet = ".reg .b32 t; neg.s32 t, $2; add.u32 $0, $1, t; // done"
    by_snippet = rewritten(module, "sub.u32", 2, snippet=snippet)
    by_call = rewritten(module, "sub.*32", 2, "zluda", MINUS, call="minus")
    for spliced in (by_snippet, by_call):
        assert "sub.u32" not in spliced.entries[0].span.text
        assert words(spliced) == words(module)


def test_a_pattern_takes_modifiers_in_any_order_but_not_types():
    (convert,) = kernel("cvt.rn.ftz.f32.s32 %f0, %r0;").entries[0].body.instructions[3:]
    assert patterns.matches("cvt.ftz.rn.f32.s32", convert.opcode.text)
    assert not patterns.matches("cvt.s32.f32", convert.opcode.text)
    assert not patterns.matches("cvt.rz", convert.opcode.text)


@pytest.mark.parametrize(
    ("count", "snippet", "message"),
    [
        (3, "mov.u32 $0, $1;", "2 instructions match sub, where 3 were expected"),
        (2, "mov.u32 $0, $3;", "does not have"),
        (2, ".reg .b32 %r<3>; mov.u32 $0, $1;", "would hide"),
        (2, "} mov.u32 $0, $1; {", "braces"),
        (2, "mov.u32 $0, %r9;", "%r9 may be read before it is written"),
        (2, "mov.u32 $0, nothing;", "nothing is not declared"),
        pytest.param(2, "mov.u64 $0, $1;", "ptxas refuses", marks=pytest.mark.ptxas),
    ],
)
def test_a_bad_rewrite_is_stopped(count, snippet, message):
    with pytest.raises(PtxspliceError, match=message):
        rewritten(kernel(GUARDED), "sub", count, snippet=snippet)


def test_the_command(tmp_path):
    out = tmp_path / "out.ptx"
    result = cli("cut", TANGLE, "--region", "body", "--outline", "-o", out, "--json")
    assert json.loads(result.stdout)["cuts"][0]["callee"] in ir.load(out).functions
    before = out.read_text()
    for arguments in (
        [out, "--region", "body", "--outline"],
        [TANGLE, "--region", "body"],
        [TANGLE, "--region", "body", "--outline", "--extern", "f"],
        [TANGLE, "--region", "P1", "--outline"],
    ):
        refused = cli("cut", *arguments, "-o", out)
        assert (refused.exit_code, "hint:" in refused.stderr) == (2, True)
    assert out.read_text() == before


@pytest.mark.ptxas
def test_usage_is_reported(tmp_path):
    arguments = ["--region", "L30..L60", "--outline", "--returns", "local", "--usage", "--json"]
    usage = json.loads(cli("cut", TANGLE, *arguments, "-o", tmp_path / "o.ptx").stdout)["usage"]
    assert usage["after"]["bytes_of_stack"] > usage["before"]["bytes_of_stack"]
    assert usage["before"]["registers"] > 0


RETURN_SPACE = """.shared .align 4 .b8 s[512]; mov.u32 %r2, s; mad.lo.u32 %r2, %r0, 4, %r2;
    setp.lt.u32 %p0, %r0, 32; mov.u32 %r3, 0; mov.u32 %r5, 0;
    TOP: ld.shared.u32 %r3, [%r2];
    WALL
    ld.global.u32 %r1, [%rd1];
    st.global.v2.u32 [%rd1], {%r1, %r3};
    AFTER"""


@pytest.mark.parametrize(
    ("wall", "after", "offset", "refusal"),
    [
        ("bar.sync 0;", "", 0, None),
        ("barrier.cta.sync.aligned 3;", "", 0, None),
        ("bar.sync 1, 64;", "", 0, "not free"),
        ("bar.sync 1, 32;", "", 0, "not free"),
        ("bar.arrive 1, 64;", "", 0, "not free"),
        ("bar.warp.sync -1;", "", 0, "not free"),
        ("@%p0 bar.sync 0;", "", 0, "not free"),
        ("shr.u32 %r4, %r0, 5; bar.sync %r4;", "", 0, "not free"),
        ("@%p0 bra OVER; bar.sync 0; OVER:", "", 0, "not free"),
        ("membar.cta;", "", 0, "not free"),
        ("", "", 256, None),
        ("", "", 252, "not free"),
        ("", "", 260, "do not fit"),
        ("bar.sync 0;", "", 2, "do not fit"),
        ("bar.sync 0;", "bar.sync 0; st.shared.u8 [s+255], 1;", 0, "not free"),
        ("bar.sync 0;", "st.shared.u8 [s+256], 1;", 0, None),
        (
            "bar.sync 0;",
            "add.u32 %r5, %r5, 1; setp.lt.u32 %p1, %r5, 2; @%p1 bra TOP;",
            0,
            "not free",
        ),
        ("cp.async.ca.shared.global [%r2], [%rd1], 4; bar.sync 0;", "", 0, "not free"),
        ("bar.sync 0;", "st.shared.u32 [%r1], 1;", 0, "no known bounds"),
    ],
)
def test_return_space_is_free_only_behind_a_barrier_of_the_whole_block(
    wall, after, offset, refusal
):
    module = kernel(RETURN_SPACE.replace("WALL", wall).replace("AFTER", after))
    options = {"outline": True, "return_space": f"s+{offset}", "block": (64,)}
    if refusal is None:
        assert cut(module, between(module, "ld.global"), **options).abis[0].shared.offset == offset
    else:
        with pytest.raises(PtxspliceError, match=refusal):
            cut(module, between(module, "ld.global"), **options)


def test_return_space_is_proved_for_each_end_of_a_region_and_each_array():
    """The early exit leaves before the barrier, while other warps may still read `s`."""
    body = """.shared .align 4 .b8 s[256]; .shared .align 4 .b8 spare[256];
        .shared .align 1 .b8 odd[256];
        mov.u32 %r2, s; mad.lo.u32 %r2, %r0, 4, %r2; ld.shared.u32 %r3, [%r2];
        ld.global.u32 %r1, [%rd1]; setp.eq.u32 %p0, %r1, 0; EXIT
        bar.sync 0; add.u32 %r1, %r1, 1;
        st.global.u32 [%rd1+8], 1;
        OUT: st.global.v2.u32 [%rd1], {%r1, %r3};"""

    def area(exit_, wanted, block=(32,)):
        module = kernel(body.replace("EXIT", exit_))
        region = between(module, "ld.global", "bar.sync")
        return cut(module, region, outline=True, return_space=wanted, block=block).abis[0].shared

    assert area("", "auto").variable.name == "s"
    assert area("@%p0 bra OUT;", "auto").variable.name == "spare"
    for wanted, refusal in (("s+0", "not free"), ("odd", "names no one"), ("s+x", "names no one")):
        with pytest.raises(PtxspliceError, match=refusal):
            area("@%p0 bra OUT;", wanted)


@pytest.mark.parametrize(
    ("directive", "threads"), [(".maxntid 64", 64), (".reqntid 32, 3", 96), ("", 1024)]
)
def test_results_in_shared_memory_have_room_for_every_thread_that_may_be_launched(
    directive, threads
):
    text = kernel("ld.global.u32 %r1, [%rd1];\nst.global.u32 [%rd1+4], %r1;").text
    module = ir.parse(text.replace(".maxntid 64", directive))
    spliced = cut(module, between(module, "ld.global"), outline=True, returns="shared")
    assert spliced.abis[0].shared.threads == threads


def test_return_space_is_only_ever_the_shared_array_that_is_named():
    body = """.local .align 4 .b8 own[256]; .shared .align 4 .b8 spare[256];
        ld.global.u32 %r1, [%rd1];
        st.global.u32 [%rd1+4], %r1;"""
    module = kernel(body, ".global .align 4 .b8 far[256];")
    region = between(module, "ld.global")
    assert (
        cut(module, region, outline=True, return_space="auto").abis[0].shared.variable.name
        == "spare"
    )
    for name in ("own", "far", "absent"):
        with pytest.raises(PtxspliceError, match="names no one"):
            cut(module, region, outline=True, return_space=name)


def test_the_shared_arrays_of_other_functions_leave_less_room_for_results():
    body = "call f;\nld.global.u32 %r1, [%rd1];\nst.global.u32 [%rd1+4], %r1;"
    module = kernel(body, ".func f() { .shared .b8 most[48500]; st.shared.u8 [most], 1; }")
    (result,) = (
        cut(module, between(module, "ld.global"), outline=True, returns="shared")
        .abis[0]
        .prototype.results
    )
    assert result.way == "local"


def test_a_return_from_a_device_function_does_not_end_the_thread():
    module = kernel(
        "call (%r1), f, (%r0); st.global.u32 [%rd1], %r1;",
        """.func (.reg .b32 y) f(.reg .b32 x) { .reg .pred p; mov.u32 y, 1;
        setp.lt.u32 p, x, 9; @p bra END;
        mul.lo.u32 y, x, 3;
        END: ret; }""",
    )
    spliced = cut(module, between(module, "setp.lt"), outline=True, entry="f").module
    assert words(spliced) == words(module)


@pytest.mark.parametrize(
    "hiding",
    [
        "{ .shared .align 4 .b8 s[256]; mov.u32 %r2, s; }",
        "{ .shared .align 4 .b8 inner[256]; mov.u32 %r2, inner; }",
    ],
)
def test_an_address_is_not_recomputed_where_its_name_means_another_variable(hiding):
    body = f""".shared .align 4 .b8 s[256]; st.shared.u32 [s], 5; {hiding}
        st.shared.u32 [%r2], 7;
        ld.shared.u32 %r3, [s]; st.global.u32 [%rd1], %r3;"""
    module = kernel(body)
    spliced = cut(module, between(module, "[%r2], 7"), outline=True)
    assert [value.route for value in spliced.abis[0].live_in] == ["argument"]
    assert words(spliced.module) == words(module)
