"""The control: a run without probes, whose outputs every probed run must repeat."""

from __future__ import annotations

import contextlib
import hashlib
import threading
from collections.abc import Iterator, Sequence

from ptxsplice.ir import Module
from ptxsplice.plan import Plan
from ptxsplice.session import Result, Session
from ptxsplice.source import Fault, PtxspliceError
from ptxsplice.source.meanwhile import Meanwhile
from ptxsplice.toolchain import ptxas

Digests = dict[str, str]

_WORTH_A_PROCESS = 200_000  # characters of PTX; with less, time goes to blocks, which use the cores
_SMALL_PLAN = 1 << 27  # bytes; a larger one is never resident twice


def compared_memory(plan: Plan) -> list[str]:
    """What a run is judged by: its outputs, or all its memory if it declares none."""
    return [each.name for each in plan.outputs or (*plan.buffers, *plan.images) if not each.probe]


def digests_of(result: Result) -> Digests:
    return {name: hashlib.sha256(data.data).hexdigest() for name, data in result.outputs.items()}


class Control:
    """It runs while the probes are being built, where that saves time. Call `close` at the end."""

    def __init__(
        self, plan: Plan, backend: str, model: str | None, blocks: Sequence[int] | None
    ) -> None:
        self._plan, self._backend, self._model, self._blocks = plan, backend.lower(), model, blocks
        self._control = Meanwhile(self._run, is_worth_a_process(plan, backend))

    def prepare(self, probed: Sequence[Module]) -> None:
        """Run now, unless a child is at it: the kernel's own faults read best without probes."""
        if self._backend == "cuda":
            with _assembling(probed, self._plan.device):
                self.digests()
                for module in probed:  # parses it, while ptxas is still busy
                    _ = self._plan.with_module(module).entry(self._plan.launches[0]).body
        elif not self._control.started:
            self.digests()

    def digests(self) -> Digests:
        """Of the outputs. A child that failed gives none, so the run here raises its error."""
        return self._control.result()

    def require_same(self, probed: Result) -> None:
        expected, found = self.digests(), digests_of(probed)
        if not (changed := ", ".join(name for name in expected if expected[name] != found[name])):
            return
        if self._run() != expected:
            raise Fault(
                f"{changed} differs from run to run even without probes, so they cannot be checked",
                hint="look for a race or for floating-point atomics; --no-check records anyway",
            )
        raise Fault(
            f"probing changed the kernel's output {changed}, so this is not the kernel's own run",
            hint="look for a race, undefined data or a clock; --no-check records anyway",
        )

    def close(self) -> None:
        self._control.close()

    def _run(self) -> Digests:
        with Session(
            self._plan, backend=self._backend, model=self._model, blocks=self._blocks
        ) as session:
            session.launch()
            return digests_of(session.result(*compared_memory(self._plan)))


def is_worth_a_process(plan: Plan, backend: str) -> bool:
    """Whether a run of the plan should go on beside another."""
    size = sum(memory.size for memory in (*plan.buffers, *plan.images))
    long = len(plan.open_module().text) > _WORTH_A_PROCESS
    return backend.lower() == "cpu" and long and size < _SMALL_PLAN


@contextlib.contextmanager
def _assembling(modules: Sequence[Module], ordinal: int) -> Iterator[None]:
    """Let ptxas fill its cache with these modules meanwhile."""
    from ptxsplice.cuda.device import CudaDevice

    def assemble(text: str) -> None:
        with contextlib.suppress(PtxspliceError):  # the session that needs it reports this
            ptxas.assemble(text, ptxas.arch_for(text, card))

    with contextlib.closing(CudaDevice(ordinal)) as device:
        card = device.target.capability
    threads = [threading.Thread(target=assemble, args=[module.text]) for module in modules]
    for thread in threads:
        thread.start()
    yield
    for thread in threads:
        thread.join()
