"""Which of a function's parameters an address in global memory is derived from."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.analysis.affine import Parameter
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.origins.model import Pointer
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Address, Operand, Register, Symbol, Variable, Vector

# How much a 64-bit value looks like a pointer. Of the two sides of a sum, the higher is the base.
_NUMBER, _LOADED, _PASSED, _DECLARED, _IN_PARAMETER, _VARIABLE = range(6)
# The operands from which a result may have its base.
_EITHER = {"mov": slice(1, 2), "cvta": slice(1, 2), "selp": slice(1, 3), "shfl": slice(1, 2)}
_SUMMED = {
    **dict.fromkeys(("add", "or", "and"), slice(1, 3)),
    **{"sub": slice(1, 2), "mad": slice(3, 4)},
}


class _Base(NamedTuple):
    likeness: int = _NUMBER
    pointers: frozenset[Pointer] = frozenset()
    later: frozenset[RegisterValue] = frozenset()  # what comes round a loop in its place


class Pointers:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._places = {variable: place for place, variable in enumerate(flow.function.params)}
        self._known: dict[RegisterValue, _Base] = {}

    def of(self, index: int, operand: Operand) -> tuple[Pointer, ...]:
        """Empty where it is not known."""
        first = self._resolved(self._term(index, operand))
        found, work = set(first.pointers), list(first.later)
        for value in work:
            base = self._resolved(value)
            work += base.later.difference(work)
            if base.likeness >= min(first.likeness, _DECLARED):
                found |= base.pointers
        return tuple(sorted(found))

    def _term(self, index: int, operand: Operand) -> RegisterValue | _Base:
        match operand:
            case Register() | Address(Register()):
                register = operand.base if isinstance(operand, Address) else operand
                assert isinstance(register, Register)
                if register.bits == 64:
                    return self._flow.reaching.before(index, register)
            case Symbol(Variable() as variable, offset) | Address(Variable() as variable, offset):
                if variable in self._places:  # a tensor map that is passed by value
                    return _Base(_IN_PARAMETER, frozenset({self._pointer(variable, offset)}))
                return _Base(_VARIABLE)
        return _Base()

    def _pointer(self, variable: Variable, offset: int) -> Pointer:
        place = self._places[variable]
        is_only_struct = len(self._places) == 1 and bool(variable.dims)
        return Pointer(
            place, offset, str(Parameter(variable, offset, 64, None if is_only_struct else place))
        )

    def _resolved(self, root: RegisterValue | _Base) -> _Base:
        """With a stack of its own, since an unrolled loop makes a long chain."""
        stack = [root] if isinstance(root, RegisterValue) else []
        waiting: set[RegisterValue] = set()
        while stack:
            value = stack[-1]
            terms, later = self._terms(value)
            open_terms = [t for t in terms if isinstance(t, RegisterValue) and t not in self._known]
            if open_terms and value not in waiting:
                waiting.add(value)
                stack += [term for term in open_terms if term not in waiting]
                continue
            bases = [
                self._known.get(t, _Base()) if isinstance(t, RegisterValue) else t for t in terms
            ]
            self._known[stack.pop()] = self._combined(value, bases, later)
        return self._known[root] if isinstance(root, RegisterValue) else root

    def _terms(
        self, value: RegisterValue
    ) -> tuple[list[RegisterValue | _Base], frozenset[RegisterValue]]:
        """What a value is made of, and apart from that what comes to it round a loop."""
        position, writer = self._flow.cfg.position, value.instruction

        def place(of: RegisterValue) -> int:
            if of.instruction:
                return 2 * position[of.instruction.index] + 1
            return 2 * position[of.join.first] if of.join and of.join.first < len(position) else -1

        inputs = self._flow.reaching.inputs(value)
        later = frozenset(each for each in inputs if place(each) >= place(value))
        terms: list[RegisterValue | _Base] = [each for each in inputs if each not in later]
        if writer is not None:
            name = writer.operation.name
            if name in ("ld", "ldu"):
                terms.append(self._passed(value) or self._term(writer.index, writer.operands[1]))
            elif chosen := _EITHER.get(name) or _SUMMED.get(name):
                terms += [self._term(writer.index, each) for each in writer.operands[chosen]]
        return terms, later

    def _passed(self, value: RegisterValue) -> _Base | None:
        load = value.instruction
        if load is None or load.operation.space != "param":
            return None
        address = self._flow.addresses().accesses(load.index, bound=False)[0].address
        variable = address.base if address else None
        if address is None or not isinstance(variable, Variable) or variable not in self._places:
            return _Base()
        target = load.operands[0]
        item = target.items.index(value.register) if isinstance(target, Vector) else 0
        pointer = self._pointer(variable, address.constant + 8 * item)
        return _Base(_DECLARED if variable.pointer else _PASSED, frozenset({pointer}))

    def _combined(
        self, value: RegisterValue, bases: list[_Base], later: frozenset[RegisterValue]
    ) -> _Base:
        operation = value.instruction.operation if value.instruction else None
        likeness = max((base.likeness for base in bases), default=_NUMBER)
        if operation and operation.name in _SUMMED:
            bases = [base for base in bases if base.likeness == likeness]
        pointers = frozenset(pointer for base in bases for pointer in base.pointers)
        later = later.union(*(base.later for base in bases))
        if operation is None:
            return _Base(likeness, pointers, later)
        if operation.name in _SUMMED and len({base.pointers for base in bases}) > 1:
            if len({pointer.index for pointer in pointers}) > 1:
                return _Base(likeness)  # one is an offset, and nothing tells which
            whole = min(pointers)  # a struct holds both
            return _Base(likeness, frozenset({whole._replace(name=f"parameter {whole.index}")}))
        if operation.loads and operation.space != "param":
            return _Base(_LOADED, frozenset(each._replace(indirect=True) for each in pointers))
        if likeness == _IN_PARAMETER and operation.name == "add" and value.instruction:
            added = self._flow.reaching.literal(
                value.instruction.index, value.instruction.operands[2]
            )
            params = self._flow.function.params
            pointers = frozenset(
                self._pointer(params[p.index], p.offset + (added or 0)) for p in pointers
            )
        return _Base(max(likeness, _DECLARED * (operation.name == "cvta")), pointers, later)
