"""What a register holds across a batch of blocks.

A value is raw unsigned bits (bool for a predicate) in an array that broadcasts to
[block, warp, lane]. An axis along which it cannot differ has length one, so work that all blocks
share is done once. Values are never changed in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
_MOST_ORIGINS = 3
_FIRST_ALONG = [(*[slice(None)] * axis, slice(1)) for axis in range(3)]


class Suspect(str):
    """The origin of bits that a racing read gave. It is never dropped from a list of origins."""


class Partial:
    """A value with undefined bits. Defined values are bare arrays and cost nothing to track."""

    __slots__ = ("bits", "holes", "origins")

    def __init__(self, bits: Array, holes: Array, origins: tuple[str, ...]) -> None:
        self.bits = bits
        self.holes = holes  # of the same dtype: a set bit is undefined
        self.origins = origins  # in words, where the holes may have come from


Value: TypeAlias = Array | Partial


def uniform(number: int, dtype: DTypeLike) -> Array:
    """The same number in every lane."""
    return np.array(number, dtype).reshape(1, 1, 1)


EVERY = uniform(True, bool)
NONE = uniform(False, bool)
LANE = np.arange(32, dtype=np.uint32).reshape(1, 1, 32)


def bits_of(value: Value) -> Array:
    return value.bits if isinstance(value, Partial) else value


def holes_of(value: Value) -> Array:
    if isinstance(value, Partial):
        return value.holes
    return np.zeros((1, 1, 1, *value.shape[3:]), value.dtype)


def origins_of(values: Iterable[Value]) -> tuple[str, ...]:
    found = (origin for value in values if isinstance(value, Partial) for origin in value.origins)
    return _few(found)


def _few(origins: Iterable[str]) -> tuple[str, ...]:
    kept = tuple(dict.fromkeys(origins))
    if len(kept) <= _MOST_ORIGINS:
        return kept
    return kept[:_MOST_ORIGINS] + tuple(o for o in kept[_MOST_ORIGINS:] if type(o) is Suspect)


def filled(lanes: Array, dtype: DTypeLike) -> Array:
    """Every bit set where `lanes` is true."""
    return lanes * ~np.zeros((), dtype)


def with_holes(bits: Array, holes: Array, origins: tuple[str, ...]) -> Value:
    return Partial(bits, holes, origins) if holes.any() else bits


def spoiled(value: Value, lanes: Array, origins: tuple[str, ...]) -> Value:
    """The value, wholly undefined in some lanes."""
    if not lanes.any():
        return value
    bits = bits_of(value)
    every_origin = _few(origins + origins_of([value]))
    return Partial(bits, holes_of(value) | filled(lanes, bits.dtype), every_origin)


def moved(move: Callable[..., Array], *values: Value) -> Value:
    """Apply a function that only moves bits around, so that holes move with them."""
    for value in values:
        if type(value) is Partial:
            bits, holes = move(*map(bits_of, values)), move(*map(holes_of, values))
            return with_holes(bits, holes, origins_of(values))
    return move(*values)


def choose(lanes: Array, chosen: Value, other: Value) -> Value:
    def blend(a: Array, b: Array) -> Array:
        return np.where(lanes, a, b)

    return moved(blend, chosen, other)


def joined(values: Sequence[Value]) -> Value:
    """Several values side by side, along a new last axis."""
    return moved(_stack, *values)


def _stack(*arrays: Array) -> Array:
    if len(arrays) == 1:
        return np.ascontiguousarray(arrays[0])[..., None]
    shape = np.broadcast_shapes(*{array.shape for array in arrays})
    result = np.empty((*shape, len(arrays)), arrays[0].dtype)
    for index, array in enumerate(arrays):
        result[..., index] = array
    return result


def parted(value: Value) -> list[Value]:
    """The inverse of `joined`."""
    if isinstance(value, Partial):
        pairs = zip(_unstack(value.bits), _unstack(value.holes), strict=True)
        return [with_holes(bits, holes, value.origins) for bits, holes in pairs]
    return [*_unstack(value)]


def _unstack(array: Array) -> list[Array]:
    if array.shape[-1] == 1:
        return [array[..., 0]]
    return [np.ascontiguousarray(array[..., index]) for index in range(array.shape[-1])]


def viewed(value: Value, dtype: DTypeLike) -> Value:
    """The same bytes along the last axis, as items of another size."""
    return moved(lambda array: np.ascontiguousarray(array).view(dtype), value)


def across_lanes(array: Array) -> Array:
    """With all 32 lanes spelled out."""
    if array.shape[2] == 32:
        return array
    return np.repeat(array, 32, axis=2)


def simplified(array: Array) -> Array:
    """Without the axes along which it happens not to differ."""
    stride = array.size
    for count, first in zip(array.shape, _FIRST_ALONG, strict=False):
        stride //= count
        # One look at the far end settles most arrays, and bytes compare sooner than arrays do.
        if count > 1 and array.item(0) == array.item(stride * (count - 1)):
            head = array[first]
            if head.repeat(count, len(first) - 1).tobytes() == array.tobytes():
                array = head
    return array


def as_mask(lanes: Array) -> Array:
    """Simplified lanes; `EVERY` or `NONE` itself where they are all or none."""
    flags = lanes.tobytes()
    if 1 not in flags:
        return NONE
    return simplified(lanes) if 0 in flags else EVERY


def both(first: Array, second: Array) -> Array:
    """The lanes of two masks, as a mask: one of them itself, where the other is `EVERY`."""
    if first is EVERY or second is EVERY:
        return second if first is EVERY else first
    return as_mask(first & second)


def extremes(numbers: Array) -> tuple[int, int]:
    """The least and the greatest. This takes a third of the time of `min` and `max`."""
    return numbers.item(numbers.argmin()), numbers.item(numbers.argmax())


def same(first: Value, second: Value, lanes: Array = EVERY) -> bool:
    return first is second or not ((bits_of(first) != bits_of(second)) & lanes).any()


def distinct(numbers: Array, mask: Array) -> Iterator[tuple[int, Array]]:
    """Each number that some lane of the mask holds, with its lanes (`mask` itself if all)."""
    least, greatest = extremes(numbers)
    if least == greatest:
        found = [least]
    else:
        spread, chosen = np.broadcast_arrays(numbers, mask)
        found = sorted(set(spread[chosen].tolist()))
    for number in found:
        yield number, mask if len(found) == 1 else (numbers == number) & mask


def any_lane(lanes: Array) -> Array:
    """[block, warp]: whether any of the warp's lanes is true."""
    return np.asarray(lanes.any(axis=2))


def ballot(lanes: Array) -> Array:
    """Each warp's true lanes as the bits of a word."""
    return np.packbits(across_lanes(lanes), axis=2, bitorder="little").view(np.uint32)
