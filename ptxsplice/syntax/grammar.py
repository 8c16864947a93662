"""Runs `grammars/ptx.lark` and turns its trees into nodes and its errors into ours."""

from __future__ import annotations

import functools
import zlib
from typing import Any, Literal

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from ptxsplice.source import PtxspliceError, Span
from ptxsplice.source.files import bundled
from ptxsplice.syntax import nodes, tables
from ptxsplice.syntax.nodes import Atom, Compound, Directive

Start = Literal["module", "item", "header", "statement", "datum"]
_STARTS = ["module", "item", "header", "statement", "datum"]


def parse(span: Span, start: Start) -> Any:
    """The node for a piece of text; for `module`, a tuple of them."""
    try:
        return _parser().parse(span.text, start=start)
    except UnexpectedInput as error:
        raise _explain(error, span) from None


def _texts(tokens: list[Any]) -> tuple[str, ...]:
    return tuple(str(token) for token in tokens if token is not None)


def _text(token: Token | None) -> str | None:
    return None if token is None else str(token)


def _directive(name: str) -> Any:
    return lambda _self, children: Directive(name, _texts(children))


def _compound(op: str) -> Any:
    return lambda _self, children: Compound(
        op, tuple(child for child in children if isinstance(child, (Atom, Compound)))
    )


class _Nodes(Transformer[Token, Any]):
    """One method for each rule of the grammar, called as the parser reduces it."""

    version = _directive(".version")
    target = _directive(".target")
    address_size = _directive(".address_size")
    alias = _directive(".alias")
    pragma = _directive(".pragma")
    conditional = _compound("?:")
    element = _compound("a[]")
    apply = _compound("f()")
    parens = _compound("()")
    braces = fields = _compound("{}")

    def module(self, children: list[Any]) -> tuple[nodes.Statement, ...]:
        return tuple(children)

    def file(self, children: list[Token]) -> Directive:
        named = 1 + sum(token.type == "STRING" for token in children)
        return Directive(".file", (" ".join(children[:named]), *_texts(children[named:])))

    def loc(self, children: list[str]) -> Directive:
        parts = (children[:3], children[3:5], children[5:])
        return Directive(".loc", tuple(" ".join(part) for part in parts if part))

    def loc_intermediate(self, children: list[str]) -> Directive:
        return Directive(".loc_intermediate", (" ".join(children),))

    def intermediate_source(self, children: list[Token]) -> Directive:
        name, brace, rest = children[0].partition("{")
        return Directive(name.rstrip(), (brace + rest,))

    def tuning(self, children: list[Token]) -> Directive:
        return Directive(str(children[0]), _texts(children[1:]))

    data = tuning

    def datum_sum(self, children: list[Token]) -> str:
        return "".join(children)

    def section(self, children: list[Any]) -> nodes.Block:
        return nodes.Block(Directive(".section", (str(children[0]),)), tuple(children[1:]))

    def header(self, children: list[Any]) -> nodes.Header:
        linkage, kind, attribute, returns, name, params, *directives = children
        return nodes.Header(
            _text(linkage),
            str(kind),
            attribute,
            returns and returns[0],
            str(name),
            params and params[0],
            params and params[1],
            tuple(directives),
        )

    prototype = header

    def call_prototype(self, children: list[Any]) -> nodes.Header:
        return self.header([None, ".callprototype", None, *children])

    def definition(self, children: list[Any]) -> nodes.Block:
        return nodes.Block(self.header(children[:-1]), children[-1].statements)

    def parameters(self, children: list[Any]) -> tuple[tuple[nodes.Declaration, ...], int]:
        return tuple(children[:-1]), children[-1].start_pos

    def parameter(self, children: list[Any]) -> nodes.Declaration:
        return nodes.Declaration(None, children[0], (children[1],))

    def block(self, children: list[Any]) -> nodes.Block:
        return nodes.Block(None, tuple(children))

    def label(self, children: list[Token]) -> nodes.Label:
        return nodes.Label(str(children[0]))

    def targets(self, children: list[Any]) -> nodes.Targets:
        return nodes.Targets(str(children[0]), tuple(children[1:]))

    def declaration(self, children: list[Any]) -> nodes.Declaration:
        return nodes.Declaration(_text(children[0]), children[1], tuple(children[2:]))

    def qualifiers(self, children: list[str]) -> tuple[str, ...]:
        return tuple(children)

    def space(self, children: list[Token | None]) -> str | None:
        return _text(children[0])

    plain = extent = space

    def align(self, children: list[Token]) -> str:
        return f".align {children[0]}"

    def attribute(self, children: list[str]) -> str:
        return f".attribute({', '.join(children)})"

    def property(self, children: list[Token]) -> str:
        return children[0] + (f"({', '.join(children[1:])})" if children[1:] else "")

    def declarator(self, children: list[Any]) -> nodes.Declarator:
        name, count, *extents, init = children
        return nodes.Declarator(str(name), _text(count), tuple(extents), init)

    def field(self, children: list[Any]) -> Compound:
        return Compound("=", (self.atom(children[:1]), children[1]))

    def instruction(self, children: list[Any]) -> nodes.Instruction:
        guard, negated = children[0] or (None, False)
        return nodes.Instruction(guard, negated, children[1], tuple(children[2:]))

    def guard(self, children: list[Any]) -> tuple[Atom, bool]:
        return self.atom(children[1:]), children[0] is not None

    def opcode(self, children: list[Token]) -> str:
        return "".join(children)

    def atom(self, children: list[Token]) -> Atom:
        return Atom("".join(map(str, children)), children[0].start_pos or 0)

    def binary(self, children: list[Any]) -> Compound:
        return Compound(str(children[1]), (children[0], children[2]))

    def unary(self, children: list[Any]) -> Compound:
        return Compound(str(children[0]), (children[1],))

    def cast(self, children: list[Any]) -> Compound:
        return Compound(f"({children[1]})", (children[3],))

    def brackets(self, children: list[Any]) -> Compound:
        return Compound("[]" + (children[-1] or ""), tuple(children[:-1]))


