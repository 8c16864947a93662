"""HIP kernels on the CPU, against what AMD's manuals say of each built-in."""

import math

import numpy as np
import pytest

from ptxsplice import Buffer, Fault, Launch, Plan, PtxspliceError, Unsupported, build, run
from ptxsplice.numerics import formats
from ptxsplice.source import PtxspliceWarning
from ptxsplice.toolchain import clang
from tests.support import cli

pytestmark = pytest.mark.hip

LANES = np.arange(32)
WORDS = np.random.default_rng(0).integers(0, 1 << 32, 1024, np.uint32)
START = """#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>
template <typename T, int N> using vec = T __attribute__((ext_vector_type(N)));
#define F(x) __float_as_uint(x)
extern "C" __global__ void k(const unsigned* in, unsigned* out) {
    const unsigned t = threadIdx.x, x = in[t];
    const float f = __uint_as_float(x);
"""


def results(tmp_path, body, given=WORDS, rows=1, arch="gfx1201", block=32):
    (tmp_path / "k.hip").write_text(f"{START}{body}\n}}\n")
    buffers = [Buffer("in", data=given), Buffer("out", "u32", (rows, block), output=True)]
    return run(
        Plan(tmp_path / "k.hip", buffers, [Launch("k", 1, block, ["in", "out"])], arch=arch)
    )["out"]


def each(tmp_path, expressions, **options):
    body = "".join(f"out[{32 * n} + t] = {text};\n" for n, text in enumerate(expressions))
    found = results(
        tmp_path, body.replace("@", "__builtin_amdgcn_"), rows=len(expressions), **options
    )
    return dict(zip(expressions, found, strict=True))


