"""A function's tensor-core phases: one GEMM each, with its accumulator chains and its shape."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.numbering import Numbering
from ptxsplice.analysis.phases.chains import alternatives, find_chains, make_phase
from ptxsplice.analysis.phases.grouping import adjacent_groups, dataflow_groups
from ptxsplice.analysis.phases.model import Chain, Phase, op_of
from ptxsplice.analysis.phases.trace import Trace
from ptxsplice.ir.model import Function, Instruction
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.source import PtxspliceError, suggest

__all__ = ["POLICIES", "Chain", "Phase", "find_phases", "op_of", "select"]

POLICIES = ("dataflow", "adjacent")
_FAMILIES = frozenset({"mma", "wmma", "wgmma"})
_RANGE = re.compile(r"(P\d{1,9})(?:\s*\.\.\s*(P\d{1,9}))?", re.ASCII)


def find_phases(function: Function, policy: str = "dataflow") -> list[Phase]:
    """The phases of the function's own mma, in the order of the text.

    Under `dataflow` a phase is one GEMM, which ends where something other than a `mov`, a `selp`
    or the next mma's C reads its results. Under `adjacent` it is a run of consecutive mma.
    """
    if policy not in POLICIES:
        raise PtxspliceError(f"no phase policy {policy!r}", hint=suggest(policy, POLICIES))
    return list(flow(function).remembered(("phases", policy), lambda: _find(function, policy)))


def select(phases: Sequence[Phase], text: str) -> list[Phase]:
    """The phases that `all`, `P7`, `P7..P12` or a comma-separated list of those names."""
    places = {phase.name: place for place, phase in enumerate(phases)}
    if not phases:
        raise PtxspliceError(
            f"cannot select {text}: the function has no mma, so no phases",
            hint="choose another function with --entry, or name lines, as in L120..L480",
        )
    hint = f"the phases are {phases[0].name}..{phases[-1].name}; `ptxsplice phases` lists them"
    chosen: set[int] = set()
    for part in (part.strip().upper() for part in text.split(",")):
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
    other_way = alternatives(facts, trace)
    return [
        make_phase(f"P{number}", group, find_chains(facts, trace, group, other_way), numbering)
        for number, group in enumerate(groups, 1)
    ]


def _is_mma(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    op = matrix_op(opcode.text)
    if op is None:
        if opcode.name == "mma" or {"mma", "mma_async"}.intersection(opcode.modifiers):
            raise PtxspliceError(
                f"{opcode.text} does not give a shape and the types of its matrices",
                instruction.span,
                hint="write it like mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
            )
        return False
    needed = max(op.b, op.c, op.selector or 0, op.scale_d or 0) + 1
    if len(instruction.operands) < needed:
        raise PtxspliceError(
            f"{op.family} needs at least {needed} operands, not {len(instruction.operands)}",
            instruction.span,
            hint="give D, A, B and then C (for wgmma, scale-d)",
        )
    return True
