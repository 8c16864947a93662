"""A function's parameters in C++: typed by their uses, and a struct's fields by their offsets."""

from __future__ import annotations

import re
from typing import NamedTuple

from ptxsplice.ir import model as ir
from ptxsplice.ir.model import Function
from ptxsplice.lift.graph import BITS, Node, Routine, leaf
from ptxsplice.lift.printing.names import Names
from ptxsplice.lift.translation.calls import formal_type

_NUMBERED = re.compile(r".*param_?\d+|%.*")


class Signature(NamedTuple):
    structs: list[str]  # lines that define the parameters' types
    parameters: list[str]


class Parameters:
    """Only a kernel's may change their types: a function is called as it is declared."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._fields: dict[ir.Variable, dict[tuple[int, int], Node]] = {}
        self._addresses: dict[ir.Variable, Node] = {}

    def field(self, variable: ir.Variable, offset: int, bits: int) -> Node:
        fields = self._fields.setdefault(variable, {})
        if (offset, bits) not in fields:
            declared = formal_type(variable)
            whole = offset == 0 and BITS.get(declared) == bits
            fixed = whole and (not self._function.is_entry or declared in ("float", "double"))
            node = fields[offset, bits] = leaf("", bits, declared if fixed else "")
            assert node.home
            node.home[0].role = "" if fixed else "parameter"
        return fields[offset, bits]

    def address(self, variable: ir.Variable) -> Node:
        """For a kernel's, the generic address; else that in local memory."""
        return self._addresses.setdefault(variable, leaf("", 64, "u64", variable.align - 1))

    def declare(self, routine: Routine, names: Names) -> Signature:
        """Also gives each value that was asked for its name."""
        used = {argument for node in routine.nodes() for argument in node.args}
        used |= {each for node in list(used) for each in _offset_from(node)}
        function, signature = self._function, Signature([], [])
        for number, variable in enumerate(function.params):
            fields = {
                key: node for key, node in self._fields.get(variable, {}).items() if node in used
            }
            type, whole = formal_type(variable), fields.get((0, BITS.get(formal_type(variable), 0)))
            is_struct = type not in BITS and function.is_entry
            wanted = f"{_role(_type_of(whole)) if whole else 'arg'}{number}"
            wanted = "params" if is_struct and len(function.params) == 1 else wanted
            name = names.fresh(wanted if _NUMBERED.fullmatch(variable.name) else variable.name)
            for (offset, _), node in fields.items():
                _name(node, f"field<{_type_of(node)}>({name}, {offset})")
            if whole:
                type = _type_of(whole)
                _name(whole, name)
            elif is_struct and fields and variable.size % variable.align == 0:
                type = "Params" + str(number) * (len(function.params) > 1)
                signature.structs.extend(_struct(type, name, variable, fields))
            if (address := self._addresses.get(variable)) in used:
                _name(address, f"u64(&{name})" if function.is_entry else f"local_address(&{name})")
                if function.is_entry:
                    type = (
                        f"const __grid_constant__ {type}"
                        if "*" not in type
                        else f"{type} const __grid_constant__"
                    )
                    type = type.replace("Bytes<128, 64>", "TensorMap")
            signature.parameters.append(f"{type} {name}")
        return signature


def _offset_from(node: Node) -> list[Node]:
    """What a value with a constant offset is made of; such nodes are in no block."""
    return [each for inner in node.args[:1] for each in (inner, *inner.args[:1])]


def _type_of(node: Node) -> str:
    return node.home[0].type if node.home else ""


def _name(node: Node, name: str) -> None:
    if node.home:
        node.home[0].name = name


def _role(type: str) -> str:
    if "*" in type:
        return "input" if type.startswith("const") else "output"
    return "factor" if type in ("float", "double") else "arg"


def _struct(
    type: str, name: str, variable: ir.Variable, fields: dict[tuple[int, int], Node]
) -> list[str]:
    lines, end = [f"struct alignas({variable.align}) {type} {{"], 0
    for (offset, bits), node in sorted(fields.items(), key=lambda item: (item[0][0], -item[0][1])):
        size = bits // 8
        if offset < end or offset % size or size > variable.align:
            continue
        if offset > -(-end // size) * size:
            lines.append(f"    u8 unused{end}[{offset - end}];")
        member = f"{_role(_type_of(node)).replace('arg', 'field')}{offset}"
        lines.append(f"    {_type_of(node)} {member};")
        _name(node, f"{name}.{member}")
        end = offset + size
    if variable.size > -(-end // variable.align) * variable.align:
        lines.append(f"    u8 unused{end}[{variable.size - end}];")
    return [*lines, "};"]
