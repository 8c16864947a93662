"""What an instruction's operands are once their names are resolved.

A name is not an identity: registers, variables and labels compare by object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from ptxsplice.isa.types import TYPES
from ptxsplice.source import Span

if TYPE_CHECKING:
    from ptxsplice.ir.model import Function, Scope

TYPE_BITS = {name: type.bits for name, type in TYPES.items()}


class Relocation(NamedTuple):
    """An address inside an initialiser; with `byte`, only that byte of it (the mask operator)."""

    target: Variable | Function
    offset: int
    generic: bool
    byte: int | None


Initialiser: TypeAlias = "dict[int, Immediate | Relocation]"  # by flat index of the scalar


@dataclass(eq=False, slots=True, repr=False)
class Variable:
    """One declared name in any state space: a variable, a parameter, or registers."""

    name: str
    space: str  # reg, param, local, shared, global, const or tex
    type: str  # without its dot: b8, f32, texref, ...
    span: Span  # the whole declaration, which may declare other names too
    scope: Scope | None = None  # None at module level and for a function's own parameters
    vector: int = 1
    dims: tuple[int, ...] = ()  # 0 where the size is left open, as in dynamic shared memory
    align: int = 1  # as declared, else the element's size
    linkage: str | None = None  # extern, visible, weak or common
    pointer: str | None = None  # for `.ptr` parameters: the space pointed to, or generic
    count: int | None = None  # the N of `%r<N>`
    read_init: Callable[[], Initialiser] | None = None

    @property
    def init(self) -> Initialiser | None:
        """The initial values, parsed on first use."""
        return self.read_init() if self.read_init else None

    @property
    def element_size(self) -> int:
        return (TYPE_BITS[self.type] + 7) // 8 * self.vector

    @property
    def size(self) -> int:
        size = self.element_size
        for extent in self.dims:
            size *= extent
        return size

    def __repr__(self) -> str:
        return f"<.{self.space} {self.name}>"


@dataclass(eq=False, slots=True, repr=False)
class Register:
    """One scalar register. A vector register is several: `%v.x`, `%v.y`, ..."""

    name: str
    type: str
    index: int  # dense within the function: `body.registers[index]`
    declaration: Variable | None  # None for the carry flag

    @property
    def bits(self) -> int:
        return TYPE_BITS[self.type]

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, slots=True, repr=False)
class Label:
    """A place in the code, or the name of a `.branchtargets`, `.calltargets` or prototype."""

    name: str
    span: Span
    scope: Scope
    index: int  # of the instruction that follows; may be one past the last
    kind: Literal["code", "branchtargets", "calltargets", "callprototype"] = "code"
    targets: list[Label | Function] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<label {self.name}>"


@dataclass(frozen=True, slots=True)
class Special:
    """A special register such as `%tid.x`. A whole `%tid` is a Vector of four."""

    name: str


@dataclass(frozen=True, slots=True)
class Immediate:
    """A constant. Floats are held as bits: `0f` literals as f32, every other one as f64."""

    value: int  # an integer is in -2**63 .. 2**64-1
    kind: Literal["int", "f32", "f64"] = "int"
    unsigned: bool = field(default=False, compare=False)  # its type in a constant expression


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable or function as a value: its address, or itself in a call's lists."""

    target: Variable | Function
    offset: int = 0


@dataclass(slots=True)
class Address:
    """`[base+offset]`, or `[handle, {x, y}]` with what follows the first comma in `rest`."""

    base: Register | Variable | None
    offset: int = 0
    rest: tuple[Operand, ...] = ()


@dataclass(slots=True)
class Vector:
    """`{a, b}`, also with one item, or a vector register used whole."""

    items: tuple[Operand, ...]


@dataclass(slots=True)
class Group:
    """A call's `(a, b)`."""

    items: tuple[Operand, ...]


@dataclass(slots=True)
class Pair:
    """The destinations `d|p`."""

    items: tuple[Operand, Operand]


@dataclass(slots=True)
class Not:
    """The predicate operand `!p`."""

    register: Register


@dataclass(slots=True)
class Modified:
    """A register with a video instruction's sign or selector (`-a.h0`), or plus a constant."""

    register: Register
    negated: bool = False
    selector: str | None = None
    offset: int = 0


@dataclass(slots=True)
class Element:
    """`array[register+constant]`. With a constant index it is an Address or a Symbol instead."""

    array: Variable
    register: Register
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Sink:
    """`_`."""


Operand: TypeAlias = (
    Register
    | Special
    | Immediate
    | Symbol
    | Label
    | Address
    | Vector
    | Group
    | Pair
    | Not
    | Modified
    | Element
    | Sink
)
Leaf: TypeAlias = "Register | Special | Immediate | Variable | Function | Label | Sink"


def leaves(operands: tuple[Operand, ...]) -> Iterator[Leaf]:
    """Everything that some operands name or state, left to right."""
    for operand in operands:
        if isinstance(operand, Register):
            yield operand
        elif isinstance(operand, (Vector, Group, Pair)):
            yield from leaves(operand.items)
        elif isinstance(operand, Address):
            if operand.base is not None:
                yield operand.base
            yield from leaves(operand.rest)
        elif isinstance(operand, (Not, Modified)):
            yield operand.register
        elif isinstance(operand, Element):
            yield operand.array
            yield operand.register
        elif isinstance(operand, Symbol):
            yield operand.target
        else:
            yield operand
