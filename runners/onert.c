/* Samsung's onert, with its cpu backend. */
#include "circle.h"

typedef struct {
    int type;
    int32_t rank, sizes[32]; /* more than any release of onert writes */
} tensor_info;

static int (*nnfw_create_session)(void **session);
static int (*nnfw_close_session)(void *session);
static int (*nnfw_load_model_from_file)(void *session, const char *path);
static int (*nnfw_set_available_backends)(void *session, const char *names);
static int (*nnfw_prepare)(void *session);
static int (*nnfw_input_tensorinfo)(void *session, uint32_t index, tensor_info *info);
static int (*nnfw_output_tensorinfo)(void *session, uint32_t index, tensor_info *info);
static int (*nnfw_set_input)(void *session, uint32_t index, int type, void *data, size_t size);
static int (*nnfw_set_output)(void *session, uint32_t index, int type, void *data, size_t size);
static int (*nnfw_run)(void *session);
static int (*load_from_memory)(void *session, uint8_t *file, size_t size);

/* onert gives its reasons only on stderr. */
static edge_error checked(int status, const char *doing) {
    return status ? edge_fail("onert cannot %s (status %d)", doing, status) : NULL;
}

static edge_error load_library(const edge_instance *model) {
    char threads[16];
    snprintf(threads, sizeof threads, "%d", model->threads);
    setenv("NUM_THREADS", threads, 1);
    void *library = NULL;
    TRY(guest_load("nnfw_run", &library));
    BIND(library, nnfw_create_session);
    BIND(library, nnfw_close_session);
    BIND(library, nnfw_load_model_from_file);
    BIND(library, nnfw_set_available_backends);
    BIND(library, nnfw_prepare);
    BIND(library, nnfw_input_tensorinfo);
    BIND(library, nnfw_output_tensorinfo);
    BIND(library, nnfw_set_input);
    BIND(library, nnfw_set_output);
    BIND(library, nnfw_run);
    /* Only steps need this one, which is a C++ function. */
    guest_bind(library, "_Z28nnfw_load_circle_from_bufferP12nnfw_sessionPhm", &load_from_memory);
    return NULL;
}

static edge_error connect_tensors(const circle_session *session) {
    for (int place = 0; place < session->inputs + session->outputs; place++) {
        int input = place < session->inputs, index = input ? place : place - session->inputs;
        circle_tensor tensor = session->tensors[place];
        tensor_info info;
        int status = (input ? nnfw_input_tensorinfo : nnfw_output_tensorinfo)(session->handle, index, &info);
        TRY(checked(status, "describe a tensor"));
        status = (input ? nnfw_set_input : nnfw_set_output)(session->handle, index, info.type, tensor.data,
                                                            tensor.bytes);
        TRY(checked(status, "take a tensor"));
    }
    return NULL;
}

static edge_error open_session(circle_session *session) {
    if (session->file && !load_from_memory) return "this onert cannot load single layers";
    TRY(checked(nnfw_create_session(&session->handle), "start"));
    int status = session->file ? load_from_memory(session->handle, session->file, session->size)
                               : nnfw_load_model_from_file(session->handle, "model.circle");
    TRY(checked(status, "load the model"));
    TRY(checked(nnfw_set_available_backends(session->handle, "cpu"), "use its cpu backend"));
    TRY(checked(nnfw_prepare(session->handle), "prepare the model"));
    return connect_tensors(session);
}

static edge_error run_session(circle_session *session) {
    return checked(nnfw_run(session->handle), "run the model");
}

static void close_session(void *handle) { nnfw_close_session(handle); }
