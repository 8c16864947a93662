"""One launch of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ptxsplice.ir.model import Function
from ptxsplice.plan import values
from ptxsplice.plan.arguments import Argument, argument
from ptxsplice.plan.device import Dim3


@dataclass(frozen=True, eq=False, init=False)
class Launch:
    """One step. `entry` is a name, a unique part of one, or None for the only one."""

    entry: str | None
    grid: Dim3  # in blocks, with a cluster too
    block: Dim3
    args: tuple[Argument, ...]
    shared: int  # dynamic shared bytes
    name: str | None  # by default a step goes by its entry's name
    cluster: Dim3 | None  # by default the entry's `.reqnctapercluster`, if it has one
    cooperative: bool  # all blocks run at once, and may wait for each other

    def __init__(
        self,
        entry: str | None,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[object] = (),
        shared: int = 0,
        name: str | None = None,
        *,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
    ) -> None:
        if not isinstance(args, (list, tuple)):
            raise values.wrong("args", args, "a list")
        values.settle(
            self,
            entry=None if entry is None else values.text(entry, "entry"),
            grid=_dim3(grid, "grid"),
            block=_dim3(block, "block"),
            args=tuple(map(argument, args)),
            shared=values.whole(shared, "shared"),
            name=None if name is None else values.text(name, "name"),
            cluster=None if cluster is None else _dim3(cluster, "cluster"),
            cooperative=values.flag(cooperative, "cooperative"),
        )

    def cluster_for(self, entry: Function) -> Dim3 | None:
        """The cluster that it runs with, or None for a launch without clusters."""
        return self.cluster or required_cluster(entry)


def required_cluster(entry: Function) -> Dim3 | None:
    stated = entry.directives.get("reqnctapercluster")
    return _dim3([max(extent, 1) for extent in stated], ".reqnctapercluster") if stated else None


def _dim3(value: object, what: str) -> Dim3:
    given = values.extents(value, what)
    if not 1 <= len(given) <= 3:
        raise values.wrong(what, value, "one to three numbers")
    x, y, z = (*given, 1, 1)[:3]
    return x, y, z
