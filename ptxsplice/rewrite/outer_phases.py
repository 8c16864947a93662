"""What a crossing register is to the phases outside its region: a result of one, or an operand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.phases import Phase, op_of
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Instruction, Register, Vector
from ptxsplice.rewrite.interface import Place
from ptxsplice.rewrite.region import Region


class OuterPhases:
    """Follows a register through copies and joins, as far as the mma outside the region."""

    def __init__(self, flow: Flow, region: Region, phase_of: Mapping[Instruction, Phase]) -> None:
        self._reaching, self._region, self._phase_of = flow.reaching, region, phase_of

    def result_in(self, held: Iterable[RegisterValue]) -> tuple[Place, ...]:
        """Its place among a phase's accumulators. On other paths it may be what they start as."""
        work, found = list(dict.fromkeys(held)), list[Place]()
        seen = set(work)
        for value in work:
            older, writer = list(self._reaching.inputs(value)), value.instruction
            if writer and not self._region.holds(writer.index):
                found += self._places(writer, value.register, "d")
                if source := _copied(writer):
                    older.append(self._reaching.before(writer.index, source))
            work += (each for each in older if each not in seen)
            seen.update(older)
        ends = [place for place in found if any(c.final is place.mma for c in place.phase.chains)]
        if not ends:
            return ()
        # A loop and its peeled pass both reach the code after them: the nearer one names it.
        nearest = max(
            ends, key=lambda place: (place.mma.index < self._region.first, place.mma.index)
        )
        agreed = all(place == nearest for place in ends if place.phase is nearest.phase)
        return (nearest,) if agreed else ()

    def operand_in(self, held: Iterable[RegisterValue]) -> tuple[Place, ...]:
        """Its places in one operand of the first phase that reads it."""
        work, found = list(dict.fromkeys(held)), list[Place]()
        seen = set(work)
        for value in work:
            later = []
            for consumer in self._reaching.consumers(value):
                if isinstance(consumer, RegisterValue):
                    later.append(consumer)
                elif not self._region.holds(consumer.index):
                    found += self._places(consumer, value.register, "abc")
                    if _copied(consumer) and isinstance(consumer.operands[0], Register):
                        later.append(self._reaching.written(consumer.index, consumer.operands[0]))
            work += (each for each in later if each not in seen)
            seen.update(later)
        found.sort(key=lambda p: (p.mma.index < self._region.stop, p.mma.index, p.position))
        return tuple(place for place in found if place[:2] == found[0][:2])

    def _places(self, mma: Instruction, register: Register, operands: str) -> Iterator[Place]:
        if phase := self._phase_of.get(mma):
            for operand in operands:
                held = mma.operands[getattr(op_of(mma), operand)]
                for position, item in enumerate(held.items if isinstance(held, Vector) else ()):
                    if item is register:
                        yield Place(phase, operand, mma, position)


def _copied(instruction: Instruction) -> Register | None:
    """The source of a `mov` from one register to another."""
    if instruction.opcode.name != "mov":
        return None
    target, source = instruction.operands
    return source if isinstance(target, Register) and isinstance(source, Register) else None
