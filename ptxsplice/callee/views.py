"""The typed side of a header: fragments over loose registers, and the operands of inner phases.

A view adds a name and never takes one away. `in.P1_d` is the same memory as `in.in2`, `in.in3`, ...
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ptxsplice.callee.fragments import FragmentType, Probed, fragment_type, whole_operand
from ptxsplice.callee.members import Member, Struct
from ptxsplice.probes.phase_map import map_phases
from ptxsplice.rewrite.interface import Abi, CrossingRegister


class View(NamedTuple):
    """A member of `In` or `Out`, and the plain members, if any, that share its memory."""

    member: Member
    parts: Sequence[Member] = ()


class Views(NamedTuple):
    given: list[View]
    taken: list[View]
    operands: dict[str, Probed]  # of inner phases, by the names of their sites: P2.A
    types: list[FragmentType]  # those that the header does not have otherwise

    @staticmethod
    def none(given: Struct, taken: Struct) -> Views:
        return Views([*map(View, given.members)], [*map(View, taken.members)], {}, [])


def views(abi: Abi, given: Struct, taken: Struct, declared: Sequence[FragmentType]) -> Views:
    types = _Types(declared)
    return Views(
        list(_members(given, abi.live_in, types, "in")),
        list(_members(taken, abi.live_out, types, "out")),
        {site: Probed(types.named(kind, "whole"), order) for site, (kind, order) in _operands(abi)},
        types.added,
    )


class _Types:
    def __init__(self, declared: Sequence[FragmentType]) -> None:
        self._by_name = {kind.name: kind for kind in declared}
        self.added: list[FragmentType] = []

    def named(self, kind: FragmentType, suffix: str) -> FragmentType:
        """The type as the header has it already, else added, with a suffix if its name is taken."""
        known = self._by_name.get(kind.name)
        if known and known._replace(text="") == kind._replace(text=""):
            return known
        kind = kind._replace(name=f"{kind.name}_{suffix}") if known else kind
        self._by_name[kind.name] = kind
        self.added.append(kind)
        return kind


def _members(
    struct: Struct, values: Iterable[CrossingRegister], types: _Types, side: str
) -> Iterator[View]:
    """The struct's members in their order. A fragment stands where its first register stood."""
    plain = {member.name: member for member in struct.members}
    passed = {value.name: value for value in values if value.name in plain}
    groups: dict[str, list[CrossingRegister]] = defaultdict(list)
    for value in sorted(passed.values(), key=lambda value: value.outer_index or 0):
        if value.outer_group:
            groups[value.outer_group].append(value)
    over: dict[str, View] = {}
    for group, held in groups.items():
        kind = fragment_type(group.upper(), [value.outer_places for value in held])
        if kind and group not in plain:
            more = ", ..." * any(value.meaning != held[0].meaning for value in held)
            whole = Member(types.named(kind, side).name, group, held[0].meaning + more)
            parts = [plain[value.name] for value in held]
            over |= dict.fromkeys((part.name for part in parts), View(whole, parts))
    for name, value in passed.items():
        if value.floating:
            bits = value.register.bits
            number = Member("float" if bits == 32 else "double", f"{name}_f{bits}", value.meaning)
            over[name] = View(number, [plain[name]])
    listed = (over.get(name) or View(member) for name, member in plain.items())
    yield from {view.member.name: view for view in listed}.values()


def _operands(abi: Abi) -> Iterator[tuple[str, Probed]]:
    inside = [p for p in abi.phases if all(abi.region.holds(m.index) for m in p.mma)]
    for phase, mapped in zip(inside, map_phases(abi.function, inside), strict=True):
        for operand in "abc":
            if probed := whole_operand(phase, mapped, operand):
                yield f"{phase.name}.{operand.upper()}", probed
