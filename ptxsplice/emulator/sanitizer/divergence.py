"""An aligned barrier, as `__syncthreads` is, needs all of a warp's lanes at one instruction."""

from __future__ import annotations

from ptxsplice.emulator.findings import Finding, report
from ptxsplice.emulator.values import NONE, Array, any_lane, as_mask
from ptxsplice.ir.model import Instruction


class Arrivals:
    """Where those lanes are whose warp has not all come to a barrier yet."""

    def __init__(self) -> None:
        self._places: dict[Instruction, Array] = {}

    def add(self, instruction: Instruction, lanes: Array, coming: Array) -> None:
        """`coming` are the lanes that wait for the rest of their warp."""
        still = ((place, as_mask(own & coming)) for place, own in self._places.items())
        self._places = {place: own for place, own in still if own is not NONE}
        for other, own in self._places.items():
            apart = lanes & any_lane(own)[..., None]
            if (
                other is not instruction
                and apart.any()
                and any(map(_aligned, (other, instruction)))
            ):
                report(
                    Finding(
                        "divergent barrier",
                        apart,
                        f"other lanes of its warp came to the barrier at line {other.line}",
                        hint="move the barrier out of the branch, or use barrier.sync without "
                        ".aligned (__barrier_sync) on both sides",
                        other=other.span,
                    )
                )
        self._places[instruction] = self._places.get(instruction, NONE) | lanes


def _aligned(instruction: Instruction) -> bool:
    return instruction.opcode.name == "bar" or "aligned" in instruction.operation.flags
