"""The dict that a d4r `recipe()` returns, checked key by key."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ptxsplice.source import PtxspliceError

Spec = Mapping[str, Any]

# In order of precedence, each with the keys that it needs.
MODES = {
    "cut_after": ("cut_check", "tail"),
    "drop": ("insert_at", "insert"),
    "delete": ("delete_check", "insert"),
    "cut_call": (),
    "debug": (),
    "replace_body": ("stub",),
}


def _is_number(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


_Test = Callable[[Any], bool]


def _each(test: _Test) -> _Test:
    return lambda value: (
        isinstance(value, Collection) and not isinstance(value, str) and all(map(test, value))
    )


def _pair(first: _Test, second: _Test) -> _Test:
    return lambda value: (
        isinstance(value, (tuple, list))
        and len(value) == 2
        and first(value[0])
        and second(value[1])
    )


_TEXT = "text", _is_text
_LINE = "a line number", _is_number
_LINES = "two line numbers", _pair(_is_number, _is_number)
_ANY: tuple[str, _Test] = "anything", lambda value: True
KEYS: dict[str, tuple[str, _Test]] = {
    **dict.fromkeys(("cut_check", "tail", "insert", "call", "stub", "extern"), _TEXT),
    **dict.fromkeys(("replace_body", "sust", "rz_round"), _ANY),
    **{"cut_after": _LINE, "insert_at": _LINE, "delete": _LINES, "cut_call": _LINES},
    "file": ("a file name", lambda value: isinstance(value, (str, os.PathLike))),
    "drop": ("a set of line numbers", _each(_is_number)),
    "delete_check": ("the text of two lines", _pair(_is_text, _is_text)),
    "debug": ("a line number and a list of registers", _pair(_is_number, _each(_is_text))),
    "debug_block": ("a function of the registers", callable),
    "regs": (
        "declarations, as text or a list",
        lambda value: not value or _is_text(value) or _each(_is_text)(value),
    ),
    "dec8": ("a count", lambda value: not value or _is_number(value)),
}


def mode_of(spec: Spec) -> str | None:
    return next((mode for mode in MODES if mode in spec), None)


def validated(spec: object, origin: str) -> Spec:
    """The same dict, once each known key has the right kind of value."""
    if not isinstance(spec, Mapping):
        raise PtxspliceError(
            f"{origin} gives {type(spec).__name__}, not a dict", hint="return dict(file=..., ...)"
        )
    for key, (wanted, fits) in KEYS.items():
        if key in spec and not fits(spec[key]):
            raise PtxspliceError(f"{origin} gives {key}={spec[key]!r:.80}", hint=f"give {wanted}")
    mode = mode_of(spec)
    if missing := [key for key in MODES.get(mode or "", ()) if key not in spec]:
        raise PtxspliceError(
            f"{origin} gives {mode} without {' and '.join(missing)}", hint="add what is missing"
        )
    return spec
