"""Record a plan's accumulators, and check that doing so changed nothing."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ptxsplice import cuda, ir
from ptxsplice.dump import Dump, Site, archive
from ptxsplice.dump.layout import WARP
from ptxsplice.dump.origins import Origins
from ptxsplice.ir.sourcelines import SourceRange
from ptxsplice.oracle.control import Control, digests_of
from ptxsplice.oracle.probed_run import Probed, launches_of
from ptxsplice.plan import Plan, open_plan
from ptxsplice.probes.blocks import choose_blocks
from ptxsplice.probes.buffer_reading import Words, is_undefined_store
from ptxsplice.probes.sites import ProbeSite, Sites
from ptxsplice.session import Result
from ptxsplice.session.partial import Blocks, blocks_to_run
from ptxsplice.source import Fault, PtxspliceError
from ptxsplice.source.files import StrPath, protect_inputs
from ptxsplice.source.heap import collector_paused

_EVIDENCE = ("inputs", "data", "backend", "device", "model", "toolchain", "only_blocks")


@dataclass
class _Kernel:
    """What is probed in one function."""

    prefix: str  # of its sites' names
    found: Sites
    chosen: list[ProbeSite]


def record(
    plan: Plan | StrPath,
    output: StrPath | None = None,
    *,
    module: StrPath | ir.Module | None = None,
    entry: str | None = None,
    phases: str | Iterable[str] | None = None,
    operands: str = "",
    at: str | Sequence[str] = (),
    blocks: str | int | Iterable[int] | None = None,
    only_blocks: bool | Blocks = False,
    visits: int | None = None,
    policy: str = "dataflow",
    backend: str = "cpu",
    model: str | None = None,
    replay: Dump | StrPath | None = None,
    check: bool = True,
    outputs: bool = False,
    source: bool = True,
    origins: bool = False,
) -> Dump:
    """Run a plan with probes; with `output`, also store the dump there.

    `phases` is text such as `P7..P12`, or names; by default all, or none if `at` is given.
    `operands` adds some of `ABC`. `at` adds registers at lines, as `L120:%r5,%f1..%f8`, or
    what lines of source compute, as `kernel.py:20..31`.
    `only_blocks` runs just the probed blocks of the last launch; it is true, or names them itself.
    `visits` keeps only so many passes of each site. With `replay`, each phase's result is replaced
    by that dump's once it is stored, so that no error reaches a later phase through it.
    `outputs` keeps the output buffers too, and `source` the text of the probed lines.
    `origins` adds where each element of the phases' A, B and C came from.
    """
    original = open_plan(plan)
    plan = original.with_module(module)
    if output is not None:
        stored = [] if replay is None or isinstance(replay, Dump) else [replay]
        protect_inputs(output, [*original.paths, *plan.paths, *stored])
    if visits is not None and visits < 1:
        raise PtxspliceError(f"{visits} visits would keep nothing", hint="give 1 or more")
    if backend.lower() == "cuda":
        cuda.warm_up(plan.device)
    reference = None if replay is None else archive.opened(replay)
    blocks = [blocks] if isinstance(blocks, int) else blocks
    blocks = blocks if blocks is None or isinstance(blocks, str) else list(blocks)
    running = None
    if only_blocks is not False:
        blocks = _partial(plan, only_blocks, blocks, reference)
        running = blocks_to_run(plan, blocks, backend)
    with contextlib.ExitStack() as stack:
        control = None
        if check and reference is None:
            control = Control(plan, backend, model, running)
            stack.callback(control.close)
        with collector_paused():
            at = [at] if isinstance(at, str) else at
            kernels = _kernels(plan, entry, policy, at)
            lines = SourceRange.parse(phases) if isinstance(phases, str) else None
            if lines and not any(kernel.found.has_mma_on(lines) for kernel in kernels):
                kernels, phases = _kernels(plan, entry, policy, [*at, str(lines)]), None
            elif reference and policy == "dataflow" and not _fits(kernels, reference):
                joined = _kernels(plan, entry, "joined", at)
                kernels = joined if _fits(joined, reference) else kernels
            absent = _choose(kernels, phases, operands, reference is not None)
            kernels = [kernel for kernel in kernels if kernel.chosen]
            builds = [_build(plan, kernel, blocks, reference, running) for kernel in kernels]
        fault = ""
        try:
            sites, result = _run_all(kernels, builds, control, backend, model, visits)
        except Fault as error:
            if not is_undefined_store(error):
                raise
            # A faulty port does this, and its phases are what shows where the fault begins.
            fault, control = f"{error.location}: {error.message}", None
            for build in builds:
                build.stores_undefined = True
            sites, result = _run_all(kernels, builds, control, backend, model, visits)
    if not source:
        sites = {
            n: replace(s, layout=replace(s.layout, lines=(), sources=())) for n, s in sites.items()
        }
    evidence = _evidence(plan, kernels, result, control is not None, absent) | {"fault": fault}
    if reference is not None:
        _require_same_inputs(reference, evidence)
        # What a replayed run leaves in its buffers is not the kernel's own result.
        evidence = {key: value for key, value in evidence.items() if not key.startswith("output")}
        evidence["replay"] = reference.evidence.get("module", "a bare dump")
    whole = plan.outputs and reference is None and not fault
    kept = archive.opened(result).outputs if outputs and whole else {}
    dump = Dump(sites, kept, {key: value for key, value in evidence.items() if value})
    if origins:
        dump.origins.update(_origins(plan, kernels, dump, operands or "ABC", model))
    if output is not None:
        dump.save(output)
    return dump


def _origins(
    plan: Plan, kernels: Sequence[_Kernel], dump: Dump, operands: str, model: str | None
) -> dict[str, Origins]:
    """The CPU finds them, whichever backend recorded the rest."""
    from ptxsplice.provenance.history import History
    from ptxsplice.provenance.origins import origins_in

    if "replay" in dump.evidence:
        message = "a replayed run's operands come from the dump, not from the kernel's inputs"
        raise PtxspliceError(message, hint="record origins without --replay")
    history = History(plan, model)
    found: dict[str, Origins] = {}
    for kernel in kernels:
        function, prefix = kernel.found.function, kernel.prefix
        if chosen := [site.name for site in kernel.chosen if site.name in kernel.found.names]:
            blocks = dump.sites[prefix + chosen[0]].blocks
            own = origins_in(history, function, chosen, operands, blocks, kernel.found.policy)
            found |= {prefix + name: each for name, each in own.items()}
    return found


def _partial(
    plan: Plan, named: bool | Blocks, probed: Blocks | None, reference: Dump | None
) -> tuple[int, ...]:
    """The blocks that are both run and probed."""
    total = math.prod(plan.launches[-1].grid) if plan.launches else 1
    if named is True:
        return choose_blocks(reference.blocks if reference and probed is None else probed, total)
    chosen = choose_blocks(named, total)
    if probed is not None and choose_blocks(probed, total) != chosen:
        raise PtxspliceError("--blocks and --only-blocks name different blocks", hint="give one")
    return chosen


def _run_all(
    kernels: Sequence[_Kernel],
    builds: Sequence[Probed],
    control: Control | None,
    backend: str,
    model: str | None,
    visits: int | None,
) -> tuple[dict[str, Site], Result]:
    if control:
        control.prepare([build.module for build in builds])
    sites: dict[str, Site] = {}
    for kernel, build in zip(kernels, builds, strict=True):
        try:
            recorded, result = build.record(backend, model, visits)
        except PtxspliceError:
            if control:
                control.digests()  # raises the error again, without probes, if it is the kernel's
            raise
        if control:
            control.require_same(result)
        sites |= {kernel.prefix + site.name: recorded[site.name] for site in kernel.chosen}
    return sites, result


def _kernels(plan: Plan, entry: str | None, policy: str, at: Sequence[str]) -> list[_Kernel]:
    """The named function, or each launched kernel that has something to probe."""
    launched = list(dict.fromkeys(map(plan.entry, plan.launches)))
    if entry is not None:
        launched = [ir.select_function(plan.open_module(), entry)]
    if not launched or not launches_of(plan, launched[0]):
        raise PtxspliceError(
            f"no launch of {plan.name} runs {launched[0].name if launched else 'anything'}",
            hint="add a launch to the plan, or choose another function with --entry",
        )
    kernels = [_Kernel("", Sites(function, policy), []) for function in launched]
    for request in dict.fromkeys(at):
        owner = next((k for k in kernels if k.found.holds(request)), kernels[0])
        for site in owner.found.requested(request):
            if any(other.name == site.name for other in owner.chosen):
                raise PtxspliceError(f"{site.name} is named twice", hint="name each line once")
            owner.chosen.append(site)
    if len(with_phases := [kernel for kernel in kernels if kernel.found.names]) > 1:
        for kernel in with_phases:
            kernel.prefix = f"{kernel.found.function.name}:"
    return [kernel for kernel in kernels if kernel.found.names or kernel.chosen] or kernels[:1]


def _fits(kernels: Sequence[_Kernel], dump: Dump) -> bool:
    """Whether a dump's phases have the sizes of these, as they do if both are grouped alike."""
    sites = (
        (k.prefix, site)
        for k in kernels
        if k.found.names
        for site in k.found.choose(None, one_by_one=True)
    )
    stored = ((dump.sites.get(prefix + site.name), site) for prefix, site in sites)
    return all(held.data.shape[-1] == site.words for held, site in stored if held)


