"""Edits of a text that is itself the result of edits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ptxsplice.source import Edit


def placed(edits: Iterable[Edit]) -> Iterator[tuple[Edit, int]]:
    """Each edit in the order of the text, and where its own text begins once all are applied."""
    growth = 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        yield edit, edit.start + growth
        growth += len(edit.text) - (edit.end - edit.start)
