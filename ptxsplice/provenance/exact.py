"""A tape's values as they would be if nothing were rounded.

Each node gets an *ideal*, which is its formula evaluated in float64 with every conversion between
floats left out, and a *slack*: how far a right build's ideal may still lie from it. Slack comes
from constants such as log2(e), which were rounded before the kernel ran; from float64 itself; and
from roundings to a whole number or comparisons that rounding may have tipped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.ir.model import Instruction
from ptxsplice.numerics import formats
from ptxsplice.provenance.operators import OPERATORS
from ptxsplice.provenance.tape import (
    DATA,
    LOADED,
    ORIGIN,
    Entry,
    Operand,
    Tape,
    is_constant,
    is_loaded,
)

_NOISE = 2.0**-51  # of one operation in float64
# For each type, the relative error that a constant may have, and the low bits that are all zero in
# one that is meant exactly. For f32 it is some units in the last place, which also covers what the
# polynomials of two libraries differ by.
_CONSTANTS = {
    "f64": (2.0**-50, 2**32 - 1),
    "f32": (2.0**-21, 2**12 - 1),
    "f16": (2.0**-11, 15),
    "bf16": (2.0**-8, 7),
}
_ROUNDED_BITS = 2.0**-6  # the most that integer operations change a float by, when they round it
# Of the fraction, once whole bytes have been dropped from a float that is then read as this type.
_KEPT_BITS = {"e5m2": [2], "f16": [2], "bf16": [7], "f32": [7, 15], "tf32": [7, 15], "f64": [20]}
_SENTINEL = 2.0**13  # a difference of two equal values this large is one of a mask with itself
_ADDITIVE = {"add", "sub", "min", "max", "neg", "abs", "cvt", "cvt.pack", "redux", "atom", "red"}
_NARROW = {"f16", "bf16", "e4m3", "e5m2"}
_SIGN_KEEPERS = {"cvt", "neg", "abs", "tanh", "sin", "sqrt"}  # zero gives zero


class Number(NamedTuple):
    ideal: Array
    slack: Array
    blank: Array  # zero whatever the inputs hold, as padding and masked weights are


class Source(NamedTuple):
    """What is known of some nodes, or of what a launch left in memory."""

    actual: Array
    ideal: Array
    slack: Array
    whole: Array  # an integer, whose slack counts in units

    def seen_as(self, values: Array, type: str) -> tuple[Array, Array]:
        """The ideal and the slack of operands that were made of these bits."""
        if not formats.is_float(type):
            return values, np.where(self.whole, self.slack, 0.0)
        if not self.whole.any() and (self.actual == values).all():
            return self.ideal, self.slack
        ideal, slack, _ = _reinterpreted(self, values, _is_cut_short(self.actual, values, type))
        unsure = np.where(self.slack > 0, np.inf, 0.0)
        return np.where(self.whole, values, ideal), np.where(self.whole, unsure, slack)


# Of the addresses of the operands' highest bytes, their values and their type.
Earlier = Callable[[Array, Array, str], tuple[Array, Array]]


def _is_cut_short(actual: Array, values: Array, type: str) -> Array:
    """Whether floats are others without their low bytes, and not just near them by chance."""
    fraction, exponent = np.frexp(actual)
    found = np.zeros(np.broadcast_shapes(actual.shape, values.shape), bool)
    for bits in _KEPT_BITS.get(type, ()):
        found |= values == np.ldexp(np.trunc(np.ldexp(fraction, bits + 1)), exponent - bits - 1)
    if type in ("f16", "e5m2"):  # a subnormal has fewer
        found |= (values == np.trunc(actual * 2.0**16) * 2.0**-16) & (np.abs(actual) < 2.0**-14)
    return found


def _is_rounded(actual: Array, values: Array, present: Array) -> Array:
    """Integer code that rounds keeps most values near. One that unpacks does so only by chance."""
    near = present & (np.abs(np.abs(values / actual) - 1) <= _ROUNDED_BITS)
    judged = present & np.isfinite(actual) & (actual != 0)
    return np.asarray(near & (2 * np.count_nonzero(near) >= np.count_nonzero(judged)))


def _reinterpreted(source: Source, values: Array, rounded: Array) -> tuple[Array, Array, Array]:
    """Of floats that were made from others' bits; and whether it is known how.

    A change of sign or of exponent is exact. Anything else but a rounding is taken to keep the
    relative error.
    """
    ratio = np.where(values == source.actual, 1.0, values / source.actual)
    scaled = np.abs(np.frexp(ratio)[0]) == 0.5
    factor = np.where(scaled, ratio, np.sign(ratio))
    relative = (np.abs(source.ideal - source.actual) + source.slack) / np.abs(source.actual)
    unknown = np.nan_to_num(np.abs(values) * np.minimum(relative, 1.0), posinf=0.0)
    unknown = np.where(np.isinf(source.slack), np.inf, unknown)
    known = scaled | rounded
    ideal = np.where(known, source.ideal * factor, values)
    return ideal, np.where(known, source.slack * np.abs(factor), unknown), known


def _times(slope: Array | float, slack: Array) -> Array:
    """Zero times anything is zero here."""
    product = np.abs(slope) * slack
    return np.where(np.isnan(product), 0.0, product)


class Evaluation:
    def __init__(self, tape: Tape, earlier: Earlier | None) -> None:
        self.tape, self._earlier = tape, earlier
        self.actual, self.ideal, self.slack = (np.zeros(tape.count) for _ in range(3))
        self.whole, self.blank = np.zeros(tape.count, bool), np.zeros(tape.count, bool)
        self.tipped: dict[Instruction, int] = {}  # guards that rounding may have decided: how often
        # Integer code may round a float to a narrow type, as cuda_fp8.h does before sm_89.
        self._recoded = np.zeros(tape.count, bool)  # made of a float's bits, in an unknown way
        self.may_hide_rounding: Instruction | None = None  # reads such a node as a narrow float
        with np.errstate(all="ignore"):
            for entry in tape.entries:
                self._evaluate(entry)

    def source(self, nodes: Array) -> Source:
        return Source(self.actual[nodes], self.ideal[nodes], self.slack[nodes], self.whole[nodes])

    def read(self, operand: Operand) -> Number:
        values, origins = operand.values, operand.tags & ORIGIN
        least, greatest = origins.min(), origins.max()
        if least >= DATA and greatest < LOADED:
            nodes = origins >> 4
            return Number(*self.source(nodes).seen_as(values, operand.type), self.blank[nodes])
        shape = np.broadcast_shapes(values.shape, origins.shape)
        values, origins = np.broadcast_to(values, shape), np.broadcast_to(origins, shape)
        ideal, slack, constant = values, np.zeros(shape), is_constant(origins)
        blank = constant & (values == 0)
        if operand.type in _CONSTANTS and constant.any():
            error, low_bits = _CONSTANTS[operand.type]
            rounded = constant & (operand.bits & low_bits != 0) & np.isfinite(values)
            slack = np.where(rounded, np.abs(values) * error, 0.0)
        if (made := (origins >= DATA) & (origins < LOADED)).any():
            nodes, ideal = origins[made] >> 4, ideal.copy()
            ideal[made], slack[made] = self.source(nodes).seen_as(values[made], operand.type)
            blank[made] = self.blank[nodes]
        if self._earlier and (loaded := is_loaded(origins)).any():
            addresses, ideal = self.tape.addresses(origins[loaded]), ideal.copy()
            ideal[loaded], slack[loaded] = self._earlier(addresses, values[loaded], operand.type)
        return Number(ideal, slack, blank)

    def _evaluate(self, entry: Entry) -> None:
        actual, whole = entry.values, np.array(not formats.is_float(entry.type))
        if entry.operator == "bits" or (entry.operator == "select" and entry.type[0] == "b"):
            source = self._bits(entry) if entry.operator == "bits" else self._chosen(entry)
            (actual, ideal, slack, whole), blank = source, np.array(False)
        else:
            given = [self.read(operand) for operand in entry.operands]
            if any(x.type in _NARROW and self._recoded[x.nodes].any() for x in entry.operands):
                self.may_hide_rounding = entry.instruction
            rule = _RULES.get(entry.operator, _arithmetic)
            ideal, slack, blank = rule(entry, actual, given)
            if not np.isfinite(ideal + slack + actual).all():
                # An overflow is no rounding, so it happens here too.
                finite, lost = np.isfinite(actual), ~np.isfinite(ideal)
                slack = np.where(finite, np.where(lost | np.isnan(slack), np.inf, slack), 0.0)
                ideal = np.where(finite & ~lost, ideal, actual)
        for table, items in zip(
            (self.actual, self.ideal, self.slack, self.whole, self.blank),
            (actual, ideal, slack, whole, blank),
            strict=True,
        ):
            table[entry.nodes].reshape(entry.bits.shape)[...] = items
        if entry.steers and (count := np.count_nonzero(self.slack[entry.nodes] * whole)):
            self.tipped[entry.instruction] = self.tipped.get(entry.instruction, 0) + int(count)

    def _chosen(self, entry: Entry) -> Source:
        """A selection between bits that have no type."""
        first, second, predicate = entry.operands
        nodes = np.where(predicate.bits != 0, first.nodes, second.nodes)
        chosen = self.source(nodes)
        self._recoded[entry.nodes] = np.broadcast_to(self._recoded[nodes], entry.bits.shape).flat
        unsure = self.read(predicate).slack > 0
        other = np.abs(self.ideal[first.nodes] - self.ideal[second.nodes])
        return chosen._replace(slack=chosen.slack + np.where(unsure, other, 0.0))

    def _bits(self, entry: Entry) -> Source:
        """Integer operations: on integers that may be off by a unit, or on the bits of floats."""
        type = self._float_view(entry)
        values = formats.to_float64(entry.bits, type)
        ideal, slack, settled = values, np.zeros(values.shape), np.zeros(values.shape, bool)
        units, rough, followed = [], np.zeros(values.shape, int), np.zeros(values.shape, bool)
        for operand in entry.operands:
            source = self.source(np.broadcast_to(operand.nodes, values.shape))
            if (loaded := np.broadcast_to(is_loaded(operand.tags), values.shape)).any():
                source = self._with_loaded(source, operand, loaded, type)
            units.append(np.where(source.whole, source.slack, 0.0))
            present = ~source.whole & ~is_constant(operand.tags) & ~settled
            rough += present & ((source.slack > 0) | (np.abs(source.ideal - source.actual) > 0))
            if present.any():
                rounded = _is_rounded(source.actual, values, present)
                own, own_slack, known = _reinterpreted(source, values, rounded)
                ideal = np.where(present & known, own, ideal)
                followed |= present & known
                slack = np.where(
                    present, np.where(known, own_slack, np.fmax(slack, own_slack)), slack
                )
                settled |= (
                    present
                    & known
                    & (np.abs(values) <= 2 * np.abs(source.actual))
                    & (2 * np.abs(values) >= np.abs(source.actual))
                )
        if entry.instruction.operation.name == "xor":  # of two floats, it keeps no relative error
            slack = np.where((rough > 1) & ~settled, np.inf, slack)
        self._recoded[entry.nodes] = self._recodes(entry, settled).flat
        unit = _integer_slack(entry, units)
        # Bits that stand for no float, such as unpacked weights, are exact however they are read.
        whole = (unit > 0) | (not formats.is_float(type)) | (slack == 0) & ~followed
        return Source(values, ideal, np.where(whole, unit, slack), whole)

    def _recodes(self, entry: Entry, settled: Array) -> Array:
        found = np.zeros(settled.shape, bool)
        for operand in entry.operands:
            made = self.tape.entries[self.tape.entry_number(int(operand.nodes.max()))]
            wide = (operand.nodes != 0) & (made.type in ("f32", "f64"))
            found |= self._recoded[operand.nodes] | wide & ~settled
        return found

    def _with_loaded(self, source: Source, operand: Operand, loaded: Array, type: str) -> Source:
        if formats.width(type) != 8 * operand.bits.itemsize:
            return source
        values = np.broadcast_to(formats.to_float64(operand.bits, type), loaded.shape)[loaded]
        source.actual[loaded] = source.ideal[loaded] = values
        if self._earlier:
            addresses = self.tape.addresses(np.broadcast_to(operand.tags, loaded.shape)[loaded])
            source.ideal[loaded], source.slack[loaded] = self._earlier(addresses, values, type)
            units = self._earlier(addresses, values, "s32")[1]
            source.whole[loaded] = units > 0
            source.slack[loaded] = np.where(units > 0, units, source.slack[loaded])
        return source

    def _float_view(self, entry: Entry) -> str:
        """The float that an integer operation's result would be."""
        size = entry.bits.itemsize
        if size != 2:
            return {4: "f32", 8: "f64"}.get(size, "u8")
        node = max((int(operand.nodes.max()) for operand in entry.operands), default=0)
        while node:
            made = self.tape.entries[self.tape.entry_number(node)]
            if made.type[0] != "b" or made.type == "bf16":
                return "bf16" if made.type in ("bf16", "f32") else "f16"
            node = max((int(operand.nodes.max()) for operand in made.operands), default=0)
        return "f16"


