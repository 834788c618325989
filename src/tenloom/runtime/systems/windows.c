/* The functions of `posix.c` and `linux.c`, for Windows. `base/system/windows_hardware.py` asks the same for Python. */
#pragma GCC diagnostic ignored "-Wunused-function"
#define _CRT_RAND_S
#define WIN32_LEAN_AND_MEAN
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

#define HIDDEN
#define PRINTF __MINGW_PRINTF_FORMAT

typedef INIT_ONCE Once;
#define ONCE_INIT INIT_ONCE_STATIC_INIT
static void run_once(Once *once, void (*function)(void)) {
    BOOL is_first;
    if (InitOnceBeginInitialize(once, 0, &is_first, NULL) && is_first) function(), InitOnceComplete(once, 0, NULL);
}

typedef SRWLOCK Mutex;
#define MUTEX_INIT SRWLOCK_INIT
static void lock(Mutex *mutex) { AcquireSRWLockExclusive(mutex); }
static void unlock(Mutex *mutex) { ReleaseSRWLockExclusive(mutex); }

static void at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}

static long usable_cores(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *table;
    DWORD_PTR own = 0, every;
    DWORD bytes = 0;
    long cores = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &every);
    GetLogicalProcessorInformation(NULL, &bytes);
    if ((table = malloc(bytes)) && GetLogicalProcessorInformation(table, &bytes))
        for (size_t at = 0; at < bytes / sizeof *table; at++)
            cores += table[at].Relationship == RelationProcessorCore && (!own || table[at].ProcessorMask & own);
    free(table);
    return cores;
}

static const void *worker_cpus(int64_t *bytes) { return *bytes = 0, NULL; }

static int random_bits(int64_t *bits) {
    unsigned low, high;
    if (rand_s(&low) || rand_s(&high)) return 0;
    *bits = (int64_t)((uint64_t)high << 32 | low);
    return 1;
}

static void stay_loaded(void) {
    HMODULE own;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, (void *)stay_loaded, &own);
}
