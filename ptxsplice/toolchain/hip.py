"""One HIP source, three results: bitcode and a code object for the card, and PTX for the CPU.

All three come from the same preprocessed text and the same floating-point flags. For PTX, a header
that defines AMD's built-ins stands before that text.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ptxsplice.source import PtxspliceError, PtxspliceWarning, Span, Unsupported, suggest
from ptxsplice.source.files import read_text
from ptxsplice.toolchain import cache, clang
from ptxsplice.toolchain.clang import CompileError

ARCHES = (
    *("gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151"),  # RDNA3 and 3.5
    *("gfx1200", "gfx1201"),  # RDNA4
)
DEFAULT_ARCH = "gfx1201"

_INCLUDE = Path(__file__).with_name("include")
# Without -ffp-contract=off, clang would fuse for the card what is checked unfused.
_COMMON = ("--cuda-device-only", "-std=c++20", "-ffp-contract=off", "-w")
_OPTIMISED = "-O3"
# Forced inlining copies each helper before it is simplified, and vectors are only taken apart again
# for PTX: on a lifted layer the two make clang ten times slower. Neither changes a result.
_QUICKLY = (
    *("-Dalways_inline=", "-fno-slp-vectorize", "-mllvm", "-disable-vector-combine"),
    *("-mllvm", "-inline-threshold=10000000", "-mllvm", "-inlinehint-threshold=10000000"),
)
_RUNTIME = "hip/hip_fp16.h"  # it includes hip_runtime.h
_MARKER = re.compile(r'^# (\d+) "((?:[^"\\]|\\.)*)"', re.MULTILINE)
_ASSEMBLY = re.compile(r' asm (?:\w+ )*"\s*+(?:\\[0-9A-F]{2})*([^"\s\\]+)')
_EMPTY_ASSEMBLY = re.compile(
    r'\b(?:asm|__asm__|__asm)\b[\w\s]*\(\s*""\s*:[^;=]*"\+?[vs]"[^;=]*\)(?=\s*;)'
)
_UNDECLARED = re.compile(r"use of undeclared identifier '(__builtin_amdgcn_\w+|__hip_\w+)'")


def is_hip(path: Path) -> bool:
    return path.suffix.lower() == ".hip"


def arch_for(path: Path, stated: str | None) -> str:
    if stated is None:
        said = f"no `arch` is given for {path}, so it is compiled for {DEFAULT_ARCH}"
        warnings.warn(said, PtxspliceWarning, stacklevel=1)
    return stated or DEFAULT_ARCH


def check_arch(arch: str) -> None:
    if arch not in ARCHES:
        raise Unsupported(f"{arch!r} is no RDNA3 or RDNA4 card", hint=suggest(arch, ARCHES))


@dataclass(frozen=True)
class Unit:
    """A source file for one card. `headers` take the place of files of those names beside it."""

    path: Path
    arch: str
    headers: Mapping[str, str] = field(default_factory=dict)
    defines: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_arch(self.arch)

    def bitcode(self) -> bytes:
        """LLVM bitcode, in which each `extern "C"` function can be called from outside."""
        with self._flags() as flags:
            return clang.run(["clang", *flags, "-fgpu-rdc", _OPTIMISED, "-c", "-emit-llvm"])

    def code_object(self) -> bytes:
        """A `.hsaco` with the source's kernels."""
        with self._flags() as flags, tempfile.TemporaryDirectory() as folder:
            assembly = clang.run(["clang", *flags, _OPTIMISED, "-S"])
            compiled, linked = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
            card = "-target", "amdgcn-amd-amdhsa", f"-mcpu={self.arch}", "-nogpulib"
            clang.run(["clang", "-x", "assembler", *card, "-c", "-", "-o", compiled], assembly)
            clang.run(["ld.lld", "-shared", "--no-undefined", compiled, "-o", linked])
            return linked.read_bytes()

    def ptx(self, target: str, version: tuple[int, int]) -> str:
        """What the CPU backend runs. Its WMMA are calls of functions that only that has."""
        with self._flags() as flags:
            text = clang.run(["clang", *flags, "-DPTXSPLICE_ON_CPU", "-E"]).decode(errors="replace")
            built_ins = read_text(_INCLUDE / "amd_on_ptx.h")
            content = _MARKER.sub("", text)
            language = "--cuda-feature=+ptx{}{}".format(*version)
            options = f"--cuda-gpu-arch={target}", language, *_QUICKLY
            key = cache.key_of(clang.version(), built_ins, content, self.arch, *options, *_COMMON)
            if stored := cache.fetch(key):
                return stored.decode()
            self._refuse_assembly(flags, text)
            ptx = _to_ptx(built_ins + _without_register_pins(text), options)
        cache.store(key, ptx)
        return ptx.decode()

    def _refuse_assembly(self, flags: Sequence[str], text: str) -> None:
        """This is also where the source is shown to compile for the card."""
        front_end = "-fgpu-rdc", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"
        if found := _ASSEMBLY.search(clang.run(["clang", *flags, *front_end]).decode()):
            raise Unsupported(
                f"the CPU cannot run the AMD assembly `{found[1]}`",
                _where(text, found[1]),
                hint="write it in C++ or with a built-in: for v_fma_mix, fmaf of converted halves",
            )

    @contextlib.contextmanager
    def _flags(self) -> Iterator[list[str]]:
        """All that compiling for the card takes, but what to produce."""
        with tempfile.TemporaryDirectory() as folder:
            source = self.path.resolve()
            texts = {source.with_name(name): text for name, text in self.headers.items()}
            overlay = _overlay({**texts, source: read_text(self.path)}, Path(folder))
            flags = [
                *("-x", "hip", f"--offload-arch={self.arch}", "-nogpuinc", "-nogpulib", *_COMMON),
                *("-nostdinc", "-ffreestanding", f"-I{source.parent}", "-ivfsoverlay", overlay),
                *("-isystem", str(_INCLUDE), "-isystem", str(clang.include_folder())),
                *(f"-D{define}" for define in self.defines),
                *(str(source), "-o", "-"),
            ]
            yield [*flags, *_implied_headers(flags)]


