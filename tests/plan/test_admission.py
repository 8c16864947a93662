"""Each demand, at its bound and one past it."""

import copy
import json
import re
from dataclasses import replace

import pytest

from ptxsplice.plan import Buffer, Struct, save_plan
from ptxsplice.plan.targets import load_target, profiles
from ptxsplice.session import admit
from ptxsplice.source import PtxspliceError, Unsupported
from tests.plan.kernels import kernel, plan_of, write_scale
from tests.support import cli, shared

FP8 = (
    "mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16 "
    "{%r0, %r1}, {%r2, %r3, %r4, %r5}, {%r6, %r7}, {%r0, %r1};"
)
FENCE = "wgmma.fence.sync.aligned;"


def demand(plan, target="rtx3090"):
    refusal = admit(plan, target).refusal
    return refusal and refusal.demand


def test_the_command_names_the_first_unmet_demand(tmp_path):
    save_plan(plan_of(kernel(FP8, target="sm_89"), block=2048), tmp_path / "p.toml")
    done = cli("admit", tmp_path / "p.toml", "--target", "RTX 3090", "--json")
    answer = json.loads(done.stdout)
    assert (done.exit_code, answer["admitted"]) == (1, False)
    assert answer["refusal"]["demand"] == "instruction"
    assert answer["refusal"]["message"] == "line 7: fp8 mma needs sm_89; rtx3090 is sm_86"
    done = cli("admit", tmp_path / "p.toml", "--target", "rtx3090")
    assert done.exit_code == 1 and ".ptx:7:1" in done.stdout and "7 | mma.sync" in done.stdout


def test_the_command_admits(tmp_path):
    plan = write_scale(tmp_path)
    done = cli("admit", plan, "--target", "h100", "--json")
    answer = json.loads(done.stdout)
    assert (done.exit_code, answer["admitted"], answer["refusal"]) == (0, True, None)
    assert "4,194,304" in cli("admit", plan, "--target", "h100").stdout
    assert "host_memory" in cli("admit", plan, "--target", "h100", "--host-memory", "4KiB").stdout
    done = cli("admit", plan, "--target", "rtx3900")
    assert done.exit_code == 2 and "did you mean rtx3090" in done.stderr


def test_the_swin_stand_in_is_refused_at_its_first_mma():
    refusal = admit(shared("cases", "swin_fp8"), "rtx3090").refusal
    assert refusal.message == "line 74: fp8 mma needs sm_89; rtx3090 is sm_86"
    assert copy.copy(refusal).demand == "instruction"


def test_which_cards_take_which_modules():
    def cards(body, target):
        return [n for n in profiles() if admit(plan_of(kernel(body, target=target)), n).admitted]

    assert cards("", "sm_80") == ["rtx3090", "a100", "rtx4090", "h100", "h200", "b200", "rtx5090"]
    assert cards(FP8, "sm_89") == ["rtx4090", "h100", "h200", "b200", "rtx5090"]
    assert cards(FENCE, "sm_90a") == ["h100", "h200"]
    assert cards("", "sm_100a") == ["b200"]
    assert demand(plan_of(kernel(target="sm_90a")), "b200") == "target"
    assert demand(plan_of(kernel(FP8, target="sm_80")), "h100") == "target"


@pytest.mark.parametrize(
    ("use", "expected"),
    [("call f;", "instruction"), ("ld.global.u64 %rd0, [table];", "instruction"), ("", "target")],
)
def test_callees_count_once_they_are_reached(use, expected):
    before = (
        f".func g() {{ {FENCE} ret; }}\n.func f() {{ call g; ret; }}\n.global .u64 table = f;\n"
    )
    assert demand(plan_of(kernel(use, before=before, target="sm_90a"))) == expected


def test_an_unknown_opcode_gets_no_verdict():
    with pytest.raises(Unsupported, match="frobnicate"):
        admit(plan_of(kernel("frobnicate.b32 %r0;")), "h100")


def test_ptx_versions():
    old_driver = replace(load_target("h100"), ptx_version=(8, 6))
    assert demand(plan_of(kernel(version="8.6")), old_driver) is None
    assert demand(plan_of(kernel(version="8.7")), old_driver) == "ptx_version"
    assert demand(plan_of(kernel(FP8, target="sm_89", version="8.0")), "h100") == "ptx_version"


@pytest.mark.parametrize(
    ("directives", "launch", "expected"),
    [
        (".maxnreg 64", {"block": 1024}, None),
        ("", {"block": [33, 32]}, "threads"),
        ("", {"block": [1, 1, 65]}, "threads"),
        (".maxntid 128, 1, 1", {"block": [32, 1, 4]}, None),
        (".maxntid 128, 1, 1", {"block": 129}, "threads"),
        (".reqntid 128", {"block": 128}, None),
        (".reqntid 128", {"block": [64, 2]}, "threads"),
        ("", {"grid": [2**31 - 1, 65535, 65535]}, None),
        ("", {"grid": 2**31}, "grid"),
        ("", {"grid": [1, 65536]}, "grid"),
        (".reqnctapercluster 2", {"grid": 3}, "grid"),
        ("", {"shared": 99 * 1024}, None),
        ("", {"shared": 99 * 1024 + 1}, "shared_memory"),
        ("", {"args": [{"u32": 1}]}, "parameters"),
    ],
)
def test_launches(directives, launch, expected):
    assert demand(plan_of(kernel(directives=directives), **launch)) == expected


