"""What each word means at one point of a function's text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ptxsplice.ir import constants
from ptxsplice.ir.constants import BadOperand
from ptxsplice.ir.model import (
    Immediate,
    Label,
    Modified,
    Module,
    Operand,
    Register,
    Scope,
    Sink,
    Special,
    Symbol,
    Variable,
    Vector,
)

_VECTOR_SPECIALS = frozenset(
    {"%tid", "%ntid", "%ctaid", "%nctaid", "%clusterid", "%nclusterid"}
    | {"%cluster_ctaid", "%cluster_nctaid"}
)
_SCALAR_SPECIAL = re.compile(
    r"%(?:laneid|n?warpid|n?smid|gridid|is_explicit_cluster|cluster_n?ctarank|clock(?:64|_hi)?"
    r"|lanemask_(?:eq|le|lt|ge|gt)|pm[0-7](?:_64)?|envreg(?:[12]?\d|3[01])|globaltimer(?:_lo|_hi)?"
    r"|reserved_smem_offset_(?:begin|end|cap|[01])|(?:total|aggr|dynamic)_smem_size"
    r"|current_graph_exec|perctamemory(?:offset|size)|locality_domain_(?:id|supplemental_sm))"
)
_COMPONENTS = {name: index % 4 for index, name in enumerate("xyzwrgba")}
_VIDEO_SELECTOR = re.compile(r"b[0-7]{1,4}|h[0-3]{1,2}")
_BUILT_IN: dict[str, Operand] = {"_": Sink(), "WARP_SZ": Immediate(32)}
_DIGITS = "0123456789"


def module_word(module: Module, word: str) -> Operand:
    """A number, or a name that no function's scope hides."""
    found = constants.literal(word) or _BUILT_IN.get(word)
    if found is not None:
        return found
    if target := module.variables.get(word) or module.functions.get(word):
        return Symbol(target)
    if word in _VECTOR_SPECIALS:
        return Vector(tuple(Special(f"{word}.{axis}") for axis in "xyzw"))
    if _SCALAR_SPECIAL.fullmatch(word):
        return Special(word)
    raise BadOperand(
        f"{word} is not declared",
        word,
        hint="declare it before this use, in this scope or one around it, or correct the name",
    )


@dataclass(slots=True)
class _Level:
    """What one scope has declared so far."""

    scope: Scope
    names: dict[str, Variable | Label] = field(default_factory=dict)
    ranges: dict[str, Variable] = field(default_factory=dict)  # `%r<N>`, by `%r`


class Names(dict[str, Operand]):
    """Maps words to operands. As a dict it holds the answers that are still good, so a word that
    was seen before costs one look-up; declaring a name or leaving its scope forgets them."""

    def __init__(self, module: Module, root: Scope) -> None:
        super().__init__()
        self.module = module
        self.registers = [Register("carry", "pred", 0, None)]
        self._levels = [_Level(root)]  # only the scopes that have declared something
        self._made: dict[Variable, dict[int, Register | Vector]] = {}
        self._answered: dict[str, list[str]] = {}  # by the word less its digits and selector
        # Stems such as `%r` under which nothing is declared but one range of scalars.
        self.plain: dict[str, Variable] = {}
        self._stems: set[str] = set()

    def leave(self, scope: Scope) -> None:
        if self._levels[-1].scope is scope:
            level = self._levels.pop()
            for name in (*level.names, *level.ranges):
                self._forget(name.rstrip(_DIGITS))

    def declare(self, declared: Variable | Label, scope: Scope) -> None:
        if self._levels[-1].scope is not scope:
            self._levels.append(_Level(scope))
        level, name = self._levels[-1], declared.name
        stem = name.rstrip(_DIGITS)
        self._forget(stem)
        earlier: Variable | Label | None
        if isinstance(declared, Variable) and declared.count is not None:
            earlier = level.ranges.get(name)
            level.ranges[name] = declared
            if name == stem and stem not in self._stems and declared.vector == 1:
                self.plain[stem] = declared
                self._answered[stem], self._made[declared] = [], {}
        else:
            covering = level.ranges.get(stem) if stem != name else None
            inside = covering and int(name[len(stem) :][:20]) < (covering.count or 0)
            earlier = level.names.get(name) or (covering if inside else None)
            level.names[name] = declared
        self._stems.add(stem)
        if earlier and not (isinstance(earlier, Variable) and earlier.linkage == "extern"):
            raise BadOperand(
                f"{name} is declared twice in one scope (also on line {earlier.span.line})",
                name,
                hint="rename one of them, or put it in braces of its own",
            )

    def _forget(self, stem: str) -> None:
        self.plain.pop(stem, None)
        for word in self._answered.pop(stem, ()):
            del self[word]

    def __missing__(self, word: str) -> Operand:
        stem = word.rstrip(_DIGITS)
        if (declared := self.plain.get(stem)) and 0 < len(word) - len(stem) < 20:
            # Nearly every miss is a register's first use, so that case is written out.
            number, made = int(word[len(stem) :]), self._made[declared]
            if number < (declared.count or 0) and number not in made:
                registers = self.registers
                made[number] = self[word] = new = Register(
                    word, declared.type, len(registers), declared
                )
                registers.append(new)
                self._answered[stem].append(word)
                return new
        name, dot, selector = word.partition(".")
        if not name or name[0] in _DIGITS:
            operand = self[word] = module_word(self.module, word)
            return operand
        stem = name.rstrip(_DIGITS)
        operand = self._find(name, stem)
        if dot:
            operand = _select(operand, selector, word)
        self[word] = operand
        self._answered.setdefault(stem, []).append(word)
        return operand

    def _find(self, name: str, stem: str) -> Operand:
        for level in reversed(self._levels):
            if found := level.names.get(name):
                if isinstance(found, Label):
                    return found
                return self.register(found, name) if found.space == "reg" else Symbol(found)
            if (span := level.ranges.get(stem)) and 0 < len(name) - len(stem) < 20:
                number = int(name[len(stem) :])
                if number < (span.count or 0):
                    return self.register(span, name, number)
        operand = module_word(self.module, name)
        match operand:
            case Symbol(Variable(space="reg") as variable):
                return self.register(variable, name)
        return operand

    def register(self, declaration: Variable, name: str, number: int = 0) -> Register | Vector:
        """The one object for a declared register; a vector register is a Vector of them."""
        made = self._made.setdefault(declaration, {})
        if number not in made:
            registers, first = self.registers, len(self.registers)
            axes = [f".{axis}" for axis in "xyzw"[: declaration.vector]]
            registers += (
                Register(name + axis, declaration.type, first + lane, declaration)
                for lane, axis in enumerate(axes if declaration.vector > 1 else [""])
            )
            parts = tuple(registers[first:])
            made[number] = Vector(parts) if declaration.vector > 1 else parts[0]
        return made[number]


def _select(operand: Operand, selector: str, word: str) -> Operand:
    if isinstance(operand, Vector) and _COMPONENTS.get(selector, 4) < len(operand.items):
        return operand.items[_COMPONENTS[selector]]
    if isinstance(operand, Register) and _VIDEO_SELECTOR.fullmatch(selector):
        return Modified(operand, selector=selector)
    raise BadOperand(
        f"{word.partition('.')[0]} has no part .{selector}",
        word,
        hint="a `;` may be missing before it, or the register is not a vector of that length",
    )
