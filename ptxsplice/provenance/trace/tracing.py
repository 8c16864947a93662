"""Find the element that is asked for, and explain it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Module
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.numerics import formats
from ptxsplice.plan import Image, Plan, open_plan
from ptxsplice.provenance import cones
from ptxsplice.provenance.history import History
from ptxsplice.provenance.ideals import Ideals
from ptxsplice.provenance.names import Names, boxes_of
from ptxsplice.provenance.origins import kernel_with_phases
from ptxsplice.provenance.phases import PhaseMatrices, cluster_of, launches_of
from ptxsplice.provenance.trace.formulas import Formulas
from ptxsplice.provenance.trace.report import InputUse, Trace
from ptxsplice.provenance.trace.terms import Term, Terms
from ptxsplice.source import PtxspliceError, Unsupported, suggest
from ptxsplice.source.files import StrPath
from ptxsplice.source.heap import collector_paused

_ELEMENT = re.compile(r"\s*([^\[\]]+?)\s*\[((?:\s*-?\d{1,18}\s*,)*\s*-?\d{1,18}\s*)\]\s*")
_PHASE = re.compile(r"(P\d+)(?:\.([ABCD]))?", re.IGNORECASE)
_Found = tuple[Term, float, cones.Cone, str]  # the value, its ideal, its cone and its place


def trace(
    plan: Plan | StrPath,
    of: str,
    *,
    depth: int | None = None,
    open: Iterable[str] = (),
    terms: bool = False,
    block: int = 0,
    warp: int | None = None,
    visit: int = -1,
    entry: str | None = None,
    module: StrPath | Module | None = None,
    model: str | None = None,
    policy: str = "dataflow",
) -> Trace:
    """How one element was computed: `c[3,5]` of a buffer, `P2[3,5]` or `P2.A[3,5]` of a phase.

    A phase's element is that of one `block`, `warp` and `visit`: by default the first warp that
    reaches it, and its last visit. `depth` opens every formula down to a level, `open` those with
    some names, and `terms` lists each term of a sum.
    """
    opened, found = open_plan(plan, module), _ELEMENT.fullmatch(of)
    if found is None:
        raise PtxspliceError(f"{of!r} names no element", hint="write c[3,5], P2[3,5] or P2.A[3,5]")
    if depth is not None and depth < 1:
        raise PtxspliceError(f"a depth of {depth} would show nothing", hint="give 1 or more")
    name, index = found[1], [int(each) for each in found[2].split(",")]
    memories = {each.name: each for each in (*opened.memories, *opened.outputs)}
    phase = None if name in memories else _PHASE.fullmatch(name)
    if phase is None and name not in memories:
        raise PtxspliceError(f"the plan has no buffer {name}", hint=suggest(name, memories))
    if isinstance(memories.get(name), Image):
        raise Unsupported("values cannot be followed into an image", hint="trace a phase's element")
    if phase is None:
        index = _inside(name, index, memories[name].extents)
    with collector_paused(), np.errstate(all="ignore"):
        if phase is None:
            ideals = Ideals(History(opened, model))
            root, exact, cone, place = _in_buffer(ideals, name, index)
        else:
            matrices = PhaseMatrices(kernel_with_phases(opened, entry, policy), policy)
            ideals, name = Ideals(History(opened, model)), name.upper()
            if len(index) == 5:
                block, warp, visit, *index = index
            root, exact, cone, place = _in_phase(
                ideals, matrices, name, index, (block, warp, visit)
            )
        element, names = f"{name}[{','.join(map(str, index))}]", ideals.history.names
        wanted = [open] if isinstance(open, str) else open
        formulas = Formulas(Terms(ideals), names, terms).explain(element, root, depth, wanted)
    return Trace(
        element, root.value, root.type, exact, tuple(formulas), tuple(_inputs(names, cone)), place
    )


def _inside(name: str, index: list[int], shape: tuple[int, ...]) -> list[int]:
    """A single index counts through all the axes, and a negative one from the end."""
    if len(index) == 1 and -np.prod(shape) <= index[0] < np.prod(shape):
        return list(map(int, np.unravel_index(index[0] % np.prod(shape), shape or (1,))))
    if len(index) != len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=True)):
        message = f"{name} has the shape {list(shape)}, and no element {index}"
        raise PtxspliceError(message, hint="give one index for each axis, from 0")
    return [i % n for i, n in zip(index, shape, strict=True)]


def _number(bits: Array, type: str) -> float:
    convert = formats.to_float64 if formats.is_float(type) else formats.to_integer
    value: float = convert(bits, type).item()
    return value


def _in_buffer(ideals: Ideals, name: str, index: list[int]) -> _Found:
    history, launches = ideals.history, len(ideals.history.launches)
    named = history.names.by_name[name]
    address = named.address + named.item * int(np.ravel_multi_index(index, named.shape or (1,)))
    value = _number(history.bits(np.array([address]), named.item, launches), named.type)
    top = np.array([address + named.item - 1])
    for launch, ran in enumerate(history.launches):
        ideals.follow(launch, ran.spans.writers(top))
    exact = ideals.at(launches, top, np.array([float(value)]), named.type)[0].item()
    root = Terms(ideals).element(address, named.item, value, named.type, launches)
    exact = exact if formats.is_float(named.type) else value
    return root, exact, cones.cone_in_memory(ideals, address, named.item), ""


def _in_phase(
    ideals: Ideals,
    matrices: PhaseMatrices,
    name: str,
    index: list[int],
    place: tuple[int, int | None, int],
) -> _Found:
    (phase, _, role), (block, warp, visit) = name.partition("."), place
    if phase not in matrices.names:
        raise PtxspliceError(f"there is no phase {phase}", hint=suggest(phase, matrices.names))
    launch = list(launches_of(ideals.history, matrices.function))[-1]
    (evaluation,) = ideals.evaluations(launch, [cluster_of(ideals.history, launch, block)])
    matrix = matrices.matrix(evaluation.tape, phase, role.lower() or "d")
    if matrix.tiles:
        index[:] = _inside(name, index, matrix.shape[3:])
    reached = {}
    for tiles in matrix.tiles:
        blocks, warps, visits, rows, columns = np.broadcast_arrays(*tiles.places)
        own = (blocks == matrix.blocks.index(block)) & (rows == index[0]) & (columns == index[1])
        for spot in map(tuple, np.argwhere(own)):
            reached[int(warps[spot]), int(visits[spot])] = tiles, spot
    warp = min((w for w, _ in reached), default=0) if warp is None else warp
    count = sum(w == warp for w, _ in reached)
    if not -count <= visit < count:
        warps_text = ", ".join(map(str, sorted({w for w, _ in reached}))) or "none"
        raise PtxspliceError(
            f"warp {warp} of block {block} makes {count} visits to {name}{index}",
            hint=f"count visits from 0; the warps that reach it are {warps_text}",
        )
    tiles, spot = reached[warp, visit % count]
    operand = tiles.operand.taken(
        tiles.operand.tags.shape, tuple(np.array([each]) for each in spot)
    )
    (root,) = Terms(ideals).of(evaluation, operand)
    cone = cones.cone_of_operand(ideals, evaluation, operand, tiles.entry.instruction)
    unit = "warp" if matrix.shape[1] == evaluation.tape.block_warps else "warpgroup"
    where = f"block {block}, {unit} {warp}, visit {visit % count} of 0..{count - 1}"
    return root, evaluation.read(operand).ideal.item(), cone, where


def _inputs(names: Names, cone: cones.Cone) -> Iterator[InputUse]:
    for name, (named, numbers, _, _, uses, _) in cones.usages(names, cone.inputs).items():
        if load := cone.commonest(uses.loads):
            routes = (cone.instructions[each] for each in np.unique(uses.routes) if each >= 0)
            through = tuple(dict.fromkeys(each.operation.name for each in routes))
            boxes = tuple(boxes_of(numbers, named.shape))
            yield InputUse(name, boxes, numbers.size, load.line, source_line(load), through)
