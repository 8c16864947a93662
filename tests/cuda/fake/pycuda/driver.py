"""An RTX 3090 whose kernels do what their names say. `echo` stores its parameters' bytes."""

import os
import time
from types import SimpleNamespace

_memory = bytearray(1 << 16)
_top = 256
_ATTRIBUTES = {
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 101376,
    "MULTIPROCESSOR_COUNT": 82,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_REGISTERS_PER_BLOCK": 65536,
    **{f"MAX_{what}_DIM_{axis}": 64 for what in ("BLOCK", "GRID") for axis in "XYZ"},
}
device_attribute = SimpleNamespace(**_ATTRIBUTES)
function_attribute = SimpleNamespace(MAX_DYNAMIC_SHARED_SIZE_BYTES=8)


def init():
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        raise RuntimeError("cuInit failed: no CUDA-capable device is detected")


def get_driver_version():
    return 13000


def mem_get_info():
    return 8 << 20, 24 << 30


def Device(ordinal):
    return SimpleNamespace(
        name=lambda: "NVIDIA GeForce RTX 3090",
        compute_capability=lambda: (8, 6),
        get_attribute=lambda value: value,
        retain_primary_context=lambda: SimpleNamespace(push=tuple, synchronize=tuple),
    )


Device.count = lambda: 1


class _Allocation(int):
    def free(self):
        global _top
        _top = int(self)


def mem_alloc(size):
    global _top
    address, _top = _top, _top + size + -size % 256
    return _Allocation(address)


def memset_d8(address, value, count):
    memcpy_htod(address, bytes([value]) * count)


def memcpy_htod(address, data):
    _memory[address : address + len(data)] = data


def memcpy_dtoh(data, address):
    data[:] = _memory[address : address + len(data)]


def module_from_buffer(cubin):
    assert cubin.startswith(b"\x7fELF")
    return SimpleNamespace(get_function=_function)


def _function(name):
    def call(grid, block, parameters, shared_size):
        if name == "echo":
            memcpy_htod(int.from_bytes(parameters[:8], "little"), parameters[8:])
        elif name == "faults":
            raise RuntimeError("cuEventSynchronize failed: misaligned address")
        elif name == "hangs":
            time.sleep(30)
        elif name == "crashes":
            os._exit(9)
        return lambda: 0.25

    return SimpleNamespace(set_attribute=lambda *_: None, prepare=tuple, prepared_timed_call=call)
