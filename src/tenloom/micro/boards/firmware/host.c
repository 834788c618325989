/* This machine as a board: the line is the standard input and output, and the counter is the clock. */
#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "board.h"

static uint64_t started;

#ifdef _WIN32
#include <fcntl.h>
#include <windows.h>

static uint64_t nanoseconds(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (uint64_t)((long double)ticks.QuadPart * 1e9 / (long double)frequency.QuadPart);
}

/* In text mode, the C library would change line ends. */
void tenloom_board_init(void) { _setmode(STDIN_FILENO, _O_BINARY), _setmode(STDOUT_FILENO, _O_BINARY); }
#else
static uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

void tenloom_board_init(void) {}
#endif

void tenloom_board_read(uint8_t *data, size_t size) {
  while (size) {
    const ssize_t done = read(STDIN_FILENO, data, size);
    if (done <= 0) exit(0);
    data += done;
    size -= (size_t)done;
  }
}

void tenloom_board_write(const uint8_t *data, size_t size) {
  while (size) {
    const ssize_t done = write(STDOUT_FILENO, data, size);
    if (done <= 0) exit(0);
    data += done;
    size -= (size_t)done;
  }
}

void tenloom_board_restart(void) { started = nanoseconds(); }

uint64_t tenloom_board_count(void) { return nanoseconds() - started; }
