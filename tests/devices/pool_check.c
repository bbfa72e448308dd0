/* Forks and joins with every count of parts, with pauses that put the workers to sleep. Exits with 0 if each
 * part ran once, saw the caller's writes, and was done by its own thread or by the caller. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pool.h"

enum { MOST = 20 };

typedef struct {
    int round, slow_part;
    int seen[MOST], runs[MOST];
    pthread_t thread[MOST];
} job;

static void task(void *opaque, int part) {
    job *j = opaque;
    if (part == j->slow_part) usleep(2000);
    j->seen[part] = j->round;
    j->runs[part]++;
    j->thread[part] = pthread_self();
}

static void exercise(edge_threads *hook, int threads, int rounds) {
    pthread_t owner[MOST] = {pthread_self()};
    int helped = 0;
    for (int round = 1; round <= rounds; round++) {
        int parts = rand() % MOST;
        job j = {.round = round, .slow_part = round % 47 ? -1 : round % 2 ? 0 : rand() % MOST};
        if (round % 101 == 0) usleep(2000);
        hook->parallel(hook->pool, task, &j, parts);
        for (int part = 0; part < MOST; part++) assert(j.runs[part] == (part < parts));
        for (int part = 0; part < parts; part++) {
            assert(j.seen[part] == round);
            if (pthread_equal(j.thread[part], pthread_self())) continue;
            if (!owner[part % threads]) owner[part % threads] = j.thread[part];
            assert(pthread_equal(owner[part % threads], j.thread[part]));
            helped++;
        }
    }
    assert((helped > 0) == (threads > 1));
}

int main(void) {
    assert(!edge_pool_open(0) && !edge_pool_open(EDGE_POOL_MAX_THREADS + 1));
    for (int threads = 1; threads <= 16; threads *= 2) {
        edge_pool_close(edge_pool_open(threads));
        edge_threads *hook = edge_pool_open(threads);
        exercise(hook, threads, 1500);
        if (fork() == 0) { /* the child has no workers, and must not wait for them */
            exercise(hook, 1, 50);
            edge_pool_close(hook);
            _exit(0);
        }
        int status;
        assert(wait(&status) > 0 && status == 0);
        edge_pool_close(hook);
    }
    return 0;
}
