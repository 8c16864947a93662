"""The CPU with every check on. It lists what it finds, and stops only at a dead end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxsplice.emulator import grid
from ptxsplice.emulator.batch import Launch
from ptxsplice.emulator.device import CpuDevice
from ptxsplice.emulator.sanitizer import nonfinite, verdicts
from ptxsplice.emulator.sanitizer.instrument import Instrumenter
from ptxsplice.emulator.sanitizer.records import Record, Recorder
from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding, merged
from ptxsplice.emulator.sanitizer.verdicts import Verdict
from ptxsplice.emulator.steps import Steps
from ptxsplice.emulator.symbols import Symbols
from ptxsplice.emulator.translation import Translation, translate
from ptxsplice.ir.model import Function


class Outcome(NamedTuple):
    findings: list[SanitizerFinding]  # the allowed ones too
    complete: bool  # every launch ran to its end
    printed: str


class _Stopped(Exception):
    """The launches that follow would run on the results of half a launch."""


class _TooHasty(Exception):
    """Something was found in a run that machine code had a part in."""


@dataclass(eq=False)
class _Launched:
    """What the runs so far have shown of one launch."""

    kept: frozenset[int] = frozenset()
    verdict: Verdict | None = None
    findings: list[SanitizerFinding] | None = None  # once they are certain
    stopped: bool = False
    printed: list[str] = field(default_factory=list)


def sanitized(
    work: Callable[[CpuDevice], None],
    model: str | None = None,
    allow: Sequence[int | str] = (),
    first_nonfinite: bool = False,
    workers: int | None = None,
) -> Outcome:
    """What is found while `work` fills a device and launches on it.

    It is called again, with a fresh device, where a read races: only a second run, with the read's
    value marked, shows whether that value is used. And it starts anew, without machine code, if
    anything is found with it: such a trace does not have each read at its own line and time.
    """
    launches: list[_Launched] = []
    hasty = True
    while not launches or any(each.findings is None for each in launches):
        device = _SanitizingDevice(model, workers, allow, first_nonfinite, launches, hasty)
        try:
            work(device)
        except _Stopped:
            pass
        except _TooHasty:
            launches.clear()
            continue
        finally:
            hasty = device.hasty
            device.close()
        if not launches:
            break
        # Racing blocks may lead two runs different ways.
        del launches[device.launched :]
    found = [finding for each in launches for finding in each.findings or ()]
    later = [finding for finding in found if finding.kind == nonfinite.KIND][1:]
    findings = merged(finding for finding in found if not any(finding is each for each in later))
    printed = "".join(text for each in launches for text in each.printed)
    return Outcome(findings, not any(each.stopped for each in launches), printed)


class _SanitizingDevice(CpuDevice):
    def __init__(
        self,
        model: str | None,
        workers: int | None,
        allow: Sequence[int | str],
        first_nonfinite: bool,
        launches: list[_Launched],
        hasty: bool,
    ) -> None:
        super().__init__(model, checks=True, workers=workers, allow=allow)
        self.launched = 0
        self.hasty, self._was_hasty = hasty, False
        self._first_nonfinite = first_nonfinite
        self._known = launches
        self._instrumenters: dict[Function, Instrumenter] = {}

    def _translate(self, entry: Function, symbols: Symbols, model: str | None) -> Translation:
        self._instrumenters[entry] = Instrumenter(self._first_nonfinite)
        return translate(entry, symbols, model, self._instrumenters[entry])

    def _execute(self, launch: Launch, steps: Steps) -> None:
        if self.launched == len(self._known):
            self._known.append(_Launched())
        known, entry = self._known[self.launched], launch.program.entry
        self.launched += 1
        instrumenter, program = self._instrumenters[entry], launch.program
        program.seeks_stretches = self.hasty and not (
            program.has_stretches or instrumenter.watches_registers
        )
        recorder = Recorder(launch, steps, instrumenter.sites, self._allow, known.kept)
        records = self._records(recorder, known.verdict)
        self._was_hasty |= any(record.hasty for record in records)
        if known.verdict is None:
            known.printed = [text for record in records for text in record.printed]
            if missing := verdicts.unrecorded(records) - known.kept:
                known.kept |= missing
            else:
                known.verdict = verdicts.verdict(recorder, records)
                known.findings = None if known.verdict.doubts else known.verdict.findings(records)
        elif known.findings is None:
            known.findings = known.verdict.findings(records)
        if (known.verdict and known.verdict.races) or any(record.findings for record in records):
            self.hasty = False
            if self._was_hasty:
                raise _TooHasty
        known.stopped = any(record.stopped for record in records)
        if known.stopped:
            raise _Stopped

    def _records(self, recorder: Recorder, verdict: Verdict | None) -> list[Record]:
        stopped = False

        def work(part: grid.Part, tick: Callable[[int], None]) -> Record:
            nonlocal stopped
            if stopped:  # its blocks may wait for those that did not end
                return Record(recorder.history(part.first, part.clusters))
            doubts = None if verdict is None else verdict.doubts.get(part.number, {})
            record = recorder.record(part.number, part.first, part.clusters, tick, doubts)
            stopped = record.stopped
            return record

        return grid.each_batch(recorder.launch, self._workers, work)
