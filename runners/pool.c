/* A model forks and joins every few microseconds. The caller writes one cache line that all workers read, and
 * each worker answers on a line of its own. Locks are only for going to sleep.
 *
 * The caller never waits for a worker that has not begun: it does that worker's share itself. So a worker that
 * is asleep, or has lost its core to another program, costs no more than its help. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Two lines, since x86 fetches them in pairs and Apple's are this long. */
#define LINE 128
#define OWN_LINE __attribute__((aligned(LINE)))

#define SPIN_NS 30000         /* a waiting thread keeps its core this long, */
#define YIELD_NS 1000000      /* then offers it to others for this long, then sleeps */
#define CROWDED_YIELD_NS 40000 /* a yield this slow shows that another thread wanted the core */
#define MIN_BACKOFF_NS 200000
#define MAX_BACKOFF_NS 200000000
#define WORTH_WAKING_NS 50000 /* for a shorter share, waking a thread costs about what it saves */
#define NAP_NS 1000000

/* A ticket names one fork: a count, and in its low byte how many threads take part. 0 of them means stop. */
#define TICKET_THREADS(ticket) ((int)((ticket) & 0xff))
#define NEXT_TICKET(ticket, threads) ((((ticket) | 0xff) + 1) | (uint64_t)(threads))

/* One thread's memory of sharing its core. Until `until` it sleeps rather than spins. */
typedef struct {
    uint64_t until, backoff;
} crowding;

typedef struct {
    int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} bed;

typedef struct {
    OWN_LINE uint64_t claimed; /* the last ticket for which this worker's share was taken, by it or the caller */
    uint64_t finished;         /* and for which it is done */
    OWN_LINE struct pool *pool;
    pthread_t thread;
    int index;
} worker;

typedef struct pool {
    edge_threads hook;
    int threads;
    unsigned generation;
    OWN_LINE uint64_t ticket;
    edge_task task;
    void *job;
    int parts;
    OWN_LINE uint64_t issued; /* the caller's own copy of the ticket */
    crowding caller;
    OWN_LINE bed workers_bed;
    OWN_LINE bed caller_bed;
    worker workers[]; /* the first is unused: the caller is thread 0 */
} pool;

/* Threads do not survive fork(), so a child process must not wait for a pool that it inherited. */
static unsigned process_generation;
static void count_fork(void) { process_generation++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static int spin(const uint64_t *word, uint64_t old) {
    for (int i = 0; i < 64; i++) {
        if (__atomic_load_n(word, __ATOMIC_ACQUIRE) != old) return 1;
#if defined(__x86_64__) || defined(__i386__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb"); /* `yield` does nothing on a core without SMT */
#endif
    }
    return 0;
}

static void note_crowding(crowding *self, uint64_t now) {
    if (now > self->until + MAX_BACKOFF_NS / 10) self->backoff = MIN_BACKOFF_NS;
    else if (self->backoff < MAX_BACKOFF_NS) self->backoff *= 2;
    self->until = now + self->backoff;
}

/* Returns once *word is no longer `old`. */
static void await_change(const uint64_t *word, uint64_t old, bed *bed, crowding *self) {
    if (spin(word, old)) return;
    uint64_t start = now_ns();
    for (uint64_t now = start; now >= self->until && now - start < YIELD_NS;) {
        if (spin(word, old)) return;
        int yields = now - start > SPIN_NS;
        if (yields) sched_yield();
        uint64_t before = now;
        now = now_ns();
        if (yields && now - before > CROWDED_YIELD_NS) note_crowding(self, now);
    }
    pthread_mutex_lock(&bed->mutex);
    __atomic_fetch_add(&bed->sleepers, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(word, __ATOMIC_SEQ_CST) == old) pthread_cond_wait(&bed->changed, &bed->mutex);
    __atomic_fetch_sub(&bed->sleepers, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&bed->mutex);
}

/* Either this sees the sleeper, or the sleeper sees the value: both sides store first and load second. */
static void publish(uint64_t *word, uint64_t value, bed *bed) {
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&bed->sleepers, __ATOMIC_SEQ_CST) == 0) return;
    pthread_mutex_lock(&bed->mutex);
    pthread_mutex_unlock(&bed->mutex);
    pthread_cond_broadcast(&bed->changed);
}

