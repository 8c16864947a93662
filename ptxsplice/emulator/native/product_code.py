"""The code of one floating-point matrix instruction, from registers to registers.

It is `numerics.tensor_core.quick` for one warp at a time, eight columns to a vector: the same
steps in float32, exact for the same reasons, and given up for operands that are not ordinary.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ptxsplice.emulator.native.arrays import Rows
from ptxsplice.emulator.native.llvm import ADDRESS, INDEX, Kind, Routine, Term
from ptxsplice.emulator.native.product_shape import Product, Storage
from ptxsplice.numerics.formats import FLOATS, width
from ptxsplice.numerics.tensor_core.operand import REACH

WIDE = 8  # items of a vector
_WORDS, _SINGLES, _HALVES = Kind("i32", WIDE), Kind("float", WIDE), Kind("i16", WIDE)
_PAIRS = Kind("i16", 2 * WIDE)
_EXPONENT, _SIZE, _SIGN = 0x7F800000, 0x7FFFFFFF, -0x80000000
_ABSENT = -1000  # the exponent of a zero
_LEAST_HALF = 127 - 14 << 23  # f16's least normal number, as a float32
_SUMMED = 16  # terms, each below 2**27, that an int32 can hold the sum of


class _Factor(NamedTuple):
    """A decoded A or B: planes of `size` bytes, each laid out as the matrix's words are."""

    values: Term  # a plane for each element of a word
    exponents: Term  # biased, in 16 bits: a plane for each two elements of a word
    size: int


def assembly(product: Product) -> str:
    """The function takes the counts of products, blocks and warps, and then arrays by their `id`:
    the flags of the active warps, each product's A, B and C, and each product's D."""
    return _Writer(product).text()


