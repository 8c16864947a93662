import codecs
import json

import pytest

from ptxsplice import ir
from ptxsplice.ir import modules
from ptxsplice.ir.checking import check, fmt
from ptxsplice.ir.model import Address, Immediate, Relocation, Symbol, Vector
from ptxsplice.ir.printer import show
from ptxsplice.ir.sourcelines import source_line
from ptxsplice.source import Edit, PtxspliceError
from tests.support import HEADER, ROOT, cli, shared

LANGUAGE = ROOT / "tests" / "filetests" / "language.ptx"
MMA = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d, d}, {d}, {d}, {d, d};"


def instructions(body):
    return ir.parse(f"{HEADER}.entry k() {{ {body} }}").entries[0].body.instructions


def test_a_name_is_not_an_identity():
    first, inner, shadowed, beside, after = instructions("""
        .reg .b32 %r<4>;
        mov.u32 %r1, 0;
        { mov.u32 %r1, 1; .reg .b64 %r<2>; mov.u64 %r1, 2; mov.u32 %r3, %r03; }
        mov.u32 %r3, %r1;""")
    assert first.operands[0] is inner.operands[0] is after.operands[1]
    assert shadowed.operands[0].type == "b64"
    assert beside.operands[0] is beside.operands[1] is after.operands[0]


def test_sibling_scopes_repeat_labels():
    one, two = instructions("{ L: bra L; } { bra L; L: }")
    assert (one.operands[0].index, two.operands[0].index) == (0, 2)


def test_a_vector_register_is_its_components():
    whole, part = instructions(".reg .v2 .u32 v; mov.v2.u32 v, {1, 2}; mov.u32 v.g, v.x;")
    assert whole.operands[0] == Vector(part.operands[::-1])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0755 + 0b11 + 0X1fU", Immediate(527)),
        ("-7 / 2", Immediate(-3)),
        ("-1 % 10", Immediate(5)),
        ("(.u64)-1 >> 60", Immediate(15)),
        ("-16 >> 2", Immediate(-4)),
        ("-1 < 1U", Immediate(0)),
        ("!0 && 4 >= 5 ? 1 : 2 * (WARP_SZ - 1)", Immediate(62)),
        ("~0", Immediate((1 << 64) - 1)),
        ("0f3F800000", Immediate(0x3F800000, "f32")),
        ("-1.5e+0 * .5", Immediate(0xBFE8 << 48, "f64")),
        ("1e-1 < 1.", Immediate(1)),
    ],
)
def test_constants(text, value):
    assert instructions(f".reg .b64 x; mov.b64 x, {text};")[0].operands[1] == value


def test_variables_and_initialisers():
    variables = ir.load(LANGUAGE).variables
    table = variables["table"]
    assert [value.value for value in table.init.values()] == [8, -4, 17, 7]
    assert (table.size, variables["dynamic"].size, variables["pairs"].align) == (16, 0, 8)
    assert variables["square"].init == {0: Immediate(1), 1: Immediate(-2), 2: Immediate(3)}
    assert variables["where"].init[0] == Relocation(table, 4, True, None)
    assert variables["bytes"].init == {0: Relocation(table, 0, True, 0), 1: Immediate(0x12)}


def test_a_long_initialiser():
    values = [n * (-1) ** n for n in range(500)]
    module = ir.parse(f"{HEADER}.const .s32 c[] = {{{', '.join(map(str, values))}}};")
    assert [value.value for value in module.variables["c"].init.values()] == values
    assert module.variables["c"].dims == (500,)


def test_an_array_element_is_an_address_or_a_value():
    load, move = instructions(".local .u32 a[4]; .reg .b32 x; ld.u32 x, a[3]; mov.u32 x, a[3];")
    array = load.operands[1].base
    assert (load.operands[1], move.operands[1]) == (Address(array, 12), Symbol(array, 12))


