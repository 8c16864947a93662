// Kernels that are correct with bug == 0, and have one mistake for each other number.
// `in` holds distinct values; `flags` and `work` start as zeros.
typedef unsigned u32;
typedef unsigned long long u64;
#define KERNEL(name) extern "C" __global__ void name(const int* in, int* flags, int* work, int* out, int bug)
#define OP(text) asm volatile(text ::: "memory")
#define INLINE static __device__ __forceinline__
#define T (int)threadIdx.x
#define B (int)blockIdx.x

INLINE u32 shared(const void* p) { return (u32)__cvta_generic_to_shared(p); }
#define STORE(how, p, v) asm volatile("st." how ".s32 [%0], %1;" :: "l"(p), "r"(v) : "memory")
INLINE int acquire(const int* p) { int v; asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(v) : "l"(p) : "memory"); return v; }
INLINE int acquire_in_block(const int* p) { int v; asm volatile("ld.acquire.cta.s32 %0, [%1];" : "=r"(v) : "l"(p) : "memory"); return v; }
INLINE int peek(const int* p) { return *(volatile const int*)p; }

INLINE void init(u64* bar, u32 count) { asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(shared(bar)), "r"(count) : "memory"); }
INLINE void arrive(u64* bar) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(shared(bar)) : "memory"); }
INLINE void expect(u64* bar, u32 bytes) { asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(shared(bar)), "r"(bytes) : "memory"); }
INLINE void wait(u64* bar, u32 parity) {
  for (u32 done = 0, tries = 0; !done; ++tries) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(shared(bar)), "r"(parity) : "memory");
    if (tries == 1u << 24) OP("trap;");
  }
}
INLINE void bulk_load(void* to, const void* from, u32 bytes, u64* bar) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" :: "r"(shared(to)), "l"(from), "r"(bytes), "r"(shared(bar)) : "memory");
}
INLINE void copy(int* to, const int* from) { asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(shared(to)), "l"(from) : "memory"); }
INLINE u32 in_block(const void* p, u32 rank) { u32 a; asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(a) : "r"(shared(p)), "r"(rank)); return a; }
INLINE void cluster_sync() { OP("barrier.cluster.arrive;"); OP("barrier.cluster.wait;"); }

// ---- Flags and locks

