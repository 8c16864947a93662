"""From an instruction to the line of the user's file that it was compiled from.

`.file` numbers the files, and a `.loc` holds until the next one. nvcc writes where a function was
inlined as `inlined_at`, which names an earlier `.loc`; Triton writes it in the comment after it.
"""

from __future__ import annotations

import functools
import os
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ptxsplice.ir.model import Function, Instruction, Module
from ptxsplice.source import PtxspliceError, Source, Span
from ptxsplice.source.files import read_text
from ptxsplice.syntax import scan

_NUMBER = re.compile(r"(?<![\w$%.+])(?:0[xX][\da-fA-F]+|\d+)(?![\w$])")
_CALLERS_IN_COMMENT = re.compile(r"[ \t]*//[^\n@]*(@\[[^\n]*)")
_CALLER = re.compile(r"@\[ (.+?):(\d+)(?::(\d+))?(?= [@\]])")
_ASSEMBLY_EDGE = re.compile(r"// (begin|end) inline asm")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)")
_RANGE = re.compile(r"(.+?):(\d{1,9})(?::\d{1,9})?(?: *(?:\.\.|-) *(?:\1:)?(\d{1,9}))?")
_COMPILER_FILE = re.compile(
    r"(^|/)triton/(language|experimental)/|/(cuda[^/]*|cu\d+|targets/[^/]+)/(bin/\.\./)?include/"
    r"|^/usr/(lib|include)/|(^|/)(crt|cooperative_groups|cccl)/"
    r"|(^|/)(sm_\d+_\w+|cuda_\w+|device_\w*functions|mma)\.h(pp)?$"
)
_LIBRARY_FILE = re.compile(
    r"/(site|dist)-packages/|(^|/)(cutlass|cute|cub|thrust)/.*\.(h|hpp|cuh)$"
)


@dataclass(frozen=True)
class SourceLine:
    """A line of a file that a kernel was compiled from."""

    file: str  # as `.file` gives it
    line: int
    column: int = field(default=0, compare=False)
    folder: str = field(default="", compare=False, repr=False)  # of the module

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def text(self) -> str | None:
        """The line itself, stripped, if the file is there."""
        path = _found(self.file, self.folder)
        lines = _lines_of(path, path.stat().st_mtime_ns) if path else []
        if self.line > len(lines):
            return None
        return "".join(c if c.isprintable() else " " for c in lines[self.line - 1]).strip()[:200]

    def shown(self) -> str:
        """`kernel.py:17: acc += tl.dot(a, b)`, or the place alone where the file is not there."""
        return f"{self}: {text}" if (text := self.text) else str(self)

    def to_json(self) -> dict[str, str | int]:
        return {"file": self.file, "line": self.line}


Inlining = tuple[SourceLine, ...]  # a line, then the call that it was inlined at, and so on


class SourceRange(NamedTuple):
    """`kernel.py:20..31` or `kernel.py:20`. The name may be any tail of the file's path.

    A column, as in a compiler's `kernel.py:20:5`, is ignored.
    """

    file: str
    first: int
    last: int

    @classmethod
    def parse(cls, text: str) -> SourceRange | None:
        """None for text of another form."""
        match = _RANGE.fullmatch(text.strip())
        return cls(match[1], int(match[2]), int(match[3] or match[2])) if match else None

    def __str__(self) -> str:
        return f"{self.file}:{self.first}" + (f"..{self.last}" if self.last != self.first else "")

    def names(self, file: str) -> bool:
        given, known = (Path(name.replace("\\", "/")).parts for name in (self.file, file))
        shorter = min(len(given), len(known))
        return shorter > 0 and given[-shorter:] == known[-shorter:]

    def covers(self, frames: Inlining) -> bool:
        """Whether code lies on these lines, or was inlined by a call on them."""
        return any(
            self.first <= each.line <= self.last and self.names(each.file) for each in frames
        )


def inlining(instruction: Instruction) -> Inlining:
    """Where an instruction was written, then each call through which it was inlined."""
    scope = instruction.scope
    while scope.parent:
        scope = scope.parent
    return _frames_at(Span(instruction.source, scope.start, scope.end), instruction.start)


def source_line(instruction: Instruction) -> SourceLine | None:
    """An instruction's place in the user's own file; None if the module does not say."""
    return own_line(inlining(instruction))


def inlining_at(module: Module, line: int) -> Inlining:
    """`inlining` of the code on a line of the PTX."""
    start, end = module.source.line_start(line), module.source.line_start(line + 1)
    for function in module.functions.values():
        if (body := function.body_span) and body.start < end and start < body.end:
            return _frames_at(body, end - 1)
    return ()


def source_line_at(module: Module, line: int) -> SourceLine | None:
    """`source_line` of the code on a line of the PTX."""
    return own_line(inlining_at(module, line))


