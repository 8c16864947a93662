"""`ptxsplice scaffold`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ptxsplice.cli._common import PATH
from ptxsplice.cli._cuts import interface_options


@click.command("scaffold")
@click.argument("source", type=PATH, metavar="FILE|RECIPE")
@click.option("--region", metavar="R", help="By phases: all, P7, P7..P12, E7, loop:P7, tail, ...")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="The new layer's folder.")
@click.option("--name", metavar="NAME", help="Of the callee and its files.  [default: port_REGION]")
@click.option(
    "--language",
    type=click.Choice(["cuda", "hip"], case_sensitive=False),
    help="hip implies --dialect zluda.  [default: cuda; hip for a recipe's extern]",
)
@click.option("--arch", metavar="CARD", help="The AMD card, for hip.  [default: gfx1201]")
@click.option("--plan", type=PATH, metavar="PLAN", help="The plan that `verify` will run.")
@click.option("--compile", is_flag=True, help="With a recipe: store each CUDA callee's PTX too.")
@interface_options
@click.pass_context
def command(
    context: click.Context,
    /,
    source: Path,
    region: str | None,
    output: Path | None,
    language: str | None,
    compile: bool,
    **options: Any,
) -> None:
    """Write a recipe, a header and a callee to fill in, for a region of the PTX in FILE.

    Given a RECIPE (its file or folder) instead, write its headers again, and a callee to fill in
    for each cut that has none yet.

    \b
    Example:
      ptxsplice scaffold kernel.ptx --region P2 --name scores --plan plan.toml -o port
      ptxsplice scaffold port
    """
    from ptxsplice.recipe.scaffolding import renew, scaffold

    default = ParameterSource.DEFAULT
    given = {k: v for k, v in options.items() if context.get_parameter_source(k) != default}
    if region and output and not compile:
        written = scaffold(source, region, output, language=language or "cuda", **given)
    elif region or output or given or source.suffix.lower() == ".ptx":
        raise click.UsageError(
            "give a PTX file with --region and -o, or a recipe with only --language and --compile"
        )
    else:
        written = renew(source, language=language, compile=compile)
    for path in written:
        click.echo(f"wrote {path}")
