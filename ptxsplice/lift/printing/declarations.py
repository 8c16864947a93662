"""Declares each variable in the innermost scope that holds all its uses, just before the first."""

from __future__ import annotations

from ptxsplice.lift.graph import Variable
from ptxsplice.lift.printing.statements import Line
from ptxsplice.lift.printing.structure import (
    Item,
    Jump,
    Label,
    bodies,
    variables_of,
    walk,
)

_Path = tuple[tuple[int, int], ...]  # of each scope around a use: its id, and the item's place


def declare(items: list[Item], at_top: bool) -> None:
    """`at_top` is for code in which a jump may go back past any declaration."""
    first: dict[Variable, _Path] = {}
    scopes: dict[int, list[Item]] = {}

    def visit(body: list[Item], around: _Path) -> None:
        scopes[id(body)] = body
        for place, item in enumerate(body):
            path = (*around, (id(body), place))
            for variable in variables_of(item):
                first[variable] = _shared(first.get(variable, path), path)
            for inner in bodies(item):
                visit(inner, path)

    visit(items, ())
    wanted: dict[int, dict[int, list[Variable]]] = {}
    for variable, path in first.items():
        scope, place = (id(items), 0) if at_top else path[-1]
        if not variable.outside:
            wanted.setdefault(scope, {}).setdefault(place, []).append(variable)
    for scope, body in scopes.items():
        passed = set(range(len(body))) if at_top else _jumped_over(body)
        for place, variables in sorted(wanted.get(scope, {}).items(), reverse=True):
            body[place:place] = _declarations(variables, body[place], place not in passed)


def _shared(earlier: _Path, later: _Path) -> _Path:
    length = 0
    for (scope, place), (other_scope, other_place) in zip(earlier, later, strict=False):
        if scope != other_scope:
            break
        length += 1
        if place != other_place:
            break
    return earlier[:length]


def _jumped_over(body: list[Item]) -> set[int]:
    """The places that a jump passes on its way to a label in their scope."""
    labels = {
        x.block: place
        for place, item in enumerate(body)
        for x in walk([item])
        if isinstance(x, Label)
    }
    starts: dict[object, int] = {}
    for place, item in enumerate(body if labels else ()):
        for each in walk([item]):
            if isinstance(each, Jump) and each.word == "goto" and each.target in labels:
                starts.setdefault(each.target, place)
    return {at for label, place in labels.items() for at in range(starts.get(label, 0), place)}


def _declarations(variables: list[Variable], item: Item, may_initialise: bool) -> list[Line]:
    """Lines to go before an item; the item itself may become a declaration."""
    by_type: dict[str, list[str]] = {}
    for variable in variables:
        type = variable.shape or variable.type
        name = variable.name + f"[{variable.size}]" * (not variable.scalar and not variable.shape)
        if may_initialise and isinstance(item, Line) and item.defines is variable:
            value = "{};" if item.text.startswith("clear(") else item.text.partition(" = ")[2]
            type = "auto" if variable.shape and value.startswith(f"as<{type}>") else type
            item.text = f"{type} {name} = {value}"
        else:
            by_type.setdefault(type if "*" not in type else f"{type} {name}", []).append(name)
    return [
        Line(f"{type};" if "*" in type else f"{type} {', '.join(names[at : at + 8])};")
        for type, names in by_type.items()
        for at in range(0, len(names), 8)
    ]
