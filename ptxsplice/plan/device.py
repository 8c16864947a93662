"""What a backend offers: the one seam between plans and the CPU emulator or the GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ptxsplice.ir.model import Function, Module
from ptxsplice.plan.linking import Linked

Dim3 = tuple[int, int, int]
Bytes = NDArray[np.uint8]

TENSOR_MAP_BYTES = 128
TENSOR_MAP_ALIGNMENT = 64
# In the order of the driver's CUtensorMapDataType.
TENSOR_ELEMENT_BYTES = {
    **{"u8": 1, "u16": 2, "u32": 4, "s32": 4, "u64": 8, "s64": 8, "f16": 2, "f32": 4, "f64": 8},
    **{"bf16": 2, "f32_ftz": 4, "tf32": 4, "tf32_ftz": 4},
}


@dataclass(frozen=True)
class ImageFormat:
    """A 2D image in packed rows, and how a kernel sees it."""

    kind: Literal["texture", "surface"]
    width: int
    height: int
    channels: int  # 1, 2 or 4
    format: str  # f16 f32 u8 s8 u16 s16 u32 s32 unorm8 snorm8 unorm16 snorm16
    filter: Literal["point", "linear"] = "point"
    address: Literal["clamp", "wrap", "mirror", "border"] = "clamp"
    normalized: bool = False  # coordinates run over 0..1


@dataclass(frozen=True, kw_only=True)
class TensorLayout:
    """All that a tensor map says but the tensor's address. The innermost dimension is first."""

    dtype: str  # of TENSOR_ELEMENT_BYTES
    dims: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, from the second dimension on
    box: tuple[int, ...] = ()  # none for im2col
    element_strides: tuple[int, ...]
    swizzle: int = 0  # bytes, as are `interleave` and `l2_promotion`
    fill: str = "zero"  # or nan
    interleave: int = 0
    l2_promotion: int = 0
    lower_corner: tuple[int, ...] = ()  # this and the rest are for im2col
    upper_corner: tuple[int, ...] = ()
    channels: int = 0
    pixels: int = 0

    @property
    def is_im2col(self) -> bool:
        return not self.box

    @property
    def is_strided(self) -> bool:
        return max(self.element_strides) > 1

    @property
    def element_bytes(self) -> int:
        return TENSOR_ELEMENT_BYTES[self.dtype]

    @property
    def unit_bytes(self) -> int:
        """What the innermost dimension counts: elements, or interleaved groups of channels."""
        return self.interleave or self.element_bytes

    @property
    def pixel_axes(self) -> range:
        """The dimensions that im2col's corners bound. Interleaved channels follow them."""
        first = 0 if self.interleave else 1
        return range(first, first + len(self.lower_corner))

    @property
    def counts(self) -> tuple[int, ...]:
        """How many units a tiled copy takes along each dimension."""
        counts = [-(-n // step) for n, step in zip(self.box, self.element_strides, strict=True)]
        if self.interleave:
            counts[-2] = 1  # a copy takes one group of channels, whatever the box says
        else:
            counts[0] = self.box[0]  # and without groups, it takes no stride along a row
        return tuple(counts)

    @property
    def inner_bytes(self) -> int:
        """Of one row of the box, or one pixel."""
        if self.is_im2col:
            return self.interleave or self.channels * self.element_bytes
        return self.counts[0] * self.unit_bytes

    @property
    def box_bytes(self) -> int:
        """What one copy moves."""
        return (self.pixels if self.is_im2col else math.prod(self.counts[1:])) * self.inner_bytes


class Device(Protocol):
    """Memory that stays resident, and launches over it. Failures are PtxspliceErrors."""

    def allocate(self, name: str, size: int) -> int:
        """The address of new zero-filled memory, 256-byte aligned. Messages use the name."""

    def write(self, address: int, data: Bytes) -> None: ...

    def read(self, address: int, size: int) -> Bytes: ...

    def create_image(self, name: str, layout: ImageFormat, data: Bytes) -> int:
        """The 64-bit handle of a new texture or surface."""

    def read_image(self, handle: int) -> Bytes: ...

    def encode_tensor_map(self, layout: TensorLayout, address: int) -> bytes:
        """The 128 bytes that describe a tensor at an address."""

    def link(self, linked: Linked) -> None:
        """Make these modules one program. It comes before any of them is prepared."""

    def prepare(self, entry: Function) -> None:
        """Compile or decode an entry, refusing what cannot run. Doing so again costs nothing."""

    def variable_address(self, module: Module, name: str) -> int:
        """Where a module's `.global` or `.const` variable lies, for `read` and `write`."""

    def launch(
        self,
        entry: Function,
        grid: Dim3,
        block: Dim3,
        shared: int,
        args: Sequence[bytes],
        *,
        cluster: Dim3 | None = None,
        cooperative: bool = False,
    ) -> float:
        """Run to the end, with each parameter's bytes; return the seconds on the device."""

    def describe(self) -> dict[str, str]:
        """Evidence: `backend`, `device`, `model` (the tensor-core arithmetic) and `toolchain`."""

    def close(self) -> None: ...
