/* A port as a user would write one: start-up code, a polled UART and a timer. The chip is QEMU's mps2-an385. */
#include <string.h>

#include "board.h"

#define UART ((volatile uint32_t *)0x40004000)
#define TIMER ((volatile uint32_t *)0x40000000)
enum { DATA, STATE, CONTROL, BAUD = 4, TX_FULL = 1, RX_FULL = 2 };

extern char __bss_start__[], __bss_end__[];
int main(void);

void tenloom_board_write(const uint8_t *data, size_t size) {
  while (size--) {
    while (UART[STATE] & TX_FULL) {}
    UART[DATA] = *data++;
  }
}

void tenloom_board_read(uint8_t *data, size_t size) {
  while (size--) {
    while (!(UART[STATE] & RX_FULL)) {}
    *data++ = (uint8_t)UART[DATA];
  }
}

void tenloom_board_init(void) {
  UART[BAUD] = 16;
  UART[CONTROL] = 3;
  (void)UART[DATA]; /* QEMU looks for input only after a read. */
  TIMER[2] = UINT32_MAX;
  TIMER[0] = 1;
  tenloom_board_write((const uint8_t *)"booting\r\n", 9);
}

void tenloom_board_restart(void) { TIMER[1] = UINT32_MAX; }

uint64_t tenloom_board_count(void) { return UINT32_MAX - TIMER[1]; }

void _start(void) {
  memset(__bss_start__, 0, (size_t)(__bss_end__ - __bss_start__));
  main();
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20100000, (void *)_start};
