"""Every instruction that works within one lane, as a pure function of raw bits."""

from __future__ import annotations

from functools import lru_cache

from ptxsplice.emulator.scalar import (
    approximate,
    bits,
    comparison,
    conversion,
    floating,
    integer,
    video,
)
from ptxsplice.emulator.scalar.op import Operands, ScalarOp, constant, dtype
from ptxsplice.ir.model import Immediate, Modified, Pair, Sink
from ptxsplice.isa import Operation

__all__ = ["NAMES", "ScalarOp", "constant", "dtype", "lookup"]

_ANY_TYPE = bits.BUILDERS | comparison.BUILDERS | conversion.BUILDERS | video.BUILDERS
# Both have every name; where a name such as `add` has two builders, the later one wins.
_FOR_INTEGERS = approximate.BUILDERS | floating.BUILDERS | integer.BUILDERS | _ANY_TYPE
_FOR_FLOATS = _FOR_INTEGERS | floating.BUILDERS
# Where a literal operand changes the function, or allows a quicker one.
_BY_LITERALS = {*approximate.BUILDERS, "bfe", "shl", "shr", "prmt"}

NAMES = frozenset(_FOR_INTEGERS)


def lookup(operation: Operation, operands: Operands = ()) -> ScalarOp | None:
    """An instruction's function, or None if it is not a per-lane instruction.

    The operands settle what the operation leaves open: `p|q`, a third input of `min`, a video
    instruction's selectors, a constant divisor. Unsupported is raised without a location.
    """
    if operation.name not in NAMES:
        return None
    if any(isinstance(o, (Pair, Modified)) for o in operands) or (
        operation.name in _BY_LITERALS and any(isinstance(o, Immediate) for o in operands)
    ):
        return _build(operation, operands)
    return _shared(operation, len(operands))


@lru_cache(maxsize=1 << 12)
def _shared(operation: Operation, count: int) -> ScalarOp:
    """Instructions of one form share a function, and so whatever tables it has built."""
    return _build(operation, (Sink(),) * count)


def _build(operation: Operation, operands: Operands) -> ScalarOp:
    builders = _FOR_FLOATS if any(type.floating for type in operation.types) else _FOR_INTEGERS
    if operation.rounding in ("approx", "full") and operation.name in approximate.BUILDERS:
        builders = approximate.BUILDERS
    return builders[operation.name](operation, operands)
