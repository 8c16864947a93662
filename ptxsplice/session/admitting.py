"""Admission by a target's name, and the admitted device of one run."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace

from ptxsplice import cuda
from ptxsplice.plan import Plan, open_plan, values
from ptxsplice.plan.accounting import HOST, Domain, allocations, host_copies, host_memory
from ptxsplice.plan.admission import Admission, admit_on, check_launches
from ptxsplice.plan.device import Device
from ptxsplice.plan.targets import Target, byte_count, load_target
from ptxsplice.source import PtxspliceError, limits
from ptxsplice.source.files import StrPath

LIVE = "live"


def admit(
    plans: Plan | StrPath | Sequence[Plan | StrPath],
    target: Target | StrPath | Sequence[Target | StrPath],
    *,
    host_memory: int | str | None = None,
) -> Admission:
    """Whether a card can run plans that are resident together.

    A target is a profile's name, a file, or `live`. One stands for every device; of several, the
    first is device 0. `host_memory` is the budget that the plans share on the host.
    """
    from ptxsplice.session.registers import check_registers

    given = [plans] if isinstance(plans, (Plan, str, os.PathLike)) else plans
    names = [target] if isinstance(target, (Target, str, os.PathLike)) else target
    if not given or not names:
        raise PtxspliceError("there is nothing to admit", hint="name a plan and a target")
    opened = [open_plan(plan) for plan in given]
    cards = {}
    for device in sorted({plan.device for plan in opened}):
        if 1 < len(names) <= device:
            raise PtxspliceError(f"no target is given for device {device}", hint="add a --target")
        card = _target(names[device if len(names) > 1 else 0], device)
        if host_memory is not None:
            card = replace(card, host_memory=byte_count(host_memory, "host memory"))
        cards[device] = card
    if len(names) > 1 and len(cards) < len(names):
        unused = min(set(range(len(names))) - set(cards))
        raise PtxspliceError(
            f"no plan is on device {unused}, so its target would go unchecked",
            hint=f"give one target, or write `device = {unused}` in a plan",
        )
    return admit_on(opened, [cards[plan.device] for plan in opened], check_registers)


def admitted_device(plan: Plan, backend: str, model: str | None, fuse: bool = False) -> Device:
    """The device for a plan, once the plan is known to fit. One backend never stands in."""
    on_gpu = values.choice(backend, "backend", ("cpu", "cuda")) == "cuda"
    model = None if model is None else values.text(model, "model").lower()
    if fuse and not on_gpu:
        raise PtxspliceError(
            "only ptxas knows which `mul` and `add` it fuses, so the CPU cannot",
            hint="use --fuse with --backend cuda",
        )
    if on_gpu:
        cuda.warm_up(plan.device)
    check_launches(plan)
    for name, size in allocations(plan):
        limits.BUFFER_BYTES.check(size, name)
    return _gpu(plan, model, fuse) if on_gpu else _cpu(plan, model or plan.model)


def _target(name: Target | StrPath, device: int) -> Target:
    if isinstance(name, Target):
        return name
    if os.fspath(name).lower() != LIVE:
        return load_target(name)
    from ptxsplice.cuda.device import CudaDevice

    with contextlib.closing(CudaDevice(device)) as card:
        return card.target


def _cpu(plan: Plan, model: str | None) -> Device:
    from ptxsplice.emulator import CpuDevice

    host = Domain(HOST, host_memory(), Target.host_page)
    for name, size in (*allocations(plan), *host_copies(plan)):
        host.charge(name, size)
    host.require_fit("this machine")
    return CpuDevice(model, allow=plan.allow)


def _gpu(plan: Plan, model: str | None, fuse: bool) -> Device:
    from ptxsplice.cuda.device import CudaDevice
    from ptxsplice.session.registers import check_registers

    with contextlib.ExitStack() as on_failure:
        together = any(
            each.cooperative or each.cluster_for(plan.entry(each)) for each in plan.launches
        )
        device = CudaDevice(plan.device, launch_attributes=together, fuse=fuse)
        on_failure.callback(device.close)
        card = device.target
        if model is not None and model != card.arch:
            raise PtxspliceError(
                f"{card.name} computes as {card.arch}, and cannot give the results of {model}",
                hint="leave out --model, or use --backend cpu",
            )
        newest = max(module.version for module in plan.linked.modules)
        if newest[0] == card.ptx_version[0]:  # ptxas has the last word on a later minor version
            card = replace(card, ptx_version=max(newest, card.ptx_version))
        if refusal := admit_on([plan], [card], check_registers).refusal:
            raise refusal
        on_failure.pop_all()
    return device
