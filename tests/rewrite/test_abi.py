import json
import re

import pytest

from ptxsplice import ir
from ptxsplice.analysis.flow import flow
from ptxsplice.recipe.direct import cut
from ptxsplice.rewrite import report
from ptxsplice.rewrite.abi import abi
from ptxsplice.rewrite.legality import Legality
from ptxsplice.source import PtxspliceError
from tests.rewrite.kernels import TANGLE, between, kernel, line_of, words
from tests.support import cli, shared

MMA = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16"
TWO_PHASES = f"""
ld.global.v4.u32 {{%r1, %r2, %r3, %r4}}, [%rd1];
mov.u32 %r5, 0;
{MMA} {{%r6, %r7}}, {{%r1, %r2}}, {{%r3}}, {{%r5, %r5}};
neg.f16x2 %r8, %r6;
shl.b32 %r9, %r0, 4;
{MMA} {{%r10, %r11}}, {{%r8, %r7}}, {{%r4}}, {{%r5, %r5}};
st.global.v4.u32 [%rd1], {{%r10, %r11, %r9, %r1}};
ret;"""
WGMMA = """
.reg .b32 %d<4>;
mov.b32 %d0, 0; mov.b32 %d1, 0; mov.b32 %d2, 0; mov.b32 %d3, 0;
wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%d0, %d1, %d2, %d3}, %rd0, %rd1, 1, 1, 1, 0, 0;
wgmma.commit_group.sync.aligned;
add.u32 %r1, %r0, 1;
wgmma.wait_group.sync.aligned 0;
st.global.v4.b32 [%rd1], {%d0, %d1, %d2, %d3};"""


def routes(values):
    return {value.register.name: value.route for value in values}


def test_what_crosses_two_phases():
    found = abi(kernel(TWO_PHASES), "all")
    assert [(v.name, v.register.name, v.route) for v in found.live_in] == [
        ("P1_a_0", "%r1", "argument"),
        ("P1_a_1", "%r2", "argument"),
        ("P1_b_0", "%r3", "argument"),
        ("P2_b_0", "%r4", "argument"),
        ("known0", "%r5", "recomputed"),
    ]
    assert routes(found.live_out) == {"%r10": "result", "%r11": "result", "%r9": "recomputed"}
    assert found.live_in[0].meaning == (
        "P1's A fragment: loaded from global memory at parameter 0, offset 64*tid.x"
    )
    assert [v.meaning for v in found.live_out] == ["P2's accumulator"] * 2 + ["16*tid.x"]


def test_the_interface_survives_renumbering():
    renumbered = re.sub(r"%r(\d+)", lambda m: f"%r{(16 - int(m[1])) % 16}", TWO_PHASES)
    assert abi(kernel(renumbered), "all").prototype == abi(kernel(TWO_PHASES), "all").prototype


@pytest.mark.parametrize(
    ("region", "first", "last"),
    [
        ("E1", "neg.f16x2", "shl.b32"),
        ("head", "%tid.x", "mov.u32 %r5"),
        ("tail", "st.global", "ret;"),
        ("p1 .. e1", "{%r6, %r7}", "shl.b32"),
        ("start..P1", "%tid.x", "{%r6, %r7}"),
        ("P2..end", "{%r10, %r11},", "ret;"),
        ("body", "%tid.x", "ret;"),
    ],
)
def test_named_regions(region, first, last):
    module = kernel(TWO_PHASES)
    assert abi(module, region).region.lines == between(module, first, last)
    assert words(cut(module, region, outline=True).module) == words(module)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("P3", "has no phase P3"),
        ("P2..P1", "holds no instruction"),
        ("L900..L901", "line 900 is outside k"),
        ("first", "is not a region"),
        ("loop:P1", "P1 is in no loop"),
    ],
)
def test_a_wrong_region_is_named(region, message):
    with pytest.raises(PtxspliceError, match=message) as raised:
        abi(kernel(TWO_PHASES), region)
    assert raised.value.hint


