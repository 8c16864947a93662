"""All that a comparison found, apart from its reports."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from ptxsplice.compare.pair import Pair
from ptxsplice.compare.results import Difference, Finding, SiteReport, Tolerance


@dataclass(frozen=True)
class Outcome:
    """A is the reference and B is judged against it."""

    sites: list[SiteReport]
    first: Difference | None  # in the order of execution; None when all passed
    tolerance: Tolerance
    names: tuple[str, str]
    notes: list[str]
    evidence: tuple[dict[str, str], dict[str, str]]
    pairs: dict[str, Pair] = field(repr=False)  # the data, for pictures
    objections: list[str] = field(default_factory=list)  # to equality, whatever the sites hold
    narrowed: bool = False  # to some of the sites
    advises: bool = True  # whether `would_pass` has an answer
    unreplayed: Outcome | None = field(default=None, repr=False)  # before the test of rounding

    @property
    def equal(self) -> bool:
        return bool(self.sites) and not self.objections and all(s.passed for s in self.sites)

    @property
    def tests_rounding(self) -> bool:
        return self.unreplayed is not None

    @property
    def culprit(self) -> SiteReport | None:
        """The site of the first difference."""
        return next((s for s in self.sites if self.first and s.name == self.first.site), None)

    @property
    def findings(self) -> list[Finding]:
        """The diagnosis of the first difference."""
        return self.culprit.findings if self.culprit else []

    @property
    def would_pass(self) -> Tolerance | None:
        """The size of the differences, as limits of which any one alone would pass.

        None if no tolerance would. It does not say that the differences are harmless.
        """
        if not self.advises or self.objections or any(site.problem for site in self.sites):
            return None
        if self.unreplayed is not None:
            return self.unreplayed.would_pass
        ulp = max(site.largest_ulp for site in self.sites)
        if ulp == math.inf:
            return None
        if not all(site.type for site in self.sites if site.differing):
            return Tolerance(int(ulp))
        absolute = max(site.largest_absolute for site in self.sites)
        relative = max(site.largest_relative for site in self.sites)
        return Tolerance(int(ulp), _rounded_up(absolute), _rounded_up(relative))

    def __bool__(self) -> bool:
        """So that `assert compare_dumps(a, b)` cannot pass on a difference."""
        return self.equal

    def to_json(self) -> dict[str, Any]:
        passing = self.would_pass
        document: dict[str, Any] = _finite(
            {
                "equal": self.equal,
                "first": self.first and asdict(self.first),
                "diagnosis": [asdict(finding) for finding in self.findings],
                "tolerance": asdict(self.tolerance),
                "would_pass": passing and asdict(passing),
                "sites": [{**asdict(site), "share": site.share} for site in self.sites],
                "objections": self.objections,
                "notes": self.notes,
            }
        )
        return document


def _rounded_up(value: float) -> float | None:
    """Three significant digits, and far enough above the value to pass when typed back."""
    if not value < 1e308:
        return None
    shown = float(f"{value:.3g}")
    return shown if shown >= value * (1 + 1e-12) else float(f"{value * 1.01:.3g}")


def _finite(item: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, (list, tuple)):
        return [_finite(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
