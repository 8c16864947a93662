"""Which arithmetic each target uses for each matrix instruction."""

from __future__ import annotations

import re
from typing import NamedTuple

MODELS = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")
FP8 = ("e4m3", "e5m2")
_SMALL = (*FP8, "e2m3", "e3m2", "e2m1")


class NoRule(ValueError):
    """The model has no such instruction, or what it computes there is not known."""


class Form(NamedTuple):
    """A matrix instruction, as far as its arithmetic goes."""

    family: str  # mma, wmma or wgmma
    a: str
    b: str
    c: str
    d: str
    k: int  # of the instruction's shape: for a sparse one, twice what A stores
    sparse: bool = False
    satfinite: bool = False
    bit_op: str = "xor"  # for b1
    rounding: str = "rn"  # for f64


class Adder(NamedTuple):
    """What a tensor core sums in one step, and how exactly."""

    length: int  # products
    aligned: int  # fraction bits that survive alignment to the largest exponent
    kept: int  # fraction bits of an f32 result
    floor: int  # the least exponent to which terms are aligned
    result: str


def model_for_target(target: str) -> str | None:
    """The model of a `.target`. Code for a card before Ampere gets Ampere's, which can run it."""
    match = re.fullmatch(r"(?:sm|compute)_(\d+)[af]?", target)
    if not match:
        return None
    number = int(match[1])
    family = {87: 86, 88: 86, 101: 100, 103: 100, 110: 100, 121: 120}.get(number, max(number, 80))
    return f"sm_{family}" if f"sm_{family}" in MODELS else None


def widens_fp8(model: str, form: Form) -> bool:
    """Whether ptxas makes the instruction out of f16 ones, for want of a unit."""
    return form.a in FP8 and form.family == "mma" and model in ("sm_90", "sm_100")


def adder(model: str, form: Form) -> Adder:
    """The adder that sums a floating-point instruction's products."""
    early = model in MODELS[:3]
    result = "f16" if form.c == form.d == "f16" else "f32"
    floor = (-20 if result == "f16" else -132) - (not early)
    length, aligned, kept = (8, 24, 23) if early else (16, 25, 23)
    stored = form.k // 2 if form.sparse else form.k
    if form.a == "tf32":
        # wmma is always made of k = 4 instructions.
        length = 4 if form.family == "wmma" else length // 2
    elif widens_fp8(model, form):
        length = stored // 2
    elif form.a in FP8 and model in ("sm_89", "sm_90"):
        length, aligned, kept = 2 * length, 13, 13
    elif form.a in _SMALL and model == "sm_120":
        length = 32
    elif form.a not in ("f16", "bf16"):
        hint = "; sm_89, sm_90, sm_100 and sm_120 have fp8" if form.a in FP8 else ""
        raise NoRule(f"{model} has no {form.family} on .{form.a}{hint}")
    return Adder(min(length, stored), aligned, kept, floor, result)
