"""Replaces regions with calls."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import find_phases
from ptxsplice.ir.glue import Glue, fresh_stem, indented
from ptxsplice.ir.model import Function, Register, Variable, leaves
from ptxsplice.ir.printer import Named as Nameable
from ptxsplice.ir.printer import declaration, show
from ptxsplice.probes import cut_notes
from ptxsplice.rewrite import outline, register_budgets
from ptxsplice.rewrite.calls import POINTERS, Named
from ptxsplice.rewrite.context import Context
from ptxsplice.rewrite.interface import Abi
from ptxsplice.rewrite.recomputed import work_out
from ptxsplice.source import Edit, PtxspliceError, Span, Unsupported
from ptxsplice.syntax import scan

_Aliases = dict[Nameable, str]


def edits(function: Function, abis: Sequence[Abi]) -> list[Edit]:
    """The call for each cut, and the callee of each outlined one.

    Any other callee's definition or prototype is for the caller to insert at `function.span.start`.
    """
    if not abis:
        return []
    stem, top = fresh_stem(function.module), function.span.start
    aliases: _Aliases = {}
    for abi in abis:
        for named in _out_of_reach(abi):
            aliases.setdefault(named, f"%{stem}_a{len(aliases)}")
    notes = cut_notes.origin(function, find_phases(function, abis[0].policy))
    found = [Edit(top, top, notes), *_alias_edits(function, abis, aliases)]
    budgets = []
    if any(register_budgets.must_go(function, a.region, a.outline, a.inline) for a in abis):
        budgets = register_budgets.changes(function)
    outside = [each for each in budgets if not any(a.region.holds(each.index) for a in abis)]
    found += [Edit(each.start, each.end, "") for each in outside]
    for number, abi in enumerate(abis):
        own = f"{stem}{number}"
        if abi.shared and abi.shared.variable is None:
            found.append(
                Edit(top, top, f".shared .align 16 .b8 {own}_shared[{abi.shared.size}];\n")
            )
        if abi.outline:
            found += outline.definition(abi, own, budgets)
        found.append(Edit(*abi.region.span[1:], _call_site(abi, own, aliases)))
    return found


def register_limit(function: Function, most: int) -> Edit:
    """A `.maxnreg`. Around a call ptxas may take more registers, and so fit fewer blocks."""
    if not function.is_entry or "maxnreg" in function.directives or not 16 <= most <= 255:
        raise PtxspliceError(
            f"cannot limit {function.name} to {most} registers",
            hint="the limit is 16..255, for an entry that has no .maxnreg yet",
        )
    opening = function.body.scopes[0].start
    return Edit(opening, opening, f".maxnreg {most}\n")


def _call_site(abi: Abi, stem: str, aliases: _Aliases) -> str:
    region = abi.region
    note = cut_notes.call_site(
        abi.function, region.first, region.stop, abi.name if abi.outline else None
    )
    if abi.outline and abi.inline:  # its mma stay the function's own
        note = ""
    late = _hiding(abi)
    kept = [span for span in _declarations(abi) if span not in late]
    lines = [*(span.text for span in kept), *_debug_marks(abi), _call(abi, stem, aliases).scope()]
    return note + indented([*lines, *(span.text for span in late)]).rstrip("\n")


def _call(abi: Abi, stem: str, aliases: _Aliases) -> Glue:
    glue = Glue(stem)

    def name(named: Nameable) -> str:
        return aliases.get(named, named.name)

    def word(context: Context) -> str:
        return context.compute(glue, name(context.variable))

    inputs = {s.name: Named(word(s.context), f"b{s.context.bits}") for s in abi.supplies}
    inputs |= {v.name: Named(name(v.register), v.register.type) for v in abi.live_in}
    if abi.shared:
        array = name(abi.shared.variable) if abi.shared.variable else f"{stem}_shared"
        inputs[POINTERS["shared"]] = Named(abi.shared.address(glue, array, abi.block), "b32")
    outputs = {v.name: Named(name(v.register), v.register.type) for v in abi.live_out}
    code = glue.temporary("b32")
    inputs["unused"], outputs["exit"] = Named("0", "b32"), Named(code, "b32")
    abi.prototype.call(glue, inputs, outputs, abi.uniform)
    work_out(glue, [(v.formula, name(v.register)) for v in abi.live_out if v.formula], word)
    for number, (kind, _, label) in reversed(list(enumerate(abi.exits))):
        if kind != "next":
            taken = f"@{glue.computed('setp.eq.u32', 'pred', code, number)} " if number else ""
            glue.add(f"{taken}bra {label.name};" if label else f"{taken}ret;")
    if not abi.exits:  # the region never goes on, so a callee that returns ends the thread
        glue.add("ret;" if abi.function.is_entry else "exit;")
    return glue


def _declarations(abi: Abi) -> list[Span]:
    """Those in the region's text that still count after it, and so stay."""
    region, body = abi.region, abi.function.body
    own = (variable.span for variable in body.variables if variable.scope is region.scope)
    return list(filter(region.covers, dict.fromkeys((*own, *body.prototypes))))


