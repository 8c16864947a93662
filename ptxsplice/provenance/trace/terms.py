"""Single values on tapes, and what each was made of. Long sums are taken apart into their terms."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.numerics import formats
from ptxsplice.plan import Scalar
from ptxsplice.provenance import tape as tapes
from ptxsplice.provenance.cones import store_of
from ptxsplice.provenance.exact import Evaluation, limits_of
from ptxsplice.provenance.ideals import Ideals
from ptxsplice.provenance.operators import OPERATORS
from ptxsplice.provenance.tape import DATA, LOADED, MASKED, ORIGIN, Entry, Operand

_SUMS = ("add", "fma", "product")
_MOST_NODES = 20_000  # that are folded into one sum
_MOST_TAPES = 8  # whose parts of an atomic sum can be opened
_COMBINED = {tapes.ADDED: "sum", tapes.GREATEST: "max", tapes.LEAST: "min"}


@dataclass(frozen=True)
class Term:
    """A constant, an argument, an element of a buffer, or a node."""

    value: float = field(compare=False)
    type: str = field(compare=False)
    argument: str = ""
    address: int = 0
    size: int = 0
    launch: int = -1  # the latest that wrote the element before it was loaded
    evaluation: Evaluation | None = None
    node: int = 0
    route: Instruction | None = field(default=None, compare=False)
    blank: bool = field(default=False, compare=False)

    @property
    def entry(self) -> Entry:
        assert self.evaluation is not None
        tape = self.evaluation.tape
        return tape.entries[tape.entry_number(self.node)]

    @property
    def opens(self) -> bool:
        """Whether something computed it."""
        return self.evaluation is not None or self.launch >= 0


class Making(NamedTuple):
    """How a value was made. Each item of a sum is a product of terms; else it is one operand."""

    operator: str  # sum, max or min of any number of items; or that of an entry, or store
    items: list[tuple[Term, ...]]
    instructions: Counter[Instruction]
    unrounded: float | None = None  # of the operands as they are
    padding: int = 0  # terms that were left out, since they are zero whatever the inputs
    negated: bool = False  # the products of a sum are
    place: str = ""  # of a store


class Terms:
    def __init__(self, ideals: Ideals) -> None:
        self._ideals, self._history = ideals, ideals.history

    def of(self, evaluation: Evaluation, operand: Operand) -> list[Term]:
        """One for each element."""
        tape, found = evaluation.tape, []
        columns = np.broadcast_arrays(operand.tags, operand.sizes, _shown(operand))
        for tag, size, value in zip(*(each.reshape(-1).tolist() for each in columns), strict=True):
            origin, route, type = tag & ORIGIN, tape.route(tag), operand.type
            if origin & MASKED or not origin:
                found.append(Term(value, type, blank=value == 0))
            elif origin < DATA:
                offset = origin - tapes.FIRST_PARAMETER - (size - 1)
                found.append(Term(value, type, self._argument(tape.launch, offset)))
            elif origin < LOADED:
                node, blank = origin >> 4, bool(evaluation.blank[origin >> 4])
                term = Term(value, type, evaluation=evaluation, node=node, route=route, blank=blank)
                found.append(self._simplest(evaluation, term))
            else:
                address = int(tape.addresses(np.array(origin))) - (size - 1)
                found.append(self.element(address, size, value, type, tape.launch, route))
        return found

    def _simplest(self, evaluation: Evaluation, term: Term) -> Term:
        """A select by a mask is what it chose, and a converted constant is a constant."""
        entry, tape, node, chosen = term.entry, evaluation.tape, term.node, None
        while entry.operator == "select" and tapes.is_constant(entry.operands[2].tags).all():
            place = np.array([node - entry.first])
            chosen = entry.operand_at(int(not entry.operand_at(2, place).bits[0]), place)
            if not (node := int(chosen.nodes[0])):
                break
            entry = tape.entries[tape.entry_number(node)]
        if chosen is not None:
            return replace(self.of(evaluation, chosen)[0], value=term.value, type=term.type)
        if entry.operator == "cvt" and not entry.operands[0].tags.any():
            return Term(term.value, term.type, blank=term.blank)
        return term

    def element(
        self,
        address: int,
        size: int,
        value: float,
        type: str,
        before: int,
        route: Instruction | None = None,
    ) -> Term:
        writes = self._history.last_writes(np.array([address + size - 1]), before)
        launch = next((index for index, _ in writes), -1)
        return Term(value, type, address=address, size=size, launch=launch, route=route)

    def _argument(self, launch: int, offset: int) -> str:
        starts = list(self._history.launches[launch].launch.program.parameters.values())
        index = int(np.searchsorted(starts, offset, side="right")) - 1
        given = self._history.plan.launches[launch].args[index]
        name = given.name if isinstance(given, Scalar) and given.name else f"arg{index}"
        return name if offset == starts[index] else f"{name}@{offset - starts[index]}"

    def making(self, term: Term) -> Making:
        if term.evaluation is None:
            return self._stored(term)
        entry = term.entry
        if _operator(entry) in (*_SUMS, "max", "min"):
            making = self._folded(term)
            if entry.operator == "product" or len(making.instructions) > 1 or len(making.items) > 2:
                return making
        operands = [own[0] for own in self._operands(term)]
        unrounded = None
        if entry.operator in (*OPERATORS, "whole"):
            function = OPERATORS.get(entry.operator, OPERATORS["cvt"]).value
            with np.errstate(all="ignore"):
                exact = function(*(np.float64(each.value) for each in operands))
            unrounded = float(np.clip(exact, *limits_of(entry) or (None, np.inf)))
        items: list[tuple[Term, ...]] = [(each,) for each in operands]
        return Making(entry.operator, items, Counter([entry.instruction]), unrounded)

    def _operands(self, term: Term) -> list[list[Term]]:
        assert term.evaluation is not None
        entry = term.entry
        place = np.array([term.node - entry.first])
        operands = (entry.operand_at(index, place) for index in range(len(entry.operands)))
        return [self.of(term.evaluation, each) for each in operands]

    def _folded(self, root: Term) -> Making:
        kinds = _SUMS if _operator(root.entry) in _SUMS else (root.entry.operator,)
        items: list[tuple[Term, ...]] = []
        instructions, padding = Counter[Instruction](), 0
        work: list[tuple[Term, ...]] = [(root,)]
        while work:
            (term, *others) = item = work.pop()
            entry = term.entry if term.evaluation and not others else None
            if kinds is _SUMS and any(each.blank for each in item) and term is not root:
                padding += len(item) > 1
            elif entry and (term is root or _joins(entry, root.entry, kinds, instructions)):
                instructions[entry.instruction] += 1
                operands = self._operands(term)
                if _operator(entry) in ("fma", "product"):
                    work += [*reversed(list(zip(*operands[:2], strict=True))), (operands[2][0],)]
                else:
                    work += [(own[0],) for own in reversed(operands)]
            else:
                items.append(item)
        if kinds is not _SUMS:
            return Making(kinds[0], items, instructions)
        sign = root.entry.sign
        if not formats.is_float(root.entry.type):
            return Making("sum", items, instructions, None, padding)
        total = sum(
            np.prod([each.value for each in item]) * sign ** (len(item) - 1) for item in items
        )
        total = np.clip(total, *limits_of(root.entry) or (None, np.inf))
        return Making("sum", items, instructions, float(total), padding, sign < 0)

    def _stored(self, term: Term) -> Making:
        """What a launch left in an element."""
        history, top = self._history, np.array([term.address + term.size - 1])
        writers = history.launches[term.launch].spans.writers(top)
        parts: list[Term] = []
        stores, how, place = Counter[Instruction](), tapes.STORED, ""
        for evaluation in self._ideals.evaluations(term.launch, writers):
            tape, written = evaluation.tape, evaluation.tape.written
            places, there = written.find(term.address + np.arange(term.size))
            if not there.all() or (parts and history.overruled(tape)[places].any()):
                continue
            how, (store, thread) = int(written.how[places[-1]]), store_of(tape, int(top[0]))
            bits = written.data[places].view(f"u{term.size}")
            tags, sizes, mixed = tapes.single_origin(written.tags[places][None])
            if mixed is None:
                (part,) = self.of(evaluation, Operand(tags, sizes, bits, term.type))
                own = [part if len(parts) < _MOST_TAPES else Term(part.value, part.type)]
            else:
                own = self.of(
                    evaluation, Operand(written.tags[places], 1, written.data[places], "u8")
                )
            parts = own if how == tapes.STORED else parts + own
            stores.update(filter(None, [store]))
            place = "block {}, thread {}".format(*tape.place(thread))
        if how == tapes.ADDED:
            bits = history.bits(np.array([term.address]), term.size, term.launch)
            value = formats.to_float64(bits, term.type).item()
            parts.insert(0, self.element(term.address, term.size, value, term.type, term.launch))
        place = place if how == tapes.STORED else f"atomics of {len(writers)} blocks"
        place = f"launch {term.launch}, {place}" if len(history.launches) > 1 else place
        total = float(sum(each.value for each in parts)) if how == tapes.ADDED else None
        total = total if formats.is_float(term.type) else None
        operator = _COMBINED.get(how, "store")
        return Making(operator, [(each,) for each in parts], stores, total, place=place)


def _operator(entry: Entry) -> str:
    """Sums of integers fold as those of floats do."""
    operation = entry.instruction.operation
    if entry.operator != "bits" or entry.type[0] == "b" or operation.flags:
        return entry.operator
    if "add" in (operation.name, operation.reduction) and len(entry.operands) == 2:
        return "add"
    return "fma" if (operation.name, operation.mode) == ("mad", "lo") else entry.operator


def _joins(entry: Entry, root: Entry, kinds: tuple[str, ...], so_far: Counter[Instruction]) -> bool:
    """Whether a node is a partial result of the same sum or maximum."""
    alike = _operator(entry) in kinds and entry.sign == root.sign
    alike &= entry.type == root.type or not any(map(formats.is_float, (entry.type, root.type)))
    return alike and limits_of(entry) is None and so_far.total() < _MOST_NODES


def _shown(operand: Operand) -> Array:
    """Plain bits are whole numbers, exactly."""
    if formats.is_float(operand.type):
        return operand.values
    return formats.to_integer(operand.bits, operand.type)
