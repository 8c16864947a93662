"""Compare two dumps, refusing whatever could match without meaning anything."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from ptxsplice.compare import evidence, html, text
from ptxsplice.compare.diagnosis import diagnose
from ptxsplice.compare.measure import measure
from ptxsplice.compare.order import earliest
from ptxsplice.compare.outcome import Outcome
from ptxsplice.compare.pair import Mismatch, Pair
from ptxsplice.compare.pairing import line_up
from ptxsplice.compare.results import Difference, Rounding, SiteReport, Tolerance
from ptxsplice.compare.undefined import with_undefined
from ptxsplice.dump import archive, names
from ptxsplice.dump.archive import Dump
from ptxsplice.dump.regrouping import regrouped
from ptxsplice.plan.elements import ALIASES
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath

TYPES = (
    *("f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2"),
    *(f"{sign}{bits}" for bits in (8, 16, 32, 64) for sign in "su"),
)
_EXACT = Tolerance()
_MOST_NOTES = 3

# Says how far rounding explains a pair's differences, and marks those that it does as excused.
RoundingTest = Callable[[Pair], Rounding]


class Comparison(Outcome):
    """A is the reference and B is judged against it."""

    def __str__(self) -> str:
        """The report that the command prints."""
        return text.describe(self)

    def write_html(self, path: StrPath) -> None:
        """Write the report as one self-contained page."""
        html.write_html(self, path, inputs=self.names)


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
    notes = evidence.require_comparable(a, b, other_inputs, other_model)
    a, b = regrouped(a, b), regrouped(b, a)
    comparison = compare_opened(a, b, sites, tolerance, type)
    return replace(comparison, names=labels, notes=notes + comparison.notes)


def compare_opened(
    a: Dump,
    b: Dump,
    sites: str | Iterable[str] | None = None,
    tolerance: Tolerance = _EXACT,
    type: str | None = None,
    rounding: RoundingTest | None = None,
) -> Comparison:
    """The comparison itself, of dumps that are known to be comparable."""
    if evidence.same_program(a, b):  # then either run is the reference's own
        a, b = with_undefined(with_undefined(a, a), b), with_undefined(b, b)
    pairs: dict[str, Pair] = {}
    reports = []
    chosen = _choose(a, b, sites)
    untouched = _untouched(a, b, chosen) if sites is None else []
    for name in (name for name in chosen if name not in untouched):
        try:
            pairs[name] = line_up(name, a, b, type)
        except Mismatch as mismatch:
            reports.append(SiteReport(name, mismatch.status, mismatch.problem))
        else:
            reports.append(_judge(pairs[name], a, b, tolerance, rounding))
    _veto_blank_outputs(reports, pairs)
    first, narrowed = earliest(reports, pairs), sites is not None
    outputs_differ = _outputs_differ(a, b, reports)
    for report in reports:
        # Later sites may only have inherited the first error, even a permutation, unless replayed.
        independent = evidence.is_replay(a, b) or (first and report.name == first.site)
        if report.status == "differs" and independent:
            report.findings = diagnose(pairs[report.name], a, outputs_differ)
    inherited = any(report.differing for report in reports if report.name in a.sites)
    objections = list(evidence.objections(a, b, narrowed, inherited))
    notes = list(_remarks(a, b, reports, pairs))
    notes += evidence.remarks(a, b, narrowed, first is None, inherited)
    if untouched:
        notes.append(f"not compared, as those blocks finish none of it: {', '.join(untouched)}")
    return Comparison(
        reports,
        first or next((Difference(objection.site) for objection in objections), None),
        tolerance,
        ("the reference", "the candidate"),
        notes,
        (a.evidence, b.evidence),
        pairs,
        [objection.message for objection in objections],
        narrowed,
    )


def _outputs_differ(a: Dump, b: Dump, reports: list[SiteReport]) -> bool | None:
    stored = [report for report in reports if report.name in a.outputs and report.elements]
    changed = evidence.changed_outputs(a, b)
    if changed or any(report.differing for report in stored):
        return True
    return False if stored or changed is not None else None


def _label(side: archive.Dumplike, default: str) -> str:
    return os.fspath(side) if isinstance(side, (str, os.PathLike)) else default


def _choose(a: Dump, b: Dump, wanted: str | Iterable[str] | None) -> list[str]:
    """Output buffers stored beside probes count only if both dumps have them."""
    probes = list({**a.sites, **b.sites})
    beside = a.sites and b.sites and not (a.outputs and b.outputs)
    known = list(dict.fromkeys([*probes, *({} if beside else {**a.outputs, **b.outputs})]))
    return known if wanted is None else names.select(known, wanted)


def _untouched(a: Dump, b: Dump, chosen: list[str]) -> list[str]:
    """Outputs that a partial run leaves to other blocks, if something else is left to compare."""
    found = []
    for name in chosen if a.only_blocks or b.only_blocks else ():
        if name in a.outputs and name in b.outputs:
            first, second = a.outputs[name].mask, b.outputs[name].mask
            if first.shape == second.shape and first.size:
                compared = first | second if a.only_blocks == b.only_blocks else first & second
                if not compared.any():
                    found.append(name)
    return found if len(found) < len(chosen) else []


def _judge(
    pair: Pair, a: Dump, b: Dump, tolerance: Tolerance, rounding: RoundingTest | None
) -> SiteReport:
    report = measure(pair, tolerance)
    if rounding and report.differing:
        verdict = rounding(pair)
        report = measure(pair, tolerance)
        report.rounding = verdict
    elif rounding and report.passed:
        report.rounding = Rounding(True, math.inf)
    if pair.is_probe:
        _veto(report, pair, a, b)
    elif lone := int((pair.a.mask != pair.b.mask).sum()):
        report.problem = f"{lone:,} elements were written on one side only"
    return report


def _veto(report: SiteReport, pair: Pair, a: Dump, b: Dump) -> None:
    """Fail a site whose agreement would prove nothing."""
    sides = {"A": a.sites[pair.name], "B": b.sites[pair.name]}
    blank = [label for label, site in sides.items() if not site.mask.any()]
    full = [label for label, site in sides.items() if site.overflowed]
    if blank and all(sides[label].reached.any() for label in blank):
        report.status = "differs" if pair.failing is not None else "unwritten"
        report.problem = f"all of it is undefined in {' and '.join(blank)}"
    elif blank:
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
    elif pair.b.undefined is not None and (holes := (pair.a.mask & (pair.b.undefined != 0)).sum()):
        report.problem = f"{holes:,} words are undefined in B but not in A"
    elif lone := int((pair.a.mask != pair.b.mask).sum()):
        report.problem = f"{lone:,} words were written on one side and unwritten on the other"
    elif not report.elements:
        report.status, report.problem = "unwritten", "no word of it is left to compare"
    elif all(site.written is None and not site.data.any() for site in sides.values()):
        report.status = "unwritten"
        report.problem = "both sides hold only zeros, and neither marks them as written"


def _veto_blank_outputs(reports: list[SiteReport], pairs: dict[str, Pair]) -> None:
    """Buffers have no marks. If all are blank, two kernels that stored nothing would match."""
    if all(r.passed and not pairs[r.name].is_probe and _filling(r, pairs) for r in reports):
        for report in reports:
            report.status = "unwritten"
            report.problem = (
                f"both sides hold only {_filling(report, pairs)}, as untouched memory does"
            )


def _filling(report: SiteReport, pairs: dict[str, Pair]) -> str | None:
    """What a passing site is filled with, if that is what memory is cleared or poisoned with."""
    if report.nan_a == report.elements:
        return "NaN"
    pair = pairs[report.name]
    return None if pair.a.data.any() or pair.b.data.any() else "zeros"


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


def _remarks(a: Dump, b: Dump, reports: list[SiteReport], pairs: dict[str, Pair]) -> Iterator[str]:
    blank = {r.name: filling for r in reports if r.passed and (filling := _filling(r, pairs))}
    if len(blank) > _MOST_NOTES:
        yield f"{len(blank)} sites hold only zeros or NaN on both sides, so they prove little"
    else:
        for name, filling in blank.items():
            yield f"{name} holds only {filling} on both sides, so its match proves little"
    if not all(report.passed for report in reports):
        yield from islice(filter(None, (_other_chains(name, a, b) for name in a.sites)), 1)
    if skipped := sum(report.undefined for report in reports):
        yield f"{skipped:,} words were skipped: the reference's own run shows them to be undefined"
    yield from (f"{name}: {pair.remark}" for name, pair in pairs.items() if pair.remark)
