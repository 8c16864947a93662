"""Runs a written capture, and holds its results to the program's."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ptxsplice.capture.arrangement import Arrangement, Array, Piece
from ptxsplice.capture.differences import Mismatch, mismatch
from ptxsplice.capture.trimming import Marks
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


class TooSlow(PtxspliceError):
    pass


class _Alarm(BaseException):
    """It passes through whatever the emulator catches."""


def on_cpu(arrangement: Arrangement, folder: Path, checks: bool, patience: int = 1) -> Run:
    from ptxsplice.emulator import CpuDevice

    with _time_limit(patience), _checking(checks), Session(folder) as session:
        device = session.device
        assert isinstance(device, CpuDevice)
        buffers = arrangement.buffers.items()
        places = {piece: (session.address(each.name), len(piece.span)) for piece, each in buffers}
        for address, _ in places.values():
            device.watch(address)
        run = _judged(arrangement, session)
        run.marks = {p: Marks(device.loaded(*at), device.written(*at)) for p, at in places.items()}
        return run


def on_gpu(arrangement: Arrangement, folder: Path, fuse: bool) -> Run:
    with Session(folder, backend="cuda", fuse=fuse) as session:
        return _judged(arrangement, session)


def _judged(arrangement: Arrangement, session: Session) -> Run:
    session.launch()
    run, digest = Run(), hashlib.sha256()
    for array in arrangement.arrays:
        found = _in_the_programs_terms(array, arrangement, session)
        if difference := mismatch(array.name, array.type, array.after, found):
            run.mismatches.append(difference)
            digest.update(found[found != array.after].data)
    run.signature = digest.hexdigest()
    return run


def _in_the_programs_terms(array: Array, arrangement: Arrangement, session: Session) -> Bytes:
    """The replay's bytes, with the program's address wherever it has the corresponding one."""
    found = elements.as_bytes(session.read(array.name))
    for offset, address in array.addresses.items():
        word, pointer = found[offset : offset + 8].view(np.uint64), arrangement.pointer(address)
        if pointer and word[0] == session.address(pointer.name) + pointer.offset:
            word[0] = address
    for part in array.maps:  # their format is the backend's own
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


@contextlib.contextmanager
def _time_limit(patience: int) -> Iterator[None]:
    """It needs the main thread and the process's one timer; without them there is no limit."""
    limit = limits.REPLAY_SECONDS
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def ring(_number: int, _frame: object) -> None:
        raise _Alarm

    before = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(limit.value * patience, 0.001))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Alarm:
        raise TooSlow(f"it takes more than {limit.value} seconds ({limit.variable})") from None
    finally:
        signal.signal(signal.SIGALRM, before)
