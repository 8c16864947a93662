"""Integers as sums: a constant, and multiples of pointers, special registers and loop counters."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ptxsplice.analysis import fields
from ptxsplice.analysis import intervals as iv
from ptxsplice.analysis.cfg import Cfg, Loop
from ptxsplice.analysis.fields import Field
from ptxsplice.analysis.intervals import Interval
from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.analysis.shape import BlockShape
from ptxsplice.ir.meaning import meaning
from ptxsplice.ir.model import (
    Address,
    Function,
    Immediate,
    Instruction,
    Operand,
    Register,
    Special,
    Symbol,
    Variable,
    Vector,
)
from ptxsplice.isa.expressions import Apply, Constant, Expression, Leaf, constant, signed

_MOST_TERMS = 10
_LINEAR = frozenset({"add", "sub", "mul", "shl", "zext", "sext", "trunc"})


class Parameter(NamedTuple):
    """What the function was passed at some byte of one parameter."""

    variable: Variable
    offset: int
    bits: int
    number: int | None  # its place in the list; None where it is the only one, and a struct

    def __str__(self) -> str:
        if self.number is None:
            return f"parameter +{self.offset}"
        return f"parameter {self.number}" + f" +{self.offset}" * bool(self.variable.dims)


class Rest(NamedTuple):
    """The part of a value that is no sum of the other terms."""

    value: RegisterValue


# A Variable stands for its address; a Loop for the passes completed since it was entered.
Term: TypeAlias = Parameter | Variable | Special | Field | Loop | RegisterValue | Rest


@dataclass(frozen=True, slots=True)
class Affine:
    """constant + the sum of factor * term.

    That is the value modulo 2**32, and all 64 bits of it unless 32-bit index arithmetic overflowed
    before it was widened.
    """

    constant: int = 0
    terms: Mapping[Term, int] = field(default_factory=dict)

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        terms = dict(self.terms)
        for term, count in other.terms.items():
            terms[term] = terms.get(term, 0) + factor * count
        kept = {term: signed(count, 64) for term, count in terms.items() if count % (1 << 64)}
        return Affine(signed(self.constant + factor * other.constant, 64), kept)

    @property
    def base(self) -> Parameter | Variable | None:
        """What it points into: the one variable, else the one 64-bit parameter, that is added."""
        once = [term for term, factor in self.terms.items() if factor == 1]
        bases: list[Parameter | Variable] = [t for t in once if isinstance(t, Variable)]
        bases = bases or [t for t in once if isinstance(t, Parameter) and t.bits == 64]
        return bases[0] if len(bases) == 1 else None

    @property
    def offset(self) -> Affine:
        """All but the base."""
        base = self.base
        return Affine(self.constant, {t: n for t, n in self.terms.items() if t != base})

    def bounds(self, of_term: Callable[[Term], Interval | None]) -> Interval | None:
        total: Interval | None = iv.exactly(self.constant)
        for term, factor in self.terms.items():
            part = of_term(term)
            if part is not None and factor != 1:
                part = iv.multiply(part, iv.exactly(factor))
            total = total and part and iv.add(total, part)
        return total

    def sum(self) -> str:
        """As in `1024 + 16*laneid + 24576*tid.z`."""
        parts = [str(self.constant)] if self.constant or not self.terms else []
        for term, factor in sorted(self.terms.items(), key=_reading_order):
            name = term_name(term)
            name = f"({name})" if " " in name and (factor != 1 or parts) else name
            if not isinstance(term, Rest):
                parts.append({1: name, -1: f"-{name}"}.get(factor, f"{factor}*{name}"))
        parts += ["..."] * any(isinstance(term, Rest) for term in self.terms)
        return " + ".join(parts).replace("+ -", "- ")

    def __str__(self) -> str:
        if (base := self.base) is None:
            return self.sum()
        offset = self.offset.sum()
        return term_name(base) + f", offset {offset}" * (offset != "0")


def term_name(term: Term) -> str:
    match term:
        case Variable():
            from ptxsplice.binary.demangle import readable

            # A kernel's own `__shared__` array is mangled with the kernel's whole signature.
            return readable(term.name).rpartition("::")[2]
        case Special():
            return term.name.removeprefix("%")
        case Field():
            return str(term)
        case Loop():
            return "pass" if term.depth == 1 else f"pass{term.depth}"
        case RegisterValue():
            return term.register.name
        case Rest():
            return "..."
    return str(term)


def _reading_order(item: tuple[Term, int]) -> tuple[int, int]:
    kinds = (Variable, Special, Field, Loop, Parameter, RegisterValue, Rest)
    return kinds.index(type(item[0])), abs(item[1])


def _just(term: Term) -> Affine:
    return Affine(0, {term: 1})


def _common(forms: list[Affine], rest: Rest) -> Affine:
    """What some alternatives share, and the rest."""
    first = forms[0]
    if all(form == first for form in forms):
        return first
    shared = {t: n for t, n in first.terms.items() if all(f.terms.get(t) == n for f in forms)}
    return Affine(0, {**shared, rest: 1}) if shared else _just(rest.value)


def _bounded(form: Affine, value: RegisterValue) -> Affine:
    """Keep sums short, so that a long chain of additions costs no more than its length."""
    if len(form.terms) <= _MOST_TERMS:
        return form
    base = form.base
    return _just(value) if base is None else Affine(0, {base: 1, Rest(value): 1})


class _Expansion(NamedTuple):
    """A loop-carried value in terms of counters, as far out as a loop (None: all the way)."""

    value: RegisterValue
    within: Loop | None


# A computation that yields what it needs to know and is sent the answer: recursion with no stack.
_Task: TypeAlias = Generator[RegisterValue | _Expansion, Affine, Affine]


class Forms:
    """A value's form is first found with loop-carried values as terms, which cuts every cycle.
    Those that only ever have something added are then expanded."""

    def __init__(self, function: Function, cfg: Cfg, reaching: Reaching, shape: BlockShape) -> None:
        self._cfg, self._reaching, self._shape = cfg, reaching, shape
        self._params = {variable: number for number, variable in enumerate(function.params)}
        self._known: dict[RegisterValue | _Expansion, Affine] = {}

    def at(self, index: int, operand: Operand) -> Affine | None:
        """An operand just before an instruction; None unless it is an integer or an address."""
        if not _is_integer(operand):
            return None
        return self._run(self._expanded_operand(index, operand))

    def of_value(self, value: RegisterValue) -> Affine:
        return self._run(self._expanded_value(value))

    def index_bounds(self, term: Term) -> Interval | None:
        """Of a term that depends on the thread and block indices alone."""
        if isinstance(term, Special) and (bounds := self._shape.bounds(term.name)):
            return iv.interval(*bounds)
        return term.bounds if isinstance(term, Field) else None

    def _run(self, task: _Task) -> Affine:
        stack: list[tuple[RegisterValue | _Expansion | None, _Task]] = [(None, task)]
        answer: Affine | None = None
        while True:
            key, task = stack[-1]
            try:
                need = next(task) if answer is None else task.send(answer)
            except StopIteration as done:
                result: Affine = done.value
                if key is None:
                    return result
                answer = self._known[key] = result
                stack.pop()
                continue
            if (answer := self._known.get(need)) is None:
                # Until it is known, a value is itself: true, should anything come round to it.
                self._known[need] = _just(need if isinstance(need, RegisterValue) else need.value)
                stack.append(
                    (
                        need,
                        self._local(need)
                        if isinstance(need, RegisterValue)
                        else self._expand(need),
                    )
                )

    def _expanded_operand(self, index: int, operand: Operand) -> _Task:
        form = yield from self._operand(index, operand)
        return (yield from self._substituted(form, None))

    def _expanded_value(self, value: RegisterValue) -> _Task:
        return (yield from self._substituted((yield value), None))

    def _operand(self, index: int, operand: Operand | Variable | None) -> _Task:
        match operand:
            case Register():
                return (yield self._reaching.before(index, operand))
            case Address(base, offset):
                return (yield from self._operand(index, base)).plus(Affine(offset))
            case Immediate(value):
                return Affine(value)
            case Symbol(Variable() as variable, offset):
                return Affine(offset, {variable: 1})
            case Special() | Variable():
                return _just(operand)
        return Affine()

    def _loop_carrying(self, term: Term) -> Loop | None:
        if isinstance(term, RegisterValue) and term.join is not None:
            loop = self._cfg.loop_of(term.join)
            if loop is not None and term.join in loop.entries:
                return loop
        return None

    def _local(self, value: RegisterValue) -> _Task:
        instruction = value.instruction
        if self._loop_carrying(value) or (instruction is None and value.join is None):
            return _just(value)
        forms = []
        if instruction is not None:
            forms.append((yield from self._result(instruction, value)))
            if value in forms[0].terms:
                return _just(value)
        for older in self._reaching.inputs(value):
            forms.append((yield older))
        return _bounded(_common(forms, Rest(value)), value)

    def _result(self, instruction: Instruction, value: RegisterValue) -> _Task:
        operation, operands = instruction.operation, instruction.operands
        if operation.name == "ld" and operation.space == "param":
            return (yield from self._parameter(instruction, value, operation.type.bits))
        if operands[0] is not value.register or not all(t.integer for t in operation.types):
            return _just(value)
        if operation.name == "cvta" and _is_integer(operands[1]):
            # An address in a cluster's window, or of the kernel's parameters, is another thing.
            if operation.qualified_spaces[0] in ("shared::cluster", "param::entry"):
                return _just(value)
            return (yield from self._operand(instruction.index, operands[1]))
        root = meaning(instruction).get(value.register)
        if root is None or not _is_summable(root):
            return _just(value)
        form = yield from self._summed(instruction.index, root, value)
        return _just(value) if list(form.terms) == [Rest(value)] else form

    def _summed(self, index: int, node: Expression, value: RegisterValue) -> _Task:
        """A node of the expression that gives `value`; with that as a term if it is no sum."""
        if isinstance(node, Constant):
            return Affine(signed(node.value, node.bits))
        if isinstance(node, Leaf):
            assert isinstance(node.source, (Register, Special, Variable))
            return (yield from self._operand(index, node.source))
        forms = []
        for argument in node.arguments[node.primitive == "select" :]:
            forms.append((yield from self._summed(index, argument, value)))
        if any(value in form.terms for form in forms):
            return _just(value)
        if node.primitive in fields.SIGNS:
            return self._bitwise(node.primitive, *forms) or _just(value)
        return _linear(node, forms, value)

    def _bitwise(self, name: str, a: Affine, b: Affine) -> Affine | None:
        if name in ("or", "xor") and not self._ones(a) & self._ones(b):
            return _wrapped(a.plus(b))  # how compilers add where nothing carries
        scale = math.gcd(a.constant, *a.terms.values(), 1 << 31)
        if name == "and" and scale > 1 and a.terms and not b.terms:
            # (4*x)&12 reads better as 4*(x&3)
            terms = {term: factor // scale for term, factor in a.terms.items()}
            mask = Affine(b.constant % (1 << 32) // scale)
            part = self._bitwise(name, Affine(a.constant // scale, terms), mask)
            return part and Affine().plus(part, scale)
        left, right = self._as_field(a), self._as_field(b)
        field = left and right and fields.combine(name, left, right)
        if field is None or field is left:
            return field and a
        return _just(field) if field.bounds.constant is None else Affine(field.bounds.constant)

    def _as_field(self, form: Affine) -> Field | None:
        if (bounds := form.bounds(self.index_bounds)) is None:
            return None
        parts: list[Expression] = [constant(form.constant, 32)] * (form.constant != 0)
        for term, factor in sorted(form.terms.items(), key=_reading_order):
            part = term.expression if isinstance(term, Field) else Leaf(term, 32)
            parts.append(part if factor == 1 else Apply("mul", 32, (constant(factor, 32), part)))
        total = functools.reduce(lambda a, b: Apply("add", 32, (a, b)), parts or [constant(0, 32)])
        return Field(total, bounds)

    def _ones(self, form: Affine) -> int:
        """Which of its low 32 bits may be set."""
        bounds = form.bounds(lambda term: self.index_bounds(term) or iv.anything(32))
        return iv.view(bounds or iv.anything(32), 32, False).ones

    def _parameter(self, load: Instruction, value: RegisterValue, bits: int) -> _Task:
        if len(load.operands) != 2 or not _is_integer(load.operands[1]):
            return _just(value)
        address = yield from self._operand(load.index, load.operands[1])
        variable, target = address.base, load.operands[0]
        items = target.items if isinstance(target, Vector) else (target,)
        if (
            not isinstance(variable, Variable)
            or variable not in self._params
            or len(address.terms) > 1
        ):
            return _just(value)
        if value.register not in items:
            return _just(value)
        offset = address.constant + items.index(value.register) * bits // 8
        alone = len(self._params) == 1 and bool(variable.dims)
        return _just(Parameter(variable, offset, bits, None if alone else self._params[variable]))

    def _substituted(self, form: Affine, within: Loop | None) -> _Task:
        for term, factor in list(form.terms.items()):
            loop = self._loop_carrying(term)
            if loop and (within is None or (loop is not within and loop.header in within.blocks)):
                assert isinstance(term, RegisterValue)
                expansion = yield _Expansion(term, within)
                form = form.plus(_just(term), -factor).plus(expansion, factor)
        return form

    def _expand(self, key: _Expansion) -> _Task:
        value = key.value
        loop = self._loop_carrying(value)
        assert loop is not None
        if len(loop.entries) > 1:
            return _just(value)
        starts: list[Affine] = []
        steps: list[Affine] = []
        sources = filter(self._cfg.reachable, loop.header.predecessors)
        for source, older in zip(sources, self._reaching.inputs(value), strict=True):
            if source not in loop.blocks:
                starts.append((yield from self._substituted((yield older), key.within)))
                continue
            again = yield from self._substituted((yield older), loop)
            if again.terms.get(value) != 1:
                return _just(value)
            steps.append(again.plus(_just(value), -1))
        start = _common(starts, Rest(value))
        if value in start.terms:
            return _just(value)
        if Rest(value) in start.terms:
            return start
        if all(step == steps[0] for step in steps) and not steps[0].terms:
            return _bounded(start.plus(_just(loop), steps[0].constant), value)
        return _bounded(start.plus(_just(Rest(value))), value) if start.terms else _just(value)


def _is_integer(operand: Operand) -> bool:
    if isinstance(operand, Immediate):
        return operand.kind == "int"
    if isinstance(operand, Symbol):
        return isinstance(operand.target, Variable)
    return isinstance(operand, (Register, Special)) or (
        isinstance(operand, Address) and not operand.rest
    )


def _is_summable(node: Expression) -> bool:
    """Whether it is built of what sums and fields are, in 32 or 64 bits."""
    if node.bits not in (32, 64) or not isinstance(node, Apply):
        return node.bits in (32, 64)
    if node.primitive == "select":
        return all(map(_is_summable, node.arguments[1:]))
    bitwise = node.primitive in fields.SIGNS and (node.bits == 32 or node.primitive == "and")
    return (bitwise or node.primitive in _LINEAR) and all(map(_is_summable, node.arguments))


def _linear(node: Apply, forms: list[Affine], value: RegisterValue) -> Affine:
    a, b = forms[0], forms[-1]
    match node.primitive:
        case "add" | "sub":
            result = a.plus(b, 1 if node.primitive == "add" else -1)
        case "select":
            result = _common(forms, Rest(value))
        case "shl" if not b.terms and 0 <= b.constant < node.bits:
            result = Affine().plus(a, 1 << b.constant)
        case "mul" if a.terms and b.terms:
            result = _just(Rest(value))
        case "mul":
            result = Affine().plus(a, b.constant) if a.terms else Affine().plus(b, a.constant)
        case "zext" | "sext" if not a.terms:
            low = a.constant % (1 << 32)
            return Affine(low if node.primitive == "zext" else signed(low, 32))
        case "zext" | "sext" | "trunc":
            return a
        case _:
            return _just(value)
    return result if node.bits == 64 else _wrapped(result)


def _wrapped(form: Affine) -> Affine:
    terms = {term: signed(n, 32) for term, n in form.terms.items() if n % (1 << 32)}
    return Affine(signed(form.constant, 32), terms)
