"""Terms as named formulas. What repeats is folded, and only so much is opened as is asked for."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ptxsplice.ir.sourcelines import source_line
from ptxsplice.numerics import formats
from ptxsplice.provenance.names import Names, boxes_of, boxes_text
from ptxsplice.provenance.operators import OPERATORS
from ptxsplice.provenance.trace.report import Formula, number_text
from ptxsplice.provenance.trace.terms import Making, Term, Terms
from ptxsplice.source import PtxspliceError

_LEAST_FOLDED = 3
_MOST_GROUPS = 6  # of a sum's terms, before the rest are counted
_SCREEN = 30  # lines of formulas


class Formulas:
    def __init__(self, terms: Terms, names: Names, every_term: bool) -> None:
        self._terms, self._buffers, self._every_term = terms, names, every_term
        self._names: dict[Term, str] = {}
        self._made: dict[str, Formula] = {}
        self._kinds: dict[Hashable, str] = {}  # the first opened formula of each
        self._closed: dict[str, Term] = {}
        self._count = 0

    def explain(
        self, name: str, root: Term, depth: int | None, opened: Iterable[str]
    ) -> list[Formula]:
        """Without a depth, one formula of each kind is opened, up to a screen of them."""
        if root.opens:
            self._names[root] = name
            self._closed[name] = root
            self._open(name, depth)
        else:
            text = self._factor(root, {})
            self._made[name] = Formula(
                name, root.value, root.type, "load" if root.address else "constant", text, ()
            )
        for each in opened:
            if each not in self._closed and each not in self._made:
                hint = f"these can be opened: {', '.join(self._closed) or 'none'}"
                raise PtxspliceError(f"the trace has no {each}", hint=hint)
            self._kinds = {}
            self._open(each, depth)
        return [*self._made.values(), *map(self._unopened, self._closed.items())]

    def _open(self, start: str, depth: int | None) -> None:
        queue, lines = deque([(start, 1)]), 0
        while queue:
            name, level = queue.popleft()
            if name not in self._closed or level > (depth or level):
                continue
            kind = self._kind(self._closed[name])
            if depth is None and (kind in self._kinds or lines >= _SCREEN):
                continue
            self._kinds.setdefault(kind, name)
            term = self._closed.pop(name)
            self._made[name] = formula = self._formula(name, term, self._terms.making(term))
            lines += 1 + len(formula.terms) + bool(formula.given)
            queue.extend((each, level + 1) for each in formula.uses)
            if depth is None and (main := self._main(formula)):
                queue.appendleft((main, level + 1))

    def _main(self, formula: Formula) -> str | None:
        """The operand to open first, so that one way leads all the way down to the inputs."""
        folded = re.findall(r"\{(t\d+), ", " ".join(formula.terms))
        return next((each for each in (*folded, *formula.uses) if each in self._closed), None)

    def _kind(self, term: Term) -> Hashable:
        """Alike for the passes of a loop, even an unrolled one, and for a thread's elements."""
        if term.evaluation is None:
            return term.launch, self._owner(term)
        entry, tape = term.entry, term.evaluation.tape
        place = np.array([term.node - entry.first])
        source = source_line(entry.instruction)
        if source is None:
            return tape.launch, entry.instruction
        if entry.operator in ("add", "max", "min"):
            return tape.launch, source, entry.operator
        nodes = (int(entry.operand_at(i, place).nodes.max()) for i in range(len(entry.operands)))
        below = tuple(node and tape.entries[tape.entry_number(node)].operator for node in nodes)
        return tape.launch, source, entry.operator, entry.type, below[:2]

    def _unopened(self, item: tuple[str, Term]) -> Formula:
        name, term = item
        like = self._kinds.get(self._kind(term))
        return Formula(name, term.value, term.type, "unopened", f"like {like}" if like else "", ())

    def _owner(self, term: Term) -> int:
        return int(self._buffers.owners(np.array(term.address)))

    def _name(self, term: Term) -> str:
        if term not in self._names:
            if term.evaluation is None:
                name = self._buffers.element(term.address, term.size).replace(" ", "")
                while name in self._made or name in self._closed:
                    name += "'"  # as it was before
            else:
                self._count += 1
                name = f"t{self._count}"
            self._names[term], self._closed[name] = name, term
        return self._names[term]

    def _factor(self, term: Term, given: dict[str, float]) -> str:
        if term.opens:
            return self._name(term)
        if not (term.address or term.argument):
            return number_text(term.value, term.type)
        name = term.argument or self._buffers.element(term.address, term.size)
        given[name] = term.value
        return name

    def _formula(self, name: str, term: Term, making: Making) -> Formula:
        value, type, given, terms = term.value, term.type, dict[str, float](), list[str]()
        if term.evaluation is not None:  # as it was made, not as it is read
            entry = term.entry
            bits, type = entry.bits.reshape(-1)[[term.node - entry.first]], entry.type
            floating = formats.is_float(type)
            value = (formats.to_float64 if floating else formats.to_integer)(bits, type).item()
        if (
            making.operator in ("sum", "max", "min") and len(making.items) != 2
        ) or making.operator == "sum":
            terms, count = self._groups(making, given), len(making.items)
            text = f"{making.operator} of {count:,} term{'s' * (count != 1)}"
            text += f" (+{making.padding:,} padding)" * bool(making.padding)
        else:
            text = _expression(
                making, [self._factor(each, given) for (each,) in making.items], type
            )
        mentioned = re.findall(r"\w+\[[\d,]+\]'*|\bt\d+", " ".join([text, *terms]))
        rounding = None if making.unrounded is None else value - making.unrounded
        routes = (each.route for item in making.items for each in item)
        last = next(iter(making.instructions), None)
        return Formula(
            name,
            value,
            type,
            making.operator,
            text,
            tuple(terms),
            tuple(
                each
                for each in dict.fromkeys(mentioned)
                if each in self._closed or each in self._made
            ),
            given,
            rounding if rounding is not None and np.isfinite(rounding) else None,
            dict(
                sum(
                    (Counter({i.opcode.text: n}) for i, n in making.instructions.items()), Counter()
                )
            ),
            last.line if last else None,
            source_line(last) if last else None,
            tuple(dict.fromkeys(each.operation.name for each in routes if each)),
            making.place,
        )

    def _groups(self, making: Making, given: dict[str, float]) -> list[str]:
        groups: dict[Hashable, list[tuple[Term, ...]]] = {}
        for item in making.items:
            groups.setdefault(tuple(map(self._likeness, item)), []).append(item)
        texts = []
        for index, items in enumerate(groups.values()):
            sign = "-" * (making.negated and len(items[0]) > 1)
            if self._every_term or (len(items) < _LEAST_FOLDED and index < _MOST_GROUPS):
                texts += [sign + " * ".join(self._factor(t, given) for t in item) for item in items]
            elif index < _MOST_GROUPS:
                factors = " * ".join(self._family(each, given) for each in zip(*items, strict=True))
                texts.append(f"{len(items):,} of {sign}{factors}")
        rest = sum(map(len, list(groups.values())[_MOST_GROUPS:]))
        return texts + [f"{rest:,} others"] * bool(rest and not self._every_term)

    def _likeness(self, term: Term) -> Hashable:
        if term.evaluation is not None:
            instruction = term.entry.instruction
            return source_line(instruction), instruction.opcode.text
        return self._owner(term) if term.address else term.argument

    def _family(self, terms: Sequence[Term], given: dict[str, float]) -> str:
        """Like terms in one: ranges of a buffer, or the first node, which stands for all."""
        first = terms[0]
        if all(each == first and each.value == first.value for each in terms):
            return self._factor(first, given)
        if first.evaluation is not None:
            return f"{{{self._name(first)}, ...}}"
        if not first.address:
            return f"{{{number_text(first.value, first.type)}, ...}}"
        addresses = np.concatenate([each.address + np.arange(each.size) for each in terms])
        texts = [
            boxes_text(named.name, boxes_of(numbers, named.shape))
            for named, _, numbers in self._buffers.split(addresses)
        ]
        text = texts[0] if texts and texts[0].count("[") == 1 else f"{{{', '.join(texts)}}}"
        return f"{text} (such as {self._name(first)})" if first.opens else text


def _expression(making: Making, operands: list[str], type: str) -> str:
    name = making.operator
    if name == "store":
        return operands[0] if len(operands) == 1 else f"bytes({', '.join(operands)})"
    if name == "select":
        return f"{operands[0]} if {operands[2]} else {operands[1]}"
    if name in ("min", "max"):
        return f"{name}({', '.join(operands)})"
    operation = next(iter(making.instructions)).operation
    if name == "compare":
        return f"{operation.comparison}({', '.join(operands)})"
    if name in ("cvt", "whole"):
        text = f"{'round' if name == 'whole' else type}({operands[0]})"
    elif name in OPERATORS:
        text = OPERATORS[name].text.format(*operands)
    else:
        packs = (
            making.items
            and making.items[0][0].type == "u8"
            and type != "u8"
            and operation.type != "u8"
        )
        return f"{'bytes' if packs else operation.name}({', '.join(operands)})"
    clamps = sorted(operation.flags & {"sat", "relu"})
    return f"{clamps[0]}({text})" if clamps else text
