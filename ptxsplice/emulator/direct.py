"""The short way to run the commonest instructions: one result, from registers and literals.

Nine in ten instructions are such, and on a small batch Python's own calls are most of their cost.
So what can be is worked out once for all that differ only in their registers, and each
instruction is one closure around one function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ptxsplice.emulator import scalar, undefined
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.scalar.op import Operands, ScalarOp, giving
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import Array, Partial, Value
from ptxsplice.ir.model import Immediate, Register
from ptxsplice.isa import Operation

_MOST_FORMS = 1 << 14
_ARRAY = np.ndarray


class Form:
    """An operation, the types of its registers and the values of its literals."""

    def __init__(self, operation: Operation, op: ScalarOp, operands: Operands) -> None:
        assert op.function is not None
        self._operation, self._op, self._function = operation, op, op.function
        scalars = op.takes_scalars and any(type(source) is Register for source in operands[1:])
        self._literals = [
            scalar.constant(source, kind).reshape(() if scalars else (1, 1, 1))
            if isinstance(source, Immediate)
            else None
            for source, kind in zip(operands[1:], op.sources, strict=True)
        ]
        self._bind: Callable[..., Run] = (self._unary, self._binary, self._ternary)[
            len(op.sources) - 1
        ]

    def bound(self, operands: Operands) -> Run:
        # A literal's key is None, under which no group has a register.
        return self._bind(*[each if type(each) is Register else None for each in operands])

    def _unary(self, d: Register, a: Any) -> Run:
        function, (literal,) = self._function, self._literals

        def run(group: Group) -> None:
            registers = group.registers
            x = registers.get(a, literal)
            registers[d] = function(x) if type(x) is _ARRAY else self._doubtful(group, a)

        return run

    def _binary(self, d: Register, a: Any, b: Any) -> Run:
        function, (first, second) = self._function, self._literals

        def run(group: Group) -> None:
            registers = group.registers
            x, y = registers.get(a, first), registers.get(b, second)
            sound = type(x) is _ARRAY is type(y)
            registers[d] = function(x, y) if sound else self._doubtful(group, a, b)

        return run

    def _ternary(self, d: Register, a: Any, b: Any, c: Any) -> Run:
        function, (first, second, third) = self._function, self._literals

        def run(group: Group) -> None:
            registers = group.registers
            x, y, z = registers.get(a, first), registers.get(b, second), registers.get(c, third)
            sound = type(x) is type(y) is type(z) is _ARRAY
            registers[d] = function(x, y, z) if sound else self._doubtful(group, a, b, c)

        return run

    def _doubtful(self, group: Group, *keys: Any) -> Value:
        """The result where a source is partly undefined, or was never written."""
        sources = [
            group.registers[key] if literal is None else literal.reshape(1, 1, 1)
            for key, literal in zip(keys, self._literals, strict=True)
        ]
        if self._function is _same:
            return sources[0]
        if Partial in map(type, sources):
            return undefined.apply(self._operation, self._op, sources)[0]
        return self._function(*sources)


_forms: dict[tuple[object, ...], Form | None] = {}


def form_of(operation: Operation, operands: Operands) -> Form | None:
    """None for an instruction that needs the general way."""
    key: list[object] = [operation]
    for operand in operands:
        if type(operand) is Register:
            key.append(operand.type)
        elif type(operand) is Immediate:
            key.append((operand.value, operand.kind))
        else:
            return None
    try:
        return _forms[tuple(key)]
    except KeyError:
        if len(_forms) == _MOST_FORMS:
            _forms.clear()
        return _forms.setdefault(tuple(key), _new_form(operation, operands))


def _new_form(operation: Operation, operands: Operands) -> Form | None:
    if operation.rounding in ("approx", "full"):
        return None  # its function depends on where its argument comes from
    if operation.name == "mov":
        plain = not operation.flags and operation.vector == 1 and operation.type.bits <= 64
        op = giving(operation.type, (operation.type,), _same) if plain else None
    else:
        op = scalar.lookup(operation, operands)
    if op is None or op.function is None or not len(operands) - 1 == len(op.sources) <= 3:
        return None
    for operand, kind in zip(operands, op.destinations + op.sources, strict=True):
        if isinstance(operand, Register) and scalar.dtype(operand.type) != scalar.dtype(kind):
            return None
    return Form(operation, op, operands) if isinstance(operands[0], Register) else None


def _same(bits: Array) -> Array:
    return bits
