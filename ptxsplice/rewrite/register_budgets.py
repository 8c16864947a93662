"""When a cut costs a kernel its `setmaxnreg`.

ptxas gives a callee registers without regard to the budget that a warp has at the call, and does
not see a budget change inside one. The card then stops at an illegal instruction. The instruction
only moves registers between warps, so a kernel without it computes the same.
"""

from __future__ import annotations

from collections.abc import Iterator

from ptxsplice.analysis.flow import flow
from ptxsplice.ir.model import Function, Instruction
from ptxsplice.rewrite.region import Region

NOTE = "the kernel loses its setmaxnreg, since a call here could use registers that its warp lacks"


def changes(function: Function) -> list[Instruction]:
    return [each for each in function.body.instructions if each.opcode.name == "setmaxnreg"]


def must_go(function: Function, region: Region, outline: bool, inline: bool) -> bool:
    """They can stay only where the call has the kernel's largest budget throughout."""
    if (outline and inline) or not (every := changes(function)):
        return False
    if any(region.holds(each.index) for each in every):
        return True
    largest = max(map(_budget, every))
    latest = _latest_before(function, region.first, every)
    return not inline and any(each is None or _budget(each) < largest for each in latest)


def _budget(instruction: Instruction) -> int:
    return int(getattr(instruction.named["registers"], "value", 0))


def _latest_before(
    function: Function, index: int, every: list[Instruction]
) -> Iterator[Instruction | None]:
    """On each path to an instruction; None for a path that has none."""
    start = flow(function).cfg.block_at[index]
    work, seen = [(start, index)], set()
    while work:
        block, stop = work.pop()
        inside = [each for each in every if block.first <= each.index < stop]
        if inside or block.first == 0:
            yield inside[-1] if inside and inside[-1].guard is None else None
        else:
            work += [(each, each.stop) for each in block.predecessors if each not in seen]
            seen.update(block.predecessors)
