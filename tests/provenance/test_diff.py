import json
import shutil

import numpy as np
import pytest

import ptxsplice
from ptxsplice.provenance.diff import judging
from tests.provenance.kernels import BUTTERFLY, SHUFFLED_SUMS, X, each, line_with, plan, row_sums
from tests.support import ROOT, cli, shared

LOG2E = "0f3FB8AA3B"
EXP = f"mul.f32 %f2, %f0, {LOG2E}; ex2.approx.f32 %f1, %f2;"
THIRD = "div.rn.f32 %f1, %f0, 0f40400000;"
ROUGH = "mul.f32 %f2, %f0, %s; cvt.rn.f16.f32 %h0, %f2; cvt.f32.f16 %f2, %h0;"
FINE = "mul.f32 %f2, %f0, %s;"
ROUGH_THIRD = ROUGH.replace("%s", "0f3EAAAAAB")
SWAP = (
    "mov.b32 %r0, %f2; shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1; xor.b32 %r1, %r0, %r1;"
    "xor.b32 %r0, %r1, %r0; mov.b32 %f1, %r0;"
)
ALIKE = {
    "a reciprocal constant": (THIRD, "mul.f32 %f1, %f0, 0f3EAAAAAB;"),
    "a detour through f16": (THIRD, f"cvt.rn.f16.f32 %h0, %f0; cvt.f32.f16 %f0, %h0; {THIRD}"),
    "bf16 by integer operations": (
        THIRD,
        "mov.b32 %r0, %f0; bfe.u32 %r1, %r0, 16, 1; add.u32 %r0, %r0, %r1; add.u32 %r0, %r0, 32767;"
        f"and.b32 %r0, %r0, 0xFFFF0000; mov.b32 %f0, %r0; {THIRD}",
    ),
    "packed halves, negated by their bits": (
        "mul.f32 %f2, %f0, %f0; neg.f32 %f1, %f2;",
        "cvt.rn.f16x2.f32 %r0, %f0, %s; mul.f16x2 %r0, %r0, %r0; xor.b32 %r0, %r0, 0x80008000;"
        "mov.b32 {%h0, %h1}, %r0; cvt.f32.f16 %f1, %h1;",
    ),
    "exp with a reduced range": (
        EXP,
        f"fma.rn.f32 %f2, %f0, {LOG2E}, 0f4B40007F; add.f32 %f3, %f2, 0fCB40007F; neg.f32 %f3, %f3;"
        f"fma.rn.f32 %f3, %f0, {LOG2E}, %f3; ex2.approx.f32 %f3, %f3; mov.b32 %r0, %f2;"
        "shl.b32 %r0, %r0, 23; mov.b32 %f2, %r0; mul.f32 %f1, %f3, %f2;",
    ),
    "a select that rounding tips": (
        f"{FINE} sub.f32 %f2, %f2, %f2; fma.rn.f32 %f1, %f0, 0f3EAAAAAB, %f2;",
        f"{ROUGH} mul.f32 %f3, %f0, %s; setp.gt.f32 %p0, %f2, %f3; {THIRD}"
        "mul.f32 %f4, %f0, 0f3EAAAAAB; selp.f32 %f1, %f1, %f4, %p0;",
    ),
    "a rounding to whole numbers that rounding tips": tuple(
        f"{start} mul.f32 %f2, %f2, 0f45800000; cvt.rni.f32.f32 %f1, %f2;"
        for start in (FINE, ROUGH)
    ),
    "an exchange between lanes by xor": (
        f"{THIRD} shfl.sync.bfly.b32 %f1, %f1, 1, 31, -1;",
        f"{ROUGH_THIRD} {SWAP}",
    ),
    "a call and local memory": (
        THIRD,
        "cvt.rn.f16.f32 %h0, %f0; st.local.b16 [own+6], %h0; ld.local.b16 %h1, [own+6];"
        "cvt.f32.f16 %f0, %h1; { .param .f32 a; .param .f32 r; st.param.f32 [a], %f0;"
        "call (r), third, (a); ld.param.f32 %f1, [r]; }",
    ),
}
FUNCTION = """.func (.param .f32 r) third(.param .f32 a) { .reg .f32 %v;
ld.param.f32 %v, [a]; mul.f32 %v, %v, 0f3EAAAAAB; st.param.f32 [r], %v; }
"""
UNLIKE = {
    "a constant that is off by 1e-5": (THIRD, "mul.f32 %f1, %f0, 0f3EAAAB1A;"),
    "an error far below f16's rounding": (
        f"{ROUGH} mov.f32 %f1, %f2;",
        f"mul.f32 %f0, %f0, 0f3F8001A3; {ROUGH} mov.f32 %f1, %f2;",
    ),
    "an exchange with another lane": (
        f"{THIRD} shfl.sync.bfly.b32 %f1, %f1, 2, 31, -1;",
        f"{ROUGH_THIRD} {SWAP}",
    ),
    "another base": (EXP, "ex2.approx.f32 %f1, %f0;"),
    "an overflow": (
        "mul.f32 %f1, %f0, 0f47800000;",
        "mul.f32 %f1, %f0, 0f47800000; cvt.rn.f16.f32 %h0, %f1; cvt.f32.f16 %f1, %h0;",
    ),
    "a clamp": (THIRD, "mul.sat.f32 %f1, %f0, 0f3EAAAAAB;"),
    "floor for round": ("cvt.rni.f32.f32 %f1, %f0;", "cvt.rmi.f32.f32 %f1, %f0;"),
}


