"""`ptxsplice lift`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import (
    MODELS,
    PATH,
    backend_option,
    entry_option,
    extents,
    json_option,
    policy_option,
    print_json,
)

_OF_LAYERS = ("region", "name", "arch", "returns", "dialect", "block", "return_space")


@click.command("lift")
@click.argument("file", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="DIR|OUT.cu",
    required=True,
    help="The layer's folder, or with --standalone the source file.",
)
@click.option("--standalone", is_flag=True, help="Write the whole kernel as a __global__ function.")
@click.option(
    "--region", metavar="R", help="all, P7, P7..P12, L120..L480, E7, ...  [default: body]"
)
@click.option("--plan", type=PATH, metavar="PLAN", help="Check the result against the original.")
@click.option("--name", metavar="NAME", help="Of the callee and its files.  [default: port_REGION]")
@click.option(
    "--language",
    type=click.Choice(["cuda", "hip"], case_sensitive=False),
    default="cuda",
    help="hip implies --dialect zluda.",
)
@click.option("--arch", metavar="gfx1201", help="The AMD card of a HIP callee.")
@entry_option
@click.option(
    "--returns",
    type=click.Choice(["param", "local", "shared"], case_sensitive=False),
    help="The way back for results, as for `cut`.",
)
@click.option(
    "--dialect", type=click.Choice(["ptx", "zluda"], case_sensitive=False), help="As for `cut`."
)
@click.option("--block", metavar="X,Y,Z", callback=extents, help="The block that is launched.")
@click.option("--return-space", metavar="ARRAY+OFFSET|auto", help="As for `cut`.")
@policy_option
@backend_option
@click.option(
    "--model",
    type=click.Choice(MODELS, case_sensitive=False),
    help="The CPU's tensor-core arithmetic.  [default: the module's .target]",
)
@json_option
def command(file: Path, output: Path, standalone: bool, as_json: bool, **options: Any) -> None:
    """Turn a region of the PTX in FILE, or a whole kernel, into C++ that gives the same bits.

    A region becomes a layer: its recipe, its header and its callee, with every probe. With a plan
    the layer's dump is recorded too, and the result is verified.

    \b
    Example:
      ptxsplice lift kernel.ptx --region P5..P6 --name mlp --plan plan.toml -o port
      ptxsplice lift kernel.ptx --standalone -o kernel.cu
    """
    from ptxsplice.recipe.lifting import lift_kernel, lift_layer

    given = {key: value for key, value in options.items() if value is not None}
    if standalone and (extra := [key for key in _OF_LAYERS if key in given]):
        option = extra[0].replace("_", "-")
        raise click.UsageError(f"--standalone lifts a whole kernel, so it takes no --{option}")
    lifted = lift_kernel(file, output, **given) if standalone else lift_layer(file, output, **given)
    if as_json:
        print_json(lifted.to_json())
    else:
        click.echo(str(lifted))
    raise click.exceptions.Exit(0 if lifted else 1)
