"""Edits of a text that is itself the result of edits."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from ptxsplice.source import Edit, Source


def placed(edits: Iterable[Edit]) -> Iterator[tuple[Edit, int]]:
    """Each edit in the order of the text, and where its own text begins once all are applied."""
    growth = 0
    for edit in sorted(edits, key=lambda edit: edit[:2]):
        yield edit, edit.start + growth
        growth += len(edit.text) - (edit.end - edit.start)


def composed(first: Iterable[Edit], then: Iterable[Edit]) -> list[Edit]:
    """Edits of the original that do both. Each of `then` lies within one of `first`, or in none."""
    earlier = list(placed(first))
    starts = [start for _, start in earlier]
    inside: list[list[Edit]] = [[] for _ in earlier]
    outside = []
    for edit in then:
        number = bisect_right(starts, edit.start) - 1
        if number < 0:
            outside.append(edit)
            continue
        host, start = earlier[number]
        end = start + len(host.text)
        if edit.end <= end:
            inside[number].append(Edit(edit.start - start, edit.end - start, edit.text))
        else:
            assert edit.start >= end, "it straddles the end of an earlier edit"
            outside.append(Edit(edit.start - end + host.end, edit.end - end + host.end, edit.text))
    patched = zip(earlier, inside, strict=True)
    return [e._replace(text=Source(e.text, "").patched(own)) for (e, _), own in patched] + outside
