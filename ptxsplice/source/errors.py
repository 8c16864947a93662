"""The project's own errors. Nothing else may reach a user."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol


class Place(Protocol):
    """What an error needs of a Span."""

    @property
    def location(self) -> str: ...
    @property
    def line(self) -> int: ...
    def excerpt(self) -> str: ...


class PtxspliceWarning(UserWarning):
    """Something that a user should know, and that stops nothing."""


class PtxspliceError(Exception):
    """Bad input or bad usage: the cause, where it is, and what to do about it.

    Code tells errors apart by `kind`, never by their messages.
    """

    exit_code = 2
    kind = "input"

    def __init__(
        self,
        message: str,
        span: Place | None = None,
        *,
        hint: str | None = None,
        kind: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.kind = kind or self.kind
        # Rendered now, so that an error crosses a process boundary without its whole file.
        self.location = span.location if span else None
        self.line = span.line if span else None
        self.excerpt = span.excerpt() if span else None

    def __str__(self) -> str:
        head = f"{self.location}: {self.message}" if self.location else self.message
        return "\n".join(filter(None, (head, self.excerpt, self.hint and f"hint: {self.hint}")))


class Unsupported(PtxspliceError):
    """Legal input that ptxsplice cannot handle, or about which it cannot prove enough."""

    kind = "unsupported"


class Fault(PtxspliceError):
    """A check ran and found a fault or an unmet demand."""

    exit_code = 1
    kind = "fault"


def suggest(word: str, choices: Iterable[str], most: int = 12) -> str:
    """A hint for a mistyped name: the nearest choice, else the first few."""
    import difflib

    names = list(choices)
    folded = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(word.lower(), folded, n=1):
        return f"did you mean {folded[near[0]]}?"
    if not names:
        return "there are none to choose from"
    return "choose from " + ", ".join(names[:most]) + (", ..." if len(names) > most else "")
