"""A dump: the words that each site held, which of them were written, and where they came from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ptxsplice.dump import matrices
from ptxsplice.dump.layout import Layout
from ptxsplice.dump.origins import Origins
from ptxsplice.source import PtxspliceError, Unsupported, suggest

WHOLE_WORD = 0b1111  # in `Site.undefined`


@dataclass(frozen=True, eq=False)
class Site:
    """A probe's uint32 words, [block, warp, visit, lane, register], or an output buffer."""

    data: NDArray[Any]
    layout: Layout = field(default_factory=Layout)
    blocks: tuple[int, ...] | None = None  # the flat index in the grid of each block of `data`
    grid: tuple[int, ...] | None = None
    written: NDArray[np.bool_] | None = None  # broadcasts against `data`; None if nobody knows
    order: NDArray[np.uint32] | None = None  # [block, warp, visit]: probes the warp passed before
    visits_made: int = 0  # the most passes of any thread, stored or not
    # In the shape of `data`, a bit for each byte that the run showed to be undefined. A word of
    # which all four are is not `written`.
    undefined: NDArray[np.uint8] | None = None

    @property
    def overflowed(self) -> bool:
        return self.visits_made > 0 and self.visits_made > self.data.shape[2]

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Which words hold data, in the shape of `data`. Without marks, all are taken to."""
        return np.broadcast_to(True if self.written is None else self.written, self.data.shape)

    @property
    def reached(self) -> NDArray[np.bool_]:
        """Which words a probe stored, even if what it stored was undefined."""
        return self.mask if self.undefined is None else self.mask | (self.undefined != 0)

    def of_blocks(self, blocks: tuple[int, ...]) -> Site:
        """The part that some of its blocks stored, with only the visits that those made."""
        assert self.blocks is not None
        rows = [self.blocks.index(block) for block in blocks]
        made = np.asarray(self.reached[rows].any(axis=(0, 1, 3, 4)))
        visits = len(made) - int(made[::-1].argmax()) if made.any() else 0

        def part(array: NDArray[Any] | None) -> Any:
            return None if array is None else array[rows, :, :visits]

        return replace(
            self,
            data=part(self.data),
            blocks=blocks,
            written=part(self.written),
            order=part(self.order),
            undefined=part(self.undefined),
            visits_made=self.visits_made if visits == len(made) else visits,
        )


@dataclass(frozen=True, eq=False)
class Contents:
    """What a `Dump` holds, apart from its file."""

    sites: dict[str, Site]
    outputs: dict[str, Site] = field(default_factory=dict)
    evidence: dict[str, str] = field(default_factory=dict)
    origins: dict[str, Origins] = field(default_factory=dict)  # of operands, such as P3.A

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.site(name).data

    def __iter__(self) -> Iterator[str]:
        return iter(self.sites or self.outputs)

    def __contains__(self, name: object) -> bool:
        return name in self.sites or name in self.outputs

    @property
    def model(self) -> str | None:
        """The tensor-core arithmetic that produced the data."""
        model = self.evidence.get("model")
        return None if model in ("", "none") else model

    @property
    def predates_undefined_marks(self) -> bool:
        """Whether the first release's CPU recorded this. It left undefined words unwritten."""
        return self.evidence.get("backend") == "cpu" and "data" not in self.evidence

    @property
    def only_blocks(self) -> str | None:
        """The blocks that were executed, if the others were left out."""
        return self.evidence.get("only_blocks") or None

    @property
    def blocks(self) -> tuple[int, ...] | None:
        """The probed blocks, as flat indices with x fastest."""
        known = [site.blocks for site in self.sites.values() if site.blocks is not None]
        return tuple(sorted(set().union(*known))) if known else None

    def site(self, name: str) -> Site:
        found = self.sites.get(name) or self.outputs.get(name)
        if found is None:
            raise PtxspliceError(f"the dump has no {name}", hint=suggest(name, self))
        return found

    def select(self, names: Iterable[str]) -> Self:
        """The same dump with only these sites and output buffers."""
        chosen = {name: self.site(name) for name in names}
        return replace(
            self,
            sites={name: site for name, site in chosen.items() if name in self.sites},
            outputs={name: site for name, site in chosen.items() if name not in self.sites},
        )

    def matrices(self, name: str) -> NDArray[np.float64]:
        """A site's values as [block, warp, visit, row, column]; NaN where nothing was written.

        For wgmma the second axis runs over warpgroups.
        """
        site = self.site(name)
        grid = matrices.grid_of(site.layout)
        if grid is None:
            raise Unsupported(
                f"the dump does not say how {name}'s words make up a matrix",
                hint="record a phase's accumulators or operands with `ptxsplice oracle`",
            )
        return grid.values(site.data, site.mask)
