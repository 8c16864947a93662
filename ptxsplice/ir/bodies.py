"""Parses one function's body and resolves its names, in a single pass over its statements."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import NamedTuple

from ptxsplice.ir import builders, declarations
from ptxsplice.ir.builders import Builder
from ptxsplice.ir.constants import BadOperand, whole_number
from ptxsplice.ir.model import (
    Body,
    Function,
    Instruction,
    Label,
    Opcode,
    Register,
    Scope,
    Symbol,
    Variable,
    Vector,
)
from ptxsplice.ir.names import Names
from ptxsplice.ir.repeats import without_repeats
from ptxsplice.source import PtxspliceError, Source, Span, Unsupported, limits
from ptxsplice.source.heap import collector_paused
from ptxsplice.syntax import grammar, nodes, scan, shapes

_Match = re.Match[str]
_Shapes = dict[str, Builder | None]
_SHAPES: dict[str, _Shapes] = {}  # by builders.context_of


class Undecoded(NamedTuple):
    opcode: str
    why: Unsupported


@functools.lru_cache(maxsize=1 << 14)
def _opcode(text: str) -> tuple[Opcode, _Shapes]:
    name = text.partition(".")[0]
    return Opcode(text, name), _SHAPES.setdefault(builders.context_of(name), {})


def parse_body(function: Function) -> Body:
    if function.body_span is None:
        raise PtxspliceError(
            f"{function.name} is declared here but not defined",
            function.span,
            hint="link its definition into the module",
        )
    with collector_paused():
        return _Reader(function, function.body_span).read()


def check_body(function: Function, span: Span) -> list[Undecoded]:
    """Raise what `parse_body` would, in a fraction of the time. Returns why instructions cannot
    be decoded, once for each opcode and count of operands."""
    if short := without_repeats(span.text):
        reader = _Reader(function, Span(Source(short.text), 0, len(short.text)))
        with collector_paused(), contextlib.suppress(PtxspliceError):  # to be located below
            body = reader.read()
            ranges = {stem: declared.count for stem, declared in reader.names.plain.items()}
            if short.ranges.items() <= ranges.items() and not _undecoded(body):
                return []
    return _undecoded(parse_body(function))


def _undecoded(body: Body) -> list[Undecoded]:
    forms = {(each.opcode.text, len(each.operands)): each for each in reversed(body.instructions)}
    errors = []
    for instruction in sorted(forms.values(), key=lambda each: each.index):
        try:
            _ = instruction.operation
        except Unsupported as error:
            errors.append(Undecoded(instruction.opcode.text, error))
    return errors


class _Reader:
    def __init__(self, function: Function, span: Span) -> None:
        self.function = function
        self.span = span
        self.source = span.source
        self.root = Scope(None, span.start, 0)
        self.names = Names(function.module, self.root)
        self.body = Body([], self.names.registers, [], [], [self.root], {})
        self.labels: dict[int, Label] = {}  # by the offset of the name
        self.labels_in: dict[Scope, list[Label]] = {}

    def read(self) -> Body:
        matches = list(scan.STATEMENT.finditer(self.source.text, self.span.start, self.span.end))
        balanced = self._outline(matches)
        self._declare_formals()
        self._read_statements(matches)
        if not balanced:
            raise scan.unclosed(self.span)
        return self.body

    def _outline(self, matches: list[_Match]) -> bool:
        """Find the scopes and their labels first: a label is visible before it is defined."""
        stack, plain = [self.root], scan.PLAIN
        for match in [match for match in matches if match.lastindex != plain][1:]:
            kind = match.lastindex
            if kind == scan.OPEN:
                stack.append(Scope(stack[-1], match.start(kind), 0))
                self.body.scopes.append(stack[-1])
                if len(stack) > 8:
                    limits.NESTING.check(len(stack), "this scope", self._span(match))
            elif kind == scan.CLOSE:
                stack.pop().end = match.end()
                if not stack:
                    break
            elif kind == scan.LABEL:
                label = Label(match[kind], self._span(match), stack[-1], 0)
                self.labels[label.span.start] = label
                self.labels_in.setdefault(stack[-1], []).append(label)
                self.body.labels.append(label)
        return not stack and self.root.end == self.span.end

    def _span(self, match: _Match) -> Span:
        kind = match.lastindex or 0
        return Span(self.source, match.start(1 if kind == scan.PLAIN else kind), match.end())

    def _declare(self, declared: Variable | Label) -> None:
        try:
            self.names.declare(declared, declared.scope or self.root)
        except BadOperand as error:
            raise declarations.located(error, declared.span) from None

    def _declare_formals(self) -> None:
        for formal in (*self.function.returns, *self.function.params):
            self._declare(formal)
            if formal.space == "reg":
                made = self.names.register(formal, formal.name)
                parts = made.items if isinstance(made, Vector) else (made,)
                self.body.formals[formal] = tuple(p for p in parts if isinstance(p, Register))

    def _read_statements(self, matches: list[_Match]) -> None:
        # The hot loop of the whole parser: locals, and no calls that can be helped.
        instructions, source = self.body.instructions, self.source
        append, lookup, split = instructions.append, self.names.__getitem__, shapes.split_words
        scopes, plain = iter(self.body.scopes), scan.PLAIN
        scope = self.root
        label = None
        for match in matches:
            kind = match.lastindex
            if kind == plain:
                negated, guard_word, opcode_text, operand_text = match.group(2, 3, 4, 5)
                opcode, known = _opcode(opcode_text)
                parts = split(operand_text)
                shape = "w".join(parts[::2])
                build = known.get(shape) or _learn(shape, opcode.name, known)
                try:
                    guard = lookup(guard_word) if guard_word else None
                    if build and (
                        guard is None or (type(guard) is Register and guard.type == "pred")
                    ):
                        operands = build(tuple(map(lookup, parts[1::2])))
                        start, end = match.start(1), match.end()
                        append(
                            Instruction(
                                opcode, operands, guard, negated == "!", len(instructions),
                                scope, source, start, end,
                            )
                        )  # fmt: skip
                        continue
                except BadOperand:
                    pass
                self._read_exactly(self._span(match), scope, None)
            elif kind == scan.OPEN:
                scope = next(scopes)
                scope.first = len(instructions)
                for label in self.labels_in.get(scope, ()):
                    self._declare(label)
            elif kind == scan.CLOSE:
                scope.stop = len(instructions)
                if scope.parent is None:
                    return
                self.names.leave(scope)
                scope = scope.parent
            elif kind == scan.LABEL:
                label = self.labels[match.start(kind)]
                label.index = len(instructions)
            elif kind == scan.LOC:
                shapes.check_loc(self._span(match))
            elif kind == scan.OTHER:
                adjacent = label and label.span.end == match.start()
                self._read_exactly(self._span(match), scope, label if adjacent else None)

    def _read_exactly(self, span: Span, scope: Scope, label: Label | None) -> None:
        """One statement by the grammar itself; `label` is the one just before it, if any."""
        if self.source.text.startswith(".", span.start):
            item = scan.statement_item(self.source.text, span.start, span.end)
            node = shapes.declaration(self.source, item, "statement")
        else:
            node = grammar.parse(span, "statement")
        try:
            if isinstance(node, nodes.Instruction):
                self._add_instruction(node, span, scope)
            elif isinstance(node, nodes.Declaration):
                for variable in declarations.variables(node, span, scope, self.names.__getitem__):
                    self._declare(variable)
                    self.body.variables.append(variable)
                    _ = variable.init  # now, while its names mean what they mean here
            elif isinstance(node, nodes.Targets):
                self._name_list(label, node.kind, node.names)
            elif isinstance(node, nodes.Header) and node.kind == ".callprototype":
                self._name_list(label, node.kind, ())
            elif isinstance(node, nodes.Header):
                self._declare_function(node, span)
        except BadOperand as error:
            raise declarations.located(error, span) from None

    def _add_instruction(self, node: nodes.Instruction, span: Span, scope: Scope) -> None:
        opcode, _ = _opcode(node.opcode)
        guard = self.names[node.guard.text] if node.guard else None
        if node.guard and not (isinstance(guard, Register) and guard.type == "pred"):
            raise BadOperand("a guard must be a predicate register", node.guard.text)
        words = [self.names[atom.text] for atom in builders.atoms(node.operands)]
        operands = builders.compile_operands(node.operands, opcode.name)(words)
        instructions = self.body.instructions
        predicate = guard if isinstance(guard, Register) else None
        instructions.append(
            Instruction(opcode, operands, predicate, node.negated, len(instructions), scope, *span)
        )

    def _name_list(
        self, label: Label | None, kind: str, names: tuple[nodes.Declarator, ...]
    ) -> None:
        if label is None:
            raise BadOperand(f"{kind} needs a label before it", hint=f"write `name: {kind} ...`")
        label.kind = kind[1:]  # type: ignore[assignment]
        for name, count, _, _ in names:
            total = whole_number(count) if count else 1
            limits.REGISTERS.check(total, name, label.span)
            for word in (f"{name}{i}" if count else name for i in range(total)):
                match self.names[word], label.kind:
                    case Label() as target, "branchtargets":
                        label.targets.append(target)
                    case Symbol(Function() as callee), "calltargets":
                        label.targets.append(callee)
                    case _:
                        raise BadOperand(f"{word} cannot stand in {kind}", word)

    def _declare_function(self, node: nodes.Header, span: Span) -> None:
        module, linkage = self.function.module, node.linkage and node.linkage[1:]
        declared = Function(module, node.name, node.kind == ".entry", linkage, span, span[1], None)
        self.body.prototypes.append(span)
        self.names[node.name] = Symbol(module.functions.get(node.name, declared))


def _learn(shape: str, opcode_name: str, known: _Shapes) -> Builder | None:
    operands = shapes.operand_shape(shape)
    try:
        if operands is not None and len(builders.atoms(operands)) == shape.count("w"):
            known[shape] = builders.compile_operands(operands, opcode_name)
    except BadOperand:
        return None
    return known.get(shape)
