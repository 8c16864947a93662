import importlib.util
from pathlib import Path

import numpy as np
import pytest

from ptxsplice.compare import compare
from ptxsplice.d4r.making import make_ptx
from ptxsplice.d4r.payloads import import_payload
from ptxsplice.oracle import record
from ptxsplice.recipe.splicing import splice
from ptxsplice.session import run
from tests.d4r import toy
from tests.d4r.toy import BLOCK, GRID, KERNEL, LINES
from tests.support import cli

RECIPE = """from ptxsplice.d4r.hook import d4r_recipe
from ptxsplice.recipe.model import Cut, Recipe
from ptxsplice.probes.window import Window

RECIPE = Recipe(module="../ptx", entry="toy", phases=2, dialect="zluda", cuts=[{cuts}],
                window={window})
recipe = d4r_recipe(RECIPE)
"""


def write(cuts='Cut("P2", outline=True)', window='Window(base=4096, layout="d4r")'):
    path = Path("rr/swin_toy_recipe.py")
    path.parent.mkdir(exist_ok=True)
    path.write_text(RECIPE.format(cuts=cuts, window=window))
    return path


def as_d4r_builds_it(path):
    """Load the file as make_ptx.py does, and follow the contract of `drop`."""
    found = importlib.util.spec_from_file_location(path.stem, path.absolute())
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    spec = module.recipe()
    assert spec.keys() == {"file", "drop", "insert_at", "insert"} and spec["file"] == "toy.ptx"
    kept = [text for i, text in enumerate(LINES[: spec["insert_at"]]) if i not in spec["drop"]]
    return "\n".join([*kept, spec["insert"], *LINES[spec["insert_at"] :]])


@pytest.mark.parametrize(
    "cuts", ['Cut("P2", extern="native")', 'Cut("P1", outline=True), Cut("P2", extern="native")']
)
def test_the_hook_gives_the_recipes_own_splice(cuts, monkeypatch):
    path = write(cuts)
    made = make_ptx(KERNEL, strict=True)
    monkeypatch.delenv("D4R_DLSS_PTX_DIR")
    assert as_d4r_builds_it(path) == made.text == splice(path).text


def test_make_ptx_takes_a_ptxsplice_recipe_without_the_hook():
    path = write()
    path.write_text(path.read_text().replace("recipe = d4r_recipe(RECIPE)", ""))
    made = make_ptx(KERNEL, strict=True)
    assert np.array_equal(run(toy.plan(made.text))["out"], run(toy.plan())["out"])


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("layout", "stage"), [("d4r", "w2"), ("ptxsplice", "all")])
def test_a_debug_build_and_its_import_give_the_oracle(monkeypatch, layout, stage, backend):
    path = write(window=f'Window(base=0, layout="{layout}")')
    monkeypatch.setenv("D4R_RRSWIN_DEBUG", stage)
    monkeypatch.setenv("D4R_RRSWIN_DEBUG_BASE", "4096")
    text = as_d4r_builds_it(path)
    assert make_ptx(KERNEL, strict=True).text == text
    arena = run(toy.plan(text), backend=backend)["arena"]
    assert not arena[:4096].any()
    arena.tofile("arena.bin")
    dump = import_payload("arena.bin", phases=stage, recipe=path, grid=GRID, block=BLOCK)
    assert compare(record(toy.plan(), backend=backend), dump, sites=list(dump)).equal


@pytest.mark.parametrize(
    ("window", "stage", "message"), [("None", "w1", "no window"), ("Window()", "w9", "P9")]
)
def test_errors_stop_their_script_with_a_message(monkeypatch, window, stage, message):
    monkeypatch.setenv("D4R_RRSWIN_DEBUG", stage)
    with pytest.raises(SystemExit, match=message):
        as_d4r_builds_it(write(window=window))
    result = cli("make-ptx", KERNEL, "out.ptx")
    assert result.exit_code == 2 and message in result.stderr
