"""An Abi as rows that a person can read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from ptxsplice.ir.model import Function, Module
from ptxsplice.rewrite.descriptions import CONSTANT
from ptxsplice.rewrite.interface import Abi, CrossingRegister

HEADING = ("", "name", "registers", "type", "route", "defined", "used", "what")


def title(abi: Abi) -> str:
    names = [phase.name for phase in abi.phases]
    phases = f", {'..'.join(dict.fromkeys((names[0], names[-1])))}" if names else ""
    count = abi.region.stop - abi.region.first
    lines = f"lines {abi.first_line}..{abi.last_line}"
    return (
        f"{abi.region.asked}: {lines}{phases}, {count} instructions; "
        f"{len(abi.prototype.arguments)} arguments, {len(abi.prototype.results)} results "
        f"(--returns {abi.returns})"
    )


def rows(abi: Abi, every: bool = False) -> Iterator[Sequence[str]]:
    """One row for each value; unless `every` is set, a group of fragments shares one."""
    for supply in abi.supplies:
        yield "in", supply.name, "", f"b{supply.context.bits}", "argument", "", "", supply.meaning
    for direction, values in (("in", abi.live_in), ("out", abi.live_out)):
        runs: dict[object, list[CrossingRegister]] = {}
        for key, run in groupby(values, lambda value: value.name if every else _likeness(value)):
            for value in (held := list(run)):
                outer = not every and value.outer_group and (value.outer_group, value.withheld)
                runs.setdefault(outer or (key, held[0]), []).append(value)
        for held in runs.values():
            yield direction, *_row(sorted(held, key=lambda value: value.outer_index or 0))


def _likeness(value: CrossingRegister) -> object:
    plain = CONSTANT in value.meaning or value.meaning.endswith("'s accumulator")
    alike = value.meaning if plain and value.index is None else value.group
    return alike, value.route, value.withheld


def _row(values: Sequence[CrossingRegister]) -> Sequence[str]:
    first, names = values[0], [value.register.name for value in values]
    meanings = list(dict.fromkeys(value.meaning for value in values))
    several = first.outer_group or (f"{first.name}.." if first.index is None else first.group)
    return (
        first.name if len(values) == 1 else f"{several}[{len(values)}]",
        " ".join(names) if len(names) <= 4 else f"{names[0]} {names[1]} ... {names[-1]}",
        first.register.type,
        "withheld" if first.withheld else first.route,
        line_range([line for value in values for line in value.defined]),
        line_range([line for value in values for line in value.used]),
        meanings[0] + ", ..." * (len(meanings) > 1),
    )


def line_range(lines: Sequence[int]) -> str:
    distinct = sorted(set(lines))
    return ",".join(map(str, distinct)) if len(distinct) < 3 else f"{distinct[0]}..{distinct[-1]}"


def obligations(abi: Abi) -> list[str]:
    """The callee's duties, as sentences that follow "The callee must"."""
    found = [
        f"{duty.text} (line{'s' * (len(duty.lines) > 1)} {line_range(duty.lines)})"
        for duty in abi.duties
    ]
    if len(abi.exits) > 1:
        codes = (f"{code} to {each.text}" for code, each in enumerate(abi.exits))
        found.append(f"set `exit`: {'; '.join(codes)}")
    return found


def usage(original: Function, spliced: Module) -> dict[str, dict[str, Any]]:
    """What ptxas gives the kernel before and after a splice, and its warnings about it.

    Spills include the callees'.
    """
    from ptxsplice.toolchain import ptxas

    found = {}
    for when, module in (("before", original.module), ("after", spliced)):
        assembly = ptxas.assemble(module.text, name=module.source.name)
        used = assembly.usage
        others = [f"'{each.name}'" for each in module.entries if each.name != original.name]
        added = module.functions.keys() - original.module.functions.keys()
        own = [used[name] for name in (original.name, *added) if name in used]
        found[when] = {
            "registers": max((each.registers for each in own), default=0),
            "bytes_spilled": sum(each.spill_stores for each in own),
            "bytes_of_stack": sum(each.stack_bytes for each in own),
            "bytes_of_shared_memory": max((each.shared_bytes for each in own), default=0),
            "warnings": [w for w in assembly.warnings if not any(name in w for name in others)],
        }
    return found
