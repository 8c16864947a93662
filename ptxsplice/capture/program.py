"""Runs the user's command with the agent in each of its processes, until the command ends."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ptxsplice.capture import building
from ptxsplice.capture.agent import Agent, Ended
from ptxsplice.capture.code import Ptx
from ptxsplice.capture.kernels import Kernel, Watcher
from ptxsplice.capture.looking import survived
from ptxsplice.capture.process import Process
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath

_INJECTION = "CUDA_INJECTION64_PATH"
_SIGNALLED = 128
_NO_CUPTI = (
    "a process could not be watched: it found no CUPTI, or another tool is using it "
    f"(pip install nvidia-cuda-cupti, or name the library in {building.CUPTI_VARIABLE})"
)


@dataclass(frozen=True)
class Program:
    command: Sequence[StrPath]
    cwd: StrPath | None = None
    env: Mapping[str, str] | None = None  # by default this process's
    stdout: int | None = None  # a file descriptor; by default this process's

    def __post_init__(self) -> None:
        if isinstance(self.command, (str, os.PathLike)) or not self.command:
            hint = 'give the program and its arguments as a list, such as ["python", "train.py"]'
            raise PtxspliceError("there is no command to run", hint=hint)


@dataclass
class Outcome:
    exit_code: int = 0  # as a shell has it: 128 plus the signal that ended the program
    processes: int = 0  # that were watched
    kernels: list[Kernel] = field(default_factory=list)  # of all of them
    problems: list[str] = field(default_factory=list)

    @property
    def why_no_launch(self) -> str:
        if self.processes:
            return "the program launched no kernel"
        return (
            "the program could not be watched" if self.problems else "the program did not use CUDA"
        )


def watch(program: Program, watcher: Watcher, supplied: Sequence[Ptx] = ()) -> Outcome:
    """If it cannot be watched, the program runs all the same, and the outcome says why."""
    server = _Server(watcher, supplied)
    environment = dict(os.environ if program.env is None else program.env)
    with contextlib.ExitStack() as stack:
        with survived(server.report):
            if environment.get(_INJECTION):
                raise PtxspliceError(f"another tool has set {_INJECTION}", hint="run without it")
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ptxsplice-")))
            environment |= {
                _INJECTION: str(building.agent_library(folder)),
                "PTXSPLICE_AGENT_CUPTI": ":".join(building.cupti_libraries()),
                "PTXSPLICE_AGENT_SOCKET": stack.enter_context(server.listening(folder)),
            }
        server.outcome.exit_code = _run(program, environment)
    return server.outcome


class _Server:
    """A thread for each process, since one may be waiting for another."""

    def __init__(self, watcher: Watcher, supplied: Sequence[Ptx]) -> None:
        self._watcher, self._supplied = watcher, supplied
        self._served: list[tuple[socket.socket, threading.Thread, list[Kernel]]] = []
        self._attached: list[int] = []
        self.outcome = Outcome()

    def report(self, problem: str) -> None:
        if problem not in self.outcome.problems:
            self.outcome.problems.append(problem)
            print(f"ptxsplice: {problem}", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def listening(self, folder: Path) -> Iterator[str]:
        """The folder is private, so only the user's own processes can connect."""
        with contextlib.ExitStack() as stack:
            if len(os.fsencode(folder)) > 90:  # a socket's path has little room
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(path := str(folder / "agent"))
            listener.listen(socket.SOMAXCONN)
            accepting = threading.Thread(target=self._accept, args=[listener, path], daemon=True)
            accepting.start()
            try:
                yield path
            finally:
                os.unlink(path)
                listener.shutdown(socket.SHUT_RDWR)
                accepting.join(timeout=1)
                self._finish()

    def _accept(self, listener: socket.socket, path: str) -> None:
        with contextlib.suppress(OSError):
            while os.path.exists(path):
                connection, kernels = listener.accept()[0], list[Kernel]()
                thread = threading.Thread(target=self._serve, args=[connection, kernels])
                self._served.append((connection, thread, kernels))
                thread.start()

    def _serve(self, connection: socket.socket, kernels: list[Kernel]) -> None:
        with connection:
            try:
                with survived(self.report):
                    agent = Agent(connection)
                    agent.attach()
                    self._attached.append(agent.pid)
                    kernels += Process(agent, self._watcher, self._supplied, self.report).serve()
            except Ended:
                self.report(_NO_CUPTI)

    def _finish(self) -> None:
        """A process that outlives the command runs on by itself."""
        for connection, thread, kernels in self._served:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()
            self.outcome.kernels += kernels
        self.outcome.processes = len(self._attached)


def _run(program: Program, environment: Mapping[str, str]) -> int:
    command = [os.fspath(each) for each in program.command]
    sys.stdout.flush()
    try:
        child = subprocess.Popen(
            command, cwd=program.cwd, env=environment, stdout=program.stdout, close_fds=False
        )
    except OSError as error:
        raise PtxspliceError(
            f"cannot run {command[0]}: {error.strerror}",
            hint="give the program and its arguments after `--`; one in this folder is ./NAME",
        ) from None
    with _signals_passed_to(child):
        status = child.wait()
    return _SIGNALLED - status if status < 0 else status


@contextlib.contextmanager
def _signals_passed_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """The program decides how it ends, and what was captured until then is kept."""

    def pass_on(number: int, _frame: object) -> None:
        if number != signal.SIGINT or not _in_foreground():  # Ctrl-C has reached it already
            child.send_signal(number)

    may_catch = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if may_catch else ()
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
