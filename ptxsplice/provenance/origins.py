"""For each element of a phase's operands: the element of a buffer or a phase behind it.

An operand that was computed has the origin of the value that went through the computation, and not
that of what was spread over it, such as a row's maximum, a bias or a scale.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice import ir
from ptxsplice.dump import names as site_names
from ptxsplice.dump.origins import CONSTANT, NOT_REACHED, SEVERAL, Origins, Source
from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Function
from ptxsplice.numerics import formats
from ptxsplice.plan import Plan, open_plan
from ptxsplice.probes.blocks import choose_blocks
from ptxsplice.provenance.exact import Evaluation
from ptxsplice.provenance.history import History
from ptxsplice.provenance.phases import Matrix, PhaseMatrices, cluster_of, launches_of
from ptxsplice.provenance.tape import Entry, Operand, Tape, is_loaded
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.source.files import StrPath
from ptxsplice.source.heap import collector_paused

_REDUCING = ("add", "fma", "max", "min")
_NOTHING, _MANY = -1, -2  # as `_Trail.place`


class _Trail(NamedTuple):
    """Of some values."""

    source: Array  # later ones outrank earlier ones; -1 for none
    place: Array  # in a buffer its offset; of a phase, [block, warp, visit, row, column] as one
    reducing: Array  # it is a running sum or maximum
    computed: Array


class _Trails:
    """Those of every node of a tape."""

    def __init__(self, history: History, tape: Tape, phases: PhaseMatrices) -> None:
        self._tape, self._names = tape, history.names
        # Of two buffers, the larger holds the data, and the other its scales.
        self._buffers = sorted(history.names.all, key=lambda each: each.end - each.address)
        self._ranks = np.array([*map(self._buffers.index, history.names.all), -1])
        self.results = {name: phases.matrix(tape, name, "d") for name in phases.names}
        count, self._blank = tape.count, Evaluation(tape, None).blank
        self._nodes = _Trail(
            np.full(count, -1, np.int16),
            np.full(count, _NOTHING),
            *(np.zeros(count, bool) for _ in range(2)),
        )
        for entry in (each for each in tape.entries if each.operator == "product"):
            self._nodes.place[entry.nodes] = _MANY
        for number, matrix in enumerate(self.results.values(), len(self._buffers)):
            for _, operand, (_, *index) in matrix.tiles:
                self._nodes.source[operand.nodes] = number
                self._nodes.place[operand.nodes] = _packed(*index)
        for entry in (each for each in tape.entries if each.operator != "product"):
            self._follow(entry)

    @property
    def buffers(self) -> list[Source]:
        return [Source(each.name, each.shape, each.item) for each in self._buffers]

    def of(self, operand: Operand) -> _Trail:
        trail = _Trail(*(column[operand.nodes] for column in self._nodes))
        if (loaded := is_loaded(operand.tags)).any():
            sizes = np.broadcast_to(operand.sizes, loaded.shape)[loaded].astype(np.int64)
            addresses = self._tape.addresses(operand.tags[loaded]) - (sizes - 1)
            ranks = self._ranks[self._names.owners(addresses)]
            starts = np.array([each.address for each in self._buffers])[ranks]
            trail.source[loaded] = ranks
            trail.place[loaded] = np.where(ranks < 0, _MANY, addresses - starts)
        return trail

    def _follow(self, entry: Entry) -> None:
        operands = entry.operands
        if entry.operator == "select":
            first, second, predicate = operands
            sides = zip(self.of(first), self.of(second), strict=True)
            trail = _Trail(*(np.where(predicate.bits != 0, a, b) for a, b in sides))
        elif not operands:
            return
        else:
            trail = self.of(operands[0])
            for index, operand in enumerate(operands[1:]):
                sums = entry.operator in _REDUCING and (entry.operator, index) != ("fma", 0)
                trail = _joined(trail, self.of(operand), sums, len(self._buffers))
            reducing = trail.reducing & (entry.operator in (*_REDUCING, "cvt"))
            trail = trail._replace(reducing=reducing, computed=np.array(True))
        for column, items in zip(self._nodes, trail, strict=True):
            column[entry.nodes] = items
        blank = self._blank[entry.nodes]
        self._nodes.source[entry.nodes][blank], self._nodes.place[entry.nodes][blank] = -1, _NOTHING


def _joined(x: _Trail, y: _Trail, sums: bool, buffers: int) -> _Trail:
    rivals = (
        (x.source == y.source)
        & (x.place != y.place)
        & (x.place != _NOTHING)
        & (y.place != _NOTHING)
    )
    second = (y.source > x.source) | (x.place == _NOTHING) | (rivals & (x.place == _MANY))
    # One phase's element, scaled by what many of another's gave, is still that element.
    scales = ~(sums & (x.reducing | y.reducing))
    second |= scales & (x.place == _MANY) & (y.place >= 0) & (y.source >= buffers)
    second &= ~(scales & (y.place == _MANY) & (x.place >= 0) & (x.source >= buffers))
    source, place = np.where(second, y.source, x.source), np.where(second, y.place, x.place)
    several = rivals & (((x.place >= 0) & (y.place >= 0)) | (sums & (x.reducing | y.reducing)))
    place = np.where(several, _MANY, place)
    return _Trail(source, place, (place == _MANY) & sums, x.computed)


def _packed(warp: Array, visit: Array, row: Array, column: Array) -> Array:
    """One number, which does not depend on how many visits there turn out to be."""
    return np.asarray(((visit << 8 | warp) << 16 | row) << 16 | column)


def operand_origins(
    plan: Plan | StrPath,
    phases: str | Iterable[str] | None = None,
    *,
    operands: str = "ABC",
    blocks: str | int | Iterable[int] = 0,
    entry: str | None = None,
    module: StrPath | ir.Module | None = None,
    model: str | None = None,
    policy: str = "dataflow",
) -> dict[str, Origins]:
    """Where each element of some phases' operands came from, by names such as `P3.B`."""
    opened = open_plan(plan, module)
    function = kernel_with_phases(opened, entry, policy)
    chosen = site_names.select(PhaseMatrices(function, policy).names, phases or "all")
    total = max(math.prod(each.grid) for each in opened.launches if opened.entry(each) is function)
    wanted = choose_blocks([blocks] if isinstance(blocks, int) else blocks, total)
    return origins_in(History(opened, model), function, list(chosen), operands, wanted, policy)


