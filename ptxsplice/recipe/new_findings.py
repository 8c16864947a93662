"""What the sanitizer finds in a spliced kernel, and not in its original."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding
from ptxsplice.plan import Plan
from ptxsplice.recipe.splicing import Spliced
from ptxsplice.rewrite.edits import placed
from ptxsplice.session.sanitizing import sanitize
from ptxsplice.source import Source, Unsupported

_Place = Callable[[int], int | None]  # of a line: the original's, or None in changed code


def new_findings(plan: Plan, spliced: Spliced, model: str | None) -> list[SanitizerFinding]:
    """Lines in the replaced code and in what replaces it cannot be told apart, so count as one."""
    found = sanitize(plan, module=spliced.module, model=model).findings
    if not found:
        return []
    try:
        report = sanitize(plan, model=model)
    except Unsupported:
        return list(found)
    original = spliced.original.module.source
    edits = list(placed(spliced.edits))
    removed = _lines(original, ((edit.start, edit.end) for edit, _ in edits))
    added = _lines(spliced.module.source, ((at, at + len(edit.text)) for edit, at in edits))

    def as_original(line: int) -> int | None:
        start = spliced.module.source.line_start(line)
        growth = sum(
            len(e.text) - (e.end - e.start) for e, at in edits if at + len(e.text) <= start
        )
        return None if line in added else original.line_of(start - growth)

    known = {
        _identity(finding, original, lambda line: None if line in removed else line)
        for finding in (*report.findings, *report.allowed)
    }
    return [f for f in found if _identity(f, spliced.module.source, as_original) not in known]


def _lines(source: Source, stretches: Iterable[tuple[int, int]]) -> set[int]:
    return {
        line
        for start, end in stretches
        if end > start
        for line in range(source.line_of(start), source.line_of(end - 1) + 1)
    }


def _identity(finding: SanitizerFinding, source: Source, place: _Place) -> object:
    lines = [line for line in (finding.line, finding.other_line) if line is not None]
    if finding.file != source.name:  # a linked module, which is as it was
        return finding.key
    return finding.kind, frozenset(map(place, lines))
