from __future__ import annotations

import dataclasses
from pathlib import Path

import click

from ptxsplice.binary.demangle import short
from ptxsplice.binary.extraction import EmbeddedModule, Extraction, Naming, extract, matching
from ptxsplice.cli._common import PATH, json_option, print_json, print_table
from ptxsplice.source import PtxspliceError


@click.command("extract")
@click.argument("binary", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="DIR", help="The folder to write modules into.")
@click.option("--list", "listing", is_flag=True, help="List modules and entries; write nothing.")
@click.option(
    "--entry", metavar="NAME", help="Only modules with an entry that has this in its name."
)
@click.option(
    "--names",
    "naming",
    type=click.Choice(["cuobjdump", "d4r"], case_sensitive=False),
    default="cuobjdump",
    show_default=True,
    help="Name files libfoo.so.1.sm_90.ptx or dlss-0000-00.ptx.",
)
@json_option
def command(
    binary: Path,
    output: Path | None,
    listing: bool,
    entry: str | None,
    naming: Naming,
    as_json: bool,
) -> None:
    """Write out the PTX inside a .so, .dll, executable, object file, fatbin or cubin.

    \b
    Examples:
      ptxsplice extract libcublasLt.so.12 --list --entry gemm
      ptxsplice extract nvngx_dlss.dll -o ptx --names d4r
    """
    if output is None and not listing:
        raise click.UsageError("give -o DIR to write the modules, or --list to see them")
    found = extract(binary, None if listing else output, entry=entry, naming=naming)
    if as_json:
        modules = [
            dataclasses.asdict(module) | {"path": module.path and str(module.path)}
            for module in found.modules
        ]
        print_json({"modules": modules, "damaged": found.damaged})
    elif listing:
        _list(found, entry)
    else:
        count, size = len(found.modules), sum(module.size for module in found.modules)
        click.echo(f"{count} module{'s' * (count != 1)}, {size:,} bytes, written to {output}")
    if found.damaged:
        raise PtxspliceError(
            "\n  ".join([f"parts of {binary} cannot be read:", *found.damaged[:20]]),
            hint="check that the file is complete; its other modules are whole",
        )


def _list(found: Extraction, entry: str | None) -> None:
    rows = []
    for module in found.modules:
        facts = [module.name, module.target, f"{module.size:,}", _storage(module)]
        for name in matching(module.entries, entry or "") or ["-"]:
            rows.append([*facts, short(name, 100)])
            facts = [""] * len(facts)
    print_table(["module", "target", "bytes", "stored", "entry"], rows)


def _storage(module: EmbeddedModule) -> str:
    return "in a cubin" if module.origin == "cubin" else module.compression or "plain"
