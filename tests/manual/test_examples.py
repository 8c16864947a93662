"""Runs the `$` commands of some pages, and holds what they show to what happens.

In shown text, `...` stands for anything, and spaces and line ends count alike.
"""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT, cli

PAGES = [
    "README.md",
    "docs/concepts.md",
    "docs/guides/sanitize.md",
    "docs/reference/admission.md",
    "docs/reference/cuts.md",
    "docs/reference/phases.md",
]
FOLDERS = ["examples", "layers", "tests/analysis/compiled"]  # what those commands read
# What a page shows of a command that exits with 1.
FAILURES = re.compile(
    r"not equal|first difference|\d+ findings?$|^refused|^different", re.MULTILINE
)
NEEDS = {
    "ptxsplice": [pytest.mark.nvrtc],
    "Port a vendor's kernel": [pytest.mark.nvrtc, pytest.mark.hip],
    "Debug a Triton kernel": [pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")],
}


def sections(page):
    """Each part of a page that has commands. None depends on another."""
    text = (ROOT / page).read_text(encoding="utf-8")
    parts = re.findall(r"^##? (.*?)\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)
    found = [
        pytest.param(body, id=title, marks=NEEDS.get(title, ()))
        for title, body in parts
        if "```console" in body
    ]
    assert found, page
    return found


def shows(shown, real):
    pieces = (" ".join(piece.split()) for piece in re.split(r"(?<!\S)\.\.\.(?!\S)", shown))
    return re.search(".*".join(map(re.escape, pieces)), " ".join(real.split())) is not None


def run_command(command, shown):
    program, *arguments = shlex.split(command)
    if program == "python":
        subprocess.run([sys.executable, *arguments], check=True)
        return
    assert program == "ptxsplice"
    result = cli(*arguments)
    assert result.exit_code == bool(FAILURES.search(shown)), f"{command}\n{result.output}"
    assert shows(shown, result.output), f"{command}\n{result.output}"


def follow(text):
    """Do what a reader of this text would, in order."""
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if kind == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                run_command(command, shown)
        elif kind == "cpp":  # parts of the file that its first line names
            title, excerpt = block.split("\n", 1)
            source = Path(title.removeprefix("// "))
            assert shows(excerpt, source.read_text()), source.read_text()
        elif kind == "diff":  # an edit of that file
            lines = block.splitlines(keepends=True)
            old, new = ("".join(x[1:] for x in lines if x[0] in signs) for signs in (" -", " +"))
            assert source.read_text().count(old) == 1
            source.write_text(source.read_text().replace(old, new))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("section", [each for page in PAGES for each in sections(page)])
def test_what_is_shown_is_what_happens(section, checkout):
    follow(section)


@pytest.mark.nvrtc
def test_the_walkthrough_ends_in_a_spliced_module(checkout):
    page = (ROOT / "docs/guides/walkthrough.md").read_text(encoding="utf-8")
    follow(page)
    assert f"```python\n{Path('port/recipe.py').read_text()}```" in page
    assert "mlp" in Path("port/spliced.ptx").read_text()
