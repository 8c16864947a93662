"""Serves one process of the program: each stop of its agent goes to what follows that call."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Sequence

from ptxsplice.binary.demangle import short
from ptxsplice.capture import callbacks, structs
from ptxsplice.capture.agent import NEVER, Agent, Ended, Slot, Stop
from ptxsplice.capture.callbacks import Role
from ptxsplice.capture.code import Loads, Ptx
from ptxsplice.capture.counting import Counts, Tally, Use
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.executables import AtExit, Executables
from ptxsplice.capture.functions import Functions
from ptxsplice.capture.kernels import Kernel, Watcher, given_launch
from ptxsplice.capture.looking import look, survived

_WRONG_THREAD, _UNMATCHED, _ILLEGAL_STATE = 908, 903, 401  # a recording that has not ended


class Process:
    def __init__(
        self, agent: Agent, watcher: Watcher, supplied: Sequence[Ptx], report: Callable[[str], None]
    ) -> None:
        self._agent, self._watcher, self._report = agent, watcher, report
        self._driver = Driver(agent)
        self._loads = Loads(agent)
        self._functions = Functions(self._driver, self._loads, watcher, supplied)
        self._counts = Counts(agent, watcher)
        self._graphs = Executables(self._driver, self._functions, self._counts, watcher, report)
        self._slots: dict[tuple[int, int], Slot] = {}  # by function and context, as is the next
        self._tallies: dict[tuple[int, int], Tally] = {}
        self._at_exit: AtExit = None

    def serve(self) -> list[Kernel]:
        """Until the process ends. Returns its kernels, in the order in which they were met."""
        with contextlib.suppress(Ended):
            while True:
                stop = self._agent.next_stop()
                at_exit, self._at_exit = self._at_exit, None
                with survived(self._report):
                    if stop.entering:
                        self._at_exit = self._enter(stop)
                    else:
                        self._leave(stop, at_exit)
                self._agent.resume(until_exit=self._at_exit is not None)
        self._counts.settle_all()
        return list(self._functions.kernels.values())

    def _enter(self, stop: Stop) -> AtExit:
        name = stop.function
        if stop.role is Role.GRAPH_LAUNCH:
            return self._graphs.launch(stop)
        if stop.role is not Role.BEFORE:
            return self._launch(stop)
        if name.startswith("cuStreamBeginCapture"):
            return self._began_recording
        if name == "cuStreamEndCapture":
            return self._ended_recording
        if name.startswith("cuGraphInstantiate"):
            return self._graphs.instantiate(stop)
        if name.startswith("cuGraphExecUpdate"):
            return self._graphs.update(stop)
        if name == "cuGraphExecDestroy":
            return self._graphs.destroy(stop)
        if name.startswith("cuGraphExec"):
            return self._graphs.set_node(stop)
        if name == "cuLinkDestroy":
            self._loads.end_linking(self._agent.word(stop.parameters))
        else:
            self._unload(self._agent.word(stop.parameters))
        return None

    def _leave(self, stop: Stop, at_exit: AtExit) -> None:
        (status,) = struct.unpack("I", self._agent.read(stop.result, 4))
        if at_exit:
            at_exit(status)
        if status:
            if stop.replaced:
                self._launch_original(stop, status)
        elif stop.role is Role.FUNCTION:
            place, kernel = self._agent.words(stop.parameters, 2)
            self._functions.note_origin(function := self._agent.word(place), kernel)
            self._slot(function, stop.context)  # so that the agent tells of it only once
        elif stop.function in (*callbacks.GRAPH_EDITS, "cuGraphNodeSetEnabled"):
            self._graphs.edit(stop)
        elif stop.role is Role.AFTER:
            self._loads.note(stop)

    def _began_recording(self, status: int) -> None:
        self._agent.recordings += not status

    def _ended_recording(self, status: int) -> None:
        self._agent.recordings -= status not in (_WRONG_THREAD, _UNMATCHED, _ILLEGAL_STATE)

    def _launch(self, stop: Stop) -> AtExit:
        handle = self._agent.word(stop.parameters + 8 * (stop.role is Role.LAUNCH_EX))
        key, slot = (handle, stop.context), self._slot(handle, stop.context)
        try:
            loaded = self._functions.resolve(*key)
        except Exception:
            slot.stop_at = NEVER  # once is enough
            raise
        if key not in self._tallies:
            self._tallies[key] = self._counts.start(slot, [Use(loaded, bool(loaded.replacement))])
            slot.replacement = loaded.replacement
        self._counts.note_launch(self._tallies[key], stop.counted)
        # Threads that launch at once have no order, so any of them may take the wanted number.
        number = self._watcher.next_wanted(loaded, loaded.kernel.passed + 1)
        try:
            if number is None or number > loaded.kernel.launches:
                return None
            loaded.kernel.passed = number
            return look(
                self._driver, self._watcher, given_launch(self._agent, stop, loaded, number)
            )
        finally:
            self._counts.arm(self._tallies[key])

    def _launch_original(self, stop: Stop, status: int) -> None:
        """The driver has refused a replacement, so the program gets its own kernel after all."""
        agent, key = self._agent, (stop.replaced, stop.context)
        loaded, tally = self._functions.resolve(*key), self._tallies[key]
        self._counts.note_launch(tally, counted=True)
        loaded.kernel.replaced -= 1
        if stop.role is Role.LAUNCH_EX:
            config, _, table, extra = agent.words(stop.parameters, 4)
            again = self._driver.status(stop.symbol, config, stop.replaced, table, extra)
        else:
            given = agent.struct(structs.cuLaunchKernel_params, stop.parameters)
            launch = given_launch(agent, stop, loaded, 0)
            shape = *launch.grid, *launch.block, launch.shared
            rest = given.stream, launch.table, launch.extra
            again = self._driver.status(stop.symbol, stop.replaced, *shape, *rest)
        agent.write(stop.result, struct.pack("I", again))
        if not again:
            tally.slot.replacement = loaded.replacement = 0
            self._counts.change(tally, [Use(loaded, False)])
            self._report(
                f"the driver refuses to launch the replacement of {short(loaded.kernel.name)} "
                f"({self._driver.error_name(status)}), so the original runs"
            )

    def _slot(self, handle: int, context: int) -> Slot:
        if (handle, context) not in self._slots:
            self._slots[handle, context] = self._agent.new_slot(handle, context)
        return self._slots[handle, context]

    def _unload(self, handle: int) -> None:
        gone = self._functions.unload(handle)
        # A function that was never launched may be of this module too, for all that is known.
        for key in [key for key in self._slots if key[0] in gone or key not in self._tallies]:
            slot = self._slots.pop(key)
            if key in self._tallies:
                self._counts.end(self._tallies.pop(key))
            else:
                self._agent.retire(slot)
