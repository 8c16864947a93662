"""List and write out the PTX modules of a library, executable, object file or fatbin."""

from __future__ import annotations

import collections
import contextlib
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ptxsplice.binary.demangle import readable
from ptxsplice.binary.fatbin import Bytes, Damage
from ptxsplice.binary.images import HEADER, Contents, Found, Origin, kernels
from ptxsplice.source import PtxspliceError, limits, suggest
from ptxsplice.source.files import StrPath, read_bytes, whole_file
from ptxsplice.source.progress import progress

Naming = Literal["cuobjdump", "d4r"]


@dataclass(frozen=True)
class EmbeddedModule:
    """One PTX module of a binary."""

    name: str  # of its file; made from numbers, never from text in the binary
    target: str
    size: int
    compression: str | None
    offset: int  # in the binary
    entries: tuple[str, ...]
    path: Path | None = None  # where it was written
    origin: Origin = "fatbin"  # from a cubin, it lacks its `.loc` and `.file` lines


@dataclass(frozen=True)
class Extraction:
    """The modules that were read, and a message for each part that could not be."""

    modules: tuple[EmbeddedModule, ...]
    damaged: tuple[str, ...] = ()


def extract(
    binary: StrPath,
    output: StrPath | None = None,
    *,
    entry: str | None = None,
    naming: Naming = "cuobjdump",
) -> Extraction:
    """Write a binary's PTX modules into the folder `output`; without one, only list them.

    `entry` keeps the modules that define a kernel of that name or, failing any, a kernel whose
    mangled or readable name contains it. A damaged module does not stop the others.
    """
    with _mapped(binary) as data:
        contents = Contents(data, os.fspath(binary))
        found, damaged = contents.modules, contents.damaged
        if not found and not damaged:
            raise _no_ptx(data, binary, contents)
        names = _names(found, Path(binary).stem, naming)
        modules: dict[Found, EmbeddedModule] = {}
        with progress("reading modules", len(found)) as advance:
            for item, name in zip(found, names, strict=True):
                offset, compression = item.entry.offset, item.entry.compression
                try:
                    text = contents.text(item)
                except PtxspliceError as error:
                    damaged.append(f"{name}, {Damage(offset, error.message)}")
                    continue
                module = EmbeddedModule(
                    name,
                    item.target,
                    len(text),
                    compression,
                    offset,
                    kernels(text),
                    origin=item.origin,
                )
                modules[item] = module if entry else _written(module, text, output, binary)
                advance(1)
        if not modules:
            raise PtxspliceError(
                f"{binary} has no readable PTX: {damaged[0]}",
                hint="check that the file is complete, against its source's checksum",
            )
        if entry:
            modules = {
                item: _written(module, contents.text(item), output, binary)
                for item, module in _defining(modules, entry, binary).items()
            }
    return Extraction(tuple(modules.values()), tuple(damaged))


@contextlib.contextmanager
def _mapped(path: StrPath) -> Iterator[Bytes]:
    """A library can be larger than memory; what cannot be mapped, such as a pipe, is read."""
    try:
        with open(path, "rb") as file:
            limits.BINARY_BYTES.check(os.fstat(file.fileno()).st_size, os.fspath(path))
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        mapping = None
    if mapping is None:
        yield read_bytes(path, limits.BINARY_BYTES)
    else:
        with mapping:
            yield mapping


def _no_ptx(data: Bytes, binary: StrPath, contents: Contents) -> PtxspliceError:
    if contents.machine_code or contents.bare_cubins:
        targets = ", ".join(contents.machine_code[:12])
        return PtxspliceError(
            f"{binary} holds machine code{targets and ' for '}{targets}, but no PTX",
            hint="take a build that includes PTX, as nvcc makes with -gencode code=compute_XX, "
            "or one with line information (-lineinfo)",
        )
    hint = "give a .so, .dll, executable, object file, fatbin or cubin that holds CUDA kernels"
    if data[:4] == b"PK\x03\x04":
        hint = "this is a zip archive or a wheel: unpack it and give the library inside"
    elif HEADER.search(data[: 1 << 16]):
        hint = "this looks like PTX already: the other commands take it as it is"
    return PtxspliceError(f"{binary} holds no fatbin, and so no PTX", hint=hint)


def _names(found: list[Found], stem: str, naming: Naming) -> Iterator[str]:
    before: collections.Counter[int] = collections.Counter()
    for number, item in enumerate(found, 1):
        if naming == "d4r":
            yield f"dlss-{item.entry.container:04}-{before[item.entry.container]:02}.ptx"
        else:
            yield f"{stem}.{number}.{item.target}.ptx"
        before[item.entry.container] += 1


def matching(names: tuple[str, ...], wanted: str) -> list[str]:
    """The kernels whose mangled or readable name contains some text."""
    return [name for name in names if wanted in name or wanted in readable(name)]


def _defining(
    modules: dict[Found, EmbeddedModule], wanted: str, binary: StrPath
) -> dict[Found, EmbeddedModule]:
    exact = {item: module for item, module in modules.items() if wanted in module.entries}
    chosen = exact or {
        item: module for item, module in modules.items() if matching(module.entries, wanted)
    }
    if not chosen:
        known = dict.fromkeys(name for module in modules.values() for name in module.entries)
        raise PtxspliceError(
            f"no entry of {binary} has {wanted!r} in its name",
            hint=f"{suggest(wanted, known, most=4)} (--list shows all)",
        )
    return chosen


def _written(
    module: EmbeddedModule, text: bytes, output: StrPath | None, binary: StrPath
) -> EmbeddedModule:
    if output is None:
        return module
    path = Path(output, module.name)
    with whole_file(path, [binary], backup=True) as file:
        file.write(text)
    return replace(module, path=path)
