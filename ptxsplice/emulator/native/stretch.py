"""Runs a stretch of instructions as machine code, between two of the scheduler's steps."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator import scalar, values
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.native import jit, loads, routines
from ptxsplice.emulator.native.lowering import MEMORY, Lowering, Output, Records
from ptxsplice.emulator.native.machine import SLOT_BYTES
from ptxsplice.emulator.values import Array, Partial
from ptxsplice.source import limits

# Making the records costs about as much as running the instructions on a small batch.
_WORTH_AT_ONCE = 1 << 21  # instructions times threads
_MOST_FAILURES = 3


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
        # For each axis, the inputs that differ along it.
        by_block = MEMORY if shared and len(shared.data) > 1 else 0
        by_warp = by_lane = 0
        rows = []
        for number, ((slot, _), array) in enumerate(zip(records.inputs, given, strict=True)):
            blocks, warps, lanes = array.shape
            bit = 2 << number
            by_block, by_warp = by_block | bit * (blocks > 1), by_warp | bit * (warps > 1)
            by_lane |= bit * (lanes > 1)
            rows.append((routines.entering(8 * array.itemsize, lanes == 1), slot, *jit.row(array)))
        if group.lanes.shape[2] > 1:
            by_lane = -1  # the first lane may be idle
        results = [_result(batch.shape, output, by_block, by_warp) for output in records.outputs]
        for (slot, _, _), array in zip(records.outputs, results, strict=True):
            rows.append((routines.leaving(8 * array.itemsize), slot, *jit.row(array)))
        words = records.words
        if rows:
            words[: len(given), :5], words[-1 - len(results) : -1, :5] = np.split(
                np.array(rows), [len(given)]
            )
        mask = np.ascontiguousarray(values.across_lanes(group.lanes))
        blocks, warps, _ = batch.shape
        if not records.shared_loads:
            blocks, warps = blocks if by_block else len(mask), warps if by_warp else mask.shape[1]
        arguments = [jit.address(words), len(words), self._limit - group.steps, blocks, warps]
        arguments += jit.row(mask)
        if records.loads:
            buffers = loads.buffer_table(batch.launch.memory)
            arguments += loads.arguments(buffers, shared)
        frame = np.zeros(records.slots * SLOT_BYTES, np.uint8)
        executed = jit.call(routines.dispatcher(), arguments, jit.address(frame))
        if not executed:
            return None
        if records.loads:
            loads.note_loads(batch.launch.memory, buffers)
        group.steps += max(1, executed - len(rows) - 3)
        for register in records.dying:
            group.registers.pop(register, None)
        for (_, register, inputs), array in zip(records.outputs, results, strict=True):
            uniform = not (by_lane < 0 or inputs & by_lane)
            group.registers[register] = np.ascontiguousarray(array[..., :1]) if uniform else array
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


def _result(shape: tuple[int, int, int], output: Output, by_block: int, by_warp: int) -> Array:
    blocks = shape[0] if output.inputs & by_block else 1
    warps = shape[1] if output.inputs & by_warp else 1
    return np.zeros((blocks, warps, 32), scalar.dtype(output.register.type))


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
