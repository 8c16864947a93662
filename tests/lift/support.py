"""Lifting in memory, and running the result."""

import random

from ptxsplice import Cut, PtxspliceError, Recipe, run, splice, support_header
from ptxsplice.lift.source_file import callee_source, kernel_source
from ptxsplice.recipe.lifting import compile_kernel, with_kernel
from ptxsplice.recipe.splicing import digest_of
from ptxsplice.rewrite.abi import derive


def standalone(function):
    """The function's module, with the kernel lifted and compiled again."""
    return with_kernel(function, compile_kernel(kernel_source(function), function))


def spliced(function, region, folder, inline=False, **options):
    """The function's module, with a region cut out in favour of its lifted code."""
    abi = derive(function, region, name="port", **options)
    (folder / "port.cu").write_text(callee_source(abi))
    (folder / "ptxsplice.h").write_text(support_header())
    cut = Cut(
        region, callee=folder / "port.cu", digest=digest_of(abi.region), inline=inline, **options
    )
    return splice(
        Recipe(module="kernel.ptx", entry=function.name, cuts=[cut]), function.module
    ).module


def some_region(function, seed):
    """A legal region of lines."""
    numbers, lines = random.Random(seed), [each.line for each in function.body.instructions]
    region = "L{}..L{}".format(*sorted(numbers.choices(lines, k=2)))
    try:
        derive(function, region)
    except PtxspliceError as error:
        if "nearest legal region" not in error.hint:
            raise
        return error.hint.split()[-1]
    return region


def results(plan, module=None, backend="cpu"):
    found = run(plan, module=module, backend=backend, model="sm_90" if backend == "cpu" else None)
    return {name: found[name].tobytes() for name in found}