// The block that ends last adds up what all have left.
KERNEL(last_block) {
  __shared__ bool last;
  work[64 * B + T] = in[64 * B + T];
  if (bug != 4) __syncthreads();
  if (T == 0) {
    if (bug == 3) __threadfence_block(); else if (bug != 1) __threadfence();
    last = atomicAdd(flags, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!last) return;
  if (bug != 2) __threadfence();
  int sum = 0;
  for (int b = 0; b < gridDim.x; ++b) sum += work[64 * b + 63 - T];
  out[T] = sum;
  if (T == 0) *flags = 0;
}

KERNEL(global_lock) {
  if (T == 0) {
    while (atomicCAS(flags, 0, 1)) {}
    if (bug != 1) __threadfence();
  }
  if (bug != 3) __syncthreads();
  work[T] += in[64 * B + T];
  if (bug != 2) __threadfence();
  __syncthreads();
  if (T == 0) atomicExch(flags, 0);
}

// Each thread takes the lock of one of four buckets.
KERNEL(bucket_locks) {
  __shared__ int locks[4], sums[4];
  if (T < 4) locks[T] = sums[T] = 0;
  __syncthreads();
  const int bucket = T % 4, lock = bug == 2 ? T / 16 : bucket;
  while (atomicCAS_block(locks + lock, 0, 1)) {}
  __threadfence_block();
  sums[bucket] += in[T];
  if (bug != 1) __threadfence_block();
  atomicExch_block(locks + lock, 0);
  __syncthreads();
  if (T < 4) out[4 * B + T] = sums[T];
}

// Blocks add their slices in turn, last block first.
KERNEL(split_k) {
  const int turn = gridDim.x - 1 - B;
  if (T == 0) while ((bug == 1 ? peek(flags) : bug == 2 ? acquire_in_block(flags) : acquire(flags)) != turn) {}
  __syncthreads();
  work[T] += in[64 * B + T];
  if (bug != 3) __syncthreads();
  if (T == 0) STORE("release.gpu", flags, turn + 1);
}

// A scan over blocks. A flag of 1 announces a block's own sum, and 2 the sum up to it.
KERNEL(look_back) {
  if (T != 0) return;
  int *own = work, *upto = work + 64, sum = in[B];
  own[B] = sum;
  STORE("release.gpu", flags + B, 1);
  for (int b = B - 1, state = 0; b >= 0 && state != 2; --b) {
    while (!(state = acquire(flags + (bug == 2 ? 0 : b)))) {}
    sum += state == 2 ? upto[b] : own[b];
  }
  upto[B] = sum;
  if (bug == 1) STORE("relaxed.gpu", flags + B, 2); else STORE("release.gpu", flags + B, 2);
  while (B && acquire(flags + B - 1) != 2) {}
  out[B] = B ? sum - upto[B - 1] : sum;
}

// The same with the state beside the value in one word, which needs no fence.
KERNEL(packed_look_back) {
  volatile u64* words = (volatile u64*)flags;
  u32 sum = in[B];
  if (T == 0) words[B] = 1ull << 32 | sum;
  u64 word = 0;
  if (T < B) while (!(word = words[T])) {}
  if (T < 32) out[32 * B + T] = sum + __reduce_add_sync(~0u, (u32)word);
}

KERNEL(histogram) {
  if (bug == 1 && B == 0 && T < 8) work[T] = 0;
  if (bug == 2) atomicAdd_block(work + T % 8, in[T]); else atomicAdd(work + T % 8, in[T]);
  if (bug == 3 && B == 0 && T < 8) out[T] = work[T];
}

KERNEL(overlapping_tiles) {
  out[(bug == 1 ? 60 : 64) * B + T] = in[64 * B + T];
  work[bug == 2 ? 64 * B + T / 2 : 64 * B + T] = in[T];
  flags[0] = 1;
}

KERNEL(in_place) {
  work[64 * B + T] = in[T];
  __syncthreads();
  const int* neighbour = work + 64 * B + (T + 32) % 64;
  const int value = bug == 2 ? __ldg(neighbour) : *neighbour;
  if (bug != 1) __syncthreads();
  work[64 * B + T] = value + 1;
}

// ---- Within a warp

KERNEL(warp_tree) {
  __shared__ int part[64];
  part[T] = in[T];
  __syncthreads();
  if (T >= 32) return;
  int sum = part[T];
#pragma unroll 1
  for (int step = 32; step; step /= 2) {
    sum += part[T + step];
    if (bug != 1) __syncwarp();
    part[T] = sum;
    if (bug == 3) __syncwarp(T < 16 ? 0xffff : 0xffff0000); else if (bug != 2) __syncwarp();
  }
  out[32 * B + T] = sum;
}

// Volatile data needs a warp barrier; a volatile flag does not, nor does a look at a running total.
KERNEL(volatile_scan) {
  __shared__ volatile int part[96], ready;
  __shared__ int total;
  part[T] = 0, total = 0, ready = 0;
  __syncthreads();
  if (T == 63) ready = 1;
  while (!ready) {}
  atomicAdd(&total, 1);
  work[64 * B + T] = *(volatile int*)&total;
  if (T >= 32) return;
  part[32 + T] = in[T];
  for (int step = 1; step < 32; step *= 2) {
    if (!bug) __syncwarp();
    const int sum = part[32 + T] + part[32 + T - step];
    if (!bug) __syncwarp();
    part[32 + T] = sum;
  }
  out[32 * B + T] = part[32 + T];
}

KERNEL(half_warps) {
  __shared__ int part[64];
  part[T] = in[T];
  if (T & 16) __syncwarp(0xffff0000); else __syncwarp(0xffff);
  out[64 * B + T] = part[T ^ (bug ? 16 : 8)];
}

KERNEL(matrix_load) {
  __shared__ __align__(16) int tile[64];
  tile[T] = in[T];
  if (!bug) __syncwarp();
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(out[64 * B + T]) : "r"(shared(tile + (T & 32) + T % 8 * 4)) : "memory");
}

// ---- Pipelines

// Warp 0 fills a stage and warp 1 drains it, with named barriers.
KERNEL(named_pipeline) {
  __shared__ int stage[32];
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < 3; ++i) {
    if (T < 32) {
      if (i) OP("bar.sync 2, 64;");
      if (bug == 1) OP("bar.arrive 1, 64;");
      stage[T] = in[32 * i + T];
      if (bug != 1) OP("bar.arrive 1, 64;");
    } else {
      OP("bar.sync 1, 64;");
      if (bug == 2 && i < 2) OP("bar.arrive 2, 64;");
      sum += stage[63 - T];
      if (bug != 2 && i < 2) OP("bar.arrive 2, 64;");
    }
  }
  out[64 * B + T] = sum;
}

