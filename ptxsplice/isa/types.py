"""The types that opcodes and declarations name, with their widths."""

from __future__ import annotations

from typing import Literal

Kind = Literal["bits", "unsigned", "signed", "float", "predicate", "handle"]


class Type(str):
    """A type's name without its dot, such as `f16x2`. It compares and prints as that name."""

    kind: Kind
    bits: int  # of the whole, where it is packed
    lanes: int  # how many elements it packs
    element: Type  # itself, unless it is packed

    @property
    def signed(self) -> bool:
        return self.kind == "signed"

    @property
    def integer(self) -> bool:
        """Whether it is one whole number, or plain bits."""
        return self.kind in ("bits", "unsigned", "signed") and self.lanes == 1

    @property
    def floating(self) -> bool:
        return self.kind == "float"


TYPES: dict[str, Type] = {}


def _define(name: str, kind: Kind, bits: int, element: Type | None = None, lanes: int = 1) -> None:
    made = TYPES[name] = Type(name)
    made.kind, made.bits, made.lanes, made.element = kind, bits, lanes, element or made


def _define_all() -> None:
    integers: dict[str, Kind] = {"b": "bits", "u": "unsigned", "s": "signed"}
    for letter, kind in integers.items():
        for bits in (2, 4, 8, 16, 32, 64):
            _define(f"{letter}{bits}", kind, bits)
    for bits in (1, 128, 1024):
        _define(f"b{bits}", "bits", bits)
    floats = {
        64: "f64",
        32: "f32 tf32",
        16: "f16 bf16",
        8: "e4m3 e5m2 e2m1p4 ue8m0 ue4m3 ue5m3 s2f6",
        6: "e2m3 e3m2",
        4: "e2m1",
    }
    for bits, names in floats.items():
        for name in names.split():
            _define(name, "float", bits)
    packed = {
        2: "f32 f16 bf16 u16 s16 e4m3 e5m2 ue8m0 ue5m3 s2f6 e2m3 e3m2 e2m1",
        4: "u8 s8 e4m3 e5m2 e2m3 e3m2 e2m1 e2m1p4 ue8m0",
        16: "b8",
    }
    for lanes, names in packed.items():
        for element in map(TYPES.__getitem__, names.split()):
            room = 8 if element.bits == 6 else element.bits  # six bits are padded to a byte
            _define(f"{element}x{lanes}", element.kind, room * lanes, element, lanes)
    for name in ("b6x16_p32", "b4x16_p64"):  # sixteen elements, padded to 128 bits
        _define(name, "bits", 128)
    _define("pred", "predicate", 1)
    for name in ("texref", "samplerref", "surfref"):
        _define(name, "handle", 64)


_define_all()
