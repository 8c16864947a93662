"""Deciding where one phase ends and the next begins. Groups are ranges of ranks."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from itertools import pairwise

from ptxsplice.analysis.cfg import Block
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.numbering import Identify, Numbering, registers
from ptxsplice.analysis.phases.model import op_of
from ptxsplice.analysis.phases.trace import Trace
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.printer import show

_SEARCH_BUDGET = 400  # values looked at to see whether an operand comes from an earlier mma
_FENCES = ("barrier", "cluster", "mbarrier")


def adjacent_groups(flow: Flow, mma: list[Instruction]) -> list[list[Instruction]]:
    """Runs of mma with no other instruction, and no branch target, between them."""
    groups: list[list[Instruction]] = []
    for instruction in mma:
        index = instruction.index
        if (
            not groups
            or groups[-1][-1].index != index - 1
            or flow.cfg.block_at[index].first == index
        ):
            groups.append([])
        groups[-1].append(instruction)
    return groups


def dataflow_groups(flow: Flow, trace: Trace, numbering: Numbering) -> list[list[Instruction]]:
    """One group for each GEMM, in the order of the text."""
    runs = dict(_runs(flow, trace))
    splitter = _Splitter(flow, trace, numbering, list(runs))
    gemms: list[range] = []
    for run, read in runs.items():
        first, *others = splitter.split(run)
        # What ended the last run may have read only an earlier GEMM, while this one was under way.
        if gemms and read < gemms[-1].start <= trace.previous.get(run.start, -1):
            first = range(gemms.pop().start, first.stop)
        gemms += first, *others
    owner = {trace.mma[rank]: gemm for gemm in gemms for rank in gemm}
    # A region is a stretch of text, so a GEMM that is laid out around another becomes two.
    groups: list[list[Instruction]] = []
    for instruction in sorted(trace.mma, key=lambda mma: mma.index):
        if not groups or owner[groups[-1][-1]] != owner[instruction]:
            groups.append([])
        groups[-1].append(instruction)
    return groups


def _runs(flow: Flow, trace: Trace) -> Iterator[tuple[range, int]]:
    """Stretches of mma that end where something other than a carrier reads one of their results;
    each with the latest result that is read just before it."""
    cfg = flow.cfg
    places = [cfg.position[mma.index] for mma in trace.mma]
    before: dict[int, dict[Block, int]] = {}  # by the next mma: the latest result read in a block
    for reader, origin in trace.reads:
        following = bisect_left(places, cfg.position[reader.index])
        if origin < following:
            latest, block = before.setdefault(following, {}), cfg.block_at[reader.index]
            latest[block] = max(latest.get(block, origin), origin)
    start, read = 0, -1
    for rank in range(1, len(places)):
        readers = {block for block, origin in before.get(rank, {}).items() if origin >= start}
        # A read on a path that never comes to the next k-step is an early exit's own epilogue.
        goes_on = trace.previous.get(rank, -1) >= start
        if readers and (not goes_on or readers & _leading_to(flow, trace, rank)):
            yield range(start, rank), read
            start, read = rank, max(before[rank].values())
    yield range(start, len(places)), read


def _leading_to(flow: Flow, trace: Trace, rank: int) -> set[Block]:
    """The blocks since the previous mma from which control can come to this one."""
    cfg = flow.cfg
    floor, ceiling = (cfg.position[mma.index] for mma in trace.mma[rank - 1 : rank + 1])
    work = [cfg.block_at[trace.mma[rank].index]]
    found = set(work)
    for block in work:
        for source in block.predecessors:
            last = cfg.last(source)
            if last and source not in found and floor <= cfg.position[last.index] < ceiling:
                found.add(source)
                work.append(source)
    return found


def _reading(mma: Instruction, role: int) -> Hashable:
    """How an mma takes its A or B. One wgmma descriptor may serve two GEMMs, once transposed."""
    op = op_of(mma)
    if op.family != "wgmma" or role == op.a:
        return role
    return role, op.n, op.k, show(mma.operands[-1])


class _Splitter:
    """Separates GEMMs that follow each other with no read between them.

    The second product of an unrolled MLP or attention loop runs straight into the next copy's
    first. They share no accumulator and no operand; but nor do the tiles of some single GEMMs, so
    it also takes a sign that the two sides do different jobs.
    """

    def __init__(self, flow: Flow, trace: Trace, numbering: Numbering, runs: list[range]) -> None:
        self._flow, self._trace, self._numbering = flow, trace, numbering
        self._run_of = [number for number, run in enumerate(runs) for _ in run]
        self._continued = set(trace.previous.values())
        self._alternative = {later: earlier for earlier, later in sorted(trace.merged)}
        self._first_read: dict[int, int] = {}
        for reader, origin in trace.reads:
            place = flow.cfg.position[reader.index]
            self._first_read[origin] = min(place, self._first_read.get(origin, place))

    def split(self, run: range) -> Iterator[range]:
        pieces = self._pieces(run, self._numbering.exact)
        first, last = self._trace.mma[run[0]], self._trace.mma[run[-1]]
        if len(pieces) > 1 and last.index - first.index >= len(run):  # fragments may be reloaded
            pieces = self._pieces(run, self._numbering.number)
        start = run.start
        for left, right in pairwise(pieces):
            if self._differ(left, right):
                yield range(start, right.start)
                start = right.start
        yield range(start, run.stop)

    def _pieces(self, run: range, identify: Identify) -> list[range]:
        """The run, cut wherever no accumulator and no A or B operand crosses."""
        trace, reach = self._trace, {rank: rank for rank in run}
        first_use: dict[Hashable, int] = {}
        for rank in run:
            mma = trace.mma[rank]
            op = op_of(mma)
            linked = [m.get(rank) for m in (trace.previous, trace.carried, self._alternative)]
            for role in (op.a, op.b):
                number = identify(mma.index, mma.operands[role])
                linked.append(first_use.setdefault((number, _reading(mma, role)), rank))
            for other in linked:
                if other is not None and other in run:
                    low, high = sorted((other, rank))
                    reach[low] = max(reach[low], high)
        pieces, start, furthest = [], run.start, run.start
        for rank in run:
            furthest = max(furthest, reach[rank])
            if furthest == rank:
                pieces.append(range(start, rank + 1))
                start = rank + 1
        return pieces

    def _differ(self, left: range, right: range) -> bool:
        cfg, mma = self._flow.cfg, self._trace.mma
        last, first = mma[left[-1]], mma[right[0]]
        a, b = op_of(last), op_of(first)
        if (a.family, a.a_type, a.b_type, a.d_type) != (b.family, b.a_type, b.b_type, b.d_type):
            return True
        if cfg.loop_of(cfg.block_at[last.index]) is not cfg.loop_of(cfg.block_at[first.index]):
            return True
        fed = self._feeding_run(mma[left[0]]), self._feeding_run(first)
        if first.index == last.index + 1:
            used = left[-1] in self._first_read or self._goes_on(left)
            overtaken = used and self._read_at(right) < self._read_at(left)
            return overtaken and (fed[0] < 0) != (fed[1] < 0)
        return (
            fed[0] != fed[1]
            or self._synchronised(last, first)
            or (self._goes_on(left) and not self._goes_on(right))
            or (self._chains(left) > 1 and self._chains(right) > 1)
        )

    def _read_at(self, piece: range) -> int:
        never = len(self._flow.instructions)
        return min(self._first_read.get(rank, never) for rank in piece)

    def _goes_on(self, piece: range) -> bool:
        """Whether its accumulators are taken up again by a later phase."""
        return piece[-1] in self._continued

    def _chains(self, piece: range) -> int:
        return sum(self._trace.previous.get(rank, -1) not in piece for rank in piece)

    def _synchronised(self, last: Instruction, first: Instruction) -> bool:
        between = (each.operation for each in self._flow.instructions[last.index + 1 : first.index])
        return any(
            each.sync in _FENCES or each.name in ("wgmma.commit_group", "wgmma.wait_group")
            for each in between
        )

    def _feeding_run(self, mma: Instruction) -> int:
        """The latest run from whose results an mma's A or B is computed in registers, or -1."""
        flow, op = self._flow, op_of(mma)
        operands = registers(mma.operands[op.a]) + registers(mma.operands[op.b])
        work = [flow.reaching.before(mma.index, register) for register in operands]
        seen, latest = set(work), -1
        for value in work:
            sources = list(flow.reaching.inputs(value))
            if (writer := value.instruction) in self._trace.rank:
                assert writer is not None
                latest = max(latest, self._run_of[self._trace.rank[writer]])
            elif writer is not None and not writer.operation.loads:
                reads = flow.effects[writer.index].reads
                sources += [flow.reaching.before(writer.index, register) for register in reads]
            if len(work) < _SEARCH_BUDGET:
                work += [source for source in dict.fromkeys(sources) if source not in seen]
                seen.update(sources)
        return latest
