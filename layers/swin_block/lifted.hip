// body of swin_block, lifted by ptxsplice.
// lifted.h says what `in` and `out` hold.
#include "lifted.h"
#include "ptxsplice.h"

using namespace ptxsplice;

// Used 10 times.
static __device__ float lanes_sum(float x) {
    float sum = x + shuffle_xor(x, 1);
    return sum + shuffle_xor(sum, 2);
}

// Used 2 times.
static __device__ float lanes_maximum(float x) {
    float greatest = maximum(x, shuffle_xor(x, 1));
    return maximum(greatest, shuffle_xor(greatest, 2));
}

// Used 4 times.
static __device__ float formula1(float x, float y) {
    return 1.0f / square_root(x * 0.03125f + y);
}

// Used 64 times.
static __device__ float formula2(float x) {
    return x / (approx_exp2<ftz>(x * fmaf(x * x, -0.10294324f, -2.3022082f)) + 1.0f);
}

__device__ void lifted::body(const In& in, Out& out) {
    float factor36 = as<float>(in.param36);
    const f16x2* input0 = (const f16x2*)in.param0;
    u32 tid = threadIdx.x;
    u32 quad_lane = tid % 4;
    int quad = tid / 4;
    int index1 = threadIdx.z * 2;
    u64 offset[2];
    EACH(i, 2)
        offset[i] = int((modulo(in.param32 + blockIdx.y * 8 + index1 + i, in.param24) * in.param28 +
            modulo(in.param32 + blockIdx.x * 8 + quad, in.param28)) * 16 + quad_lane);
    f16x2 loaded1[8];
    EACH(i, 8) loaded1[i] = load<f16x2>(input0 + offset[i / 4] + i % 4 * 4);
    float sum1[2] = {};
    EACH(i, 8) sum1[i / 4] += float(loaded1[i][0]) + float(loaded1[i][1]);
    float scaled1[2];
    EACH(i, 2) scaled1[i] = lanes_sum(sum1[i]) * 0.03125f;
    float difference1[16];
    EACH(i, 16) difference1[i] = float(loaded1[i / 2][i % 2]) - scaled1[i / 8];
    float sum2[2] = {};
    EACH(i, 8) EACH(j, 2)
        sum2[i / 4] = fmaf(difference1[2 * i - j + 1], difference1[2 * i - j + 1], sum2[i / 4]);
    float value1[2];
    EACH(i, 2) value1[i] = formula1(lanes_sum(sum2[i]), factor36);
    const u8* input16 = (const u8*)in.param16;
    const u8* pointer = input16 + quad_lane * 4;
    f16x2 loaded2[8];
    EACH(i, 8) loaded2[i] = load<f16x2>(pointer + 16 * i + 12864);
    float sum3[16];
    EACH(i, 8) EACH(j, 2)
        sum3[2 * i + j] = fmaf(float(loaded2[i / 2][i % 2]), difference1[i + 8 * j] * value1[j],
            float(loaded2[i / 2 + 4][i % 2]));
    sync_warp();
    int index2 = quad_lane * 2;
    u32 staging = in.shared0;
    u32 address1 = staging + threadIdx.z * 2048;
    u32 address2 = address1 + index2 + quad * 32;
    EACH(i, 4) EACH(j, 2)
        store_shared(address2 + 8 * i + 256 * j, to_e4m3x2(sum3[4 * i + j], sum3[4 * i + j + 2]));
    sync_warp();

    // P1: 16x96x32, e4m3 x e4m3 -> f16
    TileC<f16, 16, 96> P1_d;
    load_row(P1_d, input16 + 3072, tid);
    TileA<e4m3, 16, 32> P1_a;
    load_tile(P1_a, address1, 32, tid);
    TileB<e4m3, 32, 96> P1_b;
    load_tile(P1_b, input16, 32, tid);
    gemm(P1_d, P1_a, P1_b);
    probe_P1(in, P1_d);
    u16 converted[24];
    EACH(i, 24) converted[i] = to_e4m3x2(float(P1_d[i][0]), float(P1_d[i][1]));
    u32 keys = in.shared1;
    u32 index3 = threadIdx.z * 16 + quad;
    EACH(i, 8)
        store_shared(keys + index3 * 32 + index2 + i / 2 * 8 + i % 2 * 256, converted[i + 8]);
    u32 values = in.shared2;
    EACH(i, 8) EACH(j, 2)
        store_shared(values + quad_lane * 128 + index3 + i / 2 * 512 + i % 2 * 8 + 64 * j,
            part<u8>(converted[i + 16], j));
    sync_warp();
    EACH(i, 8) store_shared(address2 + i / 2 * 8 + i % 2 * 256, converted[i]);
    sync_warp();
    sync_block();
    f16x1 loaded3[18];
    EACH(i, 18)
        loaded3[i] = load<f16x1>(input16 + u64(index1) * 30 +
            i64(int(u32(quad - index2) + i / 9 + 6)) * 2 + i % 9 * 30 + 13120);
    int index4 = in.param28 - in.param32 - blockIdx.x * 8;
    int index5 = in.param24 - in.param32 - blockIdx.y * 8;
    f16x1 chosen[32];
    EACH(i, 32) {
        bool part0 = (i / 4 < index5) !=
            (index1 + i / 2 % 2 < index5) || (index2 + i % 2 < index4) != (quad < index4);
        chosen[i] = part0 ? f16x1(-100.0f) : loaded3[16 - i / 4 + i / 2 % 2 - i % 2 * 9];
    }

    // P2: 16x64x32, e4m3 x e4m3 -> f16
    TileA<e4m3, 16, 32> P2_a;
    load_tile(P2_a, address1, 32, tid);
    TileB<e4m3, 32, 64> P2_b;
    load_tile(P2_b, keys, 32, tid);
    TileC<f16, 16, 64> P2_d;
    EACH(i, 16) P2_d[i] = pack(chosen[2 * i], chosen[2 * i + 1]);
    gemm(P2_d, P2_a, P2_b);
    probe_P2(in, P2_d);
    float greatest[2];
    EACH(i, 2) greatest[i] = -infinity();
    EACH(i, 2) EACH(j, 8)
        greatest[i] = maximum(greatest[i],
            maximum(float(P2_d[i + 2 * j][0]), float(P2_d[i + 2 * j][1])));
    float extreme[2];
    EACH(i, 2) extreme[i] = lanes_maximum(greatest[i]);
    float power[32];
    EACH(i, 32)
        power[i] = approx_exp2<ftz>((float(P2_d[i / 2][i % 2]) - extreme[i / 2 % 2]) * 1.442695f);
    float sum4[2] = {};
    EACH(i, 2) EACH(j, 8) sum4[i] += power[2 * i + 4 * j] + power[2 * i + 4 * j + 1];
    float ratio[2];
    EACH(i, 2) ratio[i] = 1.0f / lanes_sum(sum4[i]);
    sync_warp();
    EACH(i, 16)
        store_shared(address1 + index2 + quad * 64 + i / 2 * 8 + i % 2 * 512,
            to_e4m3x2(power[2 * i], power[2 * i + 1]));
    sync_warp();

    // P3: 16x32x64, e4m3 x e4m3 -> f16
    TileA<e4m3, 16, 64> P3_a;
    load_tile(P3_a, address1, 64, tid);
    TileB<e4m3, 64, 32> P3_b;
    load_tile(P3_b, values, 64, tid);
    TileC<f16, 16, 32> P3_d = {};
    gemm(P3_d, P3_a, P3_b);
    probe_P3(in, P3_d);
    sync_warp();
    EACH(i, 8)
        store_shared(address2 + i / 2 * 8 + i % 2 * 256,
            to_e4m3x2(float(P3_d[i][0]) * ratio[i % 2], float(P3_d[i][1]) * ratio[i % 2]));
    sync_warp();

    // P4: 16x32x32, e4m3 x e4m3 -> f16
    TileC<f16, 16, 32> P4_d;
    load_row(P4_d, input16 + 4288, tid);
    TileA<e4m3, 16, 32> P4_a;
    load_tile(P4_a, address1, 32, tid);
    TileB<e4m3, 32, 32> P4_b;
    load_tile(P4_b, input16 + 3264, 32, tid);
    gemm(P4_d, P4_a, P4_b);
    probe_P4(in, P4_d);
    float sum5[16];
    EACH(i, 16) sum5[i] = float(loaded1[i / 2][i % 2]) + float(P4_d[i / 8 + i / 2 % 4 * 2][i % 2]);
    float sum6[2] = {};
    EACH(i, 8) sum6[i / 4] += sum5[2 * i] + sum5[2 * i + 1];
    float scaled2[2];
    EACH(i, 2) scaled2[i] = lanes_sum(sum6[i]) * 0.03125f;
    float difference2[16];
    EACH(i, 16) difference2[i] = sum5[i] - scaled2[i / 8];
    float sum7[2] = {};
    EACH(i, 8) EACH(j, 2)
        sum7[i / 4] = fmaf(difference2[2 * i - j + 1], difference2[2 * i - j + 1], sum7[i / 4]);
    float value2[2];
    EACH(i, 2) value2[i] = formula1(lanes_sum(sum7[i]), factor36);
    f16x2 loaded4[8];
    EACH(i, 8) loaded4[i] = load<f16x2>(pointer + 16 * i + 12992);
    float sum8[16];
    EACH(i, 8) EACH(j, 2)
        sum8[2 * i + j] = fmaf(float(loaded4[i / 2][i % 2]), difference2[i + 8 * j] * value2[j],
            float(loaded4[i / 2 + 4][i % 2]));
    sync_warp();
    EACH(i, 4) EACH(j, 2)
        store_shared(address2 + 8 * i + 256 * j, to_e4m3x2(sum8[4 * i + j], sum8[4 * i + j + 2]));
    sync_warp();

    // P5: 16x128x32, e4m3 x e4m3 -> f16
    TileC<f16, 16, 128> P5_d;
    load_row(P5_d, input16 + 8448, tid);
    TileA<e4m3, 16, 32> P5_a;
    load_tile(P5_a, address1, 32, tid);
    TileB<e4m3, 32, 128> P5_b;
    load_tile(P5_b, input16 + 4352, 32, tid);
    gemm(P5_d, P5_a, P5_b);
    probe_P5(in, P5_d);
    sync_warp();
    EACH(i, 32)
        store_shared(address1 + index2 + quad * 128 + i / 2 * 8 + i % 2 * 1024,
            to_e4m3x2(formula2(float(P5_d[i][0])), formula2(float(P5_d[i][1]))));
    sync_warp();

    // P6: 16x32x128, e4m3 x e4m3 -> f16
    TileC<f16, 16, 32> P6_d;
    load_row(P6_d, input16 + 12800, tid);
    TileA<e4m3, 16, 128> P6_a;
    load_tile(P6_a, address1, 128, tid);
    TileB<e4m3, 128, 32> P6_b;
    load_tile(P6_b, input16 + 8704, 128, tid);
    gemm(P6_d, P6_a, P6_b);
    probe_P6(in, P6_d);
    f16x2* output8 = (f16x2*)in.param8;
    EACH(i, 8) {
        f16x2 part0 = to_f16x2(float(P6_d[i][0]) + sum5[i / 2 * 2 + i % 2 * 8],
            float(P6_d[i][1]) + sum5[i / 2 * 2 + i % 2 * 8 + 1]);
        store(output8 + offset[i % 2] + i / 2 * 4, part0);
    }
}
