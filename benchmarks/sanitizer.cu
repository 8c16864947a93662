// Kernels that each strain another part of the sanitizer. All are correct.
#define KERNEL(name) extern "C" __global__ void name(const int* in, int* flags, int* out, int n)
#define T (int)threadIdx.x
#define B (int)blockIdx.x

// Nothing but global accesses, in place.
KERNEL(stream) {
  for (int i = 256 * B + T; i < n; i += 256 * gridDim.x) out[i] += 3 * in[i];
}

// Nothing but shared accesses and barriers.
KERNEL(stencil) {
  __shared__ int row[258];
  int value = in[256 * B + T];
  if (T < 2) row[257 * T] = 0;
  for (int i = 0; i < n; ++i) {
    row[T + 1] = value;
    __syncthreads();
    value = row[T] + row[T + 2] + i;
    __syncthreads();
  }
  out[256 * B + T] = value;
}

// The same within each warp.
KERNEL(warp_stencil) {
  __shared__ int row[256];
  int value = in[256 * B + T];
  for (int i = 0; i < n; ++i) {
    row[T] = value;
    __syncwarp();
    value += row[T ^ 1 + i % 31];
    __syncwarp();
  }
  out[256 * B + T] = value;
}

// Each block makes one more turn than the one before it, as in causal attention.
KERNEL(triangle) {
  __shared__ int tile[1024];
  int value = in[256 * B + T];
#pragma unroll 1
  for (int i = 0; i < n * (B + 1); ++i) {
    for (int j = 0; j < 4; ++j) tile[256 * j + T] = value + j;
    __syncthreads();
    for (int j = 0; j < 16; ++j) value += tile[(T + 67 * j) % 1024];
    __syncthreads();
  }
  out[256 * B + T] = value;
}

// Every block has its own shared addresses.
KERNEL(histogram) {
  __shared__ int bins[256];
  bins[T] = 0;
  __syncthreads();
  for (int i = 256 * B + T; i < n; i += 256 * gridDim.x) atomicAdd(bins + in[i] % 256, 1);
  __syncthreads();
  atomicAdd(out + T, bins[T]);
}

// Every block has its own shared addresses, and reads plainly.
KERNEL(lookup) {
  __shared__ int table[256];
  int value = in[256 * B + T];
  for (int i = 0; i < n; ++i) {
    table[T] = value + i;
    __syncthreads();
    value += table[value & 255];
    __syncthreads();
  }
  out[256 * B + T] = value;
}

// Every block releases, and the last acquires from all.
KERNEL(last_block) {
  __shared__ bool last;
  out[256 * B + T] = in[256 * B + T];
  __syncthreads();
  if (T == 0) __threadfence(), last = atomicAdd(flags, 1) == gridDim.x - 1;
  __syncthreads();
  if (!last) return;
  __threadfence();
  int sum = 0;
  for (int b = 0; b < gridDim.x; ++b) sum += out[256 * b + 255 - T];
  flags[1 + T] = sum;
}

// Each block waits for the one before it.
KERNEL(chain) {
  if (T == 0) {
    while (*(volatile int*)flags != B) {}
    __threadfence();
  }
  __syncthreads();
  out[T] += in[256 * B + T];
  __syncthreads();
  if (T == 0) __threadfence(), *(volatile int*)flags = B + 1;
}
