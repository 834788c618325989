/* What a board gives Tenloom's harness: a line of bytes to Python, and a counter. */
#ifndef TENLOOM_BOARD_H
#define TENLOOM_BOARD_H

#include <stddef.h>
#include <stdint.h>

/* Set up clocks, the line and the counter. */
void tenloom_board_init(void);

/* Wait for exactly `size` bytes. */
void tenloom_board_read(uint8_t *data, size_t size);

/* Send `size` bytes as they are, with no translation of newlines. */
void tenloom_board_write(const uint8_t *data, size_t size);

/* Set the counter to zero. */
void tenloom_board_restart(void);

/* Return the cycles, instructions or nanoseconds since the counter was set to zero. */
uint64_t tenloom_board_count(void);

#ifdef TENLOOM_MEASURES_STACK
/* Fill the stack below the caller's frame with a pattern, and later return how deep it has been overwritten. */
void tenloom_board_paint_stack(void);
uint32_t tenloom_board_stack_used(void);
#endif

/* The harness defines these two. */

/* Answer Python for ever. `main` calls it, unless TENLOOM_NO_MAIN is defined and the board has its own. */
void tenloom_harness_serve(void);

/* Call this from a Cortex-M's fault handler, with the stacked PC, the CFSR, and the MMFAR or BFAR. */
void tenloom_harness_fault(uint32_t pc, uint32_t status, uint32_t address);

#endif
