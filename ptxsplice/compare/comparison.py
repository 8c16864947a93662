"""Compare two dumps, refusing whatever could match without meaning anything."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from itertools import islice, takewhile

from ptxsplice.compare.diagnosis import diagnose
from ptxsplice.compare.measure import measure, moment
from ptxsplice.compare.pair import Mismatch, Pair, pair_outputs, pair_probes
from ptxsplice.compare.results import Comparison, Difference, SiteReport, Tolerance
from ptxsplice.dump import Dump, archive, names
from ptxsplice.plan.elements import ALIASES
from ptxsplice.source import PtxspliceError, suggest

TYPES = (
    *("f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2"),
    *(f"{sign}{bits}" for bits in (8, 16, 32, 64) for sign in "su"),
)
_EXACT = Tolerance()
_MOST_NOTES = 3


def compare(
    a: archive.Dumplike,
    b: archive.Dumplike,
    *,
    sites: str | Iterable[str] | None = None,
    tolerance: Tolerance = _EXACT,
    type: str | None = None,
    other_inputs: bool = False,
    other_model: bool = False,
) -> Comparison:
    """Judge `b` against the reference `a`: dumps of `oracle`, results of `run`, or bare arrays.

    `sites` narrows the comparison, as names or as text such as `P3,P7..P12`. `type` is the element
    type of words whose files state none.
    """
    labels = _label(a, "the reference"), _label(b, "the candidate")
    a, b = archive.opened(a), archive.opened(b)
    for dump, label in zip((a, b), labels, strict=True):
        if not any(site.mask.any() for site in (dump.sites or dump.outputs).values()):
            raise PtxspliceError(
                f"{label} holds no data: it is empty, or nothing in it was written",
                hint="record it again, with phases and blocks that the launch reaches",
            )
    type = type and ALIASES.get(type.lower(), type.lower())
    if type and type not in TYPES:
        raise PtxspliceError(f"{type} is not an element type", hint=suggest(type, TYPES))
    notes = _check_evidence(a, b, other_inputs, other_model)
    pairs: dict[str, Pair] = {}
    reports = [_judge(name, a, b, tolerance, type, pairs) for name in _choose(a, b, sites)]
    _veto_blank_outputs(reports, pairs)
    first = _earliest(reports, pairs)
    # Later sites may only have inherited the first error, even a permutation, unless replayed.
    independent = "replay" in a.evidence or "replay" in b.evidence
    for report in reports:
        if first and report.status == "differs" and (independent or report.name == first.site):
            report.findings = diagnose(pairs[report.name], a)
    notes += _remarks(a, b, reports, pairs)
    return Comparison(reports, first, tolerance, labels, notes, (a.evidence, b.evidence), pairs)


def _label(side: archive.Dumplike, default: str) -> str:
    return os.fspath(side) if isinstance(side, (str, os.PathLike)) else default


def _check_evidence(a: Dump, b: Dump, other_inputs: bool, other_model: bool) -> list[str]:
    notes = []
    for key, allowed, what in (
        ("inputs", other_inputs, "different inputs"),
        ("model", other_model, "different arithmetic models"),
    ):
        first, second = a.evidence.get(key), b.evidence.get(key)
        if first and second and first != second and "none" not in (first, second):
            message = f"A and B come from {what} ({first[:19]} and {second[:19]})"
            if not allowed:
                raise PtxspliceError(
                    message, hint=f"record both alike, or compare them anyway with --other-{key}"
                )
            notes.append(message)
    return notes


def _choose(a: Dump, b: Dump, wanted: str | Iterable[str] | None) -> list[str]:
    """Output buffers stored beside probes count only if both dumps have them."""
    probes = list({**a.sites, **b.sites})
    beside = a.sites and b.sites and not (a.outputs and b.outputs)
    known = list(dict.fromkeys([*probes, *({} if beside else {**a.outputs, **b.outputs})]))
    return known if wanted is None else names.select(known, wanted)


def _judge(
    name: str, a: Dump, b: Dump, tolerance: Tolerance, type: str | None, pairs: dict[str, Pair]
) -> SiteReport:
    try:
        pair = pairs[name] = _line_up(name, a, b, type)
    except Mismatch as mismatch:
        return SiteReport(name, mismatch.status, mismatch.problem)
    report = measure(pair, tolerance)
    if pair.is_probe:
        _veto(report, pair, a, b)
    return report


def _line_up(name: str, a: Dump, b: Dump, type: str | None) -> Pair:
    for label, dump in ("A", a), ("B", b):
        if name not in dump.sites and name not in dump.outputs:
            raise Mismatch("missing", f"it is missing from {label}; narrow with --sites if meant")
    both_probes = name in a.sites and name in b.sites
    return (pair_probes if both_probes else pair_outputs)(name, a.site(name), b.site(name), type)


def _veto(report: SiteReport, pair: Pair, a: Dump, b: Dump) -> None:
    """Fail a site whose agreement would prove nothing."""
    sides = {"A": a.sites[pair.name], "B": b.sites[pair.name]}
    blank = [label for label, site in sides.items() if not site.mask.any()]
    full = [label for label, site in sides.items() if site.overflowed]
    if blank:
        report.status = "unwritten"
        report.problem = f"nothing was written in {' or '.join(blank)}: no probed warp reached it"
    elif full:
        site = sides[full[0]]
        report.status = "differs" if report.failing else "overflowed"
        report.problem = (
            f"it overflowed in {full[0]}: {site.visits_made} visits were made and "
            f"{site.data.shape[2]} kept; record it again with room for all"
        )
    elif pair.visits[0] != pair.visits[1]:
        report.status = "differs"
        report.problem = f"A holds {pair.visits[0]} visits but B holds {pair.visits[1]}"
    elif lone := int((pair.a.mask != pair.b.mask).sum()):
        report.problem = f"{lone:,} words were written on one side and unwritten on the other"
    elif all(site.written is None and not site.data.any() for site in sides.values()):
        report.status = "unwritten"
        report.problem = "both sides hold only zeros, and neither marks them as written"


def _veto_blank_outputs(reports: list[SiteReport], pairs: dict[str, Pair]) -> None:
    """Buffers have no marks. If all are blank, two kernels that stored nothing would match."""
    if all(
        r.status == "equal" and not pairs[r.name].is_probe and _filling(r, pairs) for r in reports
    ):
        for report in reports:
            report.status = "unwritten"
            report.problem = (
                f"both sides hold only {_filling(report, pairs)}, as untouched memory does"
            )


def _filling(report: SiteReport, pairs: dict[str, Pair]) -> str | None:
    """What an equal site is filled with, if that is what memory is cleared or poisoned with."""
    if report.nan_a == report.elements:
        return "NaN"
    words = pairs[report.name].a.data
    return None if words.view(f"u{words.itemsize}").any() else "zeros"


def _earliest(reports: list[SiteReport], pairs: dict[str, Pair]) -> Difference | None:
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
    moments = [moment(pairs[place.site], place.index or ()) for place in probes]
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


def _other_chains(name: str, a: Dump, b: Dump) -> str | None:
    """Words are matched by place, so reordered results may show only in a later phase."""
    first = a.sites[name].layout.registers
    second = b.sites[name].layout.registers if name in b.sites else ()
    if not (first and second) or first == second:
        return None
    if sorted(first) == sorted(second):
        word, (own, other) = next(
            p for p in enumerate(zip(first, second, strict=False)) if len({*p[1]}) > 1
        )
        how = f"word {word} is {own} in A and {other} in B"
    elif len(first) != len(second) and set(first) & set(second):
        how = f"A has {len(first)} results and B has {len(second)}"
    else:
        return None
    return f"{name}'s chains differ ({how}): look for an mma that is missing or has another C or D"


def _remarks(a: Dump, b: Dump, reports: list[SiteReport], pairs: dict[str, Pair]) -> list[str]:
    notes = [
        f"{report.name} holds only {filling} on both sides, so its match proves little"
        for report in reports
        if report.status == "equal" and (filling := _filling(report, pairs))
    ]
    if len(notes) > _MOST_NOTES:
        notes = [f"{len(notes)} sites hold only zeros or NaN on both sides, so they prove little"]
    if not all(report.passed for report in reports):
        notes += islice(filter(None, (_other_chains(name, a, b) for name in a.sites)), 1)
    notes += (
        f"in {label}'s run, {dump.evidence['fault']}"
        for label, dump in (("A", a), ("B", b))
        if "fault" in dump.evidence
    )
    if "replay" in a.evidence or "replay" in b.evidence:
        notes.append("replayed: each phase started from the recorded results of those before it")
    digests = {dump.evidence.get("outputs") for dump in (a, b)}
    if len(digests) == 2 and all(digests) and all(report.passed for report in reports):
        notes.append("the two runs' output buffers are not identical; compare results of `run`")
    return notes
