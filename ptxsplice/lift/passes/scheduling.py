"""Orders each block's statements: effects and floats as they came, integers just before use."""

from __future__ import annotations

from ptxsplice.lift.graph import BRANCH, COPY, INTEGERS, PHI, Block
from ptxsplice.lift.groups import Group, Grouping
from ptxsplice.lift.passes.copies import Copies

Schedule = dict[Block, list[Group]]


def schedule(grouping: Grouping, copies: Copies) -> Schedule:
    return {block: _schedule(groups, grouping, copies) for block, groups in grouping.groups.items()}


def _schedule(groups: list[Group], grouping: Grouping, copies: Copies) -> list[Group]:
    sources = {group: sorted(grouping.sources(group), key=lambda g: g.place) for group in groups}
    inputs = [group for group in groups if group.nodes[0] in copies.to_phis]
    needed = {source for group in groups for source in sources[group]}
    reading: set[Group] = set()
    for group in groups:
        if not group.op.pure or any(each.folded and each in reading for each in sources[group]):
            reading.add(group)
    fixed = [
        g for g in groups if not g.folded and (g in reading or g not in needed or not _may_wait(g))
    ]
    fixed.sort(key=lambda group: group.place)
    rest = [group for group in fixed if group not in inputs and group.op is not BRANCH]
    last = [group for group in fixed if group.op is BRANCH]
    before_inputs = [source for group in inputs for source in _statements(group, sources)]
    found: list[Group] = []
    done: set[Group] = set()
    for wanted in (*rest, *before_inputs, *_readers_first(inputs, grouping, copies), *last):
        stack = [wanted]
        while stack:
            group = stack[-1]
            if waiting := [each for each in sources[group] if each not in done]:
                stack += reversed(waiting)
            elif stack.pop() not in done:
                done.add(group)
                found += [group] * (not group.folded)
    return found


def _may_wait(group: Group) -> bool:
    node = group.nodes[0]
    if node.op is COPY:
        return node.args[0].op is not PHI
    return node.type in INTEGERS or "*" in node.type


def _statements(group: Group, sources: dict[Group, list[Group]]) -> list[Group]:
    """The statements whose results a group's expression reads."""
    return [
        x
        for each in sources[group]
        for x in (_statements(each, sources) if each.folded else [each])
    ]


def _readers_first(inputs: list[Group], grouping: Grouping, copies: Copies) -> list[Group]:
    """Write a phi after the other inputs that read its old value, if there is such an order."""
    reads = {group: {x for node in group.nodes for x in grouping.reads(node)} for group in inputs}
    olds = {group: {copies.from_phis[copies.to_phis[n]] for n in group.nodes} for group in inputs}
    readers = {value: 0 for values in olds.values() for value in values}
    for group in inputs:
        for value in (reads[group] - olds[group]) & readers.keys():
            readers[value] += 1
    found, waiting = [], list(inputs)
    while waiting:
        group = next((g for g in waiting if not any(readers[x] for x in olds[g])), waiting[0])
        waiting.remove(group)
        found.append(group)
        for value in (reads[group] - olds[group]) & readers.keys():
            readers[value] -= 1
    return found
