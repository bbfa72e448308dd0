/* The byte stream to the host, and a thread that watches it. That thread tells the host that a busy runner
 * is alive, and ends the runner when the host is gone, whatever a model is doing. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <time.h>

#include "posix.h"

#define HEARTBEAT_MS 1000
#define GRACE_MS 200 /* after a hang-up, to write down the bytes that did arrive */
#ifndef POLLRDHUP
#define POLLRDHUP POLLHUP
#endif

static int input, output, speaks;
static char in_buffer[1 << 16], out_buffer[1 << 16];
static size_t in_start, in_end, out_size;
static pthread_mutex_t frame_lock = PTHREAD_MUTEX_INITIALIZER;
static int in_frame;
static _Atomic int waiting, progressed, idle_limit, outlives;

uint64_t platform_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

void platform_exit(int status) {
    stop_checker();
    _exit(status);
}

static void lose_link(void) {
    if (!outlives) platform_exit(3);
}

static size_t read_some(char *data, size_t size) {
    ssize_t count;
    waiting = 1;
    do count = read(input, data, size);
    while (count < 0 && errno == EINTR);
    waiting = 0;
    progressed = 1;
    return count < 0 ? 0 : (size_t)count;
}

int platform_read(void *data, size_t size) {
    for (char *at = data; size;) {
        size_t count;
        if (in_start == in_end && size >= sizeof in_buffer) {
            count = read_some(at, size);
        } else {
            if (in_start == in_end) {
                in_start = 0;
                in_end = read_some(in_buffer, sizeof in_buffer);
            }
            count = size < in_end - in_start ? size : in_end - in_start;
            memcpy(at, in_buffer + in_start, count);
            in_start += count;
        }
        if (!count) return 0;
        at += count;
        size -= count;
    }
    return 1;
}

static void emit(const void *data, size_t size) {
    if (!speaks && !write_all(output, data, size)) lose_link();
}

void platform_write(const void *data, size_t size) {
    if (!in_frame) pthread_mutex_lock(&frame_lock);
    in_frame = 1;
    if (size > sizeof out_buffer - out_size) {
        emit(out_buffer, out_size);
        out_size = 0;
    }
    if (size > sizeof out_buffer) {
        emit(data, size);
    } else if (size) {
        memcpy(out_buffer + out_size, data, size);
        out_size += size;
    }
}

void platform_flush(void) {
    emit(out_buffer, out_size);
    out_size = 0;
    in_frame = 0;
    pthread_mutex_unlock(&frame_lock);
}

static void *watch(void *unused) {
    static const char alive[8] = {'E', 'W', EDGE_PROTOCOL, EDGE_ALIVE};
    for (int idle_ms = 0, hung_up = 0;;) {
        struct pollfd link = {.fd = hung_up ? -1 : input, .events = POLLRDHUP};
        int events = poll(&link, 1, hung_up ? GRACE_MS : HEARTBEAT_MS);
        if (hung_up) lose_link();
        hung_up |= events > 0;
        if (events) continue;
        int busy = !waiting || progressed;
        progressed = 0;
        idle_ms = busy ? 0 : idle_ms + HEARTBEAT_MS;
        if (idle_limit && idle_ms / 1000 >= idle_limit) lose_link();
        if (busy && pthread_mutex_trylock(&frame_lock) == 0) {
            emit(alive, sizeof alive);
            pthread_mutex_unlock(&frame_lock);
        }
    }
    return unused;
}

void open_link(int from, int speak) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    input = from;
    speaks = speak;
    /* Whatever a runtime prints goes to stderr, and not between the frames. */
    output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

void watch_link(void) {
    pthread_t watcher;
    if (!speaks && pthread_create(&watcher, NULL, watch, NULL)) refuse(EDGE_FAILED, "cannot start a thread");
}

void close_link_in_child(void) {
    close(output);
    close(input);
    int nothing = open("/dev/null", O_RDONLY);
    if (nothing > STDIN_FILENO) {
        dup2(nothing, STDIN_FILENO);
        close(nothing);
    }
}

void limit_idling(int seconds) { idle_limit = seconds; }

void outlive_link(int outlive) { outlives = outlive; }

void note(const char *text) {
    if (speaks) dprintf(output, "%s\n", text);
    edge_send(EDGE_NOTE, text, strlen(text));
}

void refuse(enum edge_cause cause, const char *format, ...) {
    static char message[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (speaks) fprintf(stderr, "Error: %s\n", message);
    edge_send_error(cause, message);
    platform_exit(1);
}

edge_error edge_fail(const char *format, ...) {
    static char message[2048];
    char fresh[sizeof message]; /* an argument may be the last message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh, sizeof fresh, format, arguments);
    va_end(arguments);
    return strcpy(message, fresh);
}