@functools.cache
def _parser() -> Lark:
    text = (bundled("grammars") / "ptx.lark").read_text()
    key = f"{zlib.crc32(text.encode()):08x}"
    return tables.cached_parser(text, key, _STARTS, _Nodes())


_WORDS = {"NAME": "a name", "NUMBER": "a number", "TYPE": "a type such as .b32"}


def _explain(error: UnexpectedInput, span: Span) -> PtxspliceError:
    text = span.text
    at, found = error.pos_in_stream or 0, ""
    expected: set[str] = set()
    if isinstance(error, UnexpectedToken):
        expected = set(error.accepts or error.expected)
        if error.token.type == "$END":
            at = error.token.end_pos or 0
        else:
            found = str(error.token)
    else:
        found = text[at : at + 1]
    if text.startswith("/*", at):
        message, hint = "this comment never ends", "close it with */"
    elif found == "#":
        message, hint = "a preprocessor directive", "run the file through cpp first"
    else:
        message = f"unexpected {found[:40]!r}" if found else "the statement is not complete"
        hint = _hint(expected, starts_line=not text[:at].rpartition("\n")[2].strip())
    where = Span(span.source, span.start + at, span.start + at + len(found))
    return PtxspliceError(f"syntax error: {message}", where, hint=hint, kind="syntax")


def _hint(expected: set[str], starts_line: bool) -> str:
    if "SEMICOLON" in expected:
        return "a `;` may be missing before this" if starts_line else "expected `,` or `;` here"
    patterns = {terminal.name: terminal.pattern for terminal in _parser().terminals}
    words = sorted(
        _WORDS.get(name) or f"`{patterns[name].value}`"
        for name in expected
        if name in _WORDS or (name in patterns and patterns[name].type == "str")
    )
    if not words:
        return "correct or remove it"
    return "expected " + ("an operand" if len(words) > 6 else " or ".join(words))
