"""The least target and PTX version of an opcode or special register, from needs.txt."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from ptxsplice.isa import targets
from ptxsplice.isa.decoding import known
from ptxsplice.isa.operation import Operation
from ptxsplice.isa.targets import Target, Version


class Need(NamedTuple):
    """What one feature of an instruction needs."""

    feature: str  # fp8 mma
    targets: tuple[Target, ...]  # any one of them, or a target that includes it
    version: Version
    removed_in: int | None = None  # no `.target` from this number up has the feature

    def met_by(self, target: Target) -> bool:
        return any(target.includes(least) for least in self.targets)

    def __str__(self) -> str:
        return f"{self.feature} needs {' or '.join(map(str, self.targets))}"


class Requirement(NamedTuple):
    """All that an instruction needs."""

    needs: tuple[Need, ...]

    @property
    def version(self) -> Version:
        return max((need.version for need in self.needs), default=(1, 0))

    @property
    def target(self) -> str | None:
        """The least `.target` that has the instruction; None if its modifiers fit none."""
        return next((name for name in map(str, targets.KNOWN) if self.allows(name)), None)

    def allows(self, target: str) -> bool:
        """Whether a module with this `.target` may hold the instruction."""
        parsed = targets.parse(target)
        return all(
            need.met_by(parsed) and (need.removed_in is None or parsed.number < need.removed_in)
            for need in self.needs
        )

    def unmet(self, card: str, version: Version | None = None) -> str | None:
        """Why a card, whose driver takes PTX up to `version`, cannot run it; None if it can.

        A removed form is no obstacle: a later card runs it in a module for an earlier target.
        """
        best = targets.card(card)
        if lacking := [need for need in self.needs if not need.met_by(best)]:
            return str(max(lacking, key=lambda need: (need.targets[0], -len(need.targets))))
        if version is not None and self.version > version:
            latest = max(self.needs, key=lambda need: need.version)
            return f"{latest.feature} needs PTX {'.'.join(map(str, latest.version))}"
        return None


class _Rule(NamedTuple):
    rows: tuple[str, ...]
    wanted: tuple[frozenset[str], ...]
    barred: frozenset[str]
    need: Need

    def fit(self, row: str, words: tuple[str, ...]) -> Need | None:
        if not any(name in ("*", row) or row.startswith(name + ".") for name in self.rows):
            return None
        if not self.barred.isdisjoint(words) or any(term.isdisjoint(words) for term in self.wanted):
            return None
        matched = [word for word in words if any(word in term for term in self.wanted)]
        feature = self.need.feature or ".".join(dict.fromkeys([*row.split("."), *matched]))
        return self.need._replace(feature=feature)


@functools.cache
def _rules() -> list[_Rule]:
    lines = Path(__file__).with_name("needs.txt").read_text(encoding="utf-8").splitlines()
    return [_rule(line) for line in lines if line and not line.startswith("#")]


def _rule(line: str) -> _Rule:
    pattern, where, version, *feature = line.split(" ; ")
    rows, *terms = pattern.split()
    major, minor = map(int, version.split("."))
    removed_in = int(where[1:]) if where.startswith("<") else None
    least = (Target(10),) if removed_in else tuple(map(targets.parse, where.split()))
    return _Rule(
        tuple(rows.split("|")),
        tuple(frozenset(term.split("|")) for term in terms if term[0] != "!"),
        frozenset(word for term in terms if term[0] == "!" for word in term[1:].split("|")),
        Need("".join(feature), least, (major, minor), removed_in),
    )


@functools.lru_cache(maxsize=1 << 14)
def requirement(opcode: str, traits: tuple[str, ...] = ()) -> Requirement:
    """What an opcode, or a special register such as `%clusterid.x`, needs.

    `traits` describe the operands, in the terms of needs.txt. An unknown opcode needs nothing.
    """
    head, *modifiers = opcode.split(".")
    if head.startswith("%"):
        row = "%envreg" if head.startswith("%envreg") else head
    elif operation := known(opcode):
        row, traits = operation.name, traits + _opcode_traits(operation)
    else:
        return Requirement(())
    words = (*modifiers, *traits)
    return Requirement(tuple(need for rule in _rules() if (need := rule.fit(row, words))))


def _opcode_traits(operation: Operation) -> tuple[str, ...]:
    types = operation.types
    traits = {
        "#half_result": bool(types) and types[0].element in ("f16", "bf16"),
        "#mixed": len(set(types)) > 1,
        "#widening": bool(types) and types[0].bits > types[-1].bits,
        "#report": any(flag.startswith("mbarrier::report") for flag in operation.flags),
    }
    return tuple(trait for trait, holds in traits.items() if holds)


def unmet(opcode: str, target: str, version: Version | None = None) -> str | None:
    """Why a card of this architecture cannot run an opcode, as in "fp8 mma needs sm_89"."""
    return requirement(opcode).unmet(target, version)
