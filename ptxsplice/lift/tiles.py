"""The support header's tile types, for the operands of a matrix instruction."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice import isa
from ptxsplice.isa.fragments import fragment
from ptxsplice.isa.matrix import MatrixOp
from ptxsplice.lift.graph import Shape

ELEMENTS = {name: name for name in ("f64", "f32", "tf32", "s32", "f16", "bf16", "e4m3", "e5m2")}
ELEMENTS |= {"s8": "signed8", "u8": "unsigned8", "s4": "signed4", "u4": "unsigned4"}
_WORDS = {"f64": "double", "f32": "float", "tf32": "float", "f16": "f16x2", "bf16": "bf16x2"}


class Product(NamedTuple):
    """What the nodes of one gemm have in common."""

    unit: MatrixOp
    phase: str
    across: int = 1  # pieces in a row of the result
    steps: int = 1  # of k


def word_of(element: str) -> str:
    return _WORDS.get(element, "u32")


def has_tiles(unit: MatrixOp) -> bool:
    """Whether the header's `gemm` can be made of this instruction."""
    types = {unit.a_type, unit.b_type, unit.d_type}
    plain = not (unit.sparse or unit.kind or unit.block_scale) and unit.rounding in (None, "rn")
    known = types <= ELEMENTS.keys() and unit.c_type == unit.d_type
    return plain and known and unit.family in ("mma", "wmma") and fragment(unit, "d").products == 1


def tile_name(operand: str, element: str, rows: int, columns: int, unit: str = "") -> str:
    arguments = ", ".join(filter(None, (ELEMENTS[element], str(rows), str(columns), unit)))
    return f"Tile{operand.upper()}<{arguments}>"


def tile(unit: MatrixOp, operand: str, down: int, across: int, role: str = "") -> Shape:
    """The type of operand a, b or c, of so many pieces."""
    piece = fragment(unit, operand)
    rows, columns = down * piece.rows, across * piece.columns
    name = tile_name(operand, piece.type, rows, columns, _unit_name(unit, operand, piece.type))
    return Shape(name, word_of(piece.type), down * across * piece.registers, role)


def _unit_name(unit: MatrixOp, operand: str, element: str) -> str:
    """Empty where the header's usual unit for the element does. Only A's unit is executed."""
    bits = isa.TYPES[element].bits
    sizes = f"{unit.m}, {unit.n}, {unit.k}"
    saturation = ", satfinite" * (unit.satfinite and operand == "a")
    if unit.family == "wmma":
        layouts = f", {unit.a_layout}, {unit.b_layout}"
        usual = operand != "a" or (layouts == ", row, col" and not saturation)
        return f"Wmma<{sizes}{'' if usual else layouts}{saturation}>"
    usual = unit.m == (8 if bits == 64 else 16) and (operand == "c" or unit.k == 256 // bits)
    return "" if usual and not saturation else f"Mma<{sizes}{saturation}>"
