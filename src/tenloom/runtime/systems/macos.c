/* The functions of `linux.c`, for macOS. `base/system/macos.py` asks the same for Python. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/sysctl.h>

/* Returns a number of 32 or 64 bits, or 0 if there is none by that name. */
static long number_named(const char *name) {
    int64_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) ? 0 : (long)value;
}

#define HAS_CAPABILITY(word, mask, sysctl) (number_named(sysctl) != 0)

static long usable_cores(void) {
    long fastest = number_named("hw.perflevel0.physicalcpu");
    return fastest ? fastest : number_named("hw.physicalcpu");
}

static const void *worker_cpus(int64_t *bytes) { return *bytes = 0, NULL; }

static int random_bits(int64_t *bits) { return arc4random_buf(bits, sizeof *bits), 1; }

static void stay_loaded(void) {
    Dl_info own;
    if (dladdr((void *)stay_loaded, &own)) dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
