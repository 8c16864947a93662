"""Prints the parsed form: indented, one statement a line."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from ptxsplice.source import Source, Span
from ptxsplice.syntax import grammar, nodes, scan, shapes
from ptxsplice.syntax.nodes import Atom, Expression

_COMMENTS = re.compile(rf"{scan.STRING}|({scan.COMMENT}|@@DWARF[^\n]*)")
_MEANINGFUL = ("//:", "// ptxsplice.", "@@DWARF")  # gcc's linker, our probes, old debug data
_UNTERMINATED = (
    *(".version", ".target", ".address_size", ".file", ".loc", ".section"),
    *(".loc_intermediate", ".nv_intermediate_source_section"),
)
_CLOSERS = {"()": "({})", "{}": "{{{}}}"}


def format_source(source: Source, comments: bool = False) -> str:
    """The text of a module that parses. Comments that tools read are always kept."""
    lines: list[str] = []
    done = 0
    for depth, span, text in _module(source):
        foreign = text.startswith(".nv_intermediate")  # what looks like a comment there is not
        around = source.text[done : span.start if foreign else span.end]
        if "/" in around or "@@" in around:
            found = (match[1] for match in _COMMENTS.finditer(around) if match[1])
            kept = (each for each in found if comments or each.startswith(_MEANINGFUL))
            lines += ("\t" * depth + each.rstrip() for each in kept)
        done = span.end
        lines.append("\t" * depth + text if text else "")
    return "\n".join(lines).rstrip("\n") + "\n"


def _module(source: Source) -> Iterator[tuple[int, Span, str]]:
    done, apart = 0, False  # blank lines set a block apart from its neighbours
    for item in scan.items(source):
        whole, head = Span(source, item.start, item.end), Span(source, item.start, item.head_end)
        has_block = item.kind in ("function", "section") and item.head_end < item.end
        if has_block or apart:
            yield 0, Span(source, done, done), ""
        apart = has_block
        if not has_block:
            yield 0, whole, statement(shapes.declaration(source, item, "item"))
        elif item.kind == "function":
            yield 0, head, _header(grammar.parse(head, "header"))
            yield from _body(Span(source, item.head_end, item.end))
        else:
            yield from _section(head, item)
        done = item.end
    yield 0, Span(source, len(source.text), len(source.text)), ""


def _section(head: Span, item: scan.Item) -> Iterator[tuple[int, Span, str]]:
    source = head.source
    name = re.sub(scan.COMMENT, " ", head.text).removeprefix(".section").strip()
    yield 0, Span(source, item.start, item.head_end + 1), f".section {name}\n{{"
    for span in shapes.section_data(Span(source, item.head_end, item.end)):
        node = shapes.statement(span, "datum")
        yield int(not isinstance(node, nodes.Label)), span, statement(node).removesuffix(";")
    yield 0, Span(source, item.end - 1, item.end), "}"


def _body(body: Span) -> Iterator[tuple[int, Span, str]]:
    source, depth = body.source, 0
    for match in scan.STATEMENT.finditer(source.text, body.start, body.end):
        if (kind := match.lastindex) is None:
            break
        span = Span(source, match.start(1 if kind == scan.PLAIN else kind), match.end())
        if kind in (scan.OPEN, scan.CLOSE):
            depth -= kind == scan.CLOSE
            yield depth, span, match[kind]
            depth += kind == scan.OPEN
        elif kind == scan.LABEL:
            yield depth - 1, span, f"{match[kind]}:"
        elif kind == scan.PLAIN and (text := _by_shape(match)):
            yield depth, span, text
        else:
            yield depth, span, statement(shapes.statement(span))


def _by_shape(match: re.Match[str]) -> str | None:
    """Print a shape's parsed form once, and put each statement's words into that."""
    negated, guard, opcode, operands = match.group(2, 3, 4, 5)
    parts = shapes.split_words(operands)
    template = _template("w".join(parts[::2]))
    if template is None or not all(map(_is_atom, parts[1::2])):
        return None
    head = f"@{negated}{guard} {opcode}" if guard else opcode
    return f"{head} {template % tuple(parts[1::2])};" if template else f"{head};"


@functools.lru_cache(maxsize=1 << 14)
def _template(shape: str) -> str | None:
    operands = shapes.operand_shape(shape)
    return None if operands is None else _list(operands).replace("w", "%s")


def _is_atom(word: str) -> bool:
    """False for the pieces into which masking cuts `1.5e-3`, `7 % 2` or `(.u64)`."""
    return word != "%" and word[0] != "." and not (word[0].isdigit() and word[-1] in "eE")


def statement(node: nodes.Statement) -> str:
    match node:
        case nodes.Instruction(guard, negated, opcode, operands):
            head = f"@{'!' * negated}{guard.text} {opcode}" if guard else opcode
            return f"{head} {_list(operands)};" if operands else f"{head};"
        case nodes.Label(name):
            return f"{name}:"
        case nodes.Declaration():
            return f"{_declaration(node)};"
        case nodes.Directive(name):
            return _directive(node) + ";" * (name not in _UNTERMINATED)
        case nodes.Targets(kind, names):
            return f"{kind} {', '.join(map(_declarator, names))};"
        case nodes.Header():
            return f"{_header(node)};"
    raise AssertionError(node)


def _directive(node: nodes.Directive) -> str:
    return f"{node.name} {', '.join(node.arguments)}".rstrip()


def _header(node: nodes.Header) -> str:
    returns = None if node.returns is None else f"({', '.join(map(_declaration, node.returns))})"
    text = " ".join(filter(None, (node.linkage, node.kind, node.attribute, returns, node.name)))
    params = [_declaration(each) for each in node.params or ()]
    directives = [_directive(each) + ";" * (each.name == ".pragma") for each in node.directives]
    if node.kind == ".callprototype":
        listed = [] if node.params is None else [f"({', '.join(params)})"]
        return " ".join((text, *listed, *directives))
    if node.params is not None:
        text += "(\n\t" + ",\n\t".join(params) + "\n)" if params else "()"
    return "\n".join((text, *directives))


def _declaration(node: nodes.Declaration) -> str:
    names = ", ".join(map(_declarator, node.declarators))
    return " ".join(filter(None, (node.linkage, *node.qualifiers, names)))


def _declarator(node: nodes.Declarator) -> str:
    count = "" if node.count_ is None else f"<{node.count_}>"
    extents = "".join(f"[{extent or ''}]" for extent in node.extents)
    return f"{node.name}{count}{extents}" + (f" = {_expression(node.init)}" if node.init else "")


def _list(parts: tuple[Expression, ...]) -> str:
    return ", ".join([_expression(part) for part in parts])


def _expression(node: Expression) -> str:
    if isinstance(node, Atom):
        return node.text
    op, parts = node
    if op in _CLOSERS:
        return _CLOSERS[op].format(_list(parts))
    if op.startswith("[]"):
        return f"[{_list(parts)}]{op[2:]}"
    texts = [_expression(part) for part in parts]
    if op == "text":
        return f"{{{', '.join(word.strip() for word in texts[0].split(','))}}}"
    if len(texts) == 1:
        return op + texts[0]
    forms = {"a[]": "{}[{}]", "f()": "{}({})", "?:": "{} ? {} : {}", "+": "{}+{}", "|": "{}|{}"}
    return forms.get(op, f"{{}} {op} {{}}").format(*texts)
