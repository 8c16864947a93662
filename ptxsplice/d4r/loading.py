"""Finding and running a d4r recipe, and finding its module. A recipe is code, and is run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ptxsplice.d4r.environment import DEBUG, PTX_DIR
from ptxsplice.d4r.hook import spec_of
from ptxsplice.d4r.spec import Spec, validated
from ptxsplice.recipe import loading
from ptxsplice.recipe.model import Recipe
from ptxsplice.source import PtxspliceError, Source, suggest
from ptxsplice.source.files import StrPath, read_text

_LAYER = re.compile(r"cuda_dldn_engine_swin_(\w+)_kernel")
# From the root of d4r, from kernels/, and from kernels/tex/.
_FOLDERS = (".", "kernels/rr", "rr", "../rr")


def load_spec(kernel: str, recipe: StrPath | None) -> tuple[Spec, Path]:
    """What to do to a kernel, and the file that says so. A stages file comes before the recipe."""
    given = None if recipe is None else Path(recipe)
    if given is None:
        folders = [Path(folder) for folder in _FOLDERS]
    else:
        folders = [given if given.is_dir() else given.parent]
    stage = os.environ.get(DEBUG)
    if stage and (path := _layer_file(kernel, "debug_stages", folders)):
        stages = _called(path, loading.run_file(path), "stages")
        if isinstance(stages, Mapping) and stage in stages:
            return validated({"debug": stages[stage]}, f"stages() of {path}"), path
    path = given if given and not given.is_dir() else _layer_file(kernel, "recipe", folders)
    if path is None:
        layer = _LAYER.fullmatch(kernel)
        wanted = f"swin_{layer[1]}_recipe.py in {', '.join(map(str, folders))}" if layer else ""
        raise PtxspliceError(
            f"no recipe for {kernel}" + (wanted and f": there is no {wanted}"),
            hint="name a file that defines recipe() with --recipe",
        )
    return validated(_result_of(path), f"recipe() of {path}"), path


def _layer_file(kernel: str, kind: str, folders: list[Path]) -> Path | None:
    layer = _LAYER.fullmatch(kernel)
    paths = [folder / f"swin_{layer[1]}_{kind}.py" for folder in folders] if layer else []
    return next((path for path in paths if path.is_file()), None)


def _result_of(path: Path) -> object:
    names = loading.run_file(path)
    if not callable(names.get("recipe")) and any(isinstance(v, Recipe) for v in names.values()):
        return spec_of(path, None)
    return _called(path, names, "recipe")


def _called(path: Path, names: Mapping[str, object], name: str) -> object:
    if not callable(function := names.get(name)):
        raise PtxspliceError(f"{path} defines no {name}()", hint=suggest(name, names))
    return call_user(path, function)


def call_user(path: Path, function: Callable[..., Any], *arguments: object) -> object:
    """Call a recipe's function; whatever it raises is told with its line."""
    try:
        with loading.as_script(path):
            return function(*arguments)
    except SystemExit as error:  # how these recipes refuse
        raise PtxspliceError(f"{path} stops: {error.code}") from None
    except Exception as error:
        raise loading.explained(error, Source(read_text(path), str(path))) from None


def find_module(kernel: str, hint: StrPath, recipe: Path) -> Source:
    """The hinted module if it defines the entry, else the first in the folder that does."""
    extracted = recipe.absolute().parent.parent / "extracted" / "ptx"
    folder = Path(os.environ.get(PTX_DIR) or (extracted if extracted.is_dir() else "."))
    entry = re.compile(rf"\.entry\s+{re.escape(kernel)}\s*\(")
    seen: list[str] = []
    for path in [folder / hint, *sorted(folder.glob("*.ptx"))]:
        if path.is_file():
            text = read_text(path)
            if entry.search(text):
                return Source(text, str(path))
            seen += re.findall(r"\.entry\s+([\w$]+)", text)
    advice = f"set {PTX_DIR} to the folder that `ptxsplice extract` wrote"
    raise PtxspliceError(
        f"no PTX module in {folder} defines {kernel}",
        hint=suggest(kernel, dict.fromkeys(seen), most=4) if seen else advice,
    )
