"""Races and missing waits that a splice adds. One order of execution can hide them from a run."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.plan import Plan
from ptxsplice.recipe.splicing import Spliced
from ptxsplice.session.sanitizing import sanitize


class Hazards(NamedTuple):
    failures: dict[str, str]  # by the kind of finding
    gaps: list[str]


def added_hazards(plan: Plan, spliced: Spliced, model: str | None) -> Hazards:
    """Lines move, so a finding is the splice's own only if the original has none of its kind."""
    port = sanitize(plan, module=spliced.module, model=model)
    known = {each.kind for each in sanitize(plan, model=model).findings} if port.findings else set()
    hazards = Hazards({}, [])
    for kind, first in {each.kind: each for each in reversed(port.findings)}.items():
        if kind in known:
            hazards.gaps.append(f"whether the splice adds a {kind}: `sanitize` finds one in both")
        else:
            hazards.failures[kind] = (
                f"{first.message} (line {first.line} of the spliced module; write it with -o, and "
                "give it to `sanitize --module`)"
            )
    return hazards