class _Writer:
    def __init__(self, product: Product) -> None:
        self._product = product
        self._code = code = Routine()
        self._per_word = 32 // width(product.a_type)
        self._halves = product.adder.result == "f16"
        self._doubts = code.scratch(_WORDS.size)
        self._totals = code.scratch(4 * product.m * product.n)
        self._powers = code.scratch(_WORDS.size * product.m)
        self._sums = code.scratch(_WORDS.size * product.m * (product.k // _SUMMED + 1))

    def text(self) -> str:
        code, product = self._code, self._product
        counts = [storage.arrays for storage in (product.a, product.b, product.c)]
        products, blocks, warps = (code.arguments.load(INDEX, 8 * i) for i in range(3))
        self._doubts.store(code.constant(_WORDS, 0))
        active = Rows(code.arguments.load(ADDRESS, 24))
        with code.loop(products) as number:
            given = code.arguments.at(number * (8 * sum(counts)) + 32)
            results = code.arguments.at((products * sum(counts) + number * counts[2]) * 8 + 32)
            arrays = [Rows(given.load(ADDRESS, 8 * i)) for i in range(sum(counts))]
            arrays += [Rows(results.load(ADDRESS, 8 * i)) for i in range(counts[2])]
            with (
                code.loop(blocks) as block,
                code.loop(warps) as warp,
                code.when(active.of(block, warp).load(Kind("i8")).test("!=", 0)),
            ):
                found = (array.of(block, warp) for array in arrays)
                self._warp(*([next(found) for _ in range(n)] for n in (*counts, counts[2])))
        code.give_up(self._doubts.load(_WORDS).test("!=", 0))
        return code.text()

    def _warp(self, a: list[Term], b: list[Term], c: list[Term], d: list[Term]) -> None:
        product, code = self._product, self._code
        left = self._factor(a, product.a, product.a_type)
        right = self._factor(b, product.b, product.b_type)
        words = self._gathered(c, product.c)
        with code.loop(4 * product.m * product.n, _WORDS.size) as at:
            start = code.constant(_SINGLES, 0) if product.widens else self._addend(words, at)
            self._totals.store(start, at)
        for depths in self._steps():
            with code.loop(4 * product.n, _WORDS.size) as column:
                self._step(left, right, depths, column)
        with code.loop(4 * product.m * product.n, _WORDS.size) as at:
            total = self._totals.load(_SINGLES, at)
            if product.widens:
                total = total + self._addend(words, at)
                total = self._nearest_half(total) if self._halves else total
            self._store_result(total + 0.0, words, at)
        holders = sorted(range(len(product.c.places)), key=product.c.places.__getitem__)
        for first in range(0, len(holders), WIDE):
            array, word = divmod(first, product.c.length)
            picked = _picked([words], len(holders), holders[first : first + WIDE])
            d[array].store(picked, 4 * word)

    def _steps(self) -> list[Sequence[int]]:
        """The k of each step's products."""
        depths, length = range(self._product.k), self._product.adder.length
        if self._product.widens:
            return [[k for k in depths if k % 4 // 2 == half] for half in (0, 1)]
        return [depths[start : start + length] for start in depths[::length]]

    def _gathered(self, arrays: list[Term], storage: Storage) -> Term:
        """A matrix's words, row by row."""
        words = self._code.scratch(4 * len(storage.places))
        for start in range(0, len(storage.places), WIDE):
            places = storage.places[start : start + WIDE]
            words.store(_picked(arrays, storage.length, places), 4 * start)
        return words

    def _factor(self, arrays: list[Term], storage: Storage, type: str) -> _Factor:
        code, size, count = self._code, 4 * len(storage.places), self._per_word
        words = self._gathered(arrays, storage)
        factor = _Factor(code.scratch(size * count), code.scratch(size * -(-count // 2)), size)
        least = 127 + FLOATS["f16" if self._product.widens else type].least_exponent
        with code.loop(size, _WORDS.size) as at:
            word, fields = words.load(_WORDS, at), []
            for element in range(count):
                top = word << 32 - width(type) * (element + 1)
                magnitude = self._magnitude(top, type)
                factor.values.store(magnitude | top & _SIGN, at + element * size)
                fields.append(magnitude >> 23)
            for pair in range(-(-count // 2)):
                both = (fields[2 * pair] | fields[(2 * pair + 1) % count] << 16).viewed("i16")
                exponents = both.test("!=", 0).select(both.maximum(least), _ABSENT)
                factor.exponents.store(exponents, at + pair * size)
        return factor

    def _magnitude(self, top: Term, type: str) -> Term:
        """Of the elements in the top bits of some words, as the bits of a float32."""
        form = FLOATS[type]
        shift = 23 - form.fraction
        size = top >> 8 - form.exponent & (form.sign - 1 << shift)
        if form.bias > REACH:
            self._doubt(_outside(size, -REACH, REACH))
            return size
        self._doubt(size.test(">", form.largest << shift))
        # Read as a normal number, a subnormal is too large by as much as it is below the least.
        normal = (size + (127 - form.bias << 23)).viewed("float")
        return normal.minimum(normal + normal - 2.0**form.least_exponent).viewed("i32")

    def _addend(self, words: Term, at: Term) -> Term:
        if self._halves:
            top = words.load(_HALVES, at >> 1).cast("zext", "i32") << 16
            return (self._magnitude(top, "f16") | top & _SIGN).viewed("float")
        bits = words.load(_WORDS, at)
        self._doubt(_outside(bits & _SIZE, -70, 100))
        return bits.viewed("float")

    def _step(self, left: _Factor, right: _Factor, depths: Sequence[int], column: Term) -> None:
        """One pass through the adder, for eight columns of every row."""
        product, count, code = self._product, self._per_word, self._code
        elements = [divmod(k, count) for k in depths]  # the word and the plane of each
        pairs = list(dict.fromkeys((word, plane // 2) for word, plane in elements))

        def down(planes: Term, kind: Kind, word: int, plane: int) -> Term:
            return planes.load(kind, column + (plane * right.size + 4 * word * product.n))

        def across(planes: Term, item: str, row: Term, word: int, plane: int) -> Term:
            offset = row * (4 * product.k // count) + (plane * left.size + 4 * word)
            return planes.load(Kind(item), offset).repeated(WIDE)

        # Three short loops let the processor overlap more rows than one long loop does.
        b_exponents = [down(right.exponents, _PAIRS, *pair) for pair in pairs]
        with code.loop(product.m) as row:
            exponents = [
                across(left.exponents, "i32", row, *pair).viewed("i16") + other
                for pair, other in zip(pairs, b_exponents, strict=True)
            ]
            addend = self._totals.load(_SINGLES, row * (4 * product.n) + column)
            self._powers.store(self._largest_power(exponents, addend), row * _WORDS.size)
        b_values = [down(right.values, _SINGLES, *element) for element in elements]
        with code.loop(product.m) as row:
            power = self._powers.load(_WORDS, row * _WORDS.size)
            scale = (power.like(254 + product.adder.aligned << 23) - power).viewed("float")
            terms = [
                (across(left.values, "float", row, *element) * other * scale).cast("fptosi", "i32")
                for element, other in zip(elements, b_values, strict=True)
            ]
            addend = self._totals.load(_SINGLES, row * (4 * product.n) + column)
            terms.append((addend * scale).cast("fptosi", "i32"))
            parts = self._parts(terms)
            for number, part in enumerate(parts):
                self._sums.store(part, (row + number * product.m) * _WORDS.size)
        with code.loop(product.m) as row:
            power = self._powers.load(_WORDS, row * _WORDS.size)
            last_place = (power - (product.adder.aligned << 23)).viewed("float")
            parts = [
                self._sums.load(_WORDS, (row + number * product.m) * _WORDS.size)
                for number in range(len(parts))
            ]
            self._totals.store(self._rounded(parts, last_place), row * (4 * product.n) + column)

    def _parts(self, terms: list[Term]) -> list[Term]:
        """Sums of the terms, as few as stay within 32 bits."""
        fit = len(terms) << self._product.adder.aligned + 2 <= 1 << 31
        length = len(terms) if fit else _SUMMED
        return [_sum(terms[i : i + length]) for i in range(0, len(terms), length)]

    def _largest_power(self, exponents: list[Term], addend: Term) -> Term:
        """The power of two to which the terms are aligned, as the bits of a float32."""
        least = 254 + max(self._product.adder.floor, -100)  # no ordinary term is below that
        pairs = functools.reduce(Term.maximum, exponents).maximum(least).viewed("i32")
        power = (pairs >> 16).maximum(pairs & 0xFFFF) - 127 << 23
        own = addend.viewed("i32") & _EXPONENT
        if self._halves:
            own = own.test("!=", 0).select(own.maximum(_LEAST_HALF), 0)
        return power.maximum(own)

    def _rounded(self, parts: list[Term], last_place: Term) -> Term:
        """The sum of whole numbers of last places, as the adder's result."""
        adder = self._product.adder
        if len(parts) == 1 and not self._halves:
            return _toward_zero(parts[0], adder.kept) * last_place
        total = _sum([part.cast("sitofp", "double") for part in parts])
        if self._halves:
            return self._nearest_half(total * last_place.cast("fpext", "double"))
        cut = (total.viewed("i64") & -1 << 52 - adder.kept).viewed("double")
        return cut.cast("fptrunc", "float") * last_place

    def _nearest_half(self, exact: Term) -> Term:
        """As `numerics.half.nearest`."""
        double = exact.kind.item == "double"
        whole, fraction, bias = ("i64", 52, 1023) if double else ("i32", 23, 127)
        power = (exact.viewed(whole) & 2 * bias + 1 << fraction).maximum(bias - 14 << fraction)
        shifter = (power + (2 * (fraction - 10) + 1 << fraction - 1)).viewed(exact.kind.item)
        rounded = exact + shifter - shifter
        rounded = rounded.cast("fptrunc", "float") if double else rounded
        self._doubt((rounded.viewed("i32") & _SIZE).test(">", (127 + 16 << 23) - 1))
        return rounded

    def _store_result(self, total: Term, words: Term, at: Term) -> None:
        if not self._halves:
            words.store(total, at)
            return
        bits = total.viewed("i32")
        size = bits & _SIZE
        subnormal = (size.viewed("float") * 2.0**24).cast("fptosi", "i32")
        code = size.test("<", _LEAST_HALF).select(subnormal, (size >> 13) - (127 - 15 << 10))
        words.store((code | bits >> 16 & 0x8000).cast("trunc", "i16"), at >> 1)

    def _doubt(self, lanes: Term) -> None:
        self._doubts.store(self._doubts.load(_WORDS) | lanes.cast("sext", "i32"))


def _outside(size: Term, low: int, high: int) -> Term:
    """Whether float32 magnitudes are neither zero nor in 2**low .. 2**high."""
    small = size.test("<", 127 + low << 23) & size.test("!=", 0)
    return small | size.test(">", (127 + high << 23) - 1)


def _sum(terms: Sequence[Term]) -> Term:
    return functools.reduce(operator.add, terms)


def _toward_zero(whole: Term, kept: int) -> Term:
    """Integers as floats with so many bits of fraction."""
    size = whole.maximum(whole.like(0) - whole)
    # With the first bit that does not fit cleared, rounding to nearest rounds down.
    bits = (size - (size & size >> 24)).cast("sitofp", "float").viewed("i32")
    return (bits & -1 << 23 - kept | whole & _SIGN).viewed("float")


def _picked(arrays: Sequence[Term], length: int, places: Sequence[int]) -> Term:
    """A vector of the words at some places in arrays of a length."""
    result = None
    for start in dict.fromkeys(place - place % WIDE for place in places):
        chunk = arrays[start // length].load(_WORDS, 4 * (start % length))
        order = [
            WIDE + place - start if 0 <= place - start < WIDE else item
            for item, place in enumerate(places)
        ]
        result = (result or chunk).shuffled(chunk, order)
    assert result is not None
    return result
