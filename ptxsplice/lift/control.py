"""The order, dominators and loops of a routine's blocks."""

from __future__ import annotations

from ptxsplice.analysis.graphs import DominatorTree
from ptxsplice.lift.graph import Block


def ordered(blocks: list[Block]) -> list[Block]:
    """The blocks that the first one reaches, each before its successors but for loops.

    Where that leaves a choice, the given order stands.
    """
    rank = {block: place for place, block in enumerate(blocks)}

    def latest_first(block: Block) -> list[Block]:
        return sorted(block.successors, key=rank.__getitem__)

    finished, seen, stack = [], {blocks[0]}, [(blocks[0], latest_first(blocks[0]))]
    while stack:
        waiting = stack[-1][1]
        if not waiting:
            finished.append(stack.pop()[0])
        elif (successor := waiting.pop()) not in seen:
            seen.add(successor)
            stack.append((successor, latest_first(successor)))
    return finished[::-1]


class Control:
    """Facts about blocks that are in the order that `ordered` gives."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.rank = rank = {block: place for place, block in enumerate(blocks)}
        self._tree = DominatorTree(
            [[rank[each] for each in block.successors] for block in blocks],
            [[rank[each] for each in block.predecessors] for block in blocks],
            0,
        )
        self.loops: dict[Block, set[Block]] = {}  # by header, outer loops first
        self.tangled: set[Block] = set()  # entries of cycles that have several
        for block in blocks:
            latches = [each for each in block.predecessors if rank[each] >= rank[block]]
            if not all(self.dominates(block, latch) for latch in latches):
                self.tangled.add(block)
            elif latches:
                self.loops[block] = _reaching(latches, block)
        self.headers: dict[Block, list[Block]] = {block: [] for block in blocks}  # outermost first
        for header, members in self.loops.items():
            for member in members:
                self.headers[member].append(header)

    def dominates(self, a: Block, b: Block) -> bool:
        return a is b or self._tree.dominates(self.rank[a], self.rank[b])

    def dominator(self, block: Block) -> Block:
        return self.blocks[self._tree.parent[self.rank[block]]]

    def goes_back(self, source: Block, target: Block) -> bool:
        return self.rank[target] <= self.rank[source]


def _reaching(latches: list[Block], header: Block) -> set[Block]:
    members, work = {header}, list(latches)
    while work:
        if (block := work.pop()) not in members:
            members.add(block)
            work += block.predecessors
    return members
