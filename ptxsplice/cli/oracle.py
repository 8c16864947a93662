"""`ptxsplice oracle`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import (
    PATH,
    backend_option,
    entry_option,
    json_option,
    model_option,
    policy_option,
    print_json,
)

_ONLY = "--only-blocks"


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What follows --only-blocks is its value only if it looks like blocks."""
        pairs = zip(args, [*args[1:], ""], strict=False)
        return super().parse_args(
            ctx,
            [
                f"{word}="
                if word == _ONLY and not re.fullmatch(r"\d[\d.,\s-]*|all", after)
                else word
                for word, after in pairs
            ],
        )


@click.command("oracle", cls=_Command)
@click.argument("plan", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="DUMP.npz", required=True, help="The dump.")
@click.option("--module", type=PATH, metavar="PTX", help="Probe this instead of the plan's module.")
@entry_option
@click.option(
    "--phases", metavar="R", help="Such as P7, P7..P12, P1,P4 or kernel.py:20..31.  [default: all]"
)
@click.option("--operands", metavar="ABC", default="", help="Also store these operands of each.")
@click.option("--origins", is_flag=True, help="Also store where each operand's elements came from.")
@click.option(
    "--at",
    metavar="WHERE",
    multiple=True,
    help="Store registers after a line (L120:%r5), or what source lines compute (k.py:20..31).",
)
@click.option("--blocks", metavar="0..15", help="[default: all of up to 64, else a spread of 32]")
@click.option(_ONLY, metavar="[0..15]", help="Run only the probed blocks of the last launch (CPU).")
@click.option("--visits", type=int, metavar="N", help="Keep only the first N passes of a loop.")
@click.option(
    "--replay", type=PATH, metavar="DUMP.npz", help="Feed each phase this dump's results."
)
@click.option("--check/--no-check", default=True, help="Also run without probes, and compare.")
@click.option("--outputs", is_flag=True, help="Store the output buffers too.")
@click.option("--source/--no-source", default=True, help="Store the probed PTX lines.")
@policy_option
@backend_option
@model_option
@json_option
def command(
    plan: Path, output: Path, as_json: bool, only_blocks: str | None, **options: Any
) -> None:
    """Run a plan with probes, and store every phase's accumulators.

    \b
    Example:
      ptxsplice oracle plan.toml -o original.npz
      ptxsplice oracle plan.toml --module cut.ptx --phases P7..P12 --blocks 0..3 -o port.npz
      ptxsplice oracle plan.toml --at L120:%r5,%f1..%f8 -o registers.npz
    """
    from ptxsplice.oracle import record
    from ptxsplice.oracle.summary import describe, summary

    partial = only_blocks or only_blocks is not None
    dump = record(plan, output, only_blocks=partial, **options)
    facts = summary(dump)
    for warning in facts["warnings"]:
        click.echo(f"warning: {warning}", err=True)
    if as_json:
        print_json(facts)
    else:
        click.echo(f"wrote {output}: {describe(dump)}")
    raise click.exceptions.Exit(1 if "fault" in dump.evidence else 0)
