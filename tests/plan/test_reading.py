"""Plans as people write them, and as ptxsplice does."""

import codecs
import contextlib
import random
import unicodedata
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ptxsplice import ir
from ptxsplice.plan import (
    Buffer,
    Image,
    ImageFormat,
    Launch,
    Plan,
    Resident,
    Scalar,
    Struct,
    load_plan,
    save_plan,
)
from ptxsplice.session import run
from ptxsplice.source import PtxspliceError
from tests.plan.kernels import SCALE, SCALE_PLAN, write_scale

STORED = Path(__file__).with_name("format_1")


def changed(old, new):
    assert old in SCALE_PLAN
    return SCALE_PLAN.replace(old, new)


ORDINARY = {
    "crlf": SCALE_PLAN.replace("\n", "\r\n"),
    "mark": codecs.BOM_UTF8 + SCALE_PLAN.encode(),
    "utf-16": SCALE_PLAN.replace("\n", "\r\n").encode("utf-16"),
    "latin-1": ("# café\n" + SCALE_PLAN).encode("latin-1"),
    "nuls": SCALE_PLAN.rstrip() + "\0\0",
    "type names": changed('"f32"', '"Float32"').replace("{ f32", "{ FP32"),
    "torch's name": changed('"f32"', '"torch.float32"'),
    "keys": changed("[[launch]]", "[[Launch]]")
    .replace("grid", "GRID")
    .replace("buffers", "Buffers"),
    "short": changed("[1, 1, 1]", "[1]").replace("[4, 1, 1]", "4").replace("[4]", "4"),
    "one launch": changed("[[launch]]", "[launch]").replace('entry = "k"', ""),
    "offsets": changed('"x", "y"', '"x + 0", "y+0x0"'),
    "names": changed('"x", "y"', '"X", "Y"'),
    "pasted": changed("shape = [4]", 'shape\xa0=\xa0["4"]'),
    "backslash": changed('"x.npy"', "'.\\x.npy'"),
    "size": changed("shape = [4]", "size = 16"),
    "data": changed('file = "x.npy"', 'dtype = "f32"\ndata = [2, 4, 6, 8]'),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_plans_give_the_same_result(tmp_path, name):
    plain = run(write_scale(tmp_path / "plain"))
    result = run(write_scale(tmp_path / "mes données", ORDINARY[name]))
    assert result["y"].tolist() == [1, 2, 3, 4]
    assert result.evidence.inputs == plain.evidence.inputs


def test_a_name_whose_accents_were_taken_apart(tmp_path):
    plan = write_scale(tmp_path, changed("x.npy", "entrée.npy"))
    (tmp_path / "x.npy").rename(tmp_path / unicodedata.normalize("NFD", "entrée.npy"))
    assert load_plan(plan).buffer("x").size == 16


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("module", "modul", "did you mean module?"),
        ("[[launch]]", "[[launches]]", "did you mean launch?"),
        ("dtype", "dytpe", "buffer y: unknown key 'dytpe'\nhint: did you mean dtype?"),
        ("grid", "gird", "launch 1: unknown key 'gird'\nhint: did you mean grid?"),
        ('"f32"', '"float"', "unknown type 'float'"),
        ('dtype = "f32"', "", "shape but no type"),
        ("shape = [4]", "", "has no size"),
        ("shape = [4]", "shape = [0]", "at least 1"),
        ("shape = [4]", "size = 0", "size is zero"),
        ("shape = [4]", "size = 15", "size = 15 is not"),
        ("shape = [4]", "shape = [4294967296, 4294967296]", "overflows 64 bits"),
        ("output = true", "output = 1", "true or false"),
        ("output = true", "output = True", "plan.toml:9:10"),
        ("output = true", "output = true\nOutput = true", "there twice"),
        ("[buffers.y]", "[buffers.x]", "duplicate name"),
        ("[buffers.y]", "[buffers._y]", "kept for evidence"),
        ("[1, 1, 1]", "[1, 1, 1, 1]", "one to three"),
        ("[1, 1, 1]", "[1.5]", "whole number"),
        ("[1, 1, 1]", "[" * 5000 + "]" * 5000, "too deeply nested"),
        ("block = [4, 1, 1]", "", "'block' is missing"),
        ('"x.npy"', '"absent.npy"', "relative to the plan"),
        ('"x.npy"', '"."', "not a plain file"),
        ('"x.npy"', '"data\\x.npy"', "single quotes"),
        ('"x.npy"', '"x.npy"\nshape = [5]', "holds 16 bytes, but f32[5] is 20"),
        ('"x.npy"', '"x.npy"\ndtype = "f16"', "holds f32, not f16"),
        ('"x", "y"', '"xx", "y"', "did you mean x?"),
        ('"x", "y"', '"x+17", "y"', "outside the 16 bytes"),
        ("{ f32 = 0.5 }", "0.5", "argument 3: an argument must be a name or a table"),
        ("f32 = 0.5", "u8 = 256", "from 0 to 255"),
        ("f32 = 0.5", "s32 = 0.5", "whole numbers"),
        ("f32 = 0.5", "f16 = 1e6", "too large for f16"),
        ("f32 = 0.5", 'f32 = "a"', "must be numbers"),
        ("f32 = 0.5", "f32 = 1, s32 = 1", "one type"),
        ("f32 = 0.5", 'f32 = 1, name = "x"', "duplicate name"),
        ("f32 = 0.5", 'size = 12, pointers = { 8 = "x" }', "past the struct's 12 bytes"),
        ("f32 = 0.5", 'size = 32, pointers = { 8 = "x", 12 = "y" }', "the next pointer"),
        ("f32 = 0.5", 'size = 8, pointer = { 0 = "x" }', "did you mean pointers?"),
        ("module", "format = 2\nnews = 1\nmodule", "upgrade ptxsplice"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(PtxspliceError) as caught:
        load_plan(write_scale(tmp_path, changed(old, new)))
    assert message in str(caught.value) and "plan.toml" in str(caught.value)
    assert caught.value.exit_code == 2


@pytest.mark.parametrize("limit", ["BUFFERS", "LAUNCHES", "BUFFER_BYTES", "PLAN_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setenv(f"PTXSPLICE_MAX_{limit}", "0")
    with pytest.raises(PtxspliceError, match=f"PTXSPLICE_MAX_{limit}"):
        run(write_scale(tmp_path))


def test_a_npy_file_is_its_elements_in_row_major_order(tmp_path):
    array = np.arange(6, dtype="<f4").reshape(2, 3)
    for saved in (np.asfortranarray(array), array.astype(">f4")):
        np.save(tmp_path / "a.npy", saved)
        buffer = Buffer("a", file=tmp_path / "a.npy")
        assert (buffer.dtype, buffer.shape) == ("f32", (2, 3))
        assert buffer.contents().tobytes() == array.tobytes()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_types_that_numpy_cannot_name(tmp_path, name):
    array = np.array([[1, -2]], getattr(ml_dtypes, name))
    np.save(tmp_path / "a.npy", array)
    buffer = Buffer("a", name, file=tmp_path / "a.npy")
    assert buffer.shape == (1, 2) and buffer.contents().tobytes() == array.tobytes()


def test_bad_npy_files(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.array([{}], object))
    with pytest.raises(PtxspliceError, match="pickled Python objects, which are never loaded"):
        Buffer("a", file=path)
    np.save(path, np.zeros(4))
    whole = path.read_bytes()
    for data, message in [(whole[:-1], "cut short"), (whole[:20], "not a .npy"), (b"", "not a")]:
        path.write_bytes(data)
        with pytest.raises(PtxspliceError, match=message):
            Buffer("a", file=path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": 3}, "1, 2 or 4"),
        ({"format": "unrom8"}, "did you mean unorm8"),
        ({"format": "u8", "filter": "linear"}, "cannot be filtered"),
        ({"address": "wrap"}, "normalized"),
    ],
)
def test_bad_images(settings, message):
    layout = {"kind": "texture", "width": 2, "height": 2, "channels": 1, "format": "f32"}
    with pytest.raises(PtxspliceError, match=message):
        Image("t", ImageFormat(**layout | settings))


def test_an_image_takes_its_layout_from_its_file(tmp_path):
    plan = write_scale(tmp_path, SCALE_PLAN + '[images.t]\nkind = "Texture"\nfile = "t.npy"\n')
    np.save(tmp_path / "t.npy", np.zeros((2, 3, 4), np.float16))
    assert load_plan(plan).images[0].layout == ImageFormat("texture", 3, 2, 4, "f16")


def test_a_saved_plan_reads_back_the_same(tmp_path):
    odd = '../"é\n[x]'
    resident = Resident("r", "f64", offset=8, data=0.1, output=True)
    struct = Struct(b"\1" * 300, {8: "r"})
    plan = Plan(
        ir.parse(SCALE.replace("factor)", "factor, .param .align 8 .b8 s[300])")),
        [
            Buffer(odd, "bf16", data=[[1, 2]], output=True),
            Buffer("b", "u8", 16, residents=[resident]),
        ],
        [Launch("k", 1, 1, [odd, "b+4", Scalar("f32", float("inf"), "gain"), struct], name="go")],
        images=[Image("t", ImageFormat("surface", 1, 1, 2, "u8"), data=[3, 4], output=True)],
        product="H100",
    )
    save_plan(plan, tmp_path / "out" / "plan.toml")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    before, after = run(plan), run(tmp_path / "out")
    assert after.evidence.inputs == before.evidence.inputs
    assert {n: a.tolist() for n, a in after.outputs.items()} == {
        odd: [[0x3F80, 0x4000]],
        "r": 0.1,
        "t": [[[3, 4]]],
    }
    assert load_plan(tmp_path / "out").product == "H100"


def test_a_stored_plan_of_format_1_still_runs():
    result = run(STORED)
    assert result["first"].tolist() == [1, 2, 3, 4] and result["picture"].shape == (1, 2, 4)
    # As release 0.1.0 hashed it; stored dumps are matched to their plans by this.
    assert (
        result.evidence.inputs == "c2e325b70eebed850c2470f4b89ce4c67666a883b1858577cfdd6dc3659fae81"
    )


def test_a_mangled_plan_raises_only_our_error(tmp_path):
    for file in STORED.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    lines = [line for line in (STORED / "plan.toml").read_text().splitlines() if line]
    junk = ["1", "-1", "1e400", "nan", '""', '"a"', '"\\u0000"', "true", "[]", "[[1], 2]", "{}"]
    junk += [
        "{ a = {} }",
        "[{ size = 8, pointers = 1 }]",
        "1979-05-27",
        str(2**70),
        "[{ u8 = [] }]",
    ]
    chance, refused = random.Random(0), 0
    for index, line in enumerate(lines):
        for value in chance.sample(junk, 8) if " = " in line else ():
            mangled = [*lines[:index], f"{line.split(' = ')[0]} = {value}", *lines[index + 1 :]]
            (tmp_path / "plan.toml").write_text("\n".join(mangled))
            refused += 1
            with contextlib.suppress(PtxspliceError):
                load_plan(tmp_path)
                refused -= 1
    assert refused > 200
