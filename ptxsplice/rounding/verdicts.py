"""Judge each site of a port against the original's replay."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ptxsplice.compare.comparison import Comparison, compare_opened
from ptxsplice.compare.pair import Mask, Pair
from ptxsplice.compare.results import Rounding, SiteReport
from ptxsplice.compare.undefined import with_undefined
from ptxsplice.dump import Dump, Site
from ptxsplice.ir.model import Function
from ptxsplice.numerics import formats
from ptxsplice.numerics.formats import Array
from ptxsplice.plan import Plan
from ptxsplice.probes.sites import Sites
from ptxsplice.rounding import allowance, criteria, wording
from ptxsplice.rounding.allowance import Allowance, View
from ptxsplice.rounding.replays import Reader, Replays, copied_phases
from ptxsplice.session import Session

_PAIRS = (2, 4, 8, 16)  # of disturbed runs; more are made only while they could change a verdict
_NEAR = 0.5  # a margin
_FEW = 256  # elements: what one or two operands reach
_CHUNK_WORDS = 1 << 19
_BLIND = 0.25  # with a resolution above this, a pass would mean nothing
_NO_ERROR = criteria.Excess(0.0, "", np.zeros((), bool))


def _outputs(session: Session) -> Mapping[str, Array]:
    return session.result().outputs


def judge_rounding(
    plan: Plan,
    original: Function,
    port: Function,
    free: Dump,
    found: Dump,
    *,
    policy: str = "dataflow",
    sites: Sequence[str] | None = None,
    read: Reader = _outputs,
) -> Comparison:
    """Compare `found`, a run of `port` with every block probed, with the original's replay.

    `free` is the original's own run. `sites` narrows the verdict.
    """
    replayed = [name for name, site in found.sites.items() if _lines_up(site, free.sites.get(name))]
    copied = copied_phases(Sites(port, policy).choose(replayed)) if replayed else []
    replays = Replays(plan, original, policy, found, replayed, copied, read)
    outputs = {
        name: _unless_equal(site, free.outputs[name], found.outputs[name])
        for name, site in replays.exact.outputs.items()
    }
    expected = replace(with_undefined(replays.exact, free), outputs=outputs)
    names = list(sites or [*found.sites, *found.outputs])
    expected, found = expected.select(names), found.select(names)
    tester = _Tester(replays)
    for pairs in _PAIRS:
        replays.extend(pairs)
        comparison = compare_opened(expected, found, rounding=tester.test)
        culprit = comparison.culprit
        if culprit is None or not tester.may_change(culprit):
            break
    for site in comparison.sites:
        wording.explain(site, replays.inherits(site.name))
    notes = [*comparison.notes, *wording.remarks(comparison, replays.unreplayed)]
    return replace(comparison, notes=notes, narrowed=sites is not None)


def _lines_up(site: Site, own: Site | None) -> bool:
    if own is None or own.blocks not in (None, site.blocks):
        return True  # the replay will show
    return site.data.shape == own.data.shape


def _unless_equal(replayed: Site, free: Site, found: Site) -> Site:
    """An element of memory that has the original's own bits is right, whatever the replay gives."""
    if free.data.shape != found.data.shape or free.data.dtype != found.data.dtype:
        return replayed
    bits = f"u{found.data.itemsize}"
    same = free.data.view(bits) == found.data.view(bits)
    return replace(replayed, data=np.where(same, found.data, replayed.data))


class _Tester:
    def __init__(self, replays: Replays) -> None:
        self._replays = replays
        self._margins: dict[str, float] = {}  # of failing sites, with fewer runs

    def test(self, pair: Pair) -> Rounding:
        lined_up = not pair.is_probe or pair.visits[0] == pair.visits[1]
        if not (pair.layout.type and lined_up):
            return Rounding(False, 0.0, "its shape")
        data = pair.a.data
        step = max(1, _CHUNK_WORDS * len(data) // data.size)
        with np.errstate(all="ignore"):
            views = (View(pair, slice(at, at + step)) for at in range(0, len(data), step))
            verdicts, excused = zip(*map(self._test_part, views), strict=True)
        pair.excused = np.concatenate(excused)
        worst: Rounding = min(verdicts, key=lambda verdict: (verdict.explained, verdict.margin))
        known = [verdict.resolution for verdict in verdicts if verdict.resolution is not None]
        verdict = replace(worst, resolution=min(known, default=None))
        if verdict.explained and (verdict.resolution or 0) > _BLIND:
            pair.excused = None
            return replace(verdict, explained=False)
        return verdict

    def _test_part(self, view: View) -> tuple[Rounding, Mask]:
        replays, name = self._replays, view.pair.name
        if view.pair.is_probe:
            room = allowance.of_phase(view, replays.exact, replays.disturbed, replays.depths[name])
        else:
            room = allowance.of_output(view, replays.exact, replays.disturbed)
        differs = view.shared & (view.a != view.b) & ~(np.isnan(view.a) & np.isnan(view.b))
        unbounded = differs & ~room.judged & ~_may_overflow(view, room)
        tests = list(criteria.excesses(room))
        if unbounded.any():
            tests.insert(0, criteria.Excess(math.inf, "a NaN or an infinity", unbounded))
        # Where the port has the original's own bits, it has not failed.
        tests = [test for test in tests if test.ratio <= 1 or (test.failing & differs).any()]
        failed = [test for test in tests if test.ratio > 1]
        worst = failed[0] if failed else max(tests, key=lambda test: test.ratio, default=_NO_ERROR)
        margin = 1 / worst.ratio if worst.ratio else math.inf
        verdict = Rounding(not failed, margin, worst.where, criteria.resolution(room))
        failing = (worst.failing | unbounded) & differs if failed else np.zeros_like(differs)
        return verdict, view.elements(~failing)

    def may_change(self, site: SiteReport) -> bool:
        """Whether the failure could be an operand that no run so far has rounded the other way."""
        replays, verdict = self._replays, site.rounding
        if site.problem or verdict is None or verdict.margin > 1:
            return False
        before = self._margins.get(site.name, 0.0)
        self._margins[site.name] = verdict.margin
        if verdict.margin > _NEAR and verdict.margin > 1.02 * before:
            return True  # the bound is close, and still growing
        exact = replays.exact.site(site.name)
        moves = any(run.site(site.name) is not exact for run in replays.disturbed)
        few = site.failing <= max(_FEW, site.elements // 200)
        return verdict.where == criteria.ELEMENT and few and (moves or not before)


def _may_overflow(view: View, room: Allowance) -> Mask:
    """Where some order of summation leaves the type's range, or the result lies at its edge."""
    if view.type not in formats.FLOATS:
        return np.zeros_like(room.judged)
    form = formats.FLOATS[view.type]
    largest = formats.to_float64(np.array([form.largest << form.padding]), view.type)
    a, b = (np.clip(side, -largest, largest) for side in (view.a, view.b))
    at_the_edge = np.abs(a - b) <= room.bound + largest * 2.0**-form.fraction
    return np.asarray(at_the_edge | (room.peak > largest))
