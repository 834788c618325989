/* The functions of an exported model. `library.py` fills in what follows a dollar sign. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

${HEADER}

/* The calling convention of kernels. */
typedef struct {
    const void *data;
    const int64_t *shape;
    uint32_t rank, dtype;
} Argument;

typedef int32_t Task(void *closure, int64_t begin, int64_t end);

typedef struct {
    int32_t (*parallel_for)(Task *task, void *closure, int64_t count);
    void *(*acquire)(int64_t bytes);
    void (*release)(void *memory);
    uint32_t fault, layer; /* Both count from one. */
    int64_t values[2];
    void *python;
} Context;

typedef int32_t Entry(const Argument *arguments, int64_t count, Context *context);

/* Hidden, so that each model in a process calls its own code. */
__asm__(${ASSEMBLY});
#pragma GCC visibility push(hidden)
extern const unsigned char tenloom_saved_model[];
Entry tenloom_model_run, tenloom_model_sizes;
int32_t tenloom_parallel_for(Task *task, void *closure, int64_t count);
void *tenloom_acquire(int64_t bytes);
void tenloom_release(void *memory);
void tenloom_reset_pool(int64_t threads), tenloom_set_threads(int64_t threads), tenloom_prepare_workspace(void);
#pragma GCC visibility pop

/* The entry functions' faults, and then each kernel's. Run-time values go between the parts. */
static const struct {
    tenloom_status status;
    const char *parts[3];
} faults[] = {
${FAULTS}
};

/* The entry functions, and then each layer. */
static const struct {
    const char *preface;
    int first_fault;
} layers[] = {
${LAYERS}
};

/* DLPack's codes, for the inputs and then the outputs. */
static const uint32_t dtypes[] = {${DTYPES}};

enum {
    INPUTS = ${NAME}_input_count,
    OUTPUTS = ${NAME}_output_count,
    LAYERS = sizeof layers / sizeof *layers - 1,
};

static pthread_once_t started = PTHREAD_ONCE_INIT;
static char missing_features[512];
static _Atomic int threads;
static _Thread_local char message[2048];

