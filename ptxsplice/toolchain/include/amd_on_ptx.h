// AMD's built-ins for a wave of 32 lanes, written in PTX, so that HIP code runs on the CPU backend.
// It stands before the source as that was preprocessed for the card, and is never shipped.
// A built-in that is not here stays undeclared, and is refused by name.

#define AMD __attribute__((device, always_inline)) inline

namespace __amd {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
template <typename T, int N>
using vector = T __attribute__((ext_vector_type(N)));

template <typename To, typename From>
AMD To as(From from) { return __builtin_bit_cast(To, from); }

AMD u32 lane() { return __nvvm_read_ptx_sreg_laneid(); }

AMD u32 active() {
    u32 mask;
    asm volatile("activemask.b32 %0;" : "=r"(mask));
    return mask;
}

AMD u32 shuffle(u32 mask, u32 value, u32 from) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, %2;" : "+r"(value) : "r"(from), "r"(mask));
    return value;
}

// A lane's value, whether or not that lane is running: undefined if it is not.
template <typename T>
AMD T read(T value, u32 from) {
    if constexpr (sizeof(T) == 8) {
        const u64 bits = as<u64>(value);
        return as<T>(u64(read(u32(bits >> 32), from)) << 32 | read(u32(bits), from));
    } else if constexpr (sizeof(T) == 4) {
        return as<T>(shuffle(active(), as<u32>(value), from));
    } else {
        return T(read(int(value), from));
    }
}

// The same, but `otherwise` where that lane is not running.
template <typename T>
AMD T read_or(T value, u32 from, T otherwise) {
    if constexpr (sizeof(T) == 4) {
        u32 found, running;  // all ones if that lane is
        asm volatile("activemask.b32 %1; shfl.sync.idx.b32 %0, %2, %3, 31, %1; bfe.s32 %1, %1, %3, 1;"
                     : "=&r"(found), "=&r"(running) : "r"(as<u32>(value)), "r"(from & 31));
        return as<T>((found & running) | (as<u32>(otherwise) & ~running));
    } else {
        const T found = read(value, from);
        return active() >> (from & 31) & 1 ? found : otherwise;
    }
}

// The lane that a DPP control reads, or -1.
template <int CONTROL>
AMD int dpp_source() {
    const int self = lane(), row = self & 16, place = self & 15;
    constexpr int count = CONTROL & 15, kind = CONTROL & ~15;
    if constexpr (CONTROL < 0x100) return (self & ~3) | (CONTROL >> 2 * (self & 3) & 3);
    else if constexpr (kind == 0x100) return place + count < 16 ? self + count : -1;
    else if constexpr (kind == 0x110) return place >= count ? self - count : -1;
    else if constexpr (kind == 0x120) return row | ((place - count) & 15);
    else if constexpr (CONTROL == 0x140) return self ^ 15;
    else if constexpr (CONTROL == 0x141) return self ^ 7;
    else if constexpr (kind == 0x150) return row | count;
    else if constexpr (kind == 0x160) return self ^ count;
    else static_assert(CONTROL < 0, "RDNA has no such DPP control");
}

template <int CONTROL, typename T>
AMD T dpp(T old, T value, int rows, int banks, bool zero_if_none) {
    const int from = dpp_source<CONTROL>();
    const T none = zero_if_none ? T(0) : old, found = read_or(value, from & 31, none);
    const bool written = (rows >> lane() / 16) & (banks >> lane() / 4 % 4) & 1;
    return !written ? old : from < 0 ? none : found;
}

template <typename T>
AMD T across_rows(u32 flip, T old, T value, u32 low, u32 high, bool inactive, bool zero_if_none) {
    const u32 self = lane(), from = ((self & 16) ^ flip) | ((self & 8 ? high : low) >> 4 * (self & 7) & 15);
    return inactive ? read(value, from) : read_or(value, from, zero_if_none ? T(0) : old);
}

// One byte of v_perm_b32.
AMD u32 permuted_byte(u64 both, u32 selector) {
    if (selector < 8) return both >> 8 * selector & 0xff;
    if (selector < 12) return both >> (16 * (selector - 8) + 15) & 1 ? 0xff : 0;
    return selector == 12 ? 0 : 0xff;
}

