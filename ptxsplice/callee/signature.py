"""Whether a function that someone wrote can take the call that a cut makes."""

from __future__ import annotations

from itertools import zip_longest

from ptxsplice.ir.model import Function, Variable
from ptxsplice.source import PtxspliceError


def check_signature(declared: Function, defined: Function) -> None:
    """Refuse a definition whose parameters or results are not those of the declaration."""
    if difference := _difference(declared, defined):
        raise PtxspliceError(
            f"the signature of {defined.name} does not match its call: {difference}",
            defined.span,
            hint="build the callee against the header that `ptxsplice scaffold` writes; "
            "`ptxsplice abi` lists what is passed",
        )


def _difference(declared: Function, defined: Function) -> str | None:
    if len(declared.params) != len(defined.params):
        return f"it takes {len(defined.params)} parameters and is passed {len(declared.params)}"
    for number, (passed, taken) in enumerate(zip(declared.params, defined.params, strict=True), 1):
        if _form(passed) != _form(taken):
            return f"parameter {number} is {_form(taken)} and is passed as {_form(passed)}"
    for wanted, given in zip_longest(declared.returns, defined.returns):
        if _form(wanted) != _form(given):
            return f"it returns {_form(given)} where the call expects {_form(wanted)}"
    return None


def _form(parameter: Variable | None) -> str:
    """What must agree. Integer, float and untyped bits of one width pass for each other."""
    if parameter is None:
        return "nothing"
    if parameter.dims:
        return f".{parameter.space} .align {parameter.align} .b8[{parameter.size}]"
    if parameter.type == "pred":
        return f".{parameter.space} .pred"
    return f".{parameter.space} .b{8 * parameter.size}"
