"""Makes one `load_tile` of the loads that fill a gemm's operand, where their addresses are those
of a matrix with a constant stride. That is proved for every lane, by working the addresses out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ptxsplice.isa.expressions import PRIMITIVES, signed
from ptxsplice.isa.fragments import fragment
from ptxsplice.lift.builder import Builder, split
from ptxsplice.lift.control import Control
from ptxsplice.lift.graph import CONSTANT, NUMBER, Block, Node, Routine, Shape, op
from ptxsplice.lift.offsets import taken_apart
from ptxsplice.lift.passes.ordering import Ordering

_LANES = ("tid", "lane")  # the notes of the symbols for threadIdx.x and the lane's number
_DEEPEST = 12


class _Loads(NamedTuple):
    """The loads of one operand, which differ only in constant offsets from `address`."""

    gemm: Node
    first: int  # of the operand, among the gemm's arguments
    shape: Shape
    address: Node
    offset: int
    stride: int | None  # in bytes between rows, or for B between columns; None if there is one
    run: int  # bytes between the lanes of a quad

    @property
    def values(self) -> Sequence[Node]:
        return self.gemm.args[self.first : self.first + self.shape.size]


def form_tile_loads(routine: Routine) -> None:
    build, ordering, loaded = Builder(Control(routine.blocks)), Ordering(), dict[Node, Node]()
    for block in routine.blocks:
        found = _candidates(block, ordering)
        build.block, nodes, block.nodes = block, block.nodes, []
        for node in nodes:
            for loads in found.get(node, ()):
                build.origin = node.origin
                if not loaded.keys() & set(loads.values) and (tile := _load(build, loads, node)):
                    loaded.update(zip(loads.values[::-1], tile.parts[::-1], strict=True))
                    loads.gemm.args[loads.first : loads.first + loads.shape.size] = tile.parts
            build.keep(node)
    routine.replace(loaded)


def _candidates(block: Block, ordering: Ordering) -> dict[Node, list[_Loads]]:
    """By the first of the loads."""
    gemms = [node for node in block.nodes if node.op.name == "gemm"]
    for position, node in enumerate(block.nodes if gemms else ()):
        node.position = position
    epochs = ordering.epochs(block.nodes) if gemms else {}
    found: dict[Node, list[_Loads]] = {}
    for gemm in (each for each in gemms if each.op.detail.unit.family == "mma"):
        first = 0
        for operand, shape in zip("cab", gemm.op.shapes, strict=True):
            values = gemm.args[first : first + shape.size]
            plain = all(x.op is values[0].op and len(x.args) == 1 and x in epochs for x in values)
            together = plain and values[0].op.access and len({epochs[x] for x in values}) == 1
            if together and (loads := _fitted(gemm, first, operand, shape)):
                found.setdefault(min(values, key=lambda load: load.position), []).append(loads)
            first += shape.size
    return found


def _fitted(gemm: Node, first: int, operand: str, shape: Shape) -> _Loads | None:
    """Whether the constant offsets are those of lane 0's registers, for some stride."""
    values, unit = gemm.args[first : first + shape.size], gemm.op.detail.unit
    piece = fragment(unit, operand)
    bases, flips, offsets = zip(*(taken_apart(each.args[0]) for each in values), strict=True)
    if len(set(bases)) > 1 or any(flips) or not values[0].op.form.endswith(">($0)"):
        return None
    along = gemm.op.detail.across if operand == "c" else gemm.op.detail.steps
    cells = []
    for register in range(shape.size):
        major, minor = divmod(register // piece.registers, along)
        row, column = piece.position(0, register % piece.registers)
        line, place = (column, row) if operand == "b" else (row, column)
        size = (piece.columns, piece.rows) if operand == "b" else (piece.rows, piece.columns)
        cells.append((major * size[0] + line, (minor * size[1] + place) * piece.bits // 8))
    rests = [offset - offsets[0] - place for offset, (_, place) in zip(offsets, cells, strict=True)]
    stride = next(
        (rest // line for rest, (line, _) in zip(rests, cells, strict=True) if line), None
    )
    if any(rest != line * (stride or 0) for rest, (line, _) in zip(rests, cells, strict=True)):
        return None
    run = (2 * piece.bits if operand == "c" else values[0].bits) // 8
    return _Loads(gemm, first, shape, bases[0], offsets[0], stride, run)


def _load(build: Builder, loads: _Loads, first: Node) -> Node | None:
    lanes: dict[Node, int] = {}
    rest = _without_lanes(build, loads.address, 1, lanes, exactly=False, depth=0)
    sources = {source for term in lanes for source in _lane_sources(term, 0) or ()}
    if rest is None or len(sources) != 1:
        return None
    (lane,) = sources
    bits = loads.address.bits
    given = [
        signed(sum(factor * _evaluate(term, number) for term, factor in lanes.items()), bits)
        for number in range(max(lane.most, 31) + 1)
    ]
    stride = given[4] - given[0]
    if loads.stride not in (None, stride) or abs(stride) >> 20:
        return None
    for period in (len(given), 32):
        between = (given[32] - given[0]) * (period < len(given)) if len(given) > 32 else 0
        if all(
            value - given[0]
            == at % period // 4 * stride + at % 4 * loads.run + at // period * between
            for at, value in enumerate(given)
        ):
            warp = build.resize(build.integer("ushr", lane, 5), bits)
            start = build.integer("add", rest, build.integer("mul", warp, between))
            start = build.integer("add", start, loads.offset + given[0])
            return _node(build, loads, first, start, stride, build.integer("and", lane, period - 1))
    return None


def _node(build: Builder, loads: _Loads, first: Node, start: Node, stride: int, lane: Node) -> Node:
    hints = first.op.form.partition("$T")[2].partition(">")[0].removeprefix(", ")
    name = ("load_tile" if stride else "load_row") + f"<{hints}>" * bool(hints)
    what = op(
        "load",
        f"{name}($D, $0, {f'{stride}, ' * bool(stride)}$1)",
        loads.shape.word,
        "u32" if start.bits == 32 else first.op.takes[0],
        NUMBER,
        results=loads.shape.size,
        reads=first.op.reads,
        result=loads.shape,
    )
    return build.node(what, [start, lane], first.bits)


def _lane_sources(node: Node, depth: int) -> set[Node] | None:
    """What a value follows from, if that is only the thread's index or its lane."""
    if node.op is CONSTANT:
        return set()
    if node.op.name == "symbol" and node.op.note in _LANES and not node.op.detail:
        return {node}
    if node.op.name not in PRIMITIVES or depth > _DEEPEST // 2:
        return None
    inner = [_lane_sources(each, depth + 1) for each in node.args]
    return None if None in inner else {source for each in inner for source in each or ()}


def _evaluate(node: Node, lane: int) -> int:
    if node.op.name not in PRIMITIVES:
        return node.value if node.op is CONSTANT else lane
    values = (_evaluate(each, lane) for each in node.args)
    return int(PRIMITIVES[node.op.name](node.args[0].bits, *values)) % (1 << node.bits)


def _without_lanes(
    build: Builder, node: Node, factor: int, lanes: dict[Node, int], exactly: bool, depth: int
) -> Node | None:
    """A sum less its terms that follow from the lane, which go to `lanes`; None for nothing.

    Under an extension a sum is taken apart only `exactly`, where it cannot wrap around.
    """
    if _lane_sources(node, 0):
        lanes[node] = lanes.get(node, 0) + factor
        return None
    name, product = node.op.name, split(node, "mul")
    most = product[0].most * product[1] if product else sum(each.most for each in node.args)
    if (
        depth > _DEEPEST
        or not (product or name in ("add", "zext"))
        or (exactly and most >> node.bits)
    ):
        return node
    inner = node.args[:1] if product else node.args
    factor *= product[1] if product else 1
    rests = [
        _without_lanes(build, x, factor, lanes, exactly or name == "zext", depth + 1) for x in inner
    ]
    if rests == inner:
        return node
    if not any(rests):
        return None
    first, *others = filter(None, rests)
    if name == "zext":
        return build.resize(first, node.bits)
    if product:
        return build.integer("mul", first, product[1])
    return build.integer("add", first, *others) if others else first
