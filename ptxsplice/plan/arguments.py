"""The kinds of launch argument. Each reads, checks, packs, hashes and writes itself."""

from __future__ import annotations

import abc
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from ptxsplice.ir.model import Variable
from ptxsplice.numerics import formats
from ptxsplice.plan import datafiles, elements, values
from ptxsplice.plan.device import Device
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath

POINTER_BYTES = 8
_MOST_ZEROS = 1 << 20  # far above any card's room for parameters
_MOST_INLINE_BYTES = 256
_OFFSET = re.compile(r"(.*\S)\s*\+\s*(0[xX][0-9a-fA-F_]{1,24}|[0-9][0-9_]{0,24})")
_FORMS = 'write "buffer", "buffer+256", { s32 = 1 } or { file = "params.bin", pointers = {...} }'

Locate: TypeAlias = Callable[[Any], Path]  # from a file's name in a plan to its path


class Bindings(Protocol):
    """What the names of a plan stand for in one session."""

    @property
    def device(self) -> Device: ...

    def current(self, argument: Argument) -> Argument:
        """A named scalar's latest value, or the tensor map that a name stands for; else itself."""

    def address(self, name: str) -> int: ...

    def input_name(self, name: str) -> str | None:
        """The name as it was declared, or None for memory that is set aside for probes."""


class Files(Protocol):
    """The folder that a plan is being written to. Both methods give a name for the TOML."""

    def existing(self, file: StrPath) -> str: ...

    def new(self, name: str, suffix: str, data: bytes) -> str: ...


class Argument(abc.ABC):
    """The value of a parameter or of a module's variable."""

    size: int  # in bytes

    @abc.abstractmethod
    def pack(self, bindings: Bindings) -> bytes:
        """What the device is given."""

    @abc.abstractmethod
    def hashed(self, bindings: Bindings) -> list[Any]:
        """What the evidence hashes: the same on every device. Stored dumps depend on it."""

    @abc.abstractmethod
    def written(self, files: Files) -> object:
        """Its form in TOML."""

    @classmethod
    def read(cls, form: object, locate: Locate) -> Argument | None:
        """From its form in TOML; None for another kind's form."""
        return None

    def suits(self, variable: Variable) -> bool:
        return self.size == variable.size

    def describe(self) -> str:
        return f"{self} ({self.size} bytes)"

    def references(self) -> Iterator[Pointer]:
        """The names that it needs the plan to have."""
        return iter(())

    @property
    def file(self) -> Path | None:
        return None


@dataclass(frozen=True)
class Pointer(Argument):
    """A name: the address of a buffer or resident plus some bytes, an image, or a tensor map."""

    name: str
    offset: int = 0
    size = POINTER_BYTES

    def pack(self, bindings: Bindings) -> bytes:
        return (bindings.address(self.name) + self.offset).to_bytes(POINTER_BYTES, "little")

    def hashed(self, bindings: Bindings) -> list[Any]:
        declared = bindings.input_name(self.name)
        return [] if declared is None else [str(replace(self, name=declared))]

    def written(self, files: Files) -> object:
        return str(self)

    @classmethod
    def read(cls, form: object, locate: Locate) -> Argument | None:
        return pointer(form) if isinstance(form, (str, Pointer)) else None

    def suits(self, variable: Variable) -> bool:
        return super().suits(variable) and (_is_untyped(variable) or _is_integer(variable))

    def describe(self) -> str:
        return f"the address of {super().describe()}"

    def references(self) -> Iterator[Pointer]:
        yield self

    def __str__(self) -> str:
        return f"{self.name}+{self.offset}" if self.offset else self.name


@dataclass(frozen=True)
class Scalar(Argument):
    """A number, rounded once to its type. A session can upload a new value to a named one."""

    type: str
    value: int | float
    name: str | None = None
    bits: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        type, number = elements.element_type(self.type), elements.as_array(self.value)
        if number.size != 1 or number.dtype.kind == "c":
            raise values.wrong(type, self.value, "one number")
        value = number.item()
        stored = elements.converted(np.array([value]), type)
        kept = formats.to_float64(stored.view(formats.storage(type)), type)
        if math.isfinite(value) and not np.isfinite(kept).all():
            raise PtxspliceError(f"{value} is too large for {type}", hint="choose a wider type")
        name = None if self.name is None else values.text(self.name, "name")
        bits = stored.tobytes()
        values.settle(self, type=type, value=value, name=name, bits=bits, size=len(bits))

    def pack(self, bindings: Bindings) -> bytes:
        return self.bits

    def hashed(self, bindings: Bindings) -> list[Any]:
        return [self.bits.hex()]

    def written(self, files: Files) -> object:
        return {self.type: self.value} | ({"name": self.name} if self.name else {})

    @classmethod
    def read(cls, form: object, locate: Locate) -> Argument | None:
        if isinstance(form, np.number):
            return Scalar(form.dtype.name, form.item())
        if not isinstance(form, Mapping):
            return None
        name = next((value for key, value in form.items() if str(key).lower() == "name"), None)
        typed = [item for item in form.items() if str(item[0]).lower() != "name"]
        if len(typed) != 1:
            raise values.wrong("a scalar", form, "one type and its value", _FORMS)
        return Scalar(*typed[0], name)

    def suits(self, variable: Variable) -> bool:
        """A float must not stand for an integer, nor an integer for a float."""
        if not super().suits(variable) or _is_untyped(variable):
            return super().suits(variable)
        if not formats.is_float(self.type):
            return _is_integer(variable)
        # Compilers pass a half or an fp8 as an integer of its width.
        return self.type == variable.type or (self.size < 4 and variable.type[0] in "us")

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


