"""Barriers that are objects in shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.barriers import Mbarrier
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers
from ptxsplice.emulator.findings import Finding
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.memory.arrivals import Arrival
from ptxsplice.emulator.ops import copies
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import NONE, Array, any_lane, as_mask
from ptxsplice.ir.model import Immediate, Instruction, Operand, Pair
from ptxsplice.source import Unsupported

_Finder = Callable[[Group], Iterator[tuple[int, Mbarrier, Array]]]
_COUNT_SHIFT = 32  # a state holds the phase below this bit, and the pending count above


def _finder(instruction: Instruction, decoder: Decoder, fresh: bool = False) -> _Finder:
    space = instruction.operation.space
    address = decoder.address(instruction.named["address"], space)
    return lambda group: _found(group, space, address(group), group.mask, fresh)


def _found(
    group: Group, space: str, addresses: Array, mask: Array, fresh: bool = False
) -> Iterator[tuple[int, Mbarrier, Array]]:
    """Each mbarrier that some lanes address: its address, itself, and those lanes."""
    batch = group.batch
    for memory, offsets, inside in spaces.resolve(group, space, addresses, mask, 8, "mbarrier"):
        if memory != "shared":
            raise Finding("mbarrier outside shared memory", inside, hint="check its address")
        batch.shared.access(offsets, 8, inside, batch.span, "mbarrier")
        for offset, lanes in values.distinct(offsets, inside):
            if offset not in batch.mbarriers:
                batch.mbarriers[offset] = Mbarrier(offset, *batch.shape[:2])
            barrier = batch.mbarriers[offset]
            if not fresh and (unready := lanes & ~barrier.valid).any():
                hint = "run mbarrier.init, then a barrier, before any thread uses it"
                raise Finding("use of an uninitialised mbarrier", unready, hint=hint)
            yield offset, barrier, lanes


def count_bytes(
    group: Group, space: str, addresses: Array, mask: Array, size: Array, arrival: Arrival | None
) -> None:
    """Each lane's asynchronous copy or store has brought `size` bytes."""
    for offset, barrier, lanes in _found(group, space, addresses, mask):
        if arrival:
            group.batch.shared.arrivals.expect(offset, arrival.among(_blocks(lanes)), barrier.phase)
        barrier.bytes = barrier.bytes - _total(group, size, lanes)
        _arrive_on(group, barrier, lanes, values.uniform(0, np.int64))


def _blocks(lanes: Array) -> Array:
    return np.asarray(lanes.any(axis=(1, 2), keepdims=True))


def _number(operand: Operand, decoder: Decoder) -> Numbers:
    read = decoder.control(operand, "u32", "an mbarrier")
    return lambda group: read(group).astype(np.int64)


def _total(group: Group, amounts: Array, lanes: Array) -> Array:
    total: Array = np.broadcast_to(amounts * lanes, group.batch.shape).sum((1, 2), keepdims=True)
    return total


def _arrive_on(group: Group, barrier: Mbarrier, lanes: Array, count: Array) -> None:
    group.batch.changes += 1
    if group.batch.mbarrier_watch:
        group.batch.mbarrier_watch.arrive(barrier, lanes)
    released = group.batch.ordering.release(any_lane(lanes))
    barrier.gathering = np.maximum(barrier.gathering, released)
    if (excess := barrier.arrive(_total(group, count, lanes)) & lanes).any():
        hint = "give mbarrier.init the number of arrivals in one phase"
        raise Finding("too many arrivals at an mbarrier", excess, hint=hint)


def _initialise(instruction: Instruction, decoder: Decoder) -> Run:
    find = _finder(instruction, decoder, fresh=True)
    count = _number(instruction.named["count"], decoder)
    decoder.accept(instruction.operation, flags=("layout::v0",))

    def run(group: Group) -> None:
        group.batch.changes += 1
        for _, barrier, lanes in find(group):
            stated = (count(group) * lanes).max(axis=(1, 2), keepdims=True)
            if group.batch.mbarrier_watch:
                group.batch.mbarrier_watch.initialise(barrier, lanes, stated)
            barrier.initialise(_blocks(lanes), stated)

    return run


def _invalidate(instruction: Instruction, decoder: Decoder) -> Run:
    find = _finder(instruction, decoder, fresh=True)

    def run(group: Group) -> None:
        for _, barrier, lanes in find(group):
            barrier.valid = barrier.valid & ~_blocks(lanes)

    return run


