"""The original kernel, run again and again from a port's results."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import find_phases, op_of
from ptxsplice.dump import Dump, Site
from ptxsplice.ir.model import Function, Immediate
from ptxsplice.numerics.formats import Array
from ptxsplice.oracle.probed_run import Probed, launches_of
from ptxsplice.plan import Plan
from ptxsplice.probes.buffer_reading import Words
from ptxsplice.probes.points import Point
from ptxsplice.probes.sites import ProbeSite, Sites
from ptxsplice.rounding.jitter import Jitter
from ptxsplice.session import Result, Session
from ptxsplice.source import Fault, Unsupported

Reader = Callable[[Session], Mapping[str, Array]]  # of the memory that is judged


class Replays:
    """Each probe stores the original's result and then puts the port's in its place.

    So every phase of the original starts from what the same phase of the port started from. The
    port itself runs only once, as it will ship. `replayed` names the phases whose results are taken
    over; of those in `copied`, the port went on with other values than it gave its probe.
    """

    def __init__(
        self,
        plan: Plan,
        original: Function,
        policy: str,
        port: Dump,
        replayed: Collection[str],
        copied: Collection[str],
        read: Reader,
    ) -> None:
        phases = find_phases(original, policy)
        # The products of a phase's longest sum.
        self.depths = {
            phase.name: max(sum(op_of(mma).k for mma in chain.mma) for chain in phase.chains)
            for phase in phases
        }
        self._jitter = Jitter(
            original, {m for p in phases if p.name not in replayed for m in p.mma}
        )
        self.unreplayed = [phase.name for phase in phases if phase.name not in replayed]
        self._port, self._copied = port, copied
        self._given = {name: port.sites[name].data for name in replayed}
        found = Sites(original, policy) if port.sites else None
        sites = [site for name in port.sites if found for site in _with_operands(found, name)]
        blocks = max(math.prod(launch.grid) for launch in launches_of(plan, original))
        self._build = Probed(
            plan, original, sites, tuple(range(blocks)), self._given, also=self._jitter.edits
        )
        self._build.read = lambda session: Result(read(session), session.evidence())
        self.exact = self._run(0, 0)
        self.disturbed: list[Dump] = []
        self.pairs = 0

    def extend(self, pairs: int) -> None:
        """Have so many pairs of disturbed runs. The two of a pair move in opposite ways."""
        for seed in range(self.pairs, pairs):
            for sign in 1, -1:
                try:
                    self.disturbed.append(_sharing(self._run(seed, sign), self.exact))
                except Fault:
                    continue  # an address came from a float; the bounds are tighter without it
        self.pairs = max(self.pairs, pairs)

    def inherits(self, site: str) -> bool:
        """Whether the rounding of a phase that is not replayed may reach a site or an output."""
        order = list(self.depths)
        earlier = order[: order.index(site)] if site in order else order
        return any(name in self.unreplayed for name in earlier)

    def _run(self, seed: int, sign: int) -> Dump:
        self._build.variables = {self._jitter.variable: Jitter.factors(seed, sign)}
        self._build.replayed = self._given | {
            name: _nudged(self._port.sites[name], seed, sign) for name in self._copied if sign
        }
        sites, result = self._build.record("cpu", self._port.model, None)
        outputs = {name: Site(result[name], own.layout) for name, own in self._port.outputs.items()}
        return Dump(sites, outputs, {"replay": "the spliced kernel"})


def _with_operands(sites: Sites, phase: str) -> list[ProbeSite]:
    for operands in "ABC", "C":
        try:
            return sites.choose([phase], operands, one_by_one=True)
        except Unsupported:
            continue
    return sites.choose([phase], one_by_one=True)


def _nudged(site: Site, seed: int, sign: int) -> Words:
    """f16 results, each a step up or down: the port may have kept them in f32."""
    if site.layout.type != "f16":
        return site.data
    halves = site.data.view(np.float16)
    towards = sign * np.random.default_rng(seed).choice([-np.inf, np.inf], halves.shape)
    with np.errstate(all="ignore"):
        moved = np.nextafter(halves, towards.astype(np.float16))
    return np.where(np.isfinite(moved) & np.isfinite(halves), moved, halves).view(np.uint32)


def _sharing(run: Dump, exact: Dump) -> Dump:
    """Most sites do not move. Those keep no copy, and are known by being the same object."""

    def shared(own: dict[str, Site], base: dict[str, Site]) -> dict[str, Site]:
        return {name: base[name] if _same(site, base[name]) else site for name, site in own.items()}

    return replace(
        run, sites=shared(run.sites, exact.sites), outputs=shared(run.outputs, exact.outputs)
    )


def _same(site: Site, base: Site) -> bool:
    """A run that took another path says nothing about this one's rounding."""
    same_path = site.data.shape == base.data.shape and np.array_equal(site.mask, base.mask)
    return not same_path or site.data.tobytes() == base.data.tobytes()


def copied_phases(sites: Sequence[ProbeSite]) -> list[str]:
    """The phases whose probe is given values that the port does not go on to use."""
    return [
        site.name
        for site in sites
        if any(_is_dead_end(point) for part in site.parts for point in part.points)
    ]


def _is_dead_end(point: Point) -> bool:
    facts = flow(point.function)
    if not point.function.module.text.startswith("//", point.offset):
        return False  # the original's own mma, not a marker
    index = bisect.bisect_left(facts.instructions, point.offset, key=lambda each: each.start)
    values = (read.value for read in point.reads)
    held = {value.name: value.declaration for value in values if not isinstance(value, Immediate)}
    own = [r for r in facts.body.registers if r.name in held and r.declaration is held[r.name]]
    return index == len(facts.instructions) or not facts.liveness.any_before(index, own)
