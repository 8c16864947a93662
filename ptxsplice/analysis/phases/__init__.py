"""A function's tensor-core phases: one GEMM each, with its accumulator chains and its shape."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.numbering import Numbering
from ptxsplice.analysis.phases.chains import alternatives, find_chains, make_phase
from ptxsplice.analysis.phases.grouping import adjacent_groups, dataflow_groups
from ptxsplice.analysis.phases.model import Chain, Phase, op_of
from ptxsplice.analysis.phases.products import Products
from ptxsplice.analysis.phases.trace import Trace
from ptxsplice.ir.model import Function, Instruction
from ptxsplice.ir.sourcelines import SourceRange, inlining
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.source import PtxspliceError, suggest

__all__ = ["POLICIES", "Chain", "Phase", "find_phases", "on_source_lines", "op_of", "select"]

POLICIES = ("dataflow", "adjacent", "joined")
_FAMILIES = frozenset({"mma", "wmma", "wgmma"})
_MULTIPLYING = frozenset({"mma", "wmma.mma", "wgmma.mma_async"})
_RANGE = re.compile(r"(P\d{1,9})(?:\s*\.\.\s*(P\d{1,9}))?", re.ASCII)


def find_phases(function: Function, policy: str = "dataflow") -> list[Phase]:
    """The phases of the function's own mma, in the order of the text.

    Under `dataflow` a phase is one GEMM, which ends where something other than a `mov`, a `selp`
    or the next mma's C reads its results. `joined` differs only in taking GEMMs that share an
    operand for one. Under `adjacent` a phase is a run of consecutive mma.
    """
    if policy not in POLICIES:
        raise PtxspliceError(f"no phase policy {policy!r}", hint=suggest(policy, POLICIES))
    return list(flow(function).remembered(("phases", policy), lambda: _find(function, policy)))


def select(phases: Sequence[Phase], text: str) -> list[Phase]:
    """The phases that `all`, `P7`, `P7..P12`, `kernel.py:20..31` or a list of those names."""
    places = {phase.name: place for place, phase in enumerate(phases)}
    if not phases:
        raise PtxspliceError(
            f"cannot select {text}: the function has no mma, so no phases",
            hint="choose another function with --entry, or name lines, as in L120..L480",
        )
    hint = f"the phases are {phases[0].name}..{phases[-1].name}; `ptxsplice phases` lists them"
    chosen: set[int] = set()
    for written in text.split(","):
        if lines := SourceRange.parse(written):
            if not (found := on_source_lines(phases, lines)):
                raise PtxspliceError(f"no mma comes from {lines}", hint=hint)
            chosen.update(places[phase.name] for phase in found)
            continue
        part = written.strip().upper()
        match = _RANGE.fullmatch(part)
        if match is None and part != "ALL":
            raise PtxspliceError(f"{text!r} names no phases", hint="write all, P7 or P7..P12")
        ends = (match[1], match[2] or match[1]) if match else (phases[0].name, phases[-1].name)
        for name in ends:
            if name not in places:
                raise PtxspliceError(f"there is no phase {name}", hint=hint)
        if places[ends[0]] > places[ends[1]]:
            raise PtxspliceError(f"{part} runs backwards", hint=f"write {ends[1]}..{ends[0]}")
        chosen.update(range(places[ends[0]], places[ends[1]] + 1))
    return [phases[place] for place in sorted(chosen)]


def _find(function: Function, policy: str) -> list[Phase]:
    facts = flow(function)
    mma = [i for i in facts.instructions if i.opcode.name in _FAMILIES and _is_mma(i)]
    if not mma:
        return []
    trace, numbering = Trace(facts, mma), Numbering(facts)
    if policy == "adjacent":
        groups = adjacent_groups(facts, mma)
    else:
        groups = dataflow_groups(facts, trace, numbering)
    if policy == "dataflow":
        joined, groups = groups, Products(facts, trace, groups).separated()
    other_way = alternatives(facts, trace)
    phases = [
        make_phase(f"P{number}", group, find_chains(facts, trace, group, other_way), numbering)
        for number, group in enumerate(groups, 1)
    ]
    if policy == "dataflow" and len(joined) == len(groups):
        facts.remembered(("phases", "joined"), lambda: phases)
    return phases


def on_source_lines(phases: Sequence[Phase], lines: SourceRange) -> list[Phase]:
    """The phases that have an mma from those lines."""
    return [phase for phase in phases if any(lines.covers(inlining(mma)) for mma in phase.mma)]


def _is_mma(instruction: Instruction) -> bool:
    operation = instruction.operation
    if operation.name in _MULTIPLYING and matrix_op(operation.text) is None:
        raise PtxspliceError(
            f"{operation.text} does not give a shape and the types of its matrices",
            instruction.span,
            hint="write it like mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
        )
    return operation.name in _MULTIPLYING
