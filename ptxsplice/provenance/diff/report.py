"""What `diff` found, as data and as text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ptxsplice.emulator.values import Array
from ptxsplice.ir.sourcelines import SourceLine
from ptxsplice.provenance.names import Box, boxes_text, json_number

_MOST_PLACES = 4
_FAR_LESS_EXACT = 32


@dataclass(frozen=True)
class InputDifference:
    """Each box is the first and the last index along every axis of the buffer."""

    buffer: str
    shape: tuple[int, ...]
    missed: tuple[Box, ...]  # that A uses and B does not
    added: tuple[Box, ...]  # that B uses and A does not
    repeated: tuple[Box, ...]  # that B uses more often
    rarer: tuple[Box, ...]  # or less often
    reweighted: tuple[Box, ...]  # that B uses as often, but to another effect
    times: float  # as often, of the repeated ones
    used: Array = field(repr=False, compare=False)  # the flat indices of all that A uses

    @property
    def extra(self) -> tuple[Box, ...]:
        return self.added + self.repeated

    def to_json(self) -> dict[str, Any]:
        kinds = ("missed", "extra", "repeated", "rarer", "reweighted")
        boxes = {
            kind: [[list(axis) for axis in box] for box in getattr(self, kind)] for kind in kinds
        }
        return {"buffer": self.buffer, **boxes, "message": _sentence("it", [self])}


def _sentence(subject: str, inputs: list[InputDifference] | tuple[InputDifference, ...]) -> str:
    times = max((each.times for each in inputs), default=0)
    often = "twice" if round(times, 2) == 2 else f"{times:.3g} times as often"
    clauses = []
    for kind, form in (
        ("missed", "misses {}"),
        ("added", "wrongly uses {}"),
        ("repeated", f"uses {{}} {often}"),
        ("rarer", "uses {} less often"),
        ("reweighted", "gives {} another weight"),
    ):
        lists = [boxes_text(e.buffer, getattr(e, kind)) for e in inputs if getattr(e, kind)]
        clauses += [form.format(" and ".join(lists))] * bool(lists)
    return f"{subject} {'; it '.join(clauses)}" if clauses else ""


@dataclass(frozen=True)
class Suspect:
    """A place to look at."""

    build: str  # A or B
    module: str
    line: int  # of the PTX
    instruction: str
    source: SourceLine | None
    reason: str

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "source": self.source and self.source.to_json()}

    def __str__(self) -> str:
        ptx = f"{self.module}:{self.line}"
        where = f"{self.source.shown()}  ({ptx})" if self.source else f"{ptx}: {self.instruction}"
        return f"{self.build}, {where}\n    {self.reason}"


@dataclass(frozen=True)
class Parting:
    """An element whose difference rounding does not explain."""

    output: str
    index: tuple[int, ...]
    values: tuple[float, float]  # A's and B's
    exact: tuple[float, float]  # the same without rounding
    inputs: tuple[InputDifference, ...]
    suspects: tuple[Suspect, ...]  # the likeliest first
    remark: str = ""  # what else is known, such as that B never writes it

    @property
    def element(self) -> str:
        return f"{self.output}[{','.join(map(str, self.index))}]"

    @property
    def source(self) -> SourceLine | None:
        return self.suspects[0].source if self.suspects else None

    @property
    def message(self) -> str:
        return "; ".join(filter(None, [_sentence(self.element, self.inputs), self.remark]))

    def to_json(self) -> dict[str, Any]:
        return {
            "output": self.output,
            "index": list(self.index),
            "source": self.source and self.source.to_json(),
            "inputs": [each.to_json() for each in self.inputs],
            "line": self.suspects[0].line if self.suspects else None,
            "message": self.message,
            "values": list(map(json_number, self.values)),
            "exact": list(map(json_number, self.exact)),
            "suspects": [each.to_json() for each in self.suspects],
        }

    def __str__(self) -> str:
        (x, y), (ideal_x, ideal_y) = self.values, self.exact
        lines = [f"in B, {self.message}", f"  {self.element} is {x:.7g} in A and {y:.7g} in B"]
        if self.exact != self.values:
            lines[-1] += f"; without rounding, {ideal_x:.9g} and {ideal_y:.9g}"
        return "\n".join([*lines, *(f"  {each}" for each in self.suspects[:_MOST_PLACES])])


@dataclass(frozen=True)
class OutputVerdict:
    """How many elements are in each state."""

    name: str
    shape: tuple[int, ...]
    same: int
    rounding: int
    failing: int
    not_followed: int  # they differ, in blocks that were not followed
    errors: tuple[float, float]  # of A and B: the most that rounding moved a followed element
    status: Array = field(repr=False, compare=False)  # of each element: a `judging.Status`

    def to_json(self) -> dict[str, Any]:
        counts = {
            key: getattr(self, key) for key in ("same", "rounding", "failing", "not_followed")
        }
        return {"name": self.name, **counts, "errors": list(self.errors)}

    def describe(self, equal: bool) -> str:
        total = self.status.size
        parts = [f"{self.same:,} of {total:,} elements are the same"]
        parts += [f"{self.rounding:,} differ by rounding"] * bool(self.rounding)
        parts += [f"{self.failing:,} differ by more"] * bool(self.failing)
        parts += [f"{self.not_followed:,} differ in blocks that were not followed"] * bool(
            self.not_followed
        )
        text = f"{self.name}: {', '.join(parts)}"
        if equal and any(self.errors):
            text += (
                f"\n  rounding moves A by up to {self.errors[0]:.2g}, and B by {self.errors[1]:.2g}"
            )
            if self.errors[1] > _FAR_LESS_EXACT * self.errors[0] > 0:
                text += ": B is far less exact"
        if equal and self.not_followed:
            text += (
                "\n  the largest differences are among those followed; --every-block follows all"
            )
        return text


@dataclass(frozen=True)
class DiffReport:
    """True only if rounding explains every difference."""

    plans: tuple[str, str]
    outputs: tuple[OutputVerdict, ...]
    first: Parting | None
    notes: tuple[str, ...] = ()
    fault: str | None = None  # that stopped a build's run

    @property
    def equal(self) -> bool:
        return self.first is None and self.fault is None

    def __bool__(self) -> bool:
        return self.equal

    @property
    def verdict(self) -> str:
        if not self.equal:
            return "different"
        same = all(each.same == each.status.size for each in self.outputs)
        return "equal" if same else "equal but for rounding"

    def to_json(self) -> dict[str, Any]:
        return {
            "equal": self.equal,
            "first": self.first and self.first.to_json(),
            "outputs": [each.to_json() for each in self.outputs],
            "notes": list(self.notes),
            "fault": self.fault,
        }

    def __str__(self) -> str:
        detail = self.fault or self.first
        head = f"{self.verdict}: {detail}" if detail else self.verdict
        same = [each.name for each in self.outputs if each.same == each.status.size]
        outputs = [each.describe(self.equal) for each in self.outputs if each.name not in same]
        outputs += [f"{', '.join(same)}: every element is the same"] * bool(same)
        return "\n".join([head, *outputs, *(f"note: {note}" for note in self.notes)])
