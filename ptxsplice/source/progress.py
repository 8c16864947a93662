"""Progress of long work, on standard error."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Protocol

_QUIET_SECONDS = 2.0
_LOG_SECONDS = 5.0


class Advance(Protocol):
    def __call__(self, units: int, /, instructions: int = 0) -> None:
        """Count the units just done, and the instructions executed towards those still open."""


@contextlib.contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """Short work prints nothing."""
    terminal = sys.stderr.isatty()
    due = time.monotonic() + _QUIET_SECONDS
    done = executed = width = 0

    def advance(units: int, instructions: int = 0) -> None:
        nonlocal due, done, executed, width
        done, executed = done + units, executed + instructions
        if done < total and time.monotonic() >= due:
            line = f"{label}: {done:,} of {total:,}"
            # Blocks that run together end together, so until then a share of them says nothing.
            line += f" ({done / max(total, 1):.0%})" if done or not executed else " finished"
            line += f", {executed:,} instructions so far" if executed else ""
            end = "\r" if terminal else "\n"
            print(line.ljust(width * terminal), end=end, file=sys.stderr, flush=True)
            due = time.monotonic() + (0.1 if terminal else _LOG_SECONDS)
            width = max(width, len(line))

    try:
        yield advance
    finally:
        if terminal and width:
            print(" " * width, end="\r", file=sys.stderr, flush=True)
