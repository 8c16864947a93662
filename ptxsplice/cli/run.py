from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import PATH, backend_option, json_option, model_option, print_json


@click.command()
@click.argument("plan", type=PATH)
@click.option("--module", type=PATH, metavar="PTX", help="Run this instead of the plan's module.")
@click.option("-o", "--output", type=PATH, metavar="OUT.npz", required=True, help="The result.")
@click.option("--blocks", metavar="0..15", help="Run only these blocks of the last launch (CPU).")
@backend_option
@model_option
@click.option("--fuse", is_flag=True, help="On the GPU, fuse mul and add as programs do.")
@json_option
def command(
    plan: Path,
    module: Path | None,
    output: Path,
    blocks: str | None,
    backend: str,
    model: str | None,
    fuse: bool,
    as_json: bool,
) -> None:
    """Run a plan's launches in order, and store its outputs with their evidence.

    \b
    Example:
      ptxsplice run plan.toml -o original.npz
      ptxsplice run plan.toml --module spliced.ptx --backend cuda -o spliced.npz
      ptxsplice run plan.toml --blocks 17 -o tile.npz
    """
    from ptxsplice.session import run

    result = run(
        plan, output, backend=backend, model=model, module=module, fuse=fuse, blocks=blocks
    )
    evidence = result.evidence
    if as_json:
        print_json(evidence.to_json())
        return
    click.echo(
        f"{evidence.launches} launch{'es' * (evidence.launches != 1)} on {evidence.device} "
        f"({evidence.model}) in {1000 * sum(evidence.seconds):,.3f} ms"
    )
    stored = (f"{n} {evidence.types[n]}{list(a.shape)}" for n, a in result.outputs.items())
    click.echo(f"wrote {output}: {', '.join(stored)}")
    if evidence.only_blocks:
        counts = (f"{w.sum():,} of {w.size:,} elements of {n}" for n, w in result.written.items())
        click.echo(
            f"partial: only blocks {evidence.only_blocks} ran; they wrote {', '.join(counts)}"
        )
        if not all(flags.any() for flags in result.written.values()):
            click.echo("atomic updates, if any, do not count, since other blocks may have a share")
