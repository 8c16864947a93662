"""The IR: modules, functions, instructions and their operands, which all refer to each other.

A name is not an identity: registers, variables and labels compare by object. Facts about the IR
live in side tables, not here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from ptxsplice import isa
from ptxsplice.isa.types import TYPES
from ptxsplice.source import Source, Span, Unsupported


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
        return (TYPES[self.type].bits + 7) // 8 * self.vector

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
        return TYPES[self.type].bits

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


class Opcode(NamedTuple):
    """A dotted opcode as it is written. `Instruction.operation` is what it means."""

    text: str  # ld.global.v4.u32
    name: str  # ld


@dataclass(eq=False, slots=True, repr=False)
class Scope:
    """A pair of braces. The function's own is the root."""

    parent: Scope | None
    start: int  # offset of `{`
    first: int  # index of the first instruction inside
    end: int = 0  # offset past `}`
    stop: int = 0  # index past the last instruction inside


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    opcode: Opcode
    operands: tuple[Operand, ...]
    guard: Register | None
    negated: bool  # the guard is `@!p`
    index: int  # in `body.instructions`
    scope: Scope
    source: Source
    start: int  # offset of the guard or opcode
    end: int  # offset past `;`

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)

    @property
    def line(self) -> int:
        return self.source.line_of(self.start)

    @property
    def last_line(self) -> int:
        return self.source.line_of(self.end - 1)

    @property
    def operation(self) -> isa.Operation:
        """What it means. An unknown opcode, modifier or count of operands is Unsupported."""
        try:
            operation = isa.decode(self.opcode.text)
            if len(self.operands) not in operation.signatures:
                isa.signature(operation, [False] * len(self.operands))
        except Unsupported as error:
            raise Unsupported(error.message, self.span, hint=error.hint, kind=error.kind) from None
        return operation

    @property
    def roles(self) -> tuple[isa.Role, ...]:
        """What each operand is for."""
        operation, operands = self.operation, self.operands
        candidates = operation.signatures[len(operands)]
        if len(candidates) == 1:
            return candidates[0]
        if operation.flow == "call":
            returns = len(operands) > 1 and isinstance(operands[0], Group)
            fitting = (roles for roles in candidates if roles[0].written == returns)
            return next(fitting, candidates[0])
        return isa.signature(operation, [type(operand) is Address for operand in operands])

    @property
    def named(self) -> dict[str, Operand]:
        """The operands by their names in the instruction table."""
        return {role.name: each for role, each in zip(self.roles, self.operands, strict=True)}

    @property
    def results(self) -> int:
        """How many leading operands are written."""
        return sum(role.written for role in self.roles)

    def __repr__(self) -> str:
        return f"<line {self.line}: {self.opcode.text}>"


@dataclass(eq=False, repr=False)
class Body:
    """A function's statements with every name resolved, each list in the order of the text."""

    instructions: list[Instruction]
    registers: list[Register]  # those that are named somewhere, the carry flag first
    variables: list[Variable]  # every declaration, `.reg` included
    labels: list[Label]
    scopes: list[Scope]  # the root first
    formals: dict[Variable, tuple[Register, ...]]  # the registers of `.reg` parameters and returns
    prototypes: list[Span] = field(default_factory=list)  # of functions declared inside it

    @property
    def carry(self) -> Register:
        return self.registers[0]


class Signature(NamedTuple):
    params: tuple[Variable, ...]
    returns: tuple[Variable, ...]
    directives: dict[str, tuple[int, ...]]  # maxntid, reqntid, maxnreg, noreturn, ...
    params_end: int | None  # offset of the `)` that closes the parameters


@dataclass(eq=False, repr=False)
class Function:
    """An `.entry` or `.func`. A prototype and its later definition are one Function.

    Its signature and its body are parsed on first use.
    """

    module: Module
    name: str
    is_entry: bool
    linkage: str | None
    span: Span  # the definition, else the prototype
    declared_at: int  # offset of the first prototype or of the definition
    body_span: Span | None  # braces included
    alias_of: Function | None = None

    @property
    def defined(self) -> bool:
        return self.body_span is not None

    @cached_property
    def signature(self) -> Signature:
        return self.module.parse_signature(self)

    @cached_property
    def body(self) -> Body:
        return self.module.parse_body(self)

    @property
    def params(self) -> tuple[Variable, ...]:
        return self.signature.params

    @cached_property
    def param_offsets(self) -> dict[Variable, int]:
        """Where each parameter begins in the packed block that a launch passes."""
        offsets, end = {}, 0
        for param in self.params:
            offsets[param] = -(-end // param.align) * param.align
            end = offsets[param] + param.size
        return offsets

    @property
    def param_bytes(self) -> int:
        """Where that block ends."""
        return max((start + param.size for param, start in self.param_offsets.items()), default=0)

    @property
    def returns(self) -> tuple[Variable, ...]:
        return self.signature.returns

    @property
    def directives(self) -> dict[str, tuple[int, ...]]:
        return self.signature.directives

    @property
    def params_end(self) -> int | None:
        return self.signature.params_end

    def __repr__(self) -> str:
        return f"<function {self.name}>"


@dataclass(eq=False, repr=False)
class Module:
    """One PTX module: its text, and an index of what the text declares."""

    source: Source
    parse_signature: Callable[[Function], Signature]
    parse_body: Callable[[Function], Body]
    version: tuple[int, int] = (0, 0)
    target: str = ""  # sm_90a
    address_size: int = 32
    header_end: int = 0  # offset past the last of `.version`, `.target` and `.address_size`
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    prototypes: list[Span] = field(default_factory=list)  # every function's, also if it is defined
    sections: list[Span] = field(default_factory=list)  # the braces of each, and their data

    @property
    def text(self) -> str:
        return self.source.text

    @property
    def entries(self) -> list[Function]:
        return [f for f in self.functions.values() if f.is_entry and f.defined]

    def __repr__(self) -> str:
        return f"<module {self.source.name}>"
