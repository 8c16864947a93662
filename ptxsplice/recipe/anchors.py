"""Opening a recipe's kernel, and stopping if it is not the kernel that the recipe was made for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ptxsplice import ir
from ptxsplice.analysis.phases import Phase, find_phases
from ptxsplice.ir.model import Function, Module
from ptxsplice.recipe.grouping import settled
from ptxsplice.recipe.model import Recipe
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath

_LISTED = 8


def open_kernel(
    recipe: Recipe, module: StrPath | Module | None = None, dump: StrPath | None = None
) -> tuple[Recipe, Function, list[Phase]]:
    """The recipe with its policy settled, its entry and its phases.

    `module` and `dump` take the place of the recipe's own.
    """
    where = recipe.resolve(recipe.module) if module is None else module
    function = ir.open_function(where, recipe.entry)
    recipe = settled(recipe, function, dump)
    phases = find_phases(function, recipe.policy)
    if differences := list(_differences(recipe, phases)):
        if len(differences) > _LISTED:
            differences[_LISTED:] = [f"and {len(differences) - _LISTED} more"]
        raise PtxspliceError(
            f"{function.name} in {function.module.source.name} is not the kernel that "
            f"{recipe.file or 'the recipe'} expects:\n  " + "\n  ".join(differences),
            hint="`ptxsplice phases` shows its structure; mend the regions and callees, then the "
            "expected figures",
        )
    return recipe, function, phases


def _differences(recipe: Recipe, phases: Sequence[Phase]) -> Iterator[str]:
    if recipe.phases not in (None, len(phases)):
        yield f"it has {len(phases)} phases, not {recipe.phases}"
    mma = sum(len(phase.mma) for phase in phases)
    if recipe.mma not in (None, mma):
        yield f"it has {mma} mma, not {recipe.mma}"
    by_name = {phase.name: phase for phase in phases}
    for name, expected in recipe.shapes.items():
        if (phase := by_name.get(name)) is None:
            yield f"it has no {name}"
        elif (phase.m, phase.n, phase.k) != tuple(expected):
            found = f"{phase.m}x{phase.n}x{phase.k}" if phase.m else "no full grid"
            yield f"{name} (line {phase.first_line}) is {found}, not {'x'.join(map(str, expected))}"