def _overlay(texts: Mapping[Path, str], folder: Path) -> str:
    """A file that tells clang to read these texts in place of those paths."""
    roots = []
    for number, (path, text) in enumerate(texts.items()):
        (copy := folder / str(number)).write_text(text, "utf-8", "replace")
        roots.append({"type": "file", "name": str(path), "external-contents": str(copy)})
    listing = {"version": 0, "use-external-names": False, "roots": roots}
    (overlay := folder / "overlay").write_bytes(
        os.fsencode(json.dumps(listing, ensure_ascii=False))
    )
    return str(overlay)


def _implied_headers(flags: Sequence[str]) -> list[str]:
    """hipcc declares some things unasked; but a source may also define them for itself."""
    try:
        clang.run(["clang", *flags, "-fsyntax-only"])
    except CompileError as alone:
        try:
            clang.run(["clang", *flags, "-include", _RUNTIME, "-fsyntax-only"])
        except CompileError as helped:
            clash = re.search("redefinition|redeclaration|ambiguous", helped.first)
            raise (alone if clash else helped) from None
        return ["-include", _RUNTIME]
    return []


def _without_register_pins(text: str) -> str:
    """An empty `asm` that names AMD's registers only steers its compiler."""
    return _EMPTY_ASSEMBLY.sub(lambda match: "(void)0" + "\n" * match[0].count("\n"), text)


def _to_ptx(text: str, options: Sequence[str]) -> bytes:
    flags = "-x", "cuda", "-nocudainc", "-nocudalib", "-fgpu-rdc", "-fno-builtin", *_COMMON
    try:
        return clang.run(
            ["clang", *flags, *options, _OPTIMISED, "-S", "-", "-o", "-"], text.encode()
        )
    except CompileError as error:
        if unknown := _UNDECLARED.match(error.first):
            raise Unsupported(
                f"the CPU backend does not know the built-in {unknown[1]}",
                error.span,
                hint="the manual's page on AMD lists those that it knows",
            ) from None
        raise PtxspliceError(
            f"this compiles for the card, but not for the CPU backend: {error.first}",
            error.span,
            hint="write it another way",
            kind=error.kind,
        ) from None


def _where(preprocessed: str, word: str) -> Span | None:
    """The line of the user's files on which a word first stands inside a string."""
    found = re.search(rf'"[^"\n]*{re.escape(word)}', preprocessed)
    markers = list(_MARKER.finditer(preprocessed, 0, found.start())) if found else []
    if not found or not markers:
        return None
    line = int(markers[-1][1]) + preprocessed.count("\n", markers[-1].end(), found.start()) - 1
    return clang.place(re.sub(r"\\(.)", r"\1", markers[-1][2]), line)
