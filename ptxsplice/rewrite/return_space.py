"""Proves that bytes of the kernel's own shared memory are free to carry a callee's results."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ptxsplice.analysis.cfg import Block
from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.analysis.shape import BlockShape
from ptxsplice.analysis.uniformity import Uniformity
from ptxsplice.ir.model import Immediate, Instruction, Variable
from ptxsplice.rewrite.calls import Slot, extent, laid_out
from ptxsplice.rewrite.region import Region
from ptxsplice.rewrite.returning import SharedArea, most_threads
from ptxsplice.source import PtxspliceError, Unsupported, suggest


def in_own_array(
    region: Region, slots: Sequence[Slot], wanted: str, block: tuple[int, ...] | None
) -> tuple[tuple[Slot, ...], SharedArea]:
    """Results in `auto` or `ARRAY+OFFSET` of the kernel's own shared memory, proved free."""
    function = region.function
    shared = laid_out(slot._replace(way="shared") for slot in slots)
    threads, (stride, align) = most_threads(function, block), extent(shared, "shared")
    size = stride * threads
    arrays = {
        variable.name: variable
        for variable in (*function.module.variables.values(), *function.body.variables)
        if variable.space == "shared" and variable.size and variable.align >= align
        if variable.scope is None or variable.scope.parent is None
        if variable.span.start < region.span.start
    }
    busy = list(_busy(flow(function), region, block))
    refusal = PtxspliceError(
        f"no shared array of {function.name} has {size} bytes to spare for the results",
        hint="leave --return-space out to get a new array",
    )
    for variable, offset in _candidates(wanted, arrays, busy, align):
        clash = (
            at for at, v, r in busy if v is variable and r.start < offset + size and offset < r.stop
        )
        if offset % align or offset + size > variable.size:
            why = f"{size} bytes aligned to {align} do not fit at {variable.name}+{offset}"
            error = PtxspliceError(why, variable.span, hint="choose another offset, or `auto`")
        elif at := next(clash, None):
            why = f"bytes {offset}..{offset + size - 1} of {variable.name} are not free"
            error = PtxspliceError(f"{why}: this may use them", at.span, hint=refusal.hint)
        else:
            return shared, SharedArea(variable, offset, stride, threads)
        refusal = refusal if wanted == "auto" else error
    raise refusal


_Busy = tuple[Instruction, Variable, range]


def _candidates(
    wanted: str, arrays: dict[str, Variable], busy: Sequence[_Busy], align: int
) -> list[tuple[Variable, int]]:
    if wanted == "auto":
        ends = ((v, -(-r.stop // align) * align) for _, v, r in busy if v.name in arrays)
        return list(dict.fromkeys([*((v, 0) for v in arrays.values()), *ends]))
    match = re.fullmatch(r"([^+]*)(?:\+(0|[1-9]\d{0,9}|0x[0-9a-fA-F]{1,8}))?", wanted)
    named = [v for name, v in arrays.items() if match and match[1] in name]
    named = [v for v in named if match and v.name == match[1]] or named
    if not match or len(named) != 1:
        raise PtxspliceError(
            f"{wanted!r} names no one fixed-size shared array",
            hint="write auto or ARRAY+OFFSET; " + suggest(wanted, arrays),
        )
    return [(named[0], int(match[2] or "0", 0))]


def _busy(facts: Flow, region: Region, block: tuple[int, ...] | None) -> Iterator[_Busy]:
    """The shared accesses that may happen after, or at the same time as, the region's end."""
    if not facts.function.is_entry:
        raise Unsupported(
            "return space cannot be proved free in a .func", hint="leave --return-space out"
        )
    near = _unseparated(facts, region)
    for instruction in facts.instructions:
        if instruction.index not in near and not instruction.operation.asynchronous:
            continue
        for access in facts.addresses(block).accesses(instruction.index):
            if access.variable and access.extent:
                yield instruction, access.variable, access.extent
            elif access.space in ("shared", "generic"):
                raise Unsupported(
                    "no return space can be proved free: what this touches has no known bounds",
                    instruction.span,
                    hint="give the launch's --block X,Y,Z, or leave --return-space out",
                )


def _unseparated(facts: Flow, region: Region) -> set[int]:
    """All that some warp may still run once another has left the region: whatever follows the
    last whole-block barrier before each of the region's ends."""
    cfg = facts.cfg
    ends = [j.index + 1 for j in cfg.jumps if region.holds(j.index)] + [region.stop]
    work = [(cfg.block_at[end - 1], end) for end in ends]
    seen, starts, passed = set(work), set(), set()
    for block, stop in work:
        walls = (i for i in range(stop - 1, block.first - 1, -1) if _is_wall(facts.instructions[i]))
        if (wall := next(walls, None)) is not None:
            starts.add((block, wall + 1))
            passed.add(wall)
            continue
        starts.add((block, block.first))
        earlier = {(before, before.stop) for before in block.predecessors} - seen
        seen |= earlier
        work += earlier
    starts.update((cfg.block_at[index], index + 1) for index in _met_with(facts, passed))
    reached: dict[Block, int] = {}
    ahead = list(starts)
    for block, first in ahead:
        if first < reached.get(block, block.stop + 1):
            reached[block] = first
            ahead += ((after, after.first) for after in block.successors)
    return {index for block, first in reached.items() for index in range(first, block.stop)}


def _met_with(facts: Flow, walls: set[int]) -> list[int]:
    """The barriers at which other warps may wait meanwhile, where warps take different paths."""
    shape = BlockShape.of(facts.function)
    together = Uniformity(
        facts.function, facts.cfg, facts.effects, facts.reaching, shape, whole_block=True
    ).reached
    if all(map(together, walls)):
        return []
    barriers = (each.index for each in facts.instructions if each.operation.sync == "barrier")
    return [index for index in barriers if not together(index)]


def _is_wall(instruction: Instruction) -> bool:
    """Whether every thread of the block waits here. One with a count of threads stops only some."""
    if instruction.operation.name not in ("bar", "barrier") or instruction.guard:
        return False
    named = instruction.named
    return "threads" not in named and isinstance(named["barrier"], Immediate)