def _integer_slack(entry: Entry, units: Sequence[Array]) -> Array:
    total = np.asarray(sum(units, np.zeros(entry.bits.shape)))
    name = entry.instruction.operation.name
    if not total.any() or name in _ADDITIVE:
        return total
    if name in ("mul", "mad"):
        a, b = (np.abs(operand.values) for operand in entry.operands[:2])
        return np.asarray(_times(b + units[1], units[0]) + _times(a, units[1]) + sum(units[2:]))
    return np.where(total > 0, np.inf, 0.0)


def limits_of(entry: Entry) -> tuple[float, float] | None:
    """What the instruction clamps its result to."""
    flags = entry.instruction.operation.flags
    if entry.type not in formats.FLOATS or flags.isdisjoint(("sat", "relu", "satfinite")):
        return None
    if "sat" in flags:
        return 0.0, 1.0
    form = formats.FLOATS[entry.type]
    largest = formats.to_float64(np.array([form.largest << form.padding]), entry.type).item()
    high = largest if "satfinite" in flags else np.inf
    return 0.0 if "relu" in flags else -high, high


def _arithmetic(entry: Entry, actual: Array, given: Sequence[Number]) -> Number:
    name, ideals = entry.operator, [each.ideal for each in given]
    operator = OPERATORS[name]
    ideal = operator.value(*ideals)
    slack = _NOISE * (np.abs(ideal) + (np.abs(ideals[2]) if name == "fma" else 0))
    if name in ("cvt", "min", "max"):
        slack = _slack_of_choice(ideal, given)
    else:
        for slope, each in zip(operator.slopes(ideal, *ideals), given, strict=True):
            if each.slack.any():
                slack = slack + _times(slope, each.slack)
    if name == "sqrt":  # whose slope at zero is infinite
        slack = np.fmin(slack, np.sqrt(given[0].slack) + _NOISE * ideal)
    if name in ("add", "sub", "fma"):
        large = np.abs(ideals[-1]) >= _SENTINEL
        if large.any() or (name != "fma" and (np.abs(ideals[0]) >= _SENTINEL).any()):
            pinned = _rounds_to_whole(entry)
            slack = np.where(pinned | (large & (ideal == 0)), 0.0, slack)
            ideal = np.where(pinned, actual, ideal)
    if limits := limits_of(entry):
        ideal = np.clip(ideal, *limits)
    return Number(ideal, slack, _blank(name, ideal, [each.blank for each in given]))


