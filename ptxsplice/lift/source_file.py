"""Puts a lifted file together: its declarations, its formulas, and each function that it needs."""

from __future__ import annotations

import math
import textwrap
from collections import Counter

from ptxsplice.callee.support import FILE_NAME
from ptxsplice.ir.model import Function, Relocation, Variable
from ptxsplice.lift import pipeline
from ptxsplice.lift.graph import Routine
from ptxsplice.lift.parameters import Parameters
from ptxsplice.lift.passes.formulas import Formula
from ptxsplice.lift.printing.bodies import body_lines
from ptxsplice.lift.printing.names import Names, require_free, reserved
from ptxsplice.lift.printing.notes import comment
from ptxsplice.lift.printing.text import wrapped
from ptxsplice.lift.surroundings import Callee, WholeFunction
from ptxsplice.lift.symbols import Symbols, kept_name, plain_name
from ptxsplice.lift.translation.calls import formal_type
from ptxsplice.lift.translation.routines import translate
from ptxsplice.rewrite.interface import Abi
from ptxsplice.source import Unsupported
from ptxsplice.source.heap import collector_paused

_SYSTEM_CALLS = {"vprintf", "malloc", "free", "__assertfail"}


def kernel_source(function: Function, language: str = "cuda", policy: str = "dataflow") -> str:
    """A whole kernel, with its own name and parameters."""
    if not function.is_entry:
        raise Unsupported(
            f"{function.name} is no kernel", hint="lift its body as a layer, without --standalone"
        )
    with collector_paused():
        file = _File(function, language, policy, function.name, defining=True)
        head = [f"// {comment(plain_name(function))}, lifted by ptxsplice."]
        return file.text(head, file.function(function))


def callee_source(abi: Abi, language: str = "cuda") -> str:
    """The region of a cut, as the `body` that its header declares."""
    require_free(abi.name, language)
    with collector_paused():
        file = _File(abi.function, language, abi.policy, abi.name, defining=False)
        title = comment(f"{abi.region.asked} of {plain_name(abi.function)}")
        head = [
            f"// {title}, lifted by ptxsplice.",
            f"// {abi.name}.h says what `in` and `out` hold.",
            f'#include "{abi.name}.h"',
        ]
        return file.text(head, file.callee(abi))


def region_text(abi: Abi) -> str:
    """For reading: the formulas of a region, and its statements."""
    with collector_paused():
        file = _File(abi.function, "cuda", abi.policy, abi.name, defining=False)
        body = textwrap.dedent("\n".join(file.callee(abi)[1:-1]))
        return "\n\n".join([*map("\n".join, file.formulas), body])


