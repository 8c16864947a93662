"""The textures and surfaces of a captured launch, from its launch dump and its run's log."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ptxsplice.d4r.captures import (
    Capture,
    Dumped,
    dumped_in,
    launch_folders,
    launch_number,
    read_capture,
)
from ptxsplice.ir import Function
from ptxsplice.plan import Image, ImageFormat, Pointer
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.source.files import read_text

# By CUarray_format. d4r's unsigned bytes are colours, read as 0..1.
_FORMATS = {
    **{1: "unorm8", 2: "u16", 3: "u32", 8: "s8", 9: "s16", 10: "s32", 16: "f16", 32: "f32"},
    **{192 + i: ("unorm8", "unorm16", "snorm8", "snorm16")[i // 3] for i in range(12)},
}
_CREATED = re.compile(r"cuTexObjectCreate\b.*?\bfilter=(\d+).*?\bobject=(0x[0-9a-fA-F]+)")
Filter = Literal["point", "linear"]


class Images(NamedTuple):
    images: list[Image]
    handles: dict[int, Pointer]  # by offset in the parameters
    results: dict[str, Path]  # what each held after the launch
    notes: list[str]


def images_of(capture: Capture, after: list[Dumped], entry: Function, log: Path | None) -> Images:
    found = Images([], {}, {}, [])
    filters = _filters(log, capture) if log and "texture" in capture.images.values() else {}
    reads_surfaces = any(i.opcode.name in ("suld", "sured") for i in entry.body.instructions)
    names: dict[tuple[str, int], str] = {}  # by handle, which two arguments may share
    unfiltered, unrecorded = [], []
    for offset, kind in capture.images.items():
        handle = capture.handle(offset)
        if not handle or (kind, handle) not in names:
            dumped = _dumped(after, offset, kind)
            name = names[kind, handle] = f"{kind}{offset}"
            layout = _layout(dumped, filters.get(handle, "point"))
            image = Image(name, layout, file=dumped.file, output=kind == "surface")
            if kind == "texture" and handle not in filters:
                unfiltered.append(name)
            elif kind == "surface":
                if not (start := _left_by_earlier_launch(capture, dumped)):
                    unrecorded.append(name)
                # One that began as its own result would match wherever the kernel stored nothing.
                if start or not reads_surfaces:
                    image = Image(name, layout, file=start, output=True)
            found.images.append(image)
            found.results[name] = dumped.file
        found.handles[offset] = Pointer(names[kind, handle])
    if unfiltered:
        found.notes.append(
            f"{log or 'a capture without run/run.log'} has no sampler for {', '.join(unfiltered)}: "
            'sampling is by point until you set `filter = "linear"` in the plan'
        )
    if unrecorded:
        start_as = "as the dump has them after it" if reads_surfaces else "as zeros"
        found.notes.append(
            f"nothing records {', '.join(unrecorded)} before the launch, so they start {start_as}"
        )
    return found


def _dumped(after: list[Dumped], offset: int, kind: str) -> Dumped:
    for each in after:
        if (each.offset, each.kind) == (offset, kind):
            return each
    raise PtxspliceError(
        f"the launch dump has no {kind} for argument offset {offset}",
        hint="d4r dumps only images that are arrays; write this plan yourself",
    )


def _layout(found: Dumped, filter: Filter) -> ImageFormat:
    if found.format not in _FORMATS:
        raise Unsupported(
            f"{found.file} has the array format {found.format}",
            hint=f"the formats with a meaning here are {', '.join(map(str, _FORMATS))}",
        )
    kind: Any = found.kind
    width, height, channels = found.shape
    sampler: dict[str, Any] = {"filter": filter, "normalized": True} if kind == "texture" else {}
    return ImageFormat(kind, width, height, channels, _FORMATS[found.format], **sampler)


def _filters(log: Path, capture: Capture) -> dict[int, Filter]:
    """Each handle's filter at the time of the launch: the driver gives handles out again."""
    text = read_text(log)
    launch = re.search(rf"launch\[0*{capture.number}\] {re.escape(capture.kernel)}\b", text)
    seen: dict[int, list[Filter]] = {}
    for mode, handle in _CREATED.findall(text, 0, launch.start() if launch else len(text)):
        seen.setdefault(int(handle, 16), []).append("linear" if mode == "1" else "point")
    # Where the log does not place the launch, only a handle that never changed is certain.
    return {handle: modes[-1] for handle, modes in seen.items() if launch or len(set(modes)) == 1}


def _left_by_earlier_launch(capture: Capture, surface: Dumped) -> Path | None:
    """The same surface, as the latest launch before this one left it."""
    handle = capture.handle(surface.offset)
    if not (handle and capture.root and capture.number):
        return None
    alike = [
        each
        for each in dumped_in(surface.file.parent)
        if (each.kind, each.shape, each.format) == ("surface", surface.shape, surface.format)
        and each.launch < capture.number
    ]
    folders = {launch_number(folder): folder for folder in launch_folders(capture.root)}
    for each in sorted(alike, key=lambda each: -each.launch):
        folder = folders.get(each.launch)
        if folder and read_capture(folder).handle(each.offset) == handle:
            return each.file
    return None
