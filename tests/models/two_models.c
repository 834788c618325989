/* Runs two exported models from eight threads at once, and then in a forked child. `second` is twice `first`. */
#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "first.h"
#include "second.h"

enum { THREADS = 8, WIDTH = 19 };

static void *compare(void *argument) {
    int64_t length = 500 + 301 * (intptr_t)argument, *ids = malloc(length * sizeof *ids);
    for (int64_t at = 0; at < length; at++) ids[at] = (7 * at + length) % 50;
    float *once = malloc(length * WIDTH * sizeof *once), *twice = malloc(length * WIDTH * sizeof *twice);
    float totals[2][WIDTH];
    tenloom_tensor input = {ids, 2, {1, length}};
    tenloom_tensor first[] = {{once, 3, {1, length, WIDTH}}, {totals[0], 2, {1, WIDTH}}};
    tenloom_tensor second[] = {{twice, 3, {1, length, WIDTH}}, {totals[1], 2, {1, WIDTH}}};
    for (int round = 0; round < 20; round++) {
        assert(first_run(&input, first) == TENLOOM_OK && second_run(&input, second) == TENLOOM_OK);
        for (int64_t at = 0; at < length * WIDTH; at++) assert(twice[at] == 2 * once[at]);
        assert(totals[0][0] > 0 && totals[1][0] == 2 * totals[0][0]);
    }

    first[1].shape[1] = 7;
    assert(first_run(&input, first) == TENLOOM_BAD_ARGUMENT && strstr(first_error(), "of total is 7"));
    second[0].data = NULL;
    assert(second_run(&input, second) == TENLOOM_BAD_ARGUMENT && !strcmp(second_error(), "the data of hidden is NULL"));
    second[0].data = ids;
    assert(second_run(&input, second) == TENLOOM_BAD_ARGUMENT && strstr(second_error(), "shares memory with ids"));
    return NULL;
}

/* Runs a long input in a session, and returns the process's threads. Workers start when they are first needed. */
static int threads_after_step(first_session *session) {
    static int64_t ids[1 << 16];
    tenloom_tensor input = {ids, 2, {1, 1 << 16}}, outputs[2];
    assert(first_step(session, &input, outputs) == TENLOOM_OK);
    DIR *tasks = opendir("/proc/self/task");
    int count = -2;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

int main(void) {
    pthread_t threads[THREADS];
    first_set_threads(3);
    first_session *session = first_open();
    first_limit_threads(NULL, 1);
    assert(threads_after_step(session) == 1);
    first_limit_threads(session, 2);
    assert(threads_after_step(session) == 2);
    first_limit_threads(NULL, 0), first_limit_threads(session, 0);
    assert(threads_after_step(session) == 3);
    first_close(session);

    for (intptr_t at = 0; at < THREADS; at++) assert(!pthread_create(&threads[at], NULL, compare, (void *)at));
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    assert(!*first_error());

    int status;
    if (!fork()) _exit(compare(NULL) != NULL);
    wait(&status);
    return status != 0;
}
