"""A ptxsplice recipe as the `recipe()` that d4r's own make_ptx.py loads."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ptxsplice.d4r.environment import DEBUG, PTX_DIR, debug_base, phases_of
from ptxsplice.probes.instrument import window_edits
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.loading import Layer, load_recipe
from ptxsplice.recipe.splicing import splice
from ptxsplice.rewrite.checks import checked
from ptxsplice.source import Edit, PtxspliceError, Source


def d4r_recipe(layer: Layer) -> Callable[[], dict[str, Any]]:
    """Write `recipe = d4r_recipe(RECIPE)` in a `swin_<layer>_recipe.py`.

    That gives the recipe's cut. With D4R_RRSWIN_DEBUG set to phases (`w17`, `P17`, `P7..P12` or
    `all`), it gives the original kernel with probes that write into the recipe's window. Paths are
    relative to the calling file, and D4R_DLSS_PTX_DIR takes the place of the recipe's module.
    """
    caller = sys._getframe(1).f_globals.get("__file__")

    def recipe() -> dict[str, Any]:
        try:
            return spec_of(layer, Path(caller) if caller else None)
        except PtxspliceError as error:
            raise SystemExit(f"ptxsplice: {error}") from None  # as d4r's own recipes stop

    return recipe


def spec_of(layer: Layer, caller: Path | None) -> dict[str, Any]:
    """The dict for make_ptx.py, as the environment says now."""
    if caller and isinstance(layer, (str, os.PathLike)) and (caller.parent / layer).exists():
        layer = caller.parent / layer
    recipe = load_recipe(layer)
    recipe = replace(recipe, file=recipe.file or caller)
    if recipe.window:  # a linked callee's probes move with the kernel's
        recipe = replace(recipe, window=replace(recipe.window, base=debug_base(recipe.window.base)))
    module = os.environ.get(PTX_DIR) or None
    if stage := os.environ.get(DEBUG):
        recipe, function, _ = open_kernel(recipe, module)
        if recipe.window is None:
            raise PtxspliceError(
                f"{DEBUG} asks for probes, but the recipe has no window for them",
                hint='add one, such as window=Window(pointer=48, base=4194304, layout="d4r")',
            )
        phases, policy = phases_of(stage, recipe.policy)
        edits = window_edits(function, recipe.window, phases, policy=policy)
        checked(function, edits, "zluda")
    else:
        if recipe.dialect != "zluda":  # not changed here: the callee was written for its interface
            print('warning: ZLUDA may refuse this cut; set dialect="zluda"', file=sys.stderr)
        spliced = splice(recipe, module)
        function, edits = spliced.original, spliced.edits
    return _as_lines(function.module.source, edits)


def _as_lines(source: Source, edits: Sequence[Edit]) -> dict[str, Any]:
    """`drop` is the one mode that can state any change: it replaces the lines that edits span."""
    first = source.line_of(min((edit.start for edit in edits), default=0))
    last = source.line_of(max((edit.end for edit in edits), default=0))
    start = source.line_start(first)
    end = start + len("\n".join(source.text[start:].split("\n")[: last - first + 1]))
    return {
        "file": Path(source.name).name,
        "drop": set(range(first - 1, last)),
        "insert_at": last,
        "insert": source.patched(edits, start, end),
    }
