"""A comparison in words, for a terminal. The page uses the same phrases."""

from __future__ import annotations

import math
import re
import textwrap
from itertools import groupby

from ptxsplice.compare.outcome import Outcome
from ptxsplice.compare.results import Difference, SiteReport

_WIDTH = 100
_MOST_ROWS = 12


def describe(comparison: Outcome, every_site: bool = False) -> str:
    """The verdict, the first difference with its diagnosis, and a table of the sites."""
    lines = [verdict(comparison)]
    first, culprit = comparison.first, comparison.culprit
    if first and culprit:
        if first.index is not None:
            ending = f", in the result of line {first.line}" if first.line else ""
            lines += ["", f"first difference: {first.site}{ending}", f"  {place(first)}"]
            lines += [f"  {source(first)}"] * bool(first.source)
            values = value(first.a, first.a_bits), value(first.b, first.b_bits)
            for label, shown, name in zip("AB", values, comparison.names, strict=True):
                lines.append(f"  {label}  {shown:<{max(map(len, values))}}  {name}")
        else:
            lines += ["", f"first failure: {first.site} ({culprit.status})"]
        if messages := [finding.message for finding in culprit.findings]:
            lines += [
                "",
                *(textwrap.fill(text, _WIDTH, subsequent_indent="  ") for text in messages),
            ]
    if comparison.tests_rounding:
        if comparison.equal:
            lines += ["", "Rounding only: no error is larger than rounding can make it."]
        lines += ["", *_aligned(_rounding_rows(comparison), every_site)]
    elif every_site or any(site.status != "equal" for site in comparison.sites):
        lines += ["", *_table(comparison, every_site)]
    closing = problems(comparison) + [f"note: {note}" for note in comparison.notes]
    return "\n".join(lines + (["", *closing] if closing else []))


def verdict(comparison: Outcome) -> str:
    sites = comparison.sites
    probes = not comparison.pairs or any(pair.is_probe for pair in comparison.pairs.values())
    noun = ("site" if probes else "array") + "s" * (len(sites) != 1)
    failed = sum(not site.passed for site in sites)
    if failed:
        return f"not equal: {failed} of {len(sites)} {noun} {'fails' if failed == 1 else 'fail'}"
    if not comparison.equal:
        return f"not equal, though no difference shows in the {len(sites)} {noun} compared"
    return (
        f"equal {_how(comparison)}: {len(sites)} {'chosen ' * comparison.narrowed}{noun}, "
        f"{sum(site.elements for site in sites):,} elements"
    )


def _how(comparison: Outcome) -> str:
    statuses = {site.status for site in comparison.sites}
    if comparison.tests_rounding:
        how = "within rounding"
    elif "within tolerance" in statuses:
        how = f"within {' '.join(comparison.tolerance.options)}"
    elif any(pair.precise for pair in comparison.pairs.values()):
        how = "in the narrower type"
    else:
        how = "bit for bit"
    partial = any(evidence.get("only_blocks") for evidence in comparison.evidence)
    return how + ", where written" * partial


def source(first: Difference) -> str:
    """`kernel.py:17: acc += tl.dot(a, b)`; empty where it is not known."""
    return "{file}:{line}: {text}".format(**first.source).removesuffix(": ") if first.source else ""


def place(first: Difference) -> str:
    if first.block is None:
        return f"index {list(first.index or ())}"
    xyz = f" {first.block_xyz}" if first.block_xyz else ""
    name = f" ({first.register_name})" if first.register_name else ""
    cell = "" if first.row is None else f", row {first.row}, column {first.column}"
    return (
        f"block {first.block}{xyz}, warp {first.warp}, visit {first.visit}, lane {first.lane}, "
        f"register {first.register}{name}{cell}"
    )


def value(number: float | None, bits: str | None) -> str:
    if number is None or bits is None:
        return bits or "unwritten"
    digits = {4: 3, 6: 5, 10: 9}.get(len(bits), 17)  # enough to tell neighbours apart
    return f"{number if isinstance(number, int) else format(number, f'.{digits}g')} ({bits})"


