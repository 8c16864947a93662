"""What the code between phases does, and which stretches of it do the same."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from ptxsplice.analysis.cfg import Block
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.origins.finder import OriginFinder
from ptxsplice.analysis.origins.model import Lines
from ptxsplice.analysis.origins.staging import map_operand
from ptxsplice.analysis.phases import Phase
from ptxsplice.analysis.roles import Roles
from ptxsplice.explain.model import Epilogue, Stretch
from ptxsplice.ir.model import Instruction
from ptxsplice.isa import Operation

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
_KINDS = (*_TELLING, "copies", "loads", "tensor maps", "waits", "branches", GLUE)
_SPECIAL = frozenset({"ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos", "tanh", "div"})
_PLACES = 4  # how many of the places that a stretch stores to are named
BEFORE, ELSEWHERE = -1, -2


@functools.lru_cache(maxsize=1 << 12)
def _kind(operation: Operation) -> str:
    name = operation.name
    if operation.flow:
        return "calls" if operation.flow == "call" else "branches"
    if name.startswith("tensormap"):
        return "tensor maps"
    if name.startswith(("cp.", "st.async")) and operation.stores and "mbarrier" not in name:
        return "copies"
    if operation.sync:
        return (
            "barriers" if operation.sync in ("barrier", "cluster", "warp", "mbarrier") else "waits"
        )
    if operation.space == "param" and operation.stores:
        return GLUE  # a call's argument
    if operation.stores:
        return "stores"
    if operation.loads:
        return "loads"
    if operation.collective and name not in ("setmaxnreg", "elect"):
        return "shuffles"
    if not any(each.floating for each in operation.types) or name in ("mov", "selp"):
        return "conversions" if name == "cvt.pack" else GLUE
    if name == "cvt":
        return "conversions"
    return "special functions" if name in _SPECIAL else "arithmetic"


def divide(flow: Flow, roles: Roles, phases: Sequence[Phase]) -> dict[int, list[range]]:
    """The code outside the phases, by the place of the latest phase that its warps may have run.

    Code that follows no phase is under BEFORE if it leads to one, and else under ELSEWHERE.
    """
    cfg = flow.cfg
    held = {mma.index: place for place, phase in enumerate(phases) for mma in phase.mma}
    in_phases = {i for phase in phases for i in range(phase.first.index, phase.last.index + 1)}
    leading = _leading_to(roles, {cfg.block_at[index] for index in held})
    at_end: dict[Block, int] = {}  # the latest mma on the way there
    owners: dict[int, int] = {}
    for block in cfg.order:
        sources = list(block.predecessors)
        for source in block.predecessors:  # a loop that tests at its top is left after its body
            left = set(cfg.loops_around(source)) - set(cfg.loops_around(block))
            sources += [end for loop in left - roles.dispatch_loops for end in loop.latches]
        earlier = [at_end[source] for source in sources if source in at_end]
        latest = max(earlier, key=cfg.position.__getitem__, default=None)
        for index in range(block.first, block.stop):
            latest = index if index in held else latest
            if index not in in_phases:
                unowned = BEFORE if block in leading else ELSEWHERE
                owners[index] = unowned if latest is None else held[latest]
        if latest is not None:
            at_end[block] = latest
    parts: dict[int, list[range]] = {}
    for index, owner in sorted(owners.items()):
        runs = parts.setdefault(owner, [])
        runs.append(
            range(runs.pop().start if runs and runs[-1].stop == index else index, index + 1)
        )
    return parts


def _leading_to(roles: Roles, targets: set[Block]) -> set[Block]:
    found, work = set(targets), list(targets)
    for block in work:
        for source in block.predecessors:
            if source not in found and block in roles.successors(source):
                found.add(source)
                work.append(source)
    return found


def describe_stretch(flow: Flow, finder: OriginFinder, parts: Sequence[range]) -> Stretch:
    """Some instructions, counted by kind of work and by opcode."""
    code = flow.instructions
    instructions = [code[index] for part in parts for index in part]
    work: dict[str, dict[str, int]] = {kind: {} for kind in _KINDS}
    for operation, count in Counter([each.operation for each in instructions]).items():
        work[_kind(operation)][operation.text] = count
    stores = [each for each in instructions if _kind(each.operation) in ("stores", "copies")]
    spans = tuple(Lines(code[part[0]].line, code[part[-1]].last_line) for part in parts)
    done = {kind: opcodes for kind, opcodes in work.items() if opcodes}
    return Stretch(tuple(parts), spans, done, _places(flow, finder, stores))


def _places(flow: Flow, finder: OriginFinder, stores: list[Instruction]) -> tuple[str, ...]:
    """The first address stored to in each parameter or variable."""
    places: dict[object, str] = {}
    for store in stores:
        space, _, address, *_ = flow.addresses().accesses(store.index, bound=False)[-1]
        if target := store.named.get("destination"):
            space = store.operation.space
            address = (
                None
                if target is map_operand(store)
                else flow.addresses().forms.at(store.index, target)
            )
        where = f" at {address}" if address else ""
        key: object = address and address.base
        if space == "global" and not key and (target := target or store.named.get("address")):
            key = finder.pointers(store, target)
            if key and not any(each.indirect for each in key):
                where = f" of {' or '.join(each.name for each in key)}"
        places.setdefault((space, key or None), f"{space} memory{where}")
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
