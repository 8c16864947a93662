"""What a region names that a callee cannot: the kernel's parameters and its own variables.

Each such use becomes a Context, a word that the caller works out and passes. Variables stay where
they were declared, so the layout of shared and local memory does not change.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from ptxsplice.analysis.flow import Flow
from ptxsplice.ir.glue import Glue
from ptxsplice.ir.meaning import meaning, source
from ptxsplice.ir.model import (
    Address,
    Element,
    Immediate,
    Instruction,
    Operand,
    Register,
    Symbol,
    Variable,
    Vector,
    leaves,
)
from ptxsplice.ir.printer import Rename, guard_text, own_name, show
from ptxsplice.isa.expressions import Expression, Leaf, resize, substitute
from ptxsplice.rewrite.region import Region
from ptxsplice.source import Unsupported

_OWN_FRAME = frozenset({"alloca", "stacksave", "stackrestore"})


class Context(NamedTuple):
    """`load`: a parameter's bytes. `address`: in the variable's own space. `generic`: its generic
    address. `to_generic`: what turns any address in the parameter space into a generic one."""

    kind: Literal["load", "address", "generic", "to_generic"]
    variable: Variable
    offset: int
    bits: int
    type: str = ""  # of a load that is narrower than its word: s8, u16, ...

    def compute(self, glue: Glue, name: str) -> str:
        """In the caller, where the variable has this name: a register that holds the word."""
        word, place = f"b{self.bits}", f"{name}+{self.offset}" if self.offset else name
        if self.kind == "load":
            return glue.computed(f"ld.param.{self.type or word}", word, f"[{place}]")
        address = glue.computed(f"mov.u{self.bits}", word, place)
        if self.kind == "address":
            return address
        generic = glue.computed(f"cvta.{self.variable.space}.u{self.bits}", word, address)
        if self.kind == "generic":
            return generic
        return glue.computed(f"sub.u{self.bits}", word, generic, address)


class Contexts:
    """Rewrites instructions for a callee that is given Contexts in place of those names."""

    def __init__(self, flow: Flow, region: Region) -> None:
        self._flow, self._region = flow, region
        function = flow.function
        self._bits = function.module.address_size
        self._formals = {*function.params, *function.returns}

    def is_foreign(self, variable: Variable) -> bool:
        """Whether a callee must be given this variable's address."""
        if variable.scope is None:
            return variable.space == "shared" or variable in self._formals
        nested = self._region.covers(variable.span) and variable.scope is not self._region.scope
        return variable.space == "local" or not (variable.space == "param" or nested)

    def parameter_at(self, instruction: Instruction) -> tuple[Variable, int] | None:
        """For an `ld.param` of the function's own parameters at a fixed place: that place."""
        address = instruction.operands[-1] if _loads_parameter(instruction) else None
        if not isinstance(address, Address):
            return None
        base: object = address.base
        offset, index = address.offset, instruction.index
        for _ in range(16):
            if not isinstance(base, Register):
                break
            origin = self._flow.reaching.before(index, base).instruction
            if origin is None or origin.guard or not isinstance(origin.operands[0], Register):
                return None
            index = origin.index
            match origin.opcode.name, origin.operands[1:]:
                case "mov", (Symbol(base, step),):
                    offset += step
                case "mov", (Register() as base,):
                    pass
                case "add", (Register() as base, Immediate(step, "int")):
                    offset += step
                case _:
                    return None
        own = isinstance(base, Variable) and base in self._flow.function.params
        return (base, offset) if own and isinstance(base, Variable) else None

    def reads(self, instruction: Instruction) -> tuple[Register, ...]:
        """What the rewritten instruction reads: no address, where the place is known."""
        if instruction.opcode.name == "ld" and self.parameter_at(instruction):
            return (instruction.guard,) if instruction.guard else ()
        return self._flow.effects[instruction.index].reads

    def touches(self, instruction: Instruction) -> bool:
        """Whether an instruction must be rewritten."""
        if instruction.opcode.name in _OWN_FRAME or self._uses_kernel_parameters(instruction):
            return True
        for operand in instruction.operands:
            kind = type(operand)
            if kind is Register or kind is Vector or kind is Immediate:
                continue
            if isinstance(operand, Address) and isinstance(operand.base, Register):
                if _loads_parameter(instruction):
                    return True
            elif any(isinstance(x, Variable) and self.is_foreign(x) for x in leaves((operand,))):
                return True
        return False

    def _uses_kernel_parameters(self, instruction: Instruction) -> bool:
        """Other than by a load. In a `.func`, a bare `.param` would mean that function's own."""
        operation = instruction.operation
        otherwise = "param" in operation.spaces and operation.name not in ("ld", "st")
        return otherwise and self._flow.function.is_entry

    def needs(self, instruction: Instruction) -> list[Context]:
        found: list[Context] = []

        def record(context: Context) -> str:
            found.append(context)
            return ""

        if self.touches(instruction):
            self.emit(Glue(""), instruction, own_name, own_name, record)
        return found

    def results(
        self, instruction: Instruction, read: Mapping[Register, Expression | None]
    ) -> dict[Register, Expression]:
        """The rewritten instruction's integer results, given the registers that it reads."""
        operation, needs = instruction.operation, self.needs(instruction)
        if place := self.parameter_at(instruction):
            loads = _loads(instruction, *place)
            return {to: resize(Leaf(word, word.bits), to.bits) for to, word in loads}
        if None in read.values() or (operation.name == "cvta" and operation.space != "global"):
            return {}
        target = instruction.operands[0]
        if needs and operation.name == "mov" and isinstance(target, Register):
            return {target: Leaf(needs[0], target.bits)}
        local = meaning(instruction)
        if operation.name == "cvta" and isinstance(target, Register):  # a global address is generic
            same = source(instruction.operands[1], operation.type)
            local = {target: same} if same else {}

        def known(leaf: Leaf) -> Expression:
            return (read[leaf.source] if isinstance(leaf.source, Register) else None) or leaf

        return {register: substitute(result, known) for register, result in local.items()}

    def emit(
        self,
        glue: Glue,
        instruction: Instruction,
        written: Rename,
        read: Rename,
        word: Callable[[Context], str],
    ) -> None:
        """Add the rewritten instruction, with its destinations and its sources renamed."""
        if instruction.opcode.name in _OWN_FRAME:
            raise _cannot_move(instruction, "works on the stack frame, which ends with the callee")
        guard = guard_text(instruction, read)
        if place := self.parameter_at(instruction):
            for register, context in _loads(instruction, *place):
                glue.narrow(written(register), register.type, word(context), guard)
            return
        if _loads_parameter(instruction):
            instruction = self._load_generically(glue, instruction, read, word)
        operands = [self._replaced(instruction, x, word) for x in instruction.operands]
        opcode = instruction.opcode.text
        if self._uses_kernel_parameters(instruction):
            if instruction.opcode.name != "cvta":
                raise _cannot_move(instruction, "uses the kernel's parameter space")
            operands.append(_stand_in(word(self._to_generic(instruction))))
            opcode = f"{'sub' if 'to' in instruction.operation.flags else 'add'}.u{self._bits}"
        results = instruction.results
        shown = [
            show(operand, _keeping_stand_ins(written if place < results else read))
            for place, operand in enumerate(operands)
        ]
        glue.add(f"{guard}{opcode} {', '.join(shown)};")

    def _replaced(
        self, at: Instruction, operand: Operand, word: Callable[[Context], str]
    ) -> Operand:
        match operand:
            case Address(Variable() as variable, offset, rest) if self.is_foreign(variable):
                return Address(_stand_in(word(self._base(at, variable))), offset, rest)
            case Symbol(Variable() as variable, offset) if self.is_foreign(variable):
                first = at.operands[0]
                if at.opcode.name in ("mov", "cvta") and isinstance(first, Register):
                    return _stand_in(word(Context("address", variable, offset, first.bits)))
                raise _cannot_move(at, f"uses {variable.name} as a plain operand")
            case Element(variable) if self.is_foreign(variable):
                raise _cannot_move(at, f"indexes {variable.name} with a register")
        return operand

    def _base(self, at: Instruction, variable: Variable) -> Context:
        if variable.type in ("texref", "samplerref", "surfref"):
            return Context("address", variable, 0, 64)
        if variable.space == "param":
            raise _cannot_move(at, f"reaches the function's own parameter {variable.name}")
        if variable.space in at.operation.spaces:
            return Context("address", variable, 0, 32 if variable.space == "shared" else self._bits)
        return Context("generic", variable, 0, self._bits)

    def _to_generic(self, at: Instruction) -> Context:
        function = self._flow.function
        if not (function.is_entry and function.params) or function.module.version < (7, 7):
            raise _cannot_move(at, "needs a parameter's generic address (a kernel, and PTX 7.7)")
        return Context("to_generic", function.params[0], 0, self._bits)

    def _load_generically(
        self, glue: Glue, at: Instruction, read: Rename, word: Callable[[Context], str]
    ) -> Instruction:
        """An `ld.param` whose address is known only at run time, as a generic load."""
        address = at.operands[-1]
        if not isinstance(address, Address) or not isinstance(address.base, Register):
            return at
        base, type_ = read(address.base), f"b{self._bits}"
        if address.base.bits < self._bits:
            base = glue.computed("cvt.u64.u32", type_, base)
        distance = word(self._to_generic(at))
        generic = _stand_in(glue.computed(f"add.u{self._bits}", type_, base, distance))
        return replace(
            at,
            opcode=at.opcode._replace(text=in_space(at, "generic")),
            operands=(at.operands[0], Address(generic, address.offset)),
        )


