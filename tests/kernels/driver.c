/* Runs a generated model once, as harshly as its contract allows: every buffer ends at an unmapped page, the
 * arena starts out as NaNs, and the parts of each step run backwards.
 *
 * Arguments: the sizes of the inputs, then of the outputs. stdin: the weights and the inputs. stdout: outputs. */
#define _DEFAULT_SOURCE
#if __STDC_HOSTED__
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#else /* see bare.c and semihosted.c */
#include <stddef.h>
enum { PROT_NONE = 0, PROT_READ = 1, PROT_WRITE = 2, MAP_PRIVATE = 2, MAP_ANONYMOUS = 32 };
void exit(int), *mmap(void *, size_t, int, int, int, long);
long read(int, void *, size_t), write(int, const void *, size_t);
int mprotect(void *, size_t, int);

static long atol(const char *digits) {
    long number = 0;
    while (*digits >= '0') number = 10 * number + *digits++ - '0';
    return number;
}
#endif

#include "model.h"

enum { PAGE = 65536 };

static void *guarded(size_t size) {
    size_t whole = (size / PAGE + 1) * PAGE;
    char *start = mmap(NULL, whole + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(start + PAGE, whole, PROT_READ | PROT_WRITE)) exit(100);
    return __builtin_memset(start + PAGE + whole - size, 0xff, size);
}

static void *filled(size_t size) {
    char *buffer = guarded(size);
    for (long done = 0, count; done < (long)size; done += count) {
        if ((count = read(0, buffer + done, size - done)) <= 0) exit(101);
    }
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
    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        if (write(1, outputs[i], atol(argv[1 + i])) != atol(argv[1 + i])) return 103;
    }
    return status;
}
