"""A plan's memory, resident on one device while the host uploads, launches and reads."""

from __future__ import annotations

import contextlib
import hashlib
import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ptxsplice.ir.model import Module
from ptxsplice.numerics.formats import Array
from ptxsplice.plan import Image, Plan, Scalar, elements, open_plan, values
from ptxsplice.plan.arguments import Argument, hashed_table
from ptxsplice.plan.device import Bytes, Device
from ptxsplice.plan.launches import required_cluster
from ptxsplice.plan.memory import Memory
from ptxsplice.plan.variables import ModuleVariable
from ptxsplice.probes.blocks import listed
from ptxsplice.session.admitting import admitted_device
from ptxsplice.session.bindings import SessionBindings
from ptxsplice.session.partial import Blocks, blocks_to_run
from ptxsplice.session.results import Evidence, Result
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath

if TYPE_CHECKING:
    from ptxsplice.emulator.device import CpuDevice


class _Partial(NamedTuple):
    device: CpuDevice
    images: dict[str, Array]  # as they were before the launch


class Session:
    """Admits a plan, compiles its module and fills its memory; nothing is launched yet.

    Use it in a `with` statement, or call `close`. With `fuse`, the GPU backend lets ptxas fuse
    `mul` and `add`, as programs do. With `blocks`, such as `0..3`, the CPU runs only those of the
    plan's last launch, and nothing can be launched after that.
    """

    def __init__(
        self,
        plan: Plan | StrPath,
        *,
        backend: str = "cpu",
        model: str | None = None,
        module: StrPath | Module | None = None,
        fuse: bool = False,
        blocks: Blocks | None = None,
    ) -> None:
        self.plan = open_plan(plan, module)
        self._blocks = blocks_to_run(self.plan, blocks, backend)
        self._partial: _Partial | None = None  # once those have run
        self.device = self._open_device(backend, model, fuse)
        self._module_hash = hashlib.sha256(self.plan.open_module().text.encode()).hexdigest()
        self._closed = False
        self._bindings = SessionBindings(self.plan, self.device)
        self._seconds: list[float] = []
        self._input_hashes: dict[str, str] = {}
        self._history = hashlib.sha256()
        self._data_history = hashlib.sha256()  # the same, without the shapes of launches
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._entries = {launch: self.plan.entry(launch) for launch in self.plan.launches}
            self.device.link(self.plan.linked)
            for entry in self._entries.values():
                self.device.prepare(entry)
            self._fill()
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the device's memory. The evidence stays."""
        if not self._closed:
            self._closed = True
            self.device.close()

    def upload(self, name: str, value: Any) -> None:
        """Give a buffer, resident, variable or named scalar a number, an array or a CPU tensor.

        Floats are rounded once to the type that the plan declares.
        """
        self._require_open()
        with values.about(f"upload to {name}"):
            if name in (scalars := self._bindings.scalars):
                scalars[name] = scalar = replace(scalars[name], value=value)
                self._note_input(name, np.frombuffer(scalar.bits, np.uint8))
                self._set_variables(only=name)
                return
            memory = self._uploadable(name)
            data = elements.as_bytes(elements.fitted(value, memory.dtype, memory.extents))
        self.device.write(self._start_of(memory), data)
        self._write_pointers(memory)
        self._note_input(memory.name, data)

    def launch(self, *steps: str | int) -> None:
        """Run steps, by name or index, and wait for them. With none, run all in order."""
        self._require_open()
        chosen = [index for step in steps for index in self._steps(step)]
        for index in chosen or range(len(self.plan.launches)):
            launch = self.plan.launches[index]
            if self._partial:
                message = "only some blocks of the last launch ran, so memory is incomplete"
                raise PtxspliceError(message, hint="start a new session")
            entry, args = self._entries[launch], list(map(self._bindings.pack, launch.args))
            shape = launch.grid, launch.block, launch.shared
            together: dict[str, Any] = {"cooperative": launch.cooperative}
            together["cluster"] = launch.cluster_for(entry)
            if self._blocks and index == len(self.plan.launches) - 1:
                together["blocks"], self._partial = self._blocks, self._watch()
            try:
                self._seconds.append(self.device.launch(entry, *shape, args, **together))
            except BaseException:
                self.close()  # half a launch is no result, on either backend
                raise
            hashed = self._bindings.hashed(*launch.args)
            self._note(hashed, shape=(launch.grid, launch.block))
            if launch.cluster not in (None, required_cluster(entry) or (1, 1, 1)):
                self._note(shape=("cluster", launch.cluster))

    def read(self, name: str) -> Array:
        """A copy of a buffer, resident, image or variable; bf16 as uint16, fp8 as uint8."""
        self._require_open()
        memory = self.plan.memory(name)
        if isinstance(memory, Image):
            data = self.device.read_image(self.address(name))
        else:
            data = self.device.read(self._start_of(memory), memory.size)
        data = data if data.flags.owndata and data.flags.writeable else data.copy()
        return data.view(elements.STORAGE[memory.dtype]).reshape(memory.extents)

    def result(self, *names: str) -> Result:
        """The named memory, or else the plan's outputs, with the evidence so far."""
        names = names or tuple(memory.name for memory in self.plan.outputs)
        types = {name: self.plan.memory(name).dtype for name in names}
        outputs = {name: self.read(name) for name in names}
        written = {n: self._written(self._partial, n, outputs[n]) for n in names if self._partial}
        return Result(outputs, replace(self.evidence(), types=types), written)

    def evidence(self) -> Evidence:
        device = self.device.describe()
        return Evidence(
            module=self._module_hash,
            inputs=self._history.hexdigest(),
            data=self._data_history.hexdigest(),
            input_hashes=dict(self._input_hashes),
            backend=device["backend"],
            device=device["device"],
            model=device["model"],
            toolchain=device["toolchain"],
            launches=len(self._seconds),
            seconds=tuple(self._seconds),
            types={memory.name: memory.dtype for memory in self.plan.outputs},
            only_blocks=listed(self._blocks) if self._blocks and self._partial else "",
        )

    def address(self, name: str) -> int:
        """Where a buffer or resident lies on the device, or an image's handle."""
        return self._bindings.address(name)

    def _open_device(self, backend: str, model: str | None, fuse: bool) -> Device:
        return admitted_device(self.plan, backend, model, fuse)

    def _require_open(self) -> None:
        if self._closed:
            raise PtxspliceError(
                "the session was closed, or a launch failed", hint="start a new session"
            )

    def _uploadable(self, name: str) -> Memory:
        try:
            memory = self.plan.memory(name)
        except PtxspliceError as error:
            names = [*self._bindings.scalars, *(memory.name for memory in self.plan.memories)]
            error.hint = suggest(name, [*names, *self.plan.variables])
            raise
        if isinstance(memory, Image):
            raise PtxspliceError("an image is filled only once", hint="start a new session")
        return memory

    def _steps(self, step: str | int) -> list[int]:
        launches = self.plan.launches
        if isinstance(step, int) and 0 <= step < len(launches):
            return [step]
        names = [launch.name or launch.entry or self._entries[launch].name for launch in launches]
        if step not in names:
            hint = suggest(str(step), dict.fromkeys(names))
            raise PtxspliceError(f"the plan has no step {step!r}", hint=hint)
        return [index for index, name in enumerate(names) if name == step]

    def _watch(self) -> _Partial:
        """Begin to note what is written."""
        from ptxsplice.emulator import CpuDevice

        assert isinstance(self.device, CpuDevice)
        for memory in (*self.plan.buffers, *self.plan.outputs):
            if not (memory.probe or isinstance(memory, Image)):
                self.device.watch_anew(self._start_of(memory))
        return _Partial(
            self.device, {image.name: self.read(image.name) for image in self.plan.images}
        )

    def _written(self, partial: _Partial, name: str, data: Array) -> Array:
        """Images have no marks, so there only what has changed counts."""
        if name in partial.images:
            bits = f"u{data.itemsize}"
            return np.asarray(data.view(bits) != partial.images[name].view(bits))
        finished = partial.device.finished(self._start_of(self.plan.memory(name)), data.nbytes)
        return np.asarray(finished.reshape(*data.shape, data.itemsize).all(axis=-1))

    def _fill(self) -> None:
        for buffer in self.plan.buffers:
            self._bindings.bases[buffer.name] = self.device.allocate(buffer.name, buffer.size)
        for memory in self.plan.memories:
            data = memory.contents()
            if isinstance(memory, Image):
                pixels = np.zeros(memory.size, np.uint8) if data is None else data
                handle = self.device.create_image(memory.name, memory.layout, pixels)
                self._bindings.bases[memory.name] = handle
            elif data is not None:
                self.device.write(self.address(memory.name), data)
            if data is not None and not memory.probe:
                self._input_hashes[memory.name] = hashlib.sha256(data.data).hexdigest()
        tables = [memory for memory in self.plan.memories if memory.pointers]
        for memory in tables:
            self._write_pointers(memory)
        self._set_variables()
        # In no order, so that the layout of the plan's file does not count.
        variables = {name: self._bindings.hashed(v) for name, v in self.plan.variables.items()}
        self._note(
            self._input_hashes,
            {name: value for name, value in variables.items() if value},
            {image.name: vars(image.layout) for image in self.plan.images},
        )
        if tables:
            self._note({each.name: hashed_table(each.pointers, self._bindings) for each in tables})
        if further := self.plan.linked.modules[1:]:
            self._note([hashlib.sha256(module.text.encode()).hexdigest() for module in further])

    def _write_pointers(self, memory: Memory) -> None:
        for offset, name in memory.pointers.items():
            self.device.write(self.address(memory.name) + offset, self._packed(name))

    def _set_variables(self, only: str | None = None) -> None:
        for name, value in self.plan.variables.items():
            if only is None or (isinstance(value, Scalar) and value.name == only):
                self.device.write(self._bindings.variable_address(name), self._packed(value))

    def _start_of(self, memory: Memory) -> int:
        if isinstance(memory, ModuleVariable):
            return self._bindings.variable_address(memory.symbol)
        return self.address(memory.name)

    def _packed(self, argument: Argument) -> Bytes:
        return np.frombuffer(self._bindings.pack(argument), np.uint8)

    def _note_input(self, name: str, data: Bytes) -> None:
        self._input_hashes[name] = hashlib.sha256(data.data).hexdigest()
        self._note(name, self._input_hashes[name])

    def _note(self, *event: object, shape: tuple[object, ...] = ()) -> None:
        self._history.update(json.dumps((*shape, *event), sort_keys=True).encode())
        if event:
            self._data_history.update(json.dumps(event, sort_keys=True).encode())
