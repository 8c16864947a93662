"""What the words of a site mean: their registers, types and places in a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from ptxsplice.isa.fragments import Fragment, fragment
from ptxsplice.isa.matrix import matrix_op
from ptxsplice.isa.types import TYPES
from ptxsplice.source import Unsupported

WARP = 32
MOST_LINES = 512  # of PTX kept with a site


class Tile(NamedTuple):
    """One instruction's fragment, and the element of the whole matrix at which it starts."""

    opcode: str
    row: int
    column: int

    def fragment(self, operand: str) -> Fragment:
        op = matrix_op(self.opcode)
        if op is None:
            raise Unsupported(
                f"{self.opcode} is not a matrix instruction that this release knows",
                hint="upgrade ptxsplice, or record the dump again",
            )
        return fragment(op, operand)


class Written(NamedTuple):
    """The line of the user's source that some PTX came from."""

    ptx_line: int  # the first of the site's lines that it holds for
    file: str
    line: int
    text: str  # empty if the file was not there


@dataclass(frozen=True)
class Layout:
    """Every field may be empty: a bare array says nothing about itself."""

    types: tuple[str, ...] = ()  # of each word's elements; a single one stands for all
    registers: tuple[str, ...] = ()  # the name of each word's register
    operand: str = ""  # a, b, c or d
    tiles: tuple[Tile, ...] = ()  # in the order of their words
    lines: tuple[tuple[int, str], ...] = ()  # the PTX behind the site: line number and text
    sources: tuple[Written, ...] = ()  # in the order of the PTX

    @classmethod
    def of_tiles(cls, operand: str, tiles: Sequence[Tile]) -> Layout:
        types = []
        for tile in tiles:
            held = tile.fragment(operand)
            padded = held.bits != TYPES[held.type].bits
            types += ["u8" if padded else held.type] * words_of(held)
        return cls(tuple(types[:1] if len(set(types)) == 1 else types), (), operand, tuple(tiles))

    @property
    def type(self) -> str | None:
        """The type of every element, if they share one and it is known."""
        return self.types[0] if len(set(self.types)) == 1 and self.types[0] else None

    @property
    def words(self) -> int:
        """How many words of each lane the layout describes."""
        if self.tiles:
            return sum(words_of(tile.fragment(self.operand)) for tile in self.tiles)
        return len(self.registers)

    def writer_of(self, word: int) -> int | None:
        """The line of the mma that leaves an accumulator, if just one tile has its register."""
        name = self.registers[word] if self.registers and self.operand == "d" else None
        if name is None or self.registers.count(name) > (2 if self.type == "f64" else 1):
            return None
        results = ((line, text.partition("}")[0].partition("{")[2]) for line, text in self.lines)
        lines = [line for line, held in results if name in held.replace(",", " ").split()]
        return lines[-1] if lines and len(self.lines) < MOST_LINES else None

    def source_of(self, ptx_line: int | None) -> Written | None:
        """That of one of the site's lines, or by default of its first."""
        earlier = [each for each in self.sources if each.ptx_line <= (ptx_line or 0)]
        return earlier[-1] if earlier else next(iter(self.sources), None)

    def runs(self, words: int) -> list[tuple[slice, str]]:
        """The stretches of words that share a type, which is "" where it is unknown."""
        types = self.types if len(self.types) > 1 else (self.type or "",) * words
        runs, start = [], 0
        for name, group in groupby(types):
            stop = start + len(list(group))
            runs.append((slice(start, stop), name))
            start = stop
        return runs


def words_of(held: Fragment) -> int:
    """32-bit words per lane."""
    return held.registers * max(1, held.bits // 32)
