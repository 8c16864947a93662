"""`cut`: one splice with no recipe behind it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from os import PathLike
from pathlib import Path

from ptxsplice.callee.build import callee_files
from ptxsplice.callee.supply import Call, supply
from ptxsplice.ir import Module, open_function
from ptxsplice.recipe.model import callee_name
from ptxsplice.recipe.splicing import Spliced
from ptxsplice.rewrite import checks
from ptxsplice.rewrite import cut as calls
from ptxsplice.rewrite.abi import derive
from ptxsplice.rewrite.inlining import inlined
from ptxsplice.rewrite.interface import Abi
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath
from ptxsplice.toolchain.hip import is_hip


def cut(
    module: StrPath | Module,
    *regions: str,
    outline: bool = False,
    inline: bool = False,
    callee: StrPath | Sequence[StrPath] = (),
    extern: str | Sequence[str] = (),
    name: str | Sequence[str] = (),
    entry: str | None = None,
    returns: str | None = None,
    dialect: str = "ptx",
    withhold: Sequence[str] = (),
    provide: Sequence[str] = (),
    block: Sequence[int] | None = None,
    return_space: str | None = None,
    window: str | None = None,  # another name for `return_space`
    policy: str = "dataflow",
    max_registers: int | None = None,
    arch: str | None = None,
) -> Spliced:
    """Replace each region with a call: to its own code (`outline`), to the function in a CUDA, HIP
    or PTX file (`callee`), or to one that is only declared (`extern`). Give one callee, extern or
    name for each region. With `inline`, the callee's code takes the place of the call. A HIP
    callee is compiled for the card `arch`, and the result then runs only on the CPU."""
    callees = [Path(p) for p in ([callee] if isinstance(callee, (str, PathLike)) else callee)]
    externs, names = ([x] if isinstance(x, str) else list(x) for x in (extern, name))
    if outline + bool(callees) + bool(externs) != 1 or not regions:
        raise PtxspliceError(
            "a cut needs a region and exactly one kind of replacement",
            hint="give --region and one of --outline, --callee SOURCE and --extern NAME",
        )
    if inline and externs:
        raise PtxspliceError(
            f"{externs[0]} is only declared, so it cannot be inlined", hint="give it with --callee"
        )
    for option, given in (("callee", callees), ("extern", externs), ("name", names)):
        if given and len(given) != len(regions):
            raise PtxspliceError(
                f"{len(regions)} regions, but {len(given)} of --{option}",
                hint=f"give one --{option} for each --region, in the same order",
            )
    function = open_function(module, entry)
    chosen = externs or names or [callee_name(path) for path in callees]
    for_amd = any(map(is_hip, callees))
    abis: list[Abi] = []
    for region, called in zip_longest(regions, chosen):
        abis.append(
            derive(
                function,
                region,
                outline=outline,
                inline=inline,
                name=called,
                returns=returns,
                dialect="zluda" if for_amd else dialect,
                withhold=withhold,
                provide=provide,
                block=block,
                return_space=return_space or window,
                policy=policy,
                beside=abis,
            )
        )
    edits = calls.edits(function, abis)
    if max_registers is not None:
        edits.append(calls.register_limit(function, max_registers))
    inputs = [Path(function.module.source.name)]
    if not outline:
        wanted = [
            Call(abi.prototype, path, abi, arch=arch) for abi, path in zip_longest(abis, callees)
        ]
        edits += supply(function, wanted)
        inputs += (file for path in callees for file in callee_files(path))
    called = [abi.name for abi in abis]
    edits = inlined(function, edits, called * inline, called * outline)
    spliced = checks.checked(function, edits, "ptx" if for_amd else dialect)
    return Spliced(function, spliced, tuple(abis), (), tuple(externs), edits, tuple(inputs))
