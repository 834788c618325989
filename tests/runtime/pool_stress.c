/* Drives the pool's object code directly. The arguments are a test's name and the pool's threads. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int32_t Task(void *closure, int64_t begin, int64_t end);
typedef int32_t Entry(void *argument, int64_t count, void *context);
int32_t tenloom_parallel_for(Task *task, void *closure, int64_t count);
int32_t tenloom_call(Entry *entry, void *argument, int64_t count, void *context, int64_t limit);
void tenloom_prepare_pool(void), tenloom_reset_pool(int64_t threads, void *cpus, int64_t bytes);
void tenloom_set_threads(int64_t threads);

enum { MOST = 3000, NO_LIMIT = 256 };
static int threads;

static int32_t launch(void *closure, int64_t count, void *task) { return tenloom_parallel_for((Task *)task, closure, count); }

static int32_t run(Task *task, void *closure, int64_t count, int limit) {
    return tenloom_call(launch, closure, count, (void *)task, limit);
}

static int thread_total(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = -2;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

/* Random loops. Their marks are plain memory, so the pool must order them, and none may come after the launch ends. */
typedef struct {
    int64_t count, failing, pausing, nesting;
    unsigned char marks[MOST];
} Loop;

static int32_t same_thread(void *closure, int64_t begin, int64_t end) {
    return !pthread_equal(*(pthread_t *)closure, pthread_self()) || begin != 0 || end != 9;
}

static int32_t mark(void *closure, int64_t begin, int64_t end) {
    Loop *loop = closure;
    assert(0 <= begin && begin < end && end <= loop->count);
    for (int64_t at = begin; at < end; at++) {
        pthread_t self = pthread_self();
        if (at == loop->pausing) sched_yield();
        if (at == loop->nesting && loop->count > 1) assert(!tenloom_parallel_for(same_thread, &self, 9));
        if (at == loop->failing) return 7;
        loop->marks[at]++;
    }
    return 0;
}

static int32_t random_loops(void *seed, int64_t loops, void *unused) {
    for (Loop loop; loops--;) {
        int64_t count = loop.count = 1 + rand_r(seed) % (rand_r(seed) % 2 ? 70 : MOST);
        loop.failing = rand_r(seed) % (8 * count), loop.pausing = rand_r(seed) % (16 * count);
        loop.nesting = rand_r(seed) % count;
        memset(loop.marks, 0, count);
        assert(tenloom_parallel_for(mark, &loop, count) == (loop.failing < count ? 7 : 0));
        for (int64_t at = 0; at < count; at++) assert(loop.marks[at] == 1 || (loop.failing < count && !loop.marks[at]));
        loop.count = 0;
    }
    return unused != NULL;
}

static void *random_calls(void *argument) {
    unsigned seed = (uintptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        tenloom_call(random_loops, &seed, 1 + rand_r(&seed) % 8, NULL, rand_r(&seed) % 2 ? NO_LIMIT : 1 + rand_r(&seed) % 9);
        if (rand_r(&seed) % 64 == 0) usleep(rand_r(&seed) % 2000);
        if (rand_r(&seed) % 64 == 0) tenloom_set_threads(2 + rand_r(&seed) % (threads - 1));
    }
    return NULL;
}

static void races(void) {
    pthread_t callers[5];
    for (uintptr_t at = 0; at < 5; at++) pthread_create(&callers[at], NULL, random_calls, (void *)at);
    int status;
    usleep(5000);
    if (!fork()) alarm(100), tenloom_reset_pool(threads, NULL, 0), _exit(random_calls((void *)9) != NULL);
    assert(wait(&status) > 0 && !status);
    for (int at = 0; at < 5; at++) pthread_join(callers[at], NULL);
}

/* Ends only when `count` threads are in it at once. */
typedef struct {
    atomic_int arrived;
    int count;
} Meeting;

static int32_t meet(void *closure, int64_t begin, int64_t end) {
    Meeting *meeting = closure;
    meeting->arrived++;
    while (meeting->arrived < meeting->count) sched_yield();
    return end != begin + 1;
}

