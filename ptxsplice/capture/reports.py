"""What `capture` and `swap` have to say afterwards."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ptxsplice.capture.kernels import Kernel


@dataclass(frozen=True)
class LaunchedKernel:
    """One kernel of a program, over all its processes."""

    name: str
    launches: int
    in_graphs: int
    ptx: str | None  # the target of its PTX, if it has any
    replaced: int = 0


@dataclass(frozen=True)
class Skipped:
    """Launches that could not be stored or checked."""

    kernel: str
    launches: tuple[int, ...]
    reason: str


@dataclass(frozen=True)
class Stored:
    kernel: str
    launch: int
    folder: Path
    bytes: int
    replay: str  # equal, fusion, sampled, differs or not_replayed
    message: str
    notes: tuple[str, ...]


@dataclass(frozen=True)
class LaunchDifference:
    """The first launch of a kernel at which the replacement left other bits than the original."""

    kernel: str
    launch: int
    message: str
    buffer: str | None  # None if the replacement faulted
    index: int | None
    cause: str | None  # fusion, or unrepeatable, where that was shown


@dataclass(frozen=True)
class _Watched:
    program_exit_code: int
    kernels: tuple[LaunchedKernel, ...]
    skipped: tuple[Skipped, ...]
    problems: tuple[str, ...]  # they were also printed when they arose
    error: str | None  # why the job is not done

    def to_json(self) -> dict[str, Any]:
        def plain(items: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: str(value) if isinstance(value, Path) else value for key, value in items}

        return asdict(self, dict_factory=plain)


@dataclass(frozen=True)
class Captured(_Watched):
    stored: tuple[Stored, ...]

    @property
    def exit_code(self) -> int:
        """The program's, if it failed."""
        differs = any(each.replay == "differs" for each in self.stored)
        return self.program_exit_code or (2 if self.error else int(differs))


@dataclass(frozen=True)
class Swapped(_Watched):
    replaced: int  # launches
    checked: int
    equal: int  # of those, in every bit
    differences: tuple[LaunchDifference, ...]

    @property
    def exit_code(self) -> int:
        """The program's, if it failed."""
        return self.program_exit_code or (1 if self.differences else 2 if self.error else 0)


def summed(kernels: Iterable[Kernel]) -> tuple[LaunchedKernel, ...]:
    same: dict[tuple[str, str], list[Kernel]] = {}
    for kernel in kernels:
        if kernel.launches:
            same.setdefault(kernel.identity, []).append(kernel)
    return tuple(
        LaunchedKernel(
            first.name,
            sum(each.launches for each in (first, *rest)),
            sum(each.in_graphs for each in (first, *rest)),
            first.ptx.target_name if first.ptx else None,
            sum(each.replaced for each in (first, *rest)),
        )
        for first, *rest in same.values()
    )


class Misses:
    def __init__(self) -> None:
        self._launches: dict[tuple[str, str], set[int]] = {}

    def add(self, kernel: Kernel, number: int, reason: str) -> None:
        self._launches.setdefault((kernel.name, reason), set()).add(number)

    def listed(self) -> tuple[Skipped, ...]:
        items = self._launches.items()
        return tuple(Skipped(name, tuple(sorted(all)), reason) for (name, reason), all in items)
