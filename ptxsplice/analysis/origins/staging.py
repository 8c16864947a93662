"""Which stores and copies last wrote the shared memory that an instruction reads."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from math import prod
from typing import NamedTuple

from ptxsplice.analysis.cfg import Block, Loop
from ptxsplice.analysis.flow import Flow
from ptxsplice.analysis.numbering import items
from ptxsplice.analysis.origins.model import Use
from ptxsplice.analysis.origins.rehearsal import Rehearsal, Visit
from ptxsplice.analysis.origins.samples import Sample, Threads
from ptxsplice.analysis.roles import Roles
from ptxsplice.ir.model import Address, Function, Instruction, Operand, Special, Variable, leaves
from ptxsplice.isa.matrix import matrix_op, wmma_transfer

Words = int  # a set of 4-byte words of shared memory, as bits
Read = tuple[int, int]  # an instruction, and 0; or a wgmma, and 0 for A or 1 for B

_SPACE = 1 << 19  # bytes; more than any block has
_EVERYWHERE: Words = (1 << _SPACE // 4) - 1
_LEAST_BOX = 128  # bytes between the starts of two tensor copies
_WRITES_BACK = 2048
_LOADS = ("ld", "ldmatrix", "wmma.load")
_STORES = ("st", "stmatrix", "wmma.store", "st.async", "atom", "red")
_COPIES = ("cp.async", "cp.async.bulk", "cp.async.bulk.tensor", "cp.reduce.async.bulk")
_WATCHED = ("address", "destination", "source", "mbarrier", "size", "bytes", "stride")
_MAPPED = ("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")


class Writers(NamedTuple):
    indices: frozenset[int]
    sure: bool  # else some address is not known, and they are only candidates


class _Access(NamedTuple):
    at: int  # the instruction's index
    block: Block
    threads: Threads
    words: Words
    exact: bool  # else it touches some of those words
    time: int


class Staging:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def writers(self, reads: Iterable[Read]) -> Writers:
        """Where no block is declared, only what holds for a small and for a larger one."""
        reads = list(reads)
        found = [each.writers(reads) for each in self._timelines]
        indices = [each.indices for each in found if each.indices] or [frozenset()]
        if common := frozenset.intersection(*indices):
            return Writers(common, all(each.sure for each in found) and not self._callee_may_store)
        return Writers(frozenset().union(*indices), False)

    def mapped(self, copy: Instruction) -> list[Use] | None:
        """The addresses that the kernel itself put into a tensor copy's map, if any."""
        return self._timelines[-1].mapped.get(copy.index) if self.map_makers else None

    @cached_property
    def map_makers(self) -> list[Instruction]:
        return [each for each in self._flow.instructions if each.opcode.name == "tensormap"]

    @cached_property
    def _callee_may_store(self) -> bool:
        """Calls are not rehearsed."""
        code, called = list(self._flow.instructions), set[Function]()
        own = len(code)
        for instruction in code:
            for each in leaves(instruction.operands) if instruction.opcode.name == "call" else ():
                if isinstance(each, Function) and each.defined and each not in called:
                    called.add(each)
                    code += each.body.instructions
        spaces = {"shared", "generic"} if self._has_generic_shared else {"shared"}
        return any(spaces.intersection(each.operation.stores) for each in code[own:])

    @cached_property
    def _timelines(self) -> list[_Timeline]:
        watched = {i.index: w for i in self._flow.instructions if (w := self._watched(i))}
        roles = Roles(self._flow.cfg)
        rehearsals = (Rehearsal(self._flow, block, watched) for block in _blocks(self._flow))
        return [_Timeline(self._flow, roles, rehearsal) for rehearsal in rehearsals]

    def _watched(self, instruction: Instruction) -> tuple[Operand, ...]:
        operation = instruction.operation
        if not (operation.loads or operation.stores):
            return ()
        if operation.name == "wgmma.mma_async" and (op := matrix_op(operation.text)):
            a, b = instruction.operands[op.a], instruction.operands[op.b]
            return (a if len(items(a)) == 1 else b), b
        if operation.name in (*_LOADS, *_STORES):
            if operation.space not in ("shared", "generic") or not self._may_be_shared(instruction):
                return ()
        elif not operation.name.startswith((*_COPIES, "tensormap", "mbarrier")):
            return ()
        named = instruction.named
        roles = ("destination", "size") if operation.name == "cp.async" else _WATCHED
        return tuple(named[role] for role in roles if role in named)

    def _may_be_shared(self, instruction: Instruction) -> bool:
        return instruction.operation.space == "shared" or self._has_generic_shared

    @cached_property
    def _has_generic_shared(self) -> bool:
        conversions = (i.operation for i in self._flow.instructions if i.opcode.name == "cvta")
        return any(each.space == "shared" for each in conversions)


