"""Simplifies control flow: short arms become selects and guards, and tests in a row become one."""

from __future__ import annotations

from ptxsplice.lift.builder import Builder
from ptxsplice.lift.control import Control, ordered
from ptxsplice.lift.graph import Block, Node, Routine

_MOST_SPECULATED = 12  # nodes that then run on both ways
_MOST_SELECTS = 4


def simplify_branches(routine: Routine) -> None:
    build, same = Builder(Control(routine.blocks)), dict[Node, Node]()
    changed = True
    while changed:
        changed = False
        for block in reversed(routine.blocks):
            build.block = block
            while (
                _fold_constant(block)
                or _append_successor(block, same)
                or _skip_empty(block)
                or _flatten_arms(block, build)
                or _join_tests(block, build)
            ):
                changed = True
        reached = ordered(routine.blocks)
        for block in set(routine.blocks).difference(reached):
            for successor in list(block.successors):
                _unlink(block, successor)
        routine.blocks = reached
    routine.replace(same)


def _unlink(source: Block, target: Block) -> None:
    place = target.predecessors.index(source)
    del target.predecessors[place]
    for phi in target.phis:
        del phi.args[place]
    source.successors.remove(target)


def _inputs(source: Block, target: Block) -> list[Node]:
    place = target.predecessors.index(source)
    return [phi.args[place] for phi in target.phis]


def _move(nodes: list[Node], block: Block) -> None:
    for node in nodes:
        for each in (node, *node.parts):
            each.block = block
    block.nodes += nodes


def _fold_constant(block: Block) -> bool:
    if len(block.successors) != 2 or block.nodes[-1].args[0].constant is None:
        return False
    _unlink(block, block.successors[block.nodes.pop().args[0].value])
    return True


def _append_successor(block: Block, same: dict[Node, Node]) -> bool:
    if len(block.successors) != 1:
        return False
    (following,) = block.successors
    if following is block or len(following.predecessors) != 1:
        return False
    same.update((phi, phi.args[0]) for phi in following.phis)
    _move(following.nodes, block)
    block.successors, following.successors = following.successors, []
    following.nodes, following.phis, following.predecessors = [], [], []
    for each in block.successors:
        each.predecessors[each.predecessors.index(following)] = block
    return True


def _skip_empty(block: Block) -> bool:
    for place, empty in enumerate(block.successors):
        if empty.nodes or empty.phis or len(empty.successors) != 1:
            continue
        (target,) = empty.successors
        if target in block.successors or not (target.nodes or len(empty.predecessors) == 1):
            continue
        for phi, value in zip(target.phis, _inputs(empty, target), strict=True):
            phi.args.append(value)
        target.predecessors.append(block)
        block.successors[place] = target
        empty.predecessors.remove(block)
        if not empty.predecessors:
            _unlink(empty, target)
        return True
    return False


def _is_arm(arm: Block) -> bool:
    """Whether it may run on both ways, with a guard on each of its stores."""
    movable = all(
        each.op.pure or (each.op.name == "store" and each.op.access) for each in arm.nodes
    )
    return movable and len(arm.predecessors) == len(arm.successors) == 1 and not arm.phis


def _flatten_arms(block: Block, build: Builder) -> bool:
    if len(block.successors) != 2:
        return False
    arms = [each if _is_arm(each) else None for each in block.successors]
    join, other = (
        arm.successors[0] if arm else each for arm, each in zip(arms, block.successors, strict=True)
    )
    if join is not other or sum(len(arm.nodes) for arm in arms if arm) > _MOST_SPECULATED:
        return False
    yes, no = (_inputs(arm or block, join) for arm in arms)
    if sum(a is not b for a, b in zip(yes, no, strict=True)) > _MOST_SELECTS:
        return False
    branch = block.nodes.pop()
    test, build.origin = branch.args[0], branch.origin
    for arm, taken in zip(arms, (True, False), strict=True):
        for node in arm.nodes if arm else ():
            if not node.op.pure:
                guard = test if taken else build.negation(test)
                node.args.append(
                    build.integer("and", guard, node.args.pop()) if node.guarded else guard
                )
                node.guarded = True
            _move([node], block)
        _unlink(arm or block, join)
    block.successors = []
    block.link(join)
    for phi, a, b in zip(join.phis, yes, no, strict=True):
        phi.args.append(build.select(test, a, b))
    return True


def _join_tests(block: Block, build: Builder) -> bool:
    """Two tests in a row, of which each may go to the same block."""
    for place, second in enumerate(block.successors if len(block.successors) == 2 else ()):
        common = block.successors[1 - place]
        if second.predecessors != [block] or second.phis or len(second.successors) != 2:
            continue
        work = second.nodes[:-1]
        if common not in second.successors or len(work) > _MOST_SPECULATED // 2:
            continue
        if _inputs(block, common) != _inputs(second, common) or not all(n.op.pure for n in work):
            continue
        branch, first = second.nodes[-1], block.nodes.pop().args[0]
        _move(work, block)
        if second.successors[0] is common:
            test = build.integer(
                "or", build.negation(first) if place == 0 else first, branch.args[0]
            )
        else:
            test = build.integer(
                "and", first if place == 0 else build.negation(first), branch.args[0]
            )
        branch.args = [test]
        _move([branch], block)
        _unlink(block, common)
        block.successors, second.successors, second.nodes = second.successors, [], []
        for each in block.successors:
            each.predecessors[each.predecessors.index(second)] = block
        return True
    return False