def test_static_and_dynamic_shared_memory_add_up():
    def plan(static, dynamic):
        before = f".shared .b8 used[{static}];\n.shared .b8 unused[40000];\n"
        return plan_of(kernel("st.shared.u8 [used], %r0;", before=before), shared=dynamic)

    assert demand(plan(1024, 98 * 1024)) is None
    assert demand(plan(1025, 98 * 1024)) == demand(plan(49153, 0)) == "shared_memory"


@pytest.mark.parametrize(("version", "most"), [("8.0", 4352), ("8.1", 32764)])
def test_parameter_space(version, most):
    for size, expected in ((most, None), (most + 1, "parameters")):
        text = kernel(params=f".param .b8 p[{size}]", version=version)
        assert demand(plan_of(text, args=[Struct(bytes(size))])) == expected


def hungry(live, times=1, directives=""):
    """A kernel that holds so many words at once, in new registers each time."""
    body = f".reg .b32 %v<{live * times}>; ld.param.u64 %rd0, [p];"
    for start in range(0, live * times, live):
        numbers = range(start, start + live)
        body += "".join(f"ld.volatile.global.u32 %v{i}, [%rd0+{4 * i}];" for i in numbers)
        body += "".join(f"st.volatile.global.u32 [%rd0+{8 * i}], %v{i};" for i in numbers)
    return kernel(body, ".param .u64 p", directives=directives)


HUNGRY = hungry(100)


@pytest.mark.ptxas
def test_registers_are_those_that_ptxas_gives():
    assert demand(plan_of(HUNGRY, args=[{"u64": 0}], block=512)) is None
    assert demand(plan_of(HUNGRY, args=[{"u64": 0}], block=1024)) == "registers"
    assert demand(plan_of(kernel(directives=".maxnreg 255"), block=1024)) is None


def test_without_ptxas_only_clear_cases_get_a_verdict(monkeypatch):
    monkeypatch.setenv("PTXSPLICE_PTXAS", "none")
    assert demand(plan_of(HUNGRY, args=[{"u64": 0}], block=256)) is None
    assert demand(plan_of(kernel("add.u32 %r0, %r0, 1;"), block=1024)) is None
    with pytest.raises(Unsupported, match="only ptxas can tell"):
        admit(plan_of(HUNGRY, args=[{"u64": 0}], block=1024), "h100")


def test_without_ptxas_registers_are_judged_by_liveness_and_bounds(monkeypatch):
    monkeypatch.setenv("PTXSPLICE_PTXAS", "none")

    def verdict(text, *buffers):
        return demand(plan_of(text, buffers, [{"u64": 0}], block=1024))

    assert verdict(hungry(20, times=10)) is None
    assert verdict(hungry(150)) == "registers"
    assert verdict(hungry(150, directives=".maxntid 1024")) is None
    assert verdict(hungry(150, directives=".maxntid 1024 .maxnreg 128")) == "registers"
    assert verdict(HUNGRY, Buffer("large", "u8", [1 << 40])) == "device_memory"


def test_a_version_older_than_the_modules_own_target():
    refused = admit(plan_of(kernel(version="6.5")), "a100")
    assert not refused and str(refused).startswith("refused (ptx_version)")
    assert admit(plan_of(kernel(version="7.0")), "a100")


def test_device_memory():
    plan = plan_of(kernel(), [Buffer("big", "f32", [8, 1 << 30], output=True)])
    assert (demand(plan), demand(plan, "a100")) == ("device_memory", None)


@pytest.mark.parametrize(
    ("pin", "product", "matches"),
    [
        ("rtx3090", "NVIDIA GeForce RTX 3090", True),
        ("rtx3090", "NVIDIA GeForce RTX 3090 Ti", False),
        ("h100", "NVIDIA H100 80GB HBM3", True),
        ("a100", "NVIDIA A100-SXM4-40GB", True),
        ("h200", "NVIDIA GH200 480GB", False),
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100 80GB HBM3", True),
        ("NVIDIA H100 PCIe", "NVIDIA H100 80GB HBM3", False),
    ],
)
def test_a_pinned_product(pin, product, matches):
    card = replace(load_target("h100"), product=product)
    assert demand(plan_of(kernel(), product=pin), card) == (None if matches else "target")


def test_the_users_own_target(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('arch = "8.6"\nmemory = "12 GB"\nShared_Memory = 1000\nptx_version = 8.7')
    mine = load_target(path)
    assert (mine.name, mine.arch, mine.memory, mine.ptx_version) == (
        "mine",
        "sm_86",
        12 << 30,
        (8, 7),
    )
    assert demand(plan_of(kernel(), shared=1001), path) == "shared_memory"
    path.write_text('base = "a100"\nmemory = "80 GiB"')
    assert (load_target(path).arch, load_target(path).memory) == ("sm_80", 80 << 30)
    for text, message in [
        ('base = "a100"\nmemroy = 1', "did you mean memory"),
        ('base = "a100"\npage = 0', "at least 1"),
        ("memory = 1", "'arch' is missing"),
    ]:
        path.write_text(text)
        with pytest.raises(PtxspliceError, match=message):
            load_target(path)


@pytest.mark.parametrize(("target", "fits"), [("100", False), ("100f", False), ("100a", True)])
def test_only_an_a_target_takes_more_than_48_kb_of_static_shared_memory(target, fits):
    text = kernel("st.shared.u8 [s], %r0;", before=".shared .b8 s[49153];\n", version="8.8")
    text = re.sub(r"sm_\d+", f"sm_{target}", text)
    assert demand(plan_of(text), "b200") == (None if fits else "shared_memory")
