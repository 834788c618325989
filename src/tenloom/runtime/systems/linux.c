/* What Linux adds to `posix.c`. `base/system/linux.py` asks the same for Python. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <unistd.h>

__attribute__((weak)) int omp_get_num_places(void), omp_get_place_num_procs(int place);
__attribute__((weak)) void omp_get_place_proc_ids(int place, int *numbers);

/* Opens a file whose path is given in parts, and reads up to two numbers. Returns how many it read. */
static int read_numbers(const char *folder, const char *group, const char *name, long *first, long *second) {
    char path[2 * PATH_MAX];
    if (snprintf(path, sizeof path, "%s%s/%s", folder, group, name) >= (int)sizeof path) return 0;
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    int count = fscanf(file, "%ld %ld", first, second);
    fclose(file);
    return count < 0 ? 0 : count;
}

/* Gives the CPUs that the process may run on, and tells whether a new thread would inherit others. */
static int usable_cpus(cpu_set_t *cpus) {
    cpu_set_t own, places;
    CPU_ZERO(cpus);
    CPU_ZERO(&places);
    if (sched_getaffinity(getpid(), sizeof *cpus, cpus) || sched_getaffinity(0, sizeof own, &own)) return 0;
    /* OpenMP may have pinned the main thread to the first of its places, which are among the CPUs that it had. */
    int count = omp_get_num_places && omp_get_place_num_procs && omp_get_place_proc_ids ? omp_get_num_places() : 0;
    for (int place = 0; place < count && omp_get_place_num_procs(place) <= CPU_SETSIZE; place++) {
        int numbers[CPU_SETSIZE];
        omp_get_place_proc_ids(place, numbers);
        for (int at = omp_get_place_num_procs(place); at--;) CPU_SET(numbers[at], &places);
        if (!place && !CPU_EQUAL(&places, cpus)) break;
        *cpus = places;
    }
    return !CPU_EQUAL(&own, cpus);
}

/* Lowers a number of cores to the whole CPUs that a control group and its ancestors allow. */
static long within_quota(long cores, const char *mount, char *group, int version) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        long quota = 0, period = 0, unused;
        *end = 0;
        if (version == 2) read_numbers(mount, group, "cpu.max", &quota, &period);
        else if (read_numbers(mount, group, "cpu.cfs_quota_us", &quota, &unused))
            read_numbers(mount, group, "cpu.cfs_period_us", &period, &unused);
        if (quota > 0 && period > 0 && quota / period < cores) cores = quota < period ? 1 : quota / period;
    }
    return cores;
}

/* Returns how many physical cores some CPUs are on, within the process's quota. `root` comes before every path. */
static long cores_among(const cpu_set_t *cpus, const char *root) {
    char folder[PATH_MAX], line[PATH_MAX];
    cpu_set_t cores; /* Each is known by its first CPU. */
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, cpus)) continue;
        long first = cpu, unused;
        snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%d/topology", root, cpu);
        read_numbers(folder, "", "thread_siblings_list", &first, &unused);
        CPU_SET(first, &cores);
    }
    long count = CPU_COUNT(&cores);
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(folder, "re");
    while (groups && fgets(line, sizeof line, groups)) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!group) continue;
        int version = group == controllers + 1 ? 2 : 1;
        *controllers = *group++ = ',';
        group[strcspn(group, "\n")] = 0;
        const char *listed = strstr(controllers, ",cpu,");
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, version == 1 ? "/cpu" : "");
        if (version == 2 || (listed && listed + 4 < group)) count = within_quota(count, folder, group, version);
    }
    if (groups) fclose(groups);
    return count;
}

#define HAS_CAPABILITY(word, mask, sysctl) ((getauxval(word) & (mask)) == (mask))

static long usable_cores(void) {
    cpu_set_t cpus;
    usable_cpus(&cpus);
    return cores_among(&cpus, "");
}

/* Returns the mask of CPUs to give a new thread, and its size. It is NULL if the thread can keep those it inherits. */
static const void *worker_cpus(int64_t *bytes) {
    static cpu_set_t cpus;
    *bytes = sizeof cpus;
    return usable_cpus(&cpus) ? &cpus : NULL;
}

/* Tells whether there were any. */
static int random_bits(int64_t *bits) { return getrandom(bits, sizeof *bits, 0) >= 0; }

/* The pool's threads run the library's code until the process ends. Here a flag of the linker keeps it loaded. */
static void stay_loaded(void) {}
