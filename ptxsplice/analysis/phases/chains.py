"""Sorting a phase's mma into chains, and the chains into a grid of tiles."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace

from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.numbering import Identify, Numbering, registers
from ptxsplice.analysis.phases.model import Chain, Phase, op_of
from ptxsplice.analysis.phases.trace import Trace
from ptxsplice.ir.model import Instruction, Register


def alternatives(flow: Flow, trace: Trace) -> dict[int, int]:
    """For an mma whose result is only one way of filling a register, the mma of the other way."""
    cfg, found = flow.cfg, {}
    for earlier, later in sorted(trace.merged):
        a, b = trace.mma[earlier], trace.mma[later]
        both_run = cfg.dominates(cfg.block_at[a.index], cfg.block_at[b.index])
        if not both_run or b.guard is not None:
            found[earlier] = later
    return found


def find_chains(
    flow: Flow, trace: Trace, group: list[Instruction], other_way: dict[int, int]
) -> list[Chain]:
    """An mma continues the chain whose result is its C. A second taker starts another."""
    ranks = sorted(trace.rank[mma] for mma in group)
    inside = set(ranks)
    previous = {r: trace.previous[r] for r in ranks if trace.previous.get(r) in inside}
    heir: dict[int, int] = {}
    for rank, source in previous.items():
        heir.setdefault(source, rank)
    final: dict[int, int] = {}
    for rank in reversed(ranks):
        onward = heir.get(rank, other_way.get(rank))
        final[rank] = final[onward] if onward is not None and onward in inside else rank
    members: dict[int, list[Instruction]] = {}
    for rank in ranks:
        members.setdefault(final[rank], []).append(trace.mma[rank])
    chains = []
    for last, own in members.items():
        path = [last]
        while path[-1] in previous:
            path.append(previous[path[-1]])
        steps = tuple(trace.mma[rank] for rank in reversed(path))
        survivors = tuple(
            _survivor(flow, steps[-1], register, group[-1])
            for register in registers(steps[-1].operands[0])
        )
        carried = (m for m in own if final.get(trace.carried.get(trace.rank[m], -1)) == last)
        chains.append(Chain(tuple(own), steps, survivors, tuple(carried)))
    return chains


def _survivor(flow: Flow, mma: Instruction, register: Register, last: Instruction) -> Register:
    """The register that still holds one of an mma's results after the phase's last mma."""
    reaching = flow.reaching
    if flow.cfg.block_at[mma.index] is not flow.cfg.block_at[last.index]:
        return register
    copies = [reaching.written(mma.index, register)]
    for value in copies:
        writes = reaching.writes(value.register)
        if reaching.written(writes[bisect_right(writes, last.index) - 1], value.register) is value:
            return value.register
        for reader in reaching.consumers(value):
            if isinstance(reader, Instruction) and mma.index < reader.index < last.index:
                made = (
                    reaching.written(reader.index, r) for r in flow.effects[reader.index].writes
                )
                copies += [copy for copy in made if reaching.original(copy) is copies[0]]
    return register


def make_phase(
    name: str, group: list[Instruction], chains: list[Chain], numbering: Numbering
) -> Phase:
    """Give the chains their tiles if they form a full grid."""
    ops = [[op_of(mma) for mma in chain.steps] for chain in chains]
    sizes = {(op.m, op.n, sum(step.k for step in steps)) for steps in ops for op in steps[-1:]}
    tiles = _tiles(chains, numbering) if len(sizes) == 1 else None
    if not tiles:
        return Phase(name, tuple(group), tuple(chains), None, None, None)
    placed = tuple(replace(c, row=r, column=n) for c, (r, n) in zip(chains, tiles, strict=True))
    m, n, k = sizes.pop()
    rows, columns = (max(axis) + 1 for axis in zip(*tiles, strict=True))
    return Phase(name, tuple(group), placed, m * rows, n * columns, k)


def _tiles(chains: list[Chain], numbering: Numbering) -> list[tuple[int, int]] | None:
    """Chains with the same A at every step share a row; with the same B, a column."""
    for identify in (numbering.exact, numbering.number):
        products = [[_factors(mma, identify) for mma in chain.steps] for chain in chains]
        if len(set(map(tuple, products))) < len(chains):
            return None  # two chains compute the same tile
        # Some kernels walk k in a different order for each tile.
        if tiles := _full_grid(products) or _full_grid([sorted(steps) for steps in products]):
            return tiles
    return None


def _factors(mma: Instruction, identify: Identify) -> tuple[int, int]:
    op = op_of(mma)
    return identify(mma.index, mma.operands[op.a]), identify(mma.index, mma.operands[op.b])


def _full_grid(products: list[list[tuple[int, int]]]) -> list[tuple[int, int]] | None:
    rows: dict[tuple[int, ...], int] = {}
    columns: dict[tuple[int, ...], int] = {}
    tiles = []
    for steps in products:
        a, b = zip(*steps, strict=True)
        tiles.append((rows.setdefault(a, len(rows)), columns.setdefault(b, len(columns))))
    return tiles if len(set(tiles)) == len(tiles) == len(rows) * len(columns) else None
