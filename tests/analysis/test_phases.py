import re
import runpy
from pathlib import Path

import pytest

from ptxsplice import ir
from ptxsplice.analysis.phases import find_phases, select
from ptxsplice.source import PtxspliceError
from tests.analysis.kernels import COMMIT, MMA, kernel, mma, wait, wgmma
from tests.support import shared

COMPILED = Path(__file__).parent / "compiled"
READ = "add.f16x2 %r0, %d0, %d0;"
GRID = [mma(0, 0, 0), mma(1, 0, 1), mma(2, 1, 0), mma(3, 1, 1)]
SECOND_STEP = [mma(0, 2, 2, 0), mma(1, 2, 3, 1), mma(2, 3, 2, 2), mma(3, 3, 3, 3)]


def outline(function, policy="dataflow"):
    """Each phase as `mma/chains MxNxK`."""
    return [
        f"{len(p.mma)}/{len(p.chains)} " + (f"{p.m}x{p.n}x{p.k}" if p.m else "-")
        for p in find_phases(function, policy)
    ]


def accumulators(*lines):
    return [[r.name for r in phase.accumulators] for phase in find_phases(kernel(*lines))]


CASES = {
    "no mma": (["ret;"], []),
    "a grid": (GRID + SECOND_STEP, ["8/4 32x16x16"]),
    "a missing tile": (GRID[:3], ["3/3 -"]),
    "a repeated tile": ([mma(0, 0, 0), mma(1, 0, 0)], ["2/2 -"]),
    "uneven chains": (GRID + SECOND_STEP[:3], ["7/4 -"]),
    "k in two orders": (
        [mma(0, 0, 0), mma(1, 1, 3), mma(0, 1, 1, 0), mma(1, 0, 2, 1)],
        ["4/2 16x16x16"],
    ),
    "loads and barriers between steps": (
        [*GRID, "bar.sync 0; ld.shared.b32 %b2, [tile];", *SECOND_STEP],
        ["8/4 32x16x16"],
    ),
    "a read ends a phase": ([*GRID, READ, *SECOND_STEP], ["4/4 32x16x8"] * 2),
    "so does use as a factor": (
        [mma(0, 0, 0), MMA + " {%d2, %d3}, {%d0, %d1}, {%b0}, {%z, %z};"],
        ["1/1 16x8x8"] * 2,
    ),
    "a register reused is no read": (
        [mma(0, 0, 0), mma(1, 1, 1, 0), "mov.b32 %d0, 0;", READ, mma(1, 2, 2, 1)],
        ["3/1 16x8x24"],
    ),
    "carriers": (
        [
            mma(0, 0, 0),
            "mov.b64 %rd0, {%d0, %d1}; mov.b64 {%r1, %r2}, %rd0;",
            "selp.b32 %d2, %r1, 0, %p0; @%p1 mov.b32 %d3, %r2;",
            mma(2, 1, 1, 1),
        ],
        ["2/1 16x8x16"],
    ),
    "peeled copies round a loop": (
        [mma(0, 0, 0), "L: @%p0 bra OUT;", mma(0, 1, 1, 0), "bra L; OUT:", mma(0, 2, 2, 0)],
        ["3/1 16x8x24"],
    ),
    "a tail laid out after the epilogue": (
        [mma(0, 0, 0), "@%p0 bra TAIL; END:", READ, "ret; TAIL:", mma(0, 1, 1, 0), "bra END;"],
        ["2/1 16x8x16"],
    ),
    "an early exit with its own epilogue": (
        [mma(0, 0, 0), "@%p0 bra MORE;", READ, "ret; MORE:", mma(0, 1, 1, 0)],
        ["2/1 16x8x16"],
    ),
    "guarded alternatives": (
        ["@%p0 " + mma(0, 0, 0), "@!%p0 " + mma(0, 1, 1), READ],
        ["2/1 16x8x8"],
    ),
    "a select between tiles loses neither": (
        [
            *GRID[:2],
            "selp.b32 %r1, %d0, %d2, %p0; mov.b32 %r2, %d1; @%p0 mov.b32 %r2, %d3;",
            "st.shared.v2.b32 [tile], {%r1, %r2};",
        ],
        ["2/2 16x16x8"],
    ),
    "an MLP's copies touch": (
        [
            *(mma(0, 0, 0), "max.f16x2 %a2, %d0, %z;", mma(1, 1, 1)),
            *(mma(0, 0, 2), "max.f16x2 %a2, %d0, %z;", mma(1, 1, 3, 1)),
        ],
        ["1/1 16x8x8"] * 4,
    ),
    "a tile that is never read stays in its phase": (
        [mma(0, 0, 0), "max.f16x2 %a2, %d0, %z;", mma(1, 1, 1), mma(0, 2, 2), READ],
        ["1/1 16x8x8", "2/2 -"],
    ),
    "another GEMM's results are read between steps": (
        [mma(0, 0, 0), "bar.sync 0;", mma(1, 1, 1), READ, mma(1, 2, 2, 1)],
        ["1/1 16x8x8", "2/1 16x8x16"],
    ),
    "unrelated loops": (
        ["A:", mma(0, 0, 0, 0), "@%p0 bra A; B:", mma(1, 1, 1, 1), "@%p0 bra B;"],
        ["1/1 16x8x8"] * 2,
    ),
    "unreachable code": ([mma(0, 0, 0), READ, "ret;", mma(1, 1, 1)], ["1/1 16x8x8"] * 2),
    "wgmma": ([wgmma(0, 0, 1, 0), wgmma(0, 2, 3), COMMIT, wait(0)], ["2/1 64x8x32"]),
    "wgmma that starts afresh": (
        [wgmma(0, 0, 1), COMMIT, wait(0), "setp.ne.b32 %p0, 0, 0;", wgmma(0, 2, 3, "%p0")],
        ["1/1 64x8x16"] * 2,
    ),
    "a tile that a second GEMM reads transposed": (
        [wgmma(0, 0, 1), COMMIT, wgmma(1, 2, 1).replace("0;", "1;"), COMMIT, wait(0)],
        ["1/1 64x8x16"] * 2,
    ),
    "sparse": (
        [
            "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
            " {%d0, %d1}, {%a0, %a1}, {%b0, %b1}, {%d0, %d1}, %r0, 0;"
        ]
        * 2,
        ["2/1 16x8x32"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_grouping(name):
    lines, expected = CASES[name]
    assert outline(kernel(*lines)) == expected


def test_the_adjacent_policy():
    function = kernel(
        *GRID, "ld.shared.b32 %b2, [tile];", *SECOND_STEP[:2], "L:", *SECOND_STEP[2:], "@%p0 bra L;"
    )
    assert outline(function, "adjacent") == ["4/4 32x16x8", "2/2 16x16x8", "2/2 16x16x8"]
    with pytest.raises(PtxspliceError, match="did you mean adjacent"):
        find_phases(function, "adjacnt")


def test_accumulators_come_in_the_order_that_chains_start():
    lines = mma(0, 0, 0), mma(1, 0, 1), mma(2, 1, 3, 1), mma(3, 1, 2, 0)
    assert accumulators(*lines) == [["%d6", "%d7", "%d4", "%d5"]]


def test_a_fork_keeps_both_results():
    (phase,) = find_phases(kernel(mma(0, 0, 0), mma(1, 1, 1, 0), mma(2, 1, 2, 0)))
    assert [r.name for r in phase.accumulators] == ["%d2", "%d3", "%d4", "%d5"]
    assert [[i.line for i in chain.mma] for chain in phase.chains] == [[7, 8], [9]]
    assert [[i.line for i in chain.steps] for chain in phase.chains] == [[7, 8], [7, 9]]


def test_a_result_survives_in_its_copy_when_its_registers_are_reused():
    lines = mma(0, 0, 0), "mov.b32 %r1, %d0; mov.b32 %r2, %d1;", mma(0, 0, 1)
    assert accumulators(*lines, "st.shared.v4.b32 [tile], {%r1, %r2, %d0, %d1};") == [
        ["%r1", "%r2", "%d0", "%d1"]
    ]


def test_tiles_follow_the_operands_not_the_order():
    (phase,) = find_phases(kernel(GRID[0], GRID[1], GRID[3], GRID[2]))
    assert [(c.row, c.column) for c in phase.chains] == [(0, 0), (0, 1), (1, 1), (1, 0)]


def test_a_scoped_name_is_another_register():
    inner = "{ .reg .b32 %d0; mov.b32 %d0, 1;" + READ + "}"
    assert outline(kernel(mma(0, 0, 0), inner, mma(0, 1, 1, 0))) == ["2/1 16x8x16"]


@pytest.mark.parametrize(
    ("line", "message"),
    [(MMA + " {%d0, %d1}, {%a0};", "takes 4 operands"), ("mma.sync %d0;", "no form")],
)
def test_a_malformed_mma_is_located(line, message):
    with pytest.raises(PtxspliceError, match=f":7:1: .*{message}"):
        find_phases(kernel(line))


def test_select():
    phases = find_phases(kernel(*[mma(0, 0, 0), READ] * 4))
    for text, numbers in {"all": "1234", "p2": "2", "P2..P4": "234", "P4, P1..P2": "124"}.items():
        assert "".join(phase.name[1:] for phase in select(phases, text)) == numbers
    for text, message in {"P5": r"P1\.\.P4", "P3..P2": "backwards", "x": "names no"}.items():
        with pytest.raises(PtxspliceError, match=message):
            select(phases, text)
    with pytest.raises(PtxspliceError, match="no mma"):
        select([], "all")


FROM_COMPILERS = {
    ("matmul_s8", None): ["8/4 32x16x64"],
    ("matmul_wgmma_unrolled", None): ["6/2 128x32x96"],
    ("mlp_three_copies", None): ["2/1 16x8x32"] * 6,
    ("attention", None): ["4/2 16x16x32", "4/4 16x32x16"],
    ("attention_wgmma_unrolled", None): ["2/1 64x16x32", "1/1 64x32x16"] * 3,
    ("wmma", "unrolled"): ["5/1 16x16x80"],
    ("wmma", "reloaded"): ["6/6 32x48x16"],
    ("wmma", "split"): ["2/2 -"],
    ("wmma", "either"): ["2/1 16x16x16"],
}


@pytest.mark.parametrize(("name", "entry"), FROM_COMPILERS)
def test_compiled_kernels_under_any_names_and_layout(name, entry):
    text = (COMPILED / f"{name}.ptx").read_text()
    renamed = re.sub(r"%(rd|rs|r|f|p)(?=[\d<])", r"my_\1_", re.sub("//.*", "", text))
    head, brace, body = renamed.partition("{")
    for variant in (text, head + brace + body.replace("\n", " "), renamed.replace(", ", ",\n")):
        function = ir.select_function(ir.parse(variant), entry)
        assert outline(function) == FROM_COMPILERS[name, entry]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("cutlass_f16_f32acc", ["16/8 32x32x32"]),
        ("triton_matmul_f16", ["16/8 32x32x32"]),
        ("triton_addmm_tf32", ["16/4 32x16x32"]),
        ("triton_attn_causal_f16", ["16/4 16x32x64", "16/8 16x64x32"]),
        ("triton_mlp_f16", ["16/4 16x32x64", "16/8 16x64x32"]),
        ("wgmma_attn_f16", ["4/1 64x64x64"] * 2),
        ("wgmma_bmm_f16", ["2/1 64x64x32"]),
        ("wmma_f16", ["8/4 32x32x32"]),
    ],
)
def test_shared_cases(case, expected):
    assert outline(ir.open_function(shared("cases", case, "kernel.ptx"))) == expected


def test_swin_agrees_with_the_reference_recipe():
    recipe = runpy.run_path(shared("reference", "swin_enc3_recipe.py"))
    path = shared("cases", "swin_fp8", "kernel.ptx")
    expected = [
        (first, last + 3, len(mma), [r for tile in recipe["accumulators"](mma) for r in tile])
        for first, last, mma in recipe["phases"](path.read_text().split("\n"))
    ]
    assert (len(expected), sum(row[2] for row in expected)) == (48, 936)
    function = ir.open_function(path)
    for policy in ("dataflow", "adjacent"):
        assert expected == [
            (p.first_line, p.last_line, len(p.mma), [r.name for r in p.accumulators])
            for p in find_phases(function, policy)
        ]
