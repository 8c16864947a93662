"""What a comparison finds at one site."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Literal

from ptxsplice.source import PtxspliceError

Status = Literal[
    "equal",
    "within tolerance",
    "within rounding",
    "differs",
    "missing",
    "shape",
    "overflowed",
    "unwritten",
]


@dataclass(frozen=True)
class Tolerance:
    """An element passes within `ulp` steps, or where |a - b| <= atol + rtol * |a|.

    With none of them, every bit must match. With any, zeros are equal and so are any two NaN.
    """

    ulp: int | None = None
    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise PtxspliceError(
                    f"the tolerance {name} is {value!r}", hint="give a finite number, 0 or more"
                )

    @property
    def exact(self) -> bool:
        return self.ulp is None and self.atol is None and self.rtol is None

    @property
    def options(self) -> list[str]:
        """The command-line options that state it."""
        return [f"--{name} {value}" for name, value in asdict(self).items() if value is not None]


@dataclass(frozen=True)
class Finding:
    """One diagnosis. `certain` means that what it states was checked on every differing element."""

    kind: str
    message: str
    certain: bool = True

    def likely(self) -> Finding:
        """The same, where something keeps it from being proved."""
        if not self.certain:
            return self
        return Finding(self.kind, f"Likely {self.message[0].lower()}{self.message[1:]}", False)


@dataclass(frozen=True)
class Rounding:
    """How a site's error stands to what rounding alone can do there."""

    explained: bool
    margin: float  # the bound over the error, where they come closest; below 1 fails
    where: str = ""  # what comes closest: an element, a column's mean, and so on
    resolution: float | None = None  # the least error of scale that would have failed


@dataclass(frozen=True)
class Difference:
    """One element. Whatever does not apply, or is not known, is None."""

    site: str
    block: int | None = None  # flat index in the grid
    warp: int | None = None
    visit: int | None = None
    lane: int | None = None
    register: int | None = None  # index along the site's last axis
    row: int | None = None
    column: int | None = None
    index: tuple[int, ...] | None = None  # into the stored array
    block_xyz: tuple[int, ...] | None = None
    register_name: str | None = None
    line: int | None = None  # of the last mma that writes the register
    element: int | None = None  # within the register, the lowest bits first
    a: float | None = None
    b: float | None = None
    a_bits: str | None = None  # None where that side wrote nothing
    b_bits: str | None = None
    source: dict[str, str | int] | None = None  # the `file`, `line` and `text` of the user's source


@dataclass
class SiteReport:
    """One site or output buffer. Counts are of elements, such as each half of an f16 pair."""

    name: str
    status: Status
    problem: str | None = None  # why it cannot pass, whatever the tolerance
    type: str | None = None
    elements: int = 0
    differing: int = 0  # in any bit
    failing: int = 0  # beyond the tolerance
    largest_ulp: float = 0  # infinite where a NaN meets a number
    largest_absolute: float = 0.0
    largest_relative: float = 0.0
    nan_a: int = 0
    nan_b: int = 0
    first: Difference | None = None
    findings: list[Finding] = field(default_factory=list)
    undefined: int = 0  # words that were skipped, wholly or in part, as undefined in A
    psnr: float | None = None  # of an output, in dB, with A's largest magnitude as the peak
    rounding: Rounding | None = None

    @property
    def passed(self) -> bool:
        return self.status in ("equal", "within tolerance", "within rounding")

    @property
    def share(self) -> float:
        return self.differing / self.elements if self.elements else 0.0
