"""`ptxsplice verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import (
    MODELS,
    PATH,
    backend_option,
    comparison_options,
    json_option,
    print_json,
)


@click.command("verify")
@click.argument("layer", type=PATH)
@click.option("--phase", metavar="P17", help="Replay only this, from the original's results.")
@click.option("--module", type=PATH, metavar="PTX", help="Splice this, not the recipe's module.")
@click.option("--dump", type=PATH, metavar="DUMP.npz", help="Use this, not the recipe's dump.")
@click.option("--record", is_flag=True, help="Only record the dump, from the original kernel.")
@click.option("--fresh", is_flag=True, help="Run the original now in place of reading a dump.")
@click.option(
    "--blocks", metavar="0..15|all", help="With --fresh or --record: the blocks to probe."
)
@click.option("--strict", is_flag=True, help="Fail if anything is unchecked or a duty is dropped.")
@click.option("--rounding", is_flag=True, help="Pass if rounding alone explains every difference.")
@click.option(
    "--sanitize/--no-sanitize",
    default=None,
    help="Fail on races and the like that the original lacks.  [default: on the CPU]",
)
@backend_option
@click.option(
    "--model",
    type=click.Choice(MODELS, case_sensitive=False),
    help="The CPU's tensor-core arithmetic.  [default: the dump's, else the module's .target]",
)
@click.option("-o", "--output", type=PATH, metavar="OUT.ptx", help="Write the spliced module.")
@click.option("--no-run", is_flag=True, help="Only splice, and check the module's text.")
@comparison_options
@json_option
def command(
    layer: Path,
    record: bool,
    output: Path | None,
    no_run: bool,
    every_site: bool,
    html: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Splice a layer as its recipe says, run it, and check its phases and outputs against its dump.

    LAYER is a recipe file, a folder that holds recipe.py, or a bundled layer: swin_block, gemm_f16
    or flash_attention. A recipe is Python code, and is run.

    \b
    Example:
      ptxsplice verify swin_block
      ptxsplice verify port/ --record
      ptxsplice verify port/ --rounding
      ptxsplice verify port/ --phase P17 --html report.html
    """
    from ptxsplice.compare import Tolerance
    from ptxsplice.recipe.loading import load_recipe
    from ptxsplice.recipe.reference import record_layer, save_spliced
    from ptxsplice.recipe.splicing import splice
    from ptxsplice.recipe.verification import changes, describe
    from ptxsplice.recipe.verifying import verify

    if (record or no_run) and (html or options["phase"] or options["fresh"] or (record and no_run)):
        raise click.UsageError("--record and --no-run compare nothing; give each on its own")
    recipe = load_recipe(layer)
    if output or no_run:  # first, so that the module is there to read if running it faults
        spliced = splice(recipe, options["module"])
        if output:
            save_spliced(recipe, spliced, output, options["dump"])
        if no_run:
            replaced = list(changes(recipe, spliced))
            text = "".join(f"replaced  {line}\n" for line in replaced) + "not run, so not verified"
            return print_json({"replaced": replaced}) if as_json else click.echo(text)
    if record:
        chosen = {key: options[key] for key in ("module", "backend", "model", "blocks")}
        path = record_layer(recipe, options["dump"], **chosen)
        return print_json({"dump": str(path)}) if as_json else click.echo(f"wrote {path}")
    tolerance = Tolerance(*(options.pop(key) for key in ("ulp", "atol", "rtol")))
    verification = verify(recipe, tolerance=tolerance, **options)
    if html:
        verification.write_html(html)
    if as_json:
        print_json(verification.to_json())
    else:
        click.echo(describe(verification, every_site))
    raise click.exceptions.Exit(0 if verification.passed else 1)
