"""Finding the modules under some paths, and working through them on every core."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from ptxsplice.source.errors import PtxspliceError
from ptxsplice.source.files import StrPath
from ptxsplice.source.progress import progress

T = TypeVar("T")
_WORTH_PROCESSES = 4 << 20  # bytes of text


def ptx_files(paths: Iterable[StrPath]) -> list[Path]:
    """Each file as given, and every `.ptx` below each folder."""
    files = []
    for path in map(Path, paths):
        if not path.is_dir():
            files.append(path)
            continue
        inside = [p for p in path.rglob("*") if p.suffix.lower() == ".ptx" and not p.is_dir()]
        if not inside:
            raise PtxspliceError(
                f"{path} holds no .ptx file", hint="`ptxsplice extract` writes them from a binary"
            )
        files += sorted(inside)
    return files


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def killed_worker() -> PtxspliceError:
    return PtxspliceError(
        "a worker process was killed, probably for lack of memory",
        hint="set PTXSPLICE_WORKERS to fewer cores",
    )


def map_files(work: Callable[[Path], T], files: Sequence[Path], label: str) -> list[T]:
    """`work` for each file, in order. It must be a module-level function, or a partial of one."""
    sizes = [path.stat().st_size if path.is_file() else 0 for path in files]
    workers = min(_allowed_workers(), len(files)) if sum(sizes) > _WORTH_PROCESSES else 1
    results: dict[int, T] = {}
    with progress(label, len(files)) as advance:
        if workers == 1:
            for place, path in enumerate(files):
                results[place] = work(path)
                advance(1)
        else:
            from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed

            pool = ProcessPoolExecutor(workers, initializer=_end_quietly_on_interrupt)
            try:
                largest_first = sorted(range(len(files)), key=lambda place: -sizes[place])
                places = {pool.submit(work, files[place]): place for place in largest_first}
                for future in as_completed(places):
                    results[places[future]] = future.result()
                    advance(1)
            except BrokenExecutor:
                raise killed_worker() from None
            finally:
                pool.shutdown(cancel_futures=True)
    return [results[place] for place in range(len(files))]


def _end_quietly_on_interrupt() -> None:
    import signal

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _allowed_workers() -> int:
    given = os.environ.get("PTXSPLICE_WORKERS", "")
    return max(1, int(given)) if given.isdecimal() else cores()