def test_functions():
    module = ir.load(LANGUAGE)
    assert [entry.name for entry in module.entries] == ["corners", "bare"]
    assert module.functions["double"].alias_of is module.functions["twice"]
    corners = module.entries[0]
    assert corners.directives == {"maxntid": (64, 2), "minnctapersm": (1,)}
    assert [(p.size, p.align, p.pointer) for p in corners.params] == [
        (8, 8, "global"),
        (16, 8, None),
    ]
    ways = next(label for label in corners.body.labels if label.kind == "branchtargets")
    assert [target.name for target in ways.targets] == ["case0", "case1", "end"]


def test_printed_instructions_mean_the_same():
    module = ir.load(LANGUAGE)
    original = module.entries[0].body.instructions
    edits = [Edit(each.start, each.end, show(each)) for each in original]

    again = ir.parse(module.source.patched(edits)).entries[0].body.instructions
    assert list(map(show, again)) == list(map(show, original))
    assert show(original[4]) == "add.u32 %v.y, %v.x, 18;"


BANNER = "\nFatbin ptx code:\n================\narch = sm_90\ncode version = [8,8]\ncompressed\n\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("// }", "// café").encode("latin-1"),
        lambda text: text.rstrip().encode() + b"\0\0\0",
    ],
)
def test_files_as_people_save_them(save, tmp_path):
    path = tmp_path / "é k.ptx"
    path.write_bytes(save(LANGUAGE.read_text()))
    found, expected = (ir.load(p).entries[0].body.instructions for p in (path, LANGUAGE))
    assert [(i.line, show(i)) for i in found] == [(i.line, show(i)) for i in expected]
    assert ir.load(path).text.isascii()


def test_the_output_of_cuobjdump(tmp_path):
    path = tmp_path / "dump.ptx"
    elf = BANNER.replace("ptx", "elf")
    path.write_text(
        f"{elf}{BANNER}{HEADER}.entry a() {{ ret; }}\n{elf}{BANNER}{HEADER}.entry b() {{\nret; }}"
    )
    assert check(path)[0].entries == ["a", "b"]
    assert ir.open_function(path, "b").body.instructions[0].line == path.read_text().count("\n") + 1
    with pytest.raises(PtxspliceError, match="holds 2 modules"):
        ir.load(path)


def test_choosing_an_entry(tmp_path):
    module = ir.parse(
        f"{HEADER}.entry _Z4gemmIfEvv() {{ .reg .f64 d; {MMA} }}\n.entry copy() {{ /* {MMA} */ }}\n"
        ".entry copy2() { }\n.func helper() { }"
    )
    chosen = {
        name: ir.select_function(module, name).name
        for name in (None, "gemm<float>", "copy", "2", "help")
    }
    assert list(chosen.values()) == ["_Z4gemmIfEvv", "_Z4gemmIfEvv", "copy", "copy2", "helper"]
    with pytest.raises(PtxspliceError, match="2 functions whose names contain 'cop'"):
        ir.select_function(module, "cop")
    with pytest.raises(PtxspliceError, match="did you mean helper"):
        ir.select_function(module, "hleper")
    (tmp_path / "a.ptx").write_text(module.text)
    (tmp_path / "b.ptx").write_text("broken")
    (tmp_path / "c.ptx").write_text(LANGUAGE.read_text())
    assert ir.open_function(tmp_path, "corn").name == "corners"
    assert ir.open_function(tmp_path).name == "_Z4gemmIfEvv"
    with pytest.raises(PtxspliceError, match="1 files could not be read"):
        ir.open_function(tmp_path, "absent")