def share(site: SiteReport) -> str:
    if site.differing in (0, site.elements):
        return f"{site.share:.0%}"
    return "<0.1%" if site.share < 0.001 else f"{min(site.share, 0.999):.1%}"


def ulp(site: SiteReport) -> str:
    return "NaN" if site.largest_ulp == math.inf else f"{site.largest_ulp:,}"


def problems(comparison: Outcome) -> list[str]:
    """One line for each run of sites that share a problem, and for each objection."""
    return comparison.objections + [
        f"{_span(list(sites))}: {problem}"
        for problem, sites in groupby(comparison.sites, key=lambda site: site.problem)
        if problem
    ]


def _span(sites: list[SiteReport]) -> str:
    """Their names as ranges, none of which covers a phase that is not among them."""
    runs: list[list[str]] = []
    for site in sites:
        if not runs or _skips_a_phase(runs[-1][-1], site.name):
            runs.append([])
        runs[-1].append(site.name)
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}..{run[-1]}" for run in runs)


def _skips_a_phase(before: str, after: str) -> bool:
    a, b = (re.search(r"(?:^|:)P(\d+)(?:\.[ABC])?$", name) for name in (before, after))
    return a is not None and b is not None and int(b[1]) > int(a[1]) + 1


def _table(comparison: Outcome, every_site: bool) -> list[str]:
    rows = [["site", "result", "differing", "largest ulp", "largest error", "NaN in A/B"]]
    for status, group in groupby(comparison.sites, key=lambda site: site.status):
        sites = list(group)
        if status in ("equal", "missing") and not every_site:
            nans = f"{sum(s.nan_a for s in sites):,}/{sum(s.nan_b for s in sites):,}"
            rows.append([_span(sites), status, "", "", "", nans * (status == "equal")])
        else:
            rows += map(_row, sites)
    return _aligned(rows, every_site)


def _rounding_rows(comparison: Outcome) -> list[list[str]]:
    rows = [["site", "result", "differing", "largest error", "margin", "resolution", "PSNR"]]
    assert comparison.unreplayed is not None
    inherited = {site.name for site in comparison.unreplayed.sites if site.differing}

    def result(site: SiteReport) -> str:
        return site.status + " when replayed" * (site.status == "equal" and site.name in inherited)

    for (status, _), group in groupby(comparison.sites, lambda s: (result(s), s.psnr)):
        sites = list(group)
        if sites[0].status == "equal":
            rows.append([_span(sites), status, *[""] * 4, psnr(sites[0])])
            continue
        for site in sites:
            name, _, differing, _, error, _ = _row(site)
            figures = margin(site), resolution(site), psnr(site)
            rows.append([name, status, differing, error, *figures])
    return rows


def margin(site: SiteReport) -> str:
    known = site.rounding and site.rounding.margin < math.inf
    return f"{site.rounding.margin:.3g}x" if site.rounding and known else ""


def resolution(site: SiteReport) -> str:
    least = site.rounding and site.rounding.resolution
    return f"{100 * least:.2g}%" if least else ""


def psnr(site: SiteReport) -> str:
    return "" if site.psnr is None else f"{site.psnr:.1f} dB"


def _aligned(rows: list[list[str]], every_site: bool) -> list[str]:
    hidden = 0 if every_site else max(0, len(rows) - 1 - _MOST_ROWS)
    rows = rows[: len(rows) - hidden]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return lines + ([f"... and {hidden} more rows; --all shows every site"] if hidden else [])


def _row(site: SiteReport) -> list[str]:
    if not site.elements:
        return [site.name, site.status, "", "", "", ""]
    error = f"{site.largest_absolute:.3g}" if site.type else ""
    nans = f"{site.nan_a:,}/{site.nan_b:,}" if site.type else ""
    return [site.name, site.status, share(site), ulp(site), error, nans]