def _blocks(flow: Flow) -> list[tuple[int, ...]]:
    directives = flow.function.directives
    if declared := directives.get("reqntid"):
        return [(*declared, 1, 1)[:3]] if 0 < prod(declared) <= 1024 else [(32, 1, 1)]
    moves = (each for each in flow.instructions if each.opcode.name in ("mov", "cvt"))
    read = {
        leaf.name for each in moves for leaf in leaves(each.operands) if isinstance(leaf, Special)
    }
    axis = 2 if "%tid.z" in read else 1 if "%tid.y" in read else 0
    least = 4 if any(each.opcode.name == "wgmma" for each in flow.instructions) else 1
    most = min(prod(directives.get("maxntid", (0,))), 1024) // 32

    def of_warps(warps: int) -> tuple[int, ...]:
        shape = [32, 1, 1]
        shape[axis] *= warps
        return tuple(shape)

    # A bound is nearly always the launch's own size.
    return [of_warps(most)] if most else [of_warps(least), of_warps(max(4, 2 * least))]


class _Timeline:
    """One rehearsal's reads and writes."""

    def __init__(self, flow: Flow, roles: Roles, rehearsal: Rehearsal) -> None:
        self._flow, self._roles, self._rehearsal = flow, roles, rehearsal
        self._reads: dict[int, list[int]] = {}  # by instruction, its times
        writes: dict[int, list[int]] = {}
        self._shapes: dict[Hashable, tuple[int, Words]] = {}
        self.mapped: dict[int, list[Use]] = {}
        self._find_boxes()
        for time, visit in enumerate(rehearsal.visits):
            operation = visit.instruction.operation
            if operation.name in (*_LOADS, "wgmma.mma_async"):
                self._reads.setdefault(visit.instruction.index, []).append(time)
            elif operation.name in _STORES or (
                operation.name in _COPIES and operation.space == "shared"
            ):
                writes.setdefault(visit.instruction.index, []).append(time)
        found = (each for times in writes.values() for each in self._accesses(times, 0))
        self._writes = sorted(found, key=lambda write: write.time)
        self._times = [write.time for write in self._writes]
        self._by_threads: dict[Threads, list[_Access]] = {}
        for write in self._writes:
            self._by_threads.setdefault(write.threads, []).append(write)
        self._cut_short: dict[int, list[tuple[Loop, int]]] = {}  # by time: runs, and their starts
        for loop, run in rehearsal.cut_short:
            for time in run:
                self._cut_short.setdefault(time, []).append((loop, run.start))
        self._follow_maps()

    def writers(self, reads: list[Read]) -> Writers:
        merged: dict[Hashable, _Access] = {}  # reads with no write between them go as one
        for index, operand in reads:
            for read in self._accesses(self._reads.get(index, ()), operand):
                key = read.block, read.exact, bisect_right(self._times, read.time)
                if earlier := merged.get(key):
                    read = read._replace(words=read.words | earlier.words)
                merged[key] = read
        found = [(write, read) for read in merged.values() for write in self._last_writes(read)]
        sure = all(write.exact and read.exact for write, read in found)
        return Writers(frozenset(write.at for write, _ in found), sure)

    def _last_writes(self, read: _Access) -> list[_Access]:
        roles, found, open_words = self._roles, [], read.words
        beside = self._beside(read)
        stop = bisect_right(self._times, read.time)
        for write in reversed(self._writes[max(0, stop - _WRITES_BACK) : stop]):
            if not write.words & open_words or not roles.reaches(write.block, read.block):
                continue
            # What was there before the warps parted is what the other warps overwrite.
            if any(o.words & write.words and roles.reaches(write.block, o.block) for o in beside):
                continue
            found.append(write)
            if write.exact and read.exact and not self._may_be_skipped(write):
                open_words &= ~write.words
            if not open_words:
                break
        # A loop that was cut short would have overwritten the rest in its other passes.
        runs = (run for write in found for run in self._cut_short.get(write.time, ()))
        since = max((start for loop, start in runs if read.block not in loop.blocks), default=0)
        found = [write for write in found if write.time >= since]
        return found + beside

    def _may_be_skipped(self, write: _Access) -> bool:
        """A guarded store, as of a mask, leaves what was there. A guarded copy ends a pipeline."""
        visit = self._rehearsal.visits[write.time]
        return not visit.certain and visit.instruction.operation.name == "st"

    def _beside(self, read: _Access) -> list[_Access]:
        """The writes of other warps, in code of their own; copies in preference to stores."""
        roles, instructions = self._roles, self._flow.instructions
        found = [
            write
            for threads, writes in self._by_threads.items()
            if roles.specialised or roles.dispatch_loops or not threads & read.threads
            for write in writes
            if write.words & read.words
            and not roles.reaches(write.block, read.block)
            and not roles.reaches(read.block, write.block)
        ]
        return [each for each in found if instructions[each.at].opcode.name == "cp"] or found

    def _accesses(self, times: Iterable[int], operand: int) -> list[_Access]:
        """Of one instruction. If some passes show its buffer, the others are taken to use that."""
        found = [each for time in times for each in self._access(time, operand)]
        return [each for each in found if each.exact] or found

    def _access(self, time: int, operand: int) -> Iterator[_Access]:
        """Nothing for a generic address that is not seen to be shared."""
        visit = self._rehearsal.visits[time]
        instruction, address = visit.instruction, visit.values[operand]
        operation, bounds = instruction.operation, self._variable(instruction)
        if address and operation.name == "wgmma.mma_async":
            numbers = self._rehearsal.arithmetic.numbers(address, 64)
            address = self._rehearsal.arithmetic.sample((each & 0x3FFF) << 4 for each in numbers)
        words = address and self._words(address, visit.threads, self._row(visit))
        is_shared = "shared" in (*operation.loads, *operation.stores) or bounds != _EVERYWHERE
        if words or (address is None and is_shared):
            block = self._flow.cfg.block_at[instruction.index]
            touched = words & bounds if words else bounds
            yield _Access(instruction.index, block, visit.threads, touched, bool(words), time)

    def _variable(self, instruction: Instruction) -> Words:
        """The words of the variable that an address is seen to lie in."""
        if len(self._rehearsal.places) > 1 or instruction.operation.space == "generic":
            access = self._flow.addresses().accesses(instruction.index, bound=False)[-1]
            base = access.address and access.address.base
            if isinstance(base, Variable) and (place := self._rehearsal.places.get(base)):
                return _run_of(len(place)) << place.start // 4
        return _EVERYWHERE

    def _row(self, visit: Visit) -> Words:
        """The words that one thread touches, were its address 0."""
        operation, last = visit.instruction.operation, visit.values[-1]
        count = last.offset if last and not last.lanes and len(visit.values) > 1 else None
        if operation.name in _MAPPED:
            return _run_of(self._box(visit))
        if operation.name in _COPIES:
            return _run_of(count or 16)
        if tile := wmma_transfer(operation.text):
            shape = {"a": (tile.m, tile.k), "b": (tile.k, tile.n)}.get(
                tile.operand, (tile.m, tile.n)
            )
            lines, length = shape if tile.layout == "row" else shape[::-1]
            bits, stride = operation.type.bits, min(count or length, _SPACE)
            rows = {line * stride * bits // 32 for line in range(lines)}
            return sum(_run_of(min(length, stride) * bits // 8) << row for row in rows)
        if operation.name in ("ldmatrix", "stmatrix", "wgmma.mma_async"):
            return _run_of(16)
        return _run_of(operation.type.bits // 8 * operation.vector)

    def _words(self, address: Sample, threads: Threads, row: Words) -> Words:
        key = address.lanes, threads, row
        if key not in self._shapes:
            numbers = address.lanes.numbers if address.lanes else (0,)
            chosen = {n for t, n in enumerate(numbers) if threads >> t & 1 or not address.lanes}
            # Until the offset is added, a number may be a negative one, cut to its width.
            signed = {(number + (1 << 31)) % (1 << 32) - (1 << 31) for number in chosen}
            lowest, words = min(signed), 0
            for number in signed:
                words |= row << (number - lowest) // 4 if number - lowest < _SPACE else 0
            self._shapes[key] = lowest, words
        lowest, words = self._shapes[key]
        start = (lowest + address.offset) % (1 << 32)
        return words << start // 4 if start < _SPACE and not _is_pointer(address) else 0

    def _find_boxes(self) -> None:
        self._starts: list[int] = []
        self._expected: dict[int, int] = {}  # by mbarrier, the most bytes that it waits for
        for instruction, _, values, _ in self._rehearsal.visits:
            name, place = instruction.operation.name, _uniform(values[0])
            if place is not None and (name in _MAPPED or name == "mbarrier.init"):
                self._starts.append(place)
            elif place is not None and name.endswith("expect_tx"):
                self._expected[place] = max(self._expected.get(place, 0), _uniform(values[-1]) or 0)
        self._starts.sort()

    def _box(self, copy: Visit) -> int:
        """Its size is in the map. It ends before the next box, and within the bytes awaited."""
        start, mbarrier = _uniform(copy.values[0]), _uniform(copy.values[-1])
        if start is None or mbarrier is None:
            return _LEAST_BOX
        following = self._starts[bisect_right(self._starts, start) :][:1]
        bounds = [each - start for each in following] + [self._expected.get(mbarrier) or _SPACE]
        return min(bounds) if min(bounds) < _SPACE else _LEAST_BOX

    def _follow_maps(self) -> None:
        """Twice, since the warps that make a map may come after those that use it."""
        maps: dict[int | None, Use] = {}
        for again in (False, True):
            for instruction, _, values, _ in self._rehearsal.visits:
                operation, places = instruction.operation, [_uniform(each) for each in values]
                if operation.name == "tensormap.replace" and operation.mode == "global_address":
                    maps[places[0]] = instruction.index, instruction.operands[-1]
                elif operation.name == "tensormap.cp_fenceproxy" and places[1] in maps:
                    maps[places[0]] = maps[places[1]]
                elif operation.name in _MAPPED and not (again and instruction.index in self.mapped):
                    place = places[operation.space == "shared"]
                    if place is not None and place in maps:
                        self.mapped.setdefault(instruction.index, []).append(maps[place])


def map_operand(copy: Instruction) -> Address | None:
    """The `[map, {x, y}]` of a tensor copy."""
    if copy.operation.name not in _MAPPED:
        return None
    return next((each for each in copy.operands if isinstance(each, Address) and each.rest), None)


def _run_of(size: int) -> Words:
    return (1 << -(-min(size, _SPACE) // 4)) - 1


def _uniform(value: Sample | None) -> int | None:
    return value.offset if value and not value.lanes else None


def _is_pointer(address: Sample) -> bool:
    """Whether it is a sample of an address in global memory."""
    number = address.offset + (address.lanes.numbers[0] if address.lanes else 0)
    return 1 << 48 <= number % (1 << 64) < 1 << 63
