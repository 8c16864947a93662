"""`demo`: the whole job on a bundled layer, with no GPU and no toolkit."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ptxsplice.callee.support import FILE_NAME, support_header
from ptxsplice.explain import Report, explain_phases
from ptxsplice.lift.source_file import callee_source
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.recipe.model import Cut, Recipe
from ptxsplice.recipe.splicing import interfaces
from ptxsplice.recipe.verification import Verification
from ptxsplice.recipe.verifying import verify
from ptxsplice.source.files import bundled, read_text, write_text

LAYER = "swin_block"
FAULTY = "scores_faulty.cu"
REGION, NAME = "P5..P6", "lifted"
CHANGE = "-2.3022082f", "-2.3f"  # a constant of the GELU, which lies between P5 and P6
BROKEN = "P6"
STORED = "demo"  # the layer's folder with the lifted code and its PTX, for want of NVRTC


class Demo(NamedTuple):
    phases: Report
    correct: Verification  # of the lifted code
    faulty: Verification  # of the layer's own callees, the first exchanged for FAULTY
    source: str  # the lifted code
    changed: Verification  # of that code after CHANGE

    @property
    def as_promised(self) -> bool:
        """Whether the lifted code passes, and each fault is traced to its phase."""
        firsts = [each.comparison.first for each in (self.changed, self.faulty)]
        phases = [BROKEN, self.faulty.spliced.abis[0].phases[0].name]
        return self.correct.passed and [first and first.site for first in firsts] == phases


def demo() -> Demo:
    """Lift the MLP of the bundled Swin block, verify it, and see what two faults break."""
    recipe = load_recipe(bundled("layers") / LAYER)
    _, function, _ = open_kernel(recipe)
    sources = lifted_sources(recipe)
    with tempfile.TemporaryDirectory() as scratch:
        correct, changed = (
            verify(
                lifted_recipe(recipe, _callee(recipe, name, text, Path(scratch))),
                module=function.module,
            )
            for name, text in sources.items()
        )
    faulty = verify(with_fault(recipe), module=function.module)
    return Demo(explain_phases(function), correct, faulty, sources[NAME], changed)


def with_fault(recipe: Recipe) -> Recipe:
    first, *others = recipe.cuts
    return replace(recipe, cuts=[replace(first, callee=FAULTY, name=first.function_name), *others])


def lifted_recipe(recipe: Recipe, callee: Path) -> Recipe:
    return replace(recipe, cuts=[Cut(REGION, callee=callee, name=NAME)])


def lifted_sources(recipe: Recipe) -> dict[str, str]:
    """The lifted code and its changed twin, by the stems of their files."""
    own = lifted_recipe(recipe, Path(f"{NAME}.cu"))
    (abi,) = interfaces(own, open_kernel(own)[1])
    text = callee_source(abi)
    return {NAME: text, "changed": text.replace(*CHANGE)}


def _callee(recipe: Recipe, stem: str, text: str, scratch: Path) -> Path:
    """The stored PTX of this very text, else the text for NVRTC."""
    stored = recipe.resolve(f"{STORED}/{stem}.cu")
    if stored.is_file() and read_text(stored) == text:
        return Path(STORED, f"{stem}.ptx")
    write_text(scratch / FILE_NAME, support_header())
    write_text(scratch / stored.name, text)
    return scratch / stored.name
