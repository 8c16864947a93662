"""Linking PTX into a module's text, so that the result is one module for either backend.

The callee's text goes last, where all that the module declares is in scope.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ptxsplice import ir, isa
from ptxsplice.callee.names import alias
from ptxsplice.callee.signature import check_signature
from ptxsplice.ir.externs import DRIVER_FUNCTIONS, is_supplied
from ptxsplice.ir.model import Function, Module
from ptxsplice.ir.requirements import requirement
from ptxsplice.rewrite.calls import Prototype
from ptxsplice.source import Edit, PtxspliceError, Span, Unsupported, suggest
from ptxsplice.syntax.scan import COMMENT, STRING

_PLACE = r"(?:\s+\d+){3}"
# Debug data numbers its files and labels for its own module, so none of it can move to another.
_DEBUG = (
    rf"\.loc{_PLACE}(?:\s*,\s*function_name[^,]+,\s*inlined_at{_PLACE})?"
    rf"|\.file\s+\d+(?:\s*{STRING})+(?:\s*,\s*\w+)*"
    rf"|\.section\b[^{{]*\{{(?:{COMMENT}|[^}}])*+\}}"
)
_EXPORTED = r"\.(?:visible|weak)\s+(?=\.func\b)"
_DROPPED = rf"{COMMENT}|{STRING}|(?P<drop>{_DEBUG}|{_EXPORTED})"
_DECLARATION = re.compile(
    rf"{COMMENT}|\.extern\s+\.func\s+(?:\([^()]*\)\s*)?(?P<name>\w+)\s*\([^()]*\)\s*;"
)
_OPCODE_OR_SPECIAL = re.compile(r"(?<![\w$%.])(?:[a-z]\w*(?:\.[\w:]+)+|%[a-z_]{4,}\w*)")


class Guest(NamedTuple):
    """A callee's module, and the functions that the kernel calls in it."""

    module: Module
    prototypes: Sequence[Prototype]


def link(caller: Function, guests: Sequence[Guest], reserved: Iterable[str] = ()) -> list[Edit]:
    """Edits that declare the guests' functions before the caller and define them at the end.

    `reserved` are names that other edits add to the module.
    """
    host = caller.module
    taken = {*host.functions, *host.variables, *reserved}
    taken.update(prototype.name for guest in guests for prototype in guest.prototypes)
    edits = []
    for guest in guests:
        declarations, text = _fit(host, guest, taken)
        edits.append(Edit(caller.span.start, caller.span.start, declarations))
        edits.append(Edit(len(host.text), len(host.text), f"\n{text}\n"))
    return edits


def _fit(host: Module, guest: Guest, taken: set[str]) -> tuple[str, str]:
    """A guest's prototypes and its text, as they must read inside the host."""
    module = guest.module
    if module.address_size != host.address_size:
        raise PtxspliceError(
            f"{module.source.name} has {module.address_size}-bit addresses and "
            f"{host.source.name} {host.address_size}-bit ones",
            hint="compile the callee for the kernel's .address_size",
        )
    exports = {}
    for prototype in guest.prototypes:
        exports[prototype.name] = _definition(module, prototype.name, len(guest.prototypes) == 1)
        declared = ir.parse(host.text[: host.header_end] + "\n" + prototype.extern())
        check_signature(declared.functions[prototype.name], exports[prototype.name])
    _check_target(host, module)
    removed, bound = _bind(host, module)
    removed += _declared_again(host, module, removed)
    renames = {function.name: name for name, function in exports.items()}
    renames |= {name: own for name, own in bound.items() if name != own}
    renames |= _fresh_names(
        host, module, taken, kept={*bound, *renames, *filter(is_supplied, module.functions)}
    )
    changes = [Edit(span.start, span.end, "") for span in removed]
    changes += _token_edits(module, renames, removed)
    declarations = "".join(_prototype(function, changes) for function in exports.values())
    return declarations, module.source.patched(changes, module.header_end).strip("\n")


def _definition(guest: Module, name: str, alone: bool) -> Function:
    """The function of that name, else the only one that the guest offers."""
    defined = {n: f for n, f in guest.functions.items() if f.defined and not f.is_entry}
    offered = [f for f in defined.values() if f.linkage == "visible"] or list(defined.values())
    if name in defined:
        return defined[name]
    if alone and len(offered) == 1:
        return offered[0]
    raise PtxspliceError(
        f"{guest.source.name} defines no device function {name}",
        hint=suggest(name, defined)
        if defined
        else f'include "{name}.h" and define {name}::body, as `ptxsplice scaffold` shows',
    )


