"""Runs a batch to its end: always the group furthest behind, so that divided threads meet again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ptxsplice.emulator import padding, values
from ptxsplice.emulator.batch import Batch
from ptxsplice.emulator.findings import DEADLOCK_KIND, RACE_KIND, Finding, defined, first
from ptxsplice.emulator.group import Frame, Group, LocalWords, Registers
from ptxsplice.emulator.memory import local
from ptxsplice.emulator.native import jit
from ptxsplice.emulator.steps import Aligned, Control, Exchange, Reader, Step, Steps
from ptxsplice.emulator.values import NONE, Array, Partial, Value, as_mask, ballot
from ptxsplice.emulator.watchdog import Watchdog
from ptxsplice.isa import Operation

# A looping group gives way to those ahead of it after a few passes that poll memory, and now and
# then whatever it does.
_POLLING_TURN, _TURN = 4, 4096
_INSTRUCTION_WORK = 1500  # in the units of `jit.pays`
_TICK_INSTRUCTIONS = 128
_DEADLOCK_HINT = "every thread that a barrier or a member mask counts must reach it, or exit"


class Scheduler:
    def __init__(self, batch: Batch, steps: Steps, tick: Callable[[int], None]) -> None:
        """`tick` is told now and then how many more instructions have been executed."""
        self._batch = batch
        self._steps = steps
        frame = Frame(batch.launch.program.start, local.START)
        stores = Registers(batch.checks), LocalWords(batch.checks)
        self._ready = [Group(batch, batch.alive, frame, *stores)]
        self._resting: list[Group] = []  # have used up their turn in a loop
        self._gathering: list[Group] = []  # at a warp's instruction, which others must yet reach
        self._waiting: list[Group] = []  # past a barrier that has not opened
        self._passes = self._polls = 0
        self._watchdog = Watchdog(batch)
        self._tick = tick

    def run(self) -> None:
        batch, untold = self._batch, 0
        self._count_work(0)
        try:
            while group := self._next():
                before = group.steps
                self._advance(group)
                untold += max(1, group.steps - before)
                if untold >= _TICK_INSTRUCTIONS:
                    self._tick(untold)
                    self._count_work(untold)
                    untold = 0
        except Finding as finding:
            if batch.suspicion is None or finding.kind == RACE_KIND:
                raise batch.fault(finding) from None
        if batch.suspicion:
            raise batch.suspicion

    def _count_work(self, instructions: int) -> None:
        """Turn to machine code once that pays."""
        program = self._batch.launch.program
        if program.seeks_stretches and jit.pays(instructions * _INSTRUCTION_WORK):
            from ptxsplice.emulator.stretches import add_stretches

            program.seeks_stretches, program.has_stretches = False, True
            add_stretches(program, self._steps)

    def _groups(self) -> tuple[list[Group], list[Group]]:
        """Those that can run, and those that cannot."""
        return self._ready + self._resting, self._gathering + self._waiting

    def _next(self) -> Group | None:
        ready = self._ready
        if not ready and not self._meet_across_lines():
            ready += self._resting
            self._resting.clear()
        if len(ready) > 1:
            # All that can meet do so now, or a loop that threads leave one by one would pile up.
            places: dict[tuple[int, ...], Group] = {}
            for group in ready:
                if (met := places.setdefault(group.position, group)) is not group:
                    met.absorb(group)
            ready[:] = [places[position] for position in sorted(places, reverse=True)]
        if not ready:
            self._check_finished()
        return ready.pop() if ready else None

    def _advance(self, group: Group) -> None:
        """Run a group until it may have to wait for another, or to give way to one."""
        batch, steps, registers = self._batch, self._steps[group.frame.code], group.registers
        divided = bool(self._ready or self._resting or self._gathering or self._waiting)
        # Whole warps need wait for nobody, unless others are gathering.
        straggling = divided and (group.lanes.shape[2] > 1 or bool(self._gathering))
        start = pc = group.pc
        step = steps[pc]
        while True:
            if step.stretch:
                group.pc, group.steps, start = pc, group.steps + pc - start, pc
                if parts := step.stretch(group):
                    self._queue(parts, group.frame, pc)
                    return
            if not (run := step.direct) or (straggling and run is not step.action):
                break
            batch.span = step.span
            run(group)
            for register in step.dying:
                registers.pop(register, None)
            pc += 1
            step = steps[pc]
            if divided and step.joins:
                group.pc, group.steps = pc, group.steps + pc - start
                self._ready.append(group)
                return
        group.pc, group.steps = pc, group.steps + pc - start + 1
        batch.span = step.span
        self._take(group, step)

    def _take(self, group: Group, step: Step) -> None:
        """A step at which threads part, meet or wait."""
        taking = self._apply_guard(group, step.guard(group)) if step.guard else group
        if taking is None:
            return
        group = taking
        if isinstance(step.action, Control):
            self._transfer(group, step, step.action)
        elif isinstance(step.action, (Aligned, Exchange)):
            self._gather(group, step, step.action)

    def _apply_guard(self, group: Group, condition: Value) -> Group | None:
        """The threads that take the step. The others are sent on."""
        if isinstance(condition, Partial) and self._batch.padded:
            bypassing, rest = padding.bypass(group, condition)
            self._ready += filter(None, [bypassing])
            if rest is None:
                return None
            group = rest
        taking, passing = group.divide(defined(condition, group.lanes, "a branch"))
        if passing:
            passing.pc += 1
            self._ready.append(passing)
        return taking

    def _transfer(self, group: Group, step: Step, action: Control) -> None:
        frame, pc, registers, exits = group.frame, group.pc, group.registers, self._batch.exits
        parts = action.run(group)
        for register in step.dying:
            registers.pop(register, None)
        if exits != self._batch.exits:  # those whom others were waiting for may be gone
            self._ready += self._gathering
            self._gathering.clear()
        self._queue(parts, frame, pc)
        if self._waiting and (exits != self._batch.exits or step.operation.sync):
            self._open_barriers()

    def _queue(self, parts: list[Group], frame: Frame, pc: int) -> None:
        """The groups that have come from a place, of which some may have jumped back."""
        looping = None
        for part in parts:
            queue = self._waiting if part.wait else self._ready
            if part.frame is frame and part.pc <= pc:
                looping, queue = part, self._resting if self._turn_is_over() else queue
            queue.append(part)
        if looping:
            self._watchdog.looped(looping, self._groups)
            self._batch.polled = False

    def _turn_is_over(self) -> bool:
        """Count one more pass of a loop."""
        polled = self._batch.polled
        self._passes, self._polls = self._passes + 1, self._polls + polled
        return (polled and self._polls % _POLLING_TURN == 0) or self._passes % _TURN == 0

    def _open_barriers(self) -> None:
        waiting, self._waiting = self._waiting, []
        for group in waiting:
            free, held = group.divide(self._batch.barriers.claim(group.lanes))
            if held:
                self._waiting.append(held)
            if free:
                if free.resume:
                    free.resume(free)
                free.wait, free.resume = False, None
                self._ready.append(free)

    def _gather(self, group: Group, step: Step, action: Aligned | Exchange) -> None:
        for other in [other for other in self._gathering if other.position == group.position]:
            self._gathering.remove(other)
            group.absorb(other)
        members = action.members(group) if isinstance(action, Exchange) else None
        complete, lacking = group.divide(self._complete(group.lanes, members))
        if lacking:
            self._gathering.append(lacking)
        if complete:
            action.run(complete)
            self._pass(complete, step)

    def _complete(self, lanes: Array, members: Value | None) -> Array:
        """The lanes for which every living member, by default the warp, is among `lanes`."""
        absent = ballot(self._batch.alive & ~lanes)
        if members is not None:
            absent = absent & defined(members, lanes, "a member mask")
        return as_mask(absent == 0)

    def _pass(self, group: Group, step: Step) -> None:
        for register in step.dying:
            group.registers.pop(register, None)
        group.pc += 1
        self._ready.append(group)

    def _meet_across_lines(self) -> bool:
        """Since Volta, the members of a shfl, vote or the like may run it at different lines."""
        by_opcode: dict[Operation, list[tuple[Group, Exchange]]] = {}
        for group in self._gathering:
            step = self._steps[group.frame.code][group.pc]
            if isinstance(step.action, Exchange):
                by_opcode.setdefault(step.operation, []).append((group, step.action))
        return any(len(parties) > 1 and self._exchange(parties) for parties in by_opcode.values())

    def _exchange(self, parties: Sequence[tuple[Group, Exchange]]) -> bool:
        def pooled(readers: Sequence[Reader]) -> Value:
            value = readers[0](parties[0][0])
            for (group, _), read in zip(parties[1:], readers[1:], strict=True):
                value = values.choose(group.lanes, read(group), value)
            return value

        lanes = NONE
        for group, _ in parties:
            lanes = lanes | group.lanes
        members = pooled([action.members for _, action in parties])
        lanes = as_mask(lanes & self._complete(lanes, members))
        if lanes is NONE:
            return False
        sources = [pooled(reads) for reads in zip(*(a.sources for _, a in parties), strict=True)]
        leader, action = parties[0]
        leader.mask = lanes
        results = action.compute(leader, values.bits_of(members), sources)
        leader.mask = leader.lanes
        for group, action in parties:
            complete, lacking = group.divide(lanes)
            self._gathering.remove(group)
            if lacking:
                self._gathering.append(lacking)
            if complete:
                for write, result in zip(action.destinations, results, strict=False):
                    write(complete, result)
                self._pass(complete, self._steps[complete.frame.code][complete.pc])
        return True

    def _check_finished(self) -> None:
        stuck = sorted(self._gathering + self._waiting, key=lambda group: first(group.lanes))
        if not stuck:
            return
        batch, group = self._batch, stuck[0]
        spans = [self._steps[other.frame.code][other.pc - other.wait].span for other in stuck]
        batch.span = spans[0]
        if group.wait:
            block, warp, lane = first(group.lanes)
            detail = batch.barriers.explain((block, warp, lane), batch.shape)
        else:
            detail = "it waits for threads of its warp that never come"
        if lines := sorted({span.line for span in spans} - {spans[0].line}):
            detail += f"; other threads wait at line {', '.join(map(str, lines))}"
        raise Finding(
            "barrier deadlock", group.lanes, detail, hint=_DEADLOCK_HINT, kind=DEADLOCK_KIND
        )
