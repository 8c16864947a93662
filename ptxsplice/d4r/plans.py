"""A replay capture as a plan, with its images from a launch dump."""

from __future__ import annotations

import filecmp
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ptxsplice import ir
from ptxsplice.d4r.captures import (
    Capture,
    Dumped,
    launch_folders,
    launch_number,
    read_capture,
    read_launch,
    results_beside,
)
from ptxsplice.d4r.environment import PTX_DIR
from ptxsplice.d4r.images import images_of
from ptxsplice.ir import Function
from ptxsplice.plan import Buffer, Launch, Plan, Pointer, Struct, save_plan
from ptxsplice.plan.arguments import POINTER_BYTES, Argument
from ptxsplice.plan.elements import STORAGE
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath, protect_inputs
from ptxsplice.source.npz import write_npz


@dataclass(frozen=True)
class ImportedPlan:
    plan: Plan
    notes: tuple[str, ...]  # what d4r's files do not record, and the plan assumes
    path: Path | None = None  # where it was written


@dataclass(frozen=True)
class ImportedLaunches:
    plans: tuple[ImportedPlan, ...]
    failed: tuple[str, ...]  # a message for each launch that has no plan


def open_entry(module: StrPath | None, kernel: str | None) -> Function:
    where = module or os.environ.get(PTX_DIR)
    if not where:
        raise PtxspliceError(
            "d4r's files do not hold the kernel's PTX",
            hint=f"name its module, or a folder of modules, with --module or {PTX_DIR}",
        )
    return ir.open_function(where, kernel)


def import_capture(
    capture: StrPath,
    output: StrPath | None = None,
    *,
    module: StrPath | None = None,
    dump: StrPath | None = None,
    launch: int | None = None,
    expected: StrPath | None = None,
    log: StrPath | None = None,
) -> ImportedPlan:
    """A plan that replays one launch, written to `output` if given. Its data stays where it is.

    `dump` is the folder of a launch dump, `launch` the launch's number, and `log` the run's log,
    which has the samplers; a whole capture brings its own. `expected` receives the recorded
    results of the plan's outputs, in the form of `run`'s.
    """
    found = read_capture(_one_launch(Path(capture), launch))
    return _imported(found, open_entry(module, found.kernel), output, dump, launch, expected, log)


def import_launches(
    capture: StrPath,
    output: StrPath | None = None,
    *,
    module: StrPath | None = None,
    dump: StrPath | None = None,
    expected: StrPath | None = None,
    log: StrPath | None = None,
) -> ImportedLaunches:
    """A plan for each launch of a whole capture; a launch that fails does not stop the others.

    The folder `output` receives `NNNNNN-KERNEL.toml`, and recorded results beside it as
    `NNNNNN-KERNEL.expected.npz`. An `output` or `expected` that names a file gets the launch's
    number before its suffix.
    """
    plans, failed = [], []
    entry_of = functools.cache(lambda kernel: open_entry(module, kernel))
    folders = launch_folders(capture) or [Path(capture)]
    for folder in folders:
        try:
            found = read_capture(folder)
            name = found.folder.resolve().name.removeprefix("replay-")
            path = _for_launch(Path(output), name, ".toml") if output else None
            results = _for_launch(Path(expected), name, ".npz") if expected else None
            if path and not results and (dump or results_beside(found)):
                results = path.with_suffix(".expected.npz")
            plans.append(_imported(found, entry_of(found.kernel), path, dump, None, results, log))
        except PtxspliceError as error:
            if len(folders) == 1:
                raise
            failed.append(f"{folder.name}: {error}")
    return ImportedLaunches(tuple(plans), tuple(failed))


def _for_launch(path: Path, name: str, suffix: str) -> Path:
    if path.suffix.lower() == suffix:
        return path.with_stem(f"{path.stem}-{name.partition('-')[0]}")
    return path / f"{name}{suffix}"


def _one_launch(capture: Path, launch: int | None) -> Path:
    folders = launch_folders(capture)
    chosen = [each for each in folders if launch in (None, launch_number(each))]
    if folders and len(chosen) != 1:
        numbers = ", ".join(str(launch_number(each)) for each in folders[:20])
        raise PtxspliceError(
            f"{capture} holds launches {numbers}" + (f", but not {launch}" if not chosen else ""),
            hint="choose one with --launch",
        )
    return chosen[0] if chosen else capture