__attribute__((format(printf, 2, 3))) static tenloom_status fail(tenloom_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

static int within_limits(long count) { return count < 1 ? 1 : count > ${MAX_THREADS} ? ${MAX_THREADS} : (int)count; }

static long usable_cores(void) {
    cpu_set_t usable;
    return sched_getaffinity(0, sizeof usable, &usable) ? 1 : CPU_COUNT(&usable);
}

static void reset_pool(void) { tenloom_reset_pool(threads); }

static void require(int present, const char *feature) {
    if (!present) strcat(strcat(missing_features, *missing_features ? ", " : ""), feature);
}

static void start(void) {
${FEATURE_TESTS}
    const char *text = getenv("TENLOOM_NUM_THREADS");
    long wanted = text ? strtol(text, NULL, 10) : 0;
    threads = within_limits(wanted > 0 ? wanted : usable_cores());
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
    tenloom_prepare_workspace();
}

static tenloom_status call(Entry *entry, const Argument *arguments, int64_t count) {
    Context context = {tenloom_parallel_for, tenloom_acquire, tenloom_release, 0, 0, {0, 0}, NULL};
    if (!entry(arguments, count, &context)) return TENLOOM_OK;
    int fault = layers[context.layer].first_fault + (int)context.fault - 1;
    const char *const *parts = faults[fault].parts;
    char values[2][24] = {"", ""};
    for (int at = 0; at < 2 && parts[at + 1]; at++) snprintf(values[at], sizeof *values, "%" PRId64, context.values[at]);
    return fail(faults[fault].status, "%s%s%s%s%s%s", layers[context.layer].preface, parts[0], values[0],
                parts[1] ? parts[1] : "", values[1], parts[2] ? parts[2] : "");
}

static tenloom_status describe(const tenloom_spec *specs, const uint32_t *codes, const tenloom_tensor *tensors,
                               int needs_data, Argument *arguments) {
    for (int at = 0; specs[at].name; at++) {
        const tenloom_tensor *tensor = &tensors[at];
        if (tensor->rank != specs[at].rank)
            return fail(TENLOOM_BAD_ARGUMENT, "%s has the rank %d, but must have %d", specs[at].name, tensor->rank,
                        specs[at].rank);
        if (needs_data && !tensor->data && tenloom_bytes(&specs[at], tensor))
            return fail(TENLOOM_BAD_ARGUMENT, "the data of %s is NULL", specs[at].name);
        arguments[at] = (Argument){needs_data ? tensor->data : NULL, tensor->shape, (uint32_t)tensor->rank, codes[at]};
    }
    return TENLOOM_OK;
}

/* Works out the arena's size and, if `outputs` is not NULL, their shapes. */
static tenloom_status measure(const tenloom_tensor *inputs, int64_t *arena_bytes, tenloom_tensor *outputs) {
    pthread_once(&started, start);
    if (*missing_features)
        return fail(TENLOOM_WRONG_CPU, "this model needs %s, which this CPU lacks", missing_features);
    Argument arguments[INPUTS + 1];
    tenloom_status status = describe(${NAME}_inputs, dtypes, inputs, 0, arguments);
    if (status) return status;
    int64_t count = ${SIZE_COUNT}, *sizes = tenloom_acquire(count * (int64_t)sizeof *sizes);
    if (!sizes) return fail(TENLOOM_OUT_OF_MEMORY, "there is no memory for the model's sizes");
    arguments[INPUTS] = (Argument){sizes, &count, 1, ${INT64}};
    status = call(tenloom_model_sizes, arguments, INPUTS + 1);
    if (!status) {
        const int64_t *next = sizes;
        *arena_bytes = *next++;
        for (int at = 0; outputs && at < OUTPUTS; at++) {
            outputs[at].rank = ${NAME}_outputs[at].rank;
            for (int axis = 0; axis < outputs[at].rank; axis++) outputs[at].shape[axis] = *next++;
        }
    }
    tenloom_release(sizes);
    return status;
}

tenloom_status ${NAME}_shapes(const tenloom_tensor *inputs, tenloom_tensor *outputs) {
    int64_t arena_bytes;
    return measure(inputs, &arena_bytes, outputs);
}

tenloom_status ${NAME}_run(const tenloom_tensor *inputs, const tenloom_tensor *outputs) {
    static const int64_t constant_bytes = ${CONSTANT_BYTES}, first = 0, last = LAYERS;
    int64_t arena_bytes = 0;
    Argument arguments[INPUTS + OUTPUTS + 4], *rest = arguments + INPUTS + OUTPUTS;
    tenloom_status status = measure(inputs, &arena_bytes, NULL);
    if (!status) status = describe(${NAME}_inputs, dtypes, inputs, 1, arguments);
    if (!status) status = describe(${NAME}_outputs, dtypes + INPUTS, outputs, 1, arguments + INPUTS);
    if (status) return status;
    void *arena = tenloom_acquire(arena_bytes);
    if (!arena) return fail(TENLOOM_OUT_OF_MEMORY, "there is no memory for %" PRId64 " bytes of results", arena_bytes);
    rest[0] = (Argument){tenloom_saved_model + ${CONSTANTS_OFFSET}, &constant_bytes, 1, ${UINT8}};
    rest[1] = (Argument){arena, &arena_bytes, 1, ${UINT8}};
    rest[2] = (Argument){&first, NULL, 0, ${INT64}};
    rest[3] = (Argument){&last, NULL, 0, ${INT64}};
    status = call(tenloom_model_run, arguments, INPUTS + OUTPUTS + 4);
    tenloom_release(arena);
    return status;
}

const char *${NAME}_error(void) { return message; }

void ${NAME}_set_threads(int count) {
    pthread_once(&started, start);
    tenloom_set_threads(threads = within_limits(count));
}