def instructions_on(function: Function, lines: SourceRange) -> list[Instruction]:
    """All of a function's code from some lines of source. That there is none is an error."""
    instructions = function.body.instructions
    if found := [each for each in instructions if lines.covers(inlining(each))]:
        files = {f.file for each in found for f in inlining(each) if lines.covers((f,))}
        if len(files) > 1:
            hint = f"give more of the path: {', '.join(sorted(files))}"
            raise PtxspliceError(f"{lines.file} names several files", hint=hint)
        return found
    frames = {frame for each in instructions for frame in inlining(each)}
    if lines.first > lines.last:
        hint = f"name its start first: {lines._replace(first=lines.last, last=lines.first)}"
    elif own := [frame.line for frame in frames if lines.names(frame.file)]:
        nearest = min(own, key=lambda line: abs(line - lines.first))
        hint = f"it has code from lines {min(own)}..{max(own)}; the nearest is {nearest}"
    elif frames:
        hint = f"its files are {', '.join(sorted({frame.file for frame in frames})[:8])}"
    else:
        hint = "it has no line information: compile with -lineinfo, or name lines of PTX, as L120"
    raise PtxspliceError(f"no code of {function.name} comes from {lines}", hint=hint)


def own_line(frames: Inlining) -> SourceLine | None:
    """The innermost frame in a file of the user's; failing any, of a library such as CUTLASS."""

    def distance(frame: SourceLine) -> int:
        path = frame.file.replace("\\", "/")
        if _COMPILER_FILE.search(path):
            return 3
        if _LIBRARY_FILE.search(path):
            return 2
        # A bare name that is nowhere to be found may be any header.
        known = frame.file == frames[-1].file or "/" in path or _found(frame.file, frame.folder)
        return 0 if known else 1

    return min(frames, key=distance, default=None)


class _Tables(NamedTuple):
    files: dict[int, str]
    bodies: dict[int, tuple[list[int], list[Inlining]]]  # by start: each `.loc`'s offset and frames


_TABLES: WeakKeyDictionary[Source, _Tables] = WeakKeyDictionary()


def _frames_at(body: Span, offset: int) -> Inlining:
    if body.source not in _TABLES:
        _TABLES[body.source] = _Tables(source_files(body.source), {})
    files, bodies = _TABLES[body.source]
    if body.start not in bodies:
        bodies[body.start] = _read_locs(body, files) if files else ([], [])
    offsets, frames = bodies[body.start]
    place = bisect_right(offsets, offset)
    return frames[place - 1] if place else ()


def source_files(source: Source) -> dict[int, str]:
    """The files that a module's `.file` directives name, by number."""
    files = {}
    for item in scan.items(source) if ".file" in source.text else ():
        if source.text.startswith(".file", item.start):
            text = source.text[item.start : item.end]
            number = _NUMBER.search(text)
            parts = [_unquoted(part) for part in re.findall(scan.STRING, text)]
            if number and parts:
                files[_value(number[0])] = os.path.join(*parts)
    return files


def _read_locs(body: Span, files: dict[int, str]) -> tuple[list[int], list[Inlining]]:
    text, folder = body.source.text, os.path.dirname(body.source.name)
    by_name = {os.path.basename(path): path for path in reversed(files.values())}
    latest: dict[tuple[int, ...], Inlining] = {}
    offsets, found = [], []
    edges = list(_ASSEMBLY_EDGE.finditer(text, body.start, body.end))

    def counts_assembly(file: int, offset: int) -> bool:
        """LLVM adds one for each line of an inline `asm`, as if that stood in the Python file."""
        place = bisect_right(edges, offset, key=re.Match.start)
        return place > 0 and edges[place - 1][1] == "begin" and files.get(file, "").endswith(".py")

    def frame(file: int, line: int, column: int) -> Inlining:
        # Line 0 is a compiler's word for code that belongs to no one line.
        return (SourceLine(files[file], line, column, folder),) if line and file in files else ()

    for match in scan.STATEMENT.finditer(text, body.start, body.end):
        if match.lastindex != scan.LOC or not re.match(r"\.loc\b", match[scan.LOC]):
            continue
        numbers = tuple(map(_value, _NUMBER.findall(re.sub(scan.COMMENT, " ", match[scan.LOC]))))
        if len(numbers) < 3 or counts_assembly(numbers[0], match.start(scan.LOC)):
            continue
        frames = frame(*numbers[:3])
        if len(numbers) >= 6:
            frames += latest.get(numbers[-3:]) or frame(*numbers[-3:])
        elif comment := _CALLERS_IN_COMMENT.match(text, match.end()):
            frames += tuple(
                SourceLine(by_name.get(name, name), int(line), int(column or 0), folder)
                for name, line, column in _CALLER.findall(comment[1])
                if int(line)
            )
        latest[numbers[:3]] = frames
        offsets.append(match.start(scan.LOC))
        found.append(frames)
    return offsets, found


def _value(number: str) -> int:
    return int(number, 16 if number[:2].lower() == "0x" else 10)


def _unquoted(literal: str) -> str:
    """Compilers write a path's bytes beyond ASCII in octal."""

    def byte(match: re.Match[bytes]) -> bytes:
        if match[1][:1] in b"01234567":
            return bytes([int(match[1], 8) & 0xFF])
        return match[1] if match[1] in b'\\"' else match[0]

    return _ESCAPE.sub(byte, literal[1:-1].encode()).decode(errors="replace")


def _found(file: str, folder: str) -> Path | None:
    """The file as named, or beside the module, where one compiled elsewhere is usually put."""
    path = Path(file.replace("\\", "/"))
    for candidate in (Path(folder, path), path, Path(folder, path.name)):
        if os.path.isfile(candidate):
            return candidate
    return None


@functools.lru_cache(maxsize=32)
def _lines_of(path: Path, modified: int) -> list[str]:
    try:
        return read_text(path).split("\n")
    except PtxspliceError:
        return []
