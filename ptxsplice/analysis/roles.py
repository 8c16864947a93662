"""Which code one warp can run after which, in a kernel whose warps have roles of their own."""

from __future__ import annotations

from functools import cached_property

from ptxsplice.analysis.cfg import Block, Cfg, Loop


class Roles:
    """Triton's worker warps wait in a loop for a job, so by the graph each job can follow each
    other. But a warp only ever gets its own, so here that loop does not go round."""

    def __init__(self, cfg: Cfg) -> None:
        self._cfg = cfg
        self._reach: dict[Block, set[Block]] = {}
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
        if source not in self._reach:
            found, work = {source}, [source]
            for block in work:
                fresh = [each for each in self.successors(block) if each not in found]
                found.update(fresh)
                work += fresh
            self._reach[source] = found
        return target in self._reach[source]
