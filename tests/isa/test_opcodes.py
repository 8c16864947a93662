import pytest

from ptxsplice import ir, isa
from ptxsplice.ir.effects import effects
from ptxsplice.source import Unsupported
from tests.support import HEADER, shared

BULK = "mbarrier::complete_tx::bytes"


def effects_of(statement):
    text = f"""{HEADER}.func (.reg .b32 x) f(.reg .b32 y) {{ ret; }}
.entry k() {{
.reg .b32 a, b, c, d, e; .reg .b64 u, v; .reg .pred p, q; .reg .v2 .b32 w;
proto: .callprototype _ (.reg .b32 _);
{statement};
}}"""
    body = ir.parse(text).functions["k"].body
    found = effects(body.instructions[0], body)
    return [
        " ".join("CC" if register is body.carry else register.name for register in registers)
        for registers in (found.writes, found.reads)
    ]


@pytest.mark.parametrize(
    ("statement", "writes", "reads"),
    [
        ("@!p mad.lo.s32 a, b, 3, b", "a", "b b p"),
        ("st.global.v2.b32 [u+8], {a, b}", "", "u a b"),
        ("ld.global.v4.b32 {a, _, b, _}, [u]", "a b", "u"),
        ("ld.global.v2.b32 w, [u]", "w.x w.y", "u"),
        ("red.global.add.u32 [u], a", "", "u a"),
        ("atom.cas.b32 a, [u], b, c", "a", "u b c"),
        ("bar.sync a, b", "", "a b"),
        ("barrier.cta.red.popc.aligned.u32 a, b, !p", "a", "b p"),
        ("bar.warp.sync a", "", "a"),
        ("nanosleep.u32 a", "", "a"),
        ("stackrestore.u64 u", "", "u"),
        ("setp.lt.and.s32 p|q, a, b, !p", "p q", "a b p"),
        ("elect.sync _|p, a", "p", "a"),
        ("tex.2d.v4.f32.f32 {a, b, c, d}|p, [u, {e, a}]", "a b c d p", "u e a"),
        ("sust.b.2d.b32.trap [u, {a, b}], {c}", "", "u a b c"),
        ("vadd.s32.s32.s32 a.h0, b.b1, c, d", "a", "b c d"),
        ("add.cc.u32 a, b, c", "a CC", "b c"),
        ("madc.lo.cc.u32 a, b, c, d", "a CC", "b c d CC"),
        ("subc.u32 a, b, c", "a", "b c CC"),
        ("call (a), f, (b)", "a", "b"),
        ("call u, (b), proto", "", "u b"),
        ("mbarrier.init.shared.b64 [a], b", "", "a b"),
        ("mbarrier.arrive.expect_tx.shared.b64 u, [a], b", "u", "a b"),
        ("mbarrier.expect_tx.shared.b64 [a], b", "", "a b"),
        ("mbarrier.try_wait.shared.b64 p, [a], u", "p", "a u"),
        (
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {a, b}, u, v, p, 1, 1, 0, 0",
            "a b",
            "a b u v p",
        ),
        ("tcgen05.mma.cta_group::1.kind::f16 [a], u, v, b, p", "", "a u v b p"),
        ("tcgen05.dealloc.cta_group::1.sync.aligned.b32 a, b", "", "a b"),
        ("tcgen05.ld.red.sync.aligned.32x32b.x2.min.f32 {a, b}, c, [d]", "a b c", "d"),
        ("wmma.store.d.sync.aligned.row.m8n8k32.s32 [u], {a, b}, c", "", "u a b c"),
    ],
)
def test_registers_written_and_read(statement, writes, reads):
    assert effects_of(statement) == [writes, reads]


@pytest.mark.parametrize(
    ("opcode", "loads", "stores"),
    [
        ("ld.u32", "generic", ""),
        ("ld.v2.u32.param::entry", "param", ""),
        ("atom.shared::cluster.add.u32", "shared", "shared"),
        ("cvta.to.global.u64", "", ""),
        ("cp.async.cg.shared.global.L2::128B", "global", "shared"),
        (f"cp.async.bulk.tensor.2d.shared::cluster.global.{BULK}", "global", "shared"),
        ("cp.async.bulk.global.shared::cta.bulk_group", "shared", "global"),
        ("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32", "shared global", "global"),
        ("cp.async.bulk.prefetch.L2.global", "", ""),
        ("fence.proxy.async.shared::cta", "", ""),
        ("ldmatrix.sync.aligned.m8n8.x4.b16", "shared", ""),
    ],
)
def test_spaces_read_and_written(opcode, loads, stores):
    row = isa.decode(opcode)
    assert (row.loads, row.stores) == (tuple(loads.split()), tuple(stores.split()))


def test_purity_convergence_and_order():
    assert isa.decode("cvt.rn.f16.f32").pure
    for opcode in ("shfl.sync.up.b32", "bar.sync", "activemask.b32", "wgmma.fence"):
        assert isa.decode(opcode).convergent and not isa.decode(opcode).pure
    assert isa.decode("ld.volatile.u32").ordered and not isa.decode("ld.u32").ordered
    assert isa.decode("barrier.cluster.arrive").sync == "cluster"
    assert isa.decode("cp.async.bulk.wait_group.read").sync == "wait"


@pytest.mark.parametrize("opcode", ["fmma.f32", "wgmma.frob", "cp.sync"])
def test_an_unknown_opcode_parses_but_has_no_effects(opcode):
    with pytest.raises(Unsupported, match=f"<ptx>:8:1: {opcode} is no instruction"):
        effects_of(f"{opcode} a, b")


def test_every_opcode_of_the_shared_modules_is_known_and_allowed():
    for path in [*shared("syntax").glob("*.ptx"), *shared("cases").glob("*/kernel.ptx")]:
        module = ir.load(path)
        functions = [function for function in module.functions.values() if function.defined]
        for opcode in {i.opcode.text for f in functions for i in f.body.instructions}:
            needs = isa.requirement(opcode)
            assert isa.decode(opcode) and needs.allows(module.target), (path, opcode)
            assert needs.version <= module.version, (path, opcode)
