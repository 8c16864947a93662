"""`demo`: the whole job on a bundled layer, with no GPU and no toolkit."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ptxsplice.analysis.explain import Report, explain_phases
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.recipe.model import Recipe
from ptxsplice.recipe.verification import Verification
from ptxsplice.recipe.verifying import verify
from ptxsplice.source.files import bundled

LAYER = "swin_block"
FAULTY = "scores_faulty.cu"


class Demo(NamedTuple):
    phases: Report
    correct: Verification
    faulty: Verification  # with the first cut's callee exchanged for FAULTY

    @property
    def as_promised(self) -> bool:
        """Whether the correct callees pass, and the faulty one is traced to its phase."""
        first = self.faulty.comparison.first
        cut = self.faulty.spliced.abis[0]
        return self.correct.passed and first is not None and first.site == cut.phases[0].name


def demo() -> Demo:
    """Analyse the bundled Swin block, and verify it with a correct callee and with a faulty one."""
    recipe = load_recipe(bundled("layers") / LAYER)
    correct = verify(recipe)
    original = correct.spliced.original
    faulty = verify(with_fault(recipe), module=original.module)
    return Demo(explain_phases(original), correct, faulty)


def with_fault(recipe: Recipe) -> Recipe:
    first, *others = recipe.cuts
    return replace(recipe, cuts=[replace(first, callee=FAULTY, name=first.function_name), *others])
