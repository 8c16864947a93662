from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ptxsplice.cli._common import PATH, entry_option, extents
from ptxsplice.source import PtxspliceError

_module_option = click.option(
    "--module",
    type=PATH,
    help="The original kernel's PTX, or a folder of modules.  [default: $D4R_DLSS_PTX_DIR]",
)
_launch_option = click.option(
    "--launch", type=int, metavar="N", help="The launch's number, where there are several."
)


def number(text: str) -> int:
    """Decimal or hexadecimal; click shows this function's name as the option's type."""
    return int(text, 0)


@click.group("import")
def command() -> None:
    """Turn d4r's replay captures into plans, and its debug payloads into dumps.

    \b
    Examples:
      ptxsplice import capture replay-000017-enc3 --module ptx -o enc3.toml
      ptxsplice import payload dumps --capture replay-000017-enc3 --module ptx \\
        --phases w17 --base 4194304 --index '4(x+21y)+z' -o amd.npz
    """


@command.command()
@click.argument("folder", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    metavar="PLAN.toml",
    help="The plan, or a folder for several.",
)
@_module_option
@click.option("--dump", type=PATH, metavar="DIR", help="A launch dump, which has the images.")
@click.option("--log", type=PATH, metavar="FILE", help="The run's log, which has the samplers.")
@_launch_option
@click.option(
    "--expected", type=PATH, metavar="OUT.npz", help="Also write the recorded results, to compare."
)
def capture(folder: Path, output: Path, launch: int | None, **options: Any) -> None:
    """Write a plan that replays a captured launch, or one for each launch of a whole capture.

    \b
    Examples:
      ptxsplice import capture replay-000017-enc3 --module ptx --dump dumps -o enc3.toml
      ptxsplice import capture frame --module ptx -o plans
    """
    from ptxsplice.d4r.captures import launch_folders
    from ptxsplice.d4r.plans import import_capture, import_launches

    launches = len(launch_folders(folder))
    to_folder = output.is_dir() or (launches and output.suffix.lower() != ".toml")
    if launch is None and (launches > 1 or to_folder):
        whole = import_launches(folder, output, **options)
        plans, failed = whole.plans, whole.failed
    else:
        plans, failed = (import_capture(folder, output, launch=launch, **options),), ()
    for each in plans:
        names = ", ".join(m.name + " (output)" * m.output for m in each.plan.memories)
        click.echo(f"{each.path}: {each.plan.launches[0].entry} on {names or 'no memory'}")
        for note in each.notes:
            click.echo(f"note: {note}", err=True)
    if failed:
        raise PtxspliceError(
            "\n".join([f"{len(failed)} of {launches} launches have no plan:", *failed])
        )


@command.command()
@click.argument("source", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="DUMP.npz", help="The dump.")
@click.option("--phases", "--stage", required=True, help="What was probed: w17, P17, P7..P12, all.")
@_module_option
@entry_option
@click.option("--recipe", type=PATH, help="A ptxsplice recipe, for its module, entry and window.")
@click.option("--base", type=number, help="Of the payload.  [default: $D4R_RRSWIN_DEBUG_BASE]")
@click.option(
    "--index", metavar="FORMULA", help="Of a warp's slot: 4(x+21y)+z, x+161y, ... or flat."
)
@click.option("--pointer", type=number, help="Its offset in the parameters.  [default: 48]")
@click.option("--capture", type=PATH, metavar="DIR", help="The replay capture of the same launch.")
@click.option("--grid", metavar="X,Y,Z", callback=extents, help="Needed without a capture.")
@click.option("--block", metavar="X,Y,Z", callback=extents, help="Needed without a capture.")
@click.option("--delta", type=number, help="The byte of SOURCE that the pointer refers to.")
@_launch_option
def payload(source: Path, output: Path, **options: Any) -> None:
    """Write the dump of a debug payload. SOURCE is its buffer's file, or a launch dump.

    \b
    Example:
      ptxsplice import payload arena.bin --module enc3.ptx --phases w17 --base 4194304 \\
        --index '4(x+21y)+z' --grid 21,13 --block 32,1,4 -o amd.npz
    """
    from ptxsplice.d4r.payloads import import_payload

    dump = import_payload(source, output, **options)
    for name, site in dump.sites.items():
        warps = site.mask.any(axis=(2, 3, 4))
        blocks = len(site.data)
        click.echo(f"{output}: {name}, {warps.sum()} of {warps.size} warps in {blocks} blocks")
    click.echo(
        "ZLUDA on RDNA4 gives the bits of sm_120, whatever the kernel's .target. Record the other "
        "side with `ptxsplice oracle --model sm_120`."
    )
