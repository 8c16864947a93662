// The driver and CUPTI in one library, as far as program.cpp and the agent use them.
//
// It is built against NVIDIA's headers, so it holds ptxsplice to their structs and numbers. Device
// memory is host memory, and each kernel of kernels.cu has a twin here. In an image that has the
// word `subtracts`, the twins subtract where they would add; with `narrow`, they take few threads.
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "kernels.h"

#define OK CUDA_SUCCESS
#define BAD CUDA_ERROR_INVALID_VALUE

struct CUmod_st {
  bool subtracts, narrow, fused;
  CUlibrary library;
  float gain[4];
  unsigned calls;
};
struct CUfunc_st { CUmodule module; std::string name; bool is_kernel; };
struct CUarray_st { CUDA_ARRAY3D_DESCRIPTOR shape; std::vector<char> data; };
struct Launch {
  CUDA_KERNEL_NODE_PARAMS params;
  unsigned cluster;
  std::vector<std::string> arguments;
  std::vector<void *> table;
};
struct CUgraphNode_st { CUgraphNodeType type; Launch launch; CUgraph child; CUgraphNode origin; bool off; };
struct CUgraph_st { std::vector<CUgraphNode> nodes; };  // each depends on the one before it
struct CUstream_st { CUgraph recording; };

static const std::map<std::string, std::vector<size_t>> SIZES = {
    {"combine", {sizeof(Operands)}}, {"step", {8, 4}}, {"gather", {8, 8, 8}}, {"between", {8, 8}},
    {"amplify", {8}}, {"sample", {8, 4, 8}}, {"tiles", {sizeof(Tiled)}}, {"square", {8}}};

static CUpti_CallbackFunc subscriber;
static std::set<unsigned> enabled;
static std::recursive_mutex lock;
static std::map<CUdeviceptr, size_t> allocations;
static std::vector<CUfunction> functions;  // an unloaded module's are used again
static std::vector<CUDA_RESOURCE_DESC> textures(1), surfaces(1);
static int recordings;
static bool spoilt;

// The subscriber may change the parameters and the result.
template <class Params, class Work>
static CUresult traced(unsigned id, Params params, Work work) {
  CUresult result = OK;
  CUpti_CallbackData data = {CUPTI_API_ENTER, "", &params, &result, nullptr, nullptr, 1};
  bool watched = subscriber && enabled.count(id);
  if (watched) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  {
    std::lock_guard<std::recursive_mutex> held(lock);
    result = work(params);
  }
  data.callbackSite = CUPTI_API_EXIT;
  if (watched) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}
