"""The 128 bytes of a tensor map, in the card's own format.

Kernels copy a map and patch its fields, so the bytes are the map: nothing is kept beside them.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ptxsplice.plan.device import TENSOR_MAP_BYTES, TensorLayout

LAYOUT_BYTES = slice(8, 64)  # all that the hardware reads but the address
_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32_ftz", "f64", "bf16")
_ROUNDED = {"tf32": "f32", "tf32_ftz": "f32_ftz"}  # these are those, with a flag
_SWIZZLES, _INTERLEAVES, _PROMOTIONS = (0, 32, 64, 128), (0, 16, 32), (0, 64, 128, 256)
_RANKS = range(5)


class Field(NamedTuple):
    start: int  # in bits
    width: int

    def of(self, bits: int) -> int:
        return bits >> self.start & (1 << self.width) - 1

    def holding(self, number: int) -> int:
        return (number & (1 << self.width) - 1) << self.start


ADDRESS = Field(0, 64)
IM2COL = Field(64, 1)
RANK = Field(68, 3)  # less one, as are extents and steps
TYPE = Field(71, 4)
INTERLEAVE = Field(75, 2)
SWIZZLE = Field(77, 2)
NAN_FILL = Field(79, 1)
TO_TF32 = Field(80, 1)
L2_PROMOTION = Field(81, 2)
STRIDES_LOW = [Field(96 + 32 * axis, 32) for axis in range(4)]  # in units of 16 bytes
STRIDES_HIGH = [Field(224 + 4 * axis, 4) for axis in range(4)]
DIMS = [Field(256 + 32 * axis, 32) for axis in _RANKS]
ELEMENT_STRIDES = [Field(416 + 3 * axis, 3) for axis in _RANKS]
BOX = [Field(440 + 8 * axis, 8) for axis in _RANKS]  # for im2col, the first is the channels
LOWER_CORNER, UPPER_CORNER = Field(448, 16), Field(464, 16)
PIXELS = Field(480, 10)
# The driver's own notes, which no copy depends on.
BOX_BYTES, TILE_ALIGNMENT = Field(512, 32), Field(576, 32)


class Malformed(Exception):
    """Some bytes are no tensor map. The text says why."""


def type_fields(code: int) -> dict[Field, int]:
    """For a type's number in `tensormap.replace`."""
    names = (*_TYPES, *_ROUNDED)
    return _type_fields(names[code])


def encode(layout: TensorLayout, address: int) -> bytes:
    fields = {
        ADDRESS: address,
        IM2COL: layout.is_im2col,
        RANK: len(layout.dims) - 1,
        INTERLEAVE: _INTERLEAVES.index(layout.interleave),
        SWIZZLE: _SWIZZLES.index(layout.swizzle),
        NAN_FILL: layout.fill == "nan",
        L2_PROMOTION: _PROMOTIONS.index(layout.l2_promotion),
        BOX_BYTES: _driver_size(layout),
        TILE_ALIGNMENT: 8 * layout.swizzle or 16,
        **_type_fields(layout.dtype),
    }
    for low, high, stride in zip(STRIDES_LOW, STRIDES_HIGH, layout.strides, strict=False):
        fields |= {low: stride >> 4, high: stride >> 36}
    counts = (DIMS, layout.dims), (ELEMENT_STRIDES, layout.element_strides), (BOX, layout.box)
    for places, numbers in counts:
        fields |= {place: number - 1 for place, number in zip(places, numbers, strict=False)}
    if layout.is_im2col:
        fields |= {BOX[0]: layout.channels - 1, PIXELS: layout.pixels - 1}
        for whole, corner in (
            (LOWER_CORNER, layout.lower_corner),
            (UPPER_CORNER, layout.upper_corner),
        ):
            fields |= dict(zip(_parts(whole, len(corner)), corner, strict=True))
    bits = sum(field.holding(number) for field, number in fields.items())
    return bits.to_bytes(TENSOR_MAP_BYTES, "little")


@functools.lru_cache(maxsize=256)
def decode(data: bytes) -> TensorLayout:
    """From a map's LAYOUT_BYTES."""
    bits = int.from_bytes(data, "little") << 8 * LAYOUT_BYTES.start
    rank, im2col = RANK.of(bits) + 1, IM2COL.of(bits)
    if rank > len(_RANKS) or (rank < 3 and (im2col or INTERLEAVE.of(bits))):
        raise Malformed(f"its rank is {rank}")
    if TYPE.of(bits) >= len(_TYPES) or INTERLEAVE.of(bits) >= len(_INTERLEAVES):
        raise Malformed("its element type or interleave is none of sm_90's")

    def counts(places: list[Field]) -> tuple[int, ...]:
        return tuple(place.of(bits) + 1 for place in places[:rank])

    def corner(whole: Field) -> tuple[int, ...]:
        parts = _parts(whole, rank - 2) if im2col else ()
        return tuple(p.of(bits) - (p.of(bits) >> p.width - 1 << p.width) for p in parts)

    dtype = _TYPES[TYPE.of(bits)]
    if TO_TF32.of(bits):
        dtype = next((name for name, plain in _ROUNDED.items() if plain == dtype), dtype)
    halves = zip(STRIDES_LOW[: rank - 1], STRIDES_HIGH, strict=False)
    return TensorLayout(
        dtype=dtype,
        dims=counts(DIMS),
        strides=tuple(low.of(bits) << 4 | high.of(bits) << 36 for low, high in halves),
        box=() if im2col else counts(BOX),
        element_strides=counts(ELEMENT_STRIDES),
        swizzle=_SWIZZLES[SWIZZLE.of(bits)],
        fill="nan" if NAN_FILL.of(bits) else "zero",
        interleave=_INTERLEAVES[INTERLEAVE.of(bits)],
        l2_promotion=_PROMOTIONS[L2_PROMOTION.of(bits)],
        lower_corner=corner(LOWER_CORNER),
        upper_corner=corner(UPPER_CORNER),
        channels=im2col and BOX[0].of(bits) + 1,
        pixels=im2col and PIXELS.of(bits) + 1,
    )


def _driver_size(layout: TensorLayout) -> int:
    counts = [n // step for n, step in zip(layout.box, layout.element_strides, strict=False)]
    return math.prod(counts or (layout.channels, layout.pixels)) * layout.element_bytes


def _type_fields(dtype: str) -> dict[Field, int]:
    return {TYPE: _TYPES.index(_ROUNDED.get(dtype, dtype)), TO_TF32: dtype in _ROUNDED}


def _parts(whole: Field, count: int) -> list[Field]:
    width = whole.width // count
    return [Field(whole.start + width * index, width) for index in range(count)]
