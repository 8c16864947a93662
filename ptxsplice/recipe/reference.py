"""The dump that a layer is checked against: recorded from its original kernel, or read back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ptxsplice import oracle
from ptxsplice.analysis.phases import Phase
from ptxsplice.dump import Dump, archive
from ptxsplice.ir.model import Function, Module
from ptxsplice.oracle.control import compared_memory
from ptxsplice.plan import Plan, open_plan
from ptxsplice.probes.sites import Sites
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.loading import Layer, load_recipe
from ptxsplice.recipe.model import Recipe
from ptxsplice.recipe.splicing import Spliced
from ptxsplice.session import Session
from ptxsplice.source import Fault, PtxspliceError
from ptxsplice.source.files import StrPath, protect_inputs

UNCHANGED = "outputs unchanged by probes"


def record_layer(
    layer: Layer,
    output: StrPath | None = None,
    *,
    module: StrPath | Module | None = None,
    backend: str = "cpu",
    model: str | None = None,
    blocks: str | None = None,
) -> Path:
    """Record a layer's dump from its original kernel, by default where the recipe looks for it.

    The dump holds none of the kernel's text, so it can be shared where the kernel cannot.
    """
    recipe = load_recipe(layer)
    recipe = recipe if blocks is None else replace(recipe, blocks=blocks)
    recipe, function, _ = open_kernel(recipe, module)
    plan, path = plan_of(recipe, function), dump_path(recipe, output)
    protect_inputs(path, _inputs(recipe, function))
    if output is None and backend.lower() == "cpu" and _is_from_a_card(path):
        raise PtxspliceError(
            f"{path} was recorded on a GPU, and the CPU's dump would replace it",
            hint="name the file to write with --dump, or check without one: --fresh",
        )
    recorded(recipe, function, plan, backend, model).save(path)
    return path


def _is_from_a_card(path: Path) -> bool:
    try:
        return archive.load(path).evidence.get("backend") == "cuda"
    except PtxspliceError:
        return False


def save_spliced(recipe: Recipe, spliced: Spliced, path: StrPath, dump: StrPath | None) -> None:
    """Write the module, over none of the files that verifying it will read."""
    protect_inputs(path, [*_inputs(recipe, spliced.original), dump_path(recipe, dump)])
    spliced.save(path)


def _inputs(recipe: Recipe, function: Function) -> list[Path]:
    """The recipe's files and its plan's, which no output may overwrite."""
    planned = plan_of(recipe, function).paths if recipe.plan else ()
    return [Path(function.module.source.name), *recipe.files, *planned]


def plan_of(recipe: Recipe, function: Function) -> Plan:
    if recipe.plan is None:
        raise PtxspliceError(
            f"{recipe.file or 'the recipe'} names no plan, so there is nothing to run",
            hint='write one with `ptxsplice plan`, and add plan="plan.toml" to the recipe',
        )
    plan = open_plan(recipe.resolve(recipe.plan))
    if not plan.launches:
        raise PtxspliceError(f"{plan.name} launches nothing", hint="add a [[launch]] to it")
    return plan.with_module(function.module)


def dump_path(recipe: Recipe, chosen: StrPath | None) -> Path:
    return recipe.resolve(recipe.dump or "oracle.npz") if chosen is None else Path(chosen)


def recorded(
    recipe: Recipe,
    function: Function,
    plan: Plan,
    backend: str,
    model: str | None,
    check: bool = True,
) -> Dump:
    if not Sites(function, recipe.policy).names:
        return run_outputs(plan, backend, model)
    dump = oracle.record(
        plan,
        entry=function.name,
        blocks=recipe.blocks,
        policy=recipe.policy,
        backend=backend,
        model=model,
        check=check,
        outputs=True,
        source=False,
    )
    require_sound(dump)
    return dump


def require_sound(dump: Dump) -> None:
    """`oracle` records past an undefined output, but such a kernel verifies nothing."""
    if "fault" in dump.evidence:
        raise Fault(dump.evidence["fault"], hint="give that value a definition on every path")


def stored(path: Path, phases: Sequence[Phase], plan: Plan) -> Dump:
    """What a dump lacks is run afresh or left unchecked, so one that lacks all is refused."""
    if not path.exists():
        raise PtxspliceError(
            f"there is no dump {path}",
            hint="record it from the original kernel with --record, or check without one: --fresh",
        )
    dump = archive.load(path)
    names = {*(phase.name for phase in phases), *compared_memory(plan)}
    if names.isdisjoint({*dump.sites, *dump.outputs}):
        raise PtxspliceError(
            f"{path} holds none of the kernel's phases and outputs",
            hint="record it from the original kernel with --record",
        )
    require_sound(dump)
    return dump


def with_source(dump: Dump, function: Function, policy: str) -> Dump:
    """The dump with the registers' names and the PTX lines that the kernel has today."""
    found = Sites(function, policy)
    sites = dict(dump.sites)
    for site in found.choose(None) if found.names else ():
        if site.name in sites and sites[site.name].data.shape[-1] == site.words:
            sites[site.name] = replace(sites[site.name], layout=site.layout)
    return replace(dump, sites=sites)


def run_outputs(plan: Plan, backend: str, model: str | None) -> Dump:
    """A plain run's output buffers, or all its memory if the plan marks none."""
    with Session(plan, backend=backend, model=model) as session:
        session.launch()
        return archive.opened(session.result(*compared_memory(plan)))
