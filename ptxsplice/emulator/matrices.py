"""Between a warp's fragment registers and whole matrices, [block, warp, row, column]."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.native.product_shape import Storage
from ptxsplice.emulator.values import Array, Partial, Value
from ptxsplice.isa.fragments import Fragment
from ptxsplice.numerics import formats

# Stand-ins by width, for elements that are padded to more bits than their type has.
_CONTAINERS = {1: "b1", 4: "u4", 8: "u8", 16: "u16", 32: "u32", 64: "u64"}


def elements(words: Array, bits: int) -> Array:
    """The last axis split into elements of so many bits, the lowest first."""
    if bits >= 8:
        return np.ascontiguousarray(words).view(f"u{bits // 8}")
    return formats.unpack(words, _CONTAINERS[bits]).reshape(*words.shape[:-1], -1)


def words(items: Array, bits: int) -> Array:
    """The inverse of `elements`, into 32-bit words; 64-bit elements stay as they are."""
    if bits >= 8:
        return np.ascontiguousarray(items).view(f"u{max(bits, 32) // 8}")
    return formats.pack(items.reshape(*items.shape[:-1], -1, 32 // bits), _CONTAINERS[bits])


class Layout:
    """One warp's share of a fragment: for wgmma sixteen rows; for m8n8k4, four matrices."""

    def __init__(self, fragment: Fragment) -> None:
        self.bits, self.registers = fragment.bits, fragment.registers
        self.type = fragment.type if fragment.type in ("f32", "f64") else "b32"  # of a register
        rows, columns = (index[:32].swapaxes(0, 1) for index in fragment.indices)
        self.shape = (fragment.rows * 32 // fragment.lanes, fragment.columns)
        products = np.array([fragment.product(lane) for lane in range(32)])[:, None]
        self._products = (fragment.products,) if fragment.products > 1 else ()
        # Whole registers are moved where their elements are neighbours in a row or a column.
        self._by_columns = fragment.elements > 1 and bool((columns == columns[..., :1]).all())
        if self._by_columns:
            places = (products * self.shape[1] + columns) * self.shape[0] + rows
        else:
            places = (products * self.shape[0] + rows) * self.shape[1] + columns
        assert (places == places[..., :1] + np.arange(fragment.elements)).all()
        self._word_of = places[..., 0] // fragment.elements  # [register, lane]
        self._holder = np.unique(self._word_of, return_index=True)[1]
        self.distinct = len(self._holder) // 32  # any further registers repeat these

    def storage(self, by_columns: bool) -> Storage | None:
        """Where the matrix's words lie; None unless each holds neighbours in the given way."""
        columns = self.shape[1]
        per_word = 32 // self.bits
        if self._products or not per_word or (per_word > 1 and self._by_columns != by_columns):
            return None
        places = self._holder.reshape(columns, -1).T if self._by_columns else self._holder
        return Storage(tuple(places.reshape(-1).tolist()))

    def matrix(self, registers: Sequence[Value]) -> Value:
        return values.moved(self._matrix, *registers[: self.distinct])

    def fragment(self, matrix: Value) -> list[Value]:
        if not isinstance(matrix, Partial):
            return list(self._fragment(matrix))
        pairs = zip(self._fragment(matrix.bits), self._fragment(matrix.holes), strict=True)
        return [values.with_holes(bits, holes, matrix.origins) for bits, holes in pairs]

    def _matrix(self, *registers: Array) -> Array:
        lead = np.broadcast_shapes(*{register.shape[:2] for register in registers})
        held = np.empty((*lead, len(registers), 32), registers[0].dtype)
        for index, register in enumerate(registers):
            held[:, :, index] = register
        items = elements(held.reshape(*lead, -1).take(self._holder, axis=2), self.bits)
        if self._by_columns:
            return items.reshape(*lead, *self._products, *self.shape[::-1]).swapaxes(-1, -2)
        return items.reshape(*lead, *self._products, *self.shape)

    def _fragment(self, matrix: Array) -> list[Array]:
        ordered = matrix.swapaxes(-1, -2) if self._by_columns else matrix
        held = words(ordered.reshape(*matrix.shape[:2], -1), self.bits)
        return [held.take(lanes, axis=2) for lanes in self._word_of]


@functools.lru_cache(maxsize=256)
def layout(fragment: Fragment) -> Layout:
    return Layout(fragment)


def product(unit: Callable[..., Array], a: Value, b: Value, c: Value, *more: Array) -> Value:
    """A x B + C, by the arithmetic of a unit."""
    return with_doubts(unit(*map(values.bits_of, (a, b, c)), *more), a, b, c)


def with_doubts(d: Array, a: Value, b: Value, c: Value) -> Value:
    """An undefined element spoils its row of A, its column of B or its place in C."""
    doubtful = np.zeros((1,) * d.ndim, bool)
    for operand, axes in ((a, (-1,)), (b, (-2,)), (c, ())):
        if isinstance(operand, Partial):
            doubtful = doubtful | operand.holes.any(axis=axes, keepdims=True)
    if not doubtful.any():
        return d
    holes = np.broadcast_to(values.filled(doubtful, d.dtype), (*doubtful.shape[:2], *d.shape[2:]))
    return Partial(d, holes, values.origins_of((a, b, c)))
