"""`verify`: splice a layer, run it, and judge its phases and all that it writes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ptxsplice.analysis.phases import Phase, select
from ptxsplice.compare import Comparison, Tolerance
from ptxsplice.compare.evidence import OUTPUT_HASH
from ptxsplice.compare.results import Difference, SiteReport
from ptxsplice.dump import Dump, Site
from ptxsplice.emulator.device import checks_by_default
from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding
from ptxsplice.ir.model import Module
from ptxsplice.oracle.control import is_worth_a_process
from ptxsplice.oracle.probed_run import launches_of
from ptxsplice.recipe import reference
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.coverage import Dropped
from ptxsplice.recipe.loading import Layer, load_recipe
from ptxsplice.recipe.new_findings import new_findings
from ptxsplice.recipe.operand_probes import blame_operands
from ptxsplice.recipe.outcome import Contents, Outcome
from ptxsplice.recipe.splicing import Spliced, apply, interfaces
from ptxsplice.recipe.trial import Trial, is_reached
from ptxsplice.recipe.verification import Blocks, Verification
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.source.files import StrPath
from ptxsplice.source.meanwhile import Meanwhile

_EXACT = Tolerance()


@dataclass
class _Findings:
    """What the runs gave, before it is compared."""

    expected: Dump
    found: Dump  # exactly what is to be compared
    unchecked: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # what fails whatever the data, and why
    sanitizer: list[SanitizerFinding] = field(default_factory=list)  # those that are new
    overwritten: dict[str, str] = field(default_factory=dict)  # the same, unless within a tolerance


def verify(
    layer: Layer,
    *,
    backend: str = "cpu",
    model: str | None = None,
    phase: str | None = None,
    module: StrPath | Module | None = None,
    dump: StrPath | None = None,
    fresh: bool = False,
    blocks: str | None = None,
    strict: bool = False,
    sanitize: bool | None = None,
    tolerance: Tolerance = _EXACT,
    other_model: bool = False,
    rounding: bool = False,
) -> Verification:
    """Splice a layer as its recipe says, run it, and compare it with its stored dump.

    `model` defaults to the dump's. `phase` replays those phases alone, each from the original's
    recorded results. `fresh` runs the original now in place of reading a dump, and probes `blocks`.
    With `strict`, whatever is not checked and any dropped duty is a failure. With `rounding`, a
    difference passes if rounding alone explains it. `sanitize` fails the spliced kernel on any
    finding that the original lacks; it is on by default where the CPU runs with its checks.
    """
    if rounding and not tolerance.exact:
        raise PtxspliceError("--rounding finds its own bounds", hint="leave the tolerance out")
    if fresh and dump is not None:
        raise PtxspliceError("a fresh run of the original needs no dump", hint="give only one")
    if blocks is not None and not fresh:
        raise PtxspliceError(
            "a stored dump decides which blocks are probed", hint="add --fresh, or --record"
        )
    recipe = load_recipe(layer)
    recipe = recipe if blocks is None else replace(recipe, blocks=blocks)
    recipe, function, phases = open_kernel(recipe, module, dump)
    wanted = select(phases, phase) if phase else phases
    spliced = apply(recipe, function, interfaces(recipe, function), wanted if phase else None)
    _require_definitions(spliced)
    plan = reference.plan_of(recipe, function)
    path = None if fresh else reference.dump_path(recipe, dump)
    if rounding and path and dump is None and not path.exists():
        path = None  # its bounds come from runs of the original anyway
    stored = reference.stored(path, phases, plan) if path else None
    if path and stored:
        model = _model(stored, path, backend, model, other_model)
        stored = reference.with_source(stored, function, recipe.policy)
    if sanitize is None:
        sanitize = backend.lower() == "cpu" and checks_by_default()
    trial = Trial(recipe, plan, spliced, backend, model, stored, sanitize)

    if stored and (stale := _held_to(trial, stored, phases, bool(phase), tolerance, other_model)):
        findings, comparison = stale
    else:
        stale, findings = None, _run(trial, wanted, replay=bool(phase))
        _require_alike(findings.expected, findings.found, other_model)
        comparison = _judged(trial, findings, tolerance, strict, rounding)
        blame_operands(trial, findings.expected, comparison, replay=bool(phase))
    return Verification(
        recipe=recipe,
        spliced=spliced,
        comparison=comparison,
        unchecked=findings.unchecked,
        outputs=() if stale else tuple(findings.found.outputs),
        dump=path,
        inputs=(*spliced.inputs, *plan.paths, *filter(None, [path])),
        checked=[] if stale else list(findings.found.sites),
        blocks=_blocks(trial, findings.found),
        gaps=tuple(findings.gaps),
        dropped=tuple(findings.dropped),
        stale=bool(stale),
        new_findings=tuple(findings.sanitizer),
    )


def _held_to(
    trial: Trial,
    dump: Dump,
    phases: Sequence[Phase],
    replay: bool,
    tolerance: Tolerance,
    other_model: bool,
) -> tuple[_Findings, Comparison] | None:
    """Run the original again. If it does not give the dump's results, how they differ."""
    own = trial.is_from_this_kernel(dump)
    if own and (replay or other_model or _cannot_run_original(trial)):
        return None
    now = trial.original_now(dump, phases, with_phases=not own)
    _require_alike(dump, now, other_model)
    if not (now.sites or now.outputs):
        return None
    # Two runs on the CPU with one model differ only if the kernels do, so no tolerance applies.
    exact = dump.evidence.get("backend") == now.evidence["backend"] == "cpu"
    exact &= dump.model == now.model
    comparison = trial.judge(dump, now, _EXACT if exact else tolerance)
    changed = [site for site in comparison.sites if site.status in ("differs", "shape")]
    if not (changed or (exact and comparison.objections)):
        return None
    why = "the dump was recorded from another version of the module, with other results"
    if own or "module" not in dump.evidence:
        why = "the original does not give the dump's results here"
    why += "; record it again with --record, or check with --fresh"
    if exact and changed:
        changed[0].problem = why
    notes = comparison.notes + [why] * (not (exact and changed))
    names = "the dump", "the original, run now"
    return _Findings(dump, now), replace(comparison, names=names, notes=notes)


