/* Two threads run one model on two arenas and two pools, and a second model runs beside them.
 * Reads two images and the second model's input from stdin, and writes the three outputs. It is C and C++. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "dense.h"
#include "digits.h"
#include "pool.h"

typedef struct {
    float image[DIGITS_INPUT_0_ELEMENTS], scores[DIGITS_OUTPUT_0_ELEMENTS];
    int status;
} request;

/* Of exactly the stated size, for the address sanitizer. */
static void *new_arena(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, EDGE_ALIGNMENT, bytes)) abort();
    return memory;
}

static void *classify(void *argument) {
    request *r = (request *)argument;
    void *arena = new_arena(DIGITS_ARENA_BYTES), *outputs[] = {r->scores};
    const void *inputs[] = {r->image};
    edge_threads *pool = edge_pool_open(DIGITS_THREADS);
    for (int i = 0; i < 3; i++) r->status |= digits_run(digits_weights, arena, NULL, inputs, outputs, pool);
    edge_pool_close(pool);
    free(arena);
    return NULL;
}

int main(int argc, char **argv) {
    static request requests[2];
    float x[DENSE_INPUT_0_ELEMENTS], y[DENSE_OUTPUT_0_ELEMENTS];
    pthread_t threads[2];
    if (argc != 2 || digits_check_cpu() || dense_check_cpu()) return 10;
    for (int i = 0; i < 2; i++) {
        if (!fread(requests[i].image, DIGITS_INPUT_0_BYTES, 1, stdin)) return 11;
        pthread_create(&threads[i], NULL, classify, &requests[i]);
    }
    if (!fread(x, sizeof x, 1, stdin)) return 11;
    void *weights = mmap(NULL, DENSE_WEIGHTS_BYTES, PROT_READ, MAP_PRIVATE, open(argv[1], O_RDONLY), 0);
    void *arena = new_arena(DENSE_ARENA_BYTES), *outputs[] = {y};
    const void *inputs[] = {x};
    int status = dense_run(weights, arena, NULL, inputs, outputs, NULL);
    free(arena);
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        status |= requests[i].status;
        fwrite(requests[i].scores, DIGITS_OUTPUT_0_BYTES, 1, stdout);
    }
    fwrite(y, sizeof y, 1, stdout);
    return status;
}
