"""Carrying out a recipe: derive each cut, build and link the callees, and check the result."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ptxsplice.analysis.phases import Phase
from ptxsplice.callee.build import callee_files
from ptxsplice.callee.supply import Call, supply
from ptxsplice.ir.model import Function, Instruction, Module
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.loading import Layer, load_recipe
from ptxsplice.recipe.model import Recipe, Rewrite
from ptxsplice.rewrite import cut, patterns
from ptxsplice.rewrite.abi import derive
from ptxsplice.rewrite.checks import checked
from ptxsplice.rewrite.edits import placed
from ptxsplice.rewrite.inlining import inlined
from ptxsplice.rewrite.interface import Abi
from ptxsplice.rewrite.region import Region, named_by
from ptxsplice.source import Edit, PtxspliceError, Span
from ptxsplice.source.files import StrPath, write_text


class Replacement(NamedTuple):
    """The original's code that one cut or rewrite takes away."""

    title: str
    instructions: Sequence[Instruction]
    spans: Sequence[Span]
    is_rewrite: bool = False
    outlined: bool = False
    drops: Sequence[str] = ()  # the kinds of duty that its replacement is meant to leave out


@dataclass(frozen=True)
class Spliced:
    """A module after its splice, and what was done to it."""

    original: Function
    module: Module
    abis: tuple[Abi, ...]  # one for each cut
    rewrites: tuple[Rewrite, ...]
    declared: tuple[str, ...]  # the functions that it calls and someone else must define
    edits: list[Edit]  # to the original's text
    inputs: tuple[Path, ...]  # the files that it was made from
    replacements: tuple[Replacement, ...] = ()

    @property
    def text(self) -> str:
        return self.module.text

    def save(self, path: StrPath) -> None:
        write_text(path, self.text, self.inputs)

    def in_place_of(self, replacement: Replacement) -> list[Instruction]:
        """The spliced function's instructions that stand where the replaced ones stood."""
        replaced = {(span.start, span.end) for span in replacement.spans}
        instructions = self.module.functions[self.original.name].body.instructions
        found = []
        for edit, start in placed(self.edits):
            if (edit.start, edit.end) in replaced:
                first, stop = (
                    bisect_left(instructions, offset, key=lambda each: each.start)
                    for offset in (start, start + len(edit.text))
                )
                found += instructions[first:stop]
        return found


def splice(layer: Layer, module: StrPath | Module | None = None) -> Spliced:
    """Do what a recipe says. `module` takes the place of the recipe's own.

    A HIP callee is only declared: `build` makes the bitcode that defines it.
    """
    recipe = load_recipe(layer)
    recipe, function, _ = open_kernel(recipe, module)
    return apply(recipe, function, interfaces(recipe, function), for_card=True)


def interfaces(recipe: Recipe, function: Function) -> list[Abi]:
    """The Abi of each of the recipe's cuts."""
    abis: list[Abi] = []
    for each in recipe.cuts:
        pointer = [f"param{recipe.window.pointer}"] if recipe.window and not each.outline else []
        abis.append(
            derive(
                function,
                each.region,
                outline=each.outline,
                inline=each.inline,
                name=each.function_name,
                returns=each.returns,
                dialect="zluda" if each.is_hip else recipe.dialect,
                withhold=each.withhold,
                provide=[*each.provide, *pointer],
                block=recipe.block,
                return_space=each.return_space or each.window,
                policy=recipe.policy,
                beside=abis,
            )
        )
        if each.digest not in (None, digest_of(abis[-1].region)):
            raise PtxspliceError(
                f"{each.region} is no longer the code that the recipe was made for",
                abis[-1].region.instructions[0].span,
                hint="find its lines in this version, or name the region by phases",
            )
    return abis


def digest_of(region: Region) -> str:
    """Of its instructions, without their spacing."""
    text = "".join("".join(each.span.text.split()) for each in region.instructions)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def apply(
    recipe: Recipe,
    function: Function,
    abis: Sequence[Abi],
    only: Sequence[Phase] | None = None,
    for_card: bool = False,
) -> Spliced:
    """Make the cuts that `interfaces` derived, and the recipe's rewrites.

    With `only`, where those phases are all cut, the rest of the kernel is left as it is. HIP
    callees are linked in for the CPU backend to run, or with `for_card` only declared.
    """
    made = [abi for abi in abis if only and set(only) & set(abi.phases)]
    rewrites: Sequence[Rewrite] = ()
    if not only or not set(only) <= {phase for abi in made for phase in abi.phases}:
        made, rewrites = list(abis), recipe.rewrites
    edits = cut.edits(function, made)
    calls = [call._replace(made=call.abi in made) for call in callees(recipe, abis)]
    in_hip = {abi.name for each, abi in zip(recipe.cuts, abis, strict=True) if each.is_hip}
    replacements = [
        Replacement(
            f"the cut {each.region}",
            abi.region.instructions,
            [abi.region.span],
            outlined=each.outline,
            drops=each.drops,
        )
        for each, abi in zip(recipe.cuts, abis, strict=True)
        if abi in made
    ]
    for each in rewrites:
        rewritten = patterns.rewrite(
            function,
            each.pattern,
            each.count,
            call=each.call,
            snippet=each.snippet,
            dialect=recipe.dialect,
            skip=abis,
            among=named_by(function, each.region, recipe.policy) if each.region else None,
        )
        edits += rewritten.edits
        spans = [match.span for match in rewritten.matches]
        title = f"the rewrite of {each.pattern}"
        replacements.append(
            Replacement(title, rewritten.matches, spans, is_rewrite=True, drops=each.drops)
        )
        if rewritten.prototype:
            calls.append(Call(rewritten.prototype, _source(recipe, each.callee)))
    read = [file for call in calls if call.source for file in callee_files(call.source)]
    if for_card:
        calls = [c._replace(source=None) if c.prototype.name in in_hip else c for c in calls]
    edits += supply(function, calls, [abi.name for abi in abis], recipe.window)
    inline = [abi.name for abi in made if abi.inline and not (for_card and abi.name in in_hip)]
    inline += (each.call for each in rewrites if each.inline and each.call)
    edits = inlined(function, edits, inline, [abi.name for abi in made if abi.outline])
    # What stands in for HIP code on the CPU never reaches ZLUDA.
    dialect = "ptx" if in_hip and not for_card else recipe.dialect
    return Spliced(
        original=function,
        module=checked(function, edits, dialect),
        abis=tuple(made),
        rewrites=tuple(rewrites),
        declared=tuple(call.prototype.name for call in calls if call.made and not call.source),
        edits=edits,
        inputs=(Path(function.module.source.name), *recipe.files, *read),
        replacements=tuple(replacements),
    )


def callees(recipe: Recipe, abis: Sequence[Abi]) -> Iterator[Call]:
    """The calls of those cuts that are not outlined."""
    for each, abi in zip(recipe.cuts, abis, strict=True):
        if not each.outline:
            yield Call(abi.prototype, _source(recipe, each.callee), abi, arch=each.arch)


def _source(recipe: Recipe, path: StrPath | None) -> Path | None:
    return None if path is None else recipe.resolve(path)
