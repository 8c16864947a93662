"""The `.approx` and `.full` instructions."""

from __future__ import annotations

from ptxsplice.emulator.modifiers import accept, refusal
from ptxsplice.emulator.scalar.op import HALVES, Builder, Operands, ScalarOp, giving
from ptxsplice.emulator.scalar.pairs import on_halves
from ptxsplice.ir.model import Immediate
from ptxsplice.isa import Operation
from ptxsplice.numerics import approx


def _folded(operands: Operands) -> bool:
    """Whether ptxas knows what would go through the unit."""
    return bool(operands) and isinstance(operands[-1], Immediate)


def _function(operation: Operation, operands: Operands) -> ScalarOp:
    name, type, flush = operation.name, operation.type, "ftz" in operation.flags
    wider = {"ex2": HALVES, "tanh": HALVES, "rcp": ("f64",), "rsqrt": ("f64",)}.get(name, ())
    flags = () if name == "tanh" or type.element == "f16" else ("ftz",)
    accept(operation, ("f32", *wider), rounding=("approx",), flags=flags)
    if (name, type.element) in (("ex2", "bf16"), ("rcp", "f64")) and not flush:
        raise refusal(operation, "it needs .ftz")
    function = approx.function(name, type.element, flush, _folded(operands))
    return giving(type, (type,), on_halves(function, type))


def _divide(operation: Operation, operands: Operands) -> ScalarOp:
    accept(operation, ("f32",), rounding=("approx", "full"), flags=("ftz",))
    full, flush = operation.rounding == "full", "ftz" in operation.flags
    return giving("f32", ("f32", "f32"), approx.division(full, flush, _folded(operands)))


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(("ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos", "tanh"), _function),
    "div": _divide,
}
