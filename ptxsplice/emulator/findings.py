"""What a kernel did wrong, before the scheduler adds the line, block and thread."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import numpy as np

from ptxsplice.emulator.values import Array, Partial, Value
from ptxsplice.source import Span

Index = tuple[int, ...]
RACE_KIND = "shared_memory_race"
DEADLOCK_KIND = "deadlock"
UNDEFINED_KINDS = ("undefined", "undefined_store")


class Finding(Exception):
    """Raised by an instruction; `lanes` are the threads at fault, of which the first is named."""

    def __init__(
        self,
        what: str,
        lanes: Array,
        detail: str = "",
        *,
        hint: str,
        kind: str | None = None,
        span: Span | None = None,
        other: Span | None = None,
    ) -> None:
        super().__init__(what)
        self.what = what
        self.detail = detail
        self.hint = hint
        self.kind = kind or re.sub(r"\W+", "_", what.lower())  # of the Fault that it becomes
        self.lanes = lanes
        self.span = span  # if it is not about the instruction being run
        self.other = other  # another instruction that has a part in it
        block, warp, item = first(lanes)[:3]
        # Matrix instructions spread any number of accesses over a warp's lanes.
        self.place = block, warp, item * 32 // lanes.shape[2]


class Undefined(Finding):
    def __init__(self, use: str, lanes: Array, origins: tuple[str, ...], kind: str) -> None:
        detail = "it comes from " + ", or from ".join(origins)
        hint = "write the register or the memory on every path before it is read"
        if all("took no part" in origin for origin in origins):
            hint = "let every lane that is read take part, or ignore what comes from the others"
        super().__init__(f"an undefined value reaches {use}", lanes, detail, hint=hint, kind=kind)
        self.origins = origins


_listener: ContextVar[Callable[[Finding], None] | None] = ContextVar("listener", default=None)


def report(finding: Finding) -> None:
    """For a finding that the run could go on from: it is raised, unless someone is listening."""
    listener = _listener.get()
    if listener is None:
        raise finding
    listener(finding)


@contextlib.contextmanager
def listening(listener: Callable[[Finding], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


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
        report(Undefined(use, lanes, value.origins, kind))
    return value.bits
