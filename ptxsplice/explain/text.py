"""A report for the terminal: a table, then a paragraph for each phase and each epilogue."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import PurePath

from ptxsplice.explain import wording
from ptxsplice.explain.model import Explanation, Findings
from ptxsplice.explain.stretches import GLUE

HEADING = ("phase", "lines", "mma", "chains", "MxNxK", "types", "loop", "A", "B", "C", "then")


def headline(report: Findings) -> str:
    notes = "".join(f"\nnote: {note}" for note in report.notes)
    return f"{wording.title(report)}: {wording.summary(report)}{notes}"


def heading(report: Findings) -> tuple[str, ...]:
    return (*HEADING, "source") if _has_sources(report) else HEADING


def _has_sources(report: Findings) -> bool:
    return any(explanation.source for explanation in report.explanations)


def rows(report: Findings) -> Iterator[tuple[object, ...]]:
    has_sources = _has_sources(report)
    for explanation in report.explanations:
        phase, source = explanation.phase, explanation.source
        place = f"{PurePath(source.file).name}:{source.line}" if source else "-"
        yield (
            phase.name,
            f"{phase.first_line}..{phase.last_line}",
            len(phase.mma),
            len(phase.chains),
            wording.shape(phase),
            wording.types(phase),
            explanation.loop.lines if explanation.loop else "-",
            *map(wording.cell, explanation.origins.values()),
            explanation.epilogue or "-",
            *[place] * has_sources,
        )


def paragraphs(report: Findings) -> Iterator[str]:
    if report.prologue and report.prologue.lines:
        writes = _each("stores", report.prologue.writes)
        yield _paragraph(f"Before the first phase, {wording.stretch(report.prologue)}", writes)
    for explanation in report.explanations:
        phase = explanation.phase
        yield _paragraph(f"{phase.name}: {wording.gemm(phase)}", _facts(explanation))
    if report.elsewhere and report.elsewhere.work.keys() - {GLUE, "branches"}:
        writes = _each("stores", report.elsewhere.writes)
        yield _paragraph(f"On paths with no phase, {wording.stretch(report.elsewhere)}", writes)
    for epilogue in report.epilogues:
        head = f"{epilogue.name}: after {wording.phase_list(epilogue.phases)}"
        yield _paragraph(head, wording.work(epilogue.work))


def _facts(explanation: Explanation) -> Iterator[tuple[str, str]]:
    if explanation.source:
        yield "source", explanation.source.shown()
    if explanation.conditional:
        yield "note", wording.conditional(explanation)
    if explanation.loop:
        yield "loop", wording.loop(explanation.loop, explanation.phase)
    for role, origins in explanation.origins.items():
        lines = []
        for origin in wording.merged(origins):
            lines.append(wording.origin(origin))
            if staging := wording.staging(origin):
                lines.append(f"  {staging}")
        yield from _each(role.upper(), lines)
    if explanation.waits:
        yield "done", "at the wait on line " + " or ".join(map(str, explanation.waits))
    yield "then", wording.then(explanation)
    yield from _each("stores", explanation.after.writes)


def _each(label: str, lines: Iterable[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]


def _paragraph(head: str, facts: Iterable[tuple[str, str]]) -> str:
    facts = list(facts)
    width = max([len("stores"), *(len(label) for label, _ in facts)])
    return "\n".join([head, *(f"  {label:<{width}}  {text}" for label, text in facts)])