#define TRACED(name, arguments, ...)                                                      \
  return traced(CUPTI_DRIVER_TRACE_CBID_##name, name##_params{UNPACK arguments}, \
                [&](name##_params &p) -> CUresult { __VA_ARGS__; return OK; })
#define UNPACK(...) __VA_ARGS__

static CUmodule loaded(const char *image) {
  if (*(unsigned *)image == 0x466243b1) image = *(const char **)(image + 8);
  size_t size = std::strlen(image);
  if (*(unsigned *)image == 0xba55ed50) size = 16 + *(size_t *)(image + 8);
  if (!std::memcmp(image, ELFMAG, 4)) size = ((Elf64_Ehdr *)image)->e_shoff;
  auto has = [&](std::string word) { return memmem(image, size, word.data(), word.size()) != nullptr; };
  return new CUmod_st{has("subtracts"), has("narrow"), !has("-fmad false")};
}

static CUfunction function_of(CUmodule module, const std::string &name, bool is_kernel) {
  std::lock_guard<std::recursive_mutex> held(lock);
  for (CUfunction each : functions)
    if (each->module == module && each->name == name && each->is_kernel == is_kernel) return each;
  for (CUfunction each : functions)
    if (!each->module) return &(*each = {module, name, is_kernel});
  return functions.emplace_back(new CUfunc_st{module, name, is_kernel});
}

static size_t offset_of(CUfunction function, size_t index) {
  size_t end = 0, offset = 0;
  for (size_t i = 0; i <= index; i++) {
    size_t size = SIZES.at(function->name)[i], align = std::min<size_t>(size, 8);
    offset = (end + align - 1) / align * align;
    end = offset + size;
  }
  return offset;
}

static Launch described(CUDA_KERNEL_NODE_PARAMS params, unsigned cluster) {
  Launch launch = {params, cluster};
  char *packed = nullptr;
  for (void **key = params.extra; key && *key; key += 2)
    if (*key == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = (char *)key[1];
  for (size_t size : SIZES.at(params.func->name)) {
    size_t i = launch.arguments.size();
    launch.arguments.emplace_back(packed ? packed + offset_of(params.func, i) : (char *)params.kernelParams[i], size);
  }
  return launch;
}

template <class T>
static T argument(const Launch &launch, int index) {
  T value;
  std::memcpy(&value, launch.arguments[index].data(), sizeof value);
  return value;
}

static void run(const Launch &launch) {
  CUmod_st &module = *launch.params.func->module;
  const std::string &name = launch.params.func->name;
  auto add = [&](float a, float b) { return module.subtracts ? a - b : a + b; };
  auto array = [&](int index) { return argument<float *>(launch, index); };
  unsigned width = launch.params.blockDimX;
  for (unsigned i = 0; i < launch.params.gridDimX * width * launch.params.blockDimY; i++) {
    if (name == "step") {
      array(0)[i] = add(array(0)[i], argument<float>(launch, 1));
    } else if (name == "combine") {
      Operands o = argument<Operands>(launch, 0);
      if ((int)i < o.count) o.out[i] = add(o.x[i] * o.scale, o.y[i]);
    } else if (name == "gather") {
      float **rows = argument<float **>(launch, 0);
      array(1)[i] = add(rows[0][i], rows[2][i]);
      *argument<float **>(launch, 2) = rows[2] + 1;
    } else if (name == "between") {
      for (float *at = array(0) + i; at < array(1); at += width) *at = add(*at, 1);
    } else if (name == "amplify") {
      array(0)[i] = add(array(0)[i], module.gain[i % 4]);
      module.calls += i == 0;
    } else if (name == "sample") {
      auto from = textures[argument<size_t>(launch, 0)].res.pitch2D;
      size_t x = std::min<size_t>(i % width + argument<int>(launch, 1), from.width - 1);
      float texel = ((float *)(from.devPtr + i / width * from.pitchInBytes))[x];
      ((float *)surfaces[argument<size_t>(launch, 2)].res.array.hArray->data.data())[i] = add(texel, 1);
    } else if (name == "tiles") {
      Tiled tiled = argument<Tiled>(launch, 0);
      tiled.out[i] = add(((float *)tiled.map[0])[i], i / width % launch.cluster);
    } else if (name == "square") {
      float x = array(0)[i];
      volatile float product = x * x;
      array(0)[i] = module.fused ? std::fma(x, x, -1.0f) : product - 1;
    }
  }
}

static CUgraphNode add_node(CUgraph graph, CUgraphNode_st node) {
  return graph->nodes.emplace_back(new CUgraphNode_st(node));
}

static CUresult start(CUDA_KERNEL_NODE_PARAMS params, CUstream stream, unsigned cluster) {
  if (params.func->module->narrow && params.blockDimX > 256) return BAD;
  params.func = function_of(params.func->module, params.func->name, false);
  Launch launch = described(params, cluster);
  if (stream && stream->recording) add_node(stream->recording, {CU_GRAPH_NODE_TYPE_KERNEL, launch});
  else run(launch);
  return OK;
}

static CUgraph clone(CUgraph graph) {
  CUgraph copy = new CUgraph_st;
  for (CUgraphNode node : graph->nodes)
    add_node(copy, {node->type, node->launch, node->child ? clone(node->child) : nullptr, node});
  return copy;
}

static void run(CUgraph graph) {
  for (CUgraphNode node : graph->nodes) {
    if (node->child) run(node->child);
    if (node->type == CU_GRAPH_NODE_TYPE_KERNEL && !node->off) run(node->launch);
  }
}

static CUgraphNode copy_of(CUgraphNode origin, void *graph) {
  for (CUgraphNode node : ((CUgraph)graph)->nodes)
    if (node->origin == origin) return node;
  std::abort();
}

static auto allocation_at(CUdeviceptr address) {
  auto found = allocations.upper_bound(address);
  return found == allocations.begin() || address >= (--found)->first + found->second ? allocations.end() : found;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *, CUpti_CallbackFunc callback, void *) {
  if (std::getenv("STAND_IN_PROFILED")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return subscriber = callback, CUPTI_SUCCESS;
}
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId id) {
  return enabled.insert(id), CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t id, const char **name) {
  return *name = "cuMemcpy", id == CUPTI_DRIVER_TRACE_CBID_cuMemcpy ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUresult cuInit(unsigned) {
  if (const char *path = std::getenv("CUDA_INJECTION64_PATH"))
    ((int (*)())dlsym(dlopen(path, RTLD_NOW), "InitializeInjection"))();
  return OK;
}
CUresult cuGetErrorName(CUresult, const char **name) { return *name = "CUDA_ERROR_INVALID_VALUE", OK; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *, CUdevice) { return OK; }
CUresult cuCtxSetCurrent(CUcontext) { return OK; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = nullptr, OK; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0, OK; }
CUresult cuCtxSynchronize() { return (spoilt |= recordings) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : OK; }
CUresult cuDeviceGetName(char *name, int, CUdevice) { return std::strcpy(name, "Stand-in"), OK; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  *value = std::map<int, int>{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                              {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
                              {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 232448}}.at(attribute);
  return OK;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  return allocations[*address = (CUdeviceptr)aligned_alloc(512, size / 512 * 512 + 1024)] = size, OK;
}
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  TRACED(cuMemcpy, (to, from, size), std::memcpy((void *)to, (void *)from, size));
}
CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
  auto found = allocation_at(address);
  return found == allocations.end() ? BAD : (*start = found->first, *size = found->second, OK);
}
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  auto found = allocation_at(address);
  if (found == allocations.end()) return BAD;
  return *(size_t *)value = attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ? found->second : found->first, OK;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  TRACED(cuModuleLoadData, (module, image), *p.module = loaded((const char *)p.image));
}
CUresult cuModuleLoad(CUmodule *module, const char *name) {
  std::ifstream file(name);
  TRACED(cuModuleLoad, (module, name), *p.module = loaded(std::string(std::istreambuf_iterator<char>(file), {}).c_str()));
}
CUresult cuModuleUnload(CUmodule module) {
  TRACED(cuModuleUnload, (module), for (CUfunction each : functions) if (each->module == p.hmod) each->module = nullptr);
}
CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned) {
  TRACED(cuLibraryLoadData, (library, code), CUmodule module = loaded((const char *)p.code);
         *p.library = module->library = (CUlibrary) new CUmodule(module));
}
CUresult cuLinkCreate(unsigned, CUjit_option *, void **, CUlinkState *state) { return *state = (CUlinkState) new char, OK; }
CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void *data, size_t size, const char *, unsigned, CUjit_option *, void **) {
  TRACED(cuLinkAddData_v2, (state, type, data, size), );
}
CUresult cuLinkComplete(CUlinkState state, void **cubin, size_t *size) {
  TRACED(cuLinkComplete, (state, cubin, size), *p.cubinOut = (void *)"machine code");
}
CUresult cuLinkDestroy(CUlinkState state) { TRACED(cuLinkDestroy, (state), ); }
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  return *kernel = (CUkernel)function_of(*(CUmodule *)library, name, true), OK;
}
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  CUfunction given = (CUfunction)kernel;
  TRACED(cuKernelGetFunction, (function, kernel), *p.pFunc = function_of(given->module, given->name, false));
}
CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel) { return *library = ((CUfunction)kernel)->module->library, OK; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return *function = function_of(module, name, false), OK;
}
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
  bool gain = !std::strcmp(name, "gain");
  if (!gain && std::strcmp(name, "calls")) return CUDA_ERROR_NOT_FOUND;
  if (size) *size = gain ? 16 : 4;
  return *address = gain ? (CUdeviceptr)module->gain : (CUdeviceptr)&module->calls, OK;
}
CUresult cuFuncGetModule(CUmodule *module, CUfunction function) {
  return function->is_kernel ? CUDA_ERROR_INVALID_HANDLE : (*module = function->module, OK);
}
CUresult cuFuncGetName(const char **name, CUfunction function) { return *name = function->name.c_str(), OK; }
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  if (function->is_kernel || index >= SIZES.at(function->name).size()) return BAD;
  return *offset = offset_of(function, index), *size = SIZES.at(function->name)[index], OK;
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute, CUfunction) { return *value = 0, OK; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return OK; }

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **table, void **extra) {
  TRACED(cuLaunchKernel, (f, gx, gy, gz, bx, by, bz, shared, stream, table, extra),
         return start({p.f, gx, gy, gz, bx, by, bz, shared, table, extra}, stream, 1));
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **table, void **extra) {
  unsigned cluster = 1;
  for (unsigned i = 0; i < c->numAttrs; i++)
    if (c->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) cluster = c->attrs[i].value.clusterDim.x;
  TRACED(cuLaunchKernelEx, (c, f, table, extra),
         return start({p.f, c->gridDimX, 1, 1, c->blockDimX, c->blockDimY, 1, 0, table, extra}, c->hStream, cluster));
}

