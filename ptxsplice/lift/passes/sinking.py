"""Moves integer work to the one block that uses it, where it can be part of an expression."""

from __future__ import annotations

from ptxsplice.isa.expressions import PRIMITIVES
from ptxsplice.lift.control import Control
from ptxsplice.lift.graph import INTEGERS, PHI, Block, Node, Routine
from ptxsplice.lift.offsets import is_offset


def sink(routine: Routine) -> None:
    """Nothing leaves a loop, and only the last step of an address enters one."""
    control, users = Control(routine.blocks), routine.users()
    arrivals: dict[Block, list[Node]] = {}
    for block in reversed(routine.blocks):
        staying = []
        for node in reversed(block.nodes):
            target = _sole_block(node, users)
            movable = node.op.name in PRIMITIVES and (node.type in INTEGERS or "*" in node.type)
            if movable and target and target is not block and _may_move(node, target, control):
                node.block = target
                arrivals.setdefault(target, []).append(node)
            else:
                staying.append(node)
        block.nodes = staying[::-1]
    for block, nodes in arrivals.items():
        block.nodes[:0] = reversed(nodes)


def _sole_block(node: Node, users: dict[Node, list[Node]]) -> Block | None:
    taking = users.get(node, ())
    blocks = {user.block for user in taking}
    return blocks.pop() if len(blocks) == 1 and all(user.op is not PHI for user in taking) else None


def _may_move(node: Node, target: Block, control: Control) -> bool:
    assert node.block
    around, there = control.headers[node.block], control.headers[target]
    if control.tangled or around != there[: len(around)]:
        return False
    last_step = node.op.name == "add" and any(
        is_offset(x) or x.op.name == "symbol" for x in node.args
    )
    return around == there or is_offset(node) or last_step
