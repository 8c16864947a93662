"""Runs a stretch of instructions as machine code, between two of the scheduler's steps."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator import scalar, values
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.native import jit, loads, routines
from ptxsplice.emulator.native.lowering import EVERYTHING, MEMORY, Lowering, Output, Records
from ptxsplice.emulator.native.machine import SLOT_BYTES
from ptxsplice.emulator.values import Array, Partial
from ptxsplice.source import limits

# Making the records costs about as much as one run of the steps, so a stretch without a loop
# waits for its second run, unless it is this large.
_WORTH_AT_ONCE = 1 << 24  # instructions times threads
_MOST_FAILURES = 3
_OVERHEAD = 3  # of the count that the machine gives, what is no instruction


class Stretch:
    """It changes nothing unless it succeeds. Where it meets an undefined value, a fault or a
    loop that does not end, the steps run instead, and report what they always would."""

    def __init__(self, lowering: Lowering, length: int, loops: bool) -> None:
        self._lowering, self._length = lowering, length
        self._recurs = loops
        self._records: Records | None = None
        self._failures = 0  # in a row
        self._limit = limits.STEPS.value

    def __call__(self, group: Group) -> list[Group] | None:
        """The groups that have come to its exits, or None if it did not run."""
        blocks, warps, lanes = group.batch.shape
        if not self._recurs and self._length * blocks * warps * lanes < _WORTH_AT_ONCE:
            self._recurs = True
            return None
        if self._failures >= _MOST_FAILURES:
            return None
        try:
            self._records = self._records or self._lowering.records()
            parts = self._run(group, self._records)
        except routines.Unavailable:
            parts, self._failures = None, _MOST_FAILURES
        self._failures = 0 if parts else self._failures + 1
        return parts

    def _run(self, group: Group, records: Records) -> list[Group] | None:
        batch, given = group.batch, _inputs(group, records)
        if given is None:
            return None
        shared = batch.shared.exposed(records.shared_loads) if records.shared_loads else None
        by_block, by_warp, by_lane = (_differing(given, axis) for axis in range(3))
        by_block |= MEMORY if shared and len(shared.data) > 1 else 0
        results = [_result(batch.shape, output, by_block, by_warp) for output in records.outputs]
        _connect(records, given, results)
        mask = np.ascontiguousarray(values.across_lanes(group.lanes))
        blocks, warps, _ = batch.shape
        if not records.shared_loads:  # which every warp must enter in the tables of races
            blocks, warps = blocks if by_block else len(mask), warps if by_warp else mask.shape[1]
        words, steps_left = records.words, self._limit - group.steps
        arguments = [words.ctypes.data, len(words), steps_left, blocks, warps, id(mask)]
        if records.loads:
            buffers = loads.buffer_table(batch.launch.memory)
            arguments += loads.arguments(buffers, shared)
        frame = np.zeros(records.slots * SLOT_BYTES, np.uint8)
        executed = jit.call(routines.dispatcher(), arguments, frame.ctypes.data)
        if not executed:
            return None
        if records.loads:
            loads.note_loads(batch.launch.memory, buffers)
        group.steps += max(1, executed - len(given) - len(results) - _OVERHEAD)
        _deliver(group, records, results, by_lane)
        return _leave(group, records)


def _inputs(group: Group, records: Records) -> list[Array] | None:
    """None if one is undefined in a lane of the group."""
    arrays = []
    for _, read in records.inputs:
        value = read(group)
        if isinstance(value, Partial):
            if (value.holes * group.lanes).any():
                return None
            value = value.bits
        arrays.append(np.ascontiguousarray(value))
    return arrays


def _differing(given: list[Array], axis: int) -> int:
    """The inputs that differ along an axis, as in `Output.inputs`."""
    return sum(2 << number for number, array in enumerate(given) if array.shape[axis] > 1)


def _connect(records: Records, given: list[Array], results: list[Array]) -> None:
    """Fill in the records that read and write arrays."""
    if given:
        records.words[: len(given), :3] = [
            (routines.entering(8 * array.itemsize, array.shape[2] == 1), each.slot, id(array))
            for each, array in zip(records.inputs, given, strict=True)
        ]
    if results:
        records.words[-1 - len(results) : -1, :3] = [
            (routines.leaving(8 * array.itemsize), each.slot, id(array))
            for each, array in zip(records.outputs, results, strict=True)
        ]


def _result(shape: tuple[int, int, int], output: Output, by_block: int, by_warp: int) -> Array:
    blocks = shape[0] if output.inputs & by_block else 1
    warps = shape[1] if output.inputs & by_warp else 1
    return np.zeros((blocks, warps, 32), scalar.dtype(output.register.type))


def _deliver(group: Group, records: Records, results: list[Array], by_lane: int) -> None:
    for register in records.dying:
        group.registers.pop(register, None)
    whole_warps = group.lanes.shape[2] == 1  # so that the first lane is not idle
    for (_, register, inputs), array in zip(records.outputs, results, strict=True):
        if inputs == EVERYTHING:
            array = values.simplified(array)
        elif whole_warps and not inputs & by_lane:
            array = array[..., :1]
        group.registers[register] = np.ascontiguousarray(array)


def _leave(group: Group, records: Records) -> list[Group]:
    if len(records.exits) == 1:
        (group.pc,) = records.exits
        return [group]
    ways, parts = values.bits_of(group.registers.pop(records.outputs[-1].register)), []
    rest: Group | None = group
    for pc in records.exits:
        if rest is not None:
            part, rest = rest.divide(ways == pc)
            if part is not None:
                part.pc = pc
                parts.append(part)
    return parts
