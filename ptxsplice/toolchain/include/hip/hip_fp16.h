// HIP's half types, for building without ROCm.
#pragma once

#include <hip/hip_runtime.h>

struct __half {
    _Float16 value;
    __half() = default;
    template <typename T, typename = decltype(_Float16(T() + 0))>
    PTXSPLICE_DEVICE constexpr __half(T x) : value(x) {}
    PTXSPLICE_DEVICE constexpr operator float() const { return value; }
};

struct alignas(4) __half2 {
    __half x, y;
    __half2() = default;
    PTXSPLICE_DEVICE constexpr __half2(__half x, __half y) : x(x), y(y) {}
};

using half = __half;
using half2 = __half2;
typedef _Float16 ptxsplice_pair __attribute__((ext_vector_type(2)));
PTXSPLICE_DEVICE ptxsplice_pair ptxsplice_raw(__half2 h) { return __builtin_bit_cast(ptxsplice_pair, h); }
PTXSPLICE_DEVICE __half2 ptxsplice_half2(ptxsplice_pair raw) { return __builtin_bit_cast(__half2, raw); }

PTXSPLICE_DEVICE __half __float2half(float x) { return x; }
PTXSPLICE_DEVICE __half __float2half_rn(float x) { return x; }
PTXSPLICE_DEVICE __half __float2half_rz(float x) { return _Float16(__builtin_amdgcn_cvt_pkrtz(x, x)[0]); }
PTXSPLICE_DEVICE __half __int2half_rn(int x) { return x; }
PTXSPLICE_DEVICE float __half2float(__half h) { return h; }
PTXSPLICE_DEVICE unsigned short __half_as_ushort(__half h) { return __builtin_bit_cast(unsigned short, h); }
PTXSPLICE_DEVICE short __half_as_short(__half h) { return __builtin_bit_cast(short, h); }
PTXSPLICE_DEVICE __half __ushort_as_half(unsigned short bits) { return __builtin_bit_cast(__half, bits); }
PTXSPLICE_DEVICE __half __short_as_half(short bits) { return __builtin_bit_cast(__half, bits); }
PTXSPLICE_DEVICE __half2 make_half2(__half x, __half y) { return {x, y}; }
PTXSPLICE_DEVICE __half2 __halves2half2(__half x, __half y) { return {x, y}; }
PTXSPLICE_DEVICE __half2 __half2half2(__half x) { return {x, x}; }
PTXSPLICE_DEVICE __half2 __float2half2_rn(float x) { return {x, x}; }
PTXSPLICE_DEVICE __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
PTXSPLICE_DEVICE __half2 __float22half2_rn(float2 f) { return {f.x, f.y}; }
PTXSPLICE_DEVICE float2 __half22float2(__half2 h) { return {h.x, h.y}; }
PTXSPLICE_DEVICE __half __low2half(__half2 h) { return h.x; }
PTXSPLICE_DEVICE __half __high2half(__half2 h) { return h.y; }
PTXSPLICE_DEVICE float __low2float(__half2 h) { return h.x; }
PTXSPLICE_DEVICE float __high2float(__half2 h) { return h.y; }
PTXSPLICE_DEVICE __half2 __low2half2(__half2 h) { return {h.x, h.x}; }
PTXSPLICE_DEVICE __half2 __high2half2(__half2 h) { return {h.y, h.y}; }
PTXSPLICE_DEVICE __half2 __lowhigh2highlow(__half2 h) { return {h.y, h.x}; }
PTXSPLICE_DEVICE __half2 __lows2half2(__half2 a, __half2 b) { return {a.x, b.x}; }
PTXSPLICE_DEVICE __half2 __highs2half2(__half2 a, __half2 b) { return {a.y, b.y}; }

// The operators are templates so that `half * float` has one meaning, which is in float.
template <typename A, typename B, bool = __is_same(A, __half) && __is_same(B, __half)>
struct ptxsplice_halves {};
template <typename A, typename B>
struct ptxsplice_halves<A, B, true> { using type = __half; };

