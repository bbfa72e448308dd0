/* The runner's protocol, and what its main loop needs from a platform. docs/protocol.md has the payloads.
 *
 * A frame is 'E', 'W', the version, a kind, and the payload's size in 32 bits. All is little-endian. */
#ifndef EDGE_SERVE_H
#define EDGE_SERVE_H

#include <stdint.h>

#include "runtime.h"

#define EDGE_PROTOCOL 1

enum edge_kind {
    /* From the runner. Every request but PUT gets one DONE or one ERROR. */
    EDGE_HELLO = 1, EDGE_DONE, EDGE_ERROR, EDGE_ALIVE, EDGE_NOTE,
    /* To a model. */
    EDGE_LOAD = 16, EDGE_FEED, EDGE_RUN, EDGE_TIME, EDGE_TIME_STEPS, EDGE_STEP, EDGE_READ, EDGE_RESET,
    EDGE_MEMORY, EDGE_READINGS, EDGE_REPORT, EDGE_CHECK,
    /* To the store of releases. */
    EDGE_BEGIN = 32, EDGE_PUT, EDGE_COMMIT, EDGE_ROLLBACK, EDGE_REMOVE
};

/* ERROR starts with one of these. After DAMAGED, sending the same again may succeed. */
enum edge_cause { EDGE_FAILED, EDGE_MALFORMED, EDGE_DAMAGED };

/* Answers requests until the input ends. `identity` goes into HELLO. */
void edge_serve(const char *identity);

/* Reading the current request. One that is too short, or too long at edge_taken, ends the runner. */
void edge_take(void *data, size_t size);
uint32_t edge_take_u32(void);
uint64_t edge_take_u64(void);
uint32_t edge_left(void);
void edge_taken(void);

void edge_send(enum edge_kind kind, const void *data, size_t size);
void edge_send_error(enum edge_cause cause, const char *message);
void edge_malformed(void) __attribute__((noreturn));

/* Runs the plan's cases, and compares. `cases` holds each one's inputs and then its outputs. */
edge_error edge_self_check(const edge_instance *model, const void *cases, size_t size);

/* The platform. */
int platform_read(void *data, size_t size); /* all of it, or 0 */
void platform_write(const void *data, size_t size);
void platform_flush(void); /* ends a frame */
uint64_t platform_clock(void); /* nanoseconds, or instructions where those are counted */
void platform_exit(int status) __attribute__((noreturn));
/* Fills in the plan and the buffers. A second call gives the same ones. */
edge_error platform_prepare(edge_instance *model);
void platform_unmap(void); /* follows the runtime's close */
edge_error platform_cases(const void **cases, size_t *size);
uint64_t platform_peak_memory(void);
void platform_take_reading(uint32_t run); /* called between timed runs; run 0 starts anew */
void platform_send_readings(void);
int platform_handle(int kind); /* the requests that the main loop does not know; 0 if it does not either */

#endif
