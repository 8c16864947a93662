"""How far two sites differ, and their earliest failing element."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ptxsplice.compare.pair import RAW, Array, Mask, Pair, Run
from ptxsplice.compare.results import Difference, SiteReport, Tolerance
from ptxsplice.dump import matrices
from ptxsplice.numerics import formats
from ptxsplice.source import PtxspliceError

_CHUNK_WORDS = 1 << 21  # bounds the float64 temporaries of a large site


def measure(pair: Pair, tolerance: Tolerance) -> SiteReport:
    """Count and size the differences, and leave the failing words in `pair.failing`."""
    known = [type for _, type in pair.layout.runs(pair.a.data.shape[-1])]
    report = SiteReport(
        pair.name, "equal", type=", ".join(dict.fromkeys(known)) * all(known) or None
    )
    report.undefined, pair.failing = pair.undefined, None
    failing = pair.a.mask != pair.b.mask
    step = max(1, _CHUNK_WORDS * len(failing) // max(failing.size, 1))
    for start in range(0, len(failing), step):
        part = slice(start, start + step)
        for run in pair.runs(part):
            beyond = _tally(report, run, tolerance)
            if beyond.any():
                words = failing[part][..., run.words]
                words |= _by_word(beyond, words.shape)
    if failing.any():
        pair.failing, report.status = failing, "differs"
        report.first = _first_of_probe(pair, tolerance) if pair.is_probe else _first_of_buffer(pair)
    elif report.differing:
        report.status = "within tolerance" if pair.excused is None else "within rounding"
    if report.differing and not pair.is_probe and formats.is_float(known[0]):
        report.psnr = _psnr(pair, step)
    return report


def _psnr(pair: Pair, step: int) -> float | None:
    """Over the elements that are finite in A. Where B's is not, the ratio has no value."""
    peak, energy, count = 0.0, 0.0, 0
    for start in range(0, len(pair.a.data), step):
        (run,) = pair.runs(slice(start, start + step))
        a, b = run.precise or (formats.to_float64(side, run.type) for side in (run.a, run.b))
        chosen = run.shared & np.isfinite(a)
        peak = max(peak, float(np.abs(a[chosen]).max(initial=0)))
        with np.errstate(over="ignore", invalid="ignore"):
            energy += float(np.square(a[chosen] - b[chosen]).sum())
        count += int(chosen.sum())
    if not (peak and 0 < energy < math.inf):
        return None
    return 20 * math.log10(peak) - 10 * (math.log10(energy) - math.log10(count))


def _tally(report: SiteReport, run: Run, tolerance: Tolerance) -> Mask:
    type = run.type or RAW
    differs: Mask = (run.a != run.b) & run.shared
    report.elements += int(np.count_nonzero(run.shared))
    if formats.is_float(type):
        report.nan_a += int(np.count_nonzero(formats.is_nan(run.a, type) & run.shared))
        report.nan_b += int(np.count_nonzero(formats.is_nan(run.b, type) & run.shared))
    if not differs.any():
        return differs
    if not run.type and (tolerance.atol is not None or tolerance.rtol is not None):
        raise PtxspliceError(
            f"neither file says what type {report.name} holds, so its values are unknown",
            hint="state it with --type, such as --type f16",
        )
    a, b = run.a[differs], run.b[differs]
    ulp = formats.ulp_distance(a, b, type)
    if run.precise:
        first, second = (values[differs] for values in run.precise)
    else:
        first, second = formats.to_float64(a, type), formats.to_float64(b, type)
    size = np.abs(first)
    with np.errstate(all="ignore"):
        error = _absolute_error(first, second, ulp, type)
        relative = np.where(error == 0, 0.0, np.nan_to_num(error / size, nan=np.inf, posinf=np.inf))
        allowed = (tolerance.atol or 0) + np.nan_to_num((tolerance.rtol or 0) * size)
    unbounded = (ulp == formats.FAR) & formats.is_float(type)
    report.differing += len(ulp)
    report.largest_ulp = max(report.largest_ulp, math.inf if unbounded.any() else int(ulp.max()))
    report.largest_absolute = max(report.largest_absolute, float(error.max()))
    report.largest_relative = max(report.largest_relative, float(relative.max()))
    if not tolerance.exact:
        near = ulp <= np.uint64(min(tolerance.ulp or 0, 2**64 - 1))
        differs[differs.copy()] = unbounded | ~(near | ((error <= allowed) & np.isfinite(error)))
    if run.excused is not None:
        differs &= ~run.excused
    report.failing += int(np.count_nonzero(differs))
    return differs


