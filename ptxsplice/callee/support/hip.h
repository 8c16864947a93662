// ---- The HIP side, for RDNA3 and RDNA4 with waves of 32 lanes ----
// Exact operations give PTX's bits, but for the payload of a NaN. Approximate ones are AMD's own.

#if __has_include(<hip/hip_runtime.h>)
#include <hip/hip_runtime.h>
#else
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
struct ptxsplice_index { unsigned x, y, z; };
#define PTXSPLICE_XYZ(name) \
    (ptxsplice_index{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z()})
#define threadIdx PTXSPLICE_XYZ(workitem_id)
#define blockIdx PTXSPLICE_XYZ(workgroup_id)
#define blockDim PTXSPLICE_XYZ(workgroup_size)
#define gridDim \
    (ptxsplice_index{PTXSPLICE_XYZ(grid_size).x / blockDim.x, PTXSPLICE_XYZ(grid_size).y / blockDim.y, \
                     PTXSPLICE_XYZ(grid_size).z / blockDim.z})
PTXSPLICE_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#endif

namespace ptxsplice {

template <typename T, int COUNT> using Native = T __attribute__((ext_vector_type(COUNT)));
using NativePair = Native<_Float16, 2>;

PTXSPLICE_INLINE u32 lane_id() { return __builtin_amdgcn_mbcnt_lo(~0u, 0); }
PTXSPLICE_INLINE void exit_thread() { __builtin_amdgcn_endpgm(); }
PTXSPLICE_INLINE void trap_kernel() { __builtin_trap(); }
// With no runtime to print its message, a failed assertion only stops the kernel.
PTXSPLICE_INLINE void system_assertfail(u64, u64, u32, u64, u64) { __builtin_trap(); }

// Integers. Division by zero gives all ones, as on NVIDIA's cards.
#define PTXSPLICE_INTEGER(T, Wide) \
    PTXSPLICE_INLINE T divide(T a, T b) { return !b ? T(-1) : T(-1) < 0 && b == T(-1) ? T(0 - Bits<T>(a)) : a / b; } \
    PTXSPLICE_INLINE T modulo(T a, T b) { return !b ? T(-1) : T(-1) < 0 && b == T(-1) ? 0 : a % b; } \
    PTXSPLICE_INLINE T multiply_high(T a, T b) { return Wide(a) * b >> 8 * sizeof a; }
using u128 = unsigned __int128;
PTXSPLICE_INTEGER(u32, u64) PTXSPLICE_INTEGER(int, i64) PTXSPLICE_INTEGER(u64, u128) PTXSPLICE_INTEGER(i64, __int128)

PTXSPLICE_INLINE u32 count_ones(u32 a) { return __builtin_popcount(a); }
PTXSPLICE_INLINE u32 count_ones(u64 a) { return __builtin_popcountll(a); }
PTXSPLICE_INLINE u32 leading_zeros(u32 a) { return a ? __builtin_clz(a) : 32; }
PTXSPLICE_INLINE u32 leading_zeros(u64 a) { return a ? __builtin_clzll(a) : 64; }
PTXSPLICE_INLINE u32 reverse_bits(u32 a) { return __builtin_bitreverse32(a); }
PTXSPLICE_INLINE u64 reverse_bits(u64 a) { return __builtin_bitreverse64(a); }
template <typename A, typename B>
PTXSPLICE_INLINE u32 dot_bytes(A a, B b, u32 sum) {
    return __builtin_amdgcn_sudot4(Same<A, int>::value, a, Same<B, int>::value, b, sum, false);
}
PTXSPLICE_INLINE u32 permute_bytes(u32 low, u32 high, u32 choice) {
    const u32 pairs = (choice & 0xff) | (choice & 0xff00) << 8, digits = (pairs | pairs << 4) & 0x0f0f0f0f;
    const u32 picked = __builtin_amdgcn_perm(high, low, digits & 0x07070707);
    const u32 spread = (digits >> 3 & 0x01010101) * 0xff, signs = (picked >> 7 & 0x01010101) * 0xff;
    return (picked & ~spread) | (signs & spread);
}
PTXSPLICE_INLINE u32 pack(u16 low, u16 high) { return low | u32(high) << 16; }
PTXSPLICE_INLINE u64 pack(u32 low, u32 high) { return low | u64(high) << 32; }
PTXSPLICE_INLINE u16 high_half(u32 both) { return both >> 16; }

// Modifiers. AMD rounds to the nearest, so another rounding is a correction of that.
#define PTXSPLICE_HAS(...) Has<__VA_ARGS__, Modifiers...>::value
template <typename... Modifiers>
struct Directed { enum : bool { value = PTXSPLICE_HAS(rz) || PTXSPLICE_HAS(rm) || PTXSPLICE_HAS(rp) }; };

// The bits of the nearest float, moved as the rounding asks; `error` is the exact value less it.
template <typename... Modifiers, typename Word, typename Error>
PTXSPLICE_INLINE Word corrected(Word nearest, Error error) {
    const bool negative = nearest >> (8 * sizeof nearest - 1);
    const bool grow = negative ? error < 0 : error > 0, shrink = negative ? error > 0 : error < 0;
    const bool outward = negative ? PTXSPLICE_HAS(rm) : PTXSPLICE_HAS(rp);
    return !Directed<Modifiers...>::value ? nearest : outward ? nearest + grow : nearest - shrink;
}
template <typename... Modifiers>
PTXSPLICE_INLINE float narrowed(double high, double low = 0) {
    const float nearest = high;
    return as<float>(corrected<Modifiers...>(as<u32>(nearest), high - nearest + low));
}
template <typename... Modifiers>
PTXSPLICE_INLINE float directed_sum(double a, double b) {
    const double sum = PTXSPLICE_HAS(rm) ? -(-a - b) : a + b, of_b = sum - a;  // rm: x - x is -0
    return narrowed<Modifiers...>(sum, __builtin_isfinite(sum) ? (a - (sum - of_b)) + (b - of_b) : 0);
}

template <typename T> struct Least { static constexpr T normal = 0x1p-126f; };
template <> struct Least<double> { static constexpr double normal = 0x1p-1022; };
template <> struct Least<_Float16> { static constexpr _Float16 normal = 0x1p-14f; };

template <typename... Modifiers, typename T>
PTXSPLICE_INLINE T taken(T a) {
    if constexpr (PTXSPLICE_HAS(ftz)) return __builtin_elementwise_abs(a) < Least<T>::normal ? a * T(0) : a;
    else return a;
}
template <typename... Modifiers, typename T>
PTXSPLICE_INLINE T given(T d) {
    if constexpr (PTXSPLICE_HAS(sat)) d = d > T(0) ? d < T(1) ? d : T(1) : T(0);
    if constexpr (PTXSPLICE_HAS(relu)) d = d <= T(0) ? T(0) : d;
    return taken<Modifiers...>(d);
}
template <typename... Modifiers>
PTXSPLICE_INLINE NativePair given_pair(NativePair d) { return {given<Modifiers...>(d[0]), given<Modifiers...>(d[1])}; }

// Conversions. Of two floats, the first goes to the low half. fp8 saturates.
template <typename... Modifiers>
PTXSPLICE_INLINE float to_float(f16x1 a) { return given<Modifiers...>(float(as<_Float16>(a))); }
template <typename... Modifiers>
PTXSPLICE_INLINE float to_float(bf16x1 a) { return given<Modifiers...>(as<float>(u32(a.bits) << 16)); }
template <typename... Modifiers>
PTXSPLICE_INLINE float to_float(double a) { return given<Modifiers...>(narrowed<Modifiers...>(a)); }
template <typename... Modifiers>
PTXSPLICE_INLINE double to_double(float a) { return given<Modifiers...>(a); }

// A NaN stays one; all else is held within a size.
template <typename T>
PTXSPLICE_INLINE T within(T a, Given<T> most) {
    return __builtin_elementwise_minimum(__builtin_elementwise_maximum(a, -most), most);
}

template <typename... Modifiers>
PTXSPLICE_INLINE f16x1 to_f16(float a) {
    a = given<Modifiers...>(PTXSPLICE_HAS(satfinite) ? within(a, 65504) : a);
    const _Float16 nearest = a;
    return as<f16x1>(corrected<Modifiers...>(as<u16>(nearest), a - float(nearest)));
}
// A float holds every integer exactly up to far past f16's range.
template <typename... Modifiers, typename T>
PTXSPLICE_INLINE f16x1 integer_to_f16(T a) { return to_f16<Modifiers...>(float(a)); }
template <typename... Modifiers>
PTXSPLICE_INLINE bf16x1 to_bf16(float a) {
    a = given<Modifiers...>(PTXSPLICE_HAS(satfinite) ? within(a, 0x1.fep127f) : a);
    const u16 nearest = a != a ? 0x7fff : (as<u32>(a) + 0x7fff + (as<u32>(a) >> 16 & 1)) >> 16;
    return as<bf16x1>(corrected<Modifiers...>(nearest, a - as<float>(u32(nearest) << 16)));
}
template <typename... Modifiers>
PTXSPLICE_INLINE u32 to_tf32(float a) {
    const u32 bits = as<u32>(given<Modifiers...>(PTXSPLICE_HAS(satfinite) ? within(a, 0x1.ffcp127f) : a));
    const u32 half = PTXSPLICE_HAS(rz) ? 0 : PTXSPLICE_HAS(rna) ? 0x1000 : 0xfff + (bits >> 13 & 1);
    return (a != a ? 0x7fffffff : bits + half) & ~0x1fffu;
}
template <typename... Modifiers>
PTXSPLICE_INLINE f16x2 to_f16x2(float low, float high) {
    return as<f16x2>(pack(to_f16<Modifiers...>(low).bits, to_f16<Modifiers...>(high).bits));
}
template <typename... Modifiers>
PTXSPLICE_INLINE bf16x2 to_bf16x2(float low, float high) {
    return as<bf16x2>(pack(to_bf16<Modifiers...>(low).bits, to_bf16<Modifiers...>(high).bits));
}

// One fp8 with FRACTION bits and the exponent BIAS, from a value within its range.
template <int FRACTION, int BIAS>
PTXSPLICE_INLINE u32 encode_fp8(float a) {
    // Adding a power of two 23 - FRACTION places above the value's rounds it, and leaves its digits.
    const u32 size = as<u32>(a) & 0x7fffffff, least = (128 - BIAS) << 23;
    const u32 power = __builtin_elementwise_max(size & 0x7f800000, least);
    const u32 rounder = power + ((23 - FRACTION) << 23);
    const u32 code = as<u32>(as<float>(size) + as<float>(rounder)) - rounder + ((power - least) >> (23 - FRACTION));
    return a != a ? 0x7f : (as<u32>(a) >> 24 & 0x80) | code;
}
// The same for two halves at once. f16 has no room above e5m2 for such a sum, but the same exponent.
template <int FRACTION>
PTXSPLICE_INLINE u32 encode_fp8_pair(NativePair a) {
    const u32 size = as<u32>(a) & 0x7fff7fff, nan = ((size + 0x03ff03ff) >> 15 & 0x00010001) * 0x7f;
    u32 codes;
    if constexpr (FRACTION == 2) {
        const u32 finite = size & ~(nan << 8);
        codes = (finite + 0x007f007f + (finite >> 8 & 0x00010001)) >> 8;
    } else {
        const NativePair power = as<NativePair>(size & 0x7c007c00), least = 0x1p-6f;
        const NativePair rounder = __builtin_elementwise_max(power, least) * _Float16(128);
        codes = as<u32>((as<NativePair>(size) + rounder - rounder) * _Float16(0x1p-8f)) >> 7;
    }
    return __builtin_amdgcn_perm(0, (codes & 0x007f007f) | nan | (as<u32>(a) >> 8 & 0x00800080), 0x0200);
}

#ifdef __GFX12__
#define PTXSPLICE_ENCODE(name, FRACTION, BIAS) __builtin_amdgcn_cvt_pk_##name##_f32(low, high, 0, false)
#define PTXSPLICE_ENCODE_PAIR(name, FRACTION, BIAS) __builtin_amdgcn_cvt_pk_##name##_f32(pair[0], pair[1], 0, false)
#else
#define PTXSPLICE_ENCODE(name, FRACTION, BIAS) encode_fp8<FRACTION, BIAS>(low) | encode_fp8<FRACTION, BIAS>(high) << 8
#define PTXSPLICE_ENCODE_PAIR(name, FRACTION, BIAS) encode_fp8_pair<FRACTION>(pair)
#endif
#define PTXSPLICE_TO_FP8(function, most, ...) \
    template <typename... Modifiers> PTXSPLICE_INLINE u16 function(float low, float high) { \
        low = within(given<Modifiers...>(low), most), high = within(given<Modifiers...>(high), most); \
        return PTXSPLICE_ENCODE(__VA_ARGS__); \
    } \
    template <typename... Modifiers> PTXSPLICE_INLINE u16 function(f16x2 a) { \
        const NativePair pair = within(given_pair<Modifiers...>(as<NativePair>(a)), NativePair(most)); \
        return PTXSPLICE_ENCODE_PAIR(__VA_ARGS__); \
    }
PTXSPLICE_TO_FP8(to_e4m3x2, 448, fp8, 3, 7) PTXSPLICE_TO_FP8(to_e5m2x2, 57344, bf8, 2, 15)

// Two fp8 that stand in the high bytes of a word's halves, as f16.
template <typename Element>
PTXSPLICE_INLINE u32 widen_fp8(u32 word) {
    if (Same<Element, e5m2>::value) return word & 0xff00ff00;
    const u32 size = (word & 0x7f007f00) >> 1, nan = (size + 0x00800080) & 0x40004000;
    return as<u32>(as<NativePair>((word & 0x80008000) | size | nan) * _Float16(256));
}
template <typename Element, typename... Modifiers>
PTXSPLICE_INLINE f16x2 from_fp8(u16 pair) {
    return as<f16x2>(given_pair<Modifiers...>(as<NativePair>(widen_fp8<Element>(u32(pair) << 16 | u16(pair << 8)))));
}
template <typename... Modifiers> PTXSPLICE_INLINE f16x2 from_e4m3x2(u16 a) { return from_fp8<e4m3, Modifiers...>(a); }
template <typename... Modifiers> PTXSPLICE_INLINE f16x2 from_e5m2x2(u16 a) { return from_fp8<e5m2, Modifiers...>(a); }

template <typename... Modifiers, typename T>
PTXSPLICE_INLINE T rounded(T a) {
    a = taken<Modifiers...>(a);
    if constexpr (PTXSPLICE_HAS(rni)) a = __builtin_elementwise_roundeven(a);
    if constexpr (PTXSPLICE_HAS(rzi)) a = __builtin_elementwise_trunc(a);
    if constexpr (PTXSPLICE_HAS(rmi)) a = __builtin_elementwise_floor(a);
    if constexpr (PTXSPLICE_HAS(rpi)) a = __builtin_elementwise_ceil(a);
    return given<Modifiers...>(a);
}
template <typename Integer, typename T>
PTXSPLICE_INLINE Integer saturated(T whole) {
    constexpr Integer top = Bits<Integer>(1) << (8 * sizeof(Integer) - 1);
    constexpr Integer least = Integer(-1) < 0 ? top : 0, most = ~least;
    if (whole != whole) return sizeof(T) == 4 && sizeof(Integer) == 4 ? 0 : top;
    return whole <= T(least) ? least : whole >= T(most) ? most : Integer(whole);
}
#define PTXSPLICE_CONVERT_INTEGER(name, T) \
    template <typename... Modifiers, typename Float> PTXSPLICE_INLINE T name(Float a) { \
        return saturated<T>(rounded<Modifiers..., plain>(a)); \
    } \
    template <typename... Modifiers> PTXSPLICE_INLINE double to_double(T a) { \
        if constexpr (sizeof a == 4 || !Directed<Modifiers...>::value) return given<Modifiers...>(double(a)); \
        const double high = a - u32(a), nearest = a; \
        return given<Modifiers...>(as<double>(corrected<Modifiers...>(as<u64>(nearest), high - nearest + u32(a)))); \
    } \
    template <typename... Modifiers> PTXSPLICE_INLINE float to_float(T a) { \
        if constexpr (!Directed<Modifiers...>::value) return given<Modifiers...>(float(a)); \
        return given<Modifiers...>(narrowed<Modifiers...>(to_double<Modifiers...>(a))); \
    }
PTXSPLICE_CONVERT_INTEGER(to_s32, int) PTXSPLICE_CONVERT_INTEGER(to_u32, u32)
PTXSPLICE_CONVERT_INTEGER(to_s64, i64) PTXSPLICE_CONVERT_INTEGER(to_u64, u64)
#define PTXSPLICE_CONVERT_NARROW(name, T, least, most) \
    template <typename... Modifiers> PTXSPLICE_INLINE T name(float a) { \
        const int whole = to_s32<Modifiers...>(a); \
        return whole < least ? least : whole > most ? most : whole; \
    }
PTXSPLICE_CONVERT_NARROW(to_s16, int, -32768, 32767) PTXSPLICE_CONVERT_NARROW(to_u16, u32, 0, 65535)
PTXSPLICE_CONVERT_NARROW(to_s8, int, -128, 127) PTXSPLICE_CONVERT_NARROW(to_u8, u32, 0, 255)
// An inexact float is made odd, so that rounding twice is like rounding once.
template <typename... Modifiers, typename T>
PTXSPLICE_INLINE bf16x1 integer_to_bf16(T a) {
    const float cut = to_float<rz>(a);
    return to_bf16<Modifiers...>(as<float>(as<u32>(cut) | (T(cut) != a)));
}

// Floating point. A formula takes float, double or _Float16; bf16 is worked out in float.
template <typename... Modifiers, typename Formula, typename T, typename... Rest>
PTXSPLICE_INLINE T compute(Formula formula, T a, Rest... rest) {
    static_assert(Same<T, float>::value || !Directed<Modifiers...>::value, "on AMD, only floats have this rounding");
    if constexpr (Same<T, f16x1>::value) {
        return as<T>(compute<Modifiers...>(formula, as<_Float16>(a), as<_Float16>(rest)...));
    } else if constexpr (Same<T, bf16x1>::value) {
        return to_bf16(compute<Modifiers...>(formula, to_float(a), to_float(rest)...));
    } else if constexpr (Same<T, f16x2>::value || Same<T, bf16x2>::value) {
        return as<T>(pack(compute<Modifiers...>(formula, a[0], rest[0]...).bits,
                          compute<Modifiers...>(formula, a[1], rest[1]...).bits));
    } else {
        return given<Modifiers...>(T(formula(taken<Modifiers...>(a), taken<Modifiers...>(rest)...)));
    }
}

// Each function of PTX, for one number. Only floats take the branches for a directed rounding.
template <typename... Modifiers>
struct Formula {
    enum : bool { directed = Directed<Modifiers...>::value, flushes = PTXSPLICE_HAS(ftz) };
    template <typename T> static constexpr bool quick = PTXSPLICE_HAS(approx) && flushes && sizeof(T) == 4;
#define PTXSPLICE_FORMULA template <typename T> static PTXSPLICE_INLINE T

