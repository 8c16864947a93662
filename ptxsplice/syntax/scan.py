"""Cuts text into items and statements with regular expressions. It decides no syntax: whatever it
cuts out goes to the grammar, whole or as a shape."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ptxsplice.source import PtxspliceError, Source, Span

NAME = r"(?:[A-Za-z_][\w$]*+|[$%][\w$]++)"
COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
STRING = r'"(?:[^"\\\n]|\\.)*+"'
_IGNORED = rf"{COMMENT}|\#[ \t]*(?:line[ \t]+)?\d[^\n]*+|@@DWARF[^\n]*+"
GAP = rf"[\s\x1a]*+(?:(?:{_IGNORED})[\s\x1a]*+)*+"
_OPAQUE = rf'{_IGNORED}|{STRING}|[/"\#@]'
_TARGET = rf"\.target\b{GAP}\w++(?:{GAP},{GAP}\w++)*+"
_THREE = rf"{GAP}\w++{GAP}\w++{GAP}\w++"
_INLINED = rf"{GAP},{GAP}\w++{GAP}[.\w$%]++(?:{GAP}\+{GAP}\w++)?{GAP},{GAP}\w++{_THREE}"

# The groups of STATEMENT, by `lastindex`. A plain instruction is one with no comment or colon.
PLAIN, OPEN, CLOSE, LABEL, LOC, OTHER = 5, 6, 7, 8, 9, 10
STATEMENT = re.compile(
    rf"""{GAP}(?:
        ()(?:@(!?)({NAME})\s++)?([A-Za-z]\w*+(?:\.\w++(?:::\w++)*+)*+)(?![$:]|\s*+\.)([^;/:]*+);
      | (\{{) | (\}})
      | ({NAME}){GAP}:
      | (\.loc\b{_THREE}(?:{_INLINED})? | \.loc_intermediate\b{_THREE} | {_TARGET})
      | ((?:[^;/"\#@]++|{_OPAQUE})++;?|;)
      | \Z)""",
    re.VERBOSE | re.ASCII,
)

_GAP = re.compile(GAP, re.ASCII)
_CODE_BLOCK = rf"\{{(?:\.source_begin(?s:.*?)\.source_end|{STRING}|[^{{}}])*+\}}"
_DIRECTIVE = re.compile(
    rf"""\.version\b{GAP}\d++\.\d++ | {_TARGET} | \.address_size\b{GAP}\w++
       | \.file\b{GAP}\w++(?:{GAP}{STRING})++(?:{GAP},{GAP}\w++)*+
       | \.nv_intermediate_source_section\s*+\{{(?:[^{{}}]++|{_CODE_BLOCK})*+\}}""",
    re.VERBOSE | re.ASCII,
)
_PARENS = rf"\((?:[^()/]++|{COMMENT}|\([^()]*+(?:\([^()]*+\)[^()]*+)*+\))*+\)"
_FUNCTION = re.compile(
    rf"(?:\.(visible|extern|weak)\b{GAP})?\.(entry|func)\b{GAP}(?:\.attribute{GAP}{_PARENS}{GAP})?"
    rf"(?:{_PARENS}{GAP})?({NAME})",
    re.ASCII,
)
_HEAD = re.compile(rf'(?:[^;{{=/"\#@.]++|\.pragma\b[^;]*+;|\.|{_OPAQUE})*+')
_REST = re.compile(rf'(?:[^;/"\#@]++|{_OPAQUE})*+;?')
_BRACE = re.compile(rf"{_IGNORED}|{STRING}|[{{}}]")
_NEXT_BLOCK = re.compile(r"\.(?:entry|func|section)\b")
_BRACE_IN_COMMENT = re.compile(r"//[^\n{}]*+[{}]")


class Item(NamedTuple):
    """One piece of a module's top level."""

    kind: Literal["directive", "function", "section", "declaration"]
    start: int
    head_end: int  # offset of the `{` or `=` that begins a body or an initialiser, else the end
    end: int
    name: str = ""  # of a function
    is_entry: bool = False
    linkage: str | None = None


def items(source: Source) -> Iterator[Item]:
    """The top level of a module, without looking inside any body."""
    text, at = source.text, 0
    while (at := _end_of(_GAP, text, at)) < len(text):
        if directive := _DIRECTIVE.match(text, at):
            item = Item("directive", at, directive.end(), directive.end())
        elif function := _FUNCTION.match(text, at):
            linkage, kind, name = function.groups()
            head_end = _end_of(_HEAD, text, function.end())
            if text.startswith("{", head_end):
                end = closing_brace(source, head_end)
            else:
                head_end = end = _end_of(_REST, text, head_end)
            item = Item("function", at, head_end, end, name, kind == "entry", linkage)
        elif text.startswith(".section", at) and text.startswith(
            "{", head_end := _end_of(_HEAD, text, at)
        ):
            item = Item("section", at, head_end, closing_brace(source, head_end))
        else:
            item = statement_item(text, at, len(text))
        yield item
        at = item.end


def statement_item(text: str, start: int, limit: int) -> Item:
    """The declaration that begins at an offset, with its initialiser set apart."""
    head_end = start if text.startswith(".pragma", start) else _end_of(_HEAD, text, start)
    end = min(_end_of(_REST, text, head_end), limit)
    return Item("declaration", start, head_end if text.startswith("=", head_end) else end, end)


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def closing_brace(source: Source, opening: int) -> int:
    """The offset past the `}` that closes the `{` at an offset."""
    text = source.text
    end = _count_braces(text, opening)
    if end and not _hides_braces(text, opening, end):
        return end
    depth = 0
    for match in _BRACE.finditer(text, opening):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if not depth:
            return match.end()
    return len(text)  # never closed: whoever parses the body finds the better place to point at


def _count_braces(text: str, opening: int) -> int:
    """Where the braces balance if every one of them counts; 0 if nowhere."""
    find, count = text.find, text.count
    # With no initialiser before the next function or section, all the braces are this body's.
    following = _NEXT_BLOCK.search(text, opening)
    limit = following.start() if following else len(text)
    if find("=", opening, limit) < 0:
        end = text.rfind("}", opening, limit) + 1
        if end and count("{", opening, end) == count("}", opening, end):
            return end
    depth, at = 1, opening + 1
    while depth:
        close = find("}", at)
        if close < 0:
            return 0
        depth += count("{", at, close) - 1
        at = close + 1
    return at


def _hides_braces(text: str, start: int, end: int) -> bool:
    """Whether a brace in this stretch might lie inside a comment or a string."""
    if text.find("*", start, end) >= 0 and text.find("/*", start, end) >= 0:
        return True
    quote = text.find('"', start, end)
    while quote >= 0:
        line_end = text.find("\n", quote, end)
        rest = text[quote : end if line_end < 0 else line_end]
        if "{" in rest or "}" in rest:
            return True
        quote = text.find('"', quote + len(rest), end)
    return _BRACE_IN_COMMENT.search(text, start, end) is not None


def unclosed(span: Span) -> PtxspliceError:
    return PtxspliceError(
        "this `{` is never closed",
        Span(span.source, span.start, span.start + 1),
        hint="the file may be cut short, or a `}` may be missing",
    )
