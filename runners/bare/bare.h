/* The runner on a Cortex-M under QEMU. Its link is semihosting, and its clock counts instructions. */
#ifndef EDGE_BARE_H
#define EDGE_BARE_H

#include "../serve.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

/* Generated for each model. */
extern const edge_instance bare_plan;
extern const uint64_t bare_cases[];
extern const size_t bare_cases_size;

/* From the linker. */
extern uint32_t bare_stack_bottom[], bare_stack_top[];

/* link.c */
void open_link(void);
void send_heartbeat(void); /* always takes the same number of instructions */

/* clock.c */
void start_clock(void);
void on_systick(void);

#endif
