"""Whether a debug stage stores what its author meant: a phase's results, whole and unchanged."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import Phase, find_phases
from ptxsplice.d4r.environment import DEBUG
from ptxsplice.d4r.review import Change, Review, listed
from ptxsplice.ir import Instruction
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.toolchain.ptxas import line_span

_ORACLE = "`ptxsplice oracle`, or the hook, stores every accumulator of every pass"


def check_stage(change: Change, line: int, names: Collection[str], found: Review) -> None:
    old = flow(change.old)
    earlier = [instruction for instruction in old.instructions if instruction.last_line <= line]
    span = line_span(change.old.span.source, line)
    if not earlier or len(change.new.body.instructions) == len(old.instructions):
        found.warn("stage", f"the stage adds nothing to {change.old.name}", span, "check its line")
        return
    new = flow(change.new).cfg
    if new.loop_of(new.block_at[len(earlier)]):
        found.warn("stage", "the stage is in a loop, so only its last pass is kept", span, _ORACLE)
    for phase in find_phases(change.old, "adjacent"):
        results = {r.name for mma in phase.mma for r in old.effects[mma.index].writes}
        past = earlier[phase.mma[-1].index + 1 :]
        if phase.mma[0].line <= line <= phase.last_line + 1 and results.issuperset(names):
            _check_place(change, phase, past, line, names, found)
            if line >= phase.last_line:
                _check_contents(phase, names, found)


def _check_place(
    change: Change,
    phase: Phase,
    past: list[Instruction],
    line: int,
    names: Collection[str],
    found: Review,
) -> None:
    """A stage one line late is harmless, unless that line does something to it."""
    effects, hint = flow(change.old).effects, f"put the stage after line {phase.last_line}"
    for instruction in past:
        effect = effects[instruction.index]
        if lost := [register.name for register in effect.writes if register.name in names]:
            message = f"this overwrites {listed(lost)} between {phase.name} and its stage"
            found.warn("stage", message, instruction.span, hint)
        elif instruction.operation.flow in ("branch", "return", "exit"):
            message = f"threads can leave here, between {phase.name} and its stage"
            found.warn("stage", message, instruction.span, hint)
    for label in change.old.body.labels:
        if phase.last_line < label.span.line <= line:
            message = f"threads can reach the stage here without running {phase.name}"
            found.warn("stage", message, label.span, hint)


def _check_contents(phase: Phase, names: Collection[str], found: Review) -> None:
    span = phase.mma[-1].span
    if lost := [register.name for register in phase.accumulators if register.name not in names]:
        found.warn("stage", f"the stage leaves out {listed(lost)} of {phase.name}", span, _ORACLE)
    stage = os.environ.get(DEBUG, "")
    if re.fullmatch(r"w\d+", stage) and f"P{stage[1:]}" != phase.name:
        found.warn(
            "stage",
            f"the stage {stage} stores {phase.name}: the recipe counts phases otherwise",
            span,
            "`ptxsplice phases --policy adjacent` shows any mma that it overlooks",
        )


def check_body_kept(change: Change, found: Review) -> None:
    """A recipe that ignores the request builds the cut, which then serves as its own oracle."""
    before, after = (
        sum(matrix_op(i.opcode.text) is not None for i in function.body.instructions)
        for function in (change.old, change.new)
    )
    if after < before:
        found.warn(
            "stage",
            f"{DEBUG} asks for an oracle, but the recipe removes {before - after} mma",
            None,
            f"add the stage {os.environ[DEBUG]!r} to the recipe, or unset the variable",
        )
