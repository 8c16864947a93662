"""Makes a replacement use the original module's variables, by writing their addresses into it.

A copy would go stale as soon as the host or another kernel changed the original. Constant memory
has a global address too, so a replacement that shares any reads all its constants that way.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ptxsplice.ir.model import Address, Instruction, Module, Relocation, Symbol, Variable, leaves
from ptxsplice.source import Edit, Unsupported

_COMPILERS_OWN = ("$", "__const", "__cudart", "__unnamed")  # another build reuses these names
_CONST = re.compile(r"\.const\b")
_REGISTER = "%ptxsplice_address"


def shareable(module: Module) -> list[Variable]:
    """A table of functions stays the replacement's own, since it names the replacement's code."""
    return [
        each
        for each in module.variables.values()
        if each.space in ("global", "const")
        and not each.name.startswith(_COMPILERS_OWN)
        and all(isinstance(target, Variable) for target in _initial_targets(each))
    ]


def sharing(module: Module, addresses: Mapping[Variable, int]) -> str:
    """The module's text, with each of these variables at the given address."""
    if not addresses:
        return module.text
    bodies = [each.body for each in module.functions.values() if each.defined]
    declared = [*module.variables.values(), *(each for body in bodies for each in body.variables)]
    moves_constants = any(each.space == "const" for each in addresses)
    for variable in declared:
        _check_initialiser(variable, addresses, moves_constants)
    edits = [
        Edit(instruction.start, instruction.end, text)
        for body in bodies
        for instruction in body.instructions
        if (text := _rewritten(instruction, addresses, moves_constants))
    ]
    # One that is only declared gets a definition that nothing uses, so that the module loads.
    for span in {each.span for each in declared if each.space == "const" or each in addresses}:
        text = _CONST.sub(".global", span.text, 1) if moves_constants else span.text
        edits.append(Edit(span.start, span.end, re.sub(r"^\s*\.extern\b", "", text)))
    return module.source.patched(edits)


def _initial_targets(variable: Variable) -> Iterator[object]:
    return (each.target for each in (variable.init or {}).values() if isinstance(each, Relocation))


def _check_initialiser(variable: Variable, shared: Mapping[Variable, int], moves: bool) -> None:
    for target in _initial_targets(variable):
        if isinstance(target, Variable) and (
            (target in shared and variable not in shared) or (moves and target.space == "const")
        ):
            raise Unsupported(
                f"{variable.name} starts as the address of {target.name}, so that cannot be shared",
                variable.span,
                hint="take the address in the kernel's code",
            )


def _rewritten(instruction: Instruction, addresses: Mapping[Variable, int], moves: bool) -> str:
    text, changed = instruction.span.text, False
    if moves and "const" in instruction.operation.spaces:
        if instruction.operation.name not in ("ld", "cvta"):
            raise Unsupported("this cannot use a shared .const variable", instruction.span)
        text = _CONST.sub(".global.nc" if instruction.operation.loads else ".global", text, 1)
        changed = True
    named = [
        (operand, leaf)
        for operand in instruction.operands
        for leaf in leaves((operand,))
        if isinstance(leaf, Variable) and leaf in addresses
    ]
    if not named:
        return text if changed else ""
    operand, variable = named[0]
    is_wide_address = isinstance(operand, Symbol) and instruction.operation.type.bits == 64
    if len(named) > 1 or not (isinstance(operand, Address) or is_wide_address):
        raise Unsupported(
            f"{variable.name} cannot be shared when it is used like this",
            instruction.span,
            hint="take its address with mov.u64 first",
        )
    assert isinstance(operand, (Address, Symbol))
    name = rf"(?<![\w$%.]){re.escape(variable.name)}(?![\w$])"
    indexed = re.search(rf"{name}\s*\[", text)
    use = rf"{name}(?:\s*\[[^\]]*\])?[^,;\]]*"
    bracketed = indexed and isinstance(operand, Address)
    text = re.sub(use, f"[{_REGISTER}]" if bracketed else _REGISTER, text, count=1)
    address = addresses[variable] + operand.offset
    return f"{{ .reg .b64 {_REGISTER}; mov.b64 {_REGISTER}, {address:#x}; {text} }}"
