"""The control-flow graph: blocks, edges, dominators and loops."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from ptxsplice.analysis.graphs import DominatorTree, strong_components
from ptxsplice.ir.model import Body, Instruction, Label, leaves
from ptxsplice.source import PtxspliceError

JUMPS = frozenset({"bra", "brx"})
ENDS = frozenset({"ret", "exit", "trap"})
_TERMINATORS = JUMPS | ENDS


@dataclass(eq=False, slots=True, repr=False)
class Block:
    """The instructions first..stop-1, entered only at the top and left only at the bottom."""

    index: int
    first: int
    stop: int
    successors: list[Block] = field(default_factory=list)
    predecessors: list[Block] = field(default_factory=list)
    returns: bool = False  # may go back to the caller: by `ret`, or by falling off the end

    def __repr__(self) -> str:
        return f"<block {self.index}: {self.first}..{self.stop}>"


@dataclass(eq=False, slots=True, repr=False)
class Loop:
    """A cycle of blocks. Its range first..stop-1 may also hold blocks that are not its own."""

    entries: tuple[Block, ...]  # more than one makes the loop irreducible
    blocks: frozenset[Block]  # those of inner loops too
    parent: Loop | None
    depth: int  # 1 for an outermost loop
    first: int
    stop: int

    @property
    def header(self) -> Block:
        return self.entries[0]

    @property
    def latches(self) -> list[Block]:
        """The blocks that jump back to an entry."""
        return [p for entry in self.entries for p in entry.predecessors if p in self.blocks]

    @property
    def exits(self) -> list[tuple[Block, Block]]:
        """The edges that leave the loop."""
        inside = sorted(self.blocks, key=lambda block: block.index)
        return [(b, s) for b in inside for s in b.successors if s not in self.blocks]

    def __repr__(self) -> str:
        return f"<loop {self.first}..{self.stop}>"


def falls_through(instruction: Instruction) -> bool:
    """Whether control may go on to the next instruction."""
    return instruction.guard is not None or instruction.opcode.name not in _TERMINATORS


def jump_targets(instruction: Instruction) -> list[Label]:
    """The labels to which an instruction may jump."""
    name = instruction.opcode.name
    if name not in JUMPS:
        return []
    named = [leaf for leaf in leaves(instruction.operands) if isinstance(leaf, Label)]
    wanted = "code" if name == "bra" else "branchtargets"
    if len(named) != 1 or named[0].kind != wanted:
        what = "a label" if name == "bra" else "the label of a .branchtargets list"
        raise PtxspliceError(f"{name} has no target", instruction.span, hint=f"give it {what}")
    return named if name == "bra" else [t for t in named[0].targets if isinstance(t, Label)]


class Cfg:
    """A body's blocks in the order of the text, between an empty `entry` and an empty `exit`."""

    def __init__(self, body: Body) -> None:
        self.instructions = body.instructions
        size = len(body.instructions)
        ends = [i for i in body.instructions if i.opcode.name in _TERMINATORS]
        self.jumps = {i: jump_targets(i) for i in ends if i.opcode.name in JUMPS}
        starts = {0, size, *(i.index + 1 for i in ends)}
        starts.update(label.index for labels in self.jumps.values() for label in labels)
        ranges = [(0, 0), *pairwise(sorted(starts)), (size, size)]
        self.blocks = [Block(index, *extent) for index, extent in enumerate(ranges)]
        self.entry, self.exit = self.blocks[0], self.blocks[-1]
        # By instruction index; one past the last instruction is the exit.
        self.block_at: list[Block] = []
        for block in self.blocks:
            self.block_at += [block] * (block.stop - block.first)
        self.block_at.append(self.exit)
        for block in self.blocks[:-1]:
            self._connect(block)
        self._forward = [[s.index for s in block.successors] for block in self.blocks]
        self._backward = [[p.index for p in block.predecessors] for block in self.blocks]

    def _connect(self, block: Block) -> None:
        last = self.last(block)
        name = last.opcode.name if last else ""
        targets = [self.block_at[label.index] for label in self.jumps.get(last, ())] if last else []
        if last is None or falls_through(last):
            targets.append(self.block_at[block.stop])
        block.returns = name == "ret" or self.exit in targets
        if name in ENDS:
            targets.append(self.exit)
        block.successors = list(dict.fromkeys(targets))
        for successor in block.successors:
            successor.predecessors.append(block)

    def last(self, block: Block) -> Instruction | None:
        return self.instructions[block.stop - 1] if block.stop > block.first else None

    def ends_at(self, index: int) -> bool:
        """Whether control that comes to an instruction leaves the function with nothing done."""
        if index == len(self.instructions):
            return True
        at = self.instructions[index]
        return at.opcode.name in ("ret", "exit") and at.guard is None

    @cached_property
    def dominators(self) -> DominatorTree:
        return DominatorTree(self._forward, self._backward, self.entry.index)

    @cached_property
    def post_dominators(self) -> DominatorTree:
        return DominatorTree(self._backward, self._forward, self.exit.index)

    @cached_property
    def frontiers(self) -> list[list[int]]:
        """Dominance frontiers, by block index."""
        return self.dominators.frontiers(self._backward)

    def reachable(self, block: Block) -> bool:
        return self.dominators.enter[block.index] >= 0

    def dominates(self, a: Block, b: Block) -> bool:
        """Whether every path from the entry to b passes a. False for unreachable blocks."""
        return self.dominators.dominates(a.index, b.index)

    def post_dominates(self, a: Block, b: Block) -> bool:
        """Whether every path from b to the exit passes a. False where b never gets there."""
        return self.post_dominators.dominates(a.index, b.index)

    def post_dominator(self, block: Block) -> Block:
        """The first block at which all the paths from a block meet again; else the exit."""
        return self.blocks[self.post_dominators.parent[block.index]]

    @cached_property
    def loops(self) -> list[Loop]:
        """The loops of the reachable code, each before those inside it."""
        loops: list[Loop] = []
        live = dict.fromkeys(block.index for block in self.blocks if self.reachable(block))
        work: list[tuple[dict[int, None], Loop | None]] = [(live, None)]
        while work:
            nodes, parent = work.pop()
            closed = {entry.index for entry in parent.entries} if parent else set()
            for members in strong_components(nodes, self._forward, closed):
                node = members[0]
                if len(members) > 1 or (node in self._forward[node] and node not in closed):
                    loops.append(self._loop(sorted(members), parent))
                    work.append((dict.fromkeys(members), loops[-1]))
        return sorted(loops, key=lambda loop: (loop.first, loop.depth))

    def _loop(self, members: list[int], parent: Loop | None) -> Loop:
        blocks = [self.blocks[index] for index in members]
        inside = frozenset(blocks)
        entries = tuple(
            block
            for block in blocks
            if any(p not in inside and self.reachable(p) for p in block.predecessors)
        )
        depth = parent.depth + 1 if parent else 1
        return Loop(entries, inside, parent, depth, blocks[0].first, blocks[-1].stop)

    @cached_property
    def _innermost(self) -> dict[Block, Loop]:
        return {block: loop for loop in self.loops for block in loop.blocks}

    def loop_of(self, block: Block) -> Loop | None:
        """The innermost loop that holds a block."""
        return self._innermost.get(block)

    def loops_around(self, block: Block) -> Iterator[Loop]:
        """The loops that hold a block, from the inside out."""
        loop = self.loop_of(block)
        while loop:
            yield loop
            loop = loop.parent

    def is_back_edge(self, source: Block, target: Block) -> bool:
        loop = self.loop_of(target)
        return loop is not None and target in loop.entries and source in loop.blocks

    @cached_property
    def order(self) -> list[Block]:
        """Program order: only back edges go backwards, a loop ends before what follows it, and
        otherwise the text decides. Unreachable blocks come last."""
        needs = [0] * len(self.blocks)
        ahead = {
            block: [s for s in block.successors if not self.is_back_edge(block, s)]
            for block in self.blocks
            if self.reachable(block)
        }
        for successors in ahead.values():
            for successor in successors:
                needs[successor.index] += 1
        order, ready = [], [(0, self.entry.index)]
        while ready:
            block = self.blocks[heapq.heappop(ready)[1]]
            order.append(block)
            for successor in ahead[block]:
                needs[successor.index] -= 1
                if not needs[successor.index]:
                    heapq.heappush(ready, (-self._depth_on_entry(successor), successor.index))
        return order + [block for block in self.blocks if block not in ahead]

    def _depth_on_entry(self, block: Block) -> int:
        loop = self.loop_of(block)
        return loop.depth - (block in loop.entries) if loop else 0

    @cached_property
    def position(self) -> list[int]:
        """Each instruction's place in program order, by instruction index."""
        position, done = [0] * len(self.instructions), 0
        for block in self.order:
            size = block.stop - block.first
            position[block.first : block.stop] = range(done, done + size)
            done += size
        return position