// OCP fp8: e5m2 if WIDE, else e4m3. Nothing saturates: e4m3 overflows to NaN, e5m2 to infinity.
template <bool WIDE>
AMD float from_fp8(u32 byte) {
    if (WIDE) return as<_Float16>(u16(byte << 8));
    const u32 size = byte & 0x7f;
    return 256 * float(as<_Float16>(u16((byte & 0x80) << 8 | (size == 0x7f ? 0x7fff : size << 7))));
}

template <bool WIDE>
AMD u32 to_fp8(float value) {
    constexpr int dropped = WIDE ? 21 : 20, bias = WIDE ? 15 : 7;
    const u32 sign = as<u32>(value) >> 24 & 0x80, size = as<u32>(value) & 0x7fffffff;
    // Adding this power of two rounds a subnormal at the right place.
    constexpr u32 rounder = (127 + 1 - bias + dropped) << 23;
    const u32 small = as<u32>(as<float>(size) + as<float>(rounder)) - rounder;
    const u32 nearest = size + (1 << (dropped - 1)) - 1 + (size >> dropped & 1);
    const u32 normal = (nearest - ((127 - bias) << 23)) >> dropped, most = WIDE ? 0x7c : 0x7f;
    const u32 code = size < (127 + 1 - bias) << 23 ? small : normal < most ? normal : most;
    return size > 0x7f800000 || code == 0x7f ? 0x7f : sign | code;
}

template <bool WIDE>
AMD int pack_fp8(float low, float high, u32 old, bool upper) {
    u32 pair = to_fp8<WIDE>(low) | to_fp8<WIDE>(high) << 8;
#if __CUDA_ARCH__ >= 890
    if constexpr (!WIDE) {  // the same in fewer instructions
        const auto kept = [](float x) { return __builtin_fabsf(x) > 464 ? __builtin_nanf("") : x; };
        u16 both;
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(both) : "f"(kept(low)), "f"(kept(high)));
        pair = both;
    }
#endif
    return upper ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair;
}

template <bool WIDE>
AMD vector<float, 2> unpack_fp8(u32 word, bool upper) {
    return {from_fp8<WIDE>(word >> 16 * upper & 0xff), from_fp8<WIDE>(word >> (16 * upper + 8) & 0xff)};
}