def _slack_of_choice(ideal: Array, given: Sequence[Number]) -> Array:
    """An operand's slack counts as far as it reaches past the one that was chosen."""
    slack = given[0].slack if len(given) == 1 else np.zeros(ideal.shape)
    for each in given if len(given) > 1 else ():
        slack = np.fmax(slack, each.slack - np.abs(each.ideal - ideal))
    return slack


def _rounds_to_whole(entry: Entry) -> Array:
    """Adding 1.5 * 2**23 is how libraries round to a whole number: that rounding is meant."""
    pinned = np.zeros(1, bool)
    if entry.type in ("f32", "f64"):
        unit = 2.0 ** formats.FLOATS[entry.type].fraction
        for term in entry.operands[2:] or entry.operands:
            size = np.abs(term.values)
            pinned = pinned | (is_constant(term.tags) & (size >= unit) & (size < 2 * unit))
    return pinned


def _blank(name: str, ideal: Array, blanks: Sequence[Array]) -> Array:
    if name == "ex2":
        return np.asarray(ideal == 0)
    if name in _SIGN_KEEPERS or name == "div":
        return np.asarray(blanks[0] & (ideal == 0))
    if name in ("mul", "fma"):
        product = (blanks[0] | blanks[1]) & (ideal == 0)
        return np.asarray(product & blanks[2] if name == "fma" else product)
    return np.asarray(blanks[0] & blanks[1] if name in ("add", "sub") else False)


