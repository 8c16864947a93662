"""What a region does beside producing registers, and its callee therefore owes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxsplice.analysis.addresses import Access
from ptxsplice.analysis.affine import Term, term_name
from ptxsplice.analysis.flow import flow
from ptxsplice.ir.model import Function, Instruction, leaves
from ptxsplice.ir.printer import show
from ptxsplice.rewrite.crossing import Crossing
from ptxsplice.rewrite.region import Region

_Key = tuple[str, str]  # a duty's kind, and what it concerns
_ORDER = ("barrier", "shared", "global", "generic", "surface", "local", "async")


class Duty(NamedTuple):
    """Something that the region does, beside its results, and that its callee must do too."""

    kind: str  # barrier, shared_read, shared_write, global_write, async_copy, exit, ...
    text: str
    lines: tuple[int, ...]


def duties(region: Region, crossing: Crossing, block: tuple[int, ...] | None) -> list[Duty]:
    facts = flow(region.function)
    addresses = facts.addresses(block)
    found: dict[_Key, list[Instruction]] = {}
    extents: dict[_Key, list[range | None]] = {}
    for instruction in region.instructions:
        row = instruction.operation
        if row.pure:
            continue
        for key in _actions(instruction, crossing):
            found.setdefault(key, []).append(instruction)
        own = row.flow is None and any(space != "param" for space in row.loads + row.stores)
        bound = own and row.loads + row.stores != ("global",)
        for access in addresses.accesses(instruction.index, bound) if own else ():
            if access.space != "local" or access.writes:
                key = _memory_key(region.function, access, row.atomic)
                found.setdefault(key, []).append(instruction)
                extents.setdefault(key, []).append(access.extent)
    listed = [
        Duty(
            kind, text + _bytes(extents.get((kind, text))), tuple(dict.fromkeys(i.line for i in at))
        )
        for (kind, text), at in found.items()
    ]
    return sorted(listed, key=_rank)


def _rank(duty: Duty) -> int:
    family = duty.kind.partition("_")[0]
    return _ORDER.index(family) if family in _ORDER else len(_ORDER)


def _actions(instruction: Instruction, crossing: Crossing) -> Iterator[_Key]:
    name, row = instruction.opcode.name, instruction.operation
    if row.sync in ("barrier", "cluster"):
        yield "barrier", f"reach each `{_plain(instruction)}`, as other warps wait there"
    elif row.sync in ("mbarrier", "fence"):
        yield row.sync, f"execute `{instruction.opcode.text}`"
    elif name == "cp":
        yield (
            "async_copy",
            f"keep `{_plain(instruction) if row.sync else row.name}`: its groups count",
        )
    elif row.flow == "call":
        callee = next(
            (x.name for x in leaves(instruction.operands) if isinstance(x, Function)), None
        )
        yield "call", f"do all that {callee or 'a function called through a pointer'} does"
    elif name in ("exit", "trap") or instruction in crossing.ending:
        yield "exit", "trap" if name == "trap" else "end the thread where the region ends it"
    elif name in ("mma", "wmma", "wgmma"):
        return
    elif row.side_effect or row.sync in ("commit", "wait"):
        yield "effect", f"keep the effect of `{instruction.opcode.text}`"
    elif row.collective and not row.loads + row.stores:
        yield "warp", f"exchange values or synchronise within the {row.collective} ({name})"


def _plain(instruction: Instruction) -> str:
    return show(instruction).removesuffix(";")


def _memory_key(function: Function, access: Access, atomic: bool) -> _Key:
    base = access.variable or (access.address.base if access.address else None)
    where = f" at {' = '.join(map(term_name, _aliases(function, base)))}" if base else ""
    if not access.writes:
        return f"{access.space}_read", f"read {access.space} memory{where}"
    verb = "atomically update" if atomic else "store to"
    return f"{access.space}_write", f"{verb} {access.space} memory{where}"


def _aliases(function: Function, base: Term) -> list[Term]:
    """All the arrays of dynamic shared memory begin at one address."""
    dynamic: list[Term] = [
        v for v in function.module.variables.values() if v.space == "shared" and not v.size
    ]
    return dynamic if base in dynamic else [base]


def _bytes(extents: Sequence[range | None] | None) -> str:
    """Bounds over all threads, merged; they may include bytes that none of them touches."""
    known = sorted((each.start, each.stop) for each in extents or () if each)
    if not extents or len(known) < len(extents):
        return ""
    merged = [known[0]]
    for start, stop in known[1:]:
        if start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        else:
            merged.append((start, stop))
    merged = merged if len(merged) <= 4 else [(merged[0][0], merged[-1][1])]
    return ", within bytes " + ", ".join(f"{start}..{stop - 1}" for start, stop in merged)
