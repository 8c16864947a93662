"""Matrix instructions and their probes. `passes.gemms` later joins a phase's mma."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ptxsplice import isa
from ptxsplice.analysis.numbering import registers
from ptxsplice.analysis.phases import Phase, op_of
from ptxsplice.ir.model import Immediate, Instruction, Register, Vector
from ptxsplice.isa.fragments import transfer_fragment
from ptxsplice.isa.matrix import MatrixOp, wmma_transfer
from ptxsplice.lift import tiles
from ptxsplice.lift.graph import EVERYTHING, NUMBER, Node, Shape, constant, op
from ptxsplice.lift.translation.frame import Frame, items
from ptxsplice.lift.translation.memory import Place
from ptxsplice.lift.translation.warps import LANES, effect


def _words(frame: Frame, instruction: Instruction, position: int) -> list[Node]:
    type = instruction.roles[position].type
    word = isa.TYPES["f64" if type == "f64" else "f32" if type == "f32" else "b32"]
    return [frame.read(each, word) for each in items(instruction.operands[position])]


def _summed(unit: MatrixOp, size: int, role: str) -> Shape:
    """A warp's share of wgmma's accumulators."""
    name = tiles.tile_name("c", unit.d_type, 16, unit.n)
    return Shape(name, tiles.word_of(unit.d_type), size, role)


class Matrices:
    def __init__(self, frame: Frame, phases: Sequence[Phase]) -> None:
        self._frame = frame
        self._phase = {mma: phase for phase in phases for mma in phase.mma}
        self._results: dict[Instruction, list[Node]] = {}
        self._awaiting: list[Phase] = []  # of wgmma, whose probes need a wait first

    def mma(self, frame: Frame, instruction: Instruction) -> bool:
        unit = op_of(instruction)
        if frame.guard or not tiles.has_tiles(unit):
            return False
        a, b, c = (_words(frame, instruction, position) for position in (unit.a, unit.b, unit.c))
        product = tiles.Product(unit, self._phase[instruction].name)
        what = op(
            "mma", results=len(c), kept=True, result=tiles.tile(unit, "c", 1, 1), detail=product
        )
        node = frame.emit(what, [*a, *b, *c], c[0].bits)
        for target, value in zip(items(instruction.operands[0]), node.parts, strict=True):
            frame.write(target, value)
        return True

    def transfer(self, frame: Frame, instruction: Instruction) -> bool:
        """`wmma.load` and `wmma.store`."""
        moved, named = wmma_transfer(instruction.opcode.text), instruction.named
        if moved is None or moved.type not in tiles.ELEMENTS:
            return False
        piece, operand = transfer_fragment(moved), moved.operand.replace("d", "c")
        unit = f"Wmma<{moved.m}, {moved.n}, {moved.k}>"
        name = tiles.tile_name(operand, moved.type, piece.rows, piece.columns, unit)
        tile = f"<{name}, {moved.layout}>"
        place = Place(frame, named["address"], instruction.operation.space)
        stride = constant(piece.columns if moved.layout == "row" else piece.rows, 32)
        stride = frame.read(named["stride"], isa.TYPES["u32"]) if "stride" in named else stride
        word, count = tiles.word_of(moved.type), piece.registers
        if "d" in named:
            form = f"load_piece{tile}($R, {place.form}, $1)"
            what = op(
                "load", form, word, place.takes, NUMBER, results=count, reads=place.touches | LANES
            )
            node = frame.emit(what, [place.node, stride], max(32, piece.bits))
            for target, value in zip(items(named["d"]), node.values, strict=True):
                frame.write(target, value)
        else:
            form = f"store_piece{tile}({place.form}, $1, $[2:{2 + count}])"
            what = op("store", form, "", place.takes, NUMBER, word, results=0, writes=place.touches)
            frame.emit(what, [place.node, stride, *_words(frame, instruction, 1)])
        return True

    def wgmma(self, frame: Frame, instruction: Instruction) -> bool:
        unit, phase = op_of(instruction), self._phase[instruction]
        a, b, accumulate, *numbers = instruction.operands[1:]
        known = {unit.a_type, unit.b_type} <= tiles.ELEMENTS.keys() and not unit.satfinite
        if unit.sparse or not known or not all(isinstance(each, Immediate) for each in numbers):
            return False
        sums = _words(frame, instruction, 0)
        shape, first = _summed(unit, len(sums), f"{phase.name}_d"), len(sums)
        descriptor = isa.TYPES["b64"]
        left = (
            _words(frame, instruction, 1) if isinstance(a, Vector) else [frame.read(a, descriptor)]
        )
        after = first + len(left)
        arguments = [tiles.ELEMENTS[unit.a_type], tiles.ELEMENTS[unit.b_type]]
        arguments += (str(each.value) for each in numbers if isinstance(each, Immediate))
        given = f"$[{first}:{after}]" if isinstance(a, Vector) else f"${first}"
        what = op(
            "wgmma",
            f"wgmma<{', '.join(arguments)}>($S0, {given}, ${after}, ${after + 1})",
            shape.word,
            *[shape.word] * first,
            *([tiles.word_of(unit.a_type)] * len(left) if isinstance(a, Vector) else ["u64"]),
            *("u64", "bool"),
            results=first,
            writes=EVERYTHING,
            portable=False,
            shapes=(shape,),
            result=shape,
            tied=True,
            note=describe(phase),
        )
        rest = [frame.read(b, descriptor), frame.read(accumulate, isa.TYPES["pred"])]
        node = frame.emit(what, [*sums, *left, *rest], 32)
        for target, value in zip(registers(instruction.operands[0]), node.parts, strict=True):
            frame.registers[target] = value  # under a false guard, it stays what it was
        return True

    def wgmma_fence(self, frame: Frame, instruction: Instruction) -> bool:
        """Whatever writes the registers of the coming wgmma must stay before the fence."""
        coming = []
        for later in self._rest_of_block(instruction):
            if later.operation.name in ("wgmma.fence", "wgmma.wait_group"):
                break
            coming += [later] * (later.operation.name == "wgmma.mma_async")
        self._pin_sums(coming)
        held = (mma.operands[1] for mma in coming if isinstance(mma.operands[1], Vector))
        if factors := list(dict.fromkeys(r for operand in held for r in registers(operand))):
            word, phase = tiles.word_of(op_of(coming[0]).a_type), self._phase[coming[0]]
            self._pin(factors, Shape("", word, len(factors), f"{phase.name}_a"))
        return effect(frame, "wgmma_fence()", portable=False)

    def wgmma_commit(self, frame: Frame, instruction: Instruction) -> bool:
        return effect(frame, "wgmma_commit()", portable=False)

    def wgmma_wait(self, frame: Frame, instruction: Instruction) -> bool:
        (pending,) = instruction.operands
        if not isinstance(pending, Immediate):
            return False
        effect(frame, f"wgmma_wait<{pending.value}>()", portable=False)
        in_flight = frame.flow.in_flight
        running = in_flight.before(instruction.index)
        self._pin_sums(mma for mma in running if instruction in in_flight.waits([mma]))
        return True

    def _rest_of_block(self, instruction: Instruction) -> list[Instruction]:
        facts = self._frame.flow
        return facts.instructions[
            instruction.index + 1 : facts.cfg.block_at[instruction.index].stop
        ]

    def _pin_sums(self, all_mma: Iterable[Instruction]) -> None:
        for held, mma in {registers(mma.operands[0]): mma for mma in all_mma}.items():
            self._pin(held, _summed(op_of(mma), len(held), f"{self._phase[mma].name}_d"))

    def _pin(self, held: Sequence[Register], shape: Shape) -> None:
        frame = self._frame
        if not any(register in frame.registers for register in held) and not shape.name:
            return
        fields = {"results": shape.size, "shapes": (shape,), "result": shape, "tied": True}
        what = op("pin", "pin($S0)", shape.word, shape.word, writes=EVERYTHING, **fields)
        node = frame.builder.node(what, [frame.value(register) for register in held], 32)
        frame.registers.update(zip(held, node.parts, strict=True))

    def after(self, instruction: Instruction) -> None:
        """Probe the phases that are complete once an instruction of these families has run."""
        frame, phase = self._frame, self._phase.get(instruction)
        if phase and frame.around.probes(phase.name):
            self._results[instruction] = [
                frame.value(r) for r in registers(instruction.operands[0])
            ]
            if instruction is phase.last and self._ends_together(phase):
                if phase.op.family != "wgmma":
                    self._probe(phase, [v for c in phase.chains for v in self._results[c.final]])
                    return
                self._awaiting.append(phase)
        for waiting in list(self._awaiting):
            if self._has_ended(waiting, instruction):
                self._awaiting.remove(waiting)
                self._probe(waiting, [frame.value(r) for c in waiting.chains for r in c.registers])

    def _ends_together(self, phase: Phase) -> bool:
        """Whether each pass over the phase's last mma has passed all its final ones, once."""
        cfg = self._frame.flow.cfg
        last = cfg.block_at[phase.last.index]
        blocks = {cfg.block_at[chain.final.index] for chain in phase.chains}
        return len({op_of(chain.final).d_type for chain in phase.chains}) == 1 and all(
            cfg.dominates(block, last)
            and cfg.post_dominates(last, block)
            and cfg.loop_of(block) is cfg.loop_of(last)
            for block in blocks
        )

    def _has_ended(self, phase: Phase, instruction: Instruction) -> bool:
        """Where the kernel does not wait within the block, the probe waits for itself."""
        frame, rest = self._frame, self._rest_of_block(instruction)
        waits = frame.flow.in_flight.waits(phase.mma)
        if instruction in waits:
            return True
        for later in rest:
            name = later.operation.name
            if later in waits or (name == "wgmma.commit_group" and instruction is phase.last):
                return False
            if name == "wgmma.mma_async":
                break
        frame.guard = None
        if instruction is phase.last:
            effect(frame, "wgmma_commit()", portable=False)
        effect(frame, "wgmma_wait<0>()", portable=False)
        self._pin_sums(phase.mma)
        return True

    def _probe(self, phase: Phase, values: list[Node]) -> None:
        """A replay changes the values, so the code goes on with what the probe returns."""
        frame, element = self._frame, phase.op.d_type
        word, role = tiles.word_of(element), f"{phase.name}_d"
        if phase.op.family == "wgmma" and len(phase.chains) == 1:
            shape = _summed(phase.op, len(values), role)
        else:
            shape = Shape("", word, len(values), role)
        form = f"probe_{phase.name}(in, {'$S0' if shape.name else 'fragment($S0)'})"
        fields = {"results": len(values), "shapes": (shape,), "result": shape, "tied": True}
        what = op("probe", form, word, word, kept=True, detail=phase.name, **fields)
        node = frame.builder.node(what, values, values[0].bits)
        probed = dict(zip(values, node.parts, strict=True))
        for register in (*phase.accumulators, *(r for c in phase.chains for r in c.registers)):
            if (held := frame.registers.get(register)) in probed:
                frame.registers[register] = probed[held]


def describe(phase: Phase) -> str:
    unit = phase.op
    size = f"{phase.m}x{phase.n}x{phase.k}, " if phase.m else ""
    return f"{phase.name}: {size}{unit.a_type} x {unit.b_type} -> {unit.d_type}"
