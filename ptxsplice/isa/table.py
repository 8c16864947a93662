"""Reads instructions.txt, whose head explains its notation."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple

_SET = re.compile(r"\$(\w+)")
_OPERAND = re.compile(r"(\[?)(\w+)\]?(?::(\w+))?(\??)(?:@([^\s,]+))?")


class Choice(NamedTuple):
    """Modifiers of which an opcode may have one."""

    field: str  # of an Operation
    words: re.Pattern[str]
    required: bool
    text: str


class Slot(NamedTuple):
    """An operand of a row."""

    name: str
    type: str  # a type's name, its place among the opcode's, `wide` or `any`
    written: bool
    address: bool
    optional: bool
    only_with: tuple[str, ...]  # it is there if any of these modifiers is


class Row(NamedTuple):
    name: str
    types: tuple[frozenset[str] | None, ...]  # None: any type
    choices: tuple[Choice, ...]
    slots: tuple[Slot, ...]
    effects: dict[str, str]


@functools.cache
def _lines() -> dict[str, list[tuple[str, str]]]:
    """By first word: each row's name and the rest of its text, with the sets written out."""
    text = Path(__file__).with_name("instructions.txt").read_text(encoding="utf-8")
    sets: dict[str, str] = {}
    found: dict[str, list[tuple[str, str]]] = {}
    for line in re.sub(r"\n +", " ", text).splitlines():
        if line.startswith("$"):
            name, _, value = line[1:].partition(" = ")
            sets[name] = _SET.sub(lambda match: sets[match[1]], value)
        elif line and not line.startswith("#"):
            names, _, rest = _SET.sub(lambda match: sets[match[1]], line).partition(";")
            for name in names.split():
                found.setdefault(name.partition(".")[0], []).append((name, rest))
    return found


def names() -> list[str]:
    """The name of every row."""
    return list(dict.fromkeys(name for lines in _lines().values() for name, _ in lines))


@functools.lru_cache(maxsize=512)
def rows(head: str) -> tuple[Row, ...]:
    """The rows whose names begin with this word."""
    return tuple(_row(name, rest) for name, rest in _lines().get(head, ()))


def _row(name: str, text: str) -> Row:
    modifiers, operands, effects = (*text.split(";"), "", "")[:3]
    terms = modifiers.split()
    types = [term[1:-1] for term in terms if term.startswith("<")]
    results, _, sources = operands.rpartition("=")
    return Row(
        name,
        tuple(None if each == "*" else frozenset(each.split("|")) for each in types),
        tuple(_choice(term) for term in terms if not term.startswith("<")),
        (*_slots(results, written=True), *_slots(sources, written=False)),
        dict(effect.partition("=")[::2] for effect in effects.split()),
    )


@functools.cache
def _choice(term: str) -> Choice:
    field, _, words = term.removesuffix("!").rpartition("=")
    pattern = re.compile(words.replace("#", r"[1-9]\d{0,2}"), re.ASCII)
    return Choice(field or "flags", pattern, term.endswith("!"), words)


def _slots(text: str, written: bool) -> list[Slot]:
    return [
        Slot(
            name,
            type or ("any" if bracket else "0" if written else "-1"),
            written,
            bool(bracket),
            bool(optional),
            tuple(only_with.split("|")) if only_with else (),
        )
        for bracket, name, type, optional, only_with in _OPERAND.findall(text)
    ]
