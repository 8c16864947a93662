"""The one meaning of integer instructions, held to the emulator; and what is built on it."""

import random
import re
import shutil
import subprocess

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.analysis import intervals
from ptxsplice.callee.expressions import statements
from ptxsplice.ir.meaning import meaning
from ptxsplice.isa import integers, names
from ptxsplice.isa.expressions import evaluate
from ptxsplice.plan import Buffer, Launch, Plan
from ptxsplice.session import run
from tests.isa.forms import alternatives
from tests.support import HEADER

# Sources are p, h, r or d and a digit; results are P, H, R and D, or Q beside P. # is a constant.
FORMS = """
<add|sub|min|max|div|rem|mul.lo|mul.hi>.<s16 H, h0, h1|u16 H, h0, h1|s32 R, r0, r1|u32 R, r0, #>
<add|sub|min|max|div|rem|mul.lo|mul.hi>.<s64 D, d0, d1|u64 D, d0, d1|u32 R, r0, r1>
<add.sat|sub.sat|min.relu|max.relu|mul24.lo|mul24.hi>.s32 R, r0, r1
mul24.<lo|hi>.u32 R, r0, r1
mul.wide.<s16 R, h0, h1|u16 R, h0, #|s32 D, r0, #|u32 D, r0, r1>
mad.wide.<s16 R, h0, h1, r2|s32 D, r0, r1, d2|u32 D, r0, #, d2>
<mad.lo|mad.hi|mad24.lo|mad24.hi|sad>.<s32|u32> R, r0, r1, r2
<neg|abs>.<s16 H, h0|s32 R, r0|s64 D, d0>
<not|cnot|mov>.<b16 H, h0|b32 R, r0|b64 D, d0>
<and|or|xor>.<pred P, p0, p1|b16 H, h0, #|b32 R, r0, r1|b64 D, d0, d1>
<not|mov>.pred P, p0
<shl.b|shr.b|shr.u|shr.s><16 H, h0|32 R, r0|64 D, d0>, <r1|#>
shf.<l|r>.<clamp|wrap>.b32 R, r0, r1, r2
bfe.<u32 R, r0|s32 R, r0|u64 D, d0|s64 D, d0>, <r1, r2|5, 9|24, 16|3, 0>
bfi.<b32 R, r0, r1|b64 D, d0, d1>, <r2, r3|28, 8>
<popc|clz>.<b32 R, r0|b64 R, d0>
brev.<b32 R, r0|b64 D, d0>
bfind<|.shiftamt>.<u32 R, r0|s32 R, r0|u64 R, d0|s64 R, d0>
szext.<clamp|wrap>.<u32|s32> R, r0, r1
bmsk.<clamp|wrap>.b32 R, r0, r1
lop3.b32 R, r0, r1, r2, <0|1|0x1b|0x80|0x96|0xca|0xe8|0xff>
lop3.<and|or>.b32 R¦P, r0, r1, r2, 0x80, p0
prmt.b32 R, r0, r1, <0x3210|0x7531|0x88c4|0xfb90>
selp.<b16 H, h0, #|s32 R, r0, r1|f32 R, r0, 0f3F800000|u64 D, d0, d1>, p0
slct.<b32.s32 R, r0, r1|u64.s32 D, d0, d1>, r2
setp.<eq|ne|lt|le|gt|ge>.<s16 P, h0, h1|u32 P, r0, r1|s32 P¦Q, r0, #|s64 P, d0, d1>
setp.<lo|ls|hi|hs>.u64 P, d0, d1
setp.lt.<and|or|xor>.s32 P¦Q, r0, r1, <p0|!p0>
set.<lt|ne.and>.<u32|s32>.s32 R, r0, r1<|, p0>
cvt.<u8|s8|u16|s16>.<u8|s8|u16|s16|u32|s32> <H|R|D>, r0
cvt.<u32|s32>.<s8|u16|s32|s64|u64> <R|D>, d0
cvt.<u64|s64>.<u8|s16|u32|s32> D, r0
cvt.sat.<u8|s8|u16|s16|u32>.<s32|s64> R, d0
cvt.sat.<s32.u32 R, r0|u64.s64 D, d0|s64.u64 D, d0>
mov.<b32 R, {h0, h1}|b64 D, {r0, #}|b64 D, {h0, h1, h2, h3}|b32 {H, _}, r0|b64 {_, R}, d0>
"""
THREADS = 96
EDGES = [0, 1, 2, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256, -1, -9, 1 << 15, 1 << 31, 1 << 63]
RESULTS = {"P": "pred", "Q": "pred", "H": "b16", "R": "b32", "D": "b64"}


def number(rng):
    near = rng.choice(EDGES) - rng.choice((0, 0, 1))
    return rng.choice((near, near, rng.getrandbits(64), rng.getrandbits(12))) % (1 << 64)


def instructions(line):
    rng = random.Random(line)
    for text in alternatives(line):
        if text.startswith("set.") and ("and" in text) != ("p0" in text):
            continue
        yield re.sub("#", lambda _: str(rng.choice([1, 5, 31, 40, -3])), text.replace("¦", "|"))