    PTXSPLICE_FORMULA add(T a, T b) { return directed ? T(directed_sum<Modifiers...>(a, b)) : a + b; }
    PTXSPLICE_FORMULA subtract(T a, T b) { return directed ? T(directed_sum<Modifiers...>(a, -b)) : a - b; }
    PTXSPLICE_FORMULA multiply(T a, T b) { return directed ? T(narrowed<Modifiers...>(double(a) * b)) : a * b; }
    PTXSPLICE_FORMULA divide(T a, T b) { return directed ? T(narrowed<Modifiers...>(double(a) / b)) : a / b; }
    PTXSPLICE_FORMULA multiply_add(T a, T b, T c) {
        return directed ? T(directed_sum<Modifiers...>(double(a) * b, c)) : __builtin_elementwise_fma(a, b, c);
    }
    PTXSPLICE_FORMULA minimum(T a, T b) { return spoilt(a, b) ? a + b : __builtin_elementwise_min(a, b); }
    PTXSPLICE_FORMULA maximum(T a, T b) { return spoilt(a, b) ? a + b : __builtin_elementwise_max(a, b); }
    PTXSPLICE_FORMULA absolute(T a) { return __builtin_elementwise_abs(a); }
    PTXSPLICE_FORMULA negate(T a) { return -a; }
    PTXSPLICE_FORMULA reciprocal(T a) { return quick<T> ? T(__builtin_amdgcn_rcpf(a)) : divide(T(1), a); }
    PTXSPLICE_FORMULA square_root(T a) {
        if (directed) return narrowed<Modifiers...>(__builtin_sqrt(a));
        return quick<T> ? T(__builtin_amdgcn_sqrtf(a)) : __builtin_elementwise_sqrt(a);
    }
    PTXSPLICE_FORMULA approx_rsqrt(T a) {
        return flushes && sizeof a == 4 ? T(__builtin_amdgcn_rsqf(a)) : 1 / __builtin_elementwise_sqrt(a);
    }
    PTXSPLICE_FORMULA approx_exp2(T a) { return flushes ? __builtin_amdgcn_exp2f(a) : __builtin_exp2f(a); }
    PTXSPLICE_FORMULA approx_log2(T a) { return flushes ? __builtin_amdgcn_logf(a) : __builtin_log2f(a); }
    PTXSPLICE_FORMULA approx_sin(T a) { return __builtin_sinf(a); }
    PTXSPLICE_FORMULA approx_cos(T a) { return __builtin_cosf(a); }
    PTXSPLICE_FORMULA approx_tanh(T a) {
        const float power = __builtin_amdgcn_exp2f(float(a) * 0x1.715476p+1f);
        return __builtin_fabsf(a) < 0.01f ? a : T(1 - 2 * __builtin_amdgcn_rcpf(power + 1));
    }

