"""Edge values and random ones. The records depend on every bit of these."""

import functools
import zlib

import numpy as np

from ptxsplice.emulator.scalar.op import dtype
from ptxsplice.isa import TYPES
from ptxsplice.numerics import formats

RANDOM_LANES = 4096


class Stream:
    """SplitMix64. NumPy does not promise the same random numbers in later releases."""

    def __init__(self, seed):
        self.count = zlib.crc32(seed.encode()) << 32

    def bits(self, shape):
        size = int(np.prod(shape))
        x = (np.arange(size, dtype=np.uint64) + self.count) * 0x9E3779B97F4A7C15
        self.count += size
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
        x = (x ^ x >> 27) * 0x94D049BB133111EB
        return (x ^ x >> 31).reshape(shape)

    def below(self, limit, shape):
        return (self.bits(shape) >> 1).astype(np.int64) % limit

    def pick(self, choices, shape):
        return np.asarray(choices)[self.below(len(choices), shape)]


def edges(type):
    """The most telling first: instructions with more sources combine fewer of them."""
    if type == "pred":
        return np.array([0, 1], np.uint64)
    if type not in formats.FLOATS:
        size = formats.width(type)
        top = 1 << size - 1
        values = [0, 1, -1, top, top - 1, 2, 31, 32, 33, 63, 64, 255, 256, -2, top + 1, 7, 8, 15]
        values += [16, 17, 65, 127, 128, -128, -129, 3, -3, 2**15 - 1, 2**15, -(2**15), 2**16 - 1]
        values += [2**16, 2**23, 2**24 - 1, 2**24 + 1, 2**31, 2**32 - 1, 2**32, 2**53 + 1, 65520]
        return np.array(list(dict.fromkeys(v % 2**size for v in values)), np.uint64)
    form = formats.FLOATS[type]
    normal, infinity = 1 << form.fraction, form.largest + 1
    sizes = [0, form.one, infinity, infinity + normal // 2 + 5, 1, normal, form.largest]
    sizes += [form.one - 1, infinity + 3, normal - 1, form.one + 1, form.one - normal, normal + 1]
    sizes += [form.one + 3 * normal // 2, form.one + normal // 2, form.nan, form.one - 2]
    sizes += [infinity - 2 * normal, infinity - 2 * normal + 1, 2 * normal - 1, normal // 2]
    return np.array([size | sign for size in sizes for sign in (0, form.sign)], np.uint64)


def _landmarks(type):
    """Values around the ends of the narrower types' ranges, where conversions turn."""
    powers = np.ldexp(1.0, [-150, -149, -134, -126, -25, -24, -17, -14, -10, -6, -1, 7, 8, 9, 15])
    powers = np.concatenate([powers, np.ldexp(1.0, [16, 31, 32, 63, 64, 128])])
    below = 1 - np.ldexp(1.0, [-99, -3, -4, -5, -8, -9, -11, -12, -24, -25, -26])
    values = np.append(np.outer(powers, below), 464.0)
    bits = formats.from_float64(np.concatenate([values, -values]), type).astype(np.uint64)
    return np.concatenate([bits - 1, bits, bits + 1]) & 2 ** formats.width(type) - 1


def _coarse(stream, values, bits):
    """Clear some low bits, then move by one or none: ties, and their neighbours."""
    drop = stream.below(bits + 1, values.shape).astype(np.uint64)
    drop *= stream.bits(values.shape) & 1
    return (values >> drop << drop) + stream.pick([0, 0, 1, -1], values.shape).astype(np.uint64)


def random(stream, type, count):
    if type == "pred":
        return stream.bits(count) & 1
    size = formats.width(type)
    if type in formats.FLOATS:
        form = formats.FLOATS[type]
        centre = stream.pick([form.bias] * 5 + [0, form.bias // 2, 2 * form.bias], count)
        spread = stream.pick([1, 3, 12, 32, 70, 160, form.bias], count)
        field = (centre + stream.below(2 * spread + 1, count) - spread) % (2 * form.bias + 1)
        head = field.astype(np.uint64) | (stream.bits(count) & 1) << form.exponent
        fraction = stream.bits(count) >> 64 - form.fraction
        values = _coarse(stream, head << form.fraction | fraction, form.fraction)
    else:
        shift = stream.below(size, count).astype(np.uint64) * (stream.bits(count) & 1)
        values = _coarse(stream, stream.bits(count) >> 64 - size >> shift, size - 1)
        values = np.where(stream.below(4, count) == 0, -values, values)
        values = np.where(stream.below(4, count) == 0, stream.bits(count) % 70, values)
    values = np.where(stream.below(16, count) == 0, stream.pick(edges(type), count), values)
    return values & 2**size - 1


def _columns(stream, types):
    """Every combination of edges, random lanes, and every value of each narrow source."""
    most = {1: 64, 2: 64, 3: 18}.get(sum(type != "pred" for type in types), 8)
    grid = np.meshgrid(*(edges(type)[:most] for type in types), indexing="ij")
    drawn = [random(stream, type, RANDOM_LANES) for type in types]
    if len(types) == 3 and len(set(types)) == 1 and types[0] in formats.FLOATS:
        a, b = (formats.to_float64(column[::4], types[0]) for column in drawn[:2])
        with np.errstate(all="ignore"):
            cancelling = np.nan_to_num(-a * b) + 0.0
        drawn[2][::4] = formats.from_float64(cancelling, types[0])
    parts = [[column.ravel() for column in grid], drawn]
    if types in (["f32"], ["f64"], ["f32", "f32"]):
        parts.append([_landmarks(type) for type in types])
    sizes = [1 if type == "pred" else formats.width(type) for type in types]
    if max(sizes) <= 16:
        count = 1 << max(sizes)
        parts.append([np.argsort(stream.bits(count)).astype(np.uint64) % 2**n for n in sizes])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


@functools.lru_cache(maxsize=8)
def sources(types):
    """One array for each source of an instruction with these types."""
    columns = _columns(Stream(" ".join(types)), [TYPES[type].element for type in types])
    return tuple(
        (bits | bits[::-1] << TYPES[type].bits // 2 if TYPES[type].lanes == 2 else bits).astype(
            dtype(type)
        )
        for bits, type in zip(columns, types, strict=True)
    )
