"""`ptxsplice demo`."""

from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import PATH, print_table


@click.command("demo")
@click.option("--html", type=PATH, metavar="OUT", help="Also write the faulty callee's page.")
def command(html: Path | None) -> None:
    """Do the whole job on a bundled fp8 Swin block, with no GPU and no CUDA toolkit.

    \b
    Example:
      ptxsplice demo
    """
    from ptxsplice.compare import describe, write_html
    from ptxsplice.explain import text
    from ptxsplice.recipe import verification
    from ptxsplice.recipe.demo import CHANGE, FAULTY, REGION, demo
    from ptxsplice.rewrite import report

    shown = demo()
    correct, faulty = shown.correct, shown.faulty
    abi = faulty.spliced.abis[0]

    click.secho(f"1. Find the phases of {text.headline(shown.phases)}\n", bold=True)
    print_table(text.HEADING, text.rows(shown.phases))

    click.secho(f"\n2. Lift {REGION} to C++\n", bold=True)
    click.echo(shown.source[shown.source.index("// Used") :], nl=False)

    click.secho("\n3. Splice it in, and check it against the GPU's dump\n", bold=True)
    click.echo(verification.describe(correct, paths=False))

    click.secho("\n4. Change the formula's {} to {}\n".format(*CHANGE), bold=True)
    click.echo(describe(shown.changed.comparison))

    click.secho(f"\n5. Write {abi.region.asked} by hand, with a mistake ({FAULTY})\n", bold=True)
    rows = [(*row[:3], row[4], row[-1].partition(" at ")[0]) for row in report.rows(abi)]
    print_table(("", "name", "registers", "route", "what"), rows)
    click.echo("\n" + describe(faulty.comparison))
    if html:
        write_html(faulty.comparison, html, faulty.inputs)
    raise click.exceptions.Exit(0 if shown.as_promised else 1)
