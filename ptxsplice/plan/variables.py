"""A module's variables in a plan: the values that they start with, and those that are outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ptxsplice.ir.model import Variable
from ptxsplice.plan import datafiles, elements, values
from ptxsplice.plan.arguments import Argument, Locate, Scalar, Struct, argument
from ptxsplice.plan.memory import Memory
from ptxsplice.source import PtxspliceError

_OWN_KEYS = ("output", "dtype", "shape", "data")


class ReadBack(NamedTuple):
    """How an output variable is stored. What is left out follows its value or its declaration."""

    dtype: str | None = None
    shape: Sequence[int] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ModuleVariable(Memory):
    """A `.global` or `.const` variable, seen as an array."""

    symbol: str  # its name in the module


def stored_name(symbol: str) -> str:
    """In a result, names that begin with `_` are evidence; but mangled names begin so too."""
    return symbol.lstrip("_") or "variable"


def setting(form: object, locate: Locate = Path) -> tuple[Argument | None, ReadBack | None]:
    """A variable's first value and how it is read back, from an argument's form with more keys."""
    if not isinstance(form, Mapping):
        return argument(form, locate), None
    own = values.table({k: v for k, v in form.items() if str(k).lower() in _OWN_KEYS}, _OWN_KEYS)
    rest = {key: value for key, value in form.items() if str(key).lower() not in _OWN_KEYS}
    output = values.flag(own.get("output", False), "output")
    dtype = elements.element_type(own["dtype"]) if "dtype" in own else None
    shape = values.extents(own["shape"], "shape") if "shape" in own else None
    value: Argument | None = None
    if "data" in own:
        if dtype is None:
            raise PtxspliceError("`data` needs a type", hint='add one: `dtype = "f32"`')
        shape = elements.as_array(own["data"]).shape if shape is None else shape
        data = elements.as_bytes(elements.fitted(own["data"], dtype, shape)).tobytes()
        value = Struct(data, values.table(rest, ("pointers",)).get("pointers", {}))
    elif rest or not output:
        value = argument(rest, locate)
    return value, ReadBack(dtype, shape) if output else None


def as_memory(variable: Variable, value: Argument | None, back: ReadBack | None) -> ModuleVariable:
    dtype, shape = _natural_form(variable, value)
    if back and back.dtype and back.dtype != dtype:
        width = elements.STORAGE[back.dtype].itemsize
        if width != elements.STORAGE[dtype].itemsize:
            shape = (max(variable.size // width, 1),)
        dtype = back.dtype
    chosen = shape if back is None or back.shape is None else back.shape
    memory = ModuleVariable(
        stored_name(variable.name), dtype, chosen, output=back is not None, symbol=variable.name
    )
    if memory.size != variable.size:
        raise PtxspliceError(
            f"{variable.name} has {variable.size:,} bytes, but {dtype}{list(chosen)} is "
            f"{memory.size:,}",
            variable.span,
            hint="correct the type or the shape",
        )
    return memory


def written(value: object, back: ReadBack | None) -> object:
    """The inverse of `setting`, from the value's own form in TOML."""
    if back is None:
        return value
    form: dict[str, Any] = dict(value) if isinstance(value, Mapping) else {}
    if isinstance(value, str):
        form = {"size": 8, "pointers": {0: value}}
    return form | {k: v for k, v in back._asdict().items() if v is not None} | {"output": True}


def _natural_form(variable: Variable, value: Argument | None) -> tuple[str, tuple[int, ...]]:
    if isinstance(value, Scalar):
        return value.type, ()
    if value and value.file and datafiles.inspect(value.file).held:
        found = datafiles.inspect(value.file)
        return found.element_type, found.shape
    dtype = elements.ALIASES.get(variable.type, variable.type)
    if dtype not in elements.STORAGE:
        return "u8", (variable.size,)
    return dtype, (*variable.dims, *([variable.vector] if variable.vector > 1 else []))
