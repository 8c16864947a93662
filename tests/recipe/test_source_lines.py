"""Regions, probes and rewrites by lines of source; and layers of release 0.1.0, whose phases held
two GEMMs. `oracle.npz` of the sample was recorded by that release."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import ptxsplice
from ptxsplice import Cut, PtxspliceError, Rewrite
from ptxsplice.recipe.anchors import open_kernel
from ptxsplice.recipe.loading import load_recipe
from tests.support import cli, shared

SAMPLE = Path(__file__).parent / "samples" / "two_products"
PLAN = SAMPLE / "plan.toml"


def changed(old, new):
    return ptxsplice.parse((SAMPLE / "kernel.ptx").read_text().replace(old, new))


def test_a_layer_of_the_first_release_keeps_its_phases():
    done = ptxsplice.verify(SAMPLE)
    assert done.passed and len(done.spliced.abis[0].region.instructions) == 2


@pytest.mark.parametrize(
    ("keys", "policy", "notes"),
    [
        ({"phases": 2}, "joined", False),
        ({"phases": 3}, "dataflow", False),
        ({"shapes": {"P1": (16, 16, 8)}}, "joined", False),
        ({"cuts": [Cut("P3", extern="f")]}, "dataflow", False),
        ({"cuts": [Cut("all", extern="f")]}, "dataflow", False),
        ({"cuts": [Cut("P1", extern="f")]}, "joined", True),
    ],
)
def test_without_a_dump_the_recipe_tells_its_grouping(keys, policy, notes, capsys):
    recipe = replace(load_recipe(SAMPLE), dump="none.npz", **keys)
    assert open_kernel(recipe)[0].policy == policy
    assert ("phases=3" in capsys.readouterr().err) == notes


@pytest.mark.nvrtc
def test_a_callees_header_tells_it_too(tmp_path, capsys):
    for policy in "dataflow", "joined":
        ptxsplice.scaffold(SAMPLE / "kernel.ptx", "P1", tmp_path / policy, policy=policy)
        recipe = replace(load_recipe(tmp_path / policy), phases=None, shapes={}, policy="dataflow")
        assert (open_kernel(recipe)[0].policy, capsys.readouterr().err) == (policy, "")


def test_a_dump_of_the_first_release_is_compared_and_replayed():
    old = SAMPLE / "oracle.npz"
    assert list(new := ptxsplice.record(PLAN)) == ["P1", "P2", "P3"]
    assert ptxsplice.compare_dumps(old, new).equal and ptxsplice.compare_dumps(new, old).equal
    faulty = ptxsplice.record(PLAN, module=changed("{%b1}", "{%b0}"), policy="dataflow")
    assert ptxsplice.compare_dumps(old, faulty).first.site == "P2"
    assert list(ptxsplice.record(PLAN, replay=old)) == ["P1", "P2"]


def test_a_region_of_source_lines(tmp_path):
    cuts = [Cut("kernel.py:5..6", outline=True)]
    done = ptxsplice.verify(replace(load_recipe(SAMPLE), cuts=cuts), fresh=True)
    names = [each.opcode.name for each in done.spliced.abis[0].region.instructions]
    assert done.passed and names == ["mma", "mul", "mul"]
    scattered = changed(".loc 1 8 4", ".loc 1 6 4")
    assert "line 7 lies in between" in ptxsplice.abi(scattered, "kernel.py:6").region.widened[0]


@pytest.mark.parametrize(
    ("region", "hint"), [("kernel.py:40", "the nearest is 8"), ("k.py:4", "files are kernel.py")]
)
def test_lines_that_have_no_code(region, hint):
    assert hint in cli("abi", SAMPLE / "kernel.ptx", "--region", region).stderr


def test_a_rewrite_keeps_to_its_lines():
    rewrite = Rewrite("mul.f16x2", count=1, region="kernel.py:8", snippet="add.f16x2 $0, $1, $2;")
    recipe = replace(load_recipe(SAMPLE), cuts=[], rewrites=[rewrite])
    assert ptxsplice.splice(recipe).text.count("mul.f16x2") == 2


def test_lines_of_source_are_probed_without_their_addresses(tmp_path):
    dump = ptxsplice.record(PLAN, tmp_path / "a.npz", at="kernel.py:3..8")
    held = {name: site.layout.registers for name, site in dump.sites.items()}
    assert held["kernel@3"] == ("%b0", "%b1") and held["kernel@8"] == ("%e0", "%e1")
    assert dump["kernel@6"].view("f2").tolist()[0][0][0][0] == [3.0] * 4
    faulty = ptxsplice.record(
        PLAN, module=changed("mul.f16x2 %h1", "add.f16x2 %h1"), at="kernel.py:3..8"
    )
    assert ptxsplice.compare_dumps(tmp_path / "a.npz", faulty).first.site == "kernel@6"
    assert list(ptxsplice.record(PLAN, phases="kernel.py:5..7")) == ["P2", "P3"]
    assert list(ptxsplice.record(PLAN, phases="kernel.py:6")) == ["kernel@6"]
    assert ptxsplice.record(PLAN, at="kernel.py:6:%h1")["L30"].shape[-1] == 1
    with pytest.raises(PtxspliceError) as refused:
        ptxsplice.record(PLAN, module=changed(".loc", "//"), at="kernel.py:6")
    assert "no line information" in refused.value.hint


def test_a_phase_shows_its_line(tmp_path):
    shutil.copy(SAMPLE / "kernel.ptx", tmp_path)
    (tmp_path / "kernel.py").write_text("\n\n\n    g = dot(x, gate)\n")
    said = cli("phases", tmp_path / "kernel.ptx", "--phases", "kernel.py:4").stdout
    assert "source  kernel.py:4: g = dot(x, gate)" in said and "P2:" not in said


def test_each_of_two_wgmma_products_is_probed_and_cut():
    case = shared("hopper", "shared_operand")
    cuts = [Cut("P2", outline=True)]
    recipe = ptxsplice.Recipe(module=case / "kernel.ptx", plan=case / "plan.toml", cuts=cuts)
    done = ptxsplice.verify(recipe, fresh=True)
    assert done.passed and done.checked == ["P1", "P2"]


def test_a_difference_and_a_fault_show_their_lines(tmp_path):
    layer = shutil.copytree(SAMPLE, tmp_path / "layer")
    (layer / "kernel.py").write_text("\n" * 4 + "u = dot(x, <up>)\n\n\nstore(y)\n")
    ptxsplice.record(layer / "plan.toml", tmp_path / "a.npz")
    ptxsplice.record(PLAN, tmp_path / "b.npz", module=changed("{%b1}", "{%b0}"))
    dumps = tmp_path / "a.npz", tmp_path / "b.npz"
    assert (
        "  kernel.py:5: u = dot(x, <up>)\n"
        in cli("compare", *dumps, "--html", layer / "r.html").stdout
    )
    assert "dot(x, &lt;up&gt;)" in (layer / "r.html").read_text()
    (layer / "kernel.ptx").write_text(changed("[%y]", "[%y+4096]").text)
    assert "is kernel.py:8: store(y)" in cli("run", layer / "plan.toml", "-o", dumps[0]).stderr
