"""What the checks of a d4r recipe share: the kernel before and after, and what they find."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from ptxsplice.d4r.lines import Line
from ptxsplice.ir import Function, Instruction
from ptxsplice.source import PtxspliceError, Span

Kind = Literal[
    "undefined", "stale", "branch-target", "shared-slot", "payload-slot", "stage", "rz_round",
    "sust", "key", "syntax", "ptxas",
]  # fmt: skip
KINDS: tuple[str, ...] = get_args(Kind)


@dataclass(frozen=True)
class Concern:
    """A likely fault of a recipe."""

    kind: Kind
    message: str
    location: str | None  # file:line:column, in the input or the output
    hint: str | None
    excerpt: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        head = ": ".join(filter(None, (self.location, self.message)))
        return "\n".join(filter(None, (head, self.excerpt, self.hint and f"hint: {self.hint}")))


@dataclass
class Review:
    concerns: list[Concern] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def warn(self, kind: Kind, message: str, span: Span | None, hint: str | None) -> None:
        self.keep(kind, PtxspliceError(message, span, hint=hint))

    def keep(self, kind: Kind, error: PtxspliceError) -> None:
        self.concerns.append(
            Concern(kind, error.message, error.location, error.hint, error.excerpt)
        )


@dataclass
class Change:
    """An entry before and after a recipe."""

    old: Function
    new: Function
    lines: list[Line]

    @cached_property
    def successors(self) -> dict[Instruction, Instruction]:
        """Each instruction that was kept, and what it is in the output."""
        by_line: dict[int, list[Instruction]] = {}
        for instruction in reversed(self.old.body.instructions):
            by_line.setdefault(instruction.line, []).append(instruction)
        found = {}
        for instruction in self.new.body.instructions:
            if waiting := by_line.get(self.lines[instruction.line - 1].origin or 0):
                found[waiting.pop()] = instruction
        return found

    @cached_property
    def kept(self) -> set[Instruction]:
        return set(self.successors.values())

    @cached_property
    def added(self) -> list[Instruction]:
        """The recipe's own instructions; not those that it removed and put back as they were."""
        removed = {i.span.text for i in self.old.body.instructions if i not in self.successors}
        instructions = self.new.body.instructions
        return [i for i in instructions if i not in self.kept and i.span.text not in removed]


def listed(names: list[str], most: int = 16) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