def _cannot_run_original(trial: Trial) -> PtxspliceError | None:
    """A dump from a GPU can stand for a kernel that the CPU refuses, if it has all the outputs."""
    dump = trial.stored
    if not dump or not trial.plan.outputs or not trial.is_from_this_kernel(dump):
        return None
    if not all(each.name in _whole_outputs(dump) for each in trial.plan.outputs):
        return None
    return trial.original_error


def _whole_outputs(dump: Dump) -> dict[str, Site]:
    return {name: site for name, site in dump.outputs.items() if site.written is None}


def _run(trial: Trial, phases: Sequence[Phase], replay: bool) -> _Findings:
    expected = trial.stored or reference.with_source(
        trial.record_afresh(None if replay else trial.original),
        trial.spliced.original,
        trial.recipe.policy,
    )
    try:
        return (_replay if replay else _run_whole)(trial, expected, phases)
    except PtxspliceError as error:
        if error.location and error.location.startswith(trial.spliced.module.source.name):
            error.hint = "; ".join(filter(None, (error.hint, "-o writes the spliced module")))
        raise


def _replay(trial: Trial, expected: Dump, phases: Sequence[Phase]) -> _Findings:
    """Some phases, each from the recorded results of those before it."""
    names, unchecked = trial.checkable(expected, phases)
    for name, why in unchecked.items():
        raise PtxspliceError(
            f"{name} cannot be replayed: {why}",
            hint=f"call probe_{name} in its callee and record a dump of every phase",
        )
    found = trial.record(trial.spliced.module, expected, names, replay=True)
    dropped = list(trial.coverage.dropped(None))
    return _Findings(expected, found, gaps=["the other phases and the outputs"], dropped=dropped)


