"""Values that are cheaper to work out again than to pass.

They are integer arithmetic on constants, parameters, symbol addresses and those special registers
that never change, so they are the same wherever and whenever a thread computes them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.glue import Glue
from ptxsplice.ir.model import Function, Instruction, Register, Special, Variable, leaves
from ptxsplice.ir.printer import Named
from ptxsplice.isa.expressions import Expression
from ptxsplice.rewrite.context import Context, Contexts

MOST_STEPS = 16

_ARITHMETIC = frozenset(
    {"add", "sub", "mul", "mad", "neg", "min", "max", "setp", "selp", "cvt", "cvt.pack", "cvta"}
    | {"and", "or", "xor", "not", "shl", "shr", "bfe", "bfi", "lop3", "prmt"}
)
_STEADY = re.compile(r"%(?:n?tid|n?ctaid)\.[xyz]|%laneid|%lanemask_\w+|%dynamic_smem_size")


@dataclass(eq=False)
class Computation:
    """One instruction, and the steps that give it its sources."""

    instruction: Instruction
    sources: dict[Register, Computation]
    steps: list[Computation] = field(
        default_factory=list
    )  # all that it takes, in order, itself last


@dataclass(frozen=True)
class Formula:
    """How to work one register out."""

    register: Register
    last: Computation
    contexts: Contexts

    @property
    def instructions(self) -> list[Instruction]:
        return [step.instruction for step in self.last.steps]

    def needs(self) -> list[Context]:
        return [need for each in self.instructions for need in self.contexts.needs(each)]

    def expression(self) -> Expression | None:
        """With Specials and Contexts as its leaves; None if some step is no integer meaning."""
        found: dict[Computation, dict[Register, Expression]] = {}
        for step in self.last.steps:
            read = {register: found[by].get(register) for register, by in step.sources.items()}
            found[step] = self.contexts.results(step.instruction, read)
        return found[self.last].get(self.register)


class Formulas:
    def __init__(self, flow: Flow, contexts: Contexts, most_steps: int = MOST_STEPS) -> None:
        self._most_steps = most_steps
        self._flow, self._contexts = flow, contexts
        self._steps: dict[Instruction, Computation | None] = {}
        self._declared: dict[str, int] = {}
        for variable in flow.body.variables:
            self._declared[variable.name] = self._declared.get(variable.name, 0) + 1

    def formula(self, values: Iterable[RegisterValue]) -> Formula | None:
        """For what a register holds on several paths, if that is one cheap thing."""
        value, *others = set(values)
        step = not others and value.instruction and self.step(value.instruction)
        return Formula(value.register, step, self._contexts) if step else None

    def step(self, instruction: Instruction, depth: int = 0) -> Computation | None:
        if instruction in self._steps or depth > self._most_steps:
            return self._steps.get(instruction)
        if not self._is_plain(instruction):
            self._steps[instruction] = None
            return None
        step = Computation(instruction, {})
        for register in self._contexts.reads(instruction):
            origin = self._flow.reaching.before(instruction.index, register).instruction
            source = origin and self.step(origin, depth + 1)
            if not source:
                if depth == 0 or origin is None or origin in self._steps:  # else only too deep
                    self._steps[instruction] = None
                return None
            step.sources[register] = source
        earlier = (each for source in step.sources.values() for each in source.steps)
        step.steps = [*dict.fromkeys(earlier), step]
        found = self._steps[instruction] = step if len(step.steps) <= self._most_steps else None
        return found

    def _is_plain(self, instruction: Instruction) -> bool:
        operation = instruction.operation
        name = operation.name
        if instruction.guard is not None:
            return False
        if name == "ld":
            place = self._contexts.parameter_at(instruction)
            return place is not None and self._is_visible(place[0])
        inexact = operation.writes_carry or any(each.floating for each in operation.types)
        if name != "mov" and (name not in _ARITHMETIC or inexact):
            return False
        for leaf in leaves(instruction.operands):
            if isinstance(leaf, Special) and not _STEADY.fullmatch(leaf.name):
                return False
            if isinstance(leaf, Function) or (
                isinstance(leaf, Variable) and not self._is_visible(leaf)
            ):
                return False
        return True

    def _is_visible(self, variable: Variable) -> bool:
        """Whether its name means it everywhere after its declaration."""
        if variable.scope is None:
            return variable.name not in self._declared
        top = variable.scope.parent is None and variable.space != "param"
        return top and self._declared[variable.name] == 1


def work_out(
    glue: Glue, formulas: Iterable[tuple[Formula, str]], word: Callable[[Context], str]
) -> None:
    """Compute each formula into the register named beside it. Shared steps are done once."""
    held: dict[Computation, dict[Named, str]] = {}
    for formula, name in formulas:
        for step in formula.last.steps:
            if step not in held:
                held[step] = _emit(glue, formula.contexts, step, held, word)
        register = formula.register
        value = held[formula.last][register]
        opcode = {1: "mov.pred", 8: "cvt.u8.u8"}.get(register.bits, f"mov.b{register.bits}")
        glue.add(f"{opcode} {name}, {value};")


def _emit(
    glue: Glue,
    contexts: Contexts,
    step: Computation,
    held: dict[Computation, dict[Named, str]],
    word: Callable[[Context], str],
) -> dict[Named, str]:
    results = (x for x in leaves(step.instruction.operands[:1]) if isinstance(x, Register))
    written: dict[Named, str] = {register: glue.temporary(register.type) for register in results}
    read: dict[Named, str] = {register: held[s][register] for register, s in step.sources.items()}
    contexts.emit(
        glue,
        step.instruction,
        lambda named: written.get(named, named.name),
        lambda named: read.get(named, named.name),
        word,
    )
    return written
