"""Which effects may pass each other. What is not proved apart keeps its order."""

from __future__ import annotations

from ptxsplice.lift.graph import BITS, Node
from ptxsplice.lift.offsets import taken_apart
from ptxsplice.lift.passes.pointers import element_of

_SHARED = frozenset({"shared"})


class Ordering:
    def __init__(self) -> None:
        self._arrays: dict[Node, object] = {}

    def array(self, node: Node) -> object:
        """The one shared array that an access is within, if that is known."""
        touched = (node.op.reads | node.op.writes) - {"lanes", "global"}
        direct = node.op.name in ("load", "store", "copy_async") and touched == _SHARED
        return self.array_at(node.args[0]) if direct else None

    def array_at(self, address: Node, depth: int = 0) -> object:
        if address not in self._arrays:
            found = address.op.detail if address.op.name == "symbol" else None
            if address.op.name == "add" and depth < 16:
                known = [x for each in address.args if (x := self.array_at(each, depth + 1))]
                found = known[0] if len(known) == 1 else None
            self._arrays[address] = found
        return self._arrays[address]

    def may_touch(self, a: Node, b: Node) -> bool:
        """Whether one may write an array or a space that the other reads or writes."""
        spaces = (a.op.writes & (b.op.reads | b.op.writes)) | (b.op.writes & a.op.reads)
        if spaces == _SHARED and (first := self.array(a)) and (second := self.array(b)):
            return first == second
        return bool(spaces)

    def conflict(self, a: Node, b: Node) -> bool:
        """For two stores, also tells apart constant offsets from one address."""
        if not self.may_touch(a, b):
            return False
        if not (a.op.access and b.op.access and a.op.name == b.op.name == "store"):
            return True
        (*first, at), (*second, other) = taken_apart(a.args[0]), taken_apart(b.args[0])
        if first != second or a.op.writes != b.op.writes or a.args[0].type != b.args[0].type:
            return True
        size = BITS[element_of(a.args[0].type)] // 8 if "*" in a.args[0].type else 1
        return -b.op.access < (other - at) * size < a.op.access

    def epochs(self, nodes: list[Node]) -> dict[Node, float]:
        """For each node that only reads, the position of the last write that it must follow."""
        last: dict[tuple[frozenset[str], object], Node] = {}
        found: dict[Node, float] = {}
        for node in nodes:
            if node.op.writes:
                last[node.op.writes, self.array(node)] = node
            elif node.op.reads:
                writes = (each for each in last.values() if self.may_touch(each, node))
                found[node] = max((each.position for each in writes), default=-1)
        return found
