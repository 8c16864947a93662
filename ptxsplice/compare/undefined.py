"""Bytes that the reference's own run shows to be undefined, such as a ragged tile's padding.

They hold whatever was there, so no run has to repeat them. Bytes that are undefined only in the
candidate are a difference, even if they happen to hold the reference's bits.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ptxsplice.dump.model import WHOLE_WORD, Contents, Site

Holes = NDArray[np.uint8]
_AnyDump = TypeVar("_AnyDump", bound=Contents)

_NEVER = 2**32 - 1  # the moment of a visit that was not made
_BYTES = np.array(
    [sum(0xFF << 8 * byte for byte in range(4) if holes >> byte & 1) for holes in range(16)],
    np.uint32,
)


def with_undefined(dump: _AnyDump, witness: Contents) -> _AnyDump:
    """`dump`, knowing what a CPU run of the same program showed to be undefined."""
    sites = dict(dump.sites)
    for name, site in dump.sites.items():
        seen = witness.sites.get(name)
        if seen is None or seen.data.shape != site.data.shape:
            continue
        if site.blocks and seen.blocks and site.blocks != seen.blocks:
            continue
        holes = _holes(seen) if witness.predates_undefined_marks else seen.undefined
        if holes is not None:
            holes = holes if site.undefined is None else holes | site.undefined
            sites[name] = replace(site, undefined=holes)
    return replace(dump, sites=sites)


def _holes(site: Site) -> Holes | None:
    """The first release kept no such marks. But every lane of a warp passes an mma or none does,
    so where a warp made the visit, a word that is not written was undefined."""
    if site.undefined is not None or site.order is None or not site.layout.tiles:
        return site.undefined
    missing = (site.order != _NEVER)[..., None, None] & ~site.mask
    return missing * np.uint8(WHOLE_WORD) if missing.any() else None


def with_lost_halves(a: Site, b: Site) -> Site:
    """The first release stored a word that was only partly undefined as written, with zeros."""
    if b.undefined is None or a.data.shape != b.data.shape:
        return a
    partly = (b.undefined != WHOLE_WORD) & (a.data & _BYTES[b.undefined & WHOLE_WORD] == 0)
    holes = b.undefined * (partly & a.mask)
    return replace(a, undefined=holes if a.undefined is None else holes | a.undefined)


def without_undefined(a: Site, b: Site) -> tuple[Site, Site, int]:
    """Both sides with A's undefined bytes blanked, and the number of words that had any."""
    skipped = 0
    if b.undefined is not None:
        own = b.undefined if a.undefined is None else b.undefined & ~a.undefined
        b = replace(b, written=b.mask & (own == 0), undefined=own)
    if a.undefined is not None:
        skipped = int(np.count_nonzero(a.undefined))
        kept, counts = ~_BYTES[a.undefined & WHOLE_WORD], a.undefined != WHOLE_WORD
        a, b = (replace(s, data=s.data & kept, written=s.mask & counts) for s in (a, b))
    return a, b, skipped