    template <typename T>
    static PTXSPLICE_INLINE bool spoilt(T a, T b) { return PTXSPLICE_HAS(keep_nan) && (a != a || b != b); }
};

#define PTXSPLICE_FUNCTION(T, name, parameters, ...) \
    template <typename... Modifiers> PTXSPLICE_INLINE T name parameters { \
        return compute<Modifiers...>([](auto... x) { return Formula<Modifiers...>::name(x...); }, __VA_ARGS__); \
    }
#define PTXSPLICE_OF_ONE(T, name) PTXSPLICE_FUNCTION(T, name, (T a), a)
#define PTXSPLICE_OF_TWO(T, name) PTXSPLICE_FUNCTION(T, name, (T a, T b), a, b)
#define PTXSPLICE_ARITHMETIC(T) \
    PTXSPLICE_OF_TWO(T, add) PTXSPLICE_OF_TWO(T, subtract) PTXSPLICE_OF_TWO(T, multiply) \
    PTXSPLICE_OF_TWO(T, divide) PTXSPLICE_OF_TWO(T, minimum) PTXSPLICE_OF_TWO(T, maximum) \
    PTXSPLICE_OF_ONE(T, absolute) PTXSPLICE_OF_ONE(T, negate) PTXSPLICE_OF_ONE(T, reciprocal) \
    PTXSPLICE_OF_ONE(T, square_root) PTXSPLICE_OF_ONE(T, approx_rsqrt) PTXSPLICE_OF_ONE(T, approx_exp2) \
    PTXSPLICE_OF_ONE(T, approx_log2) PTXSPLICE_OF_ONE(T, approx_sin) PTXSPLICE_OF_ONE(T, approx_cos) \
    PTXSPLICE_OF_ONE(T, approx_tanh) PTXSPLICE_FUNCTION(T, multiply_add, (T a, T b, T c), a, b, c)
PTXSPLICE_ARITHMETIC(float) PTXSPLICE_ARITHMETIC(double)
PTXSPLICE_ARITHMETIC(f16x1) PTXSPLICE_ARITHMETIC(f16x2)
PTXSPLICE_ARITHMETIC(bf16x1) PTXSPLICE_ARITHMETIC(bf16x2)

// With no modifier, two halves take one instruction.
PTXSPLICE_INLINE NativePair native(f16x2 a) { return as<NativePair>(a); }
PTXSPLICE_INLINE f16x2 add(f16x2 a, f16x2 b) { return as<f16x2>(native(a) + native(b)); }
PTXSPLICE_INLINE f16x2 subtract(f16x2 a, f16x2 b) { return as<f16x2>(native(a) - native(b)); }
PTXSPLICE_INLINE f16x2 multiply(f16x2 a, f16x2 b) { return as<f16x2>(native(a) * native(b)); }
PTXSPLICE_INLINE f16x2 minimum(f16x2 a, f16x2 b) { return as<f16x2>(__builtin_elementwise_min(native(a), native(b))); }
PTXSPLICE_INLINE f16x2 maximum(f16x2 a, f16x2 b) { return as<f16x2>(__builtin_elementwise_max(native(a), native(b))); }
PTXSPLICE_INLINE f16x2 absolute(f16x2 a) { return as<f16x2>(a.bits & 0x7fff7fff); }
PTXSPLICE_INLINE f16x2 multiply_add(f16x2 a, f16x2 b, f16x2 c) {
    return as<f16x2>(__builtin_elementwise_fma(native(a), native(b), native(c)));
}

// Addresses. Shared memory is address space 3, constant memory 4 and a thread's own 5.
#define PTXSPLICE_IN(space) __attribute__((address_space(space)))
#define PTXSPLICE_SPACE(name, Number, space) \
    PTXSPLICE_INLINE Number name##_address(const void* pointer) { return u64((const PTXSPLICE_IN(space) u8*)pointer); } \
    PTXSPLICE_INLINE u64 from_##name(Number address) { return u64((const u8*)(const PTXSPLICE_IN(space) u8*)u64(address)); }
PTXSPLICE_SPACE(shared, u32, 3) PTXSPLICE_SPACE(constant, u64, 4) PTXSPLICE_SPACE(local, u64, 5)

template <typename T> PTXSPLICE_INLINE auto pointer_to(const void* address) { return (PTXSPLICE_IN(1) T*)u64(address); }
template <typename T> PTXSPLICE_INLINE auto pointer_to(u32 address) { return (PTXSPLICE_IN(3) T*)u64(address); }
template <typename T> PTXSPLICE_INLINE auto pointer_to(constant a) { return (PTXSPLICE_IN(4) T*)a.address; }
template <typename T> PTXSPLICE_INLINE auto pointer_to(local a) { return (PTXSPLICE_IN(5) T*)a.address; }
template <typename T> PTXSPLICE_INLINE auto pointer_to(generic a) { return (T*)a.address; }

// Barriers and fences.
template <typename... Modifiers>
PTXSPLICE_INLINE void fence() {
    if constexpr (PTXSPLICE_HAS(cta)) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    else if constexpr (PTXSPLICE_HAS(sys)) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
    else __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
}
PTXSPLICE_INLINE void sync_block() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
PTXSPLICE_INLINE void sync_warp(u32 = ~0u) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
PTXSPLICE_INLINE u32 sync_block_count(bool vote) {
    __shared__ u32 votes;
    votes = 0;
    sync_block();
    if (vote) __atomic_fetch_add(&votes, 1, __ATOMIC_RELAXED);
    sync_block();
    const u32 count = votes;
    sync_block();
    return count;
}
PTXSPLICE_INLINE bool sync_block_and(bool vote) { return !sync_block_count(!vote); }
PTXSPLICE_INLINE bool sync_block_or(bool vote) { return sync_block_count(vote); }

// Memory: `read` and `write` move a Vec of u8, u16, u32 or u64, for `load` and `store`.
// Kernels keep values of several types in one place, so plain accesses are copies of bytes.
#define PTXSPLICE_WATCHED (PTXSPLICE_HAS(volatile_) || PTXSPLICE_HAS(relaxed) || PTXSPLICE_HAS(acquire) || PTXSPLICE_HAS(release))

template <typename... Modifiers, typename T, int COUNT, typename Address>
PTXSPLICE_INLINE void read(Vec<T, COUNT>& found, Address address) {
    Native<T, COUNT> items;
    if constexpr (PTXSPLICE_WATCHED) items = *pointer_to<volatile Native<T, COUNT>>(address);
    else __builtin_memcpy(&items, pointer_to<Native<T, COUNT>>(address), sizeof items);
    if constexpr (PTXSPLICE_HAS(acquire)) fence<Modifiers...>();
    found = as<Vec<T, COUNT>>(items);
}
template <typename... Modifiers, typename T, int COUNT, typename Address>
PTXSPLICE_INLINE void read(Vec<T, COUNT>& found, Address address, bool condition) {
    found = {};
    if (condition) read<Modifiers...>(found, address);
}
template <typename... Modifiers, typename Address, typename T, int COUNT>
PTXSPLICE_INLINE void write(Address address, Vec<T, COUNT> values) {
    const auto items = as<Native<T, COUNT>>(values);
    if constexpr (PTXSPLICE_HAS(release)) fence<Modifiers...>();
    if constexpr (PTXSPLICE_WATCHED) *pointer_to<volatile Native<T, COUNT>>(address) = items;
    else __builtin_memcpy(pointer_to<Native<T, COUNT>>(address), &items, sizeof items);
}

// Atomics give the old value. Modifiers are an order and a scope.
template <typename... Modifiers>
struct Ordered {
    PTXSPLICE_INLINE Ordered() { if (PTXSPLICE_HAS(release) || PTXSPLICE_HAS(acq_rel)) fence<Modifiers...>(); }
    PTXSPLICE_INLINE ~Ordered() { if (PTXSPLICE_HAS(acquire) || PTXSPLICE_HAS(acq_rel)) fence<Modifiers...>(); }
};
#define PTXSPLICE_ATOMIC(name, builtin) \
    template <typename... Modifiers, typename Address, typename T> \
    PTXSPLICE_INLINE T name(Address address, T value) { \
        const Ordered<Modifiers...> ordered; \
        return builtin(pointer_to<T>(address), value, __ATOMIC_RELAXED); \
    }
PTXSPLICE_ATOMIC(atomic_add, __atomic_fetch_add) PTXSPLICE_ATOMIC(atomic_exchange, __atomic_exchange_n)
PTXSPLICE_ATOMIC(atomic_min, __atomic_fetch_min) PTXSPLICE_ATOMIC(atomic_max, __atomic_fetch_max)
PTXSPLICE_ATOMIC(atomic_and, __atomic_fetch_and) PTXSPLICE_ATOMIC(atomic_or, __atomic_fetch_or)
PTXSPLICE_ATOMIC(atomic_xor, __atomic_fetch_xor)
template <typename... Modifiers, typename Address, typename T>
PTXSPLICE_INLINE T atomic_compare_exchange(Address address, T expected, Given<T> value) {
    const Ordered<Modifiers...> ordered;
    __atomic_compare_exchange_n(pointer_to<T>(address), &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}
template <typename... Modifiers, typename Address, typename Change>
PTXSPLICE_INLINE u32 atomic_change(Address address, Change change) {
    u32 seen = 0, expected;
    do seen = atomic_compare_exchange<Modifiers...>(address, expected = seen, change(seen));
    while (seen != expected);
    return seen;
}
template <typename... Modifiers, typename Address, typename Element>
PTXSPLICE_INLINE Halves<Element, 2> atomic_add(Address address, Halves<Element, 2> value) {
    using Pair = Halves<Element, 2>;
    return as<Pair>(atomic_change<Modifiers...>(address, [=](u32 old) { return add(as<Pair>(old), value).bits; }));
}
template <typename... Modifiers, typename Address>
PTXSPLICE_INLINE u32 atomic_increment(Address address, u32 last) {
    return atomic_change<Modifiers...>(address, [=](u32 old) { return old >= last ? 0 : old + 1; });
}
template <typename... Modifiers, typename Address>
PTXSPLICE_INLINE u32 atomic_decrement(Address address, u32 last) {
    return atomic_change<Modifiers...>(address, [=](u32 old) { return old - 1 >= last ? last : old - 1; });
}

// Copies from global to shared memory. Here they are done at once, and nothing is waited for.
template <int BYTES, typename... Modifiers>
PTXSPLICE_INLINE void copy_async(u32 to, const void* from, u32 filled = BYTES) {
    Vec<u32, BYTES / 4> words = {};
    if (filled >= BYTES) read(words, from);
    write(to, words);
#pragma unroll 1
    for (u32 at = 0; at < filled % BYTES; ++at) write(to + at, vec(((const u8*)from)[at]));
}
PTXSPLICE_INLINE void commit_copies() {}
PTXSPLICE_INLINE void wait_all_copies() {}
template <int PENDING> PTXSPLICE_INLINE void wait_copies() {}

// Exchange within a warp. `limits` is PTX's: the last lane, and above it the mask of a segment.
template <typename T>
PTXSPLICE_INLINE T from_lane(T value, u32 lane) {
    if constexpr (sizeof value == 4) return as<T>(__builtin_amdgcn_ds_bpermute(4 * lane, as<int>(value)));
    else return as<T>(pack(from_lane(u32(as<u64>(value)), lane), from_lane(u32(as<u64>(value) >> 32), lane)));
}
#define PTXSPLICE_SHUFFLE(name, LIMITS, source, relation) \
    template <typename T> \
    PTXSPLICE_INLINE T name(T value, u32 lane, u32 limits = LIMITS, u32 = ~0u) { \
        const int self = lane_id() & 31, by = lane & 31, segment = limits >> 8 & 31; \
        const int from = source, last = (self & segment) | (limits & 31 & ~segment); \
        return from_lane(value, from relation last ? from : self); \
    }
PTXSPLICE_SHUFFLE(shuffle, 31, (self & segment) | (by & ~segment), <=)
PTXSPLICE_SHUFFLE(shuffle_xor, 31, self ^ by, <=)
PTXSPLICE_SHUFFLE(shuffle_up, 0, self - by, >=)
PTXSPLICE_SHUFFLE(shuffle_down, 31, self + by, <=)

PTXSPLICE_INLINE u32 vote_ballot(bool vote, u32 members = ~0u) { return __builtin_amdgcn_ballot_w32(vote) & members; }
PTXSPLICE_INLINE bool vote_all(bool vote, u32 members = ~0u) { return !vote_ballot(!vote, members); }
PTXSPLICE_INLINE bool vote_any(bool vote, u32 members = ~0u) { return vote_ballot(vote, members); }
PTXSPLICE_INLINE u32 active_lanes() { return vote_ballot(true); }
// Lanes may have other `members`, so all that are active take each step together.
template <typename T, typename Result, typename Step>
PTXSPLICE_INLINE Result over_lanes(T value, u32 members, Result result, Step step) {
    for (u32 left = active_lanes(); left; left &= left - 1) {
        const u32 lane = __builtin_ctz(left);
        const Result next = step(result, from_lane(value, lane), lane);
        result = members >> lane & 1 ? next : result;
    }
    return result;
}
template <typename T>
PTXSPLICE_INLINE u32 matching_lanes(T value, u32 members = ~0u) {
    return over_lanes(value, members, 0u, [=](u32 found, T x, u32 lane) { return found | u32(x == value) << lane; });
}
#define PTXSPLICE_REDUCE(name, start, combined) \
    template <typename T> \
    PTXSPLICE_INLINE T name(T value, u32 members = ~0u) { \
        return over_lanes(value, members, T(start), [](T a, T b, u32) { return combined; }); \
    }
PTXSPLICE_REDUCE(warp_min, value, a < b ? a : b) PTXSPLICE_REDUCE(warp_max, value, a < b ? b : a)
PTXSPLICE_REDUCE(warp_add, 0, a + b) PTXSPLICE_REDUCE(warp_and, value, a & b)
PTXSPLICE_REDUCE(warp_or, 0, a | b) PTXSPLICE_REDUCE(warp_xor, 0, a ^ b)
PTXSPLICE_INLINE bool elect(u32 members = ~0u) { return lane_id() == u32(__builtin_ctz(vote_ballot(true, members))); }

// 8 x 8 matrices of 16-bit elements, one register each: movmatrix, ldmatrix and stmatrix.
template <typename T>
PTXSPLICE_INLINE T transpose(T matrix) {
    const u32 lane = lane_id(), first = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
    const u32 low = from_lane(as<u32>(matrix), first), high = from_lane(as<u32>(matrix), first + 4);
    return as<T>(pack(u16(low >> shift), u16(high >> shift)));
}
PTXSPLICE_INLINE u32 own_word(u32 row_address, int matrix) {
    return from_lane(row_address, 8 * matrix + lane_id() / 4) + lane_id() % 4 * 4;
}
template <int COUNT, typename Transposed = plain, typename T>
PTXSPLICE_INLINE void load_matrices(T* matrices, u32 row_address) {
    EACH(i, COUNT) {
        Vec<u32, 1> word;
        read(word, own_word(row_address, i));
        matrices[i] = Same<Transposed, trans>::value ? transpose(as<T>(word)) : as<T>(word);
    }
}
template <typename Transposed = plain, typename T, int COUNT>
PTXSPLICE_INLINE void store_matrices(u32 row_address, Vec<T, COUNT> matrices) {
    EACH(i, COUNT) {
        const T matrix = Same<Transposed, trans>::value ? transpose(matrices.item[i]) : matrices.item[i];
        write(own_word(row_address, i), vec(as<u32>(matrix)));
    }
}

}  // namespace ptxsplice
