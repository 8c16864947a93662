"""The one place where an opcode's modifiers are read. What the table lacks is refused here."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ptxsplice.isa import table
from ptxsplice.isa.operation import Operation, Role
from ptxsplice.isa.table import Row, Slot
from ptxsplice.isa.targets import LATEST
from ptxsplice.isa.types import TYPES, Type
from ptxsplice.source import Unsupported, suggest

_ISA = "PTX ISA {}.{}".format(*LATEST)
_HINT = "check it with ptxas; if that takes it, ptxsplice's table lacks this form"
_LISTS = {"space": "qualified_spaces", "layout": "layouts", "hint": "hints", "flags": "flags"}
_NUMBERS = ("vector", "count")


class _Unknown(Unsupported):
    kind = "instruction"


class _Misfit(Exception):
    """Why a row does not fit an opcode. Of several rows, the least distant speaks."""

    def __init__(self, distance: int, why: str) -> None:
        self.distance, self.why = distance, why


@functools.lru_cache(maxsize=1 << 14)
def decode(opcode: str) -> Operation:
    """What an opcode such as `ld.shared.v4.u32` means. Unsupported has no location."""
    head, *words = opcode.split(".")
    rows = [row for row in table.rows(head) if set(row.name.split(".")[1:]) <= set(words)]
    if not rows:
        raise _Unknown(
            f"{opcode} is no instruction of {_ISA}, so what it reads and writes is unknown",
            hint=suggest(opcode if table.rows(head) else head, table.names()),
        )
    longest = max(row.name.count(".") for row in rows)
    misfits = []
    for row in rows:
        if row.name.count(".") == longest:
            try:
                return _apply(row, opcode, words)
            except _Misfit as misfit:
                misfits.append(misfit)
    why = min(misfits, key=lambda misfit: misfit.distance).why
    raise _Unknown(f"{opcode} is no instruction of {_ISA}: {why}", hint=_HINT)


def known(opcode: str) -> Operation | None:
    """As `decode`, but None for what the table lacks."""
    try:
        return decode(opcode)
    except Unsupported:
        return None


def signature(operation: Operation, addresses: Sequence[bool]) -> tuple[Role, ...]:
    """The roles of some operands, given for each whether it is an address."""
    candidates = operation.signatures.get(len(addresses))
    if not candidates:
        *fewer, most = map(str, sorted(operation.signatures))
        counts = f"{', '.join(fewer)} or {most}" if fewer else most
        raise _Unknown(
            f"{operation.text} takes {counts} operand{'s' * (counts != '1')}, not {len(addresses)}",
            hint=_HINT,
        )
    for roles in candidates:
        if all(role.address == given for role, given in zip(roles, addresses, strict=True)):
            return roles
    return candidates[0]


def _apply(row: Row, opcode: str, words: list[str]) -> Operation:
    left = list(words)
    for word in row.name.split(".")[1:]:
        left.remove(word)
    types = tuple(TYPES[word] for word in left if word in TYPES)
    wrong_types = _wrong_types(row, types)
    fields: dict[str, Any] = {name: [] for name in _LISTS.values()}
    free = list(row.choices)
    for word in (word for word in left if word not in TYPES):
        choice = next((each for each in free if each.words.fullmatch(word)), None)
        if choice is None:
            taken = any(each.words.fullmatch(word) for each in row.choices)
            why = "conflicts with another modifier" if taken else f"is no modifier of {row.name}"
            raise _Misfit(4 if wrong_types else 2, f".{word} {why}")
        free.remove(choice)
        if choice.field in _LISTS:
            fields[_LISTS[choice.field]].append(word)
        else:
            fields[choice.field] = int(word[1:]) if choice.field in _NUMBERS else word
    if wrong_types:
        raise _Misfit(3, wrong_types)
    if lacking := next((choice for choice in free if choice.required), None):
        raise _Misfit(1, "it needs ." + lacking.text.replace("|", " or ."))
    for name in _LISTS.values():
        fields[name] = (frozenset if name in ("hints", "flags") else tuple)(fields[name])
    slots = [slot for slot in row.slots if not slot.only_with or set(slot.only_with) & set(left)]
    effects = _effects(row, fields["qualified_spaces"], fields["flags"])
    return Operation(opcode, row.name, _signatures(slots, types), types, **fields, **effects)


def _wrong_types(row: Row, types: tuple[Type, ...]) -> str | None:
    if len(types) != len(row.types):
        return f"{row.name} has no form with {len(types)} type{'s' * (len(types) != 1)}"
    if any(legal and type not in legal for type, legal in zip(types, row.types, strict=True)):
        return f"{row.name} has no form for .{'.'.join(types)}"
    return None


def _signatures(
    slots: list[Slot], types: tuple[Type, ...]
) -> dict[int, tuple[tuple[Role, ...], ...]]:
    """Every way to give or leave the optional operands; those that give earlier ones first."""
    roles = [Role(s.name, _slot_type(s.type, types), s.written, s.address) for s in slots]
    found: dict[int, tuple[tuple[Role, ...], ...]] = {}
    for given in itertools.product(*((True, False) if s.optional else (True,) for s in slots)):
        chosen = tuple(itertools.compress(roles, given))
        found[len(chosen)] = (*found.get(len(chosen), ()), chosen)
    return found


def _slot_type(stated: str, types: tuple[Type, ...]) -> Type | None:
    if stated in TYPES:
        return TYPES[stated]
    if stated == "any" or not types:
        return None
    if stated == "wide":
        return TYPES[f"{types[0][0]}{2 * types[0].bits}"]
    return types[int(stated)]


def _effects(row: Row, spaces: tuple[str, ...], flags: frozenset[str]) -> dict[str, Any]:
    stated = [space.partition("::")[0] for space in spaces] or ["generic"]
    meaning = {"named": stated[0], "destination": stated[0], "source": stated[-1]}
    effects: dict[str, Any] = {name: value or True for name, value in row.effects.items()}
    if any(flag.startswith("mbarrier::complete_tx") for flag in flags):
        effects["stores"] = effects.get("stores", "") + ",shared"
        effects["sync"] = "mbarrier"
    for name in ("loads", "stores"):
        listed = filter(None, effects.get(name, "").split(","))
        effects[name] = tuple(dict.fromkeys(meaning.get(space, space) for space in listed))
    return effects
