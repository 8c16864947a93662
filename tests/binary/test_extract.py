import hashlib
import json
import random
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from ptxsplice import ir
from ptxsplice.binary import fatbin
from ptxsplice.binary.extraction import extract
from ptxsplice.binary.images import modules_of
from ptxsplice.source import PtxspliceError
from tests.support import HEADER, cli

lz4_block, zstandard = pytest.importorskip("lz4.block"), pytest.importorskip("zstandard")

FIXTURES = Path(__file__).with_name("fixtures")
KINDS = ["plain", "lz4", "zstd"]
SCALE = "_ZN4demo5scaleILi3EEEvPf"
# What `cuobjdump -xptx all` writes for each fixture: names, and the start of each file's SHA-256.
CUOBJDUMP = {
    "1.sm_80": "d25715fecad88f84",
    "2.sm_90a": "c02ad93ba61144e8",
    "3.sm_100f": "7d410f3a6dd98646",
}


def ptx(name):
    return f"{HEADER}.visible .entry {name}() {{ ret; }}\n".encode()


def entry(text, kind="plain", *, size=None, code=1, label=b""):
    text += b"\0"
    payload = {
        "plain": text,
        "lz4": lz4_block.compress(text, store_size=False),
        "zstd": zstandard.compress(text),
    }[kind]
    flags = {"plain": 0, "lz4": 0x2000, "zstd": 0x8000}[kind]
    padded = payload + bytes(-len(payload) % 8)
    sizes = 64 + len(label), len(padded), len(payload) if flags else 0
    fields = code, *sizes, 90, 64, len(label), flags, size or len(text)
    return struct.pack("<H2xIQI8xIIIQ8xQ", *fields) + label + padded


def container(*entries):
    body = b"".join(entries)
    return fatbin.SIGNATURE + struct.pack("<Q", len(body)) + body


@pytest.fixture
def binary(tmp_path):
    def write(*parts):
        (tmp_path / "my lib é.dll").write_bytes(b"".join(parts))
        return tmp_path / "my lib é.dll"

    return write


@pytest.mark.parametrize("kind", KINDS)
def test_files_equal_those_of_cuobjdump(tmp_path, kind):
    assert cli("extract", FIXTURES / f"{kind}.fatbin", "-o", tmp_path).exit_code == 0
    written = {p.name: hashlib.sha256(p.read_bytes()).hexdigest()[:16] for p in tmp_path.iterdir()}
    assert written == {f"{kind}.{name}.ptx": digest for name, digest in CUOBJDUMP.items()}


@pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("g++")), reason="needs nvcc, g++")
def test_an_object_file_fresh_from_nvcc(tmp_path):
    command = ["nvcc", "-c", "-arch=sm_80", FIXTURES / "two.cu", "-o", tmp_path / "two.o"]
    subprocess.run(command, check=True)
    (module,) = extract(tmp_path / "two.o", tmp_path).modules
    assert {f.name for f in ir.load(module.path).entries} == set(module.entries) == {"fill", SCALE}


def test_fatbins_anywhere_in_a_dll_get_d4r_names(binary, tmp_path):
    decoy = fatbin.SIGNATURE + b"\xff" * 70
    first = container(entry(b"\x7fELF", code=2), entry(ptx("a"), "lz4"), entry(ptx("b"), "zstd"))
    path = binary(b"MZ\x90", decoy, first, b"odd", container(entry(ptx("c"))), b"\0" * 5)
    found = extract(path, tmp_path / "out", naming="d4r")
    assert not found.damaged
    assert {module.name: module.path.read_bytes() for module in found.modules} == {
        "dlss-0000-00.ptx": ptx("a"),
        "dlss-0000-01.ptx": ptx("b"),
        "dlss-0001-00.ptx": ptx("c"),
    }


def test_ptx_held_as_a_plain_string(binary, tmp_path):
    path = binary(b"\x7fELF\0// made by hand\n", ptx("a"), b"\0\xff\xfe", ptx("b"), b"\0")
    texts = [module.path.read_bytes() for module in extract(path, tmp_path / "out").modules]
    assert texts == [b"// made by hand\n" + ptx("a"), ptx("b")]


def test_listing_shows_readable_names_and_writes_nothing(tmp_path):
    result = cli("extract", FIXTURES / "lz4.fatbin", "--list", "-o", tmp_path)
    assert result.stdout.count("demo::scale<3>") == 3 and not list(tmp_path.iterdir())
    listed = json.loads(cli("extract", FIXTURES / "lz4.fatbin", "--list", "--json").stdout)
    module = listed["modules"][1]
    assert (module["target"], module["compression"], module["path"]) == ("sm_90a", "lz4", None)
    assert sorted(module["entries"]) == [SCALE, "fill"]


