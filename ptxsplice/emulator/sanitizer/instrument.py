"""Wraps the instructions of a program that is to be traced. An ordinary run has none of this."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ptxsplice.analysis.flow import flow
from ptxsplice.emulator import values
from ptxsplice.emulator.decoder import Decoder, flattened, literal
from ptxsplice.emulator.findings import Finding, report
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.sanitizer import events, nonfinite
from ptxsplice.emulator.sanitizer.batches import TracedBatch
from ptxsplice.emulator.sanitizer.events import Channel, Scope
from ptxsplice.emulator.sanitizer.sites import Site, Sites
from ptxsplice.emulator.steps import Action, Aligned, Control, Exchange, Run
from ptxsplice.emulator.values import NONE, Array, Value, as_mask, uniform
from ptxsplice.ir.model import Function, Instruction, Register, Vector
from ptxsplice.isa import Operation

_Hook = Callable[[TracedBatch, Array], None]  # of a batch, and the lanes that run an instruction
_SHARED_WITH_OTHERS = {"global", "shared", "generic"}
_SKIPPABLE = ("ld", "ldu", "st", "atom", "red", "cp.async")  # in the lanes with a bad address
_BAD_ADDRESSES = ("out_of_bounds", "misaligned")
_WHOLE_WARP = uniform(0xFFFFFFFF, np.uint32)
# The groups that each commit or wait is about, and what a wait then ends.
_GROUPS = {
    "cp.async": (Channel.COPY,),
    "cp.async.bulk": (Channel.BULK_READ, Channel.BULK_WRITE),
    "wgmma": (Channel.PRODUCT,),
}


class Instrumenter:
    def __init__(self, nonfinite: bool = False) -> None:
        self.sites = Sites()
        self._nonfinite = nonfinite
        self._fragments: dict[Function, set[Register]] = {}

    def __call__(self, instruction: Instruction, action: Action, decoder: Decoder) -> Action:
        operation, function = instruction.operation, decoder.code.function
        before = [self._register_check(instruction, function)]
        if operation.pure and not (before[0] or self._nonfinite):
            return action
        after: list[_Hook | None] = []
        spaces = {*operation.loads, *operation.stores}
        if operation.sync or operation.flow in ("exit", "return") or spaces & _SHARED_WITH_OTHERS:
            site = self.sites.add(instruction, function)
            before = [_entering(site), self._ordering(instruction), *before]
        if operation.name == "tensormap.cp_fenceproxy":  # the whole warp makes its copy
            before.append(_meet_in_warp)
            after.append(_meet_in_warp)

        def wrapped(run: Run) -> Run:
            if operation.name in _SKIPPABLE and spaces & _SHARED_WITH_OTHERS:
                run = _surviving(run, instruction, decoder)
            if self._nonfinite:
                run = nonfinite.watched(instruction, run, decoder)
            return _hooked(run, list(filter(None, before)), list(filter(None, after)))

        if isinstance(action, Exchange):
            return _exchange(action, list(filter(None, before)), operation.sync == "warp")
        if isinstance(action, Control):
            return _control(action, list(filter(None, before)))
        return Aligned(wrapped(action.run)) if isinstance(action, Aligned) else wrapped(action)

    @property
    def watches_registers(self) -> bool:
        return self._nonfinite or any(self._fragments.values())

    def _ordering(self, instruction: Instruction) -> _Hook | None:
        operation = instruction.operation
        if operation.name in ("fence", "membar"):
            return _fence(operation)
        if operation.name == "wgmma.fence":
            return lambda batch, lanes: batch.accumulators.fence(lanes)
        if operation.sync == "barrier" and "barrier" in instruction.named:
            return lambda batch, lanes: batch.arrivals.add(
                instruction, lanes, batch.barriers.coming
            )
        family = operation.name.rpartition(".")[0]
        if operation.sync == "commit" and family in _GROUPS:
            return lambda batch, lanes: batch.commit(_GROUPS[family][0], lanes)
        if operation.sync == "wait" and family in _GROUPS:
            channels = _GROUPS[family][: 1 if "read" in operation.flags else 2]
            if "pending" not in instruction.named:
                return lambda batch, lanes: batch.wait(channels, lanes, None)
            pending = literal(instruction.named["pending"])
            self.sites.most_pending = max(self.sites.most_pending, pending)
            return lambda batch, lanes: batch.wait(channels, lanes, pending)
        return None

    def _register_check(self, instruction: Instruction, function: Function) -> _Hook | None:
        if function not in self._fragments:
            self._fragments[function] = _fragments(function)
        if not (watched := self._fragments[function]):
            return None
        if instruction.operation.name == "wgmma.mma_async":
            results, factors = _wgmma_registers(instruction)
            return lambda batch, lanes: batch.multiply(instruction, results, factors, lanes)
        effects = flow(function).effects[instruction.index]
        reads, writes = ([r for r in side if r in watched] for side in effects[:2])
        if not reads and not writes:
            return None
        if instruction.operation.name == "mov":
            return lambda batch, lanes: batch.accumulators.move(instruction, reads, writes, lanes)
        return lambda batch, lanes: batch.accumulators.access(instruction, reads, writes, lanes)


def _traced(group: Group) -> TracedBatch:
    assert isinstance(group.batch, TracedBatch)
    return group.batch


def _entering(site: Site) -> _Hook:
    return lambda batch, lanes: batch.trace.enter(site)


def _hooked(run: Run, before: Sequence[_Hook], after: Sequence[_Hook]) -> Run:
    def run_hooked(group: Group) -> None:
        batch = _traced(group)
        for hook in before:
            hook(batch, group.mask)
        run(group)
        for hook in after:
            hook(batch, group.mask)

    return run_hooked if before or after else run


def _control(action: Control, before: Sequence[_Hook]) -> Control:
    def run(group: Group) -> list[Group]:
        for hook in before:
            hook(_traced(group), group.lanes)
        return action.run(group)

    return Control(run) if before else action


def _exchange(action: Exchange, before: Sequence[_Hook], is_barrier: bool) -> Exchange:
    def compute(group: Group, members: Array, sources: Sequence[Value]) -> Sequence[Value]:
        batch = _traced(group)
        for hook in before:
            hook(batch, group.mask)
        if is_barrier:
            batch.trace.sync(events.WarpMeet, group.mask, members)
        return action.compute(group, members, sources)

    return action._replace(compute=compute) if before else action


def _meet_in_warp(batch: TracedBatch, lanes: Array) -> None:
    batch.trace.sync(events.WarpMeet, lanes, _WHOLE_WARP)


def _fence(operation: Operation) -> _Hook | None:
    flags = operation.flags
    if "mbarrier_init" in flags or "alias" in flags:
        return None  # an init needs no release here, and no address has an alias
    if "proxy" not in flags:
        scope = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER}.get(operation.scope or "")
        reach = Scope.DEVICE if scope is None else scope
        sides = operation.order != "release", operation.order != "acquire"
        return lambda batch, lanes: batch.trace.sync(events.Fence, lanes, reach, *sides)
    if "tensormap::generic" in flags:
        channels = [Channel.FENCED_MAP] if operation.order == "acquire" else []
    else:
        by_space = {"shared": [Channel.FENCED_SHARED], "global": [Channel.FENCED_GLOBAL]}
        channels = by_space.get(operation.space, [Channel.FENCED_SHARED, Channel.FENCED_GLOBAL])

    def fence(batch: TracedBatch, lanes: Array) -> None:
        for channel in channels:
            batch.trace.sync(events.ProxyFence, lanes, channel)

    return fence


def _surviving(run: Run, instruction: Instruction, decoder: Decoder) -> Run:
    """An access that reports the lanes with a bad address, and goes on without them."""
    results = flow(decoder.code.function).effects[instruction.index].writes
    if any(register.type == "b128" for register in results):
        return run

    def run_surviving(group: Group) -> None:
        mask = group.mask
        while group.mask is not NONE:
            try:
                run(group)
                break
            except Finding as finding:
                if not finding.kind.startswith(_BAD_ADDRESSES):
                    raise
                report(finding)
                group.mask = as_mask(group.mask & ~finding.lanes)
        else:
            for register in results:
                group.registers[register] = values.bits_of(group.registers[register])
        group.mask = mask

    return run_surviving


def _wgmma_registers(instruction: Instruction) -> tuple[list[Register], list[Register]]:
    """Its accumulators, and its fragment of A if that is in registers."""
    results, a = instruction.operands[:2]
    sides = flattened([results]), flattened([a]) if isinstance(a, Vector) else []
    first, second = ([item for item in side if isinstance(item, Register)] for side in sides)
    return first, second


def _fragments(function: Function) -> set[Register]:
    """The registers of a function's wgmma, and those that they are moved to or from."""
    facts, found = flow(function), set[Register]()
    moved: dict[Register, list[Register]] = {}
    for instruction, (reads, writes, operation) in zip(
        facts.instructions, facts.effects, strict=True
    ):
        if operation.name == "wgmma.mma_async":
            found.update(*_wgmma_registers(instruction))
        elif operation.name == "mov":
            for register in writes:
                moved.setdefault(register, []).extend(reads)
            for register in reads:
                moved.setdefault(register, []).extend(writes)
    work = list(found)
    while work:
        news = set(moved.get(work.pop(), ())) - found
        found |= news
        work += news
    return found
