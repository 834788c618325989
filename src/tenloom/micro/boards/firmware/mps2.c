/* QEMU's mps2-an386, from reset on. The line is the emulator's own input and output, by semihosting. */
#include <string.h>

#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CFSR REGISTER(0xE000ED28)
#define MMFAR REGISTER(0xE000ED34)
#define BFAR REGISTER(0xE000ED38)
#define CPACR REGISTER(0xE000ED88)
#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0)
#define FPGA_100HZ REGISTER(0x40028014)
#define FPGA_25MHZ REGISTER(0x40028018)

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18, NORMAL_EXIT = 0x20026 };
enum { READ_ONLY = 6 << 24, READ_WRITE = 3 << 24 | 1 << 28 /* Never executed. */ };
enum { STACKING_FAILED = 0x1010, MMFAR_IS_VALID = 0x80, STACK_PAINT = 0x5AC0FFEE };

/* From mps2.ld. */
extern uint32_t data_load[], data_start[], data_end[], bss_start[], bss_end[];
extern uint32_t stack_floor[], stack_top[], handler_stack_top[];

static uint32_t input, output, coarse_start, fine_start, *painted_top;

static uint32_t semihost(uint32_t operation, const void *argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static void power_off(void) {
  for (;;) semihost(SYS_EXIT, (const void *)NORMAL_EXIT);
}

static uint32_t open_console(uint32_t mode) {
  const uint32_t arguments[3] = {(uint32_t) ":tt", mode, 3};
  return semihost(SYS_OPEN, arguments);
}

static void transfer(uint32_t operation, uint32_t file, const uint8_t *data, size_t size) {
  while (size) {
    const uint32_t arguments[3] = {file, (uint32_t)data, size};
    const uint32_t left = semihost(operation, arguments);
    if (left >= size) power_off(); /* Python has gone. */
    data += size - left;
    size = left;
  }
}

void tenloom_board_init(void) {
  input = open_console(0);
  output = open_console(4);
}

void tenloom_board_read(uint8_t *data, size_t size) { transfer(SYS_READ, input, data, size); }

void tenloom_board_write(const uint8_t *data, size_t size) { transfer(SYS_WRITE, output, data, size); }

void tenloom_board_restart(void) {
  coarse_start = FPGA_100HZ;
  fine_start = FPGA_25MHZ;
}

/* Under `-icount shift=7` an instruction lasts 128 ns, or 3.2 ticks, so rounding gives the exact count.
   The slow counter says how often the fast one has wrapped. */
uint64_t tenloom_board_count(void) {
  const uint32_t fine = FPGA_25MHZ - fine_start;
  const uint64_t about = (uint64_t)(FPGA_100HZ - coarse_start) * 250000;
  const uint64_t ticks = about + (uint64_t)(int64_t)(int32_t)(fine - (uint32_t)about);
  return (ticks * 5 + 8) / 16;
}

void tenloom_board_paint_stack(void) {
  volatile uint32_t *word;
  __asm__ volatile("mov %0, sp" : "=r"(painted_top));
  for (word = stack_floor; word < painted_top; word++) *word = STACK_PAINT;
}

uint32_t tenloom_board_stack_used(void) {
  const volatile uint32_t *word = stack_floor;
  while (word < painted_top && *word == STACK_PAINT) word++;
  return (uint32_t)(painted_top - word) * 4;
}

static void on_fault(void) {
  const uint32_t status = CFSR, *frame;
  __asm__ volatile("mrs %0, psp" : "=r"(frame));
  tenloom_harness_fault(status & STACKING_FAILED ? 0 : frame[6], status, status & MMFAR_IS_VALID ? MMFAR : BFAR);
  power_off();
}

static void allow(uint32_t region, uint32_t base, uint32_t log2_size, uint32_t access) {
  MPU_RBAR = base | 1 << 4 | region;
  MPU_RASR = access | (log2_size - 1) << 1 | 1;
}

void reset(void) {
  CPACR |= 0xFu << 20; /* Turns the FPU on. */
  memcpy(data_start, data_load, (uint32_t)data_end - (uint32_t)data_start);
  memset(bss_start, 0, (uint32_t)bss_end - (uint32_t)bss_start);
  /* Any other access faults, as does a stack that overflows. The emulator alone would let most of them pass. */
  allow(0, 0x00000000, 22, READ_ONLY);
  allow(1, 0x20000000, 18, READ_WRITE);
  allow(2, 0x21000000, 24, READ_WRITE);
  allow(3, 0x40028000, 12, READ_WRITE);
  MPU_CTRL = 1;
  /* The program gets a stack of its own, so that the handler still has one after an overflow. */
  __asm__ volatile("msr psp, %0\n msr control, %1\n isb\n bx %2"
                   :
                   : "r"(stack_top), "r"(2), "r"(tenloom_harness_serve)
                   : "memory");
}

/* Faults that have no handler enabled become hard faults. */
__attribute__((section(".vectors"), used)) static const struct {
  uint32_t *stack;
  void (*handlers[3])(void);
} vectors = {handler_stack_top, {reset, on_fault, on_fault}};