// These are NVIDIA's approximations. AMD's are as close, but have other last bits.
#define AMD_APPROXIMATE(name) \
    AMD float name(float x) { asm(#name ".approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
AMD_APPROXIMATE(rcp) AMD_APPROXIMATE(rsqrt) AMD_APPROXIMATE(sqrt) AMD_APPROXIMATE(ex2)
AMD_APPROXIMATE(lg2) AMD_APPROXIMATE(sin) AMD_APPROXIMATE(cos)

// What AMD's compiler makes of the standard functions: these keep subnormals.
AMD float exp2(float x) { asm("ex2.approx.f32 %0, %0;" : "+f"(x)); return x; }
AMD float log2(float x) { asm("lg2.approx.f32 %0, %0;" : "+f"(x)); return x; }
AMD float log(float x) { return log2(x) * 0x1.62e43p-1f; }
AMD float exp(float x) {
    const float high = x * 0x1.715476p+0f, whole = __builtin_rintf(high);
    const float low = __builtin_fmaf(x, 0x1.4ae0cp-26f, __builtin_fmaf(x, 0x1.715476p+0f, -high));
    const float half = __builtin_truncf(whole / 2);
    const float found = exp2(high - whole + low) * exp2(half) * exp2(whole - half);
    return x < -104 ? 0 : x > 89 ? __builtin_inff() : found;
}

template <typename T, typename Function>
AMD T each(T value, Function function) {
    if constexpr (__is_floating_point(T)) {
        static_assert(sizeof(T) <= 4, "AMD's compiler has no such function of a double");
        return T(function(float(value)));
    } else {
        for (int i = 0; i < __builtin_vectorelements(T); ++i) value[i] = function(float(value[i]));
        return value;
    }
}

AMD float median(float a, float b, float c) {
    if (a != a || b != b || c != c) return __builtin_fminf(__builtin_fminf(a, b), c);
    return __builtin_fmaxf(__builtin_fminf(a, b), __builtin_fminf(__builtin_fmaxf(a, b), c));
}

AMD int dot4(bool a_signed, u32 a, bool b_signed, u32 b, long long total, bool clamp, bool is_signed) {
    for (int shift = 0; shift < 32; shift += 8) {
        const int x = u8(a >> shift), y = u8(b >> shift);
        total += (a_signed ? (signed char)x : x) * (b_signed ? (signed char)y : y);
    }
    const long long least = is_signed ? -(1ll << 31) : 0, most = least + (1ll << 32) - 1;
    return !clamp ? total : total < least ? least : total > most ? most : total;
}

// A raw buffer. Each word that lies past its end reads as zero, and is not written.
struct Buffer {
    char* base;
    u32 size;
};

AMD Buffer buffer(const void* base, short stride, long long size, u32 flags) {
    if (stride || (flags >> 28 & 3) != 3) __builtin_trap();  // other rules for its bounds
    return {(char*)base, u32(size)};
}

template <typename T>
AMD T buffer_load(Buffer from, u32 offset, u32 beyond) {
    if constexpr (sizeof(T) <= 4) {
        return u64(offset) + sizeof(T) <= from.size ? *(T*)(from.base + offset + beyond) : 0;
    } else {
        T words;
        for (int i = 0; i < __builtin_vectorelements(T); ++i)
            words[i] = buffer_load<u32>(from, offset + 4 * i, beyond);
        return words;
    }
}

template <typename T>
AMD void buffer_store(T value, Buffer to, u32 offset, u32 beyond) {
    if constexpr (sizeof(T) <= 4) {
        if (u64(offset) + sizeof(T) <= to.size) *(T*)(to.base + offset + beyond) = value;
    } else {
        for (int i = 0; i < __builtin_vectorelements(T); ++i)
            buffer_store<u32>(value[i], to, offset + 4 * i, beyond);
    }
}

AMD void fence(const char* scope) {
    if (scope[0] == 'w' && scope[1] == 'o') asm volatile("membar.cta;" ::: "memory");  // workgroup
    else if (scope[0] == 'w' || scope[0] == 's') asm volatile("" ::: "memory");  // wave, one thread
    else asm volatile("membar.gl;" ::: "memory");
}

using Eight = vector<u32, 8>;

// A 16-bit accumulator crosses as one element to a word: every STEP-th, from `first`.
template <int STEP, typename T>
AMD Eight spread(T packed, int first) {
    const auto halves = as<vector<u16, 8 * STEP>>(packed);
    Eight words;
    for (int i = 0; i < 8; ++i) words[i] = halves[STEP * i + first];
    return words;
}

template <int STEP, typename T>
AMD T gathered(Eight words, T packed, int first) {
    auto halves = as<vector<u16, 8 * STEP>>(packed);
    for (int i = 0; i < 8; ++i) halves[STEP * i + first] = words[i];
    return as<T>(halves);
}

}  // namespace __amd

#define AMD_VECTOR(type, count) __amd::vector<type, count>

// Indices

#define AMD_AXIS(axis)                                                                            \
    AMD unsigned __builtin_amdgcn_workitem_id_##axis() { return __nvvm_read_ptx_sreg_tid_##axis(); } \
    AMD unsigned __builtin_amdgcn_workgroup_id_##axis() { return __nvvm_read_ptx_sreg_ctaid_##axis(); } \
    AMD unsigned short __builtin_amdgcn_workgroup_size_##axis() { return __nvvm_read_ptx_sreg_ntid_##axis(); } \
    AMD unsigned __builtin_amdgcn_grid_size_##axis() {                                            \
        return __nvvm_read_ptx_sreg_nctaid_##axis() * __nvvm_read_ptx_sreg_ntid_##axis();         \
    }
AMD_AXIS(x) AMD_AXIS(y) AMD_AXIS(z)
AMD unsigned __builtin_amdgcn_wavefrontsize() { return 32; }
AMD unsigned __builtin_amdgcn_mbcnt_lo(unsigned mask, unsigned add) {
    return add + (mask == ~0u ? __amd::lane() : __builtin_popcount(mask & ((1u << __amd::lane()) - 1)));
}
AMD unsigned __builtin_amdgcn_mbcnt_hi(unsigned, unsigned add) { return add; }

// Between lanes

