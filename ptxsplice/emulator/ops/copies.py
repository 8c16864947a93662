"""cp.async. Its destination is undefined from the copy until the thread's wait for it."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers, literal, malformed
from ptxsplice.emulator.findings import Finding
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.memory.bounds import misaligned
from ptxsplice.emulator.steps import Run
from ptxsplice.emulator.values import NONE, Array, Partial, as_mask, bits_of
from ptxsplice.ir.model import Instruction, Not, Operand, Register


def _copy(instruction: Instruction, decoder: Decoder) -> Run:
    named = instruction.named
    target, source, length = named["destination"], named["source"], named["size"]
    size = literal(length)
    if size not in (4, 8, 16):
        raise malformed("cp.async copies 4, 8 or 16 bytes")
    destination, origin = decoder.address(target, "shared"), decoder.address(source, "global")
    wanted = source_size(named.get("filled", length), size, decoder)
    zeros = np.zeros((1, 1, 1, size // 4), np.uint32)
    decoder.stores("shared", size)

    def run(group: Group) -> None:
        batch = group.batch
        batch.changes += 1
        data = _fetch(group, origin, size, wanted(group))
        access = batch.shared.access(destination(group), size, group.mask, batch.span, "store")
        if batch.checks and not batch.trace:
            batch.shared.store(access, Partial(zeros, ~zeros, ()))
            batch.shared.copies.start((access, data), group.mask)
        else:
            batch.shared.store(access, data)

    return run


def source_size(operand: Operand, size: int, decoder: Decoder) -> Numbers:
    """The last operand is a number of bytes to read, or a predicate that says to read none."""
    if isinstance(operand, Not) or (isinstance(operand, Register) and operand.type == "pred"):
        ignored = decoder.control(operand, "pred", "the size of a copy")
        return lambda group: ~ignored(group) * np.uint32(size)
    return decoder.control(operand, "u32", "the size of a copy")


def _fetch(group: Group, origin: Numbers, size: int, wanted: Array) -> Array:
    """Words filled up with zeros. Bytes that are not wanted are not touched, nor their address."""
    mask, data = group.mask, np.zeros((1, 1, 1, size // 4), np.uint32)
    if as_mask(mask & (wanted != size)) is NONE:
        return bits_of(spaces.load(group, "global", origin(group), np.uint32, size // 4))
    if (lanes := mask & (wanted > size)).any():
        raise Finding("bad cp.async", lanes, f"it reads over {size} bytes", hint="clamp src-size")
    reading = as_mask(mask & (wanted > 0))
    if reading is NONE:
        return data
    group.mask = reading
    addresses = origin(group)
    group.mask = mask
    if (whole := as_mask(mask & (wanted == size))) is not NONE:
        found = bits_of(spaces.load(group, "global", addresses, np.uint32, size // 4, whole))
        data = found * whole[..., None]
    if (short := as_mask(reading & (wanted < size))) is NONE:
        return data
    if (lanes := short & (addresses % size != 0)).any():
        raise misaligned("load", size, lanes, "the source of a cp.async")
    found_bytes = [values.uniform(0, np.uint8)] * size
    for index in range(size):
        if (lanes := as_mask(short & (wanted > index))) is not NONE:
            byte = bits_of(spaces.load(group, "global", addresses + index, np.uint8, 1, lanes))
            found_bytes[index] = byte[..., 0] * lanes
    return data | bits_of(values.joined(found_bytes)).view(np.uint32)


def complete(group: Group, keep: int | None) -> None:
    """End the threads' copies, but for the `keep` groups committed last."""
    shared = group.batch.shared
    for (access, data), lanes in shared.copies.finish(group.mask, keep):
        group.batch.changes += 1
        shared.store(access._replace(mask=lanes), data)


def _wait(instruction: Instruction, decoder: Decoder) -> Run:
    keep = literal(instruction.named["pending"])
    return lambda group: complete(group, keep)


BUILDERS: dict[str, Builder] = {
    "cp.async": _copy,
    "cp.async.commit_group": lambda *_: lambda group: group.batch.shared.copies.commit(group.mask),
    "cp.async.wait_group": _wait,
    "cp.async.wait_all": lambda *_: lambda group: complete(group, None),
}
