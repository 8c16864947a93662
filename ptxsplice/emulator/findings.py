"""What a kernel did wrong, before the scheduler adds the line, block and thread."""

from __future__ import annotations

import numpy as np

from ptxsplice.emulator.values import Array, Partial, Value

Index = tuple[int, ...]


class Finding(Exception):
    """Raised by an instruction; `lanes` are the threads at fault, of which the first is named."""

    def __init__(
        self, what: str, lanes: Array, detail: str = "", *, hint: str, kind: str | None = None
    ) -> None:
        super().__init__(what)
        self.what = what
        self.detail = detail
        self.hint = hint
        self.kind = kind  # of the Fault that it becomes
        block, warp, item = first(lanes)[:3]
        # Matrix instructions spread any number of accesses over a warp's lanes.
        self.place = block, warp, item * 32 // lanes.shape[2]


def first(lanes: Array) -> Index:
    return tuple(int(axis) for axis in np.unravel_index(lanes.argmax(), lanes.shape))


def at(array: Array, index: Index) -> int:
    """One item of an array that may be broadcast."""
    return int(array[tuple(min(i, n - 1) for i, n in zip(index, array.shape, strict=False))])


def defined(value: Value, mask: Array, use: str, kind: str = "undefined") -> Array:
    """The bits of a value that is about to matter in the lanes of `mask`."""
    if not isinstance(value, Partial):
        return value
    lanes = value.holes.any(axis=tuple(range(3, value.holes.ndim))) & mask
    if lanes.any():
        raise Finding(
            f"an undefined value reaches {use}",
            lanes,
            "it comes from " + ", or from ".join(value.origins),
            hint="write the register or the memory on every path before it is read",
            kind=kind,
        )
    return value.bits
