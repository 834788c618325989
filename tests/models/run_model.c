/* Runs the exported model `net`, with no Python.
 *
 * The arguments are each input's rank and then its sizes. The inputs' data is read from standard input, and the
 * outputs' data is written to standard output.
 */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

static void expect_success(tenloom_status status) {
    if (status == TENLOOM_OK) return;
    fprintf(stderr, "%s\n", net_error());
    exit((int)status);
}

int main(int count, char **arguments) {
    tenloom_tensor inputs[net_input_count], outputs[net_output_count];
    (void)count;
    for (int at = 0; at < net_input_count; at++) {
        inputs[at].rank = atoi(*++arguments);
        for (int axis = 0; axis < inputs[at].rank; axis++) inputs[at].shape[axis] = atol(*++arguments);
    }
    expect_success(net_shapes(inputs, outputs));

    for (int at = 0; at < net_input_count; at++) {
        size_t bytes = tenloom_bytes(&net_inputs[at], &inputs[at]);
        inputs[at].data = malloc(bytes);
        if (fread(inputs[at].data, 1, bytes, stdin) != bytes) return 100;
    }
    for (int at = 0; at < net_output_count; at++)
        outputs[at].data = malloc(tenloom_bytes(&net_outputs[at], &outputs[at]));
    expect_success(net_run(inputs, outputs));

    for (int at = 0; at < net_output_count; at++)
        fwrite(outputs[at].data, 1, tenloom_bytes(&net_outputs[at], &outputs[at]), stdout);
    return 0;
}
