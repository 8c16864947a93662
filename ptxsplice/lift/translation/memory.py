"""Loads, stores, atomics, asynchronous copies and conversions of addresses."""

from __future__ import annotations

from collections.abc import Set

from ptxsplice import isa
from ptxsplice.ir.model import Immediate, Instruction, Operand, Register, Sink
from ptxsplice.lift.graph import (
    ANY,
    EVERYTHING,
    NUMBER,
    OWN,
    POINTER,
    UNSIGNED,
    Node,
    op,
)
from ptxsplice.lift.translation.frame import CPP_TYPES, Frame, items, modified

_HINTS = {name: name for name in ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt")}
_HINTS |= {f"L1::{name}": f"L1_{name}" for name in ("evict_first", "evict_last", "no_allocate")}
_HINTS |= {f"L2::{size}B": f"L2_{size}B" for size in (64, 128, 256)}
_ATOMICS = {"exch": "exchange", "cas": "compare_exchange", "inc": "increment", "dec": "decrement"}
_ATOMICS |= {name: name for name in ("add", "min", "max", "and", "or", "xor")}
_ANYWHERE = frozenset({"global", "shared", "local"})


class Place:
    """An address as the support header takes it."""

    def __init__(self, frame: Frame, operand: Operand, space: str) -> None:
        self.node: Node = frame.address(operand, [space], 32 if space == "shared" else 64)
        if space == "param":
            self.node, space = frame.to_generic(self.node, space), "generic"
        self.space = space
        self.takes = {"global": POINTER, "shared": "u32"}.get(space, "u64")
        wrapper = {"const": "constant", "local": "local", "generic": "generic"}.get(space)
        self.form = f"{wrapper}($0)" if wrapper else "$0"
        self.touches = _ANYWHERE if space == "generic" else frozenset({space})


def _modifiers(operation: isa.Operation, implied: Set[str] = frozenset()) -> list[str] | None:
    """Template arguments; None if the header cannot say them."""
    order = {"volatile": "volatile_", "weak": None}.get(operation.order or "", operation.order)
    found = [each for each in (order, operation.scope) if each]
    found += (name for hint, name in _HINTS.items() if hint in operation.hints)
    remote = operation.scope == "cluster" or "shared::cluster" in operation.qualified_spaces
    plain = not (operation.flags - implied or remote) and operation.hints <= _HINTS.keys()
    return found if plain and len(found) <= 3 else None


def _fits(operation: isa.Operation) -> bool:
    return operation.vector <= 4 and operation.type.bits <= 64


def load(frame: Frame, instruction: Instruction) -> bool:
    operation, modifiers = instruction.operation, _modifiers(instruction.operation)
    if modifiers is None or not _fits(operation):
        return False
    targets, type = items(instruction.operands[0]), operation.type
    place = Place(frame, instruction.operands[1], operation.space)
    name, takes = ("load_shared", NUMBER) if place.space == "shared" else ("load", place.takes)
    condition = ", $1" if frame.guard else ""
    if len(targets) == 1:
        form = f"{modified(name, '$T', *modifiers)}({place.form}{condition})"
    else:
        form = f"{modified(name, len(targets), *modifiers)}($R, {place.form}{condition})"
    what = op(
        "load",
        form,
        OWN,
        *(takes, "bool"),
        results=len(targets),
        reads=place.touches,
        writes=EVERYTHING if operation.ordered else frozenset(),
        access=len(targets) * type.bits // 8,
        detail=CPP_TYPES.get(type) if type.floating else None,
    )
    node = frame.builder.node(what, [place.node, *filter(None, [frame.guard])], type.bits)
    for target, value in zip(targets, node.values, strict=True):
        if frame.guard and isinstance(target, Register) and frame.value(target).constant == 0:
            frame.registers[target] = frame.builder.resize(value, target.bits, type.signed)
        else:
            frame.write(target, value, type.signed)
    return True


def store(frame: Frame, instruction: Instruction) -> bool:
    operation, modifiers = instruction.operation, _modifiers(instruction.operation)
    given = items(instruction.operands[1])
    if modifiers is None or not _fits(operation) or Sink() in given:
        return False
    place = Place(frame, instruction.operands[0], operation.space)
    name, takes = ("store_shared", NUMBER) if place.space == "shared" else ("store", place.takes)
    values = [frame.read(each, operation.type) for each in given]
    stored = "$1" if len(values) == 1 else f"$[1:{len(values) + 1}]"
    what = op(
        "store",
        f"{modified(name, *modifiers)}({place.form}, {stored})",
        "",
        *(takes, ANY),
        results=0,
        writes=EVERYTHING if operation.ordered else place.touches,
        access=0 if operation.ordered else len(values) * operation.type.bits // 8,
    )
    frame.emit(what, [place.node, *values])
    return True


def atomic(frame: Frame, instruction: Instruction) -> bool:
    operation, named = instruction.operation, instruction.named
    type = operation.type
    modifiers = _modifiers(operation, implied={"noftz"} if type.lanes == 2 else set())
    adds_floats = type in ("f32", "f64", "f16x2", "bf16x2") and operation.reduction == "add"
    whole = type.bits in (32, 64) and (type.integer or adds_floats)
    if (
        modifiers is None
        or operation.reduction not in _ATOMICS
        or not whole
        or operation.vector > 1
    ):
        return False
    typed = type.floating or (type.signed and operation.reduction in ("min", "max"))
    cpp = CPP_TYPES[type] if typed else UNSIGNED[type.bits]
    place = Place(frame, named["address"], operation.space)
    values = [frame.read(named[name], type) for name in "ab" if name in named]
    name = modified(f"atomic_{_ATOMICS[operation.reduction]}", *modifiers)
    form = f"{name}({place.form}, {'$1, $2' if len(values) == 2 else '$1'})"
    what = op("atomic", form, cpp, place.takes, cpp, results=int("d" in named), writes=EVERYTHING)
    node = frame.emit(what, [place.node, *values], type.bits)
    if "d" in named:
        frame.write(named["d"], node)
    return True


def copy_async(frame: Frame, instruction: Instruction) -> bool:
    modifiers, named = _modifiers(instruction.operation), instruction.named
    size, filled = named["size"], named.get("filled")
    if modifiers is None or not isinstance(size, Immediate):
        return False
    args = [frame.address(named["destination"], ["shared"], 32)]
    args.append(frame.address(named["source"], ["global"], 64))
    if isinstance(filled, Register) and filled.bits == 1:  # it says to ignore the source
        wanted = frame.builder.resize(frame.builder.negation(frame.value(filled)), 32)
        args.append(frame.builder.integer("mul", wanted, size.value))
    elif filled is not None:
        args.append(frame.read(filled, isa.TYPES["u32"]))
    form = f"{modified('copy_async', size.value, *modifiers)}($0, $1{', $2' * (len(args) - 2)})"
    spaces = {"reads": frozenset({"global"}), "writes": frozenset({"shared"})}
    frame.emit(op("copy_async", form, "", NUMBER, POINTER, NUMBER, results=0, **spaces), args)
    return True


def convert_address(frame: Frame, instruction: Instruction) -> bool:
    operation, (target, source) = instruction.operation, instruction.operands
    if "shared::cluster" in operation.qualified_spaces:
        return False
    if operation.type.bits != 64:
        raise frame.refuse("generic addresses of 32 bits have no C++")
    value = frame.read(source, operation.type)
    if operation.space == "global":
        frame.marked.add(value)
    change = frame.from_generic if "to" in operation.flags else frame.to_generic
    frame.write(target, change(value, operation.space))
    return True
