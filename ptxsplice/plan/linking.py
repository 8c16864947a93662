"""Several modules as one program: which definition each external name stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeVar, cast

from ptxsplice.ir.externs import DRIVER_FUNCTIONS
from ptxsplice.ir.model import Function, Module, Variable
from ptxsplice.source import PtxspliceError, suggest

_Named = TypeVar("_Named", bound=Function | Variable)
_STRENGTH = {"visible": 2, "weak": 1, "common": 1}


class Linked:
    """The first module is the plan's own. A name without `.visible` stays inside its module."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self.modules = tuple(modules)

    def definition(self, named: _Named) -> _Named:
        """What a function or variable stands for: itself, unless another module defines it."""
        if len(self.modules) == 1 or not _may_be_replaced(named):
            return named
        return cast(_Named, self._exports.get(named.name, named))

    def defines(self, name: str) -> bool:
        """Whether some module offers a name to the others."""
        return any(n.name == name and _is_exported(n) for n in self._names())

    def variable(self, name: str) -> tuple[Module, Variable]:
        """A `.global` or `.const` variable by name: the first module's, or the next that has it."""
        known = {
            variable.name: self.definition(variable)
            for module in reversed(self.modules)
            for variable in module.variables.values()
            if variable.space in ("global", "const")
        }
        if name not in known:
            raise PtxspliceError(
                f"{self.modules[0].source.name} has no .global or .const variable {name}",
                hint=suggest(name, known),
            )
        return self.module_of(known[name]), known[name]

    def module_of(self, variable: Variable) -> Module:
        return next(each for each in self.modules if each.source is variable.span.source)

    def check(self) -> None:
        """Raise where a name is defined twice, or is not what another module declares it to be."""
        if len(self.modules) == 1:
            return
        for named in self._names():
            found = self._exports.get(named.name, named) if _may_be_replaced(named) else named
            if found is not named and not _agree(named, found):
                raise PtxspliceError(
                    f"{named.name} is declared differently here than where it is defined, "
                    f"at {found.span.location}",
                    named.span._replace(end=named.span.start + 1),
                    hint="build both modules from the same declaration",
                )

    def _names(self) -> Iterator[Function | Variable]:
        for module in self.modules:
            yield from module.functions.values()
            yield from module.variables.values()

    @cached_property
    def _exports(self) -> dict[str, Function | Variable]:
        exports: dict[str, Function | Variable] = {}
        for named in self._names():
            if not _is_exported(named):
                continue
            earlier = exports.setdefault(named.name, named)
            if earlier is not named and earlier.linkage == named.linkage == "visible":
                raise PtxspliceError(
                    f"{named.name} is defined twice (also at {earlier.span.location})",
                    named.span._replace(end=named.span.start + 1),
                    hint="take one of the modules out of `link`",
                )
            if _STRENGTH[named.linkage or ""] > _STRENGTH[earlier.linkage or ""]:
                exports[named.name] = named
        return exports


def require_supplied(declared: Function) -> None:
    """Raise for a function that no module defines, unless the driver does."""
    if declared.name not in DRIVER_FUNCTIONS:
        raise PtxspliceError(
            f"{declared.name} is declared but not defined, so nothing can run",
            declared.span,
            hint="name its module in the plan's `link`, or link it in with `cut --callee`",
        )


def is_only_declared(named: Function | Variable) -> bool:
    if isinstance(named, Function):
        return not (named.defined or named.alias_of)
    return named.linkage == "extern"


def _is_exported(named: Function | Variable) -> bool:
    return named.linkage in _STRENGTH and not is_only_declared(named)


def _may_be_replaced(named: Function | Variable) -> bool:
    return is_only_declared(named) or named.linkage in ("weak", "common")


def _agree(declared: Function | Variable, defined: Function | Variable) -> bool:
    if isinstance(declared, Variable) and isinstance(defined, Variable):
        return declared.space == defined.space and declared.size in (0, defined.size)
    if isinstance(declared, Function) and isinstance(defined, Function):
        return _sizes(declared) == _sizes(defined.alias_of or defined)
    return False


def _sizes(function: Function) -> list[list[int]]:
    return [[each.size for each in formals] for formals in (function.returns, function.params)]
