from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import (
    PATH,
    entry_option,
    json_option,
    model_option,
    policy_option,
    print_json,
)


@click.command()
@click.argument("plan", type=PATH)
@click.option(
    "--of", required=True, metavar="ELEMENT", help="Such as c[3,5], P2[3,5] or P2.A[3,5]."
)
@click.option("--depth", type=int, metavar="N", help="Open every formula down to this level.")
@click.option("--open", multiple=True, metavar="NAME", help="Also open this formula, such as t9.")
@click.option("--terms", is_flag=True, help="List each term of a sum, with its values.")
@click.option("--block", type=int, default=0, help="Of a phase's element.  [default: 0]")
@click.option("--warp", type=int, help="Or warpgroup.  [default: the first that reaches it]")
@click.option("--visit", type=int, default=-1, help="The pass of a loop.  [default: the last]")
@click.option("--module", type=PATH, metavar="PTX", help="Run this instead of the plan's module.")
@entry_option
@policy_option
@model_option
@json_option
def command(plan: Path, of: str, as_json: bool, **options: Any) -> None:
    """Show how one element of an output, an accumulator or an operand was computed.

    \b
    Example:
      ptxsplice trace plan.toml --of 'c[3,5]'
      ptxsplice trace plan.toml --of 'P2.B[0,7]' --block 1 --warp 2 --visit 0
    """
    from ptxsplice.provenance.trace.tracing import trace

    explained = trace(plan, of, **options)
    if as_json:
        print_json(explained.to_json())
    else:
        click.echo(str(explained))
