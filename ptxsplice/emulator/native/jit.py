"""Compiles LLVM assembly for this processor, once there is enough work to pay for that."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptxsplice.toolchain import cache

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
# Where an array object keeps these pointers. NumPy's ABI fixes that, since its macros read them.
DATA_FIELD, SHAPE_FIELD, STRIDES_FIELD = (object.__basicsize__ + at for at in (0, 16, 24))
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
    compiler = _compiler()
    return compiler.load(text) if compiler else None


def call(routine: int, arguments: Sequence[int], frame: int = 0) -> int:
    """Run a routine on some 64-bit words."""
    return int(_SIGNATURE(routine)(struct.pack(f"{len(arguments)}q", *arguments), frame))


def _fields_lie_as_expected() -> bool:
    probe = np.zeros((3, 5), np.uint8)

    def word(address: int) -> int:
        return ctypes.c_int64.from_address(address).value

    fields = [word(id(probe) + field) for field in (DATA_FIELD, SHAPE_FIELD, STRIDES_FIELD)]
    return fields[0] == probe.ctypes.data and (word(fields[1]), word(fields[2])) == (3, 5)


class _Compiler:
    """Object code is kept in the user's cache, by its text, the processor and LLVM's version."""

    def __init__(self, llvm: Any) -> None:
        self._llvm = llvm
        if llvm.llvm_version_info[0] < 20:  # later versions refuse the call
            llvm.initialize()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.check_jit_execution()
        triple, processor = llvm.get_process_triple(), llvm.get_host_cpu_name()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every system
            processor = features = ""
        self._host = f"{llvm.llvm_version_info} {triple} {processor} {features}"
        target = llvm.Target.from_triple(triple)
        self._machine = target.create_target_machine(processor, features, opt=2, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine)

    def load(self, text: str) -> int | None:
        key = cache.key_of("native", self._host, text)
        if (code := cache.fetch(key)) is None:
            module = self._llvm.parse_assembly(text.replace("@run(", f"@run_{key}("))
            module.verify()
            code = self._machine.emit_object(module)
            cache.store(key, code)
        self._engine.add_object_file(self._llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return int(self._engine.get_function_address(f"run_{key}")) or None


@functools.cache
def _compiler() -> _Compiler | None:
    if ctypes.sizeof(ctypes.c_void_p) != 8 or not _fields_lie_as_expected():
        return None
    try:
        import llvmlite.binding

        return _Compiler(llvmlite.binding)
    except (ImportError, OSError):
        return None
