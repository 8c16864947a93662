"""A tensor map in a plan: the arguments of the driver's encoder, held to the driver's rules."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields
from typing import Any

from ptxsplice.plan import elements, values
from ptxsplice.plan.arguments import Argument, Bindings, Files, Pointer, pointer
from ptxsplice.plan.device import TENSOR_ELEMENT_BYTES, TENSOR_MAP_BYTES, TensorLayout
from ptxsplice.source import PtxspliceError

# The hardware has no such types, and moves their bits as these.
_MOVED_AS = {"s8": "u8", "e4m3": "u8", "e5m2": "u8", "s16": "u16"}
_IM2COL_KEYS = ("lower_corner", "upper_corner", "channels", "pixels")
_CORNER_BITS = {3: 16, 4: 8, 5: 5}  # by rank
_MOST_BOX_BYTES = 228 << 10  # a multiprocessor's shared memory


@dataclass(frozen=True, eq=False)
class TensorMap(Argument):
    """What `cuTensorMapEncodeTiled` takes, innermost dimension first; strides are bytes.

    With `pixels` and `channels` in place of `box`, it is `cuTensorMapEncodeIm2col`'s. Its name,
    as an argument or in `pointers`, stands for its 128 bytes.
    """

    name: str
    buffer: str | Pointer
    dtype: str
    dims: Sequence[int]
    strides: Sequence[int] | None = None  # one fewer than `dims`; by default the tensor is packed
    box: Sequence[int] | None = None
    _: KW_ONLY
    element_strides: Sequence[int] | None = None
    swizzle: int = 0
    fill: str = "zero"
    interleave: int = 0
    l2_promotion: int = 0
    lower_corner: Sequence[int] | None = None
    upper_corner: Sequence[int] | None = None
    channels: int | None = None
    pixels: int | None = None
    layout: TensorLayout = field(init=False, repr=False)
    size = TENSOR_MAP_BYTES

    def __post_init__(self) -> None:
        values.settle(self, name=values.text(self.name, "a name"))
        with values.about(f"tensor map {self.name}"):
            values.settle(self, buffer=pointer(self.buffer), layout=self._layout())
            _check(self.layout)

    @property
    def start(self) -> Pointer:
        return pointer(self.buffer)

    @property
    def alignment(self) -> int:
        """Of the tensor's first element."""
        return max(16, self.layout.interleave)

    @property
    def extent(self) -> int:
        """The bytes from the tensor's first element to the end of its last."""
        layout = self.layout
        steps = zip(layout.dims[1:], layout.strides, strict=True)
        row = layout.dims[0] * layout.unit_bytes
        return row + sum((extent - 1) * stride for extent, stride in steps)

    def pack(self, bindings: Bindings) -> bytes:
        address = int.from_bytes(self.start.pack(bindings), "little")
        with values.about(f"tensor map {self.name}"):
            return bindings.device.encode_tensor_map(self.layout, address)

    def hashed(self, bindings: Bindings) -> list[Any]:
        return [asdict(self.layout), *self.start.hashed(bindings)]

    def written(self, files: Files) -> object:
        return self.name

    def table(self) -> dict[str, object]:
        """Its own table in TOML; None stands for a default."""
        layout = self.layout
        table = {"buffer": str(self.start)} | {k: v or None for k, v in asdict(layout).items()}
        table["element_strides"] = table["element_strides"] if layout.is_strided else None
        table["fill"] = None if layout.fill == "zero" else layout.fill
        return table

    def describe(self) -> str:
        return f"the tensor map {super().describe()}"

    def references(self) -> Iterator[Pointer]:
        yield self.start

    def __str__(self) -> str:
        return self.name

    def _layout(self) -> TensorLayout:
        dtype, dims = _element_type(self.dtype), values.extents(self.dims, "dims")
        if not 1 <= len(dims) <= 5:
            raise values.wrong("dims", self.dims, "one to five numbers")
        interleave = _one_of(self.interleave, "interleave", (0, 16, 32))
        strides, steps = self.strides, self.element_strides
        if strides is None:
            unit = interleave or TENSOR_ELEMENT_BYTES[dtype]
            strides = [unit * math.prod(dims[:rank]) for rank in range(1, len(dims))]
        steps = [1] * len(dims) if steps is None else steps
        return TensorLayout(
            dtype=dtype,
            dims=_numbers(dims, "dims", len(dims), range(1, (1 << 32) + 1)),
            strides=_numbers(strides, "strides", len(dims) - 1, range(1 << 40)),
            element_strides=_numbers(steps, "element_strides", len(dims), range(1, 9)),
            swizzle=_one_of(self.swizzle, "swizzle", (0, 32, 64, 128)),
            fill=values.choice(self.fill, "fill", ("zero", "nan")),
            interleave=interleave,
            l2_promotion=_one_of(self.l2_promotion, "l2_promotion", (0, 64, 128, 256)),
            **self._box(len(dims)),
        )

    def _box(self, rank: int) -> dict[str, Any]:
        given = [key for key in _IM2COL_KEYS if getattr(self, key) is not None]
        if self.box is not None and given:
            raise PtxspliceError(f"`{given[0]}` is for im2col, and `box` is not", hint="keep one")
        if self.box is not None:
            return {"box": _numbers(self.box, "box", rank, range(1, 257))}
        if self.channels is None or self.pixels is None:
            raise PtxspliceError(
                "it has no `box`", hint="add one; or for im2col, `channels` and `pixels`"
            )
        if rank not in _CORNER_BITS:
            raise values.wrong("dims", self.dims, "three to five numbers for im2col")
        bound = 1 << _CORNER_BITS[rank] - 1
        corners = {
            key: _numbers(
                getattr(self, key) or [0] * (rank - 2), key, rank - 2, range(-bound, bound)
            )
            for key in _IM2COL_KEYS[:2]
        }
        return corners | {
            "channels": _numbers(self.channels, "channels", 1, range(1, 257))[0],
            "pixels": _numbers(self.pixels, "pixels", 1, range(1, 1025))[0],
        }


