"""One run of a plan on the CPU with every check on, and the list of all that it finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ptxsplice.emulator.sanitizer.reporting import SanitizerFinding, listed
from ptxsplice.ir.model import Module
from ptxsplice.plan import Plan, open_plan, values
from ptxsplice.plan.device import Device
from ptxsplice.session.rounds import Session
from ptxsplice.source.files import StrPath


@dataclass(frozen=True)
class SanitizerReport:
    """True only if there is no finding."""

    findings: tuple[SanitizerFinding, ...]
    allowed: tuple[SanitizerFinding, ...]  # those that the plan's `allow` accepts
    complete: bool  # false if a finding left no way to go on
    printed: str = ""  # by the kernels' printf

    def __bool__(self) -> bool:
        return not self.findings

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "allowed": [finding.to_json() for finding in self.allowed],
            "complete": self.complete,
        }

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [listed(self.findings), self._summary()]))

    def _summary(self) -> str:
        count = len(self.findings)
        summary = f"{count or 'no'} finding{'s' * (count != 1)}"
        if self.allowed:
            lines = ", ".join(map(str, dict.fromkeys(finding.line for finding in self.allowed)))
            summary += f"; {len(self.allowed)} allowed by the plan, at line {lines}"
        return summary if self.complete else f"{summary}; the run could not go on to its end"


class _SessionOn(Session):
    def __init__(self, device: Device, plan: Plan, model: str | None) -> None:
        self._given = device
        super().__init__(plan, model=model)

    def _open_device(self, backend: str, model: str | None, fuse: bool) -> Device:
        super()._open_device(backend, model, fuse).close()  # which admits the plan
        return self._given


def sanitize(
    plan: Plan | StrPath,
    *,
    module: StrPath | Module | None = None,
    model: str | None = None,
    nonfinite: bool = False,
) -> SanitizerReport:
    """Run a plan on the CPU with every check, and list all findings.

    With `nonfinite`, the first instruction that makes a NaN or an infinity is one of them.
    """
    return sanitize_session(open_plan(plan, module), Session.launch, model, nonfinite)


def sanitize_session(
    plan: Plan, use: Callable[[Session], None], model: str | None, nonfinite: bool = False
) -> SanitizerReport:
    """The same for whatever `use` launches. It may be called again, with a fresh session."""
    from ptxsplice.emulator.sanitizer.device import sanitized

    model = plan.model if model is None else values.text(model, "model").lower()

    def work(device: Device) -> None:
        with _SessionOn(device, plan, model) as session:
            use(session)

    findings, complete, printed = sanitized(work, model, plan.allow, nonfinite)
    return SanitizerReport(
        tuple(finding for finding in findings if not finding.allowed),
        tuple(finding for finding in findings if finding.allowed),
        complete,
        printed,
    )
