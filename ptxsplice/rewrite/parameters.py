"""Where the `.param` variables of a call live once the call is inlined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptxsplice.ir.glue import Glue
from ptxsplice.ir.model import Address, Immediate, Instruction, Register, Special, Variable, leaves
from ptxsplice.ir.printer import guard_text, show
from ptxsplice.rewrite.context import in_space


class _Piece(NamedTuple):
    """One item that a load or store moves."""

    offset: int
    size: int
    value: object


class Parameter:
    """Registers, one for each word that is stored; a local array if it is used in any other way."""

    def __init__(self, name: str, variable: Variable, users: Sequence[Instruction]) -> None:
        self.name, self._variable = name, variable
        self._words = _words(users)

    def declarations(self) -> list[str]:
        if self._words is None:
            variable = self._variable
            return [f".local .align {variable.align} .b8 {self.name}[{variable.size}];"]
        return [f".reg .b{8 * size} {self.name}_{start};" for start, size in self._words.items()]

    def access(self, instruction: Instruction, stem: str) -> str:
        """The text in place of an instruction that names it, at either end of the call."""
        if self._words is None:
            return in_local_memory(instruction, self.name)
        glue, guard, type_ = Glue(stem), guard_text(instruction), instruction.operation.type
        for offset, size, value in _pieces(instruction):
            start = next(s for s, n in self._words.items() if s <= offset < s + n)
            word, bits = f"{self.name}_{start}", 8 * self._words[start]
            if isinstance(value, Immediate):
                kind = type_ if type_.floating else f"b{bits}"
                glue.add(f"{guard}mov.{kind} {word}, {show(value)};")
            elif isinstance(value, Register) and instruction.operation.stores:
                glue.add(f"{guard}mov.b{bits} {word}, {value.name};")
            elif isinstance(value, Register):
                if offset > start:
                    word = glue.computed(f"shr.b{bits}", f"b{bits}", word, 8 * (offset - start))
                if not bits == 8 * size == value.bits:
                    sign, wide = "s" if type_.signed else "u", max(value.bits, 16)
                    word = glue.computed(f"cvt.{sign}{wide}.{sign}{8 * size}", f"b{wide}", word)
                copy = "cvt.u8.u8" if value.bits == 8 else f"mov.b{value.bits}"
                glue.add(f"{guard}{copy} {value.name}, {word};")
        return glue.scope() if glue.head() else "\n\t".join(glue.statements)


def in_local_memory(instruction: Instruction, name: str | None = None) -> str:
    """A device function's parameter whose address is taken lies in local memory."""

    def rename(named: object) -> str:
        is_parameter = isinstance(named, Variable) and named.space == "param"
        return name if name and is_parameter else getattr(named, "name", "")

    text = show(instruction, rename)
    if "param" not in instruction.operation.spaces:
        return text
    return text.replace(instruction.opcode.text, in_space(instruction, "local"), 1)


def _words(users: Sequence[Instruction]) -> dict[int, int] | None:
    """Each word's size by its offset, if all stores are whole words and no load spans two."""
    if not all(_is_direct(each) for each in users):
        return None
    words: dict[int, int] = {}
    for each in sorted(users, key=lambda each: not each.operation.stores):
        for offset, size, value in _pieces(each):
            touched = [(s, n) for s, n in words.items() if s < offset + size and offset < s + n]
            if each.operation.stores:
                whole = isinstance(value, Immediate) or getattr(value, "bits", 0) == 8 * size
                if size not in (4, 8) or not whole or touched not in ([], [(offset, size)]):
                    return None
                words[offset] = size
            elif len(touched) != 1 or not touched[0][0] <= offset <= sum(touched[0]) - size:
                return None
    return words


def _is_direct(instruction: Instruction) -> bool:
    operation = instruction.operation
    if operation.name not in ("ld", "st") or operation.space != "param":
        return False
    return not any(isinstance(x, Special) for x in leaves(instruction.operands))


def _pieces(instruction: Instruction) -> Iterator[_Piece]:
    first, second = instruction.operands[:2]
    address, data = (first, second) if instruction.operation.stores else (second, first)
    assert isinstance(address, Address)
    size = instruction.operation.type.bits // 8
    for number, value in enumerate(leaves((data,))):
        yield _Piece(address.offset + number * size, size, value)