KEYS = tuple(each.name for each in fields(TensorMap) if each.init and each.name != "name")


def _check(layout: TensorLayout) -> None:
    unit = max(16, layout.interleave)
    inner = (layout.channels or layout.box[0]) * layout.element_bytes
    if any(stride % unit for stride in layout.strides):
        hint = "strides count bytes; pad the rows"
        raise values.wrong("strides", list(layout.strides), f"multiples of {unit}", hint)
    if layout.interleave and len(layout.dims) < 3:
        raise values.wrong("dims", list(layout.dims), "three to five numbers with `interleave`")
    if layout.interleave == 32 and layout.swizzle != 32:
        raise values.wrong("swizzle", layout.swizzle, "32 where `interleave` is")
    if inner % 16:
        raise PtxspliceError(
            f"the box's innermost dimension has {inner} bytes, which is no multiple of 16",
            hint="the innermost dimension comes first",
        )
    if not layout.interleave and inner > layout.swizzle > 0:
        raise PtxspliceError(
            f"the box's innermost dimension has {inner} bytes, more than its swizzle's "
            f"{layout.swizzle}",
            hint="choose a narrower box or a wider swizzle; the innermost dimension comes first",
        )
    if layout.fill == "nan" and layout.dtype[0] in "us":
        raise PtxspliceError(f"{layout.dtype} has no NaN to fill with", hint='use `fill = "zero"`')
    if layout.box_bytes > _MOST_BOX_BYTES:
        raise PtxspliceError(
            f"the box has {layout.box_bytes:,} bytes, more than any card's shared memory",
            hint="choose a smaller box",
        )
    spatial = zip(layout.pixel_axes, layout.lower_corner, layout.upper_corner, strict=True)
    if any(layout.dims[axis] + upper - lower < 1 for axis, lower, upper in spatial):
        raise PtxspliceError("the corners leave no pixel between them", hint="move them apart")


def _element_type(name: object) -> str:
    spelling = str(name).strip().lower().replace("tfloat32", "tf32").replace("float32_", "f32_")
    if spelling in TENSOR_ELEMENT_BYTES:
        return spelling
    type = elements.element_type(name)
    return _MOVED_AS.get(type, type)


def _numbers(given: object, what: str, count: int, allowed: range) -> tuple[int, ...]:
    items = given if isinstance(given, (list, tuple)) else [given]
    if len(items) != count:
        raise values.wrong(what, given, f"{count} number{'s' * (count != 1)}")
    numbers = tuple(values.whole(item, f"each number of {what}", allowed.start) for item in items)
    if any(number not in allowed for number in numbers):
        raise values.wrong(what, given, f"at most {allowed[-1]:,}")
    return numbers


def _one_of(given: object, what: str, choices: Collection[int]) -> int:
    if (number := values.whole(given, what)) not in choices:
        raise values.wrong(what, given, f"one of {', '.join(map(str, choices))}")
    return number
