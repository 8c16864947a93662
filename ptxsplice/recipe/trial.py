"""The runs behind a verification, and the comparison of what they leave."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ptxsplice import oracle
from ptxsplice.analysis.phases import Phase
from ptxsplice.compare import Comparison, Finding, Tolerance, compare
from ptxsplice.dump import Dump
from ptxsplice.ir.model import Module
from ptxsplice.oracle.control import compared_memory
from ptxsplice.plan import Plan
from ptxsplice.probes.buffer_reading import is_undefined_store
from ptxsplice.probes.sites import Sites
from ptxsplice.recipe.model import Recipe
from ptxsplice.recipe.reference import run_outputs
from ptxsplice.recipe.splicing import Spliced
from ptxsplice.source import Fault, PtxspliceError


class Sides(NamedTuple):
    expected: Dump
    found: Dump  # exactly what is to be compared
    unchecked: dict[str, str]  # phases, each with the reason


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    plan: Plan  # of the original
    spliced: Spliced
    backend: str
    model: str | None

    def run(self, expected: Dump, phases: Sequence[Phase]) -> Sides:
        """The whole kernel. Its outputs come from the module as it is, without probes."""
        names, unchecked = self._checkable(expected, phases)
        port = self.plan.with_module(self.spliced.module)
        try:
            plain = run_outputs(port, self.backend, self.model)
        except Fault as fault:
            if not (names and is_undefined_store(fault)):
                raise
            plain = Dump({})  # there are no outputs to judge, but a phase may show the cause
        if not set(compared_memory(self.plan)) <= set(expected.outputs):
            original = run_outputs(self.plan, self.backend, self.model)
            expected = replace(expected, outputs=original.outputs | expected.outputs)
        found = self._record(self.spliced.module, expected, names) if names else plain
        for name in names:
            if not expected.sites[name].mask.any() and not found.sites[name].mask.any():
                unchecked[name] = "no probed warp reaches it"
        sites = {name: found.sites[name] for name in names if name not in unchecked}
        return Sides(expected, replace(found, sites=sites, outputs=plain.outputs), unchecked)

    def replay(self, expected: Dump, phases: Sequence[Phase]) -> Sides:
        """Some phases, each from the recorded results of those before it."""
        names, unchecked = self._checkable(expected, phases)
        if unchecked:
            name, why = next(iter(unchecked.items()))
            raise PtxspliceError(
                f"{name} cannot be replayed: {why}",
                hint=f"call probe_{name} in its callee and record a dump of every phase",
            )
        return Sides(expected, self._record(self.spliced.module, expected, names, replay=True), {})

    def judge(self, expected: Dump, found: Dump, tolerance: Tolerance) -> Comparison:
        expected = expected.select([*found.sites, *found.outputs])
        comparison = compare(expected, found, tolerance=tolerance, other_model=True)
        culprit = comparison.culprit
        if culprit and culprit.name in found.sites and not _is_sure(culprit.findings):
            detailed = self._with_operands(expected, culprit.name)
            again = compare(
                detailed, found, sites=[culprit.name], tolerance=tolerance, other_model=True
            )
            culprit.findings = next(s.findings for s in again.sites if s.name == culprit.name)
        notes = list(comparison.notes)
        today = hashlib.sha256(self.spliced.original.module.text.encode()).hexdigest()
        if not comparison.equal and expected.evidence.get("module", today) != today:
            notes.append("the dump was recorded from another version of the module; try --fresh")
        if not comparison.equal and expected.model is None:
            notes.append(f"the dump names no arithmetic model; if not {found.model}, give --model")
        return replace(comparison, names=("the original", "the spliced kernel"), notes=notes)

    def _with_operands(self, expected: Dump, phase: str) -> Dump:
        """With a phase's A, B and C from the original, a diagnosis can name a missing term."""
        try:
            more = self._record(self.spliced.original.module, expected, [phase], operands="ABC")
        except PtxspliceError:  # not every operand is held in registers
            return expected
        if more[phase].tobytes() != expected[phase].tobytes():
            return expected
        return replace(expected, sites=more.sites | expected.sites)

    def _checkable(self, dump: Dump, phases: Sequence[Phase]) -> tuple[list[str], dict[str, str]]:
        """The phases that both the dump and the spliced kernel have, and why the others lack."""
        if not phases:
            return [], {}
        entry = self.spliced.module.functions[self.spliced.original.name]
        probed = {site.name for site in Sites(entry, self.recipe.policy).choose(None) if site.parts}
        unchecked = {}
        for phase in phases:
            if phase.name not in probed:
                unchecked[phase.name] = "its callee does not call its probe"
            elif phase.name not in dump.sites:
                unchecked[phase.name] = "the dump does not hold it"
        return [phase.name for phase in phases if phase.name not in unchecked], unchecked

    def _record(
        self,
        module: Module,
        expected: Dump,
        names: list[str],
        operands: str = "",
        replay: bool = False,
    ) -> Dump:
        """A bare dump does not say which blocks it holds: the recipe's, or else the first ones."""
        first = expected.sites[names[0]]
        return oracle.record(
            self.plan,
            module=module,
            entry=self.spliced.original.name,
            phases=names,
            operands=operands,
            blocks=first.blocks or self.recipe.blocks or range(len(first.data)),
            policy=self.recipe.policy,
            backend=self.backend,
            model=self.model,
            replay=expected if replay else None,
            check=False,
        )


def _is_sure(findings: Sequence[Finding]) -> bool:
    return bool(findings) and findings[0].certain
