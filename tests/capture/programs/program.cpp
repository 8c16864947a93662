// A program to capture. Its arguments are an image of kernels.cu, and then what to do.
// It runs on a GPU, and on stand_in.cpp.
#include <cuda.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "kernels.h"

#define CHECK(call) \
  if (CUresult status = call) std::printf("%s: error %d\n", #call, status), std::exit(9)

static const char *path;
static CUcontext context;
static CUmodule module;
static CUstream stream;
static float *pool;  // 2 MB, with 0, 1, 2, ... in it

static std::string contents(const char *name) {
  std::ifstream file(name);
  return {std::istreambuf_iterator<char>(file), {}};
}

static CUfunction function(const char *name) {
  CUfunction found;
  CHECK(cuModuleGetFunction(&found, module, name));
  return found;
}

static float *counting(size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; i++) values[i] = i;
  CUdeviceptr memory;
  CHECK(cuMemAlloc(&memory, 4 * count));
  CHECK(cuMemcpy(memory, (CUdeviceptr)values.data(), 4 * count));
  CHECK(cuCtxSynchronize());
  return (float *)memory;
}

static void show(const void *address) {
  float value;
  CHECK(cuCtxSynchronize());
  CHECK(cuMemcpy((CUdeviceptr)&value, (CUdeviceptr)address, 4));
  std::printf("%.9g\n", value);
}

template <class... Arguments>
static void launch(CUfunction kernel, unsigned threads, Arguments... arguments) {
  void *table[] = {&arguments...};
  CHECK(cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream, table, nullptr));
}

static CUgraph recorded(std::function<void()> work) {
  CUgraph graph;
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  work();
  CHECK(cuStreamEndCapture(stream, &graph));
  return graph;
}

static CUgraphExec instantiated(CUgraph graph) {
  CUgraphExec executable;
  CHECK(cuGraphInstantiate(&executable, graph, 0));
  return executable;
}

static Operands operands() { return {100, pool + 1024, pool + 2048, 2.0f, pool + 4096}; }

static void combine() {
  launch(function("combine"), 128, operands());
  show(pool + 4096 + 5);
}

static void steps() {  // the first two change nothing
  for (float amount : {0, 0, 1, 2, 3}) launch(function("step"), 32, pool, amount);
  show(pool + 5);
}

static void library() {  // as the runtime does it, with packed arguments as cuBLAS has them
  static std::string image = contents(path);
  static struct { unsigned magic, version; const void *data, *none; } wrapper = {
      0x466243b1, 1, image.data(), nullptr};
  CUlibrary loaded;
  CUkernel kernel;
  CUfunction taken;
  CHECK(cuLibraryLoadData(&loaded, &wrapper, nullptr, nullptr, 0, nullptr, nullptr, 0));
  CHECK(cuLibraryGetKernel(&kernel, loaded, "combine"));
  Operands packed = operands();
  size_t size = sizeof packed;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, nullptr};
  CHECK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 128, 1, 1, 0, stream, nullptr, extra));
  CHECK(cuLibraryGetKernel(&kernel, loaded, "step"));
  CHECK(cuKernelGetFunction(&taken, kernel));
  launch(taken, 32, pool + 4096, 1.0f);
  launch((CUfunction)kernel, 32, pool + 4096, 1.0f);
  show(pool + 4096 + 5);
}