@pytest.mark.parametrize(
    ("wanted", "numbers"), [("gemm", [1]), ("gem", [1, 2]), ("demo::scale<3", [3])]
)
def test_entry_chooses_modules(binary, tmp_path, wanted, numbers):
    hidden = b"// .entry gemm()\n/*\n.entry gemm() */\n.extern .entry gemm();\n"
    texts = ptx("gemm"), ptx("gemm2"), ptx(SCALE) + hidden
    extract(binary(container(*map(entry, texts))), tmp_path / "out", entry=wanted)
    assert sorted(int(p.name.split(".")[1]) for p in (tmp_path / "out").iterdir()) == numbers


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"", [], "holds no fatbin"),
        (b"PK\x03\x04....", [], "unpack it"),
        (ptx("k"), [], "PTX already"),
        (container(entry(b"\x7fELF", code=2)), [], "machine code for sm_90, but no PTX"),
        (container(entry(ptx("fill"))), ["--entry", "fil1"], "did you mean fill?"),
        (container(entry(ptx("k")))[:-9], [], "ends inside a fatbin"),
        (fatbin.SIGNATURE, [], "ends inside a fatbin"),
        (container(entry(b"\x93\x00\x17")), [], "no PTX text"),
        (container(entry(ptx("k"), "zstd", size=1 << 50)), [], "MAX_DECOMPRESSED_BYTES"),
        (container(entry(ptx("k"), "lz4", size=1 << 29)), [], "not the stated"),
        (container(entry(ptx("k") + b" " * (1 << 20), "zstd", size=99)), [], "not the stated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(binary, tmp_path, data, options, message):
    result = cli("extract", binary(data), "-o", tmp_path / "out", *options)
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_limit_counts_all_modules_together(binary, monkeypatch):
    monkeypatch.setenv("PTXSPLICE_MAX_DECOMPRESSED_BYTES", "100")
    with pytest.raises(PtxspliceError, match="over the limit of 100"):
        extract(binary(container(entry(ptx("a"), "lz4"), entry(ptx("b"), "lz4"))))


def test_damage_is_reported_and_the_rest_is_written(binary, tmp_path):
    broken = entry(ptx("a"), "zstd").replace(b"\x28\xb5\x2f\xfd", b"oops")
    path = binary(container(broken, entry(ptx("b"))), container(entry(ptx("c")))[:-20])
    result = cli("extract", path, "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert "zstd data is corrupt" in result.stderr and "ends inside" in result.stderr
    assert [p.read_bytes() for p in (tmp_path / "out").iterdir()] == [ptx("b")]


def test_names_in_the_binary_never_become_paths(binary, tmp_path):
    path = binary(container(entry(ptx("k"), label=b"../../escape.cu\0")))
    (module,) = extract(path, tmp_path / "out").modules
    assert module.path == tmp_path / "out" / "my lib é.1.sm_90.ptx"


@pytest.mark.parametrize("kind", KINDS)
def test_mutated_fatbins_raise_only_the_projects_error(binary, kind):
    original = (FIXTURES / f"{kind}.fatbin").read_bytes()
    headers = [0, *(item.offset - 80 for item in fatbin.scan(original))]
    chance, outcomes = random.Random(kind), set()
    for _ in range(500):
        data = bytearray(original)
        for _ in range(chance.randint(1, 4)):
            near_header = chance.choice(headers) + chance.randrange(80)
            at = chance.choice([near_header, chance.randrange(len(original))])
            size = chance.choice([1, 1, 2, 4, 8])
            data[at : at + size] = chance.choice(
                [chance.randbytes(size), bytes(size), b"\xff", b""]
            )
        if chance.random() < 0.2:
            del data[chance.randrange(len(data)) :]
        try:
            outcomes.add(bool(extract(binary(data)).damaged))
        except PtxspliceError:
            outcomes.add("refused")
    assert outcomes == {False, True, "refused"}


def test_concatenated_images_are_taken_apart(tmp_path):
    """Made by `fatbinary --concat` 13.5, with a name and options that lengthen each header."""
    found = extract(FIXTURES / "concat.fatbin", tmp_path)
    assert [(m.target, m.entries) for m in found.modules] == [
        ("sm_80", ("first",)),
        ("sm_90a", ("second",)),
    ]
    assert [ir.load(m.path).target for m in found.modules] == ["sm_80", "sm_90a"]


@pytest.mark.parametrize("kind", ["alone", "in a program", *KINDS])
def test_a_cubin_with_line_information_holds_its_ptx(binary, tmp_path, kind):
    cubin = (FIXTURES / "linked.cubin").read_bytes()  # of two modules
    if kind in KINDS:
        path = binary(container(entry(cubin, kind, code=2), entry(cubin, kind, code=2)))
    else:
        path = binary(b"" if kind == "alone" else b"MZ host code", cubin)
    found = extract(path, tmp_path / "out").modules
    assert [(m.origin, m.entries) for m in found] == [("cubin", ("first",)), ("cubin", ("third",))]
    assert ir.load(found[0].path).entries[0].span.line == 4


def test_a_fatbins_own_ptx_is_preferred_to_the_copy_in_its_cubins(binary):
    cubin = entry((FIXTURES / "linked.cubin").read_bytes(), code=2)
    found = extract(binary(container(cubin), container(cubin, entry(ptx("own"))))).modules
    assert [m.entries for m in found] == [("own",), ("first",), ("third",)]


def test_an_image_in_memory():
    for image in (ptx("k") + b"\0junk", container(entry(ptx("k"), "zstd"))):
        assert [(m.text, m.entries) for m in modules_of(image)] == [(ptx("k"), ("k",))]
    assert modules_of(container(entry(b"\x7fELF", code=2))) == []


@pytest.mark.parametrize("name", ["concat.fatbin", "linked.cubin"])
def test_damage_to_either_is_an_error_or_harmless(name):
    whole, chance = (FIXTURES / name).read_bytes(), random.Random(1)
    refused = 0
    for _ in range(400):
        data = bytearray(whole)
        place = chance.choice([chance.randrange(400), -chance.randrange(1, 1400)])
        data[place] = chance.randrange(256)
        try:
            refused += len(modules_of(bytes(data))) != 2
        except PtxspliceError:
            refused += 1
    assert 0 < refused < 400