def _imported(
    found: Capture,
    entry: Function,
    output: StrPath | None,
    dump: StrPath | None,
    launch: int | None,
    expected: StrPath | None,
    log: StrPath | None,
) -> ImportedPlan:
    after = read_launch(dump, found.kernel, launch, found) if dump else results_beside(found)
    if not after and (found.images or expected):
        raise PtxspliceError(
            "a capture holds neither images nor results; a launch dump does",
            hint="name the folder of one with --dump",
        )
    if not log and found.root and (found.root / "run" / "run.log").is_file():
        log = found.root / "run" / "run.log"
    buffers, results = _buffers(found, after)
    images = images_of(found, after, entry, Path(log) if log else None)
    pointers = {at: Pointer(f"alloc{n}", delta) for at, (n, delta) in found.pointers.items()}
    arguments = _arguments(found, entry, pointers | images.handles)
    step = Launch(entry.name, found.grid, found.block, arguments, found.shared)
    plan = Plan(entry.module.source.name, buffers, [step], images=images.images)
    inputs = [*found.files, *plan.paths, *(each.file for each in after), *filter(None, [log])]
    for path in filter(None, (output, expected)):
        protect_inputs(path, inputs)
    if expected:
        _write_expected(plan, results | images.results, expected)
    if output:
        save_plan(plan, output)
    return ImportedPlan(plan, tuple(images.notes), Path(output) if output else None)


def _buffers(capture: Capture, after: list[Dumped]) -> tuple[list[Buffer], dict[str, Path]]:
    """Each is an output, unless the dump shows that the launch left it alone."""
    buffers, results = [], {}
    for number, allocation in capture.allocations.items():
        name = f"alloc{number}"
        if later := allocation_after(capture, number, after):
            results[name] = later.file
        same = later is not None and filecmp.cmp(allocation.file, later.file, shallow=False)
        buffers.append(Buffer(name, file=allocation.file, output=not same))
    if not capture.images and not any(buffer.output for buffer in buffers):
        buffers = [Buffer(buffer.name, file=buffer.file, output=True) for buffer in buffers]
    return buffers, results


def allocation_after(capture: Capture, number: int, after: list[Dumped]) -> Dumped | None:
    """Found by argument, not by address, which differs from one run of a game to the next."""
    offsets = [at for at, (target, _) in capture.pointers.items() if target == number]
    found = next((each for each in after if each.kind == "buffer" and each.offset in offsets), None)
    if found and found.file.stat().st_size != (size := capture.allocations[number].size):
        raise PtxspliceError(
            f"{found.file} is not the {size:,} bytes of the capture's allocation {number}",
            hint="take the capture and the dump of one launch",
        )
    return found


def _arguments(capture: Capture, entry: Function, pointers: dict[int, Pointer]) -> list[Argument]:
    packed = capture.arguments or b""
    end = entry.param_bytes
    if not end <= len(packed) < end + 16:  # a host's struct may be padded
        raise PtxspliceError(
            f"the capture has {len(packed)} bytes of parameters, but {entry.name} takes {end}",
            entry.span,
            hint="name the module of the version that was captured",
        )
    arguments: list[Argument] = []
    left = dict(pointers)
    for parameter, start in entry.param_offsets.items():
        fitting = range(start, start + parameter.size - POINTER_BYTES + 1)
        inside = {at - start: left.pop(at) for at in fitting if at in left}
        data = bytearray(packed[start : start + parameter.size])
        for at in inside:
            data[at : at + POINTER_BYTES] = bytes(POINTER_BYTES)
        whole = inside and parameter.size == POINTER_BYTES and not parameter.dims
        arguments.append(inside[0] if whole else Struct(bytes(data), inside))
    if left:
        raise PtxspliceError(
            f"the capture's pointer at offset {min(left)} lies in no parameter of {entry.name}",
            entry.span,
            hint="name the module of the version that was captured",
        )
    return arguments


def _write_expected(plan: Plan, results: dict[str, Path], path: StrPath) -> None:
    if missing := [memory.name for memory in plan.outputs if memory.name not in results]:
        raise PtxspliceError(
            f"the launch dump lacks {', '.join(missing)}", hint="dump the launch again"
        )
    arrays: dict[str, Any] = {
        each.name: np.fromfile(results[each.name], STORAGE[each.dtype]).reshape(each.extents)
        for each in plan.outputs
    }
    write_npz(path, arrays)
