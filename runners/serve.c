/* The runner's main loop. It uses no C library, so that it also runs on bare metal. */
#include "serve.h"

#ifndef EDGE_SAMPLES
#define EDGE_SAMPLES 65536 /* the most timings in one reply */
#endif
#define READING_INTERVAL 100000000u

static edge_instance model;
static int loaded;
static uint32_t left; /* unread bytes of the current request */
static uint64_t samples[EDGE_SAMPLES];

static size_t length(const char *text) {
    size_t size = 0;
    while (text[size]) size++;
    return size;
}

static void start_frame(enum edge_kind kind, size_t size) {
    const uint8_t head[4] = {'E', 'W', EDGE_PROTOCOL, (uint8_t)kind};
    const uint32_t count = (uint32_t)size;
    platform_write(head, sizeof head);
    platform_write(&count, sizeof count);
}

void edge_send(enum edge_kind kind, const void *data, size_t size) {
    start_frame(kind, size);
    platform_write(data, size);
    platform_flush();
}

static void send_text(enum edge_kind kind, uint32_t number, const char *text) {
    start_frame(kind, sizeof number + length(text));
    platform_write(&number, sizeof number);
    platform_write(text, length(text));
    platform_flush();
}

void edge_send_error(enum edge_cause cause, const char *message) { send_text(EDGE_ERROR, cause, message); }

/* Nothing tells where the next frame starts, so there is no going on. */
void edge_malformed(void) {
    edge_send_error(EDGE_MALFORMED, "the runner got a malformed request");
    platform_exit(2);
}

void edge_take(void *data, size_t size) {
    if (size > left || !platform_read(data, size)) edge_malformed();
    left -= (uint32_t)size;
}

uint32_t edge_take_u32(void) {
    uint32_t value;
    edge_take(&value, sizeof value);
    return value;
}

uint64_t edge_take_u64(void) {
    uint64_t value;
    edge_take(&value, sizeof value);
    return value;
}

uint32_t edge_left(void) { return left; }

void edge_taken(void) {
    if (left) edge_malformed();
}

static edge_error done(const void *data, size_t size) {
    edge_send(EDGE_DONE, data, size);
    return NULL;
}

static void reset(const edge_instance *m) {
    if (m->state_bytes) __builtin_memset(m->state, 0, m->state_bytes);
}

static void unload(void) {
    edge_runtime.close();
    platform_unmap();
    loaded = 0;
}

static edge_error load(void) {
    uint32_t threads = edge_take_u32(), profiling = edge_take_u32();
    edge_taken();
    if (threads > 255) return "a model runs on at most 255 threads";
    if (loaded) unload();
    uint64_t start = platform_clock();
    edge_error error = platform_prepare(&model);
    if (error) return error;
    if (threads) model.threads = (int)threads;
    model.profiling = profiling != 0;
    error = edge_runtime.open(&model);
    if (error) {
        unload();
        return error;
    }
    reset(&model);
    loaded = 1;
    uint64_t reply[3] = {platform_clock() - start, (uint64_t)model.steps, (uint64_t)model.threads};
    return done(reply, sizeof reply);
}

static void take_inputs(void) {
    for (int i = 0; i < model.input_count; i++) edge_take(model.input_data[i], model.inputs[i].bytes);
    edge_taken();
}

static edge_error timed_run(uint64_t *took) {
    uint64_t start = platform_clock();
    edge_error error = edge_runtime.run(&model);
    *took = platform_clock() - start;
    return error;
}

static edge_error run(void) {
    take_inputs();
    uint64_t took;
    edge_error error = timed_run(&took);
    if (error) return error;
    size_t size = sizeof took;
    for (int i = 0; i < model.output_count; i++) size += model.outputs[i].bytes;
    start_frame(EDGE_DONE, size);
    platform_write(&took, sizeof took);
    for (int i = 0; i < model.output_count; i++) platform_write(model.output_data[i], model.outputs[i].bytes);
    platform_flush();
    return NULL;
}

static edge_error time_runs(void) {
    uint32_t warmup = edge_take_u32(), least = edge_take_u32(), most = edge_take_u32(), runs = 0;
    uint64_t budget = edge_take_u64();
    edge_taken();
    edge_error error = NULL;
    for (uint32_t i = 0; i < warmup && !error; i++) error = edge_runtime.run(&model);
    if (most > EDGE_SAMPLES) most = EDGE_SAMPLES;
    for (uint64_t spent = 0, next_reading = 0; !error && runs < most && (runs < least || spent < budget);) {
        if (spent >= next_reading) {
            platform_take_reading(runs);
            next_reading = spent + READING_INTERVAL;
        }
        error = timed_run(&samples[runs]);
        spent += samples[runs++];
    }
    platform_take_reading(runs);
    return error ? error : done(samples, runs * sizeof *samples);
}

static edge_error time_steps(void) {
    uint32_t runs = edge_take_u32(), steps = (uint32_t)model.steps;
    edge_taken();
    if (!edge_runtime.step) return "this runtime cannot run single steps";
    if (steps > EDGE_SAMPLES) return "the model has too many steps to time";
    uint32_t count = 0;
    for (uint32_t i = 0; steps && i < runs && count + steps <= EDGE_SAMPLES; i++) {
        uint64_t before = platform_clock();
        for (uint32_t step = 0; step < steps; step++) {
            edge_error error = edge_runtime.step(&model, (int)step);
            if (error) return error;
            uint64_t after = platform_clock();
            samples[count++] = after - before;
            before = after;
        }
    }
    return done(samples, count * sizeof *samples);
}

