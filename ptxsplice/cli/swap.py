from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ptxsplice.binary.demangle import short
from ptxsplice.cli._common import PATH, json_option
from ptxsplice.cli._programs import end, launch_numbers, program_output

if TYPE_CHECKING:
    from ptxsplice.capture.reports import Swapped


class _WithProgram(click.Command):
    """click would drop the `--` that parts the replacements from the program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:at])
        ctx.params["program"] = args[at + 1 :]
        return rest


@click.command(cls=_WithProgram)
@click.argument(
    "kernels", nargs=-1, required=True, type=PATH, metavar="PTX_OR_LAYER... -- COMMAND..."
)
@click.option("--check", is_flag=True, help="Run the original too, and compare on the real data.")
@click.option(
    "--launch", "launches", metavar="N", help="Check only these launches: 3, 2..5 or 1,4."
)
@click.option("--ulp", type=int, metavar="N", help="Pass floats at most N values apart.")
@click.option("--atol", type=float, metavar="X", help="Pass floats where |a - b| <= X.")
@click.option("--rtol", type=float, metavar="X", help="Pass floats where |a - b| <= X * |a|.")
@click.option("--entry", metavar="NAME", help="Of a PTX file's kernels, swap in only this one.")
@click.option(
    "--original", type=PATH, metavar="PTX", help="Replace only the build that has this PTX."
)
@json_option
def command(
    kernels: tuple[Path, ...],
    program: list[str],
    check: bool,
    launches: str | None,
    entry: str | None,
    original: Path | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Run a program with a layer's kernel, or a PTX file's, in place of its own.

    \b
    Examples:
      ptxsplice swap port/ -- python train.py
      ptxsplice swap --check changed.ptx -- ./app --size 4096
    """
    from ptxsplice.capture.swapping import swap_kernels
    from ptxsplice.compare import Tolerance

    if not program:
        raise click.UsageError("give the program after --, as in: swap port/ -- python train.py")
    tolerance = Tolerance(**limits)
    if not check and (launches or not tolerance.exact):
        raise click.UsageError("--launch, --ulp, --atol and --rtol are for --check")
    report = swap_kernels(
        kernels,
        program,
        check=check,
        launches=launches or "all",
        tolerance=tolerance,
        entry=entry,
        original=original,
        stdout=program_output(as_json),
    )
    if not as_json:
        click.echo("\n".join(_lines(report, check)), err=True)  # standard output is the program's
    end(report, as_json)


def _lines(report: Swapped, check: bool) -> list[str]:
    lines = [
        f"replaced {each.replaced:,} of {each.launches:,} launch{'es' * (each.launches != 1)} "
        f"of {short(each.name)}{f', {each.in_graphs:,} in graphs' * bool(each.in_graphs)}"
        for each in report.kernels
    ] or ["replaced 0 launches"]
    lines += [f"not checked: {launch_numbers(each)}: {each.reason}" for each in report.skipped]
    for each in report.differences:
        lines.append(
            f"first difference: launch {each.launch} of {short(each.kernel)}: {each.message}"
        )
    if check and report.checked and not report.differences:
        count = f"{report.checked:,} launch{'es' * (report.checked != 1)}"
        verdict = "equal to the original bit for bit"
        if report.equal < report.checked:
            verdict = f"{report.equal:,} {verdict}, the others within the tolerance"
        lines.append(f"checked {count}: {verdict}")
    return lines
