"""The product as a whole: its public names, its help, its manual, and what gets installed."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

import ptxsplice
from ptxsplice.cli import main
from ptxsplice.source import limits
from tests.support import ROOT, cli

COMMANDS = main.list_commands(None)


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_public_name_exists_and_is_in_the_manual():
    page = (ROOT / "docs/reference/api.md").read_text()
    for name in ptxsplice.__all__:
        assert callable(getattr(ptxsplice, name)), name
        assert re.search(rf"`{name}\b", page), name


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    result = cli(command, "--help")
    assert result.exit_code == 0
    assert re.search(rf"Examples?:\n.*ptxsplice {command}", result.stdout)


def test_help_lists_every_command_once_and_in_a_group():
    text = cli("--help").stdout.partition("\nStart here:\n")[2]
    modules = (ROOT / "ptxsplice" / "cli").glob("[a-z]*.py")
    commands = [module.stem.rstrip("_").replace("_", "-") for module in modules]
    assert sorted(re.findall(r"^  (\S+)", text, re.MULTILINE)) == sorted(commands)
    assert "\nCheck it:\n  verify " in text


def test_a_mistyped_command_gets_a_suggestion():
    result = cli("phase")
    assert (result.exit_code, "did you mean phases?" in result.stderr) == (2, True)


def test_reading_and_cutting_load_no_numpy():
    modules = ", ".join(f"ptxsplice.cli.{name}" for name in ("check", "phases", "abi", "cut"))
    assert python("-c", f"import sys, {modules}; print('numpy' in sys.modules)") == "False\n"


def test_every_limit_is_stated():
    page = (ROOT / "docs/reference/limits.md").read_text()
    for limit in (each for each in vars(limits).values() if isinstance(each, limits.Limit)):
        assert f"| `{limit.variable}` | {limit.default:,} |" in page


def test_the_demo_runs_from_a_wheel_made_from_the_sdist(tmp_path):
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    assert (site / "ptxsplice" / "py.typed").exists()
    bare = (
        "import ptxsplice; from ptxsplice.toolchain import nvrtc, ptxas;"
        "nvrtc.available = ptxas.available = lambda: False; print(ptxsplice.__file__);"
        "from ptxsplice.cli import main; main(['demo'])"
    )
    output = python("-c", bare, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert output.startswith(str(site))
    assert "equal bit for bit" in output and "first difference: P2" in output
