"""Writes one function of LLVM assembly, in which Python's operators stand for instructions."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_FLOATS = ("float", "double")
_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}
_ORDERS = {"<": "lt", ">": "gt", "==": "eq", "!=": "ne"}


class Kind(NamedTuple):
    """The type of a vector, or with one item of a scalar."""

    item: str
    length: int = 1

    def __str__(self) -> str:
        return self.item if self.length == 1 else f"<{self.length} x {self.item}>"

    @property
    def size(self) -> int:
        return _BYTES[self.item] * self.length


@dataclass(frozen=True, eq=False)
class Term:
    """A value that the function computes. Integers are signed, except to `>>`."""

    routine: Routine
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def __add__(self, other: Term | float) -> Term:
        return self.binary("fadd" if self._floating else "add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.binary("fsub" if self._floating else "sub", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.binary("fmul" if self._floating else "mul", other)

    def __and__(self, other: Term | int) -> Term:
        return self.binary("and", other)

    def __or__(self, other: Term | int) -> Term:
        return self.binary("or", other)

    def __lshift__(self, other: Term | int) -> Term:
        return self.binary("shl", other)

    def __rshift__(self, other: Term | int) -> Term:
        return self.binary("lshr", other)

    def __xor__(self, other: Term | int) -> Term:
        return self.binary("xor", other)

    def binary(self, opcode: str, other: Term | float) -> Term:
        return self.routine.emit(self.kind, f"{opcode} {self}, {self.like(other).name}")

    def intrinsic(self, name: str, *others: Term, result: Kind | None = None) -> Term:
        """Call one such as `fma`, which has this term's kind unless another is given."""
        item = {"float": "f32", "double": "f64"}.get(self.kind.item, self.kind.item)
        function, arguments = f"@llvm.{name}.v{self.kind.length}{item}", (self, *others)
        result, kinds = result or self.kind, ", ".join(str(each.kind) for each in arguments)
        self.routine.declarations.add(f"declare {result} {function}({kinds})\n")
        return self.routine.emit(result, f"call {result} {function}({_listed(arguments)})")

    def like(self, number: Term | float) -> Term:
        """A constant of this term's kind."""
        return number if isinstance(number, Term) else self.routine.constant(self.kind, number)

    def test(self, order: str, other: Term | float) -> Term:
        """Compare by `<`, `>`, `==` or `!=`."""
        word = _ORDERS[order]
        how = f"fcmp o{word}" if self._floating else f"icmp {'s' * (order in '<>')}{word}"
        return self.compare(how, other)

    def compare(self, how: str, other: Term | float) -> Term:
        """By LLVM's own words, such as `icmp ult`."""
        kind = Kind("i1", self.kind.length)
        return self.routine.emit(kind, f"{how} {self}, {self.like(other).name}")

    def select(self, chosen: Term, other: Term | float) -> Term:
        return self.routine.emit(chosen.kind, f"select {self}, {chosen}, {chosen.like(other)}")

    def maximum(self, other: Term | float) -> Term:
        return self.test(">", other).select(self, other)

    def minimum(self, other: Term | float) -> Term:
        return self.test("<", other).select(self, other)

    def viewed(self, item: str) -> Term:
        """The same bits as items of another type."""
        kind = Kind(item, self.kind.size // _BYTES[item])
        return self.routine.emit(kind, f"bitcast {self} to {kind}")

    def cast(self, how: str, item: str) -> Term:
        """Convert by an instruction such as `fptosi`. A result out of range is some number."""
        kind = Kind(item, self.kind.length)
        converted = self.routine.emit(kind, f"{how} {self} to {kind}")
        return (
            self.routine.emit(kind, f"freeze {converted}") if how.startswith("fpto") else converted
        )

    def shuffled(self, other: Term, places: Sequence[int]) -> Term:
        """Items of this vector and the other, numbered as if they stood side by side."""
        mask = ", ".join(f"i32 {place}" for place in places)
        text = f"shufflevector {self}, {other}, <{len(places)} x i32> <{mask}>"
        return self.routine.emit(Kind(self.kind.item, len(places)), text)

    def repeated(self, count: int) -> Term:
        """A scalar in every item of a vector."""
        kind = Kind(self.kind.item, count)
        first = self.routine.emit(kind, f"insertelement {kind} undef, {self}, i32 0")
        return first.shuffled(first, [0] * count)

    def any(self) -> Term:
        """Whether a vector of truths has a true one."""
        word = Kind(f"i{self.kind.length}")
        return self.routine.emit(word, f"bitcast {self} to {word}").test("!=", 0)

    def load(self, kind: Kind, offset: Term | int = 0) -> Term:
        """From this address, plus some bytes."""
        return self.routine.emit(kind, f"load {kind}, {self._pointer(kind, offset)}, align 1")

    def store(self, value: Term, offset: Term | int = 0) -> None:
        self.routine.lines.append(f"store {value}, {self._pointer(value.kind, offset)}, align 1")

    def call(self, *arguments: Term) -> Term:
        """The routine at this address."""
        kind = Kind("i64 (i8*, i8*)*")
        function = self.routine.emit(kind, f"bitcast {self} to {kind}")
        return self.routine.emit(INDEX, f"call i64 {function.name}({_listed(arguments)})")

    def at(self, offset: Term | int) -> Term:
        """This address, plus some bytes."""
        index = offset if isinstance(offset, Term) else f"i64 {offset}"
        return self.routine.emit(ADDRESS, f"getelementptr i8, {self}, {index}")

    @property
    def _floating(self) -> bool:
        return self.kind.item in _FLOATS

    def _pointer(self, kind: Kind, offset: Term | int) -> Term:
        # Typed pointers are what the older versions of LLVM read, and the newer ones accept.
        return self.routine.emit(Kind(f"{kind}*"), f"bitcast {self.at(offset)} to {kind}*")


ADDRESS, INDEX = Kind("i8*"), Kind("i64")


class Routine:
    """`i64 run(i8* arguments, i8* frame)`, which gives 0 if it cannot do its work."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arguments = Term(self, ADDRESS, "%arguments")
        self.frame = Term(self, ADDRESS, "%frame")
        self.declarations: set[str] = set()
        self._stack: list[str] = []
        self._block = "body"

    def emit(self, kind: Kind, instruction: str) -> Term:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Term(self, kind, name)

    def constant(self, kind: Kind, number: float) -> Term:
        # Of any width, a floating-point constant is written as the bits of a double.
        text = f"0x{struct.pack('>d', number).hex()}" if kind.item in _FLOATS else str(number)
        if kind.length > 1:
            text = f"<{', '.join([f'{kind.item} {text}'] * kind.length)}>"
        return Term(self, kind, text)

    def scratch(self, size: int) -> Term:
        """The address of some bytes on the stack."""
        name = f"%s{len(self._stack)}"
        self._stack.append(f"{name} = alloca i8, i64 {size}, align 64")
        return Term(self, ADDRESS, name)

    @contextlib.contextmanager
    def loop(self, stop: Term | int, step: int = 1) -> Iterator[Term]:
        """Its body runs for 0, step, ... below `stop`, which must be positive."""
        label, before = f"loop{len(self.lines)}", self._block
        self.lines.append(f"br label %{label}")
        self._start(label)
        place = len(self.lines)
        counter = self.emit(INDEX, "")
        yield counter
        following = counter + step
        self.lines[place] += f"phi i64 [0, %{before}], [{following.name}, %{self._block}]"
        self.lines.append(f"br {following.test('<', stop)}, label %{label}, label %{label}.end")
        self._start(f"{label}.end")

    @contextlib.contextmanager
    def when(self, condition: Term) -> Iterator[None]:
        label = f"when{len(self.lines)}"
        self.lines.append(f"br {condition}, label %{label}, label %{label}.end")
        self._start(label)
        yield
        self.lines.append(f"br label %{label}.end")
        self._start(f"{label}.end")

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Callable[[Term], None]]:
        """A loop that gives a function to leave it on a condition."""
        label = f"repeat{len(self.lines)}"
        self.lines.append(f"br label %{label}")
        self._start(label)
        yield lambda condition: self._jump(condition, f"{label}.end")
        self.lines.append(f"br label %{label}")
        self._start(f"{label}.end")

    def give_up(self, condition: Term) -> None:
        """If a truth, or any of a vector of them, holds."""
        self._jump(condition.any() if condition.kind.length > 1 else condition, "failed")

    def text(self, result: Term | int = 1) -> str:
        result = self.constant(INDEX, 1).like(result)
        body = "\n".join([*self._stack, "br label %body", "body:", *self.lines, f"ret {result}"])
        head = "".join(sorted(self.declarations)) + "define i64 @run(i8* %arguments, i8* %frame)"
        return f"{head} nounwind {{\n{body}\nfailed:\nret i64 0\n}}\n"

    def _jump(self, condition: Term, label: str) -> None:
        onward = f"next{len(self.lines)}"
        self.lines.append(f"br {condition}, label %{label}, label %{onward}")
        self._start(onward)

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label


def _listed(terms: Sequence[Term]) -> str:
    return ", ".join(map(str, terms))
