"""Reading text as people save it, and writing files whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ptxsplice.source import limits
from ptxsplice.source.errors import PtxspliceError

StrPath = str | os.PathLike[str]

_WRITTEN_BY_HAND = (".toml", ".py", ".cu", ".cuh", ".hip", ".cpp", ".c")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes) -> str:
    """Text with LF line ends, from UTF-8, UTF-16 or Latin-1, less any mark or trailing NULs."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) >= 8:
        if all(data[0:8:2]) and not any(data[1:8:2]):
            encoding = "utf-16-le"
        elif all(data[1:8:2]) and not any(data[0:8:2]):
            encoding = "utf-16-be"
    if encoding:
        text = (data + b"\0" * (len(data) % 2)).decode(encoding, errors="replace")
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("latin-1")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\0\x1a")


def read_bytes(path: StrPath, limit: limits.Limit) -> bytes:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            limit.check(size, os.fspath(path))
            data = file.read() if size else file.read(min(limit.value, 1 << 30) + 1)  # a pipe
    except OSError as error:
        if "\n" in os.fspath(path):
            hint = "ptxsplice.parse(text) makes a module of PTX text"
            raise PtxspliceError("text was given in place of a path", hint=hint) from None
        raise PtxspliceError(
            f"cannot read {path}: {error.strerror}", hint="check the path and its permissions"
        ) from None
    limit.check(len(data), os.fspath(path))
    return data


def read_text(path: StrPath) -> str:
    return decode(read_bytes(path, limits.TEXT_BYTES))


def protect_inputs(output: StrPath, inputs: Iterable[StrPath]) -> None:
    """Refuse an output path that is one of the inputs, under whatever name."""
    for path in inputs:
        with contextlib.suppress(OSError, ValueError):
            if os.path.samefile(output, path):
                raise PtxspliceError(
                    f"{output} is an input and is never overwritten", hint="choose another output"
                )


@contextlib.contextmanager
def whole_file(
    path: StrPath, inputs: Iterable[StrPath] = (), *, backup: bool = False
) -> Iterator[BinaryIO]:
    """Write to a temporary file that takes the path's name only once it is complete.

    `backup` is for files that people edit: one that is there and differs is kept as NAME.bak.
    Plans and source code are always kept so.
    """
    protect_inputs(path, inputs)
    if os.path.isdir(path):
        raise PtxspliceError(f"{path} is a folder", hint="name the file to write")
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{os.urandom(6).hex()}.partial"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device: never replaced
            # Through memory, since an archive seeks, and /dev/null only pretends to.
            yield (memory := io.BytesIO())
            Path(path).write_bytes(memory.getbuffer())
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb") as file:
            yield file
        is_edited = backup or target.suffix.lower() in _WRITTEN_BY_HAND
        if is_edited and target.is_file() and target.stat().st_size:
            _back_up(target, partial)
        os.replace(partial, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PtxspliceError(
            f"cannot write {path}: {error.strerror}",
            hint="check the folder, its permissions and its free space",
        ) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _back_up(old: Path, new: Path) -> None:
    """No backup replaces another, and none is made of what a backup already holds."""
    import filecmp
    import shutil

    filecmp.clear_cache()
    if filecmp.cmp(old, new, shallow=False):
        return
    for number in itertools.count():
        kept = old.with_name(f"{old.name}.bak{number or ''}")
        if not os.path.lexists(kept):
            shutil.copy2(old, kept)
        if kept.is_file() and filecmp.cmp(old, kept, shallow=False):
            print(f"note: the earlier {old.name} is kept as {kept}", file=sys.stderr)
            return


def write_text(
    path: StrPath, text: str, inputs: Iterable[StrPath] = (), *, backup: bool = False
) -> None:
    with whole_file(path, inputs, backup=backup) as file:
        file.write(text.encode(errors="backslashreplace"))  # a file's name may be in no encoding


def bundled(folder: str) -> Path:
    """Where `grammars`, `layers` or `oracles` lies: inside the wheel, else in the checkout."""
    package = Path(__file__).resolve().parent.parent
    packed = package / "_bundled" / folder
    return packed if packed.is_dir() else package.parent / folder


def cache_folder(name: str) -> Path | None:
    """A folder of the user's cache, or None where none can be made."""
    try:
        root = os.environ.get("PTXSPLICE_CACHE")
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = (Path(root) if root else Path(home) / "ptxsplice") / name
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder
