"""NVRTC: CUDA source to PTX.

The library is called through ctypes. NVIDIA's Python bindings would load the NVRTC of their own
major version, which PyTorch pins, and not the one that belongs to ptxas and the headers.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from ptxsplice.source import PtxspliceError, Source, Unsupported
from ptxsplice.toolchain import locate
from ptxsplice.toolchain.ptxas import line_span

_DIAGNOSTIC = re.compile(r"^(.*)\((\d+)\): (?:catastrophic )?error[^:]*: (.*)$", re.M)
_MORE_DIAGNOSTICS = 5
_LIST_INCLUDES = "-Xcudafe=-H"  # the front end then names each file that it opens, on stderr
_FIRST_INCLUDE = "__nv_nvrtc_builtin_header.h"
_WINDOWS = sys.platform == "win32"
_LIBRARY = "nvrtc64_1??_0.dll" if _WINDOWS else "libnvrtc.so.1?"
_BUILTINS = "nvrtc-builtins64_*.dll" if _WINDOWS else "libnvrtc-builtins.so.*"
_ON_THE_LOADERS_PATH = ("libnvrtc.so.13", "libnvrtc.so.12")


class MissingInclude(PtxspliceError):
    """The source includes a file that NVRTC cannot find."""


@functools.cache
def _library() -> ctypes.CDLL | None:
    for path in locate.libraries(_LIBRARY):
        with contextlib.suppress(OSError):
            for builtins in path.parent.glob(_BUILTINS):  # NVRTC asks for it by its bare name
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(path))
    for name in _ON_THE_LOADERS_PATH:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    return None


def _required() -> ctypes.CDLL:
    if (library := _library()) is None:
        raise Unsupported(
            "compiling CUDA needs NVRTC, which is not installed",
            hint=f"{locate.INSTALL}, or give PTX that was compiled elsewhere",
        )
    return library


def available() -> bool:
    return _library() is not None


def version() -> str:
    """Such as `13.0`."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    _required().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def compile_ptx(
    source: str,
    name: str = "source.cu",
    arch: str = "sm_90",
    headers: Mapping[str, str] | None = None,
    options: Sequence[str] = (),
) -> str:
    """The PTX of CUDA source, for `arch` or the nearest target that NVRTC has.

    `headers` are include files by name. Fusion is off unless `options` has `--fmad`. A
    `__device__` function that no kernel calls is kept only with `-rdc=true`.
    """
    nvrtc, headers = _required(), headers or {}
    flags = [f"--gpu-architecture={_virtual(arch)}", *options]
    if not any("-fmad" in option for option in options):
        flags.append("--fmad=false")
    flags += [f"-I{folder}" for folder in locate.include_folders()]
    program = ctypes.c_void_p()
    included = len(headers), _strings([*headers.values()]), _strings([*headers])
    if status := nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), _encoded(source), _encoded(name), *included
    ):
        raise PtxspliceError(f"NVRTC cannot take {name}: status {status}")
    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), _strings(flags)):
            log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise _refusal(name, {**headers, name: source}, log)
        return _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def compile_and_list(
    source: str, name: str, arch: str, headers: Mapping[str, str], options: Sequence[str]
) -> tuple[str, list[Path] | None]:
    """The PTX, and each file read that is not CUDA's own; None if the compiler does not say."""
    with tempfile.TemporaryFile() as listing:
        with _stderr_into(listing):
            ptx = compile_ptx(source, name, arch, headers, [*options, _LIST_INCLUDES])
        listing.seek(0)
        names = [os.fsdecode(line).strip() for line in listing]
    if _FIRST_INCLUDE not in names:
        return ptx, None
    cuda = locate.include_folders()
    files = (Path(each) for each in dict.fromkeys(names) if each not in headers)
    return ptx, [f for f in files if os.path.isfile(f) and not any(map(f.is_relative_to, cuda))]


@contextlib.contextmanager
def _stderr_into(file: IO[bytes]) -> Iterator[None]:
    saved = os.dup(2)
    try:
        os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _virtual(arch: str) -> str:
    found = re.fullmatch(r"(?:sm|compute)_(\d+)([af]?)", arch)
    if not found:
        raise PtxspliceError(f"{arch!r} is not an architecture", hint="name one such as sm_90")
    count = ctypes.c_int()
    _required().nvrtcGetNumSupportedArchs(ctypes.byref(count))
    known = (ctypes.c_int * count.value)()
    _required().nvrtcGetSupportedArchs(known)
    number = int(found[1])
    if number == 101 and number not in known:  # CUDA 13 gave that card a new number
        number = 110
    return f"compute_{max(number, min(known))}{found[2]}"


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*map(_encoded, texts))


def _text(program: ctypes.c_void_p, size_of: Any, copy: Any) -> str:
    size = ctypes.c_size_t()
    size_of(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value + 1)
    copy(program, buffer)
    return buffer.value.decode(errors="replace")


def _refusal(name: str, texts: Mapping[str, str], log: str) -> PtxspliceError:
    found = _DIAGNOSTIC.findall(log)
    hint = "correct the CUDA source"
    if not found:
        return PtxspliceError(f"NVRTC refuses {name}: {log.strip()[-1000:]}", hint=hint)
    (file, line, first), *others = found
    span = line_span(Source(texts[file], file), int(line)) if file in texts else None
    message = f"NVRTC refuses {'this' if span else f'{file}:{line}'}: {first}"
    for other_file, other_line, text in others[:_MORE_DIAGNOSTICS]:
        message += f"\n  also {other_file}:{other_line}: {text}"
    if "open source file" in first:
        hint = "NVRTC has CUDA's headers but not the host's: for <cstdint>, take <cuda/std/cstdint>"
        if not any((folder / "cuda/std").is_dir() for folder in locate.include_folders()):
            hint = f"for CUDA's headers and libcu++, {locate.INSTALL}"
        return MissingInclude(message, span, hint=hint)
    return PtxspliceError(message, span, hint=hint)
