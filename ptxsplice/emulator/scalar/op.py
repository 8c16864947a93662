"""What the machine sees of a per-lane instruction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ptxsplice.ir.model import Immediate, Operand
from ptxsplice.isa import TYPES, Operation
from ptxsplice.numerics import formats
from ptxsplice.numerics.formats import Array

SIGNED = ("s16", "s32", "s64")
INTEGERS = ("u16", "u32", "u64", *SIGNED)
BITS = ("b16", "b32", "b64")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
FLOATS = ("f32", "f64", *HALVES)


@dataclass(frozen=True, slots=True)
class ScalarOp:
    """A pure function of raw bits, to be called with NumPy's floating-point warnings off.

    `apply` takes one array for each source, of at least one dimension and of `dtype(type)`, and
    returns one for each destination. Sources broadcast and are never changed; a result may be
    one of them. The carry flag is a last source or destination of type `pred`.
    """

    sources: tuple[str, ...]
    destinations: tuple[str, ...]
    apply: Callable[..., tuple[Array, ...]]
    reads_carry: bool = False
    writes_carry: bool = False
    function: Callable[..., Array] | None = None  # gives the result itself, where there is one
    # All sources but one may have no dimensions, which is NumPy's quickest way to take a constant.
    takes_scalars: bool = False


Operands: TypeAlias = tuple[Operand, ...]  # empty where the caller has none to give
Builder: TypeAlias = Callable[[Operation, Operands], ScalarOp]


def giving(
    destination: str,
    sources: tuple[str, ...],
    function: Callable[..., Array],
    takes_scalars: bool = False,
) -> ScalarOp:
    """An instruction with one result."""
    return ScalarOp(
        sources,
        (destination,),
        lambda *values: (function(*values),),
        function=function,
        takes_scalars=takes_scalars or isinstance(function, np.ufunc),
    )


@cache
def dtype(type: str) -> np.dtype[Any]:
    """How values of a PTX type are held: bool, or unsigned bits."""
    return np.dtype(np.bool_ if type == "pred" else f"u{-(-TYPES[type].bits // 8)}")


def constant(immediate: Immediate, type: str) -> Array:
    """A literal as an operand of some type, in an array of one element."""
    held = dtype(type)
    if type == "pred":
        return np.array([immediate.value != 0])
    bits = np.array([immediate.value % 2**64], np.uint64)
    if immediate.kind == "f64" and held.itemsize < 8:
        narrow = type if type in ("f16", "bf16") else "f32"
        bits = formats.from_float64(bits.view(np.float64), narrow)
    return bits.astype(held)
