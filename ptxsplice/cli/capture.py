from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ptxsplice.binary.demangle import short
from ptxsplice.cli._common import PATH, json_option, print_table
from ptxsplice.cli._programs import end, launch_numbers, program_output

if TYPE_CHECKING:
    from ptxsplice.capture.reports import Captured


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Each launch gets a folder in it.")
@click.option("--list", "listing", is_flag=True, help="List the kernels launched; store nothing.")
@click.option(
    "--kernel",
    "kernels",
    multiple=True,
    metavar="TEXT",
    help="Only kernels with this in their name. May be repeated.",
)
@click.option(
    "--launch",
    "launches",
    default="1",
    show_default=True,
    metavar="N",
    help="Which of each kernel's launches: 3, 2..5, 1,4 or all.",
)
@click.option(
    "--module",
    "modules",
    type=PATH,
    multiple=True,
    metavar="PTX",
    help="PTX for kernels that the program has only as machine code.",
)
@click.option(
    "--replay",
    "--backend",
    type=click.Choice(["cpu", "cuda", "none"], case_sensitive=False),
    default="cpu",
    show_default=True,
    help="Where each capture is held to the program's results.",
)
@json_option
def command(
    program: tuple[str, ...],
    output: Path | None,
    listing: bool,
    kernels: tuple[str, ...],
    launches: str,
    modules: tuple[Path, ...],
    replay: str,
    as_json: bool,
) -> None:
    """Run a program unchanged, and store its launches as plans with their inputs and results.

    \b
    Examples:
      ptxsplice capture --list -- python train.py
      ptxsplice capture --kernel attention --launch 3 -o captures -- python train.py
    """
    from ptxsplice.capture.capturing import capture_launches, list_launches

    if not program:
        raise click.UsageError(
            "give the program after --, as in: capture -o DIR -- python train.py"
        )
    stdout = program_output(as_json)
    if listing:
        report = list_launches(program, kernels=kernels, stdout=stdout)
    elif output is None:
        raise click.UsageError("give -o DIR to store launches, or --list to see them")
    else:
        report = capture_launches(
            program,
            output,
            kernels=kernels,
            launches=launches,
            modules=modules,
            replay=None if replay == "none" else replay,
            stdout=stdout,
        )
    if not as_json:
        _list(report) if listing else _tell(report)
    end(report, as_json)


def _list(report: Captured) -> None:
    rows = [
        (f"{each.launches:,}", f"{each.in_graphs:,}", each.ptx or "none", short(each.name, 100))
        for each in report.kernels
    ]
    if rows:
        print_table(["launches", "in graphs", "PTX", "kernel"], rows)
    elif not report.error:
        click.echo("no kernel was launched")


def _tell(report: Captured) -> None:
    for skipped in report.skipped:
        click.echo(f"not stored: {launch_numbers(skipped)}: {skipped.reason}")
    for each in report.stored:
        click.echo(
            f"{each.folder}: launch {each.launch} of {short(each.kernel)}, {each.bytes:,} bytes"
        )
        click.echo(f"  {'DIFFERS: ' * (each.replay == 'differs')}{each.message}")
        for note in each.notes:
            click.echo(f"  note: {note}")
