"""The functions that the driver supplies to kernels: printf, assert, malloc and free."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator import formatting, values
from ptxsplice.emulator.findings import Finding, at, defined, first
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.layout import aligned
from ptxsplice.emulator.memory import spaces
from ptxsplice.emulator.values import NONE, Array, as_mask

_MOST_CHARACTERS = 1 << 16  # of one string
_Thread = tuple[int, ...]


class Builtin(NamedTuple):
    run: Callable[..., Array]  # of a group and the arguments
    takes: tuple[str, ...]
    gives: str | None
    ordered: bool = True  # blocks must run in one process, in their order


def _print(group: Group, formats: Array, arguments: Array) -> Array:
    """Threads print in their order. The result is the number of arguments, as on the card."""
    counts, lines = np.full(group.batch.shape, -1, np.int32), {}
    texts = _strings(group, formats, as_mask(group.lanes & (formats != 0)))
    for text in dict.fromkeys(texts.values()):
        lanes = np.zeros(group.batch.shape, bool)
        lanes[tuple(zip(*(t for t in texts if texts[t] == text), strict=True))] = True
        pieces = formatting.parse(text)
        columns = _arguments(group, arguments.view(np.int64), as_mask(lanes), pieces)
        for thread in _threads(group, lanes):
            lines[thread] = formatting.render(pieces, (column[thread] for column in columns))
        counts[lanes] = len(columns)
    group.batch.printed += [lines[thread] for thread in sorted(lines)]
    return values.simplified(counts.view(np.uint32))


def _arguments(
    group: Group, start: Array, lanes: Array, pieces: list[formatting.Piece]
) -> list[dict[_Thread, int | str]]:
    """Each argument's bits, or its string, for every thread. They lie at their own alignment."""
    columns: list[dict[_Thread, int | str]] = []
    offset = 0
    for size, is_string in formatting.arguments(pieces):
        offset = aligned(offset, size)
        found = spaces.load(group, "generic", start + offset, f"u{size}", 1, lanes)
        numbers, offset = defined(found, lanes, "printf")[..., 0], offset + size
        texts = _strings(group, numbers, as_mask(lanes & (numbers != 0))) if is_string else {}
        columns.append({t: texts.get(t, at(numbers, t)) for t in _threads(group, lanes)})
    return columns


def _strings(group: Group, addresses: Array, lanes: Array) -> dict[_Thread, str]:
    reading, columns = lanes, [values.uniform(0, np.uint8)]
    while reading is not NONE and len(columns) <= _MOST_CHARACTERS:
        place = addresses.view(np.int64) + len(columns) - 1
        found = spaces.load(group, "generic", place, np.uint8, 1, reading)
        columns.append(defined(found, reading, "a string")[..., 0] * reading)
        reading = as_mask(reading & (columns[-1] != 0))
    rows = values.bits_of(values.joined(columns))
    rows = np.broadcast_to(rows, (*group.batch.shape, len(columns)))
    return {
        thread: rows[thread].tobytes().strip(b"\0").decode(errors="replace")
        for thread in _threads(group, lanes)
    }


def _threads(group: Group, lanes: Array) -> Iterator[_Thread]:
    return map(tuple, np.argwhere(np.broadcast_to(lanes, group.batch.shape)).tolist())


def _fail(group: Group, message: Array, file: Array, line: Array, *_: Array) -> Array:
    hint, thread = "see which of the kernel's own checks leads here", first(group.lanes)
    try:
        text, name = (
            _strings(group, each, _alone(group, thread))[thread] for each in (message, file)
        )
        detail = f"`{text}` at {name}:{at(line, thread)}"
    except Finding:
        detail = ""
    raise Finding("failed assertion", group.lanes, detail, hint=hint)


def _alone(group: Group, thread: _Thread) -> Array:
    lanes = np.zeros(group.batch.shape, bool)
    lanes[thread] = True
    return lanes


def _allocate(group: Group, sizes: Array) -> Array:
    heap, addresses = (
        group.batch.launch.program.symbols.heap,
        np.zeros(group.batch.shape, np.uint64),
    )
    group.batch.changes += 1
    for thread in _threads(group, group.lanes):
        addresses[thread] = heap.allocate(at(sizes, thread))
    return addresses


def _free(group: Group, addresses: Array) -> Array:
    heap = group.batch.launch.program.symbols.heap
    group.batch.changes += 1
    for thread in _threads(group, group.lanes):
        if not heap.free(address := at(addresses, thread)):
            detail = f"malloc did not give {address:#x}, or it was freed before"
            raise Finding("bad free", _alone(group, thread), detail, hint="free each block once")
    return NONE


FUNCTIONS = {
    "vprintf": Builtin(_print, ("b64", "b64"), "b32"),
    "__assertfail": Builtin(_fail, ("b64", "b64", "b32", "b64", "b64"), None, ordered=False),
    "malloc": Builtin(_allocate, ("b64",), "b64"),
    "free": Builtin(_free, ("b64",), None),
}
