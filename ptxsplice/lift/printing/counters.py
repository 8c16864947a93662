"""Writes a loop as `for`, where a counter steps at its end and its test holds at first."""

from __future__ import annotations

import operator
import re

from ptxsplice.lift.printing.statements import Line
from ptxsplice.lift.printing.structure import If, Item, Loop, Test, bodies, walk

_STEP = re.compile(r"(\w+) [-+]= [^;]+;")
_RELATIONS = {"<": operator.lt, "<=": operator.le, "!=": operator.ne, ">": operator.gt}
_MIRRORED = {"<": ">", "<=": ">=", "!=": "!=", ">": "<", ">=": "<="}


def make_for_loops(items: list[Item]) -> None:
    _visit(items, None)
    for item in walk(items):
        for number, inner in enumerate(bodies(item)):
            _visit(
                inner,
                (item.test.opposite if number else item.test) if isinstance(item, If) else None,
            )


def _visit(body: list[Item], around: Test | None) -> None:
    for loop in [item for item in body if isinstance(item, Loop) and item.test]:
        assert loop.test
        before = body[: body.index(loop)]
        for step in reversed(_plain_end(loop.body)):
            match = _STEP.fullmatch(step.text)
            start = match and _start(before, match[1])
            if not match or not start or not _is_last_use(step, loop.body, match[1]):
                continue
            known = around if all(isinstance(each, Line) for each in before) else None
            if _holds_at_first(
                loop.test, match[1], start.text.partition(" = ")[2][:-1], known, before
            ):
                loop.body.remove(step)
                loop.counter = f"; {loop.test.holds.text}; {step.text[:-1]}"
                loop.test = loop.test._replace(variables=[*loop.test.variables, *step.variables])
                break


def _plain_end(items: list[Item]) -> list[Line]:
    found: list[Line] = []
    for item in reversed(items):
        if not isinstance(item, Line):
            break
        found.append(item)
    return found[::-1]


def _mentions(line: Line, name: str) -> bool:
    return any(variable.name == name for variable in line.variables)


def _start(before: list[Item], name: str) -> Line | None:
    last = next((line for line in reversed(_plain_end(before)) if _mentions(line, name)), None)
    return last if last and last.defines and last.defines.name == name else None


def _is_last_use(step: Line, body: list[Item], name: str) -> bool:
    """Whether the step may go last: nothing after it uses the counter, or what it adds."""
    later = body[body.index(step) + 1 :]
    return not any(isinstance(x, Line) and set(x.variables) & set(step.variables) for x in later)


def _holds_at_first(
    test: Test, name: str, first: str, around: Test | None, before: list[Item]
) -> bool:
    if not test.holds.operation or test.holds.operation[0] != name:
        return False
    _, symbol, bound = test.holds.operation
    if symbol in _RELATIONS and first.isdigit() and bound.number is not None and bound.number >= 0:
        return bool(_RELATIONS[symbol](int(first), bound.number))
    return False
