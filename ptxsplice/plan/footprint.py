"""What an entry reaches: its callees, and the variables that any of them names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ptxsplice.ir.model import Function, Instruction, Label, Register, Relocation, Variable, leaves
from ptxsplice.plan.arena import round_up
from ptxsplice.plan.linking import Linked


class Footprint(NamedTuple):
    functions: list[Function]  # the entry first; with every function whose address is taken
    variables: list[Variable]

    @property
    def instructions(self) -> Iterator[Instruction]:
        for function in self.functions:
            yield from function.body.instructions if function.defined else ()

    @property
    def static_shared(self) -> int:
        """Bytes, with the padding that aligns each array and the dynamic one after them."""
        end = 0
        shared = [variable for variable in self.variables if variable.space == "shared"]
        for variable in sorted(shared, key=lambda each: (each.size == 0, each.span.start)):
            end = round_up(end, variable.align) + variable.size
        return end


def footprint(entry: Function, linked: Linked | None = None) -> Footprint:
    linked = linked or Linked([entry.module])
    reached: dict[Function | Variable, None] = {entry: None}
    queue: list[Function | Variable] = [entry]
    for item in queue:
        for named in map(linked.definition, _named_by(item)):
            if named not in reached:
                reached[named] = None
                queue.append(named)
    return Footprint(
        [item for item in queue if isinstance(item, Function)],
        [item for item in queue if isinstance(item, Variable)],
    )


def _named_by(item: Function | Variable) -> Iterator[Function | Variable]:
    if isinstance(item, Variable):
        yield from (v.target for v in (item.init or {}).values() if isinstance(v, Relocation))
    elif item.alias_of:
        yield item.alias_of
    elif item.defined:
        operands = [o for each in item.body.instructions for o in each.operands]
        for leaf in leaves(tuple(o for o in operands if type(o) is not Register)):
            if isinstance(leaf, (Function, Variable)):
                yield leaf
            elif isinstance(leaf, Label):
                yield from (target for target in leaf.targets if isinstance(target, Function))
