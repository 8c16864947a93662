"""The CPU as a Device: resident memory, and launches over it."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ptxsplice.emulator import running
from ptxsplice.emulator.batch import Launch
from ptxsplice.emulator.images import Image
from ptxsplice.emulator.layout import Extents, aligned
from ptxsplice.emulator.memory import regions
from ptxsplice.emulator.memory.regions import DeviceMemory, Region
from ptxsplice.emulator.program import Program
from ptxsplice.emulator.steps import Steps
from ptxsplice.emulator.symbols import Symbols
from ptxsplice.emulator.translation import Translation, translate
from ptxsplice.ir.model import Function, Module
from ptxsplice.numerics import tensor_core
from ptxsplice.plan.device import Bytes, Dim3, ImageFormat, TensorLayout
from ptxsplice.plan.launches import required_cluster
from ptxsplice.plan.linking import Linked
from ptxsplice.source import PtxspliceError, Unsupported, folders, suggest

Flags = NDArray[np.bool_]
_FIRST_HANDLE = 0x100


class CpuDevice:
    """Runs kernels with NumPy, and raises a Fault at what the hardware would hide.

    `model` is the tensor-core arithmetic, by default that of each module's `.target`.
    `checks=False` lets undefined values (as zeros) and races pass. `workers` caps the processes.
    PTXSPLICE_CHECKS=0 and PTXSPLICE_WORKERS=N set the defaults of those two. `allow` is a plan's.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        checks: bool | None = None,
        workers: int | None = None,
        allow: Sequence[int | str] = (),
    ) -> None:
        if model is not None and model not in tensor_core.MODELS:
            hint = suggest(model, tensor_core.MODELS)
            raise PtxspliceError(f"there is no arithmetic model {model}", hint=hint)
        self._chosen_model = self._model = model
        self._checks = checks_by_default() if checks is None else checks
        self._workers = workers or _setting("PTXSPLICE_WORKERS", folders.cores())
        self._allow = allow
        self._memory = DeviceMemory()
        self._images: dict[int, Image] = {}
        self._symbols: dict[Module, Symbols] = {}
        self._translations: dict[Function, Translation] = {}
        self._launches = self._workspace = 0

    def allocate(self, name: str, size: int) -> int:
        name = f"buffer {name}"
        return self._memory.allocate(name, Extents([(0, size, name)])).base

    def write(self, address: int, data: Bytes) -> None:
        region, place = self._memory.locate(address, data.size)
        region.data[place] = data.reshape(-1)

    def read(self, address: int, size: int) -> Bytes:
        region, place = self._memory.locate(address, size)
        return region.data[place].copy()

    def create_image(self, name: str, layout: ImageFormat, data: Bytes) -> int:
        handle = _FIRST_HANDLE + len(self._images)
        self._images[handle] = Image(name, layout, data)
        return handle

    def read_image(self, handle: int) -> Bytes:
        if handle not in self._images:
            hint = "use a handle that create_image gave"
            raise PtxspliceError(f"{handle:#x} is no image's handle", hint=hint)
        return self._images[handle].data.reshape(-1).copy()

    def encode_tensor_map(self, layout: TensorLayout, address: int) -> bytes:
        from ptxsplice.emulator.tma import encoding

        return encoding.encode(layout, address)

    def link(self, linked: Linked) -> None:
        self._symbols |= dict.fromkeys(linked.modules, Symbols(linked, self._memory))

    def prepare(self, entry: Function) -> None:
        if entry not in self._translations:
            model = self._chosen_model or tensor_core.model_for_target(entry.module.target)
            self._translations[entry] = self._translate(
                entry, self._symbols_of(entry.module), model
            )
        self._model = self._translations[entry].program.model

    def variable_address(self, module: Module, name: str) -> int:
        names = [v.name for v in module.variables.values() if v.space in ("global", "const")]
        if name not in names:
            message = f"{module.source.name} has no .global or .const variable {name}"
            raise PtxspliceError(message, hint=suggest(name, names))
        return self._symbols_of(module).address(module.variables[name], generic=True)

    def launch(
        self,
        entry: Function,
        grid: Dim3,
        block: Dim3,
        shared: int,
        args: Sequence[bytes],
        *,
        cluster: Dim3 | None = None,
        cooperative: bool = False,
        blocks: Sequence[int] | None = None,
    ) -> float:
        """With `blocks`, only those run, and the others of their clusters."""
        self.prepare(entry)
        if min(*grid, *block) < 1 or block[0] * block[1] * block[2] > 1024 or shared < 0:
            raise PtxspliceError(
                f"no GPU launches a grid of {grid}, blocks of {block} and {shared} shared bytes",
                hint="every extent is at least 1, and a block has at most 1,024 threads",
            )
        cluster = cluster or required_cluster(entry)
        if cluster and any(blocks % n for blocks, n in zip(grid, cluster, strict=True)):
            message = f"the grid {grid} is no multiple of the cluster {cluster}"
            raise PtxspliceError(message, hint="round the grid up")
        (program, steps), start = self._translations[entry], time.perf_counter()
        if blocks is not None and (cooperative or program.signal):
            raise Unsupported(
                "the blocks of this launch may wait for each other or pass values on, so some of "
                "them alone would not do what they do in the whole grid",
                program.signal or entry.span,
                hint="run all the blocks, on smaller inputs",
            )
        self._launches += 1
        state = self._memory, self._images, self._checks, self._launches
        together = cluster, self._grid_workspace() if cooperative else 0, blocks
        launch = Launch(program, grid, block, shared, _parameters(program, args), *state, *together)
        self._execute(launch, steps)
        return time.perf_counter() - start

    def describe(self) -> dict[str, str]:
        return {
            "backend": "cpu",
            "device": "CPU emulator" if self._checks else "CPU emulator, checks off",
            "model": self._model or "none",
            "toolchain": f"NumPy {np.__version__}",
        }

    def close(self) -> None:
        self._memory, self._workspace = DeviceMemory(), 0
        self._images, self._symbols, self._translations = {}, {}, {}

    def watch(self, address: int, allow_undefined: bool = False) -> None:
        """From now on, note what launches read and write in the buffer that holds an address.

        With `allow_undefined`, an undefined value stored there is marked instead of reported.
        """
        self._memory.locate(address, 0)[0].watch(allow_undefined)

    def watch_anew(self, address: int) -> None:
        """As `watch`, forgetting what was noted but not what is allowed."""
        region, _ = self._memory.locate(address, 0)
        region.watch(region.allows_undefined)

    def loaded(self, address: int, size: int) -> Flags:
        """Which of a watched buffer's bytes launches read."""
        marks, place = self._marks(address, size)
        return marks.loaded[place].astype(bool)

    def written(self, address: int, size: int) -> Flags:
        """Which of a watched buffer's bytes launches wrote."""
        marks, place = self._marks(address, size)
        return marks.stored[place].astype(bool)

    def finished(self, address: int, size: int) -> Flags:
        """Which of the written bytes a store wrote last, and not an atomic or a reduction."""
        marks, place = self._marks(address, size)
        return np.asarray(
            marks.stored[place] & (regions.WRITTEN | regions.UPDATED) == regions.WRITTEN
        )

    def undefined(self, address: int, size: int) -> Flags:
        """Which of a watched buffer's bytes were last given an undefined value."""
        marks, place = self._marks(address, size)
        return (marks.stored[place] & regions.UNDEFINED).astype(bool)

    def _translate(self, entry: Function, symbols: Symbols, model: str | None) -> Translation:
        return translate(entry, symbols, model)

    def _execute(self, launch: Launch, steps: Steps) -> None:
        running.run(launch, steps, self._workers, self._allow)

    def _grid_workspace(self) -> int:
        """What the driver gives a cooperative launch: its own size, then the grid's barrier."""
        self._workspace = self._workspace or self.allocate("of the grid's barrier", 8)
        self.write(self._workspace, np.array([8, 0], np.uint32).view(np.uint8))
        return self._workspace

    def _marks(self, address: int, size: int) -> tuple[regions.Marks, slice]:
        region, place = self._memory.locate(address, size)
        if region.marks is None:
            raise PtxspliceError(f"{region.name} is not watched", hint="watch it before launching")
        return region.marks, place

    def _symbols_of(self, module: Module) -> Symbols:
        if module not in self._symbols:
            self._symbols[module] = Symbols(Linked([module]), self._memory)
        return self._symbols[module]


def checks_by_default() -> bool:
    return bool(_setting("PTXSPLICE_CHECKS", 1))


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        raise PtxspliceError(f"{variable} is {text!r}", hint="set it to a whole number")
    return int(text) if text else default


def _parameters(program: Program, args: Sequence[bytes]) -> Region:
    entry = program.entry
    sizes, given = [parameter.size for parameter in entry.params], [len(arg) for arg in args]
    if sizes != given:
        raise PtxspliceError(
            f"{entry.name} takes arguments of {sizes} bytes, not {given}",
            entry.span,
            hint="give one argument of the right size for each parameter",
        )
    packed = bytearray()
    for offset, arg in zip(program.parameters.values(), args, strict=True):
        packed += bytes(offset - len(packed)) + arg
    name = "the kernel's parameters"
    data = np.frombuffer(bytes(packed.ljust(aligned(len(packed) + 1, 32), b"\0")), np.uint8)
    base = regions.slot_base(regions.PARAM_SLOT)
    return Region(name, base, data, Extents([(0, len(packed), name)]), "param")
