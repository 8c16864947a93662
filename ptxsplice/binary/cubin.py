"""The copy of its PTX that ptxas leaves in a cubin built with `-lineinfo` or `-g`."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator

SIGNATURE = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<18xH20xQ10xHHH")  # machine; the section table's place, stride and count
_SECTION = struct.Struct("<I20xQQI")  # name, offset, size, link
_CUDA = 190
_NAME = b".nv_debug_ptx_txt"  # a linked cubin has one for each module, with a number after it
_IN_FIRST_SECTION = 0xFFFF  # where the index of the names is too large for the header


def starts(data: bytes | mmap.mmap) -> Iterator[int]:
    """The offset of every cubin that lies uncompressed in some data."""
    at = data.find(SIGNATURE, 0)
    while at >= 0:
        if data[at + 18 : at + 20] == struct.pack("<H", _CUDA):
            yield at
        at = data.find(SIGNATURE, at + 1)


def ptx_sections(data: bytes | mmap.mmap, start: int = 0) -> list[tuple[int, int]]:
    """The offset and size in `data` of each module of the cubin at `start`; none if it is torn."""
    try:
        _, table, stride, count, names_index = _HEADER.unpack_from(data, start)
        if stride < _SECTION.size:
            return []

        def section(index: int) -> tuple[int, ...]:
            return _SECTION.unpack_from(data, start + table + index * stride)

        count = count or section(0)[2]
        names = (
            start + section(section(0)[3] if names_index == _IN_FIRST_SECTION else names_index)[1]
        )
        return [
            (start + offset, size)
            for name, offset, size, _ in map(section, range(count))
            if data[names + name : names + name + len(_NAME)] == _NAME
            and 0 < size <= len(data) - start - offset
        ]
    except (struct.error, OverflowError):
        return []


def text_of(section: bytes) -> bytes:
    """Each line ends in a NUL. Debug directives are left blank, so lines keep their numbers."""
    return section.replace(b"\0", b"\n")
