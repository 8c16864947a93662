"""The verdicts on rounding, as findings and notes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ptxsplice.compare.outcome import Outcome
from ptxsplice.compare.results import Finding, SiteReport

_BLUNT = 0.03  # a resolution above this gets a note


def explain(site: SiteReport, inherits: bool) -> None:
    """Put the test's verdict in place of any guess about rounding.

    A site that `inherits` follows a phase that was not replayed.
    """
    verdict = site.rounding
    if verdict is None or verdict.explained or site.problem:
        return
    site.findings = [found for found in site.findings if found.kind != "rounding" or found.certain]
    if verdict.margin >= 1:
        site.findings = []
        site.problem = (
            "rounding cannot be told from a mistake here: it could hide an error of "
            f"{verdict.resolution:.0%}"
        )
    elif inherits:
        site.findings = [finding.likely() for finding in site.findings]
        site.problem = "it cannot be judged: it may only inherit an unprobed phase's rounding"
    else:
        times = f"{1 / verdict.margin:.3g} times what" if verdict.margin else "more than"
        place = "the code that computes this output from the phases' results"
        if site.first and site.first.visit is not None:
            place = f"{site.name} and in the code that makes its operands"
        message = f"the error of {verdict.where} is {times} rounding can do. Look in {place}."
        site.findings.insert(0, Finding("beyond_rounding", f"Beyond rounding: {message}"))


def remarks(comparison: Outcome, unreplayed: Sequence[str]) -> Iterator[str]:
    for site in comparison.sites:
        if site.passed and site.rounding and (least := site.rounding.resolution or 0) > _BLUNT:
            yield f"{site.name} is judged loosely: it could hide an error of {least:.0%}"
    if unreplayed and not comparison.equal:
        yield (
            f"{', '.join(unreplayed)} could not be replayed; call each phase's probe once a pass, "
            "so that its rounding is kept apart from what follows"
        )
