// The usual spellings of HIP's device code, over clang's built-ins, for building without ROCm.
// It is compiled both for the card and for the CPU backend.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define PTXSPLICE_DEVICE __device__ __forceinline__

// Indices

#define PTXSPLICE_INDEX(name, value)                                        \
    struct ptxsplice_##name {                                               \
        __declspec(property(get = get_x)) unsigned x;                       \
        __declspec(property(get = get_y)) unsigned y;                       \
        __declspec(property(get = get_z)) unsigned z;                       \
        static PTXSPLICE_DEVICE unsigned get_x() { return value(x); }          \
        static PTXSPLICE_DEVICE unsigned get_y() { return value(y); }          \
        static PTXSPLICE_DEVICE unsigned get_z() { return value(z); }          \
    };                                                                      \
    static constexpr ptxsplice_##name name{};
#define PTXSPLICE_THREAD(axis) __builtin_amdgcn_workitem_id_##axis()
#define PTXSPLICE_BLOCK(axis) __builtin_amdgcn_workgroup_id_##axis()
#define PTXSPLICE_THREADS(axis) __builtin_amdgcn_workgroup_size_##axis()
#define PTXSPLICE_BLOCKS(axis) (__builtin_amdgcn_grid_size_##axis() / PTXSPLICE_THREADS(axis))
PTXSPLICE_INDEX(threadIdx, PTXSPLICE_THREAD)
PTXSPLICE_INDEX(blockIdx, PTXSPLICE_BLOCK)
PTXSPLICE_INDEX(blockDim, PTXSPLICE_THREADS)
PTXSPLICE_INDEX(gridDim, PTXSPLICE_BLOCKS)
enum : int { warpSize = 32 };
PTXSPLICE_DEVICE unsigned __lane_id() { return __builtin_amdgcn_mbcnt_lo(~0u, 0); }

// Vectors

#define PTXSPLICE_VECTORS(name, T)                                                  \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                              \
    struct name##3 { T x, y, z; };                                                  \
    struct alignas(sizeof(T) < 8 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };   \
    PTXSPLICE_DEVICE name##2 make_##name##2(T x, T y) { return {x, y}; }               \
    PTXSPLICE_DEVICE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }       \
    PTXSPLICE_DEVICE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
PTXSPLICE_VECTORS(char, signed char) PTXSPLICE_VECTORS(uchar, unsigned char)
PTXSPLICE_VECTORS(short, short) PTXSPLICE_VECTORS(ushort, unsigned short)
PTXSPLICE_VECTORS(int, int) PTXSPLICE_VECTORS(uint, unsigned)
PTXSPLICE_VECTORS(longlong, long long) PTXSPLICE_VECTORS(ulonglong, unsigned long long)
PTXSPLICE_VECTORS(float, float) PTXSPLICE_VECTORS(double, double)

// Order

PTXSPLICE_DEVICE void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
PTXSPLICE_DEVICE void __syncwarp(unsigned long long = ~0ull) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
PTXSPLICE_DEVICE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
PTXSPLICE_DEVICE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
PTXSPLICE_DEVICE void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

#define PTXSPLICE_ATOMIC(name, builtin)                                      \
    template <typename T, typename Value>                                    \
    PTXSPLICE_DEVICE T name(T* place, Value value) {                            \
        return builtin(place, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); \
    }
