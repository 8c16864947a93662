"""The named memory of a plan: buffers, the residents inside them, and images."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from ptxsplice.plan import arena, datafiles, elements, values
from ptxsplice.plan.arguments import pointer_table
from ptxsplice.plan.device import Bytes, ImageFormat
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath

IMAGE_ELEMENTS = {
    **{name: name for name in ("f16", "f32", "u8", "s8", "u16", "s16", "u32", "s32")},
    **{f"{sign}norm{bits}": f"{sign}{bits}" for sign in "us" for bits in (8, 16)},
}


@dataclass(frozen=True, eq=False)
class Memory:
    """A named array. Type and shape default to those of `file` or `data`; with neither, zeros."""

    name: str
    dtype: str = ""
    shape: Sequence[int] | None = None
    _: KW_ONLY
    file: StrPath | None = None  # its bytes
    key: str | None = None  # which array, in a file of several; by default that of its own name
    data: Any = field(default=None, repr=False)  # its values
    output: bool = False
    probe: bool = False  # set aside for probes: not an input, and not the kernel's to touch
    pointers: Mapping[int, Any] = field(default_factory=dict)  # written over its bytes, by offset

    def __post_init__(self) -> None:
        values.settle(self, name=values.text(self.name, "a name"))
        with values.about(f"{type(self).__name__.lower()} {self.name}"):
            self._settle()

    def _settle(self) -> None:
        dtype = "" if self.dtype in ("", None) else elements.element_type(self.dtype)
        shape = None if self.shape is None else values.extents(self.shape, "shape")
        if self.file is not None and self.data is not None:
            raise PtxspliceError("it has both a file and data", hint="keep one")
        if self.file is not None:
            dtype, shape = _from_file(self._inspect(self.file), dtype, shape)
        elif self.data is not None:
            array = elements.as_array(self.data)
            dtype = dtype or elements.element_type(array.dtype)
            if shape is None:
                raw = isinstance(self.data, (bytes, bytearray, memoryview))
                shape = _flat(array.size, dtype) if raw else array.shape
        elif shape is None:
            raise PtxspliceError("it has no size", hint="give `dtype` and `shape`, or a `file`")
        elif not dtype:
            raise PtxspliceError("it has a shape but no type", hint='add one: `dtype = "f32"`')
        values.settle(self, dtype=dtype, shape=shape)
        values.settle(self, output=values.flag(self.output, "output"))
        values.settle(self, probe=values.flag(self.probe, "probe"))
        if self.size == 0:
            raise PtxspliceError("its size is zero", hint="give it at least one element")
        if self.size >= values.ADDRESS_SPACE // 2:
            raise PtxspliceError("its size overflows 64 bits", hint="choose a smaller shape")
        if self.output and self.name.startswith("_"):
            raise PtxspliceError("names with a leading _ are kept for evidence", hint="rename it")
        owner = type(self).__name__.lower()
        values.settle(self, pointers=pointer_table(self.pointers, self.size, owner))
        if self.data is not None:
            values.settle(self, data=elements.fitted(self.data, dtype, self.extents))

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(self.shape or ())

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.extents) * elements.STORAGE[self.dtype].itemsize

    @property
    def initialised(self) -> bool:
        return self.file is not None or self.data is not None

    def contents(self) -> Bytes | None:
        """The bytes that it starts with before any pointer is written, or None for zeros."""
        if self.file is None:
            return None if self.data is None else elements.as_bytes(self.data)
        found = self._inspect(self.file)
        _from_file(found, self.dtype, self.extents)  # it may have changed since the plan was read
        return found.read()

    def _inspect(self, file: StrPath) -> datafiles.DataFile:
        key = None if self.key is None else values.text(self.key, "key")
        return datafiles.inspect(Path(file), key, self.name)


@dataclass(frozen=True, eq=False, kw_only=True)
class Resident(Memory):
    """A named part of a buffer. An alias lies inside another resident, or the buffer itself."""

    offset: int  # from the start of the buffer, for an alias too
    align: int | None = None  # by default, the element's size
    alias: str | None = None

    def _settle(self) -> None:
        super()._settle()
        align = elements.STORAGE[self.dtype].itemsize if self.align is None else self.align
        values.settle(
            self,
            offset=values.whole(self.offset, "offset"),
            align=values.whole(align, "align", 1),
            alias=None if self.alias is None else values.text(self.alias, "alias"),
        )

    @property
    def end(self) -> int:
        return self.offset + self.size


@dataclass(frozen=True, eq=False, kw_only=True)
class Buffer(Memory):
    """One allocation. That it exists certifies its residents: see `arena.certify`."""

    residents: Sequence[Resident] = ()

    def _settle(self) -> None:
        super()._settle()
        values.settle(self, residents=tuple(self.residents))
        arena.certify(self.name, self.size, self.residents)


@dataclass(frozen=True, eq=False, init=False)
class Image(Memory):
    """A 2D texture or surface: rows of pixels of channels. As an argument it is its handle."""

    layout: ImageFormat = field(kw_only=True)

    def __init__(
        self,
        name: str,
        layout: ImageFormat,
        *,
        file: StrPath | None = None,
        data: Any = None,
        output: bool = False,
    ) -> None:
        with values.about(f"image {name}"):
            layout = _normal_layout(layout)
        values.settle(self, layout=layout)
        shape = (layout.height, layout.width, layout.channels)
        dtype = IMAGE_ELEMENTS[layout.format]
        super().__init__(name, dtype, shape, file=file, data=data, output=output)


def _from_file(
    found: datafiles.DataFile, dtype: str, shape: tuple[int, ...] | None
) -> tuple[str, tuple[int, ...]]:
    name, dtype = os.fspath(found.path), dtype or found.element_type
    found.check_declared(dtype, shape is not None)
    width = elements.STORAGE[dtype].itemsize
    if shape is None:
        shape = found.shape if width == found.dtype.itemsize else _flat(found.size, dtype)
    if found.size != (size := math.prod(shape) * width):
        raise PtxspliceError(
            f"{name} holds {found.size:,} bytes, but {dtype}{list(shape)} is {size:,}",
            hint="correct the type or the shape",
        )
    return dtype, shape


def _flat(size: int, dtype: str) -> tuple[int]:
    return (size // elements.STORAGE[dtype].itemsize,)


def _normal_layout(layout: ImageFormat) -> ImageFormat:
    spelling = values.text(layout.format, "format").lower()
    changes: dict[str, Any] = {
        "kind": values.choice(layout.kind, "kind", ("texture", "surface")),
        "width": values.whole(layout.width, "width", 1),
        "height": values.whole(layout.height, "height", 1),
        "channels": values.whole(layout.channels, "channels", 1),
        "format": values.choice(elements.ALIASES.get(spelling, spelling), "format", IMAGE_ELEMENTS),
        "filter": values.choice(layout.filter, "filter", ("point", "linear")),
        "address": values.choice(layout.address, "address", ("clamp", "wrap", "mirror", "border")),
        "normalized": values.flag(layout.normalized, "normalized"),
    }
    layout = replace(layout, **changes)
    if layout.channels not in (1, 2, 4):
        raise values.wrong("channels", layout.channels, "1, 2 or 4", "pad RGB to four channels")
    if layout.filter == "linear" and layout.format[0] != "f" and "norm" not in layout.format:
        raise PtxspliceError(
            f"{layout.format} cannot be filtered", hint="use a float, unorm or snorm format"
        )
    if layout.address in ("wrap", "mirror") and not layout.normalized:
        raise PtxspliceError(
            f"the GPU ignores {layout.address} unless coordinates are normalized",
            hint="add `normalized = true`",
        )
    return layout
