from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import PATH, json_option, print_json
from ptxsplice.recipe.shipping import build


@click.command("build")
@click.argument("source", type=PATH, metavar="LAYER_OR_HIP")
@click.option("-o", "--output", required=True, type=PATH, metavar="OUT")
@click.option("--arch", metavar="CARD", help="For a .hip file: gfx1100, gfx1201, ...")
@click.option("-D", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@json_option
def command(
    source: Path, output: Path, arch: str | None, defines: tuple[str, ...], as_json: bool
) -> None:
    """Build HIP source for an AMD card, with the flags under which it was verified.

    A layer gives a folder with its spliced PTX and each callee's bitcode, for ZLUDA. A .hip file
    with kernels gives a code object.

    \b
    Examples:
      ptxsplice build port/ -o shipped/
      ptxsplice build kernel.hip --arch gfx1201 -o kernel.hsaco
    """
    written = build(source, output, arch=arch, defines=defines)
    if as_json:
        print_json({"files": [str(path) for path in written]})
    else:
        click.echo("\n".join(f"wrote {path}" for path in written))
