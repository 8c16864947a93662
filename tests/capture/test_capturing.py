"""`capture`. Tests that take `runs` are made on the stand-in for the driver, and on a GPU."""

import json
import shlex

import numpy as np
import pytest

import ptxsplice
from ptxsplice.capture import replay
from ptxsplice.toolchain import ptxas
from tests.support import ROOT, cli

PTX = ROOT / "tests/capture/programs/kernels.ptx"


def replayed(stored):
    """The folder alone gives the program's results, to the other commands."""
    assert (stored.replay, stored.notes) == ("equal", ()), stored
    result = ptxsplice.run(stored.folder, stored.folder.parent / "result.npz")
    assert ptxsplice.compare_dumps(
        stored.folder / "expected.npz", stored.folder.parent / "result.npz"
    )
    return result


def counts(report):
    return {each.name: (each.launches, each.in_graphs) for each in report.kernels}


def test_a_struct_argument_and_only_the_used_parts_of_a_pool(runs):
    report = runs.capture("combine")
    (stored,) = report.stored
    assert (report.exit_code, stored.folder.name, runs.printed) == (0, "combine", ["4111"])
    np.testing.assert_array_equal(replayed(stored)["arg0_at_32"], 3 * np.arange(100) + 4096)
    buffers = ptxsplice.load_plan(stored.folder).buffers
    assert [(each.name, each.dtype, each.size, each.output) for each in buffers] == [
        ("arg0_at_8", "f32", 400, False),
        ("arg0_at_16", "f32", 400, False),
        ("arg0_at_32", "f32", 400, True),
    ]
    assert stored.bytes < 20_000


@pytest.mark.parametrize(
    ("launches", "names", "firsts"),
    [(4, ["step.4"], [3]), ("3,5..", ["step.3", "step.5"], [1, 6]), ([4, 9], ["step.4"], [3])],
)
def test_launches_are_chosen_by_their_number(runs, launches, names, firsts):
    report = runs.capture("combine steps", kernels="ste", launches=launches)
    assert [each.folder.name for each in report.stored] == names
    assert [replayed(each)["arg0"][0] for each in report.stored] == firsts
    assert counts(report) == {"step": (5, 0)}


def test_a_library_with_packed_arguments_and_both_kinds_of_handle(runs):
    report = runs.capture("library", launches="all")
    assert counts(report) == {"combine": (1, 0), "step": (2, 0)}
    assert [next(iter(replayed(each).outputs.values()))[5] for each in report.stored] == [
        4111,
        4112,
        4113,
    ]


def test_ptx_is_found_for_linked_code_and_for_a_librarys_kernel_in_a_graph(runs):
    report = runs.capture("linked library_graph", image=PTX)
    assert [each.replay for each in report.stored] == ["equal", "equal"]


def test_handles_of_an_unloaded_module_are_forgotten(runs):
    report = runs.capture("reload", launches="all")
    assert [(each.folder.name, each.replay) for each in report.stored] == [
        ("step", "equal"),
        ("combine", "equal"),
        ("step.2", "equal"),
    ]


def test_pointers_inside_buffers_and_pointers_that_belong_together(runs):
    gather, between = runs.capture("pointers").stored
    np.testing.assert_array_equal(replayed(gather)["arg1"], 2 * np.arange(32) + 512)
    plan = ptxsplice.load_plan(gather.folder)
    assert sorted(plan.buffer("arg0").pointers) == [0, 16]  # the row between is never loaded
    assert len(plan.buffers) == 5
    np.testing.assert_array_equal(replayed(between)["arg0"][:192], np.arange(192) + 1025)
    assert [str(each) for each in ptxsplice.load_plan(between.folder).launches[0].args] == [
        "arg0",
        "arg0+768",
    ]


def test_module_variables(runs):
    (stored,) = runs.capture("variables", launches=2).stored
    result = replayed(stored)
    assert (result["arg0"][5], result["calls"][0], runs.printed) == (37, 2, ["16", "37", "2"])


def test_a_texture_and_a_surface_beside_a_number_that_looks_like_one(runs):
    (stored,) = runs.capture("images").stored
    assert (replayed(stored)["surface"][1, 7, 0], runs.printed) == (136, ["136"])
    arguments = ptxsplice.load_plan(stored.folder).launches[0].args
    assert [str(each) for each in arguments] == ["texture", "s32 1", "surface"]


