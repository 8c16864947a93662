"""Edits that let the host disturb a kernel's floating-point arithmetic, a little in every place.

Each result is multiplied by a factor close to 1, and so is one term of each sum, since a sum that
cancels keeps the errors of its terms. That covers fusing, reordering, wider intermediates and other
approximate functions without knowing which of them a port chose. The factors lie in a module
variable: one build serves every run, and with all of them 1 it is the original.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.numbering import items
from ptxsplice.ir.effects import effects
from ptxsplice.ir.glue import fresh_stem
from ptxsplice.ir.model import Function, Immediate, Instruction, Operand, Register
from ptxsplice.ir.printer import guard_text, show
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.numerics import formats
from ptxsplice.probes.sites import reachable
from ptxsplice.source import Edit

# The most by which each kind of factor departs from 1. Those of f32 are many times any real error:
# an operand that a port's error can round the other way then does so in nearly every pair of runs.
_AMPLITUDES = {
    "f32": 2.0**-17,
    "approx": 2.0**-15,  # an f32 function that need not be correctly rounded
    "f64": 2.0**-46,
    "f16": 2.0**-10,
    "bf16": 2.0**-7,
}
_POOL = 61  # factors of each kind; a prime, so that an unrolled loop does not fall in step with it
_SUMS = ("add", "sub", "fma", "mad")
_FUNCTIONS = ("div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh")
_ARITHMETIC = (*_SUMS, "mul", *_FUNCTIONS)
_MOVES = ("mov", "prmt", "selp", "shfl")
_HALVES = ("f16", "bf16")


class Jitter:
    """The edits for a kernel and its callees. `matrices` are mma whose results move as well."""

    def __init__(self, entry: Function, matrices: Collection[Instruction] = ()) -> None:
        self._stem = fresh_stem(entry.module, "psx_jitter")
        self.variable = f"{self._stem}_factors"
        self._turn = count()
        self._used: dict[str, str] = {}  # a function's factors: register, and how it is loaded
        end = entry.module.header_end
        size = _POOL * len(_AMPLITUDES)
        self.edits = [Edit(end, end, f" .global .align 8 .b64 {self.variable}[{size}]; ")]
        for function in reachable(entry):
            self._used = {}
            for each in function.body.instructions:
                self.edits += (
                    self._matrix(each) if each in matrices else self._scalar(function, each)
                )
            top = function.body.scopes[0].start + 1
            self.edits.append(Edit(top, top, f" {' '.join(self._used.values())} "))

    @staticmethod
    def factors(seed: int, sign: int) -> NDArray[np.uint8]:
        """The variable's bytes. The two signs of a seed move every value in opposite ways."""
        random = np.random.default_rng(seed)
        table = []
        for kind, amplitude in _AMPLITUDES.items():
            size = 1.0 if kind in _HALVES else random.uniform(0.25, 1, _POOL)
            values = 1 + sign * amplitude * size * random.choice([-1, 1], _POOL)
            type = kind if kind in formats.FLOATS else "f32"
            bits = formats.from_float64(values, type)
            table.append(np.repeat(bits, 8 // bits.itemsize).view(np.uint8))
        return np.concatenate(table)

    def _scalar(self, function: Function, instruction: Instruction) -> Iterator[Edit]:
        name = instruction.opcode.name
        if name not in _ARITHMETIC and name != "cvt":
            return
        operation = instruction.operation
        if not operation.types or operation.rounding not in (None, "rn", "approx", "full"):
            return  # a directed rounding is meant exactly
        result, types = operation.types[0], [role.type for role in instruction.roles]
        if result.element not in _AMPLITUDES or not isinstance(instruction.operands[0], Register):
            return
        kind: str | None = "approx" if name in _FUNCTIONS and result == "f32" else result.element
        moved: list[int] = []  # the sources that get a factor too
        if name in _SUMS:
            if _rounds_to_integer(function, instruction):
                return
            moved = [len(types) - 1]
        elif name == "cvt":
            if result.element not in _HALVES or operation.types[-1] != "f32":
                return
            moved = list(range(1, len(types)))
            # A port may skip a rounding in the middle of a calculation, but not the last one.
            kind = kind if _is_intermediate(function, instruction) else None
        yield self._rewritten(instruction, moved, kind)

    def _rewritten(self, instruction: Instruction, moved: list[int], kind: str | None) -> Edit:
        operands, roles = [show(each) for each in instruction.operands], instruction.roles
        guard, code = guard_text(instruction), ["{"]
        for place in moved:
            type, copy = roles[place].type, f"{self._stem}_term{place}"
            if type and type.element in _AMPLITUDES and _is_register(instruction.operands[place]):
                code.append(f".reg .b{type.bits} {copy};")
                code.append(self._scaled(copy, operands[place], type, type.element))
                operands[place] = copy
        code.append(f"{guard}{instruction.opcode.text} {', '.join(operands)};")
        if kind:
            code.append(guard + self._scaled(operands[0], operands[0], str(roles[0].type), kind))
        lines = "\n" * (instruction.last_line - instruction.line)
        return Edit(instruction.start, instruction.end, " ".join([*code, "}"]) + lines)

    def _matrix(self, mma: Instruction) -> Iterator[Edit]:
        """Only fine sums get this room. Carried through later phases, the errors of an f16 or fp8
        sum grow large enough to hide a wrong formula. A wgmma's results are still in flight."""
        op = matrix_op(mma.opcode.text)
        if op is None or op.family == "wgmma" or op.d_type not in ("f32", "f64"):
            return
        names = (show(each) for each in items(mma.operands[op.d]) if _is_register(each))
        code = (guard_text(mma) + self._scaled(name, name, op.d_type, op.d_type) for name in names)
        yield Edit(mma.end, mma.end, f" {' '.join(code)} ")

    def _scaled(self, result: str, value: str, type: str, kind: str) -> str:
        """A statement that multiplies by the next factor of a kind."""
        slot = list(_AMPLITUDES).index(kind) * _POOL + next(self._turn) % _POOL
        bits = formats.width(type.removesuffix("x2")) * (1 + type.endswith("x2"))
        factor = f"{self._stem}_{slot}_{bits}"
        self._used[factor] = (
            f".reg .b{bits} {factor}; ld.global.b{bits} {factor}, [{self.variable}+{8 * slot}];"
        )
        if kind != "bf16":
            return f"mul.rn.{type} {result}, {value}, {factor};"
        zero = f"{self._stem}_zero{bits}"  # before sm_90, bf16 has only fma
        self._used[zero] = f".reg .b{bits} {zero}; mov.b{bits} {zero}, {0x80008000 >> 32 - bits};"
        return f"fma.rn.{type} {result}, {value}, {factor}, {zero};"


def _is_register(operand: Operand) -> bool:
    return isinstance(operand, Register)


def _rounds_to_integer(function: Function, instruction: Instruction) -> bool:
    """Adding 1.5 * 2**23 and taking it away again is how libraries round; every bit counts."""
    type = instruction.operation.types[0].element
    form = formats.FLOATS[type]
    terms = instruction.operands[1:] if len(instruction.operands) == 3 else instruction.operands[3:]
    for term in terms:
        origin = flow(function).reaching.origin(instruction.index, term)
        if isinstance(origin, Immediate):
            exponent = (origin.value >> form.fraction) % (1 << form.exponent) - form.bias
            if exponent == form.fraction:
                return True
    return False


def _is_intermediate(function: Function, conversion: Instruction) -> bool:
    """Whether arithmetic or another conversion takes the result, perhaps after some moves."""
    reaching, work = flow(function).reaching, [conversion]
    sources = (reaching.origin(conversion.index, each) for each in conversion.operands[1:])
    if all(isinstance(source, Immediate) for source in sources):
        return False
    for instruction in work:
        for register in effects(instruction, function.body).writes:
            for use in reaching.uses(instruction.index, register):
                if use.opcode.name in (*_ARITHMETIC, "cvt") and use.operation.type.floating:
                    return True
                if use.opcode.name in _MOVES and use not in work:
                    work.append(use)
    return False
