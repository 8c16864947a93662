"""A value with a constant added to it, or its bits flipped by one, is written wherever it is used.

So `x`, `x + 16` and `(x ^ 32) + 16` all count as uses of `x`, and can be one expression in a loop.
"""

from __future__ import annotations

from ptxsplice.isa.expressions import signed
from ptxsplice.lift.builder import INTEGER
from ptxsplice.lift.graph import CONSTANT, Node

_ADD, _XOR = INTEGER["add"], INTEGER["xor"]


def is_offset(node: Node) -> bool:
    if node.op is _ADD:
        return node.args[1].op is CONSTANT and not _is_sum(node.args[0])
    if node.op is not _XOR or node.args[1].op is not CONSTANT:
        return False
    inner = node.args[0]
    twice = inner.op in (_ADD, _XOR) and inner.args[1].op is CONSTANT
    return not twice and 0 < node.args[1].value < 1 << node.bits - 1


def _is_sum(node: Node) -> bool:
    return node.op is _ADD and node.args[1].op is CONSTANT


def taken_apart(node: Node) -> tuple[Node, int, int]:
    """`x`, `flip` and `step`, where the value is `(x ^ flip) + step`."""
    flip = step = 0
    if node.op is _ADD and is_offset(node):
        node, step = node.args[0], signed(node.args[1].value, node.bits)
    if node.op is _XOR and is_offset(node):
        node, flip = node.args[0], node.args[1].value
    return node, flip, step


def base(node: Node) -> Node:
    return taken_apart(node)[0] if node.op is _ADD or node.op is _XOR else node
