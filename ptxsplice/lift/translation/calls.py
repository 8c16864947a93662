"""Calls, and the `.param` variables that carry their arguments and results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ptxsplice import isa
from ptxsplice.ir.model import (
    Address,
    Function,
    Group,
    Instruction,
    Operand,
    Register,
    Symbol,
    Variable,
)
from ptxsplice.lift.graph import ANY, BITS, EVERYTHING, NUMBER, UNSIGNED, Node, constant, op
from ptxsplice.lift.translation.frame import Frame, items

_NOT_ON_AMD = ("vprintf", "malloc", "free")


def formal_type(variable: Variable) -> str:
    """The C++ type that is passed as a parameter of this declaration is."""
    if variable.dims or variable.vector > 1 or variable.size > 8:
        return f"Bytes<{variable.size}, {variable.align}>"
    named = {"f32": "float", "f64": "double", "pred": "bool"}
    return named.get(variable.type) or UNSIGNED[8 * variable.size]


class Calls:
    """Each piece of a `.param` variable that the code reads or writes is a register of its own."""

    def __init__(self, frame: Frame, instructions: Sequence[Instruction]) -> None:
        self._frame = frame
        self._pieces: dict[Variable, dict[tuple[int, int], Register]] = {}
        accesses = [(each, *place) for each in instructions if (place := self._place(each))]
        touched: dict[Variable, set[tuple[int, int]]] = {}
        for instruction, variable, offset in accesses:
            size = instruction.operation.type.bits // 8
            offsets = range(offset, offset + size * instruction.operation.vector, size)
            touched.setdefault(variable, set()).update((at, size) for at in offsets)
        for variable, extents in touched.items():
            self._pieces[variable] = {
                (at, size): Register(variable.name, isa.TYPES[f"b{8 * size}"], -1, variable)
                for extent in sorted(extents)
                for at, size in _smallest(*extent, extents)
            }
        self.registers = [each for pieces in self._pieces.values() for each in pieces.values()]

    def _place(self, instruction: Instruction) -> tuple[Variable, int] | None:
        if instruction.opcode.name not in ("ld", "st") or instruction.operation.space != "param":
            return None
        address = instruction.named["address"]
        if not isinstance(address, Address) or not isinstance(address.base, Variable):
            return None
        return (
            None if address.base in self._frame.function.params else (address.base, address.offset)
        )

    def access(self, frame: Frame, instruction: Instruction) -> bool:
        """An `ld.param` or `st.param` at a fixed place."""
        operation = instruction.operation
        if operation.space != "param":
            return False
        type, place, named = operation.type, self._place(instruction), instruction.named
        size = type.bits // 8
        if operation.name == "st":
            if place is None:
                raise frame.refuse("it writes a parameter through an address")
            for number, each in enumerate(items(named["a"])):
                self._write(place[0], place[1] + number * size, frame.read(each, type))
            return True
        targets = items(named["d"])
        if place:
            values: Sequence[Node] | None = [
                self._read(place[0], place[1] + number * size, size)
                for number in range(len(targets))
            ]
        else:
            values = frame.around.parameters(frame, instruction)
        for target, value in zip(targets, values or (), strict=False):
            frame.write(target, value, type.signed)
        return values is not None

    def _read(self, variable: Variable, offset: int, size: int) -> Node:
        build, pieces = self._frame.builder, self._pieces.get(variable, {})
        for whole in (size, 2 * size, 4 * size, 8 * size):
            if register := pieces.get((offset - offset % whole, whole)):
                return build.piece(self._frame.value(register), offset % whole // size, 8 * size)
        if size == 1:
            return constant(0, 8)
        return build.pack(*(self._read(variable, offset + at, size // 2) for at in (0, size // 2)))

    def _write(self, variable: Variable, offset: int, value: Node) -> None:
        frame = self._frame
        for (at, size), register in self._pieces[variable].items():
            if offset <= at < offset + value.bits // 8:
                frame.write(register, frame.builder.piece(value, (at - offset) // size, 8 * size))

    def passed(self, variable: Variable) -> Node:
        """What a `.param` variable or a `.reg` result holds, as its C++ type."""
        frame, type = self._frame, formal_type(variable)
        if variable.space == "reg":
            held = frame.function.body.formals.get(variable, ())
            return frame.value(held[0]) if held else constant(0, BITS[type])
        if type in BITS:
            return self._read(variable, 0, variable.size)
        words = [self._read(variable, at, 4) for at in range(0, variable.size, 4)]
        what = op("struct", f"from_words<{type}>($[0:{len(words)}])", type, "u32")
        return frame.builder.node(what, words, 8 * variable.size)

    def call(self, frame: Frame, instruction: Instruction) -> bool:
        named = instruction.named
        results, given = (_listed(named.get(name)) for name in ("results", "arguments"))
        target = named["function"]
        callee = target.target if isinstance(target, Symbol) else None
        callee = (callee.alias_of or callee) if isinstance(callee, Function) else None
        if len(results) > 1:
            raise frame.refuse("a C++ function has one result")
        formals = [*callee.returns, *callee.params] if callee else [None] * len(results + given)
        if len(formals) != len(results + given):
            raise frame.refuse("it does not fit the function's declaration")
        types = [self._type(x, formal) for x, formal in zip(results + given, formals, strict=True)]
        gives = types.pop(0) if results else ""
        args = [self._argument(each, type) for each, type in zip(given, types, strict=True)]
        listed = ", ".join(f"${number}" for number in range(len(args)))
        if callee:
            form = f"{frame.around.callee(callee)}({listed})"
        else:
            form = f"(({gives or 'void'} (*)({', '.join(types)}))${len(args)})({listed})"
            args, types = [*args, frame.whole(target)], [*types, "u64"]
        portable = not callee or callee.defined or callee.name not in _NOT_ON_AMD
        what = op(
            "call", form, gives, *types, results=len(results), writes=EVERYTHING, portable=portable
        )
        variable = _variable(results[0]) if results else None
        node = frame.emit(what, args, BITS.get(gives) or (8 * variable.size if variable else 0))
        if variable:
            self._receive(variable, node)
        elif results:
            frame.write(results[0], node)
        return True

    def _type(self, operand: Operand, formal: Variable | None) -> str:
        declared = formal or _variable(operand) or getattr(operand, "declaration", None)
        if declared is None or (declared.space == "reg" and formal_type(declared) not in BITS):
            raise self._frame.refuse("the type of one of its arguments has no C++")
        return formal_type(declared)

    def _argument(self, operand: Operand, type: str) -> Node:
        if variable := _variable(operand):
            value = self.passed(variable)
            return self._frame.builder.resize(value, BITS.get(type, value.bits))
        stated = {"float": "f32", "double": "f64", "bool": "pred"}.get(type, type)
        return self._frame.read(operand, isa.TYPES[stated])

    def _receive(self, variable: Variable, result: Node) -> None:
        frame = self._frame
        for (at, size), register in self._pieces.get(variable, {}).items():
            if result.op.gives in BITS:
                whole = frame.builder.resize(result, max(result.bits, 8 * (at + size)))
                frame.write(register, frame.builder.piece(whole, at // size, 8 * size))
            else:
                what = op("field", "field<$T>($0, $1)", "own", ANY, NUMBER)
                frame.write(
                    register, frame.builder.node(what, [result, constant(at, 32)], 8 * size)
                )


def _listed(operand: Operand | None) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else ()


def _variable(operand: Operand) -> Variable | None:
    target = operand.target if isinstance(operand, Symbol) else None
    return target if isinstance(target, Variable) and target.space == "param" else None


def _smallest(offset: int, size: int, extents: set[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """An extent, halved for as long as another lies within it."""
    if size > 8 or any(offset <= at < offset + size and other < size for at, other in extents):
        for half in (0, size // 2):
            yield from _smallest(offset + half, size // 2, extents)
    else:
        yield offset, size
