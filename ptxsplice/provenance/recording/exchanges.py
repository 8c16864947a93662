"""What the threads of a warp pass to each other, and what calls pass on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptxsplice.emulator.decoder import flattened
from ptxsplice.emulator.group import Frame, Group
from ptxsplice.emulator.steps import Control, Exchange, Reader
from ptxsplice.emulator.values import Array, Value, bits_of
from ptxsplice.ir import model as ir
from ptxsplice.ir.model import Function, Instruction
from ptxsplice.provenance.recording.shadow import Shadow, has_data, shadow_of
from ptxsplice.provenance.tape import Entry
from ptxsplice.source import Unsupported


def shuffle(instruction: Instruction, action: Exchange) -> Exchange:
    """The tags of the four bytes take the same way as the value."""
    target, *predicate = flattened([instruction.named["d"]])

    def byte(index: int) -> Reader:
        def read(group: Group) -> Value:
            shadow = shadow_of(group)
            tags = shadow.gather(group, [instruction.named["a"]], 4, shadow.everyone)
            return tags[:, index].reshape(shadow.shape)

        return read

    def compute(group: Group, members: Array, sources: Sequence[Value]) -> Sequence[Value]:
        own, steering = sources[:3], sources[1:3]
        moved = [action.compute(group, members, [each, *steering])[0] for each in sources[3:]]
        return [
            np.stack([bits_of(each) for each in moved], -1),
            *action.compute(group, members, own),
        ]

    def write(group: Group, tags: Value) -> None:
        shadow = shadow_of(group)
        shadow.instruction, threads = instruction, shadow.threads(group.mask)
        every = np.broadcast_to(bits_of(tags), (*shadow.shape, 4)).reshape(-1, 4)
        own = shadow.among(every, threads)
        shadow.write(group, target, shadow.routed(own) if own.any() else None, threads)
        for each in predicate:
            shadow.write(group, each, None, threads)

    sources = [*action.sources, *map(byte, range(4))]
    return Exchange(action.members, sources, compute, [write, *action.destinations])


def pooled(instruction: Instruction, action: Exchange) -> Exchange:
    """A vote, a match or a reduction depends on the whole warp's values."""
    targets, source = flattened([instruction.named["d"]]), instruction.named.get("a")

    def write(group: Group, result: Value) -> None:
        shadow = shadow_of(group)
        shadow.instruction, threads, tags = instruction, shadow.threads(group.mask), None
        given = bits_of(action.sources[0](group)) if source else None
        if source and given is not None:
            held = shadow.gather(group, [source], given.itemsize, shadow.everyone)
            if has_data(held[threads]):
                own = shadow.own(bits_of(result), threads)
                tags = _of_warp(shadow, held, shadow.own(given, shadow.everyone), own, threads)
        for target in targets:
            shadow.write(group, target, tags if target is targets[0] else None, threads)
        action.destinations[0](group, result)

    return action._replace(destinations=[write, *action.destinations[1:]])


def _of_warp(shadow: Shadow, tags: Array, given: Array, result: Array, threads: Array) -> Array:
    taking = np.isin(shadow.everyone, threads)[:, None]
    peers = [threads // 32 * 32 + lane for lane in range(32)]
    type, result = f"b{8 * given.itemsize}", result.view(f"u{result.itemsize}")
    operands = [shadow.operand(tags[each] * taking[each], given[each], type) for each in peers]
    kind = f"b{8 * result.itemsize}"
    return shadow.tape.add(Entry(shadow.instruction, "bits", operands, result, kind, threads))


def call(instruction: Instruction, action: Control) -> Control:
    target = instruction.named["function"]
    callee = target.target if isinstance(target, ir.Symbol) else None
    allocates = isinstance(callee, Function) and callee.name == "malloc" and not callee.defined

    def run(group: Group) -> list[Group]:
        shadow, outer = shadow_of(group), group.frame
        threads = shadow.threads(group.lanes)
        if allocates:
            message = "a block that calls malloc cannot be run a second time, and so not followed"
            raise Unsupported(message, instruction.span, hint="pass it a buffer of the plan's")
        given = [_read(group, shadow, each, threads) for each in _listed(instruction, "arguments")]
        parts = action.run(group)
        for part in parts:
            own = shadow.threads(part.lanes)
            if part.frame is outer:  # a function of the runtime, such as printf
                for each in _listed(instruction, "results"):
                    _write(part, shadow, each, np.zeros((own.size, 8), np.int64), own)
                continue
            places = np.searchsorted(threads, own)
            formals = _formals(part.frame, part.frame.code.function.params)
            for formal, tags in zip(formals, given, strict=True):
                _write(part, shadow, formal, tags[places], own)
        return parts

    return Control(run)


def leave(action: Control) -> Control:
    """`ret` of a function."""

    def run(group: Group) -> list[Group]:
        shadow, frame = shadow_of(group), group.frame
        threads, caller = shadow.threads(group.lanes), frame.caller
        assert caller is not None
        formals = _formals(frame, frame.code.function.returns)
        results = [_read(group, shadow, formal, threads) for formal in formals]
        parts = action.run(group)
        site = caller.frame.code.function.body.instructions[caller.pc - 1]
        for actual, tags in zip(_listed(site, "results"), results, strict=True):
            _write(group, shadow, actual, tags, threads)
        return parts

    return Control(run)


def _listed(instruction: Instruction, role: str) -> Sequence[ir.Operand]:
    operand = instruction.named.get(role)
    return operand.items if isinstance(operand, ir.Group) else ()


def _formals(frame: Frame, variables: Sequence[ir.Variable]) -> list[ir.Operand]:
    registers = frame.code.function.body.formals
    return [ir.Vector(registers[v]) if v.space == "reg" else ir.Symbol(v) for v in variables]


def _in_frame(group: Group, operand: ir.Operand, threads: Array) -> tuple[Array, int] | None:
    """The addresses and the size of a `.param` variable."""
    offsets = group.frame.code.frame.offsets
    if not isinstance(operand, ir.Symbol) or not isinstance(operand.target, ir.Variable):
        return None
    if operand.target.space != "param" or operand.target not in offsets:
        return None
    return np.full(threads.size, group.frame.base + offsets[operand.target]), operand.target.size


def _register_bytes(operand: ir.Operand) -> tuple[list[ir.Operand], int]:
    items = flattened([operand])
    return items, -(-items[0].bits // 8) if isinstance(items[0], ir.Register) else 8


def _read(group: Group, shadow: Shadow, operand: ir.Operand, threads: Array) -> Array:
    if place := _in_frame(group, operand, threads):
        return shadow.in_local(place[0], threads, place[1])
    return shadow.gather(group, *_register_bytes(operand), threads)


def _write(group: Group, shadow: Shadow, operand: ir.Operand, tags: Array, threads: Array) -> None:
    place, (items, size) = _in_frame(group, operand, threads), _register_bytes(operand)
    fitted = np.zeros((threads.size, place[1] if place else len(items) * size), np.int64)
    fitted[:, : tags.shape[1]] = tags[:, : fitted.shape[1]]
    if place:
        shadow.into_local(place[0], threads, fitted)
    else:
        shadow.scatter(group, items, fitted, threads)
