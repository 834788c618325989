/* The functions of a model with builds for several CPUs. Each build has a `library.c`, and these call the best one's. */
#define _GNU_SOURCE
${SYSTEM}

${HEADER}

__asm__(${ASSEMBLY});

#define FUNCTIONS(X, build) \
    X(build, shapes) X(build, run) X(build, open) X(build, close) X(build, step) X(build, reset) X(build, error) \
    X(build, set_threads) X(build, limit_threads)
#define DECLARE(build, function) HIDDEN __typeof__(${NAME}_##function) build##_##function;
#define FIELD(build, function) __typeof__(${NAME}_##function) *function;
#define ADDRESS(build, function) build##_##function,

typedef struct {
    FUNCTIONS(FIELD, )
} Build;

static Build best;
static int runs_here;
static Once chosen = ONCE_INIT;

static void require(int present, const char *feature) { (void)feature, runs_here &= !!present; }

/* The best builds come first. If none runs here, the last says what this CPU lacks. */
#define CONSIDER(build) \
    best = (Build){FUNCTIONS(ADDRESS, build)}; \
    if (runs_here) return; \
    runs_here = 1;

${DECLARATIONS}

static void choose(void) {
    (void)${NAME}_inputs, (void)${NAME}_outputs, (void)${NAME}_states, (void)require;
    runs_here = 1;
${CHOICES}
}

static const Build *build(void) { return run_once(&chosen, choose), &best; }

tenloom_status ${NAME}_shapes(const tenloom_tensor *inputs, tenloom_tensor *outputs) {
    return build()->shapes(inputs, outputs);
}

tenloom_status ${NAME}_run(const tenloom_tensor *inputs, const tenloom_tensor *outputs) {
    return build()->run(inputs, outputs);
}

${NAME}_session *${NAME}_open(void) { return build()->open(); }

void ${NAME}_close(${NAME}_session *session) { build()->close(session); }

tenloom_status ${NAME}_step(${NAME}_session *session, const tenloom_tensor *inputs, tenloom_tensor *outputs) {
    return build()->step(session, inputs, outputs);
}

tenloom_status ${NAME}_reset(${NAME}_session *session, const tenloom_tensor *states) {
    return build()->reset(session, states);
}

const char *${NAME}_error(void) { return build()->error(); }

void ${NAME}_set_threads(int count) { build()->set_threads(count); }

void ${NAME}_limit_threads(${NAME}_session *session, int count) { build()->limit_threads(session, count); }
