"""Each statement that `phases` makes, on kernels for which the plain guess is wrong."""

import json
import tomllib

import pytest

from ptxsplice import ir
from ptxsplice.analysis.phases import find_phases
from ptxsplice.explain import explain_phases
from ptxsplice.explain import text as terminal
from tests.analysis.kernels import COMMIT, kernel, mma, text, wait, wgmma
from tests.support import shared

POINTERS = {"params": ", ".join(f".param .u64 p{n}" for n in range(4))}
LOADED = " ".join(f"ld.param.u64 %rd{10 + n}, [p{n}];" for n in range(4)) + "mov.b32 %z, 0;"
TENSOR_COPY = "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"


def phases(*lines, **options):
    return explain_phases(kernel(LOADED, *lines, **POINTERS | options)).to_json()["phases"]


def words(*lines, **options):
    report = explain_phases(kernel(LOADED, *lines, **POINTERS | options))
    return "\n".join(terminal.paragraphs(report))


START = "mov.b32 %r1, 0; mov.b32 %d0, 0; mov.b32 %d1, 0;"
STEP, NEXT = mma(0, 0, 0, 0), "add.s32 %r1, %r1, 1;"
BOTTOM = f"{NEXT} setp.lt.s32 %p0, %r1, 6; @%p0 bra L;"
SOMETIMES = "setp.ne.s32 %p1, %r1, 2;"


@pytest.mark.parametrize(
    ("body", "passes", "k"),
    [
        (f"L: {STEP} {BOTTOM}", 6, 48),
        (f"L: setp.ge.s32 %p0, %r1, 6; @%p0 bra E; {STEP} {NEXT} bra L; E:", 6, 48),
        (f"L: {STEP} setp.ge.s32 %p0, %r1, 6; @%p0 bra E; {NEXT} bra L; E:", 7, 56),
        (f"L: {SOMETIMES} @%p1 {STEP} {BOTTOM}", 6, None),
        (f"L: {SOMETIMES} @%p1 bra S; {STEP} S: {BOTTOM}", 6, None),
        (f"L: {SOMETIMES} selp.b32 %d0, %d0, 0, %p1; {STEP} {BOTTOM}", 6, None),
        (f"L: {STEP} {SOMETIMES} @%p1 mov.b32 %d0, 0; {BOTTOM}", 6, None),
        (f"O: mov.b32 %r1, 0; L: {STEP} {BOTTOM} @%p2 bra O;", 6, None),
    ],
)
def test_the_whole_k_is_given_only_where_it_is_proved(body, passes, k):
    loop = phases(START, body)[0]["loop"]
    assert (loop["passes"], loop["k"]) == (passes, k)


def test_mma_that_may_not_run_are_counted():
    assert phases(mma(0, 0, 0), "@%p0 " + mma(0, 1, 1, 0))[0]["conditional"] == 1
    assert phases(mma(0, 0, 0), mma(0, 1, 1, 0))[0]["conditional"] == 0


@pytest.mark.parametrize(
    ("making", "said", "parameters"),
    [
        ("cvt.rn.f16x2.f32 %r2, 1.0, 2.0; selp.b32 %b0, %r2, %r1, %p0;", "a constant\n", [1]),
        ("selp.b32 %r2, 7, %r1, %p0; cvt.rn.f16x2.f32 %b0, %r2, %r2;", "a constant\n", [1]),
        ("mov.b32 %r2, %laneid; selp.b32 %b0, %r2, %r1, %p0;", "constants and indices", [1]),
        ("mov.b32 %b0, %r1; @%p0 neg.f16x2 %b0, %r1;", "computed from global", [1]),
        ("prmt.b32 %b0, %r1, %r1, 0x1032;", "converted from global", [1]),
        ("add.f16x2 %b0, %r1, %r1;", "computed from global", []),
    ],
)
def test_every_way_to_an_operand_is_told(making, said, parameters):
    lines = "ld.global.b32 %r1, [%rd11];", making, mma(0, 0, 0)
    assert f"B       {said}" in words(*lines) or f"          {said}" in words(*lines)
    assert phases(*lines)[0]["parameters"]["b"] == parameters


