"""A process's kernels and their launches, and what `capture` and `swap` are told of them."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from ptxsplice.capture import structs
from ptxsplice.capture.agent import Agent, Stop
from ptxsplice.capture.callbacks import Role
from ptxsplice.capture.code import Code, Ptx
from ptxsplice.capture.driver import Card, Driver, Parameter
from ptxsplice.plan.device import Dim3
from ptxsplice.source import PtxspliceError

_BUFFER_POINTER = 1  # CU_LAUNCH_PARAM_BUFFER_POINTER


@dataclass(eq=False)
class Kernel:
    """One name with one text of PTX, in one process. So each of Triton's builds is one."""

    name: str
    ptx: Ptx | None
    absence: str  # why it has none
    launches: int = 0
    passed: int = 0  # of those, the last that was looked at or is known not to be wanted
    in_graphs: int = 0  # of those
    replaced: int = 0  # of those

    @property
    def identity(self) -> tuple[str, str]:
        """The same in every process."""
        return self.name, self.ptx.digest if self.ptx else ""


@dataclass(eq=False)
class Loaded:
    """A kernel in one context."""

    kernel: Kernel
    function: int
    module: int
    context: int
    card: Card
    code: Code | None
    sources: list[Ptx] = field(default_factory=list)  # every module in `code` that defines it
    replacement: int = 0  # the function that is launched in its place
    fused: bool = True  # ptxas was free to fuse `mul` and `add`


@dataclass(frozen=True)
class LiveLaunch:
    """A launch that is about to happen. Its arguments are still in the program's memory."""

    loaded: Loaded
    number: int  # among its kernel's, from 1
    grid: Dim3
    block: Dim3
    shared: int
    table: int  # the address of the arguments' addresses, or 0
    extra: int  # else that of the list which names their packed bytes
    cluster: Dim3 | None = None
    cooperative: bool = False

    def arguments(self, agent: Agent, parameters: list[Parameter]) -> list[bytes]:
        if self.table or not parameters:
            addresses = agent.words(self.table, len(parameters))
        else:
            packed = _packed_arguments(agent, self.extra)
            addresses = tuple(packed + each.offset for each in parameters)
        return [agent.read(at, each.size) for at, each in zip(addresses, parameters, strict=True)]

    def start(self, driver: Driver, function: int, stream: int = 0) -> int:
        """Launch some function this way, and return the driver's status."""
        wanted: dict[int, tuple[int, ...]] = {}
        if self.cluster:
            wanted[structs.CLUSTER_DIMENSION] = self.cluster
        if self.cooperative:
            wanted[structs.COOPERATIVE] = (1,)
        attributes = b"".join(bytes(structs.CUlaunchAttribute(k, 0, v)) for k, v in wanted.items())
        config = structs.CUlaunchConfig(self.grid, self.block, self.shared, stream)
        config.attributes, config.count = driver.agent.staged(attributes), len(wanted)
        return driver.status("cuLaunchKernelEx", config, function, self.table, self.extra)

    def run(self, driver: Driver, function: int) -> None:
        """The same, to its end."""
        if status := self.start(driver, function):
            raise PtxspliceError(f"the driver refuses the launch: {driver.error_name(status)}")
        driver.synchronize()


Finish = Callable[[], None]


class Watcher(Protocol):
    """What is done with a program's launches. It serves all processes, from several threads."""

    def cares(self, name: str) -> bool:
        """Whether kernels of this name matter. Of the others, not even the PTX is looked for."""

    def met(self, driver: Driver, loaded: Loaded) -> None:
        """Before a kernel's first launch in a context. This may set its `replacement`."""

    def next_wanted(self, loaded: Loaded, first: int) -> int | None:
        """The number of the next launch to look at, from `first` on."""

    def before(self, driver: Driver, launch: LiveLaunch) -> Finish | None:
        """The device is idle. What this returns is called once the launch has ended."""

    def missed(self, loaded: Loaded, number: int, reason: str) -> None:
        """A wanted launch could not be looked at."""


def given_launch(agent: Agent, stop: Stop, loaded: Loaded, number: int) -> LiveLaunch:
    """The launch that a stopped call of cuLaunchKernel or its kin asks for."""
    if stop.role is Role.LAUNCH:
        given = agent.struct(structs.cuLaunchKernel_params, stop.parameters)
        cooperative = stop.function == "cuLaunchCooperativeKernel"
        extra = 0 if cooperative else agent.word(stop.parameters + ctypes.sizeof(given))
        shape = dim3(given.grid), dim3(given.block), given.shared
        return LiveLaunch(loaded, number, *shape, given.arguments, extra, None, cooperative)
    address, _, table, extra = agent.words(stop.parameters, 4)
    config = agent.struct(structs.CUlaunchConfig, address)
    size = ctypes.sizeof(structs.CUlaunchAttribute)
    places = range(config.attributes, config.attributes + config.count * size, size)
    attributes = [agent.struct(structs.CUlaunchAttribute, place) for place in places]
    values = {each.id: list(each.value) for each in attributes}
    shape = dim3(config.grid), dim3(config.block), config.shared
    return LiveLaunch(loaded, number, *shape, table, extra, *togetherness(values))


def togetherness(attributes: dict[int, list[int]]) -> tuple[Dim3 | None, bool]:
    """The cluster, and whether the launch is cooperative."""
    cluster = dim3(attributes.get(structs.CLUSTER_DIMENSION, [0, 0, 0]))
    return cluster if all(cluster) else None, bool(attributes.get(structs.COOPERATIVE, [0])[0])


def dim3(extents: list[int]) -> Dim3:
    return extents[0], extents[1], extents[2]


def _packed_arguments(agent: Agent, extra: int) -> int:
    while extra and (key := agent.word(extra)):
        if key == _BUFFER_POINTER:
            return agent.word(extra + 8)
        extra += struct.calcsize("2Q")
    raise PtxspliceError("the launch gives no arguments, though its kernel has parameters")
