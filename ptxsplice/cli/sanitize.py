from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import PATH, json_option, model_option, print_json


@click.command()
@click.argument("plan", type=PATH)
@click.option("--module", type=PATH, metavar="PTX", help="Check this instead of the plan's module.")
@click.option(
    "--nonfinite",
    "--nan",
    is_flag=True,
    help="Also name the first instruction that makes a NaN or an infinity.",
)
@model_option
@json_option
def command(
    plan: Path, module: Path | None, nonfinite: bool, model: str | None, as_json: bool
) -> None:
    """Run a plan on the CPU with every check, and list all findings.

    Exit 0 if there are none, and 1 otherwise. The plan's `allow` accepts lines.

    \b
    Example:
      ptxsplice sanitize plan.toml
      ptxsplice sanitize plan.toml --module spliced.ptx --nonfinite --json
    """
    from ptxsplice.session.sanitizing import sanitize

    report = sanitize(plan, module=module, model=model, nonfinite=nonfinite)
    click.echo(report.printed, nl=False, err=True)
    if as_json:
        print_json(report.to_json())
    else:
        click.echo(str(report))
    if not report:
        raise SystemExit(1)
