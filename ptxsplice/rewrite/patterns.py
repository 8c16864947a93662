"""Turns each instruction that matches a pattern into a call or a snippet."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.ir.glue import Glue, fresh_stem, identifier, word_type
from ptxsplice.ir.model import (
    Address,
    Function,
    Immediate,
    Instruction,
    Not,
    Operand,
    Pair,
    Register,
    Special,
    Variable,
    Vector,
)
from ptxsplice.ir.printer import show
from ptxsplice.isa import TYPES
from ptxsplice.rewrite import returning
from ptxsplice.rewrite.calls import POINTERS, Named, Prototype, Slot, laid_out
from ptxsplice.rewrite.interface import Abi
from ptxsplice.source import Edit, PtxspliceError, Unsupported, suggest
from ptxsplice.syntax import scan

_POSITIONAL = frozenset({*TYPES, "row", "col"})
_ONE_TYPE = frozenset(
    {"add", "sub", "mul", "mad", "div", "rem", "min", "max", "and", "or", "xor", "mov", "setp"}
)
_PLACEHOLDER = re.compile(r"\$(\d{1,3})(?:\.(\d{1,3}))?(?![\w$])")


class Rewritten(NamedTuple):
    edits: list[Edit]
    prototype: Prototype | None  # of the function called; the caller declares or defines it
    matches: list[Instruction]


def rewrite(
    function: Function,
    pattern: str,
    count: int,
    *,
    call: str | None = None,
    snippet: str | None = None,
    dialect: str = "ptx",
    skip: Sequence[Abi] = (),
    among: Sequence[Instruction] | None = None,
) -> Rewritten:
    """Replace the `count` instructions that match, `among` some and outside the regions of `skip`.

    A pattern is a dotted opcode. An instruction matches if it has that name and those modifiers,
    in any order but for types; `*` stands for any text within one word. A call takes the sources,
    flattened, and returns the destinations. In a snippet `$0` is the first operand and `$1.2` the
    third item of the second.
    """
    if (call is None) == (snippet is None):
        raise PtxspliceError(f"the rewrite of {pattern} needs either a call or a snippet")
    outside = [
        each
        for each in (function.body.instructions if among is None else among)
        if not any(abi.region.holds(each.index) for abi in skip)
    ]
    found = [each for each in outside if matches(pattern, each.opcode.text)]
    if len(found) != count:
        near = suggest(pattern, dict.fromkeys(each.opcode.text for each in outside))
        raise PtxspliceError(
            f"{len(found)} instructions match {pattern}, where {count} were expected",
            found[0].span if found else None,
            hint="if the kernel has changed, check each and update the count" if found else near,
        )
    stem, edits, prototype = f"{fresh_stem(function.module)}r", [], None
    for instruction in found:
        glue = Glue(stem)
        if instruction.guard:
            glue.add(
                f"@{'!' * (not instruction.negated)}{instruction.guard.name} bra ${stem}_skip;"
            )
        if snippet is not None:
            glue.add(_filled(snippet, instruction))
        elif call is not None:
            made = _call(glue, function, instruction, identifier(call), dialect)
            if prototype not in (None, made):
                raise PtxspliceError(
                    f"this match of {pattern} has other operands than the first, so {call} "
                    "cannot serve both",
                    instruction.span,
                    hint="narrow the pattern, and write one rewrite for each form",
                )
            prototype = made
        if instruction.guard:
            glue.add(f"${stem}_skip:")
        edits.append(Edit(instruction.start, instruction.end, glue.scope()))
    return Rewritten(edits, prototype, found)


def matches(pattern: str, opcode: str) -> bool:
    """A pattern is about an opcode's spelling, so it is matched word by word, undecoded."""
    (name, *words), (own_name, *own) = pattern.strip().split("."), opcode.split(".")
    in_order = iter([word for word in own if word in _POSITIONAL])
    return fnmatchcase(own_name, name) and all(
        any(fnmatchcase(each, word) for each in (in_order if word in _POSITIONAL else own))
        for word in words
    )


def _filled(snippet: str, instruction: Instruction) -> str:
    """The snippet in a scope of its own, with the instruction's operands put in."""

    def operand(match: re.Match[str]) -> str:
        try:
            chosen = instruction.operands[int(match[1])]
            return show(_items(chosen)[int(match[2])] if match[2] else chosen)
        except IndexError:
            raise PtxspliceError(
                f"the snippet uses {match[0]}, which this instruction does not have",
                instruction.span,
                hint="operands and their items count from 0",
            ) from None

    _refuse_capture(snippet, instruction)
    return f"{{\n\t{_PLACEHOLDER.sub(operand, snippet.strip())}\n\t}}"


