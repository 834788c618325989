// Inline PTX, as NVIDIA's manual defines it. Each function takes the instruction's text, its outputs and its inputs.
// Asynchronous copies land as late as they may. What the manual calls undefined aborts.
namespace ptx {
struct Outputs { void* at[128]; };
static unsigned char* shared(unsigned address) { return tl_shared + (int)(address - 1024); }
static unsigned swizzled(unsigned address) { return address ^ (address >> 7 & 7) << 4; }
static int number_after(const char* text, const char* word) { return atoi(strstr(text, word) + strlen(word)); }

static void nothing(const char*, Outputs) {}
static void cvt(const char*, Outputs to, unsigned short a) { *(float*)to.at[0] = __builtin_bit_cast(half, a); }
static void cvt(const char*, Outputs to, double a) { *(half*)to.at[0] = (half)a; }

// A thread's copies, in order, each with the number of its group.
static struct Queue { struct { unsigned to, size, group; const void* from; } each[256]; unsigned first, end, open; } queues[1024];
static void cp_async(const char* text, Outputs, unsigned to, const void* from) {
  Queue& queue = queues[fake::current];
  const unsigned size = number_after(text, "[%1], ");
  if ((to | (size_t)from) % size || queue.end - queue.first == 256) abort();
  memset(shared(to), 0xA5, size), queue.each[queue.end++ % 256] = {to, size, queue.open, from};
}
static void cp_async_commit_group(const char*, Outputs) { ++queues[fake::current].open; }
static void cp_async_wait_group(const char* text, Outputs) {
  for (Queue& queue = queues[fake::current]; queue.first < queue.end; ++queue.first) {
    const auto& copy = queue.each[queue.first % 256];
    if (copy.group + number_after(text, "wait_group") >= queue.open) break;
    memcpy(shared(copy.to), copy.from, copy.size);
  }
}

// As driver.cpp fills it.
struct TensorMap { const unsigned short* first; size_t columns, rows, row_bytes, box_columns, box_rows; };
static struct Barrier {
  int expected, missing, bytes, phase, count;
  struct { unsigned to; TensorMap map; int column, row; } copies[16];
} barriers[64];
static Barrier& barrier(unsigned address) { return address % 8 ? abort() : void(), barriers[address / 8 % 64]; }
static void mbarrier_init(const char* text, Outputs, unsigned at) {
  barrier(at) = {number_after(text, "], "), number_after(text, "], ")}, memset(shared(at), 0, 8);
}
static void mbarrier_expect_tx(const char* text, Outputs, unsigned at) { barrier(at).bytes += number_after(text, "], "); }
static void mbarrier_arrive(const char*, Outputs, unsigned at) { if (--barrier(at).missing < 0) abort(); }
static void cp_async_bulk(const char*, Outputs, unsigned to, const void* map, int column, int row, unsigned at) {
  if (to % 1024 || column % 8) abort();
  barrier(at).copies[barrier(at).count++] = {to, *(const TensorMap*)map, column, row};
  memset(shared(to), 0xA5, 128 * ((const TensorMap*)map)->box_rows);
}
static void mbarrier_try_wait(const char*, Outputs done, unsigned at, unsigned parity) {
  Barrier& own = barrier(at);
  if (own.phase % 2 == parity) {
    for (; own.count; --own.count) {
      const auto& [to, map, column, row] = own.copies[own.count - 1];
      for (size_t i = 0; i < map.box_rows; ++i) for (size_t j = 0; j < map.box_columns; ++j, own.bytes -= 2) {
        const bool exists = row + i < map.rows && column + j < map.columns;
        *(unsigned short*)shared(swizzled(to + 128 * i + 2 * j)) = exists ? map.first[(row + i) * map.row_bytes / 2 + column + j] : 0;
      }
    }
    if (own.missing || own.bytes) abort();  // It would wait for ever.
    own.missing = own.expected, ++own.phase;
  }
  *(unsigned*)done.at[0] = 1;
}

static float element(unsigned long long descriptor, bool transposed, bool brain, int line, int step) {
  const unsigned start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
  if (descriptor >> 46 != 1 << 16) abort();  // Only the 128-byte swizzle, with no base offset.
  const unsigned offset = transposed ? line % 64 * 2 + line / 64 * leading + step % 8 * 128 + step / 8 * stride
                                     : line % 8 * 128 + line / 8 * stride + step * 2;
  const unsigned short bits = *(unsigned short*)shared(swizzled(start + offset));
  return brain ? (float)__nv_bfloat16{bits} : (float)__builtin_bit_cast(half, bits);
}
static void wgmma_mma_async(const char* text, Outputs sums, unsigned long long a, unsigned long long b, int flip_a, int flip_b) {
  const int warp = fake::current % 128 / 32, lane = fake::current % 32;
  const bool brain = strstr(text, "bf16");
  for (int at = 0; at < number_after(text, "m64n") / 2; ++at) {
    const int row = 16 * warp + lane / 4 + (at & 2) * 4, column = at / 4 * 8 + lane % 4 * 2 + at % 2;
    for (int k = 0; k < 16; ++k) *(float*)sums.at[at] += element(a, flip_a, brain, row, k) * element(b, flip_b, brain, column, k);
  }
}
}  // namespace ptx

static size_t __cvta_generic_to_shared(const void* at) { return (const unsigned char*)at - tl_shared + 1024; }
static const void* __cvta_generic_to_global(const void* at) { return at; }
