"""Which instructions the machine has a routine for. One serves all that differ only in their
registers and in the values of their literals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from ptxsplice.emulator import scalar
from ptxsplice.emulator.native import floats, integers, jit, loads, machine
from ptxsplice.emulator.native.llvm import Term
from ptxsplice.ir.meaning import meaning
from ptxsplice.ir.model import Immediate, Instruction, Not, Operand, Pair, Register, Vector
from ptxsplice.isa import TYPES, Operation
from ptxsplice.isa.expressions import signed
from ptxsplice.isa.integers import is_lowered

_BUILT_IN = {"lop3": 4, "prmt": 3}  # the operand that, as a literal, is a part of the routine


class Unavailable(Exception):
    """There is no machine code on this system."""


def address_of(text: str) -> int:
    if (address := jit.compiled(text)) is None:
        raise Unavailable
    return address


@functools.cache
def dispatcher() -> int:
    return address_of(machine.assembly())


@functools.cache
def entering(bits: int, uniform: bool) -> int:
    return address_of(machine.entering(bits, uniform))


@functools.cache
def leaving(bits: int) -> int:
    return address_of(machine.leaving(bits))


@functools.cache
def loading(load: loads.Load) -> int:
    return address_of(loads.assembly(load))


@functools.cache
def setting() -> int:
    """A routine that writes its second word, of 32 bits, to a slot."""
    code = machine.Handler()
    code.write(code.slot(0), code.literal(1, 32))
    return address_of(code.text())


class Arithmetic:
    """The routine of a pure instruction. Its record has a word for each of `parts(operands)`."""

    def __init__(self, instruction: Instruction, types: Sequence[str], write: Callable[[], str]):
        self.flat = parts(instruction.operands) == list(instruction.operands)
        self.types = types  # of the parts
        self._operation, self._write = instruction.operation, write

    @functools.cached_property
    def address(self) -> int:
        return address_of(self._write())

    @functools.cached_property
    def filling(self) -> list[int]:
        """The rest of its record."""
        tables = [table.ctypes.data for table in floats.tables(self._operation)]
        return [0] * (machine.RECORD_WORDS - 1 - len(self.types) - len(tables)) + tables


_known: dict[Hashable, Arithmetic | None] = {}


def arithmetic(instruction: Instruction, operation: Operation) -> Arithmetic | None:
    operands = instruction.operands
    key = operation, *[x.type if type(x) is Register else _outline(x) for x in operands]
    if (place := _BUILT_IN.get(operation.name)) and isinstance(operands[place], Immediate):
        key += (operands[place],)
    if key not in _known:
        _known[key] = None if None in key else _new(instruction, operation)
    return _known[key]


def parts(operands: Sequence[Operand]) -> list[Operand]:
    found: list[Operand] = []
    for operand in operands:
        if isinstance(operand, (Vector, Pair)):
            found += operand.items
        else:
            found.append(operand.register if isinstance(operand, Not) else operand)
    return found


@functools.lru_cache(maxsize=1 << 12)
def literal_word(value: int, kind: str, type: str) -> int:
    immediate = Immediate(value, kind)  # type: ignore[arg-type]
    return signed(int(scalar.constant(immediate, type)[0]), 64)


def _outline(operand: Operand) -> Hashable:
    """All that a routine depends on; None for an operand that none takes."""
    if type(operand) is Immediate:
        return "literal"
    if isinstance(operand, (Vector, Pair, Not)):
        types = [part.type if isinstance(part, Register) else None for part in parts([operand])]
        return None if None in types else (type(operand).__name__, *types)
    return None


def _new(instruction: Instruction, operation: Operation) -> Arithmetic | None:
    """From a copy of the instruction in which each part is a register, numbered by its word."""
    function = floats.function(operation)
    if not (function or is_lowered(operation)):
        return None
    types: list[str] = []
    literals = set()

    def stand_in(operand: Operand, type: str) -> Operand:
        if isinstance(operand, Vector):
            return Vector(tuple(stand_in(item, type) for item in operand.items))
        if isinstance(operand, Pair):
            return Pair((stand_in(operand.items[0], type), stand_in(operand.items[1], type)))
        if isinstance(operand, Not):
            return Not(numbered(operand.register.type))
        if isinstance(operand, Register):
            return numbered(operand.type)
        literals.add(len(types))
        return numbered(type)

    def numbered(type: str) -> Register:
        types.append(type)
        return Register("", type, len(types) - 1, None)

    roles = [str(role.type) for role in instruction.roles]
    operands = list(map(stand_in, instruction.operands, roles))
    if (place := _BUILT_IN.get(operation.name)) and type(instruction.operands[place]) is Immediate:
        operands[place] = instruction.operands[place]
    copy = replace(instruction, operands=tuple(operands))
    if len(types) >= machine.RECORD_WORDS or "b128" in types:
        return None
    expressions = meaning(copy)
    fitting = all(
        isinstance(operand, Register) and operand.bits == TYPES[role].bits
        for operand, role in zip(copy.operands, roles, strict=True)
    )
    if not expressions and not (function and fitting):
        return None

    def write() -> str:
        code = machine.Handler()

        def read(register: Hashable) -> Term:
            assert isinstance(register, Register)
            source = code.literal if register.index in literals else code.read
            return source(register.index, register.bits)

        results = {r.index: integers.evaluated(code, e, read) for r, e in expressions.items()}
        if function and not results:
            results[0] = function(code, *map(read, copy.operands[1:]))
        for index, result in results.items():
            code.write(code.slot(index), result)
        return code.text()

    return Arithmetic(instruction, types, write)
