"""The files that a CUDA source may include, as far as its text tells without a compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ptxsplice.source.files import read_text

_STRING = r'"(?:\\.|[^"\\\n])*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING}|'(?:\\.|[^'\\\n])+')|//[^\n]*|/\*.*?\*/", re.DOTALL)
_NAME = r'"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>'
_HASH = r"^[ \t\f\v]*(?:#|%:)[ \t]*"
_INCLUDE = re.compile(
    rf"(?:{_HASH}include(?:_next)?\b|\b__has_include(?:_next)?[ \t]*\()[ \t]*(?:{_NAME})?",
    re.MULTILINE,
)
_DEFINE = re.compile(rf"{_HASH}define\b.*", re.MULTILINE)


class Includes(NamedTuple):
    files: dict[str, Path]  # by their names from the source's folder; a few may never be read
    complete: bool  # no name comes from a macro, so the compiler can have read no other file


def scan(source: Path, generated: Collection[str] = ()) -> Includes:
    """Every file that an `#include` or `__has_include` can name, whichever branches are taken.

    A name counts both beside the file that has it and beside the source, so that a new file which
    hides an old one is noticed too. `generated` are headers that are not read from disk.
    """
    root, complete = source.parent, True
    files: dict[str, Path] = {}
    pending, seen = [source], {os.path.realpath(source)}
    for including in pending:
        code = _without_comments(read_text(including))
        written = [match["quoted"] or match["angled"] for match in _INCLUDE.finditer(code)]
        complete &= all(written)
        for definition in _DEFINE.findall(code):
            written += (quoted or angled for quoted, angled in re.findall(_NAME, definition))
        for name in filter(None, written):
            for folder in (including.parent, root):
                path = folder / name
                if (name in generated and folder == root) or not os.path.isfile(path):
                    continue
                files.setdefault(name_from(root, path), path)
                if (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    pending.append(path)
    return Includes(files, complete)


def name_from(folder: Path, path: Path) -> str:
    """A name that stays the same when the folder moves with its files."""
    tidy = os.path.normpath(path)  # which is another file if a link precedes a `..`
    place = tidy if os.path.realpath(tidy) == os.path.realpath(path) else os.path.realpath(path)
    return Path(os.path.relpath(place, folder)).as_posix()


def _without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text.replace("\\\n", ""))
