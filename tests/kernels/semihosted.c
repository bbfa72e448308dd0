/* What driver.c needs of a C library, on QEMU's mps3-an547. Nothing guards the buffers here. */
#include <stddef.h>
#include <stdint.h>

enum { OPEN = 1, WRITE = 5, READ = 6, COMMAND_LINE = 0x15, EXIT = 0x20 };
enum { MEMORY = 0x60000000, STACK = 0x21400000, MOST_ARGUMENTS = 1000 };

int main(int argc, char **argv);
static long files[2];

static long host(long operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t block[] = {a, b, c};
    register long r0 __asm__("r0") = operation;
    register uintptr_t *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void exit(int status) { host(EXIT, 0x20026, status, 0); }
long read(int file, void *to, size_t size) { return size - host(READ, files[file], (uintptr_t)to, size); }
long write(int file, void *from, size_t size) { return size - host(WRITE, files[file], (uintptr_t)from, size); }
int mprotect(void) { return 0; }

void *mmap(void *hint, size_t size) {
    static size_t used;
    used += size;
    return (char *)MEMORY + used - size;
}

static void fault(void) { exit(104); }

static __attribute__((noinline)) void run(void) {
    static char line[8 * MOST_ARGUMENTS], *words[MOST_ARGUMENTS] = {line};
    int count = 1;
    files[0] = host(OPEN, (uintptr_t) "/dev/stdin", 1, 10);
    files[1] = host(OPEN, (uintptr_t) "/dev/stdout", 5, 11);
    host(COMMAND_LINE, (uintptr_t)line, sizeof line, 0);
    for (char *at = line; *at; at++) {
        if (*at == ' ') words[count++] = at + 1;
    }
    exit(main(count, words));
}

void _start(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20; /* switches the vector unit on */
    __asm__ volatile("dsb\nisb" ::: "memory");
    run();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))STACK, _start, fault, fault};
