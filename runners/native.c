/* The native runtime: generated C in model.so, with its weights mapped from weights.bin. */
#include <dlfcn.h>

#include "status.h"

static void *library;
static const void *weights;
static edge_threads *pool;
static edge_run_function model_run;
static edge_step_function model_step;
static void (*close_pool)(edge_threads *);

static edge_error open_model(const edge_instance *model) {
    library = dlopen("./model.so", RTLD_NOW | RTLD_LOCAL);
    if (!library) return edge_fail("%s", dlerror());
    edge_threads *(*open_pool)(int) = (edge_threads * (*)(int)) dlsym(library, "edge_pool_open");
    close_pool = (void (*)(edge_threads *))dlsym(library, "edge_pool_close");
    model_run = (edge_run_function)dlsym(library, "model_run");
    model_step = (edge_step_function)dlsym(library, "model_step");
    if (!open_pool || !close_pool || !model_run || !model_step) return "model.so is not an Edgewright model";
    if (model->threads > 1 && !(pool = open_pool(model->threads))) {
        return edge_fail("cannot start %d threads", model->threads);
    }
    size_t size;
    return edge_map("weights.bin", &weights, &size);
}

static edge_error run(const edge_instance *m) {
    const void *const *inputs = (const void *const *)m->input_data;
    return edge_describe(model_run(weights, m->arena, m->state, inputs, m->output_data, pool));
}

static edge_error run_step(const edge_instance *m, int step) {
    const void *const *inputs = (const void *const *)m->input_data;
    return edge_describe(model_step(step, weights, m->arena, m->state, inputs, m->output_data, pool));
}

static void close_model(void) {
    if (pool) close_pool(pool);
    if (library) dlclose(library);
    pool = NULL;
    library = NULL;
}

const edge_runtime_functions edge_runtime = {
    .open = open_model, .run = run, .close = close_model, .step = run_step};
