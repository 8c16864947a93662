"""Whether a block's registers, and a cooperative launch's blocks, fit a card.

Only ptxas knows the count of registers, unless a bound settles it.
"""

from __future__ import annotations

import math

from ptxsplice.ir.model import Function
from ptxsplice.plan.arena import round_up
from ptxsplice.plan.demands import Refusal
from ptxsplice.plan.footprint import Footprint
from ptxsplice.plan.launches import Launch
from ptxsplice.plan.targets import Target
from ptxsplice.source import Unsupported
from ptxsplice.toolchain import locate, ptxas

_MOST = 255  # of one thread
_FILE = 65536  # what ptxas divides among the threads of `.maxntid` or `.reqntid`
_REGISTER_UNIT = 8  # a thread's registers are granted in eights,
_THREAD_UNIT = 128  # from the four quarters of a multiprocessor alike
# Over 39 compiled kernels, ptxas took from 0.56 of the most words live at once to 14 more.
_SPARE = 24
_LEAST_SHARE = 0.55
# The blocks and the warps that a multiprocessor holds, by architecture.
_RESIDENT = {75: (16, 32), 86: (16, 48), 87: (16, 48), 89: (24, 48), 110: (24, 48), 120: (24, 48)}
_RESIDENT_ELSEWHERE = (32, 64)
_DRIVER_SHARED = 1024  # bytes that the driver keeps in each block


def check_registers(launch: Launch, reached: Footprint, target: Target) -> None:
    """Raise a Refusal where they do not fit, and Unsupported where that cannot be told."""
    _check_block(launch, reached, target)
    if launch.cooperative:
        _check_grid(launch, reached, target)


def _check_block(launch: Launch, reached: Footprint, target: Target) -> None:
    entry, threads = reached.functions[0], math.prod(launch.block)
    most, bound = _share(target.registers, threads), _bound(entry)
    if bound <= most:
        return
    if ptxas.available():
        used = _used(entry, target)
        fits, finding = used <= most, f"uses {used} registers a thread"
    else:
        live = [_most_live(function) for function in reached.functions if function.defined]
        fits, finding = sum(live) + _SPARE <= most, f"has {live[0]} registers live at once"
        if not fits and live[0] * _LEAST_SHARE <= most:
            raise Unsupported(
                f"only ptxas can tell whether {threads} threads of this entry fit the register "
                f"file: it {finding}, and {target.name} has {most} for each thread",
                hint=f"{locate.INSTALL}, or give the entry `.maxnreg {most}`",
            )
    if not fits:
        raise Refusal(
            "registers",
            f"the entry {finding}; {target.name} has {most} for each of {threads} threads",
            hint=f"choose a smaller block, or give the entry `.maxnreg {most}`",
        )


def _check_grid(launch: Launch, reached: Footprint, target: Target) -> None:
    """Every block of a cooperative launch is resident at once."""
    if target.multiprocessors is None:
        raise Unsupported(
            f"a cooperative launch must fit the card whole, and {target.name} does not say how "
            "many multiprocessors it has",
            hint="add `multiprocessors` to the target's file",
        )
    entry, blocks, count = reached.functions[0], math.prod(launch.grid), target.multiprocessors
    threads, shared = math.prod(launch.block), reached.static_shared + launch.shared
    if blocks <= count * _resident_blocks(target, threads, shared, _bound(entry)):
        return
    known = ptxas.available()
    each = _resident_blocks(target, threads, shared, _used(entry, target) if known else 1)
    if blocks > count * each:
        raise Refusal(
            "grid",
            f"the cooperative launch has {blocks:,} blocks; {target.name} holds {count * each:,} "
            f"at once ({each} on each of {count} multiprocessors)",
            hint="choose a smaller grid, and let each block loop",
        )
    if not known:
        raise Unsupported(
            f"only ptxas can tell whether the registers of {blocks:,} blocks fit {target.name}",
            hint=f"{locate.INSTALL}, or give the entry `.maxnreg`",
        )


def _resident_blocks(target: Target, threads: int, shared: int, registers: int) -> int:
    """On one multiprocessor."""
    most_blocks, most_warps = _RESIDENT.get(target.capability, _RESIDENT_ELSEWHERE)
    warps = -(-threads // 32)
    quarter = target.registers // 4 // (32 * round_up(max(registers, 1), _REGISTER_UNIT))
    room = (target.shared_memory + _DRIVER_SHARED) // round_up(shared + _DRIVER_SHARED, 128)
    return min(most_blocks, min(most_warps, 4 * quarter) // warps, room)


def _used(entry: Function, target: Target) -> int:
    module = entry.module
    arch = ptxas.arch_for(module.text, target.capability)
    return ptxas.assemble(module.text, arch, name=module.source.name).usage[entry.name].registers


def _share(registers: int, threads: int) -> int:
    return registers // round_up(threads, _THREAD_UNIT) // _REGISTER_UNIT * _REGISTER_UNIT


def _bound(entry: Function) -> int:
    """What ptxas keeps to. `.maxnreg` overrides the others."""
    stated = entry.directives
    if "maxnreg" in stated:
        return min(stated["maxnreg"][0], _MOST)
    threads = math.prod(stated.get("reqntid") or stated.get("maxntid") or ())
    return min(_share(_FILE, max(threads, 1)), _MOST)


def _most_live(function: Function) -> int:
    """In 32-bit words."""
    from ptxsplice.analysis.flow import flow  # a plain run has no use for it

    facts, most = flow(function), 0
    for block in facts.cfg.blocks:
        live = facts.liveness.live_out(block)
        bits = sum(register.bits for register in live)
        for index in reversed(range(block.first, block.stop)):
            effects = facts.effects[index]
            sure = facts.instructions[index].guard is None
            killed = live.intersection(effects.writes if sure else ())
            live -= killed
            born = set(effects.reads) - live
            live |= born
            bits += sum(r.bits for r in born) - sum(r.bits for r in killed)
            most = max(most, bits)
    return most // 32
