"""What a run without probes leaves behind: all the memory that it changed, marked or not."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ptxsplice.dump import Dump, archive
from ptxsplice.ir.model import Relocation, Variable, leaves
from ptxsplice.numerics.formats import Array
from ptxsplice.plan import Plan, elements
from ptxsplice.probes.sites import reachable
from ptxsplice.recipe.tally import Seen, Tally, Wanted
from ptxsplice.session import Result, Session
from ptxsplice.session.results import Evidence
from ptxsplice.session.sanitizing import sanitize_session
from ptxsplice.source import PtxspliceError

Flags = NDArray[np.bool_]


@runtime_checkable
class _Watching(Protocol):
    """The emulator knows which bytes were stored to, even with the value that they had."""

    def watch(self, address: int, allow_undefined: bool = False) -> None: ...

    def written(self, address: int, size: int) -> Flags: ...


class Contents(NamedTuple):
    """One buffer, resident, image or module variable."""

    type: str
    before: Array
    after: Array  # the same object, where nothing changed
    stored: Flags | None  # by byte, where the backend tells

    @property
    def written(self) -> bool:
        return self.after is not self.before or bool(np.any(self.stored))


@dataclass(frozen=True)
class Outcome:
    memory: dict[str, Contents]
    evidence: Evidence
    places: dict[str, tuple[int, int]]  # the address and size of each buffer
    seen: Seen
    earlier: list[dict[str, bytes]]  # a digest of each memory after every launch but the last
    clean: bool = False  # it ran under the sanitizer, which found nothing

    def overwritten(self, other: Outcome, names: Collection[str]) -> Iterator[tuple[str, int]]:
        """Memory that differed after some launch, counted from 1, and is equal in the end."""
        for name in names if self.earlier else ():
            own, theirs = self.memory[name], other.memory[name]
            if _same(own.before, theirs.before) and _same(own.after, theirs.after):
                steps = enumerate(zip(self.earlier, other.earlier, strict=True), 1)
                yield from islice(((name, n) for n, (a, b) in steps if a[name] != b[name]), 1)

    def dump(self, names: Collection[str]) -> Dump:
        """The named memory as the run left it."""
        arrays = {name: self.memory[name].after for name in names}
        types = {name: self.memory[name].type for name in names}
        return archive.opened(Result(arrays, replace(self.evidence, types=types)))

    def addressed_like(self, other: Outcome, names: Collection[str]) -> Outcome:
        """With the other run's address wherever both hold one of the same place in a buffer."""
        memory = dict(self.memory)
        for name in names if self.places != other.places else ():
            after = memory[name].after.copy()
            own, theirs = _words(after), _words(other.memory[name].after)
            differing = np.flatnonzero(own != theirs)
            for buffer, (base, size) in self.places.items():
                offsets = own[differing] - np.uint64(base)
                alike = offsets == theirs[differing] - np.uint64(other.places[buffer][0])
                moved = differing[alike & (offsets <= size)]
                own[moved] = theirs[moved]
            memory[name] = memory[name]._replace(after=after)
        return replace(self, memory=memory)

    def holds_addresses(self) -> bool:
        """Whether any memory that the run changed may hold an address in a buffer."""
        words = [
            _words(each.after) for each in self.memory.values() if each.after is not each.before
        ]
        return any(
            (each - np.uint64(base) <= size).any()
            for each in words
            for base, size in self.places.values()
        )


