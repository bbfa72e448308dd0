/* Samsung's luci interpreter, which has one thread. */
#include "circle.h"

#define LIBRARY "libcircle_interpreter_cffi.so"

static void *(*Interpreter_new)(const void *model, size_t size);
static void (*Interpreter_delete)(void *interpreter);
static void (*Interpreter_interpret)(void *interpreter);
static void (*Interpreter_writeInputTensor)(void *interpreter, int index, const void *data, size_t size);
static void (*Interpreter_readOutputTensor)(void *interpreter, int index, void *data, size_t size);
static const char *(*get_last_error)(void);
static void (*clear_last_error)(void);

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

static edge_error load_library(const edge_instance *model) {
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
    return NULL;
}

static edge_error open_session(circle_session *session) {
    session->handle = Interpreter_new(session->content, session->size);
    return last_error();
}

static edge_error run_session(circle_session *session) {
    const circle_tensor *tensor = session->tensors;
    for (int i = 0; i < session->inputs; i++, tensor++) {
        Interpreter_writeInputTensor(session->handle, i, tensor->data, tensor->bytes);
    }
    TRY(last_error());
    Interpreter_interpret(session->handle);
    TRY(last_error());
    for (int i = 0; i < session->outputs; i++, tensor++) {
        Interpreter_readOutputTensor(session->handle, i, tensor->data, tensor->bytes);
    }
    return last_error();
}

static void close_session(void *handle) { Interpreter_delete(handle); }
