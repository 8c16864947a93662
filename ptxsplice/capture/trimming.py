"""Which pieces of the program's allocations a plan needs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ptxsplice.capture.arrangement import Flags, Piece
from ptxsplice.capture.snapshot import Reference, Snapshot, Stretch
from ptxsplice.capture.tensor_maps import Tensor
from ptxsplice.plan.arena import BUFFER_ALIGNMENT, round_up
from ptxsplice.source import limits

_LEAST_BYTES = 16  # of a buffer that the launch is given but does not touch


class Marks(NamedTuple):
    """What a run on the CPU did to each byte of a piece."""

    loaded: Flags
    written: Flags


Touched = Mapping[Piece, Marks]


def whole(snapshot: Snapshot) -> list[Piece]:
    """Every allocation as it is."""
    kept = {each: _by_address(each) for each in snapshot.allocations}
    tensors = [each for each in _references(snapshot, kept) if isinstance(each, Tensor)]
    pieces = []
    for stretch in snapshot.allocations:
        ends = [each.span.stop for each in tensors if each.address in stretch.span]
        stop = max([stretch.span.stop, *ends])
        limits.CAPTURE_BYTES.check(stop - stretch.span.start, "a tensor map's tensor")
        pieces.append(Piece(stretch, range(stretch.span.start, stop), kept[stretch]))
    return pieces


def from_pointers(snapshot: Snapshot, pieces: Collection[Piece]) -> Touched:
    """A guess at the marks: each allocation is loaded from its lowest pointer to its end."""
    references = _references(snapshot, {each.stretch: each.references for each in pieces})
    addresses = [each for each in map(_target, references) if each is not None]
    marks = {}
    for piece in pieces:
        lowest = min((each for each in addresses if each in piece.span), default=piece.span.stop)
        marks[piece] = Marks(*np.zeros((2, len(piece.span)), bool))
        marks[piece].loaded[lowest - piece.span.start :] = True
    return marks


def trimmed(snapshot: Snapshot, marks: Touched, split: bool) -> list[Piece]:
    """From the marks of `whole`, only what the launch touched or points to.

    With `split`, each pointer into a pool starts a buffer of its own. That is wrong for a kernel
    that reaches from one into the next, which a replay shows.
    """
    kept = {
        piece.stretch: {
            address: each
            for address, each in piece.references.items()
            if marks[piece].loaded[address - piece.span.start]
        }
        for piece in marks
    }
    references = list(_references(snapshot, kept))
    pieces = []
    for piece, (loaded, written) in marks.items():
        stretch, base = piece.stretch, piece.span.start
        used = loaded | written | (piece.of(stretch.before) != piece.of(stretch.after))
        starts, joined = [], np.zeros(used.size, bool)  # no piece begins at a joined byte
        for each in references:
            address = _target(each)
            if address is not None and snapshot.allocation_at(address) is stretch:
                starts.append(address - base)
                if isinstance(each, Tensor):
                    used[address - base : each.span.stop - base] = True
                    joined[address - base + 1 : each.span.stop - base] = True
        for start, stop in _parts(used, joined, sorted(set(starts)), base, split):
            span = range(base + start, base + stop)
            inside = {at: each for at, each in kept[stretch].items() if at in span}
            ends = [at + each.size for at, each in inside.items() if isinstance(each, Tensor)]
            span = range(span.start, max([span.stop, *ends]))
            pieces.append(Piece(stretch, span, inside, bool(written[start:stop].any())))
    return pieces


def _parts(
    used: Flags, joined: Flags, pointers: list[int], base: int, split: bool
) -> Iterable[tuple[int, int]]:
    def aligned(offset: int) -> int:
        """A buffer is aligned as the allocator aligns it, so addresses keep their low bits."""
        return max(offset - (base + offset) % BUFFER_ALIGNMENT, 0)

    firsts = [*pointers[:1], *([int(used.argmax())] if used.any() else [])]
    if not firsts:
        return
    starts = [aligned(min(*firsts, used.size - 1))]
    for pointer in pointers[1:] if split else ():
        start = aligned(pointer)
        if starts[-1] < start < used.size and not (joined[start] or used[start:pointer].any()):
            starts.append(start)
    for start, bound in zip(starts, [*starts[1:], used.size], strict=True):
        part = used[start:bound]
        stop = bound - int(part[::-1].argmax()) if part.any() else start + _LEAST_BYTES
        # A pointer that is never followed must still lie in its buffer, or at its end.
        unreached = [
            each for each in pointers if stop <= each < bound or each == bound == used.size
        ]
        stop = round_up(max(unreached) + 1, _LEAST_BYTES) if unreached else stop
        yield start, min(stop, bound)


def _target(reference: Reference) -> int | None:
    if isinstance(reference, Tensor):
        return reference.address
    return reference if isinstance(reference, int) else None


def _by_address(stretch: Stretch) -> dict[int, Reference]:
    return {stretch.span.start + offset: each for offset, each in stretch.references.items()}


def _references(
    snapshot: Snapshot, kept: Mapping[Stretch, dict[int, Reference]]
) -> Iterable[Reference]:
    for stretch in (*snapshot.arguments, *snapshot.variables.values()):
        yield from stretch.references.values()
    for references in kept.values():
        yield from references.values()
