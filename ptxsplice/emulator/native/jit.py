"""Compiles LLVM assembly for this processor, once there is enough work to pay for that."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.toolchain import cache

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_POINTER_AT = ctypes.c_void_p.from_address
_engines: list[object] = []  # each owns the memory of its code
# Loading LLVM takes about as long as this many of the tensor core's products take in NumPy.
_PRICE = 1 << 25
_work = 0


def pays(work: int) -> bool:
    """Count some more work, and say whether all that has been counted is worth machine code.

    PTXSPLICE_NATIVE=0 says never, and 1 always.
    """
    global _work
    _work += work
    return {"0": False, "1": True}.get(os.environ.get("PTXSPLICE_NATIVE", ""), _work >= _PRICE)


@functools.cache
def compiled(text: str) -> int | None:
    """The address of `run`; None where llvmlite is missing or the system forbids generated code."""
    if (llvm := _llvm()) is None:
        return None
    triple, processor = llvm.get_process_triple(), llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system
        processor = features = ""

    def machine() -> Any:
        target = llvm.Target.from_triple(triple)
        return target.create_target_machine(processor, features, opt=2, jit=True)

    key = cache.key_of("native", str(llvm.llvm_version_info), triple, processor, features, text)
    if (code := cache.fetch(key)) is None:
        module = llvm.parse_assembly(text)
        module.verify()
        code = machine().emit_object(module)
        cache.store(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address("run")) or None


def call(routine: int, arguments: Sequence[int], frame: int = 0) -> int:
    """Run a routine on some 64-bit words."""
    return int(_SIGNATURE(routine)(struct.pack(f"{len(arguments)}q", *arguments), frame))


def address(array: Array) -> int:
    """As `array.ctypes.data`, but much quicker. In NumPy's ABI it is an array's first field."""
    return _POINTER_AT(id(array) + object.__basicsize__).value or 0


def row(array: Array) -> tuple[int, int, int]:
    """An array's address, and the bytes from block to block and from warp to warp."""
    (blocks, warps, *_), (by_block, by_warp, *_) = array.shape, array.strides
    return address(array), by_block * (blocks > 1), by_warp * (warps > 1)


@functools.cache
def _llvm() -> Any:
    if address(probe := np.zeros(1)) != probe.ctypes.data:
        return None
    try:
        import llvmlite.binding as llvm

        if llvm.llvm_version_info[0] < 20:  # later versions refuse the call
            llvm.initialize()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.check_jit_execution()
    except (ImportError, OSError):
        return None
    return llvm
