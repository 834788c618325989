// Enough of CUDA C++ to run generated kernels on the CPU. A block's threads take turns, from one wait to the next.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __popcll __builtin_popcountll

static struct { unsigned x, y, z; } threadIdx, blockIdx;
alignas(1024) static unsigned char tl_shared[228 << 10];

namespace fake {
static ucontext_t scheduler, threads[1024];
static bool done[1024];
static unsigned current, count;
static void (*body)();
static void** params;

static void start() { body(), done[current] = true; }

static void run(const unsigned* shape, unsigned shared, void** given, void (*kernel)()) {
  const size_t stack = 64 << 10;
  body = kernel, params = given, count = shape[3] * shape[4] * shape[5];
  char* stacks = (char*)malloc(stack * count);
  for (unsigned block = 0; block < shape[0] * shape[1] * shape[2]; ++block) {
    blockIdx = {block % shape[0], block / shape[0] % shape[1], block / shape[0] / shape[1]};
    memset(tl_shared, 0xA5, shared + 256);
    for (unsigned at = 0; at < count; ++at) {
      getcontext(&threads[at]);
      threads[at].uc_stack = {stacks + at * stack, 0, stack}, threads[at].uc_link = &scheduler, done[at] = false;
      makecontext(&threads[at], start, 0);
    }
    while (!done[0]) {
      for (current = 0; current < count; ++current) {
        threadIdx = {current % shape[3], current / shape[3] % shape[4], current / shape[3] / shape[4]};
        swapcontext(&scheduler, &threads[current]);
        if (done[current] != done[0]) abort();  // Only some threads wait.
      }
    }
    for (unsigned at = shared; at < shared + 256; ++at) if (tl_shared[at] != 0xA5) abort();
  }
  free(stacks);
}

// The driver copies an argument's bytes from wherever they are.
template <typename T> static T copied(void* bytes) { T value; return memcpy(&value, bytes, sizeof value), value; }

template <typename... Taken> static void unpack(void (*kernel)(Taken...)) {
  void** next = params;
  struct Call { Call(void (*kernel)(Taken...), Taken... args) { kernel(args...); } };
  Call{kernel, copied<Taken>(*next++)...};  // Braces keep the order.
}
}  // namespace fake

#define EXPORT(kernel) \
  extern "C" void run_##kernel(const unsigned* shape, unsigned shared, void** params) { \
    fake::run(shape, shared, params, [] { fake::unpack(kernel); }); \
  }

static void __syncthreads() { swapcontext(&fake::threads[fake::current], &fake::scheduler); }

template <typename T> static T __shfl_xor_sync(unsigned, T value, unsigned distance) {
  static T offered[1024];
  if (distance >= 32 || (fake::current ^ distance) >= fake::count) abort();
  offered[fake::current] = value, __syncthreads();
  T taken = offered[fake::current ^ distance];
  return __syncthreads(), taken;
}

static int atomicCAS(int* at, int expected, int value) { return __sync_val_compare_and_swap(at, expected, value); }
static float rsqrtf(float a) { return 1 / sqrtf(a); }
static double rsqrt(double a) { return 1 / sqrt(a); }

using half = _Float16;
struct __nv_bfloat16 {
  unsigned short bits;
  operator float() const { return __builtin_bit_cast(float, (unsigned)bits << 16); }
};
#include "ptx.h"

// Each thread holds a whole tile.
namespace nvcuda::wmma {
struct matrix_a; struct matrix_b; struct accumulator;
struct row_major { enum { by_columns = 0 }; };
struct col_major { enum { by_columns = 1 }; };
enum { mem_row_major, mem_col_major };
namespace precision { using tf32 = float; }
template <typename Use, int m, int n, int k, typename T, typename Layout = row_major> struct fragment : Layout {
  enum { rows = __is_same(Use, matrix_b) ? k : m, columns = __is_same(Use, matrix_a) ? k : n };
  enum { num_elements = rows * columns };
  union { T tile[rows][columns]; T x[num_elements]; };
  fragment() {}
};
static float __float_to_tf32(float value) {
  return __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fffu);
}
#define EACH(held) for (int i = 0; i < held.rows; ++i) for (int j = 0; j < held.columns; ++j)
static auto& element(auto* memory, int i, int j, unsigned stride, int by_columns) {
  if ((size_t)memory % 32 || stride * sizeof *memory % 16) abort();
  return memory[by_columns ? j * stride + i : i * stride + j];
}
static void fill_fragment(auto& held, auto value) { EACH(held) held.tile[i][j] = value; }
static void load_matrix_sync(auto& held, auto* memory, unsigned stride) {
  EACH(held) held.tile[i][j] = element(memory, i, j, stride, held.by_columns);
}
static void store_matrix_sync(auto* memory, auto& held, unsigned stride, int layout) {
  EACH(held) element(memory, i, j, stride, layout) = held.tile[i][j];
}
static void mma_sync(auto& d, auto& a, auto& b, auto& c) {
  EACH(d) {
    auto total = c.tile[i][j];
    for (int r = 0; r < a.columns; ++r) total += (decltype(total))a.tile[i][r] * (decltype(total))b.tile[r][j];
    d.tile[i][j] = total;
  }
}
}  // namespace nvcuda::wmma