def test_a_tensor_map_in_a_struct_and_a_cluster(runs):
    (stored,) = runs.capture("tiles").stored
    assert (replayed(stored)["arg0_at_128"][100], runs.printed) == (357, ["357"])
    plan = ptxsplice.load_plan(stored.folder)
    assert [(each.layout.dims, each.layout.box) for each in plan.tensor_maps] == [((8, 16), (8, 4))]
    assert (plan.launches[0].cluster, plan.buffer("arg0_at_0").extents) == ((2, 1, 1), (16, 8))


def test_launches_inside_a_graph_leave_its_results_alone(runs):
    report = runs.capture("graph", launches=2)
    assert runs.printed == runs.plain("graph") == ["4121", "357"]
    assert counts(report) == {"step": (6, 6), "combine": (3, 3), "tiles": (3, 3)}
    step, combine, tiles = report.stored
    assert (replayed(step)["arg0"][5], replayed(combine)["arg0_at_32"][5]) == (4117, 4115)
    assert (tiles.replay, ptxsplice.load_plan(tiles.folder).launches[0].cluster) == (
        "equal",
        (2, 1, 1),
    )


def test_a_graph_is_followed_through_its_updates(runs):
    report = runs.capture("updated_graph", launches="all")
    assert [replayed(each)["arg0"][5] for each in report.stored] == [6, 16, 116]
    assert (runs.printed, counts(report)) == (["116"], {"step": (3, 3)})


@pytest.mark.parametrize(
    ("action", "reason"),
    [("nested_graph", "within a graph"), ("beside_recording", "being recorded")],
)
def test_what_cannot_be_stored_is_named_and_still_runs(runs, action, reason):
    report = runs.capture(action)
    (skipped,) = report.skipped
    assert (skipped.kernel, skipped.launches, reason in skipped.reason) == ("step", (1,), True)
    assert (runs.printed, report.exit_code, runs.captures.exists()) == (["6"], 2, False)


def test_machine_code_is_named_until_its_ptx_is_supplied(runs):
    report = runs.capture("combine", image="kernels.cubin")
    assert ("no PTX" in report.skipped[0].reason, report.kernels[0].ptx) == (True, None)
    (stored,) = runs.capture("combine", image="kernels.cubin", modules=[PTX]).stored
    replayed(stored)


def test_ptx_as_text_and_inside_a_cubin(runs):
    cubin = runs.folder / "lines.cubin"
    cubin.write_bytes(ptxas.assemble(PTX.read_text(), options=["-lineinfo"]).cubin)
    for image in PTX, cubin:
        assert [each.replay for each in runs.capture("combine", image=image).stored] == ["equal"]


def test_tritons_own_file_is_taken_with_its_names(stand_in, monkeypatch):
    (entry := stand_in.folder / "cache" / "HASH").mkdir(parents=True)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(entry.parent))
    (entry / "step.cubin").write_bytes((stand_in.built / "kernels.cubin").read_bytes())
    (entry / "step.ptx").write_text(text := PTX.read_text() + "// from the cache\n")
    (entry / "step.ttir").write_text(
        "tt.func public @step(%x_ptr: !tt.ptr<i32> {a = 16}, %by: f32) {"
    )
    (stored,) = stand_in.capture("steps", image="kernels.cubin", launches=3).stored
    assert (stored.folder / "kernel.ptx").read_text() == text
    assert replayed(stored)["x_ptr"].dtype == np.int32


def test_child_processes_and_threads_are_counted(runs):
    script = " & ".join(
        shlex.join(runs.command(each)) for each in ("fork threads", "combine steps")
    )
    report = runs.capture(["sh", "-c", f"{script}; wait"], launches="1,700")
    assert counts(report) == {"step": (1005, 0), "combine": (1, 0)}
    assert sorted(each.folder.name for each in report.stored) == ["combine", "step", "step.700"]
    assert sorted(runs.printed) == ["11", "255", "4111"]


def test_a_pool_over_the_limit_is_taken_around_its_pointers(runs, monkeypatch):
    monkeypatch.setenv("PTXSPLICE_MAX_CAPTURE_BYTES", "30000")
    replayed(runs.capture("combine").stored[0])
    monkeypatch.setenv("PTXSPLICE_MAX_CAPTURE_BYTES", "300")
    (skipped,) = runs.capture("combine").skipped
    assert "PTXSPLICE_MAX_CAPTURE_BYTES" in skipped.reason


