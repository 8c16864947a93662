"""Arrays and tensors as a kernel sees them: an address in some memory, which others may share."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ptxsplice.plan import Buffer, Pointer, Resident, elements
from ptxsplice.plan.device import Bytes

_SPECIALISED_ALIGNMENT = 16  # Triton compiles a kernel apart for pointers that have it


class View:
    """To Triton it is a tensor, aligned as it would be if its storage were allocated on a GPU."""

    def __init__(self, array: Any, dtype: Any = None) -> None:
        torch = sys.modules.get("torch")  # whoever has a tensor has imported it
        self._torch = torch if torch and isinstance(array, torch.Tensor) else None
        if self._torch:
            self.address, self._origin = array.data_ptr(), array.untyped_storage().data_ptr()
            self._width = array.element_size()
            self._strides = [stride * self._width for stride in array.stride()]
        else:
            array = np.asarray(array)
            array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
            owner = array
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            self.address, self._origin = array.ctypes.data, owner.ctypes.data
            self._width, self._strides = array.itemsize, list(array.strides)
        self._array = array
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.dtype = array.dtype if dtype is None else dtype
        self.type = elements.element_type(array.dtype)

    def data_ptr(self) -> int:
        return int(self.address - self._origin) % _SPECIALISED_ALIGNMENT

    @property
    def span(self) -> range:
        """From its lowest byte to its highest, with whatever its strides skip."""
        if 0 in self.shape:
            return range(0)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self._strides, strict=True)]
        low = self.address + sum(each for each in reaches if each < 0)
        return range(low, self.address + sum(each for each in reaches if each > 0) + self._width)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """Its extents in the order of memory; flat, if it has gaps or repeats."""
        axes = sorted(zip(self._strides, self.shape, strict=True), reverse=True)
        size = self._width
        for stride, extent in reversed(axes):
            if extent > 1 and stride != size:
                return (len(self.span) // self._width,)
            size *= extent
        in_order = [n for _, n in axes if n > 1] == [n for n in self.shape if n > 1]
        strides = [s for s, n in zip(self._strides, self.shape, strict=True) if n > 1]
        row_major = in_order and strides == sorted(strides, reverse=True)
        return self.shape if row_major else tuple(extent for _, extent in axes)

    def read(self) -> Bytes:
        span = self.span
        if not self._torch:
            return np.frombuffer(ctypes.string_at(span.start, len(span)), np.uint8)
        storage = self._torch.empty(0, dtype=self._torch.uint8, device=self._array.device)
        part = storage.set_(self._array.untyped_storage())[span.start - self._origin :][: len(span)]
        return np.array(part.cpu().numpy())


def is_array(value: object) -> bool:
    return not isinstance(value, np.generic) and hasattr(value, "__array__")


def pointer_to(name: str, view: View) -> Pointer:
    return Pointer(name, view.address - view.span.start)


def buffers(views: Mapping[str, View]) -> Iterator[Buffer]:
    """An output for each. Those that overlap, or lie off alignment, are residents of one buffer."""
    for names in _overlapping(views):
        first = min((views[name] for name in names), key=lambda each: each.span.start)
        lead = (first.data_ptr() + first.span.start - first.address) % _SPECIALISED_ALIGNMENT
        if len(names) == 1 and not lead:
            data = first.read().view(elements.STORAGE[first.type])
            yield Buffer(names[0], first.type, first.stored_shape, data=data, output=True)
            continue
        start, storage = first.span.start - lead, f"{names[0]}_storage"
        data = np.zeros(max(views[name].span.stop for name in names) - start, np.uint8)
        residents = []
        for name in names:
            view, offset = views[name], views[name].span.start - start
            data[offset : offset + len(view.span)] = view.read()
            place: dict[str, Any] = {"offset": offset, "alias": storage, "output": True}
            residents.append(Resident(name, view.type, view.stored_shape, **place))
        yield Buffer(storage, "u8", data=data, residents=residents)


def _overlapping(views: Mapping[str, View]) -> list[list[str]]:
    """Groups of names, each and all in the order of the parameters."""
    groups: list[list[str]] = []
    end = 0
    for name in sorted(views, key=lambda name: views[name].span.start):
        if views[name].span.start >= end:
            groups.append([])
        groups[-1].append(name)
        end = max(end, views[name].span.stop)
    order = list(views).index
    return sorted((sorted(each, key=order) for each in groups), key=lambda each: order(each[0]))
