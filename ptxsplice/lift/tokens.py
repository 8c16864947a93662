"""The length of C++ text, in tokens."""

from __future__ import annotations

import functools
import re

_TOKEN = re.compile(r"(\d[\w.]*)|[A-Za-z_%$][\w$]*|<<|>>|[-+<>=!|&]=|&&|\|\||::|->|\S")
_COMMENT = re.compile(r"//.*")


@functools.lru_cache(maxsize=1 << 12)
def count_tokens(text: str) -> int:
    """Comments are free, and a number counts once for each ten characters."""
    return sum(max(1, -(-len(number) // 10)) for number in _TOKEN.findall(_COMMENT.sub("", text)))
