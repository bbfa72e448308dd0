/* Runs model.circle in a runtime that gives the four functions declared below.
 *
 * Neither luci nor onert can run part of a model. So a step is a model of one operator, which is put together
 * when it is first needed: from its own skeleton, and from the weights in model.circle. */
#ifndef EDGE_CIRCLE_H
#define EDGE_CIRCLE_H

#include "guest.h"

typedef struct {
    void *data;
    size_t bytes;
} circle_tensor;

typedef struct {
    void *handle;  /* the runtime's */
    uint8_t *file; /* a step's own model; NULL for model.circle */
    const void *content;
    size_t size;
    int inputs, outputs;
    circle_tensor *tensors; /* the inputs, then the outputs */
} circle_session;

static edge_error load_library(const edge_instance *model);
static edge_error open_session(circle_session *session);
static edge_error run_session(circle_session *session);
static void close_session(void *handle);

/* steps.bin starts with where each of these lies. build/runtimes/steps.py writes it. */
typedef struct {
    int64_t size, pieces, tensors;
    int64_t rows[][3]; /* each piece's {in model.circle?, offset, size}; each tensor's {place, offset, size} */
} circle_step;

static circle_session whole, *steps;
static int step_count;
static const int64_t *step_table;
static const uint8_t *skeletons;

static edge_error open_model(const edge_instance *model) {
    TRY(load_library(model));
    TRY(guest_open());
    TRY(edge_map("model.circle", &whole.content, &whole.size));
    whole.inputs = (int)guest->inputs;
    whole.outputs = (int)guest->outputs;
    whole.tensors = calloc(whole.inputs + whole.outputs, sizeof *whole.tensors);
    if (!whole.tensors) return "out of memory";
    for (int place = 0; place < whole.inputs + whole.outputs; place++) {
        whole.tensors[place] = (circle_tensor){guest_data(model, place), guest->tensors[place].bytes};
    }
    return open_session(&whole);
}

static edge_error run(const edge_instance *model) {
    TRY(run_session(&whole));
    return guest_advance(model);
}

static edge_error open_step(const edge_instance *model, const circle_step *step, circle_session *session) {
    session->content = session->file = malloc(step->size);
    session->tensors = calloc(step->tensors, sizeof *session->tensors);
    if (!session->file || !session->tensors) return "out of memory";
    const int64_t(*row)[3] = step->rows;
    for (; row < step->rows + step->pieces; row++) {
        const uint8_t *source = (*row)[0] ? whole.content : skeletons;
        memcpy(session->file + session->size, source + (*row)[1], (*row)[2]);
        session->size += (*row)[2];
    }
    for (int i = 0; i < step->tensors; i++, row++) {
        void *data = (*row)[0] < 0 ? (char *)model->arena + (*row)[1] : guest_data(model, (*row)[0]);
        session->tensors[i] = (circle_tensor){data, (*row)[2]};
    }
    session->inputs = (int)step->tensors - 1;
    session->outputs = 1;
    return open_session(session);
}

static void forget(circle_session *session) {
    if (session->handle) close_session(session->handle);
    free(session->file);
    free(session->tensors);
    *session = (circle_session){0};
}

static edge_error run_step(const edge_instance *model, int index) {
    if (!steps) {
        size_t size;
        TRY(edge_map("steps.bin", (const void **)&step_table, &size));
        TRY(edge_map("skeletons.bin", (const void **)&skeletons, &size));
        if (!(steps = calloc(model->steps, sizeof *steps))) return "out of memory";
        step_count = model->steps;
    }
    if (!steps[index].handle) {
        edge_error error = open_step(model, (const circle_step *)(step_table + step_table[index]), &steps[index]);
        if (error) forget(&steps[index]);
        TRY(error);
    }
    TRY(run_session(&steps[index]));
    return index == model->steps - 1 ? guest_advance(model) : NULL;
}

static void close_model(void) {
    forget(&whole);
    for (; step_count; step_count--) forget(&steps[step_count - 1]);
    free(steps);
    steps = NULL;
}

const edge_runtime_functions edge_runtime = {
    .open = open_model, .run = run, .close = close_model, .step = run_step};

#endif
