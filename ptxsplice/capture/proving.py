"""Finds the smallest arrangement of a snapshot that replays, and says how well it does."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Collection
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

from ptxsplice import cuda
from ptxsplice.capture import replay, trimming
from ptxsplice.capture.arrangement import Arrangement, Piece, Taken
from ptxsplice.capture.replay import Run
from ptxsplice.capture.trimming import Touched
from ptxsplice.source import Fault, PtxspliceError, limits

Verdict = Literal["equal", "fusion", "sampled", "differs", "not_replayed"]


class Proof(NamedTuple):
    folder: Path
    verdict: Verdict
    message: str
    notes: list[str]


class _Written(NamedTuple):
    arrangement: Arrangement
    folder: Path


def prove(taken: Taken, scratch: Path, backend: str | None) -> Proof:
    """Write a capture into a new folder under `scratch`. Without a backend it is not replayed."""
    prover = _Prover(taken, scratch)
    verdict, message = prover.judge(backend)
    notes = prover.notes
    if backend and not prover.is_trimmed:
        notes.append("it is not trimmed, since no replay shows which memory it can do without")
    if all(each.after is each.before for each in taken.snapshot.writable):
        notes.append("the launch left memory as it found it, so equal results prove little")
    if taken.snapshot.left_out and verdict not in ("equal", "fusion"):
        notes.append(
            f"{taken.snapshot.left_out:,} bytes that it may use were left out: "
            f"raise {limits.CAPTURE_BYTES.variable}"
        )
    return Proof(prover.best.folder, verdict, message, notes)


class _Prover:
    def __init__(self, taken: Taken, scratch: Path) -> None:
        self._taken, self._scratch = taken, scratch
        self._fused = taken.launch.loaded.fused
        self.best = self._write(trimming.whole(taken.snapshot))
        self.is_trimmed = False
        self.notes: list[str] = []

    def judge(self, backend: str | None) -> tuple[Verdict, str]:
        if backend is None:
            return "not_replayed", "not replayed"
        if backend == "cuda":
            return self._judge_on_gpu(None)
        try:
            run = self._trim_on_cpu()
        except PtxspliceError as error:
            return self._judge_without_cpu(error)
        if not run.mismatches:
            return "equal", "replays on the CPU with the program's bits"
        return self._explain(run)

    def _trim_on_cpu(self) -> Run:
        checks = True
        try:
            first = replay.on_cpu(*self.best, checks)
        except Fault as fault:
            first = replay.on_cpu(*self.best, checks := False)
            self.notes.append(f"`run` needs PTXSPLICE_CHECKS=0 to get past this: {_brief(fault)}")
        # The first run ended in time, so no later one should fail by a whisker.
        return self._trim(first, [first.marks], partial(replay.on_cpu, checks=checks, patience=3))

    def _trim(self, whole: Run, guesses: list[Touched], run: Callable[..., Run]) -> Run:
        """Keep the first trimming that gives the same bits as the whole allocations."""
        tried = []
        for marks, split in product(guesses, (True, False)):
            pieces = trimming.trimmed(self._taken.snapshot, marks, split)
            if (spans := [each.span for each in pieces]) in tried:
                continue
            tried.append(spans)
            with contextlib.suppress(PtxspliceError):
                written = self._write(pieces)
                if (trimmed := run(*written)).signature == whole.signature:
                    self.best, self.is_trimmed = written, True
                    return trimmed
        return whole

    def _judge_without_cpu(self, error: PtxspliceError) -> tuple[Verdict, str]:
        problem, sample = f"the CPU cannot replay it: {_brief(error)}", None
        if isinstance(error, replay.TooSlow):
            with contextlib.suppress(PtxspliceError):  # its blocks may wait for the others
                sample = replay.corners_on_cpu(*self.best)
        agrees = sample and sample.compared and not sample.mismatches
        if agrees:
            problem = (
                f"its corner blocks replay on the CPU with the program's bits; {error.message}"
            )
        if not cuda.why_unavailable():
            verdict, message = self._judge_on_gpu(sample)
            return verdict, f"{message}; {problem}"
        if sample and sample.mismatches:
            problem += f"; with only its corner blocks, {_first(sample, 'on the CPU')}"
        if isinstance(error, Fault):
            return "differs", problem
        return "sampled" if agrees else "not_replayed", problem

    def _judge_on_gpu(self, sample: Run | None) -> tuple[Verdict, str]:
        """What a sample of blocks has touched is a guess at what all of them do."""
        guesses: list[Touched] = [sample.marks] if sample else []
        guesses.append(trimming.from_pointers(self._taken.snapshot, self.best.arrangement.pieces))
        try:
            plain = replay.on_gpu(*self.best, fuse=False)
            if not plain.mismatches:
                self._trim(plain, guesses, partial(replay.on_gpu, fuse=False))
                return "equal", "replays on the GPU with the program's bits"
            if self._fused and not replay.on_gpu(*self.best, fuse=True).mismatches:
                plain = self._trim(plain, guesses, partial(replay.on_gpu, fuse=False))
                return "fusion", _only_fusion(_first(plain, "on the GPU"))
            return "differs", _first(plain, "on the GPU") + self._unrepeatable(plain)
        except PtxspliceError as error:
            verdict: Verdict = "differs" if isinstance(error, Fault) else "not_replayed"
            return verdict, f"the GPU cannot replay it: {_brief(error)}"

    def _explain(self, run: Run) -> tuple[Verdict, str]:
        difference = _first(run, "on the CPU")
        if reason := cuda.why_unavailable():
            if self._fused and self._taken.usage.may_fuse:
                difference += (
                    "; the program let ptxas fuse `mul` and `add`, and the GPU backend could tell "
                    f"whether that is the cause, but {reason}"
                )
            return "differs", difference
        try:
            plain = replay.on_gpu(*self.best, fuse=False)
            if not plain.mismatches:
                return "differs", (
                    f"{difference}; the GPU replays it with the program's bits, so it depends on "
                    "the order of threads, or the CPU is wrong"
                )
            fused = replay.on_gpu(*self.best, fuse=self._fused)
            if not fused.mismatches and plain.signature == run.signature:
                return "fusion", _only_fusion(difference)
            if not fused.mismatches:
                return "differs", f"{difference}; the GPU gives the program's bits with --fuse"
            return "differs", difference + self._unrepeatable(plain)
        except PtxspliceError as error:
            return "differs", f"{difference}; the GPU cannot replay it: {_brief(error)}"

    def _unrepeatable(self, plain: Run) -> str:
        again = replay.on_gpu(*self.best, fuse=False)
        return "; two runs on the GPU differ too" * (again.signature != plain.signature)

    def _write(self, pieces: Collection[Piece]) -> _Written:
        folder = Path(tempfile.mkdtemp(dir=self._scratch), "capture")
        folder.mkdir()
        (arrangement := Arrangement(self._taken, pieces)).write(folder)
        return _Written(arrangement, folder)


def _first(run: Run, where: str) -> str:
    others = ", ".join(each.name for each in run.mismatches[1:])
    text = run.mismatches[0].describe("in the program", where)
    return f"{text}; also in {others}" if others else text


def _only_fusion(difference: str) -> str:
    return (
        f"only ptxas's fusion of `mul` and `add` sets it apart from the program: {difference}; "
        "`run --backend cuda --fuse` gives the program's bits"
    )


def _brief(error: PtxspliceError) -> str:
    line = error.message.partition("\n")[0]
    return f"line {error.line}: {line}" if error.line else line
