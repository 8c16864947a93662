import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from ptxsplice import dump as dumps
from ptxsplice.d4r.making import make_ptx
from ptxsplice.d4r.payloads import import_payload, index_weights
from ptxsplice.d4r.plans import import_capture
from ptxsplice.plan import load_plan
from ptxsplice.session import Session, run
from ptxsplice.source import Fault, PtxspliceError
from tests.d4r import toy
from tests.d4r.toy import KERNEL
from tests.support import HEADER, cli, shared

# The toy kernel's input, arena and output are all parts of one allocation, as d4r's often are.
ARENA, OUT, SIZE = 4096, 2048, 4096 + 4 * 8192
MANIFEST = f"""kernel {KERNEL}
launch 2 1 1 32 1 2 0
args 64
alloc 0 0x7f00 {SIZE}
pointer 16 0 0
pointer 48 0 {ARENA}
pointer 56 0 {OUT}
"""


def captured(manifest=MANIFEST, arguments=bytes(64), **files):
    folder = Path("replay-000007-toy")
    folder.mkdir(exist_ok=True)
    (folder / "manifest.txt").write_text(manifest)
    (folder / "args.bin").write_bytes(arguments)
    (folder / "alloc-0.bin").write_bytes(files.get("memory", toy.inputs().tobytes().ljust(SIZE)))
    return folder


def dumped(what, data, launch=7, kernel=KERNEL):
    path = Path(f"dumps/launch-{launch:03}-{kernel}-{what}.bin")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bytes(data))
    return path


def test_a_capture_becomes_a_plan_that_runs():
    assert cli("import", "capture", captured(), "-o", "plans/toy.toml").exit_code == 0
    memory = run("plans/toy.toml")["alloc0"]
    assert memory[OUT : OUT + 2048].tobytes() == run(toy.plan())["out"].tobytes()


COPY = f"""{HEADER}.visible .entry copy(.param .u32 n, .param .u64 t, .param .u64 s, .param .u64 p)
{{
.reg .b32 %r<9>; .reg .b64 %rd<3>;
ld.param.u32 %r0, [n]; ld.param.u64 %rd0, [t]; ld.param.u64 %rd1, [s];
mov.u32 %r1, %tid.x; mul.lo.u32 %r2, %r1, %r0; mov.u32 %r3, 0;
tex.2d.v4.f32.s32 {{%r4, %r5, %r6, %r7}}, [%rd0, {{%r1, %r3}}];
sust.b.2d.b32.zero [%rd1, {{%r2, %r3}}], {{%r4}};
ret;
}}"""
IMAGES = "kernel copy\nlaunch 1 1 1 4 1 1 0\nargs 32\ntexture 8\nsurface 16\nalloc 0 0x10 8\n"


@pytest.fixture
def images(modules):
    (modules / "copy.ptx").write_text(COPY)
    pixels = np.arange(1, 5)
    dumped("arg008-texture-4x1x1-fmt16", pixels.astype(np.float16), kernel="copy")
    dumped("arg008-texture-4x1x1-fmt16", bytes(8), kernel="copy", launch=8)
    dumped("arg016-surface-4x1x1-fmt32", pixels.astype(np.float32), kernel="copy")
    dumped("arg024-buffer-base0x10+0x4-fmt-1", b"constant", kernel="copy")
    arguments = np.array([4, 1, 2, 0x14], np.uint64).tobytes()
    return captured(IMAGES + "pointer 24 0 4\n", arguments, memory=b"constant")


