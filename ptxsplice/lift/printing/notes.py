"""Comments: the source line that a statement comes from, and where each phase begins."""

from __future__ import annotations

from ptxsplice.ir.sourcelines import SourceLine, source_line
from ptxsplice.lift.graph import INTEGERS
from ptxsplice.lift.printing.statements import Line
from ptxsplice.lift.printing.structure import Item, bodies, walk


def add_source_lines(items: list[Item]) -> None:
    """Integer work is left out: compilers move it about, so its lines would only be noise."""
    shown: SourceLine | None = None
    noted: set[str] = set()
    for line in (item for item in walk(items) if isinstance(item, Line)):
        node, phase = line.origin, line.comment.partition(":")[0]
        if (node and node.op.name == "symbol") or (
            phase in noted and node and node.op.name == "wgmma"
        ):
            line.comment = ""
        noted.add(phase)
        if (
            not node
            or not node.origin
            or (node.op.pure and (node.type in INTEGERS or "*" in node.type))
        ):
            continue
        if (source := source_line(node.origin)) and source != shown:
            shown = source
            text = source.shown().rpartition("/" if not source.text else "\0")[2]
            text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
            line.comment = "\n".join(filter(None, (line.comment, text.rstrip("\\/? "))))


def raise_notes(items: list[Item]) -> None:
    """A comment goes above the declarations of its statement; a phase's, above its operands too."""
    for body in (items, *(inner for item in walk(items) for inner in bodies(item))):
        for place, line in enumerate(body):
            if not isinstance(line, Line) or not line.comment:
                continue
            top = place
            while top and isinstance(above := body[top - 1], Line) and _belongs(above, line):
                top -= 1
            if top < place and isinstance(first := body[top], Line):
                first.comment, line.comment = (
                    "\n".join(dict.fromkeys(filter(None, (line.comment, first.comment)))),
                    "",
                )


def _belongs(above: Line, line: Line) -> bool:
    if not above.variables and not above.origin and above.text != "return;":
        return True
    is_gemm = line.origin is not None and line.origin.op.name == "gemm"
    made = above.origin.values[0].home if above.origin and above.origin.values else None
    own = above.origin is None or above.origin.op.name != "gemm"
    return (
        is_gemm
        and own
        and not above.comment
        and (made[0] in line.variables if made else not above.origin)
    )
