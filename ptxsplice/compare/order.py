"""Which of several failing sites came first."""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile

from ptxsplice.compare.pair import Pair
from ptxsplice.compare.results import Difference, SiteReport
from ptxsplice.dump import names


def earliest(reports: list[SiteReport], pairs: dict[str, Pair]) -> Difference | None:
    """The first difference in the order of execution, else in the order of the sites."""
    failed = [report for report in reports if not report.passed]
    # A site of another shape has no element to point at, yet all that follows may come from it.
    comparable = takewhile(lambda report: report.status != "shape", failed)
    located = [report.first for report in comparable if report.first]
    if not located:
        worst = [report for report in failed if report.status == "shape"] or failed
        return Difference(worst[0].name) if worst else None
    probes = [place for place in located if place.visit is not None]
    # Moments count the passes of one kernel, so they order only that kernel's sites.
    probes = [p for p in probes if names.kernel_of(p.site) == names.kernel_of(probes[0].site)]
    moments = [_moment(pairs[place.site], place.index or ()) for place in probes]
    if probes and None not in moments:
        return min(zip(moments, probes, strict=True), key=lambda timed: timed[0] or 0)[1]
    return min(probes, key=_loop_order(pairs)) if probes else located[0]


def _loop_order(pairs: dict[str, Pair]) -> Callable[[Difference], tuple[int, int]]:
    """Without a record of the order, neighbours with as many visits are taken to share a loop."""
    loops, number, before = {}, 0, None
    for name, pair in pairs.items():
        number += pair.visits != before
        loops[name], before = number, pair.visits
    return lambda place: (loops[place.site], place.visit or 0)


def _moment(pair: Pair, index: tuple[int, ...]) -> int | None:
    """How many probes the warp had passed before this visit, if a side recorded that."""
    for side in pair.a, pair.b:
        if side.order is not None and side.mask[index[:3]].any():
            return int(side.order[index[:3]])
    return None
