"""What the commands that run the user's program share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from ptxsplice.binary.demangle import short
from ptxsplice.cli._common import print_json

if TYPE_CHECKING:
    from ptxsplice.capture.reports import Captured, Skipped, Swapped

_STANDARD_ERROR = 2


def program_output(as_json: bool) -> int | None:
    """Standard output is kept for the JSON document."""
    return _STANDARD_ERROR if as_json else None


def launch_numbers(skipped: Skipped) -> str:
    first, *others = skipped.launches
    return f"launch {first}{f' and {len(others):,} more' * bool(others)} of {short(skipped.kernel)}"


def end(report: Captured | Swapped, as_json: bool) -> None:
    if as_json:
        error = report.error and {"message": report.error, "location": None, "hint": None}
        print_json(report.to_json() | {"error": error})
    if report.error:
        click.echo(f"error: {report.error}", err=True)
    if report.program_exit_code:
        click.echo(f"the program ended with exit code {report.program_exit_code}", err=True)
    click.get_current_context().exit(report.exit_code)