def _check_target(host: Module, guest: Module) -> None:
    """The guest may have been built for any target, if the host's has all that it uses."""
    words = set(_OPCODE_OR_SPECIAL.findall(guest.text, guest.header_end))
    if all(isa.requirement(word).allows(host.target) for word in words):
        return  # without parsing; what only the form of an operand needs is left to ptxas
    for function in guest.functions.values():
        if function.defined and not function.is_entry:
            for instruction in function.body.instructions:
                if not (needed := requirement(instruction)).allows(host.target):
                    raise Unsupported(
                        f"{instruction.opcode.text} in the callee needs {needed.target}, and the "
                        f"kernel's .target is {host.target}",
                        instruction.span,
                        hint="use only instructions that the kernel's target has",
                    )


def _bind(host: Module, guest: Module) -> tuple[list[Span], dict[str, str]]:
    """The guest's text that is left out, and the host's name for each `.extern` it supplies."""
    removed, bound = [], {}
    aliases = {alias(name): name for name in host.variables}
    for name, function in guest.functions.items():
        if function.is_entry:
            removed.append(function.span)
        elif function.defined or function.alias_of:
            continue
        elif name in host.functions:
            check_signature(function, host.functions[name])
            removed.append(function.span)
            bound[name] = name
        elif not is_supplied(name):
            raise _undefined(name, function.span)
    for name, variable in guest.variables.items():
        if variable.linkage != "extern":
            continue
        own = name if name in host.variables else aliases.get(name, "")
        if own and host.variables[own].space == variable.space:
            removed.append(variable.span)
            bound[name] = own
        elif variable.space != "shared":  # every `.extern .shared` array is the dynamic memory
            raise _undefined(name, variable.span)
    return list(dict.fromkeys(removed)), bound


def _declared_again(host: Module, guest: Module, removed: list[Span]) -> list[Span]:
    """A driver's function as the support header declares it, inside a body.

    ptxas refuses that if the host's declaration differs at all, as Triton's `.noreturn` does.
    """
    found = (
        Span(guest.source, *match.span())
        for match in _DECLARATION.finditer(guest.text, guest.header_end)
        if match["name"] in DRIVER_FUNCTIONS and match["name"] in host.functions
    )
    return [each for each in found if not any(s.start <= each.start < s.end for s in removed)]


def _undefined(name: str, span: Span) -> PtxspliceError:
    from ptxsplice.binary.demangle import readable

    return PtxspliceError(
        f"the callee declares {readable(name)}, which neither it nor the kernel's module defines",
        span,
        hint="define it in the callee's source, with exactly the declared parameters",
    )


def _fresh_names(host: Module, guest: Module, taken: set[str], kept: set[str]) -> dict[str, str]:
    """New names for the guest's symbols that clash. All its names are taken from now on."""
    renames = {}
    for name in (*guest.functions, *guest.variables):
        if name in taken and name not in kept:
            fresh = f"{name}_callee"
            while fresh in taken or fresh in host.text or fresh in guest.text:
                fresh += "_"
            renames[name] = fresh
        taken.add(renames.get(name, name))
    return renames


def _token_edits(guest: Module, renames: dict[str, str], removed: list[Span]) -> Iterator[Edit]:
    """Rename symbols, drop debug data, and make functions internal so that ptxas may inline."""
    renames = {old: new for old, new in renames.items() if old != new}
    opcodes = {  # a function may be named like an instruction
        guest.text.find(instruction.opcode.name, instruction.start)
        for function in guest.functions.values()
        if function.defined and renames
        for instruction in function.body.instructions
        if instruction.opcode.name in renames
    }
    named = "|".join(map(re.escape, renames)) or "(?!)"
    tokens = re.compile(rf"{_DROPPED}|(?<![\w$%.])(?<!::)(?P<name>{named})(?![\w$%])")
    for token in tokens.finditer(guest.text, guest.header_end):
        renamed = token["name"] in renames and token.start() not in opcodes
        if (renamed or token["drop"]) and not any(
            s.start <= token.start() < s.end for s in removed
        ):
            yield Edit(*token.span(), renames[token["name"]] if renamed else "")


def _prototype(function: Function, changes: list[Edit]) -> str:
    """The definition's own head, since ptxas wants the two to agree to the letter."""
    assert function.body_span
    start = function.span.start
    end = function.body_span.start if function.params_end is None else function.params_end + 1
    inside = [edit for edit in changes if start <= edit.start < end]
    head = function.span.source.patched(inside, start, end)
    return head + ("" if function.params_end else "\n") + ";\n\n"
