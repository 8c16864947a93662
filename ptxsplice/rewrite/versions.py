"""The `.version` of a spliced module: the original's, unless the new code needs a later one."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ptxsplice import ir
from ptxsplice.ir.model import Instruction, Module
from ptxsplice.ir.requirements import requirement
from ptxsplice.isa.targets import Version
from ptxsplice.source import Edit
from ptxsplice.syntax.scan import COMMENT

_VERSION = re.compile(rf"{COMMENT}|\.version\s+(?P<number>\d+\.\d+)")
# What a callee's text may have beside instructions. Where there is a ptxas, it reports any other.
_DIRECTIVES = {
    r"\.alias\b": (6, 3),
    r"\.noreturn\b": (6, 4),
    r"\.attribute\s*\(\s*\.unified\b": (8, 0),
    r"\.reg\s+\.b128\b": (8, 3),
    r'\.pragma\s+"used_bytes_mask': (8, 3),
    r"\.abi_preserve": (9, 0),
}


def needed(instructions: Iterable[Instruction], text: str) -> Version:
    """The least version for some new instructions, and for the directives in new text."""
    found = [pattern for pattern in _DIRECTIVES if re.search(pattern, text)]
    code = re.sub(COMMENT, "", text) if found else ""
    versions = [_DIRECTIVES[pattern] for pattern in found if re.search(pattern, code)]
    return max([(1, 0), *versions, *(requirement(each).version for each in instructions)])


def raised(module: Module, version: Version) -> Module:
    """The module with at least this version."""
    if version <= module.version:
        return module
    stated = next(m for m in _VERSION.finditer(module.text, 0, module.header_end) if m["number"])
    edit = Edit(*stated.span("number"), ".".join(map(str, version)))
    return ir.parse(module.source.patched([edit]), module.source.name)
