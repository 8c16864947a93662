"""Removes the phis that choose nothing, and the nodes that nothing needs."""

from __future__ import annotations

from ptxsplice.lift.graph import Node, Routine


def prune(routine: Routine) -> None:
    _remove_trivial_phis(routine)
    work = [node for node in routine.nodes() if node.op.writes or node.op.kept]
    needed = set(work)
    while work:
        for argument in work.pop().args:
            if argument not in needed:
                needed.add(argument)
                work.append(argument)
    for block in routine.blocks:
        block.phis = [node for node in block.phis if node in needed]
        block.nodes = [node for node in block.nodes if node in needed]


def _remove_trivial_phis(routine: Routine) -> None:
    same: dict[Node, Node] = {}

    def final(node: Node) -> Node:
        while node in same:
            node = same[node]
        return node

    changed = True
    while changed:
        changed = False
        for block in routine.blocks:
            for phi in block.phis:
                if phi not in same and len(others := {*map(final, phi.args)} - {phi}) == 1:
                    same[phi], changed = others.pop(), True
    for block in routine.blocks:
        block.phis = [phi for phi in block.phis if phi not in same]
    routine.replace(same)
