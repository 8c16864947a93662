"""Barriers that are objects in shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.barriers import Mbarrier
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers, counted
from ptxsplice.emulator.findings import Finding
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.ops import copies
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import NONE, Array, any_lane, as_mask
from ptxsplice.ir.model import Instruction
from ptxsplice.ir.operands import Immediate, Operand

_Finder = Callable[[Group], Iterator[tuple[Mbarrier, Array]]]
_COUNT_SHIFT = 32  # a state holds the phase below this bit, and the pending count above


def _finder(
    instruction: Instruction, place: Operand, decoder: Decoder, fresh: bool = False
) -> _Finder:
    """Gives each mbarrier that a group addresses, with the lanes that address it."""
    space = instruction.operation.space
    address = decoder.address(place, space)

    def find(group: Group) -> Iterator[tuple[Mbarrier, Array]]:
        batch = group.batch
        places = spaces.resolve(group, space, address(group), group.mask, 8, "mbarrier")
        for memory, offsets, mask in places:
            if memory != "shared":
                raise Finding("mbarrier outside shared memory", mask, hint="check its address")
            batch.shared.access(offsets, 8, mask, batch.span, "mbarrier")
            for offset, lanes in values.distinct(offsets, mask):
                if offset not in batch.mbarriers:
                    batch.mbarriers[offset] = Mbarrier(*batch.shape[:2])
                barrier = batch.mbarriers[offset]
                if not fresh and (unready := lanes & ~barrier.valid).any():
                    hint = "run mbarrier.init, then a barrier, before any thread uses it"
                    raise Finding("use of an uninitialised mbarrier", unready, hint=hint)
                yield barrier, lanes

    return find


def _number(operand: Operand, decoder: Decoder) -> Numbers:
    read = decoder.control(operand, "u32", "an mbarrier")
    return lambda group: read(group).astype(np.int64)


def _total(group: Group, amounts: Array, lanes: Array) -> Array:
    total: Array = np.broadcast_to(amounts * lanes, group.batch.shape).sum((1, 2), keepdims=True)
    return total


def _arrive_on(group: Group, barrier: Mbarrier, lanes: Array, count: Array) -> None:
    group.batch.changes += 1
    released = group.batch.ordering.release(any_lane(lanes))
    barrier.gathering = np.maximum(barrier.gathering, released)
    if (excess := barrier.arrive(_total(group, count, lanes)) & lanes).any():
        hint = "give mbarrier.init the number of arrivals in one phase"
        raise Finding("too many arrivals at an mbarrier", excess, hint=hint)


def _initialise(instruction: Instruction, decoder: Decoder) -> Run:
    place, operand = counted(instruction.operands, 2)
    find, count = _finder(instruction, place, decoder, fresh=True), _number(operand, decoder)

    def run(group: Group) -> None:
        group.batch.changes += 1
        for barrier, lanes in find(group):
            stated = (count(group) * lanes).max(axis=(1, 2), keepdims=True)
            barrier.initialise(np.asarray(lanes.any(axis=(1, 2), keepdims=True)), stated)

    return run


def _invalidate(instruction: Instruction, decoder: Decoder) -> Run:
    find = _finder(instruction, counted(instruction.operands, 1)[0], decoder, fresh=True)

    def run(group: Group) -> None:
        for barrier, lanes in find(group):
            barrier.valid = barrier.valid & ~lanes.any(axis=(1, 2), keepdims=True)

    return run


def _transact(instruction: Instruction, decoder: Decoder) -> Run:
    place, operand = counted(instruction.operands, 2)
    find, amount = _finder(instruction, place, decoder), _number(operand, decoder)
    sign = 1 if "expect_tx" in instruction.opcode.modifiers else -1

    def run(group: Group) -> None:
        for barrier, lanes in find(group):
            barrier.bytes = barrier.bytes + sign * _total(group, amount(group), lanes)
            _arrive_on(group, barrier, lanes, values.uniform(0, np.int64))

    return run


def _arrive(instruction: Instruction, decoder: Decoder) -> Run:
    target, place, *extra = counted(instruction.operands, 2, 3)
    decoder.accept(instruction.operation, flags=("noComplete",))
    modifiers, one = instruction.opcode.modifiers, Immediate(1)
    expects = "expect_tx" in modifiers
    find, write = _finder(instruction, place, decoder), decoder.write(target, "b64")
    count = _number(extra[0] if extra and not expects else one, decoder)
    amount = _number(extra[0] if extra and expects else Immediate(0), decoder)

    def run(group: Group) -> None:
        state = values.uniform(0, np.int64)
        for barrier, lanes in find(group):
            state = np.where(lanes, barrier.phase | barrier.pending << _COUNT_SHIFT, state)
            barrier.bytes = barrier.bytes + _total(group, amount(group), lanes)
            if "arrive_drop" in modifiers:
                barrier.expected = barrier.expected - _total(group, count(group), lanes)
            _arrive_on(group, barrier, lanes, count(group))
        write(group, state.view(np.uint64))

    return run


def _arrive_after_copies(instruction: Instruction, decoder: Decoder) -> Run:
    """The thread's copies end here, which is as early as they could."""
    find = _finder(instruction, counted(instruction.operands, 1)[0], decoder)
    decoder.accept(instruction.operation, flags=("noinc",))
    count = values.uniform("noinc" in instruction.operation.flags, np.int64)

    def run(group: Group) -> None:
        copies.complete(group, None)
        for barrier, lanes in find(group):
            _arrive_on(group, barrier, lanes, count)

    return run


def _test(instruction: Instruction, decoder: Decoder) -> Run:
    target, place, operand, *_ = counted(instruction.operands, 3, 4)
    decoder.accept(instruction.operation, flags=("parity",))
    by_parity = "parity" in instruction.operation.flags
    find, write = _finder(instruction, place, decoder), decoder.write(target, "pred")
    state = decoder.control(operand, "u32" if by_parity else "b64", "an mbarrier")

    def run(group: Group) -> None:
        group.batch.polled, result = True, NONE
        phase = state(group).astype(np.uint32)
        for barrier, lanes in find(group):
            past = (barrier.phase ^ phase) & 1 != 0 if by_parity else barrier.phase > phase
            passed = as_mask(lanes & past)
            group.batch.ordering.acquire(any_lane(passed), barrier.completed)
            result = result | passed
        write(group, result)

    return run


def _pending_count(instruction: Instruction, decoder: Decoder) -> Run:
    target, operand = counted(instruction.operands, 2)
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
