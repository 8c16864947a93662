"""Finds what would mend a race: the least that must be supposed for its accesses to be ordered."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator.sanitizer.causality import Causality
from ptxsplice.emulator.sanitizer.clocks import Assumed
from ptxsplice.emulator.sanitizer.hazards import Cause, Hazards, Judge

_EVERYTHING = Assumed(*[True] * len(Assumed._fields))


def mendings(samples: Hazards, judge: Judge, causality: Causality) -> list[Assumed | None]:
    """For each, None where no flag or mbarrier comes near to ordering it."""

    def mended(rows: list[int], assumed: Assumed) -> list[bool]:
        causes = judge.causes_assuming(samples.take(np.array(rows)), causality, assumed)
        return [bool(cause != Cause.UNORDERED) for cause in causes]

    found: dict[int, Assumed] = {}
    rows = np.flatnonzero(samples.cause == Cause.UNORDERED).tolist()
    if rows and causality.has_releases:
        found = {
            r: _EVERYTHING for r, ok in zip(rows, mended(rows, _EVERYTHING), strict=True) if ok
        }
    # Take back each supposition that the others can do without, the rarer mistakes first.
    for name in ("barrier_after", "barrier_before", "release", "acquire", "wide_scopes"):
        for assumed in set(found.values()):
            rows = [row for row, held in found.items() if held == assumed]
            fewer = assumed._replace(**{name: False})
            found |= {r: fewer for r, ok in zip(rows, mended(rows, fewer), strict=True) if ok}
    return [found.get(row) for row in range(len(samples.cause))]
