// The CUDA sources of the cuda_* and wmma_* cases. -DCASE_name picks one.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void

#ifdef CASE_collectives
constexpr unsigned ALL = 0xffffffffu;

// Blocks of 80 threads, so the last warp is half empty.
KERNEL collectives(const unsigned *in, unsigned *out) {
  unsigned t = threadIdx.x, lane = t % 32, x = in[blockIdx.x * 80 + t];
  unsigned *mine = out + (blockIdx.x * 80 + t) * 20, here = t < 64 ? ALL : 0xffffu;
  *mine++ = __shfl_up_sync(here, x, 3, 8);
  *mine++ = __shfl_down_sync(here, x, x % 5, 16);
  *mine++ = __shfl_xor_sync(here, x, 5, 4);
  *mine++ = __shfl_sync(here, x, x >> 9, 16);
  *mine++ = __ballot_sync(here, x & 1);
  *mine++ = __all_sync(here, x % 29) + 2 * __any_sync(here, x % 31 == 0) + 4 * __uni_sync(here, t < 40);
  *mine++ = __match_any_sync(here, x % 5);
  int same;
  *mine++ = __match_all_sync(here, (unsigned long long)(t / 48) << 40, &same) + same;
  unsigned octet = 0xffu << (lane & 24);
  *mine++ = __reduce_add_sync(octet, x);
  *mine++ = __reduce_min_sync(here, (int)x) ^ __reduce_max_sync(here, x);
  *mine++ = __reduce_and_sync(octet, x | 0xf0f0) + __reduce_or_sync(octet, x >> 28) + __reduce_xor_sync(here, x);
  unsigned odd = __ballot_sync(here, x & 4);
  if (x & 4) *mine = __shfl_sync(odd, x, __ffs(odd) - 1);
  else *mine = __reduce_add_sync(here & ~odd, lane);
  // The two halves meet in different instructions.
  if (lane & 1) asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, %2; // odd" : "=r"(mine[1]) : "r"(x), "r"(here));
  else asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, %2;" : "=r"(mine[1]) : "r"(~x), "r"(here));
  mine += 2;
  unsigned trips = 0;
  for (unsigned y = x % 1000 + 1; y != 1; y = y & 1 ? 3 * y + 1 : y / 2) ++trips;
  *mine++ = __shfl_xor_sync(here, trips, 1);
  *mine++ = __syncthreads_count(x & 2);
  *mine++ = __syncthreads_and(x != 7) + 2 * __syncthreads_or(t == 79 && blockIdx.x);
  __shared__ unsigned row[80];
  row[t] = x;
  if (t >= 70 || t / 32 == blockIdx.x) return;
  __syncthreads();
  *mine++ = row[t ^ 1] + __syncthreads_count(1);
  *mine++ = __syncthreads_and(t < 70);
  *mine = __ballot_sync(ALL, 1);
}
#endif

#ifdef CASE_atomics
__device__ unsigned finished;

