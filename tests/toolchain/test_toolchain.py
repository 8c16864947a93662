"""ptxas, NVRTC, and the cache of compiled modules."""

import os
import subprocess
import sys

import pytest

from ptxsplice.source import PtxspliceError, Unsupported
from ptxsplice.toolchain import cache, nvrtc, ptxas
from tests.plan.kernels import SCALE, kernel


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXSPLICE_CACHE", str(tmp_path))


@pytest.mark.parametrize(
    ("target", "card", "arch"),
    [
        ("sm_80", None, "sm_90"),
        ("sm_80", 86, "sm_86"),
        ("texmode_unified, sm_90a", None, "sm_90a"),
        ("sm_100f", 103, "sm_103f"),
        ("sm_120", None, "sm_120"),
    ],
)
def test_the_architecture_follows_the_target(target, card, arch):
    assert ptxas.arch_for("// .target sm_35\n" + kernel(target=target), card) == arch


@pytest.mark.ptxas
@pytest.mark.parametrize("step", [ptxas.check, ptxas.assemble])
def test_errors_show_their_line(step):
    step("// café\n" + kernel("wgmma.fence.sync.aligned;", target="sm_90a").rstrip())
    with pytest.raises(PtxspliceError) as caught:
        step(kernel("  mad.lo.u32 %r0, %laneid, 4, 0;"), name="my file.ptx")
    assert str(caught.value).startswith("my file.ptx:7:3: ptxas refuses this")
    assert "7 |   mad.lo.u32" in str(caught.value)


@pytest.mark.ptxas
def test_usage_and_externs():
    body = ".shared .b32 s[64]; st.volatile.shared.u32 [s], 1; call absent;"
    assembly = ptxas.assemble(kernel(body, before=".extern .func absent();\n"))
    assert assembly.relocatable and not ptxas.assemble(SCALE).relocatable
    assert assembly.usage["k"].shared_bytes == 256 and assembly.usage["k"].registers > 0


@pytest.mark.ptxas
def test_usage_without_the_calling_convention():
    callee = ".func (.reg .b32 a, .reg .b32 b) two() { mov.b32 a, 1; mov.b32 b, 2; ret; }\n"
    assert ptxas.assemble(kernel("call (%r0, %r1), two;", before=callee)).usage["k"].registers > 0


@pytest.mark.ptxas
def test_fusion_is_off():
    def code(rounding):
        body = f"mul{rounding}.f32 %f1, %f1, %f0; add{rounding}.f32 %f1, %f1, %f0"
        return ptxas.assemble(SCALE.replace("mul.f32 %f1, %f1, %f0", body)).cubin

    assert code("") == code(".rn")


@pytest.mark.ptxas
def test_modules_are_cached_by_content(tmp_path):
    first, again = ptxas.assemble(SCALE, name="a"), ptxas.assemble(SCALE, name="b")
    assert not first.cached and again == first._replace(cached=True)
    (stored,) = (tmp_path / "compiled").iterdir()
    stored.write_bytes(stored.read_bytes()[:-1])
    assert ptxas.assemble(SCALE).cubin == first.cubin
    assert not ptxas.assemble(SCALE, "sm_89").cached
    assert not ptxas.assemble(SCALE.replace("mul.f32", "add.f32")).cached


def test_the_cache_drops_what_was_used_least_recently(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 300)
    for age, key in enumerate("ab"):
        cache.store(key, bytes(100))
        os.utime(tmp_path / "compiled" / key, (age, age))
    cache.fetch("a")
    cache.store("c", bytes(100))
    assert [key for key in "abc" if cache.fetch(key)] == ["a", "c"]


def test_small_stores_seldom_list_the_cache(monkeypatch):
    listings = []
    monkeypatch.setattr(cache, "_prune", listings.append)
    for number in range(200):
        cache.store(str(number), bytes([number]) * 4000)
    assert len(listings) <= 1


def test_a_missing_ptxas_names_the_remedy(monkeypatch):
    monkeypatch.setenv("PTXSPLICE_PTXAS", "none")
    assert not ptxas.available()
    with pytest.raises(Unsupported, match="pip install"):
        ptxas.check(SCALE)


def test_a_mistyped_ptxas_does_not_turn_the_checks_off(monkeypatch):
    monkeypatch.setenv("PTXSPLICE_PTXAS", "absent")
    with pytest.raises(PtxspliceError, match="absent, which is no program"):
        ptxas.available()


@pytest.mark.ptxas
def test_a_module_newer_than_ptxas_names_the_way_round():
    with pytest.raises(Unsupported, match="PTXSPLICE_PTXAS=none"):
        ptxas.check(SCALE.replace(".version 8.7", ".version 99.0"))


@pytest.mark.ptxas
def test_a_later_minor_version_passes_if_nothing_of_it_is_used():
    major = int(ptxas.version().partition(".")[0]) - 4  # CUDA 13 has PTX 9
    later = "// .version 1.0\n" + SCALE.replace(".version 8.7", f".version {major}.9")
    assert ptxas.assemble(later, use_cache=False).cubin
    with pytest.raises(Unsupported, match=r"(?s)Unsupported \.version.*frobnicate") as raised:
        ptxas.check(later.replace("ret;", "frobnicate; ret;"))
    assert raised.value.kind == "old_ptxas"


@pytest.mark.nvrtc
def test_cuda_compiles_with_its_own_headers_and_ours():
    source = """#include <cuda_fp16.h>
    #include <cuda_fp8.h>
    #include "mine.h"
    extern "C" __device__ float f(float a, __half b) { return a * __half2float(b) + BIAS; }"""
    text = nvrtc.compile_ptx(source, "f.cu", "sm_52", {"mine.h": "#define BIAS 3"}, ["-rdc=true"])
    assert ".func" in text and "mul.rn.f32" in text and "fma" not in text


@pytest.mark.nvrtc
def test_cuda_errors_show_their_line():
    with pytest.raises(PtxspliceError, match=r'mon é.cu:2:3: .*"y" is undefined\n 2 \|   return y'):
        nvrtc.compile_ptx("__device__ int f() {\n  return y;\n}", "mon é.cu")


def test_numpy_is_not_imported():
    script = "from ptxsplice.toolchain import nvrtc, ptxas; import sys; nvrtc.available()"
    subprocess.run(
        [sys.executable, "-c", script + "; sys.exit('numpy' in sys.modules)"], check=True
    )


@pytest.mark.ptxas
@pytest.mark.nvrtc
@pytest.mark.parametrize("target", ["sm_101", "sm_101a", "sm_101f"])
def test_thor_is_built_under_the_name_that_the_toolchain_knows(target):
    text = f".version 8.8\n.target {target}\n.address_size 64\n.visible .entry k() {{ ret; }}"
    ptxas.check(text)
    assert ptxas.assemble(text).cubin
    assert ".func" in nvrtc.compile_ptx("__device__ void f() {}", "f.cu", target, {}, ["-dc"])
