"""Says what each crossing register is, and names it by that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from ptxsplice.analysis import reaching
from ptxsplice.analysis.affine import Parameter, term_name
from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import Phase, op_of
from ptxsplice.ir.model import Function, Instruction, Register, Variable, Vector, leaves
from ptxsplice.rewrite.context import Context
from ptxsplice.rewrite.crossing import Crossing, Exit, entering
from ptxsplice.rewrite.descriptions import Descriptions
from ptxsplice.rewrite.interface import CrossingRegister, Place, Route, Supply
from ptxsplice.rewrite.outer_phases import OuterPhases
from ptxsplice.rewrite.recomputed import Formula
from ptxsplice.rewrite.region import Region

_MOST_LINES = 64  # of definitions or uses kept for one value
_SUFFIXES = {"load": "", "address": "_address", "generic": "_generic", "to_generic": "_window"}
_MEANINGS = {
    "load": "the value of {}",
    "address": "the address of {}",
    "generic": "the generic address of {}",
    "to_generic": "added to an address in the parameter space, gives its generic address",
}


class Roles:
    def __init__(self, region: Region, phases: Sequence[Phase]) -> None:
        self._region, self._flow = region, flow(region.function)
        self._phase_of = {mma: phase for phase in phases for mma in phase.mma}
        self._descriptions = Descriptions(self._flow, self._phase_of)
        self._outer = OuterPhases(self._flow, region, self._phase_of)
        self._rank = {phase: rank for rank, phase in enumerate(phases)}
        self._live = cache(self._flow.liveness.before)
        self._accumulators: dict[Phase, dict[Register, int]] = {}

    def inputs(self, crossing: Crossing) -> list[CrossingRegister]:
        region = self._region
        found = []
        for register, formula in crossing.inputs.items():
            held = entering(region, register)
            writers = self._flow.reaching.definitions_of(held).instructions
            readers = self._readers(register, [region.first], inside=True)
            places = tuple(self._places(register, readers, "abc"))
            meaning = self._meaning(held, writers, places, readers)
            group = f"{places[0].phase.name}_{places[0].operand}" if places else "in"
            value = _value(register, formula, "argument", group, meaning, writers, readers, places)
            if not (places or formula):
                value = _typed(value, self._outer.result_in(held), writers, readers)
            found.append(value)
        return _numbered_by_outer_group(self._named(found))

    def outputs(self, crossing: Crossing) -> list[CrossingRegister]:
        found = []
        for register, formula in crossing.outputs.items():
            exits = self._exits_with(register, crossing.exits)
            writers = {
                writer: None
                for index in exits
                for writer in self._flow.reaching.definitions(index, register).instructions
                if self._region.holds(writer.index)
            }
            readers = self._readers(register, exits, inside=False)
            places = tuple(self._places(register, writers, "d"))
            held = [self._flow.reaching.before(index, register) for index in exits]
            meaning = self._meaning(held, list(writers), (), readers)
            group = f"{places[-1].phase.name}_d" if places else "out"
            value = _value(register, formula, "result", group, meaning, writers, readers, places)
            if not (places or formula):
                value = _typed(value, self._outer.operand_in(held), writers, readers)
            found.append(value)
        return _numbered_by_outer_group(self._named(found))

    def _exits_with(self, register: Register, exits: Sequence[Exit]) -> list[int]:
        return [each.target for each in exits if register in self._live(each.target)]

    def _readers(self, register: Register, points: list[int], inside: bool) -> list[Instruction]:
        """Those that may read what the register holds at these points."""
        facts = self._flow.reaching
        values = list(dict.fromkeys(facts.before(index, register) for index in points))
        seen, readers = set(values), set()
        for value in values:
            for consumer in facts.consumers(value):
                if isinstance(consumer, Instruction):
                    readers.add(consumer)
                elif consumer not in seen:
                    seen.add(consumer)
                    values.append(consumer)
        wanted = [each for each in readers if self._region.holds(each.index) == inside]
        return sorted(wanted or (() if inside else readers), key=lambda each: each.index)

    def _places(
        self, register: Register, instructions: Iterable[Instruction], operands: str
    ) -> Iterator[Place]:
        for mma in instructions:
            if phase := self._phase_of.get(mma):
                for operand in operands:
                    held = mma.operands[getattr(op_of(mma), operand)]
                    for position, leaf in enumerate(leaves((held,))):
                        if leaf is register:
                            yield Place(phase, operand, mma, position)

    def _meaning(
        self,
        held: Sequence[reaching.RegisterValue],
        writers: Sequence[Instruction],
        places: Sequence[Place],
        readers: Sequence[Instruction],
    ) -> str:
        origin = self._descriptions.of(held, writers)
        if places and any(w.index >= self._region.first and w in self._phase_of for w in writers):
            origin += " of the previous pass"
        places = places or list(self._places(held[0].register, readers, "abc"))
        if not places:
            return origin
        phase, operand, mma, _ = places[0]
        is_fragment = isinstance(mma.operands[getattr(op_of(mma), operand)], Vector)
        role = f"{phase.name}'s {operand.upper()} {'fragment' if is_fragment else 'descriptor'}"
        return f"{role}: {origin}"

    def _named(self, values: list[CrossingRegister]) -> list[CrossingRegister]:
        """Fragments by phase and operand, the rest, then the cheap; numbered within each group."""

        def order(value: CrossingRegister) -> tuple[int, str, int]:
            if value.formula or not value.places:
                return len(self._rank), "known" if value.formula else "", 0
            phase, operand, _, _ = value.places[-1 if value.group.endswith("_d") else 0]
            if phase not in self._accumulators:
                self._accumulators[phase] = {r: n for n, r in enumerate(phase.accumulators)}
            held = self._accumulators[phase]
            rank = held.get(value.register, len(held)) if operand == "d" else 0
            return self._rank[phase], operand, rank

        counts: Counter[str] = Counter()
        named = []
        for value in sorted(values, key=order):
            group = value.group
            if value.formula:  # apart, so that what is passed has no gaps in its numbers
                group = "known" if value.group == "in" or value.group[-1] in "abc" else "redone"
            number = counts[group]
            counts[group] += 1
            if value.places and not value.formula:
                named.append(replace(value, index=number))
            else:
                named.append(replace(value, group=f"{group}{number}"))
        return named


def _value(
    register: Register,
    formula: Formula | None,
    route: Route,
    group: str,
    meaning: str,
    writers: Iterable[Instruction],
    readers: Iterable[Instruction],
    places: tuple[Place, ...],
) -> CrossingRegister:
    route = "recomputed" if formula else route
    return CrossingRegister(
        register, route, group, None, meaning, lines(writers), lines(readers), places, formula
    )


def _typed(
    value: CrossingRegister,
    outer: tuple[Place, ...],
    writers: Iterable[Instruction],
    readers: Iterable[Instruction],
) -> CrossingRegister:
    """Triton declares every register as bits, so only its uses show that one holds a float."""
    register = value.register
    if outer or register.type not in ("b32", "b64"):
        return replace(value, outer_places=outer)
    types = {
        role.type
        for each in (*islice(writers, _MOST_LINES), *islice(readers, _MOST_LINES))
        for role, operand in zip(each.roles, each.operands, strict=True)
        if operand is register and role.type and role.type.kind != "bits"
    }
    return replace(value, floating=types == {f"f{register.bits}"})


def _numbered_by_outer_group(values: Sequence[CrossingRegister]) -> list[CrossingRegister]:
    """Accumulators in the order of a dump, and operands as the phase first reads them."""

    def order(value: CrossingRegister) -> tuple[int, int]:
        phase, operand, mma, position = value.outer_places[0]
        finals = [chain.final for chain in phase.chains]
        return finals.index(mma) if operand == "d" else mma.index, position

    counts: Counter[str | None] = Counter()
    numbers = {}
    for value in sorted((each for each in values if each.outer_places), key=order):
        numbers[value] = counts[value.outer_group]
        counts[value.outer_group] += 1
    return [replace(v, outer_index=numbers[v]) if v in numbers else v for v in values]


def lines(instructions: Iterable[Instruction]) -> tuple[int, ...]:
    return tuple(sorted({each.line for each in islice(instructions, _MOST_LINES)}))


def supplies(function: Function, contexts: Iterable[Context]) -> list[Supply]:
    """Parameters by their byte offset, then variables in the order of their declarations."""
    offsets = function.param_offsets
    declared = (*function.module.variables.values(), *function.body.variables)
    ranks = {variable: rank for rank, variable in enumerate(declared)}
    numbers: dict[str, dict[Variable, int]] = {}
    taken: Counter[str] = Counter()
    found = []
    for context in sorted(
        set(contexts),
        key=lambda c: (
            ranks.get(c.variable, -1),
            offsets.get(c.variable, 0) + c.offset,
            c[2:],
            c.kind,
        ),
    ):
        kind, variable, offset, _, _ = context
        if variable in offsets:
            lone = len(offsets) == 1 and bool(variable.dims)
            number = None if lone else function.params.index(variable)
            what = str(Parameter(variable, offset, context.bits, number))
            name = f"param{offsets[variable] + offset}"
        else:
            known = numbers.setdefault(variable.space, {})
            what = f".{variable.space} {term_name(variable)}" + f" +{offset}" * bool(offset)
            name = f"{variable.space}{known.setdefault(variable, len(known))}"
        name += _SUFFIXES[kind] if variable in offsets or kind != "address" else ""
        taken[name] += 1
        name += f"_{taken[name]}" if taken[name] > 1 else ""
        found.append(Supply(name, context, _MEANINGS[kind].format(what)))
    return found
