/* Reset, faults, and the three functions that a C compiler may call by itself. */
#include "bare.h"

#define CPACR REGISTER(0xe000ed88)
#define CFSR REGISTER(0xe000ed28)

extern uint32_t bare_data_image[], bare_data_start[], bare_data_end[], bare_zero_start[], bare_zero_end[];

/* Keeps a compiler from turning a loop into a call of the very function that holds it. */
#define OPAQUE() __asm__ volatile("")
typedef uint32_t __attribute__((may_alias, aligned(1))) any_word;

__attribute__((weak)) void *memcpy(void *to, const void *from, size_t size) {
    char *a = to;
    const char *b = from;
    for (; size >= 4; size -= 4, a += 4, b += 4) {
        *(any_word *)a = *(const any_word *)b;
        OPAQUE();
    }
    for (; size; size--) {
        *a++ = *b++;
        OPAQUE();
    }
    return to;
}

__attribute__((weak)) void *memset(void *to, int byte, size_t size) {
    char *a = to;
    for (; size >= 4; size -= 4, a += 4) {
        *(any_word *)a = 0x01010101u * (uint8_t)byte;
        OPAQUE();
    }
    for (; size; size--) {
        *a++ = (char)byte;
        OPAQUE();
    }
    return to;
}

__attribute__((weak)) int memcmp(const void *left, const void *right, size_t size) {
    for (const uint8_t *a = left, *b = right; size; size--, a++, b++) {
        if (*a != *b) return *a - *b;
        OPAQUE();
    }
    return 0;
}

__attribute__((used, noreturn)) void report_fault(uintptr_t stack) {
    uint32_t status = CFSR;
    const char *message = "the model faulted";
    if (status & 0x000000ff) message = "the model faulted: it touched protected memory";
    if (status & 0x0000ff00) message = "the model faulted: it touched memory that does not exist";
    if (status & 0xffff0000) message = "the model faulted: an instruction that this core lacks, or a trap";
    if (status & 0x01000000) message = "the model faulted: an unaligned access";
    if (stack < (uintptr_t)bare_stack_bottom) message = "the model faulted: its stack overflowed";
    edge_send_error(EDGE_FAILED, message);
    platform_exit(1);
}

/* The old stack may be what is wrong. */
__attribute__((naked)) static void on_fault(void) {
    __asm__("mov r0, sp\n"
            "movw r1, #:lower16:bare_stack_top\n"
            "movt r1, #:upper16:bare_stack_top\n"
            "mov sp, r1\n"
            "b report_fault");
}

__attribute__((noinline, noreturn)) static void serve(void) {
    memcpy(bare_data_start, bare_data_image, (uintptr_t)bare_data_end - (uintptr_t)bare_data_start);
    memset(bare_zero_start, 0, (uintptr_t)bare_zero_end - (uintptr_t)bare_zero_start);
    open_link();
    start_clock();
    edge_serve("");
    platform_exit(0);
}

void on_reset(void) {
    CPACR |= 0xf << 20; /* the FPU and Helium start switched off */
    __asm__ volatile("dsb\nisb" ::: "memory");
    serve();
}

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*faults[13])(void), (*systick)(void);
} vectors = {bare_stack_top, on_reset, {on_fault, on_fault, on_fault, on_fault, on_fault, on_fault}, on_systick};