// Every result is the same in whatever order the threads come.
KERNEL atomics(const unsigned *in, unsigned *out, float *sums) {
  __shared__ unsigned bins[32], lock, guarded;
  __shared__ float total;
  __shared__ bool last;
  unsigned t = threadIdx.x, x = in[blockIdx.x * blockDim.x + t];
  if (t < 32) bins[t] = 0;
  if (t == 0) total = lock = guarded = 0;
  __syncthreads();
  atomicAdd(&bins[x % 32], 1);
  atomicAdd(&total, (float)(x % 64));
  if (t % 16 == 0) {
    while (atomicCAS(&lock, 0, 1)) {}
    __threadfence_block();
    guarded += x;
    __threadfence_block();
    atomicExch(&lock, 0);
  }
  __syncthreads();
  if (t < 32) atomicAdd(out + t, bins[t]);
  atomicMin((int *)out + 32, (int)x), atomicMax(out + 33, x), atomicXor(out + 34, x);
  atomicOr(out + 35, 1u << x % 7), atomicAnd(out + 36, x), atomicSub(out + 37, x);
  atomicInc(out + 38, 100), atomicDec(out + 39, 77);
  atomicAdd((unsigned long long *)(out + 40), (unsigned long long)x << 7);
  atomicAdd((double *)(out + 42), (double)x);
  atomicAdd((__half2 *)(out + 44), __floats2half2_rn(x & 1, -1));
  atomicAdd((__nv_bfloat16 *)(out + 45) + (t & 1), __float2bfloat16(x % 8 == 0));
  for (unsigned seen = 0, old; (old = atomicCAS(out + 46 + t % 16, seen, seen + x)) != seen;) seen = old;
  if (t == 0) {
    sums[blockIdx.x] = total;
    atomicAdd(out + 62, guarded);
    __threadfence();
    last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (last && t == 0)
    for (unsigned block = 0; block < gridDim.x; ++block) sums[gridDim.x] += ((volatile float *)sums)[block];
}
#endif

#ifdef CASE_calls
struct Mixed { char c; short s; double d; float f[3]; };
struct Shape { __device__ virtual int area(int x) const = 0; };
struct Square : Shape { __device__ int area(int x) const override { return x * x; } };
struct Strip : Shape { int w = 3; __device__ int area(int x) const override { return w * x; } };
__constant__ short primes[8] = {2, -3, 5, -7, 11, -13, 17, -19};
__shared__ int board[64];

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int exchange(int x) {
  board[threadIdx.x] = x;
  __syncthreads();
  return board[63 - threadIdx.x];
}
__device__ __noinline__ Mixed stir(Mixed m, int i) {
  m.f[i % 3] += m.c, m.d *= m.s, m.c ^= i;
  return m;
}
__device__ __noinline__ void sort(unsigned char *items, int count) {
  for (int i = 1; i < count; ++i)
    for (int j = i; j && items[j - 1] > items[j]; --j) {
      unsigned char held = items[j];
      items[j] = items[j - 1], items[j - 1] = held;
    }
}
__device__ __noinline__ int through(const int *anywhere) { return *anywhere; }
__device__ int (*table[2])(int) = {fibonacci, twice};

KERNEL calls(const unsigned *in, unsigned *out) {
  unsigned t = blockIdx.x * 64 + threadIdx.x, x = in[t], *mine = out + 8 * t;
  mine[0] = table[x & 1](x % 7);
  mine[1] = exchange(x) + primes[x % 8];
  Mixed m = stir({(char)x, (short)(x >> 8), 0.5, {1, 2, 3}}, x % 11);
  mine[2] = m.c + m.s + (int)m.d + (int)(m.f[0] + 2 * m.f[1] + 4 * m.f[2]);
  unsigned char items[11];
  int count = 3 + x % 9;
  for (int i = 0; i < count; ++i) items[i] = x >> 2 * i;
  sort(items, count);
  mine[3] = items[1] << 8 | items[count - 1];
  int own = ~x;
  mine[4] = through(x % 3 == 0 ? &own : x % 3 == 1 ? board + x % 64 : (const int *)in);
  Square square;
  Strip strip;
  mine[5] = (x & 8 ? (Shape *)&square : &strip)->area(x % 100);
  switch (x % 9) {
    case 0: x += 5;
    case 1: x *= 3; break;
    case 2: x = twice(x); break;
    case 3: return;
    case 4: x = __brev(x); break;
    case 5: x = fibonacci(4); break;
    case 7: x >>= 3; break;
  }
  mine[6] = x;
  mine[7] = __float_as_uint(sinf(1e3f * x) + erff(x * 1e-9f) + (float)log(x + 1.0));
}
#endif

#ifdef CASE_pipeline
// Warp 0 fills two stages, by named barriers and then by cp.async and mbarriers; two warps drain.
__device__ unsigned in_shared(const void *p) { return __cvta_generic_to_shared(p); }
__device__ void await(unsigned long long *gate, unsigned parity) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }"
               :: "r"(in_shared(gate)), "r"(parity) : "memory");
}

