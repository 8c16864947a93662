"""`swap --check`: the original runs first, memory is put back, and then the replacement runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ptxsplice.capture import naming, replacements, snapshot
from ptxsplice.capture.differences import Mismatch, mismatch
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.kernels import LiveLaunch
from ptxsplice.capture.pictures import Picture
from ptxsplice.capture.reports import LaunchDifference
from ptxsplice.capture.snapshot import Snapshot, Stretch
from ptxsplice.capture.usage import Usage
from ptxsplice.compare import Tolerance
from ptxsplice.numerics import formats
from ptxsplice.plan import elements
from ptxsplice.plan.device import Bytes
from ptxsplice.plan.memory import IMAGE_ELEMENTS
from ptxsplice.source import PtxspliceError
from ptxsplice.toolchain import ptxas

State = Sequence[Bytes]

_CAUSES = {
    None: "",
    "unrepeatable": "; but two runs of the original differ too",
    "fusion": "; only ptxas's fusion of `mul` and `add` explains it: without that they are equal",
}


class Check:
    """One launch. `usages` are the original's, if it has PTX, and then the replacement's."""

    def __init__(
        self, driver: Driver, launch: LiveLaunch, usages: Sequence[Usage], tolerance: Tolerance
    ) -> None:
        self._driver, self._launch, self._usages = driver, launch, usages
        self._tolerance = tolerance
        self._snapshot: Snapshot = snapshot.take(driver, launch, usages, for_a_plan=False)
        if left_out := self._snapshot.left_out:  # it could not be put back
            raise snapshot.too_large(left_out + sum(e.before.size for e in self._snapshot.writable))
        self._before = [each.before for each in self._snapshot.writable]
        self._expected = self._trial(launch.loaded.function)
        self.exact = True

    def finish(self) -> LaunchDifference | None:
        """The replacement has been launched. Its results are the ones that the program gets."""
        driver, launch = self._driver, self._launch
        where = launch.loaded.kernel.name, launch.number
        if status := driver.status("cuCtxSynchronize"):
            message = f"the replacement fails with {driver.error_name(status)}"
            return LaunchDifference(*where, message, None, None, None)
        found = self._snapshot.state(driver)
        self.exact = _same(self._expected, found)
        if self.exact or not (mismatches := list(self._mismatches(found))):
            return None
        first, *others = mismatches
        message = first.describe("from the original", "from the replacement")
        message += f"; also in {', '.join(each.name for each in others)}" * bool(others)
        if not (self._tolerance.exact or formats.is_float(first.type)):
            message += f"; no tolerance applies, since {first.name} is not known to hold floats"
        self._snapshot.restore(driver, found, self._before)
        cause = None
        try:
            with contextlib.suppress(PtxspliceError):  # the difference stands without its cause
                cause = self._cause()
        finally:
            self._snapshot.restore(driver, self._before, found)
        return LaunchDifference(*where, message + _CAUSES[cause], first.name, first.first, cause)

    def _trial(self, function: int) -> State:
        """What a function leaves. Afterwards memory is as it was before, whatever happens."""
        self._launch.run(self._driver, function)
        try:
            left = self._snapshot.state(self._driver)
            self._snapshot.restore(self._driver, left, self._before)
        except Exception:
            self._snapshot.rewrite(self._driver)
            raise
        return left

    def _cause(self) -> str | None:
        driver, loaded = self._driver, self._launch.loaded
        if not all(_same(self._expected, self._trial(loaded.function)) for _ in range(2)):
            return "unrepeatable"
        if len(self._usages) < 2 or not ptxas.available():
            return None
        modules = [replacements.load(driver, loaded, u.entry.module, False) for u in self._usages]
        unfused = [self._trial(replacements.stand_in(driver, loaded, each)) for each in modules]
        return "fusion" if _same(*unfused) else None

    def _mismatches(self, found: State) -> Iterator[Mismatch]:
        names = {each: name for name, each in self._snapshot.variables.items()}
        types = {each.name: each.type for usage in self._usages for each in usage.variables}
        for each, expected, data in zip(
            self._snapshot.writable, self._expected, found, strict=True
        ):
            if isinstance(each, Picture):
                parts = [("surface", IMAGE_ELEMENTS[each.layout.format], slice(None))]
            elif each in names:
                type = elements.ALIASES.get(types[names[each]], types[names[each]])
                parts = [(names[each], type if type in elements.STORAGE else "u8", slice(None))]
            else:
                parts = list(self._by_pointer(each))
            for name, type, part in parts:
                if difference := mismatch(name, type, expected[part], data[part], self._tolerance):
                    yield difference

    def _by_pointer(self, pool: Stretch) -> Iterator[tuple[str, str, slice]]:
        """Each byte goes by the nearest pointer at or before it."""
        usage, ptx = self._usages[0], self._launch.loaded.kernel.ptx
        declared = naming.declarations(usage.entry, ptx.file if ptx else None)
        roots = naming.roots(self._snapshot, declared, usage)
        starts = {pool.span.start: naming.Root(0, f"the memory at {pool.span.start:#x}", None)}
        starts |= {each.address: each for each in reversed(roots) if each.address in pool.span}
        offsets = [address - pool.span.start for address in sorted(starts)]
        for start, stop in zip(offsets, [*offsets[1:], len(pool.span)], strict=True):
            root = starts[pool.span.start + start]
            yield root.name, root.type or "u8", slice(start, stop)


def _same(first: State, second: State) -> bool:
    return all(a is b or (a == b).all() for a, b in zip(first, second, strict=True))
