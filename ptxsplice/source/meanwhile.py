"""Work that a forked process does while this one does something else."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Generic, NoReturn, Self, TypeVar

from ptxsplice.source import folders
from ptxsplice.source.errors import PtxspliceWarning

_Result = TypeVar("_Result")


class Meanwhile(Generic[_Result]):
    """The work must change nothing that lasts, and its result must pickle.

    A child only saves time. If there is none, or it fails or warns, `result` does the work in
    this process, so errors and warnings are what they always are. Use it in a `with` statement.
    """

    def __init__(self, work: Callable[[], _Result], worthwhile: bool) -> None:
        self._work = work
        self._results: list[_Result] = []
        self._child: tuple[int, int] | None = None  # its process, and the pipe that it answers on
        if worthwhile and _can_fork():
            with contextlib.suppress(OSError):
                self._fork()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def started(self) -> bool:
        return self._child is not None

    def result(self) -> _Result:
        if self._child:
            with (
                open(self._child[1], "rb", closefd=False) as pipe,
                contextlib.suppress(EOFError, pickle.UnpicklingError),
            ):
                self._results.append(pickle.load(pipe))
            self.close()
        if not self._results:
            self._results.append(self._work())
        return self._results[0]

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            os.close(pipe)
            with contextlib.suppress(OSError):
                os.kill(process, signal.SIGKILL)
                os.waitpid(process, 0)

    def _fork(self) -> None:
        reading, writing = os.pipe()
        # Python warns of a library's threads, but the child uses none of those libraries' locks.
        with open(writing, "wb") as pipe, warnings.catch_warnings(action="ignore"):
            process = os.fork()
            if not process:
                self._answer(pipe.fileno())
        self._child = process, reading

    def _answer(self, pipe: int) -> NoReturn:
        try:
            with open(os.devnull, "w") as sys.stderr, open(pipe, "wb") as answer:  # no progress
                warnings.simplefilter("error", PtxspliceWarning)
                answer.write(pickle.dumps(self._work(), pickle.HIGHEST_PROTOCOL))
        finally:
            os._exit(0)


def _can_fork() -> bool:
    alone = threading.active_count() == 1 and os.environ.get("PTXSPLICE_WORKERS") != "1"
    return hasattr(os, "fork") and alone and folders.cores() > 1
