"""A callee's prototype, and both ends of a call to it: how arguments and results travel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxsplice.ir.glue import Glue
from ptxsplice.isa import TYPES

# The arguments that say where results go, for the ways back through memory.
POINTERS = {"local": "local_results", "shared": "shared_results"}


class Slot(NamedTuple):
    """One argument or result."""

    name: str
    type: str  # b32, b64 or b128
    way: str = "param"  # for a result also local or shared
    offset: int = 0  # of a result, in bytes, among the results that take the same way

    @property
    def size(self) -> int:
        return TYPES[self.type].bits // 8

    @property
    def access(self) -> str:
        """The type of the loads and stores that move it."""
        return "v2.b64" if self.type == "b128" else self.type


class Named(NamedTuple):
    """A register by its name at the place where glue is written."""

    name: str
    type: str


def laid_out(slots: Iterable[Slot]) -> tuple[Slot, ...]:
    """The results with their offsets: those of a C struct, for each way back."""
    ends: dict[str, int] = {}
    placed = []
    for slot in slots:
        offset = -(-ends.get(slot.way, 0) // slot.size) * slot.size
        ends[slot.way] = offset + slot.size
        placed.append(slot._replace(offset=offset))
    return tuple(placed)


def extent(slots: Sequence[Slot], way: str) -> tuple[int, int]:
    """The size and alignment of the results that take one way."""
    own = [slot for slot in slots if slot.way == way]
    align = max((slot.size for slot in own), default=4)
    return (-(-(own[-1].offset + own[-1].size) // align) * align if own else 0), align


@dataclass(frozen=True)
class Prototype:
    """`local_results` is a generic pointer and `shared_results` an offset in shared memory; each
    is this thread's own. Several `param` results are one struct, and a single one is a scalar."""

    name: str
    arguments: tuple[Slot, ...]
    results: tuple[Slot, ...]

    def header(self, prefix: str | None = None) -> str:
        """`.func ...`, with formals named PREFIX_slot."""
        prefix = prefix or self.name
        formals = ",\n".join(f"\t{_parameter([s], f'{prefix}_{s.name}')}" for s in self.arguments)
        returned = self._returned(f"{prefix}_return")
        head = f".func ({returned}) {self.name}" if returned else f".func {self.name}"
        return f"{head}(\n{formals}\n)" if formals else f"{head}()"

    def extern(self) -> str:
        return f".extern {self.header()};\n\n"

    def _returned(self, name: str) -> str | None:
        """The declaration of what `call` returns."""
        slots = [slot for slot in self.results if slot.way == "param"]
        return _parameter(slots, name) if slots else None

    def call(
        self, glue: Glue, inputs: Mapping[str, Named], outputs: Mapping[str, Named], uniform: bool
    ) -> None:
        """The caller's end. `inputs` has `shared_results`; the local array is made here."""
        prefix, inputs = glue.stem, dict(inputs)
        bases = {"param": f"{prefix}_return", "local": f"{prefix}_local"}
        if POINTERS["shared"] in inputs:
            bases["shared"] = inputs[POINTERS["shared"]].name
        for slot in self.arguments:
            if slot.name == POINTERS["local"]:
                size, align = extent(self.results, "local")
                glue.declarations.append(f".local .align {align} .b8 {bases['local']}[{size}];")
                address = glue.computed(f"mov.u{slot.size * 8}", slot.type, bases["local"])
                generic = glue.computed(f"cvta.local.u{slot.size * 8}", slot.type, address)
                inputs[slot.name] = Named(generic, slot.type)
        # Nothing may stand between the stores of a call's parameters and the call.
        words = [_word(glue, inputs[slot.name]) for slot in self.arguments]
        actuals = [f"{prefix}_{slot.name}" for slot in self.arguments]
        for slot, actual, word in zip(self.arguments, actuals, words, strict=True):
            glue.declarations.append(f"{_parameter([slot], actual)};")
            glue.add(f"st.param.{slot.access} [{actual}+0], {word};")
        parts = [self.name, f"({', '.join(actuals)})"] if actuals else [self.name]
        if returned := self._returned(bases["param"]):
            glue.declarations.append(f"{returned};")
            parts.insert(0, f"({bases['param']})")
        glue.add(f"call{'.uni' * uniform} {', '.join(parts)};")
        _receive(glue, ((slot, bases[slot.way]) for slot in self.results), outputs)

    def enter(self, glue: Glue, prefix: str, inputs: Mapping[str, Named]) -> None:
        """The callee's first statements: its arguments go into registers."""
        _receive(glue, ((slot, f"{prefix}_{slot.name}") for slot in self.arguments), inputs)

    def leave(self, glue: Glue, prefix: str, values: Mapping[str, Named]) -> None:
        """The callee's last statements. `values` has the results, and the pointers."""
        words = [_word(glue, values[slot.name]) for slot in self.results]
        for slot, word in zip(self.results, words, strict=True):
            base = values[POINTERS[slot.way]].name if slot.way in POINTERS else f"{prefix}_return"
            space = "" if slot.way == "local" else f".{slot.way}"
            glue.add(f"st{space}.{slot.access} [{base}+{slot.offset}], {word};")
        glue.add("ret;")


def _parameter(slots: Sequence[Slot], name: str) -> str:
    """A scalar for one slot, else bytes; also for a `.b128`, of which ptxas 13.0 passes half."""
    if len(slots) == 1 and slots[0].size <= 8:
        return f".param .{slots[0].type} {name}"
    size, align = extent(slots, "param")
    return f".param .align {align} .b8 {name}[{size}]"


def _halves(glue: Glue) -> str:
    return f"{{{glue.temporary('b64')}, {glue.temporary('b64')}}}"


def _word(glue: Glue, register: Named) -> str:
    """The operand with which a register is stored in its slot."""
    if register.type != "b128":
        return glue.widened(*register)
    halves = _halves(glue)
    glue.add(f"mov.b128 {halves}, {register.name};")
    return halves


def _receive(glue: Glue, slots: Iterable[tuple[Slot, str]], into: Mapping[str, Named]) -> None:
    narrowed = []
    for slot, base in slots:
        if (register := into.get(slot.name)) is None:
            continue
        # ptxas 13.0 was seen to drop a load whose destination is a vector register's component.
        if TYPES[register.type].bits in (32, 64) and "." not in register.name:
            word = register.name
        else:
            word = _halves(glue) if slot.type == "b128" else glue.temporary(slot.type)
            narrowed.append((register, word))
        glue.add(f"ld.{slot.way}.{slot.access} {word}, [{base}+{slot.offset}];")
    for register, word in narrowed:
        glue.narrow(register.name, register.type, word)
