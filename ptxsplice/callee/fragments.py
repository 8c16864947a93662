"""A phase's operands as C++ types, each with its map from lanes and registers to the matrix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ptxsplice.analysis.phases import Phase, op_of
from ptxsplice.callee.maps import expression
from ptxsplice.ir.model import Instruction, Vector
from ptxsplice.isa import TYPES
from ptxsplice.isa.fragments import Fragment, fragment
from ptxsplice.probes.phase_map import PhaseMap
from ptxsplice.rewrite.interface import Place

_DECODED = ("f16", "bf16", "tf32", "e4m3", "e5m2", "f32", "f64", "s32")
_WORDS = {"f32": "float", "f64": "double", "s32": "int"}


class FragmentType(NamedTuple):
    name: str
    element: str  # a type of the header's prelude
    word: str  # the C++ type of a register
    registers: int
    text: str
    extents: tuple[tuple[str, int], ...] = ()  # of the matrix or tile that the maps lead into
    maps: tuple[tuple[str, str], ...] = ()  # name, and expression in `lane`, `reg` and `element`


class Probed(NamedTuple):
    kind: FragmentType
    order: list[int]  # its registers, as a dump lists them


class _Cell(NamedTuple):
    """A register's place: its tile's first element in the whole matrix, and its number there."""

    row: int
    column: int
    position: int


def accumulator_places(phase: Phase) -> list[Place]:
    """In the order of the phase's accumulators, which is that of a dump."""
    return [
        Place(phase, "d", chain.final, position)
        for chain in phase.chains
        for position in range(len(chain.registers))
    ]


def whole_operand(phase: Phase, mapped: PhaseMap, operand: str) -> Probed | None:
    """All of A, B or C, in the order that the phase reads it; None if it is not in registers."""
    held = {mma: mma.operands[getattr(op_of(mma), operand)] for mma in phase.mma}
    sizes = {mma: len(each.items) for mma, each in held.items() if isinstance(each, Vector)}
    if len(sizes) < len(held):
        return None

    def places(instructions: Iterable[Instruction]) -> list[Place]:
        return [Place(phase, operand, mma, n) for mma in instructions for n in range(sizes[mma])]

    dumped = places(phase.mma[each[0] - mapped.first] for each in mapped.taps(operand).values())
    read = dict.fromkeys(_cell(place) or place for place in places(phase.mma))
    rank = {cell: number for number, cell in enumerate(read)}
    ordered = sorted(dumped, key=lambda place: rank[_cell(place) or place])
    kind = fragment_type(f"{phase.name}_{operand.upper()}", [[place] for place in ordered])
    register = {place: number for number, place in enumerate(ordered)}
    return Probed(kind, [register[place] for place in dumped]) if kind else None


def fragment_type(name: str, registers: Sequence[Sequence[Place]]) -> FragmentType | None:
    """The type of registers of one operand, each with its places; None if their types differ."""
    held, (phase, operand, *_) = _layout(registers[0][0]), registers[0][0]
    if any(_layout(places[0]).type != held.type for places in registers):
        return None
    text = f"{operand.upper()} of {phase.name}, {held.type}"
    if held.lanes > 32:
        text += f", across a warpgroup's {held.lanes} lanes"
    plain = FragmentType(name, _element(held), _WORDS.get(held.type, "u32"), len(registers), text)
    if held.products > 1:
        return plain
    return _in_matrix(plain, registers) or _in_tiles(plain, registers)


def _in_matrix(plain: FragmentType, registers: Sequence[Sequence[Place]]) -> FragmentType | None:
    """Maps into the whole operand, if each register has its one place there."""
    phase, operand, *_ = registers[0][0]
    cells = [[_cell(place) for place in places] for places in registers]
    repeated = any(len(set(places)) > 1 for places in cells)
    firsts = [places[0] for places in cells if places[0]]
    if len(firsts) < len(cells) or (repeated and operand != "c"):
        return None
    m, n, k = phase.m or 0, phase.n or 0, phase.k or 0
    rows, columns = {"a": (m, k // 2 if phase.op.sparse else k), "b": (k, n)}.get(operand, (m, n))
    note = "; a register that seeds several places is mapped to its first" * repeated
    return plain._replace(
        text=f"{plain.text}, {rows} x {columns}{note}",
        extents=(("rows", rows), ("columns", columns)),
        maps=tuple(_maps("", registers, firsts)),
    )


def _in_tiles(plain: FragmentType, registers: Sequence[Sequence[Place]]) -> FragmentType:
    """Maps into the operand of each register's first mma, and the number of that tile."""
    firsts = [places[0] for places in registers]
    numbers = {mma: n for n, mma in enumerate(dict.fromkeys(place.mma for place in firsts))}
    tile = expression([numbers[place.mma] for place in firsts])
    cells = [_Cell(0, 0, place.position) for place in firsts]
    return plain._replace(
        text=f"{plain.text}, as {len(numbers)} tiles that have no place in one matrix",
        extents=(("tiles", len(numbers)),),
        maps=(("tile", tile), *_maps("tile_", registers, cells)),
    )


def _maps(
    prefix: str, registers: Sequence[Sequence[Place]], cells: Sequence[_Cell]
) -> Iterator[tuple[str, str]]:
    layouts = [_layout(places[0]).layout for places in registers]
    tile = layouts[0]
    if all((each.lane, each.element) == (tile.lane, tile.element) for each in layouts):
        for axis, name in enumerate(("row", "column")):
            pairs = zip(cells, layouts, strict=True)
            offsets = [cell[axis] + each.position(0, cell.position)[axis] for cell, each in pairs]
            yield prefix + name, expression(offsets, tile, name)


def _layout(place: Place) -> Fragment:
    return fragment(op_of(place.mma), place.operand)


def _element(held: Fragment) -> str:
    if held.type in _DECODED and held.bits == TYPES[held.type].bits:
        return held.type
    return f"integer<{held.bits}, {'true' if held.type in ('s8', 's4') else 'false'}>"


def _cell(place: Place) -> _Cell | None:
    chain = next((chain for chain in place.phase.chains if place.mma in chain.steps), None)
    if chain is None or chain.row is None or chain.column is None:
        return None
    held = _layout(place)
    row, column = chain.row * held.rows, chain.column * held.columns
    if place.operand in "ab":
        earlier = [fragment(op_of(mma), place.operand) for mma in chain.steps]
        del earlier[chain.steps.index(place.mma) :]
        if place.operand == "a":
            column = sum(step.columns for step in earlier)
        else:
            row = sum(step.rows for step in earlier)
    return _Cell(row, column, place.position)