// One stage, and a wait whose parity may never flip.
KERNEL(one_stage) {
  __shared__ __align__(16) int stage[64];
  __shared__ u64 full;
  if (T == 0) init(&full, 1);
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < 4; ++i) {
    __syncthreads();
    if (T == 0) expect(&full, 256), bulk_load(stage, in + 64 * i, 256, &full);
    wait(&full, bug == 1 ? 0 : (i + bug / 2) % 2);
    sum += stage[T];
  }
  out[64 * B + T] = sum;
}

// Thread 0 fills two stages with two bulk copies each; warp 1 drains them.
KERNEL(bulk_pipeline) {
  __shared__ __align__(16) int stage[2][32];
  __shared__ u64 full[2], empty[2];
  if (T == 0) for (int s = 0; s < 2; ++s) init(full + s, 1), init(empty + s, 1);
  if (bug != 6) __syncthreads();
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < (bug == 1 ? 3 : bug == 5 ? 1 : 5); ++i) {
    const int s = i % 2, phase = i / 2 % 2;
    if (T == 0) {
      if (bug != 1) wait(empty + s, phase ^ 1);
      expect(full + s, bug == 4 ? 256 : bug == 5 ? 64 : 128);
      bulk_load(stage[s], in + 32 * i, 64, full + s);
      bulk_load(stage[s] + 16, in + 32 * i + 16, 64, full + s);
    } else if (T >= 32) {
      if (bug != 1 || i == 1) wait(full + s, bug == 2 ? 0 : phase);
      sum += stage[s][63 - T];
      if (bug != 3) __syncwarp();
      if (T == 32) arrive(empty + s);
    }
    if (bug == 2) __syncthreads();
  }
  out[64 * B + T] = sum;
}

KERNEL(copy_groups) {
  __shared__ int tile[2][64];
  copy(tile[0] + T, in + T);
  OP("cp.async.commit_group;");
  copy(tile[1] + T, in + 64 + T);
  OP("cp.async.commit_group;");
  if (bug == 1) __syncthreads();
  if (bug == 2) OP("cp.async.wait_group 2;"); else OP("cp.async.wait_group 1;");
  if (bug != 1) __syncthreads();
  out[64 * B + T] = tile[0][63 - T];
  if (bug != 3) OP("cp.async.wait_all;");
  tile[1][T] = T;
}

KERNEL(copy_mbarrier) {
  __shared__ int tile[64], plain[64];
  __shared__ u64 full;
  if (T == 0) init(&full, 64);
  __syncthreads();
  copy(tile + T, in + T);
  plain[T] = T;
  if (bug == 1) arrive(&full);
  else asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(shared(&full)) : "memory");
  wait(&full, 0);
  out[64 * B + T] = (bug == 2 ? plain : tile)[63 - T];
}

KERNEL(bulk_store) {
  __shared__ __align__(16) int tile[64];
#pragma unroll 1
  for (int i = 0; i < 2; ++i) {
    tile[T] = in[64 * i + T];
    if (bug == 5) OP("fence.proxy.async.global;");
    else if (bug == 0 || bug > 2 || (bug == 2 && T == 0)) OP("fence.proxy.async.shared::cta;");
    __syncthreads();
    if (T == 0) {
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" :: "l"(work + 128 * B + 64 * i), "r"(shared(tile)) : "memory");
      OP("cp.async.bulk.commit_group;");
      if (bug == 6 && i) return;
      OP("cp.async.bulk.wait_group.read 0;");
    }
    if (bug == 6 && i) return;
    if (bug != 3) __syncthreads();
  }
  if (T == 0 && bug != 4) OP("cp.async.bulk.wait_group 0;");
  __syncthreads();
  out[64 * B + T] = work[128 * B + T];
}

// What one block stores, the next loads with a bulk copy. The fence may be the reader's.
KERNEL(global_proxy) {
  __shared__ __align__(16) int tile[64];
  __shared__ u64 full;
  if (T == 0) init(&full, 1);
  work[64 * B + T] = in[64 * B + T];
  __syncthreads();
  if (T == 0) STORE("release.gpu", flags + B, 1);
  if (B == 0) return;
  if (T == 0) {
    while (!acquire(flags + B - 1)) {}
    if (!bug) OP("fence.proxy.async;");
    expect(&full, 256);
    bulk_load(tile, work + 64 * (B - 1), 256, &full);
  }
  wait(&full, 0);
  out[64 * B + T] = tile[T];
}

