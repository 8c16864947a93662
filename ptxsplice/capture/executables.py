"""Follows a process's instantiated graphs: as they are made, changed, launched and destroyed."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from ptxsplice.capture import graphs, structs
from ptxsplice.capture.agent import Stop
from ptxsplice.capture.counting import Counts, Tally
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.functions import Functions
from ptxsplice.capture.graphs import Graph
from ptxsplice.capture.kernels import Kernel, Loaded, Watcher
from ptxsplice.capture.looking import RECORDING, look, survived

AtExit = Callable[[int], None] | None  # is given the call's status

_EDITED = "its graph was changed after it was instantiated"
_UNSEEN = "a graph has conditional nodes or spans devices; the kernels there are not seen"


@dataclass(eq=False)
class _Executable:
    graph: Graph
    tallies: dict[int, Tally]  # by the context that launches it


class Executables:
    def __init__(
        self,
        driver: Driver,
        functions: Functions,
        counts: Counts,
        watcher: Watcher,
        report: Callable[[str], None],
    ) -> None:
        self._driver, self._agent, self._functions = driver, driver.agent, functions
        self._counts, self._watcher, self._report = counts, watcher, report
        self._known: dict[int, _Executable] = {}

    def instantiate(self, stop: Stop) -> AtExit:
        place, handle = self._agent.words(stop.parameters, 2)
        graph = self._surveyed(handle, stop)

        def made(status: int) -> None:
            if status:
                graphs.drop_copy(self._driver, graph)
            else:
                self._forget(executable := self._agent.word(place))
                self._known[executable] = _Executable(graph, {})

        return made

    def update(self, stop: Stop) -> AtExit:
        executable, handle = self._agent.words(stop.parameters, 2)
        graph = self._surveyed(handle, stop)

        def updated(status: int) -> None:
            if status or (known := self._known.get(executable)) is None:
                graphs.drop_copy(self._driver, graph)
                return
            graphs.drop_copy(self._driver, known.graph)
            for node, old in zip(graph.nodes, known.graph.nodes, strict=False):
                node.handle, node.enabled = old.handle, old.enabled  # as the program knows them
                graph.obstacle = graph.obstacle if node.enabled else _EDITED
            known.graph = graph
            self._recount(known)

        return updated

    def set_node(self, stop: Stop) -> AtExit:
        """A node gets new parameters. They name the original kernel, so a copy stands in."""
        agent = self._agent
        executable, handle, address = agent.words(stop.parameters, 3)
        known = self._known.get(executable)
        if known is None or (index := known.graph.index(handle)) is None:
            return self.edit(stop)
        node = known.graph.nodes[index]
        if stop.function == "cuGraphExecChildGraphNodeSetParams":
            uses, params = graphs.survey(self._driver, address, self._resolver(stop)).uses, None
        elif not node.is_kernel:
            return self.edit(stop)
        else:
            given, params = self._given_params(stop, address)
            uses = [graphs.replace_in(params, self._resolver(stop))]
            agent.write_word(stop.parameters + 16, agent.staged(bytes(given)))

        def changed(status: int) -> None:
            if status:
                return
            graph, node.uses = known.graph, uses
            if not (params and graph.copy and graph.copied) or self._driver.status(
                "cuGraphKernelNodeSetParams_v2", graph.copied[index], params
            ):
                graph.obstacle = graph.obstacle or _EDITED
            self._recount(known)

        return changed

    def edit(self, stop: Stop) -> AtExit:
        executable, handle = self._agent.words(stop.parameters, 2)
        if known := self._known.get(executable):
            known.graph.obstacle = known.graph.obstacle or _EDITED
            index = known.graph.index(handle)
            if stop.function == "cuGraphNodeSetEnabled" and index is not None:
                known.graph.nodes[index].enabled = any(self._agent.read(stop.parameters + 16, 4))
                self._recount(known)
        return None

    def destroy(self, stop: Stop) -> AtExit:
        self._forget(self._agent.word(stop.parameters))
        return None

    def launch(self, stop: Stop) -> AtExit:
        executable = self._agent.word(stop.parameters)
        known = self._known.setdefault(executable, _Executable(Graph(), {}))
        if stop.context not in known.tallies:
            slot = self._agent.new_slot(executable, stop.context)
            known.tallies[stop.context] = self._counts.start(slot, known.graph.uses, is_graph=True)
        tally = known.tallies[stop.context]
        self._counts.note_launch(tally, stop.counted)
        try:
            return self._look_inside(stop, known.graph)
        finally:
            for loaded, _ in tally.uses:
                loaded.kernel.passed = loaded.kernel.launches
            self._counts.arm(tally)

    def _look_inside(self, stop: Stop, graph: Graph) -> AtExit:
        """Run the graph up to each wanted kernel; the program's own call then runs the rest."""
        driver = self._driver
        order = graphs.in_order(driver, graph)
        if not (wanted := self._wanted(graph, order)):
            return None
        cuts = [-1, *(order.index(index) for index in wanted), len(order)]
        pieces = []
        with survived(partial(self._miss_all, wanted)):
            for start, end in pairwise(cuts):
                pieces.append(graphs.piece(driver, graph, order[start + 1 : end]))
            launches = [graphs.node_launch(driver, graph.copied[at], *wanted[at]) for at in wanted]
            driver.synchronize()
            self._agent.write_word(stop.parameters, pieces[-1])
            for each, launch, index in zip(pieces, launches, wanted, strict=False):
                driver.call("cuGraphLaunch", each, 0)
                function = graphs.kernel_params(driver, graph.copied[index]).function
                ended = look(driver, self._watcher, launch)
                status = launch.start(driver, function or launch.loaded.function)
                if ended:
                    ended(status)
                if status:
                    self._report(f"a kernel of a graph did not start: {driver.error_name(status)}")
                driver.synchronize()

        def launched(_: int) -> None:
            for each in pieces:
                driver.status("cuGraphExecDestroy", each)  # which waits until it has run

        return launched

    def _wanted(self, graph: Graph, order: list[int]) -> dict[int, tuple[Loaded, int]]:
        """By node, the kernel and the number of each launch that can be looked at."""
        ahead: Counter[Kernel] = Counter(use.loaded.kernel for use in graph.uses)
        obstacle = graph.obstacle or (RECORDING if self._agent.recordings else "")
        wanted = {}
        for index in order:
            node = graph.nodes[index]
            for loaded, replaced in node.uses if node.enabled else ():
                ahead[loaded.kernel] -= 1
                number = loaded.kernel.launches - ahead[loaded.kernel]
                if self._watcher.next_wanted(loaded, number) != number:
                    continue
                if replaced != bool(loaded.replacement):
                    self._watcher.missed(loaded, number, "its graph did not take the replacement")
                elif obstacle or not (node.is_kernel and graph.copy):
                    reason = obstacle or "it lies in a graph within a graph"
                    self._watcher.missed(loaded, number, reason)
                else:
                    wanted[index] = loaded, number
        return wanted

    def _miss_all(self, wanted: dict[int, tuple[Loaded, int]], reason: str) -> None:
        for loaded, number in wanted.values():
            self._watcher.missed(loaded, number, f"its graph cannot be run in pieces: {reason}")

    def _surveyed(self, handle: int, stop: Stop) -> Graph:
        graph = graphs.survey(self._driver, handle, self._resolver(stop))
        if graph.unseen:
            self._report(_UNSEEN)
        for loaded, replaced in graph.uses:
            if loaded.replacement and not replaced:
                self._report(f"a graph does not take the replacement of {loaded.kernel.name}")
        kernels = {use.loaded for use in graph.uses}
        if any(self._watcher.next_wanted(each, each.kernel.passed + 1) for each in kernels):
            graphs.keep_copy(self._driver, graph, handle)
        return graph

    def _given_params(
        self, stop: Stop, address: int
    ) -> tuple[ctypes.Structure, structs.CUDA_KERNEL_NODE_PARAMS]:
        """A copy of the call's struct, and the kernel's part of that."""
        kind = structs.CUDA_KERNEL_NODE_PARAMS
        if stop.function == "cuGraphExecNodeSetParams":
            given = self._agent.struct(structs.CUgraphNodeParams, address)
            return given, given.kernel
        size = ctypes.sizeof(kind) if stop.function.endswith("_v2") else kind.kernel.offset
        params = kind.from_buffer_copy(
            self._agent.read(address, size).ljust(ctypes.sizeof(kind), b"\0")
        )
        return params, params

    def _resolver(self, stop: Stop) -> graphs.Resolve:
        def resolve(function: int, kernel: int) -> Loaded:
            if function and kernel:
                self._functions.note_origin(function, kernel)
            return self._functions.resolve(function or kernel, stop.context)

        return resolve

    def _recount(self, known: _Executable) -> None:
        for tally in known.tallies.values():
            self._counts.change(tally, known.graph.uses)

    def _forget(self, executable: int) -> None:
        if known := self._known.pop(executable, None):
            graphs.drop_copy(self._driver, known.graph)
            for tally in known.tallies.values():
                self._counts.end(tally)
