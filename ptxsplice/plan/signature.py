"""A launch against its entry's signature and directives: the same on every backend."""

from __future__ import annotations

import math

from ptxsplice.ir.model import Function, Variable
from ptxsplice.plan.arguments import POINTER_BYTES
from ptxsplice.plan.demands import Refusal
from ptxsplice.plan.launches import Launch, required_cluster
from ptxsplice.plan.model import Plan
from ptxsplice.plan.tensor_maps import TensorMap
from ptxsplice.source import PtxspliceError

_BY_ADDRESS = 'to pass its address, put it in a buffer: `size = 128`, `pointers = {{ 0 = "{}" }}`'
_START = "`ptxsplice plan` writes a plan with the entry's own parameters"


def shown(variable: Variable) -> str:
    """A declaration's type: `.b8[144]`."""
    return f".{variable.type}" + "".join(f"[{extent}]" for extent in variable.dims)


def check_arguments(plan: Plan, launch: Launch) -> None:
    entry, arguments = plan.entry(launch), map(plan.resolve, launch.args)
    if len(launch.args) != len(entry.params):
        signature = ", ".join(map(shown, entry.params))
        raise Refusal(
            "parameters",
            f"the entry takes {len(entry.params)} parameters ({signature}), "
            f"but the plan gives {len(launch.args)} arguments",
            entry.span._replace(end=entry.span.start + 1),
            hint=_START,
        )
    for number, (parameter, argument) in enumerate(zip(entry.params, arguments, strict=True), 1):
        if not argument.suits(parameter):
            by_address = isinstance(argument, TensorMap) and parameter.size == POINTER_BYTES
            raise Refusal(
                "parameters",
                f"argument {number} is {argument.describe()}, but its parameter is "
                f"{shown(parameter)} ({parameter.size} bytes)",
                parameter.span,
                hint=_BY_ADDRESS.format(argument) if by_address else _START,
            )


def check_variables(plan: Plan) -> None:
    for name, given in plan.variables.items():
        variable, argument = plan.linked.variable(name)[1], plan.resolve(given)
        if not argument.suits(variable):
            raise PtxspliceError(
                f"the plan gives {argument.describe()} for {name}, which is "
                f"{shown(variable)} ({variable.size} bytes)",
                variable.span,
                hint="give a value of the variable's type and size",
            )
    for name in plan.output_variables:
        plan.variable(name)


def check_block(entry: Function, launch: Launch) -> None:
    """`.reqntid` fixes each extent; `.maxntid` bounds only their product."""
    block, threads = list(launch.block), math.prod(launch.block)
    span = entry.span._replace(end=entry.span.start + 1)
    required = entry.directives.get("reqntid")
    if required and (wanted := [*required, 1, 1][:3]) != block:
        raise Refusal(
            "threads",
            f"the block is {block}, but the entry's .reqntid requires {wanted}",
            span,
            hint=f"write `block = {wanted}`",
        )
    most = entry.directives.get("maxntid")
    if most and threads > math.prod(most):
        raise Refusal(
            "threads",
            f"the block has {threads} threads, but the entry's .maxntid allows {math.prod(most)}",
            span,
            hint="choose a smaller block",
        )


def check_cluster(entry: Function, launch: Launch) -> None:
    span = entry.span._replace(end=entry.span.start + 1)
    required, cluster = required_cluster(entry), launch.cluster_for(entry)
    if cluster is None:
        if "explicitcluster" in entry.directives:
            message = "the entry has .explicitcluster, but the launch has no cluster"
            raise Refusal("grid", message, span, hint="add one, such as `cluster = [2, 1, 1]`")
        return
    if required and cluster != required:
        raise Refusal(
            "grid",
            f"the cluster is {list(cluster)}, but the entry's .reqnctapercluster requires "
            f"{list(required)}",
            span,
            hint=f"write `cluster = {list(required)}`",
        )
    most = entry.directives.get("maxclusterrank")
    if most and math.prod(cluster) > most[0]:
        raise Refusal(
            "grid",
            f"the cluster has {math.prod(cluster)} blocks, but the entry's .maxclusterrank allows "
            f"{most[0]}",
            span,
            hint="choose a smaller cluster",
        )
    if any(blocks % extent for blocks, extent in zip(launch.grid, cluster, strict=True)):
        owner = "the entry's" if required else "the"
        raise Refusal(
            "grid",
            f"the grid {list(launch.grid)} is no multiple of {owner} cluster {list(cluster)}",
            span,
            hint="round the grid up; it counts blocks, not clusters",
        )
