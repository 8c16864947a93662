"""Runs matrix instructions as machine code, where that is possible and pays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptxsplice.emulator.native import jit
from ptxsplice.emulator.native.product_shape import Product
from ptxsplice.emulator.values import EVERY, Array

# Work is counted in products on NumPy's route, of some 3 ns each.
_CALL = 150_000
Operands = tuple[Sequence[Array], Sequence[Array], Sequence[Array]]  # the arrays of A, B and C


class NativeProduct:
    def __init__(self, product: Product) -> None:
        self.size = product.m * product.n * product.k
        self._product = product
        self._function: int | None = None
        self._tried = False

    def expect(self, work: int) -> bool:
        """Count work that is to come, and say whether there is code to do it."""
        if not self._tried and jit.pays(work):
            from ptxsplice.emulator.native import product_code

            self._tried, self._function = True, jit.compiled(product_code.assembly(self._product))
        return self._function is not None

    def wanted(self, warps: int) -> bool:
        """Whether to call it for an instruction of so many warps."""
        return self._function is not None or self.expect(_CALL + warps * self.size)

    def __call__(self, products: Sequence[Operands], active: Array) -> list[Array] | None:
        """The registers of each product's D in turn; None if an operand is not ordinary.

        Arrays are [block, warp, word]. Only the warps that are `active` are computed.
        """
        assert self._function is not None
        product, rows = self._product, {}
        storages = product.a, product.b, product.c
        blocks = warps = 1
        for operands in products:
            for arrays, storage in zip(operands, storages, strict=True):
                for array in arrays:
                    if id(array) not in rows:
                        rows[id(array)] = _row(array, storage.length)
                        blocks, warps = max(blocks, len(array)), max(warps, array.shape[1])
        count = product.c.arrays
        allocate = np.empty if active is EVERY else np.zeros
        d = allocate((len(products) * count, blocks, warps, 32), np.uint32)
        if spare := tuple(axis for axis in (0, 1) if active.shape[axis] > d.shape[axis + 1]):
            active = np.asarray(active.any(axis=spare, keepdims=True))
        flags, start = _row(active, 1), jit.address(d)
        words = [len(products), blocks, warps, *flags[:3]]
        for number, operands in enumerate(products):
            for arrays in operands:
                for array in arrays:
                    words += rows[id(array)][:3]
            for register in range(number * count, (number + 1) * count):
                words += start + register * d.strides[0], *d.strides[1:3]
        return list(d) if jit.call(self._function, words) else None


def _row(array: Array, length: int) -> tuple[int, int, int, Array]:
    """`jit.row`, and the array that must be kept while that is used."""
    blocks, warps, words = array.shape
    if words != length or (length > 1 and array.strides[2] != 4):
        array = np.ascontiguousarray(np.broadcast_to(array, (blocks, warps, length)))
    return *jit.row(array), array