def _choose(
    kernels: Sequence[_Kernel], phases: str | Iterable[str] | None, operands: str, replaying: bool
) -> list[str]:
    """Add the phases to each kernel's sites, and return the names of those that were cut away."""
    if phases is None and not operands and any(kernel.chosen for kernel in kernels):
        return []
    everything = phases is None or (isinstance(phases, str) and phases.strip().lower() == "all")
    with_phases = [kernel for kernel in kernels if kernel.found.names] or kernels[:1]
    if not everything and len(with_phases) > 1:
        names = ", ".join(kernel.found.function.name for kernel in with_phases)
        raise PtxspliceError(
            f"the plan launches several kernels with phases: {names}",
            hint="say whose phases are meant with --entry",
        )
    absent: list[str] = []
    for kernel in with_phases:
        sites = kernel.found.choose(phases, operands, one_by_one=replaying)
        kernel.chosen[:0] = [site for site in sites if site.parts]
        absent += (kernel.prefix + s.name for s in sites if not s.parts and "." not in s.name)
    if absent and not (everything and any(kernel.chosen for kernel in kernels)):
        raise PtxspliceError(
            f"{', '.join(absent[:8])}{', ...' * (len(absent) > 8)} cannot be probed: cut away, "
            "with no probe in the callee",
            hint="call the header's probe function for each in the callee, or choose other phases",
        )
    return absent