class Runner(NamedTuple):
    backend: str
    model: str | None
    variables: tuple[str, ...]  # of the module, to be read back
    whole: frozenset[str]  # memory that is compared as one piece, whatever lies inside it
    sanitizes: bool = False

    def run(self, plan: Plan, wanted: Wanted) -> Outcome:
        """On a GPU, marks change the machine code, so the memory is that of a run without them."""
        tally = Tally(plan, wanted)
        if tally.plan is plan:
            return self._run(tally)
        unmarked = Tally(plan, Wanted())
        if self.backend.lower() != "cpu":
            return replace(self._run(unmarked), seen=self._run(tally).seen)
        try:
            marked = self._run(tally)
        except PtxspliceError:
            self._run(unmarked)  # the kernel's own fault reads better without the marks
            raise
        if marked.holds_addresses():  # the marks' own variable has moved the buffers
            return replace(self._run(unmarked), seen=marked.seen)
        digest = hashlib.sha256(plan.open_module().text.encode()).hexdigest()
        return replace(marked, evidence=replace(marked.evidence, module=digest))

    def _run(self, tally: Tally) -> Outcome:
        if self.sanitizes:  # most kernels have no finding, and so need no run but this
            found: list[Outcome] = []
            if sanitize_session(tally.plan, lambda s: found.append(self._in(s, tally)), self.model):
                return replace(found[0], clean=True)
        with Session(tally.plan, backend=self.backend, model=self.model) as session:
            return self._in(session, tally)

    def _in(self, session: Session, tally: Tally) -> Outcome:
        if isinstance(session.device, _Watching):
            for buffer in session.plan.buffers:
                session.device.watch(session.address(buffer.name))
            for _, address in self._variables(session).values():
                session.device.watch(address)
        before = {name: data for name, _, data in self.arrays(session)}
        earlier = []
        for number in range(len(session.plan.launches)):
            if number:
                earlier.append({name: _digest(data) for name, _, data in self.arrays(session)})
            session.launch(number)
        memory = {}
        for name, type, after in self.arrays(session):
            after = before[name] if _same(after, before[name]) else after
            memory[name] = Contents(type, before[name], after, self._stored(session, name))
        places = {b.name: (session.address(b.name), b.size) for b in session.plan.buffers}
        return Outcome(memory, session.evidence(), places, tally.read(session.device), earlier)

    def arrays(self, session: Session) -> Iterator[tuple[str, str, Array]]:
        """Each resident in its own type, and so each buffer without its residents."""
        plan = session.plan
        listed = {each.name: each for each in (*plan.outputs, *plan.memories) if not each.probe}
        for name, each in listed.items():
            if name in self.whole or not getattr(each, "alias", None):
                data = session.read(name)
                self._blank_residents(plan, name, elements.as_bytes(data))
                yield name, each.dtype, data
        for name, (variable, address) in self._variables(session).items():
            type = variable.type if variable.type in elements.STORAGE else "u8"
            data = session.device.read(address, variable.size)
            yield name, type, data.view(elements.STORAGE[type])

    def _variables(self, session: Session) -> dict[str, tuple[Variable, int]]:
        """With their addresses, under the names that their memory is compared by."""
        found = {}
        for name in self.variables:
            with contextlib.suppress(PtxspliceError):  # ptxas drops one that nothing uses
                module, variable = session.plan.linked.variable(name)
                found[f".global {name}"] = variable, session.device.variable_address(module, name)
        return found

    def _stored(self, session: Session, name: str) -> Flags | None:
        plan = session.plan
        if not isinstance(session.device, _Watching):
            return None
        if place := self._variables(session).get(name):
            return session.device.written(place[1], place[0].size)
        own = (each for buffer in plan.buffers for each in (buffer, *buffer.residents))
        found = next((each for each in own if each.name == name), None)
        if found is None:
            return None
        stored = session.device.written(session.address(name), found.size)
        self._blank_residents(plan, name, stored)
        return stored if stored.any() else np.broadcast_to(False, stored.shape)

    def _blank_residents(self, plan: Plan, name: str, by_byte: Array) -> None:
        for buffer in plan.buffers:
            if buffer.name == name and name not in self.whole:
                for resident in buffer.residents:
                    if resident.alias is None:
                        by_byte[resident.offset : resident.offset + resident.size] = 0


def _same(one: Array, other: Array) -> bool:
    return np.array_equal(elements.as_bytes(one), elements.as_bytes(other))


def _words(data: Array) -> NDArray[np.uint64]:
    """A view of its aligned 64-bit words."""
    raw = elements.as_bytes(data)
    return raw[: len(raw) // 8 * 8].view("<u8")


def _digest(data: Array) -> bytes:
    return hashlib.sha256(elements.as_bytes(data).data).digest()


def writable_variables(original: Plan, port: Plan) -> tuple[str, ...]:
    """The original's `.global` variables that either side's code can reach, less its outputs."""
    own = {
        variable.name: variable
        for module in original.linked.modules
        for variable in module.variables.values()
        if variable.space == "global" and variable.size and variable.linkage != "extern"
        if not variable.type.endswith("ref") and variable.name not in original.output_variables
    }
    if not own or len(original.linked.modules) > 1:
        return tuple(own)
    entries = {plan.entry(launch) for plan in (original, port) for launch in plan.launches}
    code = (i for entry in entries for each in reachable(entry) for i in each.body.instructions)
    named = list({x for each in code for x in leaves(each.operands) if isinstance(x, Variable)})
    for variable in named:
        pointed = (x.target for x in (variable.init or {}).values() if isinstance(x, Relocation))
        named += {x for x in pointed if isinstance(x, Variable) and x not in named}
    return tuple(sorted(own.keys() & {variable.name for variable in named}))