def _run_whole(trial: Trial, expected: Dump, phases: Sequence[Phase]) -> _Findings:
    """The phases come from a run with probes, and the memory from one without."""
    names, unchecked = trial.checkable(expected, phases)
    refusal = _cannot_run_original(trial)
    original = None if refusal else trial.original
    module = trial.spliced.module
    beside = bool(names) and is_worth_a_process(trial.plan.with_module(module), trial.backend)
    with Meanwhile(lambda: trial.record(module, expected, names), beside) as recording:
        port = trial.run_port(has_probes=bool(names))
        probed = recording.result() if names else None
    findings = _Findings(expected, Dump({}), unchecked)
    if port:
        _add_memory(trial, findings, original, port)
        findings.dropped += trial.coverage.dropped((original.seen, port.seen) if original else None)
    if port and trial.sanitizes and not port.clean:
        findings.sanitizer = new_findings(trial.plan, trial.spliced, trial.model)
        for kind, count in Counter(each.kind for each in findings.sanitizer).items():
            findings.failures[kind] = (
                f"the spliced kernel has {count} such finding{'s' * (count > 1)} that the "
                "original lacks; -o writes its module"
            )
    if probed is not None:
        for name in names:
            if not is_reached(name, expected, probed):
                unchecked[name] = "no probed warp reaches it"
        sites = {name: probed.sites[name] for name in names if name not in unchecked}
        ignored = {OUTPUT_HASH + name for name in trial.recipe.ignore}  # if the plan has no outputs
        evidence = {key: text for key, text in probed.evidence.items() if key not in ignored}
        findings.found = Dump(sites, findings.found.outputs, evidence)
    if original:
        why = "no thread reached it, so nothing has checked what replaces it"
        if not trial.launched:
            why = f"no launch of {trial.plan.name} runs {trial.spliced.original.name}"
        findings.failures |= {each.title: why for each in trial.coverage.unreached(original.seen)}
        findings.gaps += trial.coverage.idle_code(original.seen)
    elif refusal:
        findings.gaps.append(
            "whether all the replaced code is reached, and memory that is no output: the original "
            f"does not run here ({refusal.message.splitlines()[0].rstrip(':')})"
        )
    if not any(each.instructions for each in trial.spliced.replacements):
        findings.failures["the recipe"] = "it replaces no instruction"
    return findings


def _add_memory(trial: Trial, findings: _Findings, original: Outcome | None, port: Outcome) -> None:
    """What the dump lacks is taken from the original's run."""
    recorded = _whole_outputs(findings.expected)
    if original is None:
        findings.found = port.dump([each.name for each in trial.plan.outputs])
        return
    names = trial.compared_memory(original, port)
    findings.found = port.addressed_like(original, names).dump(names)
    outputs = original.dump(names).outputs | recorded
    findings.expected = replace(findings.expected, outputs=outputs)
    findings.gaps += (f"{name}: the recipe ignores it" for name in trial.recipe.ignore)
    findings.overwritten = {
        name: f"it differs after launch {number}, and a later launch overwrites the difference"
        for name, number in original.overwritten(port, names)
    }
    for name in names:
        _add_stores(trial, findings, name, original.memory[name], port.memory[name])


def _add_stores(
    trial: Trial, findings: _Findings, name: str, original: Contents, port: Contents
) -> None:
    """Stores that only one side makes, and that leave what was there."""
    if original.stored is None or port.stored is None:
        return
    if original.after.tobytes() != port.after.tobytes():
        return
    why = "they are equal only because they held the same before the launch"
    waived = any("global_write" in each.drops for each in trial.spliced.replacements)
    if (lost := np.count_nonzero(original.stored & ~port.stored)) and not waived:
        text = f"the stores to {lost:,} bytes of {name}: {why}"
        findings.dropped.append(Dropped("global_write", text))
    if added := np.count_nonzero(port.stored & ~original.stored):
        findings.gaps.append(
            f"{added:,} bytes of {name} that only the spliced kernel stores to: {why}"
        )


