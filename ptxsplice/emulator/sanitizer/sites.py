"""What the memory model says of each instruction that touches memory or orders it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxsplice.analysis.flow import flow
from ptxsplice.emulator.sanitizer.events import Scope
from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Function, Instruction, Register
from ptxsplice.source import Span

_SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER}
_ASYNC_PROXY = ("cp.async.bulk", "cp.reduce.async.bulk", "wgmma.mma_async")
_EXCHANGES = ("shfl", "vote", "redux", "match")
_MOST_STEPS = 256  # from a load to the store that it leads to
_LOADS = ("ld", "ldu", "ldmatrix", "wmma.load", "wgmma.mma_async")


@dataclass(frozen=True, eq=False)
class Site:
    number: int
    instruction: Instruction
    function: Function
    reads_map: bool = False  # a tensor copy has a second site, for its look at the map

    @property
    def module(self) -> int:
        """A number that differs between the modules of a program."""
        return hash(self.instruction.source.name) % (1 << 31)

    @cached_property
    def relaxed(self) -> bool:
        return self.instruction.operation.order == "relaxed"

    @property
    def name(self) -> str:
        return self.instruction.operation.name

    @property
    def line(self) -> int:
        return self.instruction.line

    @cached_property
    def is_mbarrier(self) -> bool:
        return self.name.startswith(("mbarrier", "cp.async.mbarrier"))

    @cached_property
    def strong(self) -> bool:
        """Whether it is atomic, volatile or has a memory order."""
        return self.instruction.operation.ordered

    @cached_property
    def scope(self) -> Scope:
        # Libraries arrive at a peer's mbarrier with the default scope, which is one block.
        if self.is_mbarrier:
            return Scope.DEVICE
        return _SCOPES.get(self.instruction.operation.scope or "", Scope.DEVICE)

    @cached_property
    def acquires(self) -> bool:
        return self.instruction.operation.order in ("acquire", "acq_rel")

    @cached_property
    def releases(self) -> bool:
        return self.instruction.operation.order in ("release", "acq_rel")

    @cached_property
    def observes(self) -> bool:
        """Whether the thread learns what it reads."""
        operation, facts = self.instruction.operation, flow(self.function)
        if not operation.atomic:
            return bool(operation.loads)
        results = facts.effects[self.instruction.index].writes
        return bool(results) and not facts.liveness.after(self.instruction.index).isdisjoint(
            results
        )

    @cached_property
    def passed_to(self) -> Instruction | None:
        """The next store, if what that stores depends on this load by way of a warp's exchange.

        Its warp cannot make that store before every lane has loaded.
        """
        facts, start = flow(self.function), self.instruction.index
        loaded, exchanged = set(facts.effects[start].writes), set[Register]()
        for index in range(start + 1, min(start + _MOST_STEPS, len(facts.effects))):
            reads, writes, operation = facts.effects[index]
            if operation.stores:
                return None if exchanged.isdisjoint(reads) else facts.instructions[index]
            exchanges = operation.name in _EXCHANGES and not loaded.isdisjoint(reads)
            for holders, gains in ((exchanged, exchanges), (loaded, False)):
                if gains or not holders.isdisjoint(reads):
                    holders.update(writes)
                elif facts.instructions[index].guard is None:
                    holders.difference_update(writes)
        return None

    @cached_property
    def volatile_data(self) -> bool:
        """Whether it is a volatile load of data: its value is stored before it is ever compared.

        Lanes that pass data so rely on running in step, which they have not done since sm_70.
        """
        if self.name != "ld" or self.instruction.operation.order != "volatile":
            return False
        facts, start = flow(self.function), self.instruction.index
        loaded = set(facts.effects[start].writes)
        for reads, writes, operation in facts.effects[start + 1 : start + _MOST_STEPS]:
            if not loaded.isdisjoint(reads):
                if operation.stores or operation.comparison:
                    return operation.name == "st"
                loaded.update(writes)
        return False

    @cached_property
    def collective(self) -> bool:
        return self.instruction.operation.collective is not None

    @cached_property
    def asynchronous(self) -> bool:
        return self.instruction.operation.asynchronous and not self.is_mbarrier

    @cached_property
    def async_proxy(self) -> bool:
        return self.name.startswith(_ASYNC_PROXY)

    @cached_property
    def read_only(self) -> bool:
        """Whether it reads through a cache that no store of the same launch updates."""
        return self.name == "ldu" or "nc" in self.instruction.operation.hints

    @cached_property
    def fills_registers(self) -> bool:
        """Whether all that it does with what it reads is to put it, or a product, in registers."""
        return self.name in _LOADS


class Sites(list[Site]):
    most_pending = 0  # groups that any wait of the program leaves in flight

    def add(self, instruction: Instruction, function: Function) -> Site:
        self.append(site := Site(len(self), instruction, function))
        if site.name.endswith("bulk.tensor"):
            self.append(Site(len(self), instruction, function, reads_map=True))
        return site

    def at(self, span: Span) -> Site:
        """Once all are there."""
        return self._by_span[span]

    @cached_property
    def _by_span(self) -> dict[Span, Site]:
        return {site.instruction.span: site for site in self}

    @cached_property
    def _columns(self) -> dict[str, Array]:
        return {}

    def column(self, attribute: str) -> Array:
        """One attribute of all sites, once all are there."""
        if attribute not in self._columns:
            self._columns[attribute] = np.array([getattr(site, attribute) for site in self])
        return self._columns[attribute]
