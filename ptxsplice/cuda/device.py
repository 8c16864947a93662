"""plan.device.Device on a GPU: ptxas assembles here, and a worker process loads and launches."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ptxsplice.binary.demangle import short
from ptxsplice.cuda import wire
from ptxsplice.cuda.link import DriverError, Link, acquire
from ptxsplice.ir.model import Function, Module
from ptxsplice.plan.accounting import host_memory
from ptxsplice.plan.device import Bytes, Dim3, ImageFormat, TensorLayout
from ptxsplice.plan.footprint import footprint
from ptxsplice.plan.linking import Linked, require_supplied
from ptxsplice.plan.targets import Target
from ptxsplice.source import Fault, PtxspliceError, limits
from ptxsplice.toolchain import ptxas

_CHUNK_BYTES = 16 << 20  # so that the worker never holds a second copy of a large buffer
_PTX_BEHIND_CUDA = 4  # CUDA 13.0 has PTX 9.0
_SURE_ALIGNMENT = 16
_FIRST_WITH_CLUSTERS = 90
_FIND_IT = "--backend cpu names the line and the thread"
_ADVICE = {
    "allocate": "free some of the card's memory, or choose smaller buffers",
    "create_image": "images need cuda-bindings (in ptxsplice[cuda]) and a size that the card has",
    "encode_tensor_map": "tensor maps need cuda-bindings (in ptxsplice[cuda]) and sm_90",
    "link": "linking needs cuda-bindings (in ptxsplice[cuda]), and every name defined once",
    "load": "the driver may be older than ptxas: update it, or set PTXSPLICE_PTXAS to an older one",
}


class CudaDevice:
    """One card. After a fault or a hang its memory is gone, and a new CudaDevice starts afresh.

    Clusters and cooperative launches need `launch_attributes`, which needs cuda-bindings.
    """

    def __init__(
        self, ordinal: int = 0, *, launch_attributes: bool = False, fuse: bool = False
    ) -> None:
        self._fuse = fuse
        self._attributes = launch_attributes
        self._link: Link | None
        self._link, card = acquire(ordinal)
        self._driver: int = card.pop("driver")
        self._card = card
        self._modules: dict[Module, int] = {}
        self._linked: dict[Module, Linked] = {}
        self._images: dict[int, int] = {}
        self._asked: dict[Function, list[int]] = {}

    @property
    def target(self) -> Target:
        """The live card, with the memory that was free when it was opened."""
        major, minor = map(int, ptxas.version().split(".")[:2])
        return Target(
            name=self._card["product"],
            ptx_version=(major - _PTX_BEHIND_CUDA, minor),
            host_memory=host_memory(),
            **self._card,
        )

    def allocate(self, name: str, size: int) -> int:
        return int(self._call(f"allocate {name}", "allocate", size=size)[0]["address"])

    def write(self, address: int, data: Bytes) -> None:
        view = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        for at in range(0, len(view), _CHUNK_BYTES):
            self._call("write memory", "write", view[at : at + _CHUNK_BYTES], address=address + at)

    def read(self, address: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        for at in range(0, size, _CHUNK_BYTES):
            part = data[at : at + _CHUNK_BYTES]
            part[:] = self._call("read memory", "read", address=address + at, size=part.size)[1]
        return data

    def create_image(self, name: str, layout: ImageFormat, data: Bytes) -> int:
        made, _ = self._call(f"create {name}", "create_image", data.tobytes(), **asdict(layout))
        self._images[made["handle"]] = made["image"]
        return int(made["handle"])

    def read_image(self, handle: int) -> Bytes:
        _, data = self._call("read an image", "read_image", image=self._images[handle])
        return np.frombuffer(data, np.uint8)

    def encode_tensor_map(self, layout: TensorLayout, address: int) -> bytes:
        fields = {"address": address, **asdict(layout)}
        return bytes(self._call("encode it", "encode_tensor_map", **fields)[1])

    def link(self, linked: Linked) -> None:
        if len(linked.modules) > 1:
            self._linked |= dict.fromkeys(linked.modules, linked)

    def prepare(self, entry: Function) -> None:
        self._loaded(entry.module)

    def variable_address(self, module: Module, name: str) -> int:
        found, _ = self._call(f"find {name}", "variable", module=self._loaded(module), name=name)
        return int(found["address"])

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
    ) -> float:
        packed = b""
        for offset, argument in zip(self._offsets(entry), args, strict=True):
            packed = packed.ljust(offset, b"\0") + argument
        module, seconds = self._loaded(entry.module), max(limits.GPU_SECONDS.value, 1)
        shape: wire.Message = {"grid": grid, "block": block, "shared": shared}
        if self._attributes:
            shape["cluster"] = cluster if self.target.capability >= _FIRST_WITH_CLUSTERS else None
            shape |= {"cooperative": cooperative, "offsets": self._offsets(entry)}
        elif cluster or cooperative:
            raise PtxspliceError("this device was opened for plain launches only")
        start = time.monotonic()
        try:
            done, _ = self._open().call(
                "launch", packed, module=module, entry=entry.name, seconds=seconds, **shape
            )
        except DriverError as error:
            hung = not str(error) and time.monotonic() - start >= seconds
            raise (
                _hang(entry, seconds) if hung else _fault(entry, str(error), cooperative)
            ) from None
        return float(done["seconds"])

    def describe(self) -> dict[str, str]:
        driver = f"{self._driver // 1000}.{self._driver % 1000 // 10}"
        fusion = f"--fmad={str(self._fuse).lower()}"
        return {
            "backend": "cuda",
            "device": self._card["product"],
            "model": self._card["arch"],
            "toolchain": f"ptxas {ptxas.version()} {fusion}, CUDA driver {driver}",
        }

    def close(self) -> None:
        if self._link is not None:
            self._link.release()
        self._link = None

    def _open(self) -> Link:
        if self._link is None or not self._link.alive:
            raise PtxspliceError(
                "the GPU's memory is gone: it was closed, or an earlier call failed",
                hint="start a new session",
            )
        return self._link

    def _call(
        self, action: str, request: str, payload: wire.Payload = b"", **arguments: Any
    ) -> tuple[wire.Message, bytearray]:
        try:
            return self._open().call(request, payload, **arguments)
        except DriverError as error:
            raise PtxspliceError(
                f"the GPU could not {action}: {str(error) or 'its worker process ended'}",
                hint=_ADVICE.get(request, "check the card with nvidia-smi"),
            ) from None

    def _offsets(self, entry: Function) -> list[int]:
        """Above 16 bytes, alignment depends on where the architecture puts the parameters."""
        if all(parameter.align <= _SURE_ALIGNMENT for parameter in entry.params):
            return list(entry.param_offsets.values())
        if entry not in self._asked:
            asked: wire.Message = {"module": self._loaded(entry.module), "count": len(entry.params)}
            found, _ = self._call("lay out the parameters", "offsets", entry=entry.name, **asked)
            self._asked[entry] = found["offsets"]
        return self._asked[entry]

    def _loaded(self, module: Module) -> int:
        if module in self._linked and module not in self._modules:
            linked = self._linked[module]
            _require_definitions(linked)
            cubins = [self._assembled(each, "-c").cubin for each in linked.modules]
            sizes = [len(cubin) for cubin in cubins]
            _, cubin = self._call("link the modules", "link", b"".join(cubins), sizes=sizes)
            self._modules |= dict.fromkeys(linked.modules, self._load(module, cubin))
        if module not in self._modules:
            assembly, name = self._assembled(module), module.source.name
            if assembly.relocatable:
                _require_definitions(Linked([module]))
                raise PtxspliceError(
                    f"{name} uses a variable that is declared but not defined, so nothing can run",
                    hint="name its module in the plan's `link`",
                )
            self._modules[module] = self._load(module, assembly.cubin)
        return self._modules[module]

    def _load(self, module: Module, cubin: wire.Payload) -> int:
        action = f"load {module.source.name}"
        return int(self._call(action, "load", cubin, attributes=self._attributes)[0]["module"])

    def _assembled(self, module: Module, *options: str) -> ptxas.Assembly:
        arch = ptxas.arch_for(module.text, self.target.capability)
        return ptxas.assemble(
            module.text, arch, name=module.source.name, options=options, fuse=self._fuse
        )


def _require_definitions(linked: Linked) -> None:
    entries = [entry for module in linked.modules for entry in module.entries]
    for function in (each for entry in entries for each in footprint(entry, linked).functions):
        if not (function.defined or function.alias_of):
            require_supplied(function)


def _hang(entry: Function, seconds: int) -> Fault:
    return Fault(
        f"{short(entry.name)} did not end within {seconds} seconds on the GPU, and was stopped",
        hint=f"if it hangs, {_FIND_IT}; if it is only slow, raise {limits.GPU_SECONDS.variable}",
    )


def _fault(entry: Function, cause: str, cooperative: bool) -> PtxspliceError:
    name = short(entry.name)
    if cause.startswith(("cuLaunchKernel", "cuFunc")):
        return PtxspliceError(
            f"the driver refuses to launch {name}: {cause}", hint="check its grid, block and shared"
        )
    cause = cause.partition("failed: ")[2] or cause or "the driver crashed"
    needs_grid = not cooperative and "%envreg1" in entry.span.text  # cooperative groups read it
    hint = f"if it syncs the grid, give its launch `cooperative = true`; {_FIND_IT}"
    return Fault(f"{name} faulted on the GPU: {cause}", hint=hint if needs_grid else _FIND_IT)
