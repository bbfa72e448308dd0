/* What the runners of other makers' runtimes share: loading the library, and finding each tensor. */
#ifndef EDGE_GUEST_H
#define EDGE_GUEST_H

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define TRY(call)                           \
    do {                                    \
        edge_error failure = (call);        \
        if (failure) return failure;        \
    } while (0)

/* One input or output of the model's file, where a state is both. build/runtimes/guest.py writes these. */
typedef struct {
    int64_t index;  /* among the caller's inputs or outputs, or -1 */
    int64_t offset; /* in the state, if it is not the caller's */
    int64_t bytes;
    int64_t type; /* as ONNX numbers them */
    int64_t name; /* where it starts in tensors.bin */
    int64_t rank;
    int64_t shape[EDGE_MAX_RANK];
} guest_tensor;

static const struct {
    int64_t inputs, outputs;
    guest_tensor tensors[]; /* the inputs, then the outputs; their names follow */
} *guest;

static edge_error guest_open(void) {
    size_t size;
    return edge_map("tensors.bin", (const void **)&guest, &size);
}

static void *guest_data(const edge_instance *model, int64_t place) {
    const guest_tensor *tensor = &guest->tensors[place];
    if (tensor->index < 0) return (char *)model->state + tensor->offset;
    return (place < guest->inputs ? model->input_data : model->output_data)[tensor->index];
}

/* A run reads the first half of the state and writes the second. */
static edge_error guest_advance(const edge_instance *model) {
    size_t half = model->state_bytes / 2;
    if (half) memcpy(model->state, (char *)model->state + half, half);
    return NULL;
}

/* Loads lib/0.so, lib/1.so... in turn, each after those that it needs, and gives the one that has `symbol`.
 * They are never unloaded, since their threads and destructors outlive a session. */
static edge_error guest_load(const char *symbol, void **library) {
    for (int i = 0; i < atoi(edge_option("libraries")); i++) {
        char path[32];
        snprintf(path, sizeof path, "./lib/%d.so", i);
        void *loaded = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        if (!loaded) return edge_fail("cannot load the runtime's library: %s", dlerror());
        if (dlsym(loaded, symbol)) *library = loaded;
    }
    return NULL;
}

static edge_error guest_bind(void *library, const char *symbol, void *function) {
    void *found = library ? dlsym(library, symbol) : NULL;
    memcpy(function, &found, sizeof found);
    return found ? NULL : edge_fail("the runtime's library has no function %s", symbol);
}

/* `name` is a function pointer, named as the library's symbol is. */
#define BIND(library, name) TRY(guest_bind(library, #name, &name))

#endif
