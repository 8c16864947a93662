// HIP's bfloat16 types and their conversions, for building without ROCm.
#pragma once

#include <hip/hip_runtime.h>

struct __hip_bfloat16 {
    __bf16 value;
    __hip_bfloat16() = default;
    PTXSPLICE_DEVICE __hip_bfloat16(float x) : value(x) {}
    PTXSPLICE_DEVICE operator float() const { return value; }
};

struct alignas(4) __hip_bfloat162 { __hip_bfloat16 x, y; };

PTXSPLICE_DEVICE __hip_bfloat16 __float2bfloat16(float x) { return x; }
PTXSPLICE_DEVICE float __bfloat162float(__hip_bfloat16 b) { return b; }
PTXSPLICE_DEVICE __hip_bfloat162 __float22bfloat162_rn(float2 f) { return {f.x, f.y}; }
PTXSPLICE_DEVICE float2 __bfloat1622float2(__hip_bfloat162 b) { return {b.x, b.y}; }
PTXSPLICE_DEVICE unsigned short __bfloat16_as_ushort(__hip_bfloat16 b) { return __builtin_bit_cast(unsigned short, b); }
PTXSPLICE_DEVICE __hip_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return __builtin_bit_cast(__hip_bfloat16, bits); }
