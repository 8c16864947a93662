"""Comments: the source line that a statement comes from, and where each phase begins."""

from __future__ import annotations

import textwrap
from pathlib import PurePath

from ptxsplice.ir.sourcelines import SourceLine, source_line
from ptxsplice.lift.graph import INTEGERS, Node
from ptxsplice.lift.printing.statements import Line
from ptxsplice.lift.printing.structure import Item, bodies, walk


def comment(text: str) -> str:
    """Text that stays within one line's comment."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split()).rstrip("\\/? ")


def _is_bookkeeping(node: Node) -> bool:
    return node.op.pure and (node.type in INTEGERS or "*" in node.type)


def add_source_lines(items: list[Item]) -> None:
    """Integer work is left out: compilers move it about, so its lines would only be noise."""
    shown: SourceLine | None = None
    noted: set[str] = set()
    for line in (item for item in walk(items) if isinstance(item, Line)):
        node = line.origin
        if node and node.op.name == "wgmma" and line.comment in noted:
            line.comment = ""
        noted.add(line.comment)
        source = (
            source_line(node.origin) if node and node.origin and not _is_bookkeeping(node) else None
        )
        if source and source != shown:
            shown, place = source, f"{PurePath(source.file).name}:{source.line}"
            text = f"{place}: {source.text}" if source.text else place
            text = textwrap.shorten(comment(text), 84, placeholder=" ...")
            line.comment = f"{line.comment}\n{comment(text)}".strip()


def raise_notes(items: list[Item]) -> None:
    """A comment goes above the declarations of its statement; a phase's, above its operands too."""
    for body in (items, *(inner for item in walk(items) for inner in bodies(item))):
        for place, line in enumerate(body):
            if isinstance(line, Line) and line.comment and (first := _start(body, place, line)):
                merged = dict.fromkeys([*line.comment.splitlines(), *first.comment.splitlines()])
                first.comment, line.comment = "\n".join(merged), ""


def _start(body: list[Item], place: int, line: Line) -> Line | None:
    is_gemm = line.origin is not None and line.origin.op.name == "gemm"
    found, belongs = None, True
    for above in (body[at] for at in range(place - 1, -1, -1)):
        if not isinstance(above, Line):
            break
        if node := above.origin:
            home = node.values[0].home if node.values else None
            belongs = is_gemm and home is not None and home[0] in line.variables
            if not is_gemm or node.op.kept or not (belongs or _is_bookkeeping(node)):
                break
        elif above.variables or above.text == "return;":
            break
        found = above if belongs else found
    return found
