"""A report as one self-contained HTML page."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ptxsplice.analysis.origins.model import Lines, Origin
from ptxsplice.analysis.phases import Phase
from ptxsplice.explain import wording
from ptxsplice.explain.model import Findings, Stretch
from ptxsplice.ir.model import Instruction
from ptxsplice.source.files import StrPath, write_text
from ptxsplice.source.pages import render_page

_FEW_PHASES = 12  # up to so many, the overview's rows are roomy
_LANE = 13  # pixels between arrows that run side by side
_MOST_LANES = 14
_ARROWS_AN_OPERAND = 3  # a residual stream has one from every earlier phase
_PORTS = {"a": 0.2, "b": 0.38, "c": 0.56}  # how far down its row an arrow ends
_OUTLET = 0.84  # and starts


class Arrow(NamedTuple):
    """One phase's result on its way to an operand. Rows are places in the overview."""

    source: int
    target: int
    role: str
    staged: bool  # through shared memory
    label: str
    lane: int = 0

    def ends(self, row: int) -> tuple[int, int]:
        """The heights of its start and of its head."""
        return round((self.source + _OUTLET) * row), round((self.target + _PORTS[self.role]) * row)

    def path(self, row: int, right: int) -> str:
        (start, end), left = self.ends(row), right - 24 - self.lane * _LANE
        turn = min(5, abs(end - start) // 2) * (1 if end > start else -1)
        return (
            f"M{right} {start}H{left + 5}q-5 0 -5 {turn}V{end - turn}q0 {turn} 5 {turn}H{right - 6}"
        )


class Listing(NamedTuple):
    """Consecutive lines of PTX."""

    numbers: str
    parts: list[tuple[str, bool]]  # text, and whether it is an mma


def write_html(report: Findings, path: StrPath) -> None:
    """Draw the phases, the data that flows between them, and the PTX behind each."""
    instructions = report.function.body.instructions

    def listings(code: Phase | Stretch) -> list[Listing]:
        if isinstance(code, Phase):
            return [_listing(code.first, code.last, code.mma)]
        return [_listing(instructions[part[0]], instructions[part[-1]], ()) for part in code.parts]

    from ptxsplice.explain.listings import lifted_code  # only a page needs the lifter

    arrows = _in_lanes(list(_arrows(report)))
    page = render_page(
        Path(__file__).with_name("page.html.j2"),
        report=report,
        say=wording,
        Lines=Lines,
        listings=listings,
        lifted={each.name: lifted_code(report, each) for each in report.epilogues},
        arrows=arrows,
        gutter=34 + _LANE * max((arrow.lane for arrow in arrows), default=-2),
        row=56 if len(report.explanations) <= _FEW_PHASES else 34,
        shown={explanation.phase.name for explanation in report.explanations},
        types={wording.types(explanation.phase) for explanation in report.explanations},
        most_mma=max((len(e.phase.mma) for e in report.explanations), default=1),
    )
    write_text(path, page, inputs=[report.function.module.source.name])


def _arrows(report: Findings) -> Iterator[Arrow]:
    rows = {e.phase.name: number for number, e in enumerate(report.explanations)}
    for target, explanation in enumerate(report.explanations):
        for role, origins in explanation.origins.items():
            sources: list[tuple[Origin, bool]] = [(origin, False) for origin in origins]
            sources += [
                (stored, True) for o in origins if o.surely_stored for stored in o.stored_from
            ]
            arrows = {}
            for origin, staged in sources:
                if origin.phase in rows:
                    label = f"{role.upper()} of {explanation.phase.name}: {wording.origin(origin)}"
                    label += ", through shared memory" * staged
                    arrows[origin.phase, staged] = Arrow(
                        rows[origin.phase], target, role, staged, label
                    )
            nearest = sorted(arrows.values(), key=lambda arrow: abs(arrow.target - arrow.source))
            yield from nearest[:_ARROWS_AN_OPERAND]


def _in_lanes(arrows: list[Arrow]) -> list[Arrow]:
    """Short arrows keep close to the table, and arrows that overlap take different lanes."""
    placed, taken = [], [set[int]() for _ in range(_MOST_LANES)]
    for arrow in sorted(arrows, key=lambda arrow: abs(arrow.target - arrow.source - 0.6)):
        low, high = sorted((2 * arrow.source + 1, 2 * arrow.target))
        halves = range(low, high + 1)
        lane = next((n for n, used in enumerate(taken) if used.isdisjoint(halves)), _MOST_LANES - 1)
        taken[lane].update(halves)
        placed.append(arrow._replace(lane=lane))
    return placed


def _listing(first: Instruction, last: Instruction, marked: tuple[Instruction, ...]) -> Listing:
    text = first.source.text
    done = first.start
    while done and text[done - 1] in " \t{":
        done -= 1
    parts = []
    for mma in marked:
        parts += [(text[done : mma.start], False), (text[mma.start : mma.end], True)]
        done = mma.end
    parts.append((text[done : last.end], False))
    return Listing("\n".join(map(str, range(first.line, last.last_line + 1))), parts)
