"""Sound bounds on what integer registers hold, by abstract interpretation of just what is asked."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ptxsplice.analysis import intervals as iv
from ptxsplice.analysis.cfg import Block, Cfg
from ptxsplice.analysis.conditions import Comparison, comparison, guard_on_edge
from ptxsplice.analysis.graphs import strong_components
from ptxsplice.analysis.intervals import Interval
from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.analysis.shape import BlockShape
from ptxsplice.ir.meaning import meaning
from ptxsplice.ir.model import (
    Immediate,
    Instruction,
    Operand,
    Register,
    Special,
    Symbol,
    Variable,
    leaves,
)
from ptxsplice.isa.expressions import Expression, Leaf

_PATIENCE = 10  # rounds before a growing bound is widened: enough for a pipeline's stage counter
_THRESHOLDS = (1 << 12, 1 << 18, 1 << 24, 1 << 30)
_ROUNDS = 40
_DOMINATORS = 24  # how far up the dominator tree to look for branches that bound a value


class _Unready(Exception):
    """A value of the cycle being solved has no interval yet."""


class Ranges:
    def __init__(self, cfg: Cfg, reaching: Reaching, shape: BlockShape) -> None:
        self._cfg, self._reaching, self._shape = cfg, reaching, shape
        self._known: dict[RegisterValue, Interval] = {}
        self._meanings: dict[Instruction, dict[Register, Expression]] = {}
        self._facts: dict[Block, list[Comparison]] = {}
        self._lookup: Callable[[RegisterValue], Interval] = self.of_value

    def at(self, index: int, operand: Operand) -> Interval:
        """An operand as an instruction reads it, where its guard and the branches above hold."""
        instruction = self._cfg.instructions[index]
        facts = self._on_entry(self._cfg.block_at[index])
        if instruction.guard is not None:
            facts = facts + self._told(index, instruction.guard, not instruction.negated)
        return self._operand(index, operand, facts)

    def of_value(self, value: RegisterValue) -> Interval:
        if value not in self._known:
            values, needs = self._slice(value)
            self._lookup = self._current
            for component in strong_components(range(len(values)), needs):
                if len(component) == 1 and component[0] not in needs[component[0]]:
                    self._known[values[component[0]]] = self._evaluate(values[component[0]])
                else:
                    self._solve(sorted((values[n] for n in component), key=self._place))
            self._lookup = self.of_value
        return self._known[value]

    def _slice(self, root: RegisterValue) -> tuple[list[RegisterValue], list[list[int]]]:
        """The unsolved values that one depends on, found by evaluating with nothing known."""
        values, numbers = [root], {root: 0}
        needs: list[list[int]] = []

        def note(value: RegisterValue) -> Interval:
            if value not in self._known:
                if value not in numbers:
                    numbers[value] = len(values)
                    values.append(value)
                needs[-1].append(numbers[value])
            return iv.anything(value.register.bits)

        self._lookup = note
        for value in values:
            needs.append([])
            self._evaluate(value)
        return values, needs

    def _current(self, value: RegisterValue) -> Interval:
        if value not in self._known:
            raise _Unready
        return self._known[value]

    def _place(self, value: RegisterValue) -> int:
        if value.instruction is not None:
            return 2 * self._cfg.position[value.instruction.index] + 1
        return 2 * self._cfg.position[value.join.first] if value.join else -1

    def _solve(self, cycle: list[RegisterValue]) -> None:
        """Grow the intervals until they hold themselves, then shrink what widening overshot."""
        known = self._known
        for round_ in range(_ROUNDS):
            changed = False
            for value in cycle:
                try:
                    new = self._evaluate(value)
                except _Unready:
                    continue
                if (old := known.get(value)) is not None and value.join:
                    new = iv.join(old, new, value.register.bits)
                    if round_ >= _PATIENCE and new != old:
                        new = _widened(old, new, value.register.bits)
                changed |= new != old
                known[value] = new
            if not changed:
                break
        if changed or any(value not in known for value in cycle):
            known.update((value, iv.anything(value.register.bits)) for value in cycle)
        for value in cycle * 2:
            known[value] = self._evaluate(value)

    def _evaluate(self, value: RegisterValue) -> Interval:
        bits = value.register.bits
        result = None
        for part in self._parts(value):
            part = iv.wrap(part, bits)
            result = part if result is None else iv.join(result, part, bits)
        if result is None:
            raise _Unready
        return result

    def _parts(self, value: RegisterValue) -> Iterator[Interval]:
        inputs = self._reaching.inputs(value)
        if value.join is not None:
            sources = filter(self._cfg.reachable, value.join.predecessors)
            for source, older in zip(sources, inputs, strict=True):
                facts = self._on_entry(source) + self._on_edge(source, value.join)
                try:
                    yield self._narrowed(older, facts)
                except _Unready:
                    continue
            return
        yield from map(self._lookup, inputs)
        result = value.instruction and self._result(value.instruction, value.register)
        yield result or iv.anything(value.register.bits)

    def _result(self, instruction: Instruction, register: Register) -> Interval | None:
        operation, index = instruction.operation, instruction.index
        if not operation.types or not operation.type.integer:
            return None
        if next(leaves(instruction.operands[:1]), None) is register:
            if operation.name == "shfl":
                return self._shuffled(instruction)
            if operation.name == "selp":
                return self._selected(instruction, operation.type.bits)
            if operation.name == "cvta":
                address = self.at(index, instruction.operands[1])
                return address if address.base else None
        if instruction not in self._meanings:
            self._meanings[instruction] = meaning(instruction)
        if (expression := self._meanings[instruction].get(register)) is None:
            return None
        return iv.of_expression(expression, lambda leaf: self._leaf(index, leaf))

    def _leaf(self, index: int, leaf: Leaf) -> Interval:
        source = leaf.source
        if isinstance(source, Variable):
            return self.at(index, Symbol(source))
        if isinstance(source, (Register, Special)) and leaf.bits > 1:
            return self.at(index, source)
        return iv.anything(leaf.bits)

    def _shuffled(self, shfl: Instruction) -> Interval | None:
        """Every lane of a `shfl.sync` gives its own operand, though maybe at another instruction;
        so only a value that all threads compute, in the first block, is bounded."""
        source = shfl.operands[1]
        if shfl.guard or self._cfg.block_at[shfl.index].index != 1:
            return None
        return self._operand(shfl.index, source, [])

    def _selected(self, selp: Instruction, bits: int) -> Interval | None:
        index, (_, a, b, predicate) = selp.index, selp.operands
        if not isinstance(predicate, Register):
            return None
        facts = self._on_entry(self._cfg.block_at[index])
        first, second = (
            iv.wrap(self._operand(index, arm, facts + self._told(index, predicate, holds)), bits)
            for arm, holds in ((a, True), (b, False))
        )
        return iv.join(first, second, bits)

    def _operand(self, index: int, operand: Operand, facts: list[Comparison]) -> Interval:
        if isinstance(operand, Register):
            return self._narrowed(self._reaching.before(index, operand), facts)
        if isinstance(operand, Immediate) and operand.kind == "int":
            return iv.exactly(operand.value)
        if isinstance(operand, Special) and (bounds := self._shape.bounds(operand.name)):
            return iv.interval(*bounds)
        if isinstance(operand, Symbol) and isinstance(operand.target, Variable):
            return iv.exactly(operand.offset)._replace(base=operand.target)
        return iv.anything(128)

    def _narrowed(self, value: RegisterValue, facts: list[Comparison]) -> Interval:
        found = self._lookup(value)
        for fact in facts:
            if fact.right is value.register:
                fact = fact.mirrored()
            if (
                fact.left is value.register
                and fact.bits == value.register.bits
                and self._reaching.before(fact.at, value.register) is value
            ):
                bound = iv.view(self._operand(fact.at, fact.right, []), fact.bits, fact.signed)
                seen = iv.view(found, fact.bits, fact.signed)
                narrow = iv.satisfying(seen, fact.relation, bound)
                if found.base is None and narrow.high - narrow.low < found.high - found.low:
                    found = narrow
        return found

    def _told(self, index: int, predicate: Register, holds: bool) -> list[Comparison]:
        test = comparison(self._reaching.before(index, predicate))
        return [test.when(holds)] if test else []

    def _on_edge(self, source: Block, target: Block) -> list[Comparison]:
        if (decided := guard_on_edge(self._cfg, source, target)) is None:
            return []
        branch, holds = decided
        assert branch.guard is not None
        return self._told(branch.index, branch.guard, holds)

    def _on_entry(self, block: Block) -> list[Comparison]:
        """The comparisons that hold on every way into a block."""
        if block not in self._facts:
            facts, above = [], block
            for _ in range(_DOMINATORS):
                if len(above.predecessors) == 1:
                    facts += self._on_edge(above.predecessors[0], above)
                if (parent := self._cfg.dominators.parent[above.index]) < 0:
                    break
                above = self._cfg.blocks[parent]
            self._facts[block] = facts
        return self._facts[block]


def _widened(old: Interval, new: Interval, bits: int) -> Interval:
    low = next((-t for t in _THRESHOLDS if -t <= new.low), None) if new.low < old.low else new.low
    high = (
        next((t for t in _THRESHOLDS if t >= new.high), None) if new.high > old.high else new.high
    )
    if low is None or high is None:
        return iv.anything(bits)
    return iv.wrap(iv.interval(low, high, -(new.ones & -new.ones), new.base), bits)
