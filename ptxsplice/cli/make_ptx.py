from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import PATH, extents, json_option, print_json
from ptxsplice.d4r.making import make_ptx
from ptxsplice.d4r.review import KINDS


@click.command("make-ptx")
@click.argument("kernel")
@click.argument("output", metavar="OUT.ptx", type=PATH)
@click.option(
    "--recipe",
    type=PATH,
    metavar="FILE.py",
    help="The recipe, or a folder of them.  [default: swin_LAYER_recipe.py, here or in kernels/rr]",
)
@click.option(
    "--ptx-dir", type=PATH, metavar="DIR", help="The modules.  [default: $D4R_DLSS_PTX_DIR]"
)
@click.option("--strict", is_flag=True, help="On any warning, write nothing and exit with 1.")
@click.option(
    "--allow",
    "--waive",
    multiple=True,
    metavar="KIND",
    help=f"A check that stays a warning under --strict: {', '.join(KINDS)}. May be repeated.",
)
@click.option(
    "--block",
    metavar="X,Y,Z",
    callback=extents,
    help="The launch's block, for the checks of slots.",
)
@click.option(
    "--grid",
    metavar="X,Y,Z",
    callback=extents,
    help="The launch's grid, for the checks of a debug stage.",
)
@json_option
def command(
    kernel: str,
    output: Path,
    recipe: Path | None,
    ptx_dir: Path | None,
    strict: bool,
    allow: tuple[str, ...],
    block: tuple[int, ...] | None,
    grid: tuple[int, ...] | None,
    as_json: bool,
) -> None:
    """Apply a d4r recipe to a kernel, as make_ptx.py does, and check the result.

    D4R_RRSWIN_DEBUG=STAGE builds an oracle in place of the cut. A recipe is code, and is run.

    \b
    Example:
      D4R_DLSS_PTX_DIR=ptx ptxsplice make-ptx cuda_dldn_engine_swin_enc3_kernel enc3.ptx --strict
    """
    kinds = [kind.strip() for each in allow for kind in each.split(",")]
    made = make_ptx(
        kernel, output, recipe, ptx_dir=ptx_dir, strict=strict, allow=kinds, block=block, grid=grid
    )
    if as_json:
        print_json({"output": str(output), **made.to_json()})
    else:
        counts = "".join(f", {count} {name}" for name, count in made.replaced.items())
        click.echo(f"{output}: {len(made.text.splitlines())} lines from {made.module}{counts}")
    for warning in made.warnings:
        click.echo(f"warning: {warning}", err=True)
    for note in made.notes:
        click.echo(f"note: {note}", err=True)
