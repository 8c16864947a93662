"""What lifted code looks like, and where it must not be the obvious C++."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptxsplice import Unsupported, ir, support_header
from ptxsplice.lift.indices import best_loops
from ptxsplice.lift.source_file import kernel_source
from ptxsplice.lift.tokens import count_tokens
from tests.lift.support import spliced, standalone
from tests.rewrite.kernels import TANGLE, kernel, line_of, words
from tests.support import ROOT, shared, shared_names

SWIN = ROOT / "layers/swin_block/kernel.ptx"


def lifted(body, declarations="", language="cuda"):
    return kernel_source(kernel(body, declarations).entries[0], language)


def tokens_per_instruction(paths):
    functions = [ir.open_function(path, None) for path in paths]
    texts = [kernel_source(function) for function in functions]
    for text in texts:
        statements = re.split("[;{}]", re.sub("//.*", "", text))
        assert max(map(count_tokens, statements)) <= 80
        assert not re.search(r"\b(asm|goto)\b|#define", text)
    return sum(map(count_tokens, texts)) / sum(len(f.body.instructions) for f in functions)


def test_the_size_of_our_own_layer():
    assert tokens_per_instruction([SWIN]) <= 1.2


def test_the_size_of_external_kernels():
    assert tokens_per_instruction([shared("cases/swin_fp8/kernel.ptx")]) <= 1.0
    names = shared_names("cases", "triton_*")
    assert tokens_per_instruction([shared("cases", name, "kernel.ptx") for name in names]) <= 4.0


def test_a_layer_reads_like_its_source():
    text = kernel_source(ir.open_function(SWIN, None))
    assert re.findall(r"// (P\d): ", text) == re.findall(r"gemm\((P\d)_d", text)
    assert text.count("gemm(") == 6 and text.count("load_tile(") == 12
    assert text.count("-2.3022082f") == 1 and "f16x1(-100.0f)" in text
    assert "const f16x2* input0;" in text and "f16x2* output8;" in text
    assert max(map(len, text.splitlines())) <= 100


def test_names_and_comments_come_from_the_source(tmp_path):
    (tmp_path / "k.py").write_text("x = load()\nshifted = x * x  # */ \\\n")
    module = kernel(
        "ld.global.f32 %f0, [%rd1];\n.loc 1 2 0\nmul.f32 %f1, %f0, %f0;\n"
        "st.global.f32 [%rd1], %f1; st.global.f32 [%rd1+12], %f1; bar.sync 0;"
        "st.global.f32 [%rd1+4], %f1;",
        '.file 1 "k.py"',
    )
    (tmp_path / "k.ptx").write_text(module.text)
    text = kernel_source(ir.open_function(tmp_path / "k.ptx", None))
    assert "// k.py:2: shifted = x * x # *\n    float shifted = " in text


LOAD = "ld.global.v2.b32 {%r1, %r2}, [%rd1]; "
STORE = " st.global.b32 [%rd1], %r3;"
TRAPS = {
    "shl.b32 %r3, 1, %r1;": "shift_left(",
    "and.b32 %r1, %r1, 31; shl.b32 %r3, %r2, %r1;": " << ",
    "div.s32 %r3, %r1, %r2;": "divide(",
    "div.s32 %r3, %r1, -1;": "divide(",
    "div.u32 %r3, %r1, 7;": " / 7",
    "shr.s32 %r4, %r1, 31; shr.u32 %r4, %r4, 26;"
    "add.s32 %r4, %r1, %r4; shr.s32 %r3, %r4, 6;": " / 64",
    "mul.f32 %r3, %r1, 0f3F800000;": "multiply(",
    "mul.f32 %r3, %r1, 0f40400000;": " * 3.0f",
    "sub.f32 %r3, %r1, 0f00000000;": "subtract(",
    "add.f32 %r3, 0f7F800000, 0fFF800000;": "add(",
    "setp.gt.u32 %p0, %r1, 5; selp.f32 %r4, %r2, 0fBF800000, %p0;"
    "mul.f32 %r3, %r4, %r1;": "multiply(",
    "max.f32 %r3, %r1, %r1;": "maximum(",
    "fma.rn.ftz.f32 %r3, %r1, %r2, %r1;": "multiply_add<ftz>(",
    "div.full.f32 %r3, %r1, %r2;": "divide<full>(",
    "setp.ne.f32 %p0, %r1, %r2; selp.b32 %r3, 7, 9, %p0;": "less_or_greater(",
    "dp4a.u32.u32 %r3, %r1, %r2, 5;": "dot_bytes(",
    "dp2a.lo.u32.u32 %r3, %r1, %r2, 5;": "PTX(dp2a.lo.u32.u32).get<u32>(",
}


@pytest.mark.parametrize("code", TRAPS)
def test_operators_only_where_they_give_the_same_bits(code):
    assert TRAPS[code] in lifted(LOAD + code + STORE)


def test_a_shuffle_stays_out_of_a_choice():
    shuffle = "shfl.sync.bfly.b32 %r4, %r1, 1, 31, -1; setp.gt.u32 %p0, %r2, 9;"
    text = lifted(f"{LOAD}{shuffle} selp.b32 %r3, %r4, %r2, %p0;{STORE}")
    assert re.search(r"= shuffle_xor\(.*;\n", text) and not re.search(r"\?.*shuffle", text)


def test_stores_pass_each_other_only_where_they_are_proved_apart():
    def stores(second):
        pairs = (
            f"st.global.b32 [%rd1+{8 * n}], %r1; st.global.u16 [{second}+{8 * n + 4}], %r2;"
            for n in range(4)
        )
        return lifted(LOAD + "ld.global.u64 %rd2, [%rd1+8];" + "".join(pairs)).count("store(")

    assert (stores("%rd1"), stores("%rd2")) == (2, 8)


def test_loops_and_branches_need_no_goto():
    text = lifted(
        f"""{LOAD} mov.u32 %r4, 0; mov.u32 %r3, 0;
        TOP: setp.lt.u32 %p0, %r1, %r3; @%p0 bra ELSE;
        atom.global.add.u32 %r5, [%rd1+4], 1; bra JOIN;
        ELSE: atom.global.max.u32 %r5, [%rd1+8], %r2;
        JOIN: add.u32 %r3, %r3, %r5; add.u32 %r4, %r4, 1; setp.lt.u32 %p1, %r4, 5; @%p1 bra TOP;
        {STORE}"""
    )
    assert re.search(r"for \(u32 (\w+) = 0; \1 < 5; \+\+\1\) \{", text)
    assert "} else {" in text and "goto" not in text


REFUSED = {
    ".reg .b128 wide; mov.b128 wide, {%rd0, %rd1}; // here": "128-bit",
    "alloca.u64 %rd2, 16; // here": "stack frame",
}


@pytest.mark.parametrize("code", REFUSED)
def test_what_cannot_be_exact_is_refused_at_its_line(code):
    module = kernel(f"{LOAD}\n{code}\n{STORE}")
    with pytest.raises(Unsupported, match=REFUSED[code]) as caught:
        kernel_source(module.entries[0])
    assert f":{line_of(module, '// here')}:" in caught.value.location


@pytest.mark.parametrize("case", ["wgmma_e4m3", "cuda_pipeline"])
def test_hip_refuses_what_has_no_meaning_on_amd(case):
    function = ir.open_function(ROOT / "tests/cases" / case / "kernel.ptx", None)
    with pytest.raises(Unsupported, match="has no HIP form") as caught:
        kernel_source(function, "hip")
    assert caught.value.location


def test_the_manual_names_only_what_the_header_has():
    page = (ROOT / "docs/reference/support-header.md").read_text()
    tables = "\n".join(line.split("|")[1] for line in page.splitlines() if line.startswith("| `"))
    names = set(re.findall(r"`([a-z]\w+)", tables))
    built = {name for name in names if re.search(rf"\b{name}\b", support_header())}
    assert len(names) > 80 and names == built


ODD = {
    "a parameter's address in 32 bits": lambda: kernel(
        """mov.b32 %r1, table; cvt.u64.u32 %rd2, %r1; cvta.param.u64 %rd2, %rd2;
        ld.u32 %r2, [%rd2+4]; and.b32 %r3, %r0, 12; add.s32 %r1, %r1, %r3; cvt.u64.u32 %rd2, %r1;
        cvta.param.u64 %rd2, %rd2; ld.u32 %r3, [%rd2]; ld.param.u32 %r4, [%r1];
        mov.b64 %rd3, table; cvta.param.u64 %rd3, %rd3; ld.u32 %r5, [%rd3+8];
        st.global.v4.u32 [%rd1], {%r2, %r3, %r4, %r5};"""
    ),
    "a merge that turns out constant": lambda: kernel(
        """mov.u32 %r1, 1; setp.ne.s32 %p0, %r1, 1; @%p0 bra OTHER; bra.uni SAME;
        SAME: mov.u32 %r2, 7; mov.u32 %r4, 5; bra.uni JOIN;
        OTHER: mov.u32 %r2, %r0; mov.u32 %r4, %tid.y; bra.uni JOIN;
        JOIN: add.s32 %r3, %r2, %r4; add.s32 %r3, %r3, %r0; st.global.u32 [%rd1], %r3;"""
    ),
    "a tangle": lambda: ir.load(TANGLE),
    "variables whose names C++ lacks": lambda: kernel(
        "ld.global.u32 %r1, [$x]; ld.const.u16 %r2, [gemm+2]; add.u32 %r3, %r1, %r2;" + STORE,
        ".global .u32 $x = 7; .const .u16 gemm[2] = {1, 2};",
    ),
    "a parameter at a run-time offset": lambda: kernel(
        f"{LOAD} and.b32 %r1, %r1, 12; mov.b64 %rd2, table; cvt.u64.u32 %rd3, %r1;"
        f"add.u64 %rd2, %rd2, %rd3; ld.param.u32 %r3, [%rd2];{STORE}"
    ),
    "selectors and a register that nothing wrote": lambda: kernel(
        f"{LOAD} vadd.u32.u32.u32 %r4, %r1.h1, %r2.b0; and.b32 %r9, %r9, 0; or.b32 %r3, %r4, %r9;"
        + STORE
    ),
}


@pytest.mark.nvrtc
@pytest.mark.parametrize("name", ODD)
def test_odd_corners_keep_their_bits(name):
    module = ODD[name]()
    assert words(standalone(module.entries[0])) == words(module)


@given(
    radices=st.lists(st.integers(2, 4), min_size=1, max_size=3),
    strides=st.lists(st.integers(-300, 300), min_size=3, max_size=3),
    noise=st.lists(st.integers(0, 63), max_size=2),
    skipped=st.integers(0, 1),
)
def test_an_index_gives_its_sequence(radices, strides, noise, skipped):
    digits = np.indices(radices).reshape(len(radices), -1)
    numbers = [int(each) for each in 1000 + np.array(strides[: len(radices)]) @ digits]
    for place in noise:
        numbers[place % len(numbers)] += 5
    numbers = tuple(numbers[skipped * (len(numbers) > 2) :])
    loops = best_loops([numbers], len(numbers))
    assert loops or noise or skipped
    if loops:
        terms, constant = loops.terms(numbers)
        formula = "".join(f" {'-+'[not negative]} {text}" for text, negative in terms)
        names = {"pick": lambda at, *table: table[at]}
        assert numbers == tuple(
            eval(
                f"{constant}{formula}".replace("/", "//"),
                names | dict(zip("ijk", at, strict=False)),
            )
            for at in np.ndindex(*loops.lengths)
        )


ASSERTING = """setp.le.u32 %p0, %r0, 99; @%p0 bra FINE;
{ .param .b64 a, b, d, e; .param .b32 c; st.param.b64 [a], 0; st.param.b64 [b], 0;
st.param.b32 [c], 7; st.param.b64 [d], 0; st.param.b64 [e], 1; call __assertfail, (a, b, c, d, e); }
FINE: st.global.u32 [%rd1], %r0;"""
ASSERTFAIL = """.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c,
.param .b64 d, .param .b64 e) {};"""


@pytest.mark.nvrtc
@pytest.mark.parametrize("attribute", ["", ".noreturn"])
@pytest.mark.parametrize("inline", [False, True])
def test_an_assertion_is_lifted_however_its_function_is_declared(attribute, inline, tmp_path):
    module = kernel(ASSERTING, ASSERTFAIL.format(attribute))
    assert words(spliced(module.entries[0], "body", tmp_path, inline=inline)) == words(module)