def kernel_with_phases(plan: Plan, entry: str | None, policy: str) -> Function:
    launched = list(dict.fromkeys(map(plan.entry, plan.launches)))
    if entry is not None:
        function = ir.select_function(plan.open_module(), entry)
        launched = [each for each in launched if each is function]
    found = [each for each in launched if PhaseMatrices(each, policy).names]
    if not found:
        message = f"no kernel that {plan.name} launches{f' as {entry}' * bool(entry)} has a phase"
        raise PtxspliceError(message, hint="`ptxsplice phases` lists them")
    if len(found) > 1:
        message = f"several kernels have phases: {', '.join(each.name for each in found)}"
        raise PtxspliceError(message, hint="say whose are meant with --entry")
    return found[0]


def origins_in(
    history: History,
    function: Function,
    phases: Sequence[str],
    operands: str,
    blocks: Sequence[int] | None,
    policy: str,
) -> dict[str, Origins]:
    """Of the function's last launch."""
    roles = sorted(set(operands.upper()) - set(", "))
    if not roles or not set(roles) <= set("ABC"):
        raise PtxspliceError(f"{operands!r} names no operands", hint="write some of ABC")
    matrices, launches = PhaseMatrices(function, policy), list(launches_of(history, function))
    if not launches or not set(phases) <= set(matrices.names):
        message = f"origins are known only for a kernel's own mma, and {function.name} calls others"
        raise Unsupported(message, hint="ask for them in the original, or cut with --inline")
    blocks = list(blocks or [0])
    clusters = sorted({cluster_of(history, launches[-1], block) for block in blocks})
    parts: dict[str, dict[int, list[Array]]] = {f"{p}.{r}": {} for p in phases for r in roles}
    types, shapes = {}, dict.fromkeys(matrices.names, (0, 0, 0, 0))
    with collector_paused():
        for tape in history.tapes(launches[-1], clusters):
            trails = _Trails(history, tape, matrices)
            for name, result in trails.results.items():
                shapes[name] = tuple(map(max, shapes[name], result.shape[1:]))  # type: ignore[assignment]
            for name, by_block in parts.items():
                matrix = matrices.matrix(tape, name[:-2], name[-1].lower())
                if matrix.tiles:
                    types[name] = matrix.tiles[0].operand.type
                arrays = _arrays(trails, matrix)
                for row, block in enumerate(matrix.blocks):
                    by_block[block] = [each[row] for each in arrays]
    sources = [*trails.buffers, *(Source(name, shape, 0) for name, shape in shapes.items())]
    return {
        name: _origins(blocks, [by_block[block] for block in blocks], types[name], sources)
        for name, by_block in parts.items()
        if name in types
    }


def _arrays(trails: _Trails, matrix: Matrix) -> list[Array]:
    """Bits, sources, places, and whether each was computed."""
    arrays: list[Array] = [
        np.zeros(matrix.shape, kind) for kind in (np.uint64, np.int16, int, bool)
    ]
    arrays[1][...] = NOT_REACHED
    for _, operand, index in matrix.tiles:
        trail = trails.of(operand)
        source = np.where(
            trail.place < 0, np.where(trail.place == _MANY, SEVERAL, CONSTANT), trail.source
        )
        for array, items in zip(
            arrays, (operand.bits, source, trail.place, trail.computed), strict=True
        ):
            array[index] = items
    return arrays


def _origins(
    blocks: Sequence[int], parts: Sequence[list[Array]], type: str, sources: Sequence[Source]
) -> Origins:
    shape = np.max([part[0].shape for part in parts], axis=0)
    bits, source, places, computed = (
        np.stack([np.pad(a, [(0, n) for n in shape - a.shape], constant_values=fill) for a in each])
        for each, fill in zip(zip(*parts, strict=True), (0, NOT_REACHED, 0, False), strict=True)
    )
    used, numbers = np.unique(source[source >= 0]).tolist(), source.copy()
    offsets = np.where(source >= 0, places, -1)
    for number, old in enumerate(used):
        own = source == old
        numbers[own] = number
        if not sources[old].item:
            held = places[own]
            index = held >> 32 & 255, held >> 40, held >> 16 & 0xFFFF, held & 0xFFFF
            offsets[own] = np.ravel_multi_index(index, sources[old].shape)
    kept = tuple(sources[old] for old in used)
    return Origins(
        tuple(blocks), type, kept, bits.astype(formats.storage(type)), numbers, offsets, computed
    )
