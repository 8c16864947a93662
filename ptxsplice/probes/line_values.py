"""What a line of source computes: the values that it hands to other lines, or stores."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from ptxsplice.analysis.cfg import Block
from ptxsplice.analysis.flow import Flow, flow
from ptxsplice.analysis.numbering import registers
from ptxsplice.ir.model import Address, Function, Instruction, Register, Variable, leaves
from ptxsplice.ir.sourcelines import SourceLine, SourceRange, inlining
from ptxsplice.probes.points import Point, Read, words_in


class LineValues(NamedTuple):
    """A line's values within one basic block, so that all are stored equally often."""

    name: str  # kernel@20
    point: Point
    statements: list[Instruction]


def line_values(function: Function, lines: SourceRange) -> Iterator[LineValues]:
    """Addresses are left out, since they differ from one backend or run to the next."""
    facts = flow(function)
    line_of: dict[Instruction, SourceLine] = {}
    for instruction in facts.instructions:
        if covered := [frame for frame in inlining(instruction) if lines.covers((frame,))]:
            line_of[instruction] = covered[0]
    pieces: dict[tuple[SourceLine, Block], list[Instruction]] = {}
    for instruction, line in line_of.items():
        pieces.setdefault((line, facts.cfg.block_at[instruction.index]), []).append(instruction)
    addresses = _address_registers(facts) if pieces else set()
    for (line, block), statements in pieces.items():
        reads: list[Read] = []
        for each in statements if facts.cfg.reachable(block) else ():
            found = [
                (r, each.start) for r in _stored(each) if not _on_line(facts, each, r, line_of)
            ]
            found += [(r, each.end) for r in _handed_on(facts, each, line_of)]
            kept = (pair for pair in found if pair[0].type != "pred" and pair[0] not in addresses)
            reads += [Read(register, offset, words_in(register)) for register, offset in kept]
        if reads:
            name = f"{PurePath(line.file).stem.replace('.', '_')}@{line.line}"
            yield LineValues(name, Point(function, reads[-1].offset, reads), statements)


def _stored(instruction: Instruction) -> tuple[Register, ...]:
    operation = instruction.operation
    value = instruction.named.get("a") if operation.stores and operation.space != "param" else None
    return registers(value) if value else ()


def _on_line(
    facts: Flow, store: Instruction, register: Register, line_of: dict[Instruction, SourceLine]
) -> bool:
    """Whether a stored value is also handed on by its own line, and so is probed there."""
    writers = facts.reaching.definitions(store.index, register).instructions
    own = [each for each in writers if line_of.get(each) == line_of[store]]
    return any(register in _handed_on(facts, each, line_of) for each in own)


def _handed_on(
    facts: Flow, writer: Instruction, line_of: dict[Instruction, SourceLine]
) -> list[Register]:
    if writer.operation.asynchronous:
        return []  # a wgmma's results are not there yet; its phase has them
    return [
        register
        for register in facts.effects[writer.index].writes
        if register.declaration is not None
        and not _is_in_flight(facts, writer, register)
        and any(
            line_of.get(r) != line_of[writer] for r in facts.reaching.uses(writer.index, register)
        )
    ]


def _is_in_flight(facts: Flow, at: Instruction, register: Register) -> bool:
    return any(
        register in facts.effects[mma.index].reads for mma in facts.in_flight.before(at.index)
    )


def _address_registers(facts: Flow) -> set[Register]:
    """Those that hold a pointer, a descriptor, a barrier's state or a variable's address."""
    work: list[Register] = []
    for each in facts.instructions:
        work += [
            o.base for o in each.operands if isinstance(o, Address) and isinstance(o.base, Register)
        ]
        if each.opcode.name in ("wgmma", "mbarrier", "tensormap", "createpolicy"):
            work += [r for r in leaves(each.operands) if isinstance(r, Register) and r.bits == 64]
    found = set(work)
    for register in work:
        for index in facts.reaching.writes(register):
            if not facts.instructions[index].operation.loads and register.bits == 64:
                fresh = {r for r in facts.effects[index].reads if r.bits == 64} - found
                found |= fresh
                work += fresh
    # Forwards from a variable's address: where it lies is the assembler's choice.
    work = [
        register
        for each in facts.instructions
        if each.operation.pure and any(isinstance(leaf, Variable) for leaf in leaves(each.operands))
        for register in facts.effects[each.index].writes
    ]
    placed = set(work)
    for register in work:
        for index in facts.reaching.reads(register):
            if not facts.instructions[index].operation.loads:
                fresh = {r for r in facts.effects[index].writes if r.type != "pred"} - placed
                placed |= fresh
                work += fresh
    return found | placed
