"""Shortens a body for `check`, so that it is sound only if the whole body is.

Every register of a range such as `%r<N>` becomes `%r0`, once all of them are known to be in range.
Most statements and one-line scopes then repeat an earlier one exactly, and are dropped.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

_COMMENT = re.compile(r"//[^\n]*+")
_UNUSUAL = re.compile(r'"(?!\w*";)[^;]|\#')  # strings other than `.pragma "word";`, and #line
_RANGE = re.compile(r"\.reg[ \t]++\.\w++[ \t]++(%[a-z]++)<([1-9]\d{0,8})>;", re.ASCII)
_PLAIN = r"[^{};:]*+(?:::[^{};:]*+)*+"
_INSIDE = rf"{_PLAIN}(?:\{{[^{{}};]*+\}}{_PLAIN})*+;"
# An instruction, a scope with none inside it, or a `.loc`; else a label; else anything else.
_UNIT = re.compile(
    rf"\s*+(?:([@a-z]{_INSIDE}|\{{(?:{_INSIDE})++\s*+\}}|\.loc[ \t\d]++\n)"
    r"|([\w$%]++:(?!:)|\.pragma[^;]*+;|\.loc[^\n;]*+\n)|([{}]|[^;]++;?|;))",
    re.ASCII,
)


class Shortened(NamedTuple):
    text: str
    ranges: dict[str, int]  # holds only if nothing else is declared under these stems


def without_repeats(text: str) -> Shortened | None:
    """None where a body has something unusual, and must be read in full."""
    if "/*" in text or "@@" in text:
        return None
    text = _COMMENT.sub("", text)
    if ('"' in text or "#" in text) and _UNUSUAL.search(text):
        return None
    ranges = {stem: int(count) for stem, count in _RANGE.findall(text)}
    for stem, count in ranges.items():
        parts = _numbered(stem).split(text)
        if max(map(int, set(parts[1::2])), default=0) >= count:
            return None
        text = f"{stem}0".join(parts[::2])
    kept: list[str] = []
    seen: set[str] = set()
    for repeatable, neutral, other in _UNIT.findall(text):
        if repeatable not in seen:
            kept.append(repeatable or neutral or other)
            if repeatable:
                seen.add(repeatable)
            elif other:  # a declaration or a brace, after which a name may mean something else
                seen = set()
    return Shortened("\n".join(kept), ranges)


@functools.lru_cache(maxsize=64)
def _numbered(stem: str) -> re.Pattern[str]:
    return re.compile(rf"{stem}(\d{{1,9}}+)(?![\w$])", re.ASCII)
