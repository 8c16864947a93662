"""`swap`. Tests that take `runs` are made on the stand-in for the driver, and on a GPU."""

import json
import shlex

import numpy as np
import pytest

import ptxsplice
from ptxsplice import Buffer, Cut, Launch, Plan, Recipe, Rewrite, Session
from ptxsplice.capture import variables
from ptxsplice.toolchain import ptxas
from tests.support import HEADER, ROOT, cli

PTX = ROOT / "tests/capture/programs/kernels.ptx"


@pytest.mark.parametrize(
    ("actions", "printed", "replaced"),
    [
        ("combine", ["5"], 1),
        ("library", ["3"], 3),
        ("reload", ["5", "3"], 3),
        ("threads", ["-245"], 1000),
        ("graph", ["-5", "355"], 12),
        ("updated_graph", ["-106"], 3),
        ("nested_graph", ["4"], 1),
        ("beside_recording", ["4"], 1),
    ],
)
def test_the_replacement_runs_wherever_the_original_would(runs, actions, printed, replaced):
    report = runs.swap(runs.changed(), actions)
    assert (runs.printed, report.replaced, report.exit_code) == (printed, replaced, 0)


def test_one_entry_in_child_processes(runs):
    script = "; ".join(shlex.join(runs.command(each)) for each in ("combine steps", "fork steps"))
    report = runs.swap(runs.changed(), ["sh", "-c", script], entry="step")
    assert (runs.printed, report.replaced) == (["4111", "-1", "-1"], 10)


@pytest.mark.parametrize("actions", ["steps", "pointers", "images", "graph", "updated_graph"])
def test_checking_an_equal_kernel_changes_nothing(runs, actions):
    report = runs.swap(PTX, actions, check=True)
    assert (report.exit_code, runs.printed) == (0, runs.plain(actions))
    assert report.checked == report.replaced > 0


@pytest.mark.parametrize(
    ("actions", "first", "printed"),
    [
        ("steps", ("step", 3, "arg0", 0), ["-1"]),
        ("combine", ("combine", 1, "arg0_at_32", 0), ["5"]),
        ("images", ("sample", 1, "surface", 0), ["134"]),
        ("graph", ("step", 1, "arg0", 0), ["-5", "355"]),
    ],
)
def test_the_first_launch_that_differs_is_reported(runs, actions, first, printed):
    report = runs.swap(runs.changed(), actions, check=True)
    found = report.differences[0]
    assert (found.kernel, found.launch, found.buffer, found.index, found.cause) == (*first, None)
    assert (report.exit_code, runs.printed) == (1, printed)


def test_another_threads_copies_wait_for_a_check(runs):
    report = runs.swap(PTX, "beside_copies", check=True)
    assert (report.equal, runs.printed) == (5, ["11", "0"])


