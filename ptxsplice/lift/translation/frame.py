"""What a function's registers hold at one instruction, and the means to read and write them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

from ptxsplice import isa
from ptxsplice.analysis.flow import flow
from ptxsplice.ir.model import (
    Address,
    Element,
    Function,
    Immediate,
    Instruction,
    Modified,
    Not,
    Operand,
    Register,
    Special,
    Symbol,
    Variable,
    Vector,
)
from ptxsplice.lift.builder import Builder
from ptxsplice.lift.graph import LEAF, Node, Op, constant, op
from ptxsplice.source import Unsupported

# The C++ type of a register that holds a PTX type, where that is no unsigned integer.
CPP_TYPES = {"f32": "float", "f64": "double", "f16": "f16x1", "bf16": "bf16x1", "pred": "bool"}
CPP_TYPES |= {"f16x2": "f16x2", "bf16x2": "bf16x2", "s32": "int", "s64": "i64"}

_TO_GENERIC = {
    "shared": op("convert", "from_shared($0)", "u64", "u32"),
    "local": op("convert", "from_local($0)", "u64", "u64"),
    "const": op("convert", "from_constant($0)", "u64", "u64"),
}
_FROM_GENERIC = {
    "shared": op("convert", "shared_address((void*)$0)", "u32", "u64"),
    "local": op("convert", "local_address((void*)$0)", "u64", "u64"),
    "const": op("convert", "constant_address((void*)$0)", "u64", "u64"),
}


class Surroundings(Protocol):
    """What code finds around it, which differs between a whole function and a callee."""

    def enter(self, frame: Frame) -> None:
        """Give the registers their values at the start."""

    def leave(self, frame: Frame, target: int, held: Callable[[Variable], Node]) -> None:
        """End the code, where control would go on at this instruction. `held` reads a result."""

    def end_thread(self, frame: Frame, trapped: bool) -> None: ...

    def skips(self, instruction: Instruction) -> bool: ...

    def probes(self, phase: str) -> bool: ...

    def special(self, frame: Frame, name: str) -> Node: ...

    def address(self, frame: Frame, symbol: Variable | Function) -> Node:
        """In its own state space."""

    def generic_address(self, frame: Frame, variable: Variable) -> Node: ...

    def parameters(self, frame: Frame, load: Instruction) -> Sequence[Node] | None:
        """For an `ld.param` of the function's own at a fixed place, the value of each register."""

    def parameter_base(self, frame: Frame) -> Node:
        """What is added to the address of a kernel's parameter to make it generic."""

    def callee(self, function: Function) -> str:
        """The C++ name of a function that is called."""


