"""Compare a port's run with the original's, running the original again where that tells more."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ptxsplice import oracle
from ptxsplice.compare import Comparison, SiteReport, Tolerance, compare
from ptxsplice.compare.results import Rounding
from ptxsplice.compare.undefined import with_undefined
from ptxsplice.dump import Dump
from ptxsplice.emulator.ops import amd
from ptxsplice.ir.model import Function, Module
from ptxsplice.numerics.tensor_core import MODELS
from ptxsplice.oracle.probed_run import launches_of
from ptxsplice.plan import Plan
from ptxsplice.rounding import Reader, judge_rounding
from ptxsplice.source import PtxspliceError

_NAMES = "the original", "the spliced kernel"
_DISTINCT_MODELS = [model for model in reversed(MODELS) if model not in ("sm_86", "sm_100")]


@dataclass(frozen=True)
class Contest:
    """The two kernels, and what a run of each left. `expected` may be a stored dump."""

    plan: Plan
    original: Function
    port: Module
    policy: str
    expected: Dump
    found: Dump  # exactly what is to be compared

    def rerun(self, module: Module, phases: Sequence[str] | None, **options: Any) -> Dump:
        """Some phases of the same blocks, by default on the CPU with the port's arithmetic."""
        on_cpu = options.get("backend", "cpu") == "cpu"
        options = {
            "model": self.found.model if on_cpu else None,
            "blocks": self.found.blocks,
        } | options
        return oracle.record(
            self.plan,
            module=module,
            entry=self.original.name,
            phases=phases,
            policy=self.policy,
            check=False,
            **options,
        )


def judge(contest: Contest, tolerance: Tolerance, rounding: Reader | None = None) -> Comparison:
    """With `rounding`, which reads the memory that is judged, rounding may explain differences."""
    found = contest.found
    expected = contest.expected.select([*found.sites, *found.outputs])
    comparison = _compared(expected, found, tolerance)
    if _may_be_padding(comparison, expected, found):
        with contextlib.suppress(PtxspliceError):  # the CPU may lack one of its instructions
            witness = contest.rerun(contest.original.module, list(found.sites))
            expected = with_undefined(expected, witness)
            comparison = _compared(expected, found, tolerance)
    contest = replace(contest, expected=expected)
    culprit, notes = comparison.culprit, list(comparison.notes)
    if culprit and culprit.name in found.sites:
        notes += _other_models(contest, culprit)
    if rounding and not comparison.objections and comparison.pairs:
        judged = _within_rounding(contest, comparison, rounding)
        named = [note for note in notes if note not in comparison.notes]
        return replace(judged, names=_NAMES, notes=judged.notes + named, advises=judged.equal)
    if culprit and culprit.name in found.sites and not _is_sure(culprit):
        _diagnose_with_operands(contest, culprit, tolerance)
    if comparison.equal and any(site.differing for site in comparison.sites):
        notes.append("a tolerance passes small mistakes too; --rounding tells them from rounding")
    return replace(comparison, names=_NAMES, notes=notes, advises=comparison.equal)


def _within_rounding(contest: Contest, free: Comparison, read: Reader) -> Comparison:
    """`free` compares the two kernels as they ran."""
    if not any(site.differing for site in free.sites):
        for site in free.sites:
            site.rounding = Rounding(True, math.inf) if site.passed else None
        return free
    expected, found, sites = contest.expected, contest.found, None
    launches = launches_of(contest.plan, contest.original)
    blocks = max(math.prod(launch.grid) for launch in launches)
    if "replay" in found.evidence:
        sites = list(found.sites)
    if found.sites and (sites or len(found.blocks or ()) < blocks):
        whole = contest.rerun(contest.port, None, blocks="all", backend=found.evidence["backend"])
        probed = {name: site for name, site in whole.sites.items() if site.mask.any()}
        found = replace(whole, sites=probed, outputs=found.outputs)
        own = contest.rerun(contest.original.module, list(probed), blocks="all")
        expected = replace(own, outputs=expected.outputs)
    port = contest.port.functions[contest.original.name]
    judged = judge_rounding(
        contest.plan,
        contest.original,
        port,
        expected,
        found,
        policy=contest.policy,
        sites=sites,
        read=read,
    )
    as_run = {site.name: site.psnr for site in free.sites}
    for site in judged.sites:
        site.psnr = as_run.get(site.name)
    return replace(judged, evidence=free.evidence, unreplayed=free)


