/* The functions of an exported model. `library.py` fills in what follows a dollar sign. */
#define _GNU_SOURCE
${SYSTEM}
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

${HEADER}

/* The calling convention of kernels. A word has 8 bytes, even where a pointer has 4. */
#define WORD __attribute__((aligned(8)))
typedef struct {
    WORD const void *data;
    const int64_t *shape;
    uint32_t rank, dtype;
} Argument;

typedef int32_t Task(void *closure, int64_t begin, int64_t end, void *kept);

typedef struct {
    WORD int32_t (*parallel_for)(Task *task, void *closure, int64_t count);
    WORD void *(*acquire)(int64_t bytes);
    WORD void (*release)(void *memory);
    WORD uint32_t fault; /* This and the layer count from one. */
    uint32_t layer;
    int64_t values[2];
    WORD void *python;
} Context;

typedef int32_t Entry(const Argument *arguments, int64_t count, Context *context);

/* Hidden, so that each model in a process calls its own code. */
__asm__(${ASSEMBLY});
HIDDEN extern const unsigned char tenloom_saved_model[];
HIDDEN Entry tenloom_model_run${SUFFIX}, tenloom_model_sizes${SUFFIX}, tenloom_model_commit${SUFFIX};
HIDDEN int32_t tenloom_reserve(int64_t *region, int64_t bytes, int64_t kept);
HIDDEN int64_t tenloom_nanoseconds(void);
HIDDEN int32_t tenloom_parallel_for(Task *task, void *closure, int64_t count);
HIDDEN void *tenloom_acquire(int64_t bytes), tenloom_release(void *memory);
HIDDEN int32_t tenloom_call(Entry *entry, const Argument *arguments, int64_t count, Context *context, int64_t limit);
HIDDEN void tenloom_reset_pool(int64_t threads, const void *cpus, int64_t bytes), tenloom_set_threads(int64_t threads);
HIDDEN void tenloom_prepare_pool(void), tenloom_prepare_workspace(void);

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
    STATES = ${NAME}_state_count,
    LAYERS = sizeof layers / sizeof *layers - 1,
};

/* Positions in the tables that `program.py` describes. -1 is none, and ends each list. */
static const int held_outputs[] = {${HELD_OUTPUTS}};
static const int scratch_regions[] = {${SCRATCH_REGIONS}}, state_regions[] = {${STATE_REGIONS}};
static const struct {
    int position, axis, is_entropy;
} kept[] = {
${KEPT}
};

struct ${NAME}_session {
    int64_t scratch[${SCRATCH_WORDS}], state[${STATE_WORDS} + 1];
    int64_t arena[2], results[OUTPUTS + 1][2]; /* Regions. */
    int thread_limit;                          /* 0 is none. */
};
typedef ${NAME}_session Session;

static Session own_session;
static Mutex own_turn = MUTEX_INIT;
static Once started = ONCE_INIT;
static char missing_features[512];
static _Atomic int threads, thread_limit;
static _Thread_local char message[2048];