class _File:
    def __init__(
        self, function: Function, language: str, policy: str, name: str, defining: bool
    ) -> None:
        if function.module.address_size != 64:
            raise Unsupported(
                "CUDA C++ has no 32-bit addresses any more",
                function.span,
                hint="cut it with a PTX callee",
            )
        self._language, self._policy, self._defining = language, policy, defining
        self._names = Names([name])
        self._symbols = Symbols(self._names, defining)
        self._called: dict[Function, str] = {}
        self._stems: Counter[str] = Counter()  # of the formulas' names
        self.formulas: list[list[str]] = []
        self._declared: set[Variable] = set()  # within the functions that have them

    def _callee_name(self, function: Function) -> str:
        if function not in self._called:
            if function.is_entry or len(function.returns) > 1:
                raise Unsupported(
                    f"C++ cannot call {function.name}",
                    function.span,
                    hint="lift a region that does not use it",
                )
            if function.defined:
                self._called[function] = self._names.fresh(f"{plain_name(function)}_function")
            elif function.name in _SYSTEM_CALLS:
                self._called[function] = f"system_{function.name.strip('_')}"
            else:
                self._called[function] = kept_name(function)
                self._names.taken.add(function.name)
        return self._called[function]

    def _simplify(self, routine: Routine) -> None:
        formulas = pipeline.simplify(routine, self._stems)
        if self._language == "hip":
            _require_portable(routine)
        self.formulas += map(self._formula, formulas)

    def _formula(self, formula: Formula) -> list[str]:
        names = Names([*self._names.taken, *"xyzw"])
        body = body_lines(formula.routine, pipeline.roll(formula.routine), names)
        parameters = ", ".join(f"{x.type} {x.home[0].name}" for x in formula.parameters if x.home)
        head = f"static __device__ {formula.result.type} {formula.stem}({parameters}) {{"
        return [f"// Used {len(formula.uses)} times.", head, *body, "}"]

    def _locals(self, function: Function, body: list[str]) -> list[str]:
        """Declarations of the function's own arrays."""
        own = [
            v
            for v in self._symbols.used("\n".join(body))
            if v.scope and v in function.body.variables
        ]
        own.sort(key=lambda variable: variable.span.start)
        inside = [variable for variable in own if variable.space in ("shared", "local")]
        self._declared.update(inside)
        return [
            f"    {line}" for v in inside for line in self._symbols.declaration(v, self._called)
        ]

    def callee(self, abi: Abi) -> list[str]:
        around = Callee(abi, self._symbols, self._callee_name)
        routine = translate(abi.function, abi.region.first, abi.region.stop, around, self._policy)
        self._simplify(routine)
        body = body_lines(routine, pipeline.roll(routine), Names(self._names.taken))
        hidden = [f"    using ptxsplice::{abi.name};"] * (abi.name in reserved())
        head = f"__device__ void {abi.name}::body(const In& in, Out& out) {{"
        return [head, *hidden, *self._locals(abi.function, body), *body, "}"]

    def function(self, function: Function) -> list[str]:
        parameters = Parameters(function)
        around = WholeFunction(function, self._symbols, self._callee_name, parameters)
        routine = translate(function, 0, len(function.body.instructions), around, self._policy)
        self._simplify(routine)
        schedule, names = pipeline.roll(routine), Names(self._names.taken)
        signature = parameters.declare(routine, names)
        body = body_lines(routine, schedule, names)
        listed = ", ".join(signature.parameters)
        if function.is_entry:
            head = [
                'extern "C" __global__ void' + _bounds(function),
                *wrapped(f"{kept_name(function)}({listed}) {{", ""),
            ]
        else:
            head = list(
                wrapped(
                    f"static __device__ {_result(function)} {self._called[function]}({listed}) {{",
                    "",
                )
            )
        return [
            *signature.structs,
            *[""] * bool(signature.structs),
            *head,
            *self._locals(function, body),
            *body,
            "}",
        ]

    def text(self, head: list[str], main: list[str]) -> str:
        functions: dict[Function, list[str]] = {}
        variables: list[Variable] = []
        pending = [main]
        while pending:
            for variable in self._symbols.used("\n".join(pending.pop())):
                self._add_variable(variable, variables)
            for each in [f for f in self._called if f.defined and f not in functions]:
                functions[each] = self.function(each)
                pending.append(functions[each])
        parts = [
            [*head, f'#include "{FILE_NAME}"', "", "using namespace ptxsplice;"],
            [self._prototype(each) for each in self._called if each.name not in _SYSTEM_CALLS],
            [line for each in variables for line in self._symbols.declaration(each, self._called)],
            *self.formulas,
            *functions.values(),
            main,
        ]
        return "\n\n".join("\n".join(part) for part in parts if part) + "\n"

    def _add_variable(self, variable: Variable, variables: list[Variable]) -> None:
        """After those whose addresses its initialiser has."""
        if variable in self._declared:
            return
        self._declared.add(variable)
        values = (variable.init or {}).values() if self._defining or variable.scope else ()
        for target in (value.target for value in values if isinstance(value, Relocation)):
            if isinstance(target, Function):
                self._callee_name(target)
            else:
                self._add_variable(target, variables)
        variables.append(variable)

    def _prototype(self, function: Function) -> str:
        linkage = "static" if function.defined else 'extern "C"'
        types = ", ".join(map(formal_type, function.params))
        return f"{linkage} __device__ {_result(function)} {self._called[function]}({types});"


def _result(function: Function) -> str:
    return formal_type(function.returns[0]) if function.returns else "void"


def _bounds(function: Function) -> str:
    """CUDA takes either a bound on registers or one on threads."""
    directives, found = function.directives, ""
    if "maxnreg" in directives:
        found = f" __maxnreg__({directives['maxnreg'][0]})"
    elif threads := directives.get("reqntid") or directives.get("maxntid"):
        numbers = (math.prod(threads), *directives.get("minnctapersm", ()))
        found = f" __launch_bounds__({', '.join(map(str, numbers))})"
    if cluster := directives.get("reqnctapercluster"):
        found += f" __cluster_dims__({', '.join(map(str, cluster))})"
    return found


def _require_portable(routine: Routine) -> None:
    for node in routine.nodes():
        if not node.op.portable:
            origin = node.origin
            raise Unsupported(
                f"{origin.opcode.text if origin else 'an instruction'} has no HIP form",
                origin.span if origin else None,
                hint="lift this region for CUDA, or choose one that leaves the instruction out",
            )
