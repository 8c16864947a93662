"""A translation in which every instruction also moves tags, and a batch's run under it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ptxsplice.emulator import guards, scalar
from ptxsplice.emulator.batch import Launch
from ptxsplice.emulator.decoder import Decoder, flattened
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.scheduler import Scheduler
from ptxsplice.emulator.steps import Action, Aligned, Control, Exchange, Run, nothing
from ptxsplice.emulator.symbols import Symbols
from ptxsplice.emulator.translation import Translation, translate
from ptxsplice.emulator.values import bits_of
from ptxsplice.ir.model import Function, Instruction, Register
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.provenance.recording import arithmetic, exchanges, matrices, memory
from ptxsplice.provenance.recording.shadow import RecordedBatch, Rule, Shadow, shadow_of
from ptxsplice.provenance.tape import Entry, Tape
from ptxsplice.source import Unsupported

_Builder = Callable[[Instruction, Decoder], Rule]


def _texture(instruction: Instruction, decoder: Decoder) -> Rule:
    """A sample is taken as it is, like an input that has no name."""
    type = instruction.operation.types[0].element
    targets = [each for each in flattened(instruction.operands[:1]) if isinstance(each, Register)]

    def rule(group: Group, shadow: Shadow) -> Callable[[], None]:
        def after() -> None:
            threads = shadow.threads(group.mask)
            for target in (each for each in targets if each.type != "pred"):
                bits = shadow.own(bits_of(group.registers[target]), threads)
                kind = type if type.bits == target.bits else f"b{target.bits}"
                entry = Entry(instruction, "texture", (), bits, str(kind), threads)
                shadow.write(group, target, shadow.tape.add(entry), threads)

        return after

    return rule


def _refused(reason: str) -> _Builder:
    def build(instruction: Instruction, decoder: Decoder) -> Rule:
        def rule(group: Group, shadow: Shadow) -> None:
            hint = "compare the outputs with `ptxsplice run` and `ptxsplice compare`"
            raise Unsupported(f"values cannot be followed {reason}", instruction.span, hint=hint)

        return rule

    return build


_RULES: dict[str, _Builder] = {
    "mov": arithmetic.move,
    **dict.fromkeys(("ld", "ldu"), memory.load),
    **dict.fromkeys(("st", "st.async"), memory.store),
    **dict.fromkeys(("atom", "red", "red.async"), memory.atomic),
    "cp.async": memory.copy,
    **dict.fromkeys(("mma", "wmma.mma", "wgmma.mma_async"), matrices.product),
    "ldmatrix": matrices.load_matrices,
    "stmatrix": matrices.store_matrices,
    "movmatrix": matrices.move_matrix,
    **dict.fromkeys(("wmma.load", "wmma.store"), matrices.wmma_tile),
    **dict.fromkeys(("tex", "tld4", "suld"), _texture),
    "shfl": _refused("through a shfl without .sync"),
    "call": _refused("through AMD's matrix instructions"),
}


class _Wrapper:
    def __init__(self) -> None:
        self.masked: dict[Instruction, Decoder] = {}  # guarded loads of global memory
        self.actions: dict[Instruction, tuple[Action, Decoder]] = {}
        self._guards: dict[Function, set[Register]] = {}

    def __call__(self, instruction: Instruction, action: Action, decoder: Decoder) -> Action:
        wrapped = self._wrapped(instruction, action, decoder)
        self.actions[instruction] = wrapped, decoder
        return wrapped

    def _wrapped(self, instruction: Instruction, action: Action, decoder: Decoder) -> Action:
        operation = instruction.operation
        if isinstance(action, Exchange):
            if operation.name == "shfl":
                return exchanges.shuffle(instruction, action)
            return exchanges.pooled(instruction, action) if action.destinations else action
        if isinstance(action, Control):
            return exchanges.call(instruction, action) if operation.name == "call" else action
        if operation.name in scalar.NAMES:
            rule: Rule = arithmetic.Lanewise(instruction, decoder, self._guards_of(decoder))
        elif operation.name in _RULES:
            rule = _RULES[operation.name](instruction, decoder)
        elif instruction.results or operation.stores:  # the latter for bulk copies' lines
            rule = arithmetic.constant(instruction, decoder)
        else:
            return action
        if operation.name == "ld" and instruction.guard and operation.space == "global":
            self.masked[instruction] = decoder
        if isinstance(action, Aligned):
            return Aligned(_with_rule(instruction, rule, action.run))
        return _with_rule(instruction, rule, action)

    def _guards_of(self, decoder: Decoder) -> set[Register]:
        function = decoder.code.function
        if function not in self._guards:
            self._guards[function] = {i.guard for i in function.body.instructions if i.guard}
        return self._guards[function]


def _with_rule(instruction: Instruction, rule: Rule, run: Run) -> Run:
    def run_recorded(group: Group) -> None:
        shadow = shadow_of(group)
        shadow.instruction = instruction
        after = rule(group, shadow)
        run(group)
        if after:
            after()

    return run_recorded


def recording_translation(entry: Function, symbols: Symbols, model: str | None) -> Translation:
    wrapper = _Wrapper()
    translation = translate(entry, symbols, model, wrapper)
    _revive_products(translation, wrapper)
    for instruction, decoder in wrapper.masked.items():
        step = translation.steps[decoder.code][instruction.index]
        if step.direct and step.direct is not nothing:
            step.action = step.direct = memory.noting_masked(instruction, decoder, step.direct)
    for code, steps in translation.steps.items():
        for step in steps if not code.function.is_entry else ():
            if step.operation.flow == "return" and isinstance(step.action, Control):
                step.action = exchanges.leave(step.action)
    return translation


def _revive_products(translation: Translation, wrapper: _Wrapper) -> None:
    """The emulator skips what nothing reads, but a phase has operands and results all the same."""
    skipped = [
        (instruction, action, decoder)
        for instruction, (action, decoder) in wrapper.actions.items()
        if translation.steps[decoder.code][instruction.index].action is nothing
    ]
    if not any(matrix_op(instruction.opcode.text) for instruction, _, _ in skipped):
        return
    for instruction, action, decoder in skipped:
        steps = translation.steps[decoder.code]
        joins, steps[instruction.index] = (
            steps[instruction.index].joins,
            guards.step(instruction, action, decoder),
        )
        steps[instruction.index].joins = joins
    for steps in translation.steps.values():
        for step in steps:
            step.dying = ()


def record(launch: Launch, index: int, translation: Translation, clusters: Sequence[int]) -> Tape:
    """Run some clusters of a launch that has already passed its checks."""
    unchecked = replace(launch, program=translation.program, checks=False)
    batch = RecordedBatch(unchecked, clusters, index)
    batch.before_transfer = memory.transfer
    with np.errstate(all="ignore"):
        Scheduler(batch, translation.steps, lambda executed: None).run()
    return batch.shadow.finished()