AMD unsigned __builtin_amdgcn_read_exec_lo() { return __amd::active(); }
AMD unsigned __builtin_amdgcn_read_exec_hi() { return 0; }
AMD unsigned long __builtin_amdgcn_read_exec() { return __amd::active(); }
AMD unsigned __builtin_amdgcn_ballot_w32(bool vote) { return __nvvm_vote_ballot_sync(__amd::active(), vote); }
AMD unsigned long __builtin_amdgcn_ballot_w64(bool vote) { return __builtin_amdgcn_ballot_w32(vote); }
AMD int __builtin_amdgcn_ds_bpermute(int address, int value) { return __amd::read_or(value, address >> 2, 0); }
AMD int __builtin_amdgcn_readlane(int value, int from) { return __amd::read(value, from); }
AMD int __builtin_amdgcn_readfirstlane(int value) { return __amd::read(value, __builtin_ctz(__amd::active())); }
AMD int __builtin_amdgcn_ds_swizzle(int value, int pattern) {
    const unsigned self = __amd::lane();
    if ((pattern & 0xc000) == 0xc000) __builtin_trap();  // the rotating and FFT modes
    const unsigned quad = (self & ~3) | (pattern >> 2 * (self & 3) & 3);
    return __amd::read_or(value, pattern & 0x8000 ? quad : ((self & pattern) | pattern >> 5) ^ pattern >> 10, 0);
}
AMD unsigned __builtin_amdgcn_permlane16(unsigned old, unsigned value, unsigned low, unsigned high, bool inactive, bool zero) {
    return __amd::across_rows(0, old, value, low, high, inactive, zero);
}
AMD unsigned __builtin_amdgcn_permlanex16(unsigned old, unsigned value, unsigned low, unsigned high, bool inactive, bool zero) {
    return __amd::across_rows(16, old, value, low, high, inactive, zero);
}
namespace __amd {
template <int CONTROL, typename Old, typename T>
AMD T update_dpp(Old old, T value, int rows, int banks, bool zero) { return dpp<CONTROL, T>(old, value, rows, banks, zero); }
}
#define __builtin_amdgcn_update_dpp(old, value, control, ...) __amd::update_dpp<(control)>(old, value, __VA_ARGS__)
#define __builtin_amdgcn_mov_dpp(value, control, ...) __amd::update_dpp<(control)>(0, value, __VA_ARGS__)
#define __builtin_amdgcn_mov_dpp8(value, selectors) \
    __amd::read(value, (__amd::lane() & ~7u) | ((selectors) >> 3 * (__amd::lane() & 7) & 7))

// Order

#define __syncthreads __amd_syncthreads  // for PTX, clang has this one built in
AMD void __builtin_amdgcn_s_barrier() { asm volatile("bar.sync 0;" ::: "memory"); }
AMD void __builtin_amdgcn_wave_barrier() { asm volatile("bar.warp.sync %0;" :: "r"(__amd::active()) : "memory"); }
AMD void __builtin_amdgcn_endpgm() { asm volatile("exit;" ::: "memory"); }
template <typename... Spaces>
AMD void __builtin_amdgcn_fence(int, const char* scope, Spaces...) { __amd::fence(scope); }
#define AMD_HINT(name) template <typename... Values> AMD void __builtin_amdgcn_##name(Values...) {}
AMD_HINT(sched_barrier) AMD_HINT(sched_group_barrier) AMD_HINT(iglp_opt)
AMD_HINT(s_setprio) AMD_HINT(s_sleep) AMD_HINT(s_waitcnt)
#define __hip_atomic_load(place, order, scope) __atomic_load_n(place, order)
#define __hip_atomic_store(place, value, order, scope) __atomic_store_n(place, value, order)
#define __hip_atomic_exchange(place, value, order, scope) __atomic_exchange_n(place, value, order)
#define __hip_atomic_fetch_add(place, value, order, scope) __atomic_fetch_add(place, value, order)
#define __hip_atomic_fetch_and(place, value, order, scope) __atomic_fetch_and(place, value, order)
#define __hip_atomic_fetch_or(place, value, order, scope) __atomic_fetch_or(place, value, order)
#define __hip_atomic_fetch_xor(place, value, order, scope) __atomic_fetch_xor(place, value, order)
#define __hip_atomic_fetch_min(place, value, order, scope) __atomic_fetch_min(place, value, order)
#define __hip_atomic_fetch_max(place, value, order, scope) __atomic_fetch_max(place, value, order)
#define __hip_atomic_compare_exchange_strong(place, expected, value, success, failure, scope) \
    __atomic_compare_exchange_n(place, expected, value, false, success, failure)

