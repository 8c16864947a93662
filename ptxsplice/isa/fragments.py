"""Which matrix element each lane holds in each of its registers.

A is m by k, B is k by n, C and D are m by n. Element 0 is a register's lowest bits. The ISA leaves
wmma's layouts open; those here are what sm_80 and later do, where a wmma is a few mma.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptxsplice.isa.layouts import Digit, Layout
from ptxsplice.isa.matrix import MatrixOp, Transfer
from ptxsplice.isa.types import TYPES
from ptxsplice.source import Unsupported

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Fragment:
    """One operand of a matrix instruction, as its threads hold it."""

    type: str
    bits: int  # that an element takes up in its register
    rows: int
    columns: int  # of a sparse A, only the stored half
    layout: Layout
    products: int = 1  # mma.m8n8k4 on f16 computes four, each on eight lanes

    @functools.cached_property
    def lanes(self) -> int:
        """32, or 128 for wgmma."""
        return self.layout.extents[0]

    @functools.cached_property
    def registers(self) -> int:
        """Per lane; 64-bit for f64, else 32-bit."""
        return self.layout.extents[1]

    @functools.cached_property
    def elements(self) -> int:
        """Per register."""
        return self.layout.extents[2]

    @property
    def copies(self) -> int:
        """How often each element is held: wmma repeats its f16 A and B in later registers."""
        held = self.lanes * self.registers * self.elements
        return held // (self.rows * self.columns * self.products)

    def position(self, lane: int, register: int, element: int = 0) -> tuple[int, int]:
        """The row and column of one element."""
        return self.layout.position(lane, register, element)

    def product(self, lane: int) -> int:
        """Which of the independent products a lane takes part in."""
        return lane // 4 % self.products

    def positions(self) -> Iterator[tuple[int, int]]:
        """Every position, by lane, then register, then element."""
        return itertools.starmap(self.position, itertools.product(*map(range, self.layout.extents)))

    @functools.cached_property
    def indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows and columns, each [lane, register, element]: `matrix[indices]` is the fragment."""
        import numpy as np

        table = np.zeros((2, self.lanes, self.registers, self.elements), np.intp)
        for axis, extent in enumerate(self.layout.extents):  # each index adds its own part
            alone = [self.position(*(n * (axis == a) for a in range(3))) for n in range(extent)]
            table += np.array(alone).T.reshape(2, *(extent if axis == a else 1 for a in range(3)))
        table.flags.writeable = False
        rows, columns = table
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
    bits = TYPES[element].bits
    if op.kind in ("f8f6f4", "mxf8f6f4"):
        bits = max(bits, 8)  # narrower types are padded to a byte
    depth = op.k // 2 if op.sparse and operand == "a" else op.k
    rows, columns = _extent(operand, op.m, op.n, depth)
    _check_fills_registers(op.shape, element, rows * columns, bits, op.threads)
    if op.family == "wgmma":  # each warp of a warpgroup holds sixteen rows
        layout = _tiled(operand, 16, columns, bits).repeated(lanes=(Digit(4, row=16),))
    else:
        layout = _tiled(operand, rows, columns, bits)
    return Fragment(element, bits, rows, columns, layout)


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


def _check_fills_registers(shape: str, element: str, count: int, bits: int, lanes: int) -> None:
    registers, rest = divmod(count * bits, lanes * max(bits, 32))
    if rest or not registers or bits == 6:
        raise Unsupported(
            f"PTX has no {shape} matrix instruction on {element}",
            hint="check the shape and the types of the opcode",
        )


def _tiled(operand: str, rows: int, columns: int, bits: int) -> Layout:
    """The layout of mma: a warp fills eight rows at a time, four lanes to a row."""
    elements = max(1, 32 // bits)
    if operand == "b":
        lane = Digit(4, row=elements), Digit(8, column=1)
        down = Digit(max(1, rows // (4 * elements)), row=4 * elements)
        return Layout.packed(
            lane, (Digit(elements, row=1), down, Digit(columns // 8, column=8)), elements
        )
    run = elements if operand == "a" else 2  # neighbouring columns that a lane holds
    held = (
        Digit(run, column=1),
        Digit(2 if rows > 8 else 1, row=8),
        Digit(max(1, columns // (4 * run)), column=4 * run),
        Digit(max(1, rows // 16), row=16),
    )
    return Layout.packed((Digit(4, column=run), Digit(8, row=1)), held, elements)


@functools.lru_cache(maxsize=1 << 8)
def _wmma(operand: str, m: int, n: int, k: int, element: str) -> Fragment:
    bits = TYPES[element].bits
    rows, columns = _extent(operand, m, n, k)
    _check_fills_registers(f"m{m}n{n}k{k}", element, rows * columns, bits, 32)
    if n > m and m == 8:  # computed as the transpose, m32n8, with A and B exchanged
        exchanged = {"a": "b", "b": "a"}.get(operand, operand)
        layout = _tiled(exchanged, columns, rows, bits).transposed()
    else:
        layout = _tiled(operand, rows, columns, bits)
    if element == "f16" and operand in ("a", "b"):
        layout = layout.repeated(registers=(Digit(8 // layout.extents[1]),))
    return Fragment(element, bits, rows, columns, layout)


def _quad_pairs(op: MatrixOp, operand: str, element: str) -> Fragment:
    """Volta's mma.m8n8k4: lanes 0-3 and 16-19 compute the first of four products."""
    down, across = Digit(4, row=1), Digit(4, column=1)
    low: tuple[Digit, ...]
    held: tuple[Digit, ...]
    if operand in ("a", "b"):
        by_row = (op.a_layout if operand == "a" else op.b_layout) == "row"
        low, held = ((down,), (across,)) if by_row else ((across,), (down,))
    elif element == "f16":
        low, held = (down,), (Digit(8, column=1),)
    else:
        low = Digit(2, row=1), Digit(2, column=2)
        held = Digit(2, column=1), Digit(2, row=2), Digit(2, column=4)
    high = Digit(2, column=4) if operand == "b" else Digit(2, row=4)
    bits = TYPES[element].bits
    layout = Layout.packed((*low, Digit(4), high), held, max(1, 32 // bits))
    return Fragment(element, bits, *_extent(operand, 8, 8, 4), layout, products=4)
