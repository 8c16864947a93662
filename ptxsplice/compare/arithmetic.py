"""Diagnoses that say B's values come from A's by a simple rule, to within rounding."""

from __future__ import annotations

import functools
import warnings

import numpy as np

from ptxsplice.compare.pair import Array, Mask
from ptxsplice.compare.results import Finding
from ptxsplice.compare.sample import Sample
from ptxsplice.numerics import formats

_LEAST_ELEMENTS = 8  # any rule fits fewer
_CLEAR = 4  # how many times the rounding noise an effect must be before it is named
_USUAL_SHARE = 0.98  # of rounding errors lie within the noise; the rest are of large terms
_FP8_SUM = 2.0**13 * 4 / 64  # the noise of f16 over that of f32
_NARROWER = {"f32": ("f16", "bf16", "tf32"), "f64": ("f32",)}


class Values:
    """A sample as numbers, with the error that rounding alone could leave in each."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.differs = sample.differs
        self.a, self.b = sample.values()
        self.finite: Mask = sample.shared & np.isfinite(self.a) & np.isfinite(self.b)
        self.error = np.where(self.finite, self.a - self.b, np.nan)
        self.usable: Mask = self.differs & self.finite

    def noise_of(self, values: Array) -> Array:
        """A sum that cancels keeps the rounding error of its terms, which are of typical size."""
        form = formats.FLOATS.get(self.sample.type)
        if form is None:
            return np.zeros_like(values)
        size = np.abs(np.where(self.finite, values, np.nan))
        typical = _median(np.where(size > 0, size, np.nan), axis=(1, 2))
        size = np.fmax(np.fmax(size, typical), 2.0**form.least_exponent)
        steps = 64 if form.fraction > 10 else 4 if form.fraction > 3 else 1  # long sums use f32
        return np.asarray(steps * 2.0**-form.fraction * size)

    @functools.cached_property
    def noise(self) -> Array:
        return np.asarray(np.maximum(self.noise_of(self.a), self.noise_of(self.b)))

    def explained_by(self, error: Array) -> bool:
        """Whether A - B is this, within rounding, wherever they differ; and that is no accident."""
        usable = self.usable
        if usable.sum() < max(_LEAST_ELEMENTS, 0.9 * self.differs.sum()):
            return False
        actual, noise = self.error[usable], self.noise[usable]
        fits = np.abs(actual - np.broadcast_to(error, usable.shape)[usable]) <= noise
        return bool(fits.all() and (np.abs(actual) > _CLEAR * noise).mean() > 0.25)


def _median(values: Array, axis: int | tuple[int, ...]) -> Array:
    with warnings.catch_warnings(action="ignore"):  # a slice of only NaN gives NaN, as wanted
        return np.asarray(np.nanmedian(values, axis=axis, keepdims=True))


def not_a_number(values: Values) -> Finding | None:
    if np.isnan(values.b[values.differs]).all() and not np.isnan(values.a[values.differs]).any():
        return Finding(
            "nan",
            "B is NaN wherever it differs. Look for an operand that is read before it is written, "
            "or for an overflow.",
        )
    return None


def zeros(values: Values) -> Finding | None:
    if not values.sample.b[values.differs].any() and values.a[values.differs].any():
        return Finding("zeros", "B is zero wherever it differs, as if nothing had been computed.")
    return None


def last_bits(values: Values, of_fp8: bool) -> Finding | None:
    """Tensor cores add fp8 products with about the precision of f16, whatever the result's type."""
    sample = values.sample
    differs = values.differs & ~(np.isnan(values.a) & np.isnan(values.b))
    if not formats.is_float(sample.type) or not differs.any():
        return None
    a, b = values.a[differs], values.b[differs]
    noise = values.noise[differs] * (_FP8_SUM if of_fp8 and sample.type == "f32" else 1)
    overflowed = np.isinf(a) | np.isinf(b)
    steps = formats.ulp_distance(sample.a[differs], sample.b[differs], sample.type)
    error = np.where(overflowed, steps / _CLEAR, np.abs(a - b) / noise)
    for narrow in _NARROWER.get(sample.type, ()) if len(a) >= _LEAST_ELEMENTS else ():
        for mode in "rn", "rz":
            if (formats.to_float64(formats.from_float64(a, narrow, mode), narrow) == b).all():
                return Finding("rounding", f"Narrower type: B is A rounded to {narrow}.")
    if (error <= _CLEAR).all() and (error <= 1).mean() >= _USUAL_SHARE:
        return Finding(
            "rounding",
            "Small differences: here they lie in the last bits. Other rounding gives this, but so "
            "does a small mistake, and it says nothing of later sites. `ptxsplice verify "
            "--rounding` tells them apart.",
            certain=False,
        )
    return None


def constant_factor(values: Values) -> Finding | None:
    chosen = values.usable & (values.a != 0)
    a, b = values.a[chosen], values.b[chosen]
    if len(np.unique(a[:4096])) < _LEAST_ELEMENTS:
        return None
    large = np.abs(a) >= np.median(np.abs(a))
    factor = float(np.median(b[large] / a[large]))
    residue = np.abs(values.b - factor * values.a)[values.usable]
    noise = values.noise_of(values.b)[values.usable] + (not formats.is_float(values.sample.type))
    varies = np.std(a) * min(abs(factor - 1), abs(factor)) > np.median(noise)
    # Scaling up may overflow, so B alone may be infinite.
    rest = values.differs & ~values.usable
    overflowed = np.isinf(values.b[rest]).all() and (abs(factor) > 1 or not rest.any())
    varies &= (np.abs(values.error[values.usable]) > noise).mean() > 0.25
    if varies and (residue <= noise).all() and (overflowed or rest.sum() < 0.1 * len(a)):
        return Finding(
            "constant_factor",
            f"Constant factor: B is {factor:.4g} times A wherever it differs. Look for a scale "
            "that is left out or applied twice.",
        )
    return None


def bias(values: Values) -> Finding | None:
    """A - B is one number for the whole sample, each column or each row."""
    box = values.differs.any(axis=1, keepdims=True) & values.differs.any(axis=2, keepdims=True)
    error = np.where(box, values.error, np.nan)
    shapes = [((0, 1, 2), ""), ((1,), "column"), ((2,), "row")]
    for axes, unit in shapes if values.sample.is_matrix else shapes[:1]:
        members = box.sum(axis=axes)
        offset = _median(error, axes)
        # Where A itself is constant along the axis, any error at all would be constant too.
        spread = np.abs(values.a - _median(np.where(box, values.a, np.nan), axes))
        varies = (spread > values.noise)[box].mean() > 0.25
        if members[members > 0].min() >= 4 and varies and values.explained_by(offset):
            amount = f"one value for each {unit}" if unit else f"{offset.item():.4g}"
            return Finding(
                "missing_bias",
                f"Missing or wrong bias: wherever they differ, A - B is {amount}. Check the C "
                "operand that starts the sum.",
            )
    return None
