"""The checks of a d4r recipe: its keys, its branch targets, its registers, and ptxas."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ptxsplice import ir
from ptxsplice.analysis.flow import flow
from ptxsplice.d4r import slots, stage_checks
from ptxsplice.d4r.defaults import ENC0
from ptxsplice.d4r.environment import DEBUG
from ptxsplice.d4r.lines import Line, code_of, span_of
from ptxsplice.d4r.review import Change, Kind, Review, listed
from ptxsplice.d4r.rounding import check_roundings
from ptxsplice.d4r.spec import KEYS, MODES, Spec, mode_of
from ptxsplice.d4r.splice import Splice
from ptxsplice.ir import Function, Instruction
from ptxsplice.ir.model import Label, Register
from ptxsplice.rewrite.dialect import Objection, Zluda
from ptxsplice.source import PtxspliceError, Source, Unsupported, suggest
from ptxsplice.toolchain import ptxas


def review(
    source: Source,
    result: Splice,
    kernel: str,
    spec: Spec,
    name: str,
    block: Sequence[int] | None,
    grid: Sequence[int] | None,
) -> Review:
    """Everything that looks wrong with a recipe's result, which is called `name`."""
    found = Review()
    _check_keys(spec, kernel, found)
    if spec.get("sust"):
        _check_stores_left(source, result, found)
    try:
        old = ir.select_function(ir.parse(source.text, source.name), kernel)
        lines = _with_targets_restored(old, result.lines, found)
        text = "\n".join(line.text for line in lines)
        change = Change(old, ir.select_function(ir.parse(text, name), kernel), lines)
        _check_registers(change, found)
        slots.check_return_slots(change, block, found)
        if mode_of(spec) == "debug":
            line, registers = spec["debug"]
            stage_checks.check_stage(change, line, registers, found)
            slots.check_payload_slots(change, len(registers), block, grid, found)
        elif os.environ.get(DEBUG):
            stage_checks.check_body_kept(change, found)
        if spec.get("rz_round"):
            check_roundings(change, found)
        _check_dialect(change, found)
    except PtxspliceError as error:
        found.keep("syntax", error)
        found.notes.append(
            "registers and slots were not checked, since the text cannot be analysed"
        )
    _check_with_ptxas(result.text, name, found)
    return found


def _check_keys(spec: Spec, kernel: str, found: Review) -> None:
    for key in spec:
        if key not in KEYS:
            found.warn("key", f"the key {key!r} means nothing", None, suggest(str(key), KEYS))
    used, *ignored = [mode for mode in MODES if mode in spec] or [""]
    if ignored:
        message = f"{listed(ignored)} is ignored, since {used} comes first"
        found.warn("key", message, None, "keep one mode")
    if used == "cut_call" and "call" not in spec and kernel != ENC0:
        message = "cut_call has no call, so it gets enc0's, with enc0's registers"
        found.warn("key", message, None, "give the text that replaces the lines as call=...")


def _check_stores_left(source: Source, result: Splice, found: Review) -> None:
    if "D4R_SUST_KINDS" in os.environ:
        return
    codes = zip(result.lines, code_of(result.lines), strict=True)
    if left := [line for line, code in codes if re.search(r"(?<![\w.%$])sust\.", code)]:
        found.warn(
            "sust",
            f"sust leaves {len(left)} surface stores as they are",
            span_of(source, left[0]),
            "there are functions for 2d b.v2.b16, b.v4.b16, b.b32 and p.v4.b32, without .clamp",
        )