def test_a_guarded_write_passes_the_old_value_through():
    module = ir.load(TANGLE)
    found = abi(module, between(module, "@%p0 mov.u32 %r4"))
    assert routes(found.live_in) == {"%r3": "argument", "%p0": "argument", "%r4": "recomputed"}
    assert routes(found.live_out) == {"%r4": "result"}


def test_a_region_is_widened_out_of_a_loop_but_may_lie_within_one():
    module = ir.load(TANGLE)
    found = abi(module, between(module, "mov.u32 %r10, 0", "add.u32 %r11, %r11, %r10"))
    assert found.last_line == line_of(module, "@%p3 bra LOOP")
    assert "split the loop" in found.notes[0]
    part = between(module, "setp.eq.u32 %p3", "add.u32 %r10")
    assert abi(module, part).region.lines == part
    assert [each.kind for each in abi(module, part).exits] == ["next", "jump"]


def test_a_live_carry_flag_and_a_call_sequence_are_not_split():
    module = ir.load(TANGLE)
    assert abi(module, between(module, "mul.wide.u32 %rd4")).region.lines == between(
        module, "add.cc", "addc"
    )
    assert abi(module, between(module, "call (r)")).region.lines == between(
        module, "st.param.b32 [a]", "ld.param.b32 %r16"
    )


def test_a_side_entry_is_refused_with_the_nearest_legal_region():
    module = ir.load(TANGLE)
    with pytest.raises(PtxspliceError, match="side entry") as raised:
        abi(module, between(module, "add.f16", "sub.u32 %r14"))
    assert raised.value.line == line_of(module, "bra ELSE")
    assert raised.value.hint.endswith(between(module, "bra ELSE", "sub.u32 %r14"))


def test_a_wgmma_in_flight_is_refused_by_lines_and_widened_by_name():
    module = kernel(WGMMA)
    legal = between(module, "wgmma.fence", "wgmma.wait")
    for region in (between(module, "wgmma.fence", "commit"), between(module, "add.u32 %r1")):
        with pytest.raises(PtxspliceError, match="in flight") as raised:
            abi(module, region)
        assert raised.value.hint.endswith(legal)
    assert abi(module, "P1").region.lines == legal


def test_a_tensor_memory_load_stays_with_its_wait():
    module = kernel(
        "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r0];\ntcgen05.wait::ld.sync.aligned;"
    )
    with pytest.raises(PtxspliceError, match="in flight") as raised:
        abi(module, between(module, "tcgen05.ld"))
    assert raised.value.hint.endswith(between(module, "tcgen05.ld", "wait::ld"))


def test_a_whole_loop_is_given_what_enters_it_and_its_body_what_comes_round():
    module = kernel(
        f"""ld.global.v2.u32 {{%r1, %r2}}, [%rd1]; mov.u32 %r6, 0; mov.u32 %r7, 0; mov.u32 %r8, 3;
        TOP: {MMA} {{%r6, %r7}}, {{%r1, %r1}}, {{%r2}}, {{%r6, %r7}};
        sub.u32 %r8, %r8, 1; setp.ne.u32 %p0, %r8, 0; @%p0 bra TOP;
        st.global.v2.u32 [%rd1], {{%r6, %r7}};"""
    )
    loop = abi(module, "loop:P1")
    assert [v.register.name for v in loop.live_in if v.route == "argument"] == ["%r1", "%r2"]
    assert loop.live_in[1].meaning.endswith("parameter 0, offset 4 + 64*tid.x")
    assert [row[1] for row in report.rows(loop)][2:4] == ["known0..[2]", "known2"]
    assert words(cut(module, "loop:P1", outline=True).module) == words(module)
    assert abi(module, "P1").live_in[2].meaning.endswith("accumulator of the previous pass")


def test_a_computed_fragment_names_the_phase_behind_it():
    meaning = abi(kernel(TWO_PHASES), "P2").live_in[0].meaning
    assert meaning == "P2's A fragment: computed from P1's result, last by neg.f16x2"


def test_arrays_of_dynamic_shared_memory_are_one():
    module = kernel(
        "st.shared.u32 [a+8], %r0; st.shared.u32 [b+12], %r0;",
        ".extern .shared .align 4 .b8 a[]; .extern .shared .align 4 .b8 b[];",
    )
    (duty,) = abi(module, "body").duties
    assert duty.text == "store to shared memory at a = b, within bytes 8..15"


