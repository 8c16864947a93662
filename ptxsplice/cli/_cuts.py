"""Options and output that `abi` and `cut` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from ptxsplice.cli._common import entry_option, extents, policy_option, print_table
from ptxsplice.rewrite import report
from ptxsplice.rewrite.dialect import DIALECTS
from ptxsplice.rewrite.interface import Abi
from ptxsplice.rewrite.returning import WAYS

F = TypeVar("F", bound=Callable[..., Any])

REGION_HELP = (
    "all, P7, P7..P12, L120..L480; also E7, loop:P7, head, tail, body, start..P3, P7..end."
)


_OPTIONS = (
    entry_option,
    click.option(
        "--returns",
        type=click.Choice(WAYS, case_sensitive=False),
        help="The way back for results.  [default: param; local for several in zluda]",
    ),
    click.option(
        "--dialect",
        type=click.Choice(DIALECTS, case_sensitive=False),
        default="ptx",
        help="zluda keeps to what both ZLUDA and ptxas accept.",
    ),
    click.option(
        "--withhold", multiple=True, metavar="NAME", help="An input that the callee reloads itself."
    ),
    click.option(
        "--provide", multiple=True, metavar="WHAT", help="Also pass shared, param40 or param8:32."
    ),
    click.option("--block", metavar="X,Y,Z", callback=extents, help="The block that is launched."),
    click.option(
        "--return-space",
        "--window",
        "return_space",
        metavar="ARRAY+OFFSET|auto",
        help="Return through the kernel's own shared memory, where that is proved free.",
    ),
    policy_option,
)


def interface_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def print_abi(abi: Abi, every: bool = False) -> None:
    click.echo(report.title(abi))
    for note in abi.notes:
        click.echo(f"note: {note}")
    click.echo()
    print_table(report.HEADING, report.rows(abi, every))
    if obligations := report.obligations(abi):
        click.echo("\nThe callee must:" + "".join(f"\n  {each}" for each in obligations))