static int claim(worker *whose, uint64_t ticket) {
    uint64_t last = __atomic_load_n(&whose->claimed, __ATOMIC_RELAXED);
    return last < ticket &&
           __atomic_compare_exchange_n(&whose->claimed, &last, ticket, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

static void run_share(const pool *p, int index, int threads) {
    for (int part = index; part < p->parts; part += threads) p->task(p->job, part);
}

static void *work(void *argument) {
    worker *self = argument;
    pool *p = self->pool;
    const int index = self->index;
    crowding crowd = {0, MIN_BACKOFF_NS};
    for (uint64_t ticket = 0;;) {
        await_change(&p->ticket, ticket, &p->workers_bed, &crowd);
        ticket = __atomic_load_n(&p->ticket, __ATOMIC_ACQUIRE);
        int threads = TICKET_THREADS(ticket);
        if (threads == 0) return NULL;
        if (index >= threads) continue;
        uint64_t start = crowd.until ? now_ns() : 0;
        if (claim(self, ticket)) {
            run_share(p, index, threads);
            publish(&self->finished, ticket, &p->caller_bed);
        }
        if (start < crowd.until && now_ns() - start < WORTH_WAKING_NS) nanosleep(&(struct timespec){0, NAP_NS}, NULL);
    }
}

static void parallel(void *opaque, edge_task task, void *job, int parts) {
    pool *p = opaque;
    int threads = parts < p->threads ? parts : p->threads;
    if (threads < 2 || p->generation != process_generation) {
        for (int part = 0; part < parts; part++) task(job, part);
        return;
    }
    uint64_t ticket = p->issued = NEXT_TICKET(p->issued, threads);
    p->task = task;
    p->job = job;
    p->parts = parts;
    publish(&p->ticket, ticket, &p->workers_bed);
    run_share(p, 0, threads);
    for (int i = 1; i < threads; i++) {
        if (!claim(&p->workers[i], ticket)) continue;
        run_share(p, i, threads);
        __atomic_store_n(&p->workers[i].finished, ticket, __ATOMIC_RELAXED);
    }
    for (int i = 1; i < threads; i++) {
        uint64_t finished = __atomic_load_n(&p->workers[i].finished, __ATOMIC_ACQUIRE);
        if (finished != ticket) await_change(&p->workers[i].finished, finished, &p->caller_bed, &p->caller);
    }
}

edge_threads *edge_pool_open(int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (threads < 1 || threads > EDGE_POOL_MAX_THREADS) return NULL;
    pthread_once(&once, watch_forks);
    size_t bytes = sizeof(pool) + (size_t)threads * sizeof(worker);
    void *memory;
    if (posix_memalign(&memory, LINE, bytes)) return NULL;
    pool *p = memset(memory, 0, bytes);
    p->hook.parallel = parallel;
    p->hook.pool = p;
    p->generation = process_generation;
    p->caller.backoff = MIN_BACKOFF_NS;
    pthread_mutex_init(&p->workers_bed.mutex, NULL);
    pthread_cond_init(&p->workers_bed.changed, NULL);
    pthread_mutex_init(&p->caller_bed.mutex, NULL);
    pthread_cond_init(&p->caller_bed.changed, NULL);

    /* Workers inherit this mask, which leaves the application's signals to its own threads. */
    sigset_t blocked, original;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGPROF);
    pthread_sigmask(SIG_BLOCK, &blocked, &original);
    for (p->threads = 1; p->threads < threads; p->threads++) {
        worker *next = &p->workers[p->threads];
        next->pool = p;
        next->index = p->threads;
        if (pthread_create(&next->thread, NULL, work, next)) break;
    }
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    if (p->threads == threads) return &p->hook;
    edge_pool_close(&p->hook);
    return NULL;
}

void edge_pool_close(edge_threads *hook) {
    if (!hook) return;
    pool *p = hook->pool;
    if (p->generation == process_generation) {
        publish(&p->ticket, NEXT_TICKET(p->issued, 0), &p->workers_bed);
        for (int i = 1; i < p->threads; i++) pthread_join(p->workers[i].thread, NULL);
        pthread_mutex_destroy(&p->workers_bed.mutex);
        pthread_cond_destroy(&p->workers_bed.changed);
        pthread_mutex_destroy(&p->caller_bed.mutex);
        pthread_cond_destroy(&p->caller_bed.changed);
    }
    free(p);
}
