// The kernels of program.cpp. After a change: nvcc -arch=sm_90 -ptx kernels.cu
#include "kernels.h"

__constant__ float gain[4];
__device__ unsigned calls;

// out = 2x + y
extern "C" __global__ void combine(Operands operands) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < operands.count)
    operands.out[i] = __fadd_rn(__fmul_rn(operands.x[i], operands.scale), operands.y[i]);
}

// In place, so that running it twice shows.
extern "C" __global__ void step(float *x, float amount) {
  x[threadIdx.x] = __fadd_rn(x[threadIdx.x], amount);
}

extern "C" __global__ void gather(const float **rows, float *out, const float **last) {
  out[threadIdx.x] = __fadd_rn(rows[0][threadIdx.x], rows[2][threadIdx.x]);
  *last = rows[2] + 1;
}

// It finds its end by subtracting two pointers into one allocation.
extern "C" __global__ void between(float *begin, float *end) {
  for (float *at = begin + threadIdx.x; at < end; at += blockDim.x) *at = __fadd_rn(*at, 1.0f);
}

extern "C" __global__ void amplify(float *x) {
  x[threadIdx.x] = __fadd_rn(x[threadIdx.x], gain[threadIdx.x % 4]);
  if (threadIdx.x == 0) calls += 1;
}

extern "C" __global__ void sample(cudaTextureObject_t from, int one, cudaSurfaceObject_t to) {
  int x = threadIdx.x, y = threadIdx.y;
  surf2Dwrite(__fadd_rn(tex2D<float>(from, x + one, y), 1.0f), to, 4 * x, y);
}

// Each block of a cluster copies four rows of 8 floats, and adds its rank.
extern "C" __global__ void tiles(const __grid_constant__ Tiled tiled) {
  __shared__ alignas(128) float tile[32];
  __shared__ unsigned long long arrived;
  unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrived), rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" ::"r"(barrier) : "memory");
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(tiled.map), "r"(0), "r"(4 * blockIdx.x),
        "r"(barrier) : "memory");
  }
  __syncthreads();
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }"
               ::"r"(barrier) : "memory");
  tiled.out[32 * blockIdx.x + threadIdx.x] = __fadd_rn(tile[threadIdx.x], rank);
}

// ptxas fuses these two unless it is told not to.
extern "C" __global__ void square(float *x) {
  asm("mul.f32 %0, %0, %0; add.f32 %0, %0, 0fBF800000;" : "+f"(x[threadIdx.x]));
}
