"""A plan: a module, named memory, and launches over it. One that exists is well formed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ptxsplice import ir
from ptxsplice.ir.model import Function, Module
from ptxsplice.numerics.tensor_core import MODELS
from ptxsplice.plan import allowed, arena, values
from ptxsplice.plan.arguments import Argument, Pointer, Scalar, Struct, require_room
from ptxsplice.plan.device import TENSOR_MAP_ALIGNMENT
from ptxsplice.plan.launches import Launch
from ptxsplice.plan.linking import Linked
from ptxsplice.plan.memory import Buffer, Image, Memory, Resident
from ptxsplice.plan.tensor_maps import TensorMap
from ptxsplice.plan.variables import ModuleVariable, ReadBack, as_memory, setting, stored_name
from ptxsplice.source import PtxspliceError, limits, suggest
from ptxsplice.source.files import StrPath

_FOR_HIP = "sm_90", (8, 1)  # the target and version of the PTX that stands for a HIP kernel


class Place(NamedTuple):
    """Where a name's bytes lie."""

    memory: Memory
    buffer: str  # the buffer that holds it; a buffer or image holds itself
    offset: int
    size: int


@dataclass(frozen=True, eq=False)
class Plan:
    module: StrPath | Module
    buffers: Sequence[Buffer] = ()
    launches: Sequence[Launch] = ()
    _: KW_ONLY
    images: Sequence[Image] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)  # the module's, set as arguments are
    tensor_maps: Sequence[TensorMap] = ()
    link: Sequence[StrPath | Module] = ()  # further modules
    allow: Sequence[int | str] = ()  # lines whose findings are accepted: 68, "kernel.cu:12"
    model: str | None = None  # the CPU's tensor-core arithmetic, if not that of `.target`
    arch: str | None = None  # the AMD card that a `.hip` module is compiled for
    product: str | None = None  # the one card that may run it
    device: int = 0  # which card of the host
    path: Path | None = None  # the file that it was read from
    output_variables: Mapping[str, ReadBack] = field(default_factory=dict)  # from `variables`

    def __post_init__(self) -> None:
        link = self.link if isinstance(self.link, (list, tuple)) else [self.link]
        for module in (self.module, *link):
            if not isinstance(module, (str, os.PathLike, Module)):
                raise values.wrong("module", module, "a path or a Module")
        values.settle(
            self,
            buffers=_listed(self.buffers, Buffer, "buffers"),
            launches=_listed(self.launches, Launch, "launches"),
            images=_listed(self.images, Image, "images"),
            tensor_maps=_listed(self.tensor_maps, TensorMap, "tensor_maps"),
            link=tuple(link),
            allow=allowed.normal(self.allow),
            model=None if self.model is None else values.choice(self.model, "model", MODELS),
            arch=None if self.arch is None else _amd_arch(self.arch),
            product=None if self.product is None else values.text(self.product, "product"),
            device=values.whole(self.device, "device"),
        )
        self._settle_variables()
        passed = [each for each in self.arguments if isinstance(each, TensorMap)]
        values.settle(self, tensor_maps=tuple(dict.fromkeys([*self.tensor_maps, *passed])))
        names = [*(each.name for each in self.memories), *(each.name for each in self.tensor_maps)]
        limits.BUFFERS.check(len(names), "the plan")
        limits.LAUNCHES.check(len(self.launches), "the plan")
        scalars = {(a.name, a.type, a.bits) for a in self.arguments if isinstance(a, Scalar)}
        names += [
            *map(stored_name, self.output_variables),
            *(name for name, _, _ in scalars if name),
        ]
        arena.require_unique(names, "values")
        self._check_references()

    def _settle_variables(self) -> None:
        given: dict[str, Argument] = {}
        outputs = dict(self.output_variables)
        for name, form in self.variables.items():
            with values.about(f"variable {name}"):
                value, back = setting(form)
            given |= {} if value is None else {name: value}
            outputs |= {} if back is None else {name: back}
        values.settle(self, variables=given, output_variables=outputs)

    def _check_references(self) -> None:
        for each in self.tensor_maps:
            with values.about(f"tensor map {each.name}"):
                self._check_tensor(each)
        for memory in self.memories:
            with values.about(f"{type(memory).__name__.lower()} {memory.name}"):
                self._check_table(memory.pointers, memory.size, self.place(memory.name).offset)
        for number, launch in enumerate(self.launches, 1):
            with values.about(f"launch {number}"):
                self._check_arguments(launch.args)
        with values.about("variables"):
            self._check_arguments(list(self.variables.values()))

    def _check_arguments(self, arguments: Sequence[Argument]) -> None:
        for each in arguments:
            if isinstance(each, Struct):
                self._check_table(each.pointers, each.size, 0)
            for pointer in each.references():
                self._check_pointer(pointer)

    def _check_table(self, pointers: Mapping[int, Pointer], size: int, start: int) -> None:
        placed = []
        for offset, pointer in pointers.items():
            self._check_pointer(pointer)
            named = self.resolve(pointer)
            placed.append((offset, named.size, "pointer" if named is pointer else "tensor map"))
            if named is not pointer and (start + offset) % TENSOR_MAP_ALIGNMENT:
                raise PtxspliceError(
                    f"the tensor map {named} at offset {offset} is not aligned to "
                    f"{TENSOR_MAP_ALIGNMENT} bytes",
                    hint="correct the offset",
                )
        require_room(placed, size, "owner")

    def _check_pointer(self, pointer: Pointer) -> None:
        if self.resolve(pointer) is not pointer:
            if pointer.offset:
                raise PtxspliceError(f"{pointer}: a tensor map takes no offset", hint="remove it")
            return
        place = self.place(pointer.name)
        if pointer.offset and isinstance(place.memory, Image):
            raise PtxspliceError(f"{pointer}: a handle takes no offset", hint="remove it")
        if pointer.offset > place.size:
            raise PtxspliceError(
                f"{pointer} points outside the {place.size:,} bytes of {pointer.name}",
                hint="an offset counts bytes",
            )

    def _check_tensor(self, tensor: TensorMap) -> None:
        start = tensor.start
        if self.resolve(start) is not start or isinstance(self.place(start.name).memory, Image):
            raise PtxspliceError(f"{start.name} is not a buffer", hint="name a buffer or resident")
        place = self.place(start.name)
        if (place.offset + start.offset) % tensor.alignment:
            raise PtxspliceError(
                f"{start} is not aligned to {tensor.alignment} bytes", hint="correct the offset"
            )
        if start.offset + tensor.extent > place.size:
            raise PtxspliceError(
                f"its tensor spans {tensor.extent:,} bytes from {start}, but {start.name} has only "
                f"{place.size:,}",
                hint="`dims` count elements, the innermost first, and `strides` count bytes",
            )

    @property
    def name(self) -> str:
        return "the plan" if self.path is None else os.fspath(self.path)

    @property
    def memories(self) -> Iterator[Memory]:
        """Each buffer and then its residents, and the images."""
        for buffer in self.buffers:
            yield from (buffer, *buffer.residents)
        yield from self.images

    @property
    def outputs(self) -> list[Memory]:
        own = [memory for memory in self.memories if memory.output]
        return [*own, *map(self.variable, self.output_variables)]

    @property
    def arguments(self) -> list[Argument]:
        """Those of every launch, and the values of module variables."""
        return [*(a for launch in self.launches for a in launch.args), *self.variables.values()]

    @property
    def paths(self) -> list[Path]:
        """Every file that the plan reads, itself included."""
        modules = [m.source.name if isinstance(m, Module) else m for m in (self.module, *self.link)]
        files = [self.path, *modules, *(memory.file for memory in self.memories)]
        files += [argument.file for argument in self.arguments]
        return [Path(file) for file in files if file is not None]

    @cached_property
    def _places(self) -> dict[str, Place]:
        places = {each.name: Place(each, each.name, 0, each.size) for each in self.memories}
        for buffer in self.buffers:
            places |= {r.name: Place(r, buffer.name, r.offset, r.size) for r in buffer.residents}
        return places

    def place(self, name: str) -> Place:
        if (declared := values.spelled(name, self._places)) is None:
            raise PtxspliceError(
                f"no buffer, resident or image is named {name!r}",
                hint=suggest(name, [*self._places, *self._maps]),
            )
        return self._places[declared]

    @cached_property
    def _maps(self) -> dict[str, TensorMap]:
        return {each.name: each for each in self.tensor_maps}

    def resolve(self, argument: Argument) -> Argument:
        """The tensor map that a name stands for; any other argument as it is."""
        if isinstance(argument, Pointer) and argument.name not in self._places:
            return self._maps.get(values.spelled(argument.name, self._maps) or "", argument)
        return argument

    def variable(self, name: str) -> ModuleVariable:
        """A `.global` or `.const` variable, with the type and shape that it is read back in."""
        declared = self.linked.variable(name)[1]
        return as_memory(declared, self.variables.get(name), self.output_variables.get(name))

    def memory(self, name: str) -> Memory:
        """A buffer, resident or image, or else a variable that the plan sets or stores."""
        symbols = {symbol: symbol for symbol in (*self.variables, *self.output_variables)}
        symbols |= {stored_name(symbol): symbol for symbol in self.output_variables}
        if name not in self._places and name in symbols:
            return self.variable(symbols[name])
        return self.place(name).memory

    @cached_property
    def _opened(self) -> Module:
        if isinstance(self.module, Module):
            return self.module
        if os.path.isdir(self.module) and self.launches:
            return ir.open_function(self.module, self.launches[0].entry).module
        if (source := Path(self.module)).suffix.lower() == ".hip":
            from ptxsplice.toolchain import hip

            unit = hip.Unit(source, hip.arch_for(source, self.arch))
            return ir.parse(unit.ptx(*_FOR_HIP), f"{source} as PTX")
        return ir.load(self.module)

    def open_module(self) -> Module:
        """The module, read once. Of a folder, the one that has the first launch's entry."""
        return self._opened

    @cached_property
    def linked(self) -> Linked:
        """The module with those of `link`, each read once."""
        further = [each if isinstance(each, Module) else ir.load(each) for each in self.link]
        linked = Linked([self._opened, *further])
        linked.check()
        return linked

    def entry(self, launch: Launch) -> Function:
        """In the plan's own module, or by its whole name in a linked one."""
        if self.link and launch.entry not in self._opened.functions:
            for module in self.linked.modules:
                if launch.entry in module.functions:
                    return launchable(self.linked.definition(module.functions[launch.entry]))
        return launchable(ir.select_function(self._opened, launch.entry))

    def with_module(self, module: StrPath | Module | None) -> Plan:
        """The same launches of another module; None changes nothing.

        A line of `allow` follows its statement to wherever that stands in the other module.
        """
        if module is None:
            return self
        changed = replace(self, module=module)
        if any(isinstance(line, int) for line in self.allow):
            with contextlib.suppress(PtxspliceError):  # without the old text, the lines stay
                texts = self._opened.text, changed._opened.text
                values.settle(changed, allow=allowed.carried_over(self.allow, *texts))
        return changed

    def with_buffer(self, buffer: Buffer) -> Plan:
        return self._with(buffers=(*self.buffers, buffer))

    def with_resident(self, buffer: str, resident: Resident) -> Plan:
        owner = self.buffer(buffer)
        grown = replace(owner, residents=(*owner.residents, resident))
        return self._with(buffers=[grown if each is owner else each for each in self.buffers])

    def buffer(self, name: str) -> Buffer:
        found = self.place(name).memory
        if not isinstance(found, Buffer):
            hint = suggest(name, (buffer.name for buffer in self.buffers))
            raise PtxspliceError(f"{name} is not a buffer", hint=hint)
        return found

    def _with(self, **changes: Any) -> Plan:
        """A changed copy that shares the module, if that has been read."""
        return replace(self, module=vars(self).get("_opened", self.module), **changes)


def launchable(function: Function) -> Function:
    if not function.is_entry:
        raise PtxspliceError(
            f"{function.name} is a .func, so it cannot be launched",
            function.span,
            hint=suggest(function.name, (entry.name for entry in function.module.entries)),
        )
    return function


def _amd_arch(name: str) -> str:
    from ptxsplice.toolchain import hip  # which other plans start sooner without

    return values.choice(name, "arch", hip.ARCHES)


def _listed(items: object, kind: type, what: str) -> tuple[Any, ...]:
    if not isinstance(items, (list, tuple)) or not all(isinstance(item, kind) for item in items):
        raise values.wrong(what, items, f"a list of {kind.__name__}")
    return tuple(items)
