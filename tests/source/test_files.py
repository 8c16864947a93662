import errno
import pickle

import pytest

from ptxsplice.source import Edit, PtxspliceError, Source, Span, limits
from ptxsplice.source.files import read_text, whole_file, write_text


@pytest.mark.parametrize(
    ("cause", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), PtxspliceError)],
)
def test_an_interrupted_write_leaves_the_old_file(cause, raised, tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(raised), whole_file(path) as file:
        file.write(b"half")
        raise cause
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_an_input_is_kept_under_any_name(tmp_path):
    (tmp_path / "in").write_text("input")
    (tmp_path / "link").symlink_to("in")
    with pytest.raises(PtxspliceError, match="never overwritten"):
        write_text(tmp_path / "link", "output", [tmp_path / "in"])
    assert read_text(tmp_path / "in") == "input"


def test_a_limit_names_its_variable(tmp_path, monkeypatch):
    (tmp_path / "big").write_text("12345")
    monkeypatch.setenv(limits.TEXT_BYTES.variable, "4")
    with pytest.raises(PtxspliceError, match="PTXSPLICE_MAX_TEXT_BYTES"):
        read_text(tmp_path / "big")


def test_edits():
    source = Source("abcdef")
    assert (
        source.patched([Edit(4, 5, ""), Edit(1, 3, "X"), Edit(1, 1, "2"), Edit(1, 1, "1")])
        == "a21Xdf"
    )
    with pytest.raises(PtxspliceError, match="overlap"):
        source.patched([Edit(0, 3, ""), Edit(2, 4, "")])


def test_lines_agree_with_and_without_the_index():
    source = Source("line\n" * 3000)
    offsets = [0, 4, 5, 2047, 2048, 14999]
    assert [source.line_of(offset) for offset in offsets] == [n // 5 + 1 for n in offsets]
    assert source.line_start(3) == 10
    assert [source.line_of(offset) for offset in offsets] == [n // 5 + 1 for n in offsets]


def test_an_error_prints_a_caret_also_from_another_process():
    error = PtxspliceError("bad", Span(Source("one\n\ttwo three", "f.ptx"), 9, 14), hint="mend it")
    expected = "f.ptx:2:6: bad\n 2 |  two three\n   |      ^^^^^\nhint: mend it"
    assert str(error) == str(pickle.loads(pickle.dumps(error))) == expected


def test_no_edit_is_lost_to_a_file_written_with_a_backup(tmp_path):
    path = tmp_path / "plan.toml"
    for edit in "mine", "mine", "mine again", "new":
        path.write_text(edit)
        write_text(path, "new", backup=True)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "plan.toml": "new",
        "plan.toml.bak": "mine",
        "plan.toml.bak1": "mine again",
    }
