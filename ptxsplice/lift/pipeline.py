"""The passes, in order."""

from __future__ import annotations

from collections import Counter

from ptxsplice.lift.graph import Routine
from ptxsplice.lift.passes.branches import simplify_branches
from ptxsplice.lift.passes.coalescing import coalesce
from ptxsplice.lift.passes.copies import add_copies
from ptxsplice.lift.passes.folding import fold_expressions
from ptxsplice.lift.passes.formulas import Formula, extract_formulas
from ptxsplice.lift.passes.gathering import gather_inputs
from ptxsplice.lift.passes.gemms import form_gemms
from ptxsplice.lift.passes.grouping import group_nodes
from ptxsplice.lift.passes.inference import infer_types
from ptxsplice.lift.passes.operators import use_operators
from ptxsplice.lift.passes.pointers import type_pointers
from ptxsplice.lift.passes.pruning import prune
from ptxsplice.lift.passes.scheduling import Schedule, schedule
from ptxsplice.lift.passes.signs import choose_signs
from ptxsplice.lift.passes.sinking import sink
from ptxsplice.lift.passes.tile_loads import form_tile_loads


def simplify(routine: Routine, stems: Counter[str]) -> list[Formula]:
    """From translated instructions to typed values, gemms and calls of the formulas returned."""
    prune(routine)
    simplify_branches(routine)
    prune(routine)
    form_gemms(routine)
    form_tile_loads(routine)
    prune(routine)
    infer_types(routine)
    type_pointers(routine)
    prune(routine)
    use_operators(routine)
    gather_inputs(routine)
    formulas = extract_formulas(routine, stems)
    sink(routine)
    return formulas


def roll(routine: Routine) -> Schedule:
    """From single values to statements on variables, in the order that they run."""
    copies = add_copies(routine)
    grouping = group_nodes(routine, copies)
    fold_expressions(routine, grouping, copies)
    statements = schedule(grouping, copies)
    coalesce(routine, grouping, statements, copies)
    choose_signs(routine)
    return statements
