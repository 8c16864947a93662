"""Finds chains of steps that each fold one more value into a result. Their order never changes."""

from __future__ import annotations

from ptxsplice.lift.graph import Block, Node, maker

_SHORTEST = 3
_FOLDING = frozenset({"add", "+", "multiply", "*", "minimum", "maximum"})


def accumulator_position(step: Node) -> int:
    return 2 if len(step.args) == 3 else 0


def kind_of(node: Node) -> str:
    """The function or symbol of a float operation."""
    return str(node.op.detail[0] if node.op.name == "float" else node.op.detail)


def find_chains(block: Block, users: dict[Node, list[Node]]) -> list[list[Node]]:
    """Each step of a chain is turned so that its accumulator is at `accumulator_position`."""
    chains: dict[Node, list[Node]] = {}  # by the last step so far
    for node in block.nodes:
        if node.op.name not in ("float", "infix") or kind_of(node) not in (
            *_FOLDING,
            "multiply_add",
        ):
            continue
        position = accumulator_position(node)
        if (
            position == 0
            and node.op.commutes
            and _length(node, 1, chains) > _length(node, 0, chains)
        ):
            node.args.reverse()
        before = node.args[position]
        chain = chains.get(before)
        if (
            chain
            and before.op is node.op
            and len(users[before]) == 1
            and _is_like(node, before, chain)
        ):
            chains[node] = chains.pop(before)
            chain.append(node)
        else:
            chains[node] = [node]
    return [chain for chain in chains.values() if len(chain) >= _SHORTEST]


def _length(node: Node, position: int, chains: dict[Node, list[Node]]) -> int:
    """Of the chain that an argument ends. Of two single steps, one that has a seed is the chain."""
    argument = node.args[position]
    if argument.op is not node.op or argument not in chains:
        return 0
    return 2 * len(chains[argument]) + (len({maker(each).op for each in argument.args}) > 1)


def _is_like(step: Node, before: Node, chain: list[Node]) -> bool:
    def items(node: Node) -> list[int]:
        folded = node.args[:2] if len(node.args) == 3 else node.args[1:]
        return sorted(id(maker(each).op) for each in folded)

    if (
        len(chain) == 1
        and items(step) != items(before)
        and len(step.args) == 2
        and step.op.commutes
    ):
        before.args.reverse()
    return items(step) == items(before)
