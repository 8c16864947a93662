"""`make-ptx`: what d4r's make_ptx.py does, and then a check of the result."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ptxsplice.d4r import defaults, environment, loading
from ptxsplice.d4r.checks import review
from ptxsplice.d4r.review import KINDS, Concern
from ptxsplice.d4r.spec import Spec, mode_of
from ptxsplice.d4r.splice import splice
from ptxsplice.source import Fault, PtxspliceError, suggest
from ptxsplice.source.files import StrPath, protect_inputs, write_text
from ptxsplice.source.heap import collector_paused


@dataclass(frozen=True)
class Made:
    """The result of a d4r recipe."""

    text: str
    module: Path
    recipe: Path
    mode: str | None
    replaced: dict[str, int]  # instructions, by the function that they now call, or rz_round
    warnings: tuple[Concern, ...]
    notes: tuple[str, ...]  # what was not checked, or is not stored

    def to_json(self) -> dict[str, Any]:
        return {
            "module": str(self.module),
            "recipe": str(self.recipe),
            "mode": self.mode,
            "replaced": self.replaced,
            "warnings": [asdict(warning) for warning in self.warnings],
            "notes": list(self.notes),
        }


def make_ptx(
    kernel: str,
    output: StrPath | None = None,
    recipe: StrPath | None = None,
    *,
    ptx_dir: StrPath | None = None,
    strict: bool = False,
    allow: Collection[str] = (),
    block: Sequence[int] | None = None,
    grid: Sequence[int] | None = None,
) -> Made:
    """Apply a d4r recipe to a kernel, as the D4R_* environment variables say.

    `recipe` is a file or a folder of them; `ptx_dir` overrides D4R_DLSS_PTX_DIR. The launch's
    `block` and `grid` sharpen the checks. With `strict`, a warning is a Fault, unless `allow` has
    its kind.
    """
    allowed = {allow} if isinstance(allow, str) else set(allow)
    if unknown := sorted(allowed.difference(KINDS)):
        raise PtxspliceError(f"no check is named {unknown[0]!r}", hint=suggest(unknown[0], KINDS))
    with environment.modules_in(ptx_dir), collector_paused():
        spec, path = loading.load_spec(kernel, recipe)
        source = loading.find_module(kernel, spec.get("file", ""), path)
        if output is not None:
            protect_inputs(output, [path, source.name])
        whole = spec
        if mode_of(spec) == "cut_call" and "call" not in spec:
            whole = {**spec, "call": defaults.default_call(path)}
        result = splice(source, kernel, whole, functools.partial(_probe, kernel, spec, path))
        found = review(source, result, kernel, spec, str(output or "<output>"), block, grid)
    if strict and (failed := [each for each in found.concerns if each.kind not in allowed]):
        kinds = " ".join(f"--allow {kind}" for kind in dict.fromkeys(each.kind for each in failed))
        raise Fault(
            "\n".join([f"{path} fails its checks:", *map(str, failed)]),
            hint=f"nothing was written; with {kinds}, or without --strict, these are warnings",
        )
    if output is not None:
        write_text(output, result.text)
    warnings, notes = tuple(found.concerns), tuple(found.notes)
    return Made(
        result.text, Path(source.name), path, mode_of(spec), result.replaced, warnings, notes
    )


def _probe(kernel: str, spec: Spec, path: Path, registers: list[str]) -> str:
    if "debug_block" not in spec:
        return defaults.default_block(kernel, registers)
    text = loading.call_user(path, spec["debug_block"], registers)
    if not isinstance(text, str):
        raise PtxspliceError(f"debug_block of {path} gives {text!r:.80}", hint="return PTX text")
    return text