def _loads_parameter(instruction: Instruction) -> bool:
    return instruction.opcode.name == "ld" and instruction.operation.space == "param"


def in_space(access: Instruction, space: str) -> str:
    """The opcode of a load or store, for another state space than the one that it names."""
    (named,) = access.operation.qualified_spaces
    return access.opcode.text.replace(f".{named}", "" if space == "generic" else f".{space}", 1)


def _loads(at: Instruction, variable: Variable, offset: int) -> list[tuple[Register, Context]]:
    """One Context for each register that an `ld.param` fills."""
    type_ = at.operation.type
    bits, loads = type_.bits, []
    for lane, register in enumerate(leaves(at.operands[:1])):
        if isinstance(register, Register):
            wide = max(register.bits, 32)
            narrow = "" if bits == wide else f"{'s' if type_.signed else 'u'}{bits}"
            loads.append(
                (register, Context("load", variable, offset + lane * bits // 8, wide, narrow))
            )
    return loads


def _stand_in(name: str) -> Register:
    return Register(name, "b64", -1, None)


def _keeping_stand_ins(rename: Rename) -> Rename:
    return lambda x: x.name if isinstance(x, Register) and x.index < 0 else rename(x)


def _cannot_move(at: Instruction, why: str) -> Unsupported:
    return Unsupported(
        f"this instruction cannot move into a callee: it {why}",
        at.span,
        hint="choose a region that leaves it out",
    )
