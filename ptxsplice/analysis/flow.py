"""One object a function that holds its analyses, each computed on first use and only once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from ptxsplice.analysis.cfg import Cfg
from ptxsplice.analysis.inflight import InFlight
from ptxsplice.analysis.liveness import Liveness
from ptxsplice.analysis.reaching import Reaching
from ptxsplice.analysis.shape import BlockShape
from ptxsplice.ir.effects import Effects, effects
from ptxsplice.ir.model import Function, Register, Variable

if TYPE_CHECKING:
    from ptxsplice.analysis.addresses import Addresses
    from ptxsplice.analysis.uniformity import Uniformity

T = TypeVar("T")


class Flow:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.body = function.body
        self.instructions = self.body.instructions
        self._remembered: dict[Hashable, Any] = {}
        self._addresses: dict[BlockShape, Addresses] = {}
        self._uniformity: dict[BlockShape, Uniformity] = {}

    @cached_property
    def effects(self) -> list[Effects]:
        """By instruction index."""
        body = self.body
        return [effects(instruction, body) for instruction in self.instructions]

    @cached_property
    def cfg(self) -> Cfg:
        return Cfg(self.body)

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.cfg, self.effects, self._formals(self.function.returns))

    @cached_property
    def reaching(self) -> Reaching:
        return Reaching(self.body, self.cfg, self.effects, self._formals(self.function.params))

    @cached_property
    def in_flight(self) -> InFlight:
        return InFlight(self.cfg)

    def addresses(self, block: tuple[int, ...] | None = None) -> Addresses:
        """For a launch's block, or for any that the function's directives allow."""
        from ptxsplice.analysis.addresses import Addresses

        shape = BlockShape.of(self.function, block)
        if shape not in self._addresses:
            self._addresses[shape] = Addresses(self.function, self.cfg, self.reaching, shape)
        return self._addresses[shape]

    def uniformity(self, block: tuple[int, ...] | None = None) -> Uniformity:
        """For a launch's block, or for any that the function's directives allow."""
        from ptxsplice.analysis.uniformity import Uniformity

        shape = BlockShape.of(self.function, block)
        if shape not in self._uniformity:
            self._uniformity[shape] = Uniformity(
                self.function, self.cfg, self.effects, self.reaching, shape
            )
        return self._uniformity[shape]

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of an analysis that builds on these, such as the phases."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        found: T = self._remembered[key]
        return found

    def _formals(self, variables: Iterable[Variable]) -> list[Register]:
        return [register for v in variables for register in self.body.formals.get(v, ())]


def flow(function: Function) -> Flow:
    """The function's analyses. They are stored on it, so that they are freed with it."""
    found: Flow | None = vars(function).get("_flow")
    if found is None:
        found = vars(function)["_flow"] = Flow(function)
    return found