// Bits and integers

AMD unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
    if (!(selectors & 0xf8f8f8f8)) {
        const unsigned paired = selectors | selectors >> 4;
        return __nvvm_prmt(low, high, (paired & 0xff) | (paired >> 8 & 0xff00));
    }
    unsigned result = 0;
    for (int shift = 0; shift < 32; shift += 8)
        result |= __amd::permuted_byte(__amd::u64(high) << 32 | low, selectors >> shift & 0xff) << shift;
    return result;
}
AMD unsigned __builtin_amdgcn_alignbit(unsigned high, unsigned low, unsigned by) { return (__amd::u64(high) << 32 | low) >> (by & 31); }
AMD unsigned __builtin_amdgcn_alignbyte(unsigned high, unsigned low, unsigned by) { return __builtin_amdgcn_alignbit(high, low, 8 * by); }
AMD unsigned __builtin_amdgcn_ubfe(unsigned value, unsigned at, unsigned width) { return value >> (at & 31) & ((1u << (width & 31)) - 1); }
AMD unsigned __builtin_amdgcn_sbfe(unsigned value, unsigned at, unsigned width) {
    const unsigned sign = (1u << (width & 31)) >> 1;
    return ((int(value) >> (at & 31) & ((1u << (width & 31)) - 1)) ^ sign) - sign;
}
AMD int __builtin_amdgcn_sudot4(bool a_signed, int a, bool b_signed, int b, int c, bool clamp) { return __amd::dot4(a_signed, a, b_signed, b, c, clamp, true); }
AMD unsigned __builtin_amdgcn_udot4(unsigned a, unsigned b, unsigned c, bool clamp) { return __amd::dot4(false, a, false, b, c, clamp, false); }

// Floating point

AMD float __builtin_amdgcn_rcpf(float x) { return __amd::rcp(x); }
AMD float __builtin_amdgcn_rsqf(float x) { return __amd::rsqrt(x); }
AMD float __builtin_amdgcn_sqrtf(float x) { return __amd::sqrt(x); }
AMD float __builtin_amdgcn_exp2f(float x) { return __amd::ex2(x); }
AMD float __builtin_amdgcn_logf(float x) { return __amd::lg2(x); }
AMD float __builtin_amdgcn_fractf(float x) { return x != x ? x : __builtin_fminf(x - __builtin_floorf(x), 0x1.fffffep-1f); }
AMD float __builtin_amdgcn_sinf(float turns) { return __amd::sin((turns - __builtin_rintf(turns)) * 0x1.921fb6p+2f); }
AMD float __builtin_amdgcn_cosf(float turns) { return __amd::cos((turns - __builtin_rintf(turns)) * 0x1.921fb6p+2f); }
AMD _Float16 __builtin_amdgcn_rcph(_Float16 x) { return __amd::rcp(x); }
AMD _Float16 __builtin_amdgcn_rsqh(_Float16 x) { return __amd::rsqrt(x); }
AMD _Float16 __builtin_amdgcn_sqrth(_Float16 x) { return __amd::sqrt(x); }
AMD float __builtin_amdgcn_fmed3f(float a, float b, float c) { return __amd::median(a, b, c); }
AMD _Float16 __builtin_amdgcn_fmed3h(_Float16 a, _Float16 b, _Float16 c) { return __amd::median(a, b, c); }
AMD float __builtin_amdgcn_ldexpf(float x, int power) {
    power = power < -300 ? -300 : power > 300 ? 300 : power;
    return x * __amd::as<double>(__amd::u64(1023 + power) << 52);
}
AMD AMD_VECTOR(__fp16, 2) __builtin_amdgcn_cvt_pkrtz(float low, float high) {
    AMD_VECTOR(unsigned short, 2) halves;
    for (int i = 0; i < 2; ++i) {
        unsigned short half;
        asm("cvt.rz.f16.f32 %0, %1;" : "=h"(half) : "f"(i ? high : low));
        halves[i] = half;
    }
    return __builtin_bit_cast(AMD_VECTOR(__fp16, 2), halves);
}
AMD int __builtin_amdgcn_cvt_pk_fp8_f32(float low, float high, int old, bool upper) { return __amd::pack_fp8<false>(low, high, old, upper); }
AMD int __builtin_amdgcn_cvt_pk_bf8_f32(float low, float high, int old, bool upper) { return __amd::pack_fp8<true>(low, high, old, upper); }
AMD float __builtin_amdgcn_cvt_f32_fp8(int word, int byte) { return __amd::from_fp8<false>(word >> 8 * byte & 0xff); }
AMD float __builtin_amdgcn_cvt_f32_bf8(int word, int byte) { return __amd::from_fp8<true>(word >> 8 * byte & 0xff); }
AMD AMD_VECTOR(float, 2) __builtin_amdgcn_cvt_pk_f32_fp8(int word, bool upper) { return __amd::unpack_fp8<false>(word, upper); }
AMD AMD_VECTOR(float, 2) __builtin_amdgcn_cvt_pk_f32_bf8(int word, bool upper) { return __amd::unpack_fp8<true>(word, upper); }