static void library_graph() {
  static std::string image = contents(path);
  CUlibrary loaded;
  CUkernel kernel;
  CHECK(cuLibraryLoadData(&loaded, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  CHECK(cuLibraryGetKernel(&kernel, loaded, "step"));
  CHECK(cuGraphLaunch(instantiated(recorded([&] { launch((CUfunction)kernel, 32, pool, 1.0f); })), stream));
  show(pool + 5);
}

static void linked() {  // the image must be PTX
  std::string text = contents(path);
  CUlinkState state;
  void *cubin;
  CHECK(cuLinkCreate(0, nullptr, nullptr, &state));
  CHECK(cuLinkAddData(state, CU_JIT_INPUT_PTX, text.data(), text.size() + 1, "k", 0, nullptr, nullptr));
  CHECK(cuLinkComplete(state, &cubin, nullptr));
  CHECK(cuModuleLoadData(&module, cubin));
  CHECK(cuLinkDestroy(state));
  combine();
}

static void long_grid() {
  Operands many = {1 << 16, pool, pool + (1 << 17), 2.0f, pool + (1 << 18)};
  void *table[] = {&many};
  CHECK(cuLaunchKernel(function("combine"), 512, 1, 1, 128, 1, 1, 0, stream, table, nullptr));
}

static void reload() {  // the driver may use the handles again
  launch(function("step"), 32, pool, 1.0f);
  CHECK(cuCtxSynchronize());
  CHECK(cuModuleUnload(module));
  CHECK(cuModuleLoad(&module, path));
  combine();
  launch(function("step"), 32, pool, 1.0f);
  show(pool + 5);
}

static void pointers() {
  float *rows[] = {counting(32), counting(64), pool + 512}, *table = counting(6), *last = counting(2);
  CHECK(cuMemcpy((CUdeviceptr)table, (CUdeviceptr)rows, sizeof rows));
  CHECK(cuCtxSynchronize());
  launch(function("gather"), 32, table, pool, last);
  launch(function("between"), 32, pool + 1024, pool + 1024 + 192);
  show(pool + 5);
}

static void variables() {
  CUdeviceptr gain, calls;
  CHECK(cuModuleGetGlobal(&gain, nullptr, module, "gain"));
  CHECK(cuModuleGetGlobal(&calls, nullptr, module, "calls"));
  for (float base : {10, 20}) {
    float values[] = {base, base + 1, base + 2, base + 3};
    CHECK(cuMemcpy(gain, (CUdeviceptr)values, sizeof values));
    CHECK(cuCtxSynchronize());
    launch(function("amplify"), 32, pool);
    show(pool + 5);
  }
  unsigned count;
  CHECK(cuMemcpy((CUdeviceptr)&count, calls, 4));
  std::printf("%u\n", count);
}

static void images() {
  CUDA_RESOURCE_DESC rows = {CU_RESOURCE_TYPE_PITCH2D}, array = {CU_RESOURCE_TYPE_ARRAY};
  rows.res.pitch2D = {(CUdeviceptr)pool, CU_AD_FORMAT_FLOAT, 1, 8, 4, 512};
  CUDA_TEXTURE_DESC sampling = {};
  CUDA_ARRAY3D_DESCRIPTOR shape = {8, 4, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SURFACE_LDST};
  CUtexObject from;
  CUsurfObject to;
  CHECK(cuArray3DCreate(&array.res.array.hArray, &shape));
  CHECK(cuTexObjectCreate(&from, &rows, &sampling, nullptr));
  CHECK(cuSurfObjectCreate(&to, &array));
  int one = 1;
  void *table[] = {&from, &one, &to};
  CHECK(cuLaunchKernel(function("sample"), 1, 1, 1, 8, 4, 1, 0, nullptr, table, nullptr));
  float values[32];
  CUDA_MEMCPY2D copy = {0, 0, CU_MEMORYTYPE_ARRAY, nullptr, 0, array.res.array.hArray, 0,
                        0, 0, CU_MEMORYTYPE_HOST, values, 0, nullptr, 32, 32, 4};
  CHECK(cuMemcpy2D(&copy));
  std::printf("%g\n", values[15]);
}

static void launch_tiles() {
  alignas(128) Tiled tiled = {{}, pool + 8192};
  cuuint64_t dims[] = {8, 16}, strides[] = {32};
  cuuint32_t box[] = {8, 4}, ones[] = {1, 1};
  CHECK(cuTensorMapEncodeTiled((CUtensorMap *)tiled.map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, pool + 256,
                               dims, strides, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
                               CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  CUlaunchAttribute cluster = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  cluster.value.clusterDim = {2, 1, 1};
  CUlaunchConfig config = {4, 1, 1, 32, 1, 1, 0, stream, &cluster, 1};
  void *table[] = {&tiled};
  CHECK(cuLaunchKernelEx(&config, function("tiles"), table, nullptr));
}

static void tiles() {
  launch_tiles();
  show(pool + 8192 + 100);
}

static void graph() {
  CUgraph graph = recorded([] {
    launch(function("step"), 32, pool + 1024, 1.0f);
    launch(function("combine"), 128, operands());
    launch(function("step"), 32, pool + 4096, 4.0f);
    launch_tiles();
  });
  CUgraphExec executable = instantiated(graph);
  CHECK(cuGraphDestroy(graph));
  for (int i = 0; i < 3; i++) CHECK(cuGraphLaunch(executable, stream));
  show(pool + 4096 + 5);
  show(pool + 8192 + 100);
  CHECK(cuGraphExecDestroy(executable));
}

static void updated_graph() {
  float amount = 1;
  void *table[] = {&pool, &amount};
  CUDA_KERNEL_NODE_PARAMS params = {function("step"), 1, 1, 1, 32, 1, 1, 0, table};
  CUgraph graph;
  CUgraphNode node;
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(cuGraphAddKernelNode(&node, graph, nullptr, 0, &params));
  CUgraphExec executable = instantiated(graph);
  CHECK(cuGraphLaunch(executable, nullptr));
  amount = 10;
  CHECK(cuGraphExecKernelNodeSetParams(executable, node, &params));
  CHECK(cuGraphLaunch(executable, nullptr));
  CUgraphExecUpdateResultInfo info;
  CUgraph other = recorded([] { launch(function("step"), 32, pool, 100.0f); });
  CHECK(cuGraphExecUpdate(executable, other, &info));
  CHECK(cuGraphLaunch(executable, nullptr));
  CHECK(cuGraphNodeSetEnabled(executable, node, 0));
  CHECK(cuGraphLaunch(executable, nullptr));
  show(pool + 5);
}

static void nested_graph() {
  CUgraph outer, inner = recorded([] { launch(function("step"), 32, pool, 1.0f); });
  CUgraphNode node;
  CHECK(cuGraphCreate(&outer, 0));
  CHECK(cuGraphAddChildGraphNode(&node, outer, nullptr, 0, inner));
  CHECK(cuGraphLaunch(instantiated(outer), stream));
  show(pool + 5);
}

static void beside_recording() {  // waiting for the device now would spoil the recording
  CUstream other;
  CUfunction step = function("step");
  CHECK(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
  recorded([&] {
    std::swap(stream, other);
    launch(step, 32, pool, 1.0f);
    std::swap(stream, other);
  });
  show(pool + 5);
}

static void threads() {
  std::vector<std::thread> workers;
  for (int t = 0; t < 4; t++)
    workers.emplace_back([t] {
      CHECK(cuCtxSetCurrent(context));
      for (int i = 0; i < 250; i++) launch(function("step"), 32, pool + 128 * t, 1.0f);
    });
  for (std::thread &worker : workers) worker.join();
  show(pool + 5);
}

static void beside_copies() {  // another thread counts in the same pool, and must lose nothing
  std::atomic<int> copies = 0;
  std::atomic<bool> done = false;
  std::thread counter([&] {
    CHECK(cuCtxSetCurrent(context));
    for (float value; !done; copies++) {
      CHECK(cuMemcpy((CUdeviceptr)&value, (CUdeviceptr)(pool + 1000), 4));
      CHECK(cuMemcpy((CUdeviceptr)(pool + 1000), (CUdeviceptr)&++value, 4));
      usleep(200);
    }
  });
  while (!copies) usleep(100);
  steps();
  done = true;
  counter.join();
  float value;
  CHECK(cuMemcpy((CUdeviceptr)&value, (CUdeviceptr)(pool + 1000), 4));
  std::printf("%g\n", value - 1000 - copies);
}

static void square() {
  launch(function("step"), 32, pool, 1.0f + 1.0f / 4096);
  launch(function("square"), 32, pool);
  show(pool);
}

static void timed() {  // prints the least microseconds for one launch, of several rounds
  CUfunction step = function("step");
  double best = 1e9;
  for (int round = 0; round < 200; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 200; i++) launch(step, 32, pool, 1.0f);
    std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took.count() / 200);
    CHECK(cuCtxSynchronize());
  }
  std::printf("%.3f\n", best);
}

int main(int count, char **arguments) {
  std::map<std::string, std::function<void()>> actions = {
      {"combine", combine}, {"steps", steps}, {"library", library}, {"reload", reload},
      {"pointers", pointers}, {"variables", variables}, {"images", images}, {"tiles", tiles},
      {"graph", graph}, {"updated_graph", updated_graph}, {"nested_graph", nested_graph},
      {"beside_recording", beside_recording}, {"threads", threads}, {"square", square},
      {"library_graph", library_graph}, {"linked", linked}, {"long_grid", long_grid},
      {"timed", timed}, {"beside_copies", beside_copies},
      {"wide", [] { launch(function("step"), 512, pool, 1.0f), show(pool + 5); }},
      {"fork", [] { if (fork()) wait(nullptr); else _exit(0); }},
      {"wait", [] { std::getchar(); }},
      {"fail", [] { std::exit(7); }},
      {"crash", [] { raise(SIGKILL); }},
  };
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  path = arguments[1];
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuModuleLoadData(&module, contents(path).c_str()));
  pool = counting(1 << 19);
  for (int i = 2; i < count; i++) actions.at(arguments[i])();
}
