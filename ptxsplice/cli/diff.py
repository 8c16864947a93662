from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import PATH, json_option, model_option, print_json


@click.command()
@click.argument("plan_a", type=PATH)
@click.argument("plan_b", type=PATH)
@click.option("--module", type=PATH, metavar="PTX", help="Run this instead of PLAN_B's module.")
@click.option("--every-block", is_flag=True, help="Follow every block that differs, however many.")
@click.option("--html", type=PATH, metavar="OUT", help="Also write a page with pictures.")
@model_option
@json_option
def command(plan_a: Path, plan_b: Path, as_json: bool, **options: Any) -> None:
    """Find where two builds of one computation part, however they are tiled.

    Exit 0 if rounding explains every difference. Otherwise exit 1, and name the inputs that B
    misses or uses wrongly for one element, and the line to look at.

    \b
    Example:
      ptxsplice diff reference/plan.toml mine/plan.toml
      ptxsplice diff plan.toml plan.toml --module edited.ptx --html diff.html
    """
    from ptxsplice.provenance.diff.diffing import diff

    report = diff(plan_a, plan_b, **options)
    if as_json:
        print_json(report.to_json())
    else:
        click.echo(str(report))
    if not report:
        raise SystemExit(1)
