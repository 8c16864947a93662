from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import PATH, json_option, print_json
from ptxsplice.cli._cuts import REGION_HELP, interface_options
from ptxsplice.recipe.direct import cut
from ptxsplice.rewrite import report


@click.command("cut")
@click.argument("file", type=PATH)
@click.option("--region", "regions", required=True, multiple=True, metavar="R", help=REGION_HELP)
@click.option("--outline", is_flag=True, help="The callee is the region's own code.")
@click.option(
    "--callee", multiple=True, type=PATH, metavar="SOURCE", help="Link in a CUDA, HIP or PTX one."
)
@click.option("--arch", metavar="CARD", help="For a HIP callee: gfx1100, gfx1201, ...")
@click.option("--extern", multiple=True, metavar="NAME", help="Only declare the callee.")
@click.option("--inline", is_flag=True, help="Put the callee's code in place of the call.")
@click.option("--name", multiple=True, metavar="NAME", help="The outlined or linked function.")
@click.option("-o", "--output", required=True, type=PATH, metavar="OUT.ptx")
@interface_options
@click.option("--max-registers", type=int, metavar="N", help="Hold the kernel to N a thread.")
@click.option("--usage", is_flag=True, help="Compile before and after; show costs and warnings.")
@json_option
def command(
    file: Path, regions: tuple[str, ...], output: Path, usage: bool, as_json: bool, **options: Any
) -> None:
    """Replace regions with calls, deriving all that crosses each cut.

    Repeat --region for several cuts, with one --callee, --extern or --name for each.

    \b
    Example:
      ptxsplice cut kernel.ptx --region P7..P12 --outline -o outlined.ptx
    """
    splice = cut(file, *regions, **options)
    costs = report.usage(splice.abis[0].function, splice.module) if usage else {}
    splice.save(output)
    if as_json:
        cuts = [abi.to_json() for abi in splice.abis]
        print_json({"output": str(output), "cuts": cuts, "usage": costs or None})
        return
    for abi in splice.abis:
        click.echo(f"{report.title(abi)}; {'inlines' if abi.inline else 'calls'} {abi.name}")
        for note in abi.notes:
            click.echo(f"note: {note}")
    for when, cost in costs.items():
        figures = (
            f"{n} {what.replace('_', ' ')}" for what, n in cost.items() if what != "warnings"
        )
        click.echo(f"{when}: {', '.join(figures)}")
        for warning in cost["warnings"]:
            click.echo(f"  ptxas warns: {warning}")
    click.echo(f"wrote {output}")
