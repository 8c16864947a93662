"""What the threads of a warp exchange: shfl, vote, match, redux, elect."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.decoder import Builder, Decoder, counted, flattened
from ptxsplice.emulator.findings import defined
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.steps import Action, Exchange, Run
from ptxsplice.emulator.values import EVERY, LANE, Array, Partial, Value, ballot, bits_of
from ptxsplice.ir.model import Instruction

_Compute = Callable[[Group, Array, Sequence[Value]], Sequence[Value]]
_REDUCTIONS: dict[str, np.ufunc] = {
    **{"add": np.add, "min": np.minimum, "max": np.maximum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}


def _exchange(
    instruction: Instruction, decoder: Decoder, results: list[str], sources: list[str], f: _Compute
) -> Action:
    """The operands are the results if any, the sources, and with `.sync` the member mask."""
    operands, lead = instruction.operands, bool(results)
    waits = "members" in instruction.named
    targets = counted(flattened(operands[:lead]), int(lead), len(results))
    readers = list(map(decoder.read, operands[lead:], sources))
    writers = list(map(decoder.write, targets, results))
    if waits:
        return Exchange(decoder.read(operands[-1], "b32"), readers, f, writers)
    return Exchange(lambda group: ballot(group.mask), readers, f, writers).run


def _mode(instruction: Instruction, decoder: Decoder, *modes: str) -> str:
    decoder.accept(instruction.operation, mode=modes)
    return str(instruction.operation.mode)


def _shuffle(instruction: Instruction, decoder: Decoder) -> Action:
    mode, span = _mode(instruction, decoder, "up", "down", "bfly", "idx"), instruction.span

    def compute(group: Group, members: Array, sources: Sequence[Value]) -> list[Value]:
        value, *steering = sources
        b, c = map(bits_of, steering)
        if b.size == c.size == 1:
            lane, inside = _fixed_source_lane(mode, b.item(), c.item())
        else:
            lane, inside = _source_lane(mode, b, c)
        result = values.moved(lambda bits: _from_lane(bits, lane), value)
        if group.mask.shape[2] > 1 and group.batch.checks:
            origin = f"the shfl of line {span.line}, which read a thread that took no part"
            result = values.spoiled(result, group.mask & ~_from_lane(group.mask, lane), (origin,))
        results = [result, inside]
        for doubt in (value for value in steering if isinstance(value, Partial)):
            results = [values.spoiled(r, doubt.holes != 0, doubt.origins) for r in results]
        return results

    return _exchange(instruction, decoder, ["b32", "pred"], ["b32"] * 3, compute)


@functools.lru_cache(maxsize=256)
def _fixed_source_lane(mode: str, b: int, c: int) -> tuple[Array, Array]:
    return _source_lane(mode, values.uniform(b, np.uint32), values.uniform(c, np.uint32))


def _source_lane(mode: str, b: Array, c: Array) -> tuple[Array, Array]:
    own, step, segment = LANE.astype(np.int64), b & 31, c >> 8 & 31
    least = own & segment
    limit = least | c & 31 & ~segment
    if mode == "up":
        lane = own - step
    elif mode == "down":
        lane = own + step
    else:
        lane = own ^ step if mode == "bfly" else least | step & ~segment
    inside = lane >= limit if mode == "up" else lane <= limit
    return np.where(inside, lane, own), inside


def _from_lane(bits: Array, lane: Array) -> Array:
    if bits.shape[2] == 1:
        return bits
    if lane.shape[:2] != (1, 1):
        return np.take_along_axis(bits, lane, axis=2)
    return np.asarray(bits.take(values.simplified(lane)[0, 0], axis=2))


def _pooled(result: Array, source: Value, party: Array) -> Value:
    """A result that is undefined if the source is, in any lane of the party."""
    if not isinstance(source, Partial):
        return result
    return values.spoiled(result, ballot(source.holes != 0) & party != 0, source.origins)


def _vote(instruction: Instruction, decoder: Decoder) -> Action:
    mode = _mode(instruction, decoder, "all", "any", "uni", "ballot")

    def compute(group: Group, members: Array, sources: Sequence[Value]) -> list[Value]:
        party, (source,) = members & ballot(group.mask), sources
        ayes = ballot(bits_of(source)) & party
        if mode == "ballot":
            doubts = ballot(values.holes_of(source)) & party
            return [values.with_holes(ayes, doubts, values.origins_of(sources))]
        outcomes = {"all": ayes == party, "any": ayes != 0, "uni": (ayes == party) | (ayes == 0)}
        return [_pooled(outcomes[mode], source, party)]

    return _exchange(instruction, decoder, [instruction.operation.type], ["pred"], compute)


def _match(instruction: Instruction, decoder: Decoder) -> Action:
    mode = _mode(instruction, decoder, "any", "all")

    def compute(group: Group, members: Array, sources: Sequence[Value]) -> list[Value]:
        party, bits = members & ballot(group.mask), values.across_lanes(bits_of(sources[0]))
        equal = np.packbits(bits[..., None] == bits[:, :, None, :], axis=3, bitorder="little")
        peers = equal.view(np.uint32)[..., 0] & party
        results = [peers] if mode == "any" else [party * (peers == party), peers == party]
        return [_pooled(result, sources[0], party) for result in results]

    results = ["b32", "pred"][: 1 + (mode == "all")]
    return _exchange(instruction, decoder, results, [instruction.operation.type], compute)


def _reduce(instruction: Instruction, decoder: Decoder) -> Action:
    operation = instruction.operation
    decoder.accept(operation, ("u32", "s32", "b32"), reduction=_REDUCTIONS)
    type, ufunc = operation.type, _REDUCTIONS[str(operation.reduction)]
    dtype = np.dtype(np.int32 if type == "s32" else np.uint32)
    extremes: dict[np.ufunc, int] = {
        np.minimum: np.iinfo(dtype).max,
        np.maximum: np.iinfo(dtype).min,
    }
    identity = np.array(extremes.get(ufunc, ufunc.identity)).astype(dtype)

    def compute(group: Group, members: Array, sources: Sequence[Value]) -> list[Value]:
        party, result = members & ballot(group.mask), values.uniform(0, dtype)
        for number, lanes in values.distinct(party, group.mask):
            terms = np.where(
                np.uint32(number) >> LANE & 1, bits_of(sources[0]).view(dtype), identity
            )
            total = ufunc.reduce(terms, axis=2, keepdims=True, dtype=dtype)
            result = total if lanes is EVERY else np.where(lanes, total, result)
        return [_pooled(result.view(np.uint32), sources[0], party)]

    return _exchange(instruction, decoder, [type], [type], compute)


def _elect(instruction: Instruction, decoder: Decoder) -> Action:
    def compute(group: Group, members: Array, sources: Sequence[Value]) -> list[Value]:
        party = members & ballot(group.mask)
        leader = np.bitwise_count(~party & party - 1).astype(np.uint32)
        return [leader, leader == LANE]

    return _exchange(instruction, decoder, ["b32", "pred"], [], compute)


def _active_mask(instruction: Instruction, decoder: Decoder) -> Run:
    write = decoder.write(instruction.operands[0], "b32")
    return lambda group: write(group, ballot(group.mask))


def whole_warps(group: Group, value: Value) -> Value:
    """For an instruction of the whole warp: what threads that have exited supply is undefined."""
    mask = group.mask
    if mask.shape[2] == 1 or not group.batch.checks:
        return value
    absent = (~mask & group.warps)[(..., *[None] * (bits_of(value).ndim - 3))]
    origin = f"line {group.batch.span.line}, which needs all 32 threads of the warp"
    return values.spoiled(value, absent, (origin,))


def per_warp(group: Group, value: Value, use: str) -> Array:
    """An operand that all of a warp's threads must agree on."""
    bits = defined(value, group.mask, use)
    if bits.shape[2] > 1:
        leader = np.asarray(group.mask.argmax(axis=2, keepdims=True))
        bits = np.take_along_axis(bits, leader, axis=2)
    return values.simplified(bits)


BUILDERS: dict[str, Builder] = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "elect": _elect,
    "activemask": _active_mask,
    "bar.warp": lambda instruction, decoder: _exchange(instruction, decoder, [], [], lambda *_: ()),
}