KERNEL pipeline(const unsigned *in, unsigned *out) {
  __shared__ __align__(16) unsigned stage[2][128];
  __shared__ unsigned long long full[2], empty[2];
  unsigned t = threadIdx.x, sum = 0, rounds = 4 + blockIdx.x;
  if (t < 2) {
    asm volatile("mbarrier.init.shared.b64 [%0], 32;" :: "r"(in_shared(full + t)) : "memory");
    asm volatile("mbarrier.init.shared.b64 [%0], 64;" :: "r"(in_shared(empty + t)) : "memory");
  }
  for (unsigned i = 0; i < rounds; ++i)
    if (t < 32) {
      if (i >= 2) asm volatile("bar.sync %0, 96;" :: "r"(3 + i % 2) : "memory");
      stage[i % 2][t] = in[32 * i + t];
      asm volatile("bar.arrive %0, 96;" :: "r"(1 + i % 2) : "memory");
    } else {
      asm volatile("bar.sync %0, 96;" :: "r"(1 + i % 2) : "memory");
      sum = 3 * sum + stage[i % 2][t * 7 % 32];
      if (i + 2 < rounds) asm volatile("bar.arrive %0, 96;" :: "r"(3 + i % 2) : "memory");
    }
  __syncthreads();
  for (unsigned i = 0; i < rounds; ++i)
    if (t < 32) {
      if (i >= 2) await(empty + i % 2, (i / 2 - 1) & 1);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :: "r"(in_shared(stage[i % 2] + 4 * t)), "l"(in + 4 * (t + i)), "r"(t % 17) : "memory");
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(in_shared(full + i % 2)) : "memory");
    } else {
      await(full + i % 2, i / 2 & 1);
      sum = 5 * sum + stage[i % 2][t] + stage[i % 2][127 - t];
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(in_shared(empty + i % 2)) : "memory");
    }
  asm volatile("cp.async.wait_all;");
  out[blockIdx.x * 96 + t] = sum;
}
#endif

#ifdef CASE_tiles
// C = 2 A x B for 64 x 32 x 64 by eight warps, with B stored by columns.
using namespace nvcuda::wmma;

KERNEL tiles(const INPUT *a, const INPUT *b, TOTAL *c, int rows) {
  __shared__ __align__(32) INPUT left[64][80], right[32][80];
  for (int i = threadIdx.x; i < 64 * 64; i += 256) {
    if (i / 64 < rows) left[i / 64][i % 64] = a[i];  // the other rows stay undefined
    if (i < 32 * 64) right[i / 64][i % 64] = b[i];
  }
  __syncthreads();
  int row = threadIdx.x / 32 / (32 / TILE_N) * TILE_M, column = threadIdx.x / 32 % (32 / TILE_N) * TILE_N;
  fragment<accumulator, TILE_M, TILE_N, 16, TOTAL> total;
  fill_fragment(total, 0);
  for (int k = 0; k < 64; k += 16) {
    fragment<matrix_a, TILE_M, TILE_N, 16, INPUT, row_major> x;
    fragment<matrix_b, TILE_M, TILE_N, 16, INPUT, col_major> y;
    load_matrix_sync(x, &left[row][k], 80);
    load_matrix_sync(y, &right[column][k], 80);
    mma_sync(total, x, y, total);
  }
  for (int i = 0; i < total.num_elements; ++i) total.x[i] += total.x[i];
  __shared__ __align__(32) TOTAL staged[64][32];
  store_matrix_sync(&staged[row][column], total, 32, mem_row_major);
  __syncthreads();
  for (int i = threadIdx.x; i < rows * 32; i += 256) c[i] = staged[i / 32][i % 32];
}
#endif

#ifdef CASE_runtime
#include <alloca.h>
#include <cstdio>

