/* Stands in for the thread pool and the clock of a model's run. It runs every task on this thread, and logs its time. */
#include <stdint.h>
#include <time.h>

typedef int32_t Task(void *closure, int64_t begin, int64_t end);

/* The log is a list of pairs. A launch is followed by its pieces, and a layer comes after its launches. */
enum { LAYER, SERIAL, LAUNCH, PIECE };

static int64_t *next, *end, *rows, layers, most_pieces, mark, ticks, nested;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void note(int64_t kind, int64_t value) {
    if (next < end) *next++ = kind, *next++ = value;
}

static void lap(int64_t kind) {
    int64_t time = now();
    note(kind, time - mark);
    mark = time;
}

void start(int64_t *log, int64_t words, int64_t *times, int64_t count, int64_t pieces) {
    next = log, end = log + words, rows = times, layers = count, most_pieces = pieces, ticks = 0, mark = now();
}

/* A run reads the clock after each layer, and then adds to that layer's row. So the row is found one reading later. */
int64_t tick(void) {
    static int64_t *pending;
    lap(SERIAL);
    for (int64_t layer = 0; ticks && layer < layers; layer++)
        if (rows[3 * (layer + 1)]) pending[1] = layer, rows[3 * (layer + 1)] = 0;
    if (next < end) pending = next;
    note(LAYER, -1);
    mark = now();
    return ++ticks;
}

int64_t *finish(void) { return tick(), next; }

int32_t parallel_for(Task *task, void *closure, int64_t count) {
    if (nested) return task(closure, 0, count);
    int64_t pieces = count < most_pieces ? count : most_pieces;
    int32_t status = 0;
    lap(SERIAL);
    note(LAUNCH, count);
    nested = 1;
    for (int64_t at = 0; at < pieces && !status; at++, lap(PIECE))
        status = task(closure, count * at / pieces, count * (at + 1) / pieces);
    nested = 0;
    return status;
}

static int32_t wait_for(void *nanoseconds, int64_t begin, int64_t stop) {
    for (int64_t until = now() + *(int64_t *)nanoseconds * (stop - begin); now() < until;) continue;
    return 0;
}

/* An entry function for the real pool. It times launches of two tasks that each take `times[0]`, less that time. */
int32_t time_launches(int64_t *times, int64_t count, int32_t (*pool)(Task *, void *, int64_t)) {
    for (int64_t at = 1; at < count; at++) {
        int64_t before = now();
        pool(wait_for, times, 2);
        times[at] = now() - before - times[0];
    }
    return 0;
}
