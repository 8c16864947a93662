from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import PATH, entry_option, print_table

_LISTED = 20


@click.command()
@click.argument("file", type=PATH)
@entry_option
@click.option("-o", "--output", type=PATH, metavar="PLAN.toml", help="[default: standard output]")
@click.option("--windows", metavar="BUFFER", help="For a plan: list this buffer's free windows.")
def command(file: Path, entry: str | None, output: Path | None, windows: str | None) -> None:
    """Write a starting plan from the signature of a module's entry.

    Given a plan instead, certify and list its memory, and show by a run on the CPU that no launch
    touches its probe windows.

    \b
    Example:
      ptxsplice plan kernel.ptx -o plan.toml
      ptxsplice plan plan.toml --windows arena
    """
    if file.suffix.lower() == ".toml":
        if entry or output:
            raise click.UsageError("--entry and --output need a module, not a plan")
        if windows is None:
            _show_layout(file)
        else:
            _show_windows(file, windows)
    elif windows is not None:
        raise click.UsageError("--windows needs a plan (a .toml file), not a module")
    else:
        from ptxsplice.session.starter import starter_plan

        text = starter_plan(file, entry, output)
        click.echo(f"wrote {output}" if output else text.rstrip("\n"))


def _show_layout(file: Path) -> None:
    from ptxsplice.plan import load_plan
    from ptxsplice.session.windows import prove_windows

    plan = load_plan(file)
    windows = prove_windows(plan)
    rows = []
    for memory in plan.memories:
        _, buffer, offset, size = plan.place(memory.name)
        roles = ["input"] * memory.initialised + ["output"] * memory.output
        roles += ["free for probes"] * (memory in windows)
        shape = f"{memory.dtype}{list(memory.extents)}"
        rows.append((memory.name, f"{buffer}+{offset}", f"{size:,}", shape, ", ".join(roles)))
    for tensor in plan.tensor_maps:
        shape = f"{tensor.layout.dtype}{list(tensor.layout.dims)}"
        rows.append((tensor.name, str(tensor.start), f"{tensor.extent:,}", shape, "tensor map"))
    for symbol in dict.fromkeys([*plan.variables, *plan.output_variables]):
        variable = plan.variable(symbol)
        roles = ["variable"] + ["input"] * (symbol in plan.variables) + ["output"] * variable.output
        shape = f"{variable.dtype}{list(variable.extents)}"
        rows.append((variable.name, symbol, f"{variable.size:,}", shape, ", ".join(roles)))
    print_table(("name", "at", "bytes", "type", "role"), rows)


def _show_windows(file: Path, buffer: str) -> None:
    from ptxsplice.session.windows import free_windows

    found = sorted(free_windows(file, buffer), key=len, reverse=True)
    print_table(("offset", "bytes"), ((each.start, len(each)) for each in found[:_LISTED]))
    click.echo(f"{len(found)} free in {buffer}, for this grid and these inputs")
