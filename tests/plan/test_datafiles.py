import json
import zipfile

import ml_dtypes
import numpy as np
import pytest

from ptxsplice.plan import Buffer, load_plan, save_plan
from ptxsplice.source import PtxspliceError
from tests.plan.kernels import write_scale

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(file, name="a", **keys):
    buffer = Buffer(name, file=file, **keys)
    return buffer.dtype, buffer.extents, buffer.contents().tobytes()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_its_array(save):
    save("one.npz", np.asfortranarray(VALUES), _evidence=np.zeros(1))
    save("two.npz", b=VALUES + 1, a=VALUES)
    wanted = "f32", (2, 3), VALUES.tobytes()
    assert loaded("one.npz") == loaded("two.npz") == loaded("two.npz", "x", key="a") == wanted
    with pytest.raises(PtxspliceError, match="none is named 'x'"):
        loaded("two.npz", "x")


def test_a_key_is_saved_with_its_plan(tmp_path):
    np.savez("two.npz", b=VALUES + 1, a=VALUES)
    path = write_scale(tmp_path)
    path.write_text(path.read_text() + '\n[buffers.more]\nfile = "two.npz"\nkey = "b"\n')
    save_plan(load_plan(path), "copy.toml")
    assert load_plan("copy.toml").buffers[-1].contents().tobytes() == (VALUES + 1).tobytes()


def test_safetensors(tmp_path):
    table = {"__metadata__": {}, "w": {"dtype": "BF16", "shape": [2], "data_offsets": [2, 6]}}
    head = json.dumps(table).encode()
    (tmp_path / "m.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + b"..abcd")
    assert loaded("m.safetensors") == ("bf16", (2,), b"abcd")


@pytest.mark.parametrize(
    ("name", "what"),
    [("a.pt", "PyTorch"), ("model.bin", "PyTorch"), ("a.dat", ".npy"), ("lfs.npy", "Git LFS")],
)
def test_a_container_is_not_taken_for_its_data(tmp_path, name, what):
    with zipfile.ZipFile("model.bin", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    with open("a.dat", "wb") as file:
        np.save(file, VALUES)
    (tmp_path / "a.pt").write_bytes(b"\x80\x02")
    (tmp_path / "lfs.npy").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(PtxspliceError, match=what):
        loaded(name)
    data = (tmp_path / name).read_bytes()
    assert loaded((tmp_path / name).rename("a.raw"))[2] == data


@pytest.mark.parametrize(
    ("held", "taken", "refused"),
    [
        (ml_dtypes.bfloat16, "bf16 u16 u8", "f16 f32"),
        (ml_dtypes.float8_e4m3fn, "e4m3 u8", "e5m2 f16"),
        (ml_dtypes.float8_e5m2, "e5m2", "e4m3"),
        (np.int64, "s64 u64 u8", "s32 u32 f64 f32"),
        (np.int32, "u32", "f32 s64"),
        (np.int16, "bf16", "f16"),
        (np.float32, "u32", "s32 f16"),
        (np.float64, "u64", "u32 f32"),
        (np.uint16, "bf16 f16 u32", ""),
    ],
)
def test_a_declared_type_may_not_change_the_numbers(held, taken, refused):
    np.save("a.npy", np.ones(8, held))
    for dtype in taken.split():
        assert loaded("a.npy", dtype=dtype)[2] == np.ones(8, held).tobytes()
    for dtype in refused.split():
        with pytest.raises(PtxspliceError, match="never converted"):
            loaded("a.npy", dtype=dtype)
