"""Run two plans over the same buffers, judge their outputs, and explain the first failure."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction, Module
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.plan import Image, Plan, open_plan
from ptxsplice.provenance import cones
from ptxsplice.provenance.diff import blame
from ptxsplice.provenance.diff.changes import Change, changes_between
from ptxsplice.provenance.diff.formulas import Lead
from ptxsplice.provenance.diff.judging import Judgement, Side, Status
from ptxsplice.provenance.diff.report import (
    DiffReport,
    InputDifference,
    OutputVerdict,
    Parting,
    Suspect,
)
from ptxsplice.provenance.history import History
from ptxsplice.provenance.ideals import Ideals
from ptxsplice.provenance.names import Box, boxes_of
from ptxsplice.source import Fault, PtxspliceError, Unsupported
from ptxsplice.source.files import StrPath, protect_inputs
from ptxsplice.source.heap import collector_paused

_PER_TIPPED_GUARD = 8  # failing elements that one branch, decided by rounding, may account for
_COMPARE = "compare them with `ptxsplice run` and `ptxsplice compare`"


def diff(
    a: Plan | StrPath,
    b: Plan | StrPath,
    *,
    module: StrPath | Module | None = None,
    model: str | None = None,
    every_block: bool = False,
    html: StrPath | None = None,
) -> DiffReport:
    """Whether two plans compute the same from the same buffers, however each is tiled.

    `module` replaces B's. On a large grid only the blocks that differ most are followed, unless
    `every_block` is set. With `html`, the report is also written there as a page.
    """
    given = open_plan(a), open_plan(b)
    plans = given[0], given[1].with_module(module)
    paths = {path for plan in (*given, *plans) for path in plan.paths}
    if html is not None:
        protect_inputs(html, paths)
    names, notes = _common_outputs(*plans)
    with collector_paused():
        report = _diff(plans, names, notes, model, every_block)
    if html is not None:
        from ptxsplice.provenance.diff.page import write_page

        write_page(report, html, paths)
    return report


def _diff(
    plans: tuple[Plan, Plan], names: list[str], notes: list[str], model: str | None, every: bool
) -> DiffReport:
    titles, builds = (plans[0].name, plans[1].name), []
    for side, plan in zip("AB", plans, strict=True):
        try:
            builds.append(Ideals(History(plan, model)))
        except Fault as fault:
            return DiffReport(titles, (), None, tuple(notes), f"{side} does not run: {fault}")
    a, b = builds
    shared = _shared_inputs(a.history, b.history, notes)
    judgements = [each for name in names if (each := _judgement(a, b, name))]
    first = None
    for judgement in judgements:
        judgement.judge(every)
        if judgement.count(Status.FAILING):
            _require_decided_branches(judgement, notes)
            first = _parting(judgement, shared)
            break
    if first is None:
        _require_decided(judgements)
    return DiffReport(titles, tuple(map(_verdict, judgements)), first, tuple(notes))


def _common_outputs(a: Plan, b: Plan) -> tuple[list[str], list[str]]:
    ours, theirs = ({each.name: each for each in plan.outputs} for plan in (a, b))
    names = [name for name in ours if name in theirs]
    if not names:
        raise PtxspliceError(
            f"the plans have no output in common: A has {', '.join(ours) or 'none'}, "
            f"and B {', '.join(theirs) or 'none'}",
            hint="give the result one name in both, with `output = true`",
        )
    for name in names:
        x, y = ours[name], theirs[name]
        if np.prod(x.extents) != np.prod(y.extents):
            raise PtxspliceError(
                f"{name} is {x.dtype}{list(x.extents)} in A, and {y.dtype}{list(y.extents)} in B",
                hint="give it the same shape in both",
            )
    alone = [(side, n) for side, own in (("A", ours), ("B", theirs)) for n in own if n not in names]
    return names, [
        f"only {side} has the output {name}, so it is not compared" for side, name in alone
    ]


def _shared_inputs(a: History, b: History, notes: list[str]) -> set[str]:
    """The buffers that both have and that hold something, whose elements can be matched."""
    ours, theirs = (each.result.evidence.input_hashes for each in (a, b))
    if other := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
        raise PtxspliceError(
            f"the plans give {other[0]} different contents, so their results may rightly differ",
            hint="give both the same file; if the layouts differ on purpose, use two names",
        )
    for side, own, others in (("A", ours, b), ("B", theirs, a)):
        if alone := [name for name in own if name not in others.names.by_name]:
            notes.append(f"only {side} has the input {', '.join(alone)}, whose use is not compared")
    return {
        name
        for name, named in a.names.by_name.items()
        if (twin := b.names.by_name.get(name))
        and (twin.count, twin.item) == (named.count, named.item)
        if name in ours or name in theirs
    }


def _judgement(a: Ideals, b: Ideals, name: str) -> Judgement | None:
    if isinstance(a.history.plan.memory(name), Image):
        if a.history.result[name].tobytes() == b.history.result[name].tobytes():
            return None
        message = f"the image {name} differs, and values cannot be followed into a surface"
        raise Unsupported(message, hint=_COMPARE)
    judgement = Judgement(*(Side(each, each.history.names.by_name[name]) for each in (a, b)))
    if judgement.count(Status.NOT_FOLLOWED):
        number = int(judgement.status.argmax())
        x, y = judgement.a.as_stored(number), judgement.b.as_stored(number)
        if x is not judgement.a and x.named.type == y.named.type:
            return Judgement(x, y)
    return judgement


def _require_decided(judgements: Sequence[Judgement]) -> None:
    for each in judgements:
        if count := each.count(Status.UNDECIDED):
            element = each.a.named.element(int((each.status == Status.UNDECIDED).argmax()))
            raise Unsupported(
                f"cannot tell whether rounding explains {count:,} elements, first {element}: "
                "rounding may have changed an integer, a comparison or bits on which they depend",
                hint=f"look at it with `ptxsplice trace`, or {_COMPARE}",
            )


def _require_decided_branches(judgement: Judgement, notes: list[str]) -> None:
    """Only the way that a branch took is on a tape."""
    tipped = judgement.a.ideals.tipped | judgement.b.ideals.tipped
    if not tipped:
        return
    failing, comparison = judgement.count(Status.FAILING), next(iter(tipped))
    if failing <= _PER_TIPPED_GUARD * sum(tipped.values()) and failing < judgement.status.size / 8:
        element = judgement.a.named.element(int(judgement.status.argmax()))
        raise Unsupported(
            f"cannot tell whether rounding explains {failing:,} elements, first {element}: "
            "it may have sent this comparison's branch another way",
            comparison.span,
            hint="try other inputs, or look at the element with `ptxsplice trace`",
        )
    notes.append(f"rounding may have tipped the comparison at {comparison.span.location}")


def _verdict(judgement: Judgement) -> OutputVerdict:
    named = judgement.a.named
    counts = map(judgement.count, (Status.SAME, Status.ROUNDING, Status.FAILING))
    left = judgement.count(Status.NOT_FOLLOWED) + judgement.count(Status.UNDECIDED)
    same, rounding, failing = counts
    errors = judgement.errors[0], judgement.errors[1]
    status = judgement.status.reshape(named.shape)
    return OutputVerdict(named.name, named.shape, same, rounding, failing, left, errors, status)


def _build(side: Side, number: int) -> blame.Build:
    address = side.named.address + number * side.named.item
    walk = functools.partial(cones.cone_in_memory, side.ideals, address, side.named.item)
    return blame.Build(side.ideals.history, walk(), functools.cache(lambda: walk(wide=True)))


def _parting(judgement: Judgement, shared: set[str]) -> Parting:
    sides, number = (judgement.a, judgement.b), int(judgement.status.argmax())
    a, b = (_build(side, number) for side in sides)
    changes: list[Change] = []
    element = judgement.a.named.element(number).replace(" ", "")
    if a.cone.store and b.cone.store:
        ours, theirs = (cones.usages(each.history.names, each.cone.inputs) for each in (a, b))
        changes = changes_between(ours, theirs, shared)
        moved = any(each.missed.size and each.added.size for each in changes)
        twin = judgement.twin(number) if moved else None
        leads, remark = blame.leads(a, b, changes, twin is not None), _remark(changes, element)
        if twin is not None:
            remark = f"that is A's {judgement.a.named.element(twin)}"
    elif b.cone.store:
        leads = [Lead(b.cone.store, "check this store's mask and address")]
        remark = f"{element} is written, which A leaves alone"
    else:
        stores = _stores_into(judgement.b, number)
        leads = [Lead(each, "check this store's mask and address, and the grid") for each in stores]
        remark = f"{element} is never written"
    one = np.array([number])
    with np.errstate(all="ignore"):
        x, y = (float(side.values(one)[0]) for side in sides)
        exact_x, exact_y = (float(side.exact(one)[0][0]) for side in sides)
    return Parting(
        judgement.a.named.name,
        judgement.a.named.indices(number),
        (x, y),
        (exact_x, exact_y),
        tuple(_difference(each) for each in changes if each.structural or each.reweighted.size),
        tuple(map(_suspect, leads)),
        remark,
    )


def _stores_into(side: Side, number: int) -> Iterator[Instruction]:
    """That of the nearest element that is written."""
    top, named = int(side.tops(np.array(number))), side.named
    for index, ran in reversed(list(enumerate(side.ideals.history.launches))):
        edges = np.append(ran.spans.starts, ran.spans.ends - 1)
        if (edges := edges[(edges >= named.address) & (edges < named.end)]).size:
            nearest = edges[np.abs(edges - top).argmin()]
            for each in side.ideals.evaluations(index, ran.spans.writers(nearest[None])[:1]):
                yield from filter(None, [cones.store_of(each.tape, int(nearest))[0]])
            return


def _remark(changes: Sequence[Change], element: str) -> str:
    if any(each.structural or each.reweighted.size for each in changes):
        return ""
    scaled = {e.named.name: e.factor for e in changes if e.factor and abs(e.factor - 1) > 1e-4}
    if not scaled:
        return f"{element} comes from the same elements as in A, by another formula"
    factors = ", ".join(f"{name} {factor:.6g}" for name, factor in scaled.items())
    return f"{element} comes from the same elements as in A, with their weights times: {factors}"


def _difference(change: Change) -> InputDifference:
    def boxes(numbers: Array) -> tuple[Box, ...]:
        return tuple(boxes_of(numbers, change.named.shape))

    reweighted = () if change.structural else boxes(change.reweighted)
    return InputDifference(
        change.named.name,
        change.named.shape,
        boxes(change.missed),
        boxes(change.added),
        boxes(change.repeated),
        boxes(change.rarer),
        reweighted,
        change.times if change.repeated.size else 0.0,
        change.a.numbers if change.a else np.zeros(0, np.int64),
    )


def _suspect(lead: Lead) -> Suspect:
    instruction = lead.instruction
    text = " ".join(instruction.span.text.split())
    text = text if len(text) <= 80 else f"{text[:77]}..."
    module, source = instruction.source.name, source_line(instruction)
    return Suspect(lead.side, module, instruction.line, text, source, lead.reason)
