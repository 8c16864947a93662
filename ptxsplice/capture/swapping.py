"""`swap`: run a program with other kernels in place of its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import cast
from weakref import WeakKeyDictionary

from ptxsplice.binary.demangle import short
from ptxsplice.capture import replacements
from ptxsplice.capture.checking import Check
from ptxsplice.capture.differences import EXACT
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.kernels import Finish, Kernel, LiveLaunch, Loaded
from ptxsplice.capture.looking import survived
from ptxsplice.capture.program import Outcome, Program, watch
from ptxsplice.capture.replacements import Replacement, Source
from ptxsplice.capture.reports import LaunchDifference, Misses, Swapped, summed
from ptxsplice.capture.selection import Launches, Selection
from ptxsplice.capture.usage import Usage
from ptxsplice.compare import Tolerance
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath


def swap_kernels(
    kernels: Source | Iterable[Source],
    command: Sequence[StrPath],
    *,
    check: bool = False,
    launches: Launches = "all",
    tolerance: Tolerance = EXACT,
    entry: str | None = None,
    original: StrPath | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    stdout: int | None = None,
) -> Swapped:
    """Run a program with the kernels of PTX modules or layers in place of their namesakes.

    With `check`, the original runs too at each of `launches`, on the same data, and their results
    are compared. `entry` takes one kernel of a module. `original` is the PTX that a module was
    made from, so that only this build of the kernel is replaced; a layer knows its own.
    """
    program, selection = Program(command, cwd, env, stdout), Selection((), launches)
    several = isinstance(kernels, Iterable) and not isinstance(kernels, (str, os.PathLike))
    sources = list(cast(Iterable[Source], kernels)) if several else [cast(Source, kernels)]
    if not sources:
        raise PtxspliceError("there is nothing to swap in", hint="name a PTX file or a layer")
    given = [replacements.read(each, entry, original) for each in sources]
    swapper = _Swapper(given, selection if check else None, tolerance)
    outcome = watch(program, swapper)
    swapper.note_several_builds(outcome)
    return Swapped(
        outcome.exit_code,
        summed(each for each in outcome.kernels if swapper.cares(each.name)),
        swapper.misses.listed(),
        (*outcome.problems, *swapper.remarks),
        swapper.shortfall(outcome),
        sum(each.replaced for each in outcome.kernels),
        len(swapper.checked),
        sum(swapper.checked),
        tuple(swapper.differences.values()),
    )


class _Swapper:
    def __init__(
        self, given: list[Replacement], checking: Selection | None, tolerance: Tolerance
    ) -> None:
        self._given, self._checking, self._tolerance = given, checking, tolerance
        _require_distinct(given)
        self._chosen: dict[Kernel, Replacement] = {}
        self._modules: WeakKeyDictionary[Driver, dict[object, int]] = WeakKeyDictionary()
        self._usages: dict[Kernel, list[Usage]] = {}
        self._refusals: list[str] = []
        self.remarks: list[str] = []
        self.misses = Misses()
        self.checked: list[bool] = []  # whether each was equal in every bit
        self.differences: dict[tuple[str, str], LaunchDifference] = {}

    def cares(self, name: str) -> bool:
        return any(name in each.entries for each in self._given)

    def met(self, driver: Driver, loaded: Loaded) -> None:
        name = loaded.kernel.name
        for replacement in (each for each in self._given if name in each.entries):

            def refuse(reason: str, replacement: Replacement = replacement) -> None:
                self._refusals.append(f"{replacement.name} cannot replace {short(name)}: {reason}")
                self._remark(f"{self._refusals[-1]}; the original runs")

            with replacement.lock, survived(refuse):
                if not replacement.is_for(loaded):
                    continue
                self._install(driver, loaded, replacement)
            return
        self._remark(
            f"a build of {short(name)} is not the replacement's original, and is left alone"
        )

    def _install(self, driver: Driver, loaded: Loaded, replacement: Replacement) -> None:
        kernel, module = loaded.kernel, replacement.module
        entry = replacement.entries[kernel.name]
        replacements.check_parameters(driver, loaded, entry)
        shared = replacements.shared_variables(driver, loaded, module)
        for name in replacements.other_initial_values(shared, kernel.ptx):
            self._remark(
                f"{name} is the program's, so its first value in {replacement.name} is unused"
            )
        # Kernels of one module stay together, with the variables that only they have.
        modules = self._modules.setdefault(driver, {})
        key = replacement, loaded.context, loaded.module, loaded.code
        if key not in modules:
            modules[key] = replacements.load(driver, loaded, module, loaded.fused)
        if self._checking and kernel not in self._usages:
            originals = [kernel.ptx.module.functions[kernel.name]] if kernel.ptx else []
            self._usages[kernel] = [Usage(each) for each in (*originals, entry)]
        loaded.replacement = replacements.stand_in(driver, loaded, modules[key])
        self._chosen[kernel] = replacement

    def next_wanted(self, loaded: Loaded, first: int) -> int | None:
        if (
            not (self._checking and loaded.replacement)
            or loaded.kernel.identity in self.differences
        ):
            return None
        return self._checking.next_launch(first)

    def before(self, driver: Driver, launch: LiveLaunch) -> Finish | None:
        kernel = launch.loaded.kernel
        if kernel.identity in self.differences:  # at an earlier node of the same graph
            return None
        check = Check(driver, launch, self._usages[kernel], self._tolerance)

        def finish() -> None:
            if difference := check.finish():
                self.differences.setdefault(kernel.identity, difference)
            self.checked.append(check.exact)

        return finish

    def missed(self, loaded: Loaded, number: int, reason: str) -> None:
        self.misses.add(loaded.kernel, number, reason)

    def note_several_builds(self, outcome: Outcome) -> None:
        replaced = [each.name for each in summed(outcome.kernels) if each.replaced]
        for name in sorted({name for name in replaced if replaced.count(name) > 1}):
            if any(each.original is None and name in each.entries for each in self._given):
                self._remark(
                    f"{replaced.count(name)} different builds of {short(name)} were all replaced; "
                    "to replace one, name its PTX with --original"
                )

    def shortfall(self, outcome: Outcome) -> str | None:
        if self._refusals:
            return self._refusals[0]
        launched = [each for each in outcome.kernels if each.launches]
        for replacement in self._given:
            if any(each.replaced and self._chosen.get(each) is replacement for each in launched):
                continue
            reason = outcome.why_no_launch
            if any(each.name in replacement.entries for each in launched):
                reason = "the program's own kernel ran each time"
            elif launched:
                name, names = next(iter(replacement.entries)), {each.name for each in launched}
                reason = f"the program has no kernel named {name}; {suggest(name, sorted(names))}"
            return f"{replacement.name} replaced no launch: {reason}"
        if kept := [
            each for each in launched if each in self._chosen and each.replaced < each.launches
        ]:
            return f"some launches of {short(kept[0].name)} ran the original after all"
        if self.misses.listed():
            return "some launches could not be checked"
        if self._checking and not self.checked:
            return f"no launch was checked: no kernel reached launch {self._checking.launches}"
        return None

    def _remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)
            print(f"ptxsplice: {text}", file=sys.stderr, flush=True)


def _require_distinct(given: list[Replacement]) -> None:
    """Two may have one name only if each knows which build it is for."""
    for at, first in enumerate(given):
        for second in given[at + 1 :]:
            both = first.entries.keys() & second.entries.keys()
            originals = [each.original and each.original.text for each in (first, second)]
            if both and (None in originals or originals[0] == originals[1]):
                raise PtxspliceError(
                    f"{first.name} and {second.name} both replace {short(min(both))}",
                    hint="give one of them",
                )
