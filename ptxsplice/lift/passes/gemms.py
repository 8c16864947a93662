"""Joins the mma of a phase into one gemm on tiles.

A barrier within a phase parts it into two gemms, so that products still overlap what they did.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ptxsplice.isa.fragments import fragment
from ptxsplice.lift import tiles
from ptxsplice.lift.graph import EVERYTHING, Block, Node, Routine, give_parts, maker, op

_Chain = list[Node]  # the mma that accumulate one piece


def _snaking(step: int, across: int) -> int:
    return step + across - 1 - step % across * 2 if step // across % 2 else step


# As in the support header: the row-major number of the piece that comes at a step.
_ORDERS: dict[str, Callable[[int, int, int], int]] = {
    "": lambda step, down, across: step,
    "by_columns": lambda step, down, across: step % down * across + step // down,
    "snaking_rows": lambda step, down, across: _snaking(step, across),
    "snaking_columns": lambda step, down, across: _ORDERS["by_columns"](
        _snaking(step, down), down, across
    ),
}


class _Grid(NamedTuple):
    chains: list[_Chain]  # row by row
    down: int
    order: str | None  # None if the header has none like the original's


def form_gemms(routine: Routine) -> None:
    users, results = routine.users(), dict[Node, Node]()
    orders: dict[Node, str | None] = {}
    for block in routine.blocks:
        position = {node: place for place, node in enumerate(block.nodes)}
        made: dict[Node, Node] = {}
        for run in _runs(block):
            for grid in _grids(run, users, position):
                last = max((chain[-1] for chain in grid.chains), key=position.__getitem__)
                gemm = made[last] = _gemm(grid, last)
                orders[gemm] = grid.order
                finals = (part for chain in grid.chains for part in chain[-1].parts)
                results.update(zip(finals, gemm.parts, strict=True))
        block.nodes = [made.get(n, n) for n in block.nodes if n in made or n.op.name != "mma"]
    routine.replace(results)
    for node in routine.nodes():
        if node.op.name == "probe" and orders.get(gemm := maker(node.args[0])) is not None:
            _probe_tile(node, gemm, orders[gemm])


def _runs(block: Block) -> Iterator[list[Node]]:
    runs: dict[tiles.Product, list[Node]] = {}
    for node in block.nodes:
        if node.op.name == "mma":
            runs.setdefault(node.op.detail, []).append(node)
        elif node.op.writes == EVERYTHING and node.op.form.startswith("sync_"):
            yield from runs.values()
            runs = {}
    yield from runs.values()


def _grids(
    run: list[Node], users: dict[Node, list[Node]], position: dict[Node, int]
) -> Iterator[_Grid]:
    chains: dict[Node, _Chain] = {}  # by its last mma so far
    started: list[_Chain] = []
    for mma in run:
        sums = mma.args[-len(mma.parts) :]
        before = maker(sums[0])
        if before in chains and sums == before.parts and all(len(users[x]) == 1 for x in sums):
            chains[mma] = chains.pop(before)
            chains[mma].append(mma)
        else:
            started.append(chains.setdefault(mma, [mma]))
    readers = (user for last in chains for part in last.parts for user in users.get(part, ()))
    end = position[run[-1]]
    by_length: dict[int, list[_Chain]] = {}
    for chain in started:
        by_length.setdefault(len(chain), []).append(chain)
    early = any(position.get(reader, end + 1) <= end for reader in readers)
    for alike in by_length.values():
        grid = None if early else _grid(alike)
        yield from [grid] if grid else (_Grid([chain], 1, "") for chain in alike)


def _factors(chain: _Chain) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """All its A, and all its B."""
    middle, end = fragment(chain[0].op.detail.unit, "a").registers, -len(chain[0].parts)
    return (
        tuple(value for mma in chain for value in mma.args[:middle]),
        tuple(value for mma in chain for value in mma.args[middle:end]),
    )


def _grid(chains: list[_Chain]) -> _Grid | None:
    """Rows may repeat each other, and so may columns."""
    lefts: dict[tuple[Node, ...], int] = {}
    rights: dict[tuple[Node, ...], int] = {}
    cells = [
        (lefts.setdefault(a, len(lefts)), rights.setdefault(b, len(rights)))
        for a, b in map(_factors, chains)
    ]
    count = len(chains)
    downs = sorted(
        (d for d in range(1, count + 1) if count % d == 0), key=lambda d: 2 * d + count // d
    )
    for down in downs:
        across = count // down
        for name, piece in _ORDERS.items():
            steps = sorted(range(count), key=lambda step: piece(step, down, across))
            if all(
                cells[step] == (cells[steps[at - at % across]][0], cells[steps[at % across]][1])
                for at, step in enumerate(steps)
            ):
                return _Grid([chains[step] for step in steps], down, name)
    if len(set(cells)) == count == len(lefts) * len(rights):
        return _Grid(
            [chains[s] for s in sorted(range(count), key=cells.__getitem__)], len(lefts), None
        )
    return None


def _gemm(grid: _Grid, last: Node) -> Node:
    unit, phase, chains = last.op.detail.unit, last.op.detail.phase, grid.chains
    down, across, steps = grid.down, len(chains) // grid.down, len(chains[0])
    shapes = (
        tiles.tile(unit, "c", down, across, f"{phase}_d"),
        tiles.tile(unit, "a", down, steps, f"{phase}_a"),
        tiles.tile(unit, "b", steps, across, f"{phase}_b"),
    )
    args = [value for chain in chains for value in chain[0].args[-len(last.parts) :]]
    args += (value for chain in chains[::across] for value in _factors(chain)[0])
    args += (value for chain in chains[:across] for value in _factors(chain)[1])
    size = f"{down * unit.m}x{across * unit.n}x{steps * unit.k}"
    what = op(
        "gemm",
        f"gemm{f'<{grid.order}>' if grid.order else ''}($S0, $S1, $S2)",
        shapes[0].word,
        *(shape.word for shape in shapes for _ in range(shape.size)),
        results=shapes[0].size,
        kept=True,
        shapes=shapes,
        result=shapes[0],
        tied=True,
        note=f"{phase}: {size}, {unit.a_type} x {unit.b_type} -> {unit.d_type}",
        detail=tiles.Product(unit, phase, across, steps),
    )
    return give_parts(Node(what, args, last.bits, last.block, last.origin))


def _probe_tile(probe: Node, gemm: Node, order: str | None) -> None:
    """Let a probe take the gemm's tile as it is."""
    if len(probe.args) != len(gemm.parts) or set(probe.args) != set(gemm.parts):
        return
    shape = gemm.op.shapes[0]
    pairs = sorted(zip(probe.args, probe.parts, strict=True), key=lambda pair: pair[0].value)
    probe.args, probe.parts = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    for number, part in enumerate(probe.parts):
        part.value = number
    form = f"probe_{probe.op.detail}(in, {f'in_order<{order}>($S0)' if order else '$S0'})"
    fields = {"results": shape.size, "shapes": (shape,), "result": shape, "tied": True}
    probe.op = op(
        "probe", form, shape.word, shape.word, kept=True, detail=probe.op.detail, **fields
    )
