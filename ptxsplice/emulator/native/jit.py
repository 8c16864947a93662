"""Compiles LLVM assembly for this processor, once there is enough work to pay for that."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from ptxsplice.toolchain import cache

# Takes its arguments as the bytes of 64-bit integers.
Native = Callable[[bytes], int]
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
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
def compiled(text: str) -> Native | None:
    """The function `run`; None where llvmlite is missing or the system forbids generated code."""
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
    address = engine.get_function_address("run")
    return _SIGNATURE(address) if address else None


@functools.cache
def _llvm() -> Any:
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
