"""Moves, and integer instructions by way of the primitives of `isa.integers`."""

from __future__ import annotations

from ptxsplice import isa
from ptxsplice.ir.model import Instruction, Pair, Vector
from ptxsplice.isa import expressions
from ptxsplice.isa.expressions import Apply, Constant, Expression, Leaf
from ptxsplice.isa.integers import is_lowered, lower
from ptxsplice.lift.builder import Builder
from ptxsplice.lift.graph import NUMBER, SIGNED, UNSIGNED, Node, constant, op
from ptxsplice.lift.translation.floats import fuse_pair
from ptxsplice.lift.translation.frame import Frame

_PERMUTE = op("permute", "permute_bytes($0, $1, $2)", "u32", NUMBER)
# C++ has these only for 32 and 64 bits.
_WIDE_ONLY = frozenset({"udiv", "sdiv", "urem", "srem", "umin", "smin", "umax", "smax"})


def move(frame: Frame, instruction: Instruction) -> bool:
    build, operation = frame.builder, instruction.operation
    target, source = instruction.operands
    type = operation.type
    if type.bits > 64:
        raise frame.refuse("C++ has no 128-bit register")
    if isinstance(target, Vector) and isinstance(source, Vector):
        values = [frame.read(each, type) for each in source.items]
        for each, value in zip(target.items, values, strict=True):
            frame.write(each, value)
    elif isinstance(target, Vector):
        whole, bits = frame.read(source, type), type.bits // len(target.items)
        for number, each in enumerate(target.items):
            frame.write(each, build.piece(whole, number, bits))
    elif isinstance(source, Vector):
        values = [
            frame.read(x, isa.TYPES[f"b{type.bits // len(source.items)}"]) for x in source.items
        ]
        while len(values) > 1:
            values = [build.pack(*values[at : at + 2]) for at in range(0, len(values), 2)]
        frame.write(target, fuse_pair(frame, values[0]))
    else:
        frame.write(target, frame.read(source, type))
    return True


def integer(frame: Frame, instruction: Instruction) -> bool:
    operation = instruction.operation
    carries = operation.reads_carry or operation.writes_carry
    if not (carries or is_lowered(operation)):
        return False
    target, *given = instruction.operands
    roles = instruction.roles
    if not all(role.type for role in roles):
        return False
    sources = [
        frame.read(x, role.type) for x, role in zip(given, roles[1:], strict=True) if role.type
    ]
    if carries:
        results = [_with_carry(frame, operation, sources)]
    elif operation.name == "prmt" and not operation.mode:
        results = [frame.builder.node(_PERMUTE, sources, 32)]
    elif operation.name in ("mul", "mad") and operation.mode == "hi" and operation.type.bits >= 32:
        high = _product(frame.builder, operation, *sources[:2])
        results = [frame.builder.integer("add", high, sources[2]) if sources[2:] else high]
    else:
        lowered = lower(operation, [_expression(each) for each in sources])
        if lowered is None or (
            "sat" in operation.flags and max(t.bits for t in operation.types) > 32
        ):
            return False
        wanted = len(target.items) if isinstance(target, Pair) else 1
        results = [node_of(frame.builder, each) for each in lowered[:wanted]]
    for each, value in zip(
        target.items if isinstance(target, Pair) else [target], results, strict=True
    ):
        frame.write(each, value, bool(roles[0].type and roles[0].type.signed))
    return True


def dot_bytes(frame: Frame, instruction: Instruction) -> bool:
    (target, *given), types = instruction.operands, instruction.operation.types
    takes = ["int" if type.signed else "u32" for type in types]
    what = op("dot", "dot_bytes($0, $1, $2)", "u32", *takes, NUMBER)
    frame.write(target, frame.builder.node(what, [frame.read(x, types[0]) for x in given], 32))
    return True


def _expression(node: Node) -> Expression:
    return Leaf(node, node.bits) if node.constant is None else Constant(node.value, node.bits)


def node_of(build: Builder, root: Expression) -> Node:
    """An expression whose leaves are nodes."""
    found: dict[int, Node] = {}
    for each in expressions.nodes(root):
        if isinstance(each, Apply):
            found[id(each)] = _applied(build, each, [found[id(x)] for x in each.arguments])
        elif isinstance(each, Leaf):
            assert isinstance(each.source, Node)
            found[id(each)] = each.source
        else:
            found[id(each)] = constant(each.value, each.bits)
    return found[id(root)]


def _applied(build: Builder, what: Apply, args: list[Node]) -> Node:
    if what.primitive in _WIDE_ONLY and what.bits < 32:
        wide = [build.resize(each, 32, what.primitive[0] == "s") for each in args]
        return build.resize(build.integer(what.primitive, *wide), what.bits)
    return build.integer(what.primitive, *args, bits=what.bits)


def _product(build: Builder, operation: isa.Operation, a: Node, b: Node) -> Node:
    if operation.mode != "hi":
        return build.integer("mul", a, b)
    type = (SIGNED if operation.type.signed else UNSIGNED)[a.bits]
    return build.node(op("high", "multiply_high($0, $1)", type, type), [a, b], a.bits)


def _with_carry(frame: Frame, operation: isa.Operation, sources: list[Node]) -> Node:
    """A subtraction adds the complement, so its flag is set where nothing was borrowed."""
    build, flag = frame.builder, frame.function.body.carry
    subtracts = operation.name in ("sub", "subc")
    a, b = (_product(build, operation, *sources[:2]), sources[2]) if sources[2:] else sources
    b = build.integer("xor", b, -1) if subtracts else b
    carry = frame.value(flag) if operation.reads_carry else constant(subtracts, flag.bits)
    total = build.integer("add", build.integer("add", a, b), build.resize(carry, a.bits))
    if operation.writes_carry:
        equal = build.integer("and", build.integer("eq", total, a), build.resize(carry, 1))
        frame.write(flag, build.integer("or", build.integer("ult", total, a), equal))
    return total
