"""Starting plans."""

import pytest

from ptxsplice.plan import Pointer, Scalar, load_plan
from ptxsplice.session import admit, run
from ptxsplice.session.starter import starter_plan
from tests.plan.kernels import SCALE, kernel
from tests.support import ROOT, cli, shared, shared_names


def started(folder, text):
    (folder / "my é.ptx").write_text(text)
    assert cli("plan", folder / "my é.ptx", "-o", folder / "plans" / "p.toml").exit_code == 0
    return load_plan(folder / "plans" / "p.toml")


def test_it_runs_as_it_is(tmp_path):
    plan = started(tmp_path, SCALE)
    assert plan.launches[0].args == (Pointer("x"), Pointer("y"), Scalar("f32", 0.0))
    assert list(run(plan).outputs) == ["y"]
    assert 'args = [\n  "x",' in cli("plan", tmp_path / "my é.ptx").stdout


def test_structs_images_directives_and_shared_memory(tmp_path):
    text = kernel(
        """ld.param.u64 %rd0, [s+8]; ld.param.u64 %rd1, [s+16]; ld.param.u64 %rd2, [s+24];
        ld.param.u64 %rd3, [n]; cvt.u32.u64 %r0, %rd3; st.shared.u32 [pool], %r0;
        tex.2d.v4.f32.s32 {%f0, %f1, %f2, %f3}, [%rd1, {0, 0}];
        sust.b.2d.b32.trap [%rd2, {0, 0}], {%r0}; st.global.f32 [%rd0], %f0;""",
        ".param .align 8 .b8 s[40], .param .u64 n",
        before=".extern .shared .align 16 .b8 pool[];\n",
        directives=".reqntid 32, 2",
    )
    plan = started(tmp_path, text)
    (launch,) = plan.launches
    assert {at: to.name for at, to in launch.args[0].pointers.items()} == {
        8: "s_at_8",
        16: "s_at_16",
        24: "s_at_24",
    }
    assert [image.layout.kind for image in plan.images] == ["texture", "surface"]
    assert [memory.name for memory in plan.outputs] == ["s_at_8", "s_at_24"]
    assert (launch.args[1], launch.block, launch.shared) == (Scalar("u64", 0), (32, 2, 1), 49152)


def test_a_function_is_no_kernel(tmp_path):
    (tmp_path / "k.ptx").write_text(kernel(before=".func helper() { ret; }\n"))
    done = cli("plan", tmp_path / "k.ptx", "--entry", "helper")
    assert done.exit_code == 2 and "cannot be launched" in done.stderr


def assert_finds_the_pointers(folder, scratch):
    real = load_plan(folder)
    starter_plan(real.module, real.launches[0].entry, scratch / "p.toml")
    guessed = load_plan(scratch / "p.toml")
    assert admit(guessed, "h100").admitted
    for mine, theirs in zip(guessed.launches[0].args, real.launches[0].args, strict=True):
        if not isinstance(theirs, Scalar):
            assert type(mine) is type(theirs)
            found, given = (set(getattr(each, "pointers", ())) for each in (mine, theirs))
            assert len(given - found) <= 1  # the Swin stand-in never reads its arena
    assert guessed.outputs


def test_on_a_layer(tmp_path):
    assert_finds_the_pointers(ROOT / "layers" / "coordinate_regression", tmp_path)


@pytest.mark.parametrize("case", shared_names("cases"))
def test_on_compilers_kernels(tmp_path, case):
    assert_finds_the_pointers(shared("cases", case), tmp_path)


def test_maps_tables_variables_links_and_launch_attributes(tmp_path):
    text = kernel(
        """mov.u64 %rd0, tiles; cvta.param.u64 %rd0, %rd0; ld.param.u64 %rd1, [maps];
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%rd0, {0, 0}], [tile];
        cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes
            [tile], [%rd1+128, {0, 0, 0}], [tile], {0};
        ld.param.u64 %rd2, [table]; ld.global.v2.u64 {%rd3, %rd4}, [%rd2+16];
        ld.global.u32 %r0, [%rd3+4]; ld.const.u32 %r1, [gain]; st.global.u32 [%rd4], %r0;
        mov.u32 %r2, %envreg1; st.global.u32 [total], %r1; call helper;""",
        ".param .align 64 .b8 tiles[128], .param .u64 maps, .param .u64 table",
        before=".shared .align 128 .b8 tile[8192]; .const .u32 gain; .global .u32 total;\n"
        ".extern .func helper();\n",
        directives=".reqnctapercluster 2",
        target="sm_90",
    )
    head = text.partition(".shared")[0]
    (tmp_path / "a.ptx").write_text(head + ".func helper() { ret; }\n")
    (tmp_path / "b.ptx").write_text(head + ".visible .func helper() { ret; }\n")
    plan = started(tmp_path, text)
    (launch,) = plan.launches
    assert [path.name for path in plan.link] == ["b.ptx"]
    assert (launch.cluster, launch.cooperative, launch.args[0]) == (
        (2, 1, 1),
        True,
        Pointer("tiles"),
    )
    kinds = {each.name: (len(each.dims), each.layout.is_im2col) for each in plan.tensor_maps}
    assert kinds == {"tiles": (2, False), "maps_item_128": (3, True)}
    assert [list(plan.buffer(name).pointers) for name in ("maps", "table")] == [[128], [16, 24]]
    assert [memory.name for memory in plan.outputs] == ["tiles_data", "table_item_24", "total"]
    assert list(plan.variables) == ["gain"] and admit(plan, "h100").admitted
