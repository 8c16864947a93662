// P5..P6 of swin_block, lifted by ptxsplice.
// lifted.h says what `in` and `out` hold.
#include "lifted.h"
#include "ptxsplice.h"

using namespace ptxsplice;

// Used 64 times.
static __device__ float formula1(float x) {
    return x / (approx_exp2<ftz>(x * fmaf(x * x, -0.10294324f, -2.3f)) + 1.0f);
}

__device__ void lifted::body(const In& in, Out& out) {
    // P5: 16x128x32, e4m3 x e4m3 -> f16
    auto P5_d = as<TileC<f16, 16, 128>>(in.P5_c);
    auto P5_a = as<TileA<e4m3, 16, 32>>(in.P5_a);
    auto P5_b = as<TileB<e4m3, 32, 128>>(in.P5_b);
    gemm(P5_d, P5_a, P5_b);
    probe_P5(in, P5_d);
    sync_warp();
    u32 staging = in.shared0;
    u32 address = staging + threadIdx.z * 2048;
    u32 tid = threadIdx.x;
    EACH(i, 32)
        store_shared(address + tid % 4 * 2 + tid / 4 * 128 + i / 2 * 8 + i % 2 * 1024,
            to_e4m3x2(formula1(float(P5_d[i][0])), formula1(float(P5_d[i][1]))));
    sync_warp();
    const u8* input16 = (const u8*)in.param16;

    // P6: 16x32x128, e4m3 x e4m3 -> f16
    TileC<f16, 16, 32> P6_d;
    load_row(P6_d, input16 + 12800, tid);
    TileA<e4m3, 16, 128> P6_a;
    load_tile(P6_a, address, 128, tid);
    TileB<e4m3, 128, 32> P6_b;
    load_tile(P6_b, input16 + 8704, 128, tid);
    gemm(P6_d, P6_a, P6_b);
    probe_P6(in, P6_d);
    out.P6_d = as<decltype(out.P6_d)>(P6_d);
}