static edge_error run_step(void) {
    uint32_t step = edge_take_u32();
    edge_taken();
    if (!edge_runtime.step) return "this runtime cannot run single steps";
    if (step >= (uint32_t)model.steps) return "the model has no step of that number";
    edge_error error = edge_runtime.step(&model, (int)step);
    return error ? error : done(NULL, 0);
}

/* Region 0 is the arena, and region i + 1 is output i. */
static edge_error read_region(void) {
    uint32_t region = edge_take_u32();
    uint64_t offset = edge_take_u64(), size = edge_take_u32();
    edge_taken();
    if (region > (uint32_t)model.output_count) return "the model has no output of that number";
    const char *data = region ? model.output_data[region - 1] : model.arena;
    size_t bytes = region ? model.outputs[region - 1].bytes : model.arena_bytes;
    if (offset > bytes || size > bytes - offset) return "those bytes lie outside the buffer";
    return done(data + offset, (size_t)size);
}

static edge_error report(void) {
    const char *text = NULL;
    size_t size = 0;
    edge_error error = edge_runtime.report ? edge_runtime.report(&text, &size) : NULL;
    return error ? error : done(text, size);
}

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = (exponent ? (fraction + 1024) * (double)(1 << (exponent - 1)) : fraction) / 16777216.0;
    if (exponent == 31) size = fraction ? __builtin_nan("") : __builtin_inf();
    return bits >> 15 ? -size : size;
}

static double element(const edge_tensor *tensor, const char *at) {
    union { uint64_t bits; uint16_t half; float single; double wide; } value = {0};
    __builtin_memcpy(&value, at, (size_t)tensor->item_size);
    if (tensor->kind == 'f') {
        return tensor->item_size == 2 ? half_value(value.half) : tensor->item_size == 4 ? value.single : value.wide;
    }
    int spare = 64 - 8 * tensor->item_size;
    return tensor->kind == 'i' ? (double)((int64_t)(value.bits << spare) >> spare) : (double)value.bits;
}

static int agrees(const edge_tensor *tensor, const char *got, const char *wanted) {
    if (tensor->kind != 'f' && tensor->tolerance == 0) return !__builtin_memcmp(got, wanted, tensor->bytes);
    for (size_t at = 0; at < tensor->bytes; at += (size_t)tensor->item_size) {
        double a = element(tensor, got + at), b = element(tensor, wanted + at);
        if (a == b || (a != a && b != b)) continue;
        if (!(a - b <= tensor->tolerance && b - a <= tensor->tolerance)) return 0;
    }
    return 1;
}

edge_error edge_self_check(const edge_instance *m, const void *cases, size_t size) {
    uint64_t case_bytes = 0;
    for (int i = 0; i < m->input_count; i++) case_bytes += m->inputs[i].bytes;
    for (int i = 0; i < m->output_count; i++) case_bytes += m->outputs[i].bytes;
    if (m->cases < 1 || case_bytes * (uint64_t)m->cases != size) return "its self-check does not fit its plan";
    const char *at = cases;
    edge_error error = NULL;
    reset(m);
    for (int c = 0; c < m->cases && !error; c++) {
        for (int i = 0; i < m->input_count; at += m->inputs[i++].bytes) {
            __builtin_memcpy(m->input_data[i], at, m->inputs[i].bytes);
        }
        error = edge_runtime.run(m);
        for (int i = 0; i < m->output_count && !error; at += m->outputs[i++].bytes) {
            if (!agrees(&m->outputs[i], m->output_data[i], at)) error = "it gave a wrong answer";
        }
    }
    reset(m);
    return error;
}

static edge_error check(void) {
    const void *cases;
    size_t size;
    edge_error error = platform_cases(&cases, &size);
    if (!error) error = edge_self_check(&model, cases, size);
    return error ? error : done(NULL, 0);
}

static edge_error handle_bare(int kind) {
    edge_taken();
    switch (kind) {
    case EDGE_RESET: reset(&model); return done(NULL, 0);
    case EDGE_MEMORY: {
        uint64_t bytes = platform_peak_memory();
        return done(&bytes, sizeof bytes);
    }
    case EDGE_READINGS: platform_send_readings(); return NULL;
    case EDGE_REPORT: return report();
    default: return check();
    }
}

static edge_error handle(int kind) {
    if (kind == EDGE_LOAD) return load();
    if (kind < EDGE_LOAD || kind > EDGE_CHECK) {
        if (!platform_handle(kind)) edge_malformed();
        return NULL;
    }
    if (!loaded) {
        while (left) edge_take(samples, left < sizeof samples ? left : sizeof samples);
        return "no model is loaded";
    }
    switch (kind) {
    case EDGE_FEED: take_inputs(); return done(NULL, 0);
    case EDGE_RUN: return run();
    case EDGE_TIME: return time_runs();
    case EDGE_TIME_STEPS: return time_steps();
    case EDGE_STEP: return run_step();
    case EDGE_READ: return read_region();
    default: return handle_bare(kind);
    }
}

void edge_serve(const char *identity) {
    send_text(EDGE_HELLO, EDGE_SAMPLES, identity);
    uint8_t head[4];
    while (platform_read(head, 1)) {
        left = 3 + sizeof left;
        edge_take(head + 1, 3);
        if (head[0] != 'E' || head[1] != 'W' || head[2] != EDGE_PROTOCOL) edge_malformed();
        left = edge_take_u32();
        edge_error error = handle(head[3]);
        if (error) edge_send_error(EDGE_FAILED, error);
    }
    if (loaded) unload();
}