__attribute__((format(PRINTF, 2, 3))) static tenloom_status fail(tenloom_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

static int within_limits(long count) { return count < 1 ? 1 : count > ${MAX_THREADS} ? ${MAX_THREADS} : (int)count; }

static void reset_pool(void) {
    int64_t bytes;
    const void *cpus = worker_cpus(&bytes);
    tenloom_reset_pool(threads, cpus, bytes);
}

static void take_turn(void) { lock(&own_turn); }

static void end_turn(void) { unlock(&own_turn); }

static void free_regions(int64_t *table, const int *regions) {
    while (*regions >= 0) tenloom_reserve(table + *regions++, -1, 0);
}

static tenloom_status reserve(int64_t *region, size_t bytes, void **data) {
    if (!tenloom_reserve(region, (int64_t)bytes, 0))
        return fail(TENLOOM_OUT_OF_MEMORY, "there is no memory for %zu bytes", bytes);
    *data = (void *)(intptr_t)*region;
    return TENLOOM_OK;
}

static tenloom_status restart(Session *session, const tenloom_tensor *given) {
    for (int at = 0; given && at < STATES; at++) {
        const tenloom_spec *spec = &${NAME}_states[at];
        int fits = given[at].rank == spec->rank;
        for (int axis = 0; fits && axis < spec->rank; axis++)
            fits = spec->shape[axis] < 0 ? given[at].shape[axis] >= 0 : given[at].shape[axis] == spec->shape[axis];
        if (given[at].data && !fits) return fail(TENLOOM_BAD_ARGUMENT, "the state %s has the wrong shape", spec->name);
    }
    for (int at = 0; at < STATES; at++) {
        int64_t *words = session->state + kept[at].position, bits = tenloom_nanoseconds();
        const tenloom_tensor entropy = {&bits, 2, {1, 1}};
        const tenloom_tensor *value = given && given[at].data ? &given[at] : kept[at].is_entropy ? &entropy : NULL;
        void *data;
        if (value == &entropy && !random_bits(&bits)) bits ^= (intptr_t)session;
        words[2] = 0;
        if (!value) continue;
        if (reserve(words, tenloom_bytes(&${NAME}_states[at], value), &data)) return TENLOOM_OUT_OF_MEMORY;
        memcpy(data, value->data, tenloom_bytes(&${NAME}_states[at], value));
        words[2] = 1;
        words[3] = kept[at].axis < 0 ? 0 : value->shape[kept[at].axis];
        memcpy(words + 4, value->shape, (size_t)value->rank * sizeof *words);
    }
    return TENLOOM_OK;
}

__attribute__((unused)) static void require(int present, const char *feature) {
    if (!present) strcat(strcat(missing_features, *missing_features ? ", " : ""), feature);
}

static void start(void) {
${FEATURE_TESTS}
    const char *text = getenv("TENLOOM_NUM_THREADS");
    long wanted = text ? strtol(text, NULL, 10) : 0;
    stay_loaded();
    threads = within_limits(wanted > 0 ? wanted : usable_cores());
    tenloom_prepare_pool();
    reset_pool();
    at_fork(NULL, NULL, reset_pool);
    if (STATES) at_fork(take_turn, end_turn, end_turn);
    tenloom_prepare_workspace();
    restart(&own_session, NULL);
}

static tenloom_status call(Entry *entry, const Argument *arguments, int64_t count, int limit) {
    Context context = {tenloom_parallel_for, tenloom_acquire, tenloom_release, 0, 0, {${POOL_KEEPS}, 0}, NULL};
    if (!tenloom_call(entry, arguments, count, &context, limit ? limit : ${MAX_THREADS})) return TENLOOM_OK;
    int fault = layers[context.layer].first_fault + (int)context.fault - 1;
    const char *const *parts = faults[fault].parts;
    char values[2][24] = {"", ""};
    for (int at = 0; at < 2 && parts[at + 1]; at++) snprintf(values[at], sizeof *values, "%" PRId64, context.values[at]);
    return fail(faults[fault].status, "%s%s%s%s%s%s", layers[context.layer].preface, parts[0], values[0],
                parts[1] ? parts[1] : "", values[1], parts[2] ? parts[2] : "");
}

static tenloom_status describe(const tenloom_spec *spec, uint32_t dtype, const tenloom_tensor *tensor, int needs_data,
                               Argument *argument) {
    if (tensor->rank != spec->rank)
        return fail(TENLOOM_BAD_ARGUMENT, "%s has the rank %d, but must have %d", spec->name, tensor->rank, spec->rank);
    if (needs_data && !tensor->data && tenloom_bytes(spec, tensor))
        return fail(TENLOOM_BAD_ARGUMENT, "the data of %s is NULL", spec->name);
    *argument = (Argument){needs_data ? tensor->data : NULL, tensor->shape, (uint32_t)tensor->rank, dtype};
    return TENLOOM_OK;
}

/* Works out the arena's size and, if `outputs` is not NULL, the shapes that follow from the inputs'. */
static tenloom_status measure(const tenloom_tensor *inputs, int64_t *arena_bytes, tenloom_tensor *outputs) {
    run_once(&started, start);
    if (*missing_features)
        return fail(TENLOOM_WRONG_CPU, "this model needs %s, which this CPU lacks", missing_features);
    Argument arguments[INPUTS + 1];
    tenloom_status status = TENLOOM_OK;
    for (int at = 0; at < INPUTS && !status; at++)
        status = describe(&${NAME}_inputs[at], dtypes[at], &inputs[at], 0, &arguments[at]);
    if (status) return status;
    int64_t count = ${SIZE_COUNT}, *sizes = tenloom_acquire(count * (int64_t)sizeof *sizes);
    if (!sizes) return fail(TENLOOM_OUT_OF_MEMORY, "there is no memory for the model's sizes");
    arguments[INPUTS] = (Argument){sizes, &count, 1, ${INT64}};
    status = call(tenloom_model_sizes${SUFFIX}, arguments, INPUTS + 1, 1);
    if (!status) {
        const int64_t *next = sizes;
        *arena_bytes = *next++;
        for (int at = 0; outputs && at < OUTPUTS; at++) {
            outputs[at].rank = ${NAME}_outputs[at].rank;
            for (int axis = 0; held_outputs[at] < 0 && axis < outputs[at].rank; axis++) outputs[at].shape[axis] = *next++;
        }
    }
    tenloom_release(sizes);
    return status;
}

/* Fills the outputs whose shapes follow from the inputs'. The others are left in the session's table. */
static tenloom_status launch(Session *session, const tenloom_tensor *inputs, const tenloom_tensor *outputs, void *arena,
                             int64_t arena_bytes) {
    static const int64_t constant_bytes = ${CONSTANT_BYTES};
    Argument arguments[INPUTS + OUTPUTS + 4], *next = arguments;
    tenloom_status status = TENLOOM_OK;
    for (int at = 0; at < INPUTS && !status; at++) status = describe(&${NAME}_inputs[at], dtypes[at], &inputs[at], 1, next++);
    for (int at = 0; at < OUTPUTS && !status; at++)
        if (held_outputs[at] < 0) status = describe(&${NAME}_outputs[at], dtypes[INPUTS + at], &outputs[at], 1, next++);
    if (status) return status;
    *next++ = (Argument){tenloom_saved_model + ${CONSTANTS_OFFSET}, &constant_bytes, 1, ${UINT8}};
    *next++ = (Argument){arena, &arena_bytes, 1, ${UINT8}};
#if ${HAS_TABLES}
    static const int64_t words[] = {${SCRATCH_WORDS}, ${STATE_WORDS}};
    session->scratch[${RESERVE}] = (intptr_t)tenloom_reserve;
    *next++ = (Argument){session->scratch, &words[0], 1, ${INT64}};
    *next++ = (Argument){session->state, &words[1], 1, ${INT64}};
#else
    static const int64_t range[] = {0, LAYERS};
    *next++ = (Argument){&range[0], NULL, 0, ${INT64}};
    *next++ = (Argument){&range[1], NULL, 0, ${INT64}};
#endif
    return call(tenloom_model_run${SUFFIX}, arguments, next - arguments, session->thread_limit ? session->thread_limit : thread_limit);
}

static tenloom_tensor held_output(const Session *session, int at) {
    const int64_t *words = session->scratch + held_outputs[at];
    tenloom_tensor tensor = {(void *)(intptr_t)*words, ${NAME}_outputs[at].rank, {0}};
    memcpy(tensor.shape, words + 1, (size_t)tensor.rank * sizeof *words);
    return tensor;
}

static tenloom_status commit(Session *session) {
#if ${STATE_WORDS}
    static const int64_t words = ${STATE_WORDS};
    return call(tenloom_model_commit${SUFFIX}, &(Argument){session->state, &words, 1, ${INT64}}, 1, 1);
#else
    (void)session;
    return TENLOOM_OK;
#endif
}

static void free_scratch(Session *session) {
    free_regions(session->scratch, scratch_regions);
    tenloom_reserve(session->arena, -1, 0);
    for (int at = 0; at < OUTPUTS; at++) tenloom_reserve(session->results[at], -1, 0);
}

/* Runs into the session's own memory, and leaves its state as it is. */
static tenloom_status try_step(Session *session, const tenloom_tensor *inputs, tenloom_tensor *outputs) {
    int64_t arena_bytes = 0;
    void *arena = NULL;
    tenloom_status status = measure(inputs, &arena_bytes, outputs);
    for (int at = 0; at < OUTPUTS && !status; at++)
        if (held_outputs[at] < 0)
            status = reserve(session->results[at], tenloom_bytes(&${NAME}_outputs[at], &outputs[at]), &outputs[at].data);
    if (!status) status = reserve(session->arena, (size_t)arena_bytes, &arena);
    if (!status) status = launch(session, inputs, outputs, arena, arena_bytes);
    for (int at = 0; at < OUTPUTS && !status; at++)
        if (held_outputs[at] >= 0) outputs[at] = held_output(session, at);
    return status;
}

/* Returns the library's own session if there is state, and else `spare`, emptied. */
static Session *begin(Session *spare) {
    run_once(&started, start);
    if (!STATES) return memset(spare, 0, sizeof *spare);
    take_turn();
    return &own_session;
}

static tenloom_status end(Session *session, tenloom_status status) {
    if (STATES) end_turn();
    else free_scratch(session);
    return status;
}

tenloom_status ${NAME}_shapes(const tenloom_tensor *inputs, tenloom_tensor *outputs) {
    int64_t arena_bytes;
    int needs_data = 0;
    for (int at = 0; at < OUTPUTS; at++) needs_data |= held_outputs[at] >= 0;
    if (!needs_data) return measure(inputs, &arena_bytes, outputs);
    void *given[OUTPUTS + 1];
    for (int at = 0; at < OUTPUTS; at++) given[at] = outputs[at].data;
    Session spare, *session = begin(&spare);
    tenloom_status status = try_step(session, inputs, outputs);
    for (int at = 0; at < OUTPUTS; at++) outputs[at].data = given[at];
    return end(session, status);
}

static tenloom_status check_overlaps(const tenloom_tensor *inputs, const tenloom_tensor *outputs) {
    for (int at = 0; at < OUTPUTS; at++) {
        const tenloom_spec *spec = &${NAME}_outputs[at];
        Argument unused;
        if (describe(spec, 0, &outputs[at], 1, &unused)) return TENLOOM_BAD_ARGUMENT;
        const uintptr_t start = (uintptr_t)outputs[at].data, stop = start + tenloom_bytes(spec, &outputs[at]);
        for (int earlier = -INPUTS; earlier < at && start < stop; earlier++) {
            const tenloom_spec *other = earlier < 0 ? &${NAME}_inputs[INPUTS + earlier] : &${NAME}_outputs[earlier];
            const tenloom_tensor *tensor = earlier < 0 ? &inputs[INPUTS + earlier] : &outputs[earlier];
            const uintptr_t first = (uintptr_t)tensor->data, last = first + tenloom_bytes(other, tensor);
            if (first < last && first < stop && start < last)
                return fail(TENLOOM_BAD_ARGUMENT, "the output %s shares memory with %s; give it an array of its own",
                            spec->name, other->name);
        }
    }
    return TENLOOM_OK;
}

tenloom_status ${NAME}_run(const tenloom_tensor *inputs, const tenloom_tensor *outputs) {
    int64_t arena_bytes = 0;
    tenloom_status status = measure(inputs, &arena_bytes, NULL);
    if (!status) status = check_overlaps(inputs, outputs);
    if (status) return status;
    void *arena = tenloom_acquire(arena_bytes);
    if (!arena) return fail(TENLOOM_OUT_OF_MEMORY, "there is no memory for %" PRId64 " bytes of results", arena_bytes);
    Session spare, *session = begin(&spare);
    status = launch(session, inputs, outputs, arena, arena_bytes);
    for (int at = 0; at < OUTPUTS && !status; at++) {
        if (held_outputs[at] < 0) continue;
        const tenloom_tensor made = held_output(session, at);
        const size_t bytes = tenloom_bytes(&${NAME}_outputs[at], &made);
        if (memcmp(made.shape, outputs[at].shape, (size_t)made.rank * sizeof *made.shape))
            status = fail(TENLOOM_BAD_ARGUMENT, "%s has another shape for these inputs", ${NAME}_outputs[at].name);
        else if (bytes) memcpy(outputs[at].data, made.data, bytes);
    }
    tenloom_release(arena);
    return end(session, status ? status : commit(session));
}

${NAME}_session *${NAME}_open(void) {
    Session *session = calloc(1, sizeof *session);
    if (session && restart(session, NULL)) ${NAME}_close(session), session = NULL;
    return session;
}

void ${NAME}_close(${NAME}_session *session) {
    if (!session) return;
    free_scratch(session);
    free_regions(session->state, state_regions);
    free(session);
}

tenloom_status ${NAME}_step(${NAME}_session *session, const tenloom_tensor *inputs, tenloom_tensor *outputs) {
    if (!session) return fail(TENLOOM_BAD_ARGUMENT, "the session is NULL");
    tenloom_status status = try_step(session, inputs, outputs);
    return status ? status : commit(session);
}

tenloom_status ${NAME}_reset(${NAME}_session *session, const tenloom_tensor *states) {
    if (session) return restart(session, states);
    Session spare, *own = begin(&spare);
    return end(own, restart(own, states));
}

const char *${NAME}_error(void) { return message; }

void ${NAME}_set_threads(int count) {
    run_once(&started, start);
    tenloom_set_threads(threads = within_limits(count));
}

void ${NAME}_limit_threads(${NAME}_session *session, int count) {
    if (session) session->thread_limit = count < 1 ? 0 : count;
    else thread_limit = count < 1 ? 0 : count;
}
