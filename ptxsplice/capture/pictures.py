"""The program's textures and surfaces, as a plan's images."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ptxsplice.capture import structs
from ptxsplice.capture.agent import WINDOW_BYTES
from ptxsplice.capture.driver import Driver
from ptxsplice.plan import elements
from ptxsplice.plan.device import Bytes, ImageFormat
from ptxsplice.plan.memory import IMAGE_ELEMENTS
from ptxsplice.source import Unsupported

Kind = Literal["texture", "surface"]

_ARRAY, _PITCHED = 0, 3  # of CUresourcetype
_ON_HOST, _ON_DEVICE, _IN_ARRAY = 1, 2, 3  # CUmemorytype
_AS_INTEGER, _NORMALIZED, _SRGB = 0x1, 0x2, 0x10
_ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")
_NORMS = ("unorm8", "unorm16", "snorm8", "snorm16")
_FORMATS = {  # CUarray_format
    **{1: "u8", 2: "u16", 3: "u32", 8: "s8", 9: "s16", 10: "s32", 0x10: "f16", 0x20: "f32"},
    **{0xC0 + 3 * index + width: name for index, name in enumerate(_NORMS) for width in range(3)},
}


class Picture:
    """What lies behind one handle."""

    size = 8

    def __init__(self, driver: Driver, kind: Kind, handle: int) -> None:
        self._resource = resource = structs.CUDA_RESOURCE_DESC()
        driver.call(_DESCRIBE[kind], resource, handle)
        shape: Any = resource
        if resource.type == _ARRAY:
            shape = structs.CUDA_ARRAY3D_DESCRIPTOR()
            driver.call("cuArray3DGetDescriptor_v2", shape, resource.source)
        is_flat = resource.type == _PITCHED or (resource.type == _ARRAY and not shape.depth)
        if not (is_flat and shape.height):
            raise Unsupported(f"its {kind} is not a plain image of two dimensions, as a plan's are")
        if shape.format not in _FORMATS:
            raise Unsupported(f"a plan cannot hold a {kind} of format {shape.format:#x}")
        format = _FORMATS[shape.format]
        pixel = shape.channels * elements.STORAGE[IMAGE_ELEMENTS[format]].itemsize
        self._row_bytes: int = shape.width * pixel
        self.layout = ImageFormat(kind, shape.width, shape.height, shape.channels, format)
        if kind == "texture":
            self.layout = _sampled(driver, handle, self.layout)
        self.before = self.after = np.empty(0, np.uint8)

    @property
    def bytes(self) -> int:
        return self._row_bytes * self.layout.height

    def read(self, driver: Driver) -> Bytes:
        data = np.empty(self.bytes, np.uint8)
        for part, device, host in self._bands(driver, data):
            self._copy(driver, device, host, part)
            part[:] = driver.agent.window[: part.size]
        return data

    def write(self, driver: Driver, data: Bytes) -> None:
        """Only for a surface, which is always an array."""
        for part, device, host in self._bands(driver, data):
            driver.agent.window[: part.size] = part.data
            self._copy(driver, host, device, part)
        driver.synchronize()

    def _bands(
        self, driver: Driver, data: Bytes
    ) -> Iterator[tuple[Bytes, structs.CopyEnd, structs.CopyEnd]]:
        """As many rows at a time as the window holds."""
        resource, rows = self._resource, WINDOW_BYTES // self._row_bytes
        host = structs.CopyEnd(0, 0, _ON_HOST, driver.agent.window_address, 0, 0, self._row_bytes)
        for row in range(0, self.layout.height, rows):
            if resource.type == _ARRAY:
                device = structs.CopyEnd(0, row, _IN_ARRAY, array=resource.source)
            else:
                device = structs.CopyEnd(0, row, _ON_DEVICE, 0, resource.source, 0, resource.pitch)
            yield data[row * self._row_bytes : (row + rows) * self._row_bytes], device, host

    def _copy(
        self, driver: Driver, source: structs.CopyEnd, to: structs.CopyEnd, part: Bytes
    ) -> None:
        rows = part.size // self._row_bytes
        driver.call("cuMemcpy2D_v2", structs.CUDA_MEMCPY2D(source, to, self._row_bytes, rows))


_DESCRIBE = {"texture": "cuTexObjectGetResourceDesc", "surface": "cuSurfObjectGetResourceDesc"}


def is_handle(driver: Driver, kind: Kind, value: int) -> bool:
    return value > 0 and not driver.status(_DESCRIBE[kind], structs.CUDA_RESOURCE_DESC(), value)


def _sampled(driver: Driver, handle: int, plain: ImageFormat) -> ImageFormat:
    driver.call("cuTexObjectGetTextureDesc", sampling := structs.CUDA_TEXTURE_DESC(), handle)
    format, normalized = plain.format, bool(sampling.flags & _NORMALIZED)
    if format in ("u8", "u16", "s8", "s16") and not sampling.flags & _AS_INTEGER:
        format = f"{format[0]}norm{format[1:]}"
    size = plain.width, plain.height, plain.channels
    # Without normalized coordinates, the hardware clamps where it is told to wrap or mirror.
    modes = {_ADDRESS_MODES[mode] for mode in sampling.address[:2]}
    modes = {mode if normalized or mode == "border" else "clamp" for mode in modes}
    if len(modes) > 1 or sampling.flags & _SRGB or ("border" in modes and any(sampling.border)):
        raise Unsupported(
            "a plan cannot hold a texture with sRGB, a border colour, or two address modes"
        )
    filter: Literal["point", "linear"] = "linear" if sampling.filter else "point"
    return ImageFormat("texture", *size, format, filter, modes.pop(), normalized)  # type: ignore[arg-type]
