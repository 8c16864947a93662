"""Which code one warp can run after which, in a kernel whose warps have roles of their own."""

from __future__ import annotations

from functools import cached_property

from ptxsplice.analysis.cfg import Block, Cfg, Loop


class Roles:
    """Triton's worker warps wait in a loop for a job, so by the graph each job can follow each
    other. But a warp only ever gets its own, so here that loop does not go round."""

    def __init__(self, cfg: Cfg) -> None:
        self._cfg = cfg
        marks = {cfg.block_at[i.index] for i in cfg.instructions if i.opcode.name == "setmaxnreg"}
        self.specialised = bool(marks)
        self._marks = marks

    @cached_property
    def dispatch_loops(self) -> set[Loop]:
        outermost = (loop for loop in self._cfg.loops if loop.parent is None)
        return {loop for loop in outermost if self._marks & loop.blocks or self._switches(loop)}

    def _switches(self, loop: Loop) -> bool:
        """Whether it begins by meeting at a barrier and reading a byte that says where to go."""
        top = self._cfg.instructions[loop.header.first : loop.header.stop]
        work = [each.operation for each in top if not each.operation.pure]
        return (
            [each.name for each in work][1:] in (["ld", "brx"], ["ld", "bra"])
            and work[0].sync == "barrier"
            and (work[1].space, work[1].type.bits) == ("shared", 8)
        )

    def successors(self, block: Block) -> list[Block]:
        ended = [loop.header for loop in self.dispatch_loops if block in loop.blocks]
        return [each for each in block.successors if each not in ended]

    def reaches(self, source: Block, target: Block) -> bool:
        """Whether a warp that has run `source` may go on to `target`, or they are the same."""
        return bool(self._reach[source.index] >> target.index & 1)

    @cached_property
    def _reach(self) -> list[int]:
        """By block index, a bit for each block that it reaches."""
        reach = [1 << block.index for block in self._cfg.blocks]
        edges = [(b.index, s.index) for b in reversed(self._cfg.order) for s in self.successors(b)]
        while True:
            before = reach.copy()
            for source, target in edges:
                reach[source] |= reach[target]
            if reach == before:
                return reach
