"""A program's `.global` and `.const` variables and its functions, as addresses on one device."""

from __future__ import annotations

from functools import cached_property

from ptxsplice.emulator import scalar
from ptxsplice.emulator.layout import Extents, spread
from ptxsplice.emulator.memory.heap import Heap
from ptxsplice.emulator.memory.regions import DeviceMemory, Region
from ptxsplice.ir.model import Function, Relocation, Variable
from ptxsplice.isa import TYPES
from ptxsplice.plan.linking import Linked
from ptxsplice.source import Unsupported

_FIRST_FUNCTION, _FUNCTION_STEP = 0x1000, 16
_LINK_IT = "name the module that defines it in the plan's `link`"


class Symbols:
    def __init__(self, linked: Linked, memory: DeviceMemory) -> None:
        self.linked = linked
        self._memory = memory
        self._addresses: dict[Variable, int] = {}
        self._uninitialised: list[Variable] = []
        if any("malloc" in module.functions for module in linked.modules):
            _ = self.heap  # all memory must exist before a launch begins

    @cached_property
    def _constant_layout(self) -> tuple[dict[Variable, int], Extents]:
        # A function may declare constants too, but bodies are parsed only when they are needed.
        inside = [
            variable
            for function in self.functions
            if function.body_span and ".const" in function.body_span.text
            for variable in function.body.variables
        ]
        outside = [each for module in self.linked.modules for each in module.variables.values()]
        return spread(v for v in (*outside, *inside) if v.space == "const")

    @cached_property
    def constants(self) -> Region:
        return self._memory.allocate("constant memory", self._constant_layout[1], "const")

    @cached_property
    def heap(self) -> Heap:
        return Heap(self._memory)

    @cached_property
    def functions(self) -> dict[Function, int]:
        """Those of every module, with their addresses."""
        every = (each for module in self.linked.modules for each in module.functions.values())
        return {each: _FIRST_FUNCTION + _FUNCTION_STEP * index for index, each in enumerate(every)}

    def callee(self, function: Function) -> Function:
        """What a call of it runs."""
        defined = self.linked.definition(function)
        return defined.alias_of or defined

    def function_address(self, function: Function) -> int:
        callee = self.callee(function)
        callee = callee.module.functions.get(callee.name, callee)  # it may be declared in a body
        if callee not in self.functions:
            raise Unsupported(f"{callee.name} is not defined", hint=_LINK_IT)
        return self.functions[callee]

    def address(self, variable: Variable, generic: bool) -> int:
        """Places and initialises a variable the first time, and all that its value points to."""
        address = self._place(variable, generic)
        while self._uninitialised:
            self._initialise(self._uninitialised.pop())
        return address

    def _place(self, variable: Variable, generic: bool) -> int:
        variable = self.linked.definition(variable)
        if variable.type in ("texref", "surfref", "samplerref") or variable.space == "tex":
            raise Unsupported(
                f"{variable.name} is a texture or surface reference, which no plan can bind",
                hint="pass the image's handle as a parameter",
            )
        if variable.linkage == "extern" or variable.space not in ("global", "const"):
            raise Unsupported(
                f"{variable.name} has no address in this module",
                hint=_LINK_IT,
            )
        if variable not in self._addresses:
            if variable.space == "const":
                address = self.constants.base + self._constant_layout[0][variable]
            else:
                name = f"variable {variable.name}"
                address = self._memory.allocate(name, Extents([(0, variable.size, name)])).base
            self._addresses[variable] = address
            self._uninitialised.append(variable)
        relative = variable.space == "const" and not generic
        return self._addresses[variable] - (self.constants.base if relative else 0)

    def _initialise(self, variable: Variable) -> None:
        region, place = self._memory.locate(self._addresses[variable], variable.size)
        size = max(1, min(8, TYPES[variable.type].bits // 8))
        items = region.data[place].view(f"u{size}")
        for index, item in (variable.init or {}).items():
            if isinstance(item, Relocation):
                number = self._relocated(item)
            elif item.kind == "int" and variable.type[0] != "f":
                number = item.value
            else:
                number = int(scalar.constant(item, variable.type)[0])
            items[index * (2 if variable.type == "b128" else 1)] = number % (1 << 8 * size)

    def _relocated(self, item: Relocation) -> int:
        if isinstance(item.target, Function):
            address = self.function_address(item.target) + item.offset
        else:
            address = self._place(item.target, item.generic) + item.offset
        return address if item.byte is None else address >> 8 * item.byte & 0xFF
