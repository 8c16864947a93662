from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import PATH, json_option, print_json
from ptxsplice.ir.checking import check


@click.command("check")
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
@click.option("--list", "listing", is_flag=True, help="Also list each file's entries, readably.")
@click.option("--strict", is_flag=True, help="Fail if there is a warning.")
@json_option
def command(paths: tuple[Path, ...], listing: bool, strict: bool, as_json: bool) -> None:
    """Parse every function of the files or folders, and resolve every name.

    Exits with 2 if any file is malformed. An unknown opcode, modifier or count of operands is a
    warning, and with --strict an exit of 1.

    \b
    Example:
      ptxsplice check kernel.ptx modules/
    """
    results = check(*paths)
    bad = [result for result in results if not result.ok]
    warnings = sum(len(result.warnings) for result in results)
    for result in results:
        if result.error:
            click.echo(f"error: {result.error}", err=True)
        for warning in result.warnings:
            click.echo(f"warning: {warning}", err=True)
    if as_json:
        print_json({"files": [result._asdict() for result in results]})
    else:
        if listing:
            from ptxsplice.binary.demangle import readable

            for result in results:
                click.echo("\n  ".join([result.path, *map(readable, result.entries)]))
        entries = sum(len(result.entries) for result in results if result.ok)
        summary = f"{len(results) - len(bad)} of {len(results)} files ok; entries: {entries}"
        click.echo(summary + f"; warnings: {warnings}" * bool(warnings))
    raise SystemExit(2 if bad else int(strict and warnings > 0))
