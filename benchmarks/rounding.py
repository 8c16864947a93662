"""The power of `verify --rounding`: how many right ports pass, and how many planted faults fail.

    python benchmarks/rounding.py [TEXT...]

With TEXT, only the ports whose layer, kind or name contains all of it. A fault's phase is where its
port first differs in any bit from the right port that it was planted in.
"""

from __future__ import annotations

import functools
import sys
from collections import Counter, defaultdict

from planted import LAYERS, Port, plan_of, record, right_ports, wrong_ports

import ptxsplice
from ptxsplice.rounding import judge_rounding

recorded = functools.cache(record)


def judged(port: Port) -> tuple[ptxsplice.Dump, ptxsplice.Comparison]:
    plan = plan_of(port.layer)
    module, dump = recorded(port) if port.kind == "right" else record(port)
    free = recorded(_original(port.layer))[1]
    original = plan.entry(plan.launches[0])
    return dump, judge_rounding(plan, original, module.functions[original.name], free, dump)


@functools.cache
def _original(layer: str) -> Port:
    return Port(layer, "the original")


def show(port: Port, outcome: str, comparison: ptxsplice.Comparison) -> None:
    tested = [site for site in comparison.sites if site.rounding]
    site = comparison.culprit or min(tested, key=lambda site: site.rounding.margin)
    how = f"margin {site.rounding.margin:.3g} ({site.rounding.where})" if site.rounding else ""
    print(f"{outcome:<12} {port.layer}: {port.kind}: {port.name}: {site.name} {how}", flush=True)


def main(words: list[str]) -> None:
    def chosen(port: Port) -> bool:
        return all(word in f"{port.layer}: {port.kind}: {port.name}" for word in words)

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for layer in LAYERS:
        for port in filter(chosen, right_ports(layer)):
            _, comparison = judged(port)
            outcome = "passed" if comparison.equal else "FALSE ALARM"
            counts[port.kind][outcome] += 1
            show(port, outcome, comparison)
        for base, port in (pair for pair in wrong_ports(layer) if chosen(pair[1])):
            dump, comparison = judged(port)
            truth = ptxsplice.compare_dumps(recorded(base)[1], dump).first
            if truth is None:
                outcome = "no bit moved"
            elif comparison.equal:
                outcome = "MISSED"
            else:
                outcome = "named" if comparison.first.site == truth.site else "OTHER PHASE"
            counts[port.kind][outcome] += 1
            show(port, outcome, comparison)
    print()
    for kind, outcomes in counts.items():
        print(f"{kind:<32} {outcomes.total():>3}: {dict(outcomes)}")


if __name__ == "__main__":
    main(sys.argv[1:])
