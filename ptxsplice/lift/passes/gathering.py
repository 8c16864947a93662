"""Puts a callee's loose inputs into an array where it uses them alike, so that loops can run over
them. A region that begins within an epilogue has many such."""

from __future__ import annotations

from ptxsplice.isa.expressions import PRIMITIVES
from ptxsplice.lift.builder import SELECT
from ptxsplice.lift.graph import LEAF, PHI, Node, Routine, Shape, give_parts, op

_FEWEST = 4


def gather_inputs(routine: Routine) -> None:
    alike: dict[tuple[object, ...], list[Node]] = {}
    for value, users in routine.users().items():
        variable = value.home[0] if value.op is LEAF and value.home else None
        first = users[0].op
        computes = first is SELECT or not (first.name in PRIMITIVES or first is PHI or first.kept)
        if variable and variable.scalar and variable.name.startswith("in.") and computes:
            alike.setdefault((value.type, first, len(users)), []).append(value)
    entry, gathers = routine.blocks[0], dict[Node, list[Node]]()
    for values in (each for each in alike.values() if len(each) >= _FEWEST):
        type, size = values[0].type, len(values)
        shape = Shape("", type, size, "given")
        what = op(
            "gather", f"assign($D, $[0:{size}])", type, type, results=size, kept=True, result=shape
        )
        gather = give_parts(Node(what, [], values[0].bits, entry, type=type))
        for part in gather.parts:
            part.type = type
        gathers[gather] = values
    routine.replace(
        {v: part for g, values in gathers.items() for v, part in zip(values, g.parts, strict=True)}
    )
    for gather, values in gathers.items():
        gather.args = values
    entry.nodes[:0] = gathers
