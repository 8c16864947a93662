"""What the names of a plan stand for on one device."""

from __future__ import annotations

from typing import Any

from ptxsplice.plan import Plan, Scalar
from ptxsplice.plan.arguments import Argument
from ptxsplice.plan.device import Device


class SessionBindings:
    """plan.arguments.Bindings, through which each argument packs and hashes itself."""

    def __init__(self, plan: Plan, device: Device) -> None:
        self.device = device
        self.bases: dict[str, int] = {}  # each buffer's address, and each image's handle
        self.scalars = {a.name: a for a in plan.arguments if isinstance(a, Scalar) and a.name}
        self._plan = plan

    def current(self, argument: Argument) -> Argument:
        if isinstance(argument, Scalar):
            return self.scalars.get(argument.name or "", argument)
        return self._plan.resolve(argument)

    def address(self, name: str) -> int:
        place = self._plan.place(name)
        return self.bases[place.buffer] + place.offset

    def variable_address(self, name: str) -> int:
        return self.device.variable_address(self._plan.linked.variable(name)[0], name)

    def input_name(self, name: str) -> str | None:
        memory = self._plan.place(name).memory
        return None if memory.probe else memory.name

    def pack(self, argument: Argument) -> bytes:
        return self.current(argument).pack(self)

    def hashed(self, *arguments: Argument) -> list[Any]:
        return [form for each in arguments for form in self.current(each).hashed(self)]
