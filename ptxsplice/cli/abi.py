from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import PATH, json_option, print_json
from ptxsplice.cli._cuts import REGION_HELP, interface_options, print_abi
from ptxsplice.recipe.model import callee_name
from ptxsplice.rewrite.abi import abi
from ptxsplice.source.files import read_text, write_text


@click.command("abi")
@click.argument("file", type=PATH)
@click.option("--region", required=True, metavar="R", help=REGION_HELP)
@interface_options
@click.option("--every", is_flag=True, help="One row for each register, fragments too.")
@click.option("--header", type=PATH, metavar="OUT.h", help="Also write the callee's C++ header.")
@click.option("--hip", is_flag=True, help="Write the header for HIP, not CUDA.")
@click.option("--name", metavar="NAME", help="The callee's.  [default: the header's name]")
@json_option
def command(
    file: Path,
    region: str,
    every: bool,
    header: Path | None,
    hip: bool,
    name: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show what crosses a cut, by which route, and what its callee owes.

    \b
    Example:
      ptxsplice abi kernel.ptx --region P7..P12
    """
    interface = abi(file, region, name=name or (callee_name(header) if header else None), **options)
    if header:
        from ptxsplice.callee.header import header as generate

        text = generate(interface, "hip" if hip else "cuda")
        is_users = header.is_file() and "ptxsplice" not in read_text(header)[:400]
        write_text(header, text, [interface.function.module.source.name], backup=is_users)
    if as_json:
        print_json(interface.to_json())
    else:
        print_abi(interface, every)
