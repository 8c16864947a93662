"""Which matrix element each lane holds in each of its registers.

A is m by k, B is k by n, C and D are m by n. Element 0 is a register's lowest bits. The ISA leaves
wmma's layouts open; those here are what sm_80 and later do, where a wmma is a few mma.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ptxsplice.isa.matrix import ELEMENT_BITS, MatrixOp, Transfer
from ptxsplice.source import Unsupported

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# (lane, index among all of the lane's elements) -> (row, column)
_Place = Callable[[int, int], tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Fragment:
    """One operand of a matrix instruction, as its threads hold it."""

    type: str
    bits: int  # that an element takes up in its register
    rows: int
    columns: int  # of a sparse A, only the stored half
    registers: int  # per lane; 64-bit for f64, else 32-bit
    _place: _Place = field(repr=False)
    lanes: int = 32  # 128 for wgmma
    products: int = 1  # mma.m8n8k4 on f16 computes four, each on eight lanes

    @property
    def elements(self) -> int:
        """Per register."""
        return max(1, 32 // self.bits)

    @property
    def copies(self) -> int:
        """How often each element is held: wmma repeats its f16 A and B in later registers."""
        held = self.lanes * self.registers * self.elements
        return held // (self.rows * self.columns * self.products)

    def position(self, lane: int, register: int, element: int = 0) -> tuple[int, int]:
        """The row and column of one element."""
        return self._place(lane, register * self.elements + element)

    def product(self, lane: int) -> int:
        """Which of the independent products a lane takes part in."""
        return lane // 4 % self.products

    def positions(self) -> Iterator[tuple[int, int]]:
        """Every position, by lane, then register, then element."""
        count = self.registers * self.elements
        return (self._place(lane, index) for lane in range(self.lanes) for index in range(count))

    @functools.cached_property
    def indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows and columns, each [lane, register, element]: `matrix[indices]` is the fragment."""
        import numpy as np

        table = np.array(list(self.positions()), np.intp).T.copy()
        table.flags.writeable = False
        rows, columns = table.reshape(2, self.lanes, self.registers, self.elements)
        return rows, columns


@functools.lru_cache(maxsize=1 << 12)
def fragment(op: MatrixOp, operand: str) -> Fragment:
    """The layout of operand a, b, c or d. One that no registers hold is Unsupported."""
    if op.family == "tcgen05" or (op.family == "wgmma" and operand == "b"):
        raise Unsupported(
            f"{op.family} keeps its {operand.upper()} operand in memory, not in registers",
            hint="choose an operand that is held in registers",
        )
    element = {"a": op.a_type, "b": op.b_type, "c": op.c_type, "d": op.d_type}[operand]
    if op.family == "wmma":
        return _wmma(operand, op.m, op.n, op.k, element)
    if (op.shape, op.a_type) == ("m8n8k4", "f16"):
        return _quad_pairs(op, operand, element)
    bits = ELEMENT_BITS[element]
    if op.kind in ("f8f6f4", "mxf8f6f4"):
        bits = max(bits, 8)  # narrower types are padded to a byte
    depth = op.k // 2 if op.sparse and operand == "a" else op.k
    rows, columns = _extent(operand, op.m, op.n, depth)
    if op.family == "wgmma":
        place = _by_warp(_tiled(operand, 16, columns, bits))
    else:
        place = _tiled(operand, rows, columns, bits)
    registers = _register_count(op.shape, element, rows * columns, bits, op.threads)
    return Fragment(element, bits, rows, columns, registers, place, op.threads)


def transfer_fragment(transfer: Transfer) -> Fragment:
    """The layout of what a `wmma.load` or `wmma.store` moves."""
    return _wmma(transfer.operand, transfer.m, transfer.n, transfer.k, transfer.type)


def sparse_chunk(op: MatrixOp) -> int:
    """How many neighbouring columns of a sparse A four bits of metadata describe."""
    bits = fragment(op, "a").bits
    return {32: 2, 4: 8}.get(bits, 4)


