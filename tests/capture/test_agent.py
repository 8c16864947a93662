"""Whatever goes wrong around the agent, the program runs on, and its exit code is passed on."""

import re
import signal
import subprocess
import sys

import pytest

from ptxsplice.capture import building, callbacks, capturing
from ptxsplice.capture.agent import Agent
from ptxsplice.toolchain import locate
from tests.support import cli


@pytest.mark.parametrize(("action", "code"), [("fail", 7), ("crash", 128 + signal.SIGKILL)])
def test_a_program_that_ends_badly_keeps_its_code_and_its_captures(runs, action, code):
    report = runs.capture(f"steps {action}", launches=3)
    assert (report.exit_code, report.kernels[0].launches) == (code, 5)
    assert report.stored[0].replay == "equal"


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("PTXSPLICE_CUPTI", "/nowhere/libcupti.so", "found no CUPTI"),
        ("STAND_IN_PROFILED", "1", "another tool is using it"),
        ("CC", "false", "cannot build the agent"),
        ("CC", "/nowhere/cc", "cannot start"),
    ],
)
def test_a_program_that_cannot_be_watched_runs(stand_in, monkeypatch, variable, value, words):
    monkeypatch.setenv(variable, value)
    if variable == "CC":
        monkeypatch.setenv("PTXSPLICE_CACHE", str(stand_in.folder / "empty"))
    report = stand_in.capture("steps")
    assert (report.exit_code, stand_in.printed, words in report.problems[0]) == (2, ["11"], True)
    assert stand_in.list("steps fail").exit_code == 7


def test_the_agent_is_built_once(tmp_path, monkeypatch):
    first = building.agent_library(tmp_path).read_bytes()
    monkeypatch.setenv("CC", "false")
    assert building.agent_library(tmp_path).read_bytes() == first


def test_a_failure_while_a_graph_is_in_pieces_loses_no_launch(stand_in, monkeypatch):
    def full(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr(capturing.snapshot, "take", full)
    report = stand_in.capture("graph")
    assert (stand_in.printed, len(report.skipped)) == (["4121", "357"], 3)


def test_unwanted_launches_do_not_stop(stand_in, monkeypatch):
    stops, next_stop = [], Agent.next_stop
    monkeypatch.setattr(Agent, "next_stop", lambda self: stops.append(1) or next_stop(self))
    report = stand_in.capture("timed", launches=30_000)
    assert (report.kernels[0].launches, report.stored[0].launch, len(stops) < 8) == (
        40_000,
        30_000,
        True,
    )


def started(stand_in):
    """`capture` as a process, with the program waiting for a line after its first launches."""
    command = [sys.executable, "-m", "ptxsplice", "capture", "-o", stand_in.captures, "--"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(
        [*command, *stand_in.command("combine wait steps")], text=True, **pipes
    )
    assert process.stdout.readline() == "4111\n"
    return process


def test_the_program_outlives_ptxsplice(stand_in):
    process = started(stand_in)
    process.kill()
    printed, complaints = process.communicate("\n")
    assert (printed, complaints.count("runs on unwatched")) == ("11\n", 1)


def test_a_signal_goes_to_the_program_and_captures_are_finished(stand_in):
    process = started(stand_in)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert "replays on the CPU" in process.communicate()[0]


def test_programs_without_cuda_and_missing_programs(tmp_path):
    assert cli("capture", "--list", "--", "sh", "-c", "exit 3", "--json").exit_code == 3
    result = cli("capture", "-o", tmp_path / "out", "--", "true")
    assert (result.exit_code, "did not use CUDA" in result.stderr) == (2, True)
    result = cli("capture", "--list", "--", tmp_path / "missing", "--json")
    assert (result.exit_code, result.stdout, "cannot run" in result.stderr) == (2, "", True)


def test_the_callbacks_numbers_are_cuptis():
    headers = [root / "include/cupti_driver_cbid.h" for root in locate.roots()]
    if not (header := next((each for each in headers if each.exists()), None)):
        pytest.skip("CUPTI's headers are not installed")
    stated = re.findall(r"CBID_(\w+)\s*=\s*(\d+)", header.read_text())
    assert callbacks.NAMES.items() <= {(int(number), name) for name, number in stated}
