/* A pool of POSIX threads behind the thread hook of edge_model.h. */
#ifndef EDGE_POOL_H
#define EDGE_POOL_H

#include "edge_model.h"

#ifdef __cplusplus
extern "C" {
#endif

#define EDGE_POOL_MAX_THREADS 255

/* Starts `threads` - 1 workers; the caller is the other one. A pool serves one caller at a time.
 * Returns NULL if `threads` is out of range, or the system has no more of them. */
edge_threads *edge_pool_open(int threads);

/* Stops the workers. NULL is allowed. */
void edge_pool_close(edge_threads *hook);

#ifdef __cplusplus
}
#endif

#endif