@pytest.mark.parametrize(
    ("address", "parameters"),
    [
        ("cvta.to.global.u64 %rd1, %rd11; add.s64 %rd1, %rd1, %rd12;", [1]),
        ("add.s64 %rd1, %rd11, %rd12;", []),
        ("selp.b64 %rd1, %rd11, %rd12, %p0;", [1, 2]),
        ("ld.global.u64 %rd1, [%rd13];", [3]),
        ("ld.global.u64 %rd2, [%rd13]; add.s64 %rd1, %rd2, %rd10;", [0]),
        ("mov.b64 %rd1, %rd11; L: add.s64 %rd1, %rd1, 4; @%p0 bra L;", [1]),
    ],
)
def test_an_address_is_traced_to_its_parameter(address, parameters):
    [phase] = phases(address, "ld.global.b32 %b0, [%rd1];", mma(0, 0, 0))
    assert phase["parameters"]["b"] == parameters


def described(number, offset):
    return (
        f"mov.u32 %r9, tile; add.u32 %r9, %r9, {offset}; bfe.u32 %r9, %r9, 4, 14;"
        f"cvt.u64.u32 %rd{number}, %r9;"
    )


def tensor_map(parameter, offset):
    """Built in the tile's first bytes, as Triton does, and copied to a scratch buffer."""
    return (
        "st.shared.b32 [tile], %z;"
        f"tensormap.replace.tile.global_address.shared::cta.b1024.b64 [tile], %rd{10 + parameter};"
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
        f"[%rd13+{offset}], [tile], 128; add.s64 %rd{5 + parameter}, %rd13, {offset};"
    )


SPECIALISED = (
    tensor_map(0, 128) + tensor_map(1, 0),
    "mov.u32 %r1, %tid.x; setp.lt.u32 %p0, %r1, 128; @%p0 bra PRODUCER;",
    "setmaxnreg.inc.sync.aligned.u32 232;" + described(0, 0) + described(1, 2048 + 512),
    wgmma(0, 0, 1, 0) + COMMIT + wait(0),
    "st.global.b32 [%rd12], %d0; ret;",
    "PRODUCER: setmaxnreg.dec.sync.aligned.u32 40;",
    "mbarrier.expect_tx.shared.b64 [other], 4096;",
    f"{TENSOR_COPY} [tile], [%rd5, {{%z}}], [other];",
    f"{TENSOR_COPY} [tile+2048], [%rd6, {{%z}}], [other];",
)


def test_origins_follow_tensor_maps_to_another_warp_group():
    [phase] = phases(*SPECIALISED, directives=".reqntid 256")
    assert phase["parameters"] == {"a": [0], "b": [1]}
    assert phase["epilogue"]["work"].keys() == {"stores", "waits", "branches"}
    said = words(*SPECIALISED, directives=".reqntid 256")
    assert "from parameter 0 by a tensor map\n" in said
    assert "On paths with no phase, lines 13..16: 1 barrier, 2 copies" in said


def test_a_map_that_cannot_be_found_has_no_parameter():
    lines = [line.replace("[%rd5,", "[%rd4,") for line in SPECIALISED]
    lines.insert(1, "ld.global.u32 %r7, [%rd12]; mad.wide.u32 %rd4, %r7, 128, %rd13;")
    assert phases(*lines, directives=".reqntid 256")[0]["parameters"] == {"a": [], "b": [1]}


RING = """mov.u32 %r1, %tid.x; mov.u32 %r2, 0; mov.u32 %r8, tile;
shl.b32 %r3, %r1, 4; and.b32 %r4, %r3, 384; shr.u32 %r4, %r4, 3; xor.b32 %r3, %r3, %r4;
L: rem.u32 %r5, %r2, 3; mad.lo.u32 %r6, %r5, 512, %r8; add.u32 %r6, %r6, %r3;
cp.async.cg.shared.global [%r6], [%rd10], 16; cp.async.cg.shared.global [%r6+1536], [%rd11], 16;
bar.sync 0; ld.shared.v2.b32 {%a0, %a1}, [%r6]; ld.shared.b32 %b0, [%r6+1536];"""


