"""`capture`: list a program's launches, or store them as plans."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from ptxsplice import ir
from ptxsplice.binary.demangle import short
from ptxsplice.capture import folders, snapshot
from ptxsplice.capture.arrangement import Taken
from ptxsplice.capture.code import Ptx
from ptxsplice.capture.driver import Driver
from ptxsplice.capture.kernels import Finish, LiveLaunch, Loaded
from ptxsplice.capture.looking import survived
from ptxsplice.capture.program import Outcome, Program, watch
from ptxsplice.capture.proving import prove
from ptxsplice.capture.reports import Captured, Misses, Stored, summed
from ptxsplice.capture.selection import Launches, Selection
from ptxsplice.capture.spool import Spool
from ptxsplice.capture.usage import Usage
from ptxsplice.ir.externs import DRIVER_FUNCTIONS
from ptxsplice.plan import values
from ptxsplice.plan.linking import Linked
from ptxsplice.source import PtxspliceError, suggest
from ptxsplice.source.files import StrPath
from ptxsplice.source.folders import ptx_files
from ptxsplice.source.progress import progress


def list_launches(
    command: Sequence[StrPath],
    *,
    kernels: str | Iterable[str] = (),
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    stdout: int | None = None,
) -> Captured:
    """Run a program, and tell which kernels it launched, how often, and whether they have PTX."""
    selection = Selection(kernels, 1)
    outcome = watch(Program(command, cwd, env, stdout), _Lister(selection))
    launched = summed(each for each in outcome.kernels if selection.has_kernel(each.name))
    blind = outcome.problems and not outcome.processes
    error = "the program could not be watched" if blind else None
    return Captured(outcome.exit_code, launched, (), tuple(outcome.problems), error, ())


def capture_launches(
    command: Sequence[StrPath],
    output: StrPath,
    *,
    kernels: str | Iterable[str] = (),
    launches: Launches = 1,
    modules: Iterable[StrPath] = (),
    replay: str | None = "cpu",
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    stdout: int | None = None,
) -> Captured:
    """Run a program, and store launches in folders under `output`, each with a `plan.toml`.

    `kernels` are parts of names. `launches` count each kernel's from 1: a number, several, or text
    such as `2..5` or `all`. `modules` supply the PTX of kernels that the program has only as
    machine code. `replay` is the backend that holds each capture to the program's results.
    """
    program, selection = Program(command, cwd, env, stdout), Selection(kernels, launches)
    replay = replay and values.choice(replay, "backend", ("cpu", "cuda"))
    supplied = [Ptx(ir.load(file).text.encode(), file) for file in ptx_files(modules)]
    with _scratch_in(Path(output)) as scratch:
        taker = _Taker(selection, scratch)
        outcome = watch(program, taker, supplied)
        first = selection.next_launch(1) or 1
        for each in outcome.kernels:
            if each.absence and each.ptx is None and each.launches >= first:
                taker.misses.add(each, first, f"it has no PTX: {each.absence}")
        stored = _store_all(taker, program, Path(output), replay)
    launched = summed(each for each in outcome.kernels if selection.has_kernel(each.name))
    error = None if stored else _why_nothing(outcome, selection, bool(taker.misses.listed()))
    skipped, problems = taker.misses.listed(), tuple(outcome.problems)
    return Captured(outcome.exit_code, launched, skipped, problems, error, tuple(stored))


class _Lister:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self.misses = Misses()

    def cares(self, name: str) -> bool:
        return self._selection.has_kernel(name)

    def met(self, driver: Driver, loaded: Loaded) -> None:
        """Nothing is prepared ahead of a launch."""

    def next_wanted(self, loaded: Loaded, first: int) -> int | None:
        return None

    def before(self, driver: Driver, launch: LiveLaunch) -> Finish | None:
        return None

    def missed(self, loaded: Loaded, number: int, reason: str) -> None:
        self.misses.add(loaded.kernel, number, reason)


class _Taker(_Lister):
    """Takes snapshots while the program runs, and keeps them on disk until it has ended."""

    def __init__(self, selection: Selection, scratch: Path) -> None:
        super().__init__(selection)
        self.scratch, self.spool = scratch, Spool(scratch / "spool")
        self.taken: list[Taken] = []
        self._lock = threading.Lock()
        self._claimed: set[tuple[tuple[str, str], int]] = set()
        self._usages: dict[tuple[str, str], tuple[list[Ptx], Usage]] = {}

    def next_wanted(self, loaded: Loaded, first: int) -> int | None:
        """Only a kernel that is cared for has its PTX."""
        return self._selection.next_launch(first) if loaded.kernel.ptx else None

    def before(self, driver: Driver, launch: LiveLaunch) -> Finish | None:
        with self._lock:  # of several processes, the first to get here is stored
            if (claim := (launch.loaded.kernel.identity, launch.number)) in self._claimed:
                return None
            self._claimed.add(claim)
            modules, usage = self._usage(launch.loaded)
        sizes = [each.size for each in driver.parameters(launch.loaded.function)]
        if sizes != [each.size for each in usage.entry.params]:
            raise PtxspliceError("its PTX has other parameters than the code that runs")
        taken = Taken(
            launch, modules, usage, snapshot.take(driver, launch, [usage], for_a_plan=True)
        )

        def finish() -> None:
            if status := driver.status("cuCtxSynchronize"):
                raise PtxspliceError(f"it failed with {driver.error_name(status)}")
            taken.snapshot.finish(driver)
            self.spool.put_away(taken.snapshot)
            self.taken.append(taken)
            name = short(launch.loaded.kernel.name)
            print(f"ptxsplice: took launch {launch.number} of {name}", file=sys.stderr, flush=True)

        return finish

    def _usage(self, loaded: Loaded) -> tuple[list[Ptx], Usage]:
        kernel = loaded.kernel
        if kernel.identity not in self._usages:
            assert kernel.ptx
            modules, entry = [kernel.ptx], kernel.ptx.module.functions[kernel.name]
            if loaded.code and _needs_linking(kernel.ptx):
                others = (each for each in loaded.code.modules if each.target == kernel.ptx.target)
                modules += [each for each in others if each.text != kernel.ptx.text]
            usage = Usage(entry, Linked(each.module for each in modules))
            self._usages[kernel.identity] = modules, usage
        return self._usages[kernel.identity]


def _needs_linking(ptx: Ptx) -> bool:
    module = ptx.module
    functions = (each for each in module.functions.values() if not (each.defined or each.alias_of))
    variables = (each for each in module.variables.values() if each.linkage == "extern")
    return any(each.name not in DRIVER_FUNCTIONS for each in functions) or any(
        each.space != "shared" for each in variables
    )


@contextlib.contextmanager
def _scratch_in(output: Path) -> Iterator[Path]:
    """On the same disk as the captures, so that each appears whole or not at all."""
    existed = output.exists()
    try:
        output.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=output)
    except OSError as error:
        raise PtxspliceError(
            f"cannot write into {output}: {error.strerror}", hint="name a folder for the captures"
        ) from None
    try:
        with scratch:
            yield Path(scratch.name).absolute()
    finally:
        if not existed:
            with contextlib.suppress(OSError):
                output.rmdir()  # only if it is empty


def _store_all(taker: _Taker, program: Program, output: Path, replay: str | None) -> list[Stored]:
    stored: list[Stored] = []
    waiting = deque(taker.taken)

    def store_next(backend: str | None) -> None:
        launch = waiting[0].launch
        with (
            survived(partial(taker.missed, launch.loaded, launch.number)),
            tempfile.TemporaryDirectory(dir=taker.scratch) as scratch,
        ):
            places = {each.folder for each in stored}
            stored.append(_store(waiting[0], program, output, Path(scratch), backend, places))
        waiting.popleft()

    taker.spool.bring_back()
    try:
        with progress("replaying captures", len(waiting)) as advance:
            while waiting:
                store_next(replay)
                advance(1)
    finally:
        while waiting:  # an interrupt costs only their replays
            store_next(None)
    return stored


def _store(
    taken: Taken,
    program: Program,
    output: Path,
    scratch: Path,
    replay: str | None,
    places: set[Path],
) -> Stored:
    loaded, number = taken.launch.loaded, taken.launch.number
    folder, verdict, message, notes = prove(taken, scratch, replay)
    if not taken.modules[0].runs_on(loaded.card.capability):
        notes.append(
            f"its PTX is for {taken.modules[0].target_name}; "
            f"the program ran other code, for sm_{loaded.card.capability}"
        )
    origin = {
        "command": [os.fspath(each) for each in program.command],
        "kernel": loaded.kernel.name,
        "launch": number,
        "device": loaded.card.name,
        "replay": verdict,
        "message": message,
        "notes": notes,
    }
    wanted = output / folders.folder_name(loaded.kernel.name, number)
    place = folders.publish(folder, wanted, origin, places)
    size = sum(path.stat().st_size for path in place.iterdir())
    return Stored(loaded.kernel.name, number, place, size, verdict, message, tuple(notes))


def _why_nothing(outcome: Outcome, selection: Selection, some_skipped: bool) -> str:
    launched = [each for each in outcome.kernels if each.launches]
    chosen = [each for each in launched if selection.has_kernel(each.name)]
    if some_skipped:
        return "nothing could be stored"
    if chosen:
        most = max(each.launches for each in chosen)
        return f"no kernel reached launch {selection.launches}; the most in one process was {most}"
    if launched:
        names = dict.fromkeys(short(each.name) for each in launched)
        wanted = " or ".join(map(repr, selection.texts))
        return f"no kernel has {wanted} in its name; {suggest(selection.texts[0], names)}"
    return outcome.why_no_launch
