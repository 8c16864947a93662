"""A comparison as one self-contained page."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ptxsplice.compare import pictures, text
from ptxsplice.compare.outcome import Outcome
from ptxsplice.compare.results import SiteReport
from ptxsplice.source.files import StrPath, write_text
from ptxsplice.source.pages import render_page

_EVIDENCE = ("entry", "backend", "device", "model", "toolchain", "module", "inputs", "replay")


def write_html(comparison: Outcome, path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Write the error across the phases, a heat map of each differing matrix, and their PTX."""
    differing = [site for site in comparison.sites if site.first]
    differing.sort(key=lambda site: site is not comparison.culprit)
    a, b = comparison.evidence
    page = render_page(
        Path(__file__).with_name("report.html.j2"),
        comparison=comparison,
        text=text,
        colours=pictures.legend(),
        bars=_bars(comparison.sites),
        details=[_details(comparison, site) for site in differing],
        evidence=[(key, a.get(key, ""), b.get(key, "")) for key in _EVIDENCE if key in a | b],
    )
    write_text(path, page, inputs)


def _bars(sites: list[SiteReport]) -> list[dict[str, Any]]:
    """Heights in per cent: the share that differs, and the largest ulp on a log scale."""
    finite = [site.largest_ulp for site in sites if site.largest_ulp < math.inf]
    top = math.log2(2 + max(finite, default=0))
    return [
        {
            "site": site,
            "share": max(100 * site.share, 4 * bool(site.differing)),
            "ulp": min(100, 100 * math.log2(1 + site.largest_ulp) / top),
        }
        for site in sites
    ]


def _details(comparison: Outcome, site: SiteReport) -> dict[str, Any]:
    assert site.first is not None
    pair = comparison.pairs[site.name]
    replayed = comparison.tests_rounding or any(
        "replay" in evidence for evidence in comparison.evidence
    )
    return {
        "site": site,
        "map": pictures.heat_map(pair, site.first),
        "warps": pictures.warp_map(pair) if pair.is_probe else None,
        "inherited": site is not comparison.culprit and not replayed,
        "shape": pair.a.data.shape,
        "lines": pair.layout.lines,
    }