/* The pauses are around the millisecond after which workers fall asleep. */
static void wakes(void) {
    unsigned seed = 0;
    for (int count = 2; count <= threads; count += 1 + count / 2) {
        assert(!run(meet, &(Meeting){0, count}, count, NO_LIMIT));
        assert(thread_total() == count);
    }
    for (int round = 0; round < ROUNDS / 4; round++) {
        int count = 2 + rand_r(&seed) % (threads - 1);
        usleep(800 + rand_r(&seed) % 500);
        assert(!run(meet, &(Meeting){0, count}, count, NO_LIMIT));
    }
}

/* A call that launches until it is told to stop, and says how many threads its latest launch had at once. */
typedef struct {
    int limit;
    atomic_int inside, most, latest, stop;
    pthread_t thread;
} Request;

static int32_t nap(void *closure, int64_t begin, int64_t end) {
    Request *request = closure;
    int inside = ++request->inside, most = request->most;
    while (most < inside && !atomic_compare_exchange_weak(&request->most, &most, inside)) continue;
    usleep(1000);
    request->inside--;
    return begin >= end;
}

static int32_t keep_launching(void *argument, int64_t count, void *unused) {
    for (Request *request = argument; !request->stop; request->latest = request->most) {
        request->most = 0;
        tenloom_parallel_for(nap, request, count);
    }
    return unused != NULL;
}

static void *serve(void *request) { return tenloom_call(keep_launching, request, 1000, NULL, ((Request *)request)->limit), NULL; }

static void begin(Request *request) { pthread_create(&request->thread, NULL, serve, request); }

static void end(Request *request) { request->stop = 1, pthread_join(request->thread, NULL); }

static void expect(Request *request, int count) {
    for (request->latest = 0; request->latest != count;) usleep(1000);
}

static void fairness(void) {
    Request first = {.limit = NO_LIMIT}, second = {.limit = NO_LIMIT}, small = {.limit = 2};
    begin(&first), expect(&first, threads);
    begin(&second), expect(&first, threads / 2), expect(&second, threads / 2);
    begin(&small), expect(&small, 2), expect(&first, threads / 2 - 1), expect(&second, threads / 2 - 1);
    end(&first), expect(&second, threads - 2), expect(&small, 2);
    end(&small), expect(&second, threads);
    end(&second);
}

/* Every thread's first chunk is held until all have one, and must be the front of its share. */
static atomic_int owners[NO_LIMIT];

static int32_t hold_fronts(void *closure, int64_t begin, int64_t end) {
    Meeting *meeting = closure;
    if (meeting->arrived >= meeting->count) return 0;
    int owner = atomic_exchange(&owners[begin / 100], gettid());
    assert(begin % 100 == 0 && end - begin > 10 && (!owner || owner == gettid()));
    return meet(meeting, 0, 1);
}

static void locality(void) {
    for (int round = 0; round < 20; round++) run(hold_fronts, &(Meeting){0, threads}, 100 * threads, NO_LIMIT);
}

static int32_t add_lengths(void *closure, int64_t begin, int64_t end) { return *(atomic_llong *)closure += end - begin, begin >= end; }

static void extremes(void) {
    atomic_llong total = 0;
    assert(!run(add_lengths, &total, INT64_MAX, NO_LIMIT) && total == INT64_MAX);
    static Request requests[NO_LIMIT + 20]; /* More calls than there are teams. */
    for (int at = 0; at < NO_LIMIT + 20; at++) requests[at].limit = 2, begin(&requests[at]);
    expect(&requests[NO_LIMIT + 19], 1);
    for (int at = 0; at < NO_LIMIT + 20; at++) requests[at].stop = 1;
    for (int at = 0; at < NO_LIMIT + 20; at++) end(&requests[at]);
}

int main(int count, char **arguments) {
    const struct {
        const char *name;
        void (*function)(void);
    } tests[] = {{"races", races}, {"wakes", wakes}, {"fairness", fairness}, {"locality", locality}, {"extremes", extremes}};
    assert(count == 3);
    tenloom_prepare_pool();
    tenloom_reset_pool(threads = atoi(arguments[2]), NULL, 0);
    for (size_t at = 0; at < sizeof tests / sizeof *tests; at++)
        if (!strcmp(tests[at].name, arguments[1])) return tests[at].function(), 0;
    return 2;
}