@pytest.mark.parametrize("directives", [".reqntid 32", ".maxntid 32"])
def test_a_swizzled_ring_of_stages(directives):
    end = "add.u32 %r2, %r2, 1; @%p0 bra L;"
    [phase] = phases(RING, mma(0, 0, 0), end, directives=directives)
    assert phase["parameters"] == {"a": [0], "b": [1]}


def test_an_origin_that_is_not_known_is_said_to_be_so():
    stores = "ld.global.b32 %r1, [%rd10]; st.shared.b32 [tile], %r1; ld.global.b32 %r2, [%rd11];"
    use = "ld.shared.b32 %b0, [tile];", mma(0, 0, 0)
    assert "what is stored there is not known" in words(*use)
    scattered = stores, "st.shared.b32 [%r2], %r2;", *use
    assert "an address is not known" in words(*scattered)
    assert phases(*scattered)[0]["parameters"]["b"] == []


@pytest.mark.parametrize(("second", "count"), [("%rd12", 2), ("%rd11+64", 1)])
def test_gemms_that_share_a_are_told_apart_by_their_b(second, count):
    loads = "ld.global.v2.b32 {%a0, %a1}, [%rd10]; ld.global.b32 %r1, [%rd13];"
    loads += f"ld.global.b32 %b0, [%rd11]; ld.global.b32 %b1, [{second}];"
    function = kernel(LOADED, loads, mma(0, 0, 0), mma(1, 0, 1), **POINTERS)
    assert (len(find_phases(function)), len(find_phases(function, "joined"))) == (count, 1)


@pytest.mark.parametrize(("file", "count"), [("k.py", 4), ("k.cu", 1)])
def test_and_in_python_by_their_calls(file, count):
    steps = [(0, 0, 0), (1, 0, 1), (0, 1, 2, 0), (1, 1, 3, 1)]
    source = text(*(f".loc 1 {5 + step[0]} 0\n{mma(*step)}" for step in steps))
    assert len(find_phases(ir.parse(f'{source}.file 1 "{file}"').entries[0])) == count


def test_the_page_grows_linearly_with_a_residual_stream(tmp_path):
    def size(count):
        step = mma(0, 0, 0, 0), "xor.b32 %a0, %a0, %d1; add.u32 %d0, %d0, %a0;"
        explain_phases(kernel(*step * count)).write_html(tmp_path / "k.html")
        return (tmp_path / "k.html").stat().st_size

    assert size(80) < 4 * size(20)


@pytest.mark.parametrize(
    "name",
    ["cluster", "pointer_table", "shared_operand", "tma_attn", "tma_host", "tma_matmul", "tma_ws"],
)
def test_hopper_kernels_give_their_truth(name):
    case = shared("hopper", name)
    plan = tomllib.loads((case / "plan.toml").read_text())

    def parameters(buffers):
        def leads_to(argument):
            table = plan["buffers"].get(argument, {}).get("pointers", {}).values()
            return {argument, plan.get("tensor_maps", {}).get(argument, {}).get("buffer"), *table}

        arguments = enumerate(plan["launch"][0]["args"])
        return [n for n, a in arguments if isinstance(a, str) and leads_to(a) & set(buffers)]

    dots = json.loads((case / "truth.json").read_text())["dots"]
    truth = {dot["line"]: {role: parameters(dot[role]) for role in "ab"} for dot in dots}
    found = explain_phases(case / "kernel.ptx").to_json()["phases"]
    assert {phase["source"]["line"] for phase in found} == truth.keys()
    assert all(phase["parameters"] == truth[phase["source"]["line"]] for phase in found)
