"""Instructions within a lane. They make nodes, unless they only move whole bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ptxsplice.emulator import scalar
from ptxsplice.emulator.decoder import Decoder, flattened
from ptxsplice.emulator.group import Group
from ptxsplice.emulator.values import Array, bits_of
from ptxsplice.ir.model import Instruction, Register
from ptxsplice.isa import Type
from ptxsplice.numerics import formats
from ptxsplice.provenance.operators import OPERATORS
from ptxsplice.provenance.recording.cancelling import without_cancelled
from ptxsplice.provenance.recording.shadow import Rule, Shadow, Tags, has_data
from ptxsplice.provenance.tape import DATA, LOADED, ORIGIN, Entry

_MAY_MOVE = {"and", "or", "xor", "shl", "shr", "shf", "prmt", "bfe", "bfi", "lop3", "cvt", "szext"}
_BITWISE = {"and", "or", "xor", "not", "lop3"}
# How many of the first sources may hold data, where the others say what is moved.
_MOVED_SOURCES = {"shl": 1, "shr": 1, "bfe": 1, "szext": 1, "shf": 2, "prmt": 2, "bfi": 2}
_UNDERSTOOD_FLAGS = {"ftz", "sat", "satfinite", "relu", "NaN"}
_NUMBERS = np.arange(64, dtype=np.uint8)
_MARKS = np.stack([_NUMBERS, ~_NUMBERS, _NUMBERS * 167 + 13 ^ _NUMBERS >> 1, _NUMBERS * 89 + 101])
_ALIASES = {"mad": "fma"}


def move(instruction: Instruction, decoder: Decoder) -> Rule:
    targets, sources = (flattened([operand]) for operand in instruction.operands)
    size = -(-instruction.operation.type.bits // 8) * instruction.operation.vector // len(sources)

    def rule(group: Group, shadow: Shadow) -> None:
        threads = shadow.threads(group.mask)
        if len(sources) == len(targets) == 1:
            shadow.write(group, targets[0], shadow.read(group, sources[0], size, threads), threads)
        else:
            shadow.scatter(group, targets, shadow.gather(group, sources, size, threads), threads)

    return rule


def constant(instruction: Instruction, decoder: Decoder) -> Rule:
    """Results that depend on no element: addresses, masks of lanes, the states of mbarriers."""
    targets = flattened(instruction.operands[: instruction.results])

    def rule(group: Group, shadow: Shadow) -> None:
        for target in targets:
            shadow.write(group, target, None, shadow.threads(group.mask))

    return rule


class Lanewise:
    def __init__(self, instruction: Instruction, decoder: Decoder, guards: set[Register]) -> None:
        operation, operands = instruction.operation, instruction.operands
        op = scalar.lookup(operation, operands)
        assert op is not None
        carry = decoder.code.function.body.carry
        self._instruction, self._op = instruction, op
        self._sources = flattened(operands[1:]) + [carry] * op.reads_carry
        self._targets = flattened(operands[:1]) + [carry] * op.writes_carry
        self._readers = list(map(decoder.read, self._sources, op.sources))
        self._sizes = [scalar.dtype(type).itemsize for type in op.sources]
        self._steers = any(target in guards for target in self._targets)
        self._types = [role.type for role in instruction.roles]
        self._operator = _operator(instruction)
        # Arithmetic on floats is always recorded, so that a scale has a name and a line.
        self._always = self._operator in OPERATORS and all(
            type is not None and type.floating for type in self._types
        )

    def __call__(self, group: Group, shadow: Shadow) -> None:
        threads = shadow.threads(group.mask)
        sized = zip(self._sources, self._sizes, strict=True)
        tags = [shadow.read(group, source, size, threads) for source, size in sized]
        results: Sequence[Tags] = [None] * len(self._targets)
        if self._always or any(map(has_data, tags)):
            bits = [shadow.own(bits_of(read(group)), threads) for read in self._readers]
            results = self._results(shadow, tags, bits, threads)
        for target, result in zip(self._targets, results, strict=True):
            shadow.write(group, target, result, threads)

    def _results(
        self, shadow: Shadow, tags: list[Tags], bits: list[Array], threads: Array
    ) -> Sequence[Tags]:
        name = self._instruction.operation.name
        may_move = self._operator == "bits" and name in _MAY_MOVE and len(self._targets) == 1
        if may_move and (moved := self._moved(tags, bits)) is not None:
            return [moved]
        results = [np.broadcast_to(each, threads.shape) for each in self._op.apply(*bits)]

        def node(
            operator: str, given: Sequence[tuple[Tags, Array, str]], result: Array, type: str
        ) -> Array:
            operands = [shadow.operand(*each) for each in given]
            result = result.view(np.uint8) if result.dtype == bool else result
            entry = Entry(self._instruction, operator, operands, result, type, threads)
            entry.steers = self._steers
            made = shadow.tape.add(entry)
            return without_cancelled(shadow.tape, entry, made) if name == "xor" else made

        if name == "selp":
            return [self._selected(shadow, node, tags, bits, results[0])]
        if self._operator == "compare":
            type = str(self._types[1])
            given = list(zip(tags, bits, (type, type, "u8"), strict=False))
            return [node("compare", given, each, _plain(each)) for each in results]
        if self._operator != "bits":
            return [self._elementwise(node, tags, bits, results[0])]
        if name in _BITWISE and self._sizes[0] == 4 and any(map(_holds_halves, tags)):
            halves = [
                [
                    (*_element(t, b, half, 2), "b16")
                    for t, b in zip(tags, bits, strict=True)
                    if b.itemsize == 4
                ]
                for half in (0, 1)
            ]
            parts = [_element(None, results[0], half, 2)[1] for half in (0, 1)]
            made = [node("bits", halves[half], parts[half], "b16") for half in (0, 1)]
            return [np.hstack(made), *[None] * (len(results) - 1)]
        given = [
            (t, b, _plain(b, type)) for t, b, type in zip(tags, bits, self._op.sources, strict=True)
        ]
        typed = zip(results, self._op.destinations, strict=True)
        return [node("bits", given, each, _plain(each, type)) for each, type in typed]

    def _elementwise(
        self, node: Callable[..., Array], tags: list[Tags], bits: list[Array], result: Array
    ) -> Array:
        """A packed instruction is one entry for each of its elements."""
        kind, *types = (type for type in self._types if type)
        made = []
        for lane in range(kind.lanes):
            given = [
                (*_element(t, b, lane % type.lanes, type.lanes), str(type.element))
                for t, b, type in zip(tags, bits, types, strict=True)
            ]
            if len(given) == 2 and self._instruction.operation.name == "cvt":
                given = [given[1 - lane]]  # the first source becomes the upper half
            part = _element(None, result, lane, kind.lanes)[1]
            made.append(node(self._operator, given, part, str(kind.element)))
        return made[0] if len(made) == 1 else np.hstack(made)

    def _selected(
        self,
        shadow: Shadow,
        node: Callable[..., Array],
        tags: list[Tags],
        bits: list[Array],
        result: Array,
    ) -> Tags:
        """A node where the type is known, so that what it drops is on the tape too."""
        kinds = (_type_of(shadow, each) for each in tags[:2])
        type = next((k for k in kinds if k and formats.width(k) == 8 * result.itemsize), None)
        if type is None and has_data(tags[2]) and not any(map(_holds_halves, tags[:2])):
            compared = _entry_of(shadow, tags[2])
            type = compared.operands[0].type if compared and compared.operands else "u8"
            type = type if formats.width(type) == 8 * result.itemsize else _plain(result)
        if type is not None:
            return node(
                "select", list(zip(tags, bits, (type, type, "u8"), strict=True)), result, type
            )
        first, second = (0 if each is None else each for each in tags[:2])
        chosen = np.where(bits[2][:, None], first, second)
        return np.broadcast_to(chosen, (result.size, result.itemsize))

    def _moved(self, tags: list[Tags], bits: list[Array]) -> Array | None:
        """The result's tags, if each of its bytes is a source's byte, a constant or a sign.

        The instruction runs on bytes that are numbered, and again on other marks for each number.
        """
        most = _MOVED_SOURCES.get(self._instruction.operation.name, len(tags))
        if any(map(has_data, tags[most:])) or any(each.dtype == bool for each in bits):
            return None
        if "sat" in self._instruction.operation.flags:
            return None
        table = np.zeros((bits[0].size, 1 + sum(self._sizes)), np.int64)  # tags by number
        marked, start = [], 1
        for own, source in zip(tags, bits, strict=True):
            stop, held = (
                start + source.itemsize,
                np.ascontiguousarray(source)[:, None].view(np.uint8),
            )
            if own is not None:
                table[:, start:stop] = own * (own & ORIGIN >= DATA)
            each = np.where(table[:, start:stop] != 0, _MARKS[:, None, start:stop], held)
            marked.append(each.view(source.dtype)[..., 0])
            start = stop
        found = np.ascontiguousarray(self._op.apply(*marked)[0])[..., None].view(np.uint8)
        numbers = found[0] * (found[0] < start)
        moved = np.take_along_axis(table, numbers.astype(np.intp), axis=1)
        copied = (found == _MARKS[:, numbers]).all(axis=0) & (moved != 0)
        fixed, sign = (found == found[0]).all(axis=0), ((found == 0) | (found == 255)).all(axis=0)
        if (
            not (copied | fixed | sign).all()
            or not (copied | fixed.all(axis=1, keepdims=True)).any(axis=1).all()
        ):
            return None
        return np.asarray(moved * copied)


def _operator(instruction: Instruction) -> str:
    operation = instruction.operation
    types = [role.type for role in instruction.roles]
    if not any(type.floating for type in operation.types) or not all(map(_is_plain, types)):
        return "bits"
    if operation.name in ("setp", "set"):
        return "compare" if operation.type.floating and operation.type.lanes == 1 else "bits"
    name = _ALIASES.get(operation.name, operation.name)
    if name not in OPERATORS or not operation.flags <= _UNDERSTOOD_FLAGS:
        return "bits"
    if name == "cvt" and operation.rounding == "rs":
        return "bits"
    to_whole = name == "cvt" and str(operation.rounding).endswith("i")
    return "whole" if to_whole else name


def _is_plain(type: Type | None) -> bool:
    """Whether each element is some whole bytes, of a type that has values."""
    if type is None or type == "pred":
        return type is not None
    return type.element.bits >= 8 and (not type.floating or type.element in formats.FLOATS)


def _plain(bits: Array, type: str = "") -> str:
    """An integer type of some bits' width."""
    return f"{type[0] if type[:1] in ('s', 'u') else 'b'}{8 * bits.itemsize}"


def _element(tags: Tags, bits: Array, lane: int, lanes: int) -> tuple[Tags, Array]:
    if lanes == 1:
        return tags, bits
    size = bits.itemsize // lanes
    part = np.ascontiguousarray(bits).view(f"u{size}")[lane::lanes]
    return None if tags is None else tags[:, lane * size : (lane + 1) * size], part


def _holds_halves(tags: Tags) -> bool:
    return (
        tags is not None
        and tags.shape[1] == 4
        and bool((tags[:, 2] - tags[:, 1] > 1).any() or (tags[:, 2] < tags[:, 1]).any())
    )


def _entry_of(shadow: Shadow, tags: Tags) -> Entry | None:
    """That which made some thread's value."""
    if tags is None:
        return None
    origins = tags[:, -1] & ORIGIN
    node = int(origins[origins < LOADED].max(initial=0))
    return shadow.tape.entries[shadow.tape.entry_number(node >> 4)] if node >= DATA else None


def _type_of(shadow: Shadow, tags: Tags) -> str | None:
    entry = _entry_of(shadow, tags)
    return entry.type if entry and not _holds_halves(tags) else None
