import contextlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptxsplice.compare import compare
from ptxsplice.dump import Dump, Layout, Site, Tile, load, names
from ptxsplice.source import PtxspliceError, Unsupported
from tests.compare.planting import dump, passes, product

STORED = Path(__file__).parent / "version1.npz"


def rewritten(tmp_path, change):
    arrays = dict(np.load(STORED))
    header = json.loads(arrays["_dump"].tobytes())
    change(arrays, header)
    arrays["_dump"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "changed.npz", **arrays)
    return tmp_path / "changed.npz"


def test_a_saved_dump_reads_back_and_needs_only_numpy(tmp_path):
    original = dump(passes(), model="sm_90")
    original.outputs["c"] = Site(np.arange(4, dtype=np.uint16), Layout(("bf16",)))
    original.save(tmp_path / "d.npz")
    plain, again = np.load(tmp_path / "d.npz"), load(tmp_path / "d.npz")
    assert [key for key in plain if not key.startswith("_")] == ["P1"]
    assert all(plain[key].dtype != object for key in plain)
    assert compare(original, again).equal
    assert again.sites["P1"].layout == original.sites["P1"].layout
    assert (again.model, again.blocks) == ("sm_90", (0, 1, 2, 3, 4, 5))
    assert again.outputs["c"].layout.type == "bf16"


def test_a_dump_of_the_first_release_still_opens():
    stored = Dump.load(STORED)
    expected = np.arange(2 * 32 * 32).reshape(1, 1, 2, 32, 32)
    assert np.array_equal(stored.matrices("P1"), expected)
    assert stored.model == "sm_90"


def test_a_newer_dump_is_refused(tmp_path):
    with pytest.raises(Unsupported, match="version 2"):
        load(rewritten(tmp_path, lambda _, header: header.update(version=2)))
    np.savez(tmp_path / "result.npz", c=[1], _evidence=json.dumps({"version": 3}))
    with pytest.raises(Unsupported, match="version 3"):
        load(tmp_path / "result.npz")


@pytest.mark.parametrize(
    "change",
    [
        lambda arrays, _: arrays.update(P1=arrays["P1"][..., :4]),
        lambda arrays, _: arrays.update(P1=arrays["P1"][:, :, :1]),
        lambda arrays, _: arrays.update(P1=arrays["P1"].ravel()),
        lambda _, header: header["sites"]["P1"].update(types=["f33"]),
        lambda _, header: header["sites"]["P1"]["tiles"][0].__setitem__(1, 10**9),
        lambda _, header: header.pop("sites"),
    ],
)
def test_arrays_that_disagree_with_their_description_are_refused(tmp_path, change):
    with pytest.raises(PtxspliceError, match="not a readable"):
        load(rewritten(tmp_path, change))


def test_pickles_and_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "pickle.npz", P1=np.array([{}], object))
    with pytest.raises(PtxspliceError, match="pickled"):
        load(tmp_path / "pickle.npz")
    (tmp_path / "text.npz").write_text("hello")
    for name in "text.npz", "absent.npz", ".":
        with pytest.raises(PtxspliceError):
            load(tmp_path / name)


def test_a_header_cannot_claim_more_than_the_file_holds(tmp_path):
    stream = io.BytesIO()
    header = {"descr": "<u4", "fortran_order": False, "shape": (1 << 40,)}
    np.lib.format.write_array_header_1_0(stream, header)
    with zipfile.ZipFile(tmp_path / "short.npz", "w") as archive:
        archive.writestr("c.npy", stream.getvalue())
    with pytest.raises(PtxspliceError, match="shorter"):
        load(tmp_path / "short.npz")


@given(st.integers(0, STORED.stat().st_size - 1), st.integers(1, 255))
def test_a_damaged_file_gives_only_our_error(tmp_path, offset, flip):
    data = bytearray(STORED.read_bytes())
    data[offset] ^= flip
    (tmp_path / "damaged.npz").write_bytes(data)
    try:
        found = load(tmp_path / "damaged.npz")
    except PtxspliceError:
        return
    assert all(np.array_equal(found[name], load(STORED)["P1"]) for name in found)


def test_no_flipped_bit_of_the_directory_changes_what_is_read(tmp_path):
    sound, path = STORED.read_bytes(), tmp_path / "damaged.npz"
    expected = load(STORED)
    for bit in range(8 * sound.index(b"PK\x01\x02"), 8 * len(sound)):
        data = bytearray(sound)
        data[bit // 8] ^= 1 << bit % 8
        path.write_bytes(data)
        with contextlib.suppress(PtxspliceError):
            found = load(path)
            assert found.evidence == expected.evidence
            for field in "data", "written", "order":
                assert np.array_equal(*(getattr(d.sites["P1"], field) for d in (found, expected)))


def test_a_shape_that_was_made_smaller_does_not_skip_the_checksum(tmp_path):
    np.savez(tmp_path / "c.npz", c=np.arange(90000))
    data = (tmp_path / "c.npz").read_bytes()
    (tmp_path / "c.npz").write_bytes(data.replace(b"(90000,)", b"(10000,)"))
    with pytest.raises(PtxspliceError, match="longer"):
        load(tmp_path / "c.npz")


def test_a_dump_without_its_description_is_refused(tmp_path):
    np.savez(tmp_path / "d.npz", **{k: v for k, v in np.load(STORED).items() if k != "_dump"})
    with pytest.raises(PtxspliceError, match="description"):
        load(tmp_path / "d.npz")


def test_a_dump_that_lost_a_site_equals_nothing(tmp_path):
    path = rewritten(tmp_path, lambda _, header: header["sites"].update(P2=header["sites"]["P1"]))
    assert (compare(path, path).equal, compare(path, path).first.site) == (False, "P2")
    assert compare(path, path, sites="P1")


def test_matrices_hold_nan_where_nothing_was_written():
    original = dump(product())
    original.sites["P1"].written[2, 1] = False
    expected = product().astype(np.float32)
    expected[2, 1] = np.nan
    assert np.array_equal(original.matrices("P1"), expected, equal_nan=True)


def test_a_warpgroup_holds_one_matrix():
    layout = Layout.of_tiles("d", [Tile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16", 0, 0)])
    words = np.broadcast_to(np.arange(8, dtype="f4")[:, None, None, None], (1, 8, 1, 32, 4))
    decoded = Dump({"P1": Site(words.view(np.uint32), layout)}).matrices("P1")
    assert decoded.shape == (1, 2, 1, 64, 8)
    assert decoded[0, :, 0, ::16, 0].tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_bare_words_are_no_matrix():
    with pytest.raises(Unsupported, match="matrix"):
        Dump({"P1": Site(dump(product())["P1"])}).matrices("P1")


def test_selecting_names():
    known = ["P1.A", "P1", "P2.A", "P2", "P3", "L7"]
    assert names.select(known, "p1..P2") == ["P1.A", "P1", "P2.A", "P2"]
    assert names.select(known, "L7, P2.A") == ["P2.A", "L7"]
    for wrong in "P9", "P3..P1", "", "P1..P9":
        with pytest.raises(PtxspliceError):
            names.select(known, wrong)