def _transact(instruction: Instruction, decoder: Decoder) -> Run:
    find, amount = _finder(instruction, decoder), _number(instruction.named["bytes"], decoder)
    sign = 1 if instruction.operation.name == "mbarrier.expect_tx" else -1

    def run(group: Group) -> None:
        for _, barrier, lanes in find(group):
            barrier.bytes = barrier.bytes + sign * _total(group, amount(group), lanes)
            _arrive_on(group, barrier, lanes, values.uniform(0, np.int64))

    return run


def _arrive(instruction: Instruction, decoder: Decoder) -> Run:
    operation, named = instruction.operation, instruction.named
    decoder.accept(operation, flags=("noComplete",))
    drops = operation.name in ("mbarrier.arrive_drop", "mbarrier.arrive_drop.expect_tx")
    find, write = _finder(instruction, decoder), decoder.write(named["d"], "b64")
    count = _number(named.get("count", Immediate(1)), decoder)
    amount = _number(named.get("bytes", Immediate(0)), decoder)

    def run(group: Group) -> None:
        state = values.uniform(0, np.int64)
        for _, barrier, lanes in find(group):
            state = np.where(lanes, barrier.phase | barrier.pending << _COUNT_SHIFT, state)
            barrier.bytes = barrier.bytes + _total(group, amount(group), lanes)
            if drops:
                barrier.expected = barrier.expected - _total(group, count(group), lanes)
            _arrive_on(group, barrier, lanes, count(group))
        write(group, state.view(np.uint64))

    return run


def _arrive_after_copies(instruction: Instruction, decoder: Decoder) -> Run:
    """The thread's copies end here, which is as early as they could."""
    find = _finder(instruction, decoder)
    decoder.accept(instruction.operation, flags=("noinc",))
    count = values.uniform("noinc" in instruction.operation.flags, np.int64)

    def run(group: Group) -> None:
        copies.complete(group, None)
        for _, barrier, lanes in find(group):
            _arrive_on(group, barrier, lanes, count)

    return run


def _test(instruction: Instruction, decoder: Decoder) -> Run:
    operation, named = instruction.operation, instruction.named
    if "report" in named or isinstance(named["d"], Pair):
        raise Unsupported("the report of an mbarrier's wait is not emulated")
    decoder.accept(operation, flags=("parity", "phase_type::primary"))
    by_parity = "parity" in operation.flags
    find, write = _finder(instruction, decoder), decoder.write(named["d"], "pred")
    state = decoder.control(named["state"], "u32" if by_parity else "b64", "an mbarrier")

    def run(group: Group) -> None:
        group.batch.polled, result = True, NONE
        phase = state(group).astype(np.uint32)
        for offset, barrier, lanes in find(group):
            past = (barrier.phase ^ phase) & 1 != 0 if by_parity else barrier.phase > phase
            passed = as_mask(lanes & past)
            if watch := group.batch.mbarrier_watch:
                passed = watch.wait(barrier, lanes, passed, group.batch.changes + group.batch.exits)
            if passed is not NONE:
                group.batch.ordering.acquire(any_lane(passed), barrier.completed)
                group.batch.shared.reveal(offset, _blocks(passed), barrier.phase)
                result = result | passed
        write(group, result)

    return run


def _pending_count(instruction: Instruction, decoder: Decoder) -> Run:
    target, operand = instruction.named["d"], instruction.named["state"]
    decoder.accept(instruction.operation, flags=("layout::v0",))
    write, state = decoder.write(target, "u32"), decoder.control(operand, "b64", "an mbarrier")
    return lambda group: write(group, (state(group) >> _COUNT_SHIFT).astype(np.uint32))


BUILDERS: dict[str, Builder] = {
    "mbarrier.init": _initialise,
    "mbarrier.inval": _invalidate,
    "mbarrier.expect_tx mbarrier.complete_tx": _transact,
    "mbarrier.arrive mbarrier.arrive.expect_tx": _arrive,
    "mbarrier.arrive_drop mbarrier.arrive_drop.expect_tx": _arrive,
    "cp.async.mbarrier.arrive": _arrive_after_copies,
    "mbarrier.test_wait mbarrier.try_wait": _test,
    "mbarrier.pending_count": _pending_count,
}
