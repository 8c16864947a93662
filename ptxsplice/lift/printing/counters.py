"""Writes a loop as `for`, where a counter steps at its end and its test holds at first."""

from __future__ import annotations

import operator
import re
from collections import Counter

from ptxsplice.lift.graph import Variable
from ptxsplice.lift.printing.statements import Line
from ptxsplice.lift.printing.structure import Item, Loop, bodies, variables_of, walk

_RELATIONS = {"<": operator.lt, "<=": operator.le, "!=": operator.ne, ">": operator.gt}


def make_for_loops(items: list[Item]) -> None:
    mentions = _mentions(items)
    for body in [items, *(inner for item in walk(items) for inner in bodies(item))]:
        for loop in [item for item in body if isinstance(item, Loop)]:
            _try_for(loop, body, mentions)


def _mentions(items: list[Item]) -> Counter[Variable]:
    return Counter(variable for item in walk(items) for variable in variables_of(item))


def _try_for(loop: Loop, around: list[Item], mentions: Counter[Variable]) -> None:
    if not loop.test or not loop.test.holds.operation:
        return
    name, symbol, bound = loop.test.holds.operation
    step = _last_mention(loop.body, name)
    start = _last_mention(around[: around.index(loop)], name)
    first = re.fullmatch(rf"{re.escape(name)} = (\d+);", start.text) if start else None
    if not (
        step and start and first and re.fullmatch(rf"{re.escape(name)} [-+]= \d+u?;", step.text)
    ):
        return
    if symbol not in _RELATIONS or bound.number is None or bound.number < 0:
        return
    if not _RELATIONS[symbol](int(first[1]), bound.number):
        return
    (counter,) = step.variables
    is_own = mentions[counter] == _mentions([loop])[counter] + 1
    counter.outside = is_own  # the heading declares it
    loop.body.remove(step)
    around.remove(start)
    stepping = re.sub(r"(\w+) \+= 1u?$", r"++\1", step.text[:-1])
    loop.counter = f"{f'{counter.type} ' * is_own}{start.text} {loop.test.holds.text}; {stepping}"


def _last_mention(items: list[Item], name: str) -> Line | None:
    """Among the plain statements at the end."""
    for item in reversed(items):
        if not isinstance(item, Line):
            break
        if any(variable.name == name for variable in item.variables):
            return item
    return None
