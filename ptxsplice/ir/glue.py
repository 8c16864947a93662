"""Small pieces of PTX that every rewrite needs: fresh names, word-sized copies, thread indices."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ptxsplice.ir.model import Module
from ptxsplice.isa.types import TYPES
from ptxsplice.source import PtxspliceError

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_$]*|[_$][A-Za-z0-9_$]+")


def fresh_stem(module: Module, wanted: str = "psx") -> str:
    """A word that occurs nowhere in the module, so that no name which contains it can clash."""
    stem, number = wanted, 0
    while stem in module.text:
        number += 1
        stem = f"{wanted}{number}x"
    return stem


def identifier(name: str) -> str:
    """A user's name for a function, once it is known to be nothing but a name."""
    if not _IDENTIFIER.fullmatch(name):
        raise PtxspliceError(
            f"{name!r} cannot name a function",
            hint="use letters, digits and _, and begin with a letter",
        )
    return name


def word_type(type_: str) -> str:
    """The type in which a register travels: predicates and short integers are widened."""
    return f"b{max(32, TYPES[type_].bits)}"


class Glue:
    """Statements for one new scope, and the temporaries that they use."""

    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.declarations: list[str] = []
        self.statements: list[str] = []
        self._counts: dict[str, int] = {}

    def temporary(self, type_: str) -> str:
        number = self._counts.get(type_, 0)
        self._counts[type_] = number + 1
        return f"%{self.stem}_{type_}_{number}"

    def add(self, *statements: str) -> None:
        self.statements += statements

    def computed(self, opcode: str, type_: str, *sources: object) -> str:
        """A new temporary that holds the result of one instruction."""
        result = self.temporary(type_)
        self.add(f"{opcode} {', '.join(map(str, (result, *sources)))};")
        return result

    def widened(self, register: str, type_: str) -> str:
        """A register's bits in a register of its `word_type`."""
        bits = TYPES[type_].bits
        if type_ == "pred":
            return self.computed("selp.b32", "b32", 1, 0, register)
        if bits == 16:  # through .b16: cvt would take an .f16 register for a number
            register = self.computed("mov.b16", "b16", register)
        if bits < 32:
            return self.computed(f"cvt.u32.u{bits}", "b32", register)
        return self.computed(f"mov.b{bits}", f"b{bits}", register) if "." in register else register

    def narrow(self, register: str, type_: str, word: str, guard: str = "") -> None:
        """The reverse of `widened`."""
        bits = TYPES[type_].bits
        if type_ == "pred":
            self.add(f"{guard}setp.ne.b32 {register}, {word}, 0;")
        elif bits == 8:
            self.add(f"{guard}cvt.u8.u32 {register}, {word};")
        else:
            source = self.computed("cvt.u16.u32", "b16", word) if bits == 16 else word
            self.add(f"{guard}mov.b{bits} {register}, {source};")

    def special(self, name: str) -> str:
        """A special register, through `mov`: ptxas takes most of them nowhere else."""
        return self.computed("mov.u32", "b32", name)

    def thread_index(self) -> str:
        """The thread's flat index in its block, x fastest."""
        index = self.special("%tid.z")
        for axis in "yx":
            size, own = self.special(f"%ntid.{axis}"), self.special(f"%tid.{axis}")
            index = self.computed("mad.lo.u32", "b32", index, size, own)
        return index

    def head(self) -> list[str]:
        """The declarations, temporaries first."""
        counts = self._counts.items()
        return [*(f".reg .{t} %{self.stem}_{t}_<{n}>;" for t, n in counts), *self.declarations]

    def scope(self) -> str:
        return "{\n" + indented([*self.head(), *self.statements]) + "\t}"


def indented(lines: Iterable[str]) -> str:
    return "".join(f"\t{line}\n" for line in lines)
