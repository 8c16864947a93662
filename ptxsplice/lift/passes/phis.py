"""Chooses which of a block's phis share an array, and their order in it."""

from __future__ import annotations

from collections.abc import Iterator

from ptxsplice.lift.graph import CONSTANT, COPY, INTEGERS, PART, PHI, Block, Node, maker
from ptxsplice.lift.groups import Grouping
from ptxsplice.lift.offsets import base
from ptxsplice.lift.passes.copies import Copies

_Key = tuple[object, ...]


def phi_arrays(
    block: Block, grouping: Grouping, copies: Copies, users: dict[Node, list[Node]]
) -> Iterator[list[Node]]:
    """Those that go to or come from one tile; else those that get their values alike."""
    alike: dict[_Key, list[tuple[tuple[float, ...], Node]]] = {}
    for phi in block.phis:
        inputs = [base(each.args[0]) for each in phi.args]
        read = users.get(copies.from_phis[phi], ())
        key: _Key
        order: tuple[float, ...]
        if home := next((each.home for each in (*read, *inputs) if _is_in_tile(each)), None):
            key, order = (home[0],), (home[1],)
        else:
            described = [_described(each, grouping, copies, 2) for each in inputs]
            key, order = tuple(x for x, _ in described), tuple(x for _, x in described)
        alike.setdefault((phi.type, *key), []).append((order, phi))
    for members in alike.values():
        phis = [phi for _, phi in sorted(members, key=lambda member: member[0])]
        few = len(phis) == 2 and phis[0].type in INTEGERS
        yield from ([phi] for phi in phis) if few else [phis]


def _is_in_tile(node: Node) -> bool:
    return node.op in (COPY, PART) and node.home is not None and node.home[0].indexed


def _described(value: Node, grouping: Grouping, copies: Copies, depth: int) -> tuple[object, float]:
    """What an input has in common with its siblings, and its place among them."""
    if value.op is CONSTANT:
        return value.value if value.bits == 32 else None, 0
    if value in grouping.family:
        return grouping.family[value], grouping.slot[value]
    made = maker(value)
    place = made.position + value.value / 1024 if value.op is PART else 0  # else by register
    if made.op is COPY and made.args[0].op is PHI:
        return made.block, place
    inner = (
        _described(base(x), grouping, copies, depth - 1)[0]
        for x in made.args[:3]
        if depth and x.op is not CONSTANT
    )
    return (made.op, made.block, frozenset(inner)), place
