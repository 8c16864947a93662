"""Every command, in a folder and on files whose names are not UTF-8."""

import json
import os
import shutil
import sys

import pytest

from tests.support import ROOT, cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere all names are Unicode")
NAME = os.fsdecode(b"caf\xe9")
PTX, PLAN, DUMP = f"{NAME}.ptx", f"{NAME}.toml", f"{NAME}.npz"
COMMANDS = [
    ["extract", f"{NAME}.fatbin", "-o", f"{NAME} out", "--json"],
    ["check", PTX, f"{NAME} out"],
    ["fmt", PTX, "-o", f"{NAME}2.ptx"],
    ["phases", PTX, "--html", f"{NAME}.html"],
    ["abi", PTX, "--region", "P1", "--json"],
    ["cut", PTX, "--region", "P1", "--outline", "-o", f"{NAME}3.ptx"],
    ["plan", PTX, "-o", f"../{NAME}/starter/{PLAN}"],
    ["plan", f"starter/{PLAN}"],
    ["admit", PLAN, "--target", "h100", "--json"],
    ["run", PLAN, "--module", PTX, "-o", f"{NAME}-result.npz"],
    ["oracle", PLAN, "--module", PTX, "--blocks", "0", "-o", DUMP],
    ["compare", DUMP, DUMP, "--html", f"{NAME}2.html"],
    ["scaffold", PTX, "--region", "P1", "--plan", PLAN, "-o", f"{NAME} port"],
    ["verify", f"../{NAME}", "--json"],
]


def test_every_command(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "layers" / "gemm_f16", tmp_path / "layers" / NAME)
    shutil.copytree(ROOT / "oracles", tmp_path / "oracles")
    monkeypatch.chdir(folder)
    shutil.copy("kernel.ptx", PTX)
    shutil.copy("plan.toml", PLAN)
    shutil.copy(ROOT / "tests/binary/fixtures/plain.fatbin", f"{NAME}.fatbin")
    for command in COMMANDS:
        done = cli(*(folder / each if each == PTX else each for each in command))
        assert done.exit_code == 0, (command, done.stderr)
        if "--json" in command:
            assert json.loads(done.stdout)
