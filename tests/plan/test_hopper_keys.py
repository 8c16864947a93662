"""Tensor maps, clusters, cooperative launches, links, `allow`, pointer tables and variables."""

import pytest

from ptxsplice import ir
from ptxsplice.plan import Buffer, Launch, Plan, Resident, Struct, TensorMap, load_plan, save_plan
from ptxsplice.session import admit, run
from ptxsplice.source import PtxspliceError, Unsupported
from tests.plan.kernels import kernel, plan_of
from tests.support import cli

MAP = ".param .align 64 .b8 m[128]"
EVERY_KEY = """module = "kernel.ptx"
link = ["other.ptx"]
allow = [7, "L8", "kernel.cu:12"]

[buffers.a]
dtype = "f16"
shape = [4, 8, 64]

[buffers.table]
size = 256
pointers = { 0 = "a+16", 128 = "columns" }

[tensor_maps.tiles]
buffer = "a+256"
dtype = "float16"
dims = [64, 8]
box = [32, 4]
element_strides = [1, 2]
swizzle = 64
fill = "NaN"

[tensor_maps.columns]
buffer = "a"
dtype = "e4m3"
dims = [128, 8, 4]
strides = [128, 1024]
lower_corner = [-1]
channels = 16
pixels = 10

[variables]
total = { s32 = 5, output = true }
taps = { dtype = "f16", data = [1, 2, 3, 4], output = true }
seen = { output = true, dtype = "u8" }

[[launch]]
grid = [4]
block = [1]
cluster = [2]
cooperative = true
args = ["tiles"]
"""


def tiles(**changes):
    fields = {"buffer": "a", "dtype": "f16", "dims": [64, 8], "box": [32, 4]}
    return TensorMap("tiles", **fields | changes)


def with_map(tensor=None, args=("tiles",), params=MAP, buffers=()):
    memory = [Buffer("a", "f16", [8, 64]), *buffers]
    text = kernel(params=params, target="sm_90")
    return plan_of(text, memory, args, tensor_maps=[tensor or tiles()])


def launched(directives="", grid=4, block=32, shared=0, target="sm_90", **more):
    module = ir.parse(kernel(directives=directives, target=target))
    return Plan(module, [], [Launch("k", grid, block, shared=shared, **more)])


def test_every_key_is_read_and_written(tmp_path):
    before = ".global .s32 total; .const .align 2 .b8 taps[8]; .extern .global .u16 seen;\n"
    (tmp_path / "kernel.ptx").write_text(kernel(params=MAP, before=before, target="sm_90"))
    other = kernel(before=".visible .global .u16 seen = 258;\n").replace(" k(", " unused(")
    (tmp_path / "other.ptx").write_text(other)
    (tmp_path / "plan.toml").write_text(EVERY_KEY)
    first = load_plan(tmp_path)
    save_plan(first, tmp_path / "again" / "plan.toml")
    second = load_plan(tmp_path / "again")
    assert second.allow == (7, 8, "kernel.cu:12")
    assert [m.layout for m in second.tensor_maps] == [m.layout for m in first.tensor_maps]
    assert second.tensor_maps[0].layout.strides == (128,)
    assert (second.launches[0].cluster, second.launches[0].cooperative) == ((2, 1, 1), True)
    results = [run(first), run(second)]
    assert results[0].evidence.inputs == results[1].evidence.inputs
    for result in results:
        outputs = {name: result[name].tolist() for name in result}
        assert outputs == {"total": 5, "taps": [1, 2, 3, 4], "seen": [2, 1]}
    assert admit(second, "h100").admitted
    assert tmp_path / "other.ptx" in first.paths


def test_the_evidence_covers_the_new_keys():
    def table(target):
        return with_map(buffers=[Buffer("t", "u64", [2], pointers={8: target})])

    helper = ir.parse(kernel().replace(" k(", " other("))
    plans = [with_map(), with_map(tiles(swizzle=64)), with_map(tiles(dims=[64, 7]))]
    plans += [table("a"), table("a+16"), launched(), launched(cluster=2)]
    plans.append(Plan(launched().module, [], launched().launches, link=[helper]))
    assert len({run(plan).evidence.inputs for plan in plans}) == len(plans)
    stated = ".reqnctapercluster 2"
    assert run(launched(stated)).evidence.inputs == run(launched(stated, cluster=2)).evidence.inputs


