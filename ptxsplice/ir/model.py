"""Modules, functions and instructions. Facts about them live in side tables, not here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ptxsplice import isa
from ptxsplice.ir.operands import Address, Group, Label, Operand, Register, Variable
from ptxsplice.source import Source, Span, Unsupported


class Opcode(NamedTuple):
    """A dotted opcode. Modifiers may come in any order; only types are positional."""

    text: str  # ld.global.v4.u32
    name: str  # ld
    modifiers: tuple[str, ...]  # global, v4, u32; `shared::cta` is one modifier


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
