// A stand-in for libcuda. Its memory is the CPU's, and its modules are shared libraries built against device.h.
// It refuses what the real driver documents as an error, lists the calls made, and fails one on request.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <string>
#include <vector>

enum { OK, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
using Runner = void (*)(const unsigned* grid_and_block, unsigned shared, void** params);
struct Function { Runner run; unsigned allowed = 48 << 10; };
struct Node { Function* function; unsigned shape[6], shared; void** params; };  // As CUDA_KERNEL_NODE_PARAMS starts.

static std::recursive_mutex lock;
static std::map<uintptr_t, size_t> blocks;
static std::string calls, doomed;
static thread_local int contexts;
static bool trusting;  // Whether any of the CPU's memory counts as the device's.
static int live;  // Events, graphs and modules.

static bool holds(uintptr_t address, size_t size) {
  auto after = blocks.upper_bound(address);
  return trusting || (after != blocks.begin() && (--after, address + size <= after->first + after->second));
}
static int copy(uintptr_t to, uintptr_t from, size_t size, bool valid) {
  return valid ? (memcpy((void*)to, (void*)from, size), OK) : INVALID_VALUE;
}
static int launch(const Node& node) {
  for (unsigned extent : node.shape) if (!extent) return INVALID_VALUE;
  if (node.shape[3] * node.shape[4] * node.shape[5] > 1024 || node.shared > node.function->allowed) return INVALID_VALUE;
  return node.function->run(node.shape, node.shared, node.params), OK;
}

static std::map<std::string, void*> table;
#define CALL(name, needs_context, params, ...)                                      \
  static int name params {                                                          \
    std::lock_guard<std::recursive_mutex> held(lock);                               \
    calls += " " #name;                                                             \
    if (doomed == #name) return doomed.clear(), 999;                                \
    if (needs_context && !contexts) return INVALID_CONTEXT;                         \
    __VA_ARGS__;                                                                    \
    return OK;                                                                      \
  }                                                                                 \
  static void* name##_entry = table[#name] = (void*)name;

CALL(cuInit, 0, (unsigned))
CALL(cuDriverGetVersion, 0, (int* version), *version = 13000)
CALL(cuGetErrorString, 0, (int, const char** text), *text = "as the fake driver says")
CALL(cuDeviceGetCount, 0, (int* count), *count = 2)
CALL(cuDeviceGet, 0, (int* device, int number), *device = number)
CALL(cuDeviceGetName, 0, (char* name, int, int), strcpy(name, "Fake"))
CALL(cuDeviceGetAttribute, 0, (int* value, int which, int),
     std::map<int, int> known{{75, 9}, {76, 0}, {97, 227 << 10}, {16, 7}};
     if (!known.count(which)) return INVALID_VALUE;
     *value = known[which])
CALL(cuDevicePrimaryCtxRetain, 0, (void** context, int), *context = &blocks)
CALL(cuCtxPushCurrent, 0, (void* context), if (context != &blocks) return INVALID_CONTEXT; ++contexts)
CALL(cuCtxPopCurrent, 1, (void** context), *context = &blocks, --contexts)
CALL(cuMemAlloc, 1, (uintptr_t* address, size_t size),
     if (!size || size >> 30) return size ? OUT_OF_MEMORY : INVALID_VALUE;
     *address = (uintptr_t)memset(aligned_alloc(256, (size + 255) & -256), 0xA5, size), blocks[*address] = size)
CALL(cuMemGetInfo, 1, (size_t* free, size_t* total), *free = 1 << 29, *total = 1 << 30)
CALL(cuMemFree, 1, (uintptr_t address), if (!blocks.erase(address)) abort(); free((void*)address))
// Work is done at once. The list of calls shows any stream but the default one.
static void on(uintptr_t stream) { if (stream > 1) calls += "(" + std::to_string(stream) + ")"; }
CALL(cuMemcpyHtoDAsync, 1, (uintptr_t to, uintptr_t from, size_t size, uintptr_t stream),
     return on(stream), copy(to, from, size, holds(to, size)))
CALL(cuMemcpyDtoHAsync, 1, (uintptr_t to, uintptr_t from, size_t size, uintptr_t stream),
     return on(stream), copy(to, from, size, holds(from, size)))
CALL(cuMemcpyDtoDAsync, 1, (uintptr_t to, uintptr_t from, size_t size, uintptr_t stream),
     return on(stream), copy(to, from, size, holds(to, size) && holds(from, size)))
CALL(cuCtxSynchronize, 1, ())
CALL(cuStreamSynchronize, 1, (uintptr_t stream), on(stream))
CALL(cuStreamWaitEvent, 1, (uintptr_t stream, size_t* event, unsigned), if (!*event) return INVALID_VALUE; on(stream))
// An event's time is the length of the list of calls.
CALL(cuEventCreate, 1, (size_t** event, unsigned), *event = new size_t(), ++live)
CALL(cuEventRecord, 1, (size_t* event, uintptr_t stream), on(stream), *event = calls.size())
CALL(cuEventSynchronize, 1, (size_t*))
CALL(cuEventElapsedTime, 1, (float* ms, size_t* start, size_t* end), *ms = *end - *start)
CALL(cuEventDestroy, 1, (size_t* event), delete event, --live)
// An image is an ELF magic number and then a path.
CALL(cuModuleLoadData, 1, (void** module, const char* image),
     if (!(*module = dlopen(image + 4, RTLD_NOW))) return INVALID_IMAGE; ++live)
CALL(cuModuleUnload, 1, (void* module), dlclose(module), --live)
CALL(cuModuleGetFunction, 1, (Function** function, void* module, const char* name),
     void* run = dlsym(module, (std::string("run_") + name).c_str());
     if (!run) return NOT_FOUND;
     *function = new Function{(Runner)run})
CALL(cuFuncSetAttribute, 1, (Function* function, int which, int bytes),
     if (which != 8 || bytes > 227 << 10) return INVALID_VALUE; function->allowed = bytes)
CALL(cuLaunchKernel, 1,
     (Function* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
      uintptr_t stream, void** params, void**),
     return on(stream), launch({function, {gx, gy, gz, bx, by, bz}, shared, params}))
// Only what is swizzled in rows of 128 bytes, from a matrix of 16-bit elements.
CALL(cuTensorMapEncodeTiled, 1,
     (uint64_t* map, int type, unsigned rank, uint64_t first, const uint64_t* sides, const uint64_t* strides,
      const unsigned* box, const unsigned* steps, int interleave, int swizzle, int, int fill),
     if ((uintptr_t)map % 64 || (first | *strides) % 16 || !holds(first, sides[1] * *strides)) return INVALID_VALUE;
     if (type != 1 || rank != 2 || box[0] != 64 || steps[0] * steps[1] != 1 || interleave || swizzle != 3 || fill) return INVALID_VALUE;
     map[0] = first, map[1] = sides[0], map[2] = sides[1], map[3] = *strides, map[4] = box[0], map[5] = box[1])
using Graph = std::vector<Node>;
CALL(cuGraphCreate, 1, (Graph** graph, unsigned), *graph = new Graph, ++live)
// A node is its position from one, and must wait for the one before.
CALL(cuGraphAddKernelNode, 1, (size_t* node, Graph* graph, const size_t* after, size_t count, const Node* kernel),
     if (count != !graph->empty() || (count && *after != graph->size())) return INVALID_VALUE;
     graph->push_back(*kernel), *node = graph->size())
CALL(cuGraphInstantiateWithFlags, 1, (Graph** executable, Graph* graph, uint64_t), *executable = new Graph(*graph), ++live)
CALL(cuGraphDestroy, 1, (Graph* graph), delete graph, --live)
CALL(cuGraphExecDestroy, 1, (Graph* graph), delete graph, --live)
CALL(cuGraphLaunch, 1, (Graph* graph, uintptr_t stream),
     on(stream); for (auto& node : *graph) if (int status = launch(node)) return status)

extern "C" {
int cuGetProcAddress_v2(const char* name, void** found, int, uint64_t, int* missing) {
  if (missing) *missing = !table.count(name);
  if (!strcmp(name, "cuGetProcAddress")) return *found = (void*)cuGetProcAddress_v2, OK;
  return *found = table.count(name) ? table[name] : nullptr, OK;
}
const char* fake_take_calls() { static std::string taken; return taken = calls, calls.clear(), taken.c_str(); }
void fake_trust_addresses(bool on) { trusting = on; }
void fake_fail_next(const char* name) { doomed = name; }
int fake_count_resources() { return live + blocks.size() + contexts; }
}
