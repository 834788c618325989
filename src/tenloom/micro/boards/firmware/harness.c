/* Runs one model on request, for Python at the other end of a line. protocol.py describes the frames. */
#include <string.h>

#include "board.h"

typedef struct {
  uint8_t *data; /* With GUARD_BYTES on each side. */
  uint32_t size;
  int is_output;
} port;

#ifdef __GNUC__
#define ALIGNED __attribute__((aligned(8)))
#else
#define ALIGNED _Alignas(8)
#endif

/* Defines FIRMWARE_ID, GUARD_BYTES, LAYER_COUNT, PORT_COUNT, ports, call_model, reset_model and state_at. */
#include "program.h"

enum { HELLO = 1, WRITE, FILL, RUN, READ, REFUSED, FAULT, RESET };
enum { GUARD_VALUE = 0xC3, ADLER_MODULUS = 65521 };

typedef struct {
  uint32_t kind, index, length;
} header;

static const uint8_t MAGIC[4] = {0x89, 'T', 'L', '1'};

static struct {
  int32_t status;
  uint32_t overrun, changed; /* A port counted from one, or zero. */
  uint32_t stack_bytes;
  uint64_t counts[LAYER_COUNT + 1]; /* The last is for what follows the layers. */
} report;

static uint64_t counting_cost;

static uint32_t adler32(uint32_t sum, const void *data, size_t size) {
  const uint8_t *next = (const uint8_t *)data;
  uint32_t low = sum & 0xFFFF, high = sum >> 16;
  while (size--) {
    if ((low += *next++) >= ADLER_MODULUS) low -= ADLER_MODULUS;
    if ((high += low) >= ADLER_MODULUS) high -= ADLER_MODULUS;
  }
  return high << 16 | low;
}

static void send(header head, const void *payload, uint32_t length) {
  uint32_t sum;
  head.length = length;
  sum = adler32(adler32(1, &head, sizeof head), payload, length);
  tenloom_board_write(MAGIC, sizeof MAGIC);
  tenloom_board_write((const uint8_t *)&head, sizeof head);
  if (length) tenloom_board_write((const uint8_t *)payload, length);
  tenloom_board_write((const uint8_t *)&sum, sizeof sum);
}

static header next_header(void) {
  header head;
  size_t matched = 0;
  while (matched < sizeof MAGIC) {
    uint8_t byte;
    tenloom_board_read(&byte, 1);
    matched = byte == MAGIC[matched] ? matched + 1 : byte == MAGIC[0];
  }
  tenloom_board_read((uint8_t *)&head, sizeof head);
  return head;
}

/* Take the rest of a frame, and tell whether it is whole and has the expected length. */
static int receive(header head, uint8_t *payload, uint32_t length) {
  uint32_t sum;
  if (head.length != length) return 0;
  if (length) tenloom_board_read(payload, length);
  tenloom_board_read((uint8_t *)&sum, sizeof sum);
  return sum == adler32(adler32(1, &head, sizeof head), payload, length);
}

void tenloom_harness_fault(uint32_t pc, uint32_t status, uint32_t address) {
  const header head = {FAULT, 0, 0};
  const uint32_t words[3] = {pc, status, address};
  send(head, words, sizeof words);
}

void tenloom_harness_lap(int32_t layer) {
  const uint64_t count = tenloom_board_count();
  if (count > counting_cost) report.counts[layer] += count - counting_cost;
  tenloom_board_restart();
}

/* Through this pointer a lap is a real call, as it is from the model, so its cost can be measured and left out. */
static void (*volatile lap)(int32_t) = tenloom_harness_lap;

static void measure_counting_cost(void) {
  uint64_t least = UINT64_MAX;
  int round;
  for (round = 0; round < 4; round++) {
    report.counts[0] = 0;
    tenloom_board_restart();
    lap(0);
    if (report.counts[0] < least) least = report.counts[0];
  }
  counting_cost = least;
}

static int guards_hold(const port *each) {
  uint32_t at;
  for (at = GUARD_BYTES; at; at--) {
    if (*(each->data - at) != GUARD_VALUE || each->data[each->size + at - 1] != GUARD_VALUE) return 0;
  }
  return 1;
}

static void run(void) {
  static uint32_t sums[PORT_COUNT];
  uint32_t at;
  memset(&report, 0, sizeof report);
  for (at = 0; at < PORT_COUNT; at++) {
    uint32_t offset;
    for (offset = GUARD_BYTES; offset; offset--) {
      *(ports[at].data - offset) = ports[at].data[ports[at].size + offset - 1] = GUARD_VALUE;
    }
    if (!ports[at].is_output) sums[at] = adler32(1, ports[at].data, ports[at].size);
  }
#ifdef TENLOOM_MEASURES_STACK
  tenloom_board_paint_stack();
#endif
  tenloom_board_restart();
  report.status = call_model();
  lap(LAYER_COUNT);
#ifdef TENLOOM_MEASURES_STACK
  report.stack_bytes = tenloom_board_stack_used();
#endif
  for (at = 0; at < PORT_COUNT; at++) {
    if (!guards_hold(&ports[at])) report.overrun = at + 1;
    if (!ports[at].is_output && sums[at] != adler32(1, ports[at].data, ports[at].size)) report.changed = at + 1;
  }
}

static void answer(header head) {
  const port state = state_at(head.index - PORT_COUNT);
  const port *chosen = head.index < PORT_COUNT ? &ports[head.index] : state.data ? &state : NULL;
  uint8_t value;
  if (head.kind == HELLO && receive(head, NULL, 0)) {
    send(head, FIRMWARE_ID, sizeof FIRMWARE_ID - 1);
  } else if (head.kind == WRITE && chosen && receive(head, chosen->data, chosen->size)) {
    send(head, NULL, 0);
  } else if (head.kind == FILL && chosen && receive(head, &value, 1)) {
    memset(chosen->data, value, chosen->size);
    send(head, NULL, 0);
  } else if (head.kind == RUN && receive(head, NULL, 0)) {
    run();
    send(head, &report, sizeof report);
  } else if (head.kind == RESET && receive(head, NULL, 0)) {
    reset_model();
    send(head, NULL, 0);
  } else if (head.kind == READ && chosen && receive(head, NULL, 0)) {
    send(head, chosen->data, chosen->size);
  } else {
    head.kind = REFUSED;
    send(head, NULL, 0);
  }
}

void tenloom_harness_serve(void) {
  tenloom_board_init();
  measure_counting_cost();
  for (;;) answer(next_header());
}

#ifndef TENLOOM_NO_MAIN
int main(void) {
  tenloom_harness_serve();
  return 0;
}
#endif
