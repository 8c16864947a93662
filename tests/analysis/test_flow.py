"""Control flow, liveness and reaching definitions, against their definitions by paths."""

from functools import partial

import pytest

from ptxsplice import ir
from ptxsplice.analysis.flow import flow
from ptxsplice.source import PtxspliceError, Unsupported
from tests.analysis.kernels import COMMIT, facts, register, tangle, wait, wgmma
from tests.support import HEADER

SEEDS = range(150)


def reach(starts, onward):
    seen, work = set(), list(starts)
    while work:
        if (node := work.pop()) not in seen:
            seen.add(node)
            work += onward(node)
    return seen


def following(f, index):
    """The instructions that may run next, worked out without the graph."""
    instruction = f.instructions[index]
    name = instruction.opcode.name
    targets = [instruction.operands[0]] if name == "bra" else []
    targets = instruction.operands[1].targets if name == "brx" else targets
    falls = instruction.guard or name not in ("bra", "brx", "ret", "exit", "trap")
    found = [label.index for label in targets] + [index + 1] * bool(falls)
    return [i for i in found if i < len(f.instructions)]


def unless_killed(f, r, index):
    kills = r in f.effects[index].writes and f.instructions[index].guard is None
    return [] if kills else following(f, index)


def test_edges_of_every_terminator():
    cfg = facts(
        "T: .branchtargets A, B;",
        "@%p0 ret;",
        "@%p0 brx.idx %r0, T;",
        "A: @%p0 exit;",
        "trap;",
        "mov.b32 %r0, 0;",
        "B: @%p1 bra A;",
    ).cfg
    edges = [sorted(s.index for s in block.successors) for block in cfg.blocks]
    assert edges == [[1], [2, 7], [3, 6], [4, 7], [7], [6], [3, 7], []]
    assert [block.index for block in cfg.blocks if block.returns] == [1, 6]
    assert [block.index for block in cfg.blocks if not cfg.reachable(block)] == [5]


def test_an_empty_body_and_an_endless_loop():
    assert [len(block.successors) for block in facts().cfg.blocks] == [1, 0]
    cfg = facts("L: bra L;").cfg
    assert cfg.post_dominator(cfg.block_at[0]) is cfg.exit
    assert [(loop.first, loop.stop, loop.exits) for loop in cfg.loops] == [(0, 1, [])]


def test_nested_and_irreducible_loops():
    cfg = facts(
        "A: mov.b32 %r0, 0;",
        "B: @%p0 bra B;",
        "@%p1 bra A;",
        "@%p2 bra D;",
        "C: mov.b32 %r0, 1;",
        "D: @%p3 bra C;",
    ).cfg
    found = [(loop.first, loop.stop, loop.depth, len(loop.entries)) for loop in cfg.loops]
    assert found == [(0, 3, 1, 1), (1, 2, 2, 1), (4, 6, 1, 2)]
    assert list(cfg.loops_around(cfg.block_at[1])) == [cfg.loops[1], cfg.loops[0]]


def test_dominators_loops_and_order_on_random_graphs():
    for seed in SEEDS:
        cfg = tangle(seed).cfg
        live = reach([cfg.entry], lambda b: b.successors)
        ending = reach([cfg.exit], lambda b: b.predecessors)
        assert sorted(b.index for b in cfg.order) == list(range(len(cfg.blocks)))
        for a in cfg.blocks:
            around = reach([cfg.entry], lambda b, a=a: [] if b is a else b.successors) - {a}
            behind = reach([cfg.exit], lambda b, a=a: [] if b is a else b.predecessors) - {a}
            assert {b for b in cfg.blocks if cfg.dominates(a, b)} == live - around
            assert {b for b in cfg.blocks if cfg.post_dominates(a, b)} == ending - behind
            cyclic = a in live and a in reach(a.successors, lambda b: b.successors)
            assert (cfg.loop_of(a) is not None) == cyclic
            for b in a.successors if a in live else ():
                assert cfg.is_back_edge(a, b) or cfg.order.index(a) < cfg.order.index(b)


