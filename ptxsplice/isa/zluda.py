"""Which opcodes and special registers ZLUDA has, from zluda.txt."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple

_SPECIALS = frozenset(
    f"%{name}"
    for name in (
        *("tid", "ntid", "ctaid", "nctaid", "laneid", "clock"),
        *("lanemask_lt", "lanemask_le", "lanemask_ge"),
    )
)


class _Slot(NamedTuple):
    choices: frozenset[str]
    optional: bool


def has_special(name: str) -> bool:
    return name.partition(".")[0] in _SPECIALS


def has_instruction(name: str) -> bool:
    """Whether it has any form of an instruction, such as `fence`."""
    return name in _forms()


@functools.cache
def has_opcode(text: str) -> bool:
    name, *modifiers = text.split(".")
    return any(_fits(form, modifiers) for form in _forms().get(name, ()))


def _fits(form: list[_Slot], modifiers: list[str]) -> bool:
    """Each modifier takes the first free slot that has it, which keeps types in their order."""
    free = list(form)
    for modifier in modifiers:
        slot = next((slot for slot in free if modifier in slot.choices), None)
        if slot is None:
            return False
        free.remove(slot)
    return all(slot.optional for slot in free)


@functools.cache
def _forms() -> dict[str, list[list[_Slot]]]:
    named: dict[str, str] = {}
    forms: dict[str, list[list[_Slot]]] = {}

    def expanded(choice: str) -> str:
        return re.sub(r"\$\w+", lambda match: named[match[0]], choice)

    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("$"):
            name, choice = line.split(" = ")
            named[name] = expanded(choice)
        elif line and not line.startswith("#"):
            names, *words = line.split()
            form = [
                _Slot(frozenset(expanded(word.strip("[]")).split("|")), word.startswith("["))
                for word in words
            ]
            for name in names.split("|"):
                forms.setdefault(name, []).append(form)
    return forms
