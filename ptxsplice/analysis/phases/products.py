"""Telling apart GEMMs that share an operand, which the registers alone show as tiles of one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import groupby

from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.origins.finder import OriginFinder
from ptxsplice.analysis.origins.model import loaded_through
from ptxsplice.analysis.phases.trace import Trace
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.sourcelines import inlining

Group = list[Instruction]


class Products:
    def __init__(self, flow: Flow, trace: Trace, groups: Sequence[Group]) -> None:
        self._flow, self._groups = flow, groups
        self._partners: dict[Instruction, list[Instruction]] = {mma: [] for mma in trace.mma}
        for a, b in (*trace.previous.items(), *trace.carried.items(), *trace.merged):
            self._partners[trace.mma[a]].append(trace.mma[b])
            self._partners[trace.mma[b]].append(trace.mma[a])

    def separated(self) -> list[Group]:
        parts = []
        for group in self._groups:
            sums = self._sums(group)
            product = len(sums) > 1 and (_by_source(sums) or self._by_memory(group, sums))
            parts += [list(run) for _, run in groupby(group, product.get)] if product else [group]
        return parts

    def _sums(self, group: Group) -> list[Group]:
        """The group's mma, by the accumulators that they add to."""
        left, sums = set(group), []
        for mma in group:
            if mma in left:
                left.remove(mma)
                found = [mma]
                for each in found:
                    fresh = left.intersection(self._partners[each])
                    left -= fresh
                    found += fresh
                sums.append(sorted(found, key=lambda each: each.index))
        return sums

    def _by_memory(self, group: Group, sums: list[Group]) -> dict[Instruction, Hashable] | None:
        """One product after another, whose A or B are loaded through different pointers."""
        if sums[0][-1].index > sums[-1][0].index or not self._has_three_sources:
            return None
        if self._sources(sums[0]) == self._sources(sums[-1]):
            return None
        sources = [self._sources(each) for each in sums]
        for role in (0, 1):
            pointers = [each[role] for each in sources]
            product: dict[Instruction, Hashable] = {
                mma: own for each, own in zip(sums, pointers, strict=True) for mma in each
            }
            runs = [own for own, _ in groupby(group, product.get)]
            if all(len(own) == 1 for own in pointers) and len(runs) == len(set(runs)) > 1:
                return product
        return None

    def _sources(self, mma: Group) -> list[frozenset[Hashable]]:
        return [frozenset(loaded_through(self._finder.factor(mma, role))) for role in ("a", "b")]

    @cached_property
    def _finder(self) -> OriginFinder:
        return OriginFinder(self._flow, self._groups)

    @cached_property
    def _has_three_sources(self) -> bool:
        """Most kernels read too few pointers for this, and so need not be looked into."""
        loads = (
            each
            for each in self._flow.instructions
            if "global" in each.operation.loads or "generic" in each.operation.loads
        )
        seen: set[Hashable] = set()
        for load in loads:
            seen.update(self._finder.source_pointers(load.index))
            if len(seen) >= 3:
                return True
        return False


def _by_source(sums: list[Group]) -> dict[Instruction, Hashable] | None:
    """In Python, one call is one whole GEMM. In C++ it may be a single tile."""
    product: dict[Instruction, Hashable] = {}
    owner: dict[Hashable, int] = {}
    for number, own in enumerate(sums):
        calls = [frames for frames in map(inlining, own) if frames]
        if not calls or not all(frames[0].file.endswith(".py") for frames in calls):
            return None
        places = [tuple((each, each.column) for each in frames) for frames in calls]
        number = next((owner[place] for place in places if place in owner), number)
        owner.update(dict.fromkeys(places, number))
        product.update(dict.fromkeys(own, number))
    return product
