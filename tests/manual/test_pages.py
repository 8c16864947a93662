"""The manual's pages: their links, and the commands and options that they name."""

import re
import shlex

import pytest

from ptxsplice.cli import main
from tests.support import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    names = [page.relative_to(ROOT).as_posix() for page in PAGES if page != README]
    assert [name for name in names if f"]({name})" not in read(README)] == []


@every_page
def test_examples_use_only_commands_and_options_that_exist(page):
    for block in re.findall(r"```(?:sh|console)\n(.*?)```", read(page), re.DOTALL):
        lines = block.replace("\\\n", " ")
        for line in re.findall(r"^(?:\$ |\w+=\S+ )?ptxsplice (.*)", lines, re.MULTILINE):
            name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
            assert name in main.list_commands(None), line
            command = main.get_command(None, name)
            if hasattr(command, "commands"):
                command = command.commands[words[0]]
            known = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            assert {word for word in words if re.match(r"--?[a-z]", word)} <= known, line


def test_the_architecture_names_every_package():
    rows = re.findall(r"^\| \d+ \| (.*?) \|", read(ROOT / "docs/architecture.md"), re.MULTILINE)
    packages = [file.parent.name for file in (ROOT / "ptxsplice").glob("*/__init__.py")]
    assert sorted(re.findall(r"`(\w+)`", " ".join(rows))) == sorted(packages)
