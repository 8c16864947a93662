"""Turns one function's operands into closures that read and write a group's values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from ptxsplice.emulator import modifiers, scalar, specials
from ptxsplice.emulator.clusters import RANK_SHIFT
from ptxsplice.emulator.findings import Finding, at, defined, first
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory.regions import LOCAL_SLOT, PARAM_SLOT, SHARED_SLOT, slot_base
from ptxsplice.emulator.program import Code, Program
from ptxsplice.emulator.steps import Action, Reader, Writer
from ptxsplice.emulator.values import Array, Partial, Value, moved, uniform
from ptxsplice.ir.model import (
    Address,
    Element,
    Function,
    Immediate,
    Instruction,
    Modified,
    Not,
    Operand,
    Pair,
    Register,
    Sink,
    Special,
    Symbol,
    Variable,
    Vector,
)
from ptxsplice.isa import TYPES, Operation
from ptxsplice.source import PtxspliceError, Unsupported

Numbers = Callable[[Group], Array]
_SPACES = ("global", "shared", "local", "const", "param")
_INT64 = np.dtype(np.int64)
_SLOTS = {"shared": SHARED_SLOT, "local": LOCAL_SLOT, "param": PARAM_SLOT}


def malformed(problem: str) -> PtxspliceError:
    return PtxspliceError(problem, hint="check the instruction against the PTX ISA, or with ptxas")


def flattened(operands: Sequence[Operand]) -> list[Operand]:
    """With vectors and pairs replaced by their items."""
    flat: list[Operand] = []
    for operand in operands:
        flat += flattened(operand.items) if isinstance(operand, (Vector, Pair)) else (operand,)
    return flat


def counted(operands: Sequence[Operand], *counts: int) -> Sequence[Operand]:
    if len(operands) not in counts:
        wanted = " or ".join(map(str, counts))
        raise malformed(f"{len(operands)} operands stand where {wanted} belong")
    return operands


def literal(operand: Operand) -> int:
    if not isinstance(operand, Immediate) or operand.kind != "int":
        raise malformed("an operand must be a constant integer")
    return operand.value


class Decoder:
    def __init__(self, program: Program, code: Code) -> None:
        self.program = program
        self.code = code
        self.accepted: Operation | None = None  # the latest that `accept` was given
        self.remote = False  # the present instruction may address another block's shared memory
        self._constants: dict[tuple[Immediate, str], Reader] = {}

    def accept(self, operation: Operation, *types: Collection[str], **fields: Any) -> None:
        """Say which modifiers the builder implements, as `modifiers.accept` takes them.

        A builder that does not say implements no flag, mode, rounding or reduction.
        """
        self.accepted = operation
        modifiers.accept(operation, *types, **fields)

    def read(self, operand: Operand, type: str) -> Reader:
        """A scalar operand as `type`, to which a wider register is cut down."""
        if isinstance(operand, Register):
            if operand.bits == TYPES[type].bits:
                return lambda group: group.registers[operand]
            return self._resized(operand, type)
        if isinstance(operand, Immediate):
            return self._constant(operand, type)
        if isinstance(operand, Not):
            return _negated(self.read(operand.register, type))
        if isinstance(operand, Vector) and len(operand.items) == 1:
            return self.read(operand.items[0], type)
        if isinstance(operand, Modified) and not operand.offset:
            return self.read(operand.register, type)  # the instruction applies sign and selector
        numbers, dtype = self._number(operand), scalar.dtype(type)
        return lambda group: numbers(group).astype(dtype)

    def write(self, operand: Operand, type: str) -> Writer:
        """A destination of `type`, which is extended to fill a wider register."""
        if isinstance(operand, Sink):
            return lambda group, value: None
        if isinstance(operand, Modified):
            return self.write(operand.register, type)
        if not isinstance(operand, Register):
            raise malformed("a destination must be a register")
        held, given = self._dtypes(operand, type)
        if held == given:
            return lambda group, value: group.registers.__setitem__(operand, value)
        signed = np.dtype(f"i{given.itemsize}") if type[0] == "s" else given

        def widen(bits: Array) -> Array:
            return (bits if signed is given else bits.view(signed)).astype(held)

        def extend(group: Group, value: Value) -> None:
            group.registers[operand] = moved(widen, value)

        return extend

    def reads(self, operand: Operand, type: str, count: int) -> list[Reader]:
        return [self.read(item, type) for item in counted(flattened([operand]), count)]

    def writes(self, operand: Operand, type: str, count: int) -> list[Writer]:
        return [self.write(item, type) for item in counted(flattened([operand]), count)]

    def stores(self, space: str, size: int) -> None:
        """Every instruction that may write shared memory says how many bytes at a time."""
        if space in ("shared", "generic"):
            self.program.narrowest_store = min(self.program.narrowest_store, size)

    def items(self, operand: Operand, type: str, count: int) -> tuple[list[Operand], str]:
        """The items of a vector operand and their type; a b128 counts as two b64."""
        items = list(counted(flattened([operand]), count))
        if type != "b128":
            return items, type
        return [half for item in items for half in self.halves(item)], "b64"

    def halves(self, operand: Operand) -> tuple[Operand, Operand]:
        """The two 64-bit registers that stand for a 128-bit one, and live as long as it does."""
        if isinstance(operand, Sink):
            return operand, operand
        if not isinstance(operand, Register) or operand.type != "b128":
            raise malformed("a .b128 operand must be a .b128 register")
        if operand not in self.code.halves:
            low, high = (Register(operand.name, "b64", operand.index, None) for _ in range(2))
            self.code.halves[operand] = low, high
        return self.code.halves[operand]

    def control(self, operand: Operand, type: str, use: str) -> Numbers:
        """An operand that steers, so must be defined."""
        read = self.read(operand, type)
        return lambda group: defined(read(group), group.mask, use)

    def address(self, operand: Operand, space: str) -> Numbers:
        """A memory operand's address in its space, as int64."""
        if isinstance(operand, Element):
            return self._element(operand, space == "generic")
        if not isinstance(operand, Address) or operand.rest:
            raise malformed("an operand must be an address in brackets")
        base, offset = operand.base, uniform(operand.offset % 2**64, np.uint64).view(np.int64)
        own = space == "shared" and not self.remote
        if base is None:
            return lambda group: _in_own_block(group, offset) if own else offset
        if isinstance(base, Variable):
            if space not in ("generic", base.space):
                raise malformed(f"{base.name} is in .{base.space}, not in .{space}")
            start = self.symbol(base, space == "generic")
            return lambda group: start(group) + offset
        wide = base.bits == 64 and space in ("global", "generic")
        read = self.control(base, "u64" if wide else f"u{min(base.bits, 32)}", "an address")
        if wide and not operand.offset:
            return lambda group: read(group).view(_INT64)
        if wide:
            step = offset.reshape(())
            return lambda group: read(group).view(_INT64) + step
        narrow = offset.astype(np.uint32).reshape(())
        if own:
            return lambda group: _in_own_block(group, (read(group) + narrow).astype(_INT64))
        return lambda group: (read(group) + narrow).astype(_INT64)

    def generic_base(self, space: str) -> int:
        """What turns an address in a space into a generic one."""
        if space == "const":
            return self.program.symbols.constants.base
        return slot_base(_SLOTS[space]) if space in _SLOTS else 0

    def symbol(self, target: Variable | Function, generic: bool) -> Numbers:
        program, frame = self.program, self.code.frame.offsets
        target = program.symbols.linked.definition(target)
        if isinstance(target, Function):
            address = program.symbols.function_address(target)
        elif target in frame:
            offset = frame[target] + generic * self.generic_base("local")
            return lambda group: uniform(group.frame.base + offset, np.int64)
        elif target in program.parameters:
            address = program.parameters[target] + generic * self.generic_base("param")
        elif target.space != "shared":
            address = program.symbols.address(target, generic)
        elif target.size:
            start = program.shared.place(target) + generic * self.generic_base("shared")
            return lambda group: group.batch.own_shared + start
        else:  # it follows all static variables, of which more may yet be met
            program.shared.note_dynamic(target)
            base = generic * self.generic_base("shared")
            return lambda group: group.batch.own_shared + (program.shared.dynamic_start + base)
        fixed = uniform(address, np.int64)
        return lambda group: fixed

    def _number(self, operand: Operand) -> Numbers:
        if isinstance(operand, Special):
            special = specials.reader(operand.name)
            if special is None:
                raise Unsupported(f"{operand.name} is not modelled")
            self.program.shared.uses_reserved |= operand.name in specials.RESERVED_STARTS
            return lambda group: special(group.batch)
        if isinstance(operand, Element):
            return self._element(operand, False)
        if isinstance(operand, Symbol):
            start = self.symbol(operand.target, False)
        elif isinstance(operand, Modified):
            start = self.control(operand.register, operand.register.type, "an address")
        else:
            raise malformed("an operand must be a register or a constant")
        offset = operand.offset
        return lambda group: start(group).astype(np.int64) + offset

    def _element(self, element: Element, generic: bool) -> Numbers:
        start, size = self.symbol(element.array, generic), element.array.element_size
        index = self.control(element.register, element.register.type, "an address")
        signed = f"i{element.register.bits // 8}"
        return lambda group: (
            start(group) + (index(group).view(signed).astype(np.int64) + element.offset) * size
        )

    def _constant(self, immediate: Immediate, type: str) -> Reader:
        if (immediate, type) not in self._constants:
            value = scalar.constant(immediate, type).reshape(1, 1, 1)
            self._constants[immediate, type] = lambda group: value
        return self._constants[immediate, type]

    def _resized(self, register: Register, type: str) -> Reader:
        held, wanted = self._dtypes(register, type)
        if held == wanted:
            return lambda group: group.registers[register]
        return lambda group: moved(lambda bits: bits.astype(wanted), group.registers[register])

    @staticmethod
    def _dtypes(register: Register, type: str) -> tuple[np.dtype[np.generic], np.dtype[np.generic]]:
        if "b128" in (register.type, type):
            raise Unsupported("128-bit values can only be moved, loaded and stored")
        held, used = scalar.dtype(register.type), scalar.dtype(type)
        if (register.type == "pred") != (type == "pred") or held.itemsize < used.itemsize:
            raise malformed(f"{register.name} is .{register.type}, and cannot hold a .{type}")
        return held, used


# Makes one instruction into what it does.
Builder: TypeAlias = Callable[[Instruction, Decoder], Action]


def _in_own_block(group: Group, addresses: Array) -> Array:
    """The card stops at a `.shared` access whose address has another block's rank."""
    batch = group.batch
    if (
        batch.ranks.size > 1
        and (lanes := (addresses >> RANK_SHIFT != batch.ranks) & group.mask).any()
    ):
        detail = f"its address has the rank {at(addresses >> RANK_SHIFT, first(lanes))}"
        hint = "use .shared::cluster for what mapa gives, and keep all 32 bits of an own address"
        raise Finding(
            "access to another block's memory through .shared::cta", lanes, detail, hint=hint
        )
    return addresses


def _negated(read: Reader) -> Reader:
    def negate(group: Group) -> Value:
        value = read(group)
        if isinstance(value, Partial):
            return Partial(~value.bits, value.holes, value.origins)
        return ~value

    return negate
