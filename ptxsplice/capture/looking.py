"""Showing one launch to the watcher, so that no failure of that keeps it from happening."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

from ptxsplice.capture.agent import Ended
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.kernels import Finish, LiveLaunch, Watcher
from ptxsplice.source import PtxspliceError

RECORDING = "a graph was being recorded at the time, and then nothing may wait for the device"


@contextlib.contextmanager
def survived(report: Callable[[str], None]) -> Iterator[None]:
    """Whatever goes wrong here is reported, and the program runs on."""
    try:
        yield
    except Ended:
        raise
    except PtxspliceError as error:
        report(error.message + (f" ({error.hint})" if error.hint else ""))
    except Exception as error:
        if os.environ.get("PTXSPLICE_TRACEBACK"):
            import traceback

            traceback.print_exc()
        own = "" if isinstance(error, (OSError, MemoryError)) else "a fault in ptxsplice itself: "
        report(f"{own}{type(error).__name__}: {error}")


def look(driver: Driver, watcher: Watcher, launch: LiveLaunch) -> Callable[[int], None] | None:
    """Returns what to call with the launch's status, if the watcher waits for its end."""

    def missed(reason: str) -> None:
        watcher.missed(launch.loaded, launch.number, reason)

    finish: Finish | None = None
    if driver.agent.recordings:
        missed(RECORDING)
        return None
    with survived(missed):
        if status := driver.status("cuCtxSynchronize"):
            raise PtxspliceError(f"an earlier launch had failed with {driver.error_name(status)}")
        finish = watcher.before(driver, launch)
    if finish is None:
        return None

    def ended(status: int) -> None:
        with survived(missed):
            if status:
                raise PtxspliceError(f"the driver refused it with {driver.error_name(status)}")
            finish()

    return ended
