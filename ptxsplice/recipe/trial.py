"""The runs behind a verification, and the comparison of what they leave."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ptxsplice import oracle
from ptxsplice.analysis.phases import Phase
from ptxsplice.compare import Comparison, Tolerance
from ptxsplice.dump import Dump
from ptxsplice.ir.model import Module
from ptxsplice.numerics.formats import Array
from ptxsplice.oracle.probed_run import launches_of
from ptxsplice.plan import Plan
from ptxsplice.probes.buffer_reading import is_undefined_store
from ptxsplice.probes.sites import Sites
from ptxsplice.recipe import reference
from ptxsplice.recipe.coverage import Coverage
from ptxsplice.recipe.judging import Contest, judge
from ptxsplice.recipe.model import Recipe
from ptxsplice.recipe.outcome import Outcome, Runner, writable_variables
from ptxsplice.recipe.splicing import Spliced
from ptxsplice.session import Session
from ptxsplice.source import Fault, PtxspliceError, suggest


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    plan: Plan  # of the original
    spliced: Spliced
    backend: str
    model: str | None
    stored: Dump | None  # None where the original is recorded afresh
    sanitizes: bool = False  # the spliced kernel, on the CPU whatever the backend

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.spliced, self.plan)

    @cached_property
    def launched(self) -> bool:
        return bool(launches_of(self.plan, self.spliced.original))

    @cached_property
    def original(self) -> Outcome:
        """The original's run without probes."""
        return self._runner.run(self.plan, self.coverage.in_original())

    @cached_property
    def original_error(self) -> PtxspliceError | None:
        try:
            _ = self.original
        except PtxspliceError as error:
            return error
        return None

    @cached_property
    def _runner(self) -> Runner:
        variables = writable_variables(self.plan, self.plan.with_module(self.spliced.module))
        recorded = self.stored.outputs if self.stored else ()
        whole = frozenset([*(each.name for each in self.plan.outputs), *recorded])
        return Runner(self.backend, self.model, variables, whole)

    def run_port(self, has_probes: bool) -> Outcome | None:
        """The spliced kernel's run without probes; None if only they can say what is wrong."""
        port = self.plan.with_module(self.spliced.module)
        try:
            sanitizes = self.sanitizes and self.backend.lower() == "cpu"
            return self._runner._replace(sanitizes=sanitizes).run(port, self.coverage.in_port())
        except Fault as fault:
            if not (has_probes and is_undefined_store(fault)):
                raise
        return None

    def compared_memory(self, *runs: Outcome) -> list[str]:
        """The outputs, and whatever else any of the runs wrote, less what the recipe ignores."""
        outputs = [each.name for each in self.plan.outputs]
        names = [name for name in runs[0].memory if all(name in run.memory for run in runs)]
        others = [name for name in names if name not in outputs]
        known = {name.removeprefix(".global "): name for name in others}
        for name in self.recipe.ignore:
            if name not in known:
                why = "is an output" if name in outputs else "the plan does not have"
                raise PtxspliceError(
                    f"the recipe ignores {name}, which {why}", hint=suggest(name, known)
                )
            others.remove(known.pop(name))
        return outputs + [n for n in others if any(run.memory[n].written for run in runs)]

    def record_afresh(self, control: Outcome | None) -> Dump:
        """The original's phases. A run without probes saves `oracle` its own."""
        function, outputs = self.spliced.original, [each.name for each in self.plan.outputs]
        if not self.launched or not Sites(function, self.recipe.policy).names:
            return self.original.dump(outputs)
        arguments = self.recipe, function, self.plan, self.backend, self.model
        if control and outputs:
            dump = reference.recorded(*arguments, check=False)
            if all(dump[n].tobytes() == control.memory[n].after.tobytes() for n in outputs):
                return replace(dump, evidence=dump.evidence | {"checked": reference.UNCHANGED})
        return reference.recorded(*arguments)

    def is_from_this_kernel(self, dump: Dump) -> bool:
        """Whether the dump says that it is a plain recording of exactly this module and entry."""
        function, evidence = self.spliced.original, dump.evidence
        today = hashlib.sha256(function.module.text.encode()).hexdigest()
        entries = evidence.get("entry", function.name).split(", ")
        same = evidence.get("module") == today and function.name in entries
        return same and "replay" not in evidence

    def original_now(self, dump: Dump, phases: Sequence[Phase], with_phases: bool) -> Dump:
        """What the original gives today of that which a dump holds."""
        whole = [name for name, site in dump.outputs.items() if site.written is None]
        plain = self.original.dump([name for name in whole if name in self.original.memory])
        names = [phase.name for phase in phases if phase.name in dump.sites]
        if not (names and with_phases and self.launched):
            return plain
        found = self.record(self.spliced.original.module, dump, names)
        reached = {name: found.sites[name] for name in names if is_reached(name, dump, found)}
        return replace(found, sites=reached, outputs=plain.outputs)

    def judge(
        self, expected: Dump, found: Dump, tolerance: Tolerance, rounding: bool = False
    ) -> Comparison:
        """`found` is exactly what is to be compared."""
        kernels = self.spliced.original, self.spliced.module
        contest = Contest(self.plan, *kernels, self.recipe.policy, expected, found)
        return judge(contest, tolerance, self._memory if rounding else None)

    def _memory(self, session: Session) -> dict[str, Array]:
        return {name: data for name, _, data in self._runner.arrays(session)}

    def checkable(self, dump: Dump, phases: Sequence[Phase]) -> tuple[list[str], dict[str, str]]:
        """The phases that both the dump and the spliced kernel have, and why the others lack."""
        if not phases or not self.launched:
            return [], {phase.name: "no launch runs its kernel" for phase in phases}
        entry = self.spliced.module.functions[self.spliced.original.name]
        probed = {site.name for site in Sites(entry, self.recipe.policy).choose(None) if site.parts}
        unchecked = {}
        for phase in phases:
            if phase.name not in probed:
                unchecked[phase.name] = "its callee does not call its probe"
            elif phase.name not in dump.sites:
                unchecked[phase.name] = "the dump does not hold it"
        return [phase.name for phase in phases if phase.name not in unchecked], unchecked

    def record(
        self,
        module: Module,
        expected: Dump,
        names: list[str],
        replay: bool = False,
        operands: str = "",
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


def is_reached(phase: str, *dumps: Dump) -> bool:
    return any(np.any(dump.sites[phase].mask) for dump in dumps)
