"""Finds the PTX modules in bytes of any kind: fatbins, cubins, C strings, or a file with those."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ptxsplice.binary import cubin, fatbin
from ptxsplice.binary.fatbin import Bytes, Damage, Entry
from ptxsplice.source import PtxspliceError, limits

Origin = Literal["fatbin", "cubin", "string"]

HEADER = re.compile(rb"\.version\s+\d+\.\d+\s+\.target\s+(sm_\d{2,3}[af]?)")
_TARGET = re.compile(rb"^\s*\.target\s+(sm_\d{2,3}[af]?)", re.MULTILINE)
_COMMENT = re.compile(rb'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")


class Found(NamedTuple):
    """Where one module lies."""

    entry: Entry
    origin: Origin
    target: str
    section: tuple[int, int] | None = None  # its offset and size within a cubin's entry


class Contents:
    """The modules of a binary, each read on demand. Those that are stored as PTX come first."""

    def __init__(self, data: Bytes, name: str) -> None:
        self._reader = fatbin.Reader(data)
        scanned = list(fatbin.scan(data))
        entries = [item for item in scanned if isinstance(item, Entry)]
        self.damaged = [str(item) for item in scanned if isinstance(item, Damage)]
        self.machine_code = list(dict.fromkeys(e.target for e in entries if e.kind == "cubin"))
        self.modules = [Found(e, "fatbin", e.target) for e in entries if e.kind == "ptx"]
        self.bare_cubins = list(_outside(list(cubin.starts(data)), entries))
        if not scanned:
            self.modules = [Found(e, "string", e.target) for e in _plain_strings(data)]
        limits.DECOMPRESSED_BYTES.check(
            sum({m.entry.offset: m.entry.size for m in self.modules}.values()), name
        )
        containers = max((each.container + 1 for each in entries), default=len(self.modules))
        with_ptx = {each.container for each in entries if each.kind == "ptx"}
        cubins = [e for e in entries if e.kind == "cubin" and e.container not in with_ptx]
        for number, start in enumerate(self.bare_cubins, containers):
            for offset, size in cubin.ptx_sections(data, start):
                entry = Entry(number, offset, size, size, "cubin", "", None)
                self._add_from_cubin(Found(entry, "cubin", "", (0, size)), set())
        self._search_cubins(cubins)

    def text(self, module: Found) -> bytes:
        image = self._reader.image(module.entry)
        if module.section:
            start, size = module.section
            return cubin.text_of(image[start : start + size])
        text = (image[:-8] + image[-8:].partition(b"\0")[0]).rstrip(
            b"\0"
        )  # padding may be anything
        if b"\0" in text or b".version" not in text:
            raise PtxspliceError("a PTX entry holds no PTX text; it may be obfuscated")
        return text

    def _search_cubins(self, cubins: list[Entry]) -> None:
        seen: set[tuple[int, int]] = set()
        for entry in cubins:
            try:
                sections = cubin.ptx_sections(self._reader.image(entry))
            except PtxspliceError:
                continue  # machine code that cannot be read is no loss of PTX that we know of
            for section in sections:
                self._add_from_cubin(Found(entry, "cubin", "", section), seen)

    def _add_from_cubin(self, module: Found, seen: set[tuple[int, int]]) -> None:
        """The cubins of one fatbin are often one module, assembled for several targets."""
        text = self.text(module)
        key = module.entry.container, hash(text)
        if (target := _TARGET.search(text)) and key not in seen:
            seen.add(key)
            self.modules.append(module._replace(target=target[1].decode()))


class ImageModule(NamedTuple):
    target: str
    text: bytes
    origin: Origin

    @property
    def entries(self) -> tuple[str, ...]:
        return kernels(self.text)


def modules_of(image: Bytes, name: str = "the image") -> list[ImageModule]:
    """The modules of what a program hands to the driver: a fatbin, a cubin or PTX text.

    Machine code alone has none. A module that cannot be read is an error.
    """
    if not image[:8].startswith((fatbin.SIGNATURE, cubin.SIGNATURE)):
        text = image[:].partition(b"\0")[0]
        if target := _TARGET.search(text):
            return [ImageModule(target[1].decode(), text, "string")]
    contents = Contents(image, name)
    if contents.damaged:
        raise PtxspliceError(f"{name} is damaged {contents.damaged[0]}")
    return [ImageModule(each.target, contents.text(each), each.origin) for each in contents.modules]


def kernels(text: bytes) -> tuple[str, ...]:
    """The entries that a module defines, found without parsing it."""
    if b"/*" in text:
        text = _COMMENT.sub(b" ", text)
    names = []
    for match in _ENTRY.finditer(text):
        lead = text[max(0, match.start() - 1024) : match.start()].rpartition(b"\n")[2]
        if b"//" not in lead and b".extern" not in lead and lead.count(b'"') % 2 == 0:
            names.append(match[1].decode())
    return tuple(dict.fromkeys(names))


def _outside(offsets: list[int], entries: list[Entry]) -> Iterator[int]:
    """The offsets that lie in no entry; both are in the order of the file."""
    place = 0
    for offset in offsets:
        while place < len(entries) and entries[place].offset + entries[place].stored <= offset:
            place += 1
        if place == len(entries) or offset < entries[place].offset:
            yield offset


def _plain_strings(data: Bytes) -> Iterator[Entry]:
    """Programs that load PTX through the driver often hold it as a C string, in no fatbin."""
    done = count = 0
    while (header := HEADER.search(data, done)) and (end := data.find(b"\0", header.end())) > 0:
        start = data.rfind(b"\0", done, header.start()) + 1
        lead = data[start : header.start()]
        if not lead.isascii() or _COMMENT.sub(b"", lead).strip():
            start = header.start()
        if start and data[header.end() : end].rstrip().endswith(b"}"):
            yield Entry(count, start, end - start, end - start, "ptx", header[1].decode(), None)
            count += 1
        done = end
