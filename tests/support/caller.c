/* Calls an exported kernel on arrays, by the convention in docs/runtime.md.
 *
 * Arguments: each array's kind, bits, rank and extents. The arrays come on standard input, and go back out.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    void *data;
    int64_t *shape;
    uint32_t rank;
    uint8_t kind, bits;
    uint16_t lanes;
} Argument;

typedef int32_t Task(void *closure, int64_t begin, int64_t end);

typedef struct {
    int32_t (*parallel_for)(Task *task, void *closure, int64_t count);
    void *(*acquire)(int64_t bytes);
    void (*release)(void *memory);
    int64_t fault, values[2];
    void *python;
} Context;

int32_t tenloom_kernel_kernel(Argument *arguments, int64_t count, Context *context);

static int32_t serially(Task *task, void *closure, int64_t count) { return task(closure, 0, count); }
static void *acquire(int64_t bytes) { return aligned_alloc(64, (bytes | 63) + 1); }

int main(int argc, char **argv) {
    Argument arguments[8];
    int64_t shapes[8][8], sizes[8], count = 0;
    for (int at = 1; at < argc; count++) {
        uint8_t kind = atoi(argv[at++]), bits = atoi(argv[at++]);
        uint32_t rank = atoi(argv[at++]);
        sizes[count] = bits / 8;
        for (uint32_t axis = 0; axis < rank; axis++) sizes[count] *= shapes[count][axis] = atoi(argv[at++]);
        arguments[count] = (Argument){malloc(sizes[count]), shapes[count], rank, kind, bits, 1};
        if (fread(arguments[count].data, 1, sizes[count], stdin) != (size_t)sizes[count]) return 100;
    }
    Context context = {serially, acquire, free, 0, {0, 0}, NULL};
    if (tenloom_kernel_kernel(arguments, count, &context)) return 1;
    for (int64_t each = 0; each < count; each++) fwrite(arguments[each].data, 1, sizes[each], stdout);
    return 0;
}