def test_exchanges_between_lanes(tmp_path):
    x, place = WORDS[:32], LANES % 16
    expected = {
        "@mbcnt_hi(~0u, @mbcnt_lo(0xf0f0, 1))": 1 + np.bitwise_count(0xF0F0 & (1 << LANES) - 1),
        "@ds_bpermute(4 * (t + 37), x)": x[(LANES + 5) % 32],
        "t < 9 ? @ds_bpermute(4 * (t + 4), x) : 7": np.where(
            LANES < 5, np.roll(x, -4), 7 * (LANES > 8)
        ),
        "t > 2 ? @readfirstlane(x) : 0": x[3] * (LANES > 2),
        "t & 1 ? @read_exec() : 0": 0xAAAAAAAA * (LANES & 1),
        "@readlane(x, 6)": x[6] + 0 * LANES,
        "@update_dpp(9u, x, 0x1b, 15, 15, false)": x[LANES ^ 3],
        "@update_dpp(9u, x, 0x102, 15, 15, false)": np.where(place < 14, np.roll(x, -2), 9),
        "@update_dpp(9u, x, 0x113, 15, 15, true)": np.where(place > 2, np.roll(x, 3), 0),
        "@update_dpp(9u, x, 0x121, 1, 15, true)": np.where(LANES < 16, x[(place - 1) % 16], 9),
        "@update_dpp(9u, x, 0x140, 15, 2, true)": np.where(place // 4 == 1, x[LANES ^ 15], 9),
        "@mov_dpp(x, 0x155, 15, 15, true)": x[LANES & 16 | 5],
        "@mov_dpp(x, 0x164, 15, 15, true)": x[LANES ^ 4],
        "@permlanex16(0u, x, 0x76543210, 0xfedcba98, false, false)": x[LANES ^ 16],
        "@permlane16(0u, x, 0x11111111, 0x22222222, false, false)": x[LANES & 16 | 1 + place // 8],
        "@ds_swizzle(x, 0x041f)": x[LANES ^ 1],
        "__shfl_xor(x, 5)": x[LANES ^ 5],
        "__shfl(x, 1, 8)": x[LANES & 24 | 1],
        "__shfl_up(x, 1, 16)": x[LANES - (place > 0)],
        "__shfl_down(x, 3)": x[LANES + 3 * (LANES < 29)],
        "__ballot(t % 4 == 1)": 0x22222222 + 0 * LANES,
        "blockDim.x + 100 * gridDim.x + blockIdx.x": 132 + 0 * LANES,
    }
    for text, found in each(tmp_path, expected).items():
        assert found.tolist() == expected[text].tolist(), text


def test_bits_and_buffers(tmp_path):
    x, y = (WORDS[n : n + 32].astype(np.int64) for n in (0, 32))
    buffer = "@make_buffer_rsrc((void*)in, 0, 40, 0x31004000)"
    expected = {
        "@perm(x, in[32 + t], 0x07000401)": x >> 24 << 24
        | (y & 255) << 16
        | (x & 255) << 8
        | y >> 8 & 255,
        "@perm(x, in[32 + t], 0x0c0d0b08)": 0xFF0000 | (x >> 31) * 0xFF00 | (y >> 15 & 1) * 0xFF,
        "@perm(x, 0, t & 4)": (x & 255) * (LANES >> 2 & 1),
        "__byte_perm(x, 0, 0x4401)": (x & 255) << 8 | x >> 8 & 255,
        "@alignbit(x, in[32 + t], 8)": (x & 255) << 24 | y >> 8,
        "@sbfe(x, 4, 8)": ((x >> 4 & 255 ^ 128) - 128) % (1 << 32),
        "@udot4(x, 0x0102, 1, false)": 2 * (x & 255) + (x >> 8 & 255) + 1,
        f"@raw_buffer_load_b32({buffer}, 4 * t, 0, 0)": x * (LANES < 10),
        f"@raw_buffer_load_b128({buffer}, 16 * t, 0, 0)[2]": WORDS[2:130:4] * (LANES < 2),
    }
    for text, found in each(tmp_path, expected).items():
        assert found.tolist() == expected[text].tolist(), text


def test_functions_are_near_their_values(tmp_path):
    x = np.linspace(0.01, 3, 32, dtype=np.float32)
    expected = {
        "@rcpf(f)": 1 / x,
        "@rsqf(f)": x**-0.5,
        "@exp2f(f)": 2**x,
        "@logf(f + 2)": np.log2(x + 2),
        "2 + @sinf(f)": 2 + np.sin(2 * np.pi * x.astype(float)),
        "expf(-20 * f)": np.exp((-20 * x).astype(float)),
        "logf(f + 2)": np.log(x + 2),
        "tanhf(-f)": np.tanh(-x),
        "erff(f)": [math.erf(each) for each in x],
        "__builtin_elementwise_exp2(vec<float, 2>{1, f})[1]": 2**x,
        "__builtin_elementwise_max(f, 1.f)": np.maximum(x, 1),
        "@fmed3f(f, 1, 2)": np.clip(x, 1, 2),
        "__high2float(__hfma2(__floats2half2_rn(1, 2), __float2half2_rn(3), make_half2(0, t)))": 6
        + LANES,
    }
    found = each(tmp_path, [f"F({text})" for text in expected], given=x)
    for (text, values), bits in zip(expected.items(), found.values(), strict=True):
        assert np.allclose(bits.view(np.float32), values, rtol=1e-6, atol=0), text


@pytest.mark.parametrize(("name", "type"), [("fp8", "e4m3"), ("bf8", "e5m2")])
def test_fp8_conversions_round_to_even_and_do_not_saturate(tmp_path, name, type):
    values = np.unique(np.nan_to_num(formats.value_table(type), posinf=0, neginf=0))
    x = np.resize([*values, *(values[1:] + values[:-1]) / 2, 460, 470, 6e4, 7e4, 1e-9], 1024)
    body = f"""out[t] = __builtin_amdgcn_cvt_pk_{name}_f32(0, f, 0x1234, true);
    out[1024 + t] = F(__builtin_amdgcn_cvt_f32_{name}(t << 8, 1));"""
    packed, unpacked = results(tmp_path, body, x.astype(np.float32), rows=2, block=1024)
    assert (packed == formats.from_float64(x, type).astype(np.uint32) << 24 | 0x1234).all()
    assert np.array_equal(unpacked[:256].view(np.float32), formats.value_table(type), True)


def wmma(tmp_path, arch, call, a, b, c):
    """Each lane reads its elements as AMD's manuals lay them out, and so writes its results."""
    k, row = ("i", "2 * i + t / 16") if arch == "gfx1100" else ("t / 16 * 8 + i", "t / 16 * 8 + i")
    n = 16 if arch == "gfx1100" else 8
    body = f"""const float* m = (const float*)in;
    vec<_Float16, {n}> a, b; vec<signed char, {n}> p, q; vec<float, 8> c, d;
    for (int i = 0; i < {n}; ++i) {{
        p[i] = a[i] = m[t % 16 * 16 + {k}]; q[i] = b[i] = m[256 + ({k}) * 16 + t % 16];
    }}
    for (int i = 0; i < 8; ++i) c[i] = m[512 + ({row}) * 16 + t % 16];
    {call.replace("@", "__builtin_amdgcn_wmma_")};
    for (int i = 0; i < 8; ++i) out[({row}) * 16 + t % 16] = F(d[i]);"""
    given = np.array([a, b, c], np.float32).ravel()
    return results(tmp_path, body, given, rows=8, arch=arch).view(np.float32).reshape(16, 16)


AS = "__builtin_convertvector"
BITS = "__builtin_bit_cast"
FORMS = {
    "gfx1100": [
        "d = @f32_16x16x16_f16_w32(a, b, c)",
        "vec<_Float16, 16> h = {}; for (int i = 0; i < 8; ++i) h[2 * i + 1] = c[i];"
        "h = @f16_16x16x16_f16_w32(a, b, h, true); for (int i = 0; i < 8; ++i) d[i] = h[2 * i + 1]",
        f"using W = vec<int, 4>; d = {AS}(@i32_16x16x16_iu8_w32(true, {BITS}(W, p), true,"
        f"{BITS}(W, q), {AS}(c, vec<int, 8>), false), vec<float, 8>)",
    ],
    "gfx1201": [
        "d = @f32_16x16x16_f16_w32_gfx12(a, b, c)",
        f"d = {AS}(@f16_16x16x16_f16_w32_gfx12(a, b, {AS}(c, vec<_Float16, 8>)), vec<float, 8>)",
        "vec<int, 2> u, v; for (int i = 0; i < 2; ++i) { int w = 4 * i;"
        "u[i] = __builtin_amdgcn_cvt_pk_fp8_f32(a[w], a[w + 1], 0, false);"
        "u[i] = __builtin_amdgcn_cvt_pk_fp8_f32(a[w + 2], a[w + 3], u[i], true);"
        "v[i] = __builtin_amdgcn_cvt_pk_bf8_f32(b[w], b[w + 1], 0, false);"
        "v[i] = __builtin_amdgcn_cvt_pk_bf8_f32(b[w + 2], b[w + 3], v[i], true); }"
        "d = @f32_16x16x16_fp8_bf8_w32_gfx12(u, v, c)",
    ],
}


@pytest.mark.parametrize(("arch", "call"), [(a, c) for a, calls in FORMS.items() for c in calls])
def test_wmma_multiplies_in_amds_layouts(tmp_path, arch, call):
    a, b, c = np.random.default_rng(1).integers(-7, 8, (3, 16, 16))
    found = wmma(tmp_path, arch, call, a, b, c)
    assert np.allclose(found, a @ b + c, rtol=0, atol=1e-3)
    # RDNA3 is inexact even on small integers.
    assert (found == a @ b + c).all() == (arch == "gfx1201" or "iu8" in call) or "h =" in call


def test_rdna3_needs_both_halves_of_the_wave_alike(tmp_path):
    call = "a[0] += t / 16; d = @f32_16x16x16_f16_w32(a, b, c)"
    with pytest.raises(Fault, match="halves of the wave hold different A"):
        wmma(tmp_path, "gfx1100", call, *np.ones((3, 16, 16)))


def test_races_and_bounds_are_checked(tmp_path):
    body = "__shared__ unsigned s[64]; s[t] = x; __syncthreads(); out[t] = s[63 - t];"
    assert results(tmp_path, body, block=64).tolist() == [WORDS[63::-1].tolist()]
    with pytest.raises(Fault, match=r"race|undefined"):
        results(tmp_path, body.replace("__syncthreads();", ""), block=64)
    with pytest.raises(Fault, match="out-of-bounds"):
        results(tmp_path, "out[t + 1] = x;")


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("out[t] = __builtin_amdgcn_lerp(x, 1, 2);", "built-in __builtin_amdgcn_lerp"),
        ('asm("v_fma_mix_f32 %0, %1, %1, %1" : "=v"(out[t]) : "v"(x));', "`v_fma_mix_f32`"),
        ('asm volatile("\\n\\ts_waitcnt lgkmcnt(0)");', "`s_waitcnt`"),
    ],
)
def test_what_the_cpu_cannot_run_is_refused_by_name(tmp_path, statement, named):
    with pytest.raises(Unsupported, match=named) as caught:
        results(tmp_path, statement)
    assert caught.value.line == START.count("\n") + 1


