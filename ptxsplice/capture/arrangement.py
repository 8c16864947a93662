"""A snapshot as a plan: chosen pieces of the program's memory become its buffers."""

from __future__ import annotations

import bisect
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ptxsplice.capture import naming
from ptxsplice.capture.code import Ptx
from ptxsplice.capture.kernels import LiveLaunch
from ptxsplice.capture.pictures import Picture
from ptxsplice.capture.snapshot import Reference, Snapshot, Stretch, address_words
from ptxsplice.capture.tensor_maps import Tensor
from ptxsplice.capture.usage import Usage
from ptxsplice.ir.model import Variable
from ptxsplice.numerics import formats
from ptxsplice.numerics.tensor_core import model_for_target
from ptxsplice.plan import Buffer, Image, Launch, Plan, Pointer, Scalar, Struct, TensorMap, elements
from ptxsplice.plan.arguments import Argument
from ptxsplice.plan.device import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, Bytes
from ptxsplice.plan.memory import IMAGE_ELEMENTS
from ptxsplice.plan.variables import ReadBack, stored_name
from ptxsplice.plan.writing import save_plan
from ptxsplice.session.results import VERSION
from ptxsplice.source.npz import write_npz

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Taken:
    """One launch, with all that is needed to write its folder."""

    launch: LiveLaunch
    modules: Sequence[Ptx]  # the kernel's own, and then those that it is linked with
    usage: Usage
    snapshot: Snapshot

    @cached_property
    def declared(self) -> list[naming.Declared]:
        return naming.declarations(self.usage.entry, self.modules[0].file)

    @cached_property
    def roots(self) -> list[naming.Root]:
        return naming.roots(self.snapshot, self.declared, self.usage)

    @property
    def model(self) -> str | None:
        """The card's arithmetic, where that matters."""
        card = f"sm_{self.launch.loaded.card.capability}"
        return model_for_target(card) if self.usage.has_mma else None


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of an allocation. Where a tensor map claims more than there is, zeros follow."""

    stretch: Stretch
    span: range
    references: dict[int, Reference]  # those that it keeps, by address
    written: bool = False  # the launch stores to it, if only what was there

    def of(self, data: Bytes) -> Bytes:
        part = data[self.span.start - self.stretch.span.start :][: len(self.span)]
        return (
            part if part.size == len(self.span) else np.pad(part, (0, len(self.span) - part.size))
        )


@dataclass(eq=False)
class Array:
    """A buffer, an image or a variable of the plan."""

    name: str
    type: str
    shape: tuple[int, ...]
    before: Bytes
    after: Bytes
    start: int = 0  # in the program
    output: bool = False
    # Bytes whose value depends on where buffers lie: tensor maps and handles, and addresses.
    opaque: list[slice] = field(default_factory=list)
    addresses: dict[int, int] = field(default_factory=dict)  # by offset

    @property
    def portable(self) -> Flags:
        flags = np.ones(self.before.size, bool)
        for part in (*self.opaque, *(slice(at, at + 8) for at in self.addresses)):
            flags[part] = False
        return flags

    def typed(self, data: Bytes) -> formats.Array:
        return data.view(elements.STORAGE[self.type]).reshape(self.shape)


class Arrangement:
    def __init__(self, taken: Taken, pieces: Collection[Piece]) -> None:
        self.taken = taken
        self.pieces = sorted(pieces, key=lambda each: each.span.start)
        self._names = set(taken.snapshot.variables)
        self._maps: list[TensorMap] = []
        self.buffers = {piece: self._buffer(piece) for piece in self.pieces}
        self._images = {each: self._image(each) for each in taken.snapshot.pictures}
        self._variables = [
            self._variable(each) for each in taken.usage.variables if self._has(each)
        ]
        self.arrays = [*self.buffers.values(), *self._images.values(), *self._variables]
        if not any(each.output for each in self.arrays):  # `run` needs something to store
            for each in self.buffers.values():
                each.output = True

    def pointer(self, address: int) -> Pointer | None:
        at = bisect.bisect_right(self.pieces, address, key=lambda each: each.span.start) - 1
        if at < 0 or address > self.pieces[at].span.stop:
            return None
        return Pointer(self.buffers[self.pieces[at]].name, address - self.pieces[at].span.start)

    def write(self, folder: Path) -> None:
        """The module, the plan, its inputs and `expected.npz`, into an empty folder."""
        taken, live = self.taken, self.taken.launch
        modules = [
            folder / (f"link{n}.ptx" if n else "kernel.ptx") for n in range(len(taken.modules))
        ]
        for path, ptx in zip(modules, taken.modules, strict=True):
            path.write_bytes(ptx.text)
        self._maps.clear()
        given = zip(taken.snapshot.arguments, taken.usage.entry.params, taken.declared, strict=True)
        arguments = [self._argument(*each, folder) for each in given]
        shape = live.loaded.kernel.name, live.grid, live.block, arguments, live.shared
        launch = Launch(*shape, cluster=live.cluster, cooperative=live.cooperative)
        plan = Plan(
            modules[0],
            [self._written_buffer(piece, folder) for piece in self._in_order_of_arguments()],
            [launch],
            images=[
                Image(each.name, picture.layout, file=_saved(each, folder), output=each.output)
                for picture, each in self._images.items()
            ],
            variables={each.name: self._value(each, folder) for each in self._variables},
            output_variables={
                each.name: ReadBack(each.type, each.shape)
                for each in self._variables
                if each.output
            },
            tensor_maps=self._maps,
            link=modules[1:],
            model=taken.model,
        )
        save_plan(plan, folder / "plan.toml")
        self._write_expected(folder / "expected.npz")

    def _write_expected(self, path: Path) -> None:
        outputs = {stored_name(each.name): each for each in self.arrays if each.output}
        arrays = {name: each.typed(each.after) for name, each in outputs.items()}
        for name, each in outputs.items():
            if each.opaque or each.addresses:  # compare leaves out what is not marked
                width = elements.STORAGE[each.type].itemsize
                marks = each.portable.reshape(-1, width).all(axis=1)
                arrays[f"_written.{name}"] = np.reshape(marks, each.shape)
        evidence = {
            "version": VERSION,
            "backend": "program",
            "device": self.taken.launch.loaded.card.name,
            "model": self.taken.model or "none",
            "types": {name: each.type for name, each in outputs.items()},
        }
        write_npz(path, arrays | {"_evidence": np.array(json.dumps(evidence))})

    def _in_order_of_arguments(self) -> list[Piece]:
        places = {root.name: at for at, root in enumerate(self.taken.roots)}
        return sorted(
            self.pieces, key=lambda each: places.get(self.buffers[each].name, len(places))
        )

    def _buffer(self, piece: Piece) -> Array:
        roots = [each for each in self.taken.roots if each.address in piece.span]
        roots.sort(key=lambda each: each.address)
        types = {each.type for each in roots if each.type}
        type = types.pop() if len(types) == 1 else "u8"
        type = type if len(piece.span) % elements.STORAGE[type].itemsize == 0 else "u8"
        before, after = piece.of(piece.stretch.before), piece.of(piece.stretch.after)
        name = self._unique(roots[0].name if roots else "indirect")
        array = Array(name, type, self._shape(piece, type), before, after, piece.span.start)
        self._find_addresses(array, {at - array.start: to for at, to in piece.references.items()})
        changed = piece.stretch.changed and bool(((before != after) & array.portable).any())
        array.output = changed or (piece.written and not array.opaque and not array.addresses)
        return array

    def _shape(self, piece: Piece, type: str) -> tuple[int, ...]:
        """A packed tensor map that covers the piece gives its shape."""
        width = elements.STORAGE[type].itemsize
        for argument in self.taken.snapshot.arguments:
            for each in argument.references.values():
                if isinstance(each, Tensor) and each.span == piece.span:
                    dims = each.layout.dims
                    if np.prod(dims) * width == len(piece.span):
                        return dims[::-1]
        return (len(piece.span) // width,)

    def _find_addresses(self, array: Array, references: dict[int, Reference]) -> None:
        for offset, each in references.items():
            if not isinstance(each, int):
                array.opaque.append(slice(offset, offset + each.size))
        offsets, words = address_words(array.after)
        inside = np.zeros(words.size, bool)
        for piece in self.pieces:
            inside |= (words >= piece.span.start) & (words <= piece.span.stop)
        array.addresses = dict(zip(offsets[inside].tolist(), words[inside].tolist(), strict=True))
        if self.taken.usage.makes_tensor_maps:
            array.opaque += [
                _map_at(at) for at in array.addresses if at % TENSOR_MAP_ALIGNMENT == 0
            ]

    def _image(self, picture: Picture) -> Array:
        layout = picture.layout
        shape = layout.height, layout.width, layout.channels
        name, type = self._unique(layout.kind), IMAGE_ELEMENTS[layout.format]
        return Array(name, type, shape, picture.before, picture.after, 0, layout.kind == "surface")

    def _has(self, variable: Variable) -> bool:
        return variable.name in self.taken.snapshot.variables

    def _variable(self, variable: Variable) -> Array:
        stretch = self.taken.snapshot.variables[variable.name]
        type = elements.ALIASES.get(variable.type, variable.type)
        type = type if type in elements.STORAGE else "u8"
        shape = (len(stretch.span) // elements.STORAGE[type].itemsize,)
        array = Array(variable.name, type, shape, stretch.before, stretch.after, stretch.span.start)
        self._find_addresses(array, stretch.references)
        # Results keep names that begin with `_` for their evidence.
        array.output = stretch.changed and not variable.name.startswith("_")
        return array

    def _written_buffer(self, piece: Piece, folder: Path) -> Buffer:
        array = self.buffers[piece]
        kept = {address - array.start: each for address, each in piece.references.items()}
        return Buffer(
            array.name,
            array.type,
            array.shape,
            file=_saved(array, folder) if array.before.any() else None,
            output=array.output,
            pointers=self._table(kept, array.name),
        )

    def _argument(
        self, stretch: Stretch, parameter: Variable, declared: naming.Declared, folder: Path
    ) -> Argument:
        table = self._table(stretch.references, declared.name)
        if 0 in table and naming.fills(stretch, 0):
            return table[0]
        data = _without_references(stretch)
        if not table and (scalar := _scalar(data, parameter, declared.type)):
            return scalar
        return _struct(data, table, folder / f"{self._file_name(declared.name)}.bin")

    def _value(self, array: Array, folder: Path) -> Argument:
        stretch = self.taken.snapshot.variables[array.name]
        name = naming.identifier(array.name)
        table = self._table(stretch.references, name)
        return _struct(_without_references(stretch), table, folder / f"{self._file_name(name)}.bin")

    def _table(self, references: dict[int, Reference], owner: str) -> dict[int, Pointer]:
        table = {}
        for offset, each in sorted(references.items()):
            if isinstance(each, Picture):
                table[offset] = Pointer(self._images[each].name)
            elif start := self.pointer(each if isinstance(each, int) else each.address):
                table[offset] = start
                if isinstance(each, Tensor):
                    name = self._unique(f"{owner}_at_{offset}_map" if offset else f"{owner}_map")
                    self._maps.append(each.named(name, start))
                    table[offset] = Pointer(name)
        return table

    def _file_name(self, name: str) -> str:
        return self._unique(f"{name}.value")

    def _unique(self, name: str) -> str:
        """A plan's names must differ in more than their case, as must those of files."""
        taken = {each.lower() for each in self._names}
        numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
        self._names.add(found := next(n for n in (name, *numbered) if n.lower() not in taken))
        return found


