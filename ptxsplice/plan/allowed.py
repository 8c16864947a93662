"""A plan's `allow`: the lines whose findings are accepted."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ptxsplice.plan import values

_FORMS = 'write a line of the module, as 68, or of a named file, as "kernel.cu:12"'


def normal(written: object) -> tuple[int | str, ...]:
    """Numbers for the module's own lines, and `file:line` for the others."""
    items = written if isinstance(written, (list, tuple)) else [written]
    return tuple(dict.fromkeys(map(_line, items)))


def carried_over(allow: Sequence[int | str], old: str, new: str) -> tuple[int | str, ...]:
    """The same statements' lines in an edited text: probes and cuts move them."""
    before, after = _places(old), _places(new)
    lines = old.split("\n")

    def moved(line: int) -> Iterator[int]:
        text = lines[line - 1].strip() if line <= len(lines) else None
        if text is None or not after[text]:
            return
        if len(before[text]) == len(after[text]):
            yield after[text][before[text].index(line)]
        elif len(before[text]) == 1:
            yield from after[text]

    return tuple(n for each in allow for n in (moved(each) if isinstance(each, int) else [each]))


def _places(text: str) -> defaultdict[str, list[int]]:
    places = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        places[line.strip()].append(number)
    return places


def _line(item: object) -> int | str:
    if not isinstance(item, str):
        return values.whole(item, "each line of allow", 1)
    found = re.fullmatch(r"(?:(.+):|[Ll]?)0*([1-9][0-9]{0,11})", item.strip())
    if not found:
        raise values.wrong("each line of allow", item, "a line", _FORMS)
    return f"{found[1]}:{found[2]}" if found[1] else int(found[2])
