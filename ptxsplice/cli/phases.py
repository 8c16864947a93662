from __future__ import annotations

from pathlib import Path

import click

from ptxsplice.cli._common import (
    PATH,
    entry_option,
    json_option,
    policy_option,
    print_json,
    print_table,
)
from ptxsplice.explain import explain_phases, text


@click.command("phases")
@click.argument("file", type=PATH)
@entry_option
@policy_option
@click.option(
    "--phases", "chosen", metavar="R", help="Only these: P7, P7..P12, kernel.py:20..31 or a list."
)
@click.option("--brief", is_flag=True, help="Print the table alone.")
@click.option("--html", type=PATH, metavar="OUT", help="Also draw the kernel as one page.")
@json_option
def command(
    file: Path,
    entry: str | None,
    policy: str,
    chosen: str | None,
    brief: bool,
    html: Path | None,
    as_json: bool,
) -> None:
    """List and explain a kernel's tensor-core phases.

    A phase is one GEMM. Each comes with its shape, its loop, where A, B and C come from, and what
    the code up to the next phase does. FILE may be a folder of modules.

    \b
    Examples:
      ptxsplice phases kernel.ptx
      ptxsplice phases modules/ --entry enc3 --html enc3.html
    """
    report = explain_phases(file, entry, policy=policy, phases=chosen)
    if html:
        report.write_html(html)
    if as_json:
        print_json(report.to_json())
        return
    click.echo(text.headline(report))
    if report.explanations:
        click.echo()
        print_table(text.heading(report), text.rows(report))
    if not (brief or html):
        for paragraph in text.paragraphs(report):
            click.echo(f"\n{paragraph}")
