/* onnxruntime, on model.onnx, through its C interface. It reads and writes the runner's buffers in place. */
#include <unistd.h>

#include "guest.h"

/* The wheel has no headers. These are places in its table of functions, which never change. */
enum {
    GetErrorMessage = 2,
    CreateEnv = 3,
    CreateSession = 7,
    Run = 9,
    CreateSessionOptions = 10,
    EnableProfiling = 14,
    SetIntraOpNumThreads = 24,
    CreateTensorWithDataAsOrtValue = 49,
    CreateCpuMemoryInfo = 69,
    GetAllocatorWithDefaultOptions = 78,
    ReleaseStatus = 93,
    ReleaseMemoryInfo = 94,
    ReleaseSession = 95,
    ReleaseValue = 96,
    ReleaseSessionOptions = 100,
    SessionEndProfiling = 110
};
enum { API_VERSION = 2, LOG_FATAL_ONLY = 4 };

typedef void (*function)(void);
static const struct {
    const function *(*get_api)(uint32_t version);
} *(*OrtGetApiBase)(void);
static const function *api;

/* The function in a place, as one with these parameters. Most return a status, which is NULL for success. */
#define ORT(place, ...) ((void *(*)(__VA_ARGS__))api[place])

static void *environment, *options, *memory, *session;
static void **values; /* the inputs, then the outputs */
static const char **names;
static int64_t count;
static char profile_folder[256], *profile_path;

static void release(int place, void *object) {
    if (object) ((void (*)(void *))api[place])(object);
}

static edge_error checked(void *status) {
    if (!status) return NULL;
    edge_error error = edge_fail("onnxruntime: %s", (const char *)ORT(GetErrorMessage, void *)(status));
    release(ReleaseStatus, status);
    return error;
}

static edge_error wrap_tensors(const edge_instance *model) {
    values = calloc(guest->inputs + guest->outputs, sizeof *values);
    names = calloc(guest->inputs + guest->outputs, sizeof *names);
    if (!values || !names) return "out of memory";
    TRY(checked(ORT(CreateCpuMemoryInfo, int, int, void **)(0, 0, &memory)));
    for (; count < guest->inputs + guest->outputs; count++) {
        const guest_tensor *tensor = &guest->tensors[count];
        names[count] = (const char *)guest + tensor->name;
        TRY(checked(ORT(CreateTensorWithDataAsOrtValue, void *, void *, size_t, const int64_t *, size_t, int,
                        void **)(memory, guest_data(model, count), tensor->bytes, tensor->shape, tensor->rank,
                                 (int)tensor->type, &values[count])));
    }
    return NULL;
}

/* The profile goes to a folder of its own, so that nothing is ever written into a release. */
static edge_error start_profiling(void) {
    char prefix[sizeof profile_folder + 8];
    const char *temporary = getenv("TMPDIR");
    snprintf(profile_folder, sizeof profile_folder, "%s/edge-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(profile_folder)) return edge_fail("cannot make %s for the profile", profile_folder);
    snprintf(prefix, sizeof prefix, "%s/ort", profile_folder);
    return checked(ORT(EnableProfiling, void *, const char *)(options, prefix));
}

static edge_error end_profiling(void) {
    void *allocator;
    if (profile_path) return NULL;
    TRY(checked(ORT(GetAllocatorWithDefaultOptions, void **)(&allocator)));
    return checked(ORT(SessionEndProfiling, void *, void *, char **)(session, allocator, &profile_path));
}

static edge_error open_model(const edge_instance *model) {
    setenv("ORT_DISABLE_TELEMETRY", "1", 1); /* it looks as it loads */
    void *library = NULL;
    TRY(guest_load("OrtGetApiBase", &library));
    BIND(library, OrtGetApiBase);
    api = OrtGetApiBase()->get_api(API_VERSION);
    if (!api) return "this onnxruntime lacks version 2 of the C interface";
    if (!environment) {
        TRY(checked(ORT(CreateEnv, int, const char *, void **)(LOG_FATAL_ONLY, "edge", &environment)));
    }
    TRY(checked(ORT(CreateSessionOptions, void **)(&options)));
    TRY(checked(ORT(SetIntraOpNumThreads, void *, int)(options, model->threads)));
    if (model->profiling) TRY(start_profiling());
    TRY(checked(ORT(CreateSession, void *, const char *, void *, void **)(environment, "model.onnx", options,
                                                                          &session)));
    TRY(guest_open());
    return wrap_tensors(model);
}

static edge_error run(const edge_instance *model) {
    size_t inputs = guest->inputs;
    TRY(checked(ORT(Run, void *, void *, const char **, void **, size_t, const char **, size_t, void **)(
        session, NULL, names, values, inputs, names + inputs, guest->outputs, values + inputs)));
    return guest_advance(model);
}

static edge_error report(const char **text, size_t *size) {
    TRY(end_profiling());
    return edge_map(profile_path, (const void **)text, size);
}

static void close_model(void) {
    if (*profile_folder && session && !end_profiling()) unlink(profile_path);
    if (*profile_folder) rmdir(profile_folder);
    for (; count; count--) release(ReleaseValue, values[count - 1]);
    release(ReleaseSession, session);
    release(ReleaseSessionOptions, options);
    release(ReleaseMemoryInfo, memory);
    free(values);
    free(names);
    session = options = memory = NULL;
    values = NULL;
    names = NULL;
    profile_path = NULL;
    *profile_folder = 0;
}

const edge_runtime_functions edge_runtime = {
    .open = open_model, .run = run, .close = close_model, .report = report};