def _judged(
    trial: Trial, findings: _Findings, tolerance: Tolerance, strict: bool, rounding: bool
) -> Comparison:
    found, failures = findings.found, dict(findings.failures)
    if found.sites or found.outputs:
        comparison = trial.judge(findings.expected, found, tolerance, rounding)
    else:
        evidence = findings.expected.evidence, found.evidence
        names = "the original", "the spliced kernel"
        comparison = Comparison([], None, tolerance, names, [], evidence, {})
        failures["the results"] = "neither side wrote anything, so there is nothing to compare"
    if "replay" not in found.evidence and all(site.passed for site in comparison.sites):
        reference.require_sound(found)
    if comparison.equal and all(_is_blank(each, found) for each in comparison.sites):
        failures["the results"] = "all are zeros or NaN, which proves nothing; give the plan inputs"
    if tolerance.exact and not rounding:
        failures |= {f"{name} in between": why for name, why in findings.overwritten.items()}
    else:
        findings.gaps += (f"{name}: {why}" for name, why in findings.overwritten.items())
    if strict and (open_points := list(_open_points(trial, findings))):
        failures["--strict"] = ", and ".join(open_points)
    notes = list(comparison.notes)
    failed = [site.name for site in comparison.sites if not site.passed]
    if failed and set(failed) <= found.outputs.keys() - {each.name for each in trial.plan.outputs}:
        listed = ", ".join(f'"{name.removeprefix(".global ")}"' for name in failed)
        notes.append(f"only memory that is no output differs; ignore=[{listed}] leaves it out")
    objections = comparison.objections + [f"{name}: {why}" for name, why in failures.items()]
    first = comparison.first or next(map(Difference, failures), None)
    return replace(comparison, objections=objections, first=first, notes=notes)


def _is_blank(report: SiteReport, found: Dump) -> bool:
    data = found[report.name]
    return report.nan_a == report.elements or not data.view(f"u{data.itemsize}").any()


def _open_points(trial: Trial, findings: _Findings) -> Iterator[str]:
    if findings.unchecked or (findings.gaps and "replay" not in findings.found.evidence):
        yield "something is not checked"
    if findings.dropped:
        yield "a duty is dropped"
    probed, total = _blocks(trial, findings.found)
    if 0 < probed < total:
        yield "some blocks are not probed"


def _blocks(trial: Trial, found: Dump) -> Blocks:
    launches = launches_of(trial.plan, trial.spliced.original)
    total = max((math.prod(launch.grid) for launch in launches), default=0)
    return Blocks(len(found.blocks or ()), total)


def _require_definitions(spliced: Spliced) -> None:
    if spliced.declared:
        raise Unsupported(
            f"{spliced.declared[0]} is only declared, so the spliced kernel cannot run here",
            hint="give its source with callee=, or write the module with -o and --no-run",
        )


def _model(dump: Dump, path: Path, backend: str, asked: str | None, allowed: bool) -> str | None:
    if backend.lower() != "cpu":
        return asked
    if asked and dump.model and asked != dump.model and not allowed:
        raise _other_model(str(path), dump.model, asked)
    return asked or dump.model


def _require_alike(expected: Dump, found: Dump, other_model: bool) -> None:
    if expected.evidence.get("inputs", found.evidence["inputs"]) != found.evidence["inputs"]:
        raise PtxspliceError(
            "the dump was recorded from other inputs than the plan has now",
            hint="record it again with --record, or check without it: --fresh",
        )
    if expected.model not in (None, found.model) and not other_model:
        raise _other_model("the dump", expected.model, found.model)


def _other_model(dump: str, recorded: str | None, running: str | None) -> PtxspliceError:
    return PtxspliceError(
        f"{dump} was recorded with {recorded} arithmetic, and this run has {running}",
        hint="--fresh checks against the original on this model; --other-model compares anyway",
    )
