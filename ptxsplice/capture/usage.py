"""What an entry's code tells of its parameters: which are handles, and what the others point to."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from ptxsplice.analysis.affine import Parameter
from ptxsplice.analysis.flow import flow
from ptxsplice.capture.pictures import Kind
from ptxsplice.ir.model import Address, Function, Instruction, Variable
from ptxsplice.plan import elements
from ptxsplice.plan.footprint import footprint
from ptxsplice.plan.linking import Linked

Place = tuple[int, int]  # a parameter's index, and a byte offset in it

_KINDS: tuple[Kind, ...] = ("texture", "surface")


class Usage:
    def __init__(self, entry: Function, linked: Linked | None = None) -> None:
        self.entry = entry
        self._footprint = footprint(entry, linked)

    @property
    def variables(self) -> list[Variable]:
        """Those of the module that the entry can reach."""
        reached = self._footprint.variables
        return [each for each in reached if each.space in ("global", "const") and not each.scope]

    @cached_property
    def uses_tensor_maps(self) -> bool:
        copies = (each for each in self._footprint.instructions if each.opcode.name == "cp")
        return any(each.operation.name.endswith(".tensor") for each in copies)

    @cached_property
    def makes_tensor_maps(self) -> bool:
        return any(each.opcode.name == "tensormap" for each in self._footprint.instructions)

    @cached_property
    def may_fuse(self) -> bool:
        """ptxas fuses only a `mul` that states no rounding."""
        products = (e.operation for e in self._footprint.instructions if e.opcode.name == "mul")
        return any(each.type.floating and each.rounding is None for each in products)

    @cached_property
    def has_mma(self) -> bool:
        names = ("mma", "wmma", "wgmma", "tcgen05")
        return any(each.opcode.name in names for each in self._footprint.instructions)

    @cached_property
    def handles(self) -> dict[Place | None, set[Kind]]:
        """Under None are the kinds of which some handle cannot be traced to a parameter."""
        found: dict[Place | None, set[Kind]] = {}
        for function in self._footprint.functions:
            for instruction in function.body.instructions if function.defined else ():
                for kind in _image_kinds(instruction):
                    place = self._origin(instruction) if function is self.entry else None
                    found.setdefault(place, set()).add(kind)
        return found

    @cached_property
    def element_types(self) -> dict[Place, str]:
        """The type of the loads and stores through each pointer; a float's, if there is one."""
        found: dict[Place, str] = {}
        for instruction in self.entry.body.instructions:
            if instruction.opcode.name not in ("ld", "st", "atom", "red"):
                continue
            operation = instruction.operation
            if operation.space in ("global", "generic") and (place := self._origin(instruction)):
                type = elements.ALIASES.get(operation.type.element, str(operation.type.element))
                if type in elements.STORAGE and (place not in found or operation.type.floating):
                    found[place] = type
        return found

    def _origin(self, instruction: Instruction) -> Place | None:
        address = next(each for each in instruction.operands if isinstance(each, Address))
        form = flow(self.entry).addresses().forms.at(instruction.index, Address(address.base))
        base = form.base if form else None
        if isinstance(base, Parameter) and base.variable in self.entry.params:
            return self.entry.params.index(base.variable), base.offset
        return None


def _image_kinds(instruction: Instruction) -> Iterator[Kind]:
    if instruction.opcode.name in ("tex", "tld4", "txq", "suq", "suld", "sust", "sured"):
        spaces = instruction.operation.loads + instruction.operation.stores
        yield from (kind for kind in _KINDS if kind in spaces)
