"""Gives each value a C++ type. Loads, choices and moves take the one that their neighbours want."""

from __future__ import annotations

from collections import Counter

from ptxsplice.isa.expressions import PRIMITIVES
from ptxsplice.lift.builder import PACK, PIECE, SELECT
from ptxsplice.lift.graph import CONSTANT, LEAF, OWN, PART, UNSIGNED, Node, Routine, op

# What a register's bits stand for, and with its width, its type.
_KINDS = {"float": "f32", "double": "f64", "f16x1": "f16", "f16x2": "f16"}
_KINDS |= {"bf16x1": "bf16", "bf16x2": "bf16"}
_TYPES = {("f32", 32): "float", ("f64", 64): "double", ("f16", 16): "f16x1", ("f16", 32): "f16x2"}
_TYPES |= {("bf16", 16): "bf16x1", ("bf16", 32): "bf16x2"}
_WIDENED = op("convert", "widened($0)", "float", "bf16x1")


class Classes:
    """Disjoint sets of nodes."""

    def __init__(self) -> None:
        self._parent: dict[Node, Node] = {}

    def find(self, node: Node) -> Node:
        root = node
        while root in self._parent:
            root = self._parent[root]
        while node is not root:
            self._parent[node], node = root, self._parent[node]
        return root

    def join(self, a: Node, b: Node) -> None:
        if (a := self.find(a)) is not (b := self.find(b)):
            self._parent[a] = b


def _stated(node: Node) -> str | None:
    """The type that a value has by its own nature."""
    what = node.args[0].op if node.op is PART else node.op
    if node.op is LEAF:
        return node.type or None
    if what.gives != OWN:
        return what.gives
    halves = what in (PACK, PIECE) and {node.bits, node.args[0].bits} == {16, 32}
    if what is SELECT or halves or not (what.name in PRIMITIVES or what in (PACK, PIECE)):
        return None
    return UNSIGNED[node.bits]


def _wanted(node: Node, position: int) -> str:
    if node.guarded and position == len(node.args) - 1:
        return "bool"
    if node.op in (PACK, PIECE):
        return OWN if _stated(node) is None else "u32"
    return (
        "u32" if node.op.name in PRIMITIVES and node.op is not SELECT else node.op.wants(position)
    )


def _recognise_bf16(routine: Routine) -> None:
    """Compilers widen a bf16 by putting zeros below it."""
    for node in routine.nodes():
        for position, value in enumerate(node.args):
            packed = value.op is PACK and value.bits == 32 and value.args[0].constant == 0
            if packed and node.op.wants(position) == "float":
                value.op, value.args = _WIDENED, value.args[1:]


def infer_types(routine: Routine) -> None:
    _recognise_bf16(routine)
    classes, votes = Classes(), list[tuple[Node, str]]()
    stated: dict[Node, str | None] = {}
    for node in routine.nodes():
        stated.update((each, _stated(each)) for each in (node, *node.parts))
        for part in node.parts:
            classes.join(part, node)
        if node.op.name == "load" and node.op.detail:
            votes.append((node, node.op.detail))
    for node in routine.nodes():
        for position, argument in enumerate(node.args):
            if argument.op is CONSTANT:
                continue
            has = stated.setdefault(argument, _stated(argument) if argument.op is LEAF else None)
            wanted = _wanted(node, position)
            if wanted == OWN and has is None:
                classes.join(argument, node)
            elif wanted == OWN and has and not (argument.op is LEAF and has == "u32"):
                votes.append((node, has))
            elif has is None and wanted in (*_KINDS, "u32", "int", "u16"):
                votes.append((argument, wanted))
    counts: dict[Node, Counter[str]] = {}
    for node, type in votes:
        counts.setdefault(classes.find(node), Counter())[_KINDS.get(type, "")] += 1 + (
            type in _KINDS
        )
    kinds = {root: count.most_common(1)[0][0] for root, count in counts.items()}
    for node, given in stated.items():
        kind = kinds.get(classes.find(node), "")
        node.type = given or _TYPES.get((kind, node.bits)) or UNSIGNED.get(node.bits, "")
        if node.op is LEAF and node.home:
            node.home[0].type = node.type