def test_a_failed_check_leaves_memory_as_it_was(stand_in, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("ptxsplice.capture.snapshot.Snapshot.state", exhausted)
    assert (stand_in.swap(PTX, "steps", check=True).exit_code, stand_in.printed) == (2, ["11"])


def test_a_tolerance_passes_small_differences(stand_in):
    changed, program = stand_in.changed(), stand_in.command("steps")
    assert "launch 5 of" in cli("swap", "--check", "--atol", 5, changed, "--", *program).stderr
    result = cli("swap", "--check", "--atol", 6, changed, "--", *program)
    assert (result.exit_code, "5 launches: 2 equal" in result.stderr) == (0, True)


def test_a_tolerance_is_only_for_known_floats(stand_in):
    wide = ptxsplice.Tolerance(atol=1e9)
    assert stand_in.swap(stand_in.changed(), "tiles", check=True, tolerance=wide).exit_code == 0
    untyped = stand_in.changed(
        ("st.global.f32", "st.global.b32"), ("ld.global.f32", "ld.global.b32")
    )
    report = stand_in.swap(untyped, "steps", check=True, tolerance=wide, image="kernels.cubin")
    assert "not known to hold floats" in report.differences[0].message


def test_a_capture_that_was_edited_in_place(stand_in):
    folder = stand_in.capture("steps").stored[0].folder
    stand_in.changed().replace(folder / "kernel.ptx")
    assert (stand_in.swap(folder, "combine steps").replaced, stand_in.printed) == (
        5,
        ["4111", "-1"],
    )


def test_only_chosen_launches_are_checked(stand_in):
    report = stand_in.swap(stand_in.changed(), "steps", check=True, launches="1..2")
    assert (report.exit_code, report.checked, report.replaced) == (0, 2, 5)
    assert stand_in.swap(PTX, "steps", check=True, launches=9).exit_code == 2


def test_a_launch_that_cannot_be_checked_is_no_pass(runs, monkeypatch):
    assert runs.swap(PTX, "steps nested_graph", check=True).exit_code == 2
    monkeypatch.setenv("PTXSPLICE_MAX_CAPTURE_BYTES", "30000")
    report = runs.swap(PTX, "steps", check=True)
    assert (report.exit_code, report.skipped[0].launches, runs.printed) == (
        2,
        (1, 2, 3, 4, 5),
        ["11"],
    )


@pytest.mark.gpu
def test_a_replacement_is_fused_as_the_program_was_and_fusion_is_named(gpu):
    assert gpu.swap(PTX, "square", check=True).exit_code == 0
    rounded = gpu.changed(("mul.f32", "mul.rn.f32"), mark="rounded")
    assert [each.cause for each in gpu.swap(rounded, "square", check=True).differences] == [
        "fusion"
    ]


@pytest.mark.gpu
def test_the_programs_variables_are_shared(gpu):
    assert (gpu.swap(gpu.changed(), "variables").replaced, gpu.printed) == (2, ["-6", "-27", "2"])
    assert (gpu.swap(PTX, "variables", check=True).exit_code, gpu.printed) == (0, ["16", "37", "2"])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("step_param_1\n", "step_param_1, .param .u32 more\n", "[8, 4, 4] bytes"),
        (".param .f32 step_param_1", ".param .u32 step_param_1", "parameter 1 is .u32"),
        ("gain[16]", "gain[32]", "gain has 32 bytes"),
        (".target sm_90", ".target sm_100", "sm_100"),
    ],
)
def test_a_kernel_that_does_not_fit_is_refused(runs, old, new, words):
    report = runs.swap(runs.changed((old, new)), "steps")
    assert (report.exit_code, report.replaced, runs.printed) == (2, 0, ["11"])
    assert words in report.error


def test_a_launch_that_the_driver_refuses_gets_the_original(runs):
    limited = ("step_param_1\n)", "step_param_1\n) .maxntid 256")
    report = runs.swap(runs.changed(limited, mark="narrow"), "steps wide wide")
    assert (runs.printed, report.replaced, report.kernels[0].launches) == (["11", "12", "13"], 5, 7)
    assert (report.exit_code, "so the original runs" in report.problems[0]) == (2, True)


def test_a_layer_replaces_only_the_build_that_it_was_made_from(runs):
    rewrite = Rewrite("add.rn.f32", count=1, snippet="add.rn.f32 $0, $2, $1;")
    layer = Recipe(module=PTX, entry="step", rewrites=[rewrite])
    assert runs.swap(layer, "combine steps").replaced == 5
    other = Recipe(module=runs.changed(), entry="step", cuts=[Cut("body", outline=True)])
    report = runs.swap(other, "steps")
    assert (report.exit_code, runs.printed, "left alone" in report.problems[0]) == (2, ["11"], True)


def test_several_builds_of_one_name_are_told_apart_on_request(stand_in):
    other = stand_in.changed(("add.rn.f32", "add.rz.f32"), mark="other")
    script = "; ".join(shlex.join(stand_in.command("steps", each)) for each in (PTX, other))
    report = stand_in.swap(stand_in.changed(), ["sh", "-c", script])
    assert (report.replaced, "--original" in report.problems[0]) == (10, True)
    stand_in.swap(stand_in.changed(), ["sh", "-c", script], original=other)
    assert stand_in.printed == ["11", "-1"]