class Frame:
    def __init__(self, function: Function, builder: Builder, around: Surroundings) -> None:
        self.function, self.builder, self.around = function, builder, around
        self.flow = flow(function)
        self.registers: dict[Register, Node] = {}
        self.guard: Node | None = None
        self.instruction: Instruction
        self.run: Callable[[Instruction], None]  # translates one
        self.marked: set[Node] = set()  # values that the code itself treats as pointers

    @cached_property
    def read_somewhere(self) -> set[Register]:
        return {register for effects in self.flow.effects for register in effects.reads}

    def begin(self, instruction: Instruction) -> bool:
        """Turn to an instruction. False if its guard never holds."""
        self.instruction = self.builder.origin = instruction
        self.guard = None
        if instruction.guard is not None:
            guard = self.value(instruction.guard)
            guard = self.builder.negation(guard) if instruction.negated else guard
            if guard.constant is not None:
                return bool(guard.value)
            self.guard = guard
        return True

    def refuse(self, why: str) -> Unsupported:
        return Unsupported(
            f"this instruction cannot be lifted exactly: {why}",
            self.instruction.span,
            hint="lift a region that leaves it out",
        )

    def value(self, register: Register) -> Node:
        """A register that nothing has written counts as zero."""
        if register.bits > 64:
            raise self.refuse("C++ has no 128-bit register")
        return self.registers.get(register) or constant(0, register.bits)

    def read(self, operand: Operand, type: isa.Type) -> Node:
        """A source, cut to the width of its type."""
        if isinstance(operand, Immediate):
            return constant(_literal(operand, type), type.bits)
        return self.builder.resize(self.whole(operand), type.bits)

    def whole(self, operand: Operand) -> Node:
        """A source that has a width of its own."""
        match operand:
            case Register():
                return self.value(operand)
            case Not(register):
                return self.builder.negation(self.value(register))
            case Special(name):
                return self.around.special(self, name)
            case Symbol(target, offset):
                return self.builder.integer("add", self.around.address(self, target), offset)
            case Modified(register, False, None, offset):
                return self.builder.integer("add", self.value(register), offset)
            case Vector((item,)):
                return self.whole(item)
            case Element(array, register, offset):
                return self._indexed(self.around.address(self, array), array, register, offset)
        raise self.refuse("it has an operand of an unexpected kind")

    def _indexed(self, base: Node, array: Variable, register: Register, offset: int) -> Node:
        build = self.builder
        index = build.integer("add", build.resize(self.value(register), base.bits, True), offset)
        return build.integer("add", base, build.integer("mul", index, array.element_size))

    def address(self, operand: Operand, spaces: Sequence[str], bits: int = 0) -> Node:
        """What is in brackets, for an instruction that names these state spaces."""
        build = self.builder
        if isinstance(operand, Element):
            base = self._variable(operand.array, spaces)
            found = self._indexed(base, operand.array, operand.register, operand.offset)
            return build.resize(found, bits or found.bits)
        if not isinstance(operand, Address):
            raise self.refuse("it has no address where one belongs")
        if isinstance(operand.base, Variable):
            base = self._variable(operand.base, spaces)
        else:
            base = self.value(operand.base) if operand.base else constant(0, bits or 64)
        if bits and bits < base.bits:
            base = build.resize(base, bits)
        return build.resize(build.integer("add", base, operand.offset), bits or base.bits)

    def _variable(self, variable: Variable, spaces: Sequence[str]) -> Node:
        if variable.space in spaces:
            return self.around.address(self, variable)
        return self.around.generic_address(self, variable)

    def to_generic(self, address: Node, space: str) -> Node:
        """On every card, a global address is its own generic one."""
        build = self.builder
        if space == "global":
            return build.resize(address, 64)
        if space == "param" and self.function.is_entry:
            base, whole = self.around.parameter_base(self), address
            while whole.op.name in ("zext", "trunc"):
                whole = whole.args[0]
            if base.op.name == "and" and whole.op is LEAF and whole.bits == 64:
                return whole  # only a parameter's own address has the form of a leaf here
            return build.integer("add", build.resize(address, 64), base)
        address = build.resize(address, 32 if space == "shared" else 64)
        return build.node(_TO_GENERIC["local" if space == "param" else space], [address], 64)

    def from_generic(self, address: Node, space: str) -> Node:
        build = self.builder
        if space == "global":
            return address
        if space == "param":
            return build.integer("sub", address, self.around.parameter_base(self))
        if address.op is _TO_GENERIC[space]:
            return address.args[0]
        return build.node(_FROM_GENERIC[space], [address], 32 if space == "shared" else 64)

    def write(self, target: Operand, value: Node, is_signed: bool = False) -> None:
        """Set a register, extended to its width, where the guard holds. A sink takes nothing."""
        if isinstance(target, Vector) and len(target.items) == 1:
            target = target.items[0]
        if isinstance(target, Register):
            old = self.value(target)
            value = self.builder.resize(value, target.bits, is_signed)
            self.registers[target] = (
                self.builder.select(self.guard, value, old) if self.guard else value
            )

    def emit(self, what: Op, args: Sequence[Node], bits: int = 0) -> Node:
        """A pure node needs no guard: `write` keeps the old value."""
        return self.builder.node(what, args, bits, None if what.pure else self.guard)


def items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Vector) else (operand,)


def modified(name: str, *arguments: object) -> str:
    """A function's name with its template arguments."""
    given = [str(each) for each in arguments if each]
    return f"{name}<{', '.join(given)}>" if given else name


def _literal(given: Immediate, type: isa.Type) -> int:
    if type == "pred":
        return given.value != 0
    if given.kind != "f64" or type.bits == 64:
        return given.value
    import numpy as np

    from ptxsplice.numerics import formats

    (number,) = struct.unpack("d", struct.pack("Q", given.value))
    return int(
        formats.from_float64(np.array([number]), type if type in ("f16", "bf16") else "f32")[0]
    )