__device__ __noinline__ unsigned on_the_stack(unsigned x, int depth) {
  int count = x % 7 + 1;
  volatile unsigned *mine = (unsigned *)alloca(4 * count);
  for (int i = 0; i < count; i++) mine[i] = x * (i + 3);
  unsigned deeper = depth ? on_the_stack(x >> 3, depth - 1) : 0;
  return mine[x / 8 % count] ^ deeper;
}

struct alignas(16) Wide { unsigned long long low, high; };
__device__ Wide total;

// What the driver supplies, dynamic local memory, and atomics of 128 bits.
KERNEL runtime(const unsigned *in, unsigned *out) {
  unsigned t = blockIdx.x * blockDim.x + threadIdx.x, x = in[t], *mine = out + 4 * t;
  mine[0] = on_the_stack(x, x % 3);
  volatile unsigned *heap = (unsigned *)malloc(4 * (x % 5 + 1));
  for (unsigned i = 0; i <= x % 5; i++) heap[i] = x + i;
  mine[1] = heap[x % 5];
  free((void *)heap);
  __shared__ Wide sum;
  if (threadIdx.x == 0) sum = {0, 0};
  __syncthreads();
  for (Wide seen = {0, 0};;) {
    Wide old = atomicCAS(&sum, seen, Wide{seen.low + x, seen.high + 1});
    if (old.low == seen.low && old.high == seen.high) break;
    seen = old;
  }
  __syncthreads();
  mine[2] = sum.low + sum.high;
  if (t == 0) atomicExch(&total, sum), mine[2] += atomicExch(&total, Wide{1, 2}).high;
  if (t == 5) {
    char name[] = "local";
    name[1] = 'a' + x % 26;
    double real = x / 1024.0;
    mine[3] = printf("%d %+5i|%-6u|%08x %#X %#o %.0d|% d %c %%\n", -7, 42, 9u, x, 255, 8, 0, 3, 'q');
    printf("%lld %llu %lx %hd %hu %.6d %+.3d\n", -1ll << 40, -1ull, 1l << 35, 70000, -2, -12, 5);
    printf("%f %.2e %G %g %10.3f|%-9.1f|%+08.2f %#.0f\n", real, real, 1e-9, 1e5, -real, 0.25, 1.005, 2.5);
    printf("%a %.1a %A %f %5F %e\n", real, 1.53125, 0.0, 1 / (real - real), -1 / (real - real), -0.0);
    printf("%s|%8s|%-8s|%.3s|%s %p %p\n", name, "ab", "cd", "truncated", (char *)0, (void *)0, (void *)4096);
    mine[3] += 100 * printf("no arguments\n");
  }
}
#endif

#ifdef CASE_groups
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
namespace cg = cooperative_groups;

// A bulk copy through cuda::barrier, the whole grid, and either a cluster or tiles of two warps.
// Not both: CUDA 13.0 gives the tiles of all a cluster's blocks the scratch memory of its first.
KERNEL __cluster_dims__(CLUSTER, 1, 1) groups(const unsigned *in, unsigned *out) {
  __shared__ alignas(16) unsigned row[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> full;
  auto block = cg::this_thread_block();
  auto cluster = cg::this_cluster();
  unsigned t = threadIdx.x, all = cg::this_grid().thread_rank(), *mine = out + 4 * all;
  if (t == 0) init(&full, 128);
  block.sync();
  cuda::memcpy_async(block, row, in + 128 * blockIdx.x, cuda::aligned_size_t<16>(512), full);
  full.arrive_and_wait();
  auto tile = cg::tiled_partition<CLUSTER == 1 ? 64 : 32>(block);
  mine[0] = cg::reduce(tile, row[t], cg::plus<unsigned>());
  mine[1] = tile.shfl(row[t], tile.size() - 3);
  cluster.sync();
  mine[2] = cluster.map_shared_rank(row, CLUSTER - 1 - cluster.block_rank())[127 - t];
  cg::this_grid().sync();
  mine[3] = out[4 * ((all + 300) % (128 * gridDim.x)) + 2];
}
#endif
