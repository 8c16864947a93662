"""Reads of 2D textures, and reads and writes of 2D surfaces, through their handles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ptxsplice.emulator import sampling, scalar, values
from ptxsplice.emulator.decoder import (
    Builder,
    Decoder,
    Numbers,
    counted,
    flattened,
    malformed,
)
from ptxsplice.emulator.findings import Finding, at, defined, first
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.images import Image
from ptxsplice.emulator.memory.bounds import misaligned, out_of_bounds
from ptxsplice.emulator.steps import Run, Writer
from ptxsplice.emulator.values import Array, Value
from ptxsplice.ir.model import Address, Immediate, Instruction, Operand, Pair, Register, Vector
from ptxsplice.source import Unsupported

_Finder = Callable[[Group], Iterator[tuple[Image, Array]]]


def _finder(place: Operand, kind: str, decoder: Decoder) -> _Finder:
    """Gives each image that a group names, with the lanes that name it."""
    if not isinstance(place, Address):
        raise malformed("an operand must be a handle in brackets")
    if not isinstance(place.base, Register) or len(place.rest) > 1:
        raise Unsupported("no plan can bind a texture, surface or sampler reference")
    handle = decoder.control(place.base, "u64", f"a {kind}'s handle")

    def find(group: Group) -> Iterator[tuple[Image, Array]]:
        for number, lanes in values.distinct(handle(group), group.mask):
            image = group.batch.launch.images.get(number)
            if image is None or image.layout.kind != kind:
                hint = f"declare a {kind} in the plan, and pass it as this argument"
                raise Finding("bad handle", lanes, f"{number:#x} is no {kind}", hint=hint)
            yield image, lanes

    return find


def _pair(operand: Operand, type: str, decoder: Decoder) -> list[Numbers]:
    items = counted(flattened([operand]), 2)
    return [decoder.control(item, type, "an image's coordinates") for item in items]


def _coordinates(instruction: Instruction, place: Operand, type: str, d: Decoder) -> list[Numbers]:
    if instruction.operation.geometry != "2d":
        raise Unsupported("only .2d images are emulated")
    assert isinstance(place, Address)
    return _pair(counted(place.rest, 1)[0], type, d)


def _per_image(
    find: _Finder, read: Callable[[Group, Image, Array], Array], writers: Sequence[Writer]
) -> Run:
    def run(group: Group) -> None:
        result = None
        for image, lanes in find(group):
            found = read(group, image, lanes)
            result = found if result is None else np.where(lanes[..., None], found, result)
        assert result is not None
        for write, item in zip(writers, values.parted(result), strict=True):
            write(group, item)

    return run


def _texture(instruction: Instruction, decoder: Decoder) -> Run:
    operation, named = instruction.operation, instruction.named
    channels = tuple("rgba")
    # An image has only the one level.
    decoder.accept(operation, mode=(None, "base", "level", *channels))
    offset = named.get("offset", Vector((Immediate(0),) * 2))
    if "depth" in named or not isinstance(offset, Vector):
        raise Unsupported("depth comparison is not emulated")
    (type, by), find = operation.types, _finder(named["image"], "texture", decoder)
    position = _coordinates(instruction, named["image"], by, decoder)
    offsets = _pair(offset, "s32", decoder)
    gathered = channels.index(operation.mode) if operation.mode in channels else None
    target, *resident = named["d"].items if isinstance(named["d"], Pair) else (named["d"],)
    if type not in ("f32", "u32", "s32", "f16", "f16x2"):
        raise malformed(f"a texture cannot be read as .{type}")
    writers = decoder.writes(target, type, 2 if type == "f16x2" else 4)
    flags = [decoder.write(operand, "pred") for operand in resident]

    def read(group: Group, image: Image, lanes: Array) -> Array:
        u, v = (number(group) for number in position)
        du, dv = (number(group).view(np.int32) << 28 >> 28 for number in offsets)
        if gathered is not None:
            taps = sampling.gather(image, u, v, du, dv)
            words = _four_channels(image, taps)[..., gathered].transpose(1, 2, 3, 0)
        elif by == "f32":
            words = _four_channels(image, sampling.sample(image, u, v, du, dv))
        else:
            x, y = u.view(np.int32) + du, v.view(np.int32) + dv
            words = _four_channels(image, sampling.fetch(image, x, y))
        for write in flags:
            write(group, values.EVERY)
        if type.startswith("f16"):
            halves = words.view(np.float32).astype(np.float16)
            bits = np.where(np.isnan(halves), 0x7FFF, halves.view(np.uint16))
            return np.ascontiguousarray(bits).view(scalar.dtype(type))
        return words

    return _per_image(find, read, writers)


def _four_channels(image: Image, words: Array) -> Array:
    return np.pad(words, [(0, 0)] * (words.ndim - 1) + [(0, 4 - image.layout.channels)])


def _query(instruction: Instruction, decoder: Decoder) -> Run:
    operation, (target, place, *_) = instruction.operation, instruction.operands
    decoder.accept(operation, flags=("level",), mode=("width", "height"))
    asked = str(operation.mode)
    find = _finder(place, "texture" if operation.name == "txq" else "surface", decoder)

    def read(group: Group, image: Image, lanes: Array) -> Array:
        return np.full((1, 1, 1, 1), getattr(image.layout, asked), np.uint32)

    return _per_image(find, read, [decoder.write(target, "b32")])


class _Places:
    """Where a surface instruction's lanes point: x counts bytes, or with `.p` pixels."""

    def __init__(self, instruction: Instruction, place: Operand, decoder: Decoder) -> None:
        self._position = _coordinates(instruction, place, "s32", decoder)
        decoder.accept(
            instruction.operation, flags=("b", "p"), mode=(None, "trap", "clamp", "zero")
        )
        self._by_pixels = "p" in instruction.operation.flags
        self._beyond = instruction.operation.mode  # what an access outside the image does

    def find(self, group: Group, image: Image, size: int, lanes: Array) -> tuple[Array, ...]:
        """Each lane's row, its bytes in the row, and whether it is inside the image."""
        x, y = (number(group).view(np.int32).astype(np.int64) for number in self._position)
        height, row_bytes = image.data.shape
        x = x * size if self._by_pixels else x
        column, row = np.clip(x, 0, max(row_bytes - size, 0) & -size), np.clip(y, 0, height - 1)
        inside = (column == x) & (row == y) | (self._beyond == "clamp")
        inside &= size <= row_bytes
        verb = "surface access"
        if (faulty := lanes & (x % size != 0)).any():
            raise misaligned(verb, size, faulty, _describe(image, x, y, faulty))
        if self._beyond != "zero" and (faulty := lanes & ~inside).any():
            raise out_of_bounds(verb, size, faulty, _describe(image, x, y, faulty))
        columns = np.minimum(column[..., None] + np.arange(size), row_bytes - 1)
        return row[..., None], columns, inside[..., None]


