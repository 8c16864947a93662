"""How two builds' uses of each input buffer differ, for one element of an output."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ptxsplice.emulator.values import Array
from ptxsplice.provenance.cones import Usage
from ptxsplice.provenance.names import Named

_SAME_WEIGHT = 1e-4  # relative
_OTHER_WEIGHT = 1.2  # the factor by which elements that are used more often must stand out


def _none() -> Array:
    return np.zeros(0, np.int64)


@dataclass
class Change:
    """Flat indices of the elements of one buffer that B uses in another way than A."""

    named: Named
    a: Usage | None
    b: Usage | None
    missed: Array = field(default_factory=_none)
    added: Array = field(default_factory=_none)
    repeated: Array = field(default_factory=_none)
    times: float = 0.0  # how many times as often those are used
    rarer: Array = field(default_factory=_none)
    reweighted: Array = field(default_factory=_none)  # used as often, but to another effect
    factor: float | None = None  # by which the effect of all the others differs, if it is one

    @property
    def structural(self) -> bool:
        return bool(self.missed.size or self.added.size or self.repeated.size or self.rarer.size)


def changes_between(a: dict[str, Usage], b: dict[str, Usage], shared: set[str]) -> list[Change]:
    """Only what explains the difference: a change of weights follows from any other change."""
    found = [_change(a.get(name), b.get(name)) for name in {**a, **b} if name in shared]
    plain = any(each.missed.size or each.added.size or _was_single(each) for each in found)
    for each in found:
        if plain and not _was_single(each):  # as a query is used more, if any key is
            each.repeated = _none()
        if plain:
            each.rarer = _none()
    if any(each.structural for each in found):
        return [each for each in found if each.structural]
    return found


def _was_single(change: Change) -> bool:
    """Whether the repeated elements are only a part of their buffer, or A used each once."""
    if not change.repeated.size or change.a is None:
        return False
    counts = change.a.counts[np.isin(change.a.numbers, change.repeated)]
    return bool(counts.size < change.a.numbers.size or counts.max() == 1)


def _change(a: Usage | None, b: Usage | None) -> Change:
    either = a or b
    assert either is not None
    change = Change(either.named, a, b)
    ours, theirs = (_none() if each is None else each.numbers for each in (a, b))
    change.missed, change.added = np.setdiff1d(ours, theirs), np.setdiff1d(theirs, ours)
    common, in_a, in_b = np.intersect1d(ours, theirs, return_indices=True)
    if a is None or b is None or not common.size:
        return change
    with np.errstate(all="ignore"):
        ratios, weights = b.counts[in_b] / a.counts[in_a], b.slopes[in_b] / a.slopes[in_a]
    floor = np.abs(a.slopes).max() * 1e-9
    weighed = (np.abs(a.slopes[in_a]) > floor) | (np.abs(b.slopes[in_b]) > floor)
    for members, times in _counted_otherwise(ratios, np.where(weighed, weights, np.nan)):
        if times > 1:
            change.repeated, change.times = np.union1d(change.repeated, common[members]), times
        else:
            change.rarer = np.union1d(change.rarer, common[members])
    if not weighed.any():
        return change
    usual = _usual(weights[weighed])
    other = weighed & ~np.isclose(weights, usual, _SAME_WEIGHT, 0)
    if not other.any():
        change.factor = usual
    elif abs(usual - 1) <= _SAME_WEIGHT:
        times = float(np.median(weights[other]))
        if times > 1.5 and np.allclose(weights[other], np.rint(times), _SAME_WEIGHT, 0):
            change.repeated, change.times = np.union1d(change.repeated, common[other]), times
        else:
            change.reweighted = common[other]
    return change


def _usual(weights: Array) -> float:
    """1 if a fair share of the weights are, else their median."""
    unchanged = np.isclose(weights, 1, _SAME_WEIGHT, 0)
    return 1.0 if 8 * unchanged.sum() >= weights.size else float(np.median(weights))


def _counted_otherwise(ratios: Array, weights: Array) -> Iterator[tuple[Array, float]]:
    """Groups of elements that B uses more or less often, and by what factor.

    Right builds differ in that too, as one pass over a row does from two. So a group counts only
    if its effect on the result differs as well.
    """
    distinct, sizes = np.unique(ratios, return_counts=True)
    usual = 1.0 if 1.0 in distinct or distinct.size == 1 else float(distinct[sizes.argmax()])

    def effect(members: Array) -> float:
        known = np.abs(weights[members][np.isfinite(weights[members])])
        return float(np.median(known)) if known.size else np.nan

    base = effect(ratios == usual) if usual in distinct else 1.0
    for ratio in distinct.tolist():
        members, times = ratios == ratio, ratio / usual
        relative = effect(members) / base if base else np.inf
        if members.all() and not np.isclose(relative, times, _SAME_WEIGHT):
            continue
        if (times >= 1.5 and not relative < _OTHER_WEIGHT) or (
            times <= 1 / 1.5 and relative < 1 / _OTHER_WEIGHT
        ):
            yield members, times
