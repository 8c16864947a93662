"""How commands end: under --json, on signals, and with outputs that are not plain files."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.plan.kernels import write_scale
from tests.support import ROOT, cli

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and /dev")


def process(*arguments, code="", **options):
    script = f"{code}\nfrom ptxsplice.cli import main; main()"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": ROOT, **options}
    return subprocess.run(command, check=False, **options)


@pytest.mark.parametrize(
    ("arguments", "verdict"),
    [
        (["compare", "absent.npz", "absent.npz"], {"equal": False, "first": None}),
        (["compare", "only-one.npz"], {"equal": False, "first": None}),
        (["admit", "absent.toml", "--target", "h100"], {"admitted": False, "refusal": None}),
        (["phases", "absent.ptx"], {}),
    ],
)
def test_an_error_under_json_is_a_document_too(arguments, verdict):
    done = cli(*arguments, "--json")
    document = json.loads(done.stdout)
    assert done.exit_code == 2 and document.pop("error")["message"] in done.stderr
    assert document == verdict


@posix
def test_an_archive_can_go_to_a_device_but_not_to_a_folder(tmp_path):
    plan = write_scale(tmp_path)
    assert cli("run", plan, "-o", os.devnull).exit_code == 0
    assert "is a folder" in cli("run", plan, "-o", tmp_path).stderr
    assert "not a text file" in cli("run", tmp_path / "x.npy", "-o", os.devnull).stderr


@posix
def test_a_closed_pipe_is_not_a_difference(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    done = process("admit", write_scale(tmp_path), "--target", "h100", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_while_writing_leaves_nothing(tmp_path, name):
    code = (
        "import numpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"numpy.lib.format.write_array = lambda *a, **k: signal.raise_signal(signal.{name})"
    )
    done = process("run", write_scale(tmp_path), "-o", tmp_path / "out" / "r.npz", code=code)
    assert (done.returncode, done.stderr) == (128 + getattr(signal, name), b"error: interrupted\n")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_path_that_the_console_cannot_show(tmp_path):
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    done = process("run", write_scale(tmp_path), "-o", tmp_path / "\u65e5.npz", env=environment)
    assert done.returncode == 0 and rb"\u65e5.npz" in done.stdout


LONG = """.version 8.7\n.target sm_90\n.address_size 64
.visible .entry k() { .reg .b32 i; .reg .pred p; mov.b32 i, 0;
again: add.u32 i, i, 1; setp.lt.u32 p, i, 500000; @p bra again; ret; }"""


@pytest.fixture
def long_plan(tmp_path):
    (tmp_path / "k.ptx").write_text(LONG)
    launch = "[[launch]]\nentry = 'k'\ngrid = [4]\nblock = [1024]\nargs = []"
    buffer = "[buffers.c]\nsize = 4\noutput = true"
    (tmp_path / "plan.toml").write_text(f"module = 'k.ptx'\n{buffer}\n{launch}")
    return tmp_path / "plan.toml"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")
@pytest.mark.parametrize("ending", ["a worker is killed", "Ctrl-C"])
def test_a_long_run_shows_progress_and_ends_cleanly(long_plan, ending):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from ptxsplice.source import progress as p; p._QUIET_SECONDS = p._LOG_SECONDS = 0.15;"
        "from ptxsplice.__main__ import main; main()"
    )
    command = [sys.executable, "-c", code, "run", long_plan, "-o", long_plan.with_name("r.npz")]
    environment = {**os.environ, "PTXSPLICE_WORKERS": "2"}
    options = {"stderr": subprocess.PIPE, "text": True, "cwd": ROOT, "start_new_session": True}
    with subprocess.Popen(command, env=environment, **options) as run:
        counts = set()
        while len(counts) < 2:
            line = run.stderr.readline()
            assert line.startswith("k: blocks: 0 of 4")
            counts.update(re.findall(r"finished, ([\d,]+) instructions", line))
        if ending == "Ctrl-C":
            os.killpg(run.pid, signal.SIGINT)
        else:
            workers = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
            os.kill(int(workers[-1]), signal.SIGKILL)
        rest = run.stderr.read()
    assert "Traceback" not in rest and not long_plan.with_name("r.npz").exists()
    wanted = (130, "error: interrupted") if ending == "Ctrl-C" else (2, "worker process was killed")
    assert run.returncode == wanted[0] and wanted[1] in rest