PTXSPLICE_ATOMIC(atomicAdd, __hip_atomic_fetch_add) PTXSPLICE_ATOMIC(atomicExch, __hip_atomic_exchange)
PTXSPLICE_ATOMIC(atomicMin, __hip_atomic_fetch_min) PTXSPLICE_ATOMIC(atomicMax, __hip_atomic_fetch_max)
PTXSPLICE_ATOMIC(atomicAnd, __hip_atomic_fetch_and) PTXSPLICE_ATOMIC(atomicOr, __hip_atomic_fetch_or)
PTXSPLICE_ATOMIC(atomicXor, __hip_atomic_fetch_xor)
template <typename T, typename Value>
PTXSPLICE_DEVICE T atomicSub(T* place, Value value) { return atomicAdd(place, -T(value)); }
template <typename T, typename Old, typename New>
PTXSPLICE_DEVICE T atomicCAS(T* place, Old old, New value) {
    T found = old;
    __hip_atomic_compare_exchange_strong(place, &found, T(value), __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
    return found;
}

// Between lanes

template <typename T>
PTXSPLICE_DEVICE T ptxsplice_from_lane(T value, int lane) {
    int words[(sizeof(T) + 3) / 4] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (int& word : words) word = __builtin_amdgcn_ds_bpermute(4 * lane, word);
    __builtin_memcpy(&value, words, sizeof value);
    return value;
}
template <typename T>
PTXSPLICE_DEVICE T __shfl(T value, int lane, int width = warpSize) {
    return ptxsplice_from_lane(value, (__lane_id() & -width) + (lane & (width - 1)));
}
template <typename T>
PTXSPLICE_DEVICE T __shfl_xor(T value, int mask, int width = warpSize) {
    const int self = __lane_id(), other = self ^ mask;
    return ptxsplice_from_lane(value, other < ((self + width) & -width) ? other : self);
}
template <typename T>
PTXSPLICE_DEVICE T __shfl_up(T value, unsigned by, int width = warpSize) {
    const unsigned self = __lane_id();
    return ptxsplice_from_lane(value, self % width >= by ? self - by : self);
}
template <typename T>
PTXSPLICE_DEVICE T __shfl_down(T value, unsigned by, int width = warpSize) {
    const unsigned self = __lane_id();
    return ptxsplice_from_lane(value, self % width + by < width ? self + by : self);
}
PTXSPLICE_DEVICE unsigned long long __ballot(int vote) { return __builtin_amdgcn_ballot_w32(vote); }
PTXSPLICE_DEVICE unsigned long long __activemask() { return __ballot(1); }
PTXSPLICE_DEVICE int __any(int vote) { return __ballot(vote) != 0; }
PTXSPLICE_DEVICE int __all(int vote) { return __ballot(!vote) == 0; }
#define PTXSPLICE_SYNCED(name) \
    template <typename... Values> \
    PTXSPLICE_DEVICE auto name##_sync(unsigned long long, Values... values) { return name(values...); }
PTXSPLICE_SYNCED(__shfl) PTXSPLICE_SYNCED(__shfl_xor) PTXSPLICE_SYNCED(__shfl_up) PTXSPLICE_SYNCED(__shfl_down)
PTXSPLICE_DEVICE unsigned long long __ballot_sync(unsigned long long mask, int vote) { return __ballot(vote) & mask; }
PTXSPLICE_DEVICE int __any_sync(unsigned long long mask, int vote) { return __ballot_sync(mask, vote) != 0; }
PTXSPLICE_DEVICE int __all_sync(unsigned long long mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// Bits and integers

template <typename T>
PTXSPLICE_DEVICE T __ldg(const T* place) { return *place; }
PTXSPLICE_DEVICE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
PTXSPLICE_DEVICE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
PTXSPLICE_DEVICE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
PTXSPLICE_DEVICE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
PTXSPLICE_DEVICE long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
PTXSPLICE_DEVICE double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
PTXSPLICE_DEVICE unsigned __popc(unsigned x) { return __builtin_popcount(x); }
PTXSPLICE_DEVICE unsigned __popcll(unsigned long long x) { return __builtin_popcountll(x); }
PTXSPLICE_DEVICE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
PTXSPLICE_DEVICE int __ffs(int x) { return __builtin_ffs(x); }
PTXSPLICE_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
PTXSPLICE_DEVICE unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
PTXSPLICE_DEVICE int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
PTXSPLICE_DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned nibbles) {
    const unsigned pairs = (nibbles & 0x77) | (nibbles & 0x7700) << 8;
    return __builtin_amdgcn_perm(high, low, (pairs | pairs << 4) & 0x07070707);
}
PTXSPLICE_DEVICE int abs(int x) { return x < 0 ? -x : x; }
PTXSPLICE_DEVICE float abs(float x) { return __builtin_fabsf(x); }
template <typename A, typename B>
PTXSPLICE_DEVICE auto min(A a, B b) { return __builtin_elementwise_min(decltype(a + b)(a), decltype(a + b)(b)); }
template <typename A, typename B>
PTXSPLICE_DEVICE auto max(A a, B b) { return __builtin_elementwise_max(decltype(a + b)(a), decltype(a + b)(b)); }

// Floating point

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define PTXSPLICE_UNARY(name) PTXSPLICE_DEVICE float name##f(float x) { return __builtin_##name##f(x); }
#define PTXSPLICE_BOTH(name)                                              \
    PTXSPLICE_UNARY(name)                                                 \
    PTXSPLICE_DEVICE float name(float x) { return __builtin_##name##f(x); }  \
    PTXSPLICE_DEVICE double name(double x) { return __builtin_##name(x); }
#define PTXSPLICE_BINARY(name)                                                       \
    PTXSPLICE_DEVICE float name##f(float a, float b) { return __builtin_##name##f(a, b); } \
    PTXSPLICE_DEVICE float name(float a, float b) { return __builtin_##name##f(a, b); } \
    PTXSPLICE_DEVICE double name(double a, double b) { return __builtin_##name(a, b); }
PTXSPLICE_BOTH(fabs) PTXSPLICE_BOTH(sqrt) PTXSPLICE_BOTH(floor) PTXSPLICE_BOTH(ceil)
PTXSPLICE_BOTH(trunc) PTXSPLICE_BOTH(rint) PTXSPLICE_BOTH(round)
PTXSPLICE_UNARY(exp) PTXSPLICE_UNARY(exp2) PTXSPLICE_UNARY(log) PTXSPLICE_UNARY(log2)
PTXSPLICE_UNARY(sin) PTXSPLICE_UNARY(cos)
PTXSPLICE_BINARY(fmin) PTXSPLICE_BINARY(fmax) PTXSPLICE_BINARY(copysign)
PTXSPLICE_DEVICE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
PTXSPLICE_DEVICE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
PTXSPLICE_DEVICE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
PTXSPLICE_DEVICE float ldexpf(float x, int power) { return __builtin_ldexpf(x, power); }
PTXSPLICE_DEVICE float rsqrtf(float x) { return __builtin_amdgcn_rsqf(x); }
PTXSPLICE_DEVICE bool isnan(float x) { return x != x; }
PTXSPLICE_DEVICE bool isinf(float x) { return __builtin_isinf(x); }
PTXSPLICE_DEVICE bool isfinite(float x) { return __builtin_isfinite(x); }
PTXSPLICE_DEVICE float __expf(float x) { return __builtin_amdgcn_exp2f(x * 0x1.715476p+0f); }
PTXSPLICE_DEVICE float __log2f(float x) { return __builtin_amdgcn_logf(x); }
PTXSPLICE_DEVICE float __logf(float x) { return __log2f(x) * 0x1.62e43p-1f; }
PTXSPLICE_DEVICE float __powf(float x, float y) { return __builtin_amdgcn_exp2f(y * __log2f(x)); }
PTXSPLICE_DEVICE float __sinf(float x) { return sinf(x); }
PTXSPLICE_DEVICE float __cosf(float x) { return cosf(x); }
PTXSPLICE_DEVICE float __fdividef(float a, float b) { return a * __builtin_amdgcn_rcpf(b); }
PTXSPLICE_DEVICE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
PTXSPLICE_DEVICE float __fadd_rn(float a, float b) { return a + b; }
PTXSPLICE_DEVICE float __fsub_rn(float a, float b) { return a - b; }
PTXSPLICE_DEVICE float __fmul_rn(float a, float b) { return a * b; }
PTXSPLICE_DEVICE float __fdiv_rn(float a, float b) { return a / b; }
PTXSPLICE_DEVICE float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
PTXSPLICE_DEVICE float __frcp_rn(float x) { return 1 / x; }
PTXSPLICE_DEVICE float __fsqrt_rn(float x) { return sqrtf(x); }
PTXSPLICE_DEVICE float __frsqrt_rn(float x) { return rsqrtf(x); }
PTXSPLICE_DEVICE int __float2int_rn(float x) { return rintf(x); }
PTXSPLICE_DEVICE int __float2int_rz(float x) { return x; }
PTXSPLICE_DEVICE int __float2int_rd(float x) { return floorf(x); }
PTXSPLICE_DEVICE float __int2float_rn(int x) { return x; }

// Without ROCm's library, these two are Taylor series near zero and closed forms beyond.
PTXSPLICE_DEVICE float tanhf(float x) {
    const float s = x * x;
    const float series = 1 + s * (-1 / 3.f + s * (2 / 15.f + s * (-17 / 315.f + s * (62 / 2835.f))));
    return s < 0.1f ? x * series : copysignf(1 - 2 / (expf(2 * fabsf(x)) + 1), x);
}
PTXSPLICE_DEVICE float erff(float x) {
    const float s = x * x, t = 1 / (1 + 0.3275911f * fabsf(x));  // Abramowitz and Stegun, 7.1.26
    const float series = 1 + s * (-1 / 3.f + s * (0.1f + s * (-1 / 42.f + s * (1 / 216.f - s / 1320))));
    const float tail = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    return s < 0.25f ? 1.1283791671f * x * series : copysignf(1 - t * tail * expf(-s), x);
}
