"""Reading d4r's replay captures, made before a launch, and its launch dumps, made after one."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ptxsplice.source import PtxspliceError, Source, Span, limits, suggest
from ptxsplice.source.files import StrPath, read_bytes, read_text
from ptxsplice.toolchain.ptxas import line_span

_MANIFEST = "manifest.txt"
_WINDOWS_RESULTS = "gpu-output"
_FORMS = {
    "kernel": "NAME",
    "launch": "GX GY GZ BX BY BZ SHARED",
    "args": "BYTES",
    "alloc": "N 0xBASE SIZE",
    "pointer": "OFFSET N DELTA",
    "texture": "OFFSET",
    "surface": "OFFSET",
}
_NUMBER = re.compile(r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}")
_DUMPED = re.compile(
    r"launch-(?P<launch>\d+)-(?P<kernel>.+)-arg(?P<offset>\d+)-(?:"
    r"buffer-base0x(?P<base>[0-9a-fA-F]+)\+0x(?P<delta>[0-9a-fA-F]+)"
    r"|(?P<kind>texture|surface)-(?P<shape>\d+x\d+x\d+))-fmt(?P<format>-?\d+)\.bin"
)


class Allocation(NamedTuple):
    file: Path
    base: int  # its address when it was captured
    size: int


@dataclass
class Capture:
    """One launch. Offsets are bytes of the packed parameters."""

    folder: Path
    kernel: str = ""
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    shared: int = 0
    arguments: bytes | None = None
    allocations: dict[int, Allocation] = field(default_factory=dict)
    pointers: dict[int, tuple[int, int]] = field(default_factory=dict)  # allocation and delta
    images: dict[int, str] = field(default_factory=dict)  # texture or surface

    @property
    def number(self) -> int | None:
        """The launch's place in its run, which the folder's name gives."""
        return launch_number(self.folder)

    @property
    def root(self) -> Path | None:
        """The whole capture that it is a part of, with `replay`, `dump` and `run` in it."""
        parent = Path(os.path.abspath(self.folder)).parent
        return Path(os.path.normpath(self.folder / "../..")) if parent.name == "replay" else None

    def handle(self, offset: int) -> int:
        return int.from_bytes((self.arguments or b"")[offset : offset + 8], "little")

    @property
    def files(self) -> list[Path]:
        named = [self.folder / _MANIFEST, self.folder / "args.bin"]
        return named + [allocation.file for allocation in self.allocations.values()]


class Dumped(NamedTuple):
    """A file of a launch dump, as its name describes it."""

    file: Path
    launch: int
    kernel: str
    offset: int  # of the first argument that refers to it
    kind: str  # buffer, texture or surface
    base: int
    delta: int
    shape: tuple[int, ...]  # width, height and channels
    format: int  # a CUarray_format


def launch_number(folder: Path) -> int | None:
    named = re.match(r"replay-(\d+)-", folder.resolve().name)
    return int(named[1]) if named else None


def launch_folders(folder: StrPath) -> list[Path]:
    """The launches of a whole capture or of its `replay` folder, in order; none for one launch."""
    path = Path(folder)
    if (path / _MANIFEST).exists():
        return []
    inside = path / "replay" if (path / "replay").is_dir() else path
    found = [manifest.parent for manifest in inside.glob(f"*/{_MANIFEST}")]
    return sorted(found, key=lambda each: (launch_number(each) or 0, each.name))


def read_capture(folder: StrPath) -> Capture:
    """A capture, from its folder or its manifest. No text of the manifest becomes a path."""
    path = Path(folder)
    capture = Capture(path.parent if path.name == _MANIFEST else path)
    manifest = capture.folder / _MANIFEST
    if not manifest.is_file():
        inside = sorted(found.parent.name for found in capture.folder.glob(f"*/{_MANIFEST}"))
        raise PtxspliceError(
            f"{capture.folder} has no {_MANIFEST}",
            hint=suggest("", inside) if inside else "name the folder of one replay capture",
        )
    source = Source(read_text(manifest), str(manifest))
    uses: dict[int, Span] = {}
    for number, line in enumerate(source.text.split("\n"), 1):
        if line.strip():
            _read_line(capture, line.split(), line_span(source, number), uses)
    given = {
        "kernel": capture.kernel,
        "launch": capture.grid,
        "args": capture.arguments is not None,
    }
    if missing := [word for word, value in given.items() if not value]:
        form = f"{missing[0]} {_FORMS[missing[0]]}"
        raise PtxspliceError(f"{manifest} has no {missing[0]} line", hint=f"add `{form}`")
    for offset, span in uses.items():
        _check_use(capture, offset, span)
    return capture


def _read_line(capture: Capture, words: list[str], span: Span, uses: dict[int, Span]) -> None:
    word, *fields = words
    if word not in _FORMS:
        raise PtxspliceError(f"a manifest has no {word!r} lines", span, hint=suggest(word, _FORMS))
    numeric = word == "kernel" or all(map(_NUMBER.fullmatch, fields))
    if len(fields) != len(_FORMS[word].split()) or not numeric:
        raise PtxspliceError("this line is malformed", span, hint=f"write `{word} {_FORMS[word]}`")
    if word == "kernel":
        capture.kernel = fields[0]
        return
    first, *rest = numbers = [int(text, 16 if "x" in text.lower() else 10) for text in fields]
    if word == "launch":
        capture.grid, capture.block, capture.shared = tuple(numbers[:3]), tuple(rest[2:5]), rest[5]
    elif word == "args":
        capture.arguments = read_bytes(_sized(capture, "args.bin", first, span), limits.TEXT_BYTES)
    elif first in (capture.allocations if word == "alloc" else uses):
        raise PtxspliceError(f"{first} is given twice", span, hint="capture the launch again")
    elif word == "alloc":
        file = _sized(capture, f"alloc-{first}.bin", rest[1], span)
        capture.allocations[first] = Allocation(file, *rest)
    else:
        uses[first] = span
        if word == "pointer":
            capture.pointers[first] = rest[0], rest[1]
        else:
            capture.images[first] = word


def _sized(capture: Capture, name: str, size: int, span: Span) -> Path:
    file = capture.folder / name
    if not file.is_file() or file.stat().st_size != size:
        state = (
            f"has {file.stat().st_size:,} bytes, not {size:,}" if file.is_file() else "is missing"
        )
        raise PtxspliceError(f"{file} {state}", span, hint="capture the launch again")
    return file


def _check_use(capture: Capture, offset: int, span: Span) -> None:
    problem = None
    if offset + 8 > len(capture.arguments or b""):
        problem = f"offset {offset} is past the end of the parameters"
    elif offset in capture.pointers:
        number, delta = capture.pointers[offset]
        if number not in capture.allocations:
            problem = f"allocation {number} was not captured"
        elif delta > capture.allocations[number].size:
            problem = f"{delta:,} is past the end of allocation {number}"
    if problem:
        raise PtxspliceError(problem, span, hint="capture the launch again")


def dumped(file: Path) -> Dumped | None:
    """None for a file whose name is not that of a launch dump."""
    if not (match := _DUMPED.fullmatch(file.name)):
        return None
    return Dumped(
        file,
        launch=int(match["launch"]),
        kernel=match["kernel"],
        offset=int(match["offset"]),
        kind=match["kind"] or "buffer",
        base=int(match["base"] or "0", 16),
        delta=int(match["delta"] or "0", 16),
        shape=tuple(map(int, match["shape"].split("x"))) if match["shape"] else (),
        format=int(match["format"]),
    )


def dumped_in(folder: Path) -> list[Dumped]:
    return [found for file in sorted(folder.glob("*.bin")) if (found := dumped(file))]


def windows_results(capture: Capture, folder: Path) -> list[Dumped]:
    """What d4r on Windows leaves in `gpu-output`, given that folder or the one above it."""
    if folder.resolve().name != _WINDOWS_RESULTS:
        folder = folder / _WINDOWS_RESULTS
    results: dict[int, Dumped] = {}
    for offset, (number, delta) in sorted(capture.pointers.items()):
        file, base = folder / f"alloc-{number}.bin", capture.allocations[number].base
        if number not in results and file.is_file():
            launch = capture.number or 0
            results[number] = Dumped(
                file, launch, capture.kernel, offset, "buffer", base, delta, (), -1
            )
    return list(results.values())


def results_beside(capture: Capture) -> list[Dumped]:
    """The launch's results where d4r puts them by itself; none if they are not there."""
    files = dumped_in(capture.root / "dump") if capture.root else []
    own = [each for each in files if (each.launch, each.kernel) == (capture.number, capture.kernel)]
    return own or windows_results(capture, capture.folder)


def read_launch(
    folder: StrPath, kernel: str, launch: int | None = None, capture: Capture | None = None
) -> list[Dumped]:
    """The files of one launch of a kernel: that asked for, the only one, or the capture's."""
    if capture and (results := windows_results(capture, Path(folder))):
        return results
    everything = dumped_in(Path(folder))
    files = [found for found in everything if found.kernel == kernel]
    if not files:
        kernels = dict.fromkeys(found.kernel for found in everything)
        raise PtxspliceError(
            f"{folder} holds no launch dump of {kernel}", hint=suggest(kernel, kernels, most=4)
        )
    numbers = sorted({found.launch for found in files})
    if launch is None and capture:
        launch = capture.number
    if launch is None and len(numbers) == 1:
        launch = numbers[0]
    if launch not in numbers:
        raise PtxspliceError(
            f"{folder} holds launches {', '.join(map(str, numbers[:20]))} of {kernel}"
            + (f", but not {launch}" if launch is not None else ""),
            hint="choose one with --launch",
        )
    return [found for found in files if found.launch == launch]
