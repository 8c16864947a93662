"""The process that holds the CUDA context: the only place that imports pycuda.

A kernel's fault spoils its whole process's CUDA state, and only the end of the process stops a
kernel that hangs. So both happen here, where nothing else is lost.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from itertools import accumulate, pairwise
from typing import Any

from ptxsplice.cuda import wire

_Answer = tuple[wire.Message, wire.Payload]
_MEMSET_BYTES = 1 << 30  # pycuda takes a 32-bit count


class Card:
    """One method for each request; each takes the request's bytes first."""

    def __init__(self, ordinal: int) -> None:
        from pycuda import driver

        driver.init()
        if ordinal >= driver.Device.count():
            raise LookupError(f"there is no device {ordinal}; found {driver.Device.count()}")
        self._driver = driver
        self._device = driver.Device(ordinal)
        self._context = self._device.retain_primary_context()
        self._context.push()
        self._allocations: list[Any] = []
        self._cubins: list[bytes] = []
        self._modules: list[Any] = []
        self._images: dict[int, Any] = {}
        self._nowhere = os.open(os.devnull, os.O_WRONLY)

    def card(self, _: bytearray) -> _Answer:
        def attribute(name: str) -> int:
            return int(self._device.get_attribute(getattr(self._driver.device_attribute, name)))

        major, minor = self._device.compute_capability()
        return {
            "driver": self._driver.get_driver_version(),
            "product": self._device.name(),
            "arch": f"sm_{major}{minor}",
            "memory": self._driver.mem_get_info()[0],
            "shared_memory": attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            "threads": attribute("MAX_THREADS_PER_BLOCK"),
            "registers": attribute("MAX_REGISTERS_PER_BLOCK"),
            "multiprocessors": attribute("MULTIPROCESSOR_COUNT"),
            "cluster": 16 if major in (9, 10) else 8,
            "block": [attribute(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ"],
            "grid": [attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ"],
        }, b""

    def allocate(self, _: bytearray, size: int) -> _Answer:
        self._allocations.append(memory := self._driver.mem_alloc(size))
        for start in range(0, size, _MEMSET_BYTES):
            self._driver.memset_d8(int(memory) + start, 0, min(size - start, _MEMSET_BYTES))
        return {"address": int(memory)}, b""

    def write(self, data: bytearray, address: int) -> _Answer:
        self._driver.memcpy_htod(address, data)
        return {}, b""

    def read(self, _: bytearray, address: int, size: int) -> _Answer:
        self._driver.memcpy_dtoh(data := bytearray(size), address)
        return {}, data

    def create_image(self, data: bytearray, **layout: Any) -> _Answer:
        from ptxsplice.cuda.images import BindlessImage

        self._images[len(self._images)] = image = BindlessImage(layout, data)
        return {"image": len(self._images) - 1, "handle": image.handle}, b""

    def read_image(self, _: bytearray, image: int) -> _Answer:
        return {}, self._images[image].read()

    def encode_tensor_map(self, _: bytearray, address: int, **layout: Any) -> _Answer:
        from ptxsplice.cuda.bindings import tensor_map
        from ptxsplice.plan.device import TensorLayout

        return {}, tensor_map(TensorLayout(**layout), address)

    def link(self, cubins: bytearray, sizes: list[int]) -> _Answer:
        from ptxsplice.cuda.bindings import linked

        bounds = pairwise(accumulate(sizes, initial=0))
        return {}, linked([bytes(cubins[start:end]) for start, end in bounds])

    def load(self, cubin: bytearray, attributes: bool) -> _Answer:
        self._cubins.append(bytes(cubin))
        if attributes:
            from ptxsplice.cuda.bindings import AttributeModule

            self._modules.append(AttributeModule(self._cubins[-1]))
        else:
            self._modules.append(self._driver.module_from_buffer(self._cubins[-1]))
        return {"module": len(self._modules) - 1}, b""

    def offsets(self, _: bytearray, module: int, entry: str, count: int) -> _Answer:
        from ptxsplice.cuda.bindings import parameter_offsets

        return {"offsets": parameter_offsets(self._cubins[module], entry, count)}, b""

    def variable(self, _: bytearray, module: int, name: str) -> _Answer:
        return {"address": int(self._modules[module].get_global(name)[0])}, b""

    def launch(
        self, parameters: bytearray, module: int, entry: str, seconds: int, **shape: Any
    ) -> _Answer:
        # This watchdog needs neither the interpreter's lock nor a parent that is still alive.
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._nowhere)
        if "offsets" in shape:
            elapsed = self._modules[module].launch(entry, bytes(parameters), **shape)
        else:
            elapsed = self._launch(self._modules[module].get_function(entry), parameters, **shape)
        self._context.synchronize()
        faulthandler.cancel_dump_traceback_later()
        return {"seconds": elapsed}, b""

    def _launch(
        self, function: Any, parameters: bytearray, grid: list[int], block: list[int], shared: int
    ) -> Any:
        opt_in = self._driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
        function.set_attribute(opt_in, shared)
        function.prepare([f"{len(parameters)}s"])
        return function.prepared_timed_call(
            tuple(grid), tuple(block), bytes(parameters), shared_size=shared
        )()

    def clear(self, _: bytearray) -> _Answer:
        while self._images:
            self._images.popitem()[1].destroy()
        while self._allocations:
            self._allocations.pop().free()
        self._cubins.clear()
        while self._modules:
            if hasattr(module := self._modules.pop(), "unload"):  # pycuda's unload themselves
                module.unload()
        return {}, b""


def serve(ordinal: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the session decides what an interrupt ends
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a kernel's printf goes to standard error
    card: Card | Exception
    try:
        card = Card(ordinal)
    except Exception as error:
        card = error
    while True:
        message, payload = wire.receive(sys.stdin.buffer)
        try:
            if isinstance(card, Exception):
                raise card
            answer = getattr(card, message.pop("request"))(payload, **message)
        except Exception as error:
            wire.send(answers, {"error": str(error) or type(error).__name__})
            os._exit(0)  # before pycuda's destructors complain of the spoilt context
        wire.send(answers, *answer)


if __name__ == "__main__":
    try:
        serve(int(sys.argv[1]))
    finally:
        os._exit(0)  # the session has gone; the driver frees all that is left
