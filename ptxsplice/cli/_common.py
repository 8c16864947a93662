"""Options and output that several commands share."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import click

PATH = click.Path(path_type=Path)
MODELS = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")

entry_option = click.option(
    "--entry", metavar="NAME", help="The kernel: its name, or a unique part of it."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
policy_option = click.option(
    "--policy",
    type=click.Choice(["dataflow", "adjacent", "joined"], case_sensitive=False),
    default="dataflow",
    show_default=True,
    help="How mma are grouped into phases.",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(["cpu", "cuda"], case_sensitive=False),
    default="cpu",
    show_default=True,
    help="Where to run.",
)
model_option = click.option(
    "--model",
    type=click.Choice(MODELS, case_sensitive=False),
    help="The CPU's tensor-core arithmetic.  [default: the module's .target]",
)


_Command = TypeVar("_Command", bound=Callable[..., object])
_COMPARISON_OPTIONS = (
    click.option("--ulp", type=int, metavar="N", help="Pass elements at most N values apart."),
    click.option("--atol", "--abs", type=float, metavar="X", help="Pass where |a - b| <= X."),
    click.option("--rtol", "--rel", type=float, metavar="X", help="Pass where |a - b| <= X * |a|."),
    click.option("--other-model", is_flag=True, help="Accept a dump of another arithmetic model."),
    click.option("--all", "every_site", is_flag=True, help="Give every site its row in the table."),
    click.option("--html", type=PATH, metavar="OUT", help="Also write a self-contained page."),
)


def comparison_options(command: _Command) -> _Command:
    for option in reversed(_COMPARISON_OPTIONS):
        command = option(command)
    return command


def extents(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
    """The callback of an option that takes a grid or a block."""
    if text is not None and not re.fullmatch(r"[0-9]{1,10}([,x][0-9]{1,10}){0,2}", text):
        raise click.BadParameter("write X, X,Y or X,Y,Z")
    return text and tuple(map(int, re.split("[,x]", text)))


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=1))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned plain text, the same on a terminal and in a pipe; nothing is cut or wrapped."""
    cells = [list(heading), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    click.secho(lines[0], bold=True)
    if lines[1:]:
        click.echo("\n".join(lines[1:]))
