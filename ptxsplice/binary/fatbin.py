"""Fatbins, found by their signature in any file, so that ELF, PE and archives need no parser."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ptxsplice.source import PtxspliceError, limits

Bytes = bytes | mmap.mmap

SIGNATURE = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, size of the header
_CONTAINER = struct.Struct("<8xQ")
# kind, sizes of the header, the payload and its compressed part, SM, flags, size once expanded
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_SHORTEST_HEADER = 48  # up to the flags
Kind = Literal["ptx", "cubin", "other"]
_KINDS: dict[int, Kind] = {1: "ptx", 2: "cubin"}
_CONCATENATED = 0x100  # images compressed as one, by `nvcc --concat`
_COMPRESSIONS = {0x1000: "zlib", 0x2000: "lz4", 0x8000: "zstd"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_LZ4_BEST_RATIO = 256


class Entry(NamedTuple):
    """One image in a fatbin: PTX, machine code or something else."""

    container: int  # counted from 0 in the file
    offset: int  # of the payload in the file
    stored: int  # bytes there
    size: int  # once expanded, closing NULs included
    kind: Kind
    target: str
    compression: str | None
    part: tuple[int, int] | None = None  # its offset and size in an expanded, concatenated payload


class Damage(NamedTuple):
    offset: int
    reason: str

    def __str__(self) -> str:
        return f"at byte {self.offset:#x}: {self.reason}"


def scan(data: Bytes) -> Iterator[Entry | Damage]:
    """Every entry of every fatbin, in the order of the file."""
    start, container = data.find(SIGNATURE, 0), 0
    while start >= 0:
        resume = first = start + _CONTAINER.size
        end = first + _CONTAINER.unpack(data[start:first].ljust(_CONTAINER.size, b"\0"))[0]
        if end <= len(data) or start == 0 or _begins_an_entry(data, first):
            for found in _entries(data, first, end, container):
                yield found
                if isinstance(found, Entry):
                    resume = found.offset + found.stored
            container += 1
        else:
            resume = start + 1  # the signature as a constant of a program that handles fatbins
        start = data.find(SIGNATURE, resume)


def _begins_an_entry(data: Bytes, at: int) -> bool:
    kind, header, *_ = _fields(data, at)
    return 0 < kind <= 0x100 and _SHORTEST_HEADER <= header < 1 << 16


def _fields(data: Bytes, at: int) -> tuple[int, ...]:
    return _ENTRY.unpack(data[at : at + _ENTRY.size].ljust(_ENTRY.size, b"\0"))


def _entries(data: Bytes, at: int, end: int, container: int) -> Iterator[Entry | Damage]:
    if at > len(data):
        yield Damage(len(data), "the file ends inside a fatbin")
        return
    while at < end:
        kind, header, payload, packed, sm, flags, size = _fields(data, at)
        after = at + header + payload
        if end > len(data) and max(after, at + _ENTRY.size) > len(data):
            yield Damage(at, "the file ends inside a fatbin")
            return
        if header < _SHORTEST_HEADER or after > end or packed > payload:
            if end - at >= _ENTRY.size or any(data[at:end]):  # else it is only padding
                yield Damage(at, "an entry's sizes do not fit its fatbin")
            return
        compression = next((name for bit, name in _COMPRESSIONS.items() if flags & bit), None)
        stored, size = (packed or payload, size) if compression else (payload, payload)
        entry = Entry(
            container, at + header, stored, size, _kind(kind), _target(sm, flags), compression
        )
        if kind == _CONCATENATED:
            yield from _members(data[at : at + header], entry)
        else:
            yield entry
        at = after


def _kind(code: int) -> Kind:
    return _KINDS.get(code, "other")


def _target(sm: int, flags: int) -> str:
    return f"sm_{sm}" + "".join(letter for bit, letter in _SUFFIXES.items() if flags & bit)


def _members(header: bytes, whole: Entry) -> Iterator[Entry | Damage]:
    """A concatenated entry's header lists its images, each by a header of its own.

    There, the field for the header's size holds the image's offset instead. So the next header is
    found as the one whose image begins where the last one ended.
    """
    (table,) = struct.unpack_from("<I", header, 20)
    count = int.from_bytes(header[table : table + 4], "little")
    at, start = table + 8, 0
    for _ in range(count):
        mark = header[2:4] + struct.pack("<I", start & 0xFFFFFFFF)  # the version, and the offset
        while at < len(header) and header[at + 2 : at + 8] != mark:
            at += 8
        kind, _, size, _, sm, flags, _ = _fields(header, at)
        if at + _ENTRY.size > len(header) or start + size > whole.size:
            yield Damage(whole.offset - len(header), "a list of concatenated images is corrupt")
            return
        yield whole._replace(kind=_kind(kind), target=_target(sm, flags), part=(start, size))
        at, start = at + _ENTRY.size, start + size


class Reader:
    """Expands entries. It keeps the last, which those that are concatenated share."""

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self._last = (-1, b"")

    def image(self, entry: Entry) -> bytes:
        if self._last[0] != entry.offset:
            self._last = entry.offset, self._payload(entry)
        start, size = entry.part or (0, entry.size)
        return self._last[1][start : start + size]

    def _payload(self, entry: Entry) -> bytes:
        # Refused before any memory is taken for it.
        limits.DECOMPRESSED_BYTES.check(entry.size, "a module")
        limits.TEXT_BYTES.check(entry.size, "a module")
        payload = self._data[entry.offset : entry.offset + entry.stored]
        if entry.compression:
            payload = _expanded(payload, entry.size, entry.compression)
            if len(payload) != entry.size:
                raise PtxspliceError(
                    f"{entry.compression} data is not the stated {entry.size:,} bytes"
                )
        return payload


def _expanded(packed: bytes, size: int, compression: str) -> bytes:
    """At most one byte more than `size`, whatever the data says of itself."""
    if compression == "lz4":
        import lz4.block

        if size > _LZ4_BEST_RATIO * len(packed):
            return b""
        try:
            return bytes(lz4.block.decompress(packed, uncompressed_size=size))
        except (lz4.block.LZ4BlockError, OverflowError, ValueError):
            raise PtxspliceError("lz4 data is corrupt") from None
    if compression == "zstd":
        return _from_zstd(packed, size)
    raise PtxspliceError(f"{compression} compression, of early CUDA releases, is not supported")


def _from_zstd(packed: bytes, size: int) -> bytes:
    import zstandard

    parts, missing = [], size
    try:
        with zstandard.ZstdDecompressor().stream_reader(packed) as reader:
            while missing > 0 and (part := reader.read(min(missing + 1, 1 << 24))):
                parts.append(part)
                missing -= len(part)
    except zstandard.ZstdError:
        raise PtxspliceError("zstd data is corrupt") from None
    return b"".join(parts)
