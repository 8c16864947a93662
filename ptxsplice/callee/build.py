"""From a callee's file to its PTX: as it is, as stored beside its source, through NVRTC, or as HIP.

Stored PTX begins with a stamp: a digest of all that it was made from and of itself, and the names
of the files that the compiler read.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ptxsplice import ir
from ptxsplice.callee import header, includes, names, support
from ptxsplice.ir.model import Module
from ptxsplice.isa import targets
from ptxsplice.probes.window import Window
from ptxsplice.rewrite.interface import Abi
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.source.files import read_text, write_text
from ptxsplice.toolchain import cache, hip, locate, nvrtc

_OPTIONS = ("-rdc=true", "-std=c++17")
_LEAST_FOR_HIP = (8, 1)  # the PTX version
_STAMP = "// ptxsplice.built "
_STAMPED = re.compile(rf'{_STAMP}(?P<digest>\w+)(?: (?P<read>\[(?:"(?:\\.|[^"\\])*",? ?)*\]))?\n')
_QUOTED_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)


class Generated(NamedTuple):
    """A cut's header, which takes the place of any copy on disk."""

    abi: Abi
    window: Window | None = None

    @property
    def name(self) -> str:
        return f"{self.abi.name}.h"

    def meaning(self) -> tuple[str, ...]:
        """What code that is compiled against it depends on, however the header is worded."""
        marks = header.fingerprint(self.abi), header.constants_fingerprint(self.abi)
        return self.name, *marks, repr(self.window)


def is_ptx(path: Path) -> bool:
    return path.suffix.lower() == ".ptx"


def load_callee(
    path: Path, target: str, headers: Sequence[Generated], arch: str | None = None
) -> Module:
    """A callee as PTX."""
    if not path.exists():
        raise PtxspliceError(
            f"there is no callee {path}", hint="check the path; `ptxsplice scaffold` writes a start"
        )
    if is_ptx(path):
        return ir.load(path)
    if hip.is_hip(path):
        version = max(targets.least_version(target) or (0, 0), _LEAST_FOR_HIP)
        return ir.parse(hip_unit(path, arch, headers).ptx(target, version), f"{path} as PTX")
    if nvrtc.available() and not includes.scan(path).complete:
        # Only the compiler can tell which file a macro names today.
        with _explaining(headers):
            ptx = nvrtc.compile_ptx(*_compilation(path, target, headers))
        return ir.parse(ptx, f"{path} as PTX")
    stored = stored_path(path)
    if stored.is_file():
        if _is_current(read_text(stored), path, target, headers):
            return ir.load(stored)
        if not nvrtc.available():
            raise Unsupported(
                f"{stored} was not built from today's {path.name} and its headers, and compiling "
                "needs NVRTC, which is not installed",
                hint=locate.INSTALL,
            )
    return ir.parse(_compiled(path, target, headers), f"{path} as PTX")


def _compiled(path: Path, target: str, headers: Sequence[Generated]) -> str:
    """Through the user's cache, whose entries are stamped and held to it as stored PTX is."""
    compilation = _compilation(path, target, headers)
    key = cache.key_of("nvrtc", nvrtc.version(), repr((compilation, locate.include_folders())))
    text = (cache.fetch(key) or b"").decode()
    if not _is_current(text, path, target, headers):
        with _explaining(headers):
            ptx, files = nvrtc.compile_and_list(*compilation)
        if files is None:
            return ptx
        text = _stamped(ptx, files, path, target, headers)
        cache.store(key, text.encode())
    return text.partition("\n")[2]


def hip_unit(path: Path, arch: str | None, headers: Sequence[Generated]) -> hip.Unit:
    """The one compilation that is both verified and shipped."""
    texts = {each.name: header.header(each.abi, "hip", each.window) for each in headers}
    return hip.Unit(path, hip.arch_for(path, arch), {**texts, **_support(path)})


def store_callee(path: Path, target: str, headers: Sequence[Generated]) -> Path:
    """Compile CUDA source and keep the PTX beside it, for machines without NVRTC."""
    with _explaining(headers):
        ptx, files = nvrtc.compile_and_list(*_compilation(path, target, headers))
    if files is None and not includes.scan(path).complete:
        raise Unsupported(
            f"{path} includes a file by a macro, and this NVRTC does not say which",
            hint="write the file's name in the #include, or do without stored PTX",
        )
    write_text(stored_path(path), _stamped(ptx, files or (), path, target, headers), [path])
    return stored_path(path)


def is_usable_name(abi: Abi) -> bool:
    """Whether the header compiles under the cut's name. NVRTC has the last word, if it is there."""
    if names.is_taken(abi.name):
        return False
    other = replace(abi, prototype=replace(abi.prototype, name=names.alternative(abi.name)))
    return _compiles(abi) or not _compiles(other)