@pytest.mark.parametrize("name", ALIKE)
def test_rounding_explains(name):
    report = ptxsplice.diff(*(each(formula, before=FUNCTION) for formula in ALIKE[name]))
    assert report, str(report)
    assert report.outputs[0].rounding > 0 and report.outputs[0].not_followed == 0


@pytest.mark.parametrize("name", UNLIKE)
def test_rounding_does_not_explain(name):
    assert not ptxsplice.diff(*map(each, UNLIKE[name]))


def test_floats_mixed_beyond_recognition_are_neither_passed_nor_blamed():
    hidden = SWAP.replace("xor.b32 %r0,", "brev.b32 %r1, %r1; brev.b32 %r1, %r1; xor.b32 %r0,")
    plain = each(f"{THIRD} shfl.sync.bfly.b32 %f1, %f1, 1, 31, -1;")
    with pytest.raises(ptxsplice.PtxspliceError, match="cannot tell"):
        ptxsplice.diff(plain, each(f"{ROUGH_THIRD} {hidden}"))


def test_a_conversion_by_integer_code_is_not_blamed():
    by_hand = """mov.b32 %r0, %f2; shr.u32 %r0, %r0, 13; sub.u32 %r0, %r0, 0x1C000;
    cvt.u16.u32 %h0, %r0;"""
    start = "fma.rn.f32 %f2, %f0, %f0, 0f3F800000;"
    end = "cvt.f32.f16 %f0, %h0; mul.f32 %f1, %f0, {};"
    plain = each(f"{start} cvt.rz.f16.f32 %h0, %f2; cvt.f32.f16 %f0, %h0; {THIRD}")
    with pytest.raises(ptxsplice.PtxspliceError, match="cannot tell"):
        ptxsplice.diff(plain, each(start + by_hand + end.format("0f3EAAAAAB")))
    assert not ptxsplice.diff(plain, each(start + by_hand + end.format("0f3EB00000")))