def _is_sure(site: SiteReport) -> bool:
    return bool(site.findings) and site.findings[0].certain


def _compared(expected: Dump, found: Dump, tolerance: Tolerance) -> Comparison:
    return compare(expected, found, tolerance=tolerance, other_model=True)


def _may_be_padding(comparison: Comparison, expected: Dump, found: Dump) -> bool:
    """Only a CPU run of this release says which of the original's words are undefined."""
    knows = expected.evidence.get("backend") == "cpu" and not expected.predates_undefined_marks
    return not knows and any(not s.passed and s.name in found.sites for s in comparison.sites)


def _diagnose_with_operands(contest: Contest, culprit: SiteReport, tolerance: Tolerance) -> None:
    """With a phase's A, B and C from the original, a diagnosis can name a missing term."""
    expected, name = contest.expected, culprit.name
    try:
        more = contest.rerun(contest.original.module, [name], operands="ABC", model=expected.model)
    except PtxspliceError:  # not every operand is held in registers
        return
    if more[name].shape != expected[name].shape:
        return
    if (more[name] == expected[name])[more.sites[name].mask].all():
        a, b = (replace(side, sites=more.sites | side.sites) for side in (expected, contest.found))
        again = _compared(a, b, tolerance)
        culprit.findings = next(site.findings for site in again.sites if site.name == name)


def _other_models(contest: Contest, culprit: SiteReport) -> Iterator[str]:
    """Notes of any other tensor-core arithmetic under which the bits are equal."""
    expected, found = contest.expected, contest.found
    if expected.model is None:
        for model in _models_giving(contest, expected, list(expected.sites), replayed=False):
            yield f"the dump is equal under {model}, and not this run's: give --model {model}"
            return
        yield f"the dump names no arithmetic model; if not {found.model}, give --model"
    if _uses_rdna3(contest.port) or all(each.kind != "rounding" for each in culprit.findings):
        return
    for model in _models_giving(contest, found, [culprit.name], replayed=True):
        both = None if "replay" in found.evidence else _both_under(contest, model)
        if both is None or (both.first and both.first.site == culprit.name):
            yield f"{culprit.name} alone is equal under {model}"
        elif both.first:
            yield f"with --model {model} --fresh, the first difference is in {both.first.site}"
        else:
            yield f"equal under {model}: every bit matches with --model {model} --fresh"
        return


def _uses_rdna3(port: Module) -> bool:
    """Its matrix unit is off by a unit even on small integers, as none of NVIDIA's is."""
    return any(wmma.family == "rdna3" for wmma in map(amd.find, port.functions) if wmma)


def _models_giving(
    contest: Contest, dump: Dump, phases: list[str], replayed: bool
) -> Iterator[str]:
    for model in (model for model in _DISTINCT_MODELS if model != contest.found.model):
        with contextlib.suppress(PtxspliceError):  # that model lacks an instruction
            replay = dump if replayed else None
            other = contest.rerun(contest.original.module, phases, model=model, replay=replay)
            if compare(other, dump, sites=phases, other_model=True):
                yield model


def _both_under(contest: Contest, model: str) -> Comparison | None:
    try:
        original, port = (
            contest.rerun(module, list(contest.found.sites), model=model)
            for module in (contest.original.module, contest.port)
        )
    except PtxspliceError:
        return None
    return compare(original, port)
