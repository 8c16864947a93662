import pytest

from ptxsplice import ir
from ptxsplice.ir.sourcelines import SourceRange, inlining, source_line, source_line_at
from tests.support import HEADER


def module(body, *files, name="<ptx>"):
    table = "".join(f'.file {number} "{file}"\n' for number, file in enumerate(files, 1))
    return ir.parse(f"{HEADER}.entry k() {{\n.reg .b32 %r;\n{body}\n}}\n{table}", name)


def places(found):
    return [list(map(str, inlining(each))) for each in found.entries[0].body.instructions]


def test_inlined_at_names_the_latest_such_loc():
    found = module(
        """mov.b32 %r, 0;
        .loc 1 30 5
        .loc 1 8 3, function_name $L__a, inlined_at 1 30 5
        .loc 2 4 9, function_name $L__a + 3, inlined_at 1 8 3
        mov.b32 %r, 1;
        .loc 1 40 5
        .loc 1 8 3, function_name $L__a, inlined_at 1 40 5
        .loc 2 4 9, function_name $L__a+3, inlined_at 1 8 3
        { mov.b32 %r, 2; }
        .loc 1 0 5
        // .loc 1 99 1
        ret;""",
        "k.cu",
        "sm_30_intrinsics.hpp",
    )
    inner = ["sm_30_intrinsics.hpp:4", "k.cu:8"]
    assert places(found) == [[], [*inner, "k.cu:30"], [*inner, "k.cu:40"], []]
    assert str(source_line(found.entries[0].body.instructions[1])) == "k.cu:8"
    assert str(source_line_at(found, 14)) == "k.cu:8"
    assert source_line_at(found, 1) is None


def test_triton_gives_its_calls_in_a_comment():
    found = module(
        ".loc 2 170 27 // standard.py:170:27 @[ standard.py:191:40 @[ my k.py:19:48 ] ]\nret;",
        "src/my k.py",
        "/env/site-packages/triton/language/standard.py",
    )
    assert len(places(found)[0]) == 3
    assert source_line(found.entries[0].body.instructions[0]).to_json() == {
        "file": "src/my k.py",
        "line": 19,
    }


def test_the_line_is_shown_if_its_file_lies_beside_the_module(tmp_path):
    found = module(".loc 1 2 1\nret;", r"/build/caf\303\251.py", name=str(tmp_path / "k.ptx"))
    line = source_line(found.entries[0].body.instructions[0])
    assert line.shown() == "/build/café.py:2"
    (tmp_path / "café.py").write_text("def k():\n    return\n")
    assert line.shown() == "/build/café.py:2: return"


@pytest.mark.parametrize(
    ("text", "covered"),
    [("k.py:7", True), ("a/k.py:1..9", True), ("b/k.py:7", False), ("my_k.py:7", False)],
)
def test_a_range_names_a_file_by_a_tail_of_its_path(text, covered):
    [instruction] = module(".loc 1 7 1\nret;", "/a/k.py").entries[0].body.instructions
    assert SourceRange.parse(text).covers(inlining(instruction)) == covered
    assert SourceRange.parse("P1..P3") is None


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("k.py:7-9", ("k.py", 7, 9)),
        ("k.py:7 .. 9", ("k.py", 7, 9)),
        ("k.py:7..k.py:9", ("k.py", 7, 9)),
        ("k.py:7:21", ("k.py", 7, 7)),
        (r"C:\1-2\k.cu:7", (r"C:\1-2\k.cu", 7, 7)),
    ],
)
def test_a_range_is_read_as_editors_and_compilers_write_it(text, wanted):
    assert SourceRange.parse(text) == wanted


@pytest.mark.parametrize(("file", "lines"), [("k.py", [9, 9, 9, 12]), ("k.cu", [10, 11, 11, 12])])
def test_lines_of_inline_assembly_are_no_lines_of_python(file, lines):
    found = module(
        """.loc 1 9 5
        // begin inline asm
        .loc 1 10 5
        mov.b32 %r, 0;
        .loc 1 11 5
        mov.b32 %r, 1;
        // end inline asm
        mov.b32 %r, 2;
        .loc 1 12 5
        ret;""",
        file,
    )
    assert places(found) == [[f"{file}:{line}"] for line in lines]
