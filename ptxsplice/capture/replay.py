"""Runs a written capture, and holds its results to the program's."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ptxsplice.capture.arrangement import Arrangement, Array, Piece
from ptxsplice.capture.differences import Mismatch, mismatch
from ptxsplice.capture.trimming import Marks
from ptxsplice.emulator.device import CpuDevice
from ptxsplice.plan import elements
from ptxsplice.plan.device import Bytes
from ptxsplice.session import Session
from ptxsplice.source import PtxspliceError, limits


@dataclass
class Run:
    mismatches: list[Mismatch] = field(default_factory=list)
    # Of where it differs from the program and how, so the same for any trimming of the same bits.
    signature: str = ""
    marks: dict[Piece, Marks] = field(default_factory=dict)
    compared: int = 0  # bytes, of a run of some blocks

    def judge(self, array: Array, found: Bytes) -> None:
        if difference := mismatch(array.name, array.type, array.after, found):
            self.mismatches.append(difference)
            differing = found[found != array.after].tobytes()
            self.signature = hashlib.sha256(self.signature.encode() + differing).hexdigest()


class TooSlow(PtxspliceError):
    pass


class _Alarm(BaseException):
    """It passes through whatever the emulator catches."""


def on_cpu(arrangement: Arrangement, folder: Path, checks: bool, patience: int = 1) -> Run:
    with _checking(checks):
        return _in_time(lambda: _whole_grid(arrangement, folder), patience)


def corners_on_cpu(arrangement: Arrangement, folder: Path) -> Run:
    """Only the blocks at the grid's corners, compared only where they have stored."""
    return _in_time(lambda: _corners(arrangement, folder), 1)


def _whole_grid(arrangement: Arrangement, folder: Path) -> Run:
    with Session(folder) as session:
        device = session.device
        assert isinstance(device, CpuDevice)
        places = _places(arrangement, session)
        for address, _ in places.values():
            device.watch(address)
        session.launch()
        run = _judged(arrangement, session)
        run.marks = {p: Marks(device.loaded(*at), device.written(*at)) for p, at in places.items()}
        return run


def _corners(arrangement: Arrangement, folder: Path) -> Run:
    x, y, z = arrangement.taken.launch.grid
    corners = {i + x * (j + y * k) for i in (0, x - 1) for j in (0, y - 1) for k in (0, z - 1)}
    with Session(folder, blocks=sorted(corners)) as session:
        device, run = session.device, Run()
        assert isinstance(device, CpuDevice)
        session.launch()
        for piece, place in _places(arrangement, session).items():
            run.marks[piece] = Marks(device.loaded(*place), device.written(*place))
            array, finished = arrangement.buffers[piece], device.finished(*place)
            found = _in_the_programs_terms(array, arrangement, session)
            run.compared += int(np.count_nonzero(finished))
            run.judge(array, np.where(finished, found, array.after))
        return run


def on_gpu(arrangement: Arrangement, folder: Path, fuse: bool) -> Run:
    with Session(folder, backend="cuda", fuse=fuse) as session:
        session.launch()
        return _judged(arrangement, session)


def _places(arrangement: Arrangement, session: Session) -> dict[Piece, tuple[int, int]]:
    buffers = arrangement.buffers.items()
    return {piece: (session.address(each.name), len(piece.span)) for piece, each in buffers}


def _judged(arrangement: Arrangement, session: Session) -> Run:
    run = Run()
    for array in arrangement.arrays:
        run.judge(array, _in_the_programs_terms(array, arrangement, session))
    return run


def _in_the_programs_terms(array: Array, arrangement: Arrangement, session: Session) -> Bytes:
    """The replay's bytes, with the program's address wherever it has the corresponding one."""
    found = elements.as_bytes(session.read(array.name))
    for offset, address in array.addresses.items():
        word, pointer = found[offset : offset + 8].view(np.uint64), arrangement.pointer(address)
        if pointer and word[0] == session.address(pointer.name) + pointer.offset:
            word[0] = address
    for part in array.opaque:  # their format is the backend's own
        found[part] = array.after[part]
    return found


@contextlib.contextmanager
def _checking(checks: bool) -> Iterator[None]:
    before = os.environ.get("PTXSPLICE_CHECKS")
    if not checks:
        os.environ["PTXSPLICE_CHECKS"] = "0"
    try:
        yield
    finally:
        os.environ.pop("PTXSPLICE_CHECKS", None)
        os.environ.update({} if before is None else {"PTXSPLICE_CHECKS": before})


def _in_time(replay: Callable[[], Run], patience: int) -> Run:
    """It needs the main thread and the process's one timer; without them there is no limit."""
    limit = limits.REPLAY_SECONDS
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getitimer(signal.ITIMER_REAL)[0]:
        return replay()

    def ring(_number: int, _frame: object) -> None:
        raise _Alarm

    before = signal.signal(signal.SIGALRM, ring)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, max(limit.value * patience, 0.001))
            return replay()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Alarm:
        seconds = f"{limit.value} seconds ({limit.variable})"
        raise TooSlow(f"the whole grid takes over {seconds}") from None
    finally:
        signal.signal(signal.SIGALRM, before)
