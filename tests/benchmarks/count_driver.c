/* Runs a generated model step by step, and ends a phase of count_plugin.c before and after each step.
 *
 * Arguments: the number of steps, the bytes of state, and the sizes of the inputs and then of the outputs.
 * stdin: the weights and the inputs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

static void *cleared(size_t size) {
    void *buffer;
    if (posix_memalign(&buffer, EDGE_ALIGNMENT, size + 1)) exit(100);
    return memset(buffer, 0, size);
}

static void *filled(size_t size) {
    void *buffer = cleared(size);
    if (fread(buffer, 1, size, stdin) != size) exit(101);
    return buffer;
}

int main(int argc, char **argv) {
    const void *weights = filled(MODEL_WEIGHTS_BYTES), *inputs[MODEL_INPUTS + 1];
    void *arena = cleared(MODEL_ARENA_BYTES), *outputs[MODEL_OUTPUTS];
    int steps = atoi(*++argv), status = 0;
    void *state = cleared(atol(*++argv));
    for (int i = 0; i < MODEL_INPUTS; i++) inputs[i] = filled(atol(*++argv));
    for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i] = cleared(atol(*++argv));
    for (int step = 0; read(0, &status, 0) == 0 && step < steps && !status; step++) {
        status = model_step(step, weights, arena, state, inputs, outputs, NULL);
    }
    return status;
}
