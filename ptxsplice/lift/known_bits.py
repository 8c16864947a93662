"""Which bits of an integer primitive's result are certainly clear."""

from __future__ import annotations

from ptxsplice.lift.graph import Node


def trailing_zeros(node: Node) -> int:
    most = node.most
    return (most & -most).bit_length() - 1 if most else node.bits


def zeros_of(name: str, args: list[Node], bits: int) -> int:
    return ~_possible(name, args, bits) & (1 << bits) - 1


def _possible(name: str, args: list[Node], bits: int) -> int:
    """The bits that may be set."""
    first, last = args[0], args[-1]
    if name == "and":
        return first.most & last.most
    if name in ("or", "xor") or (name == "add" and not first.most & last.most):
        return first.most | last.most
    if name == "select":
        return args[1].most | last.most
    if name == "add":
        return _between(min(map(trailing_zeros, args)), first.most + last.most)
    if name == "sub":
        return -1 << min(map(trailing_zeros, args))
    if name == "mul":
        if last.constant and last.value.bit_count() == 1:
            return first.most * last.value
        return _between(sum(map(trailing_zeros, args)), first.most * last.most)
    if name == "ushr":
        return _between(0, first.most) if last.constant is None else first.most >> last.value
    if name in ("zext", "trunc"):
        return first.most
    if name == "sext":
        return first.most | -1 << first.bits
    if name == "umin":
        return _between(0, min(first.most, last.most))
    if name == "udiv" and last.constant:
        return _between(0, first.most // last.value)
    if name == "urem" and last.constant:
        return _between(0, last.value - 1)
    if name in ("popc", "clz"):
        return _between(0, bits)
    return -1


def _between(lowest_bit: int, most: int) -> int:
    return (1 << most.bit_length()) - 1 >> lowest_bit << lowest_bit