#define PTXSPLICE_HALF_OPERATOR(name, sign)                                                        \
    PTXSPLICE_DEVICE __half name(__half a, __half b) { return _Float16(a.value sign b.value); }       \
    PTXSPLICE_DEVICE __half2 name##2(__half2 a, __half2 b) { return ptxsplice_half2(ptxsplice_raw(a) sign ptxsplice_raw(b)); } \
    template <typename A, typename B>                                                              \
    PTXSPLICE_DEVICE typename ptxsplice_halves<A, B>::type operator sign(A a, B b) { return name(a, b); } \
    PTXSPLICE_DEVICE __half2 operator sign(__half2 a, __half2 b) { return name##2(a, b); }            \
    PTXSPLICE_DEVICE __half& operator sign##=(__half& a, __half b) { return a = name(a, b); }         \
    PTXSPLICE_DEVICE __half2& operator sign##=(__half2& a, __half2 b) { return a = name##2(a, b); }
PTXSPLICE_HALF_OPERATOR(__hadd, +) PTXSPLICE_HALF_OPERATOR(__hsub, -)
PTXSPLICE_HALF_OPERATOR(__hmul, *) PTXSPLICE_HALF_OPERATOR(__hdiv, /)
PTXSPLICE_DEVICE __half2 __h2div(__half2 a, __half2 b) { return a / b; }

PTXSPLICE_DEVICE __half __hfma(__half a, __half b, __half c) { return __builtin_elementwise_fma(a.value, b.value, c.value); }
PTXSPLICE_DEVICE __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
    return ptxsplice_half2(__builtin_elementwise_fma(ptxsplice_raw(a), ptxsplice_raw(b), ptxsplice_raw(c)));
}
#define PTXSPLICE_HALF_EXTREME(name, builtin)                                            \
    PTXSPLICE_DEVICE __half name(__half a, __half b) { return builtin(a.value, b.value); }  \
    PTXSPLICE_DEVICE __half2 name##2(__half2 a, __half2 b) { return ptxsplice_half2(builtin(ptxsplice_raw(a), ptxsplice_raw(b))); }
PTXSPLICE_HALF_EXTREME(__hmax, __builtin_elementwise_max) PTXSPLICE_HALF_EXTREME(__hmin, __builtin_elementwise_min)

#define PTXSPLICE_HALF_FUNCTION(one, two, formula)                           \
    PTXSPLICE_DEVICE __half one(__half h) { const float x = h; return formula; } \
    PTXSPLICE_DEVICE __half2 two(__half2 h) { return {one(h.x), one(h.y)}; }
PTXSPLICE_HALF_FUNCTION(__hneg, __hneg2, -x) PTXSPLICE_HALF_FUNCTION(__habs, __habs2, fabsf(x))
PTXSPLICE_HALF_FUNCTION(hexp, h2exp, __expf(x)) PTXSPLICE_HALF_FUNCTION(hexp2, h2exp2, exp2f(x))
PTXSPLICE_HALF_FUNCTION(hlog, h2log, __logf(x)) PTXSPLICE_HALF_FUNCTION(hlog2, h2log2, __log2f(x))
PTXSPLICE_HALF_FUNCTION(hsqrt, h2sqrt, sqrtf(x)) PTXSPLICE_HALF_FUNCTION(hrsqrt, h2rsqrt, rsqrtf(x))
PTXSPLICE_HALF_FUNCTION(hrcp, h2rcp, __builtin_amdgcn_rcpf(x))
PTXSPLICE_DEVICE __half operator-(__half h) { return __hneg(h); }
PTXSPLICE_DEVICE __half2 operator-(__half2 h) { return __hneg2(h); }

#define PTXSPLICE_HALF_TEST(name, sign) \
    PTXSPLICE_DEVICE bool name(__half a, __half b) { return a.value sign b.value; } \
    PTXSPLICE_DEVICE __half2 name##2(__half2 a, __half2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
PTXSPLICE_HALF_TEST(__heq, ==) PTXSPLICE_HALF_TEST(__hlt, <) PTXSPLICE_HALF_TEST(__hle, <=)
PTXSPLICE_HALF_TEST(__hgt, >) PTXSPLICE_HALF_TEST(__hge, >=)
PTXSPLICE_DEVICE bool __hisnan(__half h) { return h.value != h.value; }