def _refuse_capture(snippet: str, instruction: Instruction) -> None:
    """A snippet is whole statements, and must not declare a name that an operand uses."""
    declared, depth = set(), 0
    for match in scan.STATEMENT.finditer(snippet):
        kind = match.lastindex
        depth += (kind == scan.OPEN) - (kind == scan.CLOSE)
        if depth < 0:
            break
        if kind in (scan.OTHER, scan.LABEL) and (kind == scan.LABEL or match[kind][0] == "."):
            declared.update(re.findall(rf"(?<![\w.$%]){scan.NAME}<?", match[kind]))
    if depth:
        raise PtxspliceError("the snippet's braces do not pair up", hint="write whole statements")
    for name in re.findall(rf"(?<![\w.$%]){scan.NAME}", ", ".join(map(show, instruction.operands))):
        if name in declared or name.rstrip("0123456789") + "<" in declared:
            raise PtxspliceError(
                f"the snippet declares {name}, which would hide this instruction's operand",
                instruction.span,
                hint="give the snippet's own registers other names",
            )


def _items(operand: Operand) -> tuple[Operand, ...]:
    """An operand's parts: a vector's items, or an image's handle and then its coordinates."""
    if isinstance(operand, (Vector, Pair)):
        return tuple(item for part in operand.items for item in _items(part))
    if isinstance(operand, Address) and operand.rest and isinstance(operand.base, Register):
        return (operand.base, *(item for part in operand.rest for item in _items(part)))
    return (operand,)


def _call(glue: Glue, function: Function, at: Instruction, name: str, dialect: str) -> Prototype:
    facts = flow(function)
    row = at.operation
    carry = row.reads_carry or row.writes_carry
    if row.flow or row.asynchronous or carry or function.body.carry in _live_flag(facts, at):
        raise Unsupported(
            "this cannot become a call: it jumps, runs on after it is issued, or has the carry "
            "flag live",
            at.span,
            hint="use a snippet, or cut a region around it",
        )
    written = [item for operand in at.operands[: at.results] for item in _items(operand)]
    sources = [item for operand in at.operands[at.results :] for item in _items(operand)]
    inputs = {f"in{n}": _source(glue, function, at, item) for n, item in enumerate(sources)}
    outputs = {
        f"out{n}": Named(item.name, item.type)
        for n, item in enumerate(written)
        if isinstance(item, Register)
    }
    way = returning.choose(None, dialect, len(outputs))
    arguments = [Slot(slot, word_type(value.type)) for slot, value in inputs.items()]
    if way == "local":
        arguments.append(Slot(POINTERS["local"], f"b{function.module.address_size}"))
    results = laid_out(Slot(slot, word_type(value.type), way) for slot, value in outputs.items())
    prototype = Prototype(name, tuple(arguments), results)
    uniform = function.is_entry and not at.guard and facts.uniformity().reached(at.index)
    prototype.call(glue, inputs, outputs, uniform)
    return prototype


def _live_flag(facts: Flow, at: Instruction) -> set[Register]:
    return facts.liveness.after(at.index) if facts.reaching.writes(facts.body.carry) else set()


def _source(glue: Glue, function: Function, at: Instruction, operand: Operand) -> Named:
    """A register that holds one source. An address is passed as its value, in its own space."""
    match operand:
        case Register(name, type_):
            return Named(name, type_)
        case Not(register):
            return Named(glue.computed("not.pred", "pred", register.name), "pred")
        case Special(name) if not name.endswith(("64", "timer")):
            return Named(glue.special(name), "b32")
        case Immediate():
            type_ = _constant_type(at, operand)
            return Named(glue.computed(f"mov.{type_}", type_, show(operand)), type_)
        case Address(Register() as base, offset, ()):
            type_ = f"u{base.bits}"
            return Named(glue.computed(f"add.{type_}", type_, base.name, offset), type_)
        case Address(Variable() as base, offset, ()) if base.space in at.operation.spaces:
            type_ = "u32" if base.space == "shared" else f"u{function.module.address_size}"
            return Named(glue.computed(f"mov.{type_}", type_, f"{base.name}+{offset}"), type_)
    raise Unsupported(
        f"the operand {show(operand)} cannot be passed to a call", at.span, hint="use a snippet"
    )


def _constant_type(at: Instruction, constant: Immediate) -> str:
    """The type in which an instruction takes a constant; refused where that is in any doubt."""
    name, types, wide = at.operation.name, at.operation.types, at.operation.mode == "wide"
    widest = max((each.bits for each in types), default=32) * (1 + wide)
    if constant.kind != "int" and widest in (32, 64) and len(set(types)) == 1:
        return f"f{widest}"
    if constant.kind == "f32":
        return "f32"
    if constant.kind == "int" and widest <= 32:
        return "b32"
    if constant.kind == "int" and not wide and name in _ONE_TYPE:
        return "b64"
    if constant.kind == "int" and name in ("shl", "shr") and constant is not at.operands[1]:
        return "b32"
    raise Unsupported(
        f"the width of the constant {show(constant)} is in doubt", at.span, hint="use a snippet"
    )