// The standard functions that AMD's code generator knows and PTX's does not.
#define __builtin_expf __amd::exp
#define __builtin_exp2f __amd::exp2
#define __builtin_logf __amd::log
#define __builtin_log2f __amd::log2
#define __builtin_ldexpf __builtin_amdgcn_ldexpf
#define __builtin_sinf(x) __builtin_amdgcn_sinf((x) * 0x1.45f306p-3f)
#define __builtin_cosf(x) __builtin_amdgcn_cosf((x) * 0x1.45f306p-3f)
#define PTXSPLICE_EACH(name, ...) __amd::each(__VA_ARGS__, [](float x) { return __builtin_##name##f(x); })
#define __builtin_elementwise_exp(...) PTXSPLICE_EACH(exp, __VA_ARGS__)
#define __builtin_elementwise_exp2(...) PTXSPLICE_EACH(exp2, __VA_ARGS__)
#define __builtin_elementwise_log(...) PTXSPLICE_EACH(log, __VA_ARGS__)
#define __builtin_elementwise_log2(...) PTXSPLICE_EACH(log2, __VA_ARGS__)
#define __builtin_elementwise_sin(...) PTXSPLICE_EACH(sin, __VA_ARGS__)
#define __builtin_elementwise_cos(...) PTXSPLICE_EACH(cos, __VA_ARGS__)

// Buffers

using __amdgpu_buffer_rsrc_t = __amd::Buffer;
#define __builtin_amdgcn_make_buffer_rsrc __amd::buffer
#define AMD_BUFFER(bits, ...)                                                                      \
    AMD __VA_ARGS__ __builtin_amdgcn_raw_buffer_load_b##bits(__amd::Buffer from, int offset, int beyond, int) { \
        return __amd::buffer_load<__VA_ARGS__>(from, offset, beyond);                                \
    }                                                                                              \
    AMD void __builtin_amdgcn_raw_buffer_store_b##bits(__VA_ARGS__ value, __amd::Buffer to, int offset, int beyond, int) { \
        __amd::buffer_store(value, to, offset, beyond);                                              \
    }
AMD_BUFFER(8, unsigned char) AMD_BUFFER(16, unsigned short) AMD_BUFFER(32, unsigned)
AMD_BUFFER(64, AMD_VECTOR(unsigned, 2)) AMD_BUFFER(96, AMD_VECTOR(unsigned, 3))
AMD_BUFFER(128, AMD_VECTOR(unsigned, 4))

// WMMA, which the emulator computes: see emulator/ops/amd.py.

#define AMD_UNIT(name, words) \
    extern "C" __attribute__((device)) __amd::Eight __ptxsplice_wmma_##name(AMD_VECTOR(unsigned, words), AMD_VECTOR(unsigned, words), __amd::Eight);
#define AMD_CALL(name, words, c) \
    __ptxsplice_wmma_##name(__amd::as<AMD_VECTOR(unsigned, words)>(a), __amd::as<AMD_VECTOR(unsigned, words)>(b), c)
#define AMD_WMMA(builtin, name, words)                                                  \
    AMD_UNIT(name, words)                                                               \
    template <typename A, typename B>                                                   \
    AMD AMD_VECTOR(float, 8) __builtin_amdgcn_wmma_##builtin(A a, B b, AMD_VECTOR(float, 8) c) { \
        return __amd::as<AMD_VECTOR(float, 8)>(AMD_CALL(name, words, __amd::as<__amd::Eight>(c))); \
    }
