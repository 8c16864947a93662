"""Translates a stretch of a function into a routine: its blocks, and a node for each value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ptxsplice import isa
from ptxsplice.analysis.cfg import falls_through
from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.phases import find_phases
from ptxsplice.ir.model import Function, Instruction, Register
from ptxsplice.isa.expressions import PRIMITIVES
from ptxsplice.lift.builder import Builder
from ptxsplice.lift.control import Control, ordered
from ptxsplice.lift.graph import BRANCH, PHI, Block, Node, Routine, constant
from ptxsplice.lift.translation import floats, integers, memory, transactions, warps
from ptxsplice.lift.translation.calls import Calls
from ptxsplice.lift.translation.frame import Frame, Surroundings
from ptxsplice.lift.translation.matrices import Matrices
from ptxsplice.lift.translation.verbatim import verbatim

_Handler = Callable[[Frame, Instruction], bool]  # false if it does not know this form
_MATRIX_FAMILIES = frozenset({"mma", "wmma", "wgmma"})


@dataclass
class _Content:
    """What a block stands for. A block without instructions is a test of `brx`, or a way out."""

    first: int
    stop: int
    choice: tuple[Instruction, int] | None = None  # go to the first successor at this index
    leaves_to: int | None = None
    ends: Instruction | None = None  # an `exit` or a `trap`


def translate(
    function: Function, first: int, stop: int, around: Surroundings, policy: str = "dataflow"
) -> Routine:
    """The instructions first..stop-1, which are entered only at the top."""
    contents = _Layout(function, first, stop).contents
    blocks = ordered(list(contents))
    reached = set(blocks)
    for block in blocks:
        block.predecessors = [each for each in block.predecessors if each in reached]
    control = Control(blocks)
    frame = Frame(function, Builder(control), around)
    return _Walk(frame, control, contents, frame.flow.instructions[first:stop], policy).routine()


class _Layout:
    """The blocks, and their edges."""

    def __init__(self, function: Function, first: int, stop: int) -> None:
        self._facts, self._range = flow(function), range(first, stop)
        self.contents: dict[Block, _Content] = {}
        self._at: dict[int, Block] = {}
        entry, at = self._new(_Content(first, first)), first
        while at < stop:
            end = min(self._facts.cfg.block_at[at].stop, stop)
            self._at[at], at = self._new(_Content(at, end)), end
        own = list(self._at.values())
        entry.link(self._target(first))
        for block in own:
            self._connect(block)

    def _new(self, content: _Content) -> Block:
        self.contents[block := Block()] = content
        return block

    def _target(self, index: int) -> Block:
        if index not in self._at:
            self._at[index] = self._new(_Content(index, index, leaves_to=index))
        return self._at[index]

    def _connect(self, block: Block) -> None:
        stop = self.contents[block].stop
        last = self._facts.instructions[stop - 1]
        taken = self._taken(last)
        if taken:
            block.link(taken)
        if falls_through(last) and (following := self._target(stop)) is not taken:
            block.link(following)

    def _taken(self, last: Instruction) -> Block | None:
        name = last.opcode.name
        if name == "ret":
            return self._target(len(self._facts.instructions))
        if name in ("exit", "trap"):
            return self._new(_Content(last.index, last.index, ends=last))
        targets = [self._target(label.index) for label in self._facts.cfg.jumps.get(last, ())]
        if not targets:
            return None
        rest = targets.pop()
        for number, target in reversed([*enumerate(targets)]):
            if target is not rest:
                test = self._new(_Content(last.index, last.index, choice=(last, number)))
                test.link(target)
                test.link(rest)
                rest = test
        return rest


class _Walk:
    def __init__(
        self,
        frame: Frame,
        control: Control,
        contents: dict[Block, _Content],
        instructions: list[Instruction],
        policy: str,
    ) -> None:
        self._frame, self._control, self._contents = frame, control, contents
        self._calls = Calls(frame, instructions)
        has_mma = any(each.opcode.name in _MATRIX_FAMILIES for each in instructions)
        self._matrices = Matrices(frame, find_phases(frame.function, policy) if has_mma else [])
        self._handlers = _handlers(self._calls, self._matrices)
        frame.run = self._translate
        self._at_end: dict[Block, dict[Register, Node]] = {}
        self._open: list[tuple[Node, Register]] = []  # phis that still lack their arguments

    def routine(self) -> Routine:
        frame, blocks = self._frame, self._control.blocks
        for block in blocks:
            frame.builder.block, frame.guard = block, None
            if block.predecessors:
                frame.registers = self._on_entry(block)
            else:
                frame.around.enter(frame)
            self._run(block, self._contents[block])
            self._at_end[block] = frame.registers
        for phi, register in self._open:
            assert phi.block
            phi.args = [self._held(each, register) for each in phi.block.predecessors]
        return Routine(blocks, frame.marked)

    def _held(self, block: Block, register: Register) -> Node:
        return self._at_end[block].get(register) or constant(0, register.bits)

    def _on_entry(self, block: Block) -> dict[Register, Node]:
        done = [each for each in block.predecessors if each in self._at_end]
        if len(block.predecessors) == 1:
            return dict(self._at_end[done[0]])
        live = sorted(
            self._frame.flow.liveness.before(self._contents[block].first), key=lambda r: r.index
        )
        changing = self._changing(block) if len(done) < len(block.predecessors) else set()
        registers: dict[Register, Node] = {}
        for register in (*live, *self._calls.registers):
            if register.bits > 64:
                continue
            values = {self._held(each, register) for each in done}
            steady = changing is not None and register not in changing
            if steady and len(values) == 1:
                registers[register] = values.pop()
                continue
            if (
                steady
                and len(done) == len(block.predecessors)
                and (same := self._again(values, block))
            ):
                registers[register] = same
                continue
            phi = registers[register] = Node(PHI, [], register.bits, block)
            if len(done) == len(block.predecessors):
                phi.zeros = ~0
                for value in values:
                    phi.zeros &= value.zeros
            block.phis.append(phi)
            self._open.append((phi, register))
        return registers

    def _again(self, values: set[Node], block: Block) -> Node | None:
        """Integer work that every way into a block has done alike, done there instead."""
        first, *others = values
        alike = all((each.op, each.args) == (first.op, first.args) for each in others)
        sources = (each.block for each in first.args if each.block)
        known = all(each is not block and self._control.dominates(each, block) for each in sources)
        if not (alike and known and first.op.name in PRIMITIVES):
            return None
        return self._frame.builder.integer(first.op.name, *first.args, bits=first.bits)

    def _changing(self, header: Block) -> set[Register] | None:
        """What the loop of a header writes. None, for anything, where it has several entries."""
        if header not in self._control.loops:
            return None
        facts, found = self._frame.flow, set(self._calls.registers)
        for content in map(self._contents.__getitem__, self._control.loops[header]):
            for index in range(content.first, content.stop):
                found.update(facts.effects[index].writes)
                if facts.instructions[index].opcode.name == "wgmma":  # a wait renews these
                    running = facts.in_flight.before(index)
                    found.update(r for mma in running for r in facts.effects[mma.index].writes)
        return found

    def _run(self, block: Block, content: _Content) -> None:
        frame = self._frame
        instructions = frame.flow.instructions[content.first : content.stop]
        for instruction in instructions:
            if instruction.operation.flow in (None, "call") and not frame.around.skips(instruction):
                self._translate(instruction)
        frame.guard = None
        if content.leaves_to is not None:
            frame.around.leave(frame, content.leaves_to, self._calls.passed)
        elif content.ends:
            frame.builder.origin = content.ends
            if content.ends.opcode.name == "trap":
                warps.effect(frame, "trap_kernel()")
            frame.around.end_thread(frame, trapped=content.ends.opcode.name == "trap")
        elif len(block.successors) == 2:
            frame.builder.node(BRANCH, [self._test(content, instructions)], 0)

    def _test(self, content: _Content, instructions: list[Instruction]) -> Node:
        frame = self._frame
        if content.choice:
            jump, number = content.choice
            return frame.builder.integer(
                "eq", frame.read(jump.operands[0], isa.TYPES["u32"]), number
            )
        holds = frame.begin(instructions[-1])
        return frame.guard or constant(holds, 1)

    def _translate(self, instruction: Instruction) -> None:
        frame = self._frame
        if frame.begin(instruction):
            for handler in self._handlers.get(instruction.operation.name, (integers.integer,)):
                if handler(frame, instruction):
                    break
            else:
                verbatim(frame, instruction)
        if instruction.opcode.name in _MATRIX_FAMILIES:
            self._matrices.after(instruction)


def _handlers(calls: Calls, matrices: Matrices) -> dict[str, tuple[_Handler, ...]]:
    """By the row of the instruction table. What none of them knows is written verbatim."""
    by_names: dict[str, tuple[_Handler, ...]] = {
        " ".join(floats.FUNCTIONS): (floats.arithmetic, integers.integer),
        "setp set slct": (integers.integer, floats.compare),
        "cvt": (integers.integer, floats.convert),
        "copysign": (floats.copy_sign,),
        "mov": (integers.move,),
        "ld": (calls.access, memory.load),
        "st": (calls.access, memory.store),
        "atom red": (memory.atomic,),
        "cvta": (memory.convert_address,),
        "cp.async": (memory.copy_async,),
        "cp.async.commit_group cp.async.wait_all": (warps.plain,),
        "cp.async.wait_group": (warps.wait_copies,),
        "bar barrier bar.red barrier.red": (warps.barrier,),
        "bar.warp": (warps.sync_warp,),
        "fence membar": (warps.fence,),
        " ".join(transactions.MBARRIERS): (transactions.mbarrier,),
        "cp.async.bulk.tensor": (transactions.copy_box,),
        "cp.async.bulk.commit_group cp.async.bulk.wait_group": (transactions.bulk_group,),
        "shfl": (warps.shuffle,),
        "vote": (warps.vote,),
        "activemask": (warps.active_lanes,),
        "match": (warps.match,),
        "redux": (warps.reduce,),
        "dp4a": (integers.dot_bytes,),
        "elect": (warps.elect,),
        "movmatrix ldmatrix stmatrix": (warps.move_matrices,),
        "call": (calls.call,),
        "mma wmma.mma": (matrices.mma,),
        "wmma.load wmma.store": (matrices.transfer,),
        "wgmma.mma_async": (matrices.wgmma,),
        "wgmma.fence": (matrices.wgmma_fence,),
        "wgmma.commit_group": (matrices.wgmma_commit,),
        "wgmma.wait_group": (matrices.wgmma_wait,),
    }
    return {name: handlers for names, handlers in by_names.items() for name in names.split()}
