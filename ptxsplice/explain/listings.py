"""The code after each phase, lifted to C++ for the page."""

from __future__ import annotations

from typing import NamedTuple

from ptxsplice.explain.model import Epilogue, Findings
from ptxsplice.lift.source_file import region_text
from ptxsplice.rewrite.abi import derive
from ptxsplice.source import PtxspliceError

_MOST_SHOWN = 4  # of the phases that share an epilogue


class LiftedCode(NamedTuple):
    phase: str
    region: str  # as `lift --region` takes it
    lines: str  # of the PTX
    text: str


def lifted_code(report: Findings, epilogue: Epilogue) -> list[LiftedCode]:
    """Nothing for a phase whose code cannot be lifted."""
    shown = {explanation.phase.name for explanation in report.explanations}
    found = []
    for phase in [name for name in epilogue.phases if name in shown][:_MOST_SHOWN]:
        try:
            abi = derive(report.function, f"between:{phase}", policy=report.policy)
            found.append(LiftedCode(phase, abi.region.asked, abi.region.lines, region_text(abi)))
        except PtxspliceError:
            continue
    return found
