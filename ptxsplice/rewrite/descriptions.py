"""Says where a register's value comes from, in a few words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ptxsplice.analysis.affine import Affine, Parameter, Rest, term_name
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.phases import Phase
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Immediate, Instruction, Register, leaves
from ptxsplice.ir.printer import show

CONSTANT = "the constant "
_STEPS_BACK = 48  # values looked at for what some arithmetic started from


class Descriptions:
    def __init__(self, flow: Flow, phase_of: Mapping[Instruction, Phase]) -> None:
        self._flow, self._phase_of = flow, phase_of
        self._addresses = flow.addresses()

    def of(self, held: Sequence[RegisterValue], writers: Sequence[Instruction]) -> str:
        """`held` is what one register holds on each path, and `writers` are behind those."""
        register, alone = held[0].register, len(set(held)) == 1
        source = self._flow.reaching.original(held[0]) if alone else None
        if isinstance(source, Immediate):
            return CONSTANT + show(source)
        if (
            isinstance(source, RegisterValue)
            and source.instruction
            and not source.instruction.guard
        ):
            register, writers = source.register, [source.instruction]  # past any copies
        for writer in reversed(writers):
            if phase := self._phase_of.get(writer):
                final = any(chain.final is writer for chain in phase.chains)
                return f"{phase.name}'s {'accumulator' if final else 'partial sum'}"
        if not writers:
            return "the function's argument"
        if len(writers) == 1 and (loaded := self._loaded(writers[0], register)):
            return loaded
        form = self._addresses.forms.of_value(held[0]) if alone and register.bits >= 32 else None
        if form and (known := _as_sum(form)):
            return known
        last = [writer for writer in writers if writer.opcode.name != "mov"]
        opcodes = " or ".join(list(dict.fromkeys(w.opcode.text for w in last or writers))[:3])
        text = f"from {opcodes}"
        if start := self._started_from(writers):
            text = f"computed from {start}" + f", last by {opcodes}" * bool(last)
        return "a predicate " * (register.type == "pred") + text

    def _loaded(self, load: Instruction, register: Register) -> str | None:
        reads = self._addresses.accesses(load.index, bound=False)
        if not reads or reads[0].space == "param" or load.opcode.name == "call":
            return None
        address, items = reads[0].address, list(leaves(load.operands[:1]))
        if (
            address and load.opcode.name in ("ld", "ldu") and register in items
        ):  # each item of a vector has its own
            address = address.plus(Affine(items.index(register) * load.operation.type.bits // 8))
        how = f" by {load.opcode.name}" * (load.opcode.name not in ("ld", "ldu"))
        return f"loaded{how} from {reads[0].space} memory" + (f" at {address}" if address else "")

    def _started_from(self, writers: Sequence[Instruction]) -> str | None:
        """The nearest phase behind some arithmetic, else the nearest load."""
        flow, loaded = self._flow, None
        work = [value for writer in writers[:_STEPS_BACK] for value in self._read_by(writer)]
        seen = set(work)
        for value in work:
            older = list(flow.reaching.inputs(value))
            if (writer := value.instruction) is not None:
                if phase := self._phase_of.get(writer):
                    return f"{phase.name}'s result"
                if not (spaces := writer.operation.loads):
                    older += self._read_by(writer)
                elif spaces[0] != "param":
                    loaded = loaded or f"{spaces[0]} memory"
            if len(work) < _STEPS_BACK:
                work += [each for each in dict.fromkeys(older) if each not in seen]
                seen.update(older)
        return loaded

    def _read_by(self, instruction: Instruction) -> list[RegisterValue]:
        reads = self._flow.effects[instruction.index].reads
        return [self._flow.reaching.before(instruction.index, register) for register in reads]


def _as_sum(form: Affine) -> str | None:
    if any(isinstance(term, (RegisterValue, Rest)) for term in form.terms):
        return f"a pointer from {term_name(form.base)}" if form.base else None
    if form.base is None:
        return str(form) if form.terms else CONSTANT + str(form)
    return f"a pointer from {form}" if isinstance(form.base, Parameter) else f"&{form}"