@pytest.mark.parametrize(
    "unpacking",
    [
        "lop3.b32 %r0, %r0, 0x000F000F, 0x64006400, 0xEA; mov.b32 {%h0, %h1}, %r0;"
        "cvt.f32.f16 %f0, %h1; sub.f32 %f0, %f0, 0f44800000;",
        "lop3.b32 %r0, %r0, 0x000F000F, 0x43004300, 0xEA; mov.b32 {%h0, %h1}, %r0;"
        "cvt.f32.bf16 %f0, %h1; sub.f32 %f0, %f0, 0f43000000;",
        "bfe.u32 %r0, %r0, 16, 4; or.b32 %r0, %r0, 0x4B000000; mov.b32 %f0, %r0;"
        "sub.f32 %f0, %f0, 0f4B000000;",
    ],
)
def test_unpacked_weights_are_exact_whatever_float_their_word_resembles(unpacking):
    words = np.random.default_rng(0).integers(0, 1 << 32, 256, np.uint32)
    words[::8] = words[::8] & 0x001FFFFF | np.resize([0x64000000, 0x43000000], 32)
    plain = f"bfe.u32 %r0, %r0, 16, 4; cvt.rn.f32.u32 %f0, %r0; {THIRD}"
    other = f"{unpacking} mul.f32 %f1, %f0, 0f3EAAAAAB;"
    a, b = (each(f"mov.b32 %r0, %f0; {code}", x=words) for code in (plain, other))
    report = ptxsplice.diff(a, b)
    assert report and 0 < max(report.outputs[0].errors) < 1e-6, str(report)


def test_sums_in_other_orders_pass():
    for other in (row_sums(), row_sums(31, -1, -1), row_sums(index="%r1")):
        assert ptxsplice.diff(SHUFFLED_SUMS, other).verdict == "equal but for rounding"


@pytest.mark.parametrize(
    ("options", "message", "place"),
    [
        ({"stop": 28}, "y[0] misses x[28..31]", "bra again"),
        ({"guard": "@%p1"}, "y[0] misses x[30..31]", "ld.global"),
        ({"index": "%t"}, "y[0] misses x[1..31]; it uses x[0] 32 times as often", "ld.global"),
        ({"term": "%f2"}, "with their weights times: x 0.3", "mul.f32"),
    ],
)
def test_a_mistake_is_named_with_its_line(options, message, place):
    wrong = row_sums(**options)
    first = ptxsplice.diff(SHUFFLED_SUMS, wrong).first
    assert first.message.endswith(message)
    assert first.suspects[0].line == line_with(wrong, place)


def test_an_element_that_is_not_written_blames_the_store():
    body = f"ld.global.f32 %f0, [%d0]; {THIRD} setp.ne.u32 %p0, %i, 77;"
    body += "\n@%p0 st.global.f32 [%d1], %f1;"
    first = ptxsplice.diff(each(THIRD), wrong := plan(body)).first
    assert (first.message, first.suspects[0].line) == (
        "y[77] is never written",
        line_with(wrong, "st.global"),
    )


TOTAL = f"""ld.global.f32 %f0, [%d0]; {BUTTERFLY}
setp.eq.u32 %p0, %t, 0; mad.wide.u32 %d2, %b, 4, %y; """
SECOND = "mov.f32 %f0, 0f00000000; setp.lt.u32 %p1, %t, {}; @%p1" + TOTAL


def in_two_launches(parts):
    store = "@%p0 st.global.f32 [%d2], %f0;"
    launches = [(8, "x", "work"), (1, "work", "y")]
    return plan(
        TOTAL + store, SECOND.format(parts).replace("%p1ld", "%p1 ld") + store, launches=launches
    )


def test_values_are_followed_through_launches_and_atomics():
    atomic = plan(TOTAL + "@%p0 red.global.add.f32 [%y], %f0;")
    report = ptxsplice.diff(atomic, in_two_launches(8))
    assert report.verdict == "equal but for rounding", str(report)
    first = ptxsplice.diff(atomic, in_two_launches(7)).first
    assert first.message == "y[0] misses x[224..255]"
    assert first.exact[0] == pytest.approx(X.astype(float).sum(), rel=1e-13)


def test_a_store_in_place_of_an_atomic_is_blamed():
    right, wrong = (plan(f"{TOTAL}\n@%p0 {op}.f32 [%y], %f0;") for op in ("red.add", "st.global"))
    first = ptxsplice.diff(right, wrong).first
    assert first.message == "y[0] misses x[0..223]"
    assert first.suspects[0].line == line_with(wrong, "st.global")


