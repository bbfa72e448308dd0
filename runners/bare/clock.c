/* Under `qemu -icount`, SysTick moves by a fixed few ticks for each instruction. This turns them back into
 * instructions, less those of the clock itself and of its interrupt. Both are measured at the start, which
 * works since neither has a branch that varies. */
#include "bare.h"

#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define SYSTICK_VALUE REGISTER(0xe000e018)
#define ICSR REGISTER(0xe000ed04)
#define SYSTICK_PENDING_BIT 26
#define PERIOD_BITS 24
#define RATE_BITS 12
#define CALIBRATION_LOOPS 50000

static volatile uint32_t periods, interrupts;
static uint32_t rate = 1 << RATE_BITS; /* instructions for each tick, as a fraction */
static uint32_t call_cost, interrupt_cost;
static uint64_t spent_on_calls;

void on_systick(void) {
    periods++;
    interrupts++;
    send_heartbeat();
}

__attribute__((noinline)) uint64_t platform_clock(void) {
    __asm__ volatile("cpsid i" ::: "memory");
    uint32_t left = SYSTICK_VALUE, pending = ICSR >> SYSTICK_PENDING_BIT & 1;
    uint64_t whole = periods + (pending & left >> (PERIOD_BITS - 1));
    uint64_t interrupted = (uint64_t)interrupts * interrupt_cost;
    __asm__ volatile("cpsie i" ::: "memory");
    uint64_t ticks = ((whole + 1) << PERIOD_BITS) - left;
    spent_on_calls += call_cost;
    return ((ticks * rate + (1 << (RATE_BITS - 1))) >> RATE_BITS) - interrupted - spent_on_calls;
}

/* The cost of a loop of two instructions, and of a write to ICSR that may raise the interrupt. */
__attribute__((noinline)) static uint32_t measure(uint32_t loops, uint32_t icsr) {
    __asm__ volatile("" : "+r"(loops), "+r"(icsr));
    uint64_t start = platform_clock();
    __asm__ volatile("1: subs %0, #1\nbne 1b" : "+l"(loops)::"cc");
    ICSR = icsr;
    __asm__ volatile("dsb\nisb" ::: "memory");
    return (uint32_t)(platform_clock() - start);
}

void start_clock(void) {
    SYSTICK_RELOAD = (1 << PERIOD_BITS) - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7; /* on, with its interrupt, from the core's clock */
    measure(100, 0);
    uint32_t ticks = measure(1 + CALIBRATION_LOOPS, 0) - measure(1, 0);
    rate = ((2u * CALIBRATION_LOOPS << RATE_BITS) + ticks / 2) / ticks;

    uint32_t plain = measure(1, 0), raised = measure(1, 1 << SYSTICK_PENDING_BIT);
    interrupt_cost = raised - plain - (rate << (PERIOD_BITS - RATE_BITS)); /* it also counted a period */
    periods = 0;
    uint64_t first = platform_clock();
    call_cost = (uint32_t)(platform_clock() - first);
}
