"""Indexes a module: its header, functions and variables. No body is parsed here."""

from __future__ import annotations

import functools
import re

from ptxsplice.ir import declarations
from ptxsplice.ir.bodies import Undecoded, check_body, parse_body
from ptxsplice.ir.constants import BadOperand, whole_number
from ptxsplice.ir.model import Function, Module, Signature, Variable
from ptxsplice.ir.names import module_word
from ptxsplice.source import PtxspliceError, Source, Span
from ptxsplice.syntax import grammar, nodes, scan, shapes

_HEADER_HINT = "a module begins with `.version 8.7`, `.target sm_90` and `.address_size 64`"


def index(source: Source) -> Module:
    module = Module(source, _parse_signature, parse_body)
    aliases = []
    for item in scan.items(source):
        span = Span(source, item.start, item.end)
        if item.kind == "function":
            _add_function(module, item)
        elif item.kind == "section":
            module.sections.append(Span(source, item.head_end, item.end))
        else:
            node = shapes.declaration(source, item, "item")
            if isinstance(node, nodes.Declaration):
                _add_variables(module, node, span)
            elif isinstance(node, nodes.Directive) and node.name == ".alias":
                aliases.append((node.arguments, span))
            elif isinstance(node, nodes.Directive):
                _read_directive(module, node, span)
        if module.version == (0, 0):
            raise PtxspliceError("the module does not begin with .version", span, hint=_HEADER_HINT)
    if not module.target:
        missing = ".target" if module.version > (0, 0) else "PTX in it"
        where = Span(source, module.header_end, module.header_end)
        raise PtxspliceError(f"the file has no {missing}", where, hint=_HEADER_HINT)
    for names, span in aliases:
        for name in names:
            if name not in module.functions:
                raise PtxspliceError(f"{name} is not a function", span, hint="declare it first")
        module.functions[names[0]].alias_of = module.functions[names[1]]
    return module


def _read_directive(module: Module, node: nodes.Directive, span: Span) -> None:
    first = node.arguments[0]
    if node.name == ".version":
        if module.version > (0, 0):
            raise PtxspliceError(
                "a second module begins here", span, hint="keep one module in each file"
            )
        if not (match := re.fullmatch(r"([1-9]\d?)\.(\d\d?)", first)):
            raise PtxspliceError(f"{first} is not a PTX version", span, hint=_HEADER_HINT)
        module.version = (int(match[1]), int(match[2]))
    elif node.name == ".target":
        targets = [a for a in node.arguments if re.fullmatch(r"(sm|compute)_\d{2,3}[a-z]?", a)]
        if len(targets) != 1:
            raise PtxspliceError(".target names no one architecture", span, hint=_HEADER_HINT)
        module.target = targets[0].replace("compute_", "sm_")
    elif node.name == ".address_size":
        if first not in ("32", "64"):
            raise PtxspliceError("the address size is neither 32 nor 64", span, hint=_HEADER_HINT)
        module.address_size = int(first)
    else:
        return
    module.header_end = span.end


def _twice(name: str, span: Span, earlier: Span) -> PtxspliceError:
    return PtxspliceError(
        f"{name} is defined twice (also on line {earlier.line})", span, hint="rename or remove one"
    )


def _add_function(module: Module, item: scan.Item) -> None:
    span = Span(module.source, item.start, item.end)
    body = Span(module.source, item.head_end, item.end) if item.head_end < item.end else None
    earlier = module.functions.get(item.name)
    if clash := module.variables.get(item.name) or (
        earlier and earlier.defined and body and earlier
    ):
        raise _twice(item.name, span, clash.span)
    if body is None:
        module.prototypes.append(span)
    if earlier is None or body:
        declared_at = earlier.declared_at if earlier else item.start
        module.functions[item.name] = Function(
            module, item.name, item.is_entry, item.linkage, span, declared_at, body
        )


def _add_variables(module: Module, node: nodes.Declaration, span: Span) -> None:
    lookup = functools.partial(module_word, module)
    for variable in declarations.variables(node, span, None, lookup):
        earlier = module.variables.get(variable.name) or module.functions.get(variable.name)
        if earlier and "extern" not in (earlier.linkage, variable.linkage):
            raise _twice(variable.name, span, earlier.span)
        if not earlier or variable.linkage != "extern":
            module.variables[variable.name] = variable


def _parse_signature(function: Function) -> Signature:
    source, start, end = function.span
    head = Span(source, start, function.body_span.start if function.body_span else end)
    node: nodes.Header = grammar.parse(head, "header" if function.defined else "item")

    def formals(declared: tuple[nodes.Declaration, ...] | None) -> tuple[Variable, ...]:
        return tuple(v for each in declared or () for v in declarations.variables(each, head, None))

    try:
        directives = {
            directive.name[1:]: tuple(map(whole_number, directive.arguments))
            for directive in node.directives
            if directive.name not in (".pragma", ".language")
        }
    except BadOperand as error:
        raise declarations.located(error, head) from None
    params_end = None if node.params_end is None else start + node.params_end
    return Signature(formals(node.params), formals(node.returns), directives, params_end)


def check(module: Module) -> list[Undecoded]:
    """Parse all that the index left for later, keeping of the bodies only what is not decoded."""
    undecoded: list[Undecoded] = []
    for variable in module.variables.values():
        _ = variable.init
    for prototype in module.prototypes:
        grammar.parse(prototype, "item")
    for function in module.functions.values():
        if function.signature and function.body_span:
            undecoded += check_body(function, function.body_span)
    for section in module.sections:
        for _datum in shapes.section_data(section):
            pass
    return undecoded