def _with_targets_restored(old: Function, lines: list[Line], found: Review) -> list[Line]:
    """Report labels that are gone but still used; put them back, so that other checks can run."""
    where = {line.origin: index for index, line in enumerate(lines) if line.origin}
    added = "\n".join(code_of([line for line in lines if line.origin is None]))
    users: dict[Label | Function, int] = {}
    for instruction in old.body.instructions:
        for operand in instruction.operands:
            if isinstance(operand, Label) and instruction.line in where:
                for label in (operand, *operand.targets):
                    users.setdefault(label, instruction.line)
    lines = lines.copy()
    for label, user in users.items():
        if not isinstance(label, Label) or label.span.line in where:
            continue
        if not re.search(rf"(?<![\w$%]){re.escape(label.name)}\s*:", added):
            found.warn(
                "branch-target",
                f"the recipe removes the branch target {label.name}, which line {user} still uses",
                label.span,
                "cut the branch as well, or put the label into the recipe's text",
            )
            at = where[max((n for n in where if n < label.span.line), default=user)] + 1
            if at < len(lines):
                lines[at] = lines[at]._replace(text=f"{label.name}: {lines[at].text}")
    return lines


def _check_registers(change: Change, found: Review) -> None:
    undefined = _newly_undefined(change)
    stale: dict[str, Instruction] = {}
    new = flow(change.new)
    for reader, name in _reads_of_removed_writes(change):
        register = next((r for r in new.effects[reader.index].reads if r.name == name), None)
        if register and name not in undefined and new.cfg.reachable(new.cfg.block_at[reader.index]):
            writers = new.reaching.definitions(reader.index, register).instructions
            if not writers:
                undefined[name] = reader
            elif change.kept.issuperset(writers):
                stale.setdefault(name, reader)
    faults: list[tuple[Kind, dict[str, Instruction], str]] = [
        ("undefined", undefined, "read but left undefined"),
        ("stale", stale, "an old value is read, since the recipe removes the later write"),
    ]
    for kind, readers, what in faults:
        if names := sorted(readers, key=lambda name: readers[name].index):
            found.warn(
                kind,
                f"{listed(names)}: {what}",
                readers[names[0]].span,
                "set each in the recipe's text; `ptxsplice abi` lists all that cross a cut",
            )


def _newly_undefined(change: Change) -> dict[str, Instruction]:
    """Registers that some path reads before any write, and did not before; each with a reader."""
    old, new = flow(change.old), flow(change.new)
    before = {register.name for register in old.liveness.live_in(old.cfg.entry)}

    def first_reader(register: Register) -> Instruction:
        reads = new.reaching.reads(register)
        unset = (i for i in reads if new.reaching.definitions(i, register).undefined)
        return new.instructions[next(unset, reads[0])]

    registers = sorted(new.liveness.live_in(new.cfg.entry), key=lambda register: register.index)
    return {r.name: first_reader(r) for r in registers if r.name not in before}


def _reads_of_removed_writes(change: Change) -> list[tuple[Instruction, str]]:
    old, kept = flow(change.old), change.successors
    read = {register for i in kept for register in old.effects[i.index].reads}
    return [
        (kept[reader], register.name)
        for writer in old.instructions
        if writer not in kept
        for register in old.effects[writer.index].writes
        if register in read
        for reader in old.reaching.uses(writer.index, register)
        if reader in kept
    ]


def _check_dialect(change: Change, found: Review) -> None:
    """ZLUDA's objections are only notes: they are known from its source, not from running it."""
    judge = Zluda(change.old)
    objections: dict[Objection, Instruction] = {}
    for instruction in change.added:
        if "%d4r_" not in instruction.span.text and (objection := judge.objection(instruction)):
            objections.setdefault(objection, instruction)
    for (who, why), instruction in objections.items():
        if who == "zluda":
            found.notes.append(f"{instruction.span.location}: for ZLUDA, {why}")
        elif not ptxas.available():
            found.warn("ptxas", why, instruction.span, "mov it to a register first")


def _check_with_ptxas(text: str, name: str, found: Review) -> None:
    if not ptxas.available():
        found.notes.append("ptxas is not installed, so it has not checked the text")
        return
    try:
        ptxas.check(text, name)
    except Unsupported as error:  # it is too old, which is no fault of the recipe
        found.notes.append(f"the text is not checked, since {error.message}")
    except PtxspliceError as error:
        if error.kind == "special_register":
            error.hint = "mov a special register to a register first; ZLUDA takes that too"
        found.keep("ptxas", error)
