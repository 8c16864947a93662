"""`scaffold`: a new layer, and the headers of one that exists."""

import re
import shutil

import pytest

from ptxsplice.plan import load_plan
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.recipe.splicing import splice
from ptxsplice.recipe.verifying import verify
from tests.recipe.support import copy_layer, edit
from tests.support import ROOT, cli

FLASH = ROOT / "layers/flash_attention"


def scaffold(folder, *options):
    return cli("scaffold", FLASH / "kernel.ptx", "-o", folder, *options)


@pytest.mark.nvrtc
def test_a_new_layer_compiles_and_fails_at_its_first_phase(tmp_path):
    options = ["--plan", FLASH / "plan.toml", "--withhold", "P1_b", "--returns", "local"]
    assert scaffold(tmp_path, "--region", "P1..P2", *options).exit_code == 0
    recipe = load_recipe(tmp_path)
    assert (recipe.phases, recipe.mma) == (2, 16)
    assert recipe.shapes == {"P1": (16, 32, 32), "P2": (16, 32, 32)}
    assert (recipe.cuts[0].withhold, recipe.cuts[0].returns) == (["P1_b"], "local")
    verification = verify(tmp_path, fresh=True)
    assert verification.checked == ["P1", "P2"]
    assert verification.comparison.first.site == "P1"


def test_hip_gives_a_declared_callee_in_the_zluda_dialect(tmp_path):
    assert scaffold(tmp_path, "--region", "P2", "--language", "hip", "--name", "mix").exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mix.h", "mix.hip", "recipe.py"]
    assert (load_recipe(tmp_path).dialect, splice(tmp_path).declared) == ("zluda", ("mix",))
    written = (tmp_path / "mix.h").read_text()
    assert cli("scaffold", tmp_path).exit_code == 0
    assert (tmp_path / "mix.h").read_text() == written


def test_odd_paths_stay_text_in_the_recipe(tmp_path):
    module = shutil.copy(FLASH / "kernel.ptx", tmp_path / 'it\'s "a" kérnel\\n.ptx')
    assert cli("scaffold", module, "--region", "P1", "-o", tmp_path / "port").exit_code == 0
    recipe = load_recipe(tmp_path / "port")
    assert recipe.resolve(recipe.module).samefile(module)


def test_nothing_of_the_users_is_overwritten(tmp_path):
    (tmp_path / "port_p1.cu").write_text("mine")
    assert "never overwrites" in scaffold(tmp_path, "--region", "P1").stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    layer = copy_layer("gemm_f16", tmp_path / "layer")
    (layer / "product.h").write_text("mine")
    assert "not overwritten" in cli("scaffold", layer).stderr
    assert (layer / "product.h").read_text() == "mine"


@pytest.mark.nvrtc
def test_a_cut_added_to_a_recipe_gets_its_files(tmp_path):
    copy_layer("gemm_f16", tmp_path)
    source = (tmp_path / "product.cu").read_text()
    edit(tmp_path / "recipe.py", "cuts=[", 'cuts=[Cut("E1", callee="stores.cu"), ')
    edit(tmp_path / "recipe.py", 'Cut("P1", callee="product.cu")', "")
    assert cli("scaffold", tmp_path, "--compile").exit_code == 0
    assert {"stores.h", "stores.cu", "stores.cu.ptx"} <= {path.name for path in tmp_path.iterdir()}
    assert (tmp_path / "product.cu").read_text() == source


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--region", "L171..L204"], "name it by phases"),
        (["--region", "P9"], "no phase P9"),
        (["--region", "P1", "--name", "../up"], "cannot name"),
        (["--region", "P1", "--name", "float"], "cannot name"),
        (["--region", "P1", "--plan", "absent.toml"], "there is no absent.toml"),
        ([], "--region"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, cause):
    result = scaffold(tmp_path, *options)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.nvrtc
@pytest.mark.parametrize("name", ["exp", "norm", "float2", "u32", "WARP_SZ", "add", "call"])
def test_any_name_gives_a_layer_that_splices(tmp_path, name):
    assert scaffold(tmp_path, "--region", "P1", "--name", name).exit_code == 0
    (cut,) = load_recipe(tmp_path).cuts
    assert cut.callee == f"{name}.cu"
    assert splice(tmp_path).module.functions[cut.function_name].defined


def test_the_plans_block_sizes_the_results_in_shared_memory(tmp_path):
    module = tmp_path / "free.ptx"
    module.write_text(re.sub(r"\.maxntid.*", "", (FLASH / "kernel.ptx").read_text()))
    options = [module, "--region", "P1", "--returns", "shared", "--plan", FLASH / "plan.toml"]
    assert cli("scaffold", *options, "-o", tmp_path / "port").exit_code == 0
    assert load_recipe(tmp_path / "port").block == load_plan(FLASH / "plan.toml").launches[0].block
    refused = cli("scaffold", *options, "--block", "32", "-o", tmp_path / "other")
    assert (refused.exit_code, "not only (32,)" in refused.stderr) == (2, True)
