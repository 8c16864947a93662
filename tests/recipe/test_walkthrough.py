"""Runs the walk-through: checks the code and the output that it shows, and makes its edits."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, cli

PAGE = (ROOT / "docs/guides/walkthrough.md").read_text()


def run_command(command, shown):
    """Each line that the page shows must be printed, in order; `...` stands for any text."""
    program, *arguments = shlex.split(command)
    assert program == "ptxsplice"
    result = cli(*arguments)
    assert result.exit_code == ("not equal" in shown), result.output
    pieces = re.split(r"(?:^| )\.\.\.(?: |$)", " ".join(shown.split()))
    pattern = ".*".join(map(re.escape, pieces))
    assert re.search(pattern, " ".join(result.output.split())), f"{command}\n{result.output}"


@pytest.mark.nvrtc
def test_every_step_does_what_the_page_says(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "layers/swin_block", tmp_path / "layers/swin_block")
    monkeypatch.chdir(tmp_path)
    commands = []
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if kind == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                run_command(command, shown)
                commands.append(command.split()[1])
        elif kind == "cpp":
            path = Path(text.split()[1])
            assert text.partition("\n")[2] in path.read_text()
        elif kind == "diff":
            lines = text.splitlines(keepends=True)
            old, new = ("".join(x[1:] for x in lines if x[0] == sign) for sign in "-+")
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))
        elif kind == "python":
            assert text == Path("port/recipe.py").read_text()
    assert (commands[0], commands[-1]) == ("extract", "verify")
    assert "mlp" in Path("port/spliced.ptx").read_text()
