"""Which blocks of a grid are probed, or run."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from ptxsplice.source import PtxspliceError, limits

ALL_UP_TO = 64
SAMPLE = 32
_RANGE = re.compile(r"\s*(\d{1,12})\s*(?:(?:\.\.|-)\s*(\d{1,12})\s*)?", re.ASCII)


def choose_blocks(wanted: str | int | Iterable[int] | None, total: int) -> tuple[int, ...]:
    """Flat indices in rising order, from `0..15,20`, `all` or numbers.

    By default all of a small grid, and of a large one an even spread from its first to its last.
    """
    limits.PROBE_BYTES.check(4 * total, "a table of the grid's blocks")
    if wanted is None and total > ALL_UP_TO:
        return tuple(step * (total - 1) // (SAMPLE - 1) for step in range(SAMPLE))
    if wanted is None or (isinstance(wanted, str) and wanted.strip().lower() == "all"):
        wanted = f"0..{total - 1}"
    if isinstance(wanted, int):
        wanted = [wanted]
    if isinstance(wanted, str):
        ranges = [_range(part) for part in wanted.split(",")]
    else:
        ranges = [range(block, block + 1) for block in map(operator.index, wanted)]
    for block in (end for each in ranges for end in (each[0], each[-1])):
        if not 0 <= block < total:
            raise PtxspliceError(
                f"there is no block {block}: the grid has {total}",
                hint=f"choose among 0..{total - 1}, counted with x fastest",
            )
    if not ranges:
        raise PtxspliceError("no block is chosen", hint=f"choose among 0..{total - 1}")
    limits.PROBE_BYTES.check(512 * max(map(len, ranges)), "so many blocks, at the least")
    return tuple(sorted(set().union(*ranges)))


def listed(blocks: Sequence[int]) -> str:
    """Rising numbers, as `choose_blocks` takes them."""
    runs = [list(run) for _, run in groupby(enumerate(blocks), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0][1]}{f'..{run[-1][1]}' * (len(run) > 1)}" for run in runs)


def _range(text: str) -> range:
    found = _RANGE.fullmatch(text)
    blocks = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not blocks:
        raise PtxspliceError(f"{text!r} names no blocks", hint="write 3, 0..15, 0..3,8 or all")
    return blocks
