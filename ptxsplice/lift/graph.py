"""The form that lifting works on: blocks of nodes, each of which computes its value once."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptxsplice.ir.model import Instruction

# Beside C++ types, an Op may take or give these.
OWN = "own"  # the type that inference finds for the node itself
ANY = "any"  # whatever type the argument has
NUMBER = "number"  # a 32-bit integer of either sign
POINTER = "pointer"  # a pointer to global memory, to any element

EVERYTHING = frozenset({"global", "shared", "local", "other", "lanes"})

BITS = {"bool": 1, "u8": 8, "i8": 8, "u16": 16, "i16": 16, "f16x1": 16, "bf16x1": 16}
BITS |= dict.fromkeys(("u32", "int", "float", "f16x2", "bf16x2"), 32)
BITS |= dict.fromkeys(("u64", "i64", "double"), 64)
UNSIGNED = {1: "bool", 8: "u8", 16: "u16", 32: "u32", 64: "u64"}
SIGNED = {8: "i8", 16: "i16", 32: "int", 64: "i64"}
INTEGERS = frozenset({*UNSIGNED.values(), *SIGNED.values()})


class Shape(NamedTuple):
    """A C++ object that holds several values: a tile, or without a name, an array."""

    name: str  # such as TileA<f16, 16, 32>
    word: str
    size: int
    role: str = ""  # a name for its variable


@dataclass(frozen=True, eq=False)
class Op:
    """What a node does. Make one with `op`, so that equal ones are the same object.

    `form` is its C++. There `$0` is an argument, `$[1:5]` some as a Vec, `$T` the result's type,
    `$R` a pointer to several results, `$R0` one of them, `$S0` the first of `shapes` and `$D` the
    shape of the results.
    """

    name: str  # a primitive of isa.expressions, or another kind of node
    form: str = ""
    gives: str = OWN
    takes: tuple[str, ...] = ()  # by argument; the last holds for the rest
    results: int = 1
    reads: frozenset[str] = frozenset()  # of EVERYTHING
    writes: frozenset[str] = frozenset()
    kept: bool = False  # even where nothing uses its result, although it writes nothing
    commutes: bool = False  # in its first two arguments
    portable: bool = True  # to HIP
    access: int = 0  # for a plain load or store: the bytes at its first argument
    shapes: tuple[Shape, ...] = ()  # its leading arguments, which must lie in such objects
    result: Shape | None = None  # where its results lie
    tied: bool = False  # the results replace the first of `shapes`, in the same object
    note: str = ""  # a comment
    detail: Any = None  # hashable; for the pass that handles this kind

    @property
    def pure(self) -> bool:
        return not (self.reads or self.writes or self.kept)

    def wants(self, position: int) -> str:
        return self.takes[min(position, len(self.takes) - 1)] if self.takes else ANY


@functools.cache
def op(name: str, form: str = "", gives: str = OWN, *takes: str, **fields: Any) -> Op:
    return Op(name, form, gives, takes, **fields)


CONSTANT = op("constant")
PHI = op("phi", "", OWN, OWN)
COPY = op("copy", "$0", OWN, OWN)
PART = op("part")  # one of the results of its argument
LEAF = op("leaf")  # a parameter, an input or an address, which has a name from the start
BRANCH = op("branch", "$0", "bool", "bool", results=0, kept=True)


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: Op
    args: list[Node]
    bits: int  # of its value, or of each of several
    block: Block | None = None  # None for constants and leaves
    origin: Instruction | None = None
    value: int = 0  # a constant's bits; a part's number
    zeros: int = 0  # the bits of its value that are known to be clear
    guarded: bool = False  # it runs only where its last argument is true
    parts: Sequence[Node] = ()  # its results, where they are several or lie in a shape
    type: str = ""  # in C++
    home: tuple[Variable, int] | None = None  # where its value is kept
    position: float = 0  # in its block

    @property
    def constant(self) -> int | None:
        return self.value if self.op is CONSTANT else None

    @property
    def most(self) -> int:
        """A bound on its value, as an unsigned number."""
        return ~self.zeros & (1 << self.bits) - 1

    @property
    def nonnegative(self) -> bool:
        return bool(self.zeros >> self.bits - 1 & 1)

    @property
    def values(self) -> Sequence[Node]:
        """The nodes that stand for its results."""
        return self.parts or ((self,) if self.op.results else ())

    @property
    def operands(self) -> list[Node]:
        """Its arguments without the guard."""
        return self.args[:-1] if self.guarded else self.args

    def __repr__(self) -> str:
        return f"<{self.op.form or self.op.name} {self.value if not self.args else len(self.args)}>"


@dataclass(eq=False, slots=True, repr=False)
class Variable:
    """A C++ variable: one value, an array of them, or a tile."""

    type: str  # of each value
    size: int = 1
    shape: str = ""  # the type of the whole, for a tile
    name: str = ""  # given from the start only where `outside`
    role: str = ""  # what to name it after
    outside: bool = False  # declared by the function's signature or a header
    indexed: bool = False  # an array even if its size is 1

    @property
    def scalar(self) -> bool:
        return self.size == 1 and not self.shape and not self.indexed


@dataclass(eq=False, repr=False)
class Block:
    """With two successors, its last node is a BRANCH, and the first is taken where that holds."""

    nodes: list[Node] = field(default_factory=list)
    phis: list[Node] = field(default_factory=list)  # their arguments follow `predecessors`
    successors: list[Block] = field(default_factory=list)
    predecessors: list[Block] = field(default_factory=list)

    def link(self, successor: Block) -> None:
        self.successors.append(successor)
        successor.predecessors.append(self)


@dataclass(eq=False, repr=False)
class Routine:
    """One C++ function. Its blocks are in an order in which only loops go backwards."""

    blocks: list[Block]
    pointers: set[Node] = field(default_factory=set)  # values that the PTX marks as addresses

    def nodes(self) -> Iterator[Node]:
        for block in self.blocks:
            yield from block.phis
            yield from block.nodes

    def users(self) -> dict[Node, list[Node]]:
        """For each value, the nodes that take it, once for each time."""
        found: dict[Node, list[Node]] = {}
        for node in self.nodes():
            for argument in node.args:
                found.setdefault(argument, []).append(node)
        return found

    def replace(self, replacements: Mapping[Node, Node]) -> None:
        """Give every user of a key its value instead. Values may be keys in turn."""
        if not replacements:
            return
        for node in self.nodes():
            for position, argument in enumerate(node.args):
                while argument in replacements:
                    node.args[position] = argument = replacements[argument]


def constant(value: int, bits: int) -> Node:
    value %= 1 << bits
    return _constant(value, bits)


@functools.cache
def _constant(value: int, bits: int) -> Node:
    return Node(CONSTANT, [], bits, value=value, zeros=~value & (1 << bits) - 1)


def leaf(name: str, bits: int, type: str = "", zeros: int = 0) -> Node:
    """A value that C++ has under this name. Without a type, inference chooses one."""
    variable = Variable(type, name=name, outside=True)
    return Node(LEAF, [], bits, zeros=zeros, type=type, home=(variable, 0))


def give_parts(node: Node) -> Node:
    """Make a node for each of its results."""
    node.parts = [
        Node(PART, [node], node.bits, node.block, node.origin, number)
        for number in range(node.op.results)
    ]
    return node


def maker(value: Node) -> Node:
    """The node whose execution gives a value."""
    return value.args[0] if value.op is PART else value
