"""Finds and runs the clang of the `ziglang` wheel, which generates code for AMD and for PTX."""

from __future__ import annotations

import functools
import importlib.util
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ptxsplice.source import PtxspliceError, Source, Span, Unsupported
from ptxsplice.source.files import read_text
from ptxsplice.toolchain.ptxas import line_span

INSTALL = "pip install 'ptxsplice[hip]'"
_ERROR = re.compile(r"^(?:(.+?):(\d+):\d+: )?(?:fatal )?error: (.*)", re.MULTILINE)
_MORE_ERRORS = 3


class CompileError(PtxspliceError):
    """What clang refused. `first` is its own first message, and `span` where that points."""

    kind = "clang"
    first = ""
    span: Span | None = None


@functools.cache
def _program() -> Path | None:
    found = importlib.util.find_spec("ziglang")
    program = found and found.origin and shutil.which("zig", path=Path(found.origin).parent)
    return Path(program) if program else None


def available() -> bool:
    return _program() is not None


def program() -> Path:
    if (found := _program()) is None:
        raise Unsupported(
            "compiling HIP needs the `hip` extra, which is not installed", hint=INSTALL
        )
    return found


@functools.cache
def version() -> str:
    return run(["clang", "--version"]).decode().partition("\n")[0]


def include_folder() -> Path:
    """The compiler's own headers, such as stdint.h."""
    return program().parent / "lib" / "include"


def run(arguments: Sequence[str | Path], given: bytes = b"") -> bytes:
    """What a tool such as `clang` or `ld.lld` writes to its standard output."""
    done = subprocess.run([program(), *arguments], input=given, capture_output=True, check=False)
    if done.returncode:
        raise _refusal(done.stderr.decode(errors="replace"))
    return done.stdout


def place(file: str, line: int) -> Span | None:
    return line_span(Source(read_text(file), file), line) if Path(file).is_file() else None


def _refusal(log: str) -> CompileError:
    (file, line, first), *others = _ERROR.findall(log) or [("", "", log.strip()[-1000:])]
    span = place(file, int(line)) if file else None
    message = f"clang refuses {'this' if span else 'the source'}: {first}"
    for other_file, other_line, text in others[:_MORE_ERRORS]:
        message += f"\n  also {other_file}:{other_line}: {text}"
    error = CompileError(message, span, hint="correct the HIP source")
    error.first, error.span = first, span
    return error
