"""Where a callee probes a differing phase's operands too: whether one of them is wrong first."""

from __future__ import annotations

import contextlib

from ptxsplice.compare import Comparison, Finding, compare
from ptxsplice.compare.text import place
from ptxsplice.dump import Dump
from ptxsplice.recipe.trial import Trial
from ptxsplice.source import PtxspliceError


def blame_operands(trial: Trial, expected: Dump, comparison: Comparison, replay: bool) -> None:
    """Add that to the diagnosis. Operands decide nothing: equal sums may come from other ones."""
    culprit, port = comparison.culprit, trial.spliced.module
    if culprit is None or culprit.name not in expected.sites:
        return
    if comparison.tests_rounding:  # then operands may rightly differ
        return
    phase = culprit.name
    operands = [x for x in "ABC" if f"ptxsplice.probe {phase}.{x} " in port.text]
    if not operands:
        return
    with contextlib.suppress(PtxspliceError):  # the original may not run on this backend
        a, b = (
            trial.record(module, expected, [phase], replay, "".join(operands))
            for module in (trial.spliced.original.module, port)
        )
        own, *others = (
            compare(a, b, sites=[name], tolerance=comparison.tolerance)
            for name in (phase, *(f"{phase}.{operand}" for operand in operands))
        )
        if own.first is None:
            return
        for other in others:
            # On a later pass, an operand may only have inherited the phase's error.
            if other.first and (other.first.visit or 0) <= (own.first.visit or 0):
                text = f"Wrong operand: {other.first.site} differs before the product does"
                text += f", at {place(other.first)}." if other.first.index else "."
                culprit.findings[:] = [Finding("operand", text), *other.findings]
                return
        text = f"The probed operands ({', '.join(operands)}) are right until the product differs."
        culprit.findings.append(Finding("product", text))
