/* Runs a generated model once, as harshly as its contract allows: every buffer ends at an unmapped page, the
 * arena starts out as NaNs, and the parts of each step run backwards.
 *
 * Arguments: the sizes of the inputs, then of the outputs. stdin: the weights and the inputs. stdout: outputs. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "model.h"

enum { PAGE = 65536 };

static void *guarded(size_t size) {
    size_t whole = (size / PAGE + 1) * PAGE;
    char *start = mmap(NULL, whole + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + PAGE, whole, PROT_READ | PROT_WRITE)) exit(100);
    return memset(start + PAGE + whole - size, 0xff, size);
}

static void *filled(size_t size) {
    void *buffer = guarded(size);
    if (fread(buffer, 1, size, stdin) != size) exit(101);
    return buffer;
}

static void backwards(void *pool, edge_task task, void *job, int parts) {
    (void)pool;
    while (parts--) task(job, parts);
}

int main(int argc, char **argv) {
    const void *weights = filled(MODEL_WEIGHTS_BYTES), *inputs[MODEL_INPUTS + 1];
    void *outputs[MODEL_OUTPUTS];
    edge_threads threads = {backwards, NULL};
    if (argc != 1 + MODEL_INPUTS + MODEL_OUTPUTS) return 102;
    for (int i = 0; i < MODEL_INPUTS; i++) inputs[i] = filled(atol(*++argv));
    for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i] = guarded(atol(argv[1 + i]));
    int status = model_run(weights, guarded(MODEL_ARENA_BYTES), NULL, inputs, outputs, &threads);
    for (int i = 0; i < MODEL_OUTPUTS; i++) fwrite(outputs[i], 1, atol(argv[1 + i]), stdout);
    return status;
}