def test_a_large_grid_is_sampled_and_one_wrong_block_is_still_found(monkeypatch):
    monkeypatch.setattr(judging, "_BUDGET", 0)
    sizes = {"x": np.resize(X, 8192), "y": ("f32", 8192), "grid": 256}
    a, b = (each(formula, **sizes) for formula in ALIKE["a detour through f16"])
    assert 0 < ptxsplice.diff(a, b).outputs[0].not_followed < 8192
    assert ptxsplice.diff(a, b, every_block=True).outputs[0].not_followed == 0
    slip = "setp.eq.u32 %p0, %i, 5000; @%p0 mul.f32 %f0, %f0, 0f3F866666;"
    wrong = each(slip + ALIKE["a detour through f16"][1], **sizes)
    assert ptxsplice.diff(a, wrong).first.index == (5000,)


def test_plain_bytes_are_read_as_the_floats_that_were_stored():
    assert ptxsplice.diff(*(each(f, y=("u8", 1024)) for f in ALIKE["a reciprocal constant"]))


def test_a_branch_that_rounding_may_have_decided_is_refused():
    limit = np.float32(X[5] * np.float32(0.3))
    rough = np.float32(np.float16(limit))
    between = np.float32((limit + rough) / 2).view(np.uint32)
    step = f"mov.f32 %f1, %s; setp.gt.f32 %p0, %f2, 0f{between:08X};"
    step += " @%p0 bra over; neg.f32 %f1, %s; over:"
    with pytest.raises(ptxsplice.Unsupported, match="another way"):
        ptxsplice.diff(each(FINE + step), each(ROUGH + step))


def test_blocks_that_race_are_refused():
    body = "ld.global.f32 %f0, [%y]; add.f32 %f0, %f0, %s; st.global.f32 [%d1], %f0;"
    body = "st.global.f32 [%d1], %s;" + body.replace("[%y]", "[%y+1020]")
    with pytest.raises(ptxsplice.Unsupported, match="when it runs alone"):
        ptxsplice.diff(each(THIRD), plan(body))


def test_plans_must_share_their_inputs_and_an_output():
    with pytest.raises(ptxsplice.PtxspliceError, match="give x different contents"):
        ptxsplice.diff(each(THIRD), each(THIRD, x=X + 1))
    with pytest.raises(ptxsplice.PtxspliceError, match=r"y is f32\[256\] in A"):
        ptxsplice.diff(each(THIRD), each(THIRD, y=("f32", 512)))


def test_a_fault_is_the_report():
    report = ptxsplice.diff(each(THIRD), each(THIRD, grid=9))
    assert not report and "B does not run" in str(report) and "out-of-bounds" in report.fault


def test_the_command_on_a_product_with_too_short_a_loop(tmp_path):
    right = ROOT / "tests/cases/wgmma_bf16_transposed"
    assert cli("diff", right, right).stdout.startswith("equal\n")
    mlp = shutil.copytree(ROOT / "tests/cases/triton_mlp_f16", tmp_path / "<b>") / "plan.toml"
    mlp.write_text(mlp.read_text().replace("s32 = 96", "s32 = 64"))
    page = tmp_path / "diff.html"
    result = cli("diff", ROOT / "tests/cases/triton_mlp_f16", mlp, "--json", "--html", page)
    first = json.loads(result.stdout)["first"]
    assert (result.exit_code, first["output"], first["index"]) == (1, "y", [0, 0])
    assert {"buffer": "w2", "missed": [[[64, 95], [0, 0]]], "extra": []}.items() <= first["inputs"][
        [each["buffer"] for each in first["inputs"]].index("w2")
    ].items()
    assert page.read_text().count("data:image/png") == 3 and "<b>" not in page.read_text()
    assert cli("diff", mlp, mlp, "--html", mlp).exit_code == 2


@pytest.mark.parametrize(
    ("name", "message", "line"),
    [
        ("matmul", "c[0,0] misses a[0, 192..207] and b[192..207, 0]", 10),
        ("attn", "o[0,0] uses k[128..191, 0..63] and v[128..191, 0] twice", 20),
    ],
)
def test_the_external_pairs(name, message, line):
    a, b, bad = (shared("pairs", name, build) for build in ("a", "b", "bad"))
    assert ptxsplice.diff(a, b)
    first = ptxsplice.diff(a, bad).first
    assert (first.message, first.source.line) == (message, line)