def _describe(image: Image, x: Array, y: Array, lanes: Array) -> str:
    (height, row_bytes), index = image.data.shape, first(lanes)
    return (
        f"byte {at(x, index):,} of row {at(y, index):,} of image {image.name}, "
        f"which has {height:,} rows of {row_bytes:,} bytes"
    )


def _surface_load(instruction: Instruction, decoder: Decoder) -> Run:
    (target, place), type = instruction.operands, instruction.operation.type
    if "b" not in instruction.operation.flags:
        raise Unsupported("only suld.b is emulated")
    find, places = _finder(place, "surface", decoder), _Places(instruction, place, decoder)
    writers, dtype = decoder.writes(target, type, instruction.operation.vector), scalar.dtype(type)

    def read(group: Group, image: Image, lanes: Array) -> Array:
        row, columns, inside = places.find(group, image, dtype.itemsize * len(writers), lanes)
        return np.ascontiguousarray(image.data[row, columns] * inside).view(dtype)

    return _per_image(find, read, writers)


def _surface_store(instruction: Instruction, decoder: Decoder) -> Run:
    (place, source), type = instruction.operands, instruction.operation.type
    find, places = _finder(place, "surface", decoder), _Places(instruction, place, decoder)
    readers = decoder.reads(source, type, instruction.operation.vector)
    formatted = "p" in instruction.operation.flags

    def run(group: Group) -> None:
        group.batch.changes += 1
        for image, lanes in find(group):
            given: list[Value] = [read(group) for read in readers]
            if formatted:
                given = [*given, *[values.uniform(0, np.uint32)] * 3][: image.layout.channels]
            size = image.pixel_bytes if formatted else scalar.dtype(type).itemsize * len(given)
            row, columns, inside = places.find(group, image, size, lanes)
            items = defined(values.joined(given), lanes & inside[..., 0], f"image {image.name}")
            data = (image.from_words(items) if formatted else items).view(np.uint8)
            *arrays, chosen = np.broadcast_arrays(row, columns, data, inside & lanes[..., None])
            row, columns, data = (array[chosen] for array in arrays)
            image.data[row, columns] = data

    return run


BUILDERS: dict[str, Builder] = {
    "tex tld4": _texture,
    "txq suq": _query,
    "suld": _surface_load,
    "sust": _surface_store,
}
