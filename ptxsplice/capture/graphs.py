"""Graphs: the kernels in them, replacing those, and running a graph in pieces around a kernel."""

from __future__ import annotations

import contextlib
import ctypes
import graphlib
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass, field

from ptxsplice.capture import structs
from ptxsplice.capture.counting import Use
from ptxsplice.capture.driver import Driver, DriverError
from ptxsplice.capture.kernels import LiveLaunch, Loaded, dim3, togetherness
from ptxsplice.capture.structs import CUDA_KERNEL_NODE_PARAMS as KernelParams

KERNEL_NODE, _CHILD_NODE, _CONDITIONAL_NODE = 0, 4, 13  # of CUgraphNodeType
_EDGE_DATA_BYTES = 8

Resolve = Callable[[int, int], Loaded]  # from a function, a kernel, or both


@dataclass(eq=False)
class Node:
    handle: int
    is_kernel: bool
    uses: list[Use]  # of a child graph, all its kernels
    enabled: bool = True


@dataclass(eq=False)
class Graph:
    """What an instantiated graph runs."""

    nodes: list[Node] = field(default_factory=list)
    unseen: bool = False  # it has kernels that cannot be reached from outside
    copy: int = 0  # a clone, since the program may destroy or change its own
    copied: list[int] = field(default_factory=list)  # the clone's handle of each node
    obstacle: str = ""  # why it cannot be run in pieces

    @property
    def uses(self) -> list[Use]:
        return [use for node in self.nodes if node.enabled for use in node.uses]

    def index(self, handle: int) -> int | None:
        return next((at for at, node in enumerate(self.nodes) if node.handle == handle), None)


def survey(driver: Driver, handle: int, resolve: Resolve) -> Graph:
    """List a graph's kernels, and put each one's replacement in its place."""
    graph, context = Graph(), driver.find("cuCtxGetCurrent")
    for node in _nodes(driver, handle):
        kind, uses = driver.ask("cuGraphNodeGetType", node), []
        if kind == KERNEL_NODE:
            params = kernel_params(driver, node)
            if params.context not in (0, context):
                graph.unseen, graph.obstacle = True, "its graph spans several devices"
            else:
                uses = [_replaced_in_node(driver, node, params, resolve)]
        elif kind == _CHILD_NODE:
            child = survey(driver, driver.ask("cuGraphChildGraphNodeGetGraph", node), resolve)
            uses, graph.unseen = child.uses, graph.unseen or child.unseen
        graph.unseen |= kind == _CONDITIONAL_NODE
        graph.nodes.append(Node(node, kind == KERNEL_NODE, uses))
    return graph


def replace_in(params: KernelParams, resolve: Resolve) -> Use:
    loaded = resolve(params.function, params.kernel)
    if loaded.replacement:
        params.function, params.kernel = loaded.replacement, 0
    return Use(loaded, bool(loaded.replacement))


def _replaced_in_node(driver: Driver, node: int, params: KernelParams, resolve: Resolve) -> Use:
    function = params.function
    use = replace_in(params, resolve)
    if params.function != function and driver.status("cuGraphKernelNodeSetParams_v2", node, params):
        return use._replace(replaced=False)
    return use


def kernel_params(driver: Driver, node: int) -> KernelParams:
    driver.call("cuGraphKernelNodeGetParams_v2", node, params := KernelParams())
    return params


def keep_copy(driver: Driver, graph: Graph, handle: int) -> None:
    try:
        graph.copy = driver.get("cuGraphClone", handle)
        graph.copied = [
            driver.get("cuGraphNodeFindInClone", node.handle, graph.copy) for node in graph.nodes
        ]
    except DriverError:
        graph.obstacle = "its graph allocates memory or has conditional nodes, and cannot be copied"


def drop_copy(driver: Driver, graph: Graph) -> None:
    if graph.copy:
        driver.status("cuGraphDestroy", graph.copy)
    graph.copy = 0


def in_order(driver: Driver, graph: Graph) -> list[int]:
    """The indices of the nodes, each after all that it depends on."""
    if graph.obstacle or not graph.copy:
        return list(range(len(graph.nodes)))
    count = c_uint64()
    driver.call("cuGraphGetEdges_v2", graph.copy, 0, 0, 0, count)
    index = {handle: at for at, handle in enumerate(graph.copied)}
    earlier: dict[int, list[int]] = {at: [] for at in index.values()}
    if count.value:
        starts, ends = (c_uint64 * count.value)(), (c_uint64 * count.value)()
        data = ctypes.create_string_buffer(_EDGE_DATA_BYTES * count.value)
        driver.call("cuGraphGetEdges_v2", graph.copy, starts, ends, data, count)
        for start, end in zip(starts, ends, strict=True):
            earlier[index[end]].append(index[start])
    return list(graphlib.TopologicalSorter(earlier).static_order())


def node_launch(driver: Driver, node: int, loaded: Loaded, number: int) -> LiveLaunch:
    params, values = kernel_params(driver, node), {}
    for attribute in structs.CLUSTER_DIMENSION, structs.COOPERATIVE:
        if not driver.status(
            "cuGraphKernelNodeGetAttribute", node, attribute, value := (c_uint32 * 16)()
        ):
            values[attribute] = list(value)
    shape = dim3(params.grid), dim3(params.block), params.shared
    return LiveLaunch(loaded, number, *shape, params.arguments, params.extra, *togetherness(values))


def piece(driver: Driver, graph: Graph, kept: Sequence[int]) -> int:
    """An executable graph of some nodes. Where they follow each other `in_order`, every path
    between two of them stays among them, so no dependency is lost."""
    with _cloned(driver, graph.copy) as clone:
        handles = [driver.get("cuGraphNodeFindInClone", each, clone) for each in graph.copied]
        for at in set(range(len(handles))) - set(kept):
            driver.call("cuGraphDestroyNode", handles[at])
        if not kept:
            driver.get("cuGraphAddEmptyNode", clone, 0, 0)
        return driver.get("cuGraphInstantiateWithFlags", clone, 0)


@contextlib.contextmanager
def _cloned(driver: Driver, handle: int) -> Iterator[int]:
    clone = driver.get("cuGraphClone", handle)
    try:
        yield clone
    finally:
        driver.status("cuGraphDestroy", clone)


def _nodes(driver: Driver, graph: int) -> list[int]:
    count = c_uint64(driver.ask("cuGraphGetNodes", graph, 0))
    if not count.value:
        return []
    driver.call("cuGraphGetNodes", graph, handles := (c_uint64 * count.value)(), count)
    return list(handles)
