/* The model is linked into the image, with its weights in flash and its buffers static. */
#include "../status.h"
#include "bare.h"

#define PAINT 0xa5c3e187u

int model_run(const void *, void *, void *, const void *const *, void *const *, const edge_threads *);
int model_step(int, const void *, void *, void *, const void *const *, void *const *, const edge_threads *);
extern const uint64_t model_weights[];

static uintptr_t stack_at_call;

static inline __attribute__((always_inline)) uintptr_t stack_pointer(void) {
    uintptr_t pointer;
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
    return pointer;
}

/* Paints the unused stack. The deepest word that later differs shows how much the model took. */
static edge_error open_model(const edge_instance *model) {
    uintptr_t end = stack_pointer();
    for (volatile uint32_t *word = bare_stack_bottom; (uintptr_t)word < end; word++) *word = PAINT;
    return model->threads == 1 ? NULL : "a microcontroller runs one thread";
}

static edge_error run(const edge_instance *m) {
    const void *const *inputs = (const void *const *)m->input_data;
    stack_at_call = stack_pointer();
    return edge_describe(model_run(model_weights, m->arena, m->state, inputs, m->output_data, NULL));
}

static edge_error run_step(const edge_instance *m, int step) {
    const void *const *inputs = (const void *const *)m->input_data;
    return edge_describe(model_step(step, model_weights, m->arena, m->state, inputs, m->output_data, NULL));
}

static void close_model(void) {}

const edge_runtime_functions edge_runtime = {
    .open = open_model, .run = run, .close = close_model, .step = run_step};

uint64_t platform_peak_memory(void) {
    const volatile uint32_t *word = bare_stack_bottom;
    while (*word == PAINT) word++;
    return stack_at_call > (uintptr_t)word ? stack_at_call - (uintptr_t)word : 0;
}

edge_error platform_prepare(edge_instance *model) {
    *model = bare_plan;
    return NULL;
}

edge_error platform_cases(const void **cases, size_t *size) {
    *cases = bare_cases;
    *size = bare_cases_size;
    return NULL;
}

/* There are no files, no sensors and no store. */
void platform_unmap(void) {}
void platform_take_reading(uint32_t run) { (void)run; }
void platform_send_readings(void) { edge_send(EDGE_DONE, NULL, 0); }
int platform_handle(int kind) { return (void)kind, 0; }