def test_the_commands_report(stand_in):
    changed, program = stand_in.changed(), stand_in.command("steps")
    result = cli("swap", changed, "--check", "--", *program)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines() == [
        "replaced 5 of 5 launches of step",
        "first difference: launch 3 of step: arg0[0] is -1 (0xbf800000) from the replacement "
        "but 1 (0x3f800000) from the original, and 31 more of its elements differ",
    ]
    assert json.loads(cli("swap", "--json", changed, "--", *program).stdout)["replaced"] == 5
    result = cli("swap", changed, "--entry", "square", "--", *program)
    assert (result.exit_code, "replaced no launch" in result.stderr) == (2, True)


def test_bad_input_is_refused_before_the_program_starts(stand_in):
    started = stand_in.folder / "started"
    broken = stand_in.changed(("add.rn.f32", "add.rn.f33"), mark="broken")
    for given in (
        ["none.ptx"],
        ["no_layer"],
        [broken],
        [PTX, stand_in.changed()],
        [PTX, "--launch", "1"],
    ):
        assert cli("swap", *given, "--", "touch", started).exit_code == 2
    assert (cli("swap", PTX).exit_code, started.exists()) == (2, False)


SHARING = ptxsplice.parse(
    HEADER
    + """
.const .align 4 .u32 table[4], own[2] = {100, 200};
.global .align 4 .u32 total;
.global .align 4 .u32 total2 = 7;
.func bump() { red.global.add.u32 [total], 1; ret; }
.visible .entry k(.param .u64 p) {
  .reg .b64 %a, %b; .reg .b32 %r<6>; .reg .pred %yes;
  ld.param.u64 %a, [p];
  setp.ne.u64 %yes, %a, 0;
  @%yes ld.const.u32 %r0, [table+4];
  mov.u64 %b, table+8;
  ld.const.u32 %r1, [%b+4];
  cvta.const.u64 %b, table;
  ld.u32 %r2, [%b];
  ld.const.u32 %r3, [own+4];
  ld.const.u32 %r4, table[2];
  ld.global.u32 %r5, [total2];
  call bump;
  st.global.v4.u32 [%a], {%r0, %r1, %r2, %r3};
  st.global.v2.u32 [%a+16], {%r4, %r5};
}"""
)


@pytest.mark.ptxas
def test_every_use_of_a_shared_variable_goes_to_its_address():
    buffers = [Buffer("out", "u32", [6]), Buffer("theirs", "u32", data=[10, 11, 12, 13, 50])]
    plan = Plan(SHARING, buffers, [Launch("k", 1, 1, ["out"])])

    def shared_at(start):
        table, total = SHARING.variables["table"], SHARING.variables["total"]
        return variables.sharing(SHARING, {table: start, total: start + 16})

    with Session(plan, module=ptxsplice.parse(shared_at(0))) as session:
        text = shared_at(session.address("theirs"))  # which is the same in the next session
    ptxas.assemble(text)
    assert text.count("\n") == SHARING.text.count("\n")
    with Session(plan, module=ptxsplice.parse(text)) as session:
        session.launch()
        np.testing.assert_array_equal(session.read("out"), [11, 13, 10, 200, 12, 7])
        assert session.read("theirs")[4] == 51


def test_an_address_in_an_initial_value_cannot_be_shared():
    module = ptxsplice.parse(HEADER + ".global .u32 a; .global .u64 b = generic(a);")
    with pytest.raises(ptxsplice.Unsupported, match="b starts as the address of a"):
        variables.sharing(module, {module.variables["a"]: 1 << 40})


@pytest.mark.nvrtc
def test_the_whole_way_with_no_file_written_by_hand(runs):
    folder, port = runs.capture("combine").stored[0].folder, runs.folder / "port"
    lifted = cli("lift", folder / "kernel.ptx", "--entry", "combine", "--plan", folder, "-o", port)
    assert (lifted.exit_code, cli("verify", port).exit_code) == (0, 0)
    report = runs.swap(port, "combine steps", check=True)
    assert (report.replaced, report.equal, runs.printed) == (1, 1, ["4111", "11"])
