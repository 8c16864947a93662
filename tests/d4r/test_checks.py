import re
import runpy
import shutil
from pathlib import Path

import pytest

from ptxsplice.d4r.loading import find_module
from ptxsplice.d4r.making import make_ptx
from ptxsplice.d4r.splice import splice
from ptxsplice.source import Fault, PtxspliceError
from ptxsplice.toolchain import ptxas
from tests.d4r.toy import KERNEL, TEXT, line
from tests.support import cli, shared

FIRST, SECOND, XOR = line("mma"), line("mma", 1), line("xor")
EXTERN = ".extern .func native();\n"
BY_LANE = "mov.u32 %r20, %laneid;"
BY_THREAD = "mov.u32 %r21, %tid.z; mov.u32 %r20, %laneid; mad.lo.s32 %r20, %r21, 32, %r20;"


def through_shared(index, offset=0):
    call = f"""call.uni native;
{index}
mov.u32 %r22, smem;
mad.lo.s32 %r23, %r20, 16, %r22;
ld.shared.v4.b32 {{%r12, %r13, %r14, %r15}}, [%r23+{offset}];"""
    return dict(cut_call=(SECOND, XOR), call=call, extern=EXTERN)


def told(made):
    return {warning.kind: warning.message for warning in made.warnings}


def test_a_register_left_undefined(make):
    made = make(cut_call=(SECOND, XOR), call="mov.u32 %r12, %r30;\nmov.u32 %r14, 0;")
    assert told(made) == {"undefined": "%r30, %r13, %r15: read but left undefined"}


def test_a_register_set_on_only_some_paths(make):
    call = "@%p1 mov.u32 %r12, 0; mov.u32 %r13, 0; mov.u32 %r14, 0; mov.u32 %r15, 0;"
    assert told(make(cut_call=(SECOND, XOR), call=call))["undefined"].startswith("%r12:")


def test_an_accumulator_that_keeps_its_old_value(make):
    made = make(cut_call=(FIRST, FIRST + 4), call="mov.u32 %r9, 1;")
    assert list(told(made)) == ["stale"] and told(made)["stale"].startswith("%r10:")


def test_a_removed_branch_target_hides_no_other_fault(make):
    made = make(cut_call=(FIRST, XOR), call="mov.u32 %r12, 0;")
    assert f"SKIP, which line {line('@%p1')} still uses" in told(made)["branch-target"]
    assert "%r13" in told(made)["undefined"] and "SKIP:" not in made.text
    fill = "SKIP: " + "".join(f"mov.u32 %r{n}, 0;" for n in range(12, 16))
    assert not make(cut_call=(FIRST, XOR), call=fill).warnings


@pytest.mark.parametrize(
    "index",
    [
        BY_LANE,
        "mov.u32 %r20, %tid.x;",
        *(f"mov.u32 %r21, %tid.x; {step} %r20, %r21, 15;" for step in ("and.b32", "min.u32")),
        "mov.u32 %r21, %tid.x; and.b32 %r20, %r21, 31;",
        "mov.u32 %r21, %tid.x; mov.u32 %r20, %ntid.x; rem.u32 %r20, %r21, %r20;",
        "mov.u32 %r21, %tid.x; bfi.b32 %r20, %r21, 0, 1, 3;",
    ],
)
def test_a_return_slot_that_warps_share(make, index):
    assert "warps 0 and 1" in told(make(**through_shared(index)))["shared-slot"]


def test_the_block_is_judged_from_the_kernel_before_the_cut(make):
    by_x = through_shared("mov.u32 %r20, %tid.x;")
    shaped = TEXT.replace(".maxntid 64, 1, 1", ".maxntid 32, 1, 4").replace("%tid.z", "0")
    assert "(32, 1, 4)" in told(make(shaped, **by_x))["shared-slot"]
    silent = TEXT.replace(".maxntid 64, 1, 1", "").replace("%tid.z", "0")
    assert "shared-slot" in told(make(silent, **through_shared(BY_LANE)))
    assert "shared-slot" not in told(make(silent, **by_x))


def test_a_stage_that_stores_a_register_too_early(make):
    assert told(make(debug=(line("and"), ["%r16"])))["undefined"].startswith("%r16:")


def test_return_slots_that_are_sound(make):
    assert not make(**through_shared(BY_THREAD)).warnings
    assert not make(TEXT.replace(".maxntid 64", ".maxntid 32"), **through_shared(BY_LANE)).warnings
    assert not make(options={"block": (32,)}, **through_shared(BY_LANE)).warnings


def test_return_slots_that_overlap_or_overrun(make):
    assert "shared-slot" in told(make(**through_shared(BY_THREAD.replace(" 32,", " 16,"))))
    overrun = make(options={"block": (32, 1, 2)}, **through_shared(BY_THREAD, 512))
    assert "of an array of 1024" in told(overrun)["shared-slot"]


@pytest.mark.parametrize("installed", [pytest.param(True, marks=pytest.mark.ptxas), False])
def test_a_special_register_as_an_operand(make, monkeypatch, installed):
    monkeypatch.setattr(ptxas, "available", lambda: installed)
    made = make(**through_shared("mad.lo.s32 %r20, %r2, 32, %laneid;"))
    assert list(told(made)) == ["ptxas"] and bool(made.notes) != installed


def test_text_that_does_not_parse_is_still_written(make):
    made = make(options={"output": "out.ptx"}, cut_call=(SECOND, XOR), call="mov.u32 %nowhere, 1;")
    assert "%nowhere" in told(made)["syntax"] and Path("out.ptx").read_text() == made.text


def test_what_zluda_refuses_is_noted(make):
    made = make(**through_shared(BY_THREAD.replace("%tid.z", "%warpid")))
    assert not made.warnings and any("%warpid" in note for note in made.notes)


