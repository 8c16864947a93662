"""The lines of a function's body, from its scheduled groups."""

from __future__ import annotations

from ptxsplice.lift.control import Control
from ptxsplice.lift.graph import BRANCH, CONSTANT, COPY, Block, Routine, Variable
from ptxsplice.lift.offsets import base
from ptxsplice.lift.passes.scheduling import Schedule
from ptxsplice.lift.printing.code import negated
from ptxsplice.lift.printing.counters import make_for_loops
from ptxsplice.lift.printing.declarations import declare
from ptxsplice.lift.printing.guards import join_guards
from ptxsplice.lift.printing.names import Names, name_variables
from ptxsplice.lift.printing.notes import add_source_lines, raise_notes
from ptxsplice.lift.printing.statements import Line, Statements
from ptxsplice.lift.printing.structure import If, Item, Test, arrange
from ptxsplice.lift.printing.text import lay_out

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
                tests[block] = Test(code, negated(code), variables)
            else:
                own += statements.lines(group)
    items = arrange(control, lines, tests)
    _drop_repeated_constants(items, {})
    join_guards(items)
    make_for_loops(items)
    add_source_lines(items)
    declare(items, at_top=bool(control.tangled))
    raise_notes(items)
    return lay_out(items)


def _drop_repeated_constants(items: list[Item], known: dict[Variable, str]) -> None:
    """A variable gets a constant for the way that skips some code, and then again within it."""
    kept: list[Item] = []
    known = dict(known)
    for item in items:
        if isinstance(item, Line):
            if item.defines and known.get(item.defines) == item.text:
                continue
            for variable in item.variables:
                known.pop(variable, None)
            node = item.origin
            if item.defines and node and node.op is COPY and node.args[0].op is CONSTANT:
                known[item.defines] = item.text
        else:
            for inner in (item.then, item.otherwise) if isinstance(item, If) else ():
                _drop_repeated_constants(inner, known)
            known = {}
        kept.append(item)
    items[:] = kept
