"""What every splice must pass before it is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ptxsplice import ir
from ptxsplice.analysis.flow import flow
from ptxsplice.ir.glue import fresh_stem
from ptxsplice.ir.model import Function, Instruction, Module, Special, leaves
from ptxsplice.isa.targets import Version
from ptxsplice.probes import cut_notes
from ptxsplice.rewrite import versions
from ptxsplice.rewrite.dialect import check_zluda
from ptxsplice.rewrite.inlining import parameter_stem
from ptxsplice.source import Edit, PtxspliceError
from ptxsplice.source.heap import collector_paused


def checked(function: Function, edits: Sequence[Edit], dialect: str = "ptx") -> Module:
    """The module with some edits of one function applied.

    It parses again (so no new name clashes), no read has lost its definition, the new code keeps
    to the dialect, and ptxas's front end accepts it where ptxas is installed. Its `.version` is
    raised only as far as the new code needs.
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
        spliced = versions.raised(spliced, _version_for(function, edits, changed, linked))
        if dialect == "zluda":
            check_zluda(_new_instructions(function, changed), function, linked)
    return _accepted_by_ptxas(original, spliced)


def _version_for(
    original: Function,
    edits: Sequence[Edit],
    changed: Sequence[Function],
    linked: Sequence[Function],
) -> Version:
    """An opcode that the kernel has needs nothing new, unless it moves a special register."""
    known = {each.opcode.text for each in original.body.instructions}
    new: dict[tuple[object, ...], Instruction] = {}
    for each in (one for function in (*changed, *linked) for one in function.body.instructions):
        specials = [operand for operand in each.operands if type(operand) is Special]
        if specials or each.opcode.text not in known:
            new[each.opcode.text, len(each.operands), *specials] = each
    return versions.needed(new.values(), "".join(edit.text for edit in edits))


def _check_definitions(original: Function, changed: Sequence[Function], stem: str) -> None:
    before = flow(original).liveness.before(0)
    allowed, passed = {register.name for register in before}, parameter_stem(original.module)
    # A register that had no value on some path may have been given an alias.
    may_be_renamed = any(r.declaration and r.declaration.scope for r in before)
    for function in changed:
        facts = flow(function)
        formals = {r for formal in function.params for r in facts.body.formals.get(formal, ())}
        inlined = cut_notes.inlined_spans(function)
        for register in sorted(facts.liveness.before(0) - formals, key=lambda r: r.index):
            declared = register.declaration.span.start if register.declaration else -1
            if register.name.startswith(passed) or any(declared in span for span in inlined):
                continue  # a linked callee is not held to this, inlined or not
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


def _accepted_by_ptxas(original: Module, spliced: Module) -> Module:
    from ptxsplice.toolchain import ptxas

    if not ptxas.available():
        return spliced
    try:
        ptxas.check(spliced.text, spliced.source.name)
    except PtxspliceError as error:
        ptxas.check(original.text, original.source.name)  # if it is at fault, say so instead
        if isinstance(error, ptxas.NeedsVersion) and error.version > spliced.version:
            return _accepted_by_ptxas(original, versions.raised(spliced, error.version))
        raise
    return spliced
