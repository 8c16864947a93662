"""Targets such as sm_90a: which include which, and the PTX version that brought each."""

from __future__ import annotations

import re
from typing import NamedTuple

from ptxsplice.source import PtxspliceError

Version = tuple[int, int]

LATEST: Version = (9, 5)  # the newest PTX ISA that the tables cover

# In order of capability. The versions are the least that ptxas takes with each target.
_INTRODUCED = """
    10=1.0 11=1.0 12=1.2 13=1.2 20=2.0 21=2.0 30=3.0 32=4.0 35=3.1 37=4.1 50=4.0 52=4.1 53=4.2
    60=5.0 61=5.0 62=5.0 70=5.1 72=6.1 75=6.3 80=7.0 86=7.1 87=7.4 88=7.3 89=7.8 90=7.8 90a=8.0
    100=8.6 100f=8.8 100a=8.6 101=8.6 101f=8.8 101a=8.6 103=8.8 103f=8.8 103a=8.8
    107=9.4 107f=9.4 107a=9.4
    110=9.0 110f=9.0 110a=9.0 120=8.7 120f=8.8 120a=8.7 121=8.8 121f=8.8 121a=8.8
"""
_RENAMED = {101: 110}  # PTX ISA 9.0 gave Thor a new number


class Target(NamedTuple):
    """A suffix `f` adds what a family of cards shares; `a` adds that and all of the one card."""

    number: int
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def includes(self, other: Target) -> bool:
        """Whether code for this target may use all that code for the other may."""
        if not other.suffix:
            return self.number >= other.number
        mine, theirs = (_RENAMED.get(target.number, target.number) for target in (self, other))
        if other.suffix == "a":
            return self.suffix == "a" and mine == theirs
        return bool(self.suffix) and mine // 10 == theirs // 10 and mine >= theirs


def parse(name: str) -> Target:
    """The target that `sm_90a`, `compute_90a` or `90a` names."""
    match = re.fullmatch(r"(?:sm_?|compute_)?(\d{2,3})([af]?)", name.strip().lower())
    if not match:
        raise PtxspliceError(f"{name!r} is not a target", hint="name one such as sm_89 or sm_90a")
    return Target(int(match[1]), match[2])


def card(name: str) -> Target:
    """The most capable target of a card with this architecture: sm_90a for sm_90."""
    return Target(parse(name).number, "a")


KNOWN: dict[Target, Version] = {
    parse(name): (int(major), int(minor))
    for name, major, minor in re.findall(r"(\w+)=(\d)\.(\d)", _INTRODUCED)
}


def runs_on(module_target: str, card_arch: str) -> bool:
    """Whether a card can run a module that has this `.target`."""
    return card(card_arch).includes(parse(module_target))


def least_version(target: str) -> Version | None:
    """The least `.version` that may name a target; None for one newer than the tables."""
    return KNOWN.get(parse(target))
