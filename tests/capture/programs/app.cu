// A program of the CUDA runtime, with a launch for each kind of memory and of launch.
#include <cooperative_groups.h>
#include <cuda_fp16.h>

#include <cstdio>
#include <vector>

struct Layer {
  int rows;
  const __half *x;
  struct { const float *weights; float bias; } affine;
  float *out;
};

__constant__ float slope;
__device__ int rows_done;

__global__ void dense(Layer layer) {
  int row = blockIdx.x, column = threadIdx.x;
  float sum = layer.affine.bias;
  for (int k = 0; k < 32; k++) sum = fmaf(layer.x[32 * row + k], layer.affine.weights[32 * k + column], sum);
  layer.out[32 * row + column] = fmaxf(sum, slope * sum);
  if (column == 0) atomicAdd(&rows_done, 1);
}

__global__ void fetched(cudaTextureObject_t table, float *out) {
  out[threadIdx.x] = tex1Dfetch<float>(table, 3 * threadIdx.x);
}

__global__ void filtered(cudaTextureObject_t image, float *out) {
  int i = threadIdx.x;
  out[i] = tex2D<float>(image, i / 23.0f, i / 51.0f);
}

__global__ void reversed(float *data, float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  data[i] *= 3;
  cooperative_groups::this_grid().sync();
  out[i] = data[gridDim.x * blockDim.x - 1 - i];
}

template <int KIND>
__global__ void halved(float *data) { data[threadIdx.x] = fmaxf(data[threadIdx.x] / 2, -9); }

template <class T>
T *filled(int count) {
  std::vector<T> values(count);
  for (int i = 0; i < count; i++) values[i] = (i * 37 % 101 - 50) / 64.0f;
  T *memory;
  cudaMalloc(&memory, sizeof(T) * count);
  cudaMemcpy(memory, values.data(), sizeof(T) * count, cudaMemcpyDefault);
  return memory;
}

void show(const float *data) {
  float values[32], sum = 0;
  cudaDeviceSynchronize();
  cudaMemcpy(values, data, sizeof values, cudaMemcpyDefault);
  for (float each : values) sum += each;
  std::printf("%.9g\n", sum);
}

void textures(float *out) {
  float *pixels = filled<float>(1024);
  cudaArray_t array;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaMallocArray(&array, &format, 16, 8);
  cudaMemcpy2DToArray(array, 0, 0, pixels, 64, 64, 8, cudaMemcpyDefault);
  cudaResourceDesc in_array = {cudaResourceTypeArray}, linear = {cudaResourceTypeLinear};
  in_array.res.array.array = array;
  linear.res.linear = {pixels, format, 256};
  cudaTextureDesc smooth = {{cudaAddressModeWrap, cudaAddressModeWrap}, cudaFilterModeLinear}, plain = {};
  smooth.normalizedCoords = 1;
  cudaTextureObject_t image, table;
  cudaCreateTextureObject(&image, &in_array, &smooth, nullptr);
  cudaCreateTextureObject(&table, &linear, &plain, nullptr);
  filtered<<<1, 32>>>(image, out);
  fetched<<<1, 32>>>(table, out + 16);
  show(out);
}

void kinds_of_memory(float *from) {
  float *pinned, *managed, *ordered;
  cudaMallocHost(&pinned, 128), cudaMallocManaged(&managed, 128), cudaMallocAsync(&ordered, 128, 0);
  for (float *each : {pinned, managed, ordered}) cudaMemcpy(each, from, 128, cudaMemcpyDefault);
  halved<0><<<1, 32>>>(pinned), halved<1><<<1, 32>>>(managed), halved<2><<<1, 32>>>(ordered);
  for (float *each : {pinned, managed, ordered}) show(each);
}

int main() {
  float leak = 0.125f, *out = filled<float>(256), *other = filled<float>(256);
  Layer layer = {8, filled<__half>(256), {filled<float>(1024), 0.5f}, out};
  cudaMemcpyToSymbol(slope, &leak, sizeof leak);
  dense<<<8, 32>>>(layer);
  show(out);

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaMemsetAsync(out, 0, 1024, stream);
  dense<<<8, 32, 0, stream>>>(layer);
  cudaMemcpyAsync(other, out, 1024, cudaMemcpyDefault, stream);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaMemcpyToSymbol(slope, &(leak = 0.25f), sizeof leak);
  for (int i = 0; i < 2; i++) cudaGraphLaunch(executable, stream);
  show(other);

  void *arguments[] = {&other, &out};
  cudaLaunchCooperativeKernel((void *)reversed, 4, 64, arguments);
  show(out);
  textures(out);
  kinds_of_memory(other);
  int done;
  cudaMemcpyFromSymbol(&done, rows_done, sizeof done);
  std::printf("%d\n", done);
  return cudaGetLastError();
}
