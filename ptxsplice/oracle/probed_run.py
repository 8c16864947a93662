"""One function with probes in it, and the runs that fill them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import count

import numpy as np

from ptxsplice import ir
from ptxsplice.dump.layout import WARP
from ptxsplice.dump.model import Site
from ptxsplice.oracle.control import compared_memory
from ptxsplice.plan import Buffer, Launch, Plan
from ptxsplice.plan.device import Bytes
from ptxsplice.probes.buffer_reading import (
    Geometry,
    ProbeBuffer,
    Words,
    allow_undefined,
    visits_made,
)
from ptxsplice.probes.instrument import instrument
from ptxsplice.probes.sites import ProbeSite, reachable
from ptxsplice.session import Result, Session
from ptxsplice.source import Edit


def launches_of(plan: Plan, function: ir.Function) -> list[Launch]:
    """The launches that run a kernel, or that may call a function."""
    if function.is_entry:
        return [launch for launch in plan.launches if plan.entry(launch) is function]
    return [launch for launch in plan.launches if function in reachable(plan.entry(launch))]


class Probed:
    """One build. The buffer's layout is data, so other blocks or more visits need no other."""

    def __init__(
        self,
        plan: Plan,
        function: ir.Function,
        sites: Sequence[ProbeSite],
        blocks: tuple[int, ...],
        replayed: Mapping[str, Words],
        only_blocks: Sequence[int] | None = None,
        also: Sequence[Edit] = (),
    ) -> None:
        self._sites = sites
        # These three may change between runs.
        self.replayed = replayed
        self.variables: Mapping[str, Bytes] = {}  # values for those that `also` declares
        self.read: Callable[[Session], Result] = lambda run: run.result(*compared_memory(plan))
        self._only_blocks = only_blocks
        self.stores_undefined = False  # whether the kernel may, in the plan's own buffers
        self._launches = launches_of(plan, function)
        threads = max(math.prod(launch.block) for launch in self._launches)
        grid, *others = {launch.grid for launch in self._launches}
        self._geometry = Geometry(blocks, -(-threads // WARP), None if others else grid)
        self.module, self._variable = instrument(function, sites, threads, replayed, also)
        self._plan = plan.with_module(self.module)
        self._visits = {site.name: len(self._launches) for site in sites}
        for name in self._visits:
            if (words := replayed.get(name.partition(".")[0])) is not None:
                self._visits[name] = max(1, words.shape[2])
        self._buffer().admit()

    def record(
        self, backend: str, model: str | None, most_visits: int | None
    ) -> tuple[dict[str, Site], Result]:
        """Run with room for one visit a launch. That counts the visits too, so that where a site
        is in a loop, a second run has exactly the room that it needs."""
        if most_visits:
            self._visits = {name: min(n, most_visits) for name, n in self._visits.items()}
        sites, result = self._run(backend, model, most_visits, last=False)
        return (sites, result) if sites else self._run(backend, model, most_visits, last=True)

    def _buffer(self) -> ProbeBuffer:
        return ProbeBuffer(self._sites, self._geometry, self._visits)

    def _run(
        self, backend: str, model: str | None, most_visits: int | None, last: bool
    ) -> tuple[dict[str, Site], Result]:
        buffer = self._buffer()
        buffer.admit()
        taken = {memory.name for memory in self._plan.memories}
        name = next(name for n in count() if (name := f"probes{n or ''}") not in taken)
        plan = self._plan.with_buffer(Buffer(name, "u8", [buffer.size], probe=True))
        with Session(plan, backend=backend, model=model, blocks=self._only_blocks) as session:
            device, base = session.device, session.address(name)
            for own in self._plan.buffers if self.stores_undefined else ():
                allow_undefined(device, session.address(own.name))
            buffer.prepare(device, base, self.replayed)
            for own_variable, value in self.variables.items():
                device.write(device.variable_address(self.module, own_variable), value)
            variable = device.variable_address(self.module, self._variable)
            directory = buffer.directory(base)
            for index, launch in enumerate(plan.launches):
                # Another kernel may share a probed callee; a blank directory turns it off.
                device.write(variable, directory * np.uint8(launch in self._launches))
                session.launch(index)
            result, counts = self.read(session), buffer.counts(device, base)
            made = {site.name: visits_made(site, counts) for site in self._sites}
            wanted = {name: min(n, most_visits or n) for name, n in made.items()}
            if not last and any(n > self._visits[name] for name, n in wanted.items()):
                self._visits = wanted
                return {}, result
            return {s.name: buffer.collect(device, base, s, counts) for s in self._sites}, result