// ---- Clusters of two

// Each block loads half of a stage for both. A stage is free once both have read it.
KERNEL(multicast) {
  __shared__ __align__(16) int stage[64];
  __shared__ u64 full, empty;
  const u32 rank = B % 2;
  if (T == 0) init(&full, 1), init(&empty, bug == 1 ? 1 : 2);
  OP("fence.mbarrier_init.release.cluster;");
  if (bug == 2) __syncthreads(); else { OP("barrier.cluster.arrive.relaxed;"); OP("barrier.cluster.wait;"); }
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < 3; ++i) {
    if (T == 0) {
      if (i) wait(&empty, (i - 1) % 2);
      expect(&full, 256);
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 128, [%2], %3;"
                   :: "r"(shared(stage + 32 * rank)), "l"(in + 64 * i + 32 * rank), "r"(shared(&full)), "h"((short)3) : "memory");
    }
    wait(&full, i % 2);
    sum += stage[T];
    __syncthreads();
    if (T < 2 && (bug != 1 || T == rank))
      asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(in_block(&empty, T)) : "memory");
  }
  out[64 * B + T] = sum;
  if (T == 0 && bug != 3) wait(&empty, 0);
}

KERNEL(exchange) {
  __shared__ int row[64];
  row[T] = in[64 * B + T];
  if (bug == 1) { OP("barrier.cluster.arrive.relaxed;"); OP("barrier.cluster.wait;"); } else cluster_sync();
  asm volatile("ld.shared::cluster.s32 %0, [%1];" : "=r"(out[64 * B + T]) : "r"(in_block(row + T, B % 2 ^ 1)) : "memory");
  if (bug != 2) { OP("barrier.cluster.arrive.relaxed;"); OP("barrier.cluster.wait;"); }
}

// ---- A warpgroup

#define PINNED(text) asm volatile(text : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) :: "memory")
INLINE u64 descriptor(const void* tile) { return (shared(tile) >> 4 & 0x3fff) | 8ull << 16 | 16ull << 32; }
INLINE void product(float4& d, u32 a, const void* b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, {%4,%4,%4,%4}, %5, 1, 1, 1, 0;"
               : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "r"(a), "l"(descriptor(b)) : "memory");
  OP("wgmma.commit_group.sync.aligned;");
}

KERNEL(rescaled) {
  __shared__ __align__(128) int tile[64];
  if (T < 64) tile[T] = in[T];
  OP("fence.proxy.async;");
  __syncthreads();
  float4 d = {0, 0, 0, 0};
#pragma unroll 1
  for (int i = 0; i < 3; ++i) {
    u32 a = in[128 * i + T];
    asm volatile("" : "+r"(a) :: "memory");
    if (bug != 1 && (bug != 2 || i == 0)) PINNED("wgmma.fence.sync.aligned;");
    product(d, a, tile);
    if (bug == 3) PINNED("wgmma.wait_group.sync.aligned 1;"); else PINNED("wgmma.wait_group.sync.aligned 0;");
    asm volatile("mul.f32 %0, %0, 0f3F000000;" : "+f"(d.x));
  }
  PINNED("wgmma.wait_group.sync.aligned 0;");
  ((float4*)out)[128 * B + T] = d;
}

// Warp 4 fills the stage. One thread frees it for the whole warpgroup, as CUTLASS does.
KERNEL(specialised) {
  __shared__ __align__(128) int stage[64];
  __shared__ u64 full, empty;
  if (T == 0) init(&full, 1), init(&empty, 1);
  __syncthreads();
  float4 d = {0, 0, 0, 0};
  const u32 a = in[T];
#pragma unroll 1
  for (int i = 0; i < 3; ++i) {
    if (T == (bug == 2 ? 0 : 128)) {
      if (bug != 2) wait(&empty, i % 2 ^ 1);
      expect(&full, 256);
      bulk_load(stage, in + 64 * i, 256, &full);
    }
    if (T >= 128) continue;
    if (bug != 3 || T < 32) wait(&full, i % 2);
    __syncwarp();
    PINNED("wgmma.fence.sync.aligned;");
    product(d, a, stage);
    if (T == 0 && bug == 1) arrive(&empty);
    PINNED("wgmma.wait_group.sync.aligned 0;");
    if (bug == 3) OP("bar.sync 1, 128;");
    if (T == 0 && bug != 1) arrive(&empty);
  }
  if (T < 128) ((float4*)out)[128 * B + T] = d;
}
