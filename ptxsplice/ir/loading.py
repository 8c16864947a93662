"""From files, as people and tools save them, to modules."""

from __future__ import annotations

import itertools
import os
import re
import warnings

from ptxsplice.ir.model import Module
from ptxsplice.ir.modules import index
from ptxsplice.isa.targets import LATEST
from ptxsplice.source import PtxspliceError, PtxspliceWarning, Source, limits
from ptxsplice.source.files import StrPath, decode, read_bytes
from ptxsplice.syntax.scan import COMMENT, STRING

_BINARY_MAGIC = (b"\x7fELF", b"MZ\x90\x00", b"MZx\x00", b"\x50\xed\x55\xba", b"!<arch>")
_BANNER_START = re.compile(r"\s*(?:Fatbin \w+ code:|member [^\n]*:)\n")
_BANNER = re.compile(
    r"^(?:member [^\n]*:$|Fatbin \w+ code:\n=+(?:\n[A-Za-z][^\n;{}]*$)*)", re.MULTILINE
)


def parse(text: str, name: str = "<ptx>") -> Module:
    """A module from its text. Bodies are parsed when they are first used."""
    return _only(_modules(text.replace("\r\n", "\n") if "\r" in text else text, name), name)


def load(path: StrPath) -> Module:
    """The module in a file."""
    module = _only(load_all(path), os.fspath(path))
    warn_if_too_new(module)
    return module


def warn_if_too_new(module: Module) -> None:
    if newer := too_new(module):
        warnings.warn(newer, PtxspliceWarning, stacklevel=1)


def too_new(module: Module) -> str | None:
    """A warning, if the module's `.version` is later than the instruction table's."""
    if module.version <= LATEST:
        return None
    given, known = ("{}.{}".format(*version) for version in (module.version, LATEST))
    return (
        f"{module.source.name} is PTX {given}, and ptxsplice knows PTX through {known}: it refuses "
        "new instructions and modifiers, but cannot tell if an old one has a new meaning"
    )


def load_all(path: StrPath) -> list[Module]:
    """The modules in a file: several only where it is the output of `cuobjdump -ptx`."""
    data = read_bytes(path, limits.TEXT_BYTES)
    if data.startswith(_BINARY_MAGIC):
        raise PtxspliceError(
            f"{path}:1:1: this is a binary, not PTX text",
            hint=f"write out its PTX first: ptxsplice extract {path} -o DIR",
        )
    text = decode(data)
    del data
    return _modules(text, os.fspath(path))


def _only(modules: list[Module], name: str) -> Module:
    if len(modules) > 1:
        raise PtxspliceError(
            f"{name} holds {len(modules)} modules",
            hint="`ptxsplice extract BINARY -o DIR` writes each to a file of its own",
        )
    return modules[0]


def _modules(text: str, name: str) -> list[Module]:
    if not text.isascii():  # ptxas refuses such characters even in comments and strings
        text = re.sub(
            f"{COMMENT}|{STRING}",
            lambda match: match[0].encode("ascii", "replace").decode(),
            text.removeprefix("\ufeff"),
        )
    if not _BANNER_START.match(text):
        return [index(Source(text, name))]
    # Each module keeps its line numbers: all that stands before it becomes empty lines.
    ends = [match.span() for match in _BANNER.finditer(text)] + [(len(text), len(text))]
    parts = [
        "\n" * text.count("\n", 0, start) + text[start:end].replace("\0", "")
        for (_, start), (end, _) in itertools.pairwise(ends)
        if text[start:end].strip()
    ]
    return [index(Source(part, name)) for part in parts or [""]]
