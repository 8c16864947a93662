"""The registers of a wgmma: not to be touched until its wait, nor after the fence before it.

A `mov` is no access. Compilers rename registers with it at any point, and ptxas removes it, so its
destination only inherits the state of its source. Nor is it an access to give a fragment of
A a new value, as Triton's loops do before their wait.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ptxsplice.emulator.findings import Finding, report
from ptxsplice.emulator.values import EVERY, NONE, Array, as_mask, uniform
from ptxsplice.ir.model import Instruction, Register

_WAIT_HINT = (
    "commit the wgmma and wait for it first: wgmma.wait_group N leaves the N latest groups in "
    "flight, so the last one needs wait_group 0"
)
_FENCE_HINT = "put wgmma.fence between the last access to its registers and the wgmma"


class _Flight(NamedTuple):
    products: Array  # which of each warp's products holds the register; zero for none
    instruction: Instruction


class _Touch(NamedTuple):
    lanes: Array
    instruction: Instruction


_State = TypeVar("_State", _Flight, _Touch)


class AccumulatorWatch:
    def __init__(self) -> None:
        self._flying: dict[Register, _Flight] = {}
        self._touched: dict[Register, _Touch] = {}  # since the latest fence
        self._ended = uniform(0, np.int32)  # how many of each warp's products
        self._never_fenced = EVERY
        self._unfenced = EVERY  # lanes that have run no fence since their latest wait

    def access(
        self,
        instruction: Instruction,
        reads: Sequence[Register],
        writes: Sequence[Register],
        lanes: Array,
    ) -> None:
        if self._flying:
            self._require_landed(reads, lanes, "reads")
            self._require_landed(writes, lanes, "writes")
        self._touch((*reads, *writes), _Touch(lanes, instruction))

    def move(
        self,
        instruction: Instruction,
        sources: Sequence[Register],
        targets: Sequence[Register],
        lanes: Array,
    ) -> None:
        flight = next((self._flying[r] for r in sources if r in self._flying), None)
        touch = next((self._touched[r] for r in sources if r in self._touched), None)
        for target in targets:
            if held := self._flying.get(target):
                self._flying[target] = held._replace(products=held.products * ~lanes)
        if flight:
            self._start(targets, flight, lanes)
        if touch:
            self._touch(targets, touch._replace(lanes=as_mask(touch.lanes & lanes)))
        elif not flight and self._unfenced is not NONE:
            self._touch(targets, _Touch(as_mask(lanes & self._unfenced), instruction))

    def multiply(
        self,
        instruction: Instruction,
        results: Sequence[Register],
        factors: Sequence[Register],
        lanes: Array,
        products: Array,
    ) -> None:
        self._require_landed(factors, lanes, "reads")
        self._require_fence((*results, *factors), lanes)
        self._start(results, _Flight(products, instruction), lanes)

    def fence(self, lanes: Array) -> None:
        self._never_fenced = as_mask(self._never_fenced & ~lanes)
        self._unfenced = as_mask(self._unfenced & ~lanes)

        def rest(touch: _Touch) -> _Touch | None:
            left = as_mask(touch.lanes & ~lanes)
            return None if left is NONE else touch._replace(lanes=left)

        self._touched = {} if lanes is EVERY else _changed(self._touched, rest)

    def wait(self, lanes: Array, ended: Array) -> None:
        self._ended = np.maximum(self._ended, ended * lanes)
        self._unfenced = as_mask(self._unfenced | lanes)
        self._flying = _changed(
            self._flying, lambda flight: flight if (flight.products > self._ended).any() else None
        )

    def _require_landed(self, registers: Iterable[Register], lanes: Array, verb: str) -> None:
        for register in registers:
            flight = self._flying.get(register)
            if flight and (early := lanes & (flight.products > self._ended)).any():
                detail = (
                    f"it {verb} {register.name}, an accumulator of the wgmma of line "
                    f"{flight.instruction.line}, which is still in flight"
                )
                what, other = "accumulator used before its wait", flight.instruction.span
                kind = "accumulator_in_flight"
                report(Finding(what, early, detail, hint=_WAIT_HINT, kind=kind, other=other))
                # One wait would serve the accesses that follow as well.
                self._ended = np.maximum(self._ended, flight.products * early.any(2, keepdims=True))
                return

    def _require_fence(self, registers: Iterable[Register], lanes: Array) -> None:
        what, kind = "missing wgmma.fence", "missing_wgmma_fence"
        touches = {id(t): (t, r) for r in registers if (t := self._touched.get(r))}
        for touch, register in touches.values():
            if (unfenced := lanes & touch.lanes).any():
                detail = f"line {touch.instruction.line} uses {register.name}, with no fence since"
                other = touch.instruction.span
                report(Finding(what, unfenced, detail, hint=_FENCE_HINT, kind=kind, other=other))
                self.fence(lanes)  # one fence would serve the products that follow as well
                return
        if (unfenced := lanes & self._never_fenced).any():
            detail = "the warp has run none before its first wgmma"
            report(Finding(what, unfenced, detail, hint=_FENCE_HINT, kind=kind))
            self.fence(lanes)

    def _start(self, registers: Iterable[Register], flight: _Flight, lanes: Array) -> None:
        def joined(held: _Flight | None) -> _Flight:
            return flight._replace(
                products=np.where(lanes, flight.products, held[0] if held else 0)
            )

        _update(self._flying, registers, (lambda _: flight) if lanes is EVERY else joined)

    def _touch(self, registers: Iterable[Register], touch: _Touch) -> None:
        if touch.lanes is EVERY:
            self._touched.update(dict.fromkeys(registers, touch))
        elif touch.lanes is not NONE:

            def joined(held: _Touch | None) -> _Touch:
                if held is None or held.lanes is touch.lanes:
                    return touch
                return touch._replace(lanes=touch.lanes | held.lanes)

            _update(self._touched, registers, joined)


def _update(
    states: dict[Register, _State],
    registers: Iterable[Register],
    change: Callable[[_State | None], _State],
) -> None:
    """Registers that share a state go on sharing one."""
    results: dict[int, tuple[_State | None, _State]] = {}
    for register in registers:
        held = states.get(register)
        if id(held) not in results:
            results[id(held)] = held, change(held)
        states[register] = results[id(held)][1]


def _changed(
    states: dict[Register, _State], change: Callable[[_State], _State | None]
) -> dict[Register, _State]:
    results = {key: change(state) for key, state in {id(s): s for s in states.values()}.items()}
    return {register: new for register, state in states.items() if (new := results[id(state)])}
