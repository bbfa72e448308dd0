/* The emulator's standard input and output, through Arm's semihosting calls. */
#include "bare.h"

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20 };
enum { MODE_READ = 1, MODE_WRITE = 5, APPLICATION_EXIT = 0x20026 };

static uintptr_t input, output;
static volatile uintptr_t heartbeat_size; /* 0 inside a frame, where a heartbeat must not land */
static const char alive[8] = {'E', 'W', EDGE_PROTOCOL, EDGE_ALIVE};

/* Reading and writing return how many bytes were left over. */
static uintptr_t call_host(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t block[3] = {a, b, c};
    register uintptr_t result __asm__("r0") = operation;
    register uintptr_t *arguments __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(arguments) : "memory");
    return result;
}

void open_link(void) {
    input = call_host(SYS_OPEN, (uintptr_t)":tt", MODE_READ, 3);
    output = call_host(SYS_OPEN, (uintptr_t)":tt", MODE_WRITE, 3);
}

void platform_exit(int status) {
    for (;;) call_host(SYS_EXIT_EXTENDED, APPLICATION_EXIT, (uintptr_t)status, 0);
}

static int transfer(uintptr_t operation, uintptr_t file, uintptr_t at, size_t size) {
    while (size) {
        size_t left = call_host(operation, file, at, size);
        if (left >= size) return 0;
        at += size - left;
        size = left;
    }
    return 1;
}

int platform_read(void *data, size_t size) { return transfer(SYS_READ, input, (uintptr_t)data, size); }

void platform_write(const void *data, size_t size) {
    heartbeat_size = 0;
    if (!transfer(SYS_WRITE, output, (uintptr_t)data, size)) platform_exit(3);
}

void platform_flush(void) { heartbeat_size = sizeof alive; }

/* It fails once the host has gone, which ends the emulator even under a model that hangs. */
void send_heartbeat(void) {
    if (call_host(SYS_WRITE, output, (uintptr_t)alive, heartbeat_size)) platform_exit(3);
}
