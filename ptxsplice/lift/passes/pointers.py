"""Turns the integers that address global memory into typed pointers, and their offsets into
counts of elements."""

from __future__ import annotations

from ptxsplice.isa.expressions import signed
from ptxsplice.lift.builder import INTEGER, SELECT, Builder
from ptxsplice.lift.control import Control
from ptxsplice.lift.graph import (
    BITS,
    CONSTANT,
    LEAF,
    OWN,
    PART,
    PHI,
    POINTER,
    UNSIGNED,
    Node,
    Routine,
    constant,
    op,
)
from ptxsplice.lift.passes.inference import Classes

_ADD = INTEGER["add"]
_AS_POINTER = op("symbol", "$0", OWN, OWN)
_NARROWER = {"f16x2": "f16x1", "bf16x2": "bf16x1"}


def element_of(pointer: str) -> str:
    return pointer.removeprefix("const ").removesuffix("*")


def type_pointers(routine: Routine) -> None:
    accesses = [
        (node, argument)
        for node in routine.nodes()
        for position, argument in enumerate(node.operands)
        if node.op.wants(position) == POINTER and argument.op is not CONSTANT
    ]
    classes, pointers = _trace([address for _, address in accesses], _likeness(routine))
    members: dict[Node, list[Node]] = {}
    for node in pointers:
        members.setdefault(classes.find(node), []).append(node)
    users: dict[Node, list[Node]] = {}
    for node, address in accesses:
        users.setdefault(classes.find(address), []).append(node)
    types = {root: _type(users[root], nodes) for root, nodes in members.items()}
    _rewrite(routine, {node: types[classes.find(node)] for node in pointers})


def _likeness(routine: Routine) -> dict[Node, int]:
    """How much each 64-bit value looks like an address, rather than an offset."""
    found = dict.fromkeys(routine.pointers, 3)
    for node in routine.nodes():
        for each in (*node.args, node):
            if each.bits != 64 or each in found:
                continue
            if each is node and node.op in (_ADD, PHI, SELECT):
                found[each] = max(found.get(argument, 0) for argument in node.args)
            elif each.op is LEAF or each.op.name == "symbol":
                found[each] = 2
            elif each.op is PART or not each.op.pure:
                found[each] = 1
    return found


def _trace(addresses: list[Node], likeness: dict[Node, int]) -> tuple[Classes, dict[Node, None]]:
    """The values that addresses are offset from. Each sum among them gets its pointer first."""
    classes, found, work = Classes(), dict[Node, None](), addresses[::-1]
    while work:
        node = work.pop()
        if node in found:
            continue
        found[node] = None
        if node.op is _ADD and likeness.get(node.args[1], 0) > likeness.get(node.args[0], 0):
            node.args.reverse()
        sources = {_ADD: node.args[:1], PHI: node.args, SELECT: node.args[1:]}.get(node.op, [])
        for source in sources:
            if source.op is not CONSTANT:
                classes.join(source, node)
                work.append(source)
    return classes, found


def _type(accesses: list[Node], pointers: list[Node]) -> str:
    moved = {_moved(node) for node in accesses} - {""}
    sizes = {BITS.get(each, 64) // 8 for each in moved}
    named = moved.difference(UNSIGNED.values())
    element = min(named or moved or {"u32"}) if len(sizes) <= 1 and len(named) <= 1 else "u8"
    element = element if element in BITS else "u64"
    offsets = [node.args[1] for node in pointers if node.op is _ADD]
    while not all(_divides(BITS[element] // 8, offset) for offset in offsets):
        element = _NARROWER.get(element) or UNSIGNED[BITS[element] // 2]
    written = any(node.op.name in ("store", "atomic") for node in accesses)
    return f"{'' if written else 'const '}{element}*"


def _moved(access: Node) -> str:
    """The type of what an instruction reads or writes, if it has one."""
    if access.op.name == "store":
        value = access.operands[-1]
        return value.type or UNSIGNED[value.bits]
    if access.op.result:  # a tile: its strides are in bytes
        return access.type if access.type != "u32" else "u8"
    return access.type if access.op.name in ("load", "atomic") else ""


def _divides(size: int, offset: Node, exactly: bool = False, depth: int = 0) -> bool:
    """Whether a factor can be taken out. Under an extension, nothing may wrap around."""
    name, args = offset.op.name, offset.args
    if size == 1 or offset.op is CONSTANT:
        return offset.value % size == 0
    if depth > 8 or name not in ("add", "sub", "mul", "zext"):
        return False
    if name == "zext":
        return _divides(size, args[0], True, depth + 1)
    most = args[0].most * args[1].most if name == "mul" else args[0].most + args[1].most
    if exactly and (name == "sub" or most >> offset.bits - 1):
        return False
    found = (_divides(size, each, exactly, depth + 1) for each in args)
    return any(found) if name == "mul" else all(found)


def _divided(build: Builder, size: int, offset: Node, exactly: bool = False) -> Node:
    name, args = offset.op.name, offset.args
    if size == 1:
        return offset
    if offset.op is CONSTANT:
        return constant(signed(offset.value, offset.bits) // size, offset.bits)
    if name == "zext":
        return build.resize(_divided(build, size, args[0], True), offset.bits)
    if name == "mul":
        other, factor = args if _divides(size, args[1], exactly) else args[::-1]
        return build.integer("mul", other, _divided(build, size, factor, exactly))
    return build.integer(name, *(_divided(build, size, each, exactly) for each in args))


def _rewrite(routine: Routine, types: dict[Node, str]) -> None:
    build, cast = Builder(Control(routine.blocks)), dict[Node, Node]()
    offsets: dict[Node, Node] = {}

    def retype(node: Node) -> None:
        free = node.op in (_ADD, PHI, SELECT) or (
            node.op.name in ("load", "symbol") and node.op.gives == OWN
        )
        if node.op is LEAF and node.home and node.home[0].role == "parameter":
            node.type = node.home[0].type = types[node]
        elif free:
            node.type = types[node]
        else:
            cast[node] = Node(_AS_POINTER, [], 64, build.block, node.origin, type=types[node])
            build.block.nodes.append(cast[node])

    for block in routine.blocks:
        build.block, nodes, block.nodes = block, block.nodes, []
        first = [node for node in types if node.op is LEAF] if block is routine.blocks[0] else []
        for node in (*first, *filter(types.__contains__, block.phis)):
            retype(node)
        for node in nodes:
            if node in types and node.op is _ADD:
                size = BITS[element_of(types[node])] // 8
                offsets[node] = _divided(build, size, node.args[1])
                block.nodes.append(node)
            else:
                build.keep(node)
            for value in filter(types.__contains__, node.values):
                retype(value)
    for node, offset in offsets.items():  # only now: the sum may be part of another offset
        node.args[1] = offset
    for node in routine.nodes():
        node.type = node.type or UNSIGNED.get(node.bits, "")
        for position, argument in enumerate(node.args):
            as_pointer = node.op.wants(position) == POINTER or (
                node in types and node.op is not _ADD
            )
            if argument in cast and (as_pointer or (node in types and position == 0)):
                node.args[position] = cast[argument]
    for node, pointer in cast.items():
        pointer.args = [node]