def test_a_built_in_of_another_card_is_refused(tmp_path):
    with pytest.raises(PtxspliceError, match="needs target feature"):
        results(tmp_path, "out[t] = __builtin_amdgcn_cvt_pk_fp8_f32(f, f, 0, 0);", arch="gfx1100")


def test_a_source_needs_no_include_and_no_arch(tmp_path):
    (tmp_path / "k.hip").write_text(
        'extern "C" __global__ void k(int* o) { int t = threadIdx.x; asm("" : "+v"(t)); o[t] = 5; }'
    )
    plan = Plan(
        tmp_path / "k.hip", [Buffer("o", "s32", (1,), output=True)], [Launch("k", 1, 1, ["o"])]
    )
    with pytest.warns(PtxspliceWarning, match="compiled for gfx1201"):
        assert run(plan)["o"] == 5


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1201"])
def test_a_code_object_has_the_kernel_unfused(tmp_path, arch):
    source = tmp_path / "k.hip"
    source.write_text(f"{START}out[t] = F(f * __uint_as_float(in[99]) + 3); }}")
    assert cli("build", source, "--arch", arch, "-o", tmp_path / "k.hsaco").exit_code == 0
    built = (tmp_path / "k.hsaco").read_bytes()
    assert built.startswith(b"\x7fELF") and b"k.kd" in built and arch.encode() in built
    (bitcode,) = build(source, tmp_path / "k.bc", arch=arch)
    card = "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-nogpulib"
    assembly = clang.run(["clang", *card, "-O3", "-S", bitcode, "-o", "-"]).decode()
    assert "mul_f32" in assembly and "fma" not in assembly
