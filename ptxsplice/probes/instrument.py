"""Put probes into a module. They store registers as it runs, and change nothing else."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ptxsplice.ir import Module, parse
from ptxsplice.ir.model import Function
from ptxsplice.probes.buffer import VARIABLE, BufferSink
from ptxsplice.probes.sites import ProbeSite, Sites
from ptxsplice.probes.stores import fresh_prefix, probe_edits
from ptxsplice.probes.window import Window, WindowSink
from ptxsplice.source import Edit

_THREADS_THAT_ALWAYS_FIT = 256  # with 255 registers each


class Instrumented(NamedTuple):
    """A module with probes in it. They store nothing until `variable` describes a buffer."""

    module: Module
    variable: str


def instrument(
    function: Function,
    sites: Sequence[ProbeSite],
    threads: int,
    replayed: Collection[str] = (),
    also: Sequence[Edit] = (),
) -> Instrumented:
    """The function's module, with these sites probed into a buffer of their own.

    `threads` is the largest block that the function is launched with. `also` are further edits
    of the same text, which leave its mma where they are.
    """
    edits = probe_edits(function, sites, BufferSink(sites, replayed))
    bounded = function.directives.keys() & {"maxntid", "reqntid", "maxnreg"}
    if function.is_entry and threads > _THREADS_THAT_ALWAYS_FIT and not bounded:
        # Probes cost registers. Told the block's size, ptxas spills before it stops fitting.
        start = function.body.scopes[0].start
        edits.append(Edit(start, start, f" .maxntid {threads} "))
    source = function.module.source
    module = parse(source.patched([*edits, *also]), source.name)
    return Instrumented(module, fresh_prefix(function.module) + VARIABLE)


def window_edits(
    function: Function,
    window: Window,
    phases: str | Iterable[str] | None = None,
    policy: str = "dataflow",
) -> list[Edit]:
    """Insertions that probe a kernel's phases, or all of them, into a window of its own buffer.

    A phase that was cut away keeps its place in the window, for the callee to fill.
    """
    sites = Sites(function, policy).choose(phases)
    return probe_edits(function, sites, WindowSink(function, window, sites))