def test_images_come_from_the_launch_dump(images):
    options = "--dump", "dumps", "--expected", "expected.npz"
    result = cli("import", "capture", images, "-o", "copy.toml", *options)
    assert "no sampler" in result.stderr
    plan = load_plan("copy.toml")
    assert [(each.name, each.initialised) for each in plan.outputs] == [("surface16", False)]
    assert str(plan.launches[0].args[3]) == "alloc0+4"
    assert np.load("expected.npz")["surface16"].ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_replay_with_images_equals_the_launch_dump(images, backend):
    imported = import_capture(images, dump="dumps", expected="expected.npz")
    run(imported.plan, "out.npz", backend=backend)
    assert cli("compare", "expected.npz", "out.npz").exit_code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--dump"),
        ({"dump": "dumps", "launch": 9}, "launches 7, 8 of copy, but not 9"),
        ({"dump": "dumps", "launch": 8}, "no surface for argument offset 16"),
        ({"dump": "."}, "no launch dump of copy"),
        ({"dump": "dumps", "output": "replay-000007-toy/args.bin"}, "never overwritten"),
    ],
)
def test_a_capture_with_images_needs_the_right_dump(images, options, message):
    with pytest.raises(PtxspliceError) as caught:
        import_capture(images, **options)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alloc 0", "alloc ../../x", "manifest.txt:4:1: this line is malformed"),
        ("alloc 0", "alloc 1", "alloc-1.bin is missing"),
        ("args 64", "args 60", "has 64 bytes, not 60"),
        ("args 64\n", "", "has no args line"),
        ("pointer 16", "pointr 16", "did you mean pointer?"),
        ("pointer 16 0", "pointer 16 3", "allocation 3 was not captured"),
        ("pointer 16 0 0", "pointer 60 0 0", "past the end of the parameters"),
        ("pointer 16 0 0", "pointer 16 0 99999", "past the end of allocation 0"),
        ("pointer 16", "pointer 48", "48 is given twice"),
        (KERNEL, "prepass", "64 bytes of parameters, but prepass takes 0"),
    ],
)
def test_a_faulty_manifest_is_refused(old, new, message):
    result = cli("import", "capture", captured(MANIFEST.replace(old, new)), "-o", "plan.toml")
    assert result.exit_code == 2 and message in result.stderr
    assert not Path("plan.toml").exists()


def test_mutated_manifests_raise_only_the_projects_error():
    chance, words, refused = random.Random(1), MANIFEST.split(" "), 0
    for _ in range(150):
        changed = words.copy()
        strange = ["0", "-1", "4", "9" * 20, "0x", "\n", "é", "\ntexture 8\n", ""]
        changed[chance.randrange(len(words))] = chance.choice(strange)
        try:
            import_capture(captured(" ".join(changed)))
        except PtxspliceError:
            refused += 1
    assert 100 < refused < 150


@pytest.mark.parametrize(
    ("formula", "weights"),
    [
        ("4(x+21y)+z", (4, 84, 1)),
        ("(X + 21*y)*4 + z", (4, 84, 1)),
        ("x+161y", (1, 161, 0)),
        ("x+32y+256z", (1, 32, 256)),
        ("flat", None),
    ],
)
def test_index_formulas(formula, weights):
    assert index_weights(formula) == weights


@pytest.mark.parametrize("formula", ["", "x+", "x*y", "4(x", "x-y", "()", "7"])
def test_other_formulas_are_refused(formula):
    with pytest.raises(PtxspliceError, match="not an index"):
        index_weights(formula)


WORDS = np.arange(4 * 32 * 4, dtype=np.uint32).reshape(2, 2, 1, 32, 4)
PLACE = {"phases": "w2", "base": 0, "index": "2x+z"}
BUFFER = "arg016-buffer-base0x7f00+0x0-fmt-1"


