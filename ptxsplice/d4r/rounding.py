"""Whether each sum that `rz_round` replaced did add 0.5 with the sign of its other operand."""

from __future__ import annotations

import struct

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.reaching import Reaching, RegisterValue
from ptxsplice.d4r.review import Change, Review
from ptxsplice.ir import Instruction
from ptxsplice.ir.model import Immediate, Operand

_HALF, _SIGN = 0x3F000000, 0x80000000
_Origin = RegisterValue | Operand


def check_roundings(change: Change, found: Review) -> None:
    reaching = flow(change.old).reaching
    still_there = {instruction.span.text for instruction in change.new.body.instructions}
    replaced = any("%d4r_whole" in text for text in still_there)
    for add in change.old.body.instructions:
        if replaced and add.opcode.text == "add.rz.ftz.f32" and add.span.text not in still_there:
            x, half = _sources(reaching, add)
            if not _is_signed_half(reaching, half, x):
                found.warn(
                    "rz_round",
                    "rz_round takes the last operand for 0.5 with the other's sign, "
                    "but it is not made that way",
                    add.span,
                    "if it is anything else, take rz_round out of the recipe",
                )


def _is_signed_half(reaching: Reaching, half: _Origin, x: _Origin) -> bool:
    """By `copysign`, or as `x & sign | 0.5`: compilers write both."""
    if sources := _made_by(reaching, half, "copysign"):
        return sources[0] == x and _bits(sources[1]) == _HALF
    sign = _other(_made_by(reaching, half, "or"), _HALF)
    return _other(_made_by(reaching, sign, "and"), _SIGN) == x


def _sources(reaching: Reaching, instruction: Instruction) -> list[_Origin]:
    return [reaching.origin(instruction.index, operand) for operand in instruction.operands[1:]]


def _made_by(reaching: Reaching, origin: _Origin | None, name: str) -> list[_Origin]:
    maker = origin.instruction if isinstance(origin, RegisterValue) else None
    if maker and maker.opcode.name == name and maker.guard is None and len(maker.operands) == 3:
        return _sources(reaching, maker)
    return []


def _other(sources: list[_Origin], constant: int) -> _Origin | None:
    return next((sources[1 - i] for i, s in enumerate(sources) if _bits(s) == constant), None)


def _bits(origin: _Origin) -> int | None:
    if not isinstance(origin, Immediate):
        return None
    if origin.kind == "f64":
        return _HALF if struct.pack("<d", 0.5) == origin.value.to_bytes(8, "little") else None
    return origin.value & 0xFFFFFFFF