def test_a_map_may_be_passed_as_itself():
    plan = plan_of(kernel(params=MAP), [Buffer("a", "f16", [8, 64])], [tiles()])
    assert run(plan).evidence.inputs == run(with_map()).evidence.inputs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dims": [64, 9]}, "spans 1,152 bytes from a, but a has only 1,024"),
        ({"dims": [2] * 6}, "one to five numbers"),
        ({"buffer": "a+8", "dims": [8, 2]}, "not aligned to 16"),
        ({"buffer": "tiles"}, "tiles is not a buffer"),
        ({"buffer": "b"}, "no buffer, resident or image is named 'b'"),
        ({"strides": [136]}, "multiples of 16"),
        ({"strides": [128, 128]}, "strides must be 1 number"),
        ({"box": [4, 4]}, "8 bytes, which is no multiple of 16"),
        ({"box": [32, 257]}, "at most 256"),
        ({"box": None}, "it has no `box`"),
        ({"swizzle": 32}, "64 bytes, more than its swizzle's 32"),
        ({"swizzle": 16}, "one of 0, 32, 64, 128"),
        ({"element_strides": [1, 9]}, "at most 8"),
        ({"dtype": "u16", "fill": "nan"}, "u16 has no NaN"),
        ({"interleave": 16}, "three to five numbers"),
        ({"pixels": 4}, "`pixels` is for im2col"),
        ({"box": None, "pixels": 4, "channels": 8}, "three to five numbers for im2col"),
    ],
)
def test_a_map_is_held_to_the_drivers_rules(changes, message):
    with pytest.raises(PtxspliceError, match=f"tensor map tiles: .*{message}"):
        with_map(tiles(**changes))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: with_map(args=["tiles+64"]), "takes no offset"),
        (lambda: with_map(args=[Struct(bytes(192), {32: "tiles"})]), "not aligned to 64"),
        (lambda: with_map(args=[Struct(bytes(128), {64: "tiles"})]), "128-byte tensor map"),
        (lambda: with_map(args=[Struct(bytes(256), {0: "tiles", 8: "a"})]), "the next pointer"),
        (lambda: Buffer("t", "u8", [12], pointers={8: "a"}), "past the buffer's 12 bytes"),
        (lambda: with_map(buffers=[Buffer("t", "u8", [8], pointers={0: "b"})]), "buffer t: no buf"),
        (lambda: with_map(buffers=[Buffer("tiles", "u8", [8])]), "duplicate name"),
        (lambda: plan_of(kernel(), allow=["kernel.cu"]), "must be a line"),
        (lambda: plan_of(kernel(), allow=[0]), "at least 1"),
        (lambda: run(plan_of(kernel(), variables={"v": {"output": True}})), "no .global or .const"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(PtxspliceError, match=message):
        make()


def test_a_map_in_a_resident_is_aligned_in_its_buffer():
    part = Resident("part", "u8", [256], offset=32, pointers={0: "tiles"})
    with pytest.raises(PtxspliceError, match="not aligned to 64"):
        with_map(buffers=[Buffer("t", "u8", [512], residents=[part])])


def test_a_map_for_a_pointer_says_how_to_pass_its_address():
    refusal = admit(with_map(params=".param .u64 m"), "h100").refusal
    assert refusal.demand == "parameters" and 'pointers = { 0 = "tiles" }' in refusal.hint


@pytest.mark.parametrize(
    ("plan", "card", "demand", "message"),
    [
        (launched(cluster=3), "h100", "grid", "no multiple of the cluster"),
        (launched(".reqnctapercluster 2", cluster=4), "h100", "grid", "requires [2, 1, 1]"),
        (launched(".explicitcluster"), "h100", "grid", "has no cluster"),
        (launched(".maxclusterrank 2", cluster=4), "h100", "grid", "allows 2"),
        (launched(grid=32, cluster=32), "h100", "grid", "allows 16"),
        (launched(grid=16, cluster=16), "rtx5090", "grid", "allows 8"),
        (launched(cluster=2, target="sm_80"), "a100", "target", "clusters need sm_90"),
        (launched(".maxnreg 32", 265, 1024, cooperative=True), "h100", "grid", "holds 264"),
        (launched("", 133, 32, 200_000, cooperative=True), "h100", "grid", "holds 132"),
    ],
)
def test_refusals(plan, card, demand, message):
    refusal = admit(plan, card).refusal
    assert refusal.demand == demand and message in refusal.message


def test_what_just_fits_is_admitted(tmp_path):
    cooperative = launched(".maxnreg 32", 264, 1024, cooperative=True)
    assert admit(cooperative, "h100") and admit(launched(grid=16, cluster=16), "h100")
    (tmp_path / "card.toml").write_text('arch = "sm_90"\nmemory = 1000000\nshared_memory = 49152')
    with pytest.raises(Unsupported, match="how many multiprocessors"):
        admit(cooperative, tmp_path / "card.toml")
    older = plan_of(kernel(params=MAP), [Buffer("a", "f16", [8, 64])], [tiles()])
    assert "tensor maps need sm_90" in admit(older, "a100").refusal.message


def test_an_allowed_line_follows_its_statement():
    body = "mov.u32 %r0, 1;\nmov.u32 %r1, 2;\nmov.u32 %r0, 1;"
    plan = plan_of(kernel(body), allow=[8, 9, "k.cu:8"])
    moved = plan.with_module(ir.parse(kernel("mov.u32 %r5, 0;\n\n" + body)))
    assert moved.allow == (10, 11, "k.cu:8")
    assert plan.with_module(ir.parse(kernel("mov.u32 %r5, 0;"))).allow == ("k.cu:8",)


def test_a_mangled_output_variable_is_compared(tmp_path):
    for value in 1, 2:
        text = kernel(f"st.global.u32 [_ZN1a1nE], {value};", before=".global .u32 _ZN1a1nE;\n")
        plan = plan_of(text, variables={"_ZN1a1nE": {"output": True}})
        assert run(plan, tmp_path / f"{value}.npz")["ZN1a1nE"] == value
    assert cli("compare", tmp_path / "1.npz", tmp_path / "2.npz").exit_code == 1


def test_the_layout_lists_maps_and_variables(tmp_path):
    text = kernel(params=MAP, before=".const .f32 gain;\n")
    more = {"tensor_maps": [tiles()], "variables": {"gain": {"f32": 2, "output": True}}}
    save_plan(plan_of(text, [Buffer("a", "f16", [8, 64])], ["tiles"], **more), tmp_path / "p.toml")
    rows = [line.split() for line in cli("plan", tmp_path / "p.toml").stdout.splitlines()[-2:]]
    assert [" ".join(row) for row in rows] == [
        "tiles a 1,024 f16[64, 8] tensor map",
        "gain gain 4 f32[] variable, input, output",
    ]