def with_payload(slots=4):
    memory = np.zeros(SIZE // 4, np.uint32)
    memory[ARENA // 4 :].reshape(4, -1)[:slots, :128] = WORDS.reshape(4, -1)[:slots]
    return memory.tobytes()


def test_a_payload_is_found_through_the_capture():
    dumped(BUFFER, with_payload())
    options = [word for key, value in PLACE.items() for word in (f"--{key}", value)]
    result = cli("import", "payload", "dumps", "--capture", captured(), *options, "-o", "d.npz")
    assert "P2, 4 of 4 warps" in result.stdout
    assert np.array_equal(dumps.load("d.npz")["P2"], WORDS)


def test_a_file_under_another_argument_does_not_place_the_payload():
    file, launch = dumped(BUFFER, with_payload()), {"grid": (2,), "block": (32, 1, 2)}
    with pytest.raises(PtxspliceError, match="filed under argument 16"):
        import_payload(file, **PLACE, **launch)
    assert np.array_equal(import_payload(file, **PLACE, **launch, delta=ARENA)["P2"], WORDS)
    file = dumped(f"arg048-buffer-base0x7f00+{ARENA:#x}-fmt-1", with_payload())
    assert np.array_equal(import_payload(file, **PLACE, **launch)["P2"], WORDS)


def test_slots_that_the_launch_left_alone_are_not_written():
    file = dumped(BUFFER, with_payload())
    dump = import_payload(file, capture=captured(memory=with_payload(slots=1)), **PLACE)
    assert dump.site("P2").mask.all(axis=(2, 3, 4)).tolist() == [[False, True], [True, True]]
    with pytest.raises(Fault, match="left the window"):
        import_payload(file, capture=captured(memory=with_payload()), **PLACE)


def test_the_reference_recipes_payload_equals_the_gpus_accumulators(modules, monkeypatch):
    case, built = shared("cases/swin_fp8"), Path("w3.ptx")
    shutil.copy(case / "kernel.ptx", modules / "0016-PREPASS_ENTRYPOINT_NAME.ptx")
    monkeypatch.setenv("D4R_RRSWIN_DEBUG", "w3")
    text = make_ptx("cuda_dldn_engine_swin_enc3_kernel", recipe=shared("reference")).text
    built.write_text(text[: text.index("\n}\n", text.index("%pdbg"))] + "\n}\nret;\n}\n")  # sooner
    with Session(case / "plan.toml", module=built, model="sm_90") as session:
        session.launch()
        session.read("arena").tofile("arena.bin")
    place = {"base": 4194304, "index": "4(x+21y)+z", "grid": (3, 2), "block": (32, 1, 4)}
    dump = import_payload("arena.bin", phases="w3", entry="enc3", **place)
    assert dump.blocks == (0, 1, 2)
    assert np.array_equal(dump["P3"][:2], np.load(case / "accumulators.npz")["P3"])


SAMPLE = f"""{HEADER}.visible .entry sample(.param .u64 t, .param .u64 s, .param .u32 x)
{{
.reg .b32 %r<9>; .reg .b64 %rd<3>;
ld.param.u64 %rd0, [t]; ld.param.u64 %rd1, [s]; ld.param.u32 %r0, [x];
mov.f32 %r1, 0.5; mov.u32 %r3, 0;
tex.2d.v4.f32.f32 {{%r4, %r5, %r6, %r7}}, [%rd0, {{%r1, %r1}}];
sust.b.2d.b32.zero [%rd1, {{%r0, %r3}}], {{%r4}};
ret;
}}"""


@pytest.fixture
def frame(modules):
    """Two launches sample the middle of [2, 4] through one handle, made anew between them."""
    (modules / "sample.ptx").write_text(SAMPLE)
    log = ""
    for launch, mode, surface in (9, 1, [3, 0]), (10, 0, [3, 4]):
        folder = Path(f"frame/replay/replay-{launch:06}-sample")
        folder.mkdir(parents=True)
        manifest = "kernel sample\nlaunch 1 1 1 1 1 1 0\nargs 24\ntexture 0\nsurface 8\n"
        (folder / "manifest.txt").write_text(manifest)
        (folder / "args.bin").write_bytes(np.array([0xA0, 0xB0, 4 * (launch - 9)], "u8").tobytes())
        for what, pixels in ("arg000-texture", [2, 4]), ("arg008-surface", surface):
            dumped(f"{what}-2x1x1-fmt32", np.array(pixels, "f4"), launch, "sample")
        log += f"cuTexObjectCreate type=0 filter={mode} flags=2 object=0xa0\r\n"
        log += f"launch[{launch}] sample\r\n"
    Path("dumps").rename("frame/dump")
    Path("frame/run").mkdir()
    Path("frame/run/run.log").write_text(log)
    return Path("frame")


def test_every_launch_of_a_whole_capture_replays_with_its_own_sampler(frame):
    result = cli("import", "capture", frame, "-o", "plans")
    assert (result.exit_code, "no sampler" in result.stderr) == (0, False)
    for name, pixels in ("000009-sample", [3, 0]), ("000010-sample", [3, 4]):
        assert run(f"plans/{name}.toml", "out.npz")["surface8"].ravel().tolist() == pixels
        assert cli("compare", f"plans/{name}.expected.npz", "out.npz").exit_code == 0


def test_one_launch_of_a_whole_capture(frame):
    for imported in import_capture(frame, launch=9), import_capture(next(frame.glob("*/*9-*e"))):
        assert imported.plan.images[0].layout.filter == "linear"
    with pytest.raises(PtxspliceError, match="launches 9, 10"):
        import_capture(frame)
    log = frame / "run/run.log"
    log.write_text(log.read_text().replace("launch[", "["))
    assert "no sampler for texture0" in import_capture(frame, launch=9).notes[0]


def test_a_broken_launch_leaves_the_others_their_plans(frame):
    next(frame.glob("dump/launch-010-*texture*")).unlink()
    result = cli("import", "capture", frame, "-o", "p.toml")
    assert (result.exit_code, "1 of 2 launches" in result.stderr) == (2, True)
    assert [path.name for path in Path().glob("*.toml")] == ["p-000009.toml"]


def test_results_from_windows():
    folder = captured()
    after = run(import_capture(folder).plan)["alloc0"]
    (folder / "gpu-output").mkdir()
    (folder / "gpu-output/alloc-0.bin").write_bytes(after.tobytes())
    for dump in None, folder / "gpu-output":
        import_capture(folder, dump=dump, expected="amd.npz")
        assert np.array_equal(np.load("amd.npz")["alloc0"], after)