def test_a_replay_that_differs_says_so(stand_in):
    (module := stand_in.folder / "k.ptx").write_text(PTX.read_text() + "// subtracts\n")
    report = stand_in.capture("combine", image=module)
    assert (report.exit_code, report.stored[0].replay) == (1, "differs")
    assert "arg0_at_32[0] is 4096 (0x45800000) on the CPU but 0 (0x0)" in report.stored[0].message
    assert "fus" not in report.stored[0].message


def test_fusion_is_not_blamed_without_proof(stand_in):
    (stored,) = stand_in.capture("square", kernels="square").stored
    assert (stored.replay, "could tell whether that is the cause" in stored.message) == (
        "differs",
        True,
    )


@pytest.mark.gpu
def test_fusion_is_proved_on_the_gpu(gpu):
    report = gpu.capture("square", kernels="square")
    assert (report.exit_code, report.stored[0].replay) == (0, "fusion")
    assert gpu.capture("tiles", replay="cuda").stored[0].replay == "equal"


def test_a_replay_that_takes_too_long_keeps_the_capture(stand_in, monkeypatch):
    monkeypatch.setenv("PTXSPLICE_MAX_REPLAY_SECONDS", "0")
    report = stand_in.capture("combine")
    (stored,) = report.stored
    assert (report.exit_code, stored.replay, stored.bytes > 2 << 20) == (0, "not_replayed", True)
    assert ptxsplice.run(stored.folder)["arg0_at_8"][4096 + 5] == 4111


def test_a_grid_too_large_for_the_cpu_is_sampled(runs, monkeypatch):
    def too_slow(*_, **__):
        raise replay.TooSlow("too slow")

    monkeypatch.setattr(replay, "on_cpu", too_slow)
    (stored,) = runs.capture("long_grid").stored
    assert "its corner blocks replay on the CPU with the program's bits" in stored.message
    sizes = [each.size for each in ptxsplice.load_plan(stored.folder).buffers]
    on_gpu = not ptxsplice.cuda.why_unavailable()
    assert (stored.replay, sizes) == (
        ("equal", [1 << 18] * 3) if on_gpu else ("sampled", [2 << 20])
    )


def test_the_gpu_trims_by_a_guess_that_it_then_proves(stand_in, monkeypatch):
    monkeypatch.setattr(replay, "on_gpu", lambda *written, fuse: replay.on_cpu(*written, True))
    (stored,) = stand_in.capture("combine", replay="cuda").stored
    sizes = [each.size for each in ptxsplice.load_plan(stored.folder).buffers]
    assert (stored.replay, sizes) == ("equal", [4096, 8192, (2 << 20) - 16384])


def test_an_interrupted_replay_loses_no_capture(stand_in, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(replay, "on_cpu", interrupted)
    with pytest.raises(KeyboardInterrupt):
        stand_in.capture("combine steps")
    assert sorted(path.name for path in stand_in.captures.iterdir()) == ["combine", "step"]
    assert ptxsplice.run(stand_in.captures / "combine")["arg0_at_8"][4096 + 5] == 4111


def test_an_edited_capture_is_never_replaced(stand_in):
    first, again = (stand_in.capture("combine").stored[0].folder for _ in range(2))
    (again / "notes.txt").write_text("mine")
    third = stand_in.capture("combine").stored[0].folder
    assert (first == again, third.name, (first / "notes.txt").read_text()) == (
        True,
        "combine-2",
        "mine",
    )
    assert sorted(path.name for path in stand_in.captures.iterdir()) == ["combine", "combine-2"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--kernel", "combin3"], "did you mean combine?"),
        (["--launch", "2"], "no kernel reached launch 2"),
        (["--launch", "0"], "launches count from 1"),
    ],
)
def test_storing_nothing_is_an_error(stand_in, options, words):
    result = cli("capture", "-o", stand_in.captures, *options, "--", *stand_in.command("combine"))
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_the_commands_reports(stand_in, capfd):
    listed = cli("capture", "--list", "--", *stand_in.command("steps graph"))
    assert listed.stdout.splitlines()[1].split() == ["11", "6", "sm_90", "step"]
    told = cli("capture", "-o", stand_in.captures, "--", *stand_in.command("combine"))
    assert "replays on the CPU with the program's bits" in told.stdout
    capfd.readouterr()
    result = cli("capture", "--json", "-o", stand_in.captures, "--", *stand_in.command("combine"))
    assert json.loads(result.stdout)["stored"][0]["replay"] == "equal"
    assert capfd.readouterr() == ("", "4111\n")  # the program's output keeps out of the document
