"""Adds the copies that put values where C++ needs them: into tiles, phis and running results.

Every copy is made, so that nothing is overwritten too early. `coalescing` removes the needless.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ptxsplice.lift.graph import BRANCH, COPY, Block, Node, Routine, Shape, Variable, maker
from ptxsplice.lift.offsets import base, is_offset
from ptxsplice.lift.passes.reductions import accumulator_position, find_chains


@dataclass
class Copies:
    from_phis: dict[Node, Node] = field(default_factory=dict)  # by phi: what the code reads
    to_phis: dict[Node, Node] = field(default_factory=dict)  # by copy: the phi
    chains: dict[Node, list[Node]] = field(default_factory=dict)  # by last step; a copy is first
    whole: set[Variable] = field(default_factory=set)  # that a function takes as one object
    early: set[Node] = field(default_factory=set)  # tests to work out before the phis change


def add_copies(routine: Routine) -> Copies:
    """Also numbers the nodes of each block, and leaves out those that `offsets` describes."""
    found, users = Copies(), routine.users()
    for block in routine.blocks:
        firsts = {chain[0]: chain for chain in find_chains(block, users)}
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            if node in firsts:
                position = accumulator_position(node)
                node.args[position] = seed = _copy(node.args[position], node.type, node, block)
                found.chains[firsts[node][-1]] = [seed, *firsts[node]]
            if node.op.shapes:
                _fill_shapes(node, block, users, found)
            elif node.op.result:
                _house(node, _variable(node.op.result, found))
            if not is_offset(node):
                block.nodes.append(node)
    _copy_phis(routine, users, found)
    for block in routine.blocks:
        for position, node in enumerate(block.nodes):
            for each in (node, *node.parts):
                each.position = position
    return found


def _copy(value: Node, type: str, user: Node, block: Block) -> Node:
    block.nodes.append(
        Node(COPY, [value], value.bits, block, user.origin, zeros=value.zeros, type=type)
    )
    return block.nodes[-1]


def _variable(shape: Shape, found: Copies) -> Variable:
    found.whole.add(
        variable := Variable(shape.word, shape.size, shape.name, role=shape.role, indexed=True)
    )
    return variable


def _house(node: Node, variable: Variable) -> None:
    for part in node.parts:
        part.home = variable, part.value


def _fill_shapes(node: Node, block: Block, users: dict[Node, list[Node]], found: Copies) -> None:
    first = 0
    for number, shape in enumerate(node.op.shapes):
        values, overwritten = node.args[first : first + shape.size], node.op.tied and number == 0
        before = maker(values[0])
        ready = before.op.result and before.op.result[:3] == shape[:3] and values == before.parts
        if (
            ready
            and values[0].home
            and before.block is block
            and all(len(users[x]) == 1 for x in values)
        ):
            variable = values[0].home[0]
        else:
            variable = _variable(shape, found)
            for slot, value in enumerate(values):
                node.args[first + slot] = _copy(value, shape.word, node, block)
                node.args[first + slot].home = variable, slot
        if overwritten:
            _house(node, variable)
        first += shape.size


def _copy_phis(routine: Routine, users: dict[Node, list[Node]], found: Copies) -> None:
    for block in routine.blocks:
        reads = [
            Node(COPY, [], phi.bits, block, zeros=phi.zeros, type=phi.type) for phi in block.phis
        ]
        found.from_phis.update(zip(block.phis, reads, strict=True))
        block.nodes[:0] = reads
    for node in [*routine.nodes(), *filter(is_offset, users)]:
        node.args = [found.from_phis.get(each, each) for each in node.args]
    for phi, read in found.from_phis.items():
        read.args = [phi]
    for block in routine.blocks:
        branch = block.nodes.pop() if block.nodes and block.nodes[-1].op is BRANCH else None
        written: dict[Node, Node] = {}
        for successor in block.successors:
            place = successor.predecessors.index(block)
            for phi in successor.phis:
                value = phi.args[place]
                phi.args[place] = copy = _copy(value, phi.type, maker(value), block)
                found.to_phis[copy] = phi
                if base(value) is found.from_phis[phi] or value not in written:
                    written[value] = copy
        if branch:
            block.nodes.append(branch)
            _test_new_values(branch, written, users, found)


def _test_new_values(
    branch: Node, written: dict[Node, Node], users: dict[Node, list[Node]], found: Copies
) -> None:
    """Let a loop's test read the counter after its step, so that the step can be in place."""
    test, nodes = branch.args[0], branch.block.nodes if branch.block else []
    if not written or test.block is not branch.block or not test.op.pure or test.parts:
        return
    stepped = [each for each in test.args if is_offset(each) and each in written]
    if stepped and users[test] == [branch] and test.op is not COPY and test in nodes:
        test.args = [written[each] if each in stepped else each for each in test.args]
        nodes.remove(test)
        nodes.insert(-1, test)
        return
    old = {found.from_phis[found.to_phis[copy]] for copy in written.values()}
    work = [test]
    for node in work:
        if node.op is not COPY and node.op.pure and node.block is branch.block and len(work) < 32:
            work += map(base, node.args)
    if old.intersection(work):
        found.early.add(test)
