"""Memory is charged before it is taken. The host and each device are separate domains."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ptxsplice.plan.arena import require_unique, round_up
from ptxsplice.plan.demands import Demand, Refusal
from ptxsplice.plan.model import Plan
from ptxsplice.plan.targets import Target
from ptxsplice.plan.values import ADDRESS_SPACE
from ptxsplice.source import PtxspliceError

HOST = "host"


class Charge(NamedTuple):
    name: str
    size: int
    charged: int  # rounded up to the domain's page


@dataclass
class Domain:
    """One pool of memory, which lends nothing to another. A capacity of None is not known."""

    name: str
    capacity: int | None
    page: int
    charges: dict[str, Charge] = field(default_factory=dict)

    def charge(self, name: str, size: int) -> None:
        if name in self.charges:
            raise PtxspliceError(f"duplicate name: {name} is charged twice", hint="rename one")
        if size <= 0:
            raise PtxspliceError(f"{name} has zero size", hint="give it at least one byte")
        if (charged := round_up(size, self.page)) >= ADDRESS_SPACE:
            raise PtxspliceError(
                f"{name} overflows 64 bits once it is rounded to pages", hint="make it smaller"
            )
        self.charges[name] = Charge(name, size, charged)

    @property
    def total(self) -> int:
        return sum(charge.charged for charge in self.charges.values())

    def require_fit(self, owner: str) -> None:
        if self.capacity is not None and self.total > self.capacity:
            demand: Demand = "host_memory" if self.name == HOST else "device_memory"
            largest = max(self.charges.values(), key=lambda charge: charge.charged)
            raise Refusal(
                demand,
                f"{self.total:,} bytes of memory are needed on {self.name}, in pages of "
                f"{self.page:,}; {owner} has {self.capacity:,}",
                hint=f"the largest charge is {largest.name}, {largest.charged:,} bytes",
            )


def allocations(plan: Plan) -> Iterator[tuple[str, int]]:
    """What a plan takes on its device. Residents and aliases are in their buffer's charge."""
    yield from ((memory.name, memory.size) for memory in (*plan.buffers, *plan.images))
    variables = [each for module in plan.linked.modules for each in module.variables.values()]
    if size := sum(variable.size for variable in variables if variable.space == "global"):
        yield "(module variables)", size


def host_copies(plan: Plan) -> Iterator[tuple[str, int]]:
    """Inputs pass through the host one at a time; all that is read back is held together."""
    if staging := max((m.size for m in plan.memories if m.initialised), default=0):
        yield "(staging)", staging
    read_back = [*(m for m in plan.memories if m.output or m.probe)]
    read_back += map(plan.variable, plan.output_variables)
    yield from ((f"{memory.name} (read back)", memory.size) for memory in read_back)


def account(plans: Sequence[Plan], targets: Sequence[Target]) -> list[Domain]:
    """The domains of plans that are resident together, each on its target; the host's is last."""
    require_unique((os.path.realpath(plan.path) for plan in plans if plan.path), "plans")
    known = [target.host_memory for target in targets if target.host_memory is not None]
    host = Domain(HOST, min(known, default=None), targets[0].host_page)
    devices: dict[int, Domain] = {}
    for number, (plan, target) in enumerate(zip(plans, targets, strict=True), 1):
        fresh = Domain(f"device {plan.device}", target.memory, target.page)
        device = devices.setdefault(plan.device, fresh)
        prefix = f"{plan.path or f'plan {number}'}: " if len(plans) > 1 else ""
        for domain, charges in ((device, allocations(plan)), (host, host_copies(plan))):
            for name, size in charges:
                domain.charge(prefix + name, size)
    return [*(devices[number] for number in sorted(devices)), host]


def host_memory() -> int | None:
    """This machine's memory, or its container's share of it; None where it cannot be told."""
    sizes = []
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(ValueError, OSError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes, default=None)
