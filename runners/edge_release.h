/* Runs a deployed release from a C or C++ app, which then needs no rebuild when the model changes.
 *
 * This file and edge_model.h are the same for every model. Link with -ldl.
 */
#ifndef EDGE_RELEASE_H
#define EDGE_RELEASE_H

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "edge_model.h"

typedef struct edge_buffer {
    char kind; /* 'f' for floats, 'i' and 'u' for signed and unsigned integers, 'b' for booleans */
    int item_size, rank;
    size_t shape[32], bytes;
} edge_buffer;

typedef struct edge_release {
    /* In the model's order. Another release may have other shapes: check them after each open. */
    int input_count, output_count;
    void **inputs, **outputs; /* the release owns these buffers */
    edge_buffer *about_inputs, *about_outputs;

    char folder[PATH_MAX];
    void *library, *weights, *arena, *state;
    size_t weights_bytes, state_bytes;
    edge_run_function run;
    edge_threads *pool;
} edge_release;

/* Frees everything. A release that is closed, or that failed to open, may be closed again. */
static inline void edge_release_close(edge_release *r) {
    void (*close_pool)(edge_threads *) = NULL;
    if (r->pool) *(void **)&close_pool = dlsym(r->library, "edge_pool_close");
    if (close_pool) close_pool(r->pool);
    if (r->library) dlclose(r->library);
    if (r->weights) munmap(r->weights, r->weights_bytes);
    for (int i = 0; i < r->input_count + r->output_count; i++) free(r->inputs[i]);
    free(r->inputs), free(r->about_inputs), free(r->arena), free(r->state);
    memset(r, 0, sizeof *r);
}

static inline void *edge_release_zeros_(size_t bytes) {
    void *memory;
    return posix_memalign(&memory, EDGE_ALIGNMENT, bytes + 1) ? NULL : memset(memory, 0, bytes);
}

static inline unsigned edge_release_crc32_(const unsigned char *bytes, size_t count) {
    unsigned table[256], crc = ~0u;
    for (unsigned i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320 : 0);
    }
    while (count--) crc = crc >> 8 ^ table[(crc ^ *bytes++) & 255];
    return ~crc;
}

static inline const char *edge_release_plan_(edge_release *r, FILE *plan, int *threads, unsigned *crc) {
    const char *damaged = "plan.txt is damaged or of another version: use the release's own edge_release.h";
    char role[8];
    size_t arena_bytes, lines = 0;
    for (int c; (c = getc(plan)) != EOF;) lines += c == '\n';
    rewind(plan);
    if (fscanf(plan, "edgewright-plan 1 threads %d arena %zu state %zu steps %*d cases %*d", threads,
               &arena_bytes, &r->state_bytes) != 3) {
        return damaged;
    }
    r->arena = edge_release_zeros_(arena_bytes);
    r->state = edge_release_zeros_(r->state_bytes);
    r->inputs = (void **)calloc(lines + 1, sizeof(void *));
    r->about_inputs = (edge_buffer *)calloc(lines + 1, sizeof(edge_buffer));
    if (!r->arena || !r->state || !r->inputs || !r->about_inputs) return "out of memory";
    for (size_t n = 0; n < lines && fscanf(plan, "%7s", role) == 1 && strcmp(role, "option"); n++) {
        edge_buffer *b = &r->about_inputs[n];
        if (fscanf(plan, " %c %d %*s %d", &b->kind, &b->item_size, &b->rank) != 3 || b->rank > 32) return damaged;
        b->bytes = (size_t)b->item_size;
        for (int axis = 0; axis < b->rank; b->bytes *= b->shape[axis++]) {
            if (fscanf(plan, "%zu", &b->shape[axis]) != 1) return damaged;
        }
        if (!(r->inputs[n] = edge_release_zeros_(b->bytes))) return "out of memory";
        ++*(strcmp(role, "input") ? &r->output_count : &r->input_count);
    }
    r->outputs = r->inputs + r->input_count;
    r->about_outputs = r->about_inputs + r->input_count;
    return fscanf(plan, " weights_crc32 %u", crc) == 1 ? NULL : "the release is not for the native runtime";
}

static inline const char *edge_release_load_(edge_release *r, const char *folder) {
    char path[PATH_MAX + 16];
    int threads;
    unsigned crc;
    /* Resolved once, so that every file comes from one release even if a deploy ends meanwhile. */
    if (!realpath(folder, r->folder)) return "there is no such folder: deploy the model first";
    snprintf(path, sizeof path, "%s/plan.txt", r->folder);
    FILE *plan = fopen(path, "r");
    if (!plan) return "the folder is not a release";
    const char *problem = edge_release_plan_(r, plan, &threads, &crc);
    fclose(plan);
    if (problem) return problem;

    snprintf(path, sizeof path, "%s/weights.bin", r->folder);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return "the release has no weights.bin: deploy it again";
    r->weights_bytes = (size_t)lseek(file, 0, SEEK_END);
    void *mapped = mmap(NULL, r->weights_bytes, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (mapped == MAP_FAILED) return "cannot map weights.bin";
    r->weights = mapped;
    if (edge_release_crc32_((const unsigned char *)mapped, r->weights_bytes) != crc) {
        return "weights.bin is damaged: deploy it again";
    }

    snprintf(path, sizeof path, "%s/model.so", r->folder);
    if (!(r->library = dlopen(path, RTLD_NOW | RTLD_LOCAL))) return "cannot load model.so on this machine";
    edge_threads *(*open_pool)(int);
    *(void **)&open_pool = dlsym(r->library, "edge_pool_open");
    *(void **)&r->run = dlsym(r->library, "model_run");
    if (!open_pool || !r->run) return "model.so is not an Edgewright model";
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    if (threads > cores) threads = (int)cores;
    return threads > 1 && !(r->pool = open_pool(threads)) ? "cannot start the threads" : NULL;
}

/* `folder` is such as "/home/pi/.edgewright/models/NAME/current". Returns NULL, or what is wrong. */
static inline const char *edge_release_open(edge_release *r, const char *folder) {
    memset(r, 0, sizeof *r);
    const char *problem = edge_release_load_(r, folder);
    if (problem) edge_release_close(r);
    return problem;
}

/* One inference, from `inputs` to `outputs`, for one thread at a time. Returns an edge_status. */
static inline int edge_release_run(edge_release *r) {
    return r->run(r->weights, r->arena, r->state, (const void *const *)r->inputs, r->outputs, r->pool);
}

/* Zeroes the state, as at the start of a stream. */
static inline void edge_release_reset(edge_release *r) { memset(r->state, 0, r->state_bytes); }

/* Whether a deploy or a rollback has made `folder` lead to another release. This one goes on working. */
static inline int edge_release_outdated(const edge_release *r, const char *folder) {
    char now[PATH_MAX];
    return realpath(folder, now) && strcmp(now, r->folder);
}

#endif
