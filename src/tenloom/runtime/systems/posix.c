/* What an exported model asks of Linux and macOS alike. A library need not use it all. */
#pragma GCC diagnostic ignored "-Wunused-function"
#include <pthread.h>
#include <stdint.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define PRINTF printf

typedef pthread_once_t Once;
#define ONCE_INIT PTHREAD_ONCE_INIT
static void run_once(Once *once, void (*function)(void)) { pthread_once(once, function); }

typedef pthread_mutex_t Mutex;
#define MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
static void lock(Mutex *mutex) { pthread_mutex_lock(mutex); }
static void unlock(Mutex *mutex) { pthread_mutex_unlock(mutex); }

static void at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}
