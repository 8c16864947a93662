"""What is said about a kernel's phases. Text, JSON and HTML are all printed from this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ptxsplice.analysis.origins.model import Lines, Origin, loaded_through
from ptxsplice.analysis.phases import Phase
from ptxsplice.ir.model import Function
from ptxsplice.ir.sourcelines import SourceLine


@dataclass(frozen=True, slots=True)
class LoopFacts:
    lines: Lines
    depth: int
    passes: int | None  # where that is a constant
    accumulates: bool  # each pass adds to the one before: K runs over the loop
    whole: bool  # all of the phase's mma are inside
    always: bool = True  # every pass runs all of those mma, and none starts the sums anew
    k: int | None = None  # of the whole loop, where that is proved


@dataclass(frozen=True, slots=True)
class Stretch:
    """Code that is in no phase."""

    parts: tuple[range, ...]  # of instruction indices, in the order of the text
    spans: tuple[Lines, ...]  # the lines of each part
    work: dict[str, dict[str, int]]  # by kind of work, then by opcode: how many
    writes: tuple[str, ...]  # where in memory it stores

    @property
    def lines(self) -> Lines | None:
        """From its first line to its last; None if it is empty."""
        return Lines(self.spans[0].first, self.spans[-1].last) if self.spans else None


@dataclass(frozen=True, slots=True)
class Epilogue:
    """The stretches that do the same kinds of work with the same opcodes, in whatever numbers."""

    name: str
    phases: tuple[str, ...]
    work: dict[str, dict[str, tuple[int, int]]]  # the least and the most of each opcode


Role = Literal["a", "b", "c"]


@dataclass(frozen=True, slots=True)
class Explanation:
    phase: Phase
    loop: LoopFacts | None
    origins: dict[Role, tuple[Origin, ...]]
    waits: tuple[int, ...]  # for wgmma, the lines of the waits that complete it
    after: Stretch  # what the same warps run up to their next phase, or to their end
    epilogue: str | None  # the name of its group; None where `after` is only glue
    source: SourceLine | None = None  # of its first mma that has one
    conditional: int = 0  # how many of its mma do not run whenever the others do

    def parameters(self, role: Role) -> list[int]:
        """The indices of the parameters from whose memory an operand is loaded."""
        return sorted({pointer.index for pointer in loaded_through(self.origins[role])})


@dataclass(frozen=True, slots=True)
class Findings:
    """All that a Report says."""

    function: Function
    policy: str
    prologue: Stretch | None  # None with no phases
    explanations: tuple[Explanation, ...]
    epilogues: tuple[Epilogue, ...]
    notes: tuple[str, ...]  # tensor-core work that is in no phase
    elsewhere: Stretch | None = None  # code that neither leads to a phase nor follows one

    @property
    def phases(self) -> list[Phase]:
        return [explanation.phase for explanation in self.explanations]
