"""Which grouping of mma into phases a recipe was written for.

Release 0.1.0 took two GEMMs that share an operand for one phase, as the policy `joined` still does.
Its recipes name no policy, so for such a kernel what else they say has to tell.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ptxsplice.analysis.phases import Phase, find_phases
from ptxsplice.ir.model import Function
from ptxsplice.recipe.model import Recipe
from ptxsplice.rewrite.region import resolve
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath, read_text

_Test = Callable[[str], bool]  # whether a policy fits


def settled(recipe: Recipe, function: Function, dump: StrPath | None = None) -> Recipe:
    """The recipe, with the policy `joined` if that is what it means by its phases."""
    if recipe.policy != "dataflow":
        return recipe
    if len(find_phases(function)) == len(find_phases(function, "joined")):
        return recipe
    for fits in _evidence(recipe, function, dump):
        if fits("dataflow") != fits("joined"):
            return recipe if fits("dataflow") else replace(recipe, policy="joined")
    ported = [cut.region for cut in recipe.cuts if not cut.outline]
    if all(
        _extent(function, each, "dataflow") == _extent(function, each, "joined") for each in ported
    ):
        return recipe
    print(
        f"note: the recipe does not say how many phases it expects, so GEMMs that share an operand "
        f"are one phase, as in release 0.1.0. Add phases={len(find_phases(function))} to number "
        'them as `ptxsplice phases` does, or policy="joined" to keep this',
        file=sys.stderr,
    )
    return replace(recipe, policy="joined")


def _evidence(recipe: Recipe, function: Function, dump: StrPath | None) -> Iterator[_Test]:
    """The surest first."""

    def shapes(policy: str) -> dict[str, object]:
        return {p.name: (p.m, p.n, p.k) for p in find_phases(function, policy)}

    yield lambda policy: recipe.phases in (None, len(shapes(policy)))
    yield lambda policy: all(shapes(policy).get(n) == tuple(s) for n, s in recipe.shapes.items())
    yield lambda policy: all(_extent(function, cut.region, policy) for cut in recipe.cuts)
    with contextlib.suppress(PtxspliceError):
        from ptxsplice.dump import archive  # cutting loads no NumPy otherwise

        sites = archive.load(dump or recipe.resolve(recipe.dump or "oracle.npz")).sites
        stored = {name: site.data.shape[-1] for name, site in sites.items()}
        yield lambda policy: _has_words(find_phases(function, policy), stored)
    probed = _probed_in_headers(recipe)
    yield lambda policy: _has_words(find_phases(function, policy), probed)


def _extent(function: Function, region: str, policy: str) -> range | None:
    try:
        found = resolve(function, region, policy)
    except PtxspliceError:
        return None
    return range(found.first, found.stop)


def _has_words(phases: Sequence[Phase], words: dict[str, int]) -> bool:
    own = {phase.name: sum(-(-r.bits // 32) for r in phase.accumulators) for phase in phases}
    return all(
        own.get(name) == count for name, count in words.items() if re.fullmatch(r"P\d+", name)
    )


def _probed_in_headers(recipe: Recipe) -> dict[str, int]:
    """The words of each phase that a header generated for one of the callees has a probe for."""
    words = {}
    for cut in recipe.cuts:
        folder = recipe.resolve(cut.callee).parent if cut.callee else recipe.resolve(".")
        if (header := folder / f"{cut.function_name}.h").is_file():
            for name, listed in re.findall(r"ptxsplice\.probe (P\d+) \{(.*?)\}", read_text(header)):
                words[name] = listed.count("%")
    return words
