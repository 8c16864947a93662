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
        product, blocks, warps = self._product, 1, 1
        lengths = product.a.length, product.b.length, product.c.length
        given: list[Array] = []
        for operands in products:
            for arrays, length in zip(operands, lengths, strict=True):
                given += [
                    a if a.strides[2] == 4 and a.shape[2] == length else _packed(a, length)
                    for a in arrays
                ]
        for shape in {array.shape for array in given}:
            blocks, warps = max(blocks, shape[0]), max(warps, shape[1])
        allocate = np.empty if active is EVERY else np.zeros
        d = list(allocate((len(products) * product.c.arrays, blocks, warps, 32), np.uint32))
        if active.shape[0] > blocks or active.shape[1] > warps:
            spare = tuple(axis for axis in (0, 1) if d[0].shape[axis] == 1)
            active = np.asarray(active.any(axis=spare, keepdims=True))
        words = [len(products), blocks, warps, *map(id, (active, *given, *d))]
        return d if jit.call(self._function, words) else None


def _packed(array: Array, length: int) -> Array:
    """With each warp's words spelled out, side by side."""
    return array.repeat(length // array.shape[2], axis=2)
