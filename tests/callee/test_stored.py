"""Compiled callees: used while nothing that they were made from has changed, and never after."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.callee import build, names
from ptxsplice.callee.header import header
from ptxsplice.recipe.loading import load_recipe
from ptxsplice.recipe.splicing import splice
from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.toolchain import nvrtc
from tests.callee.kernels import MIDDLE, MIXED, interface, outcome, spliced
from tests.support import ROOT

RELEASED = ROOT / "tests/callee/released"  # written by version 0.1.0
DOUBLING = MIDDLE.replace("2 * in.in3", "TWO * in.in3")
OTHER_CONSTANTS = [
    MIXED.replace("mov.u32 %r7, 40", "mov.u32 %r7, 41"),
    MIXED.replace("%r1, 3, %r5", "%r1, 4, %r5"),
    MIXED.replace("setp.lt.u32 %p3", "setp.le.u32 %p3"),
]


def without_nvrtc(monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: None)


def stored(folder, source):
    (folder / "middle.cu").write_text(source)
    return build.store_callee(folder / "middle.cu", "sm_80", [build.Generated(interface())])


def is_right(path, text=MIXED):
    return np.array_equal(outcome(spliced(interface(text), path)), outcome(ir.parse(MIXED)))


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "include",
    [
        "#include <two.h>",
        '#include "sub/outer.h"',
        '#include "../two.h"',
        '#define NAME "two.h"\n#include NAME',
        "#define QUOTED(x) #x\n#include QUOTED(two.h)",
        '/* a */ # /* b */ inc\\\nlude "two.h"',
    ],
)
def test_stored_ptx_depends_on_a_file_however_it_is_included(tmp_path, monkeypatch, include):
    (tmp_path / "old/layer/sub").mkdir(parents=True)
    (tmp_path / "old/layer/sub/outer.h").write_text('#include "two.h"\n')
    two = "two.h" if ".." in include else "layer/two.h"
    (tmp_path / "old" / two).write_text("#define TWO 2\n")
    stored(tmp_path / "old/layer", f"{include}\n{DOUBLING}")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    with monkeypatch.context() as patch:
        without_nvrtc(patch)
        assert is_right(moved / "layer/middle.cu")
        (moved / two).write_text("#define TWO 3\n")
        with pytest.raises(Unsupported, match="not built from today's"):
            is_right(moved / "layer/middle.cu")
    assert not is_right(moved / "layer/middle.cu")


@pytest.mark.nvrtc
@pytest.mark.parametrize("appearing", ["tuning.h", "sub/two.h"])
def test_a_file_that_appears_later_counts_too(tmp_path, appearing):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/outer.h").write_text('#include "two.h"\n')
    (tmp_path / "two.h").write_text("#define TWO 2\n")
    choice = '#if __has_include("tuning.h")\n#define TWO 3\n#else\n#include "sub/outer.h"\n#endif\n'
    stored(tmp_path, choice + DOUBLING)
    (tmp_path / appearing).write_text("#define TWO 3\n")
    assert not is_right(tmp_path / "middle.cu")


@pytest.mark.nvrtc
def test_stored_ptx_that_was_edited_does_not_stand_for_its_source(tmp_path):
    path = stored(tmp_path, MIDDLE)
    path.write_text(path.read_text().replace("neg.f64", "abs.f64"))
    assert not is_right(path)
    assert is_right(tmp_path / "middle.cu")


@pytest.mark.nvrtc
def test_a_callee_compiled_with_other_constants_is_refused(tmp_path, monkeypatch):
    path = stored(tmp_path, MIDDLE)
    without_nvrtc(monkeypatch)
    for text in OTHER_CONSTANTS:
        with pytest.raises(PtxspliceError, match="constants have changed"):
            spliced(interface(text), path)
        with pytest.raises(Unsupported, match="not built from today's"):
            spliced(interface(text), tmp_path / "middle.cu")
    renumbered = MIXED.replace("%r7", "%r8").replace("%r6", "%r4")
    assert is_right(path, renumbered) and is_right(tmp_path / "middle.cu", renumbered)


def test_callees_that_the_first_release_compiled_need_no_compiler(monkeypatch):
    without_nvrtc(monkeypatch)
    assert is_right(RELEASED / "middle.cu") and is_right(RELEASED / "middle.cu.ptx")
    recipe = load_recipe("flash_attention")
    cuts = [replace(cut, callee=RELEASED / "products.cu") for cut in recipe.cuts]
    assert splice(replace(recipe, cuts=cuts)).module.functions["mix"].defined


def test_those_of_the_first_release_are_not_trusted_beyond_their_stamp(tmp_path, monkeypatch):
    without_nvrtc(monkeypatch)
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    with pytest.raises(PtxspliceError, match="constants have changed"):
        spliced(interface(OTHER_CONSTANTS[0]), tmp_path / "middle.cu.ptx")
    with pytest.raises(Unsupported, match="not built from today's"):
        is_right(tmp_path / "angled.cu")
    (tmp_path / "two.h").write_text("#define TWO 3\n")
    with pytest.raises(Unsupported, match="not built from today's"):
        is_right(tmp_path / "middle.cu")


@pytest.mark.nvrtc
def test_a_name_that_cuda_declares_is_refused_only_where_the_header_is_used(tmp_path):
    abi = interface(name="exp")
    with pytest.raises(PtxspliceError, match='name="port_exp"'):
        header(abi)
    with pytest.raises(PtxspliceError, match='name="port_exp"'):
        spliced(abi, tmp_path / "exp.cu", MIDDLE.replace("middle", "exp"))
    (tmp_path / "middle.h").write_text(header(interface()))
    assert "exp" in spliced(abi, tmp_path / "exp.cu", MIDDLE).functions
    assert not names.is_taken("gelu")


@pytest.mark.nvrtc
def test_a_callee_may_use_cooperative_groups_and_the_standard_library(tmp_path):
    source = "#include <cooperative_groups.h>\n#include <cuda/std/array>\n" + MIDDLE.replace(
        "2 * in.in3",
        "cuda::std::array<float, 2>{1, 2}[cooperative_groups::this_thread_block().size() / 64]"
        " * in.in3",
    )
    (tmp_path / "middle.cu").write_text(source)
    assert is_right(tmp_path / "middle.cu")


@pytest.mark.nvrtc
def test_an_unchanged_callee_is_compiled_once(tmp_path, monkeypatch):
    compiled, compile_ptx = [], nvrtc.compile_ptx
    monkeypatch.setattr(nvrtc, "compile_ptx", lambda *a: compiled.append(a) or compile_ptx(*a))
    path = tmp_path / "middle.cu"
    path.write_text("#include <two.h>\n" + DOUBLING)
    for two, compilations in ((2, 1), (2, 1), (3, 2), (2, 3)):
        (tmp_path / "two.h").write_text(f"#define TWO {two}\n")
        assert (is_right(path), len(compiled)) == (two == 2, compilations)


@pytest.mark.nvrtc
def test_a_macro_may_name_another_file_later(tmp_path, monkeypatch):
    for value in 2, 3:
        (tmp_path / f"{value}.h").write_text(f"#define TWO {value}\n")
    (tmp_path / "two.h").symlink_to("2.h")
    choice = "#if __has_include(Q(new.h))\n#include Q(new.h)\n#else\n#include Q(two.h)\n#endif\n"
    stored(tmp_path, f"#define Q(x) #x\n{choice}{DOUBLING}")
    assert is_right(tmp_path / "middle.cu")
    (tmp_path / "new.h").symlink_to("3.h")
    assert not is_right(tmp_path / "middle.cu")
    (tmp_path / "new.h").rename(tmp_path / "two.h")
    without_nvrtc(monkeypatch)
    with pytest.raises(Unsupported, match="not built from today's"):
        is_right(tmp_path / "middle.cu")
