/* What a runtime gives the runner. A runner is linked with one file that defines `edge_runtime`. */
#ifndef EDGE_RUNTIME_H
#define EDGE_RUNTIME_H

#include <stddef.h>

#define EDGE_MAX_RANK 8

/* NULL, or what went wrong. The text need only last until the next call. */
typedef const char *edge_error;

typedef struct {
    char kind;     /* as in NumPy: 'f', 'i', 'u' or 'b' */
    int item_size; /* bytes in one element */
    int rank;
    size_t shape[EDGE_MAX_RANK];
    size_t bytes;
    double tolerance; /* how far an output may be from the self-check's */
} edge_tensor;

/* A release's plan, and the buffers that the runner made for it. Those stay in place from open to close. */
typedef struct {
    int threads;
    int profiling; /* whether `report` will be called */
    int steps, cases;
    int input_count, output_count;
    edge_tensor *inputs, *outputs;
    void **input_data, **output_data;
    size_t arena_bytes, state_bytes;
    void *arena, *state;
} edge_instance;

/* One model is open in a process, in its release's folder: "./weights.bin" is its own. */
typedef struct {
    edge_error (*open)(const edge_instance *model);
    edge_error (*run)(const edge_instance *model); /* input_data to output_data */
    void (*close)(void);                           /* also follows an `open` that failed */
    /* The rest may be NULL. */
    edge_error (*step)(const edge_instance *model, int step);
    edge_error (*report)(const char **text, size_t *size); /* the runtime's own profile of the runs so far */
} edge_runtime_functions;

extern const edge_runtime_functions edge_runtime;

/* For runtimes on an operating system. */
edge_error edge_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *edge_option(const char *key); /* from the plan; NULL if it has none */
edge_error edge_map(const char *path, const void **data, size_t *size); /* read-only, until close */

#endif
