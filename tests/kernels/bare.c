/* What driver.c needs of a C library, for the 32-bit Arm cores that cannot run Debian's. */

/* A Linux system call: its first six arguments go in r0 to r5, and its number in r7. */
#define SYSTEM_CALL(name, number)                                                          \
    __attribute__((naked)) void name(void) {                                               \
        __asm__("mov r12, sp\npush {r4, r5, r7, lr}\nldm r12, {r4, r5}\nmov r7, #" #number \
                "\nsvc 0\npop {r4, r5, r7, pc}");                                          \
    }

SYSTEM_CALL(exit, 1)
SYSTEM_CALL(read, 3)
SYSTEM_CALL(write, 4)
SYSTEM_CALL(mprotect, 125)
SYSTEM_CALL(mmap, 192)

__attribute__((naked)) void _start(void) { __asm__("ldr r0, [sp]\nadd r1, sp, #4\nbl main\nb exit"); }
