"""A report as the JSON document of `ptxsplice phases --json`."""

from __future__ import annotations

from typing import Any

from ptxsplice.analysis.origins.model import Lines, Origin
from ptxsplice.binary.demangle import readable
from ptxsplice.explain.model import Explanation, Findings, Stretch


def document(report: Findings) -> dict[str, Any]:
    function = report.function
    return {
        "entry": function.name,
        "readable": readable(function.name),
        "file": function.module.source.name,
        "policy": report.policy,
        "phases": [_phase(explanation) for explanation in report.explanations],
        "prologue": report.prologue and _stretch(report.prologue),
        "elsewhere": report.elsewhere and _stretch(report.elsewhere),
        "epilogues": [{"name": e.name, "phases": list(e.phases)} for e in report.epilogues],
        "notes": list(report.notes),
    }


def _phase(explanation: Explanation) -> dict[str, Any]:
    phase, loop, op = explanation.phase, explanation.loop, explanation.phase.op
    return {
        "name": phase.name,
        "first_line": phase.first_line,
        "last_line": phase.last_line,
        "mma": len(phase.mma),
        "chains": len(phase.chains),
        "accumulators": [register.name for register in phase.accumulators],
        "m": phase.m,
        "n": phase.n,
        "k": phase.k,
        "source": explanation.source and explanation.source.to_json(),
        "parameters": {"a": explanation.parameters("a"), "b": explanation.parameters("b")},
        "conditional": explanation.conditional,
        "family": op.family,
        "shape": op.shape,
        "types": {"a": op.a_type, "b": op.b_type, "c": op.c_type, "d": op.d_type},
        "tiles": [
            {"row": c.row, "column": c.column, "steps": len(c.steps), "line": c.final.line}
            for c in phase.chains
        ],
        "loop": loop
        and {
            **_lines(loop.lines),
            "depth": loop.depth,
            "passes": loop.passes,
            "accumulates": loop.accumulates,
            "always": loop.always,
            "k": loop.k,
        },
        **{role: list(map(_origin, origins)) for role, origins in explanation.origins.items()},
        "waits": list(explanation.waits),
        "epilogue": {"name": explanation.epilogue, **_stretch(explanation.after)},
    }


def _origin(origin: Origin) -> dict[str, Any]:
    fields: dict[str, Any] = {"kind": origin.kind, "computed": origin.computed}
    if origin.phase:
        fields |= {"phase": origin.phase, "previous_pass": origin.previous_pass}
    if origin.base:
        fields["base"] = origin.base
    if origin.lines:
        fields |= {"address": origin.address, "loads": origin.loads, **_lines(origin.lines)}
    if origin.only_converted:
        fields["only_converted"] = True
    if origin.pointers:
        fields["parameters"] = sorted({pointer.index for pointer in origin.pointers})
        fields["indirect"] = any(pointer.indirect for pointer in origin.pointers)
        fields["tensor_map"] = origin.tensor_map
    if origin.stored_at:
        sources = list(map(_origin, origin.stored_from))
        fields["stored"] = {
            **_lines(origin.stored_at),
            "from": sources,
            "sure": origin.surely_stored,
        }
    return fields


def _stretch(stretch: Stretch) -> dict[str, Any]:
    parts = [_lines(lines) for lines in stretch.spans]
    return {
        **_lines(stretch.lines),
        "parts": parts,
        "work": stretch.work,
        "stores": list(stretch.writes),
    }


def _lines(lines: Lines | None) -> dict[str, int | None]:
    return {"first_line": lines and lines.first, "last_line": lines and lines.last}
