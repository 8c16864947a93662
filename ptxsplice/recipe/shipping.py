"""Builds HIP source for the card, as it was compiled for verifying."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ptxsplice.callee import supply
from ptxsplice.callee.build import callee_files, hip_unit
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.loading import Layer, load_recipe
from ptxsplice.recipe.splicing import apply, callees, interfaces
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath, whole_file
from ptxsplice.toolchain import hip


def build(
    source: Layer, output: StrPath, *, arch: str | None = None, defines: Sequence[str] = ()
) -> list[Path]:
    """For a layer: its spliced PTX and each HIP callee's bitcode, in the folder `output`. For a
    `.hip` file: a code object with its kernels, or bitcode if `output` ends in `.bc`."""
    if isinstance(source, (str, Path)) and hip.is_hip(Path(source)):
        return [_standalone(Path(source), Path(output), arch, defines)]
    if arch is not None:
        raise PtxspliceError(
            "a layer is built for the card that it was verified for",
            hint="set arch= in the recipe's cuts, and verify again",
        )
    return _layer(source, Path(output), defines)


def _standalone(source: Path, output: Path, arch: str | None, defines: Sequence[str]) -> Path:
    unit = replace(hip_unit(source, arch, ()), defines=defines)
    data = unit.bitcode() if output.suffix == ".bc" else unit.code_object()
    _write(output, data, callee_files(source))
    return output


def _layer(layer: Layer, folder: Path, defines: Sequence[str]) -> list[Path]:
    recipe, function, _ = open_kernel(load_recipe(layer))
    abis = interfaces(recipe, function)
    built: dict[Path, bytes] = {}
    for source, calls in supply.by_source(callees(recipe, abis)).items():
        if hip.is_hip(source):
            unit = hip_unit(source, supply.arch_of(calls), supply.headers(calls, recipe.window))
            built[folder / f"{calls[0].prototype.name}.bc"] = replace(
                unit, defines=defines
            ).bitcode()
    if not built:
        raise PtxspliceError(
            "the recipe has no HIP callee, so there is nothing to build for an AMD card",
            hint='give a cut callee="f.hip" and an arch; `verify --no-run -o` writes spliced PTX',
        )
    spliced = apply(recipe, function, abis, for_card=True)
    built[folder / "spliced.ptx"] = spliced.text.encode()
    for path, data in built.items():
        _write(path, data, spliced.inputs)
    return list(built)


def _write(path: Path, data: bytes, inputs: Sequence[Path]) -> None:
    with whole_file(path, inputs) as file:
        file.write(data)
