"""What every splice must pass before it is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ptxsplice import ir
from ptxsplice.analysis.flow import flow
from ptxsplice.ir.glue import fresh_stem
from ptxsplice.ir.model import Function, Instruction, Module
from ptxsplice.ir.operands import Special, leaves
from ptxsplice.rewrite.dialect import check_zluda
from ptxsplice.source import Edit, PtxspliceError
from ptxsplice.source.heap import collector_paused


def checked(function: Function, edits: Sequence[Edit], dialect: str = "ptx") -> Module:
    """The module with some edits of one function applied.

    It parses again (so no new name clashes), no read has lost its definition, the new code keeps
    to the dialect, and ptxas's front end accepts it where ptxas is installed.
    """
    original = function.module
    with collector_paused():
        spliced = ir.parse(original.source.patched(edits), f"{original.source.name} (spliced)")
        stem = fresh_stem(original)
        changed = [spliced.functions[function.name]]
        linked: list[Function] = []
        for added in spliced.functions.values():
            if added.defined and added.name not in original.functions:
                _ = added.body
                is_outlined = f"%{stem}" in added.span.text
                (changed if is_outlined else linked).append(added)
        _check_definitions(function, changed, stem)
        if dialect == "zluda":
            check_zluda(_new_instructions(function, changed), function, linked)
    _check_with_ptxas(original, spliced)
    return spliced


def _check_definitions(original: Function, changed: Sequence[Function], stem: str) -> None:
    before = flow(original).liveness.before(0)
    allowed = {register.name for register in before}
    # A register that had no value on some path may have been given an alias.
    may_be_renamed = any(r.declaration and r.declaration.scope for r in before)
    for function in changed:
        facts = flow(function)
        formals = {r for formal in function.params for r in facts.body.formals.get(formal, ())}
        for register in sorted(facts.liveness.before(0) - formals, key=lambda r: r.index):
            if register.name in allowed or (may_be_renamed and stem in register.name):
                continue
            reads = facts.reaching.reads(register)
            lost = (i for i in reads if facts.reaching.definitions(i, register).undefined)
            index = next(lost, None)
            raise PtxspliceError(
                f"after the splice, {register.name} may be read before it is written",
                function.span if index is None else facts.instructions[index].span,
                hint="a replacement must write every register that the original wrote",
            )


def _new_instructions(original: Function, changed: Sequence[Function]) -> list[Instruction]:
    """All but those that the original has too, wherever they now stand."""
    old = Counter(map(_fingerprint, original.body.instructions))
    new = []
    for instruction in (each for function in changed for each in function.body.instructions):
        key = _fingerprint(instruction)
        old[key] -= 1
        if old[key] < 0:
            new.append(instruction)
    return new


def _fingerprint(instruction: Instruction) -> tuple[str, ...]:
    """What the dialect's rules look at; unlike the text, it survives renaming."""
    named = (x for x in leaves(instruction.operands) if isinstance(x, (Special, Function)))
    return instruction.opcode.text, *(x.name for x in named)


def _check_with_ptxas(original: Module, spliced: Module) -> None:
    from ptxsplice.toolchain import ptxas

    if not ptxas.available():
        return
    try:
        ptxas.check(spliced.text, spliced.source.name)
    except PtxspliceError:
        ptxas.check(original.text, original.source.name)  # if it is at fault, say so instead
        raise
