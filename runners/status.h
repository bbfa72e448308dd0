/* The statuses of a generated model, in words. */
#ifndef EDGE_STATUS_H
#define EDGE_STATUS_H

#include "edge_model.h"
#include "runtime.h"

static inline edge_error edge_describe(int status) {
    switch (status) {
    case EDGE_OK: return NULL;
    case EDGE_WRONG_WEIGHTS: return "its weights come from another build";
    case EDGE_MISALIGNED: return "its buffers are misaligned";
    case EDGE_BAD_INDEX: return "the model computed an index outside a tensor; check the inputs";
    case EDGE_BAD_STEP: return "the model has no step of that number";
    default: return "the model returned an unknown status";
    }
}

#endif
