"""C's printf formats, applied to the raw bits of the arguments."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|L|z|j|t)?([diouxXcspeEfFgGaA%])"
)
_BITS = {"hh": 8, "h": 16, None: 32}  # any other length is 64
_BASES = {"d": "d", "i": "d", "u": "d", "o": "o", "x": "x", "X": "x", "p": "x"}
_WIDEST = 1 << 16


class Conversion(NamedTuple):
    flags: str
    width: str
    precision: str | None
    length: str | None
    kind: str


Piece: TypeAlias = str | Conversion


def parse(text: str) -> list[Piece]:
    """What is no conversion is printed as it stands."""
    pieces: list[Piece] = []
    done = 0
    for found in _CONVERSION.finditer(text):
        pieces += (
            text[done : found.start()],
            "%" if found[5] == "%" else Conversion(*found.groups()),
        )
        done = found.end()
    return [*pieces, text[done:]]


def arguments(pieces: list[Piece]) -> Iterator[tuple[int, bool]]:
    """The bytes of each argument, and whether it points to a string."""
    for piece in pieces:
        if isinstance(piece, Conversion):
            yield from ((4, False) for each in (piece.width, piece.precision) if each == "*")
            narrow = piece.kind == "c" or (piece.kind in "diouxX" and piece.length in _BITS)
            yield 4 if narrow else 8, piece.kind == "s"


def render(pieces: list[Piece], given: Iterator[int | str]) -> str:
    return "".join(p if isinstance(p, str) else _converted(p, given) for p in pieces)


def _converted(conversion: Conversion, given: Iterator[int | str]) -> str:
    def number(written: str) -> int:
        found = _signed(int(next(given)), 32) if written == "*" else int(written[:9] or 0)
        return max(-_WIDEST, min(found, _WIDEST))

    flags, width, kind = conversion.flags, number(conversion.width), conversion.kind
    precision = -1 if conversion.precision is None else number(conversion.precision)
    value, prefix, zeros = next(given), "", False
    if kind == "s":
        text = value if isinstance(value, str) else "(null)"
        text = text if precision < 0 else text[:precision]
    elif kind == "c":
        text = chr(int(value) & 0xFF)
    elif kind == "p" and not value:
        text = "(nil)"
    elif kind in _BASES:
        prefix, text = _integer(conversion, int(value), precision)
        zeros = precision < 0
    else:
        (real,) = struct.unpack("<d", int(value).to_bytes(8, "little"))
        prefix, text = _real(conversion, real, precision)
        zeros = math.isfinite(real)
    if "-" in flags or width < 0:
        text = (prefix + text).ljust(abs(width))
    elif "0" in flags and zeros:
        text = prefix + text.rjust(width - len(prefix), "0")
    else:
        text = (prefix + text).rjust(width)
    return text.upper() if kind.isupper() else text


def _integer(conversion: Conversion, bits: int, precision: int) -> tuple[str, str]:
    flags, _, _, length, kind = conversion
    size = 64 if kind == "p" else _BITS.get(length, 64)
    value = _signed(bits, size) if kind in "di" else bits % (1 << size)
    digits = format(abs(value), _BASES[kind]) if value or precision else ""
    digits = digits.rjust(precision, "0")
    if kind in "di":
        return _sign(value < 0, flags), digits
    if kind == "o" and "#" in flags and not digits.startswith("0"):
        return "", f"0{digits}"
    return "0x" if kind == "p" or (kind in "xX" and "#" in flags and value) else "", digits


def _real(conversion: Conversion, value: float, precision: int) -> tuple[str, str]:
    sign, kind = _sign(math.copysign(1, value) < 0, conversion.flags), conversion.kind.lower()
    point = "#" * ("#" in conversion.flags)
    if not math.isfinite(value):
        return sign, str(abs(value))
    if kind != "a":
        return sign, f"%{point}.{6 if precision < 0 else precision}{kind}" % abs(value)
    mantissa, _, exponent = abs(value).hex()[2:].partition("p")
    whole, fraction = mantissa[0], mantissa[2:].rstrip("0")
    if 0 <= precision < len(fraction):
        unit = 16 ** (len(fraction) - precision)
        kept, dropped = divmod(int(whole + fraction, 16), unit)
        digits = f"{kept + (2 * dropped + kept % 2 > unit):0{precision + 1}x}"
        whole, fraction = digits[0], digits[1:]
    fraction = fraction.ljust(precision, "0")
    return f"{sign}0x", f"{whole}{'.' * bool(fraction or point)}{fraction}p{exponent}"


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " * (" " in flags)


def _signed(bits: int, size: int) -> int:
    return (bits + (1 << size - 1)) % (1 << size) - (1 << size - 1)
