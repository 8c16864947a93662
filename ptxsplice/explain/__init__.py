"""Explaining phases: their loops, where their operands come from, and what follows each."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.analysis.origins.finder import OriginFinder
from ptxsplice.analysis.origins.model import Origin
from ptxsplice.analysis.phases import Phase, find_phases, select
from ptxsplice.analysis.roles import Roles
from ptxsplice.explain import loops, page, stretches
from ptxsplice.explain.document import document
from ptxsplice.explain.model import Explanation, Findings, Role, Stretch
from ptxsplice.ir import Function, Module, open_function
from ptxsplice.ir.model import leaves
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath
from ptxsplice.source.heap import collector_paused

__all__ = ["Report", "explain_phases"]


@dataclass(frozen=True, slots=True)
class Report(Findings):
    """A function's phases, explained."""

    def to_json(self) -> dict[str, Any]:
        """The document that `phases --json` prints."""
        return document(self)

    def write_html(self, path: StrPath) -> None:
        """Draw the kernel as one self-contained page."""
        page.write_html(self, path)


def explain_phases(
    kernel: StrPath | Module | Function,
    entry: str | None = None,
    *,
    policy: str = "dataflow",
    phases: str | None = None,
) -> Report:
    """Find and explain the phases of a function, or of an entry of a module, file or folder.

    `phases`, as in `P7..P12` or `kernel.py:20..31`, keeps only some.
    """
    with collector_paused():
        function = kernel if isinstance(kernel, Function) else open_function(kernel, entry)
        found = find_phases(function, policy)
        chosen = set(found if phases is None else select(found, phases))
        facts = flow(function)
        if not found:
            return Report(function, policy, None, (), (), _notes(facts))
        roles, finder = Roles(facts.cfg), OriginFinder(facts, [phase.mma for phase in found])
        parts = stretches.divide(facts, roles, found)

        def stretch(owner: int) -> Stretch:
            return stretches.describe_stretch(facts, finder, parts.get(owner, []))

        after = [stretch(place) for place in range(len(found))]
        epilogues = stretches.group_epilogues([phase.name for phase in found], after)
        group = {name: epilogue.name for epilogue in epilogues for name in epilogue.phases}
        explanations = tuple(
            Explanation(
                phase,
                loops.loop_around(facts, roles, phase),
                _origins(finder, phase),
                tuple(wait.line for wait in facts.in_flight.waits(phase.mma)),
                code,
                group.get(phase.name),
                next(filter(None, map(source_line, phase.mma)), None),
                loops.conditional(facts, phase),
            )
            for phase, code in zip(found, after, strict=True)
            if phase in chosen
        )
        used = {explanation.epilogue for explanation in explanations}
        return Report(
            function,
            policy,
            stretch(stretches.BEFORE),
            explanations,
            tuple(epilogue for epilogue in epilogues if epilogue.name in used),
            _notes(facts),
            stretch(stretches.ELSEWHERE),
        )


def _origins(finder: OriginFinder, phase: Phase) -> dict[Role, tuple[Origin, ...]]:
    first_steps = list(dict.fromkeys(chain.steps[0] for chain in phase.chains))
    return {
        "a": finder.factor(phase.mma, "a"),
        "b": finder.factor(phase.mma, "b"),
        "c": finder.addend(first_steps, phase.first.index),
    }


def _notes(facts: Flow) -> tuple[str, ...]:
    """Tensor-core work that a reader might look for among the phases."""
    notes = []
    rare = [i for i in facts.instructions if i.opcode.name in ("tcgen05", "call")]
    if blackwell := [i for i in rare if i.operation.name.startswith("tcgen05.mma")]:
        notes.append(
            f"{len(blackwell)} tcgen05.mma, from line {blackwell[0].line}, accumulate in tensor "
            "memory, not in registers, and are in no phase"
        )
    callees = (leaf for i in rare for leaf in leaves(i.operands) if isinstance(leaf, Function))
    for callee in dict.fromkeys(callees):
        with contextlib.suppress(PtxspliceError):  # a callee's faults are not this function's
            if callee is not facts.function and callee.defined and find_phases(callee):
                notes.append(f"it calls a function with mma of its own: --entry {callee.name}")
    return tuple(notes)
