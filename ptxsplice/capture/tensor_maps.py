"""Recognises tensor maps: their bytes are decoded, and the driver must encode that to the same."""

from __future__ import annotations

import ctypes
from ctypes import c_int32, c_uint32, c_uint64
from dataclasses import asdict

from ptxsplice.capture.driver import Driver
from ptxsplice.emulator.tma import encoding
from ptxsplice.plan import Pointer, TensorMap
from ptxsplice.plan.device import TENSOR_ELEMENT_BYTES, TENSOR_MAP_BYTES, TensorLayout
from ptxsplice.source import PtxspliceError

_WORKAROUND = 1 << 21  # CUTLASS and Triton clear this bit of the second word for small tensors
_SWIZZLES, _INTERLEAVES, _PROMOTIONS = (0, 32, 64, 128), (0, 16, 32), (0, 64, 128, 256)


class Tensor:
    """A tensor map, with an address in the program."""

    size = TENSOR_MAP_BYTES

    def __init__(self, address: int, layout: TensorLayout) -> None:
        self.address, self.layout = address, layout
        self.span = range(address, address + self.named("tensor", Pointer("buffer")).extent)

    def named(self, name: str, start: Pointer) -> TensorMap:
        given = {key: value for key, value in asdict(self.layout).items() if value}
        return TensorMap(name, start, **given)


def recognise(driver: Driver, data: bytes) -> Tensor | None:
    """A map that this misses is still stored rightly, as a pointer and the bytes after it."""
    if len(data) != TENSOR_MAP_BYTES:
        return None
    address, meaning = int.from_bytes(data[:8], "little"), encoding.LAYOUT_BYTES
    try:
        tensor = Tensor(address, encoding.decode(data[meaning]))
        again = _encoded(driver, tensor)
    except (encoding.Malformed, PtxspliceError):
        return None
    differing = int.from_bytes(data[meaning], "little") ^ int.from_bytes(again[meaning], "little")
    return None if differing & ~_WORKAROUND else tensor


def _encoded(driver: Driver, tensor: Tensor) -> bytes:
    layout, data = tensor.layout, ctypes.create_string_buffer(TENSOR_MAP_BYTES)
    box: list[object] = [(c_uint32 * 5)(*layout.box)]
    if layout.is_im2col:
        corners = [(c_int32 * 3)(*each) for each in (layout.lower_corner, layout.upper_corner)]
        box = [*corners, layout.channels, layout.pixels]
    driver.call(
        "cuTensorMapEncodeIm2col" if layout.is_im2col else "cuTensorMapEncodeTiled",
        data,
        list(TENSOR_ELEMENT_BYTES).index(layout.dtype),
        len(layout.dims),
        tensor.address,
        (c_uint64 * 5)(*layout.dims),
        (c_uint64 * 5)(*layout.strides),
        *box,
        (c_uint32 * 5)(*layout.element_strides),
        _INTERLEAVES.index(layout.interleave),
        _SWIZZLES.index(layout.swizzle),
        _PROMOTIONS.index(layout.l2_promotion),
        int(layout.fill == "nan"),
    )
    return data.raw