def _map_at(offset: int) -> slice:
    return slice(offset, offset + TENSOR_MAP_BYTES)


def _saved(array: Array, folder: Path) -> Path:
    np.save(path := folder / f"{array.name}.npy", array.typed(array.before), allow_pickle=False)
    return path


def _without_references(stretch: Stretch) -> bytes:
    """The program's addresses differ from run to run, and would make equal captures unequal."""
    data = stretch.before.copy()
    for offset, each in stretch.references.items():
        data[offset : offset + (8 if isinstance(each, int) else each.size)] = 0
    return data.tobytes()


def _struct(data: bytes, table: dict[int, Pointer], file: Path) -> Struct:
    if len(data) <= 64 or not any(data):
        return Struct(data, table)
    file.write_bytes(data)
    return Struct(file, table)


def _scalar(data: bytes, parameter: Variable, declared: str | None) -> Scalar | None:
    """The argument as a number, if one gives exactly its bytes."""
    own = elements.ALIASES.get(parameter.type, parameter.type)
    signed = "s" + own[1:] if own[0] == "u" and len(data) >= 4 else None
    for type in (declared, signed, own) if not parameter.dims else ():
        if type in elements.STORAGE and elements.STORAGE[type].itemsize == len(data):
            array = np.frombuffer(data, elements.STORAGE[type])
            if formats.is_float(type):
                array = formats.to_float64(array.view(formats.storage(type)), type)
            if np.isnan(array[0]):
                return None
            if (scalar := Scalar(type, array[0].item())).bits == data and scalar.suits(parameter):
                return scalar
    return None
