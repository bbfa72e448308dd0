/* Session.run for session.py, as a builtin function: ctypes alone would take longer than a small model does.
 *
 * One binary serves every CPython 3 and NumPy without their headers. session.py hands over the functions of
 * CPython's stable ABI, and arrays are read as NumPy's own ABI lays them out. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

#include "edge_model.h"

typedef struct object object;

/* In the order of _PYTHON_API in session.py. */
static struct python {
    void (*IncRef)(object *);
    void (*DecRef)(object *);
    object *(*Type)(object *);
    object *(*Call)(object *, object *, object *);
    object *(*CallWith)(object *, ...);
    object *(*TupleItem)(object *, ptrdiff_t);
    void *(*AsPointer)(object *);
    object *(*FromLong)(long);
    object *(*DictNew)(void);
    ptrdiff_t (*DictSize)(object *);
    object *(*DictGet)(object *, object *);
    int (*DictSet)(object *, object *, object *);
    void *(*ReleaseGil)(void);
    void (*TakeGil)(void *);
    object *(*NewFunction)(const void *, object *, object *);
    object *dict, *ndarray, *empty;
    size_t object_bytes;
} py;

/* What follows the object header of a NumPy array. */
typedef struct {
    void *data;
    int rank;
    ptrdiff_t *shape, *strides;
    object *base, *dtype;
    int flags;
} array;

enum { CONTIGUOUS_AND_ALIGNED = 0x101, NOT_TAKEN = -1, CLOSED = -2 };

typedef struct {
    object *name, *dtype;
    object *empty_arguments; /* (shape, dtype) */
    ptrdiff_t rank, *shape;
} tensor;

typedef struct {
    union {
        pthread_mutex_t mutex;
        uint64_t room[16];
    } lock;
    edge_run_function run; /* NULL once closed */
    void *weights, *arena, *state;
    const edge_threads *threads;
    ptrdiff_t inputs, outputs;
    tensor *tensors; /* the inputs, then the outputs */
} model;

static array *fields(object *ndarray) { return (array *)((char *)ndarray + py.object_bytes); }

static int has_type(object *given, object *wanted) {
    object *type = py.Type(given);
    py.DecRef(type);
    return type == wanted;
}

static int fits(object *given, const tensor *wanted) {
    if (!given || !has_type(given, py.ndarray)) return 0;
    const array *a = fields(given);
    if (a->dtype != wanted->dtype || a->rank != wanted->rank) return 0;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != wanted->shape[axis]) return 0;
    return (a->flags & CONTIGUOUS_AND_ALIGNED) == CONTIGUOUS_AND_ALIGNED;
}

/* A dictionary of new arrays; or NULL, with either an exception or a status. */
static object *infer(model *m, object *given, int *status) {
    *status = NOT_TAKEN;
    if (!has_type(given, py.dict) || py.DictSize(given) != m->inputs) return NULL;
    object *held[m->inputs + 1], *results = NULL;
    void *data[m->inputs + m->outputs + 1];
    ptrdiff_t taken = 0;
    for (; taken < m->inputs; taken++) {
        object *input = py.DictGet(given, m->tensors[taken].name);
        if (!fits(input, &m->tensors[taken])) goto done;
        py.IncRef(held[taken] = input); /* another thread may change the dictionary */
        data[taken] = fields(input)->data;
    }
    *status = EDGE_OK;
    if (!(results = py.DictNew())) goto done;
    for (ptrdiff_t i = m->inputs; i < m->inputs + m->outputs; i++) {
        object *output = py.Call(py.empty, m->tensors[i].empty_arguments, NULL);
        int failed = !output || py.DictSet(results, m->tensors[i].name, output);
        if (!failed) data[i] = fields(output)->data;
        py.DecRef(output);
        if (failed) goto discard;
    }
    void *thread = py.ReleaseGil();
    pthread_mutex_lock(&m->lock.mutex);
    *status = !m->run ? CLOSED
                      : m->run(m->weights, m->arena, m->state, (const void *const *)data, data + m->inputs,
                               m->threads);
    pthread_mutex_unlock(&m->lock.mutex);
    py.TakeGil(thread);
    if (*status == EDGE_OK) goto done;
discard:
    py.DecRef(results);
    results = NULL;
done:
    while (taken) py.DecRef(held[--taken]);
    return results;
}

/* `self` is (the model's address, otherwise). Whatever is not a plain success returns
 * otherwise(inputs, status), which converts the inputs or raises. */
static object *run(object *self, object *inputs) {
    int status;
    object *results = infer(py.AsPointer(py.TupleItem(self, 0)), inputs, &status);
    if (status == EDGE_OK) return results;
    object *number = py.FromLong(status);
    if (!number) return NULL;
    results = py.CallWith(py.TupleItem(self, 1), inputs, number, NULL);
    py.DecRef(number);
    return results;
}

static const struct {
    const char *name;
    object *(*function)(object *, object *);
    int flags;
    const char *documentation;
} method = {"run", run, 0x0008 /* METH_O */, "run(inputs, /)\n--\n\nOne inference. See Session.run."};

/* These two need the GIL. */
void edge_python_start(const struct python *table) { py = *table; }
object *edge_python_function(object *self) { return py.NewFunction(&method, self, NULL); }

/* These must not hold it. */
void edge_python_prepare(model *m) { pthread_mutex_init(&m->lock.mutex, NULL); }
void edge_python_lock(model *m) { pthread_mutex_lock(&m->lock.mutex); }
void edge_python_unlock(model *m) { pthread_mutex_unlock(&m->lock.mutex); }
