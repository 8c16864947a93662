"""The host's side of the probe buffer that `probes.buffer` describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ptxsplice.dump.layout import WARP
from ptxsplice.dump.model import WHOLE_WORD, Site
from ptxsplice.plan.device import Bytes, Dim3
from ptxsplice.probes.buffer import record_words
from ptxsplice.probes.points import Part
from ptxsplice.probes.sites import ProbeSite
from ptxsplice.source import Fault, PtxspliceError, limits

Words = NDArray[np.uint32]


class Memory(Protocol):
    """Device memory, whoever launches the kernel: a session, or a running program."""

    def read(self, address: int, size: int) -> Bytes: ...

    def write(self, address: int, data: Bytes) -> None: ...


@runtime_checkable
class _Watching(Protocol):
    """The emulator knows which stored bits are undefined. A kernel may discard such values."""

    def watch(self, address: int, allow_undefined: bool) -> None: ...

    def undefined(self, address: int, size: int) -> NDArray[np.bool_]: ...


def allow_undefined(device: Memory, address: int) -> None:
    """Let launches store undefined values in the buffer at this address, as a GPU does."""
    if isinstance(device, _Watching):
        device.watch(address, allow_undefined=True)


def is_undefined_store(error: PtxspliceError) -> bool:
    """The one fault of a kernel that leaves its probes meaningful."""
    return error.kind == "undefined_store"


class Geometry(NamedTuple):
    """The threads that are probed."""

    blocks: tuple[int, ...]
    warps: int  # of each block
    grid: Dim3 | None  # None if the launches differ in it

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.blocks), self.warps, WARP

    @property
    def threads(self) -> int:
        return len(self.blocks) * self.warps * WARP


class ProbeBuffer:
    """Room for so many visits to each site. Its size is known before anything is allocated."""

    def __init__(
        self, sites: Sequence[ProbeSite], geometry: Geometry, visits: Mapping[str, int]
    ) -> None:
        self._sites, self._geometry = sites, geometry
        self._room = {part: visits[site.name] for site in sites for part in site.parts}
        sizes = [4 * (geometry.blocks[-1] + 1), 4 * geometry.threads * (1 + len(self._room))]
        sizes += [4 * geometry.threads * record_words(p) * n for p, n in self._room.items()]
        _, self._counters, *records, self.size = accumulate(
            (-(-size // 16) * 16 for size in sizes), initial=0
        )
        self._records = dict(zip(self._room, records, strict=True))

    def admit(self) -> None:
        most = max(self._room.values(), default=0)
        what = f"{len(self._geometry.blocks):,} blocks with up to {most:,} visits to a site"
        limits.PROBE_BYTES.check(self.size, f"{what} (--blocks and --phases choose fewer)")

    def directory(self, base: int) -> Bytes:
        """The value of the module's variable, for a buffer at this address."""
        geometry = self._geometry
        words = [base, base + self._counters, geometry.blocks[-1] + 1 | geometry.threads << 32, 0]
        words += (n for p, room in self._room.items() for n in (base + self._records[p], room))
        return np.array(words, "<u8").view(np.uint8)

    def prepare(self, device: Memory, base: int, replayed: Mapping[str, Words]) -> None:
        """Fill in the table of blocks, and the records from which replayed sites load."""
        blocks, warps, _ = self._geometry
        table = np.zeros(blocks[-1] + 1, np.uint32)
        table[list(blocks)] = 1 + np.arange(len(blocks)) * warps * WARP
        device.write(base, table.view(np.uint8))
        allow_undefined(device, base)
        for site in (site for site in self._sites if site.name in replayed):
            for part in site.parts:
                records = np.zeros(self._shape(part, self._room[part]), np.uint32)
                given = replayed[site.name][:, :, : len(records)][..., list(part.columns)]
                records[: given.shape[2], ..., : given.shape[4]] = np.moveaxis(given, 2, 0)
                device.write(base + self._records[part], records.reshape(-1).view(np.uint8))

    def counts(self, device: Memory, base: int) -> dict[Part, Words]:
        """How often each thread passed each part, as [block, warp, lane]."""
        shape = *self._geometry.shape, 1 + len(self._room)
        counters = _read(device, base + self._counters, shape)
        return {part: counters[..., number] for number, part in enumerate(self._room, 1)}

    def collect(
        self, device: Memory, base: int, site: ProbeSite, counts: Mapping[Part, Words]
    ) -> Site:
        made = visits_made(site, counts)
        visits = min(made, self._room[site.parts[0]])
        shape = *self._geometry.shape[:2], visits, WARP
        data = np.zeros((*shape, site.words), np.uint32)
        written = np.zeros((*shape, site.words), bool)
        undefined = np.zeros((*shape, site.words), np.uint8)
        order = np.full(shape[:3], 2**32 - 1, np.uint32)
        for part in site.parts if visits else ():
            records, holes = _records(device, base + self._records[part], self._shape(part, visits))
            words = len(part.columns)
            marked = records[..., words] != 0
            if (marked != (np.arange(visits)[:, None] < counts[part][:, :, None])).any():
                raise Fault(
                    f"the marks of {site.name} disagree with its counts: the kernel wrote into "
                    "the probe buffer",
                    hint="look for a store out of bounds; --backend cpu names its line",
                )
            columns = list(part.columns) if len(site.parts) > 1 else slice(None)
            written[..., columns] = marked[..., None] & (holes[..., :words] != WHOLE_WORD)
            undefined[..., columns] = holes[..., :words] * marked[..., None]
            data[..., columns] = records[..., :words]
            order = np.minimum(order, (records[..., words] - 1).min(axis=3))  # unmarked wraps round
        data *= written
        if (written == written[..., :1]).all():
            written = written[..., :1].copy()
        blocks, _, grid = self._geometry
        return Site(
            data,
            site.layout,
            blocks,
            grid,
            written,
            order,
            made,
            undefined if undefined.any() else None,
        )

    def _shape(self, part: Part, visits: int) -> tuple[int, ...]:
        return visits, *self._geometry.shape, record_words(part)


def visits_made(site: ProbeSite, counts: Mapping[Part, Words]) -> int:
    return max(int(counts[part].max()) for part in site.parts)


def _records(
    device: Memory, address: int, shape: tuple[int, ...]
) -> tuple[Words, NDArray[np.uint8]]:
    """A part's records in the order of a dump, and which bytes of each word are undefined."""
    records = _read(device, address, shape)
    holes = np.zeros(shape, np.uint8)
    if isinstance(device, _Watching):
        flags = device.undefined(address, records.nbytes)
        if flags.any():
            holes = np.packbits(flags.reshape(*shape, 4), axis=-1, bitorder="little")[..., 0]
    return np.moveaxis(records, 0, 2), np.moveaxis(holes, 0, 2)


def _read(device: Memory, address: int, shape: tuple[int, ...]) -> Words:
    return device.read(address, 4 * int(np.prod(shape))).view(np.uint32).reshape(shape)