def _build(
    plan: Plan,
    kernel: _Kernel,
    wanted: str | Iterable[int] | None,
    reference: Dump | None,
    running: Sequence[int] | None,
) -> Probed:
    function = kernel.found.function
    launches = launches_of(plan, function)
    if running and plan.launches[-1] not in launches:
        raise PtxspliceError(
            f"only the last launch can run in part, and it does not run {function.name}",
            hint="choose that launch's kernel with --entry, or leave the later launches out",
        )
    total = max(math.prod(launch.grid) for launch in launches)
    if reference is None:
        return Probed(plan, function, kernel.chosen, choose_blocks(wanted, total), {}, running)
    known = [name for name in kernel.found.names if kernel.prefix + name in reference.sites]
    sites = {s.name: s for s in kernel.found.choose(known, one_by_one=True)} if known else {}
    given = {name: reference.sites[kernel.prefix + name] for name, s in sites.items() if s.parts}
    if not given:
        raise PtxspliceError(
            f"the dump to replay holds no phase that {function.name} can probe",
            hint="record it from the original with `ptxsplice oracle`",
        )
    blocks = choose_blocks(next(iter(given.values())).blocks if wanted is None else wanted, total)
    warps = -(-max(math.prod(launch.block) for launch in launches) // WARP)
    replayed = {name: _replayable(site, sites[name], blocks, warps) for name, site in given.items()}
    probed = {name: sites[name] for name in given} | {site.name: site for site in kernel.chosen}
    return Probed(plan, function, list(probed.values()), blocks, replayed, running)


def _replayable(stored: Site, site: ProbeSite, blocks: tuple[int, ...], warps: int) -> Words:
    held, shape = stored.blocks or blocks, stored.data.shape
    fits = (shape[0], shape[1], shape[4]) == (len(held), warps, site.words)
    if stored.overflowed or not fits or not set(blocks) <= set(held):
        raise PtxspliceError(
            f"the dump's {site.name} {list(shape)} does not hold every visit of these "
            f"{len(blocks)} blocks of {warps} warps and {site.words} words",
            hint="replay a whole dump of this kernel, with its own --blocks",
        )
    return stored.data[[held.index(block) for block in blocks]]


def _require_same_inputs(reference: Dump, evidence: dict[str, str]) -> None:
    if reference.evidence.get("inputs", evidence["inputs"]) != evidence["inputs"]:
        raise PtxspliceError(
            "the dump to replay was recorded from other inputs",
            hint="record it again with this plan",
        )


def _evidence(
    plan: Plan, kernels: Sequence[_Kernel], result: Result, checked: bool, absent: Sequence[str]
) -> dict[str, str]:
    digests = digests_of(result)
    digest = hashlib.sha256(repr(sorted(digests.items())).encode())
    return {
        "entry": ", ".join(kernel.found.function.name for kernel in kernels),
        "module": hashlib.sha256(plan.open_module().text.encode()).hexdigest(),
        **{key: getattr(result.evidence, key) for key in _EVIDENCE},
        "outputs": digest.hexdigest(),
        **{f"output {name}": value for name, value in digests.items()},
        "checked": "outputs unchanged by probes" * checked,
        "absent": ",".join(absent),
    }