def _product(entry: Entry, actual: Array, given: Sequence[Number]) -> Number:
    a, b, c = given
    slack, exact = c.slack, not formats.is_float(entry.type)
    sizes = np.abs(a.ideal), np.abs(b.ideal)
    noise = 0.0 if exact else _NOISE * a.ideal.shape[-1]
    left = a.slack + noise * sizes[0]
    slack = slack + _bounded_product(left, sizes[1] + b.slack) + noise * np.abs(c.ideal)
    if b.slack.any():
        slack = slack + _bounded_product(sizes[0], b.slack)
    ideal = actual if exact else entry.sign * (a.ideal @ b.ideal) + c.ideal
    blank = c.blank
    if blank.any():
        blank = blank & (a.blank.all(axis=-1, keepdims=True) | b.blank.all(axis=-2, keepdims=True))
    return Number(ideal, slack, blank)


def _bounded_product(a: Array, b: Array) -> Array:
    """Of magnitudes, where infinity times zero is zero."""
    product: Array = a @ b
    if np.isfinite(product).all():
        return product
    product = np.fmin(a, 1e150) @ np.fmin(b, 1e150)
    return np.where(product >= 1e100, np.inf, product)


def _to_whole(entry: Entry, actual: Array, given: Sequence[Number]) -> Number:
    """The result stands; its slack is how far the ideal operand may round from it."""
    rounding, (ideal, slack, blank) = str(entry.instruction.operation.rounding)[:2], given[0]
    own = formats.to_integral(entry.operands[0].values, rounding)
    low, high = (formats.to_integral(ideal + side * slack, rounding) for side in (-1, 1))
    return Number(actual, np.nan_to_num(np.fmax(high - own, own - low), posinf=np.inf), blank)


