"""Puts statements in a row that have one guard under one `if`."""

from __future__ import annotations

import itertools

from ptxsplice.lift.printing.code import negated
from ptxsplice.lift.printing.statements import Line
from ptxsplice.lift.printing.structure import If, Item, Test, bodies, walk


def join_guards(items: list[Item]) -> None:
    for body in [items, *(inner for item in walk(items) for inner in bodies(item))]:
        runs = itertools.groupby(body, _condition)
        body[:] = [item for condition, run in runs for item in _joined(condition, list(run))]


def _condition(item: Item) -> str | None:
    return item.guard.text if isinstance(item, Line) and item.guard else None


def _joined(condition: str | None, run: list[Item]) -> list[Item]:
    lines = [item for item in run if isinstance(item, Line)]
    if condition is None or len(run) < 2 or not (guard := lines[0].guard):
        return run
    for line in lines:
        line.text = line.text.replace(f"if ({condition}) ", "", 1)
    return [If(Test(guard, negated(guard), lines[0].variables), run)]
