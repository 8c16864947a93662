"""What an ordinary run does about a race: it asks the sanitizer whether that one counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ptxsplice.emulator import findings
from ptxsplice.emulator.batch import Launch
from ptxsplice.emulator.memory.journal import Journal
from ptxsplice.emulator.sanitizer import verdicts
from ptxsplice.emulator.sanitizer.instrument import Instrumenter
from ptxsplice.emulator.sanitizer.records import Doubts, Record, Recorder
from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding
from ptxsplice.emulator.translation import translate
from ptxsplice.source import Fault

# An ordinary run does not look for these, so it does not stop at them here either.
_ONLY_IN_SANITIZE = {
    *("warp_race", "global_memory_race", "read_only_load", "peer_exited", "peer_not_started"),
    *("missing_proxy_fence", "missing_wgmma_fence", "accumulator_in_flight"),
    *("mbarrier_initialised_twice", "mbarrier_bytes", "exit_before_copy", "divergent_barrier"),
}


class Appeals:
    def __init__(self, launch: Launch, allow: Sequence[int | str]) -> None:
        program, instrumenter = launch.program, Instrumenter()
        traced, steps = translate(program.entry, program.symbols, program.model, instrumenter)
        self._recorder = Recorder(replace(launch, program=traced), steps, instrumenter.sites, allow)

    def run(
        self, clusters: Sequence[int], journal: Journal, tick: Callable[[int], None], fault: Fault
    ) -> Record:
        """Run a batch again that `fault` has stopped. Raise the first finding that counts."""

        def again(doubts: Doubts | None) -> Record:
            if not journal.whole:
                raise fault
            journal.undo()
            return self._recorder.record(0, 0, clusters, tick, doubts, journal)

        record = again(None)
        record.accesses = {}
        verdict = verdicts.verdict(self._recorder, [record])
        if verdict.doubts:
            record = again(verdict.doubts[0])
        counted = [finding for finding in verdict.findings([record]) if _stops_a_run(finding)]
        if counted or record.stopped:
            raise (counted or record.findings[-1:])[0].fault() from None
        return record


def _stops_a_run(finding: SanitizerFinding) -> bool:
    waivable = finding.kind.endswith("race") or finding.kind in findings.UNDEFINED_KINDS
    return finding.kind not in _ONLY_IN_SANITIZE and not (finding.allowed and waivable)
