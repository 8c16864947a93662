"""Tensor maps that a kernel makes: as on the card, these are plain loads and stores of words."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptxsplice.emulator import values
from ptxsplice.emulator.decoder import Builder, Decoder, Numbers, literal, malformed
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.steps import Aligned, Run
from ptxsplice.emulator.tma import encoding
from ptxsplice.emulator.tma.encoding import Field
from ptxsplice.emulator.values import LANE, Array, Partial, Value
from ptxsplice.ir.model import Instruction, Operand
from ptxsplice.plan.device import TENSOR_MAP_BYTES
from ptxsplice.source import Unsupported

_LOW_ADDRESS, _HIGH_ADDRESS = Field(0, 32), Field(32, 32)
_COUNTS = {
    "box_dim": encoding.BOX,
    "global_dim": encoding.DIMS,
    "element_stride": encoding.ELEMENT_STRIDES,
}
# Each with the first number that sm_90 lacks.
_CHOICES = {
    "interleave_layout": (encoding.INTERLEAVE, 3),
    "swizzle_mode": (encoding.SWIZZLE, 4),
    "fill_mode": (encoding.NAN_FILL, 2),
}
_ELEMENT_TYPES = 13


def _replace(instruction: Instruction, decoder: Decoder) -> Run:
    operation, named = instruction.operation, instruction.named
    modes = ("global_address", "global_stride", "rank", "elemtype", *_COUNTS, *_CHOICES)
    decoder.accept(operation, flags=("tile",), mode=modes)
    space, address = operation.space, decoder.address(named["address"], operation.space)
    fields = _new_fields(str(operation.mode), named, decoder)
    decoder.stores(space, 4)

    def run(group: Group) -> None:
        start = address(group)
        for field, number in fields.items():
            word, shift = divmod(field.start, 32)
            chosen = np.uint32((1 << field.width) - 1 << shift)
            new: Value = (number(group).astype(np.uint32) << shift & chosen)[..., None]
            if field.width < 32:
                new = _merged(spaces.load(group, space, start + 4 * word, np.uint32), chosen, new)
            spaces.store(group, space, start + 4 * word, new)

    return run


def _merged(old: Value, chosen: np.uint32, new: Value) -> Value:
    bits = values.bits_of(old) & ~chosen | values.bits_of(new)
    return Partial(bits, old.holes & ~chosen, old.origins) if isinstance(old, Partial) else bits


def _new_fields(mode: str, named: dict[str, Operand], decoder: Decoder) -> dict[Field, Numbers]:
    if mode == "elemtype" or mode in _CHOICES:
        field, choices = _CHOICES.get(mode, (None, _ELEMENT_TYPES))
        if not 0 <= (code := literal(named["a"])) < choices:
            raise Unsupported(f"sm_90 has no {mode} {code}")
        numbers = encoding.type_fields(code) if field is None else {field: code}
        # The card sets the flag of tf32, and never clears it.
        return {f: _constant(n) for f, n in numbers.items() if n or f != encoding.TO_TF32}
    wide = mode in ("global_address", "global_stride")
    read = decoder.control(named["a"], "b64" if wide else "b32", "a tensor map")

    def derived(change: Callable[[Array], Array]) -> Numbers:
        return lambda group: change(read(group))

    if mode == "global_address":
        return {_LOW_ADDRESS: read, _HIGH_ADDRESS: derived(lambda address: address >> 32)}
    if mode == "rank":
        return {encoding.RANK: read}  # it is given less one
    axis = literal(named["dimension"])
    if not 0 <= axis < len(_COUNTS.get(mode, encoding.STRIDES_LOW)):
        raise malformed(f"a tensor map has no {mode} {axis}")
    if mode in _COUNTS:
        return {_COUNTS[mode][axis]: derived(lambda count: count - np.uint32(1))}
    return {
        encoding.STRIDES_LOW[axis]: derived(lambda stride: stride >> 4),
        encoding.STRIDES_HIGH[axis]: derived(lambda stride: stride >> 36),
    }


def _constant(number: int) -> Numbers:
    value = values.uniform(number, np.uint32)
    return lambda group: value


def _publish(instruction: Instruction, decoder: Decoder) -> Aligned:
    """tensormap.cp_fenceproxy: the warp copies a map to global memory, a word in each lane."""
    named = instruction.named
    decoder.accept(instruction.operation, flags=("tensormap::generic",))
    if literal(named["size"]) != TENSOR_MAP_BYTES:
        raise malformed(f"a tensor map has {TENSOR_MAP_BYTES} bytes")
    source = decoder.address(named["source"], "shared")
    destination = decoder.address(named["destination"], "global")

    def run(group: Group) -> None:
        words = spaces.load(group, "shared", source(group) + 4 * LANE, np.uint32)
        spaces.store(group, "global", destination(group) + 4 * LANE, words)

    return Aligned(run)


BUILDERS: dict[str, Builder] = {"tensormap.replace": _replace, "tensormap.cp_fenceproxy": _publish}
