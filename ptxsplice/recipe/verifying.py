"""`verify`: splice a layer, run it, and judge its phases and outputs against its dump."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ptxsplice.analysis.phases import Phase, select
from ptxsplice.compare import Comparison, Tolerance, write_html
from ptxsplice.dump import Dump
from ptxsplice.ir.model import Module
from ptxsplice.oracle.control import compared_memory
from ptxsplice.plan import Plan
from ptxsplice.recipe import reference
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.loading import Layer, load_recipe
from ptxsplice.recipe.model import Recipe
from ptxsplice.recipe.splicing import Spliced, apply, interfaces
from ptxsplice.recipe.trial import Trial
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.source.files import StrPath

_EXACT = Tolerance()


@dataclass(frozen=True)
class Verification:
    """In `comparison`, A is the original kernel and B the spliced one."""

    recipe: Recipe
    spliced: Spliced
    comparison: Comparison
    unchecked: dict[str, str]  # the phases that were not compared, each with the reason
    outputs: tuple[str, ...]  # the buffers that were; none in a replay
    dump: Path | None  # None where the original was run afresh
    inputs: tuple[Path, ...]  # every file that was read

    @property
    def passed(self) -> bool:
        return self.comparison.equal

    @property
    def checked(self) -> list[str]:
        """The phases that were compared."""
        return [site.name for site in self.comparison.sites if site.name not in self.outputs]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        """The report that the command prints."""
        from ptxsplice.recipe.wording import describe

        return describe(self)

    def write_html(self, path: StrPath) -> None:
        """Write the comparison as one self-contained page."""
        write_html(self.comparison, path, self.inputs)

    def to_json(self) -> dict[str, Any]:
        original, spliced = self.comparison.evidence
        return {
            **self.comparison.to_json(),
            "entry": self.spliced.original.name,
            "checked": self.checked,
            "unchecked": self.unchecked,
            "outputs": list(self.outputs),
            "dump": self.dump and str(self.dump),
            "evidence": {"original": original, "spliced": spliced},
        }


def verify(
    layer: Layer,
    *,
    backend: str = "cpu",
    model: str | None = None,
    phase: str | None = None,
    module: StrPath | Module | None = None,
    dump: StrPath | None = None,
    fresh: bool = False,
    tolerance: Tolerance = _EXACT,
    other_model: bool = False,
) -> Verification:
    """Splice a layer as its recipe says, run it, and compare it with its stored dump.

    `model` defaults to the dump's. `phase` replays those phases alone, each from the original's
    recorded results. `fresh` runs the original now in place of reading a dump.
    """
    if fresh and dump is not None:
        raise PtxspliceError("a fresh run of the original needs no dump", hint="give only one")
    recipe = load_recipe(layer)
    function, phases = open_kernel(recipe, module)
    wanted = select(phases, phase) if phase else phases
    spliced = apply(recipe, function, interfaces(recipe, function), wanted if phase else None)
    _require_definitions(spliced)
    plan = reference.plan_of(recipe, function)
    path = None if fresh else reference.dump_path(recipe, dump)
    if path:
        expected = reference.stored(path)
        _require_relevant(expected, path, phases, plan)
        model = _model(expected, path, backend, model, other_model)
    else:
        expected = reference.recorded(recipe, function, plan, backend, model)
    trial = Trial(recipe, plan, spliced, backend, model)
    expected = reference.with_source(expected, function, recipe.policy)
    try:
        expected, found, unchecked = (trial.replay if phase else trial.run)(expected, wanted)
    except PtxspliceError as error:
        if error.location and error.location.startswith(spliced.module.source.name):
            error.hint = "; ".join(filter(None, (error.hint, "-o writes the spliced module")))
        raise
    _require_alike(expected, found, other_model)
    comparison = trial.judge(expected, found, tolerance)
    if comparison.equal and not phase:
        reference.require_sound(found)
    read = (*spliced.inputs, *plan.paths, *([path] if path else ()))
    return Verification(recipe, spliced, comparison, unchecked, (*found.outputs,), path, read)


def _require_definitions(spliced: Spliced) -> None:
    if spliced.declared:
        raise Unsupported(
            f"{spliced.declared[0]} is only declared, so the spliced kernel cannot run here",
            hint="give its source with callee=, or write the module with -o and --no-run",
        )


def _require_relevant(dump: Dump, path: Path, phases: Sequence[Phase], plan: Plan) -> None:
    """What a dump lacks is run afresh or left unchecked, so one that lacks all would pass."""
    names = {*(phase.name for phase in phases), *compared_memory(plan)}
    if names.isdisjoint({*dump.sites, *dump.outputs}):
        raise PtxspliceError(
            f"{path} holds none of the kernel's phases and outputs",
            hint="record it from the original kernel with --record",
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
