"""A machine that takes one warp at a time through a list of records.

A record is eight 64-bit words: the address of a routine, and what that works on, such as slots of
the frame. A slot holds a register's 32 lanes. A record with no routine is a branch, at which the
lanes that are furthest behind go on.
"""

from __future__ import annotations

from ptxsplice.emulator.native.arrays import Rows
from ptxsplice.emulator.native.llvm import ADDRESS, INDEX, Kind, Routine, Term

RECORD_WORDS = 8
SLOT_BYTES = 256
# The frame's first slot: the active lanes, the block and the warp, and the machine's arguments.
MASK, _BLOCK, _WARP, _ARGUMENTS = 0, 32, 40, 48
# The machine's arguments; the lanes are an array. `loads` has its own from MEMORY on.
_RECORDS, _END, _MOST_STEPS, _BLOCKS, _WARPS, _LANES, MEMORY = range(7)
_PLACES, _NOWHERE = Kind("i32", 32), 0x7FFFFFFF


class Handler(Routine):
    """The routine of a record, whose words it numbers from the one after its own address."""

    def word(self, index: int, kind: Kind = INDEX) -> Term:
        return self.arguments.load(kind, 8 * index + 8)

    def slot(self, index: int) -> Term:
        """The address of the slot that a word names."""
        return self.frame.at(self.word(index))

    def read(self, index: int, bits: int) -> Term:
        held = self.slot(index).load(lanes_of(bits))
        return held.test("!=", 0) if bits == 1 else held

    def literal(self, index: int, bits: int) -> Term:
        held = self.word(index, Kind(lanes_of(bits).item)).repeated(32)
        return held.test("!=", 0) if bits == 1 else held

    def write(self, address: Term, value: Term) -> None:
        """In the active lanes only."""
        value = value.cast("zext", "i8") if value.kind.item == "i1" else value
        address.store(self.active().select(value, address.load(value.kind)))

    def active(self) -> Term:
        return self.frame.load(lanes_of(8), MASK).test("!=", 0)

    def block(self) -> Term:
        return self.frame.load(INDEX, _BLOCK)

    def warp(self) -> Term:
        return self.frame.load(INDEX, _WARP)

    def own(self, array: Term) -> Term:
        """The address of this warp's part of an array."""
        return Rows(array).of(self.block(), self.warp())

    def machine_argument(self, index: int, kind: Kind = INDEX) -> Term:
        return self.frame.load(ADDRESS, _ARGUMENTS).load(kind, 8 * index)


def lanes_of(bits: int) -> Kind:
    """A predicate takes a byte."""
    return Kind(f"i{max(bits, 8)}", 32)


def assembly() -> str:
    """Gives one more than the most records that a warp went through.

    A branch's words are the slot of a predicate, the value at which it is not taken, and the
    number of its target. The last record is a branch to the end.
    """
    code = Routine()
    frame, places, state = code.frame, code.scratch(_PLACES.size), code.scratch(24)
    here, steps, longest = state, state.at(8), state.at(16)

    def argument(index: int) -> Term:
        return code.arguments.load(INDEX, 8 * index)

    records, zero = code.arguments.load(ADDRESS, 8 * _RECORDS), code.constant(INDEX, 0)
    frame.store(code.arguments, _ARGUMENTS)
    longest.store(zero)
    with code.loop(argument(_BLOCKS)) as block, code.loop(argument(_WARPS)) as warp:
        frame.store(block, _BLOCK)
        frame.store(warp, _WARP)
        lanes = (
            Rows(code.arguments.load(ADDRESS, 8 * _LANES))
            .of(block, warp)
            .load(lanes_of(8))
            .test("!=", 0)
        )
        places.store(lanes.select(code.constant(_PLACES, 0), _NOWHERE))
        steps.store(zero)
        with code.repeat() as leave:
            behind = places.load(_PLACES).intrinsic("vector.reduce.smin", result=Kind("i32"))
            start = behind.cast("zext", "i64")
            leave(start.compare("icmp sge", argument(_END)))
            active = places.load(_PLACES).test("==", behind.repeated(32))
            frame.store(active.cast("zext", "i8"), MASK)
            here.store(start)
            with code.repeat() as reach_branch:
                number = here.load(INDEX)
                here.store(number + 1)
                record = records.at(number * (8 * RECORD_WORDS))
                reach_branch(record.load(INDEX).test("==", 0))
                code.give_up(record.load(ADDRESS).call(record, frame).test("==", 0))
            steps.store(steps.load(INDEX) + (number + 1 - start))
            code.give_up(steps.load(INDEX).test(">", argument(_MOST_STEPS)))
            tested = frame.load(lanes_of(8), record.load(INDEX, 8))
            taken = tested.test("!=", record.load(Kind("i8"), 16).repeated(32))
            target, onward = record.load(Kind("i32"), 24), (number + 1).cast("trunc", "i32")
            moved = taken.select(target.repeated(32), onward.repeated(32))
            active = frame.load(lanes_of(8), MASK).test("!=", 0)
            places.store(active.select(moved, places.load(_PLACES)))
        longest.store(longest.load(INDEX).maximum(steps.load(INDEX)))
    return code.text(longest.load(INDEX) + 1)


def entering(bits: int, uniform: bool) -> str:
    """A routine that fills a slot from an array. `uniform`: it has one lane."""
    code, kind = Handler(), lanes_of(bits)
    source = code.own(code.word(1, ADDRESS))
    code.slot(0).store(source.load(Kind(kind.item)).repeated(32) if uniform else source.load(kind))
    return code.text()


def leaving(bits: int) -> str:
    """A routine that copies a slot to an array."""
    code = Handler()
    target = code.own(code.word(1, ADDRESS))
    code.write(target, code.slot(0).load(lanes_of(bits)))
    return code.text()
