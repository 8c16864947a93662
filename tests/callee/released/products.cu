// Both products of the loop over keys. Each is 16 x 32 x 32, so they share their code.
#include "mix.h"
#include "scores.h"

template <typename D, typename A, typename B>
static __device__ void accumulate(D& sum, const A& left, const B& right) {
#pragma unroll
    for (int tile = 0; tile < 4; ++tile) {
        float* d = sum.reg + 4 * tile;
#pragma unroll
        for (int step = 0; step < 2; ++step) {
            const unsigned *a = left.reg + 4 * step, *b = right.reg + 8 * step + 2 * tile;
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
        }
    }
}

// P1: queries times keys, from zero.
__device__ void scores::body(const In& in, Out& out) {
    out.P1_d = {};
    accumulate(out.P1_d, in.P1_a, in.P1_b);
    probe_P1(in, out.P1_d);
}

// P2: weights times values, on top of the faded sum of the earlier passes.
__device__ void mix::body(const In& in, Out& out) {
#pragma unroll
    for (int i = 0; i < P2_D::registers; ++i) out.P2_d.reg[i] = in.P2_c.reg[i];
    accumulate(out.P2_d, in.P2_a, in.P2_b);
    probe_P2(in, out.P2_d);
}
