"""Lets a dump in which GEMMs that share an operand are one phase be compared with a newer one."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, TypeVar

from numpy.typing import NDArray

from ptxsplice.dump.model import Contents, Site

_Dump = TypeVar("_Dump", bound=Contents)
_PHASE = re.compile(r"(.*:)?P\d+")


def regrouped(joined: _Dump, other: Contents) -> _Dump:
    """The first dump with its phases split and named as the other's, if their registers show
    that it has the same ones joined. Otherwise it is returned as it is."""
    old, new = ([name for name in each.sites if _PHASE.fullmatch(name)] for each in (joined, other))
    if len(old) >= len(new) or joined.evidence.get("policy") == "adjacent":
        return joined
    sites: dict[str, Site] = {}
    waiting = new[::-1]
    for name in old:
        site = joined.sites[name]
        places = {register: place for place, register in enumerate(site.layout.registers)}
        if len(places) != site.data.shape[-1]:
            return joined
        first = len(sites)
        while places and waiting:
            part = other.sites[waiting[-1]].layout
            if not part.registers or not places.keys() >= set(part.registers):
                return joined
            columns = [places.pop(register) for register in part.registers]
            sites[waiting.pop()] = replace(_columns(site, columns), layout=part)
        if places:
            return joined
        if len(sites) == first + 1:  # not split, so its operands keep their meaning
            renamed = next(reversed(sites))
            operands = (f"{name}.{role}" for role in "ABC" if f"{name}.{role}" in joined.sites)
            sites |= {renamed + key[-2:]: joined.sites[key] for key in operands}
    if waiting:
        return joined
    free = {
        name: s for name, s in joined.sites.items() if not _PHASE.fullmatch(name.partition(".")[0])
    }
    return replace(joined, sites=sites | free)


def _columns(site: Site, columns: list[int]) -> Site:
    def part(array: NDArray[Any] | None) -> Any:
        return array if array is None or array.shape[-1] == 1 else array[..., columns]

    return replace(
        site, data=part(site.data), written=part(site.written), undefined=part(site.undefined)
    )
