/* What every generated model shares with its caller. */
#ifndef EDGE_MODEL_H
#define EDGE_MODEL_H

/* The weights, the arena and the state start at a multiple of this many bytes. */
#define EDGE_ALIGNMENT 64

enum edge_status {
    EDGE_OK = 0,
    EDGE_WRONG_WEIGHTS = 1, /* the weights come from another build */
    EDGE_MISALIGNED = 2,    /* see EDGE_ALIGNMENT */
    EDGE_BAD_INDEX = 3,     /* the model computed an index outside a tensor */
    EDGE_BAD_STEP = 4,      /* the model has no step of that number */
    EDGE_WRONG_CPU = 5      /* the CPU lacks instructions that the code uses: NAME_check_cpu names them */
};

typedef void (*edge_task)(void *job, int part);

/* The thread hook. `parallel` calls task(job, part) once for each part below `parts`, on any threads and
 * in any order, and returns when all have returned. Parts never wait for each other. Giving a part to the
 * same thread every time keeps its data in that core's cache. */
typedef struct edge_threads {
    void (*parallel)(void *pool, edge_task task, void *job, int parts);
    void *pool;
} edge_threads;

/* NAME_run: one inference. `state` may be NULL for a model without one. With `threads` NULL, the caller's
 * thread does all the work. Returns an edge_status. */
typedef int (*edge_run_function)(const void *weights, void *arena, void *state, const void *const *inputs,
                                 void *const *outputs, const edge_threads *threads);

/* NAME_step: one step of NAME_run, which runs steps 0, 1, 2... in turn. For timing and inspecting layers. */
typedef int (*edge_step_function)(int step, const void *weights, void *arena, void *state,
                                  const void *const *inputs, void *const *outputs,
                                  const edge_threads *threads);

#endif
