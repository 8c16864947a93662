"""One whole run of a plan."""

from __future__ import annotations

from ptxsplice.ir.model import Module
from ptxsplice.plan import Plan, open_plan
from ptxsplice.session.partial import Blocks
from ptxsplice.session.results import Result
from ptxsplice.session.rounds import Session
from ptxsplice.source import PtxspliceError
from ptxsplice.source.files import StrPath, protect_inputs


def run(
    plan: Plan | StrPath,
    output: StrPath | None = None,
    *,
    backend: str = "cpu",
    model: str | None = None,
    module: StrPath | Module | None = None,
    fuse: bool = False,
    blocks: Blocks | None = None,
) -> Result:
    """Run every launch in order, and return the outputs; with `output`, store them as `.npz`.

    With `blocks`, such as `0..3,8`, only those of the last launch run, and the result is partial.
    """
    original = open_plan(plan)
    opened = original.with_module(module)
    if output is not None:
        protect_inputs(output, {*original.paths, *opened.paths})
        if not opened.outputs:
            raise PtxspliceError(
                f"{opened.name} has no output, so there would be nothing to store",
                hint="add `output = true` to a buffer",
            )
    with Session(opened, backend=backend, model=model, fuse=fuse, blocks=blocks) as session:
        session.launch()
        result = session.result()
    if output is not None:
        result.save(output, [session.plan.open_module().source.name])  # it may lie in a folder
    return result
