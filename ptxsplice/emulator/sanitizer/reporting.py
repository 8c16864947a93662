"""Findings as the user gets them: with lines, source lines, a count and a cure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ptxsplice.ir.model import Module
from ptxsplice.ir.sourcelines import Inlining, SourceLine, SourceRange, inlining_at, own_line
from ptxsplice.source import Fault, Span

_MOST_PLACES = 16
_MOST_APART = 4


@dataclass(frozen=True)
class SanitizerFinding:
    """One mistake of a kernel, however often it was made."""

    kind: str
    line: int
    other_line: int | None  # of the other access, or of the instruction that it concerns
    source: SourceLine | None
    other_source: SourceLine | None
    message: str  # of its first occurrence
    hint: str
    count: int  # how often a thread made it; of a race, the pairs of accesses
    entry: str
    file: str  # of the PTX
    allowed: bool = False  # by the plan's `allow`
    location: str = field(default="", repr=False)
    excerpts: tuple[str, ...] = field(default=(), repr=False)
    # For each of the two lines: its source line, and then the calls that it was inlined through.
    inlinings: tuple[Inlining, ...] = field(default=(), repr=False)

    @property
    def key(self) -> tuple[object, ...]:
        return self.kind, self.file, frozenset((self.line, self.other_line))

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "line": self.line,
            "other_line": self.other_line,
            "source": self.source and self.source.to_json(),
            "other_source": self.other_source and self.other_source.to_json(),
            "inlined_at": [frame.to_json() for each in self.inlinings[:1] for frame in each[1:]],
            "message": self.message,
            "hint": self.hint,
            "count": self.count,
            "entry": self.entry,
            "file": self.file,
        }

    def fault(self) -> Fault:
        fault = Fault(self.message, hint=self.hint, kind=self.kind)
        fault.location, fault.line, fault.excerpt = self.location, self.line, self.excerpts[0]
        return fault

    def __str__(self) -> str:
        lines = [f"{self.location}: {self.message}", *self.excerpts]
        for line, frames in zip((self.line, self.other_line), self.inlinings, strict=False):
            lines += [f"line {line} is {frame.shown()}" for frame in frames[:1]]
            lines += [f"  inlined at {frame.shown()}" for frame in frames[1:]]
        times = "once" if self.count == 1 else f"{self.count:,} times"
        return "\n".join([*lines, f"seen: {times}", f"hint: {self.hint}"])


def listed(findings: Iterable[SanitizerFinding]) -> str:
    """Those that differ only in their lines of PTX, as in unrolled code, stand together."""
    alike: dict[object, list[SanitizerFinding]] = {}
    for finding in findings:
        alike.setdefault((finding.kind, *filter(None, finding.inlinings)), []).append(finding)
    parts: list[str] = []
    for first, *others in alike.values():
        # Without source lines, only their number says that they are copies.
        apart = first.source is None and len(others) < _MOST_APART
        parts += map(str, (first, *others)) if apart else [_with_others(first, others)]
    return "\n\n".join(parts)


def _with_others(finding: SanitizerFinding, others: list[SanitizerFinding]) -> str:
    if not others:
        return str(finding)
    places = [f"{o.line} with {o.other_line}" if o.other_line else str(o.line) for o in others]
    more = f" and {len(places) - _MOST_PLACES} more" * (len(places) > _MOST_PLACES)
    return f"{finding}\nthe same at line {', '.join(places[:_MOST_PLACES])}{more}"


def merged(findings: Iterable[SanitizerFinding]) -> list[SanitizerFinding]:
    """Each once, where it first occurs, with the sum of its counts."""
    found: dict[tuple[object, ...], SanitizerFinding] = {}
    for finding in findings:
        first = found.setdefault(finding.key, finding)
        if first is not finding:
            found[finding.key] = replace(first, count=first.count + finding.count)
    return list(found.values())


class Reporter:
    """Makes the findings of one entry."""

    def __init__(self, entry: str, modules: Sequence[Module], allow: Sequence[int | str]) -> None:
        """The numbers in `allow` are lines of the first module."""
        self._entry = entry
        self._main = modules[0].source
        self._modules = {module.source: module for module in modules}
        self._lines = {each for each in allow if isinstance(each, int)}
        ranges = (SourceRange.parse(each) for each in allow if isinstance(each, str))
        self._ranges = [each for each in ranges if each]

    def finding(
        self, kind: str, span: Span, other: Span | None, message: str, hint: str, count: int
    ) -> SanitizerFinding:
        spans = [span] if other is None or other == span else [span, other]
        inlinings = tuple(map(self._inlining, spans))
        sources = [frames[0] if frames else None for frames in inlinings]
        return SanitizerFinding(
            kind=kind,
            line=span.line,
            other_line=other.line if other else None,
            source=sources[0],
            other_source=sources[-1] if other else None,
            message=message,
            hint=hint,
            count=count,
            entry=self._entry,
            file=span.source.name,
            allowed=any(map(self.allows, spans)),
            location=span.location,
            excerpts=tuple(each.excerpt() for each in spans),
            inlinings=inlinings,
        )

    def allows(self, span: Span) -> bool:
        if span.source is self._main and span.line in self._lines:
            return True
        frames = inlining_at(self._modules[span.source], span.line) if self._ranges else ()
        return any(each.covers(frames) for each in self._ranges)

    def _inlining(self, span: Span) -> Inlining:
        """From the user's own line outwards."""
        frames = inlining_at(self._modules[span.source], span.line)
        return frames[frames.index(own) :] if (own := own_line(frames)) else ()