def kernel(texts):
    """Each thread reads four words, and stores the results of each instruction in turn."""
    lines = [
        ".visible .entry k(.param .u64 given, .param .u64 found) {",
        ".reg .pred p<4>, P, Q; .reg .b16 h<4>, H; .reg .b32 r<4>, R, t; .reg .b64 d<4>, D, a, x;",
        "mov.u32 t, %tid.x; ld.param.u64 a, [given]; mad.wide.u32 a, t, 32, a;",
    ]
    for n in range(4):
        lines.append(f"ld.global.u64 d{n}, [a+{8 * n}]; ld.global.u32 r{n}, [a+{8 * n}];")
        lines.append(f"ld.global.u16 h{n}, [a+{8 * n}]; and.b32 R, r{n}, 1;")
        lines.append(f"setp.ne.u32 p{n}, R, 0;")
    lines.append(f"ld.param.u64 a, [found]; mad.wide.u32 a, t, {16 * len(texts)}, a;")
    for n, text in enumerate(texts):
        lines.append(f"{text}; // tested")
        for slot, name in enumerate(re.findall(r"\b[PQHRD]\b", text)):
            held, type = ("x", "b64") if RESULTS[name] == "pred" else (name, RESULTS[name])
            lines += [f"selp.b64 x, 1, 0, {name};"] * (held == "x")
            lines.append(f"st.global.{type} [a+{16 * n + 8 * slot}], {held};")
    module = ir.parse(HEADER + "\n".join(lines) + "\n}\n")
    text = module.text.split("\n")
    body = module.functions["k"].body
    return module, [each for each in body.instructions if "tested" in text[each.line - 1]]


def inputs(seed):
    rng = random.Random(seed)
    return [[number(rng) for _ in range(4)] for _ in range(THREADS)]


def value_in(row):
    return lambda register: row[int(register.name[1])]


LINES = FORMS.strip().split("\n")


@pytest.mark.parametrize("line", LINES)
def test_the_emulator_gives_what_the_primitives_do(line):
    module, tested = kernel(list(instructions(line)))
    rows = inputs(line)
    buffers = [
        Buffer("given", "u64", (THREADS, 4), data=np.array(rows, np.uint64)),
        Buffer("found", "u64", (THREADS, len(tested), 2), output=True),
    ]
    found = run(Plan(module, buffers, [Launch("k", 1, THREADS, ["given", "found"])]))["found"]
    for place, instruction in enumerate(tested):
        results = meaning(instruction)
        assert results, instruction.span.text
        for slot, expression in enumerate(results.values()):
            expected = [evaluate(expression, value_in(row)) for row in rows]
            assert found[:, place, slot].tolist() == expected, instruction.span.text


def test_the_forms_cover_all_that_is_lowered():
    used = {each.operation.name for line in LINES for each in kernel(list(instructions(line)))[1]}
    assert used == set(integers._LOWERINGS) <= set(names())


@pytest.mark.parametrize("line", LINES)
def test_bounds_hold_every_value(line):
    rng = random.Random(line)
    for instruction in kernel(list(instructions(line)))[1]:
        for expression in meaning(instruction).values():
            for _ in range(12):
                low, spans = [number(rng) for _ in range(4)], rng.choices((0, 1, 40, 1 << 20), k=4)
                bounds = [intervals.interval(a, a + n) for a, n in zip(low, spans, strict=True)]
                found = intervals.of_expression(
                    expression, lambda leaf, bounds=bounds: value_in(bounds)(leaf.source)
                )
                found = intervals.view(found, expression.bits, False)
                row = [rng.choice((b.low, b.high, rng.randint(b.low, b.high))) for b in bounds]
                value = evaluate(expression, value_in(row))
                assert found.low <= value <= found.high, instruction.span.text
                assert not value & ~found.ones, instruction.span.text


def test_cpp_gives_what_the_primitives_do(tmp_path):
    if not (compiler := shutil.which("clang") or shutil.which("g++")):
        pytest.skip("no C++ compiler")
    rows, functions, expected = inputs(0)[:24], [], []
    for line in LINES:
        module, tested = kernel(list(instructions(line)))
        registers = module.functions["k"].body.registers
        words = {each: f"row[{each.name[1:]}]" for each in registers}
        for expression in (e for each in tested for e in meaning(each).values()):
            if code := statements(expression, words):
                functions.append(f"[](const u64 *row) -> u64 {{ {' '.join(code)} }}")
                expected += (evaluate(expression, value_in(row)) for row in rows)
    table = ", ".join("{" + ", ".join(f"{word}ull" for word in row) + "}" for row in rows)
    (tmp_path / "main.cpp").write_text(
        "#include <stdio.h>\n"
        "using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned;\n"
        "using u64 = unsigned long long; using i64 = long long;\n"
        f"const u64 rows[][4] = {{{table}}};\n"
        f"u64 (*functions[])(const u64 *) = {{{', '.join(functions)}}};\n"
        'int main() { for (auto f : functions) for (auto row : rows) printf("%llu ", f(row)); }'
    )
    subprocess.run([compiler, "-std=c++17", "-w", "main.cpp", "-o", "m"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "m"], capture_output=True, check=True).stdout
    assert len(functions) > 300 and list(map(int, printed.split())) == expected