def test_strict_fails_and_writes_nothing(make):
    make(**through_shared(BY_LANE))
    strict = cli("make-ptx", KERNEL, "out.ptx", "--strict")
    assert strict.exit_code == 1 and "race" in strict.stderr and not Path("out.ptx").exists()
    assert cli("make-ptx", KERNEL, "out.ptx", "--strict", "--block", "32").exit_code == 0
    lenient = cli("make-ptx", KERNEL, "out.ptx")
    assert lenient.exit_code == 0 and lenient.stderr.startswith("warning: out.ptx:")


ONE_WARP = {"block": (32,)}
RESULTS = ["%r12", "%r13", "%r14", "%r15"]


@pytest.mark.parametrize(
    ("text", "stage", "message"),
    [
        (TEXT, (XOR, RESULTS), "overwrites %r12 between P2 and its stage"),
        (TEXT, (XOR - 1, RESULTS[2:]), "leaves out %r12, %r13 of P2"),
        (TEXT.replace("xor.b32 %r16", "@%p1 bra SKIP; xor.b32 %r16"), (XOR - 1, RESULTS), "loop"),
        (TEXT.replace("//\nSKIP:", "SKIP:\n"), (FIRST + 4, ["%r9", "%r10"]), "without running P1"),
    ],
    ids=["late", "partial", "loop", "label"],
)
def test_a_stage_that_misses_its_phase(make, text, stage, message):
    assert message in told(make(text, ONE_WARP, debug=stage))["stage"]


def test_a_stage_by_the_wrong_number_or_that_the_recipe_ignores(make, monkeypatch):
    monkeypatch.setenv("D4R_RRSWIN_DEBUG", "w2")
    assert not make(options=ONE_WARP, debug=(XOR - 1, RESULTS)).warnings
    assert "removes 2 mma" in told(make(**through_shared(BY_THREAD)))["stage"]
    monkeypatch.setenv("D4R_RRSWIN_DEBUG", "w1")
    assert "w1 stores P2" in told(make(options=ONE_WARP, debug=(XOR - 1, RESULTS)))["stage"]


def test_payload_slots_that_warps_share_or_blocks_lack(make):
    assert "same slot" in told(make(debug=(XOR - 1, RESULTS)))["payload-slot"]
    made = make(options=ONE_WARP | {"grid": (100, 3)}, debug=(XOR - 1, RESULTS))
    assert not made.warnings and "the stage stores only 64 of 300 blocks" in made.notes


ENC3 = "cuda_dldn_engine_swin_enc3_kernel"


@pytest.fixture
def reference(modules):
    shutil.copy(shared("cases/swin_fp8/kernel.ptx"), modules / "0016-PREPASS_ENTRYPOINT_NAME.ptx")
    return shared("reference/swin_enc3_recipe.py")


def test_the_reference_cut_and_its_faults(reference):
    spec, made = runpy.run_path(reference)["recipe"](), make_ptx(ENC3, recipe=reference)
    lines, (first, after) = made.module.read_text().split("\n"), spec["cut_call"]
    expected = "\n".join([*lines[: first - 1], spec["call"], *lines[after - 1 :]])
    assert made.text == expected.replace(".visible .entry", spec["extern"] + ".visible .entry", 1)
    assert list(told(made)) == ["shared-slot", "ptxas"]


def test_the_reference_stages(reference, monkeypatch):
    names, source = runpy.run_path(reference), find_module(ENC3, "", reference)
    lines = source.text.split("\n")
    stages = names["debug_stages"](names["entry_lines"](lines))
    for after, registers in list(stages.values())[::8]:
        made = splice(source, ENC3, {"debug": (after, registers)}, names["debug_block"])
        block = names["debug_block"](registers)
        assert made.text == "\n".join([*lines[:after], block, *lines[after:]])
    monkeypatch.setenv("D4R_RRSWIN_DEBUG", "w17")
    made = make_ptx(ENC3, recipe=reference, grid=(21, 13), strict=True)
    assert "the stage stores only 16 of 273 blocks" in made.notes


@pytest.mark.ptxas
def test_a_ptxas_older_than_the_module_is_no_fault_of_the_recipe(make):
    made = make(re.sub(r"\.version \S+", ".version 99.0", TEXT))
    assert not made.warnings and "not checked" in made.notes[0]


def test_strict_can_allow_one_kind(make):
    keys = {"cut_call": (SECOND, XOR), "call": "mov.u32 %r12, %r30;\nmov.u32 %r14, 0;", "typo": 1}
    with pytest.raises(Fault, match="with --allow undefined,"):
        make(options={"strict": True, "allow": ["key"]}, **keys)
    made = make(options={"strict": True, "allow": ["key", "undefined"]}, **keys)
    assert {warning.kind for warning in made.warnings} == {"key", "undefined"}
    with pytest.raises(PtxspliceError, match="did you mean stale"):
        make(options={"allow": ["stael"]}, **keys)


def test_a_recipe_without_a_call_gets_that_of_enc0(make, tmp_path):
    made = make(cut_call=(SECOND, XOR))
    assert (made.text.count("st.param"), made.text.count("[%d4r_scratch+")) == (31, 18)
    assert "call.uni d4r_swin_enc0," in made.text
    assert made.warnings[0].kind == "key"
    for folder in "tex", "rr":
        (tmp_path / folder).mkdir()
    (tmp_path / "tex/make_ptx.py").write_text("def swin_cut_call():\n    return '// theirs'\n")
    (tmp_path / "swin_toy_recipe.py").rename(tmp_path / "rr/swin_toy_recipe.py")
    assert "// theirs" in make_ptx(KERNEL).text
