"""What the code between phases does, and which stretches of it do the same."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from ptxsplice import isa
from ptxsplice.analysis.explain.model import Epilogue, Lines, Stretch
from ptxsplice.analysis.flow import Flow

GLUE = "moves and integer work"
# In the order of reporting. Loads serve the next phase, so they do not tell epilogues apart.
_TELLING = (
    "arithmetic",
    "special functions",
    "conversions",
    "shuffles",
    "barriers",
    "stores",
    "calls",
)
_KINDS = (*_TELLING, "copies", "loads", "waits", "branches", GLUE)
_FLOATS = frozenset({"f16", "f16x2", "bf16", "bf16x2", "tf32", "f32", "f32x2", "f64"})
_SPECIAL = frozenset({"ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos", "tanh", "div"})
_PLACES = 4  # how many of the places that a stretch stores to are named


@functools.lru_cache(maxsize=1 << 12)
def _kind(opcode: str) -> str:
    row, words = isa.known(opcode), opcode.split(".")
    assert row is not None
    if row.flow:
        return "calls" if row.flow == "call" else "branches"
    if row.sync:
        return "barriers" if row.sync in ("barrier", "cluster", "warp", "mbarrier") else "waits"
    if row.stores:
        return "copies" if row.loads and not row.atomic else "stores"
    if row.loads:
        return "loads"
    if row.collective:
        return "shuffles"
    if _FLOATS.isdisjoint(words) or words[0] in ("mov", "selp"):
        return "conversions" if row.name == "cvt.pack" else GLUE
    if words[0] == "cvt":
        return "conversions"
    return "special functions" if words[0] in _SPECIAL else "arithmetic"


def describe_stretch(flow: Flow, first: int, stop: int) -> Stretch:
    """The instructions first..stop-1, counted by kind of work and by opcode."""
    instructions = flow.instructions[first:stop]
    work: dict[str, dict[str, int]] = {kind: {} for kind in _KINDS}
    for opcode, count in Counter([i.opcode.text for i in instructions]).items():
        work[_kind(opcode)][opcode] = count
    storing = work["stores"].keys() | work["copies"].keys()
    stores = [i.index for i in instructions if i.opcode.text in storing] if storing else []
    lines = Lines(instructions[0].line, instructions[-1].last_line) if instructions else None
    return Stretch(first, stop, lines, {k: v for k, v in work.items() if v}, _places(flow, stores))


def _places(flow: Flow, stores: list[int]) -> tuple[str, ...]:
    """The first address stored to in each parameter or variable."""
    places: dict[object, str] = {}
    for index in stores:
        space, _, address, *_ = flow.addresses().accesses(index, bound=False)[-1]
        key = space, address and address.base
        if key not in places and space != "param":
            places[key] = f"{space} memory" + (f" at {address}" if address else "")
    named = tuple(places.values())
    more = len(named) - _PLACES
    return named if more <= 0 else (*named[:_PLACES], f"{more} more")


def group_epilogues(names: Sequence[str], stretches: Sequence[Stretch]) -> list[Epilogue]:
    """Group the stretches after the named phases; one that is only glue joins no group."""
    groups: dict[frozenset[str], dict[str, Stretch]] = {}
    for name, stretch in zip(names, stretches, strict=True):
        opcodes = frozenset(op for kind in _TELLING for op in stretch.work.get(kind, ()))
        if opcodes:
            groups.setdefault(opcodes, {})[name] = stretch
    return [
        Epilogue(f"E{number}", tuple(members), _spread(list(members.values())))
        for number, members in enumerate(groups.values(), 1)
    ]


def _spread(stretches: list[Stretch]) -> dict[str, dict[str, tuple[int, int]]]:
    spread: dict[str, dict[str, tuple[int, int]]] = {}
    for kind in _KINDS:
        works = [stretch.work.get(kind, {}) for stretch in stretches]
        for opcode in dict.fromkeys(opcode for work in works for opcode in work):
            counts = [work.get(opcode, 0) for work in works]
            spread.setdefault(kind, {})[opcode] = min(counts), max(counts)
    return spread