def _named_by_call(abi: Abi) -> dict[Register | Variable, Variable]:
    """All that the call's glue names, each with its declaration."""
    registers = (value.register for value in (*abi.live_in, *abi.live_out))
    named: dict[Register | Variable, Variable]
    named = {register: register.declaration for register in registers if register.declaration}
    contexts = [supply.context for supply in abi.supplies]
    contexts += (need for value in abi.live_out if value.formula for need in value.formula.needs())
    return named | {context.variable: context.variable for context in contexts}


def _hiding(abi: Abi) -> list[Span]:
    """Those of the kept declarations that would hide a name from the call, so follow it."""
    kept = set(_declarations(abi))
    if not kept:
        return []
    outer = {
        named.name.partition(".")[0]
        for named, variable in _named_by_call(abi).items()
        if not abi.region.covers(variable.span)
    }
    stems = {name.rstrip("0123456789") for name in outer}
    variables = (v for v in abi.function.body.variables if v.span in kept)
    return list({v.span: None for v in variables if v.name in (stems if v.count else outer)})


def _out_of_reach(abi: Abi) -> Iterator[Register | Variable]:
    """What the call names but cannot see. It is declared anew at the top, under an alias."""
    region, late = abi.region, _hiding(abi)
    for named, variable in _named_by_call(abi).items():
        if variable.scope is None:
            continue
        if region.covers(variable.span):
            hidden = variable.scope is not region.scope or variable.span in late
        else:
            visible = variable.span.start < region.span.start < variable.scope.end
            hidden = not visible
        if hidden and variable.init:
            raise Unsupported(
                f"the call cannot name {variable.name}", variable.span, hint="rename the variable"
            )
        if hidden:
            yield named


def _alias_edits(function: Function, abis: Sequence[Abi], aliases: _Aliases) -> Iterator[Edit]:
    if not aliases:
        return
    declared = [
        declaration(named, alias) if isinstance(named, Variable) else f".reg .{named.type} {alias}"
        for named, alias in aliases.items()
        if isinstance(named, (Register, Variable))
    ]
    top = function.body.scopes[0].start + 1
    yield Edit(top, top, "\n" + indented(f"{text};" for text in declared))
    for instruction in flow(function).instructions:
        if not any(abi.region.holds(instruction.index) for abi in abis):
            named = (instruction.guard, *leaves(instruction.operands))
            if any(isinstance(x, (Register, Variable)) and x in aliases for x in named):
                text = show(instruction, lambda x: aliases.get(x, x.name))
                yield Edit(instruction.start, instruction.end, text)


def _debug_marks(abi: Abi) -> list[str]:
    """The region's `.loc` lines, where a later one may name them as where it was inlined."""
    source, start, end = abi.region.span
    if source.text.find("inlined_at", end) < 0:
        return []
    matches = scan.STATEMENT.finditer(source.text, start, end)
    marks = (re.sub(scan.COMMENT, " ", m[scan.LOC]) for m in matches if m.lastindex == scan.LOC)
    return list(dict.fromkeys(marks))