@dataclass(frozen=True, eq=False)
class Struct(Argument):
    """Bytes passed by value, from a file or given, with pointers written at byte offsets."""

    data: bytes | StrPath
    pointers: Mapping[int, Any] = field(default_factory=dict)  # Pointers once it is built
    size: int = field(init=False)

    def __post_init__(self) -> None:
        if self.file is None:
            values.settle(self, data=elements.as_array(self.data).tobytes())
        size = datafiles.inspect(self.file).size if self.file else len(self.contents())
        values.settle(self, pointers=pointer_table(self.pointers, size, "struct"), size=size)

    @property
    def file(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, (str, os.PathLike)) else None

    def contents(self) -> bytes:
        """The bytes before any pointer is written."""
        if isinstance(self.data, bytes):
            return self.data
        return datafiles.inspect(Path(self.data)).read().tobytes()

    def pack(self, bindings: Bindings) -> bytes:
        data = bytearray(self.contents())
        for offset, name in self.pointers.items():
            packed = bindings.current(name).pack(bindings)
            data[offset : offset + len(packed)] = packed
        return bytes(data)

    def hashed(self, bindings: Bindings) -> list[Any]:
        return [self.contents().hex(), *hashed_table(self.pointers, bindings)]

    def written(self, files: Files) -> object:
        form: dict[str, object]
        if self.file is not None:
            form = {"file": files.existing(self.file)}
        elif self.size > _MOST_INLINE_BYTES:
            form = {"file": files.new("struct", ".bin", self.contents())}
        elif any(self.contents()):
            form = {"hex": self.contents().hex(" ", -4)}
        else:
            form = {"size": self.size}
        return form | ({"pointers": written_table(self.pointers)} if self.pointers else {})

    @classmethod
    def read(cls, form: object, locate: Locate) -> Argument | None:
        keys = ("file", "hex", "size", "pointers")
        if not isinstance(form, Mapping) or not any(str(key).lower() in keys for key in form):
            return None
        table = values.table(form, keys)
        pointers = table.pop("pointers", {})
        if len(table) != 1:
            raise PtxspliceError("a struct needs one of `file`, `hex` and `size`", hint=_FORMS)
        if "file" in table:
            return Struct(locate(table["file"]), pointers)
        if "size" in table:
            if (size := values.whole(table["size"], "size", 1)) > _MOST_ZEROS:
                raise values.wrong("a struct's size", size, f"at most {_MOST_ZEROS:,} bytes")
            return Struct(bytes(size), pointers)
        try:
            return Struct(bytes.fromhex(values.text(table["hex"], "hex")), pointers)
        except ValueError:
            raise values.wrong("hex", table["hex"], "pairs of hexadecimal digits") from None

    def references(self) -> Iterator[Pointer]:
        yield from self.pointers.values()

    def __str__(self) -> str:
        return "a struct"


_KINDS_IN_LINE: tuple[type[Argument], ...] = (Pointer, Struct, Scalar)  # tried in this order


def argument(form: object, locate: Locate = Path) -> Argument:
    """An argument from itself or from its form in TOML."""
    for kind in _KINDS_IN_LINE:
        if found := kind.read(form, locate):
            return found
    if isinstance(form, Argument):
        return form
    raise values.wrong("an argument", form, "a name or a table that gives its type", _FORMS)


def pointer(form: object) -> Pointer:
    if isinstance(form, Pointer):
        return Pointer(values.text(form.name, "a name"), values.whole(form.offset, "an offset"))
    written = values.text(form, "a pointer")
    found = _OFFSET.fullmatch(written)
    return Pointer(found[1], _byte_offset(found[2])) if found else Pointer(written)


def pointer_table(written: object, size: int, owner: str) -> dict[int, Pointer]:
    """The `pointers` of a struct or a buffer, in the order of their offsets."""
    if not isinstance(written, Mapping):
        raise values.wrong("pointers", written, 'a table such as { 40 = "a" }')
    placed = [(_byte_offset(at), pointer(to)) for at, to in written.items()]
    placed.sort(key=lambda pair: pair[0])
    require_room([(at, POINTER_BYTES, "pointer") for at, _ in placed], size, owner)
    return dict(placed)


def require_room(placed: list[tuple[int, int, str]], size: int, owner: str) -> None:
    """Each of some (offset, bytes, what it is) must end before the next one and the owner do."""
    for (at, length, what), (following, _, _) in pairwise([*placed, (size, 0, "")]):
        if at + length > following:
            past = f"the {owner}'s {size} bytes" if following == size else "the next pointer"
            raise PtxspliceError(
                f"the {length}-byte {what} at offset {at} runs past {past}",
                hint="correct the offset",
            )


def hashed_table(pointers: Mapping[int, Pointer], bindings: Bindings) -> list[Any]:
    named = (bindings.current(name).hashed(bindings) for name in pointers.values())
    return [list(pointers), *(form for forms in named for form in forms)]


def written_table(pointers: Mapping[int, Pointer]) -> dict[int, str]:
    return {offset: str(name) for offset, name in pointers.items()}


def _is_untyped(variable: Variable) -> bool:
    """Plain bits, and arrays, take a value of any type."""
    bits = variable.type[0] == "b" and not formats.is_float(variable.type)
    return bits or variable.size != variable.element_size


def _is_integer(variable: Variable) -> bool:
    return variable.type[0] in "us" or variable.type.endswith(("x2", "ref"))


def _byte_offset(written: object) -> int:
    if isinstance(written, str):
        try:
            written = int(written, 16 if written.lower().startswith("0x") else 10)
        except ValueError:
            raise values.wrong("a byte offset", written, "a whole number") from None
    return values.whole(written, "a byte offset")
