"""Admission: what plans demand against what cards supply, down to the first unmet demand."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ptxsplice.ir.model import Function, Instruction, Module
from ptxsplice.ir.requirements import requirement
from ptxsplice.isa import Requirement
from ptxsplice.isa.targets import least_version, runs_on
from ptxsplice.plan import signature
from ptxsplice.plan.accounting import HOST, Domain, account
from ptxsplice.plan.demands import Demand, Refusal
from ptxsplice.plan.device import Dim3
from ptxsplice.plan.footprint import Footprint, footprint
from ptxsplice.plan.launches import Launch
from ptxsplice.plan.linking import require_supplied
from ptxsplice.plan.model import Plan
from ptxsplice.plan.targets import Target
from ptxsplice.source import Unsupported

_STATIC_SHARED = 48 << 10  # more only for an architecture-specific target such as sm_90a
_OLD_PARAMETERS = 4352  # bytes, before PTX 8.1
# The bounds of a launch that hold on the CPU too. Shared addresses have 24 bits.
_ANY_CARD = Target(name="CUDA", arch="sm_90", memory=0, shared_memory=1 << 24, cluster=16)
_HOPPER = 90  # the first architecture with clusters and tensor maps

_Needs = dict[Requirement, Instruction]  # each with the first instruction that has it
RegisterCheck = Callable[[Launch, Footprint, Target], None]


@dataclass(frozen=True)
class Admission:
    """The verdict, and the memory charged in each domain."""

    refusal: Refusal | None
    domains: Sequence[Domain]

    @property
    def admitted(self) -> bool:
        return self.refusal is None

    def __bool__(self) -> bool:
        return self.admitted

    def __str__(self) -> str:
        return f"refused ({self.refusal.demand}): {self.refusal}" if self.refusal else "admitted"

    def to_json(self) -> dict[str, Any]:
        refusal = self.refusal
        return {
            "admitted": self.admitted,
            "refusal": refusal
            and {
                "demand": refusal.demand,
                "message": refusal.message,
                "location": refusal.location,
                "hint": refusal.hint,
            },
            "domains": [
                {
                    "name": domain.name,
                    "capacity": domain.capacity,
                    "page": domain.page,
                    "charged": domain.total,
                    "charges": [charge._asdict() for charge in domain.charges.values()],
                }
                for domain in self.domains
            ],
        }


def admit_on(
    plans: Sequence[Plan], targets: Sequence[Target], registers: RegisterCheck
) -> Admission:
    """Whether plans can be resident together, each on the target beside it."""
    domains = account(plans, targets)
    owners = {f"device {p.device}": t.name for p, t in zip(plans, targets, strict=True)}
    undecided: list[Unsupported] = []  # matters only if every other demand is met

    def fit_registers(launch: Launch, reached: Footprint, target: Target) -> None:
        try:
            registers(launch, reached, target)
        except Unsupported as error:
            undecided.append(error)

    try:
        for plan, target in zip(plans, targets, strict=True):
            with _among(plans, plan.name):
                _admit_plan(plan, target, fit_registers)
        for domain in domains:
            domain.require_fit("the host" if domain.name == HOST else owners[domain.name])
    except Refusal as refusal:
        return Admission(refusal, domains)
    if undecided:
        raise undecided[0]
    return Admission(None, domains)


def check_launches(plan: Plan) -> None:
    """Raise where a plan contradicts its own module: bad input on any backend."""
    signature.check_variables(plan)
    try:
        for number, launch in enumerate(plan.launches, 1):
            with _among(plan.launches, f"launch {number}"):
                _shape(launch, plan.entry(launch), _ANY_CARD)
                _shared(launch, 0, _ANY_CARD)
                signature.check_arguments(plan, launch)
    except Refusal as refusal:
        raise refusal.as_bad_input() from None


@contextlib.contextmanager
def _among(several: Sequence[object], which: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if len(several) > 1:
            refusal.message = f"{which}: {refusal.message}"
        raise


def _admit_plan(plan: Plan, target: Target, registers: RegisterCheck) -> None:
    entries = [plan.entry(launch) for launch in plan.launches]
    signature.check_variables(plan)
    reached = {entry: footprint(entry, plan.linked) for entry in dict.fromkeys(entries)}
    needs: dict[Module, _Needs] = {module: {} for module in plan.linked.modules}
    for function in (each for part in reached.values() for each in part.functions):
        if plan.link and not (function.defined or function.alias_of):
            require_supplied(function)
        for instruction in function.body.instructions if function.defined else ():
            needs[function.module].setdefault(requirement(instruction), instruction)
    for module in needs:
        _instructions(needs[module], target)
    for module in needs:
        with _among(plan.linked.modules, module.source.name):
            _target(module, needs[module], target)
    _product(plan, target)
    for module in needs:
        with _among(plan.linked.modules, module.source.name):
            _version(module, needs[module], target)
    for number, (launch, entry) in enumerate(zip(plan.launches, entries, strict=True), 1):
        with _among(entries, f"launch {number}"):
            _shape(launch, entry, target)
            _shared(launch, reached[entry].static_shared, target)
            _static_shared(entry.module, reached[entry].static_shared)
            _parameters(entry, target)
            signature.check_arguments(plan, launch)
            registers(launch, reached[entry], target)


def _instructions(needs: _Needs, target: Target) -> None:
    for required, instruction in needs.items():
        if need := required.unmet(target.arch):
            raise Refusal(
                "instruction",
                f"line {instruction.line}: {need}; {target.name} is {target.arch}",
                instruction.span,
                hint="choose a card that has it, or run on the CPU",
            )


def _target(module: Module, needs: _Needs, target: Target) -> None:
    if not runs_on(module.target, target.arch):
        raise Refusal(
            "target",
            f"the module's .target is {module.target}; {target.name} is {target.arch}",
            hint=f"compile it for {target.arch}, or lower its .target",
        )
    for required, instruction in needs.items():
        if not required.allows(module.target):
            raise Refusal(
                "target",
                f"line {instruction.line}: the module's own .target {module.target} does not have "
                f"{instruction.opcode.text}",
                instruction.span,
                hint=f"the first .target that has it is {required.target}",
            )
    if module.address_size != 64:
        raise Refusal(
            "target",
            f"the module has 32-bit addresses; {target.name} runs only 64-bit code",
            hint="add `.address_size 64` after `.target`",
        )


def _product(plan: Plan, target: Target) -> None:
    if plan.product and not target.is_product(plan.product):
        raise Refusal(
            "target",
            f"the plan is pinned to the product {plan.product}, but this is {target.product}",
            hint="use that card, or remove `product` from the plan",
        )
    clustered = any(launch.cluster not in (None, (1, 1, 1)) for launch in plan.launches)
    if (plan.tensor_maps or clustered) and target.capability < _HOPPER:
        raise Refusal(
            "target",
            f"{'tensor maps' if plan.tensor_maps else 'clusters'} need sm_{_HOPPER}; "
            f"{target.name} is {target.arch}",
            hint="choose a card that has them, or run on the CPU",
        )


def _version(module: Module, needs: _Needs, target: Target) -> None:
    if module.version > target.ptx_version:
        raise Refusal(
            "ptx_version",
            f"the module is PTX {_dotted(module.version)}; "
            f"{target.name} takes PTX up to {_dotted(target.ptx_version)}",
            hint="use a newer toolchain and driver, or lower its .version",
        )
    if (least := least_version(module.target)) and module.version < least:
        raise Refusal(
            "ptx_version",
            f"the module's .target {module.target} needs PTX {_dotted(least)}; "
            f"the module is PTX {_dotted(module.version)}",
            hint="raise its .version",
        )
    for required, instruction in needs.items():
        if need := required.unmet(target.arch, module.version):
            raise Refusal(
                "ptx_version",
                f"line {instruction.line}: {need}; the module is PTX {_dotted(module.version)}",
                instruction.span,
                hint="raise its .version",
            )


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def _shape(launch: Launch, entry: Function, target: Target) -> None:
    threads = math.prod(launch.block)
    if threads > target.threads:
        raise Refusal(
            "threads",
            f"the block has {threads:,} threads; {target.name} allows {target.threads:,}",
            hint="choose a smaller block",
        )
    _extents("threads", "block", launch.block, target.block, target.name)
    signature.check_block(entry, launch)
    _extents("grid", "grid", launch.grid, target.grid, target.name)
    signature.check_cluster(entry, launch)
    if (blocks := math.prod(launch.cluster_for(entry) or ())) > target.cluster:
        raise Refusal(
            "grid",
            f"the cluster has {blocks:,} blocks; {target.name} allows {target.cluster}",
            hint="choose a smaller cluster",
        )


def _extents(demand: Demand, what: str, given: Dim3, most: Dim3, owner: str) -> None:
    for axis, extent, bound in zip("xyz", given, most, strict=True):
        if extent > bound:
            raise Refusal(
                demand,
                f"the {what}'s {axis} is {extent:,}; {owner} allows {bound:,}",
                hint=f"choose a smaller {what}",
            )


def _shared(launch: Launch, static: int, target: Target) -> None:
    if static + launch.shared > target.shared_memory:
        raise Refusal(
            "shared_memory",
            f"a block needs {static + launch.shared:,} bytes of shared memory ({static:,} static, "
            f"{launch.shared:,} dynamic); {target.name} allows {target.shared_memory:,}",
            hint="lower `shared`, or choose a card with more",
        )


def _static_shared(module: Module, static: int) -> None:
    if static > _STATIC_SHARED and not module.target.endswith("a"):
        raise Refusal(
            "shared_memory",
            f"the entry has {static:,} bytes of static shared memory; "
            f"ptxas allows {_STATIC_SHARED:,}",
            hint="make the largest array `.extern` and give its size as `shared`",
        )


def _parameters(entry: Function, target: Target) -> None:
    size, most, owner = entry.param_bytes, target.parameters, target.name
    if entry.module.version < (8, 1) and most > _OLD_PARAMETERS:
        most, owner = _OLD_PARAMETERS, "PTX before 8.1"
    if size > most:
        raise Refusal(
            "parameters",
            f"the entry has {size:,} bytes of parameters; {owner} allows {most:,}",
            hint="pass the largest by address",
        )
