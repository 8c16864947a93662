"""Runs numbered tasks in forked processes, which share the device's memory with their parent."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from ptxsplice.emulator.memory.regions import common_bytes
from ptxsplice.emulator.values import Array
from ptxsplice.source import Fault, PtxspliceError, Unsupported
from ptxsplice.source.folders import killed_worker
from ptxsplice.source.progress import Advance

_Result = TypeVar("_Result")
Task = Callable[[int, Advance], _Result]
_END = b"end of the report"
_ERRORS = {kind.__name__: kind for kind in (Fault, Unsupported, PtxspliceError)}
_POLL_SECONDS = 0.1


class _Abandoned(Exception):
    """An earlier task has failed, or the parent is gone."""


def run(task: Task[_Result], count: int, cores: int, advance: Advance) -> list[_Result]:
    """Of several tasks that fail, the lowest is reported, as it would be on one core."""
    board = common_bytes(24 * cores, "progress").view(np.int64)
    failed, done = board[:cores], board[cores : 3 * cores].reshape(cores, 2)  # units, instructions
    failed[:] = count
    children: dict[int, tuple[int, int]] = {}  # by the pipe that brings its report
    try:
        for worker in range(cores):
            pipe, pid = _start(task, range(worker, count, cores), done[worker], failed, worker)
            children[pipe] = worker, pid
        reports = _collect(children, done, advance)
    finally:
        for pipe, (_, pid) in children.items():
            os.close(pipe)
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    results: dict[int, _Result] = {}
    for worker in np.argsort(failed).tolist():
        results |= _results(reports[worker])
    return [results[index] for index in range(count)]


def _start(
    task: Task[object], tasks: range, done: Array, failed: Array, worker: int
) -> tuple[int, int]:
    parent = os.getpid()
    try:
        reading, writing = os.pipe()
        with warnings.catch_warnings():
            # Python warns if any library has threads. The child runs only NumPy, which is safe.
            warnings.simplefilter("ignore")
            pid = os.fork()
    except OSError as error:
        raise PtxspliceError(
            f"cannot start a worker process: {error.strerror}",
            hint="set PTXSPLICE_WORKERS=1 to run on one core",
        ) from None
    if pid == 0:
        _work(task, tasks, done, failed, worker, parent, writing)
    os.close(writing)
    return reading, pid


def _work(
    task: Task[object],
    tasks: range,
    done: Array,
    failed: Array,
    worker: int,
    parent: int,
    pipe: int,
) -> NoReturn:
    results: dict[int, object] = {}
    report: dict[str, object] = {"results": results}
    index = 0

    def advance(units: int, instructions: int = 0) -> None:
        done[0] += units
        done[1] += instructions
        if failed.min() < index or os.getppid() != parent:
            raise _Abandoned

    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for index in tasks:
            advance(0)
            results[index] = task(index, advance)
    except _Abandoned:
        pass
    except PtxspliceError as error:
        failed[worker], report = index, {"kind": type(error).__name__, "fields": vars(error)}
    except BaseException:
        failed[worker], report = index, {"crash": traceback.format_exc()}
    try:
        with open(pipe, "wb") as file:
            pickle.dump(report, file, pickle.HIGHEST_PROTOCOL)
            file.write(_END)
    finally:
        os._exit(0)


def _collect(
    children: dict[int, tuple[int, int]], done: Array, advance: Advance
) -> list[bytearray]:
    reports, shown = [bytearray() for _ in children], np.zeros(2, np.int64)
    poller, unfinished = select.poll(), len(children)
    for pipe in children:
        poller.register(pipe, select.POLLIN)
    while unfinished:
        for pipe, _ in poller.poll(1000 * _POLL_SECONDS):
            chunk = os.read(pipe, 1 << 16)
            reports[children[pipe][0]] += chunk
            if not chunk:
                if not reports[children[pipe][0]].endswith(_END):
                    raise killed_worker()  # at once: the others' work is of no use now
                poller.unregister(pipe)
                unfinished -= 1
        total = done.sum(axis=0)
        advance(*(total - shown).tolist())
        shown = total
    return reports


def _results(data: bytearray) -> dict[int, Any]:
    """By task; or the error that the worker has reported."""
    report = pickle.loads(data)
    if "crash" in report:
        raise RuntimeError(f"in a worker process:\n{report['crash']}")
    if "kind" in report:
        error = _ERRORS.get(report["kind"], PtxspliceError)(report["fields"]["message"])
        vars(error).update(report["fields"])
        raise error
    return dict(report["results"])