def _compare(entry: Entry, actual: Array, given: Sequence[Number]) -> Number:
    a, b, *predicate = given
    gap, seen = a.ideal - b.ideal, entry.operands[0].values - entry.operands[1].values
    close = (gap != 0) & (np.abs(gap) <= a.slack + b.slack)
    tipped = np.isfinite(gap) & ((np.sign(gap) != np.sign(seen)) | close)
    for each in predicate:
        tipped = tipped | (each.slack > 0)
    return Number(actual, np.where(tipped, np.inf, 0.0), np.array(False))


def _select(entry: Entry, actual: Array, given: Sequence[Number]) -> Number:
    first, second, predicate = given
    chosen = Number(
        *(np.where(predicate.ideal != 0, a, b) for a, b in zip(first, second, strict=True))
    )
    other = np.abs(first.ideal - second.ideal) + np.fmax(first.slack, second.slack)
    blank = chosen.blank & is_constant(entry.operands[2].tags)
    return Number(chosen.ideal, np.where(predicate.slack > 0, other, chosen.slack), blank)


_RULES: dict[str, Callable[[Entry, Array, Sequence[Number]], Number]] = {
    "product": _product,
    "whole": _to_whole,
    "compare": _compare,
    "select": _select,
    "texture": lambda entry, actual, given: Number(actual, np.zeros(1), np.array(False)),
}