def test_liveness_and_definitions_on_random_graphs():
    for seed in SEEDS:
        f = tangle(seed)
        size, runs = len(f.instructions), reach([0], partial(following, f))
        for block in f.cfg.blocks:
            used = {r for e in f.effects[block.first : block.stop] for r in e.reads + e.writes}
            assert f.liveness.used_and_live_out(block) == f.liveness.live_out(block) & used
        for r in f.body.registers:
            unkilled = partial(reach, onward=partial(unless_killed, f, r))
            readers = {i for i in range(size) if r in f.effects[i].reads}
            seen_from = {w: unkilled(following(f, w)) for w in f.reaching.writes(r) if w in runs}
            for index in range(size):
                assert (r in f.liveness.before(index)) == bool(unkilled([index]) & readers)
                assert f.liveness.any_before(index, [r]) == (r in f.liveness.before(index))
                assert (r in f.liveness.after(index)) == bool(
                    unkilled(following(f, index)) & readers
                )
            for index in runs:
                found = f.reaching.definitions(index, r)
                assert [i.index for i in found.instructions] == [
                    w for w, seen in seen_from.items() if index in seen
                ]
                assert found.undefined == (index in unkilled([0]))
            for write, seen in seen_from.items():
                assert [i.index for i in f.reaching.uses(write, r)] == sorted(seen & readers)


def test_a_functions_registers():
    source = ".func (.reg .b32 y) f(.reg .b32 x) { .reg .pred p; @p exit; @p ret; mov.b32 y, x; }"
    f = flow(ir.select_function(ir.parse(HEADER + source), "f"))
    names = [sorted(r.name for r in f.liveness.before(index)) for index in range(4)]
    assert names == [["p", "x", "y"], ["p", "x", "y"], ["x"], ["y"]]
    assert f.reaching.definitions(2, register(f, "x")) == ((), True, False)
    assert f.reaching.definitions(0, register(f, "p")).undefined


def test_a_kernel_far_deeper_than_the_stack():
    steps = [f"@%p0 bra L{n}; add.s32 %r0, %r0, 4; L{n}: @%p1 bra END;" for n in range(1500)]
    f = facts("mov.u32 %r0, tile;", *steps, "END: ld.shared.b32 %r1, [%r0];")
    last, r0 = len(f.instructions) - 1, register(f, "%r0")
    assert len(f.reaching.definitions(last, r0).instructions) == 1501
    assert r0 in f.liveness.before(1)
    assert f.addresses().accesses(last)[0].extent == range(6004)
    assert f.uniformity().reached(last)


def test_analyses_are_kept():
    f = facts("ret;")
    assert flow(f.function) is f
    assert f.addresses() is f.addresses() is not f.addresses((32,))


def test_what_cannot_be_analysed_is_located():
    with pytest.raises(PtxspliceError, match=r":7:1: this branch has no target"):
        _ = facts("bra %r0;").cfg
    with pytest.raises(Unsupported, match=r":8:1: frobnicate"):
        _ = facts("ret;", "frobnicate %r0;").liveness


def test_wgmma_in_flight_across_a_loop():
    f = facts("L:", wgmma(0, 1, 2), COMMIT, wgmma(1, 1, 3), COMMIT, wait(1), "@%p0 bra L;", wait(0))
    flying = [[i.index for i in f.in_flight.before(index)] for index in range(8)]
    assert flying == [[2], [0, 2], [0, 2], [0, 2], [0, 2], [2], [2], []]
    assert [i.index for i in f.in_flight.waits([f.instructions[0]])] == [4]
    assert [i.index for i in f.in_flight.waits([f.instructions[2]])] == [6]


def test_only_a_certain_commit_and_wait_end_a_wgmma():
    for tail in ([wait(0)], [f"@%p0 {COMMIT}", wait(0)], [COMMIT, f"@%p0 {wait(0)}"]):
        f = facts(wgmma(0, 1, 2), *tail, "ret;")
        assert f.in_flight.before(len(f.instructions) - 1) == f.instructions[:1]