def _absolute_error(a: Array, b: Array, ulp: Array, type: str) -> Array:
    if not formats.is_float(type):
        return ulp.astype(np.float64)  # exact even where 64-bit integers are not floats
    error = np.abs(a - b)
    return np.where(np.isnan(error), np.where(ulp == 0, 0.0, np.inf), error)


def _by_word(elements: Mask, shape: tuple[int, ...]) -> Mask:
    if elements.shape[-1] < shape[-1]:
        return np.repeat(elements, 2, axis=-1)
    return np.asarray(elements.reshape(*shape, -1).any(axis=-1))


def _first_of_buffer(pair: Pair) -> Difference:
    assert pair.failing is not None
    index = tuple(map(int, np.unravel_index(pair.failing.argmax(), pair.failing.shape)))
    (run,) = pair.runs()
    row, column = index[-2:] if len(index) > 1 else (None, None)
    place = Difference(pair.name, row=row, column=column, index=index)
    a = run.a[index] if pair.a.mask[index] else None
    b = run.b[index] if pair.b.mask[index] else None
    return _with_values(place, a, b, run.type)


def _first_of_probe(pair: Pair, tolerance: Tolerance) -> Difference:
    assert pair.failing is not None
    visits = np.argwhere(pair.failing.any(axis=(3, 4)))
    when = visits[:, 2]
    for side in pair.b, pair.a:
        if side.order is not None:
            at = tuple(visits.T)
            when = np.where(side.mask[at].any(axis=(1, 2)), side.order[at], when)
    block, warp, visit = map(int, visits[when.argmin()])
    lane, word = map(int, np.argwhere(pair.failing[block, warp, visit])[0])
    index = block, warp, visit, lane, word
    run = next(run for run in pair.runs(index[:4]) if word < run.words.stop)
    start = (word - run.words.start) * len(run.a) // (run.words.stop - run.words.start)
    element = int(_tally(SiteReport(pair.name, "equal"), run, tolerance)[start:].argmax())
    written = bool(pair.a.mask[index]), bool(pair.b.mask[index])
    element *= all(written)
    grid = matrices.grid_of(pair.layout)
    row, column = grid.position(warp, lane, start + element) if grid else (None, None)
    line = pair.layout.writer_of(word)
    source = pair.layout.source_of(line)
    place = Difference(
        *(pair.name, pair.block_number(block), warp, visit, lane, word, row, column, index),
        block_xyz=pair.block_xyz(block),
        register_name=pair.layout.registers[word] if pair.layout.registers else None,
        line=line,
        source=source and {"file": source.file, "line": source.line, "text": source.text},
        element=element if run.type else None,
    )
    a = run.a[start + element] if written[0] else None
    b = run.b[start + element] if written[1] else None
    return _with_values(place, a, b, run.type)


def _with_values(place: Difference, a: Array | None, b: Array | None, type: str) -> Difference:
    def value(bits: Array | None) -> float | None:
        if bits is None or not type:
            return None
        decode = formats.to_float64 if formats.is_float(type) else formats.to_integer
        number: float = decode(np.atleast_1d(bits), type).item()
        return number

    def digits(bits: Array | None) -> str | None:
        return None if bits is None else f"0x{int(bits):0{2 * bits.itemsize}x}"

    return replace(place, a=value(a), b=value(b), a_bits=digits(a), b_bits=digits(b))
