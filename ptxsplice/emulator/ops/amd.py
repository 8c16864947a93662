"""AMD's WMMA, which HIP code compiled to PTX calls as functions that only the emulator has.

`__ptxsplice_wmma_rdna4_f32_e4m3_e5m2` takes the registers of A, B and C, each as one array, and
returns those of D. C and D have one element to a register, in its low bits.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator import matrices, values
from ptxsplice.emulator.findings import Finding
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.ops.warp import whole_warps
from ptxsplice.emulator.values import Array, Partial, Value
from ptxsplice.isa import TYPES
from ptxsplice.isa.layouts import Digit, Layout
from ptxsplice.numerics import rdna

_FACTOR = "f16|bf16|e4m3|e5m2|s8|u8"
_NAME = re.compile(rf"__ptxsplice_wmma_(rdna3|rdna4)_(f32|f16|bf16|s32)_({_FACTOR})_({_FACTOR})")
_SIDE = 16  # of every matrix


class Wmma(NamedTuple):
    family: rdna.Family
    d: str
    a: str
    b: str

    @property
    def factor(self) -> Layout:
        """Of A in a wave of 32 lanes; B's is its transpose."""
        bits, rows = TYPES[self.a].bits, Digit(_SIDE, row=1)
        if self.family == "rdna3":  # both halves of the wave hold all of it
            lane, held = (rows, Digit(2)), [Digit(_SIDE, column=1)]
        elif bits == 16:
            lane, held = (rows, Digit(2, column=4)), [Digit(4, column=1), Digit(2, column=8)]
        else:
            lane, held = (rows, Digit(2, column=8)), [Digit(8, column=1)]
        return Layout.packed(lane, held, 32 // bits)

    @property
    def accumulator(self) -> Layout:
        half, register = (1, 2) if self.family == "rdna3" else (8, 1)
        return Layout((Digit(_SIDE, column=1), Digit(2, row=half)), (Digit(8, row=register),), ())

    @property
    def registers(self) -> tuple[int, int, int]:
        """Of A, B, and C or D."""
        return self.factor.extents[1], self.factor.extents[1], self.accumulator.extents[1]

    def run(self, group: Group, *operands: Sequence[Value]) -> list[Value]:
        a, b, c = ([whole_warps(group, each) for each in operand] for operand in operands)
        if self.family == "rdna3":
            _check_halves(group, a, "A")
            _check_halves(group, b, "B")
        bits, factor, accumulator = TYPES[self.a].bits, self.factor, self.accumulator
        narrow = f"u{TYPES[self.d].bits // 8}"
        result = matrices.product(
            functools.partial(rdna.product, self.family, (self.a, self.b, self.d)),
            _matrix(a, factor, bits),
            _matrix(b, factor.transposed(), bits),
            values.moved(lambda words: words.astype(narrow), _matrix(c, accumulator, 32)),
        )
        group.batch.padded |= isinstance(result, Partial)
        return [
            values.moved(functools.partial(_register, places), result)
            for places in _positions(accumulator)
        ]


def find(name: str) -> Wmma | None:
    """The WMMA that a function's name stands for."""
    if match := _NAME.fullmatch(name):
        return Wmma("rdna3" if match[1] == "rdna3" else "rdna4", match[2], match[3], match[4])
    return None


def _matrix(registers: Sequence[Value], layout: Layout, bits: int) -> Value:
    def gather(*held: Array) -> Array:
        lead = np.broadcast_shapes(*(each.shape[:2] for each in held))
        words = np.stack([np.broadcast_to(each, (*lead, 32)) for each in held], axis=-1)
        items = matrices.elements(words, bits).reshape(*lead, -1)
        return items.take(_holders(layout), axis=2)

    return values.moved(gather, *registers)


def _register(places: Array, matrix: Array) -> Array:
    return matrix.reshape(*matrix.shape[:2], -1).take(places, axis=2).astype(np.uint32)


@functools.cache
def _holders(layout: Layout) -> Array:
    """For each row and column, its place among a wave's elements."""
    holders = [layout.holder(*position) for position in np.ndindex(_SIDE, _SIDE)]
    return np.reshape(np.ravel_multi_index(tuple(np.array(holders).T), layout.extents), (_SIDE, -1))


@functools.cache
def _positions(layout: Layout) -> Array:
    """For each register and lane, its place in the matrix."""
    lanes, registers, _ = layout.extents
    found = [layout.position(lane, register) for register, lane in np.ndindex(registers, lanes)]
    return np.array([row * _SIDE + column for row, column in found]).reshape(registers, lanes)


def _check_halves(group: Group, registers: Sequence[Value], operand: str) -> None:
    for register in registers:
        known = register.bits & ~register.holes if isinstance(register, Partial) else register
        if known.shape[2] > 1 and (lanes := (known != np.roll(known, 16, 2)) & group.mask).any():
            raise Finding(
                f"the halves of the wave hold different {operand} operands of a WMMA",
                lanes,
                hint="RDNA3 needs the same values in lanes i and i + 16",
            )
