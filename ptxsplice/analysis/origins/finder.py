"""The origins of mma's operands, put together from the walk, the pointers and the staging."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from ptxsplice.analysis.affine import Affine, term_name
from ptxsplice.analysis.conditions import truth
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.numbering import items
from ptxsplice.analysis.origins.model import Lines, Origin, Pointer, Use
from ptxsplice.analysis.origins.pointers import Pointers
from ptxsplice.analysis.origins.staging import Read, Staging, map_operand
from ptxsplice.analysis.origins.walk import Change, Walk
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Address, Immediate, Instruction, Operand, Variable
from ptxsplice.isa.matrix import MatrixOp, matrix_op

_NEAR_PHASES = 6
_MOST_STAGES = 3  # trips through shared memory that are followed
_DESCRIPTOR_STEPS = 8
_DESCRIPTOR_UNIT = 4  # a descriptor holds its address shifted right by so many bits
_DESCRIPTOR_FIELD = 0x3FFF


class OriginFinder:
    """`phases` are the mma of P1, P2 and so on."""

    def __init__(self, flow: Flow, phases: Sequence[Sequence[Instruction]]) -> None:
        self._flow, self._addresses = flow, flow.addresses()
        self._pointers, self._staging = Pointers(flow), Staging(flow)
        self._number = {mma.index: n for n, phase in enumerate(phases) for mma in phase}
        self._stops = {i.index for i in flow.instructions if i.operation.loads} | set(self._number)
        self._starts = [phase[0].index for phase in phases]
        self._stored: dict[Hashable, tuple[Origin, ...]] = {}

    def factor(self, mma: Sequence[Instruction], role: Literal["a", "b"]) -> tuple[Origin, ...]:
        uses: list[Use] = []
        descriptors: list[Use] = []
        for each in mma:
            op = _op(each)
            operand = each.operands[op.a if role == "a" else op.b]
            described = op.family == "wgmma" and len(items(operand)) == 1
            (descriptors if described else uses).append((each.index, operand))
        origins = self._trace(uses, mma[0].index, _MOST_STAGES)
        return (*origins, self._described(descriptors, role)) if descriptors else origins

    def addend(self, first_steps: Sequence[Instruction], start: int) -> tuple[Origin, ...]:
        uses: list[Use] = []
        for mma in first_steps:
            op, reaching = _op(mma), self._flow.reaching
            kept = op.scale_d is None or truth(reaching, mma.index, mma.operands[op.scale_d])
            if kept is not False:
                uses.append((mma.index, mma.operands[op.c]))
            if not kept:
                uses.append((mma.index, Immediate(0)))
        return self._trace(uses, start, _MOST_STAGES)

    def pointers(self, access: Instruction, operand: Operand) -> tuple[Pointer, ...]:
        """The parameters that lead to the global memory behind an address or a tensor map."""
        own = self._pointers.of(access.index, operand)
        if operand is not map_operand(access):
            return own
        if made := self._staging.mapped(access):
            return tuple(sorted({each for use in made for each in self._pointers.of(*use)}))
        scratch = (
            self._pointers.of(each.index, each.operands[0]) for each in self._staging.map_makers
        )
        return () if any(set(own) & set(each) for each in scratch) else own

    def _trace(self, uses: list[Use], index: int, stages: int) -> tuple[Origin, ...]:
        near = bisect_left(self._starts, index) - _NEAR_PHASES
        walk = Walk(self._flow, self._stops, self._starts[near] if near >= 0 else 0, uses)
        position = self._flow.cfg.position
        results: dict[tuple[int, bool], None] = {}
        loads: dict[tuple[Hashable, Change], list[int]] = {}
        for end, change in sorted(walk.ends):
            if (number := self._number.get(end)) is not None:
                results[number, change is not Change.COPIED] = None
            else:
                loads.setdefault((self._place_of(end), change), []).append(end)
        origins = [Origin(word) for word in ("zero", "constant") if word in walk.words]
        origins += [Origin("constant", computed=True)] * ("indices" in walk.words)
        for number, computed in results:
            again = position[self._starts[number]] >= position[index]
            origins.append(Origin("phase", computed, f"P{number + 1}", again))
        for (_, change), indices in loads.items():
            origin = self._loaded(indices, stages)
            converted = change is Change.CONVERTED
            origins.append(replace(origin, computed=bool(change), only_converted=converted))
        origins += [Origin(word) for word in ("undefined", "earlier") if word in walk.words]
        return tuple(origins)

    def _place_of(self, load: int) -> Hashable:
        space, _, address, *_ = self._addresses.accesses(load, bound=False)[0]
        return space, self.source_pointers(load) or (address and address.base)

    def source_pointers(self, load: int) -> tuple[Pointer, ...]:
        instruction = self._flow.instructions[load]
        source = instruction.named.get("source") or instruction.named.get("address")
        is_global = self._addresses.accesses(load, bound=False)[0].space in ("global", "generic")
        return self.pointers(instruction, source) if source and is_global else ()

    def _loaded(self, indices: list[int], stages: int) -> Origin:
        first = self._flow.instructions[indices[0]]
        space, _, address, *_ = self._addresses.accesses(first.index, bound=False)[0]
        if space == "param":
            base = address and address.base
            if isinstance(base, Variable) and base.scope is not None:
                return Origin("call", lines=self._lines(indices))
            return Origin("parameter", base=self._parameters(indices))
        if first.operation.name == "cp.async.bulk" or map_operand(first):
            space = first.operation.spaces[-1]
        pointers = self.source_pointers(first.index)
        origin = replace(self._in_memory(space, address, indices), pointers=pointers)
        if pointers:
            names = " or ".join(dict.fromkeys(each.name for each in pointers))
            origin = replace(origin, base=names, tensor_map=bool(map_operand(first)))
        reads = [
            (index, 0) for index in indices if not self._flow.instructions[index].operation.stores
        ]
        may_be_shared = space == "shared" or (space == "generic" and not pointers)
        return self._staged(origin, reads, stages) if may_be_shared else origin

    def _parameters(self, loads: Iterable[int]) -> str:
        names = (
            str(self._addresses.forms.of_value(self._flow.reaching.written(load, register)))
            for load in loads
            for register in self._flow.effects[load].writes
        )
        return ", ".join(dict.fromkeys(names))

    def _in_memory(self, space: str, address: Affine | None, indices: list[int]) -> Origin:
        return Origin(
            space,
            base=term_name(address.base) if address and address.base else None,
            address=str(address) if address else None,
            loads=len(indices),
            lines=self._lines(indices),
        )

    def _lines(self, indices: Sequence[int]) -> Lines:
        instructions = self._flow.instructions
        return Lines(instructions[min(indices)].line, instructions[max(indices)].last_line)

    def _described(self, uses: list[Use], role: str) -> Origin:
        """A wgmma operand in shared memory, at the address that the first descriptor holds."""
        indices = [index for index, _ in uses]
        origin = replace(self._in_memory("shared", self._descriptor(*uses[0]), indices), loads=0)
        return self._staged(origin, [(index, int(role == "b")) for index in indices], _MOST_STAGES)

    def _descriptor(self, index: int, operand: Operand) -> Affine | None:
        reaching, added = self._flow.reaching, 0
        for _ in range(_DESCRIPTOR_STEPS):
            source = reaching.origin(index, operand)
            step = source.instruction if isinstance(source, RegisterValue) else None
            if step is None or step.guard or len(step.operands) < 2:
                break
            name, index, operand = step.opcode.name, step.index, step.operands[1]
            number = reaching.literal(index, step.operands[2]) if len(step.operands) > 2 else None
            if name in ("shr", "bfe") and number == _DESCRIPTOR_UNIT:
                form = self._addresses.forms.at(index, operand)
                return form and form.plus(Affine(added << _DESCRIPTOR_UNIT))
            if number is not None and (
                name == "add" or (name == "or" and not number & _DESCRIPTOR_FIELD)
            ):
                added += number & _DESCRIPTOR_FIELD
            elif name != "cvt" and not (
                name == "and" and number and ~number & _DESCRIPTOR_FIELD == 0
            ):
                break
        return None

    def _staged(self, origin: Origin, reads: list[Read], stages: int) -> Origin:
        if not (stages and reads):
            return origin
        stores, sure = self._staging.writers(reads)
        if not stores:
            return origin
        if (key := (stores, stages)) not in self._stored:
            self._stored[key] = self._stored_by(sorted(stores), stages - 1)
        lines = self._lines(list(stores))
        return replace(origin, stored_at=lines, stored_from=self._stored[key], surely_stored=sure)

    def _stored_by(self, stores: list[int], stages: int) -> tuple[Origin, ...]:
        uses: list[Use] = []
        copies: dict[Hashable, list[int]] = {}
        summed = False
        for index in stores:
            store = self._flow.instructions[index]
            summed |= store.operation.reduction not in (None, "exch")
            if store.opcode.name == "cp":
                copies.setdefault(self._place_of(index), []).append(index)
            elif (value := store.named.get("a")) is not None and not isinstance(value, Address):
                uses.append((index, value))
        last = max(stores, key=self._flow.cfg.position.__getitem__)
        copied = [self._loaded(indices, stages) for indices in copies.values()]
        found = (*copied, *self._trace(uses, last, stages))
        return tuple(
            replace(o, computed=True, only_converted=False) if summed else o for o in found
        )


def _op(mma: Instruction) -> MatrixOp:
    op = matrix_op(mma.opcode.text)
    assert op is not None
    return op
