/* Written by Tenloom: the interface of a compiled model. */
#ifndef TENLOOM_HEADER_OF_${NAME}
#define TENLOOM_HEADER_OF_${NAME}

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TENLOOM_TYPES_VERSION
#define TENLOOM_TYPES_VERSION 1

enum { TENLOOM_MAX_RANK = ${MAX_RANK} };

typedef enum {
    TENLOOM_OK,
    TENLOOM_BAD_ARGUMENT,  /* A rank, a shape or an address does not fit the model. */
    TENLOOM_OUT_OF_BOUNDS, /* An index taken from data is out of range. */
    TENLOOM_OUT_OF_MEMORY,
    TENLOOM_WRONG_CPU      /* This CPU lacks instructions that the model uses. */
} tenloom_status;

/* A dense, row-major array that the caller owns. It may start at any address. */
typedef struct {
    void *data;
    int32_t rank;
    int64_t shape[TENLOOM_MAX_RANK];
} tenloom_tensor;

/* What an input or an output must be. */
typedef struct {
    const char *name; /* In UTF-8. */
    const char *dtype;
    size_t element_bytes;
    int32_t rank;
    int64_t shape[TENLOOM_MAX_RANK]; /* -1 where the size is symbolic. */
} tenloom_spec;

static inline size_t tenloom_bytes(const tenloom_spec *spec, const tenloom_tensor *tensor) {
    size_t bytes = spec->element_bytes;
    for (int32_t axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

#endif

enum { ${NAME}_input_count = ${INPUT_COUNT}, ${NAME}_output_count = ${OUTPUT_COUNT}, ${NAME}_state_count = ${STATE_COUNT} };

/* In the order that the functions take them. An entry with no name ends each list. */
static const tenloom_spec ${NAME}_inputs[] = {
${INPUTS}
};
static const tenloom_spec ${NAME}_outputs[] = {
${OUTPUTS}
};
static const tenloom_spec ${NAME}_states[] = {
${STATES}
};

/* Sets the rank and the shape of each output from those of the inputs.
   Data is used only if a shape depends on it. Then the whole model runs, which ${NAME}_step spares. */
tenloom_status ${NAME}_shapes(const tenloom_tensor *inputs, tenloom_tensor *outputs);

/* Fills the outputs' data. Any number of threads may call it at once. State is the library's own session's. */
tenloom_status ${NAME}_run(const tenloom_tensor *inputs, const tenloom_tensor *outputs);

/* One stream of runs, with a state of its own. One thread at a time may use it. */
typedef struct ${NAME}_session ${NAME}_session;

/* Returns a new session, or NULL if there is no memory. */
${NAME}_session *${NAME}_open(void);
void ${NAME}_close(${NAME}_session *session);

/* Runs once, and sets each output's rank, shape and data. That data is the session's, until its next use. */
tenloom_status ${NAME}_step(${NAME}_session *session, const tenloom_tensor *inputs, tenloom_tensor *outputs);

/* Starts the state again, from a copy of each of `states` that has data, and else from zeros. `states` may be NULL.
   A NULL session is the library's own. */
tenloom_status ${NAME}_reset(${NAME}_session *session, const tenloom_tensor *states);

/* Says why this thread's last failed call failed. */
const char *${NAME}_error(void);

/* Sets the threads that later runs share. The default is TENLOOM_NUM_THREADS, or else one for each usable core. */
void ${NAME}_set_threads(int count);

/* Lets each of a session's runs use at most `count` of those threads. 0 removes the limit.
   With NULL, it limits ${NAME}_run and the sessions that have no limit of their own. */
void ${NAME}_limit_threads(${NAME}_session *session, int count);

#ifdef __cplusplus
}
#endif

#endif
