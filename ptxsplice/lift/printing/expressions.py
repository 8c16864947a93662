"""One C++ expression for many nodes: where they differ, it has formulas of the loop's counters."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ptxsplice.isa.expressions import PRIMITIVES, signed
from ptxsplice.lift.builder import PACK, PIECE, SELECT
from ptxsplice.lift.graph import (
    ANY,
    BITS,
    CONSTANT,
    INTEGERS,
    NUMBER,
    OWN,
    POINTER,
    SIGNED,
    UNSIGNED,
    Node,
    Variable,
)
from ptxsplice.lift.indices import Loops, Numbers, Term
from ptxsplice.lift.offsets import taken_apart
from ptxsplice.lift.passes.pointers import element_of
from ptxsplice.lift.printing import integers
from ptxsplice.lift.printing.code import CHOICE, UNARY, Code, binary, cast, literal, number
from ptxsplice.lift.tokens import count_tokens

Nodes = Sequence[Node]
_HOLE = re.compile(r"\$(?:(\d+)|\[(\d+):(\d+)\]|T|D|R(\d*)|S(\d))")


class Expressions:
    """Without `loops`, it only notes the sequences that loops would have to give."""

    def __init__(self, loops: Loops | None, longest: int = 0, first_temporary: int = 0) -> None:
        self._loops, self._longest, self._first = loops, longest, first_temporary
        self._named: dict[str, str] = {}
        self.sequences: list[Numbers] = []
        self.variables: dict[Variable, None] = {}
        self.temporaries: list[str] = []  # declarations of parts that were too long

    def _terms(self, numbers: Sequence[int]) -> tuple[list[Term], int]:
        if len(set(numbers)) == 1:
            return [], numbers[0]
        self.sequences.append(tuple(numbers))
        return self._loops.terms(tuple(numbers)) if self._loops else ([Term("i")], 0)

    def _index(self, numbers: Sequence[int], bits: int = 32) -> Code:
        terms, constant = self._terms(numbers)
        if not terms:
            return number(constant)
        if abs(constant) >> 30:  # too large to add to in an int
            start = cast(number(constant % (1 << bits)), UNSIGNED[bits])
            return integers.plus_terms(start, terms, 0, bits)
        if terms[0].negative and constant:
            return integers.plus_terms(number(constant), terms, 0, 32)
        return integers.plus_terms(None, terms, constant, 32)

    def place(self, values: Nodes) -> Code:
        """Where values lie."""
        homes = [value.home for value in values if value.home]
        variable = homes[0][0]
        self.variables[variable] = None
        if variable.scalar:
            return Code(variable.name, variable.type)
        index = self._shortened(self._index([slot for _, slot in homes]))
        return Code(f"{variable.name}[{index.text}]", variable.type)

    def _pointer(self, values: Nodes) -> str:
        """To the first of some values that lie in a row."""
        text = self.place(values).text
        plain = values[0].home and not values[0].home[0].shape and text.endswith("[0]")
        return text.removesuffix("[0]") if plain else f"&{text}"

    def value(self, values: Nodes, wanted: str, exact: bool = True) -> Code:
        """As the wanted type. If not `exact`, any integer type that holds the bits will do."""
        bits = values[0].bits
        if values[0].op is CONSTANT:
            code = self._constants(values, wanted)
        else:
            code = self._shortened(self._offset(values))
        if not exact and wanted in INTEGERS and code.type in INTEGERS:
            narrow = bits == 64 and BITS[code.type] < 64 and code.number is None
            return (
                cast(code, "i64" if code.type == "int" else "u64")._replace(unextended=code)
                if narrow
                else code
            )
        return cast(code, wanted if exact or wanted not in INTEGERS else UNSIGNED[bits])

    def _shortened(self, code: Code) -> Code:
        if not self._longest or count_tokens(code.text) <= self._longest:
            return code
        if code.text not in self._named:
            name = self._named[code.text] = f"part{self._first + len(self.temporaries)}"
            self.temporaries.append(f"{code.type} {name} = {code.text};")
        return Code(self._named[code.text], code.type)

    def _constants(self, values: Nodes, wanted: str) -> Code:
        bits = values[0].bits
        if len(set(values)) == 1:
            return literal(values[0].value, bits, wanted)
        if bits == 1:
            later = [each.value for each in values] == [0] + [1] * (len(values) - 1)
            numbers = range(len(values)) if later else [each.value for each in values]
            return binary(self._index(numbers), "!=", number(0), "bool")
        with_sign = bits >= 32 or wanted in SIGNED.values()
        numbers = [signed(x.value, bits) if with_sign else x.value for x in values]
        code = self._index(numbers, max(bits, 32))
        return code if wanted in INTEGERS else cast(code, UNSIGNED[bits])

    def _offset(self, values: Nodes) -> Code:
        bases, flips, steps = zip(*map(taken_apart, values), strict=True)
        bits, wide = values[0].bits, max(values[0].bits, 32)
        if any(steps) and not any(flips) and all(map(_is_negation, bases)) and not bases[0].home:
            subtracted = self.value([each.args[1] for each in bases], UNSIGNED[bits], exact=False)
            return integers.wrapping(self._index(steps, wide), "-", subtracted, bits)
        if bases[0].op is CONSTANT:  # what a merge of branches turned out to be
            code = cast(self._constants(bases, UNSIGNED[bits]), UNSIGNED[bits])
        else:
            code = self.place(bases) if bases[0].home else self.computed(bases)
        if any(flips):
            code = integers.bitwise(self._integer(code, bits), "^", self._index(flips, wide), bits)
        if not any(steps):
            return code
        types = {value.type for value, step in zip(values, steps, strict=True) if step}
        if len(types) == 1 and "*" in (type := types.pop()):
            return integers.plus_terms(cast(code, type), *self._terms(steps), bits)
        sizes = (BITS[element_of(each.type)] // 8 if "*" in each.type else 1 for each in values)
        terms, constant = self._terms(
            [step * size for step, size in zip(steps, sizes, strict=True)]
        )
        code = self._integer(code, bits)
        most = max(each.most for each in bases) | max(flips)
        most = 1 << 32 if bits == 64 and bases[0].op.name == "sext" and not any(flips) else most
        if bits >= 32 and code.type != UNSIGNED[bits] and most + max(map(abs, steps)) >> bits - 2:
            if bits == 32 and not terms:
                size = cast(number(abs(constant)), "u32")
                return binary(code, "-" if constant < 0 else "+", size, "u32")
            code = cast(code.unextended or code, UNSIGNED[bits])
        return integers.plus_terms(code, terms, constant, bits)

    def _integer(self, code: Code, bits: int) -> Code:
        return code if code.type in INTEGERS else cast(code, UNSIGNED[bits])

    def computed(self, nodes: Nodes) -> Code:
        """What nodes of one group compute."""
        node = nodes[0]

        def column(position: int) -> list[Node]:
            return [each.args[position] for each in nodes]

        def integer(position: int, is_signed: bool) -> Code:
            bits = node.args[position].bits
            return self.value(
                column(position),
                (SIGNED if is_signed and bits > 1 else UNSIGNED)[bits],
                exact=False,
            )

        if node.op is SELECT:
            return self._choice(column(0), column(1), column(2), node.type)
        if node.op.name == "add" and "*" in node.type:
            return _advanced(self.value(column(0), node.type), integer(1, True))
        if node.op.name in PRIMITIVES:
            return integers.primitive(nodes, integer)
        if node.op.name == "infix":
            left, right = (self.value(column(position), node.op.takes[0]) for position in (0, 1))
            return binary(left, node.op.detail, right, node.op.gives)
        if node.op is PACK:
            half = node.type.replace("x2", "x1") if "x2" in node.type else UNSIGNED[node.bits // 2]
            low, high = (self.value(column(position), half).text for position in (0, 1))
            return Code(
                f"pack({low}, {high})", node.type if "x2" in node.type else UNSIGNED[node.bits]
            )
        if node.op is PIECE:
            return self._piece(column(0), integer(1, False), node)
        if node.op.form == "$0":
            wanted = node.home[0].type if node.home else node.type or "bool"
            return self.value(column(0), wanted, exact=False)
        gives = node.type if node.op.gives == OWN else node.op.gives
        return Code(_HOLE.sub(lambda hole: self._filled(hole, nodes), node.op.form), gives)

    def _choice(self, tests: Nodes, yes: Nodes, no: Nodes, type: str) -> Code:
        test = self.value(tests, "bool")
        sides = [self.value(each, type, exact=False) for each in (yes, no)]
        types = {each.type for each in sides}
        if (type in INTEGERS and len(types) > 1) or BITS.get(sides[0].type, 64) < yes[0].bits:
            literals = any(each.number is not None and each.type == "int" for each in sides)
            if literals and yes[0].bits <= 32:
                type = "u32" if "u32" in types else "int"
            else:
                sides = [cast(each, type) for each in sides]
        else:
            type = sides[0].type
        text = f"{test.within(CHOICE - 1)} ? {sides[0].within(CHOICE - 1)} : {sides[1].text}"
        return Code(text, type, CHOICE)

    def _piece(self, wholes: Nodes, index: Code, node: Node) -> Code:
        whole = wholes[0].type or UNSIGNED[wholes[0].bits]
        if whole.endswith("x2") and node.bits == 16:
            return Code(f"{self.value(wholes, whole).within(0)}[{index.text}]", whole[:-1] + "1")
        if index.number == 0:
            return cast(
                self.value(wholes, UNSIGNED[wholes[0].bits], exact=False), UNSIGNED[node.bits]
            )
        return Code(f"part<{node.type}>({self.value(wholes, whole).text}, {index.text})", node.type)

    def _filled(self, hole: re.Match[str], nodes: Nodes) -> str:
        node, (argument, first, stop, result, shape) = nodes[0], hole.groups()
        if argument:
            code = self._argument(nodes, int(argument))
            return code.within(UNARY) if hole.string[: hole.start()].endswith(")") else code.text
        if first:
            return self._vector(nodes, range(int(first), int(stop)))
        if shape:
            home = node.args[sum(each.size for each in node.op.shapes[: int(shape)])].home
            assert home
            self.variables[home[0]] = None
            return home[0].name
        if hole[0] == "$D" and (home := node.parts[0].home):
            self.variables[home[0]] = None
            return home[0].name
        if result is None:
            return node.type
        values = [each.values[int(result or 0)] for each in nodes]
        return self.place(values).text if result else self._pointer(values)

    def _argument(self, nodes: Nodes, position: int, like: int | None = None) -> Code:
        values, wanted = [each.args[position] for each in nodes], nodes[0].op.wants(position)
        if wanted == NUMBER:
            return self.value(values, "u32", exact=False)
        if wanted == OWN:
            wanted = nodes[0].type
        elif wanted in (ANY, POINTER):
            model = nodes[0].args[position if like is None else like]
            own = model.home[0].type if model.home else model.type or UNSIGNED[model.bits]
            wanted = own if wanted == ANY or "*" in own else "u8*"
        return self.value(values, wanted)

    def _vector(self, nodes: Nodes, positions: range) -> str:
        def in_a_row(node: Node) -> bool:
            first = node.args[positions[0]].home
            return bool(first) and all(
                first and node.args[at].home == (first[0], first[1] + at - positions[0])
                for at in positions
            )

        home, wanted = nodes[0].args[positions[0]].home, nodes[0].op.wants(positions[0])
        if home and wanted in (ANY, home[0].type) and all(map(in_a_row, nodes)):
            return f"vec<{len(positions)}>({self._pointer([x.args[positions[0]] for x in nodes])})"
        like = next((at for at in positions if nodes[0].args[at].op is not CONSTANT), positions[0])
        return f"vec({', '.join(self._argument(nodes, at, like).text for at in positions)})"


def _is_negation(node: Node) -> bool:
    return node.op.name == "sub" and node.args[0].constant == 0


def _advanced(pointer: Code, offset: Code) -> Code:
    """An offset that is a 64-bit sum may be added piece by piece, but a 32-bit one wraps."""
    if offset.operation and offset.operation[1] == "+" and BITS[offset.type] == 64:
        return Code(f"{pointer.within(3)} + {offset.text}", pointer.type, 3)
    return binary(pointer, "+", offset.unextended or offset, pointer.type)