def test_only_a_uniform_call_says_so():
    module = ir.load(TANGLE)
    before, after = between(module, "st.local"), between(module, "mov.u32 %r14")
    assert "call.uni f" in cut(module, before, extern="f").module.text
    assert re.search(r"call \(\w+\), f\b", cut(module, after, extern="f").module.text)


def test_duties():
    module = ir.load(TANGLE)
    duties = {(duty.kind, duty.text) for duty in abi(module, "body", block=(64,)).duties}
    assert {
        ("barrier", "reach each `bar.sync 0`, as other warps wait there"),
        ("shared_write", "store to shared memory at own, within bytes 0..255"),
        ("shared_read", "read shared memory at own, within bytes 8..11"),
        ("global_write", "store to global memory at parameter 0"),
        ("call", "do all that triple does"),
        ("exit", "end the thread where the region ends it"),
    } <= duties


def test_a_withheld_input_is_replaced_by_what_it_came_from():
    module = kernel(TWO_PHASES)
    found = abi(module, "P2", withhold=["P2_b"], provide=["param12:32"])
    assert [s.name for s in found.prototype.arguments] == ["param0", "param12", "P2_a_0", "P2_a_1"]
    with pytest.raises(PtxspliceError, match="no argument 'P2_x'"):
        abi(module, "P2", withhold=["P2_x"])
    with pytest.raises(PtxspliceError, match="needs all its inputs"):
        cut(module, "P2", outline=True, withhold=["P2_b"])


def test_the_command(tmp_path):
    path = tmp_path / "k.ptx"
    path.write_text(kernel(TWO_PHASES).text)
    document = json.loads(cli("abi", path, "--region", "P2", "--json").stdout)
    assert document == json.loads(json.dumps(abi(path, "P2").to_json()))
    assert [(v["register"], v["route"]) for v in document["live_out"]] == [
        ("%r10", "result"),
        ("%r11", "result"),
    ]
    assert re.search(
        r"out +P2_d\[2\] +%r10 %r11 +b32 +result", cli("abi", path, "--region", "P2").stdout
    )
    assert cli("abi", path, "--region", "P2", "--entry", "nothing").exit_code == 2


def test_the_eight_registers_of_the_reference_recipe():
    found = abi(shared("cases", "swin_fp8", "kernel.ptx"), "all")
    assert routes(found.live_out) == {
        **dict.fromkeys(["%r23106", "%r23107", "%r23116", "%r23117"], "result"),
        **dict.fromkeys(["%r22182", "%r22183", "%r23356", "%r23368"], "recomputed"),
    }


def test_a_region_takes_in_the_branch_of_its_side_entry_and_no_more():
    module = kernel(
        """setp.eq.u32 %p0, %r0, 0; bra LATER;
        add.u32 %r1, %r0, 1;
        BACK: st.global.u32 [%rd1], %r0; ret;
        LATER: @%p0 bra BACK;
        st.global.u32 [%rd1+4], %r0;"""
    )
    (function,) = module.entries
    opcodes = [each.opcode.name for each in function.body.instructions]
    first = opcodes.index("add")
    start, stop, _ = Legality(flow(function)).widen(first, first + 2)
    assert (opcodes[start], opcodes[stop - 1 :]) == ("bra", ["bra", "st"])


def test_a_region_may_begin_right_after_a_call_and_owes_no_exit_for_a_branch_within_it():
    module = kernel(
        """{ .param .b32 x; st.param.b32 [x], %r0; call f, (x); }
        setp.eq.u32 %p0, %r0, 0; @%p0 bra OVER;
        st.global.u32 [%rd1], %r0;
        OVER: st.global.u32 [%rd1+4], %r0;
        st.global.u32 [%rd1+8], %r0;""",
        ".func f(.param .b32 x) { ret; }",
    )
    found = cut(module, between(module, "setp.eq", "OVER:"), outline=True).abis[0]
    assert not found.region.widened
    assert [duty.kind for duty in found.duties] == ["global_write"]