#define AMD_WMMA_PACKED(builtin, name, words, element, step)                            \
    template <typename A, typename B>                                                   \
    AMD auto __builtin_amdgcn_wmma_##builtin(A a, B b, AMD_VECTOR(element, 8 * step) c, bool upper = false) { \
        return __amd::gathered<step>(AMD_CALL(name, words, __amd::spread<step>(c, upper)), c, upper); \
    }
#define AMD_WMMA_INTEGER(builtin, family, words)                                        \
    AMD_UNIT(family##_s32_s8_s8, words) AMD_UNIT(family##_s32_s8_u8, words)             \
    AMD_UNIT(family##_s32_u8_s8, words) AMD_UNIT(family##_s32_u8_u8, words)             \
    template <typename A, typename B>                                                   \
    AMD AMD_VECTOR(int, 8) __builtin_amdgcn_wmma_##builtin(bool a_signed, A a, bool b_signed, B b, AMD_VECTOR(int, 8) sum, bool clamp) { \
        const auto c = __amd::as<__amd::Eight>(sum);                                        \
        if (clamp) __builtin_trap();                                                    \
        return __amd::as<AMD_VECTOR(int, 8)>(                                             \
            a_signed ? b_signed ? AMD_CALL(family##_s32_s8_s8, words, c) : AMD_CALL(family##_s32_s8_u8, words, c) \
                     : b_signed ? AMD_CALL(family##_s32_u8_s8, words, c) : AMD_CALL(family##_s32_u8_u8, words, c)); \
    }

AMD_WMMA(f32_16x16x16_f16_w32, rdna3_f32_f16_f16, 8)
AMD_WMMA(f32_16x16x16_bf16_w32, rdna3_f32_bf16_bf16, 8)
AMD_UNIT(rdna3_f16_f16_f16, 8)
AMD_UNIT(rdna3_bf16_bf16_bf16, 8)
AMD_WMMA_PACKED(f16_16x16x16_f16_w32, rdna3_f16_f16_f16, 8, _Float16, 2)
AMD_WMMA_PACKED(f16_16x16x16_f16_tied_w32, rdna3_f16_f16_f16, 8, _Float16, 2)
AMD_WMMA_PACKED(bf16_16x16x16_bf16_w32, rdna3_bf16_bf16_bf16, 8, short, 2)
AMD_WMMA_PACKED(bf16_16x16x16_bf16_tied_w32, rdna3_bf16_bf16_bf16, 8, short, 2)
AMD_WMMA_INTEGER(i32_16x16x16_iu8_w32, rdna3, 4)

AMD_WMMA(f32_16x16x16_f16_w32_gfx12, rdna4_f32_f16_f16, 4)
AMD_WMMA(f32_16x16x16_bf16_w32_gfx12, rdna4_f32_bf16_bf16, 4)
AMD_WMMA(f32_16x16x16_fp8_fp8_w32_gfx12, rdna4_f32_e4m3_e4m3, 2)
AMD_WMMA(f32_16x16x16_fp8_bf8_w32_gfx12, rdna4_f32_e4m3_e5m2, 2)
AMD_WMMA(f32_16x16x16_bf8_fp8_w32_gfx12, rdna4_f32_e5m2_e4m3, 2)
AMD_WMMA(f32_16x16x16_bf8_bf8_w32_gfx12, rdna4_f32_e5m2_e5m2, 2)
AMD_UNIT(rdna4_f16_f16_f16, 4)
AMD_UNIT(rdna4_bf16_bf16_bf16, 4)
AMD_WMMA_PACKED(f16_16x16x16_f16_w32_gfx12, rdna4_f16_f16_f16, 4, _Float16, 1)
AMD_WMMA_PACKED(bf16_16x16x16_bf16_w32_gfx12, rdna4_bf16_bf16_bf16, 4, short, 1)
AMD_WMMA_INTEGER(i32_16x16x16_iu8_w32_gfx12, rdna4, 2)

// The source comes next, and may use these names.
#undef AMD
#undef AMD_APPROXIMATE
#undef AMD_VECTOR
#undef AMD_AXIS
#undef AMD_HINT
#undef AMD_BUFFER
#undef AMD_UNIT
#undef AMD_CALL
#undef AMD_WMMA
#undef AMD_WMMA_PACKED
#undef AMD_WMMA_INTEGER