CUresult cuStreamCreate(CUstream *stream, unsigned) { return *stream = new CUstream_st{}, OK; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return *status = CUstreamCaptureStatus(stream && stream->recording), OK;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  TRACED(cuStreamBeginCapture_v2, (stream, mode), p.hStream->recording = new CUgraph_st; recordings++);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  TRACED(cuStreamEndCapture, (stream, graph), *p.phGraph = stream->recording; stream->recording = nullptr;
         recordings--; if (spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned) { return *graph = new CUgraph_st, OK; }
CUresult cuGraphDestroy(CUgraph graph) { return graph->nodes.clear(), OK; }
CUresult cuGraphClone(CUgraph *copy, CUgraph graph) { return *copy = clone(graph), OK; }
CUresult cuGraphNodeFindInClone(CUgraphNode *found, CUgraphNode node, CUgraph copy) { return *found = copy_of(node, copy), OK; }
CUresult cuGraphDestroyNode(CUgraphNode node) { return node->type = CU_GRAPH_NODE_TYPE_EMPTY, node->child = nullptr, OK; }
CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t) {
  return *node = add_node(graph, {CU_GRAPH_NODE_TYPE_EMPTY}), OK;
}
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t, const CUDA_KERNEL_NODE_PARAMS *params) {
  return *node = add_node(graph, {CU_GRAPH_NODE_TYPE_KERNEL, described(*params, 1)}), OK;
}
CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *, size_t, CUgraph child) {
  return *node = add_node(graph, {CU_GRAPH_NODE_TYPE_GRAPH, {}, clone(child)}), OK;
}
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) { return *graph = node->child, OK; }
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {  // in no helpful order
  if (nodes) std::reverse_copy(graph->nodes.begin(), graph->nodes.end(), nodes);
  return *count = graph->nodes.size(), OK;
}
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *, size_t *count) {
  *count = graph->nodes.size() - 1;
  for (size_t i = 0; from && i < *count; i++) from[i] = graph->nodes[i], to[i] = graph->nodes[i + 1];
  return OK;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { return *type = node->type, OK; }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *params) {
  Launch &launch = node->launch;
  launch.table.clear();
  for (std::string &each : launch.arguments) launch.table.push_back(each.data());
  return *params = launch.params, params->kernelParams = launch.table.data(), params->extra = nullptr, OK;
}
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params) {
  return node->launch = described(*params, node->launch.cluster), OK;
}
CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue *value) {
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && node->launch.cluster > 1) value->clusterDim = {node->launch.cluster, 1, 1};
  return OK;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  TRACED(cuGraphInstantiateWithFlags, (executable, graph, flags), *p.phGraphExec = (CUgraphExec)clone(p.hGraph));
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  TRACED(cuGraphLaunch, (executable, stream), run((CUgraph)p.hGraph));
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  TRACED(cuGraphExecDestroy, (executable), cuGraphDestroy((CUgraph)p.hGraphExec));
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params) {
  TRACED(cuGraphExecKernelNodeSetParams_v2, (executable, node, params),
         cuGraphKernelNodeSetParams(copy_of(p.hNode, p.hGraphExec), p.nodeParams));
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info) {
  TRACED(cuGraphExecUpdate_v2, (executable, graph, info),
         for (size_t i = 0; i < graph->nodes.size(); i++) ((CUgraph)p.hGraphExec)->nodes[i]->launch = graph->nodes[i]->launch);
}
CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned on) {
  TRACED(cuGraphNodeSetEnabled, (executable, node, on), copy_of(p.hNode, p.hGraphExec)->off = !on);
}

CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
  return *array = new CUarray_st{*shape, std::vector<char>(4 * shape->Width * shape->Height)}, OK;
}
CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array) { return *shape = array->shape, OK; }
CUresult cuTexObjectCreate(CUtexObject *handle, const CUDA_RESOURCE_DESC *resource, const CUDA_TEXTURE_DESC *, const CUDA_RESOURCE_VIEW_DESC *) {
  return *handle = textures.size(), textures.push_back(*resource), OK;
}
CUresult cuSurfObjectCreate(CUsurfObject *handle, const CUDA_RESOURCE_DESC *resource) {
  return *handle = surfaces.size(), surfaces.push_back(*resource), OK;
}
CUresult cuTexObjectGetResourceDesc(CUDA_RESOURCE_DESC *resource, CUtexObject handle) {
  return handle < textures.size() ? *resource = textures[handle], OK : BAD;
}
CUresult cuSurfObjectGetResourceDesc(CUDA_RESOURCE_DESC *resource, CUsurfObject handle) {
  return handle < surfaces.size() ? *resource = surfaces[handle], OK : BAD;
}
CUresult cuTexObjectGetTextureDesc(CUDA_TEXTURE_DESC *sampling, CUtexObject) { return *sampling = {}, OK; }
CUresult cuMemcpy2D(const CUDA_MEMCPY2D *c) {
  auto row = [&](CUmemorytype type, const void *host, CUdeviceptr device, CUarray array, size_t pitch, size_t y) {
    if (type == CU_MEMORYTYPE_ARRAY) return array->data.data() + y * c->WidthInBytes;
    return (type == CU_MEMORYTYPE_HOST ? (char *)host : (char *)device) + y * pitch;
  };
  for (size_t y = 0; y < c->Height; y++)
    std::memcpy(row(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstArray, c->dstPitch, c->dstY + y),
                row(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcArray, c->srcPitch, c->srcY + y), c->WidthInBytes);
  return OK;
}

// Only plain maps of f32 in two dimensions.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *dims, const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *,
                                CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (type != CU_TENSOR_MAP_DATA_TYPE_FLOAT32 || rank != 2) return BAD;
  *map = {{(cuuint64_t)address, 1 << 4 | 7 << 7 | strides[0] >> 4 << 32, 0, 0, dims[0] - 1 | (dims[1] - 1) << 32, 0,
           cuuint64_t(box[0] - 1) << 56, box[1] - 1}};
  return OK;
}