def test_one_bad_file_does_not_stop_a_folder(tmp_path):
    (tmp_path / "a.ptx").write_text(f"{HEADER}.entry k() {{\n  oops %r1; }}")
    (tmp_path / "b.ptx").write_bytes(b"\x7fELF\x02")
    (tmp_path / "c.ptx").write_text(LANGUAGE.read_text() + " " * (5 << 20))  # enough for processes
    result = cli("check", tmp_path, tmp_path / "absent.ptx", "--json")
    files = json.loads(result.stdout)["files"]
    assert (result.exit_code, [file["ok"] for file in files]) == (2, [False, False, True, False])
    assert files[0]["error"].startswith(f"{tmp_path / 'a.ptx'}:5:8: %r1 is not declared")
    assert "ptxsplice extract" in files[1]["error"]
    assert (files[2]["entries"], files[2]["error"]) == (["corners", "bare"], None)


def test_an_unknown_opcode_is_a_warning(tmp_path):
    (tmp_path / "k.ptx").write_text(f"{HEADER}.entry k() {{ frob.b32; ret; }}")
    result = cli("check", tmp_path)
    assert (result.exit_code, "frob.b32 is no instruction" in result.stderr) == (0, True)
    assert cli("check", tmp_path, "--strict").exit_code == 1


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("add.frob.s32 r, r, r", ".frob is no modifier of add"),
        ("add.rn.rz.f32 r, r, r", ".rz conflicts with another modifier"),
        ("ld.global.shared.u32 r, [r]", ".shared conflicts"),
        ("mul.s32 r, r, r", "it needs ."),
        ("add.b32 r, r, r", "add has no form for .b32"),
        ("add.s32 r, r", "add.s32 takes 3 operands, not 2"),
        ("atom.cas.b32 r, [r], r", "takes 4 operands, not 3"),
        ("bar.sync 0, 32, 1", "takes 1 or 2 operands, not 3"),
    ],
)
def test_what_cannot_be_decoded_is_reported_and_stops_analyses(tmp_path, statement, why):
    path = tmp_path / "k.ptx"
    path.write_text(f"{HEADER}.entry k() {{ .reg .b32 r;\nmov.b32 r, 1;\n{statement};\nret; }}")
    (found,) = check(path)
    assert found.ok and found.unknown == [statement.split()[0]]
    assert found.warnings[0].startswith(f"{path}:6:1: ") and why in found.warnings[0]
    refused = cli("abi", path, "--region", "L5..L5", "--json")
    assert refused.exit_code == 2 and why in refused.stderr
    assert json.loads(refused.stdout)["error"]["kind"] == "instruction"


def test_a_newer_version_is_a_warning(tmp_path):
    path = tmp_path / "k.ptx"
    path.write_text(HEADER.replace("8.7", "12.0") + ".entry k() { ret; }")
    for command in ("check", "phases"):
        result = cli(command, path)
        assert result.exit_code == 0 and result.stderr.count("warning: ") == 1
        assert "is PTX 12.0, and ptxsplice knows PTX through 9.5" in result.stderr


NEWER = """.version 9.5
.target sm_107a
.address_size 64
.file 1 "a"
.file 2 "b"
.entry k() .language "cuda c++", 3 .minperctamemory 128
{
.reg .b32 r<5>; .reg .b64 d;
.loc 1 7 1
.loc_intermediate 2 1 1
mov.u32 r0, %perctamemorysize;
tcgen05.ld.red.spcompress.sync.aligned.32x32b.x4.max.sp::2:4.f32.b2 {r1}, {r2, r3}, r4, [r0];
}
.nv_intermediate_source_section {
.code_block {
.ir_name: "tile ir"
.sourceFileName: 2
.source_begin
# no PTX: } .entry x // "
.source_end
}
}
"""


def test_the_directives_and_modifiers_of_ptx_9_4():
    module = ir.parse(NEWER)
    assert not modules.check(module)
    last = module.functions["k"].body.instructions[-1]
    assert (last.results, source_line(last).line) == (3, 7)
    printed = fmt(module)
    assert fmt(ir.parse(printed)) == printed and printed.count("no PTX") == 1
    assert printed.endswith(NEWER[NEWER.index(".nv_inter") :])


def test_the_external_modules():
    assert [
        result.error for result in check(shared("syntax"), shared("cases")) if not result.ok
    ] == []
