/* Samsung's onert, on model.circle, with its cpu backend. */
#include "guest.h"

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

static void *session;

/* onert gives its reasons only on stderr. */
static edge_error checked(int status, const char *doing) {
    return status ? edge_fail("onert cannot %s (status %d)", doing, status) : NULL;
}

static edge_error connect_tensors(const edge_instance *model) {
    for (int64_t place = 0; place < guest->inputs + guest->outputs; place++) {
        int input = place < guest->inputs;
        uint32_t index = (uint32_t)(input ? place : place - guest->inputs);
        tensor_info info;
        TRY(checked((input ? nnfw_input_tensorinfo : nnfw_output_tensorinfo)(session, index, &info),
                    "describe a tensor"));
        TRY(checked((input ? nnfw_set_input : nnfw_set_output)(session, index, info.type,
                                                               guest_data(model, place),
                                                               guest->tensors[place].bytes),
                    "take a tensor"));
    }
    return NULL;
}

static edge_error open_model(const edge_instance *model) {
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
    TRY(guest_open());
    TRY(checked(nnfw_create_session(&session), "start"));
    TRY(checked(nnfw_load_model_from_file(session, "model.circle"), "load the model"));
    TRY(checked(nnfw_set_available_backends(session, "cpu"), "use its cpu backend"));
    TRY(checked(nnfw_prepare(session), "prepare the model"));
    return connect_tensors(model);
}

static edge_error run(const edge_instance *model) {
    TRY(checked(nnfw_run(session), "run the model"));
    return guest_advance(model);
}

static void close_model(void) {
    if (session) nnfw_close_session(session);
    session = NULL;
}

const edge_runtime_functions edge_runtime = {.open = open_model, .run = run, .close = close_model};
