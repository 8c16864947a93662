"""Holds a splice to what both ZLUDA and ptxas accept."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ptxsplice import isa
from ptxsplice.ir.model import Function, Group, Instruction, Special, Symbol, Variable, leaves
from ptxsplice.isa import zluda
from ptxsplice.source import Unsupported

DIALECTS = ("ptx", "zluda")
# Rounding to an integer needs no mode, and `rn` is the mode that a kernel starts in.
_DIRECTED = ("rz", "rm", "rp")
_MOST_LISTED = 8


class Objection(NamedTuple):
    who: Literal["ptxas", "zluda"]
    why: str


class Zluda:
    """Judges code that is added to a kernel. ZLUDA is taken to have whatever that kernel uses."""

    def __init__(self, kernel: Function | None = None) -> None:
        instructions = kernel.body.instructions if kernel else []
        self._opcodes = {each.opcode.text for each in instructions}
        self._specials = {name for each in instructions for name in _specials(each)}
        self._roundings = {known.rounding for known in map(isa.known, self._opcodes) if known}

    def objection(self, instruction: Instruction, in_callee: bool = False) -> Objection | None:
        """`in_callee` is for the user's own PTX, whose calls never reach code built for AMD."""
        name, text = instruction.opcode.name, instruction.opcode.text
        for special in _specials(instruction):
            if not zluda.has_special(special) and special not in self._specials:
                return Objection("zluda", f"ZLUDA has no {special}")
            if name not in ("mov", "cvt"):
                return Objection("ptxas", f"ptxas takes {special} only through a mov")
        if text not in self._opcodes and not zluda.has_opcode(text):
            return Objection(
                "zluda", f"ZLUDA has no {text if zluda.has_instruction(name) else name}"
            )
        known = isa.known(text)
        if known and known.rounding in _DIRECTED and known.rounding not in self._roundings:
            why = f"a change to .{known.rounding} puts ZLUDA's whole module in strict mode"
            return Objection("zluda", why)
        why_not = _call_objection(instruction, in_callee) if name == "call" else None
        return Objection("zluda", why_not) if why_not else None


def check_zluda(
    glue: Iterable[Instruction], kernel: Function | None = None, callees: Iterable[Function] = ()
) -> None:
    """Refuse new instructions, or linked functions, that one of the two would not take."""
    judge = Zluda(kernel)
    code = [(each, False) for each in glue]
    code += [(each, True) for callee in callees for each in callee.body.instructions]
    found: dict[str, Instruction] = {}
    for instruction, in_callee in code:
        if objection := judge.objection(instruction, in_callee):
            found.setdefault(objection.why, instruction)
    if found:
        (why, first), *others = found.items()
        also = [f"\n  also line {at.line}: {more}" for more, at in others[:_MOST_LISTED]]
        raise Unsupported(
            f"the splice is outside the zluda dialect: {why}{''.join(also)}",
            first.span,
            hint="change the snippet, callee or region that led to it, or use --dialect ptx",
        )


def _specials(instruction: Instruction) -> list[str]:
    return [each.name for each in leaves(instruction.operands) if isinstance(each, Special)]


def _call_objection(call: Instruction, in_callee: bool) -> str | None:
    lists = [operand.items for operand in call.operands if isinstance(operand, Group)]
    target = next((x for x in call.operands if not isinstance(x, Group)), None)
    if not isinstance(target, Symbol) or not isinstance(callee := target.target, Function):
        return "ZLUDA refuses an indirect call"
    if callee.declared_at > call.start:
        return f"{callee.name} is not declared before its call"
    if not all(lists):
        return "ZLUDA refuses an empty ()"
    items = [item for items in lists for item in items]
    for item, formal in zip(items, (*callee.returns, *callee.params), strict=False):
        variable = item.target if isinstance(item, Symbol) else None
        is_param = isinstance(variable, Variable) and variable.space == "param"
        if formal.space == "param" and not is_param:
            return "arguments and results must be .param variables"
    several = len(callee.returns) > 1 or any(result.dims for result in callee.returns)
    if several and not (in_callee and callee.defined):
        return "a callee may return one scalar at most"
    return None
