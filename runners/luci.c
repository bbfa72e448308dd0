/* Samsung's luci interpreter, on model.circle. It has one thread, and no profiler. */
#include "guest.h"

#define LIBRARY "libcircle_interpreter_cffi.so"

static void *(*Interpreter_new)(const void *model, size_t size);
static void (*Interpreter_delete)(void *interpreter);
static void (*Interpreter_interpret)(void *interpreter);
static void (*Interpreter_writeInputTensor)(void *interpreter, int index, const void *data, size_t size);
static void (*Interpreter_readOutputTensor)(void *interpreter, int index, void *data, size_t size);
static const char *(*get_last_error)(void);
static void (*clear_last_error)(void);

static void *interpreter;

static edge_error last_error(void) {
    edge_error error = *get_last_error() ? edge_fail("luci: %s", get_last_error()) : NULL;
    clear_last_error();
    return error;
}

/* The one that came with the release; or else the device's own, where Samsung's packages put it. */
static edge_error find_library(void **library) {
    static const char *const places[] = {LIBRARY, "/usr/share/one/lib/" LIBRARY};
    char reason[256] = "";
    TRY(guest_load("Interpreter_new", library));
    for (size_t i = 0; !*library && i < sizeof places / sizeof *places; i++) {
        *library = dlopen(places[i], RTLD_NOW | RTLD_LOCAL);
        const char *why = *library ? NULL : dlerror();
        int absent = why && strstr(why, LIBRARY ": cannot open shared object file: No such file");
        if (why && !absent) snprintf(reason, sizeof reason, " (%s)", why);
    }
    if (*library) return NULL;
    return edge_fail("the device has no usable " LIBRARY "%s. Push one with --luci-library PATH. Samsung has "
                     "packages at https://github.com/Samsung/ONE/releases and a build guide at "
                     "https://github.com/Samsung/ONE/blob/master/docs/howto/how-to-build-compiler.md. "
                     "--runtime onert and --runtime native run the same file without it",
                     reason);
}

static edge_error open_model(const edge_instance *model) {
    (void)model;
    void *library = NULL;
    TRY(find_library(&library));
    BIND(library, Interpreter_new);
    BIND(library, Interpreter_delete);
    BIND(library, Interpreter_interpret);
    BIND(library, Interpreter_writeInputTensor);
    BIND(library, Interpreter_readOutputTensor);
    BIND(library, get_last_error);
    BIND(library, clear_last_error);
    const void *file;
    size_t size;
    TRY(guest_open());
    TRY(edge_map("model.circle", &file, &size));
    interpreter = Interpreter_new(file, size);
    return last_error();
}

static edge_error run(const edge_instance *model) {
    for (int i = 0; i < guest->inputs; i++) {
        Interpreter_writeInputTensor(interpreter, i, guest_data(model, i), guest->tensors[i].bytes);
    }
    TRY(last_error());
    Interpreter_interpret(interpreter);
    TRY(last_error());
    for (int i = 0; i < guest->outputs; i++) {
        int64_t place = guest->inputs + i;
        Interpreter_readOutputTensor(interpreter, i, guest_data(model, place), guest->tensors[place].bytes);
    }
    TRY(last_error());
    return guest_advance(model);
}

static void close_model(void) {
    if (interpreter) Interpreter_delete(interpreter);
    interpreter = NULL;
}

const edge_runtime_functions edge_runtime = {.open = open_model, .run = run, .close = close_model};