def _compiles(abi: Abi) -> bool:
    source = f'#include "{abi.name}.h"\n__device__ void {abi.name}::body(const In&, Out&) {{}}'
    headers = {f"{abi.name}.h": header.cuda_code(abi, None)}
    try:
        nvrtc.compile_ptx(source, "name.cu", abi.function.module.target, headers, _OPTIONS)
    except PtxspliceError:
        return False
    return True


def stored_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.ptx")


def callee_files(path: Path) -> list[Path]:
    """A callee's file and those that it includes: inputs, which no output may overwrite."""
    if is_ptx(path):
        return [path]
    return [path, stored_path(path), *includes.scan(path).files.values()]


def _compilation(
    path: Path, target: str, headers: Sequence[Generated]
) -> tuple[str, str, str, dict[str, str], list[str]]:
    text = read_text(path)
    if not text.strip():
        raise PtxspliceError(f"{path} is empty", hint="`ptxsplice scaffold` writes a start")
    codes = {each.name: header.cuda_code(*each) for each in headers}
    codes.update(_support(path))
    return text, str(path), target, codes, [*_OPTIONS, f"-I{path.resolve().parent}"]


def _support(path: Path) -> dict[str, str]:
    """The support header, for a source that names it and has no copy of its own."""
    if path.with_name(support.FILE_NAME).is_file():
        return {}
    files = path, *includes.scan(path).files.values()
    named = any(f'"{support.FILE_NAME}"' in read_text(file) for file in files)
    return {support.FILE_NAME: support.support_header()} if named else {}


@contextlib.contextmanager
def _explaining(headers: Sequence[Generated]) -> Iterator[None]:
    """Add what the compiler cannot know to its refusal."""
    try:
        yield
    except nvrtc.MissingInclude as error:
        if headers:
            offered = " or ".join(each.name for each in headers)
            error.hint = f"the generated header is {offered}; {error.hint}"
        raise
    except PtxspliceError:
        for each in headers:
            names.require_free(each.abi.name)
        raise


def _stamped(
    ptx: str, files: Sequence[Path], path: Path, target: str, headers: Sequence[Generated]
) -> str:
    # A link keeps its own name, since it may lead to another file later.
    places = (file.parent.resolve() / file.name for file in files)
    read = sorted({includes.name_from(path.resolve().parent, place) for place in places})
    return f"{_STAMP}{_digest(path, target, headers, read, ptx)} {json.dumps(read)}\n{ptx}"


def _is_current(text: str, path: Path, target: str, headers: Sequence[Generated]) -> bool:
    stamp = _STAMPED.match(text)
    if stamp is None:
        return False
    if stamp["read"] is None:
        return stamp["digest"] == _first_edition_digest(path, target, headers)
    try:
        read = json.loads(stamp["read"])
    except ValueError:
        return False
    return stamp["digest"] == _digest(path, target, headers, read, text[stamp.end() :])


def _digest(
    path: Path, target: str, headers: Sequence[Generated], read: Sequence[str], ptx: str
) -> str:
    """Of the files that were read, and of any that the source's text might read now."""
    named = includes.scan(path, [each.name for each in headers]).files
    listed = [path.resolve().parent / name for name in read]
    made_from = [
        read_text(path),
        sorted((name, read_text(file)) for name, file in named.items()),
        [read_text(file) if os.path.isfile(file) else None for file in listed],
        sorted(each.meaning() for each in headers),
        *_support(path).values(),
    ]
    return hashlib.sha256(repr((made_from, target, _OPTIONS, ptx)).encode()).hexdigest()


def _first_edition_digest(path: Path, target: str, headers: Sequence[Generated]) -> str | None:
    """That of version 0.1.0, which followed only `#include "name"` beside the including file.

    None where the source reaches other files too, since the digest says nothing of them.
    """
    generated = {each.name: header.first_edition(*each) for each in headers}
    text, included = read_text(path), dict[str, str]()
    pending = [("", text)]
    for folder, including in pending:
        for written in _QUOTED_INCLUDE.findall(including):
            name = written if written in generated else os.path.normpath(Path(folder, written))
            if name not in included and (name in generated or (path.parent / name).is_file()):
                included[name] = generated.get(name) or read_text(path.parent / name)
                pending.append((os.path.dirname(name), included[name]))
    reached = includes.scan(path, generated)
    covered = {includes.name_from(path.parent, path.parent / name) for name in included}
    if not reached.complete or not reached.files.keys() <= covered:
        return None
    content = repr((text, sorted(included.items()), target, _OPTIONS))
    return hashlib.sha256(content.encode()).hexdigest()
