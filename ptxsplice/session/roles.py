"""What an entry's code shows its parameters to be: pointers, handles, tensor maps and tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from ptxsplice.analysis.affine import Affine, Parameter
from ptxsplice.analysis.flow import flow
from ptxsplice.analysis.reaching import RegisterValue
from ptxsplice.ir.model import Address, Function, Instruction, Operand, Variable, leaves
from ptxsplice.plan.arguments import POINTER_BYTES
from ptxsplice.plan.device import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES
from ptxsplice.plan.footprint import footprint

# A parameter's index and a byte offset in it; then, for an item of the table that lies at the
# address there, its offset in the table.
Place: TypeAlias = tuple[int, ...]

_IMAGES = {
    **dict.fromkeys(("tex", "tld4", "txq"), "texture"),
    **dict.fromkeys(("suld", "sust", "sured", "suq"), "surface"),
}
_BULK = ("cp.async.bulk", "cp.reduce.async.bulk")
_TENSOR = ("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
_MOST_TABLE_BYTES = 1 << 16


@dataclass
class Role:
    kind: str = "buffer"  # or texture, surface, or tensor map
    written: bool = False
    rank: int = 0  # of a tensor map
    im2col: bool = False


def roles_of(function: Function) -> dict[Place, Role]:
    finder = _Finder(function)
    for instruction in function.body.instructions:
        finder.look_at(instruction)
    roles = finder.roles
    used = set(footprint(function).variables)
    for index, parameter in enumerate(function.params):
        if parameter.pointer and parameter in used and parameter.size == POINTER_BYTES:
            roles.setdefault((index, 0), Role())
    # A map that the kernel publishes itself needs only room, and nothing overlaps another item.
    kept: dict[Place, Role] = {}
    ends: dict[Place, int] = {}
    for place, role in sorted(roles.items()):
        is_map = role.kind == "tensor map"
        if not (is_map and place[:2] in finder.published) and place[-1] >= ends.get(place[:-1], 0):
            kept[place] = role
            ends[place[:-1]] = place[-1] + (TENSOR_MAP_BYTES if is_map else POINTER_BYTES)
    return kept


class _Finder:
    def __init__(self, function: Function) -> None:
        self._params = function.params
        self._addresses = flow(function).addresses()
        self.roles: dict[Place, Role] = {}
        self.published: set[Place] = set()

    def look_at(self, instruction: Instruction) -> None:
        operation, named = instruction.operation, instruction.named
        name = operation.name

        def form(operand: Operand) -> Affine | None:
            plain = (
                Address(operand.base, operand.offset) if isinstance(operand, Address) else operand
            )
            return self._addresses.forms.at(instruction.index, plain)

        if name in _IMAGES:
            for handle in (each for each in instruction.operands if isinstance(each, Address)):
                self._note(form(Address(handle.base)), Role(_IMAGES[name], bool(operation.stores)))
        elif name == "cvta" and operation.space == "global":
            self._note(form(named["a"]), Role())
        elif name in _BULK + _TENSOR and "global" in operation.spaces:
            stores = operation.spaces[0] == "global"
            outer = form(named["destination" if stores else "source"])
            if name in _BULK:
                self._note(outer, Role(written=stores))
            else:
                rank, im2col = int(str(operation.geometry)[0]), operation.mode not in (None, "tile")
                self._note_map(outer, Role("tensor map", stores, rank, im2col))
        elif name == "tensormap.replace" and operation.mode == "global_address":
            self._note(form(named["a"]), Role(written=True))  # which of them are, it cannot tell
        elif name == "tensormap.cp_fenceproxy":
            self.published |= {self._note(form(named["destination"]), Role()) or ()}
        else:
            for access in self._addresses.accesses(instruction.index, bound=False):
                if access.space in ("global", "generic"):
                    self._note(access.address, Role(written=access.writes))

    def _note(self, form: Affine | None, role: Role) -> Place | None:
        place = (self._passed(form) or self._listed(form)) if form else None
        if place:
            self.roles.setdefault(place, role).written |= role.written
        return place

    def _note_map(self, form: Affine | None, role: Role) -> None:
        if form is None or form.constant % TENSOR_MAP_ALIGNMENT or form.constant < 0:
            return
        base = form.base
        owner: Place
        if isinstance(base, Variable) and base in self._params:
            owner, room = (self._params.index(base),), base.size
        elif table := self._passed(form):
            owner, room = table, _MOST_TABLE_BYTES
            self.roles.setdefault(table, Role())
        else:
            return
        if form.constant + TENSOR_MAP_BYTES <= room:
            self.roles.setdefault((*owner, form.constant), role).written |= role.written

    def _passed(self, form: Affine) -> Place | None:
        """The pointer among the parameters that an address is based on."""
        base = form.base
        if isinstance(base, Parameter) and 0 <= base.offset <= base.variable.size - POINTER_BYTES:
            return self._params.index(base.variable), base.offset
        return None

    def _listed(self, form: Affine) -> Place | None:
        """The pointer that an address is based on, if that was loaded through a passed one."""
        added = [
            t for t, factor in form.terms.items() if factor == 1 and isinstance(t, RegisterValue)
        ]
        for value in () if form.base else added:
            load = value.instruction
            if load is None or load.operation.name != "ld" or load.operation.type.bits != 64:
                continue
            source = self._addresses.forms.at(load.index, load.named["address"])
            if source and (table := self._passed(source)):
                item = list(leaves((load.named["d"],))).index(value.register)
                if 0 <= (offset := source.constant + POINTER_BYTES * item) < _MOST_TABLE_BYTES:
                    return (*table, offset)
        return None