def metadata_position(op: MatrixOp, row: int, chunk: int, selector: int) -> tuple[int, int]:
    """The lane and the lowest bit of the four that describe a chunk of a row of a sparse A."""
    warp, lower, group = row // 16, row // 8 % 2, row % 8
    suppliers = op.k // sparse_chunk(op) // 4  # lanes of each four whose metadata counts
    first = 32 * warp + 4 * group + suppliers * selector
    if fragment(op, "a").bits >= 16:
        return first + chunk // 4, 16 * lower + 4 * (chunk % 4)
    return first + 2 * (chunk // 8) + lower, 4 * (chunk % 8)


def _extent(operand: str, m: int, n: int, k: int) -> tuple[int, int]:
    return {"a": (m, k), "b": (k, n)}.get(operand, (m, n))


def _register_count(shape: str, element: str, count: int, bits: int, lanes: int) -> int:
    registers, rest = divmod(count * bits, lanes * max(bits, 32))
    if rest or not registers or bits == 6:
        raise Unsupported(
            f"PTX has no {shape} matrix instruction on {element}",
            hint="check the shape and the types of the opcode",
        )
    return registers


def _tiled(operand: str, rows: int, columns: int, bits: int) -> _Place:
    """The layout of mma: a warp fills eight rows at a time, four lanes to a row."""
    per_register = max(1, 32 // bits)
    if operand == "b":
        across = max(1, rows // (4 * per_register))

        def place_b(lane: int, index: int) -> tuple[int, int]:
            register, element = divmod(index, per_register)
            tile, step = divmod(register, across)
            return (4 * step + lane % 4) * per_register + element, 8 * tile + lane // 4

        return place_b

    run = per_register if operand == "a" else 2  # neighbouring columns that a lane holds
    halves = 2 if rows > 8 else 1
    across = max(1, columns // (4 * run))

    def place(lane: int, index: int) -> tuple[int, int]:
        piece, element = divmod(index, run)
        piece, half = divmod(piece, halves)
        tile, step = divmod(piece, across)
        return 16 * tile + 8 * half + lane // 4, (4 * step + lane % 4) * run + element

    return place


def _by_warp(within_warp: _Place) -> _Place:
    """Each warp of a warpgroup holds sixteen rows."""

    def place(lane: int, index: int) -> tuple[int, int]:
        row, column = within_warp(lane % 32, index)
        return 16 * (lane // 32) + row, column

    return place


@functools.lru_cache(maxsize=1 << 8)
def _wmma(operand: str, m: int, n: int, k: int, element: str) -> Fragment:
    bits = ELEMENT_BITS[element]
    rows, columns = _extent(operand, m, n, k)
    distinct = _register_count(f"m{m}n{n}k{k}", element, rows * columns, bits, 32)
    held = distinct * max(1, 32 // bits)
    transposed = n > m and m == 8  # computed as the transpose, m32n8, with A and B exchanged
    if transposed:
        tiled = _tiled({"a": "b", "b": "a"}.get(operand, operand), columns, rows, bits)
    else:
        tiled = _tiled(operand, rows, columns, bits)

    def place(lane: int, index: int) -> tuple[int, int]:
        row, column = tiled(lane, index % held)
        return (column, row) if transposed else (row, column)

    registers = 8 if element == "f16" and operand in ("a", "b") else distinct
    return Fragment(element, bits, rows, columns, registers, place)


def _quad_pairs(op: MatrixOp, operand: str, element: str) -> Fragment:
    """Volta's mma.m8n8k4: lanes 0-3 and 16-19 compute the first of four products."""

    def place(lane: int, index: int) -> tuple[int, int]:
        low, high = lane % 4, lane // 16 * 4
        if operand == "a":
            return (high + low, index) if op.a_layout == "row" else (high + index, low)
        if operand == "b":
            return (low, high + index) if op.b_layout == "row" else (index, high + low)
        if element == "f16":
            return high + low, index
        return high + (lane & 1) + (index & 2), (index & 5) + (lane & 2)

    bits = ELEMENT_BITS[element]
    rows, columns = _extent(operand, 8, 8, 4)
    return Fragment(element, bits, rows, columns, rows * columns * bits // 256, place, products=4)
