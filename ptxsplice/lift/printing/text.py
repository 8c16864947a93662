"""Lays arranged statements out as indented lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ptxsplice.lift.graph import Block
from ptxsplice.lift.printing.statements import Line
from ptxsplice.lift.printing.structure import If, Item, Jump, Label, Loop, walk

WIDTH = 100
_INDENT = "    "
_DEPTHS = {"(": 1, ")": -1, "[": 4, "]": -4}
_BINDING = {",": 0, "=": 1, "?": 1, ":": 1, "|": 2, "&": 2, "^": 2, "+": 3, "-": 3, "*": 7, "/": 7}
_HEADING = re.compile(r"(?:EACH\(\w, \d+\) )+")


def lay_out(items: Sequence[Item]) -> list[str]:
    labels = (item.block for item in walk(items) if isinstance(item, Label))
    return list(
        _lines(items, 1, {block: f"label{number}" for number, block in enumerate(labels, 1)})
    )


def _lines(items: Sequence[Item], depth: int, labels: dict[Block, str]) -> Iterator[str]:
    indent = _INDENT * depth
    for place, item in enumerate(items):
        if isinstance(item, Line):
            yield from [""] * bool(place and item.comment)
            yield from (f"{indent}// {each}" for each in item.comment.splitlines())
            first, *inner = item.text.split("\n")
            yield from wrapped(first, indent) if first else ()
            for each in inner:
                yield from wrapped(each, indent + _INDENT * (each != "}"))
        elif isinstance(item, Jump):
            yield indent + _jump(item, labels)
        elif isinstance(item, Label):
            yield f"{_INDENT * (depth - 1)}{labels[item.block]}:;"
        elif isinstance(item, Loop):
            yield from _loop(item, depth, labels)
        else:
            yield from _if(item, depth, labels, "")


def _jump(jump: Jump, labels: dict[Block, str]) -> str:
    return f"goto {labels[jump.target]};" if jump.word == "goto" else f"{jump.word};"


def _loop(loop: Loop, depth: int, labels: dict[Block, str]) -> Iterator[str]:
    indent = _INDENT * depth
    if loop.test and not loop.body and not loop.counter:
        yield from wrapped(f"while ({loop.test.holds.text}) {{}}", indent)
        return
    yield f"{indent}#pragma unroll 1"
    heading = f"for ({loop.counter})" if loop.counter else "do" if loop.test else "while (true)"
    yield from wrapped(heading + " {", indent)
    yield from _lines(loop.body, depth + 1, labels)
    tested = loop.test and not loop.counter
    yield from wrapped(
        f"}} while ({loop.test.holds.text});" if tested and loop.test else "}", indent
    )


def _if(item: If, depth: int, labels: dict[Block, str], before: str) -> Iterator[str]:
    indent, heading = _INDENT * depth, f"{before}if ({item.test.holds.text})"
    only = item.then[0] if len(item.then) == 1 and not item.otherwise and not before else None
    if isinstance(only, Jump):
        yield from wrapped(f"{heading} {_jump(only, labels)}", indent)
        return
    if isinstance(only, Line) and only.text == "return;":
        yield from wrapped(f"{heading} return;", indent)
        return
    yield from wrapped(heading + " {", indent)
    yield from _lines(item.then, depth + 1, labels)
    if len(item.otherwise) == 1 and isinstance(item.otherwise[0], If):
        yield from _if(item.otherwise[0], depth, labels, "} else ")
        return
    if item.otherwise:
        yield indent + "} else {"
        yield from _lines(item.otherwise, depth + 1, labels)
    yield indent + "}"


def wrapped(text: str, indent: str) -> Iterator[str]:
    """Breaks after a loop's heading, else at the shallowest space that fits."""
    more = indent + _INDENT
    if len(indent + text) > WIDTH and (heading := _HEADING.match(text)):
        yield indent + heading[0].rstrip()
        text, indent, more = text[heading.end() :], more, more + _INDENT
    if len(indent + text) > WIDTH and text.startswith("if (") and text.endswith(";"):
        end = _closing(text, 3)
        yield from wrapped(text[: end + 1], indent)
        text, indent, more = text[end + 2 :], more, more + _INDENT
    while len(indent + text) > WIDTH and (at := _break(text, WIDTH - len(indent))):
        yield indent + text[:at]
        text, indent = text[at + 1 :], more
    yield indent + text


def _closing(text: str, opening: int) -> int:
    depth = 0
    for at in range(opening, len(text)):
        depth += (text[at] == "(") - (text[at] == ")")
        if not depth:
            break
    return at


def _break(text: str, room: int) -> int:
    """Loosely binding places come first; subscripts and template arguments stay whole."""
    depth, best = 0, (1 << 30, 0)
    for at, letter in enumerate(text[: room + 1]):
        if letter in "<>" and text[at - 1] not in " <>":
            depth += 4 if letter == "<" else -4
        depth += _DEPTHS.get(letter, 0)
        if letter == " " and at > room // 3 and text[at - 1] in _BINDING:
            best = min(best, (8 * depth + _BINDING[text[at - 1]], -at))
    return -best[1]
