"""The lines of a function's body, from its scheduled groups."""

from __future__ import annotations

from ptxsplice.lift.control import Control
from ptxsplice.lift.graph import BRANCH, Block, Node, Routine
from ptxsplice.lift.offsets import base
from ptxsplice.lift.passes.scheduling import Schedule
from ptxsplice.lift.printing.code import Code, unary
from ptxsplice.lift.printing.counters import make_for_loops
from ptxsplice.lift.printing.declarations import declare
from ptxsplice.lift.printing.names import Names, name_variables
from ptxsplice.lift.printing.notes import add_source_lines, raise_notes
from ptxsplice.lift.printing.statements import Line, Statements
from ptxsplice.lift.printing.structure import Item, Jump, Test, arrange, bodies, walk
from ptxsplice.lift.printing.text import lay_out

_OPPOSITES = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "=="}
_ON_SHARED = frozenset({"load", "store", "copy_async"})


def body_lines(routine: Routine, schedule: Schedule, names: Names) -> list[str]:
    addresses = {base(node.args[0]) for node in routine.nodes() if node.op.name in _ON_SHARED}
    name_variables(
        (group for block in routine.blocks for group in schedule[block]), names, addresses
    )
    statements, control = Statements(), Control(routine.blocks)
    lines: dict[Block, list[Line]] = {}
    tests: dict[Block, Test] = {}
    for block in routine.blocks:
        own = lines[block] = []
        for group in schedule[block]:
            if group.op is BRANCH:
                before, code, variables = statements.test(group.nodes[0])
                own += before
                tests[block] = Test(code, _opposite(code, group.nodes[0].args[0]), variables)
            else:
                own += statements.lines(group)
    items = arrange(control, lines, tests)
    _return_at_once(items, lines)
    make_for_loops(items)
    add_source_lines(items)
    declare(items, at_top=bool(control.tangled))
    raise_notes(items)
    return lay_out(items)


def _opposite(code: Code, test: Node) -> Code:
    if code.text.startswith("!") and code.precedence == 1:
        inner = code.text[1:]
        return Code(inner[1:-1], "bool", 12) if inner.startswith("(") else Code(inner, "bool")
    if code.operation and code.operation[1] in _OPPOSITES and test.op.name != "infix":
        _, symbol, right = code.operation
        at = max(code.text.rfind(f" {symbol} {each}") for each in (right.text, f"({right.text})"))
        return code._replace(
            text=code.text[:at] + code.text[at:].replace(symbol, _OPPOSITES[symbol], 1)
        )
    return unary("!", code, "bool")


def _return_at_once(items: list[Item], lines: dict[Block, list[Line]]) -> None:
    """A jump to a lone `return` is one. The last one goes without saying."""
    ends = {block for block, own in lines.items() if [line.text for line in own] == ["return;"]}
    for body in (items, *(inner for item in walk(items) for inner in bodies(item))):
        body[:] = [
            Line("return;") if isinstance(x, Jump) and x.word == "goto" and x.target in ends else x
            for x in body
            if getattr(x, "block", None) not in ends
        ]
    if items and isinstance(items[-1], Line) and items[-1].text == "return;":
        items.pop()
